"""Each thread's *room*: the memory that the CPU backend's native kernels have for their own use."""

from __future__ import annotations

import ctypes
import mmap
import threading
from typing import TypeAlias

# Beside a launch's own places, an operand may lie in the thread's room or at a fixed address.
# The words of a frame may also point at the launch's scalars.
ROOM, NOWHERE, SCALARS = -1, -2, -3
# A place, and a shift in bytes.
At: TypeAlias = tuple[int, int]
ABSENT = NOWHERE, 0
# A room starts with a nest's buffers. Then come the values that pass from one kernel of a script to
# the next, and then a frame of numba's kernels.
VALUES_START, FRAME_START, ROOM_BYTES = 1 << 20, 3 << 20, 16 << 20


class Room(threading.local):
    """Only the pages that a thread touches are ever mapped. A forked child has its own copy."""

    def __init__(self) -> None:
        options = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
        # It owns the memory, so a call keeps that: an exit drops a daemon thread's locals under it.
        self.pointer = (ctypes.c_char * ROOM_BYTES).from_buffer(
            mmap.mmap(-1, ROOM_BYTES, **options)
        )
