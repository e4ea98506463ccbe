"""Running totals along any axis. Every run gives the same bits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from xarrgpu._dtypes import DType
from xarrgpu._engine import folding
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate
from xarrgpu._functions.application import constant, warn_if_imaginary_is_lost
from xarrgpu._functions.axes import sum_dtype, widened
from xarrgpu._functions.elementwise import astype
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.operands import ArrayLike, input_array
from xarrgpu._functions.outputs import check_output, deliver, deliver_exactly
from xarrgpu._functions.shapes import resized
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


def cumsum(
    x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike | None = None, out: ArrayLike = None
) -> ndarray:
    """Return the running sums along `axis`; without one, of all elements in C order."""
    array = input_array(x, out)
    return running(ops.ADD, array, axis, sum_dtype(array, dtype, out), out)


def cumprod(
    x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike | None = None, out: ArrayLike = None
) -> ndarray:
    array = input_array(x, out)
    return running(ops.MULTIPLY, array, axis, sum_dtype(array, dtype, out), out)


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    include_initial: bool = False,
) -> ndarray:
    """The standard's `cumsum`, which does not flatten."""
    return _cumulative(ops.ADD, input_array(x, out), axis, dtype, out, include_initial)


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    include_initial: bool = False,
) -> ndarray:
    return _cumulative(ops.MULTIPLY, input_array(x, out), axis, dtype, out, include_initial)


def _cumulative(
    operator: Operation,
    array: ndarray,
    axis: int | None,
    dtype: DTypeLike | None,
    out: ArrayLike,
    include_initial: bool,
) -> ndarray:
    assert operator.ufunc is not None
    if axis is None and array.ndim > 1:
        raise ValueError(f"an axis is required for an array of shape {array.shape}")
    wanted = sum_dtype(array, dtype, out)
    if not include_initial:
        return running(operator, array, axis, wanted, out)
    totals = running(operator, array, axis, wanted, None)
    along = normalize_axis_index(axis or 0, totals.ndim)
    edge = dense(resized(totals.shape, along, 1))
    first = constant(array._runtime, operator.ufunc.identity, wanted, edge)
    return deliver_exactly(concatenate((first, totals), along), out, operator.name)


def running(
    operator: Operation, array: ndarray, axis: int | None, dtype: DType, out: ArrayLike
) -> ndarray:
    """Scan by an associative and commutative operator."""
    runtime, working = array._runtime, widened(dtype)
    if axis is not None:
        axis = normalize_axis_index(axis, array.ndim or 1)
    along = axis if array.ndim > 1 else None
    shape = (array.size,) if along is None else array.shape
    if out is not None:
        check_output(out, shape)
    warn_if_imaginary_is_lost(array.dtype, dtype)
    if array.size == 0:
        return deliver(allocate(runtime, dtype, dense(shape)), out, operator.name, "unsafe")
    if working is dtype and out is None:
        return folding.scan(operator, array, dtype, along)
    with one_call(runtime):
        values = array if working is dtype else astype(array, dtype, copy=False)
        totals = astype(folding.scan(operator, values, working, along), dtype, copy=False)
        return deliver(totals, out, operator.name, "unsafe")
