"""Each method of the Fourier transforms: our two kernels, NumPy's threads, and a GPU's library."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_close, assert_same, check, has, launches, random

import xarrgpu as xg
from xarrgpu._functions import fourier, fourier_library
from xarrgpu._kernels import fourier as kernels
from xarrgpu._kernels import fourier_shapes, host_fourier
from xarrgpu._kernels.budgets import Budget
from xarrgpu._kernels.routines import host_routine

in_c = pytest.mark.only("opencl", "opencl-gpu-shaped", "opencl-weak", "cuda")
in_groups = pytest.mark.only("opencl-gpu-shaped", "opencl-weak", "cuda")
NAMES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
# In one pass and in several: powers of two, each radix, and Bluestein's method.
LENGTHS = [1, 2, 3, 16, 60, 61, 67, 134, 1024, 2 * 3 * 5 * 7 * 11 * 13, 59 * 61, 4099, 8192]


@pytest.fixture
def ours(device, monkeypatch):
    """Keep calls from the library, and from the recipes of other tests."""
    monkeypatch.setattr(fourier, "suits_library", lambda *_: False)
    device._runtime.forget_plans()
    with warnings.catch_warnings(action="error"):
        yield device
    device._runtime.forget_plans()


@pytest.fixture
def compiled(ours, monkeypatch):
    monkeypatch.setattr(fourier_shapes, "COMPILED_ELEMENTS", 1)
    return ours


def assert_accurate(name, shape, length, axis=-1, real="float32"):
    """Require the bound that the docs state, of the error's norm."""
    is_real = name in ("rfft", "ihfft")
    host = random(shape, real if is_real else np.result_type(real, "complex64"))
    transform = getattr(np.fft, name)
    got = getattr(xg.fft, name)(xg.asarray(host), length, axis).get()
    exact = transform(host.astype(np.result_type(host, np.longdouble)), length, axis)
    assert (got.shape, got.dtype) == (exact.shape, transform(host, length, axis).dtype)
    error = np.sqrt((abs(got - exact) ** 2).sum() / (abs(exact) ** 2).sum())
    assert error < 5 * np.finfo(real).eps, (name, shape, length, axis)


@in_c
def test_every_kind_of_length(ours):
    # Without optimisation, PoCL runs long ones slowly.
    for n in (
        LENGTHS
        if ours.is_gpu or ours._runtime.driver.traits.kernel_style == "chunks"
        else LENGTHS[1:-1:2]
    ):
        for name in NAMES:
            assert_accurate(name, (3, n), n)
        for name in "ifft", "rfft", "irfft":
            assert_accurate(name, (n // 3 + 1, 2), n, 0)


@pytest.mark.only("opencl", "cuda")
def test_double_precision(ours):
    for n in (7, 1024, 3000) if has(ours, "float64") else ():
        for name in "fft", "rfft", "irfft":
            assert_accurate(name, (2, n), n, real="float64")


@in_c
def test_operands_are_read_where_they_lie(ours):
    a, z = xg.asarray(random((4, 6, 10))), xg.asarray(random((4, 6, 10), "complex64"))
    windows = xg.lib.stride_tricks.sliding_window_view(a.ravel(), 16)
    calls = [
        ("ifft", z[::-1, 1:, ::2], {"norm": "ortho"}),
        ("fft", z.transpose(2, 0, 1), {"axis": 1, "n": 9}),
        ("fft", a[1:, :, 3], {"axis": 0}),
        ("rfft", a[:, :, 1:9], {}),
        ("rfft", windows[::4], {"n": 20}),
        ("hfft", z[:, 2:], {"n": 12}),
        ("irfft", z.real, {}),
        ("irfft", xg.broadcast_to(z[0, 0], (3, 10)), {}),
    ]
    for name, operand, options in calls:
        expected, before = getattr(np.fft, name)(operand.get(), **options), launches(ours)
        found = getattr(xg.fft, name)(operand, **options)
        xg.evaluate(found)
        assert launches(ours) == before + 1, name
        assert_close(found, expected, ulps=8)


@pytest.mark.only("opencl", "cuda")
def test_several_axes_and_awkward_operands(ours):
    def function(xp, a, z):
        return (
            xp.fft.fftn(z[::2, 1:, ::2, 1:]),
            xp.fft.rfftn(a.T, (5, 8, 3), (1, 3, 1)),
            xp.fft.irfftn(z, (4, 3, 6), (1, 1, 3), "ortho"),
            xp.fft.rfft(a.ravel()[1:9]),
            xp.fft.fft(z[:, :0], 4, 1),
        )

    check(function, random((3, 4, 5, 6)), random((3, 4, 5, 6), "complex64"), ulps=16)


@in_c
def test_signals_stay_apart_and_real_terms_are_real(ours):
    host = random((5, 134))
    host[1, 7], host[3] = np.nan, 1e30 * host[3]
    for n in 64, 134, 67:
        terms = xg.fft.rfft(xg.asarray(host), n).get()
        assert np.isnan(terms[1]).all()
        assert_close(terms[::2], np.fft.rfft(host[::2], n), ulps=8)
        assert_same(terms[::2, :: n // 2 if n % 2 == 0 else n].imag.any(), False)
    assert_same(np.angle(xg.fft.ifft(xg.full(4, -1, "complex64")).get()[0]), np.float32(np.pi))


@in_c
def test_new_lengths_compile_nothing_while_they_are_small(ours):
    x = xg.asarray(random(300, "complex64"))
    xg.evaluate(xg.fft.fft(x, 8), xg.fft.fft(x, 67))
    known = len(ours._runtime.kernels)
    for n in range(50, 90):
        xg.evaluate(xg.fft.irfft(x, n), xg.fft.fft(x, n))
    assert len(ours._runtime.kernels) == known


@pytest.mark.only("opencl-gpu-shaped", "cuda")
def test_a_kernel_for_one_length(compiled):
    assert_accurate("rfft", (5, 120), 120)


@in_groups
@pytest.mark.costly
@pytest.mark.parametrize("n", [2, 13, 31, 100, 131, 512, 4096, 6000, 1 << 14, 17 * 1024])
def test_kernels_for_many_lengths(compiled, n):
    assert_accurate("ifft", (3, n), n)
    assert_accurate("rfft", (3, n), n)
    assert_accurate("irfft", (3, n // 3 + 1), n, real=compiled._runtime.working(np.dtype("f8")))
    assert_accurate("fft", (n, 5), n, 0)


@in_c
@pytest.mark.costly
def test_wide_indices(compiled, monkeypatch):
    monkeypatch.setattr(kernels, "_NARROW_REACH", 0)
    assert_accurate("rfft", (3, 67), 67)
    assert_accurate("irfft", (2, 1 << 14), 1 << 15)


@pytest.mark.parametrize("real", ["float32", "float64"])
@pytest.mark.parametrize(
    "budget", [Budget(256, 48 << 10), Budget(64, 32 << 10), Budget(16, 5000), Budget(1, 4000)]
)
def test_passes_fit_their_budget(real, budget):
    room = fourier_shapes.Room(np.dtype(real), budget, True, True)
    for n in [*filter(fourier_shapes.is_smooth, range(1, 80)), 7776, 61**3, 10**6, 1 << 33]:
        shapes = fourier_shapes.passes(n, n % 3 == 0, room)
        assert np.prod([shape.length for shape in shapes]) == n
        for shape in shapes:
            assert shape.team * shape.teams <= budget.threads
            reals = 5 * room.capacity + 2 if shape.is_general else shape.teams * shape.pitch
            assert reals * room.real.itemsize <= budget.local_bytes
            assert shape.pitch >= shape.length
            assert not shape.is_general or shape.teams * shape.pitch <= room.capacity


@pytest.mark.only("cpu")
def test_threads_give_numpys_bits(ours, monkeypatch):
    monkeypatch.setattr(host_fourier, "_PART_SIZE", 50)

    def function(xp, a):
        return xp.fft.rfftn(a), xp.fft.ifft(a.T, 5, 1), xp.fft.hfft(a[0], norm="ortho")

    check(function, random((3, 40, 18), "float64"))


@pytest.mark.only("cpu")
@pytest.mark.parametrize("n", [1 << 12, 34 * 106, 35 * 99])
def test_a_long_signal_as_a_matrix(ours, monkeypatch, n):
    monkeypatch.setattr(host_fourier, "_LONG_SIGNAL", 1)
    for name in NAMES:
        extent = n // 2 + 1 if name in ("irfft", "hfft") else n
        assert_accurate(name, (extent, 1), n, 0)
        assert_accurate(name, extent, n, real="float64")
        assert_accurate(name, (2, extent // 2), n)

    def function(xp, a):
        return xp.fft.fft(a[::-1], norm="ortho"), xp.fft.irfft(a[: n // 2 + 1], n), xp.fft.rfft(a)

    check(function, random(n), ulps=8)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("name", "shape", "options", "expected"),
    [
        ("fft", (4, 1024), {}, False),
        ("fft", (4, 1009), {}, True),
        ("fft2", (1024, 1024), {}, True),
        ("ifft2", (1024, 1024), {}, False),
        ("fft", (1024, 1024), {"axis": 0}, False),
        ("fft", (1024, 1000), {"n": 1024}, False),
        ("irfft", (1024, 1010), {}, True),
        ("fft", (1 << 22,), {}, False),
        ("fftn", (67, 2, 2, 2), {}, False),
    ],
)
def test_what_a_library_is_given(device, monkeypatch, name, shape, options, expected):
    def choose(request, array):
        choices.append(fourier_library.suits_library(request, array))
        return array

    choices = []
    monkeypatch.setattr(fourier, "_computed", choose)
    getattr(fourier, name)(xg.zeros(shape, "complex64"), **options)
    assert choices == [expected]


def like_cufft(transform, _):
    """Like cuFFT, it spoils its source on the way to real values, and trusts their symmetry."""
    lengths, is_real = transform.lengths, transform.source != transform.target

    def run(source, target):
        axes = range(1, source.ndim)
        name = f"{'i' * transform.inverse}{'r' * is_real}fftn"
        target[...] = getattr(np.fft, name)(
            source, lengths, axes, "forward" * transform.inverse or None
        )
        if name == "irfftn":
            assert_close(np.fft.rfftn(target, lengths, axes, "forward"), source)
            source[...] = np.nan

    sides = [np.empty(transform.shape(dtype), dtype) for dtype in transform[:2]]
    launch = host_routine(
        run, [(a.dtype, a.shape, np.array(a.strides) // a.itemsize) for a in sides]
    )
    return lambda queue, places, scalars: launch(queue, places[:2], scalars), 0


@pytest.mark.only("cpu")
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_arranging_for_a_library(ours, monkeypatch, name):
    library = SimpleNamespace(transform=like_cufft)
    monkeypatch.setattr(
        fourier, "on_host", lambda *each: fourier_library.by_library(library, *each)
    )

    def function(xp, a):
        transform = getattr(xp.fft, name)
        return transform(a), transform(a.T, norm="ortho"), transform(a[1:], (7, 3), (2, 0))

    check(function, random((5, 4, 6), "float32" if name == "rfftn" else "complex64"), ulps=16)
