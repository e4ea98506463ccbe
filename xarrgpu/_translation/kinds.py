"""The types of numbers: NumPy's, and Python's own, which adapt to the other operand."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xarrgpu._dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT32,
    INT64,
    SINGLE_PRECISION,
    UINT64,
    DType,
    canonical,
)

_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
# Where some integer type ends. A Python integer is typed by the two that it lies between.
_CUTS = (
    -(2**63),
    -(2**31),
    -(2**15),
    -128,
    0,
    1,
    128,
    256,
    2**15,
    2**16,
    2**31,
    2**32,
    2**63,
    2**64,
)
_INTEGERS = tuple(np.dtype(code) for code in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])


class Kind(NamedTuple):
    # Of a Python number: bool, int64, float64 or complex128, however it is held.
    dtype: DType
    is_python: bool
    # The bounds of an integer or a bool. They decide its width, and which checks it needs.
    low: int = 0
    high: int = 0

    @property
    def is_whole(self) -> bool:
        return self.dtype.kind in "biu"

    @property
    def is_python_int(self) -> bool:
        return self.is_python and self.dtype.kind == "i"

    @property
    def for_numpy(self) -> Any:
        """What stands for it in NumPy's type rules."""
        is_weak = self.is_python and self.dtype.kind != "b"
        return _PYTHON_TYPES[self.dtype.kind] if is_weak else self.dtype

    @property
    def default_dtype(self) -> DType:
        """The type that it has in an array."""
        return UINT64 if self.is_python_int and self.high >= 2**63 else self.dtype

    @property
    def storage(self) -> DType:
        return (holding(self.low, self.high) or INT64) if self.is_python_int else self.dtype

    def fits(self, dtype: DType) -> bool:
        limits = of_dtype(dtype)
        return limits.low <= self.low and self.high <= limits.high

    def __str__(self) -> str:
        return _PYTHON_TYPES[self.dtype.kind].__name__ if self.is_python else self.dtype.name


@cache
def of_dtype(dtype: DType) -> Kind:
    if dtype.kind in "iu":
        return Kind(dtype, False, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return Kind(dtype, False, 0, int(dtype == BOOL))


PYTHON_BOOL = Kind(BOOL, True, 0, 1)
PYTHON_INT = Kind(INT64, True, -(2**63), 2**63 - 1)
PYTHON_FLOAT = Kind(FLOAT64, True)
PYTHON_COMPLEX = Kind(COMPLEX128, True)


def python_int(low: int, high: int) -> Kind:
    """Beyond 64 bits, it wraps around."""
    return Kind(INT64, True, low, high) if holding(low, high) else PYTHON_INT


def as_python(kind: Kind) -> Kind:
    if kind.dtype.kind in "iu":
        return python_int(kind.low, kind.high)
    return {"b": PYTHON_BOOL, "f": PYTHON_FLOAT, "c": PYTHON_COMPLEX}[kind.dtype.kind]


def of_constant(value: Any) -> Kind:
    if isinstance(value, np.generic):
        kind = of_dtype(canonical(value.dtype))
    else:
        kind = as_python(of_dtype(INT64 if type(value) is int else np.dtype(type(value))))
    return kind._replace(low=int(value), high=int(value)) if kind.is_whole else kind


def of_argument(value: Any) -> Kind:
    """Like `of_constant`, but the same for many values, so that they share a translation."""
    if isinstance(value, np.generic):
        return of_dtype(canonical(value.dtype))
    if type(value) is not int:
        return as_python(of_constant(value))
    if not _CUTS[0] <= value < _CUTS[-1]:
        raise OverflowError(
            f"an integer of {value.bit_length()} bits does not fit a kernel's 64 bits"
        )
    above = next(k for k, cut in enumerate(_CUTS) if value < cut)
    return python_int(_CUTS[above - 1], _CUTS[above] - 1)


def held(dtype: DType, has_float64: bool) -> DType:
    """Return the type that a device computes in."""
    return dtype if has_float64 else SINGLE_PRECISION.get(dtype, dtype)


def holding(low: int, high: int, choices: Sequence[DType] = (INT32, INT64, UINT64)) -> DType | None:
    for dtype in choices:
        limits = of_dtype(dtype)
        if limits.low <= low and high <= limits.high:
            return dtype
    return None


def common(kinds: Sequence[Kind]) -> Kind | None:
    """Return the type of a value that is one of these, unless integers would lose digits."""
    strong = [kind.dtype for kind in kinds if not kind.is_python]
    samples = [_PYTHON_TYPES[kind.dtype.kind]() for kind in kinds if kind.is_python]
    dtype = canonical(np.result_type(*strong, *samples))
    if not all(kind.is_whole for kind in kinds):
        return of_dtype(dtype) if strong else as_python(of_dtype(dtype))
    low, high = min(kind.low for kind in kinds), max(kind.high for kind in kinds)
    if dtype == BOOL:
        return of_dtype(BOOL) if strong else PYTHON_BOOL
    if not strong:
        return python_int(low, high)
    fitting = [each for each in _INTEGERS if np.can_cast(dtype, each)]
    found = holding(low, high, fitting)
    # A Python integer that may have wrapped around is taken to fit, as in arithmetic.
    if found is None and dtype == UINT64 and PYTHON_INT in kinds:
        found = dtype
    return None if found is None else of_dtype(found)


def widened(kind: Kind, before: Kind) -> Kind:
    """Move a bound that a loop has moved to the next end of a type, so that the search ends."""
    if not (kind.is_python_int and before.is_python_int):
        return kind
    low, high = before.low, before.high
    if kind.low < low:
        low = next((end for end in (0, -(2**31)) if end <= kind.low), PYTHON_INT.low)
    if kind.high > high:
        high = next((end - 1 for end in (2**31, 2**63) if kind.high < end), 2**64 - 1)
    return python_int(low, high)
