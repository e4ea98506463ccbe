"""Memory that another library can reach: exported by us, or imported from it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xarrgpu._backends.base import Memory
from xarrgpu._runtime import capturing, waiting
from xarrgpu._runtime.block import Block
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.layout import SCALAR
from xarrgpu._tensor.region import Allocation, Region
from xarrgpu._tensor.writing import launch_readers

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def export(array: ndarray) -> Region:
    """Mark the memory of `array` as shared for life. That counts as a write."""
    capturing.refuse("hand an array to another library", "that library's work is not recorded.")
    region, runtime = launch(array), array._value[0].runtime
    runtime.check_open()
    waiting.wait(*runtime.rival_crossings(region.block, writes=True))
    runtime.checks.report_read(region.block, runtime.scope.get().stream)
    launch_readers(runtime, region)
    with runtime.lock:
        block = region.block
        if block.handle is None:
            block.handle = runtime.driver.part(block.memory, block.offset, block.size)
        _share(runtime, region.allocation)
        launch_readers(runtime, region)
    return region


def adopt(runtime: Runtime, memory: Memory, address: int, size: int) -> Allocation:
    """Return the one allocation for the memory that starts at `address`, ours or foreign."""
    runtime.check_open()
    with runtime.lock:
        allocation: Allocation | None = runtime.shared_at.get(address)
        if allocation is None or allocation.block.size < size:
            written = None if runtime.concurrent else runtime.solo_mark
            block = Block(memory, address, size, runtime.scope.get().stream, written)
            allocation = Allocation(block, None, SCALAR)
            # Launching its readers would free nothing.
            allocation.holder = object
            _share(runtime, allocation)
        return allocation


def hand_over(block: Block, partner: Stream) -> None:
    """Order `partner`, another library's stream, with all work on the block, past and future."""
    with partner._runtime.lock:
        former, block.partner = block.partner, partner
        if former is not partner and partner._runtime.concurrent:
            partner._await(block.marks() if former is None else [*block.marks(), former._mark()])


def _share(runtime: Runtime, allocation: Allocation) -> None:
    allocation.block.shared = runtime.careful = True
    runtime.shared.add(allocation)
    runtime.shared_at[allocation.address] = allocation
