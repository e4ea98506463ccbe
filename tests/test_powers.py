"""Small whole and half powers need no `pow`, and keep within its bound over the whole range."""

import numpy as np
import pytest
from support import assert_same, special_values

import xarrgpu as xg

pytestmark = [pytest.mark.composed, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

EXPONENTS = [*range(3, 15), *range(-7, -1), *[k + 0.5 for k in range(-4, 8) if k]]
ULPS = 16


def bases(dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    spread = np.ldexp(
        rng.uniform(-1, 1, 20_000), rng.integers(limits.minexp, limits.maxexp, 20_000)
    )
    return np.concatenate([special_values(dtype), spread.astype(dtype)])


@pytest.mark.only("cpu", "cuda")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_powers_are_accurate(device, dtype):
    host = bases(dtype)
    x = xg.asarray(host)
    for exponent in EXPONENTS:
        got, expected = (x**exponent).get(), host**exponent
        is_number = ~np.isnan(expected)
        assert_same(np.isnan(got), ~is_number, f"at {exponent}")
        # Neighbouring numbers, zeros and infinities included, have neighbouring bits.
        bits = [
            each[is_number].view(f"i{host.itemsize}").astype(object) for each in (got, expected)
        ]
        assert abs(bits[0] - bits[1]).max() <= ULPS, exponent


@pytest.mark.only("cpu")
def test_a_half_power_is_a_root_and_a_product(device):
    x = xg.asarray(np.arange(9.0))
    with xg.profile() as profile:
        xg.evaluate(x**1.5)
    (kernel,) = [record for record in profile.records if record.kind == "kernel"]
    assert kernel.name == "power, absolute, multiply"


@pytest.mark.only("cpu")
def test_integers_wrap_as_numpys_do(device):
    host = special_values("int32")
    for exponent in range(3, 16):
        assert_same(xg.asarray(host) ** exponent, host**exponent)
