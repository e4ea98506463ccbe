"""Streams batches through devices, with upload, compute and download overlapping."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import operator
import sys
import threading
import warnings
from collections import deque
from collections.abc import AsyncIterable, Callable, Generator, Iterable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from time import perf_counter
from typing import Any, Self

import numpy as np

from xarrgpu._errors import user_stack_level
from xarrgpu._flow import scheduling
from xarrgpu._flow.batches import Batch
from xarrgpu._flow.station import Station
from xarrgpu._runtime import capturing, host_copy, waiting
from xarrgpu._runtime.device import Device, DeviceLike, open_runtimes
from xarrgpu._runtime.kernel_cache import host_compiler
from xarrgpu._threads import Crew, Errand, Latch, dismiss_idle_threads, is_held_here, is_our_thread
from xarrgpu._threads.finalisers import finaliser
from xarrgpu._threads.interrupts import synchronous

# With several devices, the most batches for each that are taken and not yet yielded.
_WINDOW = 8
_END = object()
# Waking from a sleep takes longer than a small batch does, so the consumer first polls this long.
_SPIN_SECONDS = 1e-3
# Its `vars` stand for a thread. Unlike a thread's number, they never pass to another.
_this_thread = threading.local()


def pipeline(
    function: Callable[..., Any],
    batches: Iterable[Any],
    devices: Iterable[DeviceLike] | DeviceLike = None,
    out: Any = None,
    *,
    args: Sequence[Any] = (),
    progress: bool | str = False,
) -> Pipeline:
    """Return an iterator over `function(batch, *args)` for each batch, as host arrays, in order.

    A batch is an array, or a tuple of arguments. `args` go to each device once, as do those of a
    `functools.partial`; they are read-only unless they are on the only device already. `out[i]`
    takes the result of batch `i`. `progress` shows a tqdm bar, and may be its title. Of several
    `devices`, the faster take more batches.
    """
    capturing.refuse("start a pipeline", "capture the pipeline's function instead.")
    if not callable(function):
        raise TypeError(f"pipeline takes a function first, not {type(function).__name__}")
    if inspect.iscoroutinefunction(function):
        raise TypeError("a pipeline's function runs on a thread, so it cannot be a coroutine")
    if isinstance(batches, AsyncIterable) and not isinstance(batches, Iterable):
        raise TypeError("batches cannot be asynchronous: give a plain iterable, which may block")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"args must be a tuple of arguments, not {type(args).__name__}")
    if out is not None and (
        not hasattr(out, "__getitem__") or hasattr(out, "backend") or getattr(out, "ndim", 1) == 0
    ):
        raise TypeError(f"out must be host arrays, one for each batch, not {type(out).__name__}")
    is_one = isinstance(devices, str) or not isinstance(devices, Iterable)
    chosen = [Device(each) for each in ([devices] if is_one else devices)]  # type: ignore[arg-type, union-attr]
    if not chosen:
        raise ValueError("a pipeline needs at least one device")
    # A memory map makes each of its views in Python.
    source = iter(np.asarray(batches) if type(batches) is np.memmap else batches)
    bar = _progress_bar(progress, batches) if progress else None
    # Any other iterable may fill one buffer again and again.
    is_lasting = type(batches) in (list, tuple) or isinstance(batches, np.ndarray)
    is_alone = all(device is chosen[0] for device in chosen)
    stations = [Station(each, function, args, out, is_alone, len(chosen) > 1) for each in chosen]
    return Pipeline(_Run(stations, source, is_lasting, out, bar))


def _progress_bar(progress: bool | str, batches: Iterable[Any]) -> Callable[[], Any]:
    try:
        tqdm = importlib.import_module("tqdm.auto").tqdm
    except ImportError as error:
        raise ImportError("a progress bar needs tqdm: pip install tqdm") from error
    title, total = progress if isinstance(progress, str) else None, operator.length_hint(batches)
    return lambda: tqdm(desc=title, total=total or None, unit="batch")


class _Run:
    """The side of a pipeline that runs in its consumer: it feeds the stations, and collects."""

    def __init__(
        self,
        stations: list[Station],
        source: Iterator[Any],
        is_lasting: bool,
        out: Any,
        make_bar: Callable[[], Any] | None,
    ) -> None:
        self._stations, self._is_lasting, self._make_bar = stations, is_lasting, make_bar
        self._source: Iterator[Any] | None = source
        self.out = out
        self.is_unused, self.is_dropped = True, False
        self._consumer: object = None
        self._taken = 0
        self._window: deque[Batch] = deque()
        self._most_taken = _WINDOW * len(stations)
        self._loads = [station.load for station in stations]
        # Unless the iterable is lasting: the station of the latest batch until that is launched,
        # and then what still reads the batch's memory.
        self._reader: Station | None = None
        self._reading: list[waiting.Waitable] = []
        self._patience = scheduling.Patience()
        self._keeps_copy_threads = False
        self._on_gpus = all(station.kernels.device.is_gpu for station in stations)

    def results(self) -> Generator[Any, None, None]:
        self._consumer = vars(_this_thread)
        with contextlib.ExitStack() as cleanup:
            bar = self._make_bar and cleanup.enter_context(self._make_bar())
            cleanup.callback(self._drain)
            yield from self._deliveries(bar)
            for station in self._stations:
                station.kernels.synchronize()
            # Starting them again would take the next pipeline as long as dozens of batches.
            self._keeps_copy_threads = self._on_gpus

    def _deliveries(self, bar: Any) -> Generator[Any, None, None]:
        window, stations, idle_since = self._window, self._stations, 0.0
        while self._source is not None or window:
            waiting.raise_if_cancelled()
            # A lasting iterable never blocks, so it keeps the devices busy for a slow consumer.
            has_moved = self._is_lasting and self._feed()
            for station in stations:
                has_moved |= station.advance()
            is_free = self._is_lasting or self._is_source_free()
            timeout = None
            if is_free and window and window[0].is_finished:
                result = [self._deliver(window.popleft())]
                if not (window or self._is_lasting):
                    self._patience.note_all_delivered()
                if bar is not None:
                    bar.update()
                # Not kept here while the consumer has it.
                yield result.pop()
                has_moved = True
            elif is_free and not self._is_lasting:
                timeout = (self._patience.seconds_left() if window else 0) or None
                has_moved |= timeout is None and self._feed()
            if has_moved or host_copy.lend_a_hand():
                idle_since = 0.0
            elif window:
                idle_since = idle_since or perf_counter()
                self._idle(idle_since, timeout)

    def _is_source_free(self) -> bool:
        """Tell whether the latest batch has been launched, and its memory may change."""
        if self._reader is not None and self._reader.staging:
            return False
        self._reader = None
        return not self._reading or waiting.have_ended(self._reading)

    def _idle(self, since: float, timeout: float | None) -> None:
        """Return at once to poll again, or else once anything has happened."""
        stations = self._stations
        is_alone = not any(station.uses_thread for station in stations)
        # Polling would take the GIL from a function's thread, and a core from a CPU's kernels.
        may_poll = is_alone and self._on_gpus and waiting.gevent_hub() is None
        if may_poll and perf_counter() - since < _SPIN_SECONDS:
            waiting.offer_the_gil()
            return
        awaited = [each for station in stations for each in station.awaited()]
        if awaited := awaited + self._reading[-1:]:
            waiting.park_for_any(awaited, timeout)

    def _feed(self) -> bool:
        """Start the next batch if a device has room for it. Tell whether anything has changed."""
        if self._source is None or len(self._window) >= self._most_taken:
            return False
        index = scheduling.choose(self._loads, self._most_taken)
        if index is None:
            return False
        for station in self._stations:
            if station.is_stopped:
                return False
        batch, station = Batch(self._taken), self._stations[index]
        try:
            began = perf_counter()
            data = next(self._source, _END)
            seconds = perf_counter() - began
            if data is _END:
                self._source = None
                return True
            self._taken += 1
            station.accept(batch, data)
            if not self._is_lasting:
                self._reader, self._reading = station, station.uses_of_source()
                self._patience.note_item(seconds, bool(batch.arriving))
        except synchronous(Exception) as error:
            batch.error, batch.is_finished, self._source = error, True, None
        self._window.append(batch)
        return True

    def _deliver(self, batch: Batch) -> Any:
        try:
            result = batch.result()
            if self.out is not None and not batch.is_in_out:
                self.out[batch.number] = result
        except Exception as error:
            error.add_note(f"It was raised for batch {batch.number} of the pipeline.")
            with contextlib.suppress(AttributeError):
                error.batch = batch.number  # type: ignore[attr-defined]
            raise
        return result

    def _drain(self) -> None:
        stations, self._stations, self._source = self._stations, [], None
        self._window.clear()
        for station in stations:
            station.is_stopped = True
        if not self.is_dropped or _may_wait(self._consumer):
            for station in stations:
                station.drain()
            dismiss_idle_threads(host_copy.threads() if self._keeps_copy_threads else None)


def _may_wait(consumer: object) -> bool:
    """The cycle collector can finalise a pipeline anywhere, even where its work is waited for."""
    return not (
        sys.is_finalizing()
        or (is_our_thread() and vars(_this_thread) is not consumer)
        or is_held_here(host_compiler)
        or any(is_held_here(runtime.lock) for runtime in open_runtimes())
    )


def _drop(run: _Run, results: Generator[Any, None, None]) -> None:
    was_unused, run.is_unused, run.is_dropped = run.is_unused, False, True
    results.close()
    if was_unused and run.out is not None:
        message = "a pipeline fills `out` only as it is iterated, and this one never was"
        warnings.warn(message, RuntimeWarning, stacklevel=user_stack_level())


class Pipeline:
    """The results of `pipeline`, for `for` or `async for`.

    Closing it, or dropping it, finishes the work that has begun and releases all that it holds.
    """

    __slots__ = ("__del__", "__dict__", "__weakref__")

    def __init__(self, run: _Run) -> None:
        self._run, self._results = run, run.results()
        self.__del__ = finaliser(partial(_drop, run, self._results))
        # Under `async for`, this crew runs each step, and the iterable keeps this one context.
        self._crew, self._context = Crew("consumer", 1), copy_context()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._run.is_unused = False
        return next(self._results)

    def close(self) -> None:
        """Finish the work that has begun, and release the threads and the memory."""
        self._run.is_unused = False
        self._results.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        import asyncio

        found: list[Any] = []
        cancelled = Latch()
        step = self._off_the_loop(lambda: found.append(next(self, _END)), cancelled)
        try:
            await waiting.rest_async([step])
        except asyncio.CancelledError:
            cancelled.set()
            await self.aclose()
            raise
        step.synchronize()
        if found[0] is _END:
            raise StopAsyncIteration
        return found.pop()

    async def aclose(self) -> None:
        """Like `close`, while the event loop runs."""
        await waiting.drain_async([self._off_the_loop(self.close, None)])
        dismiss_idle_threads()

    def _off_the_loop(self, call: Callable[[], None], cancelled: Latch | None) -> Errand:
        def run() -> None:
            waiting.cancellation.set(cancelled)
            call()

        errand = Errand(self._context.run, [run])
        errand.start(self._crew)
        return errand
