"""The scheduler: pure passes from a tape to its launches. None needs a device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Use
from xarrgpu._engine.schedule.chaining import chained
from xarrgpu._engine.schedule.complex_parts import read_whole_numbers
from xarrgpu._engine.schedule.covering import with_discards, without_covered
from xarrgpu._engine.schedule.dependences import connect
from xarrgpu._engine.schedule.derived import Derivations, picker
from xarrgpu._engine.schedule.fusion import Fusion
from xarrgpu._engine.schedule.graph import ZERO, State, Statement, Step, statements_of
from xarrgpu._engine.schedule.guards import Guards, Oracle
from xarrgpu._engine.schedule.liveness import without_dead
from xarrgpu._engine.schedule.memory import plan_lifetimes
from xarrgpu._engine.schedule.numbering import close_gaps
from xarrgpu._engine.schedule.recycling import recycle
from xarrgpu._engine.schedule.renaming import renamed
from xarrgpu._engine.schedule.subexpressions import share_scalars
from xarrgpu._engine.schedule.unrolling import unroll


class Schedule(NamedTuple):
    steps: list[Step]
    # What computes each value that is held but not stored.
    deferred: list[Step]
    # How many buffers it adds to the tape's, and how many there are then.
    temporaries: int
    slots: int
    # It serves any parameters for which these hold.
    layout_guards: Guards
    offset_guards: Guards
    scalar_guards: Guards
    derivations: Derivations
    # Each buffer that gets new memory, with the temporary that takes over its old memory first.
    moved: list[tuple[int, int]]


def schedule(
    uses: Iterable[Use],
    parameters: Sequence[Any],
    state: State,
    target: costs.Target,
    wholes: Mapping[int, int] = {},
    is_cautious: bool = False,
) -> Schedule:
    """The slots beyond those of `state` are temporaries, for which the tape has no buffers."""
    oracle, given = Oracle(parameters, state, is_cautious), len(state.live)
    statements = statements_of(uses)
    if not is_cautious:
        read_whole_numbers(statements, oracle)
        unroll(statements, oracle, target)
        statements = without_covered(statements, state, oracle)
    state = _with_slots(state, max(_defined(statements), default=0) + 1)
    statements, slots, versions = renamed(statements, state, oracle, target, wholes)
    state = _with_slots(state, slots)
    if not is_cautious:
        barred = {*versions, *state.doubted}
        older = {slot: whole for slot, whole in wholes.items() if slot not in barred}
        statements = with_discards(statements, older, oracle, target)
    fused, oracle, equal = _fused(statements, parameters, state, oracle, target, wholes)
    kept = {slot for slot, is_live in enumerate(state.live) if is_live}
    kept.update(slot for slot, _ in state.shared)
    kept.update(view.slot for step in fused.deferred for view in step.inputs)
    steps = chained(fused.steps, kept, state, oracle, target)
    moved = recycle(steps, versions, kept, oracle)
    plan_lifetimes(steps, kept, oracle)
    slots, pairs = close_gaps([*steps, *fused.deferred], given, moved)
    derivations, on_offsets = oracle.derivations, oracle.guards(moves=True)
    elements = sum([oracle.peek(view.layout).size for step in steps for view in step.outputs])
    if not is_cautious and costs.is_too_derived(
        oracle.evaluations, len(statements), elements, target
    ):
        derivations.patience = costs.PATIENCE
        on_offsets = ((derivations.has_patience, (picker([ZERO]),), [True]), *on_offsets)
    guards = oracle.guards(moves=False), on_offsets, equal
    return Schedule(steps, fused.deferred, slots - given, slots, *guards, derivations, pairs)


def _with_slots(state: State, slots: int) -> State:
    return state._replace(live=state.live + (False,) * (slots - len(state.live)))


def _defined(statements: Sequence[Statement]) -> set[int]:
    outputs = [zip(each.targets, each.instruction.defines, strict=True) for each in statements]
    return {view.slot for pairs in outputs for view, is_new in pairs if is_new}


def _fused(
    statements: Sequence[Statement],
    parameters: Sequence[Any],
    state: State,
    oracle: Oracle,
    target: costs.Target,
    wholes: Mapping[int, int],
) -> tuple[Fusion, Oracle, Guards]:
    """Only fusion finds which patches do not pay, so then it starts again without those."""
    unpatched: set[int] = set()
    for _ in range(costs.ROUNDS):
        trial = oracle.copy()
        connected = connect(statements, state, trial, target, unpatched, wholes)
        equal = share_scalars(connected, parameters) if target.shares_scalars else ()
        connected = without_dead(connected, state, trial)
        fused = Fusion(connected, _defined(statements), state, trial, target)
        if fused.regrets <= unpatched:
            break
        unpatched |= fused.regrets
    return fused, trial, equal
