"""The element types that arrays can hold."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xarrgpu._errors import HostOnlyError

DType: TypeAlias = np.dtype[Any]
HostArray: TypeAlias = NDArray[Any]

MAX_RANK = 32

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

SUPPORTED: tuple[DType, ...] = tuple(
    np.dtype(code)
    for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
)
SINGLE_PRECISION: dict[DType, DType] = {FLOAT64: FLOAT32, COMPLEX128: COMPLEX64}
DOUBLE_PRECISION: dict[DType, DType] = {FLOAT32: FLOAT64, COMPLEX64: COMPLEX128}

_CANONICAL = {dtype: dtype for dtype in SUPPORTED}

_ANY_NUMBERS = "use bool, an integer type, float16, float32, float64, complex64 or complex128"
_STRINGS = (
    "keep strings in NumPy, and upload numbers parsed from them, or the codes that "
    "numpy.unique(data, return_inverse=True) gives"
)
_ADVICE = {
    "U": _STRINGS,
    "T": _STRINGS,
    "S": f"for raw bytes use frombuffer; otherwise {_STRINGS}",
    "O": "Python objects must become numbers first, as with numpy.asarray(data, dtype=float)",
    "M": "upload datetimes as counts of their unit, with data.astype('int64')",
    "m": "upload time differences as counts of their unit, with data.astype('int64')",
    "V": "upload each field of a record array by itself, as data['name']",
}


def is_supported(dtype: DType) -> bool:
    return dtype in _CANONICAL


def has_numbers(dtype: DType) -> bool:
    """Tell whether an array can hold this type, in either byte order."""
    return dtype.kind in "biufc" and is_supported(dtype.newbyteorder("="))


def canonical(dtype: DTypeLike | None) -> DType:
    """Return `dtype` in native byte order, or raise HostOnlyError if no array can hold it."""
    given = np.dtype(dtype)
    found = _CANONICAL.get(given if given.isnative else given.newbyteorder("="))
    if found is None:
        raise HostOnlyError(refusal(given))
    return found


def refusal(dtype: DType) -> str:
    """Say what to do with data of a type that no array can hold."""
    return f"dtype {dtype} is {HostOnlyError.MARK}: {_ADVICE.get(dtype.kind, _ANY_NUMBERS)}"


def real_part(dtype: DType) -> DType:
    """Return the type of each half of a complex type, and any other type as it is."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
