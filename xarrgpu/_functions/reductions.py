"""Reductions and scans of whole arrays."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, UINT64, DType, real_part
from xarrgpu._functions.application import apply, constant, output_array
from xarrgpu._functions.elementwise import astype, squared_magnitude
from xarrgpu._functions.manipulation import reshape
from xarrgpu._functions.operands import ArrayLike, as_array, named_dtype, runtime_of
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._tensor import folding
from xarrgpu._tensor.deferral import one_call
from xarrgpu._tensor.layout import dense
from xarrgpu._tensor.tensor import allocate
from xarrgpu._tensor.writing import assign

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["all", "any", "cumsum", "cumulative_sum", "max", "mean", "min", "std", "sum", "var"]

Axis = int | tuple[int, ...] | None

_SUM_DTYPES = {"b": INT64, "i": INT64, "u": UINT64}


def sum(
    x: ArrayLike,
    /,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    keepdims: bool = False,
) -> ndarray:
    """Add all elements. The order of a floating-point sum is the same on every run."""
    return _whole("sum", x, axis, out, keepdims, lambda a: _total(a, _sum_dtype(a, dtype, out)))


def mean(
    x: ArrayLike,
    /,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    keepdims: bool = False,
) -> ndarray:
    def compute(array: ndarray) -> ndarray:
        wanted = _mean_dtype(array, dtype, out)
        return astype(_mean(array, _widened(wanted)), wanted, copy=False)

    return _whole("mean", x, axis, out, keepdims, compute)


def var(
    x: ArrayLike,
    /,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> ndarray:
    """Return the variance, from the deviations about the mean, so a large mean does no harm."""
    lost = _degrees_lost(ddof, correction)
    return _whole(
        "var", x, axis, out, keepdims, lambda a: _spread(a, dtype, out, lost, ops.POSITIVE)
    )


def std(
    x: ArrayLike,
    /,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> ndarray:
    lost = _degrees_lost(ddof, correction)
    return _whole("std", x, axis, out, keepdims, lambda a: _spread(a, dtype, out, lost, ops.SQRT))


def min(
    x: ArrayLike, /, axis: Axis = None, out: ArrayLike = None, keepdims: bool = False
) -> ndarray:
    return _whole("min", x, axis, out, keepdims, lambda array: _extreme(ops.MINIMUM, array))


def max(
    x: ArrayLike, /, axis: Axis = None, out: ArrayLike = None, keepdims: bool = False
) -> ndarray:
    return _whole("max", x, axis, out, keepdims, lambda array: _extreme(ops.MAXIMUM, array))


def any(
    x: ArrayLike, /, axis: Axis = None, out: ArrayLike = None, keepdims: bool = False
) -> ndarray:
    return _whole("any", x, axis, out, keepdims, lambda array: _total(array, BOOL))


def all(
    x: ArrayLike, /, axis: Axis = None, out: ArrayLike = None, keepdims: bool = False
) -> ndarray:
    return _whole("all", x, axis, out, keepdims, lambda a: ~_total(apply(ops.LOGICAL_NOT, a), BOOL))


def cumsum(
    x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike | None = None, out: ArrayLike = None
) -> ndarray:
    """Return the running sum of all elements in C order. Every run gives the same bits."""
    array = as_array(x)
    runtime, wanted = array._value[0].runtime, _sum_dtype(array, dtype, out)
    shape: tuple[int, ...] = (array.size,)
    if axis is not None:
        along = normalize_axis_index(axis, array.ndim or 1)
        shape = array.shape or shape
        _require_whole("cumsum", shape, (along,))
    target = _checked_output(out, array, shape)
    if array.size == 0:
        result = allocate(runtime, wanted, dense(shape))
    else:
        with one_call(runtime):
            result = folding.scan(ops.ADD, _for_adding(array, wanted), _widened(wanted))
        result = astype(result, wanted, copy=False)
    return _deliver(result, shape, target)


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """The standard's `cumsum`, which does not flatten."""
    array = as_array(x)
    if axis is None and array.ndim > 1:
        raise ValueError(f"an axis is required for an array of shape {array.shape}")
    return cumsum(array, axis, dtype, out)


def _whole(
    name: str,
    x: ArrayLike,
    axis: Axis,
    out: ArrayLike,
    keepdims: bool,
    compute: Callable[[ndarray], ndarray],
) -> ndarray:
    array = as_array(x)
    if axis is None and out is None and not keepdims:
        with one_call(array._value[0].runtime):
            return compute(array)
    if array.ndim == 0 and axis in (0, -1):
        axis = None
    axes = tuple(range(array.ndim)) if axis is None else normalize_axis_tuple(axis, array.ndim)
    _require_whole(name, array.shape, axes)
    shape = (1,) * (array.ndim if keepdims else array.ndim - len(axes))
    target = _checked_output(out, array, shape)
    with one_call(array._value[0].runtime):
        result = compute(array)
    return _deliver(result, shape, target)


def _require_whole(name: str, shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
    if builtins.any(extent != 1 for axis, extent in enumerate(shape) if axis not in axes):
        raise NotImplementedError(
            f"{name} works on whole arrays only, not along axes {axes} of shape {shape}"
        )


def _checked_output(out: ArrayLike, array: ndarray, shape: tuple[int, ...]) -> ndarray | None:
    if out is None:
        return None
    target = output_array(out)
    runtime_of((array, target))
    if target.shape != shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    return target


def _deliver(result: ndarray, shape: tuple[int, ...], target: ndarray | None) -> ndarray:
    if result.shape != shape:
        result = reshape(result, shape)
    if target is None:
        return result
    assign(target, result)
    return target


def _sum_dtype(array: ndarray, dtype: DTypeLike | None, out: ArrayLike) -> DType:
    if dtype is not None:
        return named_dtype(array._value[0].runtime, dtype)
    if out is None:
        return _SUM_DTYPES.get(array.dtype.kind) or array.dtype
    return array._value[0].runtime.implicit(np.result_type(array.dtype, output_array(out).dtype))


def _mean_dtype(array: ndarray, dtype: DTypeLike | None, out: ArrayLike) -> DType:
    if dtype is None and array.dtype.kind not in "fc":
        return array._value[0].runtime.implicit(FLOAT64)
    return _sum_dtype(array, dtype, out)


def _widened(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 else dtype


def _for_adding(array: ndarray, dtype: DType) -> ndarray:
    """Round to float16 where that is asked for, since the additions are in float32."""
    return astype(array, dtype, copy=False) if dtype == FLOAT16 else array


def _total(array: ndarray, dtype: DType) -> ndarray:
    if array.size == 0:
        return constant(array._value[0].runtime, 0, dtype)
    total = folding.reduce(ops.ADD, _for_adding(array, dtype), _widened(dtype))
    return astype(total, dtype) if dtype == FLOAT16 else total


def _mean(array: ndarray, dtype: DType) -> ndarray:
    return _total(array, dtype) / array.size


def _degrees_lost(ddof: float, correction: float | None) -> float:
    if correction is not None and ddof != 0:
        raise ValueError(f"give ddof ({ddof}) or correction ({correction}), not both")
    return float(ddof if correction is None else correction)


def _spread(
    array: ndarray, dtype: DTypeLike | None, out: ArrayLike, lost: float, finish: Operation
) -> ndarray:
    wanted = _mean_dtype(array, dtype, out)
    working = _widened(wanted)
    squares = squared_magnitude(array - _mean(array, working))
    variance = _total(squares, real_part(working)) / builtins.max(array.size - lost, 0.0)
    return astype(apply(finish, variance), wanted if dtype is not None else real_part(wanted))


def _extreme(operator: Operation, array: ndarray) -> ndarray:
    if array.size == 0:
        raise ValueError(
            f"zero-size array of shape {array.shape} to reduction operation {operator.name}, "
            "which has no identity"
        )
    return astype(folding.reduce(operator, array, _widened(array.dtype)), array.dtype, copy=False)
