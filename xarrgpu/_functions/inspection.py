"""Questions about types and shapes. None of them needs an array's values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import DType
from xarrgpu._functions.operands import own, runtime_of
from xarrgpu._tensor.tensor import Tensor

__all__ = ["can_cast", "finfo", "iinfo", "isdtype", "result_type"]

isdtype = np.isdtype


def _type_of(given: Any) -> Any:
    """Return the dtype of an array, and anything else as it is."""
    return given.dtype if isinstance(own(given), (Tensor, np.ndarray)) else given


class finfo:
    """NumPy's limits of a floating-point type or array, as Python floats where those hold them."""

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
        return float(value) if isinstance(value, (np.float16, np.float32)) else value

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
        return runtime_of((array,)).implicit(np.dtype(to)) == np.dtype(to)
    return allowed


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the type that promotion gives; for arrays, the one that it gives on their device."""
    found: DType = np.result_type(*map(_type_of, arrays_and_dtypes))
    arrays = [array for array in map(own, arrays_and_dtypes) if isinstance(array, Tensor)]
    return runtime_of(arrays[:1]).implicit(found) if arrays else found
