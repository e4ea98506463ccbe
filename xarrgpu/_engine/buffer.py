"""What an array and all its views have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias, final
from weakref import ref

from mypy_extensions import mypyc_attr

from xarrgpu._engine.layout import Layout
from xarrgpu._engine.region import Allocation
from xarrgpu._engine.tape import NO_TAPE, Tape

if TYPE_CHECKING:
    from xarrgpu._engine.deferred import Deferred


@final
@mypyc_attr(weakrefs=True)
class Buffer:
    """It is *live* while anything but a tape refers to it. The device's lock guards its fields."""

    __slots__ = (
        "__weakref__",
        "allocation",
        "deferred",
        "facts",
        "readers",
        "slot",
        "tape",
        "value",
        "written_on",
    )

    def __init__(self, allocation: Allocation | None = None) -> None:
        # Its number on `tape`, while that is open. No buffer is on two tapes at once.
        self.tape, self.slot = NO_TAPE, 0
        # Its values, if the host knows them: see `known`. A write drops them.
        self.value: Any = None
        # The last tape that wrote to it.
        self.written_on: Tape | None = None
        self.allocation = allocation
        # The work that writes it and is on no tape, and such work that reads it.
        self.deferred: Deferred | None = None
        self.readers: list[ref[Deferred]] | None = None
        # What has been found out about its values. A write drops that.
        self.facts: dict[Any, Any] | None = None


# Elements of a buffer: their layout, and the offset of the first in bytes.
Access: TypeAlias = tuple[Buffer, Layout, int]
