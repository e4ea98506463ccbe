"""`pad` and `gradient` as gathers, which fuse with their neighbours."""

import itertools

import numpy as np
import pytest
from support import assert_same, launches, random

import xarrgpu as xg

MODES = ["edge", "wrap", "reflect", "symmetric"]
VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[1:, ::2],
    lambda x: x[::-1],
    lambda x: x[:1],
    lambda x: x[2],
]


@pytest.mark.composed
@pytest.mark.parametrize("mode", MODES)
def test_a_pad_of_any_view_up_to_and_beyond_its_extent(device, mode):
    host = random((4, 5), "float32")
    x = xg.array(host)
    for view, width in itertools.product(VIEWS, [(0, 1), (2, 0), 3, 4, 5]):
        found, expected = xg.pad(view(x), width, mode), np.pad(view(host), width, mode)
        assert_same(found, expected)
        assert found.flags.f_contiguous == expected.flags.f_contiguous
    widths = (0, 0), (2, 1), (0, 0)
    assert_same(
        xg.pad(xg.broadcast_to(x * 2, (3, 4, 5)), widths, mode),
        np.pad(np.broadcast_to(host * 2, (3, 4, 5)), widths, mode),
    )


@pytest.mark.composed
@pytest.mark.parametrize("step", [2, 0.3, np.float32(0.3), np.float64(0.3)])
def test_a_gradient_has_numpy_s_bits(device, step):
    host = random((4, 5), "float32")
    for view in VIEWS[:4]:
        found = xg.gradient(view(xg.array(host)), step)
        for own, expected in zip(found, np.gradient(view(host), step), strict=True):
            assert_same(own, expected)


@pytest.mark.main_devices
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a: xp.pad(a * 2, (2, 0), "wrap") + 1,
        lambda xp, a: xp.diff(xp.pad(a, 1, "edge")),
        lambda xp, a: xp.pad(a * 2, 2, "reflect") + 1,
        lambda xp, a: xp.subtract(*xp.gradient(a, 0.5)),
    ],
)
def test_one_kernel_with_its_neighbours(device, function):
    a = xg.array(host := random((13, 11), "float32"))
    xg.evaluate(a)
    before = launches(device)
    xg.evaluate(found := function(xg, a))
    assert launches(device) - before == 1
    assert_same(found, function(np, host))
