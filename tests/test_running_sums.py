"""A floating-point running sum moves only in the direction of each element."""

import numpy as np
import pytest
from support import assert_same, costly, has

import xarrgpu as xg

# Between them: every size of team, one part and many, and more rounds than a run.
LINES = [
    ((300, 7), 1),
    ((70, 130), 1),
    ((40, 1100), 1),
    ((33, 9001), 1),
    ((2, 600_011), 1),
    ((5, 3000), 0),
    ((700, 301), 0),
    ((20_011, 9), 0),
    ((300_007, 2), 0),
    ((3, 5003, 20), 1),
]


def steps(shape, dtype, signs=(1,), seed=0):
    """Half are zero, and many of the others are too small to change a sum."""
    rng = np.random.default_rng(seed)

    def part():
        sizes = rng.random(shape) * rng.choice([0, 0, 0, 1, 1, np.finfo(dtype).eps * 64], shape)
        return sizes * rng.choice(signs, shape)

    return (part() + 1j * part() if np.dtype(dtype).kind == "c" else part()).astype(dtype)


def assert_follows(sums, host, axis=0):
    sums = xg.asnumpy(sums)
    assert sums.dtype == host.dtype
    for part in (np.real, np.imag):
        moves, elements = np.diff(part(sums), axis=axis), np.delete(part(host), 0, axis)
        assert np.count_nonzero(moves[elements >= 0] < 0) == 0
        assert np.count_nonzero(moves[elements <= 0] > 0) == 0
    error = np.abs(sums - host.cumsum(axis, np.clongdouble))
    bound = 16 * np.finfo(host.dtype).eps * np.abs(host).cumsum(axis, np.float64)
    assert np.all(error <= bound + np.finfo(host.dtype).smallest_subnormal)


@pytest.mark.parametrize("dtype", ["float32", *costly("float64", "complex64")])
def test_one_line(device, dtype):
    dtype = dtype if has(device, dtype) else "float32"
    # The longest has more tiles than one look-back reaches.
    for size, signs in ((1000, (1,)), (300_000, (-1,)), (300_001, (1, -1)), (2_300_003, (1,))):
        host = steps(size, dtype, signs)
        x = xg.asarray(host)
        sums = x.cumsum()
        assert_follows(sums, host)
        assert_same(x.cumsum(), sums.get())


@pytest.mark.parametrize(("shape", "axis"), LINES, ids=str)
def test_many_lines(device, shape, axis):
    for signs in ((1,), (1, 1, -1)):
        host = steps(shape, "float32", signs)
        assert_follows(xg.asarray(host).cumsum(axis), host, axis)


@pytest.mark.composed
def test_other_types_and_layouts_along_an_axis(device):
    host = steps((3001, 50), "complex64", (1, 1, -1))
    x = xg.asarray(host)
    assert_follows(x.cumsum(0), host)
    assert_follows(x.T[::-1].cumsum(1), host.T[::-1], 1)
    halves = steps((60, 3000), "float16")
    assert_follows(xg.asarray(halves).cumsum(1), halves, 1)


@pytest.mark.composed
def test_every_spelling(device):
    host = steps(600_000, "float32")
    x = xg.asarray(host)
    assert_follows(xg.cumulative_sum(x, include_initial=True)[1:], host)
    assert_follows(xg.add.accumulate(x), host)
    assert_follows(xg.nancumsum(xg.where(x == 0, np.nan, x)), host)


@pytest.mark.parametrize(
    ("shape", "axis"), [((600_000,), 0), ((2, 300_000), 1), ((300_000, 2), 0)], ids=str
)
def test_zeros_keep_their_sign_and_infinities_stay(device, shape, axis):
    host = np.full(shape, -0.0, "float32")
    line = np.moveaxis(host, axis, 0)
    line[100_000], line[150_000], line[280_000] = 1, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_same(xg.asarray(host).cumsum(axis), host.cumsum(axis))


def test_equal_steps_do_not_drift(device):
    """Their rounding errors all have one sign, which is the worst case."""
    host = np.full(3_000_000, 0.1, "float32")
    assert_follows(xg.asarray(host).cumsum(), host)
