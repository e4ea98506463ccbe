"""Joining, splitting and editing arrays."""

import itertools

import numpy as np
import pytest
from elsewhere import other_device
from support import DTYPES, check, check_error, is_pending, launches, random
from versions import numpy_is_at_least

import xarrgpu as xg

pytestmark = pytest.mark.composed
on_cpu = pytest.mark.only("cpu")


def test_joins(device):
    def joined(xp, x, v):
        return [
            xp.concatenate([x, x[::-1] * 2, x[:0]]),
            xp.concat((x, np.ones((2, 1), "f4"), x + 1), axis=-1),
            xp.concatenate([x.T, v, 1.5], axis=None),
            *(xp.stack([x, -x], axis) for axis in (0, 1, -1)),
            xp.hstack([v, v[0], np.float32(2)]),
            xp.vstack([v, x]),
            xp.dstack([x, x]),
            xp.column_stack([v * v, x.T]),
            xp.block([[x, x], [v, v]]),
        ]

    check(joined, random((2, 3)), random(3, seed=1))


def test_pending_operands_are_computed_in_place(device):
    x = xg.asarray(random(100))
    for join in (xg.stack, xg.concatenate, xg.vstack, xg.column_stack, xg.block):
        parts = [x + 1, x * 2]
        before = launches(device)
        xg.evaluate(join(parts))
        assert launches(device) - before == 1
        assert all(map(is_pending, parts))


@on_cpu
def test_join_types(device):
    for first, second in itertools.product(DTYPES, repeat=2):
        check(lambda xp, a, b: xp.concatenate([a, b]), random(2, first), random(3, second))

    def joined(xp, x):
        return [
            xp.stack([x, x], dtype="f8"),
            xp.hstack([x, x], dtype="i2", casting="unsafe"),
            xp.hstack([x, 1.5]),
            xp.append(x, 1.5),
            xp.vstack([[x[0], 1, 2], x]),
            xp.stack([x[0], x[1]]),
            xp.concatenate(xp.ones((2, 3, 2))),
        ]

    check(joined, random(3))


@on_cpu
def test_joins_have_numpys_strides(device):
    host = random((3, 3, 3))
    x = xg.asarray(host)
    for first, second in itertools.product(itertools.permutations(range(3)), repeat=2):
        for name in ("concatenate", "stack", "hstack"):
            got = getattr(xg, name)([x.transpose(first), x.transpose(second)])
            expected = getattr(np, name)([host.transpose(first), host.transpose(second)])
            assert got.strides == expected.strides


def test_joining_into_out(device):
    def joined(xp, x, out):
        assert xp.stack([x, x + 1], out=out) is out
        xp.concatenate([x[:2], out[0, :1] * 3], out=out[1, ::-1])
        xp.concatenate([x[:1], x[1:2]], None, out[:, 0])

    check(joined, random(3), np.zeros((2, 3), "f4"))


@on_cpu
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.concatenate([]),
        lambda xp, x: xp.concatenate(row for row in x),
        lambda xp, x: xp.concatenate([x, x.T]),
        lambda xp, x: xp.concatenate([x, x[0]]),
        lambda xp, x: xp.concatenate([x[0, 0], x[0, 0]]),
        lambda xp, x: xp.concatenate([x, x], 2),
        lambda xp, x: xp.concatenate([x, x], out=x),
        lambda xp, x: xp.concatenate([x], out=x, dtype="f4"),
        lambda xp, x: xp.concatenate([x[:1], x[:1] * 1j], out=x),
        lambda xp, x: xp.concatenate([x], dtype=int),
        lambda xp, x: xp.concatenate([x, np.ones((1, 3))], casting="no"),
        lambda xp, x: xp.stack([x, x.T]),
        lambda xp, x: xp.block([[x], x]),
        lambda xp, x: xp.block([x, x.T]),
        lambda xp, x: xp.block([[]]),
        lambda xp, x: xp.block((x, x)),
        lambda xp, x: xp.r_[x, "0"],
        lambda xp, x: xp.r_["one", x],
        lambda xp, x: xp.split(x, 2, 1),
        lambda xp, x: xp.split(x, 0),
        lambda xp, x: xp.array_split(x, -1),
        lambda xp, x: xp.array_split(x, [0.5]),
        lambda xp, x: xp.dsplit(x, 1),
        lambda xp, x: xp.delete(x, 6),
        lambda xp, x: xp.delete(x, [0, -3], 0),
        lambda xp, x: xp.delete(x, [True], 0),
        lambda xp, x: xp.delete(x, [0.5, 1]),
        lambda xp, x: xp.insert(x, 7, 0),
        lambda xp, x: xp.insert(x, xp.asarray([0, 9]), 0),
        lambda xp, x: xp.insert(x, [[0]], 0),
        lambda xp, x: xp.insert(x, [0, 1], [1, 2, 3]),
    ],
)
def test_errors(device, call):
    check_error(call, random((2, 3)))


@on_cpu
def test_shorthands(device):
    def joined(xp, x, v):
        return [
            *(xp.r_[v, 0, 1.5], xp.r_[:3, v], xp.r_[-1:1:5j, [7]], xp.r_[2], xp.r_["1", x, x]),
            *(xp.r_["0,2", v, v], xp.r_["0,2,0", v, v], xp.r_["-1,3,-2", x, x], xp.r_[v[0], v[1]]),
            *(xp.c_[v, v], xp.c_[x, [1, 2]], xp.c_[1:4, v], xp.c_[x[:1], 0, 0]),
            *(xp.block(x), xp.block([1, v]), xp.block([[[x]], [[x]]]), xp.block([[x.T, x.T]])),
        ]

    check(joined, random((2, 3)), random(3))
    with pytest.raises(NotImplementedError, match="matrix"):
        xg.r_["c", 1:3]


@on_cpu
def test_splits_are_views(device):
    def cut(xp, x):
        xp.split(x, 2)[1][...] = 0
        return [
            *xp.split(x, [1, 1, -1, 9], axis=1),
            *xp.split(x, xp.asarray([3, 1])),
            *xp.array_split(x, 4, -2),
            *xp.array_split(x[0, 0], 3),
            *(*xp.hsplit(x, 3), *xp.hsplit(x[0, 0], 2), *xp.vsplit(x, 2), *xp.dsplit(x, [1])),
        ]

    check(cut, random((4, 6, 2)))


@on_cpu
@pytest.mark.parametrize("trim", ["fb", "f", "B"])
def test_trim_zeros(device, trim):
    for values in ([0, 0, 1, 0, np.nan, 0], [0.0, 0.0], [], [1.0]):
        check(lambda xp, x: xp.trim_zeros(x, trim), np.array(values))
    if numpy_is_at_least("2.2.0"):
        for axis in (None, 1):
            check(lambda xp, x, axis=axis: xp.trim_zeros(x, trim, axis), np.pad(np.eye(2), (1, 2)))


@on_cpu
def test_trim_zeros_refuses_an_unknown_side(device):
    with pytest.raises(ValueError, match="'x'"):
        xg.trim_zeros([0, 1], "x")


def test_insert_and_delete(device):
    def edited(xp, x, index):
        return [
            *(xp.delete(x, 1, 0), xp.delete(x, [3, 0, -1], 1), xp.delete(x, index)),
            *(
                xp.insert(x, 2, x[0], 0),
                xp.insert(x, [4, 0, 0], 9, 1),
                xp.insert(x, index, x[:, 0]),
            ),
            xp.append(x, x[:1], 0),
        ]

    check(edited, random((3, 4)), np.array([5, -1, 5]))


@on_cpu
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_every_kind_of_place(device, axis):
    host = random((4, 4), "int16")
    mask = np.arange(16 if axis is None else 4) % 3 == 0
    slices = [slice(1, 3), slice(None, None, -1), slice(3, 0, -2), slice(2, 1)]
    for index in (0, -1, [2], [], [3, -4, 3], *slices, np.array([1, 0], "i1"), mask):
        for name, values in (("delete", ()), ("insert", (7.5,))):

            def edited(xp, x, index=index, name=name, values=values):
                return getattr(xp, name)(x, index, *values, axis)

            if index is mask and not numpy_is_at_least("2.2.0"):
                continue
            check(edited, host)
            if isinstance(index, np.ndarray):
                check(edited, host, index)


@on_cpu
def test_work_stays_on_the_operands_device(device):
    other = other_device()
    x = xg.asarray([1.0, 2.0], device=other)
    for result in (
        xg.concatenate([[0.0], x]),
        xg.r_[0:2, x],
        xg.insert([0.0, 1.0], 1, x),
        xg.delete(x, 0),
        xg.block([x, 1.0]),
    ):
        assert result.device is other
    with pytest.raises(ValueError, match="two devices"):
        xg.stack([x, xg.ones(2)])
