"""Multiplies stacks of matrices: by a library, by our tiled kernel, or by a fused sum."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from xarrgpu._backends.base import Launch
from xarrgpu._backends.libraries import Libraries, Matrices, Product
from xarrgpu._dtypes import FLOAT32, INT32, DType
from xarrgpu._engine import views
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import SCALAR, Layout, broadcast_shape, dense, strided
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.recording import note_work
from xarrgpu._engine.routines import run_kernel, submit
from xarrgpu._functions import reductions
from xarrgpu._functions.application import constant, elementwise
from xarrgpu._functions.elementwise import astype
from xarrgpu._functions.manipulation import (
    broadcast_to,
    expand_dims,
    matrix_transpose,
    reshape,
    with_shape,
)
from xarrgpu._functions.shapes import layout_for
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.budgets import Budget, full_budget, within_budget
from xarrgpu._kernels.geometry import Shape
from xarrgpu._kernels.matmul import Tiling, tiling
from xarrgpu._kernels.tiling import ceil_divide
from xarrgpu._runtime.observing import Label, labelled
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# A fused sum takes about this many times as long as a tile for each multiplication.
_FUSED_COST = 24
# Up to this many multiplications a matrix, a GPU library leaves most of its threads idle.
_TINY = 256
# Up to this many in all, a fused sum is done before the host could call a GPU's library.
_SMALL = 1 << 20
# If two of its three extents are so short, a product only streams its operands.
_SHORT = 4
# A library does about so many multiplications while a map goes over one element.
_PRODUCTS_PER_ELEMENT = 64
# With few tiles the inner axis is split, until each compute unit has this many groups.
_GROUPS_PER_UNIT = 2
# No group takes less of the inner axis than this.
_SHORTEST_SPAN = 256


def summed_as(dtype: DType) -> DType:
    """Return the type in which products are added up, before they are cast back to `dtype`."""
    if dtype.itemsize >= 4:
        return dtype
    # A count of true pairs never rounds to zero, and floats have the fastest routines.
    return INT32 if dtype.kind in "iu" else FLOAT32


def sum_of_products(left: ndarray, right: ndarray, axis: int | Shape, dtype: DType) -> ndarray:
    """Return `(left * right).sum(axis)` as `dtype`, without storing the products."""
    runtime, wide = left._runtime, summed_as(dtype)
    with one_call(runtime):
        if left.dtype is right.dtype is wide:
            products = left * right
        else:
            products = elementwise(runtime, ops.MULTIPLY, (left, right), (wide, wide), wide)
        total = reductions.sum(products, axis, wide)
        del products
    return _cast(total, dtype)


def matrix_product(left: ndarray, right: ndarray, dtype: DType, shape: Shape) -> ndarray:
    """Multiply matching stacks of matrices, and return the result in C order with `shape`."""
    runtime = left._runtime
    if left.size == 0 or right.size == 0:
        return constant(runtime, 0, dtype, layout_for(shape))
    left, right = _fold_stack(left, right)
    libraries = runtime.driver.libraries
    if not runtime.host_visible and _passes_32_bits(left._layout, right._layout):
        libraries = None
    wide = dtype if libraries and dtype in libraries.product_dtypes else summed_as(dtype)
    if libraries and wide not in libraries.product_dtypes:
        libraries = None
    if _is_better_fused(runtime, libraries, left, right, wide):
        return with_shape(_by_fused_sum(left, right, dtype), shape)
    stack = broadcast_shape(left.shape[:-2], right.shape[:-2])
    left, right = _cast(left, wide), _cast(right, wide)
    if libraries:
        result = _by_library(libraries, left, right, stack, shape)
    else:
        left, right = _as_stack(left, stack), _as_stack(right, stack)
        result = within_budget(runtime.driver, partial(_by_tiles, runtime, left, right, shape))
    return _cast(result, dtype) if shape else copy_as(result, SCALAR, dtype)


@lru_cache(1024)
def _passes_32_bits(left: Layout, right: Layout) -> bool:
    """cuBLAS takes the extents, the rows' strides and the number of matrices as C's `int`."""
    batch = math.prod(broadcast_shape(left.shape[:-2], right.shape[:-2]))
    numbers = (batch, *left.shape, *right.shape, *left.strides[-2:], *right.strides[-2:])
    return max(numbers) >= 2**31


def _cast(array: ndarray, dtype: DType) -> ndarray:
    return array if array.dtype == dtype else astype(array, dtype)


def _fold_stack(left: ndarray, right: ndarray) -> tuple[ndarray, ndarray]:
    """Turn a stack times one matrix into one tall product, if that needs no copy."""
    if left.ndim > 2 and math.prod(right.shape[:-2]) == 1:
        tall = (math.prod(left.shape[:-1]), left.shape[-1])
        if views.reshaped(left._layout, tall):
            return reshape(left, tall), reshape(right, right.shape[-2:])
    return left, right


def _is_better_fused(
    runtime: Runtime, libraries: Libraries | None, left: ndarray, right: ndarray, dtype: DType
) -> bool:
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    is_streamed = min(rows, columns) == 1 or sorted((rows, inner, columns))[1] <= _SHORT
    if libraries:
        each = rows * inner * columns
        batch = math.prod(broadcast_shape(left.shape[:-2], right.shape[:-2]))
        return not runtime.host_visible and (is_streamed or each <= _TINY or batch * each <= _SMALL)
    tile = tiling(runtime.driver, dtype, full_budget(runtime.driver)).tile
    computed = ceil_divide(rows, tile) * ceil_divide(columns, tile) * tile * tile
    return is_streamed or computed > _FUSED_COST * rows * columns


def _by_fused_sum(left: ndarray, right: ndarray, dtype: DType) -> ndarray:
    """A matrix that meets a vector is read as it is, once, with whatever computes it."""
    if right.shape[-1] == 1:
        result = sum_of_products(left, matrix_transpose(right), -1, dtype)
    elif left.shape[-2] == 1:
        result = sum_of_products(matrix_transpose(left), right, -2, dtype)
    else:
        result = sum_of_products(expand_dims(left, -1), expand_dims(right, -3), -2, dtype)
    return result if result._layout.is_c_contiguous else copy_as(result, dense(result.shape))


def _as_stack(array: ndarray, stack: Shape) -> ndarray:
    """Broadcast to `stack`, and merge its axes into one."""
    if array.shape[:-2] != stack:
        array = broadcast_to(array, (*stack, *array.shape[-2:]))
    return reshape(array, (math.prod(stack), *array.shape[-2:]))


@lru_cache(1024)
def _as_blas_reads(layout: Layout, stack: Shape) -> Matrices | None:
    """Describe matrices that are broadcast to `stack`, if BLAS can read them where they are."""
    batch, (rows, columns) = math.prod(stack), layout.shape[-2:]
    full = (*stack, rows, columns)
    merged = views.reshaped(strided(full, layout.strides_in(full)), (batch, rows, columns))
    if merged is None:
        return None
    step, down, across = merged.strides
    step = step if batch > 1 else 0
    choices = (False, rows, columns, down, across), (True, columns, rows, across, down)
    for by_columns, lines, length, between, within in choices:
        leading = between if lines > 1 else length
        if (within == 1 or length == 1) and leading >= length and step >= 0:
            return Matrices(by_columns, leading, step)
    return None


def _for_blas(array: ndarray, stack: Shape) -> tuple[ndarray, Matrices]:
    found = _as_blas_reads(array._layout, stack)
    if found is not None:
        return array, found
    # The copy repeats matrices only if no single step can broadcast them.
    layout = dense(array.shape)
    if _as_blas_reads(layout, stack) is None:
        layout = dense((*stack, *array.shape[-2:]))
    return _for_blas(copy_as(array, layout), stack)


def _by_library(
    libraries: Libraries, left: ndarray, right: ndarray, stack: Shape, shape: Shape
) -> ndarray:
    (left, first), (right, second) = _for_blas(left, stack), _for_blas(right, stack)
    (rows, inner), columns, dtype = left.shape[-2:], right.shape[-1], left.dtype
    product = Product(dtype, math.prod(stack), rows, inner, columns, first, second)
    result = allocate(left._runtime, dtype, dense(shape))
    work = _launch_of(libraries, product, left.nbytes + right.nbytes + result.nbytes)
    submit(work, (left, right), (result,))
    note_work(left._runtime, result.size * inner // _PRODUCTS_PER_ELEMENT)
    return result


@lru_cache(4096)
def _launch_of(libraries: Libraries, product: Product, nbytes: int) -> Launch:
    """A tape finds its binding by the identity of its launches, so like products share one."""
    return labelled(libraries.product(product), Label("kernel", "matmul", nbytes))


def _by_tiles(
    runtime: Runtime, left: ndarray, right: ndarray, shape: Shape, budget: Budget
) -> ndarray:
    (batch, rows, inner), columns = left.shape, right.shape[2]
    plan = tiling(runtime.driver, left.dtype, budget)
    tiles = batch * ceil_divide(rows, plan.tile) * ceil_divide(columns, plan.tile)
    span = _span(runtime, plan, tiles, inner)
    parts = ceil_divide(inner, span)
    result = allocate(runtime, left.dtype, dense((parts, math.prod(shape)) if parts > 1 else shape))
    integers = {"batch": batch, "rows": rows, "inner": inner, "columns": columns, "span": span}
    integers |= zip(("left_step", "left_line", "left_k"), left._layout.strides, strict=True)
    integers |= zip(("right_step", "right_k", "right_line"), right._layout.strides, strict=True)
    operands = {"left": left, "right": right}
    run_kernel(
        plan.file, tiles * parts, plan.threads, operands, {"result": result}, integers, plan.macros
    )
    return reshape(reductions.sum(result, 0, result.dtype), shape) if parts > 1 else result


def _span(runtime: Runtime, plan: Tiling, tiles: int, inner: int) -> int:
    """Return how much of the inner axis each group takes."""
    parts = max(_GROUPS_PER_UNIT * runtime.driver.limits.compute_units // tiles, 1)
    return max(ceil_divide(inner, parts * plan.depth) * plan.depth, _SHORTEST_SPAN)
