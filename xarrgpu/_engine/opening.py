"""Opens the tape that takes a scope's calls. That needs the device's lock."""

from __future__ import annotations

from types import TracebackType

from xarrgpu._engine.tape import Tape, tape_of
from xarrgpu._engine.trie import Trie
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.scope import Scope
from xarrgpu._threads.interrupts import suppress


def new_tape(runtime: Runtime, scope: Scope) -> Tape:
    if runtime.trie is None:
        runtime.trie = Trie()
    tape = Tape()
    tape.open(runtime, scope)
    return tape


def own_scope(runtime: Runtime) -> Scope:
    """Return the current scope, in place of the one that all threads start with.

    Threads that shared a tape would never repeat a sequence.
    """
    scope = runtime.scope.get()
    if scope is runtime.default_scope:
        runtime.scope.set(scope := Scope(scope.stream, scope.pool, None))
    return scope


def open_tape(runtime: Runtime, scope: Scope) -> Tape:
    """Return the tape that takes a scope's calls. `scope` may be the current one, or an earlier."""
    tape = tape_of(scope)
    if tape.node is None:
        if runtime.closed_because is not None:
            runtime.check_open()
        if runtime.failure is not None:
            forget_failure(runtime)
        if scope is runtime.default_scope:
            scope = own_scope(runtime)
        tape = scope.tape = new_tape(runtime, scope)
    return tape


def forget_failure(runtime: Runtime) -> None:
    """The traceback of the last failed launch or allocation may hold pending arrays."""
    failure, runtime.failure = runtime.failure, None
    if failure is not None and (error := failure()) is not None:
        forget_temporaries(error.__traceback__)


def forget_temporaries(trace: TracebackType | None) -> None:
    """Empty our finished frames in a traceback, whose pending arrays would be stored later."""
    while trace is not None:
        if trace.tb_frame.f_globals.get("__name__", "").startswith("xarrgpu."):
            with suppress(RuntimeError):
                trace.tb_frame.clear()
                # Before 3.13 a frame may have a copy of its variables, which this renews.
                trace.tb_frame.f_locals  # noqa: B018
        trace = trace.tb_next
