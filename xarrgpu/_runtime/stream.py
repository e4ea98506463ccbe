"""Streams and events, and the ordering that keeps streams from racing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from operator import attrgetter
from typing import Any, Self

from xarrgpu._backends import fates
from xarrgpu._backends.base import Launch, Queue
from xarrgpu._backends.fates import lost
from xarrgpu._runtime import waiting
from xarrgpu._runtime.aliases import partners_of
from xarrgpu._runtime.block import Mark, Operand
from xarrgpu._runtime.crossings import Crossing
from xarrgpu._runtime.device import ENTERED_DEVICES, Device, DeviceLike
from xarrgpu._runtime.foreign import CudaStreamHandle, as_handle, stream_device
from xarrgpu._runtime.observing import is_profiling, label_of, observed, observers
from xarrgpu._runtime.runtime import Runtime, Scope
from xarrgpu._runtime.waiting import Waitable
from xarrgpu._threads.exits import Stack, popping
from xarrgpu._threads.interrupts import is_interrupt

# Past this many entries, the tables of other streams are pruned.
_TABLE_SIZE = 32
_serials = itertools.count()
_outer_of = attrgetter("outer")


def scope_stacks(manager: Any) -> list[Stack]:
    """Return what the entry of a stream or a pool pushes."""
    return [(manager._runtime.scope, _outer_of), ENTERED_DEVICES]


class Stream:
    """A sequence of work on one device. As a context manager, it receives that device's work.

    Work on different streams overlaps unless it shares an allocation; then it is ordered for you.
    """

    def __init__(self, device: DeviceLike = None) -> None:
        runtime = Device(device)._runtime
        self._attach(runtime, runtime.driver.new_queue(timed=is_profiling()))

    @classmethod
    def _wrap(cls, runtime: Runtime, queue: Queue) -> Self:
        stream = object.__new__(cls)
        stream._attach(runtime, queue)
        return stream

    def _attach(self, runtime: Runtime, queue: Queue) -> None:
        self._runtime = runtime
        self._queue = queue
        self._serial = next(_serials)
        # Under the device's lock: the marks made here, and the latest awaited of each stream.
        self._marks_made = 0
        self._awaited: dict[int, int] = {}
        # The transfers through the ring that count as its work. Replaced whole, under that lock.
        self._crossings: tuple[Crossing, ...] = ()
        # While a schedule runs: the one mark of all its launches, which has no signal yet.
        self._run_mark: Mark | None = None
        runtime.add_stream(self)

    @classmethod
    def adopt(cls, foreign: Any) -> Stream:
        """Return a stream that runs on an in-order PyOpenCL queue, or on a CUDA stream.

        That may be CuPy's, PyTorch's, numba's, or any other that has `__cuda_stream__`.
        """
        if isinstance(foreign, Stream):
            return foreign
        return cls._running_on(stream_device(foreign)._runtime, as_handle(foreign))

    @classmethod
    def _running_on(cls, runtime: Runtime, handle: Any) -> Stream:
        with runtime.lock:
            known = _stream_with(runtime, handle)
            return known or cls._wrap(runtime, runtime.driver.adopt_queue(handle))

    def native(self) -> Any:
        """Return the CuPy stream or the PyOpenCL queue on which this stream runs."""
        self._runtime.check_open()
        with self._runtime.lock:
            return self._queue.lend()

    @property
    def __cuda_stream__(self) -> Callable[[], tuple[int, int]]:
        if self.device.backend != "cuda":
            raise AttributeError(f"a stream on {self.device} is not a CUDA stream")
        return lambda: (0, self.native().ptr)

    @staticmethod
    def current(device: DeviceLike = None) -> Stream:
        """Return the stream that receives the work of `device` in this context."""
        return Device(device)._runtime.scope.get().stream

    @property
    def device(self) -> Device:
        """The device on which it runs."""
        return self._runtime.device

    def is_done(self) -> bool:
        """Launch this stream's pending arrays, and tell whether all is finished.

        It waits only to count a mask whose chosen elements are still held.
        """
        self._runtime.check_open()
        waiting.raise_if_cancelled()
        # Launching what needs an unfinished upload would wait for it.
        if self._unfinished_uploads():
            return False
        self._launch_pending()
        crossings = self._crossings
        is_idle = self._queue.is_done() and all(crossing.is_done() for crossing in crossings)
        if done := is_idle and self._are_checks_done(None):
            self._report(crossings)
        return done

    def synchronize(self) -> None:
        """Launch this stream's pending arrays, and wait for all its work."""
        self._launch_pending()
        self._wait()
        self._report(())

    def __await__(self) -> Generator[Any, None, None]:
        """Like `synchronize`, while asyncio's loop runs."""
        if uploads := self._unfinished_uploads():
            yield from waiting.rest_async(uploads).__await__()
        yield from self.record().__await__()

    def record(self) -> Event:
        """Return an event that happens when all work given so far is finished."""
        return Event(self)

    def wait(self, event: Event | Stream) -> None:
        """Hold this stream's later work until `event`, or another stream's work so far, is done.

        The host waits only if the two are on different devices.
        """
        if isinstance(event, Stream):
            event = event.record()
        if not isinstance(event, Event):
            raise TypeError(f"a stream waits for an Event or a Stream, not {type(event).__name__}")
        self._runtime.check_open()
        if event._mark.stream._runtime is not self._runtime:
            event.synchronize()
            return
        with self._runtime.lock:
            self._await((event._mark,))
            self._add_crossings(event._crossings)

    def __enter__(self) -> Self:
        outer = self._runtime.scope.get()
        enter_scope(self._runtime, Scope(self, outer.pool, outer))
        return self

    @popping(scope_stacks)
    def __exit__(self, kind: object, *exception: object) -> None:
        leave_scope(self._runtime, self, failed=kind is not None)

    def __repr__(self) -> str:
        return f"<Stream {self._name} on {self.device}>"

    @property
    def _name(self) -> str:
        return "default" if self is self._runtime.default_scope.stream else str(self._serial)

    def _launch_pending(self) -> None:
        self._runtime.check_open()
        Runtime.launch_pending(self._runtime, self)

    def _are_checks_done(self, until: Mark | None) -> bool:
        return all(mark.is_done() for mark in self._runtime.checks.ends(self, until))

    def _unfinished_uploads(self) -> list[Crossing]:
        return [each for each in self._crossings if each.writes and not each.is_done()]

    def _work_so_far(self) -> list[Waitable]:
        """Return the ends of the work that has been launched."""
        with self._runtime.lock:
            return [self._mark(), *self._crossings]

    def _wait(self) -> None:
        crossings, checked = self._crossings, self._runtime.checks.ends(self)
        waiting.wait_for_queue(self._queue)
        if checked:
            waiting.wait(*checked)
        if crossings:
            waiting.park_for(crossings)
            self._end_crossings(crossings)

    def _report(self, finished: Sequence[Crossing]) -> None:
        """Release what finished work held, and raise its first failure."""
        self._runtime.release_finished()
        self._end_crossings(finished)
        self._runtime.checks.report(self)

    def _end_crossings(self, finished: Sequence[Crossing]) -> None:
        if finished:
            with self._runtime.lock:
                self._crossings = tuple(
                    itertools.filterfalse(finished.__contains__, self._crossings)
                )
            for crossing in finished:
                self._runtime.end_crossing(crossing)

    # The rest needs the device's lock.

    def _add_crossings(self, crossings: Iterable[Crossing]) -> None:
        everything = dict.fromkeys((*self._crossings, *crossings))
        self._crossings = tuple([each for each in everything if each.is_unsettled()])

    def _begin_run(self) -> None:
        """Have the launches up to `_end_run` share one event."""
        if self._runtime.concurrent:
            self._run_mark = Mark(self, self._marks_made + 1, None)

    def _end_run(self) -> None:
        if (mark := self._run_mark) is not None:
            self._run_mark, signal = None, self._queue.end_of_launch()
            self._marks_made += 1
            mark.number, mark.signal = self._marks_made, signal

    def _submit(
        self, launch: Launch, operands: Sequence[Operand], reads: int, payload: bytes
    ) -> Mark | None:
        """Enqueue work that reads the first `reads` operands and writes the others."""
        runtime, queue = self._runtime, self._queue
        runtime.launches += 1
        work = observed(self, launch, operands, reads, payload) if observers else launch
        if runtime.crossings:
            for position, operand in enumerate(operands):
                for crossing in runtime.rival_crossings(operand.block, position >= reads):
                    crossing.wait()
                    if crossing.writes:
                        runtime.end_crossing(crossing)
        if runtime.checks.in_doubt:
            runtime.checks.pass_on(operands[:reads], operands[reads:])
        if runtime.host_visible:
            queue.in_hand = operands, reads
        elif lost and fates.is_futile(operands, reads):
            work = _skip
        try:
            if runtime.concurrent:
                mark = self._launch_in_order(work, operands, reads, payload)
            else:
                mark = None
                work(queue, operands, payload)
        except BaseException as error:
            if is_interrupt(error):
                # The work may be queued, though the queue has not yet noted that as its latest.
                queue.record()
            elif isinstance(error, Exception):
                runtime.driver.raise_if_fatal(error)
            raise
        finally:
            if runtime.host_visible:
                queue.in_hand = None
        # A launch without a label, as that of an empty array, runs no kernel.
        if runtime.checks.in_doubt and label_of(launch) is not None:
            runtime.checks.follow(self, operands[:reads], operands[reads:])
        return mark

    def _submit_without_event(self, launch: Launch, target: Operand) -> None:
        """For a write whose readers are about to follow on this stream. Any other stream that
        needs it waits for all of this one.
        """
        try:
            self._run_mark = Mark(self, self._marks_made + 1, None)
            self._submit(launch, (target,), 0, b"")
        finally:
            self._run_mark = None

    def _launch_in_order(
        self, launch: Launch, operands: Sequence[Operand], reads: int, payload: bytes
    ) -> Mark:
        sources, targets = operands[:reads], operands[reads:]
        self._await_rivals(sources, targets)
        if partners := self._partners(operands) if self._runtime.careful else ():
            self._await([partner._mark() for partner in partners])
        try:
            launch(self._queue, operands, payload)
            mark = self._run_mark
            if mark is None or partners:
                self._marks_made += 1
                mark = Mark(self, self._marks_made, self._queue.end_of_launch())
            self._mark_uses(mark, sources, targets, partners)
        except BaseException:
            # A failed launch may have queued its first kernels, and an interrupted one all.
            self._mark_uses(self._mark(), sources, targets, partners)
            raise
        return mark

    def _await_rivals(self, sources: Sequence[Operand], targets: Sequence[Operand]) -> None:
        for source in sources:
            mark = source.block.written
            if mark is not None and mark.stream is not self:
                self._await((mark,))
        for target in targets:
            block = target.block
            mark, reads = block.written, block.reads
            if (mark is not None and mark.stream is not self) or len(reads) > (self in reads):
                self._await(block.marks())

    def _mark_uses(
        self,
        mark: Mark,
        sources: Sequence[Operand],
        targets: Sequence[Operand],
        partners: Collection[Stream],
    ) -> None:
        for source in sources:
            readers = source.block.reads
            if len(readers) > _TABLE_SIZE:
                readers = {s: read for s, read in readers.items() if not read.is_done()}
                source.block.reads = readers
            readers[self] = mark
        for target in targets:
            block = target.block
            block.stream, block.written, block.reads = self, mark, {}
        for partner in partners:
            partner._await((mark,))

    def _partners(self, operands: Sequence[Operand]) -> Collection[Stream]:
        """Return the other libraries' streams that can reach these operands."""
        shared = [operand.block for operand in operands if operand.block.shared]
        return {partner for block in shared for partner in partners_of(block)} - {self}

    def _mark(self) -> Mark:
        self._marks_made += 1
        return Mark(self, self._marks_made, self._queue.record())

    def _follows(self, mark: Mark) -> bool:
        """Tell whether this stream's next work already comes after `mark`."""
        return mark.stream is self or self._awaited.get(mark.stream._serial, -1) >= mark.number

    def _need_not_wait(self, marks: Iterable[Mark]) -> bool:
        return all(self._follows(mark) or mark.is_done() for mark in marks)

    def _await(self, marks: Iterable[Mark]) -> None:
        for mark in marks:
            if mark.stream is self or self._follows(mark):
                continue
            if mark.signal is None:
                # Its schedule is still being launched, so it has no number yet either.
                self._queue.wait(mark.stream._queue.record())
            else:
                self._queue.wait(mark.signal)
                if len(self._awaited) > _TABLE_SIZE:
                    self._awaited.clear()
                self._awaited[mark.stream._serial] = mark.number


def _stream_with(runtime: Runtime, handle: Any) -> Stream | None:
    for stream in runtime.streams:
        # CuPy's streams equal a bare address, on which its libraries cannot run.
        known = stream._queue.handle
        if not isinstance(known, CudaStreamHandle) and known == handle:
            return stream
    return None


def _skip(*_: object) -> None:
    """Stand in for a launch that would read lost values."""


class Event:
    """The point that `stream` (by default the current one) has been given work up to."""

    def __init__(self, stream: Stream | None = None) -> None:
        stream = Stream.current() if stream is None else stream
        stream._launch_pending()
        with stream._runtime.lock:
            self._mark = stream._mark()
            self._crossings = stream._crossings

    @property
    def stream(self) -> Stream:
        """The stream on which it was recorded."""
        return self._mark.stream

    def is_done(self) -> bool:
        """Tell without waiting whether it has happened."""
        self.stream._runtime.check_open()
        waiting.raise_if_cancelled()
        has_happened = all(part.is_done() for part in self._parts())
        if done := has_happened and self.stream._are_checks_done(self._mark):
            self.stream._report(self._crossings)
        return done

    def synchronize(self) -> None:
        """Wait until it has happened."""
        self.stream._runtime.check_open()
        if self._crossings:
            waiting.park_for(self._crossings)
        waiting.wait(self._mark, *self.stream._runtime.checks.ends(self.stream, self._mark))
        self.stream._report(self._crossings)

    def __await__(self) -> Generator[Any, None, None]:
        """Like `synchronize`, while asyncio's loop runs."""
        self.stream._runtime.check_open()
        yield from waiting.rest_async(self._parts()).__await__()
        self.synchronize()

    def _parts(self) -> list[Waitable]:
        return [self._mark, *self._crossings]

    def __repr__(self) -> str:
        return f"<Event on {self.stream!r}>"


def enter_scope(runtime: Runtime, scope: Scope) -> None:
    runtime.check_open()
    try:
        runtime.scope.set(scope)
        runtime.device.__enter__()
    except BaseException:
        runtime.scope.set(scope.outer or runtime.default_scope)
        raise


def leave_scope(runtime: Runtime, left: Any, failed: bool) -> None:
    """Launch the arrays that are pending on a stream or a pool whose block has ended."""
    # After an exception the arrays stay pending, so that a second error cannot hide the first.
    if not failed and runtime.closed_because is None:
        Runtime.launch_pending(runtime, left)
