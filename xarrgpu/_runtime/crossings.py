"""Orders the transfers that go through a ring, which no stream's queue holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from xarrgpu._dtypes import HostArray
from xarrgpu._runtime import host_memory, observing, staging, waiting
from xarrgpu._runtime.block import Block, Operand
from xarrgpu._runtime.observing import Activity, Label
from xarrgpu._runtime.waiting import Waitable
from xarrgpu._threads import Errand, Latch

if TYPE_CHECKING:
    from xarrgpu._runtime.runtime import Runtime
    from xarrgpu._runtime.stream import Stream

# Moves one part of a transfer through the ring.
Move: TypeAlias = Callable[[Activity, Any], None]


class Crossing(Latch):
    """A transfer through a ring, which is set once its bytes have arrived.

    No queue holds it, so whoever needs its block meanwhile waits on the host.
    """

    def __init__(self, errand: Errand, block: Block, writes: bool, kept: object) -> None:
        super().__init__()
        # Done once the host's memory is no longer needed.
        self.errand = errand
        self.block = block
        self.writes = writes
        # The owners of the memory on both sides.
        self.kept = kept
        self.error: BaseException | None = None

    def synchronize(self) -> None:
        self.wait()
        if self.error is not None:
            raise self.error


def follow(stream: Stream, crossing: Crossing, host: HostArray | None, blocking: bool) -> None:
    """Wait for a transfer through the ring, or else make it a part of the stream's work."""
    if not blocking and host is not None:
        with stream._runtime.lock:
            stream._add_crossings([crossing])
        host_memory.note_use(host, not crossing.writes, crossing.errand)
        return
    try:
        waiting.wait(crossing)
    finally:
        crossing.errand.abandon()
        crossing.wait()
        stream._runtime.crossings.discard(crossing)


def cross(
    stream: Stream,
    operand: Operand,
    writes: bool,
    move: Move,
    parts: Iterable[Any],
    other_side: object,
    label: Label,
    rivals: Sequence[Waitable] = (),
) -> Crossing:
    """Have the ring's threads move the parts, as soon as they may. Needs the lock."""
    runtime, ring = stream._runtime, stream._runtime.ring()
    runtime.check_open()
    runtime.launches += 1
    earlier = [*rivals, *_last_uses(runtime, operand.block, writes)]
    activity = observing.begin(label, stream)
    errand = Errand(partial(move, activity), parts)
    crossing = Crossing(errand, operand.block, writes, (operand, other_side))
    if writes:
        operand.block.stream = stream

    def start() -> None:
        try:
            # They are done, but this raises if one of them failed.
            for each in earlier:
                each.synchronize()
            errand.start(staging.crew())
        except Exception as error:
            errand.stop(error)

    def end() -> None:
        crossing.error = errand.error
        try:
            if writes:
                ring.sent().synchronize()
        except Exception as error:
            crossing.error = crossing.error or error
        # A failed upload stays until its error has been raised, so that no kernel reads its target.
        if crossing.error is None or not writes:
            runtime.crossings.discard(crossing)
            crossing.kept = None
        activity.enqueued.set()
        crossing.set()

    # Whoever only waits to reuse the source must not wait for the arrival.
    errand.call_when_set(partial(staging.crew().submit, end) if writes else end)
    try:
        runtime.crossings.add(crossing)
        waiting.watch(earlier).call_when_set(start)
    except BaseException:
        errand.stop()
        raise
    return crossing


def _last_uses(runtime: Runtime, block: Block, writes: bool) -> list[Waitable]:
    """Return what the host must wait for before it reads or writes the block. Needs the lock."""
    marks = block.marks() if writes else [block.written] if block.written else []
    if block.partner is not None:
        marks.append(block.partner._mark())
    signals = [mark.signal or mark.stream._queue.record() for mark in marks if not mark.is_done()]
    return [*signals, *runtime.rival_crossings(block, writes)]


def wait_for_access(runtime: Runtime, block: Block, writes: bool) -> None:
    with runtime.lock:
        earlier = _last_uses(runtime, block, writes)
    waiting.wait(*earlier)
