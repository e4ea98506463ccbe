"""Records instructions. This is the hot path, so the commonest shapes are written out flat."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.calls import attend, call_in
from xarrgpu._engine.entering import Crowded, InTheWay, append
from xarrgpu._engine.evaluation import evaluate
from xarrgpu._engine.flushing import flush, flush_quietly, make_way
from xarrgpu._engine.form import Form
from xarrgpu._engine.instructions import Code
from xarrgpu._engine.known import repeat_definitions
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.opening import open_tape
from xarrgpu._engine.schedule.graph import Cause
from xarrgpu._engine.tape import NO_TAPE, Tape, tape_of
from xarrgpu._engine.tensor import ABSURD_SIZE, CLASSES, Tensor, array_on, refusal
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

COUNTED_ELEMENTS: Final[int] = costs.COUNTED_ELEMENTS


def record(
    runtime: Runtime,
    code: Code,
    operands: Sequence[Buffer],
    fresh: Sequence[Buffer],
    parameters: Sequence[Any],
    may_evaluate: bool = True,
) -> None:
    """Record any entry. If this raises, other than by an interrupt, it has not been recorded."""
    if may_evaluate:
        for buffer in operands:
            if buffer.value is None:
                break
        else:
            if evaluate(runtime, code, operands, fresh, parameters, put_on_tape):
                return
    with runtime.lock:
        tape: Tape | None = runtime.scope.get().tape
        if tape is None or tape.node is None:
            tape = _next_tape(runtime)
        node = tape.repeat(code, operands, fresh, parameters)
        if node is None and repeat_definitions(tape, operands):
            node = tape.repeat(code, operands, fresh, parameters)
    if node is None:
        _record_anew(runtime, code, operands, fresh, parameters)
    elif tape.is_watched:
        attend(tape, node)


# For an entry that must not run on the host.
put_on_tape: Final = partial(record, may_evaluate=False)


def _next_tape(runtime: Runtime) -> Tape:
    scope = runtime.scope.get()
    return NO_TAPE if scope.trace else open_tape(runtime, scope)


def _record_anew(
    runtime: Runtime,
    code: Code,
    operands: Sequence[Buffer],
    fresh: Sequence[Buffer],
    parameters: Sequence[Any],
) -> None:
    """For an entry that has not followed this sequence before, or that has work in its way."""
    scope = runtime.scope.get()
    if scope.trace:
        scope.trace.append(code, operands, fresh, parameters)
        return
    tape = tape_of(scope)
    if (last := tape.node) is not None and last.cut_before is code:
        flush(tape, Cause.LENGTH)
    while True:
        try:
            with runtime.lock:
                tape = open_tape(runtime, runtime.scope.get())
                node = tape.repeat(code, operands, fresh, parameters)
                node = node or append(tape, code, operands, fresh, parameters)
            if node is not None:
                break
            continue
        except InTheWay as obstacle:
            other, cause = obstacle.tape, Cause.LENGTH if obstacle.is_full else Cause.NEED
            clear = partial(flush, other, cause)
        except Crowded as crowd:
            clear = partial(make_way, runtime, crowd.buffer)
        clear()
    if tape.is_watched:
        attend(tape, node)


def record_map(
    form: Form, layout: Layout, first: Buffer, second: Buffer | None, parameters: tuple[Any, ...]
) -> ndarray:
    """Return the result of a form that reads one buffer or two.

    It takes no lock if they are on the tape already. A flush claims a tape by taking its node.
    """
    if layout.size >= ABSURD_SIZE:
        raise refusal(form.runtime, layout, form.dtype)
    # This is `blank`, whose call every operator would pay for where nothing is compiled.
    result: Tensor = Tensor.__new__(CLASSES.public)
    result._buffer = buffer = Buffer()
    result._offset, result._layout, result._base = 0, layout, None
    result._form, result._is_writable = form.stored, True
    tape, other = first.tape, first if second is None else second
    if first.value is not None and other.value is not None:
        operands = [first] if second is None else [first, second]
        record(form.runtime, form.defining, operands, [buffer], parameters)
        return result  # type: ignore[return-value]
    if tape.node is None or other.tape is not tape or tape.current_scope().tape is not tape:
        with form.runtime.lock:
            own: Tape | None = form.runtime.scope.get().tape
            tape = _next_tape(form.runtime) if own is None or own.node is None else own
            if (first.tape is tape or tape.admit(first)) and other.tape is not tape:
                tape.admit(other)
    last = tape.node
    node = None if last is None or tape.is_watched else last.recent
    if (
        node is not None
        and node.code is form.defining
        and node.first_new == tape.count
        and node.slots[0] == first.slot
        and node.slots[-1] == other.slot
        and first.tape is tape
        and other.tape is tape
    ):
        buffer.slot, tape.node = tape.count, node
        buffer.tape = buffer.written_on = tape
        tape.count += 1
        tape.parameters += parameters
        tape.buffers.append(buffer)
    else:
        operands = [first] if second is None else [first, second]
        record(form.runtime, form.defining, operands, [buffer], parameters, False)
    return result  # type: ignore[return-value]


def new_array(
    code: Code, form: Form, layout: Layout, operands: Sequence[Buffer], parameters: Sequence[Any]
) -> ndarray:
    """Record an instruction whose one output is a new array of a stored form."""
    if layout.size >= ABSURD_SIZE:
        raise refusal(form.runtime, layout, form.dtype)
    array = array_on(buffer := Buffer(), form, layout)
    record(form.runtime, code, operands, [buffer], parameters)
    return array


def note_work(runtime: Runtime, elements: int) -> None:
    """Count an effect that has just been recorded. A device must not idle behind a long one."""
    if elements >= COUNTED_ELEMENTS:
        scope = runtime.scope.get()
        if scope.trace:
            scope.trace.waiting += elements
        elif (tape := tape_of(scope)) is not NO_TAPE:
            tape.waiting += elements
            if tape.waiting < costs.WAITING_ELEMENTS or call_in(scope):
                return
            # Once a fill has been launched, the parts that follow cannot spare it.
            if (node := tape.node) is None or not node.is_filling():
                flush_quietly(tape, Cause.CALL)
