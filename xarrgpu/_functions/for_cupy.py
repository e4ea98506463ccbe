"""For programs that were written for CuPy."""

from __future__ import annotations

import sys
from types import ModuleType

import numpy as np

from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions.operands import ArrayLike

__all__ = ["get_array_module"]

_MODULE = "write the kernel in CUDA or OpenCL C for xarrgpu.Module"
_EQUIVALENTS = {
    "cuda": (
        "use xarrgpu.Device, Stream, Event, Pool, devices() and synchronize(), "
        "which serve every backend"
    ),
    "ElementwiseKernel": "write the kernel in Python, under @xarrgpu.elementwise",
    "ReductionKernel": "pass a Python function to xarrgpu.reduce",
    "RawKernel": _MODULE,
    "RawModule": _MODULE,
    "fuse": "drop it, since all array code is fused. For branches, use @xarrgpu.elementwise",
    "get_default_memory_pool": "use xarrgpu.Pool.current(), with its stats() and trim()",
    "get_default_pinned_memory_pool": "use xarrgpu.empty_pinned",
    "is_available": "use xarrgpu.devices(), and each one's is_gpu",
    "fromDlpack": "use xarrgpu.from_dlpack",
    "memoize": "use functools.cache: xarrgpu keeps its kernels for each device by itself",
    "clear_memo": "use xarrgpu.Device().close(), which drops its kernels",
    "scatter_add": "use xarrgpu.add.at",
}


def get_array_module(*args: ArrayLike) -> ModuleType:
    """Return `xarrgpu` if one of the arguments is its array, and otherwise `numpy`."""
    return sys.modules["xarrgpu"] if any(isinstance(each, Tensor) for each in args) else np


def advice_for(name: str) -> str | None:
    """Say what stands for one of the names that CuPy adds to NumPy's."""
    equivalent = _EQUIVALENTS.get(name)
    return equivalent and f"xarrgpu has no {name}, which is CuPy's: {equivalent}"
