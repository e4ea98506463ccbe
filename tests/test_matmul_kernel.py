"""Our own tiled matrix product, and the libraries' on the same operands."""

import numpy as np
import pytest
from support import assert_close, assert_same, has, random

import xarrgpu as xg

each_kernel = pytest.mark.only("cpu", "cuda", "opencl", "opencl-gpu-shaped", "opencl-weak")


def small_integers(shape, dtype, seed=0):
    """Values whose sums of products are exact in any order."""
    values = random(shape, "int8", seed) // 32
    if np.dtype(dtype).kind == "c":
        values = values + 1j * (random(shape, "int8", seed + 9) // 32)
    return values.astype(dtype)


def assert_product(left, right, view=lambda a, b: (a, b)):
    got = xg.matmul(*view(xg.asarray(left), xg.asarray(right)))
    assert_close(got, np.matmul(*view(left, right)), ulps=0)


@each_kernel
@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(128, 16, 128), (129, 17, 127), (70, 1, 300), (260, 100, 65)]
)
def test_whole_and_partial_tiles(device, rows, inner, columns):
    assert_product(small_integers((rows, inner), "f4"), small_integers((inner, columns), "f4", 1))


@each_kernel
@pytest.mark.parametrize(
    "view",
    [
        lambda a, b: (a, b),
        lambda a, b: (a.mT, b),
        lambda a, b: (a, b.mT),
        lambda a, b: (a[0].T, b.mT),
        lambda a, b: (a, b[1]),
        lambda a, b: (a[:, 3:, 1:-2], b[:, 3:, 5:]),
        lambda a, b: (a[::-1, ::-1, ::-1], b[:, ::-1]),
        lambda a, b: (a[:, ::2, ::3], b[0, ::3, ::-2]),
    ],
)
def test_stacks_of_any_strides(device, view):
    assert_product(
        small_integers((3, 141, 141), "f4"), small_integers((3, 141, 141), "f4", 1), view
    )


@each_kernel
def test_a_long_inner_axis_is_split(device):
    assert_product(small_integers((40, 3001), "f4"), small_integers((3001, 50), "f4", 1))


@each_kernel
def test_padding_makes_no_nan_of_an_infinity(device):
    left, right = np.ones((70, 19), "f4"), np.ones((19, 70), "f4")
    left[-1, -1] = right[-1, 3] = np.inf
    expected = np.full((70, 70), 19, "f4")
    expected[-1] = expected[:, 3] = np.inf
    assert_same(xg.matmul(xg.asarray(left), xg.asarray(right)), expected)


def assert_exact_in(dtype):
    """Integers wrap."""
    values = random if np.dtype(dtype).kind in "iu" else small_integers
    assert_product(values((70, 37), dtype), values((37, 67), dtype, 1))


@pytest.mark.only("opencl-gpu-shaped")
@pytest.mark.parametrize("dtype", ["complex128", "int64"])
def test_each_kind_of_arithmetic_compiles(device, dtype):
    assert_exact_in(dtype)


@pytest.mark.composed
@pytest.mark.parametrize("dtype", ["float64", "complex64", "complex128", "int32", "uint64"])
def test_other_types(device, dtype):
    if has(device, dtype):
        assert_exact_in(dtype)


@each_kernel
def test_single_precision_keeps_every_bit(device):
    """TF32 would keep only ten."""
    values = random((256, 256))
    got = xg.matmul(xg.asarray(values), xg.asarray(np.eye(256, dtype="f4")))
    assert_same(got, values)
