"""Single elements on a device whose memory is the host's. They need no kernel.

An element of an idle array is read at once, as a *known* scalar, and NumPy computes with those.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._backends.fates import lost
from xarrgpu._dtypes import HostArray
from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.flushing import make_way
from xarrgpu._engine.form import Form, stored_form
from xarrgpu._engine.layout import SCALAR, Layout
from xarrgpu._engine.tensor import Tensor, array_on
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Access
from xarrgpu._kernels.host_threads import QUIET
from xarrgpu._kernels.numpy_source import on_values
from xarrgpu._kernels.operations import Operation
from xarrgpu._runtime.observing import observers
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stressing import stressors

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# On NumPy's real scalars these give the bits of its ufuncs, many times sooner.
OPERATORS: dict[Operation, Callable[[Any, Any], Any]] = {
    ops.ADD: operator.add,
    ops.SUBTRACT: operator.sub,
    ops.MULTIPLY: operator.mul,
    ops.DIVIDE: operator.truediv,
    ops.EQUAL: operator.eq,
    ops.NOT_EQUAL: operator.ne,
    ops.LESS: operator.lt,
    ops.LESS_EQUAL: operator.le,
    ops.GREATER: operator.gt,
    ops.GREATER_EQUAL: operator.ge,
    ops.BITWISE_AND: operator.and_,
    ops.BITWISE_OR: operator.or_,
    ops.BITWISE_XOR: operator.xor,
    ops.LEFT_SHIFT: operator.lshift,
    ops.RIGHT_SHIFT: operator.rshift,
}


def known_scalar(runtime: Runtime, value: Any) -> ndarray:
    buffer, dtype = Buffer(), value.dtype
    buffer.value = value
    return array_on(buffer, runtime.stored_forms.get(dtype) or stored_form(runtime, dtype), SCALAR)


def known_result(form: Form, value: Any) -> ndarray:
    """Apply a form of one operand, with the very NumPy calls that a small kernel would make."""
    function = form.steps.get(known_result)
    if function is None:
        function = form.steps[known_result] = on_values(form.program, (Access.REPEATED,))
    return known_scalar(
        form.runtime, QUIET.copy().run(function, b"", 0, (), np.array(value))[0][()]
    )


def items_of(array: Tensor) -> HostArray | None:
    """Return all the elements of its type in an array's buffer, if the host can read them now.

    That stays so until a write is recorded, which drops the buffer's facts.
    """
    buffer, form = array._buffer, array._form
    runtime, memory = form.runtime, buffer.allocation
    if memory is None or (buffer.written_on is buffer.tape and buffer.tape.is_open):
        return None
    if form.dtype.kind == "c" or observers or stressors or lost or runtime.closed_because:
        return None
    with runtime.lock:
        if buffer.deferred or (buffer.written_on is buffer.tape and buffer.tape.is_open):
            return None
        block = memory.block
        if block.doubts or runtime.crossings or not _has_passed(block.written):
            return None
        end = memory.offset + block.size // form.itemsize * form.itemsize
        items: HostArray = memory.memory[memory.offset : end].view(form.dtype)
        if buffer.facts is None:
            buffer.facts = {}
        buffer.facts[form] = items
    return items


def items_after_waiting(array: Tensor) -> HostArray | None:
    """The same, after flushing a tape that ends in a run of work on single elements.

    Otherwise a loop over elements would record each write behind the last, for good.
    """
    buffer, runtime = array._buffer, array._form.runtime
    tape, scope = buffer.tape, runtime.scope.get()
    if (node := tape.node if tape is scope.tape and tape.is_open else None) is None:
        return None
    # Between two statements, no result is still waiting for its operands.
    if scope.trace or tape.is_watched or not (node.length and node.key[0].has_effect):
        return None
    for parameter in tape.parameters[: -costs.ELEMENT_PARAMETERS : -1]:
        if type(parameter) is Layout and parameter.size > 1:
            return None
    if array._form.dtype.kind == "c" or observers or stressors:
        return None
    make_way(runtime, buffer)
    return items_of(array)


def _has_passed(mark: Any) -> bool:
    return mark is None or mark.is_done()


def write_item(buffer: Buffer, form: Form, offset: int, value: Any) -> bool:
    """Store a number at once, unless other work still needs the buffer. Tell whether it did."""
    runtime = form.runtime
    with runtime.lock:
        facts = buffer.facts
        if buffer.tape.is_open or buffer.readers is not None or not facts or form not in facts:
            return False
        if runtime.scope.get().trace:
            return False
        if runtime.concurrent or runtime.crossings:
            if runtime.crossings or not all(map(_has_passed, buffer.allocation.block.marks())):  # type: ignore[union-attr]
                return False
        elif not runtime.default_scope.stream._queue.runs_at_once(0):  # type: ignore[attr-defined]
            return False
        # In another table, as after any write: somebody may be watching this one.
        buffer.facts = {form: (items := facts[form])}
        QUIET.copy().run(items.__setitem__, offset // form.itemsize, value)
    return True
