"""What a call owes beyond being recorded: for shared memory, a budget, or a listener."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from types import TracebackType
from typing import Any, TypeVar
from weakref import ref

from xarrgpu._engine.flushing import flush, flush_quietly
from xarrgpu._engine.opening import forget_temporaries, own_scope
from xarrgpu._engine.schedule.graph import Cause
from xarrgpu._engine.tape import MAX_OPEN_TAPES, Tape, tape_of
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.trie import Node
from xarrgpu._errors import user_line
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.scope import Scope

_Result = TypeVar("_Result")

# Gives the exit of the outermost `one_call` while that lasts. Threads that run in copies of one
# context share a scope, so the scope cannot hold this.
_call: ContextVar[Callable[[], Any]] = ContextVar("xarrgpu_call", default=bool)


def attend(tape: Tape, node: Node) -> None:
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
            and (code.overwritten or not (tape.has_shared and call_in(scope)))
        ):
            # Under a budget, a call that lacks memory must fail at once, and change nothing.
            flush(tape, Cause.CALL, (), is_all_or_nothing=True)
        if tape.has_shared:
            if call := call_in(scope):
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


def call_in(scope: Scope) -> one_call | None:
    end = _call.get()()
    return end.__self__ if end and end.__self__.scope is scope else None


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
        if not runtime.careful or (scope := runtime.scope.get()).trace or call_in(scope):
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
