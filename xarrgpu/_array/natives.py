"""Finds the native subclass for an array, without importing a library that is not in use."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._array.flat import flatiter
from xarrgpu._backends import REMEDIES
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.native_base import NativeArray
    from xarrgpu._array.ndarray import ndarray

CLASS_NAMES = {"cuda": "CudaArray", "opencl": "OpenCLArray", "cpu": "CpuArray"}

# Where each backend's arrays are defined. A plain NumPy array is host data, so it is not here.
_ARRAY_TYPES = {
    "cuda": ("cupy", "ndarray"),
    "opencl": ("pyopencl.array", "Array"),
    "cpu": ("xarrgpu._array.cpu_array", "CpuArray"),
}


def native_class(backend: str) -> type[NativeArray]:
    try:
        module = importlib.import_module(f"xarrgpu._array.{backend}_array")
    except ImportError as error:
        error.add_note(f"xarrgpu.{CLASS_NAMES[backend]} needs it. {REMEDIES[backend]}")
        raise
    found: type[NativeArray] = getattr(module, CLASS_NAMES[backend])
    return found


def to_native(x: ndarray, /) -> Any:
    """Return a `CudaArray`, `OpenCLArray` or `CpuArray` on the same memory.

    From now on, work on this memory is launched at once instead of being deferred.
    """
    return native_class(x.backend)._of(x)


def backend_of(kind: type) -> str | None:
    """Return the backend whose own arrays are of this type, if there is one."""
    for backend, (module, name) in _ARRAY_TYPES.items():
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return backend
    return None


def from_native(candidate: Any) -> Any:
    if isinstance(candidate, flatiter):
        return candidate._as_operand()
    backend = backend_of(type(candidate))
    return candidate if backend is None else native_class(backend)._portable(candidate)


def from_host_memory(data: Any, runtime: Runtime) -> ndarray:
    cpu_array = native_class("cpu")
    if not (runtime.host_visible and isinstance(data, np.ndarray) and cpu_array._can_share(data)):
        raise ValueError(
            f"this {type(data).__name__} needs a copy to become an array on {runtime.device}: only "
            "the CPU backend shares host memory, and only that of an aligned NumPy array"
        )
    return cpu_array._portable(data, runtime)
