"""Arguments in unusual places: on the host, on another device, or in lists of device arrays."""

import dataclasses

import numpy as np
import pytest
from elsewhere import other_device
from support import assert_close, assert_same, check, check_error, random

import xarrgpu as xg
from xarrgpu._backends.cpu import CpuDriver
from xarrgpu._runtime.device import Device

pytestmark = pytest.mark.only("cpu")

MATRIX = random((3, 3), "float64")


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, s: xp.unwrap(MATRIX * 9, s),
        lambda xp, s: xp.unwrap(MATRIX, period=s),
        lambda xp, s: xp.trace(MATRIX, out=s),
        lambda xp, s: xp.interp(MATRIX, [0, 1], [2, 3], left=s),
        lambda xp, s: xp.linalg.pinv(MATRIX, s),
        lambda xp, s: xp.linalg.matrix_rank(MATRIX, s),
    ],
)
def test_host_data_follows_any_operand_to_its_device(device, call):
    got = call(xg, xg.asarray(0.5, device=other_device()))
    assert got.device is other_device()
    assert_close(got, call(np, np.array(0.5)))


def test_updates_follow_their_factors(device):
    factor = xg.asarray(2, device=other_device())
    for got in (xg.axpbz([1, 2], factor, 0), xg.axpbyz([1, 2], 2, 0, factor)):
        assert (got.device, got.tolist()) == (other_device(), [2, 4])


def test_scalar_results_serve_as_parameters(device):
    six = xg.asarray([6], device=other_device()).sum()
    assert_close(xg.kaiser(5, six), np.kaiser(5, 6))
    assert_same(xg.fft.fftfreq(six), np.fft.fftfreq(6))
    assert_same(xg.fft.rfftfreq(six), np.fft.rfftfreq(6))


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.asarray(xp.array_equal([x[0], x[1]], x[:2])),
        lambda xp, x: xp.asarray(xp.array_equiv([x[0], x[0]], x[0])),
        lambda xp, x: xp.polyval([x[0], x[1]], x[2]),
        lambda xp, x: xp.digitize(x, [x.min(), x.max()]),
        lambda xp, x: xp.histogram(x, [x.min(), 0, x.max()]),
        lambda xp, x: xp.negative(x[:2], out=x[:2], where=[x[0] > 0, x[1] > 0]),
    ],
)
def test_a_list_of_arrays_is_not_converted_on_the_host(device, monkeypatch, call):
    check(call, MATRIX)
    monkeypatch.setattr(xg.ndarray, "__array__", lambda *_, **__: pytest.fail("downloaded"))
    call(xg, xg.asarray(MATRIX))


def test_joining_into_a_numpy_array(device):
    large, out = np.array([2**62 + 1]), np.empty(2, "int64")
    parts = [xg.asarray(large), xg.asarray(large, "uint64")]
    assert xg.concatenate(parts, out=out) is out
    assert_same(out, large.repeat(2))
    check_error(lambda xp, x: xp.stack([x, x], out=np.empty((2, 3, 3), int)), MATRIX)
    check_error(lambda xp, x: xp.concatenate([x], out=np.empty((2, 3, 3))), MATRIX)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, out: rng.random((3, 3), out=out),
        lambda rng, out: rng.standard_gamma([1, 2, 3], (3, 3), out=out),
        lambda rng, out: rng.permuted(MATRIX, axis=1, out=out),
    ],
)
def test_drawing_into_a_numpy_array(device, draw):
    out = np.empty((3, 3))
    assert draw(xg.random.default_rng(0), out) is out
    assert_same(draw(xg.random.default_rng(0), None), out)


def test_einsum_judges_casts_alike_without_float64(device):
    driver = CpuDriver()
    driver.limits = dataclasses.replace(driver.limits, float64=False)
    x = xg.asarray([1, 2], "int32", device=Device._create(driver, "cpu-single"))
    assert_same(xg.einsum("i,i", x, x, dtype=float), np.float32(5))
    assert_same(xg.einsum("i,i", x, x.astype("float32")), np.float32(5))
