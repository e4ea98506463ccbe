"""Medians, quantiles and partitions by selection, on the sizes at which its kernels change."""

import numpy as np
import pytest
from support import assert_same, check, has, launches, random, special_values

import xarrgpu as xg
from xarrgpu._engine import order_statistics
from xarrgpu._engine import sort as ordering
from xarrgpu._functions import sorting

TILE = order_statistics._TILE
SHAPES = [(513,), (3, 1025), (2, 4097), (TILE,), (TILE + 1,), (2, 3 * TILE - 5)]
OTHER_DTYPES = ["bool", "int8", "uint16", "float16", "int32", "float64", "int64", "uint64"]
DTYPES = ["float32", *(pytest.param(each, marks=pytest.mark.costly) for each in OTHER_DTYPES)]
kernels = pytest.mark.only("cpu", "opencl-gpu-shaped", "opencl-weak", "cuda")


def samples(shape, dtype):
    """Spread values, a few values, one value, sorted ones, and the special ones among others."""
    spread, rng = random(shape, dtype), np.random.default_rng(1)
    special = rng.choice(special_values(dtype), shape)
    yield from (spread, rng.choice(spread.ravel()[:3], shape), np.full(shape, spread.flat[0]))
    yield from (np.sort(spread), np.where(rng.random(shape) < 0.3, special, spread))


@kernels
@pytest.mark.parametrize("dtype", DTYPES)
def test_selection_finds_what_a_sort_does(device, dtype):
    for shape in SHAPES if has(device, dtype) else ():
        length = shape[-1]
        ranks = np.array([length // 2, 0, length - 1, length // 2 + 1, length // 2, length // 7])
        for host in samples(shape, dtype):
            got = order_statistics.select(xg.asarray(host), xg.asarray(ranks[:, None]), False)
            expected = np.sort(host.reshape(-1, length))[:, ranks].T
            np.testing.assert_array_equal(got.get(), expected, str(shape), strict=True)


def assert_partitioned(got, host, kth, axis=-1):
    got, ascending = np.moveaxis(got, axis, -1), np.sort(np.moveaxis(host, axis, -1))
    cuts = sorted({k % got.shape[-1] + side for k in np.ravel(kth).tolist() for side in (0, 1)})
    pieces = [np.sort(piece) for piece in np.split(got, cuts, -1)]
    np.testing.assert_array_equal(np.concatenate(pieces, -1), ascending, strict=True)


def check_partitions(host, kth, axis=-1):
    array = xg.asarray(host)
    assert_partitioned(xg.partition(array, kth, axis).get(), host, kth, axis)
    order = xg.argpartition(array, kth, axis).get()
    assert_partitioned(np.take_along_axis(host, order, axis), host, kth, axis)
    assert (np.moveaxis(np.sort(order, axis), axis, -1) == np.arange(host.shape[axis])).all()


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
@pytest.mark.parametrize("dtype", DTYPES)
def test_partitions(device, dtype):
    for shape in [(2049,), (2, 5889), (TILE + 1,)]:
        for host in samples(shape, dtype):
            check_partitions(host, [-1, shape[-1] // 3])


@pytest.mark.composed
@pytest.mark.parametrize("kth", [0, -1, [7, 8, 8, 2000], list(range(0, 2500, 50)), np.uint8(200)])
def test_partitions_along_any_axis(device, kth):
    check_partitions(random((2, 2500, 3)), kth, 1)
    check_partitions(random((40, 2500), "complex64"), kth)


@pytest.mark.composed
@pytest.mark.parametrize("shape", [(5000,), (130, 700), (3, TILE + 9)])
def test_quantiles_of_long_lines(device, shape):
    host = random(shape)
    host[(-1,) * host.ndim] = np.nan
    holed = np.where(random(shape, "bool"), host, np.nan)
    for q in (0.3, [0, 0.25, 0.5, 1], np.linspace(0, 1, 11), np.linspace(0, 1, 41)):
        check(lambda xp, x, q=q: xp.quantile(x, q, -1), host)
        check(lambda xp, x, q=q: xp.quantile(x[..., :-1].T, q, 0, method="higher"), host)
        check(lambda xp, x, q=q: xp.nanquantile(x, q, -1), holed, ulps=2)
    check(lambda xp, x: (xp.median(x, -1), xp.median(x[..., :-1], -1)), host)
    check(lambda xp, x: xp.nanmedian(x, -1), holed)
    assert np.isnan(xg.nanmedian(xg.full(shape, np.nan), -1).get()).all()
    check(lambda xp, x: xp.percentile(x, 40, method="lower"), np.full(shape, -0.0))


@pytest.mark.only("opencl-gpu-shaped", "cuda")
def test_a_nan_spoils_its_row_alone(device):
    for length in (600, TILE + 1):
        host = random((3, length))
        host[1, -1] = -np.nan
        ranks = np.array([[0, 5, length - 1]])
        got = order_statistics.select(xg.asarray(host), xg.asarray(ranks), True)
        assert_same(got, np.array([[host[0].min(), np.nan, host[2].max()]], "float32"))


@pytest.mark.only("opencl-gpu-shaped", "cuda")
@pytest.mark.costly
def test_a_long_median_takes_a_launch_for_each_byte(device):
    array = xg.asarray(random(3 * TILE))
    before = launches(device)
    xg.evaluate(xg.median(array))
    assert launches(device) - before <= array.itemsize + 4


@pytest.mark.only("cpu")
def test_threads_share_a_long_sort(device):
    host = next(x for k, x in enumerate(samples(140_001, "float64")) if k == 4)
    assert xg.sort(host).get().tobytes() == np.sort(host, stable=True).tobytes()
    assert_same(xg.argsort(host), np.argsort(host, stable=True))


@pytest.mark.composed
@pytest.mark.parametrize("length", [1, 2, 5])
def test_very_short_lines_are_sorted_by_a_map(device, length, monkeypatch):
    monkeypatch.setattr(sorting, "_WORTH_A_NETWORK", 1)
    host = [*samples((length, 997), "float32")][-1]
    for array, axis in ((host, 0), (host.T.copy(), 1)):
        got = xg.sort(xg.asarray(array), axis)
        assert got.get().tobytes() == np.sort(array, axis, stable=True).tobytes()
    host = np.where(np.isinf(host) | (abs(host) > 9), np.nan, host + 9)
    check(lambda xp, x: (xp.median(x, 0), xp.percentile(x.T, 30, 1)), host)


@pytest.mark.only("opencl-gpu-shaped", "cuda")
def test_integers_take_a_pass_for_each_byte_of_their_range(device, monkeypatch):
    monkeypatch.setattr(ordering, "_WORTH_BOUNDING", 1)
    rng = np.random.default_rng(0)
    for low, span in [(7, 0), (-100, 255), (2**63 - 257, 256), (-(2**63), 2**64 - 1), (-9, 2**40)]:
        host = rng.integers(low, low + span, (2, 5003), endpoint=True)
        host[0, :2] = low + span, low
        check(lambda xp, a: xp.argsort(a, stable=True), host)


@pytest.mark.only("opencl-gpu-shaped", "cuda")
@pytest.mark.costly
def test_both_parts_of_a_complex64_make_one_key(device):
    parts = np.random.default_rng(0).choice(special_values("float32"), (2, 900, 2))
    check(lambda xp, a: xp.argsort(a, stable=True), parts.view("complex64")[..., 0])


@pytest.mark.only("cpu")
def test_many_ranks_of_float16_are_those_of_float32(device):
    wide = np.round(np.random.default_rng(0).standard_normal((4, 40_000)) * 3).astype("float32")
    array, ranks = xg.asarray(wide, "float16"), np.arange(0, 40_000, 20)
    expected = np.sort(wide)[:, ranks]
    assert np.array_equal(xg.partition(array, ranks).get()[:, ranks], expected)
    found = xg.quantile(array, ranks / 39_999, 1, method="nearest")
    assert np.array_equal(found.get().T, expected)


@pytest.mark.only("cpu")
def test_the_quantile_of_lone_values_is_no_view_of_them(device, monkeypatch):
    monkeypatch.setattr(sorting, "_WORTH_A_NETWORK", 1)
    array = xg.arange(6).reshape(6, 1)
    found = xg.quantile(array, 0.5, 1, method="lower")
    found += 10
    assert_same(found, np.arange(10, 16))
    assert_same(array, np.arange(6).reshape(6, 1))
