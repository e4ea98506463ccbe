"""Runs a fixed sequence of instructions on a tape of its own, at a cost for each kernel alone.

Its nodes are in no trie, so its schedules last as long as it does. Its temporaries have no buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

from xarrgpu._engine import cache, flushing
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.cache import Listing, PlanFailure
from xarrgpu._engine.deferred import Deferred, waiting
from xarrgpu._engine.instructions import Macro, Role, Use
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.opening import forget_failure, new_tape
from xarrgpu._engine.region import Allocation
from xarrgpu._engine.schedule.graph import ZERO, Cause, State
from xarrgpu._engine.tape import Tape
from xarrgpu._engine.trie import Node, Trie
from xarrgpu._engine.variables import filled_in, places_in
from xarrgpu._errors import OutOfMemoryError
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.scope import Scope
from xarrgpu._threads.interrupts import synchronous

Supplier = Callable[[], Sequence[bytes]]

# Of the ways in which its operands share buffers.
_MAX_NODES = 16


class Pinned:
    """`reads` are the slots of the buffers that it is given, and `makes` of those it returns."""

    def __init__(
        self,
        runtime: Runtime,
        uses: Sequence[Use],
        parameters: Sequence[Any],
        suppliers: Sequence[Supplier],
        wanted: Collection[int],
    ) -> None:
        """The suppliers give the values of the variables, in turn. `wanted` slots outlive it."""
        self._runtime, self._suppliers, self._parameters = runtime, suppliers, [0, *parameters]
        self._variables, self.has_variables = places_in(self._parameters), bool(suppliers)
        new = {
            slot: None
            for own, slots in uses
            for slot, is_new in zip(slots[own.reads :], own.defines, strict=True)
            if is_new
        }
        self.reads = [*{slot: None for _, slots in uses for slot in slots if slot not in new}]
        self.makes = [slot for slot in new if slot in wanted]
        order = *self.reads, *self.makes, *[slot for slot in new if slot not in wanted]
        numbers = {slot: number for number, slot in enumerate(order)}
        own_uses = [(own, tuple([numbers[slot] for slot in slots])) for own, slots in uses]
        self._code = Macro(own_uses, len(self.reads), len(new), is_resumed=False)
        self._has_side_effects = any(own.is_kept and own.role is Role.CALL for own, _ in uses)
        self._nodes: dict[tuple[int, ...], Node] = {}
        self._apart = self._node(tuple(range(len(self.reads))))
        # The latest offsets of the operands, and the parameters for them.
        self._shifted = [0] * len(self.reads), self._parameters

    def _node(self, slots: tuple[int, ...]) -> Node:
        node = self._nodes.get(slots)
        if node is None:
            node = Node(Node(), (self._code, *slots, len({*slots})))
            node.listing = listing = Listing(node)
            # No layout ever changes, and the offsets into one operand all move together.
            firsts = {operand: 1 + place for place, operand in self._code.offsets}
            listing.sizes, listing.rewritten = itemgetter(ZERO), []
            listing.offsets = itemgetter(ZERO, ZERO, *firsts.values())
            if len(self._nodes) >= _MAX_NODES:
                self._nodes = {}
            self._nodes[slots] = node
        return node

    def rehearse(self) -> None:
        """Compile its kernels, and take and return their memory, to raise what a run would."""
        runtime, parameters = self._runtime, self._parameters
        with runtime.lock:
            runtime.trie = runtime.trie or Trie()
        scope, live = runtime.scope.get(), (True,) * (len(self.reads) + len(self.makes))
        state = State(Cause.REPLAY, None, live, is_frugal=scope.pool._limit is not None)
        wired = cache.scheduled(runtime, self._apart.listing, state, parameters)
        try:
            plans = cache.planned(runtime, wired, wired.extended(parameters))
        except PlanFailure as failure:
            raise failure.__cause__ or failure from None
        held: dict[int, Allocation] = {}
        try:
            for wiring, plan in zip(wired.wirings, plans, strict=True):
                for slot, number, _, donor in wiring.takes:
                    spare = None if donor is None else held.get(donor)
                    held[slot] = spare or _take(scope, plan.outputs[number][1])
                if plan.scratch_bytes > 0:
                    _take(scope, plan.scratch_bytes)
                for slot in wiring.frees:
                    held.pop(slot, None)
        finally:
            held.clear()

    def run(self, operands: list[Buffer], offsets: list[int]) -> list[Buffer]:
        """Once its tape is made a run counts as recorded, so what fails is raised at its use."""
        runtime, node, distinct = self._runtime, self._apart, [*dict.fromkeys(operands)]
        scope, written = runtime.scope.get(), [operands[n] for n in self._code.overwritten]
        if len(distinct) < len(operands):
            node = self._node(tuple(map(distinct.index, operands)))
        if runtime.failure is not None:
            forget_failure(runtime)
        if not _are_idle(distinct, written):
            _make_idle(runtime, distinct, written)
        if scope.pool._limit is not None:
            # Under a budget, a call that lacks memory must fail at once.
            self.rehearse()
        parameters, fresh = self._parameters_for(offsets), [Buffer() for _ in self.makes]
        while True:
            with runtime.lock:
                if _are_idle(distinct, written):
                    tape = new_tape(runtime, scope)
                    _load(tape, distinct, written, fresh)
                    tape.parameters, tape.node = parameters, node
                    break
            _make_idle(runtime, distinct, written)
        if self._has_side_effects:
            _flush_or_drop(tape)
        else:
            flushing.flush_quietly(tape, Cause.REPLAY, None)
        if tape.has_shared and runtime.host_visible:
            # Another library can touch shared memory as soon as our call returns.
            scope.stream._queue.synchronize()
        return fresh

    def _parameters_for(self, offsets: list[int]) -> list[Any]:
        known, parameters = self._shifted
        if offsets != known:
            parameters = self._parameters[:]
            for place, operand in self._code.offsets:
                parameters[1 + place] += offsets[operand]
            self._shifted = offsets, parameters
        if not self._suppliers:
            return parameters
        values = [value for supply in self._suppliers for value in supply()]
        return filled_in(parameters, self._variables, values)


def _flush_or_drop(tape: Tape) -> None:
    """The error of a user's launch ends the run, as it would the step, and is never tried again."""
    try:
        flushing.flush(tape, Cause.REPLAY, None)
    except OutOfMemoryError:
        # As for any other run, what is left is tried again at its next use.
        pass
    except synchronous(Exception):
        with tape.runtime.lock:
            _drop(waiting(tape.remainder))
        raise


def _drop(work: Sequence[Deferred]) -> None:
    for deferred in work:
        for buffer in deferred.buffers():
            buffer.deferred = None


def _take(scope: Scope, size: int) -> Allocation:
    return Allocation(scope.pool._take(size, scope.stream), scope.pool, SCALAR)


def _are_idle(operands: Sequence[Buffer], written: Sequence[Buffer]) -> bool:
    for buffer in operands:
        if buffer.tape.is_open or buffer.deferred is not None or buffer.allocation is None:
            return False
    return not written or all(buffer.readers is None for buffer in written)


def _make_idle(runtime: Runtime, operands: list[Buffer], written: Sequence[Buffer]) -> None:
    flushing.store_all(runtime, operands)
    for buffer in operands:
        flushing.store(runtime, buffer)
    for buffer in written:
        flushing.make_way(runtime, buffer)


def _load(
    tape: Tape, operands: Sequence[Buffer], written: Sequence[Buffer], fresh: Sequence[Buffer]
) -> None:
    tape.buffers, tape.count = [*operands, *fresh], len(operands) + len(fresh)
    for slot, buffer in enumerate(tape.buffers):
        buffer.slot, buffer.tape = slot, tape
    for buffer in (*written, *fresh):
        buffer.facts, buffer.value, buffer.written_on = None, None, tape
    if tape.runtime.careful:
        tape.has_shared = any(b.allocation and b.allocation.block.shared for b in operands)
