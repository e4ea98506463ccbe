"""Orders the transfers that go through a ring, which no stream's queue holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from xarrgpu._backends import fates
from xarrgpu._dtypes import HostArray
from xarrgpu._errors import describe, without_traceback
from xarrgpu._runtime import host_memory, staging, waiting
from xarrgpu._runtime.aliases import partners_of
from xarrgpu._runtime.block import Block, Operand
from xarrgpu._runtime.observing import Activity, Label
from xarrgpu._runtime.waiting import Waitable
from xarrgpu._threads import Errand, Latch
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._runtime.runtime import Runtime
    from xarrgpu._runtime.stream import Stream

# Moves one part of a transfer through the ring.
Move: TypeAlias = Callable[[Activity, Any], None]


# A caller waits once its stream has this many unfinished crossings, and this many bytes in them.
_BACKLOG = 8
_BACKLOG_BYTES = 256 << 20
# From this size, one crossing keeps the threads busy.
_IN_TURN_BYTES = 8 << 20


class Crossing(Latch):
    """A transfer through a ring, which is set once its bytes have arrived.

    No queue holds it, so whoever needs its block meanwhile waits on the host.
    """

    def __init__(
        self,
        stream: Stream,
        operand: Operand,
        writes: bool,
        move: Move,
        parts: Iterable[Any],
        label: Label,
        is_plain: bool,
    ) -> None:
        super().__init__()
        self._runtime = stream._runtime
        self._activity = Activity(label, stream)
        self.nbytes = label.nbytes
        self.writes = writes
        self._crew = staging.plain_crew() if is_plain else staging.crew()
        self.error: BaseException | None = None
        self._cut_short_by: str | None = None
        # Set once an upload may have changed its target, or its caller has been told that it will.
        self._target_fate: fates.Fate | None = None
        # These three are let go of when it ends.
        self._ring: staging.Ring | None = stream._runtime.ring()
        self.operand: Operand | None = operand
        self._host: HostArray | None = None
        # Done once the host's memory is no longer needed, which for an upload is before it arrives.
        self.errand = Errand(partial(move, self._activity), parts)
        self.errand.call_when_set(
            partial(staging.crew().submit, self._end) if writes else self._end
        )

    def needs(self, block: Block) -> bool:
        operand = self.operand
        return operand is not None and operand.block is block

    def is_unsettled(self) -> bool:
        """Tell whether a wait for it would take time, or raise."""
        return not self.is_done() or self.error is not None

    def run(
        self, host: HostArray | None, blocking: bool, prepare: Callable[[], None] | None = None
    ) -> None:
        """Start it. Wait for it, or else make it a part of its stream's work.

        `prepare` launches what must precede it, and is called under the device's lock.
        """
        runtime, stream = self._runtime, self._activity.stream
        self._host = host
        try:
            if not blocking:
                _relieve(stream)
            rivals = [] if host is None else host_memory.rivals(host, not self.writes)
            with runtime.lock:
                runtime.check_open()
                if prepare is not None:
                    prepare()
                self._enter(rivals, blocking)
                if not blocking:
                    stream._add_crossings([self])
            if blocking:
                waiting.wait(self)
            elif host is not None:
                host_memory.note_use(host, not self.writes, self.errand)
        except BaseException as error:
            if not self.errand.is_done():
                self._cut_short_by = describe(error)
            # The caller will take the memory on both sides to be free.
            self.errand.abandon()
            self.wait()
            runtime.crossings.discard(self)
            raise

    def synchronize(self) -> None:
        self.wait()
        if self.error is not None:
            raise without_traceback(self.error)

    def _enter(self, rivals: Sequence[Waitable], blocking: bool) -> None:
        assert self.operand is not None
        runtime, block = self._runtime, self.operand.block
        earlier = [*rivals, *_last_uses(runtime, block, self.writes)]
        runtime.launches += 1
        if self.writes:
            block.stream = self._activity.stream
        self._activity.announce()
        runtime.crossings.add(self)
        fate = fates.fate_of(block)
        if self.writes and not blocking:
            self._target_fate = fate
        start = partial(self._start, earlier, fate)
        if not blocking and (ahead := self._ahead_in_stream()) is not None:
            start = partial(ahead.errand.call_when_set, start)
        waiting.watch(earlier).call_when_set(start)

    def _ahead_in_stream(self) -> Crossing | None:
        """Side by side, a stream's large transfers would all end late, and overlap with nothing."""
        for each in reversed(self._activity.stream._crossings):
            if each.writes == self.writes and min(each.nbytes, self.nbytes) >= _IN_TURN_BYTES:
                return each
        return None

    def _start(self, earlier: Sequence[Waitable], fate: fates.Fate) -> None:
        try:
            # They are done, but this raises if one of them failed.
            for each in earlier:
                if isinstance(each, Crossing):
                    self._runtime.end_crossing(each)
                else:
                    each.synchronize()
            if self.writes:
                self._target_fate = fate
            else:
                fate.raise_if_lost()
            self.errand.start(self._crew)
        except synchronous(Exception) as error:
            self.errand.stop(error)

    def _end(self) -> None:
        error = self._outcome()
        if error is not None:
            self.error, self.errand.error = without_traceback(error), without_traceback(error)
        cause = self._cut_short_by if error is None else describe(error)
        if cause is not None and self._target_fate is not None:
            self._target_fate.lose(f"an upload ended with {cause}")
        self._host = self._ring = self._target_fate = error = None
        # A failed upload stays until its error has been raised, so that no kernel reads its target.
        if self.error is None or not self.writes:
            self._runtime.crossings.discard(self)
            self.operand = None
        self._activity.enqueued.set()
        self.set()

    def _outcome(self) -> BaseException | None:
        try:
            if self.writes and self._ring is not None:
                self._ring.sent().synchronize()
            if isinstance(self.errand.error, Exception):
                self._runtime.driver.raise_if_fatal(self.errand.error)
        except synchronous(Exception) as error:
            return without_traceback(error)
        return self.errand.error


def _relieve(stream: Stream) -> None:
    """Each crossing holds memory on the device, so a caller must not run too far ahead."""
    unfinished = [crossing for crossing in stream._crossings if not crossing.is_done()]
    if len(unfinished) >= _BACKLOG and sum(each.nbytes for each in unfinished) >= _BACKLOG_BYTES:
        waiting.park(unfinished[0])


def _last_uses(runtime: Runtime, block: Block, writes: bool) -> list[Waitable]:
    """Return what the host must wait for before it reads or writes the block. Needs the lock."""
    marks = block.marks() if writes else [block.written] if block.written else []
    if block.shared:
        marks += [partner._mark() for partner in partners_of(block)]
    signals = [mark.signal or mark.stream._queue.record() for mark in marks if not mark.is_done()]
    return [*signals, *runtime.rival_crossings(block, writes)]


def wait_for_access(runtime: Runtime, block: Block, writes: bool) -> None:
    with runtime.lock:
        earlier = _last_uses(runtime, block, writes)
    waiting.wait(*earlier)


def require_values(runtime: Runtime, block: Block) -> None:
    """Raise if the values in a block are lost, before code that is not a launch reads them."""
    if block.fate is not None:
        if runtime.host_visible:
            wait_for_access(runtime, block, writes=False)
        block.fate.raise_if_lost()
