"""Finds and replaces special values: NaNs, infinities and imaginary parts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import BOOL
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import SCALAR, broadcasts_to, result_layout
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions import elementwise as ew
from xarrgpu._functions import reductions
from xarrgpu._functions.application import constant
from xarrgpu._functions.manipulation import real
from xarrgpu._functions.operands import ArrayLike, as_array, input_array, own
from xarrgpu._functions.outputs import deliver

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["iscomplex", "isneginf", "isposinf", "isreal", "nan_to_num", "real_if_close"]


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
    with one_call(array._runtime):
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
    return constant(array._runtime, False, BOOL, result_layout(array._layout))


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
    return real(array) if _is_nearly_real(array, tol) else array


@memoised
def _is_nearly_real(array: ndarray, tol: float) -> ndarray:
    limit = tol * np.finfo(array.dtype).eps if tol > 1 else tol
    return reductions.all(abs(ew.complex_parts(array)[1]) < limit)
