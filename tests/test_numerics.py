"""The functions that are composed of ufuncs, and the floating-point error settings."""

import itertools

import numpy as np
import pytest
from support import DTYPES, assert_same, check, check_error, random, special_values

import xarrgpu as xg

pytestmark = [pytest.mark.composed, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

PARTS = [0.0, -0.0, 1.255, -25.5, np.inf, -np.inf, np.nan]


def values(dtype):
    if np.dtype(dtype).kind == "c":
        return np.array([complex(re, im) for re in PARTS for im in PARTS], dtype)
    if np.dtype(dtype).kind == "f":
        return np.append(special_values(dtype), random(200, dtype) * 300)
    whole = np.array([0, 1, 5, 15, 25, -35, 49, 50, 104])
    return (abs(whole) if np.dtype(dtype).kind == "u" else whole).astype(dtype)


def fix(xp):
    """NumPy has deprecated its own in favour of `trunc`."""
    return np.trunc if xp is np else xp.fix


def elementwise_functions(xp, a):
    rounded = [xp.round(a, n) for n in (1, 3, 25, 400, -1, -2)] if a.dtype != bool else []
    results = [xp.around(a), xp.nan_to_num(a), xp.nan_to_num(a, nan=1, posinf=2.5, neginf=-3)]
    results += [xp.isreal(a), xp.iscomplex(a), xp.real_if_close(a), xp.isclose(a, 1.255)]
    results += [xp.isclose(a[:, None], a, 0.5, 1), xp.isclose(-25, a, equal_nan=True, atol=1)]
    if a.dtype.kind != "c":
        results += [fix(xp)(a), xp.isposinf(a), xp.isneginf(a)]
    return rounded + results


@pytest.mark.parametrize("dtype", ["float32", "complex64", "int32"])
def test_elementwise_functions(device, dtype):
    check(elementwise_functions, values(dtype))
    check(lambda xp, a: (xp.angle(a), xp.angle(a, deg=True)), values(dtype), ulps=8)
    check(lambda xp, a: xp.sinc(a), np.append(random(50, dtype), 0).astype(dtype), ulps=64)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(device, dtype):
    check(elementwise_functions, values(dtype))
    check(elementwise_functions, values(dtype)[:0])
    host = np.array([0, 1, 3]).astype(dtype)
    check(lambda xp, a: (xp.angle(a), xp.sinc(a[1:]), xp.polyval([1, 2], a)), host, ulps=4)
    # Before NumPy 2.3, that of a float16 zero is NaN.
    assert xg.sinc(host)[0] == 1
    if host.dtype.kind != "c":
        check(lambda xp, a: xp.i0(a), host, ulps=4)


@pytest.mark.only("opencl-weak")
def test_integers_round_exactly_without_float64(device):
    host = np.array([2**31 - 155, -(2**30) - 26, 150, 250, -150, -250, 49, 51], "int32")
    check(lambda xp, a: xp.round(a, -2), host)


def test_writing_in_place(device):
    def write(xp, a, out):
        assert xp.round(a, 1, out) is out
        assert xp.nan_to_num(a[::2], copy=False).base is a
        return xp.isposinf(a, a > 0), fix(xp)(a[:3], out[:3])

    host = values("float32")
    check(write, host, np.zeros_like(host))
    expected = np.nan_to_num(host)
    assert xg.nan_to_num(host, copy=False) is host
    assert_same(host, expected)


def test_whole_array_comparisons(device):
    a = np.array([[1, 2, np.nan], [1, 2, np.nan]], "float32")
    pairs = [(a, a), (a, a[0]), (a[:, :2], a[0, :2]), (a[:, :2], a[:, :2] + 1e-6), (a[:0], a[:0])]
    pairs += [(a[0, :2], [1, 2]), (a[:, 0], 1), (a[:, :2], a[:, 1::-1])]
    for (left, right), equal_nan in itertools.product(pairs, (False, True)):
        x = xg.asarray(left)
        assert xg.allclose(x, right, equal_nan=equal_nan) is np.allclose(
            left, right, equal_nan=equal_nan
        )
        assert xg.array_equal(x, right, equal_nan) is np.array_equal(left, right, equal_nan)
        assert xg.array_equiv(x, right) is np.array_equiv(left, right)
    assert not xg.array_equal(x, None)
    assert not xg.array_equal(x, [[1], [2, 3]])
    assert not xg.array_equiv(x, [1, 2, 3])


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, a: xp.real_if_close(a + 1e-9j),
        lambda xp, a: xp.real_if_close(a + 1e-3j, tol=0.01),
        lambda xp, a: xp.select([a < -1, a < 0, a[0] > 0], [a, 2, a[:, :1]], default=np.nan),
        lambda xp, a: xp.select([True, a > 0], [1, 2]),
        lambda xp, a: xp.piecewise(a, [a < 0, a < -1], [lambda v: v - v.min(), 7, abs]),
        lambda xp, a: xp.piecewise(
            a, [a > 99, a > 0], [lambda v, k: v.max(), lambda v, k: v * k], 3
        ),
        lambda xp, a: xp.piecewise(a[0], a[0] > 0, [1, -1]),
        lambda xp, a: xp.piecewise(a[0, 0], a[0, 0] > 0, [1, -1]),
        lambda xp, a: xp.copyto(a, 3, where=a > 0),
        lambda xp, a: xp.copyto(a, a[None, ::-1]),
        lambda xp, a: xp.copyto(a[1:], [1, 2, 3, 4], where=[True, False, True, True]),
        lambda xp, a: (xp.polyval(a[0], a), xp.polyval([], a), xp.polyval(a[:2], a[2])),
        lambda xp, a: xp.polyval(np.poly1d(np.arange(40, dtype="float32")), a),
    ],
)
def test_conditions_and_polynomials(device, call):
    check(call, random((3, 4)))


@pytest.mark.only("cpu")
def test_copying_to_the_host(device):
    host = np.zeros(3)
    xg.copyto(host, xg.arange(3), where=xg.arange(3) != 1)
    assert host.tolist() == [0, 0, 2]


def test_bits(device):
    check(lambda xp, a: (xp.packbits(a > 99), xp.unpackbits(a, 1)), random((3, 7), "uint8"))


@pytest.mark.only("cpu")
def test_bits_along_any_axis(device):
    shapes = [(), (5,), (16,), (9, 3, 17)]
    for shape, axis, order in itertools.product(shapes, (None, 0, -1), ("big", "little")):
        host = np.asarray(random(shape, "uint8"))
        check(lambda xp, a, k=axis, o=order: xp.packbits(a & 3, k, o), host)
        for count in (None, 0, 3, -3, 300):
            check(lambda xp, a, k=axis, n=count, o=order: xp.unpackbits(a, k, n, o), host)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda xp, a: xp.round(a, 1.5), "integer"),
        (lambda xp, a: xp.round(a > 0, 1), "booleans"),
        (lambda xp, a: xp.round(a / 2, 1, a), "float64 to uint8"),
        (lambda xp, a: xp.isclose(a, a[:2]), "broadcast"),
        (lambda xp, a: xp.isposinf(a * 1j), "complex"),
        (lambda xp, a: xp.i0(a * 1j), "complex"),
        (lambda xp, a: xp.nan_to_num(a / 2, nan=1j), "real"),
        (lambda xp, a: xp.nan_to_num(a / 2, nan=np.ones((2, 3))), "shape"),
        (lambda xp, a: xp.select([a], [a]), "boolean"),
        (lambda xp, a: xp.select([a > 0], [a, a]), "2 for 1"),
        (lambda xp, a: xp.select([], []), "at least one"),
        (lambda xp, a: xp.piecewise(a, [a > 0], [1, 2, 3]), "1 or 2"),
        (lambda xp, a: xp.copyto(a, 1.5), "float64 to uint8"),
        (lambda xp, a: xp.copyto(a, 300), "300"),
        (lambda xp, a: xp.copyto(a, a[:2]), "broadcast"),
        (lambda xp, a: xp.copyto([0], a), "list"),
        (lambda xp, a: xp.packbits(a / 2), "float64"),
        (lambda xp, a: xp.packbits(a, bitorder="middle"), "middle"),
        (lambda xp, a: xp.unpackbits(a > 0), "uint8"),
        (lambda xp, a: xp.unpackbits(a, count=-25), "25"),
    ],
)
def test_errors_change_nothing(device, call, message):
    check_error(call, np.arange(3, dtype="uint8"), match=message)


def test_error_settings_reach_numpy():
    before = xg.geterr()
    with xg.errstate(divide="ignore", over="print"):
        assert np.geterr() == {**before, "divide": "ignore", "over": "print"}
        assert xg.seterr(all="warn")["over"] == "print"
        assert set(xg.geterr().values()) == {"warn"}
    assert xg.errstate(invalid="ignore")(np.geterr)()["invalid"] == "ignore"
    for setter, mode in itertools.product((xg.errstate, xg.seterr), ("raise", "call", "log")):
        with pytest.raises(ValueError, match=f"over='{mode}' is not supported"):
            setter(over=mode)
    assert np.geterr() == before
