"""Gives the stand-in for CuPy memory, and copies that run as late as streams and events allow."""

import collections
import ctypes
import threading
import types

import numpy as np

_NOT_READY = 600


class LateCopies:
    """Kernels do nothing. A query runs one piece of work, and a wait all that it waits for."""

    def __init__(self, cuda):
        self.pageable_copies = 0
        self._work = collections.defaultdict(collections.deque)
        self._done, self._events, self._memory = collections.Counter(), {}, []
        self._lock = threading.RLock()
        runtime = cuda.runtime
        runtime.memcpyAsync, runtime.pointerGetAttributes = self._copy, self._attributes
        runtime.memoryTypeHost = "pinned"
        runtime.eventRecord = lambda event, stream: self._events.update({event: self._end(stream)})
        runtime.eventQuery = lambda event: self._query(*self._events[event])
        runtime.eventSynchronize = lambda event: self._reach(*self._events[event])
        runtime.streamQuery = lambda stream: self._query(*self._end(stream))
        runtime.streamSynchronize = lambda stream: self._reach(*self._end(stream))
        runtime.streamWaitEvent = self._wait
        cuda.cupy.cuda.Memory = lambda nbytes: self._allocate(nbytes, "device")
        cuda.cupy.cuda.PinnedMemory = lambda nbytes, flags: self._allocate(nbytes, "pinned")
        cuda.cupy.cuda.PinnedMemoryPointer = lambda memory, offset: memory.array

    def _allocate(self, nbytes, kind):
        array = np.zeros(nbytes, np.uint8)
        self._memory.append(types.SimpleNamespace(array=array, ptr=array.ctypes.data, type=kind))
        return self._memory[-1]

    def _attributes(self, address):
        own = (each for each in self._memory if 0 <= address - each.ptr < each.array.size)
        return next(own, types.SimpleNamespace(type="pageable"))

    def _copy(self, target, source, nbytes, kind, stream):
        self.pageable_copies += "pageable" in {self._attributes(a).type for a in (target, source)}
        self._work[stream].append(lambda: ctypes.memmove(target, source, nbytes))

    def _wait(self, stream, event):
        point = self._events[event]
        self._work[stream].append(lambda: self._reach(*point))

    def _end(self, stream):
        with self._lock:
            return stream, self._done[stream] + len(self._work[stream])

    def _reach(self, stream, position):
        with self._lock:
            while self._done[stream] < position:
                self._work[stream][0]()
                self._work[stream].popleft()
                self._done[stream] += 1

    def _query(self, stream, position):
        if self._done[stream] >= position:
            return 0
        self._reach(stream, min(self._done[stream] + 1, position))
        return _NOT_READY
