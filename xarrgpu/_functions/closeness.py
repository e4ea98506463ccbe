"""Tells whether arrays are equal, or close."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._engine.calls import one_call
from xarrgpu._engine.layout import broadcast_shape
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions import elementwise as ew
from xarrgpu._functions import inspection, reductions
from xarrgpu._functions.operands import ArrayLike, as_arrays, normalise
from xarrgpu._functions.precision import on_host_without_float64
from xarrgpu._kernels.geometry import Shape
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["allclose", "array_equal", "array_equiv", "isclose"]


@on_host_without_float64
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
    return bool(_all_close(a, b, rtol, atol, equal_nan))


@memoised
def _all_close(*args: ArrayLike) -> ndarray:
    return reductions.all(isclose(*args))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Tell whether the shapes and all the elements are equal. This waits for the device."""
    shape = _shape_of(a1)
    return shape is not None and shape == _shape_of(a2) and bool(_all_equal(a1, a2, equal_nan))


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Tell whether the arrays broadcast together and are then equal. This waits for the device."""
    first, second = _shape_of(a1), _shape_of(a2)
    if first is None or second is None:
        return False
    try:
        broadcast_shape(first, second)
    except synchronous(ValueError):
        return False
    return bool(_all_equal(a1, a2, False))


def _shape_of(operand: ArrayLike) -> Shape | None:
    """Return None for a ragged sequence."""
    try:
        return inspection.shape(operand)
    except synchronous(ValueError):
        return None


@memoised
@on_host_without_float64
def _all_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool) -> ndarray:
    first, second = as_arrays(a1, a2)
    same = first == second
    return reductions.all(same | (ew.isnan(first) & ew.isnan(second)) if equal_nan else same)
