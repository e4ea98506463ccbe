"""The calls that one thread or task has recorded on a stream, and that have not been launched.

A tape changes by runs of stores with no call between them, which neither a signal's handler nor
another thread can cut in two. Anywhere else they may make calls of their own, so each such run
starts with a test that the tape is still as it was. All but `record_map` take the device's lock.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, final
from weakref import ref

from xarrgpu._engine.instructions import Code
from xarrgpu._engine.trie import Node
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.scope import Scope

if TYPE_CHECKING:
    from xarrgpu._engine.buffer import Buffer
    from xarrgpu._engine.deferred import Deferred

# Threads and tasks that end leave their tapes open, so the oldest are flushed beyond this.
MAX_OPEN_TAPES: Final = 128

# Those who are told of each schedule that runs.
listeners: Final[list[Any]] = []

_NOTHING: Final[list[Any]] = []
# Without the interpreter's lock, no run of stores is safe from other threads.
_IS_FREE_THREADED: Final = "t" in getattr(sys, "abiflags", "")


@final
class Tape:
    """It is used once: it is *open* from its first instruction until it has been flushed."""

    __slots__ = (
        "buffers",
        "count",
        "current_scope",
        "has_shared",
        "is_frugal",
        "is_open",
        "is_watched",
        "lines",
        "node",
        "owners",
        "parameters",
        "remainder",
        "runtime",
        "scope",
        "waiting",
    )

    runtime: Runtime
    scope: Scope
    current_scope: Callable[[], Scope]

    def __init__(self) -> None:
        # What it holds so far. None from when it starts to run.
        self.node: Node | None = None
        self.buffers: list[Buffer] = _NOTHING
        # Of the buffers, since `len` is a call.
        self.count = 0
        self.parameters: list[Any] = _NOTHING
        # By slot: where each value that was resumed from another stream or pool was made.
        self.owners: dict[int, Scope] | None = None
        # By position: the user's lines, while there are listeners.
        self.lines: dict[int, Sequence[Any]] | None = None
        # After a failure: the work that did not run.
        self.remainder: list[ref[Deferred]] | None = None
        # The elements that its larger reductions, calls and assignments go over.
        self.waiting = 0
        self.has_shared = self.is_open = self.is_frugal = False
        # Whether a call must do more than record itself.
        self.is_watched = False

    def open(self, runtime: Runtime, scope: Scope) -> None:
        self.runtime, self.scope, self.current_scope = runtime, scope, runtime.scope.get
        self.buffers, self.parameters = [], [0]
        self.is_frugal = scope.pool._limit is not None
        if listeners:
            self.lines = {}
        tapes: dict[Tape, None] = runtime.tapes
        if listeners or runtime.is_eager or self.is_frugal or len(tapes) >= MAX_OPEN_TAPES:
            self.is_watched = True
        self.is_watched |= _IS_FREE_THREADED
        self.node, self.is_open = runtime.trie.root, True
        tapes[self] = None

    def admit(self, buffer: Buffer) -> bool:
        """Give a slot to a buffer that is not on this tape, if it is stored, idle and private."""
        allocation = buffer.allocation
        if buffer.tape.is_open or buffer.deferred is not None or allocation is None:
            return False
        if allocation.block.shared or self.node is None:
            return False
        buffer.slot, buffer.tape = self.count, self
        self.count += 1
        self.buffers.append(buffer)
        return True

    def repeat(
        self,
        code: Code,
        operands: Sequence[Buffer],
        fresh: Sequence[Buffer],
        parameters: Sequence[Any],
    ) -> Node | None:
        """Record an entry that has come at this point before, if nothing is in its way."""
        last = self.node
        if last is None:
            return None
        for buffer in operands:
            if buffer.tape is not self and not self.admit(buffer):
                return None
        first = slot = self.count
        node = last.following(code, operands, first)
        if node is None:
            return None
        for number in node.overwritten:
            buffer = operands[number]
            if buffer.readers is not None:
                return None
            buffer.facts, buffer.value, buffer.written_on = None, None, self
        for buffer in fresh:
            buffer.slot, buffer.tape, buffer.written_on = slot, self, self
            slot += 1
        if self.node is not last or self.count != first:
            return None
        self.buffers += fresh
        self.parameters += parameters
        self.node, self.count = node, slot
        return node

    def slot_of(self, buffer: Buffer) -> int | None:
        return buffer.slot if buffer.tape is self else None

    def owner(self, slot: int) -> Scope:
        return self.owners.get(slot, self.scope) if self.owners else self.scope

    def withdraw(self, node: Node) -> None:
        """Take back the entry that led to `node`, if it is the last and only writes to arrays."""
        if self.node is node and node.parent is not None:
            code = node.key[0]
            if code.overwritten and not (code.defined or code.is_resumed):
                del self.parameters[-code.width :]
                self.node = node.parent

    def close(self) -> None:
        """The buffers that it names are idle from here, and the dead ones go."""
        self.node, self.is_open = None, False
        tapes: dict[Tape, None] = self.runtime.tapes
        tapes.pop(self, None)
        self.buffers = self.parameters = _NOTHING
        self.scope = self.owners = None  # type: ignore[assignment]


# Stands for a tape that has been flushed.
NO_TAPE: Final = Tape()


def tape_of(scope: Scope) -> Tape:
    """Return the latest tape of a scope, which may be closed."""
    tape: Tape | None = scope.tape
    return NO_TAPE if tape is None else tape
