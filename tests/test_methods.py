"""ndarray's methods and attributes."""

import gc
import io
import math
import operator
import pickle

import numpy as np
import pytest
import variants
from support import DTYPES, assert_same, check, check_error, random

import xarrgpu as xg

pytestmark = pytest.mark.composed

HOST = np.array([[3, -1, 4, 1], [5, 9, -2, 6], [8, 7, 0, 2]], "float32")


def test_only_the_attributes_of_host_memory_are_absent():
    absent = {name for name in dir(np.ndarray) if name[0] != "_" and not hasattr(xg.ndarray, name)}
    removed = {"itemset", "newbyteorder", "ptp", "tostring"}
    assert absent - removed == {"ctypes", "getfield", "setfield"}


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda a: (a.argmax(), a.argmin(1), a.argsort(0), a.argpartition(1)[:, 1]),
        lambda a: (a.prod(0), a.cumprod(1), a.trace(), a.diagonal(1), (a / 3).round(1)),
        lambda a: (a.clip(0, 5), a.clip(max=2), a.compress([True, False, True], 0)),
        lambda a: ((a > 2).choose([a, -a]), a.repeat(2, 1), a.take([0, 5]), *a.nonzero()),
        lambda a: (a.dot(a.T), a @ a.T, HOST.T @ a, [1, 2, 3] @ a, a[2, 2:].searchsorted(1)),
        lambda a: (a.view("int32"), a.view("uint8"), a.view(), a.view(type(a)), a.T.byteswap()),
        lambda a: a.sort(0),
        lambda a: a[2:, :3].partition(1),
        lambda a: a.put([0, 7], [10, 11]),
        lambda a: a[::2].byteswap(inplace=True),
        lambda a: operator.imatmul(a, a.T @ a),
    ],
)
def test_methods(device, call):
    check(lambda xp, a: call(a), HOST)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda a: operator.delitem(a, 0),
        lambda a: operator.imatmul(a, a.T),
        lambda a: operator.imatmul(a, a[0]),
        lambda a: operator.imatmul(a, a.T[:, :1]),
        lambda a: a @ 2,
        lambda a: a.item(),
        lambda a: a.item(12),
        lambda a: a.item(0, 0, 0),
        lambda a: a.item(3, 0),
        lambda a: a.flat[-13],
        lambda a: a.flags["nonsense"],
        lambda a: setattr(a, "shape", 5),
        lambda a: setattr(a.T, "shape", 12),
        lambda a: a[1:].resize(20),
        lambda a: format(a, ".2f"),
        lambda a: math.floor(a),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_errors(device, call):
    check_error(lambda xp, a: call(a), HOST)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("dtype", DTYPES)
def test_bytes(device, dtype, tmp_path):
    host = random((3, 4), dtype)
    x = xg.asarray(host)
    for order in "CFA":
        for part in (lambda a: a, lambda a: a.T, lambda a: a.T[::2], lambda a: a[:0]):
            assert part(x).tobytes(order) == part(host).tobytes(order)
            assert part(x).byteswap().tobytes("A") == part(host).byteswap().tobytes("A")
    x.T.tofile(tmp_path / "raw")
    assert (tmp_path / "raw").read_bytes() == host.T.tobytes()
    x.dump(tmp_path / "pickle")
    x.dump(file := io.BytesIO())
    for data in (x.dumps(), file.getvalue(), (tmp_path / "pickle").read_bytes()):
        assert_same(pickle.loads(data), host)


@pytest.mark.parametrize("part", [lambda a: a, lambda a: a.T, lambda a: a[::-1, 1:]])
@pytest.mark.parametrize("key", [-2, slice(None, None, 4), [5, 0], ...], ids=str)
def test_flat(device, part, key):
    def use(xp, a):
        view = part(a)
        old = view.flat[key]
        view.flat[key] += 100
        view.flat[1:6] = [20, 30]
        return old, view.flat.copy(), xp.add(view.flat, 1), view.flat > 4

    check(use, HOST)


def test_flat_iterates_and_is_assigned(device):
    x = xg.asarray(HOST).T
    assert [float(each) for each in x.flat] == list(HOST.T.flat)
    elements = x.flat
    next(elements)
    assert (len(elements), elements.index, elements.coords) == (12, 1, (0, 1))
    x.flat = 2
    assert_same(np.asarray(x.flat), np.full(12, 2, "float32"))


@pytest.mark.only("cpu")
def test_flags(device):
    x = xg.asarray(HOST)
    for part in (lambda a: a, lambda a: a.T, lambda a: a[:, ::2], lambda a: a + 1):
        assert repr(part(x).flags) == repr(part(HOST).flags)
        for key in ("C", "F_CONTIGUOUS", "OWNDATA", "W", "FORC", "FNC"):
            assert part(x).flags[key] == part(HOST).flags[key]


def test_an_array_is_locked_and_unlocked(device):
    x = xg.asarray(HOST) + 1
    x.flags.writeable = False
    view = x[1]
    for write in (lambda: x.fill(0), lambda: view.__iadd__(1), x.sort, lambda: view.setflags(True)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    x.flags["WRITEABLE"] = True
    view.setflags(write=True)
    view += 1
    assert_same(x[1], HOST[1] + 2)
    with pytest.raises(ValueError, match="repeats"):
        xg.broadcast_to(x, (2, 3, 4)).setflags(write=True)


def test_assigning_the_shape_leaves_views_and_results_alone(device):
    x = xg.asarray(HOST)
    view, result = x[1], x + 1
    x.shape = 2, -1
    x += 2
    assert_same(x, HOST.reshape(2, 6) + 2)
    assert_same(view, HOST[1] + 2)
    assert_same(result, HOST + 1)


@pytest.mark.parametrize("shape", [(2, 6), (5,), (4, 4), (0,)])
@pytest.mark.parametrize("order", "CF")
def test_resize(device, shape, order):
    x, host = xg.asarray(HOST, order=order), HOST.copy(order)
    earlier = x + 1
    x.resize(shape)
    host.resize(shape, refcheck=False)
    assert_same(x, host)
    assert_same(earlier, HOST + 1)
    view = x[1:]
    with pytest.raises(ValueError, match="shared"):
        x.resize(50)
    del view
    x.resize(5, 10)


@pytest.mark.only("cpu")
def test_resize_finds_a_view_that_the_collector_cannot_see(device):
    x = xg.asarray(HOST)
    view = x[1:]
    gc.freeze()
    try:
        with pytest.raises(ValueError, match="shared with a view"):
            x.resize(50)
    finally:
        gc.unfreeze()
    assert view.base is x


@pytest.mark.only("cpu")
def test_results_can_be_resized(device):
    def results(xp, a):
        yield from (a + 1, a[a > 2], a.flatten(), a.sum(0), a.cumsum(1), xp.sort(a), a @ a.T)
        yield from (a[[2, 0]], xp.concatenate([a, a]), *xp.divmod(a, 2), a.argsort(), a.std(0))

    for x, host in zip(results(xg, xg.asarray(HOST)), results(np, HOST), strict=True):
        for size in (20, 3):
            x.resize(size)
            host.resize(size, refcheck=False)
            np.testing.assert_allclose(x.get(), host, rtol=1e-6)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("value", [np.float32(-2.675), np.float64(3), np.int64(2**62 + 1)], ids=str)
def test_a_scalar_result_acts_as_numpys(device, value):
    ours = xg.asarray([value])[0]
    for use in (
        round,
        lambda v: round(v, 1),
        lambda v: v.is_integer(),
        "{0} {0:8.2f}".format,
        hash,
    ):
        assert use(ours) == use(value)
        assert type(use(ours)) is type(use(value))
    for use in (math.floor, math.ceil, math.trunc):
        assert use(ours) == use(value.item())


def test_an_integer_result_is_an_index(device):
    two = xg.asarray([1, 2]).max()
    assert list(range(two)) == [0, 1]
    assert "abc"[two] == "c"
    assert HOST[0, two] == 4
    assert [1, 2] * two == two * [1, 2] == [1, 2, 1, 2]


def test_to_device_takes_a_stream_of_either_device(device):
    x, other = xg.asarray(HOST), variants.device("cpu-numba")
    assert x.to_device(device, stream=None) is x
    assert_same(x.to_device(other, stream=xg.Stream.current()), HOST)
    stream = xg.Stream(other)
    assert x.to_device(other, stream=stream).stream is stream
    with pytest.raises(TypeError, match="Stream"):
        x.to_device(other, stream=1)
