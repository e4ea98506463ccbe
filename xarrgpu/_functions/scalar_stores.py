"""Stores a scalar result in an integer array, refusing the values that NumPy refuses.

NumPy checks a scalar that is assigned by a basic index, or that is an item of a list, if the type
is signed. It casts everything else: 0-d arrays, and scalars assigned by index arrays or masks.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from xarrgpu._dtypes import COMPLEX64, FLOAT64, INT64, UINT64, DType, real_part
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.checking import checked_later
from xarrgpu._engine.intervals import interval_of
from xarrgpu._engine.known import values_of
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.memory import evaluate_one
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.writing import assign_where
from xarrgpu._functions.application import apply, warn_if_imaginary_is_lost
from xarrgpu._functions.operands import ArrayLike, own, runtime_of
from xarrgpu._kernels import operations as ops

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def may_not_fit(value: ArrayLike, dtype: DType) -> TypeGuard[ndarray]:
    """Tell whether `value` is a scalar on a device that storing as `dtype` has to check."""
    if dtype.kind != "i" or not _is_device_scalar(value) or np.can_cast(value.dtype, dtype):
        return False
    limits = np.iinfo(dtype)
    if (known := values_of(value)) is not None:
        return not limits.min - 1 < known.real.item() < limits.max + 1
    low, high = interval_of(value)
    return low < limits.min or high > limits.max


def checked(scalar: ndarray, dtype: DType) -> ndarray:
    """Return the real part of `scalar`. If `dtype` cannot hold it, a later wait raises."""
    warn_if_imaginary_is_lost(scalar.dtype, dtype)
    wide = _word_dtype(scalar.dtype)
    return checked_later(scalar.real.astype(wide), partial(_refusal, wide, dtype)).real


def store_checked(target: ndarray, scalar: ndarray) -> None:
    """Fill `target` if it can hold `scalar`. Otherwise write nothing, and raise at a later wait."""
    with one_call(runtime_of((target, scalar))):
        value = checked(scalar, target.dtype)
        # The bounds are powers of two, which every float holds exactly.
        whole, bound = apply(ops.TRUNC, value), 1 << 8 * target.itemsize - 1
        # Only an array that had its values before can be used again after the error.
        evaluate_one(target)
        assign_where(target, (whole >= -bound) & (whole < bound), value)


def as_element(value: ArrayLike, dtype: DType) -> ArrayLike:
    """Return a scalar, on the host or a device, once it is checked as an element of `dtype`."""
    if isinstance(value, np.generic) and dtype.kind == "i":
        return np.array([value], dtype)[0]
    return checked(value, dtype) if may_not_fit(value, dtype) else value


def unchecked(value: ArrayLike) -> ArrayLike:
    """Return a scalar as a 0-d array, which an assignment casts, and anything else as it is."""
    is_scalar = isinstance(value, np.generic) or _is_device_scalar(own(value))
    return own(value)[...] if is_scalar else value


def _is_device_scalar(value: ArrayLike) -> bool:
    return isinstance(value, Tensor) and value._layout is SCALAR


def _word_dtype(dtype: DType) -> DType:
    """Return a type of 8 bytes that holds the real part, and that every device with `dtype` has."""
    if dtype.kind in "iu":
        return INT64 if dtype.kind == "i" else UINT64
    return FLOAT64 if real_part(dtype) == FLOAT64 else COMPLEX64


def _refusal(source: DType, target: DType, bits: int) -> Exception | None:
    value, limits = np.uint64(bits).view(source).real.item(), np.iinfo(target)
    if limits.min - 1 < value < limits.max + 1:
        return None
    error = (OverflowError if value == value else ValueError)(
        f"cannot store the scalar {value} in an array of {target}: "
        "use a type that holds it, or cast it with astype"
    )
    error.add_note("The scalar was on the device, so this is raised after that assignment.")
    return error
