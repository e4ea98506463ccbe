"""Making arrays, and moving them to and from the host."""

import array
import copy
import pickle

import numpy as np
import pytest
from elsewhere import other_device
from support import DTYPES, assert_same, check, check_error, launches, random

import xarrgpu as xg

pytestmark = pytest.mark.main_devices


def test_round_trips(device):
    for dtype in DTYPES:
        host = random((3, 4, 5), dtype)
        x = xg.asarray(host)
        assert (x.backend, x.device, x.nbytes) == (device.backend, device, host.nbytes)
        swapped = host.astype(host.dtype.newbyteorder())
        assert_same(xg.asarray(swapped), swapped)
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
    other = other_device()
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
            xg.asarray(data, device=device)
    with pytest.raises(TypeError, match="object"):
        xg.zeros(2, object, device=device)
    with pytest.raises(TypeError, match="masked"):
        xg.asarray(np.ma.masked_less([1, 2], 2), device=device)
    check_error(lambda xp: xp.zeros((2, -1)), match="-1")
    check_error(lambda xp: xp.zeros(2.5), match=r"2\.5")
    check_error(lambda xp: xp.zeros(2, order="X"), match="X")
    check_error(lambda xp: xp.asarray([300], "uint8"), match="300")
    check_error(lambda xp: xp.asarray([[1], [1, 2]]), match="inhomogeneous")
    check_error(lambda xp: xp.arange(0, 5, 0), match="zero")
    check_error(lambda xp: xp.linspace(0, 1, -1), match="-1")


@pytest.mark.composed
def test_lists_of_arrays_are_assembled(device):
    def made(xp, x, n):
        return [
            xp.array([x.min(), x.max()]),
            xp.asarray(((x[0, 0], 1), [2.5, n[1]])),
            xp.array([x[0], [1, 2, 3], np.ones(3, "f4"), x[1] * 2]),
            xp.array([[n], [n]], "f4", order="F"),
            xp.full((2, 2), [n[0], 5]),
            xp.array([x[:0], x[:0]]),
        ]

    check(made, random((2, 3)), np.arange(3, dtype="i2"))
    check_error(lambda xp, x: xp.array([x, x[1:]]), random(3), match="inhomogeneous")
    check_error(lambda xp, x: xp.array([[x], 1]), random(3), match="inhomogeneous")
    check_error(lambda xp, x: xp.array([x[0], 300], "u1"), random(3), match="300")


@pytest.mark.only("cpu")
def test_assembling_stays_on_the_device_of_the_arrays(device):
    other = other_device()
    x = xg.asarray([1.0, 2.0], device=other)
    before = launches(other)
    result = xg.array([x, *[[3, 4]] * 100])
    assert (result.device, launches(other) - before) == (other, 2)
    assert xg.asarray([x], device=device).device is device
    assert xg.zeros(2, like=x).device is xg.arange(x[1]).device is other
    with pytest.raises(ValueError, match="two devices"):
        xg.array([x, xg.ones(2)])
    with pytest.raises(ValueError, match="copy"):
        xg.asarray([x], copy=False)


@pytest.mark.only("cpu")
def test_numpys_keywords(device):
    def made(xp, x):
        return [
            *(xp.arange(stop=4), xp.arange(start=1, stop=9, step=3), xp.arange(x.size, dtype="f4")),
            *(
                xp.array(object=[1], ndmin=3),
                xp.array(x, ndmin=4, subok=True),
                xp.copy(x, subok=True),
            ),
            *(xp.ones_like(x, shape=5), xp.zeros_like([[1]], subok=False), xp.full_like(x, x[0])),
            *(xp.asanyarray([1]), xp.asfortranarray(3), xp.ascontiguousarray(x[0, 0, 0])),
            *(xp.asarray_chkfinite(x), xp.require(x, "f8", ["C", "W", "owndata"])),
            *(xp.fromiter((n * n for n in range(9)), float, 4), xp.fromiter(x[0, 0], "f8")),
            *(xp.fromiter([(1, 2)], (int, 2)), xp.frombuffer(b"abcdef", "u2", 2, 2)),
            xp.fromfunction(lambda i, j, scale: i * scale + j, (2, 3), scale=10),
        ]

    check(made, random((2, 3, 4)))
    check_error(lambda xp: xp.asarray_chkfinite([1, np.inf]), match="infs")
    check_error(lambda xp: xp.require([1], requirements="CF"), match="both")
    check_error(lambda xp: xp.require([1], requirements=["X"]), match="X")
    check_error(lambda xp: xp.fromiter(range(2), int, 3), match="3")
    check_error(lambda xp, x: xp.fromiter(x, float, 3), random(2), match="3")
    check_error(lambda xp: xp.arange(), match="stop")
    assert xg.require(xg.broadcast_to(1, 3), requirements="W").flags.writeable
    assert xg.asfortranarray(xg.ones((2, 3))).strides == (8, 16)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("order", "CFAK")
def test_likenesses_have_numpys_strides(device, order):
    host = random((2, 3, 4))
    for axes in [(0, 1, 2), (2, 1, 0), (1, 2, 0)]:
        for shape in (None, (5, 6, 7), (5, 6)):
            expected = np.empty_like(host.transpose(axes), order=order, shape=shape).strides
            for model in (host.transpose(axes), xg.asarray(host).transpose(axes)):
                assert xg.empty_like(model, order=order, shape=shape).strides == expected


@pytest.mark.only("cpu")
def test_a_buffer_is_shared_on_request(device):
    buffer = array.array("i", [1, 2])
    xg.asarray(buffer, copy=False)[0] = 7
    assert buffer[0] == 7


@pytest.mark.composed
def test_spacing_between_arrays(device):
    def spaced(xp, x):
        return [
            xp.linspace(x.min(), x.max(), 7),
            xp.linspace(x, [[2], [3]], 4, False, axis=-1),
            *xp.linspace(start=0, stop=x, num=5, retstep=True),
            xp.linspace(x, x[1], 7),
        ]

    check(spaced, random(3))
    check(lambda xp, x: xp.logspace(x, 2, 5), random(3), ulps=16)
    check(lambda xp, x: xp.geomspace(abs(x), 9, 5, axis=1), random(3), ulps=32)


@pytest.mark.only("cpu")
def test_spacing_options(device):
    for count in (0, 1, 2, 9):
        for endpoint in (True, False):
            given = (count, endpoint)
            check(lambda xp, given=given: [*map(xp.asarray, xp.linspace(-1, 2j, *given, True))])
            check(lambda xp, given=given: xp.linspace([0, 5], 5, *given, False, "i2", 1))
            check(lambda xp, given=given: xp.linspace(np.float32(1), 3, *given))
            check(lambda xp, given=given: xp.logspace(0, 3, *given, 2, "f4"), ulps=4)
            check(lambda xp, given=given: xp.logspace(0, 3, *given, [2, 3], axis=-1), ulps=4)
            check(lambda xp, given=given: xp.geomspace(-1, -1000, *given), ulps=4)
            check(lambda xp, given=given: xp.geomspace(1j, [-9, 4], *given), ulps=8)
    assert xg.geomspace(3, 7, 4)[::3].tolist() == [3, 7]
    check_error(lambda xp: xp.geomspace(0, 1), match="zero")
    check_error(lambda xp, x: xp.geomspace(1, x), np.arange(2), match="zero")
    check_error(lambda xp: xp.linspace(0, 1, 2.5), match="float")
    check_error(lambda xp: xp.linspace(0, 1, axis=1), match="axis")


@pytest.mark.composed
@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hanning", "kaiser"])
def test_windows(device, name):
    extra = (8.6,) if name == "kaiser" else ()
    for length in (0, 1, 8, 51):
        check(lambda xp, length=length: getattr(xp, name)(length, *extra), ulps=32)
