"""Reductions and scans."""

import numpy as np
import pytest
from support import DTYPES, assert_same, check, check_error, costly, has, random

import xarrgpu as xg

# Around packs, tiles and chunks, and past the window of tiles that a scan looks back over.
SIZES = [1, 2, 5, 1023, 2048, 8193, 16385, 131_073, 2_400_001]


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
def test_integers_at_every_size(device, dtype):
    for size in SIZES:
        host = random(size + 1, dtype, seed=size)
        check(lambda xp, a: (a.sum(), a[1:].min(), a[1:].cumsum(), a.cumsum(dtype=dtype)), host)


@pytest.mark.only("cpu", "cpu-numba", "opencl-gpu-shaped", "cuda")
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(device, dtype):
    # These sums are exact in any order, and their totals fit float16.
    host = np.zeros(20_011, dtype)
    host[::97] = np.arange(207) % 5 * (1 + 2j if host.dtype.kind == "c" else 1)
    check(lambda xp, a: (a.sum(), a.cumsum(), a.max()), host)


@pytest.mark.parametrize("dtype", ["float32", *costly("float64", "complex64")])
def test_float_sums_are_accurate_and_repeatable(device, dtype):
    dtype = dtype if has(device, dtype) else "float32"
    host = random(5_000_003, dtype) + 10
    x = xg.asarray(host)
    exact = np.cumsum(host, dtype=np.clongdouble if host.dtype.kind == "c" else np.longdouble)
    total, running = x.sum().get(), x.cumsum().get()
    tolerance = 16 * np.finfo(dtype).eps
    assert abs(total / exact[-1] - 1) < tolerance
    assert np.abs(running / exact - 1).max() < tolerance
    for _ in range(3):
        assert x.sum().get().tobytes() == total.tobytes()
        assert x.cumsum().get().tobytes() == running.tobytes()


def test_views_and_expressions(device):
    def folds(xp, m):
        odd = m.T[::-2, 1:]
        return odd.sum(), odd.cumsum(), (m * m[0]).max(), (m.T > 0).cumsum()

    check(folds, random((701, 403), "int32"))


@pytest.mark.main_devices
@pytest.mark.parametrize("dtype", ["bool", "int16", "float16", "float32", "complex64"])
def test_mean_and_deviation(device, dtype):
    host = random((30, 41), dtype)
    x, wide = xg.asarray(host), host.astype("complex128" if dtype == "complex64" else "float64")
    for name, options in [("mean", {}), ("std", {}), ("var", {"ddof": 1})]:
        got = getattr(x, name)(**options).get()
        assert got.dtype == getattr(host, name)(**options).dtype
        np.testing.assert_allclose(
            got, getattr(wide, name)(**options), 64 * np.finfo(got.dtype).eps
        )


@pytest.mark.main_devices
def test_a_large_mean_does_not_spoil_the_deviation(device):
    host = random(1 << 20) + np.float32(10_000)
    np.testing.assert_allclose(float(xg.asarray(host).std()), host.std(dtype="float64"), 1e-5)
    assert float(xg.full(1 << 20, 100, "float16").mean()) == 100


def test_nan_infinity_and_negative_zero(device):
    for place in (0, 9000, 19_999):
        for special in (np.nan, np.inf):
            host = np.ones(20_000, "float32")
            host[place] = special
            check(lambda xp, a: (a.min(), a.max(), a.sum(), a.cumsum()), host)
    check(lambda xp, a: (a.sum(), a.cumsum()), np.full(20_000, -0.0, "float32"))
    check(lambda xp, a: a.max(), np.full(3, -np.inf, "float32"))


@pytest.mark.main_devices
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_empty_and_single(device):
    def folds(xp, a):
        return a.sum(), a.cumsum(), a.mean(), a.std(), a.any(), a.all()

    for host in (np.zeros((0, 3), "float32"), np.array(2.5, "float32"), np.zeros(1, "float32")):
        check(folds, host)
    check_error(lambda xp, a: a.min(), np.zeros(0), match="zero-size")


@pytest.mark.only("cpu")
def test_options(device):
    def folds(xp, a, out):
        return [
            *(a.sum(axis=(0, 1)), a.sum(1), a.max(keepdims=True), a.sum(dtype="int8")),
            *(a.cumsum(-1), xp.cumulative_sum(a[0], dtype="float32"), a.min(out=out)),
            *(np.sum(a), np.mean(a), xp.var(a, correction=1), xp.sum([1, 2]), (a * 0).any()),
        ]

    host = np.array([[100, 90, 80, 10]])
    check(folds, host, np.zeros((), "int64"))
    check_error(lambda xp, a: a.sum(axis=2), host, match="2")
    check_error(lambda xp, a: a.cumsum(out=a), host, match=r"\(4,\)")
    check_error(lambda xp, a: xp.cumulative_sum(a), host, match="axis")


@pytest.mark.main_devices
def test_more_positions_than_32_bits_count(device):
    ones = xg.broadcast_to(xg.asarray(1, "uint8"), 2**32 + 5)
    assert int(ones.sum()) == 2**32 + 5


@pytest.mark.only("cpu", "opencl", "cuda")
def test_more_elements_than_31_bits_index(device):
    size = 2**31 + 70 if not device.is_gpu else 2**32 + 70
    with xg.Pool() as pool:
        x = xg.zeros(size, "uint8")
        x[10], x[size - 2] = 4, 5
        assert_same(x[:: size - 2], np.array([0, 5], "uint8"))
        out = xg.zeros(3, "uint8")
        assert int(x.copy_if_into(out, lambda v: v > 0)) == 2
        assert out.tolist() == [4, 5, 0]
        if device.is_gpu:
            running = x.cumsum(dtype="uint8")
            assert [int(running[k]) for k in (9, size // 2, size - 3, size - 1)] == [0, 4, 4, 9]
    del x
    pool.trim()


def test_kernels_with_64_bit_indices(device, monkeypatch):
    monkeypatch.setattr("xarrgpu._kernels.c_binding._NARROW_INDEX_LIMIT", 0)
    monkeypatch.setattr(device._runtime, "plans", {})
    host = random((301, 211), "int16")
    check(lambda xp, m: (m.T[::-1] + 1, m.T.sum(), m.T.cumsum(), m.T[m.T > 0]), host)


@pytest.mark.only("cpu")
def test_out_widens_the_sum(device):
    def folds(xp, a, total, running):
        return a.sum(out=total), a.cumsum(out=running), a[0, ...].sum(axis=0)

    check(folds, np.full(100, 1000, "float16"), np.zeros((), "float32"), np.zeros(100))
