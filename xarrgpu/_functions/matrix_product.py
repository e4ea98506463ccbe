"""Multiplies stacks of matrices: by a library, by our tiled kernel, or by a fused sum.

An operand's rows, columns or inner axis may each be several axes. One whose elements repeat in
memory, as those of a broadcast or of sliding windows do, is read where it lies.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import mul
from typing import TYPE_CHECKING, NamedTuple

from xarrgpu._backends.base import Launch, in_turn
from xarrgpu._backends.libraries import Libraries, Matrices, Product
from xarrgpu._dtypes import FLOAT32, FLOAT64, INT32, DType
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import SCALAR, Layout, broadcast_shape, dense, strided
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.recording import note_work
from xarrgpu._engine.routines import label_for, run_on_host, submit
from xarrgpu._engine.tensor import refuse_if_absurd
from xarrgpu._functions import reductions
from xarrgpu._functions.application import constant, elementwise
from xarrgpu._functions.manipulation import reshape, unstack, view, with_shape
from xarrgpu._functions.repeated_elements import cast, distinct_elements, without_repeats
from xarrgpu._functions.shapes import layout_for
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.axes import merged
from xarrgpu._kernels.budgets import GROUP_SIZE, Budget, full_budget, within_budget
from xarrgpu._kernels.geometry import Geometry, Shape, dense_strides
from xarrgpu._kernels.matmul import Factor, Target, Tiling, on_parts, tiled_product, tiling
from xarrgpu._kernels.matmul_pieces import Pieces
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
# Our smallest tile beats such a library on real matrices that fit it.
_SMALLEST_TILE = 16
# From this many, a call of a library takes the device longer than the host.
_WORTH_A_CALL = 1 << 26
# From this many, a kernel of the CPU backend may beat BLAS.
_WORTH_A_KERNEL = 1 << 15
# If two of its three extents are so short, a product only streams its operands.
_SHORT = 4
# Matrices of so many rows are multiplied as fast as a single tall one.
_MANY_ROWS = 128
# An operand of up to so many bytes is copied even if its elements repeat.
_SMALL_COPY = 1 << 16
# A library does about so many multiplications while a map goes over one element.
_PRODUCTS_PER_ELEMENT = 64
# With few tiles the inner axis is split, until each compute unit has this many full groups.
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
    return cast(total, dtype)


class _Operands(NamedTuple):
    """The axes of each are those of the stack, which it broadcasts to, then its own, and then
    the `summed` ones.
    """

    left: ndarray
    right: ndarray
    stack: Shape
    summed: int

    def own_axes(self, array: ndarray) -> slice:
        return slice(len(self.stack), array.ndim - self.summed)

    def factor(self, array: ndarray) -> Factor:
        return _factor(array._layout, self.stack, self.summed)

    @property
    def extents(self) -> tuple[int, int, int, int]:
        """The numbers of matrices, of rows, of terms in each sum, and of columns."""
        left, right, own = self.left.shape, self.right.shape, self.own_axes(self.left)
        rows, columns = math.prod(left[own]), math.prod(right[self.own_axes(self.right)])
        return math.prod(self.stack), rows, math.prod(left[own.stop :]), columns

    @property
    def factors(self) -> tuple[Factor, Factor]:
        return self.factor(self.left), self.factor(self.right)


@lru_cache(4096)
def _factor(layout: Layout, stack: Shape, summed: int) -> Factor:
    shape, strides = layout.shape, layout.strides_in(layout.shape)
    start, end = len(stack), len(shape) - summed
    own, inner = merged(shape[start:end], strides[start:end]), merged(shape[end:], strides[end:])
    return Factor(merged(stack, strides[:start]), own, inner)


def matrix_product(
    left: ndarray, right: ndarray, stacked: int, summed: int, dtype: DType, shape: Shape
) -> ndarray:
    """Sum products over the last `summed` axes of both, whose first `stacked` axes broadcast.

    Return the result in C order with `shape`: the stack, then the other axes of each operand.
    """
    runtime = left._runtime
    if left.size == 0 or right.size == 0:
        return constant(runtime, 0, dtype, layout_for(shape))
    for layout in left._layout, right._layout, dense(shape):
        refuse_if_absurd(runtime, layout, dtype)
    stack = broadcast_shape(left.shape[:stacked], right.shape[:stacked])
    left, right = without_repeats(left, stacked), without_repeats(right, stacked)
    operands = _fold_stack(_Operands(left, right, stack, summed))
    libraries = runtime.driver.libraries
    wide = dtype if libraries and dtype in libraries.product_dtypes else summed_as(dtype)
    if libraries and wide not in libraries.product_dtypes:
        libraries = None
    if runtime.host_visible:
        is_fused = _is_better_fused_on_host(operands, wide)
    else:
        is_fused = _is_better_fused(operands, libraries, wide)
    if is_fused:
        return with_shape(_by_fused_sum(operands, dtype), shape)
    operands = _unfold_rows(operands)
    if libraries and not runtime.host_visible and _is_better_tiled(operands, wide):
        libraries = None
    left, right = (_prepared(operands, each, wide, libraries) for each in operands[:2])
    operands = operands._replace(left=left, right=right)
    result = _by_library(libraries, operands, shape) if libraries else None
    if result is None and runtime.host_visible:
        result = _in_pieces(operands, shape)
    elif result is None:
        # Only a library multiplies float16.
        left, right = (cast(each, summed_as(wide)) for each in (left, right))
        operands = operands._replace(left=left, right=right)
        result = within_budget(runtime.driver, partial(_by_tiles, operands, shape))
    return with_shape(cast(result, dtype), shape)


def _fold_stack(operands: _Operands) -> _Operands:
    """Turn the stack's last axes into rows where only one operand has them, if they line up."""
    left, right, stack, summed = operands
    if not stack:
        return operands
    axis = len(stack) - 1
    # Beside a single line, the other operand's lines may come first in the result or last.
    if left.shape[axis] == 1 and 1 in operands.extents[1::2]:
        left, right = right, left
    if left.shape[axis] != stack[axis] or right.shape[axis] != 1:
        return operands
    if not _factor(left._layout, stack[:axis], summed).lines.is_even:
        return operands
    kept = [k for k in range(right.ndim) if k != axis]
    return _fold_stack(_Operands(left, with_axes(right, kept), stack[:axis], summed))


def _unfold_rows(operands: _Operands) -> _Operands:
    """Make a stack of the left's first axis, where that spares it a copy and leaves long rows."""
    left, right, stack, summed = operands
    if stack or operands.factor(left).lines.is_even:
        return operands
    unfolded = _Operands(left, with_axes(right, [None, *range(right.ndim)]), left.shape[:1], summed)
    factor = unfolded.factor(left)
    return unfolded if factor.lines.size >= _MANY_ROWS and _as_blas_reads(factor, 0) else operands


def with_axes(array: ndarray, axes: Sequence[int | None]) -> ndarray:
    """Return a view with these axes, where None is a new one. Others must have length one."""
    layout = array._layout
    if [*axes] == [*range(len(layout.shape))]:
        return array
    shape = tuple([1 if axis is None else layout.shape[axis] for axis in axes])
    return view(array, strided(shape, tuple([0 if k is None else layout.strides[k] for k in axes])))


def _is_better_tiled(operands: _Operands, dtype: DType) -> bool:
    """Tell whether our own kernel should take a product that a GPU's library has the type for."""
    (batch, rows, _, columns), (left, right) = operands.extents, operands.factors
    if dtype in (FLOAT32, FLOAT64) and max(rows, columns) <= _SMALLEST_TILE:
        return True
    # cuBLAS takes the extents, the rows' strides and the number of matrices as C's `int`.
    return max(batch, *[max(axes.size, *axes.strides) for axes in (*left[1:], *right[1:])]) >= 2**31


def _is_better_fused(operands: _Operands, libraries: Libraries | None, dtype: DType) -> bool:
    batch, rows, inner, columns = operands.extents
    is_streamed = min(rows, columns) == 1 or sorted((rows, inner, columns))[1] <= _SHORT
    if is_streamed or rows * inner * columns <= _TINY:
        return True
    if libraries:
        return batch * rows * inner * columns <= _SMALL
    driver = operands.left._runtime.driver
    plan = tiling(driver, dtype, full_budget(driver), batch, rows, columns)
    computed = plan.tiles(*operands.factors) * plan.height * plan.width
    return computed > _FUSED_COST * batch * rows * columns


def _is_better_fused_on_host(operands: _Operands, dtype: DType) -> bool:
    """BLAS takes a call for each tiny matrix, and a copy of each window."""
    batch, rows, inner, columns = operands.extents
    if dtype.kind == "c" or batch * rows * inner * columns < _WORTH_A_KERNEL:
        return False
    if min(rows, columns) == 1 and any(_grows(each._layout, dtype) for each in operands[:2]):
        return batch == 1
    return max(rows, inner, columns) <= _SHORT


def _grows(layout: Layout, dtype: DType) -> bool:
    """Tell whether a copy would be larger than the operand, by enough to matter."""
    return layout.size * dtype.itemsize > _SMALL_COPY and layout.size > distinct_elements(layout)


def _by_fused_sum(operands: _Operands, dtype: DType) -> ndarray:
    """A matrix that meets a vector is read as it is, once, with whatever computes it."""
    left, right, stack, summed = operands
    rows, columns = (
        [axis for axis in range(each.ndim)[operands.own_axes(each)] if each.shape[axis] > 1]
        for each in (left, right)
    )
    first, second = ([*range(each.ndim - summed, each.ndim)] for each in (left, right))
    left = with_axes(left, [*range(len(stack)), *rows, *first, *[None] * len(columns)])
    right = with_axes(right, [*range(len(stack)), *[None] * len(rows), *second, *columns])
    start = len(stack) + len(rows)
    if left._runtime.host_visible and summed == 1 and left.shape[start] <= _SHORT:
        result = _term_by_term(left, right, start, dtype)
    else:
        result = sum_of_products(left, right, tuple(range(start, start + summed)), dtype)
    shape = (*stack, *result.shape[len(stack) :])
    is_ready = result.shape == shape and result._layout.is_c_contiguous
    return result if is_ready else copy_as(result, dense(shape))


def _term_by_term(left: ndarray, right: ndarray, axis: int, dtype: DType) -> ndarray:
    """On the CPU backend, such a map is several times as fast as a reduction of short columns."""
    runtime, wide = left._runtime, summed_as(dtype)
    with one_call(runtime):
        total = constant(runtime, 0, wide, SCALAR)
        for pair in zip(unstack(left, axis=axis), unstack(right, axis=axis), strict=True):
            total = total + elementwise(runtime, ops.MULTIPLY, pair, (wide, wide), wide)
    return cast(total, dtype)


def _prepared(
    operands: _Operands, array: ndarray, dtype: DType, libraries: Libraries | None
) -> ndarray:
    """Cast an operand, and copy it to plain matrices if it needs that and would not grow."""
    layout, factor = array._layout, operands.factor(array)
    is_even = factor.lines.is_even and factor.inner.is_even
    is_plain = _as_blas_reads(factor, 0) is not None if libraries else is_even
    if (is_plain and array.dtype == dtype) or _grows(layout, dtype):
        return cast(array, dtype)
    order = [*range(array.ndim)]
    if abs(factor.lines.strides[-1]) < abs(factor.inner.strides[-1]):
        # The copy then reads and writes along the same axis.
        own = operands.own_axes(array)
        order[own.start :] = order[own.stop :] + order[own]
    return copy_as(array, strided(layout.shape, dense_strides(layout.shape, order)), dtype)


def _as_blas_reads(factor: Factor, step: int) -> Matrices | None:
    """Describe it as a left operand, if BLAS can read its matrices where they are."""
    if not (factor.lines.is_even and factor.inner.is_even) or step < 0:
        return None
    ((rows,), (down,)), ((columns,), (across,)) = factor.lines, factor.inner
    choices = (False, rows, columns, down, across), (True, columns, rows, across, down)
    for by_columns, lines, length, between, within in choices:
        leading = between if lines > 1 else length
        if (within == 1 or length == 1) and leading >= length:
            return Matrices(by_columns, leading, step)
    return None


def _by_library(libraries: Libraries, operands: _Operands, shape: Shape) -> ndarray | None:
    """Return None if it cannot read the operands, or would need many brief calls."""
    (left, right, stack, _), (first, second) = operands, operands.factors
    runtime, dtype = left._runtime, left.dtype
    steps = [each._layout.strides_in(each.shape)[: len(stack)] for each in (left, right)]
    geometry = Geometry(stack, steps, range(len(stack)))
    batch, calls = geometry.shape[-1], geometry.size // geometry.shape[-1]
    a, b = map(_as_blas_reads, (first, second), [s[-1] * (batch > 1) for s in geometry.strides])
    extents = batch, *operands.extents[1:]
    if a is None or b is None or (calls > 1 and math.prod(extents) < _WORTH_A_CALL):
        return None
    product = Product(dtype, *extents, a, b._replace(by_columns=not b.by_columns))
    result = allocate(runtime, dtype, layout_for(shape))
    outer = geometry.shape[:-1], *[strides[:-1] for strides in geometry.strides]
    work = _launch_of(libraries, product, *outer, left.nbytes + right.nbytes + result.nbytes)
    submit(work, (left, right), (result,))
    note_work(runtime, result.size * product.inner // _PRODUCTS_PER_ELEMENT)
    return result


@lru_cache(4096)
def _launch_of(
    libraries: Libraries, product: Product, outer: Shape, left: Shape, right: Shape, nbytes: int
) -> Launch:
    """Make a call for each position of the `outer` axes, in which the operands have these strides.

    A tape finds its binding by the identity of its launches, so like products share one.
    """
    work = libraries.product(product)
    if outer:
        each, calls = product.batch * product.rows * product.columns, []
        for number, position in enumerate(itertools.product(*map(range, outer))):
            offsets = sum(map(mul, position, left)), sum(map(mul, position, right)), number * each
            calls.append(on_parts(work, [*enumerate(n * product.dtype.itemsize for n in offsets)]))
        work = in_turn(calls)
    return labelled(work, Label("kernel", "matmul", nbytes))


def _in_pieces(operands: _Operands, shape: Shape) -> ndarray:
    left, right, stack, summed = operands
    rows, columns = (each.shape[operands.own_axes(each)] for each in (left, right))
    first, second = (_as_blas_reads(factor, 0) is not None for factor in operands.factors)
    result = allocate(left._runtime, left.dtype, dense(shape))
    target = reshape(result, (*stack, *rows, *columns))
    pieces = Pieces(len(stack), summed, (first, second))
    run_on_host("matmul", pieces.multiply, (left, right), (target,))
    return result


def _by_tiles(operands: _Operands, shape: Shape, budget: Budget) -> ndarray:
    (left, right, _, _), (first, second) = operands, operands.factors
    runtime, dtype, inner = left._runtime, left.dtype, first.inner.size
    rows, columns = first.lines.size, second.lines.size
    plan = tiling(runtime.driver, dtype, budget, first.stack.size, rows, columns)
    span = _span(runtime, plan, plan.tiles(first, second), inner)
    work = tiled_product(runtime, plan, dtype, first, second, Target(rows * columns, columns), span)
    parts = ceil_divide(inner, span)
    result = allocate(runtime, dtype, dense((parts, math.prod(shape)) if parts > 1 else shape))
    submit(labelled(work, label_for("matmul", (left, right, result))), (left, right), (result,))
    return reshape(reductions.sum(result, 0, dtype), shape) if parts > 1 else result


def _span(runtime: Runtime, plan: Tiling, tiles: int, inner: int) -> int:
    """Return how much of the inner axis each group takes."""
    crowd = _GROUPS_PER_UNIT * (GROUP_SIZE // plan.threads if plan.threads > 1 else 1)
    parts = max(crowd * runtime.driver.limits.compute_units // tiles, 1)
    return max(ceil_divide(inner, parts * plan.depth) * plan.depth, _SHORTEST_SPAN)
