"""Single elements of the buffers that the host knows, which need no kernel and no wait.

Such an element is a known scalar, and NumPy computes with those. The host gets to know a large
buffer once the program keeps reading its elements: as the memory itself, or else by a download.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from xarrgpu._backends.fates import lost
from xarrgpu._dtypes import UINT8, HostArray
from xarrgpu._engine import costs, flushing
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.form import Form, scalar_form, stored_form
from xarrgpu._engine.known import DEPTH, as_argument, is_default, is_small, reads, replace
from xarrgpu._engine.layout import SCALAR, Layout
from xarrgpu._engine.recording import put_on_tape
from xarrgpu._engine.tensor import Tensor, array_on, settled
from xarrgpu._engine.views import ELEMENT
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.exact import IN_FLOAT32, is_exact
from xarrgpu._kernels.geometry import Access
from xarrgpu._kernels.host_threads import QUIET
from xarrgpu._kernels.numpy_source import on_values
from xarrgpu._kernels.operations import Operation
from xarrgpu._runtime import strictness, transfer
from xarrgpu._runtime.observing import observers
from xarrgpu._runtime.stream import Stream
from xarrgpu._runtime.stressing import stressors
from xarrgpu._threads.interrupts import undisturbed

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# On NumPy's real scalars these give the bits of its ufuncs, many times sooner.
OPERATORS: dict[Operation, Callable[[Any, Any], Any]] = {
    ops.ADD: operator.add,
    ops.SUBTRACT: operator.sub,
    ops.MULTIPLY: operator.mul,
    ops.DIVIDE: operator.truediv,
    ops.FLOOR_DIVIDE: operator.floordiv,
    ops.REMAINDER: operator.mod,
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

# Among the facts: the reads of elements that have each been a download.
_READS = "reads"
# The type of a download that no array has read yet.
_UNTYPED = np.dtype("V1")


def known_scalar(form: Form, value: Any) -> ndarray:
    buffer = Buffer()
    buffer.value = value
    return array_on(buffer, form, SCALAR)


def known_number(array: Tensor) -> Any:
    """Return the value of a known scalar, unless a guard must see the read. Otherwise None."""
    value = settled(array)._buffer.value
    if value is None or array._layout is not SCALAR:
        return None
    if strictness.in_process or strictness.in_context.get() is not None:
        return None
    reads.note()
    return value


def known_pair(on_host: Callable[[Any, Any], Any], form: Form, a: Any, b: Any) -> ndarray | None:
    """Apply one of `OPERATORS`, unless the device would round otherwise, or lacks the type."""
    value = QUIET.copy().run(on_host, a, b)
    if type(value) in IN_FLOAT32 and not form.runtime.driver.traits.exact_float32:
        return None
    if type(value) is form.real_type:
        return known_scalar(form, value)
    forms = form.steps.get(known_pair) or form.steps.setdefault(known_pair, {})
    result: Form | None = forms.get(type(value))
    if result is None:
        dtype, runtime = np.dtype(value.dtype.str), form.runtime
        if dtype.kind == "c" or runtime.working(dtype) != dtype:
            return None
        result = forms[type(value)] = stored_form(runtime, dtype)
    return known_scalar(result, value)


def known_result(form: Form, value: Any) -> ndarray | None:
    """Apply a form of one operand, if the NumPy calls of a small kernel have the device's bits."""
    function = form.steps.get(known_result)
    if function is None:
        exact_float32 = form.runtime.driver.traits.exact_float32
        is_alike = form.runtime.reads_directly or is_exact(form.program, exact_float32)
        function = is_alike and on_values(form.program, (Access.REPEATED,))
        form.steps[known_result] = function
    if function is False:
        return None
    return known_scalar(form.stored, QUIET.copy().run(function, b"", 0, (), np.array(value))[0][()])


def read_item(buffer: Buffer, form: Form, offset: int) -> ndarray | None:
    """Return an element as a known scalar, if the host has it or can have it without a wait."""
    items, runtime = buffer.value, form.runtime
    if (items is None and not runtime.reads_directly) or runtime.scope.get().trace:
        return None
    if items is None or items.dtype is not form.dtype:
        items = _items_of(buffer, form)
        if items is None and runtime.reads_directly and _ends_in_elements(buffer, form):
            flushing.make_way(runtime, buffer)
            items = _items_of(buffer, form)
        if items is None:
            return None
    return known_scalar(form, items[offset // form.itemsize])


def _items_of(buffer: Buffer, form: Form) -> HostArray | None:
    """Return all the elements of a type in a buffer, if the host can read them now."""
    runtime, dtype = form.runtime, form.dtype
    if buffer.value is None and (buffer.allocation is None or _is_being_written(buffer)):
        return None
    with runtime.lock:
        value, memory = buffer.value, buffer.allocation
        if value is not None and value.base is None:
            items: HostArray = np.ndarray(value.nbytes // form.itemsize, dtype, value)
            if value.dtype is _UNTYPED:
                items = buffer.value = items.copy()
            return items
        if memory is None or not runtime.reads_directly or _is_being_written(buffer):
            return None
        if observers or stressors or lost or runtime.closed_because or runtime.crossings:
            return None
        block = memory.block
        if block.doubts or not _has_passed(block.written):
            return None
        end = memory.offset + block.size // form.itemsize * form.itemsize
        direct: HostArray = memory.memory[memory.offset : end].view(dtype)
        buffer.value = direct
    return direct


def _is_being_written(buffer: Buffer) -> bool:
    return buffer.deferred is not None or (buffer.written_on is buffer.tape and buffer.tape.is_open)


def _ends_in_elements(buffer: Buffer, form: Form) -> bool:
    """Tell whether its tape ends in a run of work on single elements, and so had best be flushed.

    Otherwise a loop over elements would record each write behind the last, for good.
    """
    tape = buffer.tape
    node = tape.node
    if node is None or tape is not form.runtime.scope.get().tape or tape.is_watched:
        return False
    # Between two statements, no result is still waiting for its operands.
    if observers or stressors or not (node.length and node.key[0].has_effect):
        return False
    for parameter in tape.parameters[: -costs.ELEMENT_PARAMETERS : -1]:
        if type(parameter) is Layout and parameter.size > 1:
            return False
    return True


def _has_passed(mark: Any) -> bool:
    return mark is None or mark.is_done()


def write_item(buffer: Buffer, form: Form, offset: int, number: Any) -> bool:
    """Store a number in a known buffer, which stays known. Tell whether it did."""
    runtime = form.runtime
    with runtime.lock:
        items = buffer.value
        if items is None or runtime.scope.get().trace or runtime.closed_because is not None:
            return False
        if items.base is None:
            return _write_to_copy(buffer, form, offset, number)
        if buffer.tape.is_open or buffer.readers is not None or items.dtype is not form.dtype:
            return False
        if runtime.concurrent or runtime.crossings:
            if runtime.crossings or not _is_unused(buffer):
                return False
        elif not runtime.default_scope.stream._queue.runs_at_once(0):  # type: ignore[attr-defined]
            return False
        buffer.facts = None
        _put(items, offset // form.itemsize, number)
    return True


def _put(items: HostArray, index: int, number: Any) -> None:
    if type(number) is items.dtype.type:
        items[index] = number
    else:
        QUIET.copy().run(items.__setitem__, index, number)


def _is_unused(buffer: Buffer) -> bool:
    return buffer.allocation is not None and all(map(_has_passed, buffer.allocation.block.marks()))


def _write_to_copy(buffer: Buffer, form: Form, offset: int, number: Any) -> bool:
    runtime, element = form.runtime, np.empty(1, form.dtype)
    _put(element, 0, number)
    old, facts = buffer.value, buffer.facts
    if old is None:
        return False
    kept = {DEPTH: facts[DEPTH]} if facts and DEPTH in facts else None
    new = old.copy() if is_small(old.nbytes) else old
    target = np.ndarray(1, form.dtype, new, offset)
    if new is not old:
        target[...] = element
        if is_default(runtime, runtime.scope.get()) and replace(buffer, old, new, kept):
            return True
    elif target.tobytes() == element.tobytes():
        # A large copy is a download, so the device has those very bytes.
        return True

    def write_through() -> bool:
        if buffer.value is not old:
            return False
        filling = scalar_form(runtime, form.dtype).writing
        put_on_tape(runtime, filling, [buffer], [], (ELEMENT, offset, as_argument(element)))
        target[...] = element
        buffer.value, buffer.facts = new, kept
        return True

    return undisturbed(write_through)


def note_read(stream: Stream, buffer: Buffer, count: int = 1) -> None:
    """Count a download of a few elements, and fetch them all once those have cost as much."""
    runtime = stream._runtime
    if not runtime.has_mirrors or observers or stressors or runtime.checks.in_doubt:
        return
    with runtime.lock:
        allocation, facts = buffer.allocation, buffer.facts or {}
        if allocation is None or allocation.block.shared or buffer.value is not None:
            return
        buffer.facts, nbytes = facts, allocation.block.size
        total = facts[_READS] = facts.get(_READS, 0) + count
    if allocation.layout.shape and costs.is_worth_mirroring(nbytes, total):
        copy, region = np.empty(nbytes, _UNTYPED), flushing.store(runtime, buffer)
        assert region is not None
        transfer.download(stream, region, copy.view(UINT8), UINT8)
        keep_copy(stream, buffer, facts, copy)


def keep_copy(stream: Stream, buffer: Buffer, facts: dict[Any, Any], copy: Any) -> None:
    """Know what has been downloaded, unless a write has replaced the facts that it had before."""
    with stream._runtime.lock:
        allocation = buffer.allocation
        if buffer.facts is facts and not (allocation is not None and allocation.block.shared):
            buffer.value = copy


def read_by_elements(buffer: Buffer) -> list[ref[Buffer]]:
    """Return the arrays behind a pending scalar, if its tape has no work but on single elements."""
    tape = buffer.tape
    parameters, buffers = tape.parameters, tape.buffers
    if not tape.is_open or len(parameters) > costs.ELEMENT_PARAMETERS:
        return []
    for each in parameters:
        if type(each) is Layout and each.shape:
            return []
    return [ref(each) for each in buffers if each.allocation and each.allocation.layout.size > 1]


def original_of(scalar: Tensor) -> tuple[Buffer, int] | None:
    """Return where the element is of which a pending scalar is a mere copy. Needs the lock."""
    deferred = settled(scalar)._buffer.deferred
    if deferred is None or getattr(deferred.code, "program", None) != scalar._form.program:
        return None
    original, (layout, offset, own) = deferred.inputs[0], deferred.parameters[:3]
    if original.allocation is None or original.deferred is not None or layout.shape:
        return None
    return None if scalar._offset or own is not scalar._layout else (original, offset)


def value_of_original(scalar: Tensor) -> Any:
    """Return the value of an element that was taken before its array became known, or None."""
    if settled(scalar)._buffer.deferred is None or not scalar._form.runtime.has_mirrors:
        return None
    with scalar._form.runtime.lock:
        found = original_of(scalar)
        if found is None or found[0].value is None or scalar._form.runtime.scope.get().trace:
            return None
        return np.ndarray((), scalar._form.dtype, found[0].value, found[1])[()]
