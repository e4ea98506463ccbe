"""Questions about types and shapes, answered without the arrays' values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from xarrgpu._dtypes import DType
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions.operands import ArrayLike, holds_arrays, own, runtime_of
from xarrgpu._functions.round_trip import downloaded, mapped
from xarrgpu._functions.shapes import is_fortran

__all__ = [
    "can_cast",
    "common_type",
    "finfo",
    "iinfo",
    "iscomplexobj",
    "isfortran",
    "isrealobj",
    "isscalar",
    "min_scalar_type",
    "ndim",
    "result_type",
    "shape",
    "size",
]


_STANDARD_LIMITS = ("eps", "max", "min", "smallest_normal")


def _blank(given: Any) -> Any:
    """Put a host array with the same shape and type, but no memory, in place of a device array."""
    if holds_arrays(given):
        return mapped(given, _blank)
    array = own(given)
    if not isinstance(array, Tensor._public):
        return given
    zero = array.dtype.type(0)
    return zero if array._layout is SCALAR else np.broadcast_to(zero, array.shape)


def _outline(given: Any) -> tuple[int, ...]:
    """Return the shape of anything, without building an array from a list of them."""
    if not holds_arrays(given):
        return tuple(np.shape(_blank(given)))
    shapes = set(map(_outline, given))
    if len(shapes) > 1:
        raise ValueError(f"the list is inhomogeneous: its items have the shapes {sorted(shapes)}")
    return (len(given), *shapes.pop())


def shape(a: ArrayLike) -> tuple[int, ...]:
    return a._layout.shape if isinstance(a, Tensor) else _outline(a)


def ndim(a: ArrayLike) -> int:
    return len(a._layout.shape if isinstance(a, Tensor) else _outline(a))


def size(a: ArrayLike, axis: Any = None) -> int:
    """Return the number of elements, in all or along the given axes."""
    if axis is None and isinstance(a, Tensor):
        return a._layout.size
    extents = shape(a)
    axes = range(len(extents)) if axis is None else normalize_axis_tuple(axis, len(extents))
    return math.prod(extents[k] for k in axes)


def isscalar(element: Any) -> bool:
    """Tell whether this is a scalar, as the results are that NumPy gives as scalars."""
    return element._layout is SCALAR if isinstance(element, Tensor) else np.isscalar(element)


def iscomplexobj(x: ArrayLike) -> bool:
    if isinstance(x, Tensor):
        return x.dtype.kind == "c"
    return any(map(iscomplexobj, x)) if holds_arrays(x) else np.iscomplexobj(_blank(x))


def isrealobj(x: ArrayLike) -> bool:
    return not iscomplexobj(x)


def isfortran(a: ArrayLike) -> bool:
    """Tell whether the array is contiguous in Fortran's order, and not in C's."""
    return (
        is_fortran(a._layout)
        if isinstance(a, Tensor)
        else bool(a.flags.f_contiguous and not a.flags.c_contiguous)
    )


def common_type(*arrays: ArrayLike) -> Any:
    """Return the floating-point scalar type that holds the values of all the arrays."""
    return _on_their_device(np.dtype(np.common_type(*map(_blank, arrays))), arrays).type


def min_scalar_type(a: ArrayLike, /) -> DType:
    """Return the type of an array, or the smallest that holds a 0-d one, which waits for it."""
    return np.min_scalar_type(_blank(a) if ndim(a) else downloaded(a))


def _on_their_device(dtype: DType, operands: Sequence[Any]) -> DType:
    for array in map(own, operands):
        if isinstance(array, Tensor):
            runtime = array._runtime
            return runtime.working(dtype) if runtime.narrows else dtype
    return dtype


def _type_of(given: Any) -> Any:
    """Return the dtype of an array, and anything else as it is."""
    return given.dtype if isinstance(own(given), (Tensor, np.ndarray)) else given


class finfo:
    """NumPy's limits of a floating-point type or array.

    The Array API standard's test suite demands Python floats for the four that are declared here.
    """

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    def __init__(self, dtype: Any) -> None:
        self._limits = np.finfo(_type_of(dtype))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._limits, name)
        is_standard = isinstance(value, np.float32) and name in _STANDARD_LIMITS
        return float(value) if is_standard else value

    def __repr__(self) -> str:
        return repr(self._limits)

    def __str__(self) -> str:
        return str(self._limits)


def iinfo(int_type: Any) -> np.iinfo[Any]:
    """Return the limits of an integer type or array."""
    return np.iinfo(_type_of(int_type))


def can_cast(from_: Any, to: DTypeLike, casting: Any = "safe") -> bool:
    """Tell whether a cast obeys the rule `casting`. An array needs its device to have the type."""
    allowed, array = np.can_cast(_type_of(from_), to, casting), own(from_)
    if allowed and isinstance(array, Tensor) and to is not float and to is not complex:
        return runtime_of((array,)).working(np.dtype(to)) == np.dtype(to)
    return allowed


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the type that promotion gives; for arrays, the one that it gives on their device."""
    return _on_their_device(np.result_type(*map(_type_of, arrays_and_dtypes)), arrays_and_dtypes)
