"""Making arrays, and moving them to and from the host."""

import copy
import pickle

import numpy as np
import pytest
import variants
from support import DTYPES, assert_same, check, check_error, random

import xarrgpu as xg

pytestmark = pytest.mark.main_devices


def test_round_trips(device):
    for dtype in DTYPES:
        host = random((3, 4, 5), dtype)
        x = xg.asarray(host)
        assert (x.backend, x.device, x.nbytes) == (device.backend, device, host.nbytes)
        swapped = host.astype(host.dtype.newbyteorder())
        assert_same(xg.asarray(swapped), host)
        for view in (
            host.T,
            host[::-1, ::2],
            host[:0],
            host[0, 0, 0],
            np.broadcast_to(host, (2, 3, 4, 5)),
        ):
            assert_same(np.asarray(xg.asarray(view)), view)
    packed = np.zeros(4, [("tag", "u1"), ("value", "f4")])
    packed["value"] = [1, 2, 3, 4]
    assert_same(xg.asarray(packed["value"]), packed["value"])


def test_creation_functions(device):
    def made(xp, model):
        return [
            *(xp.zeros((2, 3)), xp.ones(3, "int8"), xp.full((2, 2), 7), xp.full(2, 1j)),
            *(
                xp.full((2, 3), [1, 2, 3], "f4"),
                xp.full(3, model[0, 0]),
                xp.zeros(()),
                xp.ones((0, 2)),
            ),
            *(xp.zeros_like(model), xp.ones_like(model, "u1"), xp.full_like(model, 2.5)),
            *(xp.asarray([[1, 2.5]]), xp.asarray(True), xp.array(range(3), "f4"), xp.asarray([])),
            *(xp.copy(model.T), xp.ascontiguousarray(model.T), xp.asarray(model, "i1")),
        ]

    check(made, random((2, 3)))
    assert xg.empty((2, 3), "f4", order="F").strides == (4, 8)
    assert xg.ndarray((2, 3), "i2").strides == (6, 2)


def test_arange_and_linspace(device):
    for bounds in [(5,), (0,), (-3,), (2,), (10, -7, -3), (0.1, 9.9, 0.7), (2**60, 2**60 + 5)]:
        assert_same(xg.arange(*bounds), np.arange(*bounds))
    for dtype in ("uint8", "float16", "float32"):
        assert_same(xg.arange(3, 999, 1.3, dtype), np.arange(3, 999, 1.3, dtype))
    assert_same(xg.arange(300_000), np.arange(300_000))
    assert_same(xg.arange(3) + xg.zeros((2, 3)), np.arange(3) + np.zeros((2, 3)))
    for bounds in [(0, 1), (-2.5, 7, 11), (1, 1, 3), (0, 1, 1), (0, 1, 0), (0, 1, 7, False)]:
        assert_same(xg.linspace(*bounds), np.linspace(*bounds))
    assert_same(xg.linspace(-5, 5, 8, dtype="i4"), np.linspace(-5, 5, 8, dtype="i4"))


def test_copies_are_made_only_when_asked_or_needed(device):
    x = xg.arange(4)
    assert xg.asarray(x) is xg.asarray(x, "int64", copy=False) is x.astype("i8", copy=False) is x
    copies = [xg.array(x), x.copy(), copy.copy(x), copy.deepcopy(x), x.astype("i8"), x.flatten()]
    for each in copies:
        each[0] = 9
    assert x.tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="copy"):
        xg.asarray(x, "float32", copy=False)
    with pytest.raises(ValueError, match="copy"):
        xg.asarray([1], copy=False)


def test_get_and_set(device):
    host = random((4, 6))
    x = xg.zeros((6, 8), "float32")
    view = x[:, ::2].T
    view.set(host)
    for out in (np.empty((4, 6), "f4"), np.empty((6, 4), "f4").T, np.empty((4, 12), "f4")[:, ::2]):
        assert view.get(out) is out
        assert_same(out, host)
    stream = xg.Stream()
    x.T.set(np.ones((8, 6)), blocking=False, stream=stream)
    late = (x + 1).get(blocking=False, stream=stream)
    stream.synchronize()
    assert_same(late, np.full((6, 8), 2, "float32"))
    for kind, call in [
        (ValueError, lambda: x.set(host)),
        (TypeError, lambda: x.set(np.ones((6, 8), complex))),
        (ValueError, lambda: x.get(host)),
        (TypeError, lambda: x.get(np.empty((6, 8)))),
    ]:
        with pytest.raises(kind, match=r"\(4, 6\)|complex128|float64"):
            call()
    assert_same(x, np.ones((6, 8), "float32"))


def test_two_devices(device):
    other = variants.device("cpu-numba")
    x, y = xg.arange(3), xg.arange(3, device=other)
    for call in (
        lambda: x + y,
        lambda: x.fill(y[0]),
        lambda: x[y > 0],
        lambda: x.axpbz(1, 1, out=y),
    ):
        with pytest.raises(ValueError, match="two devices") as error:
            call()
        assert str(other) in str(error.value)
    assert (x + y.to_device(device)).tolist() == [0, 2, 4]
    assert (y + np.arange(3)).device is xg.zeros_like(y).device is other


def test_pickle_and_printing(device):
    x = xg.asarray([[1, 2]], "int16") + 1
    stored = pickle.dumps(x)
    assert b"xarrgpu._" not in stored
    assert_same(pickle.loads(stored), np.array([[2, 3]], "int16"))
    assert (repr(x), str(x)) == (f"array([[2, 3]], dtype=int16, device='{device}')", "[[2 3]]")


@pytest.mark.only("cpu")
def test_errors(device):
    for data in (["a"], [None], np.zeros(1, "M8[s]"), np.zeros(1, np.longdouble), [2**70]):
        with pytest.raises(TypeError, match=r"dtype .* is not supported"):
            xg.asarray(data)
    with pytest.raises(TypeError, match="object"):
        xg.zeros(2, object)
    with pytest.raises(TypeError, match="masked"):
        xg.asarray(np.ma.masked_less([1, 2], 2))
    check_error(lambda xp: xp.zeros((2, -1)), match="-1")
    check_error(lambda xp: xp.zeros(2.5), match=r"2\.5")
    check_error(lambda xp: xp.zeros(2, order="X"), match="X")
    check_error(lambda xp: xp.asarray([300], "uint8"), match="300")
    check_error(lambda xp: xp.asarray([[1], [1, 2]]), match="inhomogeneous")
    check_error(lambda xp: xp.arange(0, 5, 0), match="zero")
    check_error(lambda xp: xp.linspace(0, 1, -1), match="-1")
