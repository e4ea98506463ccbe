"""Rounding, comparing whole arrays, and tests for infinities and imaginary parts."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import BOOL, FLOAT64, INT64, UINT64
from xarrgpu._functions import elementwise as ew
from xarrgpu._functions import inspection, reductions
from xarrgpu._functions.application import constant
from xarrgpu._functions.axes import input_array
from xarrgpu._functions.manipulation import as_arrays, real
from xarrgpu._functions.operands import ArrayLike, as_array, normalise, own
from xarrgpu._functions.outputs import deliver
from xarrgpu._kernels.geometry import Shape
from xarrgpu._tensor.deferral import copy_as, one_call
from xarrgpu._tensor.layout import SCALAR, broadcast_shape, broadcasts_to, result_layout
from xarrgpu._tensor.tensor import Tensor

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "allclose",
    "around",
    "array_equal",
    "array_equiv",
    "fix",
    "isclose",
    "iscomplex",
    "isneginf",
    "isposinf",
    "isreal",
    "nan_to_num",
    "real_if_close",
    "round",
]

# Ten to this power is infinite as a float64.
_OVERFLOWING_DIGITS = 309


def round(a: ArrayLike, decimals: int = 0, out: ArrayLike = None) -> ndarray:
    """Round to `decimals` places, halves to even. Negative places are left of the point."""
    array = input_array(a, out)
    with one_call(array._value[0].runtime):
        return deliver(_rounded(array, operator.index(decimals)), out, "round")


around = round


def _rounded(array: ndarray, decimals: int) -> ndarray:
    kind, runtime = array.dtype.kind, array._value[0].runtime
    if kind in "iu" and decimals >= 0:
        return ew.positive(array)
    if decimals == 0:
        return ew.rint(array)
    if kind == "b":
        raise TypeError(f"booleans cannot be rounded to {decimals} decimals: cast them first")
    if kind == "c":
        return ew.from_parts(*(_rounded(part, decimals) for part in ew.complex_parts(array)))
    if kind in "iu" and runtime.implicit(FLOAT64) != FLOAT64:
        return _rounded_exactly(array, 10 ** min(-decimals, _OVERFLOWING_DIGITS))
    # Beyond 1e22, these products round as NumPy's factor does, and `10.0 ** n` does not.
    factor = math.prod([10.0] * min(abs(decimals), _OVERFLOWING_DIGITS))
    if decimals > 0:
        return ew.rint(array * factor) / factor
    return ew.astype(ew.rint(array / factor) * factor, array.dtype, copy=False)


def _rounded_exactly(array: ndarray, unit: int) -> ndarray:
    """Round integers to a multiple of the even `unit`, where only float32 could stand in."""
    wide = UINT64 if array.dtype.kind == "u" else INT64
    if unit > np.iinfo(wide).max:
        return array * 0
    units, rest = divmod(ew.astype(array, wide), unit)
    return ew.astype((units + (rest + (units & 1) > unit // 2)) * unit, array.dtype)


def fix(x: ArrayLike, out: ArrayLike = None) -> ndarray:
    """Round towards zero."""
    return ew.trunc(x, out=out)


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> ndarray:
    """Tell where `a` equals `b`, or is within `atol + rtol * abs(b)` of a finite `b`."""
    runtime, (value, given, rtol, atol) = normalise(a, b, rtol, atol)
    with one_call(runtime), runtime.device, np.errstate(all="ignore"):
        reference = _inexact(given)
        near = ew.abs(ew.subtract(value, reference)) <= atol + rtol * abs(reference)
        result: ndarray = (near & ew.isfinite(reference)) | ew.equal(value, reference)
        return result | (ew.isnan(value) & ew.isnan(reference)) if equal_nan else result


def _inexact(operand: Any) -> Any:
    """Make an integer a float, so that neither a difference nor a magnitude wraps round."""
    if isinstance(operand, Tensor):
        return ew.as_inexact(operand)
    return operand if np.iscomplexobj(operand) else operand * 1.0


def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> bool:
    """Tell whether `isclose` holds everywhere. This waits for the device."""
    return bool(reductions.all(isclose(a, b, rtol, atol, equal_nan)))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Tell whether the shapes and all the elements are equal. This waits for the device."""
    shape = _shape_of(a1)
    return shape is not None and shape == _shape_of(a2) and _all_equal(a1, a2, equal_nan)


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Tell whether the arrays broadcast together and are then equal. This waits for the device."""
    first, second = _shape_of(a1), _shape_of(a2)
    if first is None or second is None:
        return False
    try:
        broadcast_shape(first, second)
    except ValueError:
        return False
    return _all_equal(a1, a2, equal_nan=False)


def _shape_of(operand: ArrayLike) -> Shape | None:
    """Return None for a ragged sequence."""
    try:
        return inspection.shape(operand)
    except ValueError:
        return None


def _all_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool) -> bool:
    first, second = as_arrays(a1, a2)
    same = first == second
    return bool(reductions.all(same | (ew.isnan(first) & ew.isnan(second)) if equal_nan else same))


def nan_to_num(
    x: ArrayLike,
    copy: bool | None = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike = None,
    neginf: ArrayLike = None,
) -> ndarray:
    """Replace NaN and the infinities, by default with zero and the extreme finite numbers."""
    array = input_array(x, nan, posinf, neginf)
    in_place = not copy and isinstance(own(x), (Tensor, np.ndarray)) and array._layout is not SCALAR
    if array.dtype.kind not in "fc":
        return x if in_place else copy_as(array, result_layout(array._layout))
    limits = np.finfo(array.dtype)
    fills = (
        nan,
        limits.max if posinf is None else posinf,
        limits.min if neginf is None else neginf,
    )
    with one_call(array._value[0].runtime):
        return deliver(_made_finite(array, fills), x if in_place else None, "nan_to_num")


def _made_finite(array: ndarray, fills: tuple[ArrayLike, ...]) -> ndarray:
    if array.dtype.kind == "c":
        return ew.from_parts(*(_made_finite(part, fills) for part in ew.complex_parts(array)))
    result = array
    for found, fill in zip(
        (ew.isnan(array), array == np.inf, array == -np.inf), fills, strict=True
    ):
        result = ew.where(found, fill, result)
    if result.dtype.kind == "c":
        raise TypeError("nan_to_num takes real replacements, which serve both parts of a complex")
    if not broadcasts_to(result.shape, array.shape):
        raise ValueError(f"replacements of shape {result.shape} do not fit shape {array.shape}")
    return copy_as(result, result_layout(array._layout), array.dtype)


def isposinf(x: ArrayLike, out: ArrayLike = None) -> ndarray:
    return _is_infinity(x, np.inf, out)


def isneginf(x: ArrayLike, out: ArrayLike = None) -> ndarray:
    return _is_infinity(x, -np.inf, out)


def _is_infinity(x: ArrayLike, infinity: float, out: ArrayLike) -> ndarray:
    array = input_array(x, out)
    if array.dtype.kind == "c":
        raise TypeError(f"an infinity of {array.dtype} has no one sign: test a part, or use isinf")
    return ew.equal(array, infinity, out=out)


def iscomplex(x: ArrayLike) -> ndarray:
    """Tell where the imaginary part is not zero."""
    array = as_array(x)
    if array.dtype.kind == "c":
        return ew.complex_parts(array)[1] != 0
    return constant(array._value[0].runtime, False, BOOL, result_layout(array._layout))


def isreal(x: ArrayLike) -> ndarray:
    """Tell where the imaginary part is zero."""
    return ~iscomplex(x)


def real_if_close(a: ArrayLike, tol: float = 100) -> ndarray:
    """Return the real part if every imaginary part is below `tol`. This waits for the device.

    A tolerance above one counts machine epsilons.
    """
    array = as_array(a)
    if array.dtype.kind != "c":
        return array
    limit = tol * np.finfo(array.dtype).eps if tol > 1 else tol
    return real(array) if reductions.all(abs(ew.complex_parts(array)[1]) < limit) else array
