"""Records writes to existing arrays. The scheduler sees to their overlap with what they read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xarrgpu._dtypes import BOOL, DType
from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.expressions import Operand, cast_term, fuse, parameters_of
from xarrgpu._engine.form import Term
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.recording import note_work, record
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tensor import check_writable as check_writable
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def assign(target: Tensor, source: Operand, is_update: bool = False) -> None:
    """Cast `source`, which must broadcast to the shape of `target`, and write it there.

    An update was computed from `target`. It never starts the tape, since more may follow. Nor does
    a write to an array without memory, which is pending as an expression is.
    """
    check_writable(target)
    target._form.runtime.check_open()
    if target._layout.size and source is not target:
        write(target._buffer, target._layout, target._offset, cast_term(source, target.dtype))
        if not (is_update or target._buffer.allocation is None):
            note_work(target._form.runtime, costs.weight_of_assignment(target._layout.size))


def write(buffer: Buffer, layout: Layout, offset: int, term: Term) -> None:
    form, inputs, scalars = term
    accesses = (*inputs, (buffer, layout, offset))
    operands = [access[0] for access in accesses]
    record(form.runtime, form.writing, operands, (), parameters_of(accesses, scalars))


def assign_where(target: ndarray, mask: ndarray, values: Operand) -> None:
    """Write `values` where `mask` is true. Both must broadcast to `target`."""
    update(target, ops.WHERE, (mask, values, target), (BOOL, target.dtype, target.dtype))


def update(
    target: Tensor, operation: Operation, operands: Sequence[Operand], dtypes: tuple[DType, ...]
) -> None:
    """Write to `target` the result of an operation that has it among its operands, in one step."""
    check_writable(target)
    target._form.runtime.check_open()
    if target._layout.size:
        value = fuse(operation, operands, dtypes, target.dtype)
        write(target._buffer, target._layout, target._offset, value)


def write_parts(
    array: Tensor, layout: Layout, offsets: Sequence[int], sources: Sequence[Operand]
) -> None:
    """Cast each source into a part of a new array, so many elements in. The parts lie apart."""
    dtype, buffer = array.dtype, array._buffer
    form, inputs, scalars = fuse(None, sources, (dtype,) * len(sources), dtype)
    parts = [(buffer, layout, offset * dtype.itemsize) for offset in offsets]
    operands = [each[0] for each in (*inputs, *parts)]
    record(form.runtime, form.writing, operands, (), parameters_of((*inputs, *parts), scalars))
