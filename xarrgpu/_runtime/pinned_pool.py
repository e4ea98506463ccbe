"""A device's pinned buffers, in which whole transfers of small and medium size are staged."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from types import MethodType

from xarrgpu._backends.base import Driver, Place, Queue, Signal
from xarrgpu._backends.host_addresses import host_address
from xarrgpu._dtypes import HostArray
from xarrgpu._runtime.observing import Label
from xarrgpu._runtime.unheld import unheld
from xarrgpu._threads import new_reentrant_lock
from xarrgpu._threads.interrupts import synchronous

LARGEST_BYTES = 32 << 20
_SMALLEST_BYTES = 4 << 10
# A pipeline's four batches of the largest size, each way, and some smaller buffers.
_BUDGET_BYTES = 320 << 20
# A size is in use until so many others have been asked for. Releasing its buffers would thrash.
_RECENT_REQUESTS = 16
# Pinning is slow, so smaller buffers are cut from one allocation of this size.
_SLAB_BYTES = 1 << 20
# No more of a size are made once so many wait for their uploads, and so many bytes.
_MAX_BUSY = 4
_MAX_BUSY_BYTES = 16 << 20
# Of the buffers on a shelf, so many are tried.
_TRIES = 8


class _Buffer:
    __slots__ = ("address", "copy", "end", "memory")

    def __init__(self, memory: HostArray) -> None:
        self.memory, self.address = memory, host_address(memory)
        # The end of its last copy on the device, and what the driver needs kept until then.
        self.end: Signal | Queue | None = None
        self.copy: object = None


class Lease:
    """A buffer's use for one transfer, and the launch of that. Dropping it frees the buffer."""

    __slots__ = ("__del__", "address", "buffer", "is_down", "memory", "named")

    # Built in, since Python would drop an interrupt that landed in a method.
    __del__: Callable[[], object]

    def __init__(self, buffer: _Buffer, nbytes: int, is_down: bool, shelf: deque[_Buffer]) -> None:
        self.__del__ = MethodType(shelf.appendleft if is_down else shelf.append, buffer)
        self.buffer, self.address, self.memory = buffer, buffer.address, buffer.memory[:nbytes]
        self.is_down = is_down
        self.named: Label | None = None

    @property
    def label(self) -> Label:
        if self.is_down:
            return self.named or Label("download", "download", self.memory.size)
        return self.named or Label("upload", "upload", self.memory.size)

    def __call__(self, queue: Queue, places: Sequence[Place], payload: bytes) -> None:
        copy = queue.download if self.is_down else queue.upload
        self.buffer.copy = copy(places[0], self.memory)


class PinnedPool:
    """Each step on a shelf is atomic, so only growing needs the lock."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        # By size, which is a power of two: those that nobody has, the first to be free first.
        self._shelves: defaultdict[int, deque[_Buffer]] = defaultdict(deque)
        self._buffers: set[_Buffer] = set()
        # The count of requests, and what it was at the latest for each size.
        self._requests = 0
        self._latest: dict[int, int] = {}
        self._lock = new_reentrant_lock()

    def lease(self, nbytes: int, is_down: bool) -> Lease | None:
        """Return None if the transfer is too large, or too many are under way."""
        if nbytes > LARGEST_BYTES:
            return None
        size = 1 << (nbytes - 1).bit_length() if nbytes > _SMALLEST_BYTES else _SMALLEST_BYTES
        self._latest[size] = self._requests = self._requests + 1
        shelf = self._shelves[size]
        buffer = _take_idle(shelf)
        if buffer is None and len(shelf) < max(_MAX_BUSY, _MAX_BUSY_BYTES // size):
            with self._lock:
                buffer = self._grow(size, shelf)
        return None if buffer is None else Lease(buffer, nbytes, is_down, shelf)

    def reserved(self) -> int:
        return sum([buffer.memory.size for buffer in self._buffers.copy()])

    def _grow(self, size: int, shelf: deque[_Buffer]) -> _Buffer | None:
        nbytes = max(size, _SLAB_BYTES)
        if not self._make_room(nbytes):
            return None
        try:
            slab = self._driver.pinned_buffer(nbytes)
        except synchronous(MemoryError):
            return None
        made = [_Buffer(slab[start : start + size]) for start in range(0, nbytes, size)]
        self._buffers.update(made)
        shelf.extendleft(made[1:])
        return made[0]

    def _make_room(self, nbytes: int) -> bool:
        """Release the buffers of sizes that are out of use, as far as the budget asks for."""
        self._buffers.difference_update(unheld(self._buffers))
        excess = self.reserved() + nbytes - _BUDGET_BYTES
        for size, shelf in sorted(self._shelves.copy().items(), reverse=True):
            is_spare = (
                size >= _SLAB_BYTES and self._requests - self._latest[size] > _RECENT_REQUESTS
            )
            while excess > 0 and is_spare and (idle := _take_idle(shelf)):
                self._buffers.discard(idle)
                excess -= size
        return excess <= 0


def _take_idle(shelf: deque[_Buffer]) -> _Buffer | None:
    for _ in range(min(len(shelf), _TRIES)):
        try:
            buffer = shelf.popleft()
        except synchronous(IndexError):
            break
        try:
            if buffer.end is None or buffer.end.is_done():
                buffer.end = buffer.copy = None
                return buffer
        except BaseException:
            shelf.appendleft(buffer)
            raise
        # Its stream may be held up for long, and the others need not be.
        shelf.append(buffer)
    return None
