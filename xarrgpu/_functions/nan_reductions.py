"""Reductions and scans that leave NaNs out."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL
from xarrgpu._engine.recipes import unlikely
from xarrgpu._functions.axes import Axis, Reduction, sum_dtype, working_dtype
from xarrgpu._functions.elementwise import isnan
from xarrgpu._functions.elementwise import where as choose
from xarrgpu._functions.operands import ArrayLike, input_array
from xarrgpu._functions.reductions import (
    any,
    degrees_lost,
    mean_of,
    place_of,
    product_of,
    spread_of,
)
from xarrgpu._functions.scans import cumprod, cumsum
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
]


def _without_nans(call: Reduction) -> Reduction:
    if call.array.dtype.kind in "fc":
        call.leave_out(isnan(call.array))
    return call


def _replaced(array: ndarray, value: float) -> ndarray:
    return choose(isnan(array), value, array) if array.dtype.kind in "fc" else array


def nansum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> ndarray:
    with (call := Reduction("nansum", a, axis, out, keepdims, where, initial)):
        wanted = sum_dtype(call.array, dtype, out)
        return call.deliver(_without_nans(call).total(ops.ADD, wanted, initial))


def nanprod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> ndarray:
    with (call := Reduction("nanprod", a, axis, out, keepdims, where, initial)):
        wanted = sum_dtype(call.array, dtype, out)
        return call.deliver(product_of(_without_nans(call), wanted, initial))


def nanmin(
    a: ArrayLike,
    axis: Axis = None,
    out: ArrayLike = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> ndarray:
    with (call := Reduction("nanmin", a, axis, out, keepdims, where, initial)):
        return call.deliver(call.total(ops.FMIN, working_dtype(call.array, None, out), initial))


def nanmax(
    a: ArrayLike,
    axis: Axis = None,
    out: ArrayLike = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> ndarray:
    with (call := Reduction("nanmax", a, axis, out, keepdims, where, initial)):
        return call.deliver(call.total(ops.FMAX, working_dtype(call.array, None, out), initial))


def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> ndarray:
    with (call := Reduction("nanmean", a, axis, out, keepdims, where)):
        return mean_of(_without_nans(call), dtype)


def nanvar(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike = None,
    correction: float | None = None,
) -> ndarray:
    with (call := Reduction("nanvar", a, axis, out, keepdims, where, mean)):
        lost = degrees_lost(ddof, correction)
        return spread_of(_without_nans(call), False, dtype, lost, mean)


def nanstd(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike = None,
    correction: float | None = None,
) -> ndarray:
    with (call := Reduction("nanstd", a, axis, out, keepdims, where, mean)):
        lost = degrees_lost(ddof, correction)
        return spread_of(_without_nans(call), True, dtype, lost, mean)


def nanargmin(
    a: ArrayLike, axis: int | None = None, out: ArrayLike = None, *, keepdims: bool = False
) -> ndarray:
    """This waits for the device, to refuse a line of nothing but NaNs."""
    with (call := Reduction("nanargmin", a, axis, out, keepdims)):
        return _place_of(call, ops.MINIMUM, axis, math.inf)


def nanargmax(
    a: ArrayLike, axis: int | None = None, out: ArrayLike = None, *, keepdims: bool = False
) -> ndarray:
    """This waits for the device, to refuse a line of nothing but NaNs."""
    with (call := Reduction("nanargmax", a, axis, out, keepdims)):
        return _place_of(call, ops.MAXIMUM, axis, -math.inf)


def _place_of(call: Reduction, extreme: Operation, axis: int | None, worst: float) -> ndarray:
    array = call.array
    if array.dtype.kind in "fc" and array.size:
        is_empty = call.total(ops.LOGICAL_AND, BOOL, of=isnan(array))
        if unlikely(any(is_empty) if is_empty.ndim else is_empty):
            raise ValueError(f"All-NaN slice encountered in {call.name}")
    return place_of(call, extreme, axis, _replaced(array, worst))


def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: ArrayLike = None
) -> ndarray:
    return cumsum(_replaced(input_array(a, out), 0), axis, dtype, out)


def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: ArrayLike = None
) -> ndarray:
    return cumprod(_replaced(input_array(a, out), 1), axis, dtype, out)
