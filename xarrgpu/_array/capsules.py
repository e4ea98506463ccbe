"""The fields of a DLPack capsule, by which we amend those that NumPy and CuPy make."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from xarrgpu._dtypes import DType

READ_ONLY = 1
IS_COPIED = 2

_VERSIONED = b"dltensor_versioned"

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DeviceType(IntEnum):
    CPU = 1
    CUDA = 2
    CUDA_HOST = 3
    OPENCL = 4
    CUDA_MANAGED = 13


class Description(ctypes.Structure):
    """`DLTensor`, with which an unversioned capsule begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("description", Description),
    )


def contents(capsule: object) -> Any:
    """Return the structure in an unused capsule. It is valid while the capsule lives."""
    name = _name_of(capsule)
    structure = Versioned if name == _VERSIONED else Description
    return structure.from_address(_pointer_of(capsule, name))


def add_flags(capsule: object, flags: int) -> None:
    if isinstance(found := contents(capsule), Versioned):
        found.flags |= flags


class _Carrier(np.ndarray[Any, Any]):
    owner: object


def describing(
    owner: object,
    handle: int,
    offset: int,
    device: tuple[int, int],
    dtype: DType,
    shape: Sequence[int],
    strides: Sequence[int],
    max_version: Any,
) -> object:
    """Return a capsule for memory that `owner` keeps alive. `strides` count elements.

    A deleter must be safe on any thread, during an exception and at exit, and a ctypes callback
    is not. So NumPy makes the capsule, for a host array of one repeated element that holds the
    owner, and the description is then overwritten.
    """
    carrier = _Carrier(shape, dtype, bytearray(dtype.itemsize), strides=[0] * len(shape))
    carrier.owner = owner
    capsule = carrier.__dlpack__(max_version=max_version)
    found = contents(capsule)
    description = found.description if isinstance(found, Versioned) else found
    description.data, description.byte_offset = handle, offset
    description.device_type, description.device_id = device
    # NumPy may leave the strides out where there is at most one element.
    if description.strides:
        for axis, stride in enumerate(strides):
            description.strides[axis] = stride
    return capsule
