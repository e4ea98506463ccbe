"""Where stored elements are: an allocation, or a view into one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import MethodType
from typing import TYPE_CHECKING

from xarrgpu._backends.base import Memory
from xarrgpu._engine.layout import Layout
from xarrgpu._runtime import transfer
from xarrgpu._runtime.block import Block, Operand
from xarrgpu._runtime.checks import Judge
from xarrgpu._runtime.stream import Stream
from xarrgpu._threads.finalisers import in_turn

if TYPE_CHECKING:
    from xarrgpu._runtime.pool import Pool


class Region:
    """`offset` and `address` are those of the first element, in bytes."""

    __slots__ = ("address", "block", "layout", "memory", "offset")

    address: int
    block: Block
    layout: Layout
    memory: Memory
    offset: int

    @property
    def allocation(self) -> Allocation:
        raise NotImplementedError

    def bounds(self, itemsize: int) -> tuple[int, int]:
        """Return the first address, and the one past the last."""
        layout = self.layout
        return self.address + layout.low * itemsize, self.address + layout.high * itemsize


class Allocation(Region):
    """Owns a block, and returns it to its pool when no buffer or transfer needs it any more."""

    __slots__ = ("__del__", "__weakref__", "itemsize", "pool", "writable")

    # Built in, since Python would drop an interrupt that landed in a method.
    __del__: Callable[[], object]

    def __init__(self, block: Block, pool: Pool | None, layout: Layout, itemsize: int = 0) -> None:
        """`itemsize` is that of the elements which `layout` counts, if they are known."""
        block.doubts, block.is_updated, block.fate = (), False, None
        self.block = block
        self.pool, self.itemsize = pool, itemsize
        self.layout = layout
        self.memory = block.memory
        self.address = block.address
        self.offset = block.offset
        self.writable = True
        if pool is not None:
            self.__del__ = MethodType(pool._returned.append, block)

    def before_release(self, call: Callable[[], object]) -> None:
        """Make a built-in call just before the block returns, in place of any earlier such call."""
        if self.pool is not None:
            self.__del__ = in_turn(call, MethodType(self.pool._returned.append, self.block))

    @property
    def allocation(self) -> Allocation:
        return self

    def can_serve(self, layout: Layout, size: int, pool: Pool) -> bool:
        """Tell whether a new array may take this over, as if `pool` had given it `size` bytes."""
        block = self.block
        is_unspoilt = not (block.doubts or block.shared or (block.fate and block.fate.cause))
        fits = self.layout is layout and size <= block.size <= size + size // 4
        return self.pool is pool and fits and is_unspoilt


class View(Region):
    __slots__ = ("allocation",)

    allocation: Allocation

    def __init__(self, allocation: Allocation, layout: Layout, shift: int) -> None:
        """Look at the memory from `shift` bytes after its start."""
        self.allocation = allocation
        self.block = allocation.block
        self.layout = layout
        self.memory = allocation.memory
        self.address = allocation.address + shift
        self.offset = allocation.offset + shift


class Share(Allocation):
    """A part of a workspace, which it keeps."""

    __slots__ = ("_whole",)

    def __init__(self, whole: Allocation, layout: Layout, shift: int) -> None:
        self.block, self.pool, self.layout, self.memory = whole.block, None, layout, whole.memory
        self.address, self.offset = whole.address + shift, whole.offset + shift
        self.writable, self._whole, self.itemsize = True, whole, 0


class Verdict(Allocation):
    """The word in which a user's kernel reports a failed check, wherever it is launched."""

    __slots__ = ("_judge", "_word")

    def __init__(self, word: Allocation, judge: Judge) -> None:
        super().__init__(word.block, None, word.layout)
        self._word, self._judge = word, judge

    def fetch(self, stream: Stream, targets: Sequence[Operand]) -> None:
        transfer.check_later(stream, self._word, self._judge, targets)
