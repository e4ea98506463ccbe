"""The sorting and searching kernels, on the sizes at which their tiles begin and end."""

import numpy as np
import pytest
from support import DTYPES, assert_same, has, random, special_values

import xarrgpu as xg
from xarrgpu._engine import sort as ordering

# Around the longest merged rows and the radix tiles of every variant, and many rows of each kind.
LENGTHS = [1, 2, 3, 64, 65, 1024, 1025, 1088, 1089, 2048, 2049, 2816, 2817, 4352, 4353, 65537]
SHAPES = [(140_001,), (3001, 7), (70, 33), (5, 4, 300), *((3, length) for length in LENGTHS)]
REAL = [dtype for dtype in DTYPES if "complex" not in dtype]


def with_ties(shape, dtype):
    special, rng = special_values(dtype), np.random.default_rng(1)
    if special.dtype.kind == "f":
        special = np.append(special, -special[-1])
    return np.where(rng.random(shape) < 0.3, rng.choice(special, shape), random(shape, dtype))


def check_sorts(dtype):
    for shape in SHAPES:
        host = with_ties(shape, dtype)
        array = xg.asarray(host)
        assert xg.sort(array).get().tobytes() == np.sort(host, stable=True).tobytes(), shape
        assert_same(xg.argsort(array), np.argsort(host, stable=True), str(shape))
        assert_same(array, host)


@pytest.mark.parametrize("dtype", [dtype for dtype in REAL if np.dtype(dtype).itemsize >= 4])
def test_wide_keys_sort_stably_and_keep_their_bits(device, dtype):
    if has(device, dtype):
        check_sorts(dtype)


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
@pytest.mark.parametrize("dtype", [dtype for dtype in REAL if np.dtype(dtype).itemsize < 4])
def test_narrow_keys_sort_stably_and_keep_their_bits(device, dtype):
    check_sorts(dtype)


@pytest.mark.parametrize("host", [np.zeros(20_000), np.arange(20_000), np.arange(20_000)[::-1]])
def test_tiles_of_one_digit_and_ordered_tiles(device, host):
    host = host.astype("int32")
    assert_same(xg.argsort(xg.asarray(host)), np.argsort(host, stable=True))


@pytest.mark.only("cpu")
@pytest.mark.parametrize("low", [np.int64(-(2**63)), np.int64(-5), np.uint64(2**64 - 100)])
def test_wide_integers_in_a_narrow_range(device, low):
    host = (random((2, 900), "uint8") % 100).astype(low.dtype) + low
    assert_same(xg.argsort(xg.asarray(host)), np.argsort(host, stable=True))


def test_a_view_that_starts_inside_its_memory(device):
    host = with_ties(9001, "float32")
    assert_same(xg.sort(xg.asarray(host)[3:-2]), np.sort(host[3:-2], stable=True))


def test_sizes_and_types_of_one_width_share_their_kernels(device):
    def sort_both_ways(dtype, *shapes):
        for shape in shapes:
            array = xg.asarray(random(shape, dtype))
            xg.evaluate(xg.sort(array), xg.argsort(array))

    sort_both_ways("float32", 10, 9000)
    known = len(device._runtime.kernels)
    sort_both_ways("uint32", (7, 50), (2, 30_000))
    assert len(device._runtime.kernels) == known


@pytest.mark.only("opencl")
def test_too_many_indices_are_refused(device):
    with pytest.raises(NotImplementedError, match=r"at most 2\*\*32"):
        ordering.row_order(xg.broadcast_to(xg.asarray(np.uint8(0)), (2**32 + 1,)))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searches(device, dtype, side):
    def sample(size):
        parts = with_ties((size, 2), "float32")
        return parts[:, 0].copy() if dtype == "float32" else parts.view(dtype)[:, 0]

    values = sample(5000)
    for length in (1, 2, 3, 8, 1000):
        table = np.sort(sample(length))
        got = xg.searchsorted(xg.asarray(table), xg.asarray(values), side)
        assert_same(got, np.searchsorted(table, values, side))


@pytest.mark.only("opencl-gpu-shaped", "opencl-weak", "cuda")
def test_many_searches_start_in_a_tree(device, monkeypatch):
    monkeypatch.setattr(ordering, "_MANY_SEARCHES", 1)
    values = with_ties(ordering._TREE_SEARCHES + 1025, "float32")
    for length in (1, 2, 3, 1000, 4096, 4097, 20_001):
        table = np.sort(with_ties(length, "float32"))
        got = xg.searchsorted(xg.asarray(table), xg.asarray(values))
        assert_same(got, np.searchsorted(table, values))
