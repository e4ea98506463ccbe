"""Finds out whose memory a host array is on."""

from __future__ import annotations

import ctypes
import gc
import mmap

import numpy as np


def owner_of(host: object) -> object:
    """Return the object at the end of an array's or a memoryview's chain of bases."""
    while True:
        if isinstance(host, memoryview):
            host = host.obj
        elif isinstance(host, np.ndarray) and host.base is not None:
            host = host.base
        elif type(host).__name__ == "DummyArray":
            # NumPy's stride tricks put one between a view and its base.
            host = host.base  # type: ignore[attr-defined]
        elif type(host).__name__ == "_buffer_wrapper":
            # Python puts one before the view that a `__buffer__` returns.
            host = next((x for x in gc.get_referents(host) if isinstance(x, memoryview)), None)
        else:
            return host


def writes_to_shared_memory(host: object) -> bool:
    """Tell whether a write to a host array or buffer is meant for a file, a process or C code."""
    owner = owner_of(host)
    if not isinstance(owner, (mmap.mmap, ctypes.Array)):
        return False
    # A map in mode "c" keeps its writes to itself.
    return np.asarray(host).flags.writeable and getattr(host, "mode", None) != "c"
