"""Errors in data that only the device can find. They are raised when the host next waits.

A check casts doubt on the memory that holds its verdict, and every launch passes the doubts of what
it reads on to what it writes. So a failure is raised by its stream, and by whatever came of it.
"""

from __future__ import annotations

import copy
import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from xarrgpu._backends.fates import Fate
from xarrgpu._dtypes import HostArray
from xarrgpu._runtime.block import Block, Mark, Operand
from xarrgpu._threads.finalisers import WeakSet

if TYPE_CHECKING:
    from xarrgpu._runtime.runtime import Runtime
    from xarrgpu._runtime.stream import Stream

VERDICT_BYTES = 8
# Of the verdicts in one download.
MOST_AT_ONCE = 64
_PAGES = 64
# Each failure that nobody has waited for keeps its stream. A dropped one still spoils its results.
_MAX_UNHEARD = 64

# Numbers the checks of all devices in the order of their calls.
next_serial = itertools.count().__next__

# Turns a verdict into the error that it stands for, if any.
Judge: TypeAlias = Callable[[int], Exception | None]


class Check:
    """It belongs to the call that recorded it, though any thread may flush that and so start it."""

    # From its start: the end of the download, where that goes, and the fate of its source.
    mark: Mark
    slot: HostArray
    fate: Fate | None = None
    # The host's memory that it is the last to use.
    page: HostArray | None = None

    verdict: int | None = None
    has_failed = was_raised = False

    def __init__(self, stream: Stream, judge: Judge) -> None:
        self.stream, self.judge, self.serial = stream, judge, next_serial()
        # None once it is disowned, when no wait raises it any more.
        self.thread: threading.Thread | None = threading.current_thread()

    @property
    def has_passed(self) -> bool:
        return self.verdict is not None and not self.has_failed

    def serves(self, stream: Stream) -> bool:
        """Tell whether it is open, and would be raised to this thread's waits for `stream`."""
        is_own = self.stream is stream and self.thread is threading.current_thread()
        return self.verdict is None and is_own

    def spoils(self, block: Block) -> bool:
        """An array that was only written to can be used again once the error has been raised."""
        if self.verdict is None:
            return True
        return self.has_failed and not (self.was_raised and block.is_updated)


def _finding(error: Exception) -> Judge:
    """Return a judge that gives this error, without its traceback, whatever the verdict."""
    bare = copy.copy(error)
    return lambda _: copy.copy(bare)


def _failures_of(block: Block) -> list[Check]:
    return [check for check in block.doubts if check.has_failed and check.spoils(block)]


class Watched(Protocol):
    """A verdict that a kernel writes to, though it takes it as an input."""

    def fetch(self, stream: Stream, targets: Sequence[Operand]) -> None:
        """Check it after a launch, which wrote to `targets`. Needs the device's lock."""


class Checks:
    """The device's lock guards all of this, and each block's doubts."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._open: dict[Stream, deque[Check]] = {}
        # The first failure of each stream and thread that has not been raised.
        self._failed: dict[tuple[Stream, threading.Thread], Check] = {}
        self._pages: list[HostArray] = []
        # Those that have not passed, while a tape or a block refers to them, and the failed ones.
        self._live: WeakSet[Check] = WeakSet()
        self._spoiling: WeakSet[Check] = WeakSet()
        self._watched: WeakSet[Any] = WeakSet()
        self.in_doubt = False

    def watch(self, verdict: Watched) -> None:
        with self._runtime.lock:
            self._watched.add(verdict)
            self.in_doubt = True

    def follow(self, stream: Stream, sources: Sequence[Any], targets: Sequence[Operand]) -> None:
        """Check the verdicts that a launch is the first to take. Later ones inherit the doubt."""
        if self._watched:
            for source in sources:
                if source in self._watched:
                    source.fetch(stream, targets)
                    self._watched.discard(source)

    @property
    def are_plain(self) -> bool:
        """Tell whether every doubt is that of an open check, which no launch has yet to start."""
        return not (self._watched or self._spoiling)

    def new_check(self, stream: Stream, judge: Judge) -> Check:
        self._live.add(check := Check(stream, judge))
        return check

    def free_page(self) -> HostArray:
        """Return room on the host for `MOST_AT_ONCE` verdicts."""
        self._settle()
        if not self._pages:
            buffer = self._runtime.driver.pinned_buffer(_PAGES * MOST_AT_ONCE * VERDICT_BYTES)
            self._pages.extend(buffer.view(np.uint64).reshape(_PAGES, MOST_AT_ONCE))
        return self._pages.pop()

    def add(self, checks: Sequence[Check], mark: Mark, page: HostArray, fate: Fate | None) -> None:
        """Open the checks whose verdicts one download brings."""
        for number, check in enumerate(checks):
            check.stream, check.mark, check.fate = mark.stream, mark, fate
            check.slot = page[number : number + 1]
        checks[-1].page, self.in_doubt = page, True
        self._open.setdefault(mark.stream, deque()).extend(checks)

    def fail(self, checks: Sequence[Check], error: Exception) -> None:
        """End the checks whose verdicts cannot be fetched, with the error that prevents that."""
        for check in checks:
            check.judge, check.verdict, check.has_failed = _finding(error), 0, True
            self._note_failure(check)
        self.in_doubt = True

    def spoil(self, block: Block, error: Exception) -> None:
        """Make reading `block`, or what comes of it, raise an error that was found elsewhere."""
        check = self.new_check(block.stream, _finding(error))
        check.verdict, check.has_failed, check.was_raised = 0, True, True
        with self._runtime.lock:
            self._spoiling.add(check)
            self.in_doubt = True
            block.doubts, block.is_updated = (check,), False

    def pass_on(self, sources: Sequence[Operand], targets: Sequence[Operand]) -> None:
        doubts = [c for each in sources for c in each.block.doubts if c.spoils(each.block)]
        if doubts:
            for block in [each.block for each in targets]:
                own = [check for check in block.doubts if check.spoils(block)]
                block.doubts = tuple(dict.fromkeys(own + doubts))

    def ends(self, stream: Stream, until: Mark | None = None) -> list[Mark]:
        """Return where the open checks of `stream` end, for a wait to include.

        A driver may call a queue finished before it says so of each event in it.
        """
        if stream not in self._open:
            return []
        with self._runtime.lock:
            marks = [check.mark for check in self._open.get(stream, ())]
        return marks if until is None else [each for each in marks if each.number <= until.number]

    def report(self, stream: Stream | None) -> None:
        """Raise the first known failure of `stream`, or of any, in place of all of them."""
        if self.in_doubt:
            self._raise_first(None, lambda check: stream in (None, check.stream))

    def forget(self, stream: Stream) -> None:
        """Drop the failures of a finished stream that nobody waits for. Its results stay spoilt."""
        with self._runtime.lock:
            self._settle()
            self._drop_failures(lambda check: check.stream is stream)

    def disown(self, since: int) -> None:
        """Let only their results raise the checks that this thread recorded after `since`."""
        if self._live:
            with self._runtime.lock:
                self._disown(threading.current_thread(), since)

    def _disown(self, thread: threading.Thread, since: int) -> None:
        for check in self._live:
            if check.thread is thread and check.serial > since:
                check.thread = None
        self._drop_failures(lambda check: check.thread is None)

    def _drop_failures(self, is_dropped: Callable[[Check], bool]) -> None:
        if self._failed:
            self._failed = {key: c for key, c in self._failed.items() if not is_dropped(c)}

    def report_read(self, block: Block, stream: Stream | None) -> None:
        """Raise a failure that spoilt `block`, or one of this thread on the stream that read it."""
        if self.in_doubt:
            for check in block.doubts:
                if check.verdict is None:
                    check.mark.synchronize()
            thread = threading.current_thread()
            self._raise_first(block, lambda c: c.stream is stream and c.thread is thread)

    def _raise_first(self, block: Block | None, concerns: Callable[[Check], bool]) -> None:
        with self._runtime.lock:
            self._settle()
            failures = _failures_of(block) if block else []
            failures += filter(concerns, self._failed.values())
            for check in failures:
                check.was_raised = True
            self._drop_failures(lambda check: check.was_raised)
            self.in_doubt = bool(self._live or self._watched)
        if failures:
            raise failures[0].judge(failures[0].verdict)  # type: ignore[arg-type, misc]

    def _settle(self) -> None:
        for stream, checks in list(self._open.items()):
            passed = None
            while checks and (checks[0].mark is passed or checks[0].mark.is_done()):
                check = checks[0]
                verdict, passed = check.slot.item(), check.mark
                if check.fate is not None and check.fate.cause is not None:
                    # A lost verdict may have been a bad one. The stream raises the loss itself.
                    check.judge = _finding(check.fate.error())
                    check.thread, check.was_raised = None, True
                check.has_failed = check.judge(verdict) is not None
                if check.has_failed:
                    self._note_failure(check)
                else:
                    self._live.discard(check)
                # Up to here, an interrupt leaves the check open, to be settled again.
                del checks[0]
                page, check.page, check.fate, check.verdict = check.page, None, None, verdict
                if page is not None:
                    self._pages.append(page)
            if not checks:
                del self._open[stream]

    def _note_failure(self, check: Check) -> None:
        self._spoiling.add(check)
        if check.thread is not None:
            self._failed.setdefault((check.stream, check.thread), check)
            if len(self._failed) > _MAX_UNHEARD:
                del self._failed[list(self._failed)[1]]
