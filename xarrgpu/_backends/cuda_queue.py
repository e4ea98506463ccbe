"""CUDA's streams and events, and timing by them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from cupy.cuda import Stream
from cupy_backends.cuda.api import driver, runtime

from xarrgpu._backends import base
from xarrgpu._backends.host_addresses import host_address
from xarrgpu._backends.lifetimes import outliving_finalisers
from xarrgpu._dtypes import HostArray
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._backends.cuda import CudaDriver

_NOT_READY = 600
_CLOCK_TRIALS = 4
_ANY_WAY = runtime.memcpyDefault

_lane_thread = threading.local()


def _is_done(owner: CudaDriver, status: int) -> bool:
    """CuPy returns a query's status, even if that is an error."""
    if status and status != _NOT_READY:
        error = runtime.CUDARuntimeError(status)
        owner.raise_if_fatal(error)
        raise error
    return not status


class CudaSignal(base.Signal):
    __slots__ = ("__del__", "_driver", "event")

    def __init__(self, owner: CudaDriver, event: int, spare: list[int]) -> None:
        self._driver = owner
        self.event = event
        # A queued wait keeps the state that it saw, so the event can be recorded again at once.
        self.__del__ = MethodType(spare.append, event)

    def is_done(self) -> bool:
        owner = self._driver
        # A query returns its errors. Any context will do for it: see `_ask`.
        status = self._ask(runtime.eventQuery) if owner.index else runtime.eventQuery(self.event)
        return not status or (status != _NOT_READY and _is_done(owner, status))

    def synchronize(self) -> None:
        self._ask(runtime.eventSynchronize)

    def _ask(self, function: Callable[[int], Any]) -> Any:
        # Any context will do, but a thread that has none would start the one on device 0.
        if self._driver.index:
            return self._driver.call(function, self.event)
        try:
            return function(self.event)
        except Exception as error:
            self._driver.raise_if_fatal(error)
            raise


class CudaQueue(base.Queue):
    def __init__(self, owner: CudaDriver, stream: Any) -> None:
        self._driver = owner
        self.handle = stream
        self.pointer: int = stream.ptr
        # CuPy's finaliser destroys a stream, and that of a pipeline or a generator may come later.
        self._holder = outliving_finalisers(stream) if isinstance(stream, Stream) else None

    def lend(self) -> Any:
        return self.handle

    def upload(self, place: base.Place, host: HostArray) -> None:
        self._copy(place.address, host_address(host), host.nbytes)

    def download(self, place: base.Place, host: HostArray) -> None:
        self._copy(host_address(host), place.address, host.nbytes)

    def copy(self, target: base.Place, source: base.Place, nbytes: int) -> None:
        self._copy(target.address, source.address, nbytes)

    def _copy(self, target: int, source: int, nbytes: int) -> None:
        self._driver.call(runtime.memcpyAsync, target, source, nbytes, _ANY_WAY, self.pointer)

    def poison(self, place: base.Place, nbytes: int) -> None:
        self._driver.call(runtime.memsetAsync, place.address, base.POISON, nbytes, self.pointer)

    def record(self) -> CudaSignal:
        return self._record(self._driver.spare_events, runtime.eventDisableTiming)

    end_of_launch = record

    def record_time(self) -> CudaSignal:
        return self._record(self._driver.spare_timers, runtime.eventDefault)

    def _record(self, spare: list[int], flags: int) -> CudaSignal:
        owner = self._driver
        try:
            # Looking into an exception takes longer than making an event.
            event = spare.pop() if spare else owner.call(runtime.eventCreateWithFlags, flags)
        except synchronous(IndexError):
            event = owner.call(runtime.eventCreateWithFlags, flags)
        owner.call(runtime.eventRecord, event, self.pointer)
        return CudaSignal(self._driver, event, spare)

    def wait(self, signal: CudaSignal) -> None:
        self._driver.call(runtime.streamWaitEvent, self.pointer, signal.event)

    def is_done(self) -> bool:
        return _is_done(self._driver, self._driver.call(runtime.streamQuery, self.pointer))

    def synchronize(self) -> None:
        self._driver.call(runtime.streamSynchronize, self.pointer)


class CudaLane(CudaQueue):
    """Each call gives up the GIL, which a dozen threads want. So none asks for its context."""

    def _copy(self, target: int, source: int, nbytes: int) -> None:
        context = self._driver.context
        if getattr(_lane_thread, "context", None) != context:
            driver.ctxSetCurrent(context)
            _lane_thread.context = context
        runtime.memcpyAsync(target, source, nbytes, _ANY_WAY, self.pointer)

    def end_of(self, copy: object) -> CudaSignal:
        spare = self._driver.spare_events
        try:
            event = spare.pop()
        except synchronous(IndexError):
            return self.record()
        runtime.eventRecord(event, self.pointer)
        return CudaSignal(self._driver, event, spare)


class CudaClock(base.Clock):
    def __init__(self, idle: CudaQueue) -> None:
        self._driver, trials = idle._driver, []
        for _ in range(_CLOCK_TRIALS):
            event = idle.record_time()
            event.synchronize()
            trials.append((event, time.perf_counter()))
        # The event that the host saw soonest ties the two clocks together.
        first = trials[0][0]
        self._origin = min(trials, key=lambda trial: trial[1] - self._seconds(first, trial[0]))

    def time(self, queue: CudaQueue, work: Callable[[CudaQueue], object]) -> base.Timing:
        start = queue.record_time()
        work(queue)
        end = queue.record_time()

        def read() -> tuple[float, float]:
            origin, host_time = self._origin
            began = host_time + self._seconds(origin, start)
            # The driver answers in float32, which is too coarse for a distant origin.
            if began - host_time > 1:
                self._origin = start, began
            return began, began + self._seconds(start, end)

        return base.Timing(end, read)

    def _seconds(self, start: CudaSignal, end: CudaSignal) -> float:
        return float(self._driver.call(runtime.eventElapsedTime, start.event, end.event)) / 1000
