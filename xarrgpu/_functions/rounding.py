"""Rounding to decimal places."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import FLOAT64, INT64, UINT64, DType
from xarrgpu._engine.calls import one_call
from xarrgpu._functions import elementwise as ew
from xarrgpu._functions.application import check_output_dtype
from xarrgpu._functions.operands import ArrayLike, input_array
from xarrgpu._functions.outputs import as_output, deliver, widest_for

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["around", "fix", "round"]

# Ten to this power is infinite as a float64.
_OVERFLOWING_DIGITS = 309


def round(a: ArrayLike, decimals: int = 0, out: ArrayLike = None) -> ndarray:
    """Round to `decimals` places, halves to even. Negative places are left of the point."""
    array = input_array(a, out)
    runtime = array._runtime
    dtype = widest_for(out, array.dtype, runtime)
    if out is not None and array.dtype.kind in "iu" and operator.index(decimals) < 0:
        # NumPy scales integers in `out`, as floats.
        check_output_dtype(FLOAT64, as_output(out, "round").dtype, "round")
    with one_call(runtime):
        return deliver(_rounded(array, operator.index(decimals), dtype), out, "round")


around = round


def _rounded(array: ndarray, decimals: int, dtype: DType) -> ndarray:
    """As in NumPy, the array is scaled in its own type, and scaled back in `dtype`."""
    kind, runtime = array.dtype.kind, array._runtime
    if kind in "iu" and decimals >= 0:
        return ew.positive(array)
    if decimals == 0:
        return ew.rint(array)
    if kind == "b":
        raise TypeError(f"booleans cannot be rounded to {decimals} decimals: cast them first")
    if kind == "c":
        return ew.from_parts(
            *(_rounded(part, decimals, part.dtype) for part in ew.complex_parts(array))
        )
    if kind in "iu" and runtime.working(FLOAT64) != FLOAT64:
        return _rounded_exactly(array, 10 ** min(-decimals, _OVERFLOWING_DIGITS), dtype)
    # Beyond 1e22, these products round as NumPy's factor does, and `10.0 ** n` does not.
    factor = math.prod([10.0] * min(abs(decimals), _OVERFLOWING_DIGITS))
    whole = ew.rint(array * factor if decimals > 0 else array / factor)
    whole = ew.astype(whole, dtype if dtype.kind in "fc" else whole.dtype, copy=False)
    return ew.astype(whole / factor if decimals > 0 else whole * factor, dtype, copy=False)


def _rounded_exactly(array: ndarray, unit: int, dtype: DType) -> ndarray:
    """Round integers to a multiple of the even `unit`, where only float32 could stand in."""
    wide = UINT64 if array.dtype.kind == "u" else INT64
    if unit > np.iinfo(wide).max:
        return array * 0
    units, rest = divmod(ew.astype(array, wide), unit)
    return ew.astype((units + (rest + (units & 1) > unit // 2)) * unit, dtype)


def fix(x: ArrayLike, out: ArrayLike = None) -> ndarray:
    """Round towards zero."""
    return ew.trunc(x, out=out)
