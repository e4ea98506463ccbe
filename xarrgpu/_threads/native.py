"""What threads need that wait for work in native code, without the GIL."""

from __future__ import annotations

import ctypes
from ctypes import PYFUNCTYPE, c_int, c_void_p, pythonapi
from typing import Any


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def lock_functions() -> dict[str, int]:
    """Return their addresses. Python's own locks are portable, and need no GIL."""
    return {
        "acquire": address_of(pythonapi.PyThread_acquire_lock_timed),
        "release": address_of(pythonapi.PyThread_release_lock),
    }


def new_held_lock() -> int:
    lock: int = PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", pythonapi))()
    PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", pythonapi))(lock, 0)
    return lock


def keep_for_good(value: object) -> None:
    """A daemon thread may still be in native code while the interpreter frees its modules."""
    PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", pythonapi))(value)
