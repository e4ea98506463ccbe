"""Gives a tape the entries that have something in their way, or are new there.

All of this needs the device's lock.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.deferred import Deferred, waiting
from xarrgpu._engine.instructions import Code, Macro
from xarrgpu._engine.known import deferred_for
from xarrgpu._engine.tape import Tape
from xarrgpu._engine.trie import Node
from xarrgpu._runtime.scope import Scope
from xarrgpu._threads.interrupts import Uninterrupted, synchronous

# The fact that a traced array was used outside its trace.
HAD_NO_VALUES = "had no values"


class InTheWay(Exception):
    """A tape must be flushed before a call can be recorded."""

    def __init__(self, tape: Tape, is_full: bool = False) -> None:
        self.tape, self.is_full = tape, is_full


class Crowded(Exception):
    """A buffer has too many deferred readers for one tape, so they must be stored first."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer


def enter(tape: Tape, buffer: Buffer) -> int:
    """Return the slot of any buffer that has values."""
    if buffer.tape is not tape and not tape.admit(buffer):
        if buffer.tape.is_open:
            raise InTheWay(buffer.tape)
        if buffer.deferred is not None or buffer.allocation is None:
            resume(tape, buffer.deferred or definition(tape.scope, buffer))
        else:
            _share(tape)
            if tape.node is None:
                raise InTheWay(tape)
            buffer.slot, buffer.tape = tape.count, tape
            tape.count += 1
            tape.buffers.append(buffer)
    return buffer.slot


def _share(tape: Tape) -> None:
    tape.has_shared = tape.is_watched = True


def append(
    tape: Tape,
    code: Code,
    operands: Sequence[Buffer],
    fresh: Sequence[Buffer],
    parameters: Sequence[Any],
) -> Node | None:
    """Record any entry, unless this raises, or returns None since another call came between."""
    try:
        _prepare(tape, code, operands)
    except (InTheWay, Crowded):
        raise
    except synchronous(Exception):
        if tape.is_open:
            raise
        return None
    return tape.repeat(code, operands, fresh, parameters)


def _prepare(tape: Tape, code: Code, operands: Sequence[Buffer]) -> None:
    last = tape.node
    assert last is not None
    if last.is_cut_before(code):
        last.cut_before = code
        raise InTheWay(tape, is_full=True)
    slots = [enter(tape, buffer) for buffer in operands]
    for number in code.overwritten:
        _prepare_write(tape, operands[number])
    tape.runtime.trie.child(tape.node, (code, *slots, tape.count))


def _prepare_write(tape: Tape, buffer: Buffer) -> None:
    """What still needs the old values goes on the tape first."""
    if len(readers := waiting(buffer.readers)) > costs.MOST_READERS:
        raise Crowded(buffer)
    for reader in readers:
        if reader.is_waiting:
            resume(tape, reader)
    if tape.is_open:
        buffer.readers = None


def resume(tape: Tape, deferred: Deferred) -> None:
    slots, outputs = [enter(tape, buffer) for buffer in deferred.inputs], deferred.buffers()
    if len(outputs) == 1:
        _take_over(tape, deferred, slots, outputs)
        return
    with Uninterrupted():
        _take_over(tape, deferred, slots, outputs)


def _take_over(tape: Tape, deferred: Deferred, slots: list[int], outputs: list[Buffer]) -> None:
    last = tape.node
    assert last is not None
    first, scope, length = tape.count, deferred.scope, last.length
    numbered = [*enumerate(outputs, first)]
    node = tape.runtime.trie.child(last, (deferred.code, *slots, first))
    if any(each is not None and each.block.shared for each in deferred.memory):
        _share(tape)
    if scope.stream is not tape.scope.stream or scope.pool is not tape.scope.pool:
        tape.owners = (tape.owners or {}) | {slot: scope for slot, _ in numbered}
    # Only a failure defers more than a value, and it may have been for want of memory.
    tape.is_frugal |= type(deferred.code) is Macro
    if tape.lines is not None:
        tape.lines.update(dict.fromkeys(range(length, node.length), deferred.lines))
    # Nothing below may allocate, which could start the collector.
    each_output, nothing, count = iter(numbered), list[Any](), first + len(outputs)
    if tape.node is not last or tape.count != first or not deferred.outputs:
        raise InTheWay(tape)
    tape.buffers += outputs
    tape.parameters += deferred.parameters
    tape.node, tape.count = node, count
    deferred.outputs = deferred.inputs = nothing
    for slot, buffer in each_output:
        buffer.slot, buffer.deferred = slot, None
        buffer.tape = buffer.written_on = tape


def definition(scope: Scope, buffer: Buffer) -> Deferred:
    """Return the work that gives values to a buffer that has none, and is on no tape."""
    runtime, value = scope.stream._runtime, buffer.value
    runtime.check_open()
    if value is None:
        buffer.facts = {HAD_NO_VALUES: True}
        raise RuntimeError(
            "This array has no values: it was made inside a captured step, which only recorded "
            "it. Return it from the step, and use what a replay returns. Inside the step, reach "
            "another thread through xarrgpu.spawn."
        )
    return deferred_for(scope, buffer)
