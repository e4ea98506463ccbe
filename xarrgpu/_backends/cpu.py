"""The CPU backend: host memory, and a worker thread for each stream."""

from __future__ import annotations

import itertools
import os
import platform
import sys
from pathlib import Path

import numpy as np

from xarrgpu import _settings
from xarrgpu._backends import base
from xarrgpu._backends.cpu_libraries import CpuLibraries
from xarrgpu._backends.cpu_queue import CpuClock, CpuLane, CpuQueue
from xarrgpu._dtypes import HostArray
from xarrgpu._threads.interrupts import suppress

_ALIGNMENT = 64
_STAGGERED_BYTES = 1 << 18


def find_drivers() -> list[base.Driver]:
    return [CpuDriver()]


class CpuDriver(base.Driver):
    """Its memory is a one-dimensional array of bytes."""

    backend = "cpu"
    platform = "NumPy and numba"
    is_gpu = False
    libraries = CpuLibraries()

    def __init__(self) -> None:
        self.name = _system_fact("cpuinfo", "model name") or platform.machine() or "CPU"
        self.version = f"NumPy {np.__version__}"
        memory = sys.maxsize
        with suppress(AttributeError, ValueError, OSError):
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.limits = base.Limits(
            memory_bytes=memory,
            max_allocation_bytes=memory,
            compute_units=_settings.cpu_threads(),
            warp_size=1,
            max_group_size=1,
            local_memory_bytes=0,
            float64=True,
        )
        self._staggers = itertools.cycle(range(0, 4096, 5 * _ALIGNMENT))
        always_compile = _settings.cpu_kernels() == "numba"
        self.traits = base.Traits("host", argument_bytes=1 << 16, always_compile=always_compile)

    def open(self) -> CpuQueue:
        return CpuQueue()

    def new_queue(self, timed: bool = False) -> CpuQueue:
        return CpuQueue()

    def new_lane(self) -> CpuLane:
        return CpuLane()

    def allocate(self, nbytes: int) -> HostArray:
        # Large blocks would all start alike within a page, and so compete for places in the cache.
        stagger = next(self._staggers) if nbytes >= _STAGGERED_BYTES else 0
        padded = np.empty(nbytes + _ALIGNMENT + stagger, np.uint8)
        start = -padded.ctypes.data % _ALIGNMENT + stagger
        return padded[start : start + nbytes]

    def address(self, memory: HostArray) -> int:
        return memory.ctypes.data

    def part(self, memory: HostArray, offset: int, nbytes: int) -> HostArray:
        return memory[offset : offset + nbytes]

    def new_clock(self) -> CpuClock:
        return CpuClock()

    def free_bytes(self) -> int | None:
        available = _system_fact("meminfo", "MemAvailable")
        return int(available.split()[0]) * 1024 if available else None


def _system_fact(file: str, field: str) -> str | None:
    with suppress(OSError):
        for line in Path("/proc", file).read_text(encoding="utf-8").splitlines():
            name, _, value = line.partition(":")
            if name.strip() == field:
                return value.strip()
    return None
