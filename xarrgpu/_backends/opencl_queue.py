"""OpenCL's queues and events, and timing by them."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from xarrgpu._backends import base
from xarrgpu._dtypes import HostArray
from xarrgpu._threads.finalisers import WeakKeyDictionary

if TYPE_CHECKING:
    from xarrgpu._backends.opencl import OpenCLDriver

TIMES_COMMANDS = cl.command_queue_properties.PROFILING_ENABLE
_WORD = np.uint64(0)


class OpenCLSignal(base.Signal):
    """A failed command is fatal: nothing tells what it wrote, and its context may be gone."""

    __slots__ = ("_driver", "event")

    def __init__(self, owner: OpenCLDriver, event: Any) -> None:
        self._driver = owner
        self.event = event

    def is_done(self) -> bool:
        try:
            status = self.event.command_execution_status
        except cl.Error as error:
            self._driver.give_up(error)
        if status < cl.command_execution_status.COMPLETE:
            self._driver.give_up(RuntimeError(f"a command ended with status {status}"))
        return bool(status == cl.command_execution_status.COMPLETE)

    def synchronize(self) -> None:
        try:
            self.event.wait()
        except cl.Error as error:
            self._driver.give_up(error)


class OpenCLQueue(base.Queue):
    def __init__(self, owner: OpenCLDriver, handle: Any, is_lent: bool = False) -> None:
        self._driver = owner
        self.handle = handle
        # Whether another library has the handle, which must then never be exchanged.
        self.is_lent = is_lent
        # The event of the last work enqueued. A new marker is never finished at once.
        self.latest: Any = None

    def lend(self) -> Any:
        self.is_lent = True
        return self.handle

    def upload(self, place: base.Place, host: HostArray) -> object:
        self.latest = event = cl.enqueue_copy(
            self.handle, place.memory, host, dst_offset=place.offset, is_blocking=False
        )
        return event

    def download(self, place: base.Place, host: HostArray) -> object:
        self.latest = event = cl.enqueue_copy(
            self.handle, host, place.memory, src_offset=place.offset, is_blocking=False
        )
        return event

    def end_of(self, copy: object) -> OpenCLSignal:
        self._call(self.handle.flush)
        return OpenCLSignal(self._driver, copy)

    def end_of_launch(self) -> OpenCLSignal:
        """A marker would cost as much as the launch."""
        event = self.latest
        if event is None:
            return self.record()
        if type(event) is not cl.Event:
            # That of a copy keeps the host's array alive.
            self.latest = event = cl.Event.from_int_ptr(event.int_ptr)
        return self.end_of(event)

    def copy(self, target: base.Place, source: base.Place, nbytes: int) -> None:
        offsets = {"src_offset": source.offset, "dst_offset": target.offset}
        self.latest = cl.enqueue_copy(
            self.handle, target.memory, source.memory, byte_count=nbytes, **offsets
        )

    def poison(self, place: base.Place, nbytes: int) -> None:
        word = np.full(8, base.POISON, np.uint8).view(np.uint64)[0]
        self._driver.fill(self, place, word, nbytes)

    def record(self) -> OpenCLSignal:
        former = self.latest
        event = self._call(cl.enqueue_marker, self.handle)
        # A thread that only waits holds no lock, so a launch may have overtaken its marker.
        if self.latest is former:
            self.latest = event
        # Unflushed work may never start, and whoever waits for it would hang.
        return self.end_of(event)

    def wait(self, signal: OpenCLSignal) -> None:
        self.latest = self._call(cl.enqueue_barrier, self.handle, [signal.event])

    def move_to(self, handle: Any) -> None:
        """Go on in another queue of the driver's, after the work in this one."""
        self.latest = cl.enqueue_barrier(handle, wait_for=[self.record().event])
        self.handle = handle

    def is_done(self) -> bool:
        latest = self.latest
        return latest is None or self.end_of(latest).is_done()

    def synchronize(self) -> None:
        latest = self.latest
        try:
            self.handle.finish()
        except cl.Error as error:
            self._driver.give_up(error)
        # Some drivers finish a queue without a word about the commands that failed.
        if latest is not None:
            OpenCLSignal(self._driver, latest).is_done()

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except cl.Error as error:
            self._driver.raise_if_fatal(error)
            raise


class _NotingQueue(OpenCLQueue):
    """Keeps the event of everything that is enqueued."""

    def __init__(self, owner: OpenCLDriver, handle: Any) -> None:
        self._driver = owner
        self.handle = handle
        self.events: list[Any] = []

    @property
    def latest(self) -> Any:
        return self.events[-1] if self.events else None

    @latest.setter
    def latest(self, event: Any) -> None:
        self.events.append(event)


class OpenCLClock(base.Clock):
    """Only a queue that was made for it times its commands. Any other moves to such a twin.

    One that is lent must move back after each command, and so NVIDIA's driver overlaps no copies.
    """

    def __init__(self, owner: OpenCLDriver) -> None:
        self._driver = owner
        # For each queue that has a twin: whichever of the two it is not using.
        self._spare: WeakKeyDictionary[OpenCLQueue, Any] = WeakKeyDictionary()
        queue, buffer = self._timing_queue(), owner.allocate(_WORD.nbytes)
        # The first command on a new queue is slow, so the second ties the two clocks together.
        for _ in range(2):
            self._host_origin = time.perf_counter()
            origin = cl.enqueue_fill_buffer(queue, buffer, _WORD, 0, _WORD.nbytes)
            origin.wait()
        self._origin: int = origin.profile.queued
        self._tick_seconds = _tick_seconds(owner.platform)

    def _timing_queue(self) -> Any:
        return self._driver.new_queue(timed=True).handle

    def time(self, queue: OpenCLQueue, work: Callable[[OpenCLQueue], object]) -> base.Timing:
        must_move = not queue.handle.properties & TIMES_COMMANDS
        if must_move:
            self._exchange(queue)
        noting = _NotingQueue(self._driver, queue.handle)
        try:
            work(noting)
        finally:
            end = noting.end_of(noting.latest) if noting.events else noting.record()
            queue.latest = end.event
            if must_move and queue.is_lent:
                self._exchange(queue)
        commands = noting.events

        def read() -> tuple[float, float]:
            return self._seconds(commands[0].profile.start), self._seconds(commands[-1].profile.end)

        return base.Timing(end, read)

    def stop(self) -> None:
        for queue in list(self._spare):
            if queue.handle.properties & TIMES_COMMANDS and not queue.is_lent:
                self._exchange(queue)

    def _exchange(self, queue: OpenCLQueue) -> None:
        former = queue.handle
        queue.move_to(self._spare.get(queue) or self._timing_queue())
        self._spare[queue] = former

    def _seconds(self, ticks: int) -> float:
        return self._host_origin + (ticks - self._origin) * self._tick_seconds


def _tick_seconds(platform: str) -> float:
    """OpenCL's clock counts nanoseconds, but Apple's counts Mach's ticks: 125/3 ns on an M1."""
    if platform != "Apple":
        return 1e-9
    ratio = (ctypes.c_uint32 * 2)(1, 1)
    ctypes.CDLL(None).mach_timebase_info(ratio)
    return float(1e-9 * ratio[0] / ratio[1])
