"""A driver allocation, with the record of who has used it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from xarrgpu._backends.base import Memory, Place, Signal
from xarrgpu._backends.fates import Fate

if TYPE_CHECKING:
    from xarrgpu._runtime.aliases import Span
    from xarrgpu._runtime.checks import Check
    from xarrgpu._runtime.stream import Stream


class Mark:
    """A numbered point in a stream.

    While a device has one stream, all its blocks share one mark with no signal; the signal is
    recorded when a second stream appears. Until then, ordering needs no bookkeeping at all.
    """

    __slots__ = ("number", "signal", "stream")

    def __init__(self, stream: Stream, number: int, signal: Signal | None) -> None:
        self.stream = stream
        self.number = number
        self.signal = signal

    def is_done(self) -> bool:
        return (self.signal or self.stream._queue).is_done()

    def synchronize(self) -> None:
        (self.signal or self.stream._queue).synchronize()


class Block:
    """The marks outlive each array in the block, so a new owner waits for the last one's work."""

    __slots__ = (
        "address",
        "doubts",
        "fate",
        "handle",
        "is_updated",
        "memory",
        "offset",
        "partner",
        "partners",
        "reads",
        "shared",
        "size",
        "span",
        "stream",
        "written",
    )

    def __init__(
        self, memory: Memory, address: int, size: int, stream: Stream, written: Mark | None
    ) -> None:
        self.memory = memory
        # Where the block lies in `memory`, and a handle on the block alone, for other libraries.
        # Only an arena's blocks share their memory, and those get a handle when they need one.
        self.offset = 0
        self.handle: Memory | None = memory
        self.address = address
        self.size = size
        # Whether another library can reach the memory.
        self.shared = False
        # The device's lock guards the rest. `partners` are other libraries' streams, on which
        # work may appear at any time, and `partner` is that of the latest exchange.
        self.partners: tuple[Stream, ...] = ()
        self.partner: Stream | None = None
        self.span: Span | None = None
        self.stream = stream
        self.written = written
        self.reads: dict[Stream, Mark] = {}
        # The checks that the present array's values depend on, and whether it has been written to.
        self.doubts: tuple[Check, ...] = ()
        self.is_updated = False
        self.fate: Fate | None = None

    def marks(self) -> list[Mark]:
        """Return everything that a write must wait for."""
        return [*self.reads.values(), self.written] if self.written else [*self.reads.values()]

    def is_ready_for(self, stream: Stream) -> bool:
        """Tell whether `stream` could write here without waiting for another stream."""
        written, reads = self.written, self.reads
        if (written is None or written.stream is stream) and len(reads) == (stream in reads):
            return True
        return stream._need_not_wait(self.marks())


class Operand(Place, Protocol):
    """A place in a block."""

    block: Block
