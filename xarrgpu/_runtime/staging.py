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
from xarrgpu._threads import Crew, Errand

SLOT_BYTES = 8 << 20
_MAX_THREADS = 12
# A transfer is cut into at least this many pieces, if they are large enough.
MIN_PIECES = 8
# A smaller piece does not pay for waking a thread.
_SMALLEST_PIECE = 1 << 20


@cache
def crew() -> Crew:
    # Some cores are left to those who feed the transfers. Even one core gains from a second
    # thread, which copies while the first waits.
    return Crew("transfer", min(max(_settings.cpu_threads() * 3 // 4, 2), _MAX_THREADS))


class Piece(NamedTuple):
    """A part of a host array, and how far into the device's bytes it belongs."""

    offset: int
    host: HostArray


def piece_bytes(nbytes: int) -> int:
    return min(max(-(-nbytes // MIN_PIECES), _SMALLEST_PIECE), SLOT_BYTES)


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
        # The end of its last copy, until that is known to have passed.
        self.signal: Signal | None = None
        # What the driver needs kept until then.
        self._copy: object = None

    def start(self, lane: Queue, activity: Activity, copy: Callable[[Queue], object]) -> None:
        activity.enqueue(lane, lambda queue: setattr(self, "_copy", copy(queue)))
        self.signal = lane.end_of(self._copy)

    def finish(self) -> None:
        signal, self.signal = self.signal, None
        if signal is not None:
            signal.synchronize()


class Ring:
    """One device's buffers, made as they are needed: at most two for each thread.

    It has no lock: threads that queue for one around the driver's calls lose half the bandwidth.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._up, self._down = driver.new_lane(), driver.new_lane()
        # Those that no thread has, the first to be free first.
        self._slots: deque[_Slot] = deque()
        self._unmade = deque(range(2 * crew().size))

    def send(self, target: Place, dtype: DType, activity: Activity, piece: Piece) -> None:
        """Start an upload. The piece may change once this returns."""
        place, slot = Shifted(target, piece.offset), self._take()
        try:
            slot.finish()
            staged = slot.buffer[: piece.host.size * dtype.itemsize]
            _convert(staged.view(dtype).reshape(piece.host.shape), piece.host)
            slot.start(self._up, activity, lambda queue: queue.upload(place, staged))
        finally:
            self._slots.append(slot)

    def sent(self) -> Signal:
        """Return the point at which all that has been sent has arrived."""
        return self._up.record()

    def fetch(self, source: Place, dtype: DType, activity: Activity, piece: Piece) -> None:
        nbytes = piece.host.size * dtype.itemsize
        with self.fetched(Shifted(source, piece.offset), nbytes, activity) as staged:
            _convert(piece.host, staged.view(dtype).reshape(piece.host.shape))

    @contextlib.contextmanager
    def fetched(self, source: Place, nbytes: int, activity: Activity) -> Iterator[HostArray]:
        """Lend a buffer that holds some of the device's bytes."""
        slot = self._take()
        try:
            slot.finish()
            staged = slot.buffer[:nbytes]
            slot.start(self._down, activity, lambda queue: queue.download(source, staged))
            slot.finish()
            yield staged
        finally:
            self._slots.appendleft(slot)

    def _take(self) -> _Slot:
        try:
            slot = self._slots.popleft()
        except IndexError:
            slot = None
        if slot is not None and (not self._unmade or slot.signal is None or slot.signal.is_done()):
            return slot
        try:
            self._unmade.pop()
        except IndexError:
            if slot is not None:
                return slot
        if slot is not None:
            self._slots.appendleft(slot)
        return _Slot(self._driver.pinned_buffer(SLOT_BYTES))

    def synchronize(self) -> None:
        self._up.synchronize()
        self._down.synchronize()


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
