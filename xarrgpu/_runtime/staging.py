"""Moves host memory that a device cannot reach at full speed through a ring of pinned buffers.

Several threads each copy a piece between the host array and a buffer, which also converts its
type and its layout. The buffers travel on two queues of the ring's own, which never wait for
anything, so a stream that is held up cannot tie up buffers or threads.
"""

from __future__ import annotations

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from xarrgpu import _settings
from xarrgpu._backends.base import Driver, Place, Queue, Shifted, Signal
from xarrgpu._dtypes import DType, HostArray
from xarrgpu._runtime.block import Block
from xarrgpu._runtime.observing import Activity
from xarrgpu._threads import Crew, Errand, new_lock

SLOT_BYTES = 4 << 20
MAX_THREADS = 16
# A smaller piece does not pay for waking a thread.
_SMALLEST_PIECE = 1 << 20


@cache
def crew() -> Crew:
    # Even one core gains from a second thread, which copies while the first waits.
    return Crew("transfer", min(max(_settings.cpu_threads(), 2), MAX_THREADS))


class Piece(NamedTuple):
    """A part of a host array, and how far into the device's bytes it belongs."""

    offset: int
    host: HostArray


def piece_bytes(nbytes: int) -> int:
    return min(max(nbytes // crew().size, _SMALLEST_PIECE), SLOT_BYTES)


def pieces(host: HostArray, dtype: DType) -> Iterator[Piece]:
    """Cut up an array whose elements the device holds in C order, as `dtype`."""
    limit = piece_bytes(host.size * dtype.itemsize)

    def cut(part: HostArray, offset: int) -> Iterator[Piece]:
        if part.flags.c_contiguous:
            part = part.reshape(-1)
        row = math.prod(part.shape[1:]) * dtype.itemsize
        step = limit // row
        for first in range(0, len(part), step or 1):
            if step:
                yield Piece(offset + first * row, part[first : first + step])
            else:
                yield from cut(part[first], offset + first * row)

    return cut(host, 0)


class _Slot:
    def __init__(self, buffer: HostArray) -> None:
        self.buffer = buffer
        # The end of its last copy, and what the driver needs kept until then.
        self.signal: Signal | None = None
        self.held: object = None


class _Lane:
    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.lock = new_lock()


class Ring:
    """One device's buffers, made as they are needed: at most two for each thread."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._up, self._down = _Lane(driver.new_queue()), _Lane(driver.new_queue())
        self._lock = new_lock()
        # Those that no thread has, the first to be free first.
        self._slots: deque[_Slot] = deque()
        self._made = 0

    def send(self, target: Place, dtype: DType, activity: Activity, piece: Piece) -> None:
        """Start an upload. The piece may change once this returns."""
        place = Shifted(target, piece.offset)
        slot = self._take()
        try:
            staged = slot.buffer[: piece.host.size * dtype.itemsize]
            _convert(staged.view(dtype).reshape(piece.host.shape), piece.host)
            with self._up.lock:
                activity.enqueue(
                    self._up.queue, lambda queue: setattr(slot, "held", queue.upload(place, staged))
                )
                slot.signal = self._up.queue.record()
        finally:
            with self._lock:
                self._slots.append(slot)

    def sent(self) -> Signal:
        """Return the point at which all that has been sent has arrived."""
        with self._up.lock:
            return self._up.queue.record()

    def fetch(self, source: Place, dtype: DType, activity: Activity, piece: Piece) -> None:
        nbytes = piece.host.size * dtype.itemsize
        with self.fetched(Shifted(source, piece.offset), nbytes, activity) as staged:
            _convert(piece.host, staged.view(dtype).reshape(piece.host.shape))

    @contextlib.contextmanager
    def fetched(self, source: Place, nbytes: int, activity: Activity) -> Iterator[HostArray]:
        """Lend a buffer that holds some of the device's bytes."""
        slot = self._take()
        try:
            staged = slot.buffer[:nbytes]
            with self._down.lock:
                activity.enqueue(
                    self._down.queue,
                    lambda queue: setattr(slot, "held", queue.download(source, staged)),
                )
                slot.signal = signal = self._down.queue.record()
            signal.synchronize()
            yield staged
        finally:
            with self._lock:
                self._slots.appendleft(slot)

    def _take(self) -> _Slot:
        with self._lock:
            slot = self._slots[0] if self._slots else None
            is_free = slot is not None and (slot.signal is None or slot.signal.is_done())
            if slot is not None and (is_free or self._made >= 2 * crew().size):
                self._slots.popleft()
            else:
                slot = None
                self._made += 1
        try:
            if slot is None:
                return _Slot(self._driver.pinned_buffer(SLOT_BYTES))
            if not is_free and slot.signal is not None:
                slot.signal.synchronize()
            return slot
        except BaseException:
            with self._lock:
                self._made -= 1
            raise

    def synchronize(self) -> None:
        self._up.queue.synchronize()
        self._down.queue.synchronize()


def _convert(target: HostArray, source: HostArray) -> None:
    with np.errstate(all="ignore"):
        np.copyto(target, source, "unsafe")


class Crossing:
    """A transfer through a ring. No stream holds it, so rivals for its block wait on the host."""

    def __init__(self, errand: Errand, block: Block, arrival: Callable[[], Signal] | None) -> None:
        """Only an upload has an `arrival`, which is asked for once every piece is under way."""
        self.errand = errand
        self.block = block
        self.writes = arrival is not None
        self._arrival = arrival and cache(arrival)

    def is_done(self) -> bool:
        return self.errand.is_done() and (self._arrival is None or self._arrival().is_done())

    def synchronize(self) -> None:
        self.errand.block()
        if self._arrival is not None:
            self._arrival().synchronize()
