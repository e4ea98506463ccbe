"""The GPU kernels that only large arrays of some shape get: squares, short rows and tallies."""

import numpy as np
import pytest
from support import assert_close, assert_same, check, random

import xarrgpu as xg
from xarrgpu._kernels.c_generators import SPECIAL_SIZE
from xarrgpu._kernels.c_strides import packed_strides
from xarrgpu._kernels.geometry import Geometry

on_gpu_shapes = pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
on_every_gpu = pytest.mark.only("opencl-gpu-shaped", "opencl-weak", "cuda")


@pytest.mark.parametrize(("bits", "code"), [(32, "<u4"), (64, "<u8")])
def test_multipliers_divide_exactly(bits, code):
    last = 2 ** (bits - 1) - 1
    for extent in (2, 3, 7, 64, 641, 2**16 + 1, last // 3, last):
        geometry = Geometry((2, extent), [(1, 2)], (0, 1))
        _, multipliers, shifts, _ = (
            np.frombuffer(packed_strides(geometry, bits == 64), code).reshape(4, 2).tolist()
        )
        for n in (0, 1, extent - 1, extent, last // extent * extent - 1, last):
            assert (n * multipliers[1] >> bits) + n >> shifts[1] == n // extent


@on_every_gpu
def test_transposes_on_both_sides_of_a_square(device):
    for shape in ((128, 128), (129, 191), (64, 257), (300, 65)):
        check(lambda xp, a: xp.ascontiguousarray(a.T), random(shape))


@on_gpu_shapes
def test_turned_inputs_beside_others(device):
    def mixed(xp, a, b, c, row):
        total = xp.empty((3, 33, 5, 40), "float32")
        total[...] = a.transpose(0, 3, 2, 1)[:, ::-1] * b + c.transpose(0, 3, 2, 1) - row
        return total

    shape = (3, 40, 5, 33)
    check(mixed, random(shape), random((3, 33, 5, 40), "int8"), random(shape, "int16"), random(40))


@on_gpu_shapes
def test_rows_at_every_alignment(device):
    def shifted(xp, a, column):
        result = xp.zeros_like(a)
        result[1:, 2:] = a[:-1, 1:-1] + a[1:, :-2] + column[1:]
        return result

    for width in (128, 131):
        check(shifted, random((150, width), "uint8"), random((150, 1), "uint8"))


@on_every_gpu
@pytest.mark.parametrize("length", [3, 4])
def test_short_rows(device, length):
    host = np.round(random((SPECIAL_SIZE // length + 3, length)) * 8)
    host[5, 1:] = np.nan
    for start in (0, 1):
        x = xg.asarray(host)[start:]
        assert_same(x.sum(1), host[start:].sum(1))
        if length == 3:
            assert_same(x.argmax(1), host[start:].argmax(1))


@pytest.mark.costly
@on_every_gpu
def test_short_rows_of_every_length(device):
    for length in range(2, 18):
        host = random((SPECIAL_SIZE + 1, length))
        x = xg.asarray(host)
        assert_close(x.var(1), host.var(1), ulps=8)
        assert_same((x > 0).any(1), (host > 0).any(1))
        assert_same((x * 2 + x[0]).sum(1), xg.asarray(host * 2 + host[0]).sum(1).get())


@on_every_gpu
@pytest.mark.parametrize("bins", [5, 1000])
def test_tallies(device, bins):
    labels = np.random.default_rng(0).integers(0, bins, 3 * SPECIAL_SIZE + 5)
    weights = (labels % 7 - 3).astype("float32")
    assert_same(xg.bincount(xg.asarray(labels)), np.bincount(labels))
    sums = xg.bincount(xg.asarray(labels), xg.asarray(weights))
    assert_same(sums, np.bincount(labels, weights).astype(sums.dtype))


@pytest.mark.costly
@on_every_gpu
def test_tallies_on_both_sides_of_local_memory(device):
    values = np.random.default_rng(0).integers(-9, 9000, 1 << 21).astype("int32")
    for bins in (1, 16, 17, 32, 33, 4096, 4097, 8192, 8193):
        for weights in (None, values.astype("int64") << 20):
            edges = np.arange(bins + 1)
            got = xg.histogram(xg.asarray(values), edges, weights=weights)[0]
            assert_same(got, np.histogram(values, edges, weights=weights)[0])
