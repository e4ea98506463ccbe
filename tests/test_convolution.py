"""Each method of `convolve` and `correlate`. test_products.py has their arguments and types."""

import numpy as np
import pytest
from support import assert_same, check, launches, random

import xarrgpu as xg
from xarrgpu._functions import convolution, convolution_fft

in_c = pytest.mark.only("opencl", "opencl-gpu-shaped", "opencl-weak", "cuda")
each_method = pytest.mark.only("cpu", "opencl", "opencl-gpu-shaped", "opencl-weak", "cuda")
MODES = ["full", "same", "valid"]


@pytest.fixture
def by_transforms(device, monkeypatch):
    """Give the share of the results that each call had to compute again."""
    shares, repair = [], convolution_fft.repair

    def watched(sliding, result, doubtful):
        shares.append(doubtful.get().mean())
        repair(sliding, result, doubtful)

    monkeypatch.setattr(convolution, "pays", lambda _: True)
    monkeypatch.setattr(convolution_fft, "repair", watched)
    device._runtime.forget_plans()
    yield shares
    device._runtime.forget_plans()


def whole(size, dtype, seed=0, largest=4):
    rng = np.random.default_rng(seed)
    values = rng.integers(-largest, largest, size, endpoint=True)
    return (values + 1j * values[::-1] if np.dtype(dtype).kind == "c" else values).astype(dtype)


def assert_within_bound(a, v, mode="full", ulps=2**11):
    """Each result's error is relative to the magnitudes of its own products."""
    got, wide = xg.convolve(xg.asarray(a), xg.asarray(v), mode).get(), np.result_type(a, "f8")
    with np.errstate(all="ignore"):
        exact = np.convolve(a.astype(wide), v.astype(wide), mode)
        sizes = np.convolve(abs(a.astype(wide)), abs(v.astype(wide)), mode)
    is_finite, limits = np.isfinite(exact), np.finfo(got.dtype)
    assert_same(got[~is_finite], exact[~is_finite].astype(a.dtype))
    bound = ulps * float(limits.eps) * sizes + len(v) * float(limits.smallest_subnormal)
    assert (abs(got[is_finite] - exact[is_finite]) <= bound[is_finite]).all()


@each_method
@pytest.mark.parametrize("mode", MODES)
def test_direct_sums(device, mode):
    for n, taps in (300, 7), (9, 300), (20_000, 300), (70_000, 2), (70_000, 5):
        a, v = whole(2 * n, "float32"), whole(taps, "float32", 1)
        check(lambda xp, a, v: (xp.convolve(a[::2], v, mode), xp.correlate(a[::-1], v, mode)), a, v)


@pytest.mark.composed
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float64", "complex64"])
def test_direct_sums_of_each_type(device, dtype):
    make = random if np.dtype(dtype).kind in "biu" else whole
    for n, taps, mode in (20_000, 40, "same"), (2600, 2500, "full"), (2600, 2590, "valid"):
        check(lambda xp, a, v, m=mode: xp.correlate(a, v, m), make(n, dtype), make(taps, dtype, 1))
    check(lambda xp, a, v: xp.convolve(a, v), whole(20_000, dtype), whole(40, dtype))


@each_method
def test_what_is_not_finite_spoils_only_what_it_reaches(device):
    a, v = abs(random(20_000)) + 1, abs(random(50, seed=1))
    a[[3, 9000, 15_000]] = np.nan, np.inf, -np.inf
    assert_within_bound(a, v, ulps=16)
    v[10] = np.inf
    assert_within_bound(a, v, ulps=16)


@in_c
def test_a_direct_sum_is_one_launch(device):
    a, v = xg.asarray(random(500)), xg.asarray(random(40))
    before = launches(device)
    xg.evaluate(xg.convolve(a[::2], v))
    assert launches(device) == before + 1


@pytest.mark.composed
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_transforms_serve_ordinary_data(device, by_transforms, dtype):
    for mode in MODES:
        assert_within_bound(random(5000, dtype), random(301, dtype, 1), mode, ulps=256)
    assert_within_bound(random(900, dtype) + 100, np.ones(900, dtype) / 7)
    assert max(by_transforms) < 0.02


@pytest.mark.composed
def test_transforms_lose_no_small_result(device, by_transforms):
    noise, v, steps = random(6000), abs(random(200, seed=1)), np.arange(6000)
    spiked, spoilt, silent = noise.copy(), noise.copy(), noise * (steps % 2000 < 900)
    spiked[3000], spoilt[[100, 4000]] = 1e20, (np.nan, np.inf)
    for a in spiked, spoilt, silent, noise * np.exp(-steps / 80, dtype="f4"), noise * 1e35:
        assert_within_bound(a, v)
        assert by_transforms[-1] > 0
    assert_within_bound(noise * 1e-42, v * 1e30)
    assert_within_bound(noise * 1e30, v * 1e-42)
    assert_within_bound(noise * 1e-22, v * 1e-22)
    assert_within_bound(abs(noise) + 1, np.where(v > 2, np.inf, v))


@pytest.mark.composed
@pytest.mark.parametrize(
    ("dtype", "largest", "is_repaired"),
    [
        ("bool", 1, False),
        ("int8", 127, False),
        ("uint32", 4, True),
        ("int64", 1 << 15, False),
        ("int64", 1 << 40, True),
        ("float32", 4, False),
        ("float32", 300, True),
        ("float64", 1000, False),
        ("complex64", 4, False),
    ],
)
def test_transforms_keep_whole_numbers_exact(device, by_transforms, dtype, largest, is_repaired):
    a, v = whole(3000, dtype, 0, largest), whole(150, dtype, 1, largest)
    a[1000:1500] = 0
    assert_same(xg.convolve(xg.asarray(a), xg.asarray(v)), np.convolve(a, v))
    assert (by_transforms[-1] > 0) == is_repaired


@pytest.mark.composed
def test_a_gap_leaves_other_counts_exact(device, by_transforms):
    flags = abs(whole(3000, "float32", largest=1))
    flags[70] = np.nan
    check(lambda xp, a, v: xp.convolve(a, v), flags, np.ones(150, "float32"))


@pytest.mark.composed
def test_many_taps_take_the_transforms(device):
    taps = np.hanning(5000).astype("float32")
    signal = random(4000 * device.limits.compute_units + 5000)
    with xg.explain(quiet=True) as explanation:
        assert_within_bound(signal, taps, "same")
    assert "fft.rfft" in str(explanation)
