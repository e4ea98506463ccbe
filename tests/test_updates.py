"""fill, axpbz and axpbyz."""

import numpy as np
import pytest
from support import DTYPES, assert_same, check, check_error, random

import xarrgpu as xg


@pytest.mark.only("cpu", "cpu-numba", "opencl-gpu-shaped", "cuda")
def test_fill_of_every_type(device):
    for dtype in DTYPES:
        check(lambda xp, a: a[1:-1].fill(3.7), random(101, dtype))


@pytest.mark.parametrize("side", [6, 600])
def test_on_views_and_streams(device, side):
    a, b = random((side, side)), random((side, side), seed=1)
    x, y, stream = xg.asarray(a), xg.asarray(b), xg.Stream()
    xg.fill(x.T[::2, 1:], y[0, 0], stream=stream)
    a.T[::2, 1:] = b[0, 0]
    assert_same(xg.axpbz(x, 0.3, -1), 0.3 * a - 1)
    out = y[::-1]
    assert x.T.axpbyz(0.1, y, x[0], out=out, stream=stream) is out
    b[::-1] = 0.1 * a.T + a[0] * b
    assert_same(x, a)
    assert_same(y, b)
    assert y.stream is stream


@pytest.mark.only("cpu")
def test_types_follow_numpy(device):
    a = np.array([1, 100], "int8")
    x = xg.asarray(a)
    assert_same(x.axpbz(2, 1), 2 * a + 1)
    assert_same(x.axpbyz(1, 2, 3), 1 * a + 3 * 2)
    assert_same(x.axpbz(2, 0.5), 2 * a + 0.5)
    assert_same(xg.axpbyz([1, 2], 1j, a, np.float32(2)), 1j * np.array([1, 2]) + np.float32(2) * a)
    assert_same(x.axpbz(1, 1, out=xg.zeros((2, 2), "f4")), np.array([[2, 101]] * 2, "f4"))


@pytest.mark.only("cpu")
def test_errors(device):
    host = np.arange(3, dtype="uint8")
    check_error(lambda xp, a: a.fill(256), host, match="256")
    check_error(lambda xp, a: a.fill([1, 2, 3]), np.zeros(3), match=r"\(3,\)")
    x = xg.asarray(host)
    for kind, message, call in [
        (TypeError, "axpbz from float64 to uint8", lambda: x.axpbz(0.5, 1, out=x)),
        (OverflowError, "-1", lambda: x.axpbz(1, -1, out=x)),
        (ValueError, r"\(2,\).*\(3,\)", lambda: x.axpbz(1, 1, out=x[:2])),
        (ValueError, r"\(3,\) \(2,\)", lambda: x.axpbyz(1, x[:2], 1, out=x)),
        (TypeError, "positional", lambda: x.axpbz(1, 1, x)),
        (TypeError, "ndarray", lambda: xg.fill(host, 1)),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert_same(x, host)
