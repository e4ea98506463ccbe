"""Bounds the values of an integer array on the host, so that an index may need no check."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from xarrgpu._dtypes import UINT64, DType, HostArray
from xarrgpu._engine.buffer import Access, Buffer
from xarrgpu._engine.definitions import Definition, definition_of
from xarrgpu._engine.facts import facts_of
from xarrgpu._engine.known import all_values, bounds_of, values_of
from xarrgpu._engine.tensor import Tensor
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# The least and the greatest value.
Interval: TypeAlias = tuple[int, int]

# The host goes over this many elements in a few microseconds.
_FEW = 1 << 14
# An array is bounded as a whole after so many checks of its parts, and one more for each so many
# of its elements.
_PATIENCE, _ELEMENTS_TO_A_CHECK = 3, 1 << 20


def note_range(array: Tensor, low: int, high: int) -> None:
    """Say what a new array, which fills its buffer and which nobody else has yet, lies within."""
    array._buffer.facts = {note_range: (array.dtype, (low, high))}


def note_upload(array: Tensor, host: HostArray) -> None:
    """Bound a small array that has just been uploaded, for far less than a check would cost."""
    dtype = array.dtype
    if dtype.kind in "iu" and dtype.itemsize >= 4 and host.dtype == dtype and 0 < host.size <= _FEW:
        note_range(array, int(np.minimum.reduce(host, None)), int(np.maximum.reduce(host, None)))


def pass_range(source: Tensor, array: Tensor) -> None:
    """Bound a new array that has just been recorded to take its elements from `source`."""
    if known := _noted(source._buffer, source.dtype, source._runtime.scope.get().trace):
        note_range(array, *known)


def worth_bounding(part: Tensor) -> tuple[ndarray, Callable[[int, int], None]] | None:
    """Count a check of a view. Once a pass over its base would cost no more than those have,
    return the base, and what takes its bounds whenever they arrive.
    """
    base, buffer, dtype = part._base, part._buffer, part.dtype
    allocation = buffer.allocation
    if base is None or allocation is None or allocation.block.shared or dtype is UINT64:
        return None
    whole = base._form, base._buffer, base._layout, base._offset
    if whole != (part._form, buffer, allocation.layout, 0) or part._runtime.scope.get().trace:
        return None
    facts = facts_of(part)
    facts[worth_bounding] = checks = facts.get(worth_bounding, 0) + 1
    if checks != _PATIENCE + base._layout.size // _ELEMENTS_TO_A_CHECK:
        return None

    def note(low: int, high: int) -> None:
        # After a write meanwhile, this table is nobody's.
        facts[note_range] = dtype, (max(low, _limits(dtype)[0]), high)

    return base, note


def interval_of(array: Tensor) -> Interval:
    dtype, trace = array.dtype, array._runtime.scope.get().trace
    if dtype.kind in "iu" and (values := values_of(array)) is not None:
        return bounds_of(values)
    if known := _noted(array._buffer, dtype, trace):
        return known
    if trace or array._buffer.allocation is not None:
        return _interval(definition_of(array), dtype, trace)
    # They are taken first: after another thread's write, they are nobody's.
    facts = facts_of(array)
    source = definition_of(array, known=note_range)
    found = _interval(source, dtype, trace)
    # Only what fills its buffer has a definition.
    if isinstance(source, Definition) and found != _limits(dtype):
        facts[note_range] = dtype, found
    return found


def _noted(buffer: Buffer, dtype: DType, trace: Any) -> Interval | None:
    # A replay may find other values in an array that it did not make.
    if not trace and dtype.kind in "iu" and (values := all_values(buffer, dtype)) is not None:
        return bounds_of(values)
    facts = buffer.facts if trace is None or trace.has_made(buffer) else None
    known = facts.get(note_range) if facts else None
    return known[1] if known is not None and known[0] is dtype else None


def _interval(source: Definition | Access, dtype: DType, trace: Any) -> Interval:
    if not isinstance(source, Definition):
        return _noted(source[0], dtype, trace) or _limits(dtype)
    program, layout, inputs, scalars = source
    found: list[Interval] = []
    for operation, dtype, args in program.nodes:
        limits = own = _limits(dtype)
        if dtype.kind not in "iu":
            pass
        elif operation is ops.LOAD:
            own = _interval(inputs[args[0]], dtype, trace)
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
