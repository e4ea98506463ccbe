"""Fourier transforms against NumPy."""

import numpy as np
import pytest
from support import DTYPES, assert_same, check, check_error, has, random

import xarrgpu as xg

# test_fft_kernels.py has the kernels' own cases.
pytestmark = pytest.mark.composed
on_cpu = pytest.mark.only("cpu")
ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
SEVERAL_AXES = ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"]


def samples(name, shape, double=False):
    """Complex terms are random, so they are no real signal's, and NumPy drops a part of them."""
    if name.startswith(("rfft", "ihfft")):
        return random(shape, "float64" if double else "float32")
    return random(shape, "complex128" if double else "complex64")


@pytest.mark.parametrize("name", ONE_AXIS)
def test_one_axis(device, name):
    def function(xp, a):
        transform = getattr(xp.fft, name)
        return (
            *[transform(a, n) for n in (None, 1, 2, 7, 8, 31)],
            *[transform(a, norm=norm) for norm in ("ortho", "forward")],
            transform(a, axis=0),
            transform(a[0, 1:]),
            transform(a[::-1, ::2], 9, -2),
            transform(a[:0]),
        )

    check(function, samples(name, (6, 12)), ulps=32)


@pytest.mark.parametrize("name", SEVERAL_AXES)
def test_several_axes(device, name):
    def function(xp, a):
        transform = getattr(xp.fft, name)
        return (
            transform(a),
            transform(a.T, norm="ortho"),
            transform(a, (5, 7), (3, 0), "forward"),
            transform(a, (1, -1, 4), (0, 1, 2)),
            transform(a, (6, 1), (1, 2)),
            transform(a, (4, 3, 6), (1, 1, 3)),
        )

    check(function, samples(name, (3, 4, 5, 6)), ulps=32)


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft", "irfft2"])
def test_long_signals_in_double_precision(device, name):
    for shape in [(2, 1 << 15), (3, 10007)]:
        check(lambda xp, a: getattr(xp.fft, name)(a), samples(name, shape, double=True), ulps=64)


@on_cpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_result_types(device, dtype):
    real_only = ("rfft", "ihfft") if np.dtype(dtype).kind == "c" else ()
    host = (abs(random((3, 4), "int8") // 16)).astype(dtype)
    for name in ONE_AXIS + SEVERAL_AXES:
        if not name.startswith(real_only):
            ours, theirs = getattr(xg.fft, name)(host), getattr(np.fft, name)(host)
            assert ours.dtype == theirs.dtype, name
            np.testing.assert_allclose(xg.asnumpy(ours), theirs, 2e-3, 1e-3)


@on_cpu
def test_out_and_layout(device):
    def function(xp, a):
        assert xp.fft.fft(a, out=a) is a
        assert xp.fft.fft(a, axis=0).flags.c_contiguous
        assert xp.fft.fft2(a.T).flags.f_contiguous
        xp.fft.fft(a[:, :1])[...] = 0

    check(function, random((4, 6), "complex64"), ulps=16)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(device, n):
    check(lambda xp: (xp.fft.fftfreq(n), xp.fft.fftfreq(n, 0.3), xp.fft.rfftfreq(n, d=3)))
    assert_same(xg.fft.fftfreq(n, dtype="float32"), np.fft.fftfreq(n).astype("float32"))


@pytest.mark.parametrize("axes", [None, 0, (-1,), (0, 1)])
def test_shifts(device, axes):
    check(lambda xp, a: (xp.fft.fftshift(a, axes), xp.fft.ifftshift(a, axes)), random((4, 5)))


@on_cpu
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a: xp.fft.fft(a, 0),
        lambda xp, a: xp.fft.fft(a, -1),
        lambda xp, a: xp.fft.fft(a, 2.5),
        lambda xp, a: xp.fft.fft(a[:, :0]),
        lambda xp, a: xp.fft.fft(a, norm="none"),
        lambda xp, a: xp.fft.fft(a, out=a),
        lambda xp, a: xp.fft.fft(a, 4, out=a * 1j),
        lambda xp, a: xp.fft.rfft(a * 1j),
        lambda xp, a: xp.fft.irfft(a[:, :1]),
        lambda xp, a: xp.fft.fftn(a, (2, 2), (0,)),
        lambda xp, a: xp.fft.rfftn(a, axes=()),
        lambda xp, a: xp.fft.fftfreq(2.0),
        lambda xp, a: xp.fft.fftfreq(0),
    ],
)
def test_errors(device, function):
    check_error(function, random((2, 3)))


def test_a_transform_is_as_precise_as_its_output(device):
    if has(device, "complex128"):
        samples, out = np.float32([1, 2**-30]), np.zeros(2, complex)
        check(lambda xp, x, out: xp.fft.fft(x, out=out), samples, out, ulps=4)
