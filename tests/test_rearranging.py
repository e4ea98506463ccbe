"""Flips and other views, repeats and padding."""

import numpy as np
import pytest
from elsewhere import other_device
from support import DTYPES, assert_same, check, check_error, is_pending, random

import xarrgpu as xg
from xarrgpu._functions import padding
from xarrgpu._functions.manipulation import reinterpret
from xarrgpu.lib.stride_tricks import as_strided, sliding_window_view

pytestmark = pytest.mark.composed
on_cpu = pytest.mark.only("cpu")

COPYING_MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]
COMPUTING_MODES = ["linear_ramp", "maximum", "minimum", "mean", "median"]


@on_cpu
def test_views(device):
    def viewed(xp, x):
        views = [
            *(xp.flip(x), xp.flip(x, (0, -1)), xp.fliplr(x), xp.flipud(x), xp.flip(x[:0], 1)),
            *(xp.rot90(x, k, axes) for k in range(-1, 4) for axes in [(0, 1), (2, 0)]),
            *(xp.rollaxis(x, axis, start) for axis in (0, -1) for start in range(-3, 4)),
            xp.moveaxis(x, source=0, destination=-1),
            xp.squeeze(x[0, 0, 0, ...], 0),
            *xp.unstack(x, axis=1),
            *xp.broadcast_arrays(x, x[0], x[:, :1]),
            *(xp.atleast_1d(x[0, 0, 0, ...]), *xp.atleast_2d(x, x[0, 0], 5)),
            *xp.atleast_3d(x[0], x[0, 0], x[0, 0, 0]),
        ]
        x += 1
        return views

    check(viewed, random((2, 3, 4)))
    assert xg.broadcast_shapes((2, 1), 3, ()) == (2, 3)


@on_cpu
def test_reinterpreting(device):
    host = random((3, 4, 8), "int16") & 0x0101
    for dtype in DTYPES:
        for key in (..., np.s_[::-1, 1::2], np.s_[:0]):
            assert_same(reinterpret(xg.asarray(host)[key], dtype), host[key].view(dtype))
    x = xg.asarray(host)
    assert_same(reinterpret(x[0, 0, 0], "u2"), host[0, 0, 0].view("u2"))
    reinterpret(x, "u1")[...] = 1
    assert int(x[2, 3, 7]) == 0x0101
    for view, match in [
        (x.T, "contiguous"),
        (x[..., :3], "multiple"),
        (x[..., 1:3], "start"),
        (x[0, 0, 0, ...], "0-d"),
        (xg.ones((2, 3), "i2")[:, :2], "strides"),
    ]:
        with pytest.raises(ValueError, match=match):
            reinterpret(view, "i4")


@pytest.mark.only("cpu", "opencl", "cuda")
def test_shared_memory(device):
    x = xg.asarray(np.arange(12))
    pending = x + 1
    for a, b, may, does in [
        (x, x, True, True),
        (x[::2], x[1::2], True, False),
        (x[:6], x[6:], False, False),
        (x.reshape(3, 4).T, x[-1:], True, True),
        (x, xg.empty_like(x), False, False),
        (x, pending, False, False),
        (pending, pending, True, True),
        (x, np.arange(3), False, False),
        (x[:0], x, False, False),
    ]:
        assert (xg.may_share_memory(a, b), xg.shares_memory(a, b)) == (may, does)
    assert is_pending(pending)


@on_cpu
def test_memory_shared_with_the_host(device):
    host = np.arange(4)
    x = xg.asarray(host, copy=False)
    assert xg.shares_memory(x[1:], host[::3])
    assert not xg.shares_memory(host[::2], x[1::2])


def test_stride_tricks(device):
    def viewed(xp, x):
        tricks = xp.lib.stride_tricks
        tricks.as_strided(x, (3,), (20,))[...] = 0
        return [
            tricks.sliding_window_view(x, (2, 3)) * 2,
            tricks.sliding_window_view(x[::-1], (2, 2), (1, -1)),
            tricks.as_strided(x[1], (3, 3), (-4, 8)),
            tricks.as_strided(x, (2, 6)),
        ]

    check(viewed, random((3, 4)))


@on_cpu
def test_lib_stands_in_for_numpys(device):
    assert xg.lib.NumpyVersion is np.lib.NumpyVersion
    assert isinstance(np.lib.stride_tricks.sliding_window_view(xg.ones(3), 2), xg.ndarray)


@on_cpu
def test_stride_tricks_are_safe(device):
    x = xg.arange(6)
    for shape, strides in [((7,), (8,)), ((2,), (-8,)), ((2, 2), (40, 8)), ((2,), (2**70,))]:
        with pytest.raises(ValueError, match="outside"):
            as_strided(x, shape, strides)
    with pytest.raises(ValueError, match="multiples"):
        as_strided(x, (2,), (3,))
    for view in (
        as_strided(x, (2, 2), (8, 8)),
        as_strided(x, (2,), (0,)),
        sliding_window_view(x, 1),
    ):
        with pytest.raises(ValueError, match="read-only"):
            view[...] = 0
    with pytest.raises(ValueError, match="race"):
        sliding_window_view(x, 2, writeable=True)
    shared = xg.asarray(np.arange(6), copy=False)
    assert as_strided(shared[:1], (2,), (40,)).tolist() == [0, 5]
    with pytest.raises(ValueError, match="outside"):
        as_strided(shared, (2,), (48,))


def test_repeats(device):
    def repeated(xp, x, counts):
        return [
            *(xp.repeat(x, 2), xp.repeat(x + 1, 3, 0), xp.repeat(x, [2, 0], 0)),
            xp.repeat(x, counts, axis=-1),
            *(xp.tile(x, 2), xp.tile(x + 1, (2, 1, 3)), xp.resize(x, (4, 5))),
            *(xp.roll(x, 2), xp.roll(x, (1, -4), (0, 1)), xp.roll(x, counts[2], 1)),
        ]

    check(repeated, random((2, 3)), np.array([1, 0, 4]))


@on_cpu
@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0), (2, 1, 3)])
def test_repeats_of_odd_shapes(device, shape):
    def repeated(xp, x):
        return [
            *(xp.repeat(x, count, axis) for count in (0, [2], True) for axis in (None, 0, -1)),
            xp.repeat(x, xp.arange(x.size, dtype="u1")),
            *(xp.tile(x, reps) for reps in ((), 0, 1, (2, 2), (1, 2, 1, 1))),
            *(xp.resize(x, new) for new in (0, (), 4, (3, 5))),
            *(xp.roll(x, shift) for shift in (0, -7, (1, 2))),
            *([xp.roll(x, (1, 3), -1), xp.roll(x, 1, (0, -1))] if shape else []),
        ]

    check(repeated, random(shape, "int8").T)


@pytest.mark.parametrize("mode", COPYING_MODES + COMPUTING_MODES)
def test_pad(device, mode):
    ulps = 8 if mode == "mean" else None
    check(lambda xp, x: xp.pad(x + 1, ((2, 0), (3, 9)), mode), random((3, 4)), ulps=ulps)


@on_cpu
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *((mode, {}) for mode in COPYING_MODES + COMPUTING_MODES),
        ("constant", {"constant_values": (1.5, -2)}),
        ("linear_ramp", {"end_values": (5, -3)}),
        ("reflect", {"reflect_type": "odd"}),
        ("symmetric", {"reflect_type": "odd"}),
        ("maximum", {"stat_length": 2}),
        ("mean", {"stat_length": (1, 9)}),
    ],
)
def test_pad_options(device, mode, options):
    for shape in [(), (1,), (2,), (5,), (3, 1, 2)]:
        for width in (0, 1, (4, 0), (11, 17)):
            host = random(shape, "int8").astype("int32").T
            check(lambda xp, x, width=width: xp.pad(x, width, mode, **options), host)
    check(lambda xp, x: xp.pad(x, ((0, 0), (1, 1)), mode, **options), np.ones((0, 2)))


@on_cpu
def test_pad_details(device):
    def padded(xp, x):
        return [
            xp.pad(x, [[1], [2]], constant_values=((1, 2), (3, 4))),
            xp.pad(x, 1, constant_values=x.max()),
            xp.pad(x[:0], 1),
            xp.pad(x, 2, "empty")[2:-2, 2:-2],
        ]

    check(padded, random((2, 3)))
    x = xg.ones((2, 3))
    assert xg.pad(x.T, 1).flags.f_contiguous
    assert xg.pad(x, {-1: (1, 2)}).shape == (2, 6)
    with pytest.raises(NotImplementedError, match="function"):
        padding.pad(x, 1, print)


@on_cpu
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.flip(x, (0, 0)),
        lambda xp, x: xp.fliplr(x[0]),
        lambda xp, x: xp.rot90(x, 1, (0,)),
        lambda xp, x: xp.rot90(x, 1, (0, -2)),
        lambda xp, x: xp.rollaxis(x, 0, 3),
        lambda xp, x: xp.unstack(x[0, 0]),
        lambda xp, x: xp.broadcast_arrays(x, x.T),
        lambda xp, x: xp.broadcast_shapes(2, 3),
        lambda xp, x: xp.lib.stride_tricks.sliding_window_view(x, 2),
        lambda xp, x: xp.lib.stride_tricks.sliding_window_view(x, 3, 0),
        lambda xp, x: xp.lib.stride_tricks.sliding_window_view(x, -1, 0),
        lambda xp, x: xp.repeat(x, -1),
        lambda xp, x: xp.repeat(x, [1, 2], 1),
        lambda xp, x: xp.repeat(x, [3, -1], 0),
        lambda xp, x: xp.repeat(x, xp.asarray([3, -1]), 0),
        lambda xp, x: xp.repeat(x, x[0], 1),
        lambda xp, x: xp.repeat(x, [[1]]),
        lambda xp, x: xp.tile(x, -1),
        lambda xp, x: xp.resize(x, (2, -1)),
        lambda xp, x: xp.roll(x, 1, 2),
        lambda xp, x: xp.roll(x, (1, 2, 3), (0, 1)),
        lambda xp, x: xp.pad(x, -1),
        lambda xp, x: xp.pad(x, 1.0),
        lambda xp, x: xp.pad(x, (1, 2, 3)),
        lambda xp, x: xp.pad(x, 1, "mirror"),
        lambda xp, x: xp.pad(x, 1, "edge", constant_values=1),
        lambda xp, x: xp.pad(x[:0], 1, "edge"),
        lambda xp, x: xp.pad(x, 1, "maximum", stat_length=0),
    ],
)
def test_errors(device, call):
    check_error(call, random((2, 3)))


@on_cpu
def test_work_stays_on_the_operands_device(device):
    other = other_device()
    x = xg.asarray([1, 2], device=other)
    for result in (
        xg.repeat([3, 4], x),
        xg.roll([3, 4], x[0]),
        xg.resize(x[:0], 2),
        xg.pad([1], 1, constant_values=x[0]),
        *xg.broadcast_arrays(1, x),
    ):
        assert result.device is other
