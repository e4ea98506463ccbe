"""Bounds the values of an integer array on the host, so that an index may need no check."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from xarrgpu._dtypes import UINT64, DType, HostArray
from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Access, Buffer
from xarrgpu._engine.definitions import Definition, Overwritten, definition_of
from xarrgpu._engine.facts import facts_of
from xarrgpu._engine.form import stored_form
from xarrgpu._engine.known import all_values, bounds_of, values_of
from xarrgpu._engine.memory import is_shared
from xarrgpu._engine.tensor import Tensor, array_on
from xarrgpu._engine.tracing import remember
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# The least and the greatest value.
Interval: TypeAlias = tuple[int, int]
Source: TypeAlias = tuple[Buffer, DType]
Note: TypeAlias = Callable[[int, int], None]

# An interval as wide as this comes from a type, and not from sizes or numbers that may change.
_HOPELESS = 1 << 31


def note_range(array: Tensor, low: int, high: int) -> None:
    """Say what a new array, which fills its buffer and which nobody else has yet, lies within."""
    array._buffer.facts = {note_range: (array.dtype, (low, high))}


def note_permutation(array: Tensor) -> None:
    """The same for one that has each index of its last axis once in every line."""
    shape = array._layout.shape
    note_range(array, 0, shape[-1] - 1)
    if array._layout.size == shape[-1]:
        note_distinct(array)


def note_distinct(array: Tensor) -> None:
    """Add that no two of its elements are equal, and none is negative."""
    array._buffer.facts = {**(array._buffer.facts or {}), note_distinct: array.dtype}


def are_distinct(index: Tensor) -> bool:
    """Tell whether that has been noted, and holds for this view."""
    buffer, layout, trace = index._buffer, index._layout, index._runtime.scope.get().trace
    facts = buffer.facts if trace is None or trace.has_made(buffer) else None
    is_noted = (
        facts is not None and facts.get(note_distinct) is index.dtype and not is_shared(index)
    )
    return is_noted and (layout.is_dense or (len(layout.shape) == 1 and layout.strides != (0,)))


def note_upload(array: Tensor, host: HostArray) -> None:
    """Bound a small array that has just been uploaded, for far less than a check would cost."""
    dtype = array.dtype
    is_small = 0 < host.size <= costs.BOUNDED_ON_UPLOAD
    if is_small and dtype.kind in "iu" and dtype.itemsize >= 4 and host.dtype == dtype:
        note_range(array, int(np.minimum.reduce(host, None)), int(np.maximum.reduce(host, None)))


def pass_range(source: Tensor, array: Tensor) -> None:
    """Bound a new array that has just been recorded to take its elements from `source`."""
    if known := _noted(source._buffer, source.dtype, source._runtime.scope.get().trace):
        note_range(array, *known)


def lies_within(index: Tensor, extent: int, unbounded: list[Source]) -> bool:
    """Tell whether indices are known to be in range. `unbounded` is as for `interval_of`."""
    buffer, runtime = index._buffer, index._form.runtime
    trace = runtime.scope.get().trace
    known = _noted(buffer, index._form.dtype, trace)
    if known and -extent <= known[0] and known[1] < extent:
        return True
    # What made them is the same wherever the tape has the same sequence, unless the host did.
    node = buffer.tape.node if buffer.allocation is None and buffer.value is None else None
    key = node and (lies_within, node, buffer.slot)
    if key in runtime.recipes and not buffer.facts:
        return False
    low, high = interval_of(index, unbounded)
    if key and not unbounded and high - low >= _HOPELESS and not trace:
        remember(runtime, key, True)
    return -extent <= low and high < extent


def worth_bounding(runtime: Runtime, source: Source) -> tuple[ndarray, Note] | None:
    """Count a check of indices that come from a stored array. Once a pass over that would cost no
    more than those have, return it, and what takes its extremes whenever they arrive.
    """
    buffer, dtype = source
    allocation = buffer.allocation
    if allocation is None or allocation.block.shared or dtype is UINT64:
        return None
    if allocation.itemsize != dtype.itemsize or runtime.scope.get().trace:
        return None
    whole = array_on(buffer, stored_form(runtime, dtype), allocation.layout)
    facts = facts_of(whole)
    facts[worth_bounding] = checks = facts.get(worth_bounding, 0) + 1
    if checks != costs.checks_before_bounding(allocation.layout.size):
        return None

    def note(low: int, high: int) -> None:
        # After a write meanwhile, this table is nobody's.
        facts[note_range] = dtype, (low, high)

    return whole, note


def interval_of(array: Tensor, unbounded: list[Source] | None = None) -> Interval:
    """Add to `unbounded` the stored arrays that it comes from, and that could be anything."""
    dtype, trace = array.dtype, array._runtime.scope.get().trace
    if dtype.kind in "iu" and (values := values_of(array)) is not None:
        return bounds_of(values)
    if known := _noted(array._buffer, dtype, trace):
        return known
    unbounded = [] if unbounded is None else unbounded
    if trace or array._buffer.allocation is not None:
        return _interval(definition_of(array, kinds="iu"), dtype, trace, unbounded)
    # They are taken first: after another thread's write, they are nobody's.
    facts = facts_of(array)
    source = definition_of(array, known=note_range, kinds="iu")
    found = _interval(source, dtype, trace, unbounded)
    # Only what fills its buffer has a definition.
    if isinstance(source, Definition) and found != _limits(dtype):
        facts[note_range] = dtype, found
    return found


def _noted(buffer: Buffer, dtype: DType, trace: Any) -> Interval | None:
    # A replay may find other values in an array that it did not make.
    is_known = buffer.value is not None and not trace and dtype.kind in "iu"
    if is_known and (values := all_values(buffer, dtype)) is not None:
        return bounds_of(values)
    facts = buffer.facts if trace is None or trace.has_made(buffer) else None
    known = facts.get(note_range) if facts else None
    return known[1] if known is not None and known[0] is dtype else None


def _interval(
    source: Definition | Access, dtype: DType, trace: Any, unbounded: list[Source]
) -> Interval:
    if type(source) is Overwritten:
        return _limits(dtype)
    if not isinstance(source, Definition):
        known = _noted(source[0], dtype, trace)
        if known is None and source[0].allocation is not None:
            unbounded.append((source[0], dtype))
        return known or _limits(dtype)
    program, layout, inputs, scalars = source
    found: list[Interval] = []
    for operation, dtype, args in program.nodes:
        limits = own = _limits(dtype)
        if dtype.kind not in "iu":
            pass
        elif operation is ops.LOAD:
            own = _interval(inputs[args[0]], dtype, trace, unbounded)
        elif operation is ops.SCALAR:
            number = int.from_bytes(
                scalars[args[0]][: dtype.itemsize], "little", signed=limits[0] < 0
            )
            own = number, number
        elif operation is ops.INDEX:
            own = 0, layout.size - 1
        elif rule := _RULES.get(operation):
            own = rule(*[found[arg] for arg in args]) or limits
        # What may have wrapped round could be anything.
        found.append(own if limits[0] <= own[0] and own[1] <= limits[1] else limits)
    return found[program.outputs[0]]


@cache
def _limits(dtype: DType) -> Interval:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    # No integer type holds the second, so a cast of it is bounded by its own type alone.
    return (0, 1) if dtype.kind == "b" else (-(2**64), 2**64)


def _hull(*numbers: int) -> Interval:
    return min(numbers), max(numbers)


_RULES: dict[Operation, Callable[..., Interval | None]] = {
    ops.CAST: lambda a: a,
    ops.ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    ops.SUBTRACT: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    ops.MULTIPLY: lambda a, b: _hull(*[x * y for x in a for y in b]),
    ops.FLOOR_DIVIDE: lambda a, b: _hull(*[x // y for x in a for y in b]) if b[0] > 0 else None,
    ops.REMAINDER: lambda a, b: (0, b[1] - 1) if b[0] > 0 else None,
    ops.BITWISE_AND: lambda a, b: (0, b[1]) if b[0] >= 0 else (0, a[1]) if a[0] >= 0 else None,
    ops.MAXIMUM: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    ops.MINIMUM: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    ops.WHERE: lambda _, a, b: _hull(*a, *b),
}
