"""Python's buffer protocol, served from a read-only download."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING

from xarrgpu._array.builtin_callers import callee, calls, package_called
from xarrgpu._array.host_exchange import to_numpy
from xarrgpu._callers import is_users, package_of

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# `inspect.BufferFlags`, which Python 3.11 lacks.
_WRITABLE, _FULL_READ_ONLY = 0x1, 0x11C
_WANTING_A_BUFFER = ("memoryview", "bytearray", "PickleBuffer")
# These take device memory, but would prefer a buffer.
_DEVICE_LIBRARIES = ("cupy", "jax", "jaxlib", "numba", "pyopencl", "torch", "xarrgpu")

# The latest request, if it was for a writeable buffer.
_refused: ContextVar[object] = ContextVar("xarrgpu_refused_buffer", default=None)


def to_buffer(x: ndarray, flags: int, /) -> memoryview:
    caller = sys._getframe().f_back
    request = id(x), id(caller), caller and caller.f_lasti
    is_retry = _refused.get() == request
    _refused.set(request if flags & _WRITABLE else None)
    if flags & _WRITABLE:
        raise BufferError(
            f"an xarrgpu array on {x.device} has only a read-only buffer: "
            "write to a NumPy array, and assign that to it"
        )
    # `torch.asarray` asks again without the flag, and would read the bytes as float32.
    if caller and not (_is_served(caller, flags) and (not is_retry or calls(caller, "frombuffer"))):
        raise TypeError(
            f"an xarrgpu array on {x.device} gives this caller no buffer: "
            "use DLPack, x.data or xarrgpu.asnumpy(x)"
        )
    return data(x)


def data(x: ndarray, /) -> memoryview:
    """A read-only buffer with a copy of the values."""
    return to_numpy(x).data.toreadonly()


def _is_served(caller: FrameType, flags: int) -> bool:
    """NumPy asks as `memoryview` does, but must go on to `__array__`, which hears of `copy=`."""
    if package_of(caller) in _DEVICE_LIBRARIES:
        return False
    if flags == _FULL_READ_ONLY and calls(caller, *_WANTING_A_BUFFER):
        return True
    if not is_users(caller):
        return flags != _FULL_READ_ONLY
    if package_called(caller)[0] in _DEVICE_LIBRARIES or callee(caller)[0] in _DEVICE_LIBRARIES:
        return False
    if flags != _FULL_READ_ONLY:
        return True
    # `memoryview` may be in a variable, or have been given to `map`.
    code, (first, *attributes) = caller.f_code, callee(caller)
    is_variable = first in (*code.co_varnames, *code.co_freevars)
    return not (attributes or first.endswith("array")) and (
        is_variable or "memoryview" in code.co_names
    )
