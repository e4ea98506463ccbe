"""Where the CPU backend is best served by other kernels than a GPU."""

import numpy as np
import pytest
from support import assert_same, random

import xarrgpu as xg
from xarrgpu._kernels.host_tiers import LARGE_SIZE
from xarrgpu._kernels.llvm_source import Nest

pytestmark = [pytest.mark.only("cpu"), pytest.mark.usefixtures("device")]


def kernels_of(function, *hosts):
    """Return the name of each kernel that is launched, having checked the results."""
    arrays = [*map(xg.array, hosts)]
    xg.evaluate(*arrays)
    with xg.profile() as profile:
        results = function(xg, *arrays)
        xg.evaluate(*results)
    for got, expected in zip(results, function(np, *map(np.array, hosts)), strict=True):
        np.testing.assert_allclose(got.get(), expected, 1e-5, 1e-6)
    return [record.name for record in profile.records if record.kind == "kernel"]


def test_a_costly_step_under_a_large_mask_is_gathered():
    def newton(xp, x, change, mask):
        step = xp.sin(x[mask]) / (2 + xp.cos(x[mask]))
        x[mask] -= step
        change[mask] = step
        return x, change

    names = kernels_of(newton, random(50_000), random(50_000, seed=1), random(50_000) > -9)
    assert ["take" in name for name in names if "sin" in name] == [True]


def test_softmax_computes_each_exponential_once():
    def softmax(xp, x):
        e = xp.exp(x / 3 - 1)
        return (e / e.sum(1, keepdims=True),)

    assert sum("exp" in name for name in kernels_of(softmax, random((100, 300)))) == 1


def test_gathered_rows_are_not_patched():
    def fall(xp, velocity, chosen):
        velocity = velocity[chosen]
        velocity[:, 1] -= 2
        return (velocity * 3,)

    names = kernels_of(fall, random((3000, 20)), np.arange(3000) % 4 > 0)
    assert any("take" in name for name in names)
    assert not any("where" in name for name in names)


def test_columns_need_no_numba(device):
    host = random((LARGE_SIZE, 3))
    a, kernels = xg.asarray(host), device._runtime.kernels
    xg.evaluate(a)
    before = {*kernels}
    for _ in range(4):
        assert_same(a[:, 0] * a[:, 1] - a[:, 2] * 7, host[:, 0] * host[:, 1] - host[:, 2] * 7)
    assert all(isinstance(key, Nest) for key in kernels.keys() - before)
