"""Records instructions. This is the hot path, so the commonest shapes are written out flat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

from mypy_extensions import mypyc_attr

from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.entering import (
    Crowded,
    InTheWay,
    append,
    forget_temporaries,
    open_tape,
    own_scope,
)
from xarrgpu._engine.flushing import flush, flush_quietly, make_way
from xarrgpu._engine.form import Form
from xarrgpu._engine.instructions import Code
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.schedule.graph import Cause
from xarrgpu._engine.tape import MAX_OPEN_TAPES, NO_TAPE, Tape, tape_of
from xarrgpu._engine.tensor import ABSURD_SIZE, Tensor, array_on, blank, refusal
from xarrgpu._engine.trie import Node
from xarrgpu._errors import user_line
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.scope import Scope

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_Result = TypeVar("_Result")

# Gives the exit of the outermost `one_call` while that lasts. Threads that run in copies of one
# context share a scope, so the scope cannot hold this.
_call: ContextVar[Callable[[], Any]] = ContextVar("xarrgpu_call", default=bool)


def record(
    runtime: Runtime,
    code: Code,
    operands: Sequence[Buffer],
    fresh: Sequence[Buffer],
    parameters: Sequence[Any],
) -> None:
    """Record any entry. If this raises, other than by an interrupt, it has not been recorded."""
    with runtime.lock:
        tape = _own_tape(runtime)
        node = tape.repeat(code, operands, fresh, parameters)
    if node is None:
        _record_anew(runtime, code, operands, fresh, parameters)
    elif tape.is_watched:
        _attend(tape, node)


def _own_tape(runtime: Runtime) -> Tape:
    scope = runtime.scope.get()
    tape: Tape | None = scope.tape
    if tape is None or tape.node is None:
        return NO_TAPE if scope.trace else open_tape(runtime, scope)
    return tape


def _record_anew(
    runtime: Runtime,
    code: Code,
    operands: Sequence[Buffer],
    fresh: Sequence[Buffer],
    parameters: Sequence[Any],
) -> None:
    """For an entry that has not followed this sequence before, or that has work in its way."""
    if trace := runtime.scope.get().trace:
        trace.append(code, operands, fresh, parameters)
        return
    while True:
        try:
            with runtime.lock:
                tape = open_tape(runtime, runtime.scope.get())
                node = append(tape, code, operands, fresh, parameters)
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
        _attend(tape, node)


def record_map(
    form: Form, layout: Layout, first: Buffer, second: Buffer | None, parameters: tuple[Any, ...]
) -> ndarray:
    """Return the result of a form that reads one buffer or two.

    It takes no lock if they are on the tape already. A flush claims a tape by taking its node.
    """
    if layout.size >= ABSURD_SIZE:
        raise refusal(form.runtime, layout, form.dtype)
    result: Tensor = blank(Tensor._public)
    result._buffer = buffer = Buffer()
    result._offset, result._layout, result._base = 0, layout, None
    result._form, result._is_writable = form.stored, True
    tape, other = first.tape, first if second is None else second
    if tape.node is None or other.tape is not tape or tape.current_scope().tape is not tape:
        with form.runtime.lock:
            tape = _own_tape(form.runtime)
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
        record(form.runtime, form.defining, operands, [buffer], parameters)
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
    if elements >= costs.COUNTED_ELEMENTS:
        scope = runtime.scope.get()
        if scope.trace:
            scope.trace.waiting += elements
        elif (tape := tape_of(scope)) is not NO_TAPE:
            tape.waiting += elements
            if tape.waiting >= costs.WAITING_ELEMENTS and not _call_in(scope):
                flush_quietly(tape, Cause.CALL)


def _attend(tape: Tape, node: Node) -> None:
    """Do what a watched tape needs, after an entry that led to `node`."""
    runtime, code = tape.runtime, node.key[0]
    scope = runtime.scope.get()
    try:
        runtime.check_open()
        if tape.lines is not None:
            positions = range(node.length - code.length, node.length)
            tape.lines.update(dict.fromkeys(positions, (user_line(),)))
        if runtime.is_eager:
            flush(tape, Cause.CALL, None, is_all_or_nothing=True)
        elif (
            code.has_effect
            and scope.pool._limit is not None
            # A call that will end in a flush still holds temporaries, which would be stored now.
            and (code.overwritten or not (tape.has_shared and _call_in(scope)))
        ):
            # Under a budget, a call that lacks memory must fail at once, and change nothing.
            flush(tape, Cause.CALL, (), is_all_or_nothing=True)
        if tape.has_shared:
            if call := _call_in(scope):
                call.owes_flush = True
            else:
                _finish_shared(runtime, scope)
    except BaseException:
        with runtime.lock:
            tape.withdraw(node)
        raise
    if len(runtime.tapes) > MAX_OPEN_TAPES:
        flush_quietly(next(iter(runtime.tapes.copy())))


def _finish_shared(runtime: Runtime, scope: Scope) -> None:
    """Another library can touch shared memory as soon as our call returns."""
    # Another thread may be launching the tape.
    with runtime.lock:
        tape = tape_of(scope)
        is_waiting = tape.node is not None
    if is_waiting:
        flush(tape, Cause.CALL, (), is_all_or_nothing=True)
    if runtime.host_visible:
        scope.stream._queue.synchronize()


def _call_in(scope: Scope) -> one_call | None:
    end = _call.get()()
    return end.__self__ if end and end.__self__.scope is scope else None


@mypyc_attr(native_class=False)
class one_call:
    """Encloses a function's steps. Even their work on shared memory is fused, since nobody else
    touches that until the function returns.
    """

    __slots__ = ("_outer", "_runtime", "owes_flush", "scope")

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def __enter__(self) -> None:
        pass

    @property
    def __exit__(self) -> Callable[[Any, Any, TracebackType | None], None]:
        runtime = self._runtime
        if not runtime.careful or (scope := runtime.scope.get()).trace or _call_in(scope):
            return _end_call
        runtime.relax()
        self.scope, self.owes_flush, self._outer = own_scope(runtime), False, _call.get()
        # An interrupt can skip the exit, but `with` lets go of it in any case.
        _call.set(ref(end := self._end_outermost))
        return end

    def _end_outermost(self, kind: object, error: object, trace: TracebackType | None) -> None:
        _call.set(self._outer)
        scope, tape = self.scope, tape_of(self.scope)
        _end_call(kind, error, trace)
        if self.owes_flush:
            node = tape.node
            try:
                _finish_shared(self._runtime, scope)
            except BaseException:
                with self._runtime.lock:
                    if node is not None:
                        tape.withdraw(node)
                raise


def _end_call(kind: object, error: object, trace: TracebackType | None) -> None:
    if trace is not None:
        forget_temporaries(trace)


def in_one_step(target: Tensor, update: Callable[[], _Result]) -> _Result:
    """Call `update`, which reads and writes `target`, so that no other thread comes between."""
    runtime = target._form.runtime
    with one_call(runtime), runtime.lock:
        return update()
