"""Indexing by arrays and masks, and the functions that do the same."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import DTYPES, assert_same, check, check_error, is_pending, launches, random

import xarrgpu as xg


def random_key(rng, shape):
    """Return a subscript of every kind of item, which NumPy may or may not accept."""
    key, axis, common = [], 0, tuple(rng.integers(1, 4, rng.integers(1, 3)))
    while axis < len(shape) and rng.random() < 0.85:
        extent, kind = shape[axis], rng.integers(9)
        taken = min(rng.integers(1, 3), len(shape) - axis) if kind == 4 else int(kind < 6)
        choices = [
            int(rng.integers(-extent, max(extent, 1))),
            slice(rng.integers(-3, 3), None, rng.choice([1, 2, -1])),
            rng.integers(-extent, max(extent, 1), common).astype(rng.choice(["i8", "i1"])),
            rng.integers(0, max(extent, 1), common[-1]).tolist(),
            rng.random(shape[axis : axis + taken]) < 0.5,
            *(slice(None), None, Ellipsis, bool(rng.random() < 0.8)),
        ]
        key.append(choices[kind])
        axis += taken
    return tuple(key)


def compare_keys(count, seed):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape = tuple(rng.choice([0, 1, 2, 3, 4, 4, 3, 5], rng.integers(1, 5)))
        host, key = random(shape, "int32"), random_key(rng, shape)
        on_device = tuple(
            xg.asarray(k) if isinstance(k, np.ndarray) and rng.random() < 0.7 else k for k in key
        )
        flip = tuple(slice(None, None, rng.choice([1, 1, -1])) for _ in shape)
        x, expected = xg.asarray(host.T.copy()).T[flip], host.copy()[flip]
        try:
            chosen = expected[key]
        except (IndexError, DeprecationWarning):
            with pytest.raises(IndexError):
                x[on_device].get()
            continue
        assert_same(x[on_device], chosen, f"{shape} {key}")
        values = random(np.shape(chosen)[rng.integers(np.ndim(chosen) + 1) :], "int32", 1)
        expected[key] = values
        x[on_device] = xg.asarray(values) if rng.random() < 0.7 else values
        assert_same(x, expected, f"{shape} {key} = {values.shape}")


@pytest.mark.only("cpu")
@pytest.mark.filterwarnings("error")
def test_random_subscripts(device):
    compare_keys(1500, 0)


@pytest.mark.composed
def test_random_subscripts_in_kernels(device):
    compare_keys(40, 1)


def test_gather_and_scatter(device):
    def steps(xp, a, index, values):
        chosen = a[index]
        a[index] = values
        return chosen

    # From every index the same to nearly all different: the last one must win.
    for size, count in [(1, 5), (7, 70_001), (50_000, 70_001), (1 << 20, 1025)]:
        index = random(count, "int64") % (2 * size) - size
        check(steps, random(size), index, random(count, seed=1))


@pytest.mark.main_devices
def test_gather_and_scatter_beside_slices(device):
    def steps(xp, a, index):
        chosen = a[::-1, index, 1:]
        a[::-1, index, 1:] = chosen[:, ::-1]
        return chosen

    check(steps, random((30, 40, 50), "int16"), random(300, "uint8") % 40)


@pytest.mark.composed
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(device, dtype):
    def steps(xp, a, index):
        a[index] = a[index[::-1]]
        xp.maximum.at(a, index, a[:6])
        xp.add.at(a, index, a[:6])

    host = (random(9, "uint8") % 7 * (1 + 2j if dtype[0] == "c" else 1)).astype(dtype)
    check(steps, host, np.array([1, -1, 4, 1, 8, 0]))


@pytest.mark.parametrize("dtype", ["int64", "float32", "int8"])
def test_atomic_updates(device, dtype):
    for size, count in [(3, 50_001), (20_000, 50_001)]:
        values = random(count, dtype if dtype != "float32" else "int8").astype(dtype)
        index = random(count, "uint32") % size
        check(lambda xp, a, i, v: xp.add.at(a, i, v), np.ones(size, dtype), index, values)


@pytest.mark.main_devices
def test_updates_in_order(device):
    def steps(xp, a, index, values):
        xp.floor_divide.at(a, index, values)

    check(steps, np.full(4, 10**9, "int32"), np.array([3, 1, 3, 3, 0]), np.arange(3, 8, dtype="i4"))


@pytest.mark.composed
def test_ufuncs_at(device):
    def steps(xp, a, f, index):
        xp.subtract.at(a, (index, slice(1, None)), a[0, 1:])
        xp.multiply.at(a, ([0, 0], [1, 1]), 3)
        xp.negative.at(a, index)
        xp.add.at(a, index, 1.5)
        xp.add.at(a, a > 50, 1)
        xp.minimum.at(f, index, xp.arange(5, dtype="float32") - 3)
        xp.add.at(f, slice(2), 1)

    check(steps, random((4, 3), "int8").astype("int32"), random(4), np.array([1, 1, 3, -3, 0]))


@pytest.mark.only("cpu", "cuda")
def test_a_masked_assignment_is_one_kernel_and_no_wait(device):
    host = random((50, 3))
    x, rows = xg.asarray(host), xg.asarray(host[:, 0] > 0)
    for assignment in (
        lambda a, r: a.__setitem__(a < -1, 0),
        lambda a, r: a.__setitem__((r, 2), 5),
        lambda a, r: a.T.__setitem__((slice(1), r), 7),
    ):
        before = launches(device)
        assignment(x, rows)
        xg.evaluate(x)
        assert launches(device) == before + 1
        assignment(host, np.asarray(rows))
    assert_same(x, host)


@pytest.mark.composed
def test_masks_with_values(device):
    def steps(xp, a, b):
        mask = a > 0
        a[mask] = b[mask] * 2
        a[mask] += 1
        b[mask[:, 0], 1] *= -1
        a.T[mask.T] = xp.arange(int(mask.sum()))

    check(steps, random((30, 7)), random((30, 7), seed=1))


@pytest.mark.composed
def test_a_gather_is_fused_and_keeps_its_values(device):
    def steps(xp, a, index):
        chosen = a[index] + 1
        assert xp is np or is_pending(chosen)
        a[...] = a[index]
        # Older NumPy does not notice that the index is its own target.
        index[index if xp is xg else index.copy()] = index[::-1]
        return chosen

    check(steps, random(5000), np.random.default_rng(0).permutation(5000))


@pytest.mark.only("cpu", "cuda")
@pytest.mark.parametrize(
    "write",
    [
        lambda x, mask: x.__setitem__(mask, 1),
        lambda x, mask: xg.putmask(x, mask, 1),
        lambda x, mask: xg.add(1, 0, out=x, where=mask),
    ],
)
def test_masked_writes_from_two_threads_keep_each_other(device, write):
    x, places = xg.zeros(400), xg.arange(400)

    def work(first):
        for place in range(first, 400, 2):
            write(x, places == place)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(work, (0, 1)))
    finally:
        sys.setswitchinterval(interval)
    assert_same(x, np.ones(400))


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, a: a[[0, 3]],
        lambda xp, a: a[:, np.array([-5])],
        lambda xp, a: a[[0, 1], [0, 1, 2]],
        lambda xp, a: a[[0.5]],
        lambda xp, a: a[xp.ones(1)],
        lambda xp, a: a[["a"]],
        lambda xp, a: a[[True, False]],
        lambda xp, a: a[[0], [0], [0]],
        lambda xp, a: a[:0][xp.asarray([0])],
        lambda xp, a: a.__setitem__([0, 3], 1),
        lambda xp, a: a.__setitem__([0, 1], [1, 2]),
        lambda xp, a: a.__setitem__(a > 4, [1, 2]),
        lambda xp, a: a.__setitem__(a > 4, [[1]]),
        lambda xp, a: (a * 1.0).__setitem__((0, 0), [1, 2]),
        lambda xp, a: a.__setitem__([0], 2**70),
        lambda xp, a: xp.take(a, [12]),
        lambda xp, a: xp.take(a, xp.ones(1)),
        lambda xp, a: xp.take(a, [0], mode="near"),
        lambda xp, a: xp.take_along_axis(a, xp.asarray([0]), 0),
        lambda xp, a: xp.put(a, [12], 0),
        lambda xp, a: xp.putmask(a, [True], 0),
        lambda xp, a: xp.place(a, a > 0, []),
        lambda xp, a: xp.putmask(a, a > 0, a / 2),
        lambda xp, a: xp.place(a, a > 0, np.array(0.5)),
        lambda xp, a: xp.choose(a, [1, 2]),
        lambda xp, a: xp.compress([0, 0, 0, 1], a, 0),
        lambda xp, a: xp.nonzero(a[0, 0]),
        lambda xp, a: xp.add.at(a, [0], [1, 2]),
        lambda xp, a: xp.add.at(a, [0]),
    ],
)
def test_bad_indices(device, call):
    check_error(call, np.arange(12).reshape(3, 4))


@pytest.mark.composed
def test_functions_that_read(device):
    def steps(xp, a, index):
        return [
            *(xp.take(a, index), xp.take(a, [[2], [0]], 1), xp.take(a, 5), xp.take(a, [], 0)),
            *(xp.take(a.T, index * 9, 0, mode="wrap"), xp.take(a, index * 9, 1, mode="clip")),
            *(xp.take_along_axis(a, index[None], 1), xp.take_along_axis(a, index, None)),
            *(
                *xp.nonzero(a.T > 0),
                xp.flatnonzero(a // 99),
                xp.argwhere(a > 0),
                xp.argwhere(a[0, 0]),
            ),
            *(
                xp.compress([1, 0, 1], a, 1),
                xp.extract(a > 0, a),
                xp.choose(index % 3, [index, 7, a[:, :4]]),
            ),
            *(xp.choose(index, [1, 2], mode="clip"), a[index[0], 1], a[[index[0], 1]], a[range(2)]),
        ]

    check(steps, random((4, 5), "int8").astype("int32"), np.array([3, -1, 0, 3]))


@pytest.mark.composed
@pytest.mark.parametrize(
    "write",
    [
        lambda xp, a, index: xp.put(a, index, [7, 8, 9]),
        lambda xp, a, index: xp.put(a.T, index * 9, a[0], mode="wrap"),
        lambda xp, a, index: xp.put_along_axis(a, index[:, None], a[:, :1] + 1, 1),
        lambda xp, a, index: xp.put_along_axis(a, index[None, [0, 1, 2, 3, 0]], -1, 0),
        lambda xp, a, index: xp.put_along_axis(a, index, 5, None),
        lambda xp, a, index: xp.putmask(a, a > 0, [1, 2, 3]),
        lambda xp, a, index: xp.putmask(a, a > 0, a * 2),
        lambda xp, a, index: xp.putmask(a, a > 0, index.max() / 2),
        lambda xp, a, index: xp.place(a, a > 0, [1, 2.5, 3]),
        lambda xp, a, index: xp.place(a, a > 0, index.astype("int8")),
    ],
)
def test_functions_that_write(device, write):
    check(write, random((4, 5), "int8").astype("int32"), np.array([3, -1, 0, 3]))
