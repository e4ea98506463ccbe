"""Gives arrays memory, and hands that memory to code outside the engine."""

from __future__ import annotations

from collections.abc import Iterable
from sys import getrefcount
from typing import TYPE_CHECKING

from xarrgpu._dtypes import DType
from xarrgpu._engine import costs, flushing, known
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.deferred import waiting
from xarrgpu._engine.form import stored_form
from xarrgpu._engine.hoards import UNHELD
from xarrgpu._engine.instructions import Instruction, Role, instruction, mapping
from xarrgpu._engine.layout import SCALAR, Layout
from xarrgpu._engine.recording import new_array
from xarrgpu._engine.region import Allocation, Region, View
from xarrgpu._engine.schedule.graph import Cause
from xarrgpu._engine.tape import tape_of
from xarrgpu._engine.tensor import Tensor, array_on, bytes_for
from xarrgpu._errors import OutOfMemoryError
from xarrgpu._runtime import pool as pools
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.scope import Scope
from xarrgpu._runtime.stream import Stream

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def allocate(runtime: Runtime, dtype: DType, layout: Layout) -> ndarray:
    """Return an array without values, which gets its memory with the first launch that needs it."""
    bytes_for(layout, dtype)
    declaring = instruction(Role.DECLARE, 0, (dtype,), (True,))
    return new_array(declaring, stored_form(runtime, dtype), layout, (), (layout, 0))


def allocate_now(runtime: Runtime, dtype: DType, layout: Layout) -> ndarray:
    """Return an array with new, unwritten memory from the current pool."""
    scope, size = runtime.scope.get(), bytes_for(layout, dtype)
    if scope.trace:
        return allocate(runtime, dtype, layout)
    pool, may_hoard = scope.pool, runtime.tapes or runtime.deferred
    if may_hoard and size >= pools.LARGE:
        flushing.release_dead(runtime, size)
    try:
        block = pool._take(size, scope.stream)
    except OutOfMemoryError:
        if not may_hoard:
            raise
        block = None
    if block is None:
        flushing.flush_tapes(runtime)
        flushing.release_hoards(runtime)
        block = pool._take(size, scope.stream)
    form = runtime.stored_forms.get(dtype) or stored_form(runtime, dtype)
    return array_on(Buffer(Allocation(block, pool, layout, dtype.itemsize)), form, layout)


def allocate_unwritten(runtime: Runtime, dtype: DType, layout: Layout) -> ndarray:
    """Return the program's own new array. A pool that it has chosen gives the memory at once."""
    nbytes, most = layout.size * dtype.itemsize, runtime.driver.limits.max_allocation_bytes
    may_wait = known.may_know(runtime, nbytes) or (
        costs.may_wait_for_memory(nbytes, most) and known.is_default(runtime, runtime.scope.get())
    )
    return (allocate if may_wait else allocate_now)(runtime, dtype, layout)


def placeholder(runtime: Runtime) -> Region:
    """Return a little memory at once, even in a trace, for a library that plans on an address."""
    scope = runtime.scope.get()
    return Allocation(scope.pool._take(pools.GRANULE, scope.stream), scope.pool, SCALAR)


def wrap(
    runtime: Runtime, dtype: DType, memory: Allocation, layout: Layout, offset: int, writable: bool
) -> ndarray:
    """Return an array on shared memory. No tape keeps work on that, so it may have several."""
    array = array_on(Buffer(memory), stored_form(runtime, dtype), layout, offset)
    array._is_writable = writable and memory.writable
    return array


def materialize(array: Tensor) -> Region:
    """Launch all that writes an array, and return where it lies."""
    buffer, runtime = array._buffer, array._form.runtime
    if trace := runtime.scope.get().trace:
        trace.refuse_memory()
    allocation = buffer.allocation
    if allocation is None or buffer.tape.is_open or buffer.deferred is not None:
        # A buffer whose memory is held cannot move to other memory.
        allocation = None
        allocation = flushing.store(runtime, buffer)
        assert allocation is not None
    known.forget_small(buffer)
    if array._layout is allocation.layout and not array._offset:
        return allocation
    return View(allocation, array._layout, array._offset)


def evaluate_all(arrays: Iterable[Tensor]) -> None:
    """Have arrays stored. In a trace, which keeps whatever is held, that is left to the replay."""
    buffers: dict[Runtime, list[Buffer]] = {}
    for array in arrays:
        buffers.setdefault(array._form.runtime, []).append(array._buffer)
    for runtime, own in buffers.items():
        if not runtime.scope.get().trace:
            flushing.store_all(runtime, own)


def evaluate_one(array: Tensor) -> None:
    buffer, runtime = array._buffer, array._form.runtime
    if not runtime.scope.get().trace:
        if buffer.tape.is_open:
            flushing.flush(buffer.tape, flushing.NEED, (buffer,))
        if buffer.deferred is not None or buffer.allocation is None:
            flushing.store(runtime, buffer)


def start_effects(runtime: Runtime) -> None:
    """Launch the writes that have been recorded here. One that fails is raised at its next use."""
    scope = runtime.scope.get()
    if (tape := tape_of(scope)).node is not None and not scope.trace:
        flushing.flush_quietly(tape, Cause.CALL)


def make_way(array: Tensor) -> None:
    """Launch all that uses an array's buffer, ahead of a write that is not recorded."""
    flushing.make_way(array._form.runtime, array._buffer)


def forget_uses(array: Tensor) -> None:
    """Keep a second pass over a pending array from making it look worth storing."""
    with array._form.runtime.lock:
        deferred = array._buffer.deferred
        if deferred is not None and isinstance(code := deferred.code, Instruction) and code.program:
            deferred.code = mapping(code.program, True, 0)


def truncate(array: Tensor, layout: Layout) -> None:
    """Shorten a new, stored array that nobody else has."""
    if not known.is_only_known(array._buffer):
        materialize(array).allocation.layout = layout
    array._layout = layout


def is_pending(array: Tensor) -> bool:
    """Tell whether it has no memory yet."""
    return array._buffer.allocation is None


def is_shared(array: Tensor) -> bool:
    allocation = array._buffer.allocation
    return allocation is not None and allocation.block.shared


def may_overlap(array: Tensor, other: Tensor) -> bool:
    """A quick test, by their buffers."""
    if array._buffer is other._buffer:
        return True
    first, second = array._buffer.allocation, other._buffer.allocation
    if first is None or second is None or not (first.block.shared and second.block.shared):
        return False
    return first.block is second.block or first.block.span is second.block.span


def distance(array: Tensor, other: Tensor) -> int | None:
    """Return the bytes from one array's first element to another's, if they have one buffer."""
    return other._offset - array._offset if array._buffer is other._buffer else None


# `address_of` as an expression, for generated code that cannot afford a call.
ADDRESS_OF = "({0}._offset + (own.address if (own := {0}._buffer.allocation) else 0))"


def address_of(array: Tensor) -> int:
    """Return where its first element lies. Memory that it has yet to get will be well aligned."""
    allocation = array._buffer.allocation
    return array._offset + (allocation.address if allocation else 0)


def is_reached_otherwise(array: Tensor) -> bool:
    """Tell whether a view or a captured step holds its buffer."""
    make_way(array)
    buffer = array._buffer
    return not waiting(buffer.readers) and next(map(getrefcount, [buffer])) > UNHELD + 2


def _origin(array: Tensor) -> Scope | None:
    """Return the scope of the work that has yet to write an array, or that may."""
    buffer = array._buffer
    with array._form.runtime.lock:
        if buffer.tape.is_open:
            return buffer.tape.owner(buffer.slot) if buffer.written_on is buffer.tape else None
        if known.is_only_known(buffer) and array._layout is not SCALAR:
            return array._form.runtime.default_scope
        return buffer.deferred.scope if buffer.deferred else None


def pool_of(array: Tensor) -> Pool | None:
    scope, allocation = _origin(array), array._buffer.allocation
    return allocation.pool if allocation else (scope or array._form.runtime.scope.get()).pool


def stream_of(array: Tensor) -> Stream:
    scope, allocation = _origin(array), array._buffer.allocation
    if scope is None and allocation is not None:
        return allocation.block.stream
    return (scope or array._form.runtime.scope.get()).stream
