"""One device's part in a pipeline: moves each batch on through its stages.

The pipeline's consumer does that whenever it asks for a result, and in between the device and the
copy threads work on. A function that is slow to return gets a thread, so that it holds up nothing.
"""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from xarrgpu._array.ndarray import ndarray
from xarrgpu._dtypes import UINT8, DType, HostArray, canonical
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.transfer import staged_upload, upload
from xarrgpu._flow.batches import Batch, Fetch, is_numbers, is_uploaded, targets_in
from xarrgpu._flow.nests import rebuilt
from xarrgpu._flow.pipeline_args import Constants
from xarrgpu._flow.scheduling import Load
from xarrgpu._functions.creation import asarray
from xarrgpu._functions.operands import own
from xarrgpu._runtime import host_copy, host_memory, transfer, waiting
from xarrgpu._runtime.device import Device
from xarrgpu._runtime.observing import is_profiling
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.stream import Stream
from xarrgpu._runtime.waiting import Waitable
from xarrgpu._threads import Crew, Latch
from xarrgpu._threads.interrupts import is_interrupt, synchronous

# One batch in each stage, and one to absorb their jitter. More are no faster.
_DEPTH = 4
# The device memory that a batch is taken to need, in multiples of its input.
_FOOTPRINT = 4
# A GPU moves this much in less time than the host takes to order two streams.
_ONE_STREAM_BYTES = 256 << 10
# After two calls in a row that took this long, handing a batch to a thread pays.
_SLOW_SECONDS = 1e-3
_PLAIN_ARRAYS = (np.ndarray, np.memmap)


class Station:
    def __init__(
        self,
        device: Device,
        function: Callable[..., Any],
        constants: Sequence[Any],
        out: Any,
        is_alone: bool,
        is_shared: bool,
    ) -> None:
        """`is_alone`: no other device has a station. `is_shared`: there are other stations."""
        self._device, self._out = device, np.asarray(out) if type(out) is np.memmap else out
        self._function = Constants(device, is_alone).bound(function, constants)
        self.load = Load(_DEPTH)
        self._runtime = runtime = device._runtime
        self._streams = [
            Stream._wrap(runtime, runtime.driver.new_queue(timed=is_profiling())) for _ in range(3)
        ]
        self._uploads, self.kernels, self._downloads = self._streams
        self._uploading, self._computing = _context_of(self._uploads), _context_of(self.kernels)
        self._uploading_small = _context_of(self.kernels)
        self._computing.run(waiting.cancellation.set, None)
        self._small_bytes = _ONE_STREAM_BYTES if device.is_gpu else -1
        # The type of the latest host array, and that of its upload.
        self._dtypes: tuple[DType | None, DType] = None, UINT8
        self._crew = Crew("pipeline", 1)
        self._room = Pool.current(device).limit or device.limits.memory_bytes
        # The batches that wait: for copies to pinned buffers; for the function's thread; for the
        # device; for copies out of pinned buffers.
        self.staging: deque[Batch] = deque()
        self._calling: deque[Batch] = deque()
        self._running: deque[Batch] = deque()
        self._unstaging: deque[Batch] = deque()
        self._needs_thread, self._slow_calls = is_shared, 0
        # Whether the latest batch has an upload that reads the host's array itself.
        self._reads_source = False
        # Only the entries of a list can be the same memory, which must get the results in turn.
        self._may_repeat = not isinstance(out, np.ndarray)
        # Those that `_unstage` may have yet to write, with their batches' numbers.
        self._late_targets: deque[tuple[int, HostArray]] = deque()
        # Set from outside too, to drop the batches that have not reached the function.
        self.is_stopped = False

    def accept(self, batch: Batch, data: Any) -> None:
        """Start to upload a batch."""
        self._reads_source = False
        if type(data) in _PLAIN_ARRAYS:
            batch.args.append(self._placed(batch, data))
        else:
            place = partial(self._placed, batch)
            for each in data if isinstance(data, tuple) else (data,):
                batch.args.append(rebuilt(each, place, is_numbers))
        self.load.depth = min(self._room // (_FOOTPRINT * batch.nbytes + 1) or 1, _DEPTH)
        self.load.begin()
        self.staging.append(batch)

    def uses_of_source(self) -> list[Waitable]:
        """Return what needs the latest batch's host memory, even once it has left `staging`."""
        return transfer.uses_of_sources(self._uploads) if self._reads_source else []

    def advance(self) -> bool:
        """Move the batches on as far as that needs no wait, and tell whether any has moved."""
        has_moved = False
        while self._calling and self._is_due(self._calling[0]):
            batch = self._calling[0]
            batch.awaited = batch.ends
            self._running.append(self._calling.popleft())
            has_moved = True
        while self._running and self._is_due(self._running[0]):
            self._unstage(self._running[0])
            self._unstaging.append(self._running.popleft())
            has_moved = True
        if self.staging and self._is_due(self.staging[0]):
            self._launch()
            has_moved = True
        while self._unstaging and self._is_due(self._unstaging[0]):
            self._unstaging.popleft().is_finished = has_moved = True
            self.load.end()
        return has_moved

    def awaited(self) -> list[Waitable]:
        """Return what `advance` waits for. Any one of them may let it go on."""
        stages = self.staging, self._calling, self._running, self._unstaging
        return [stage[0].awaited[-1] for stage in stages if stage and stage[0].awaited]

    @property
    def uses_thread(self) -> bool:
        return bool(self._calling)

    def drain(self) -> None:
        """Wait until nothing is left to run, even in a cancelled task. Failures are not raised."""
        if self._calling:
            is_idle = Latch()
            self._crew.submit(is_idle.set)
            waiting.rest([is_idle])
        runtime = self._runtime
        stages = self._unstaging, self._running, self._calling, self.staging
        batches = [batch for stage in stages for batch in stage]
        if runtime.closed_because is None:
            ends = [end for stream in self._streams for end in stream._work_so_far()]
            waiting.rest(waiting.left_after_spinning(ends))
            for batch in batches:
                # Nothing cancels this context.
                self._computing.run(self._unstage, batch)
            runtime.drop_finished_copies()
            for stream in self._streams:
                runtime.checks.forget(stream)
                runtime.crossings.difference_update(stream._crossings)
        # An interrupt may have dropped a batch between two stages.
        host_copy.finish_all()
        for held in (*stages, *[each.args for each in batches], *[e.uploads for e in batches]):
            held.clear()

    def _is_due(self, batch: Batch) -> bool:
        awaited = batch.awaited
        try:
            while awaited:
                if not awaited[-1].is_done():
                    return False
                awaited.pop()
        except synchronous(Exception) as error:
            self._fail(batch, error)
        return True

    def _fail(self, batch: Batch, error: BaseException) -> None:
        batch.error, self.is_stopped = batch.error or error, True

    def _placed(self, batch: Batch, leaf: Any) -> Any:
        if type(leaf) in _PLAIN_ARRAYS:
            runtime, host = self._runtime, np.asarray(leaf)
            if host.dtype is not self._dtypes[0]:
                self._dtypes = host.dtype, runtime.implicit(canonical(host.dtype))
            dtype = self._dtypes[1]
            is_small = host.nbytes <= self._small_bytes
            context = self._uploading_small if is_small else self._uploading
            if staged := context.run(staged_upload, runtime, host, dtype):
                batch.uploads.append(staged)
                batch.nbytes += host.size * dtype.itemsize
                if (copy := staged.copy) is not None:
                    batch.awaited.append(copy)
                    copy.start()
                return staged.array
            array = self._uploading.run(upload, runtime, host, dtype, "K", False)
        elif is_uploaded(leaf):
            # A copy even of a device array, whose owner may go on to reuse it.
            device = self._device
            array = self._uploading.run(asarray, leaf, device=device, copy=True, blocking=False)
        else:
            return leaf
        self._reads_source = True
        batch.nbytes += array.nbytes
        if crossings := self._uploads._crossings:
            batch.arriving = [each for each in crossings if each.is_unsettled()]
        return array

    def _launch(self) -> None:
        """Call the function for the first batch, or have its thread do so."""
        # A function that waits for the device should find the next batches there.
        for batch in self.staging:
            if batch.awaited and not self._is_due(batch):
                break
            if batch.uploads:
                self._send(batch)
        batch = self.staging[0]
        needs_thread = self._needs_thread or self._slow_calls > 1 or self._calling
        if needs_thread or batch.arriving or waiting.gevent_hub():
            called = Latch()
            batch.awaited = [called]
            self._calling.append(self.staging.popleft())
            self._crew.submit(partial(self._call_on_thread, batch, called))
        else:
            self._computing.run(self._compute, batch)
            batch.awaited = batch.ends
            self._running.append(self.staging.popleft())

    def _send(self, batch: Batch) -> None:
        try:
            while batch.uploads:
                if lease := batch.uploads.pop().send(self.kernels):
                    batch.leases.append(lease)
        except synchronous(Exception) as error:
            batch.error = error

    def _call_on_thread(self, batch: Batch, called: Latch) -> None:
        try:
            self._computing.run(self._compute, batch)
        except BaseException as error:
            self._fail(batch, error)
        called.set()

    def _compute(self, batch: Batch) -> None:
        args, kernels = batch.args, self.kernels
        if batch.error is not None:
            self.is_stopped = True
        try:
            if batch.arriving:
                waiting.wait(*batch.arriving)
            if not self.is_stopped:
                began = perf_counter()
                result = self._function(*args)
                args.clear()
                batch.outline = self._fetched(batch, result)
                del result
                is_slow = perf_counter() - began > _SLOW_SECONDS
                self._slow_calls = self._slow_calls + 1 if is_slow else 0
        except StopIteration as error:
            self._fail(batch, RuntimeError("the function raised StopIteration"))
            batch.error.__cause__ = error  # type: ignore[union-attr]
        except BaseException as error:
            if is_interrupt(error):
                raise
            self._fail(batch, error)
        finally:
            args.clear()
        # Whatever it returns, a batch is unfinished while its kernels run.
        if not batch.follows_kernels or kernels._crossings:
            try:
                batch.ends += kernels._work_so_far()
            except synchronous(Exception) as error:
                self._fail(batch, error)

    def _fetched(self, batch: Batch, result: Any) -> Any:
        out, number = self._out, batch.number
        if type(result) is ndarray:
            if out is None:
                return self._fetch(batch, result)
            if type(out) is np.ndarray and number < len(out) and out.flags.writeable:
                target = out[number, ...]
                if target.shape == result._layout.shape and target.dtype is result._form.dtype:
                    batch.is_in_out = True
                    return self._fetch(batch, result, target)
        pairs = targets_in(out, number, result)
        if pairs is None:
            return rebuilt(result, partial(self._fetch, batch))
        batch.is_in_out = True
        fetched = [self._fetch(batch, array, target) for array, target in pairs]
        return (
            getattr(result, "_make", tuple)(fetched)
            if isinstance(result, (tuple, list))
            else fetched[0]
        )

    def _fetch(self, batch: Batch, leaf: Any, target: HostArray | None = None) -> Any:
        array = leaf if type(leaf) is ndarray else own(leaf)
        if not isinstance(array, ndarray):
            return leaf
        form, layout = array._form, array._layout
        if form.runtime.device is not self._device:
            raise ValueError(
                f"the function ran on {self._device}, but its result is on {array.device}"
            )
        is_small = layout.size * form.itemsize <= self._small_bytes
        started = Fetch(array, target, self.kernels if is_small else self._downloads, True)
        started.is_scalar = layout is SCALAR
        batch.fetches.append(started)
        batch.ends += started.ends
        batch.follows_kernels = is_small and started.staged is not None
        if target is not None and self._may_repeat:
            self._keep_in_turn(batch, array, started)
        return started

    def _keep_in_turn(self, batch: Batch, array: ndarray, fetch: Fetch) -> None:
        """A result that is not staged can arrive before an earlier one that is."""
        late, target = self._late_targets, fetch.host
        while late and late[0][0] <= batch.number - _DEPTH:
            late.popleft()
        if fetch.staged is None:
            if not any(np.may_share_memory(target, each) for _, each in late):
                return
            again = Fetch(array, np.empty_like(target), self._downloads)
            batch.ends += again.ends
            batch.overwrites.append((target, again.host))
        late.append((batch.number, target))

    def _unstage(self, batch: Batch) -> None:
        while batch.leases:
            batch.leases.pop().buffer.end = None
        may_repeat = batch.is_in_out and self._may_repeat
        try:
            for fetch in batch.fetches:
                if fetch.staged is not None:
                    fetch.unstage()
                    batch.awaited += fetch.ends
                    if may_repeat and fetch.ends:
                        host_memory.note_use(fetch.host, True, fetch.ends[0])
            while batch.overwrites:
                target, values = batch.overwrites.pop(0)
                host_memory.wait_for_rivals(target, True)
                target[...] = values
        except synchronous(Exception) as error:
            self._fail(batch, error)


def _context_of(stream: Stream) -> contextvars.Context:
    """Return the caller's context with `stream` entered for good."""
    context = contextvars.copy_context()
    context.run(stream.__enter__)
    return context
