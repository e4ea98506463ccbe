"""Ordered copies between the host and a device, and between devices.

The device's side is contiguous. The host's side has the same elements in C order, with any
strides and type. It goes directly if it is pinned. If not, it is *staged* whole in a pinned buffer,
or goes through the device's ring in pieces.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from xarrgpu._backends.base import Place, Queue, Signal
from xarrgpu._backends.cpu_queue import bytes_at
from xarrgpu._backends.host_addresses import host_address
from xarrgpu._dtypes import UINT8, DType, HostArray
from xarrgpu._runtime import host_memory, staging, waiting
from xarrgpu._runtime.block import Block, Mark, Operand
from xarrgpu._runtime.checks import Check, Judge
from xarrgpu._runtime.crossings import Crossing, require_values, wait_for_access
from xarrgpu._runtime.host_copy import SHARED_AWAITED_BYTES, Copy, copy_or_plan
from xarrgpu._runtime.observing import Label, labelled
from xarrgpu._runtime.pinned_pool import Lease
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._runtime.stressing import stressors
from xarrgpu._runtime.waiting import Waitable
from xarrgpu._threads.interrupts import is_interrupt

# Up to this size, a private copy of the source is cheaper than waiting for the stream.
_SNAPSHOT_BYTES = 1 << 20
_MAX_SNAPSHOTS = 64
# Up to this size, the host's copy costs no more than asking whether its memory is pinned.
_ALWAYS_STAGED_BYTES = 32 << 10
# And up to this, a copy in the background less than keeping track of the host's memory.
_ALWAYS_STAGED_BATCH_BYTES = 512 << 10
# Up to this size a blocking transfer is staged whole. Beyond, the ring's overlap of its two copies
# outweighs the cost of its threads.
_STAGED_BYTES = 16 << 20
# From this size, the ring beats the driver's own handling of pageable memory.
_RING_BYTES = 2 << 20

INDEX_CHECK = "index check"

# Launches what must precede a write. It is called under the device's lock.
Prepare: TypeAlias = Callable[[], None]


def is_direct(runtime: Runtime, host: HostArray, dtype: DType) -> bool:
    """Tell whether a stream can copy `host` as it is, at full speed and without blocking."""
    return staging.is_plain(host, dtype) and runtime.driver.is_pinned(host)


def lease_for(
    runtime: Runtime, host: HostArray, dtype: DType, is_down: bool, is_batch: bool = False
) -> Lease | None:
    """Return a pinned buffer for all of a transfer, unless that must or had better do without."""
    if runtime.host_visible or stressors or runtime.closed_because is not None:
        return None
    nbytes = host.size * dtype.itemsize
    if nbytes > (_ALWAYS_STAGED_BATCH_BYTES if is_batch else _ALWAYS_STAGED_BYTES):
        if staging.is_plain(host, dtype):
            if runtime.driver.is_pinned(host):
                return None
        elif nbytes >= _RING_BYTES:
            # That converts on several threads.
            return None
    return runtime.pinned.lease(nbytes, is_down)


def host_side(lease: Lease, host: HostArray, dtype: DType) -> Copy | None:
    """Copy between a buffer and its host array, or return the unstarted copy if it is long."""
    if host_memory.unfinished:
        host_memory.wait_for_rivals(host, lease.is_down)
    if not staging.is_plain(host, dtype):
        staged = np.ndarray(host.shape, dtype, lease.memory)
        with np.errstate(all="ignore"):
            np.copyto(*((host, staged) if lease.is_down else (staged, host)), "unsafe")
        return None
    if lease.is_down:
        return copy_or_plan(host_address(host), lease.address, host.nbytes, (lease, host))
    return copy_or_plan(lease.address, host_address(host), host.nbytes, (lease, host))


def _is_brief(host: HostArray, dtype: DType) -> bool:
    """Tell whether an assignment can stand in for `host_side`, in a transfer that blocks."""
    return host.nbytes < SHARED_AWAITED_BYTES and host.dtype is dtype and not host_memory.unfinished


def device_side(stream: Stream, operand: Operand, lease: Lease) -> Signal:
    """Start the copy between a buffer and the device, and return its end."""
    runtime, buffer = stream._runtime, lease.buffer
    if runtime.closed_because is not None:
        runtime.check_open()
    with runtime.lock:
        # An interrupt may lose the signal.
        buffer.end = stream._queue
        mark = stream._submit(lease, (operand,), int(lease.is_down), b"")
        buffer.end = end = (mark.signal if mark else None) or stream._queue.end_of_launch()
    return end


def send_without_event(stream: Stream, target: Operand, lease: Lease) -> None:
    """Like `device_side`. The buffer counts as busy while the stream is, or until it is told."""
    runtime = stream._runtime
    if runtime.closed_because is not None:
        runtime.check_open()
    with runtime.lock:
        lease.buffer.end = stream._queue
        stream._submit_without_event(lease, target)


def upload(
    stream: Stream,
    target: Operand,
    host: HostArray,
    dtype: DType,
    blocking: bool,
    prepare: Prepare | None = None,
    label: Label | None = None,
) -> None:
    """Start the copy. If `blocking`, return only once `host` may change."""
    runtime = stream._runtime
    nbytes = host.size * dtype.itemsize
    may_stage = blocking and nbytes <= _STAGED_BYTES and host.dtype.kind in "biufc"
    if may_stage and (lease := lease_for(runtime, host, dtype, False)):
        lease.named = label
        if _is_brief(host, dtype):
            np.ndarray(host.shape, dtype, lease.memory)[...] = host
        elif (copy := host_side(lease, host, dtype)) is not None:
            copy.run()
        if runtime.crossings:
            runtime.let_crossings_pass((), (target,))
        with runtime.lock:
            if prepare is not None:
                prepare()
            device_side(stream, target, lease)
        return
    label = label or Label("upload", "upload", nbytes)
    is_large = label.nbytes >= _RING_BYTES
    if stressors and not blocking:
        _hold_back(stream, target.block)
        # A driver would copy a small source at once, and so hide a change that comes too early.
        is_large = True
    is_straight = (is_large or not blocking) and is_direct(runtime, host, dtype)
    # Casts that can warn or fail are made here, in the caller's thread.
    if is_large and not is_straight and host.dtype.kind in "biuf" + dtype.kind:
        _crossing(stream, target, True, host, dtype, label).run(host, blocking, prepare)
        return
    host_memory.wait_for_rivals(host, False, stream if is_straight and not blocking else None)
    if not staging.is_plain(host, dtype):
        with np.errstate(all="ignore"):
            converted = np.ascontiguousarray(host, dtype)
        upload(stream, target, converted, dtype, blocking, prepare, label)
        return
    if runtime.crossings:
        runtime.let_crossings_pass((), (target,))
    is_private = blocking and _needs_snapshot(stream, host)
    mark = None
    try:
        with runtime.lock:
            if prepare is not None:
                prepare()
            mark = _start(stream, target, host.copy() if is_private else host, False, label)
        if not blocking:
            host_memory.note_use(host, False, mark)
        elif not is_private:
            _finish(mark)
    except BaseException as error:
        if not is_private:
            _see_out(stream, mark, error)
        raise


def _needs_snapshot(stream: Stream, host: HostArray) -> bool:
    runtime = stream._runtime
    if runtime.host_visible and not runtime.concurrent and stream._queue.is_done():
        return False
    return (
        host.nbytes <= _SNAPSHOT_BYTES and len(runtime.in_flight.get(stream, ())) < _MAX_SNAPSHOTS
    )


def _crossing(
    stream: Stream, operand: Operand, writes: bool, host: HostArray, dtype: DType, label: Label
) -> Crossing:
    ring, pieces = stream._runtime.ring(), staging.pieces(host, dtype)
    move = partial(ring.send if writes else ring.fetch, operand, dtype)
    return Crossing(stream, operand, writes, move, pieces, label, staging.is_plain(host, dtype))


def _fetch_through_ring(
    stream: Stream, source: Operand, host: HostArray, dtype: DType, label: Label, blocking: bool
) -> Crossing:
    crossing = _crossing(stream, source, False, host, dtype, label)
    crossing.run(host, blocking)
    return crossing


def download(
    stream: Stream, source: Operand, host: HostArray, dtype: DType, label: Label | None = None
) -> None:
    """Copy, and wait for it."""
    runtime = stream._runtime
    nbytes = host.size * dtype.itemsize
    if nbytes <= _STAGED_BYTES and (lease := lease_for(runtime, host, dtype, True)):
        lease.named = label
        _download_staged(stream, source, host, dtype, lease)
    else:
        _download_unstaged(
            stream, source, host, dtype, label or Label("download", "download", nbytes)
        )
    if runtime.checks.in_doubt:
        runtime.checks.report_read(source.block, stream)


def _download_staged(
    stream: Stream, source: Operand, host: HostArray, dtype: DType, lease: Lease
) -> None:
    """Queue the copy right behind the kernel that it waits for, so that there is one wait."""
    runtime, queue = stream._runtime, stream._queue
    if runtime.crossings:
        runtime.let_crossings_pass((source,), ())
    with runtime.lock:
        lease.buffer.end = queue
        stream._submit(lease, (source,), 1, b"")
    if _is_brief(host, dtype):
        # What can be done while the device works costs nothing.
        staged = np.ndarray(host.shape, dtype, lease.memory)
        waiting.wait_for_queue(queue)
        host[...], lease.buffer.end = staged, None
        return
    waiting.wait_for_queue(queue)
    lease.buffer.end = None
    if (copy := host_side(lease, host, dtype)) is not None:
        copy.run()


def _download_unstaged(
    stream: Stream, source: Operand, host: HostArray, dtype: DType, label: Label
) -> None:
    runtime = stream._runtime
    runtime.check_open()
    host_memory.wait_for_rivals(host, True)
    if label.nbytes >= _RING_BYTES and not is_direct(runtime, host, dtype):
        _fetch_through_ring(stream, source, host, dtype, label, blocking=True)
    elif staging.is_plain(host, dtype):
        _download_plainly(stream, source, host, label)
    else:
        plain = np.empty(host.shape, dtype)
        _download_plainly(stream, source, plain, label)
        with np.errstate(all="ignore"):
            host[...] = plain


def _download_plainly(stream: Stream, source: Operand, host: HostArray, label: Label) -> None:
    runtime = stream._runtime
    if runtime.crossings:
        runtime.let_crossings_pass((source,), ())
    if not (runtime.host_visible or runtime.driver.is_pinned(host)):
        # A copy to pageable memory can block its caller, who holds the lock: wait first.
        wait_for_access(runtime, source.block, writes=False)
        waiting.wait_for_queue(stream._queue)
    mark = None
    try:
        with runtime.lock:
            mark, fate = _start(stream, source, host, True, label), source.block.fate
        _finish(mark)
    except BaseException as error:
        _see_out(stream, mark, error)
        raise
    if fate is not None:
        fate.raise_if_lost()


def start_download(
    stream: Stream, source: Operand, host: HostArray, dtype: DType, is_straight: bool
) -> Waitable:
    """Start a copy that counts as work of `stream`. `is_straight` is what `is_direct` says."""
    label = Label("download", "download", host.size * dtype.itemsize)
    if is_straight:
        host_memory.wait_for_rivals(host, True, stream)
    if stressors:
        _hold_back(stream, None if is_straight else source.block)
    if is_straight:
        mark = _start(stream, source, host, True, label)
        host_memory.note_use(host, True, mark)
        return mark
    return _fetch_through_ring(stream, source, host, dtype, label, blocking=False)


def copy_between(
    source_stream: Stream, source: Operand, stream: Stream, target: Operand, nbytes: int
) -> None:
    """Copy to new memory on another device. Return once `source` may change."""
    here, there = source_stream._runtime, stream._runtime
    label = Label("copy", f"{here.device} to {there.device}", nbytes)
    wait_for_access(here, source.block, writes=False)
    require_values(here, source.block)
    if here.host_visible:
        upload(stream, target, bytes_at(source, nbytes), UINT8, True, label=label)
    elif there.host_visible:
        wait_for_access(there, target.block, writes=True)
        try:
            download(source_stream, source, bytes_at(target, nbytes), UINT8, label)
        except BaseException:
            # The target is about to return to a pool that knows nothing of this copy.
            source_stream._queue.synchronize()
            raise
    elif there.driver.reaches(here.driver):
        copy = labelled(lambda queue, *_: queue.copy(target, source, nbytes), label)
        mark = None
        try:
            with there.lock:
                mark = stream._submit(copy, (target,), 0, b"") or stream._mark()
            _finish(mark)
        except BaseException as error:
            _see_out(stream, mark, error)
            raise
    else:
        relay = partial(here.ring().relay, source, there.ring(), target)
        Crossing(stream, target, True, relay, staging.spans(nbytes), label, True).run(None, True)
    here.checks.report_read(source.block, source_stream)


def _hold_back(stream: Stream, crossed: Block | None) -> None:
    stream._runtime.check_open()
    for stressor in stressors[-1:]:
        stressor.hold_back(stream, crossed)


def check_later(
    stream: Stream, source: Operand, judge: Judge | Check, spoilt: Sequence[Operand] = ()
) -> Check:
    """Fetch a uint64 without waiting. The error that `judge` finds in it is raised later.

    Reading `spoilt` raises it too, as does reading whatever is computed from them or from `source`.
    """
    checks = stream._runtime.checks
    check = judge if isinstance(judge, Check) else checks.new_check(stream, judge)
    with stream._runtime.lock:
        fetch_verdicts(stream, source, [check])
        source.block.doubts += (check,)
        checks.pass_on((source,), spoilt)
    return check


def fetch_verdicts(stream: Stream, source: Operand, checks: Sequence[Check]) -> None:
    """Start checks whose verdicts lie in a row. Needs the device's lock."""
    page = stream._runtime.checks.free_page()
    room = page[: len(checks)]
    mark = _start(stream, source, room, True, Label("download", INDEX_CHECK, room.nbytes))
    stream._runtime.checks.add(checks, mark, page, source.block.fate)


def uses_of_sources(stream: Stream) -> list[Waitable]:
    """Return what the copies of `stream` need their host memory until."""
    with stream._runtime.lock:
        copies = stream._runtime.in_flight.get(stream)
        last = [copies[-1][0]] if copies else []
    return [*last, *[crossing.errand for crossing in stream._crossings]]


def _finish(mark: Mark) -> None:
    waiting.wait(mark)
    mark.stream._runtime.drop_finished_copies()


def _see_out(stream: Stream, mark: Mark | None, error: BaseException) -> None:
    """A queued copy cannot be withdrawn, and the caller will take its memory to be free."""
    if mark is not None:
        waiting.rest([mark])
    elif is_interrupt(error):
        waiting.rest(stream._work_so_far()[:1])


def _start(stream: Stream, operand: Operand, host: HostArray, is_down: bool, label: Label) -> Mark:
    host = _bytes_of(host)
    held: list[object] = [host]

    def launch(queue: Queue, places: Sequence[Place], payload: bytes) -> None:
        held.append((queue.download if is_down else queue.upload)(places[0], host))

    runtime = stream._runtime
    runtime.check_open()
    with runtime.lock:
        try:
            mark = stream._submit(labelled(launch, label), (operand,), int(is_down), b"")
            mark = mark or stream._mark()
            runtime.keep_until(mark, held)
        except BaseException as error:
            if is_interrupt(error):
                runtime.keep_until(stream._mark(), held)
            raise
    return mark


def _bytes_of(contiguous: HostArray) -> HostArray:
    return contiguous.reshape(-1).view(UINT8)
