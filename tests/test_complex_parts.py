"""The real and imaginary parts of a pending array fuse with what reads them."""

import numpy as np
import pytest
from support import assert_same, random

import xarrgpu as xg

pytestmark = pytest.mark.composed

ONE_KERNEL = {
    "real": lambda z: (z + z).real * 3,
    "both": lambda z: (w := z - 1j).real ** 2 - w.imag**2,
    "sliced": lambda z: (z + 2).imag[1:, ::-2].T + 1,
}


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("function", ONE_KERNEL.values(), ids=ONE_KERNEL)
def test_a_part_of_an_expression_is_one_kernel(device, function, dtype):
    host = random((20, 30), dtype)
    z = xg.asarray(host)
    with xg.explain(quiet=True) as explanation:
        xg.evaluate(found := function(z))
    assert explanation.launches == 1
    assert_same(found, function(host))


def test_one_sequence_serves_either_part_and_views_that_are_neither(device):
    host = random(300, "complex128")
    z = xg.asarray(host)
    for start, step in [(0, 2), (1, 2), (2, 2), (1, 1), (3, 4), (0, 3), (0, 2)] * 2:
        found, expected = ((x + 1j).view("float64")[start::step][:100] + 1 for x in (z, host))
        assert_same(found, expected)


STATEMENTS = [
    "z = z + w",
    "w = z.conj() - 1",
    "z[k:] -= w[:n - k]",
    "z.real += w.imag",
    "w.imag[k:] = w.real[:n - k]",
    "z[:] = z.imag - w.real",
    "w = z.real[::-1] - w",
    "x = z.real",
    "x = w.imag",
    "x = x - w.imag[k]",
    "x -= z.imag",
    "z = z + x",
]


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_over_parts_equal_numpy(device, seed):
    body = "\n".join(np.random.default_rng(seed).choice(STATEMENTS, 7))
    scopes = []
    for xp in xg, np:
        z, w = (xp.array(random(200, "complex128", seed + k)) for k in range(2))
        scopes.append(scope := {"z": z, "w": w, "x": xp.zeros(200), "n": 200})
        for scope["k"] in (1, 2, 0, 1, 5):
            exec(body, scope)
            if seed % 2:
                scope["x"].tolist()
    for name in "zwx":
        assert_same(scopes[0][name], scopes[1][name], body)
