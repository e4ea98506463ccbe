"""Moves host memory that a device cannot reach at full speed through a ring of pinned buffers.

Several threads each copy a piece between the host array and a buffer, which also converts its
type and its layout. The buffers travel on two queues of the ring's own, which never wait for
anything, so a stream that is held up cannot tie up buffers or threads.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from xarrgpu import _settings
from xarrgpu._backends.base import Driver, Place, Queue, Shifted, Signal
from xarrgpu._dtypes import UINT8, DType, HostArray
from xarrgpu._runtime import host_copy
from xarrgpu._runtime.free_list import round_up
from xarrgpu._runtime.observing import Activity
from xarrgpu._threads import Crew, new_lock

SLOT_BYTES = 8 << 20
_MAX_THREADS = 12
# Two for each direction: one copies while the other waits for the device.
_PLAIN_THREADS = 4
_MAX_SLOTS = 20
# A transfer is cut into at least this many pieces, if they are large enough.
_MIN_PIECES = 8
# A smaller piece does not pay for waking a thread.
_SMALLEST_PIECE = 1 << 20


@cache
def crew() -> Crew:
    # Some cores are left to those who feed the transfers. Even one core gains from a second
    # thread, which copies while the first waits.
    return Crew("transfer", min(max(_settings.cpu_threads() * 3 // 4, 2), _MAX_THREADS))


@cache
def plain_crew() -> Crew:
    """For pieces that need no conversion. The copy threads share each, so these mostly wait."""
    return Crew("transfer", _PLAIN_THREADS)


class Piece(NamedTuple):
    """`nbytes` of the device's, from `offset` on, and where they are on the host.

    That is an address if they lie there as they do on the device, and else a part of an array.
    """

    offset: int
    nbytes: int
    host: int | HostArray


def _piece_bytes(nbytes: int) -> int:
    share = round_up(nbytes, _MIN_PIECES * _SMALLEST_PIECE) // _MIN_PIECES
    return min(share, SLOT_BYTES)


def spans(nbytes: int) -> list[tuple[int, int]]:
    """Return the offset and the size of each piece of contiguous bytes."""
    step = _piece_bytes(nbytes)
    return [(offset, min(step, nbytes - offset)) for offset in range(0, nbytes, step)]


def is_plain(host: HostArray, dtype: DType) -> bool:
    """Tell whether the host has the very bytes that the device has."""
    return host.dtype == dtype and host.flags.c_contiguous


def pieces(host: HostArray, dtype: DType) -> list[Piece]:
    """Cut up an array whose elements the device holds in C order, as `dtype`. Keep it alive."""
    if is_plain(host, dtype):
        first = host.ctypes.data
        return [Piece(offset, nbytes, first + offset) for offset, nbytes in spans(host.nbytes)]
    limit = _piece_bytes(host.size * dtype.itemsize)

    def cut(part: HostArray, offset: int) -> Iterator[Piece]:
        if part.flags.c_contiguous:
            part = part.reshape(-1)
        row = math.prod(part.shape[1:]) * dtype.itemsize
        step = limit // row
        for first in range(0, len(part), step or 1):
            if step:
                rows = part[first : first + step]
                yield Piece(offset + first * row, len(rows) * row, rows)
            else:
                yield from cut(part[first], offset + first * row)

    return list(cut(host, 0))


class _Slot:
    __slots__ = ("address", "buffer", "copy", "signal")

    def __init__(self, buffer: HostArray) -> None:
        self.buffer = buffer
        self.address: int = buffer.ctypes.data
        # The end of its last copy until that is known to have passed, and what the driver needs
        # kept until then.
        self.signal: Signal | None = None
        self.copy: object = None

    def finish(self) -> None:
        signal, self.signal = self.signal, None
        if signal is not None:
            signal.synchronize()


class Ring:
    """One device's buffers, made as they are needed: at most two for each thread.

    A dozen threads with cold caches share the GIL here, so each call for a piece costs bandwidth.
    A lock around the driver's calls costs half of it, so only drivers that need one get one.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._up, self._down = driver.new_lane(), driver.new_lane()
        # Those that no thread has, the first to be free first.
        self._slots: deque[_Slot] = deque()
        self._unmade = deque(range(min(2 * max(crew().size, _PLAIN_THREADS), _MAX_SLOTS)))
        self._turn = None if driver.traits.unlocked_lanes else new_lock()

    def send(self, target: Place, dtype: DType, activity: Activity, piece: Piece) -> None:
        """Start an upload. The piece may change once this returns."""
        offset, nbytes, host = piece
        slot = self._take()
        try:
            slot.finish()
            if isinstance(host, int):
                host_copy.copy(slot.address, host, nbytes)
            else:
                _convert(np.ndarray(host.shape, dtype, slot.buffer), host)
            self._start(slot, self._up, Shifted(target, offset), nbytes, activity)
        finally:
            self._slots.append(slot)

    def sent(self) -> Signal:
        """Return the point at which all that has been sent has arrived."""
        return self._up.record()

    def fetch(self, source: Place, dtype: DType, activity: Activity, piece: Piece) -> None:
        offset, nbytes, host = piece
        slot = self._fetched(Shifted(source, offset), nbytes, activity)
        try:
            if isinstance(host, int):
                host_copy.copy(host, slot.address, nbytes)
            else:
                _convert(host, np.ndarray(host.shape, dtype, slot.buffer))
        finally:
            self._slots.appendleft(slot)

    def relay(
        self, source: Place, other: Ring, target: Place, activity: Activity, span: tuple[int, int]
    ) -> None:
        """Pass some bytes on to another device's ring. Only their arrival is timed."""
        offset, nbytes = span
        slot = self._fetched(Shifted(source, offset), nbytes, None)
        try:
            other.send(target, UINT8, activity, Piece(offset, nbytes, slot.address))
        finally:
            self._slots.appendleft(slot)

    def _fetched(self, source: Place, nbytes: int, activity: Activity | None) -> _Slot:
        slot = self._take()
        try:
            slot.finish()
            self._start(slot, self._down, source, nbytes, activity)
            slot.finish()
        except BaseException:
            self._slots.append(slot)
            raise
        return slot

    def _start(
        self, slot: _Slot, lane: Queue, place: Place, nbytes: int, activity: Activity | None
    ) -> None:
        staged = slot.buffer if nbytes == SLOT_BYTES else slot.buffer[:nbytes]

        def enqueue(queue: Queue) -> None:
            copy = queue.upload if lane is self._up else queue.download
            if self._turn is None:
                slot.copy = copy(place, staged)
            else:
                with self._turn:
                    slot.copy = copy(place, staged)

        if activity is not None and activity.is_timed:
            activity.enqueue(lane, enqueue)
        else:
            enqueue(lane)
        slot.signal = lane.end_of(slot.copy)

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
