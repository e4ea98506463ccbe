"""Ordered copies of contiguous bytes between the host and a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xarrgpu._backends.base import Place, Queue
from xarrgpu._dtypes import HostArray
from xarrgpu._runtime.block import Mark, Operand
from xarrgpu._runtime.checks import Check, Judge
from xarrgpu._runtime.stream import Stream

# Up to this size, a private copy of the source is cheaper than waiting for the stream.
_SNAPSHOT_BYTES = 1 << 20
_MAX_SNAPSHOTS = 64
_STAGING_BYTES = 1 << 16


def start_upload(stream: Stream, target: Operand, host: HostArray, blocking: bool) -> Mark | None:
    """Enqueue the copy. Return what to wait for, outside the lock, before `host` may change."""
    queued = len(stream._runtime.in_flight.get(stream, ()))
    if blocking and host.nbytes <= _SNAPSHOT_BYTES and queued < _MAX_SNAPSHOTS:
        host, blocking = host.copy(), False
    mark = _start(stream, stream._queue.upload, target, 0, host)
    return mark if blocking else None


def download(stream: Stream, source: Operand, host: HostArray, blocking: bool) -> None:
    runtime = stream._runtime
    runtime.check_open()
    if blocking and not runtime.host_visible:
        if host.nbytes <= _STAGING_BYTES:
            _download_staged(stream, source, host)
            runtime.checks.report_read(source.block, stream)
            return
        # A copy to pageable memory can block its caller, who holds the lock: wait first.
        if runtime.concurrent and (written := source.block.written):
            written.synchronize()
        stream._queue.synchronize()
    mark = _start(stream, stream._queue.download, source, 1, host)
    if blocking:
        finish(mark)
        runtime.checks.report_read(source.block, stream)


def check_later(stream: Stream, source: Operand, judge: Judge) -> None:
    """Fetch a uint64 without waiting. The error that `judge` finds in it is raised later."""
    checks = stream._runtime.checks
    with stream._runtime.lock:
        slot = checks.free_slot()
        mark = _start(stream, stream._queue.download, source, 1, slot)
        checks.add(Check(mark, slot, judge), source.block)


def _download_staged(stream: Stream, source: Operand, host: HostArray) -> None:
    """Queue a small copy right behind the kernel that it waits for, so that there is one wait."""
    runtime, queue = stream._runtime, stream._queue
    try:
        buffer = runtime.staging_buffers.pop()
    except IndexError:
        buffer = runtime.driver.staging_buffer(_STAGING_BYTES)
    staged, held = buffer[: host.nbytes], []
    with runtime.lock:
        stream._submit(lambda *_: held.append(queue.download(source, staged)), (source,), 1, b"")
    queue.synchronize()
    host[:] = staged
    runtime.staging_buffers.append(buffer)


def finish(mark: Mark) -> None:
    mark.synchronize()
    mark.stream._runtime.drop_finished_copies()


def _start(
    stream: Stream,
    copy: Callable[[Place, HostArray], object],
    operand: Operand,
    reads: int,
    host: HostArray,
) -> Mark:
    held: list[object] = [host]

    def launch(queue: Queue, places: Sequence[Place], payload: bytes) -> None:
        held.append(copy(places[0], host))

    runtime = stream._runtime
    runtime.check_open()
    with runtime.lock:
        mark = stream._submit(launch, (operand,), reads, b"") or stream._mark()
        runtime.keep_until(mark, held)
    return mark
