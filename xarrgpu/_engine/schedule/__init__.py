"""The scheduler: pure passes from a tape to its launches. None needs a device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Use
from xarrgpu._engine.schedule.chaining import chained
from xarrgpu._engine.schedule.dependences import connect
from xarrgpu._engine.schedule.derived import Derivation
from xarrgpu._engine.schedule.fusion import Fusion
from xarrgpu._engine.schedule.graph import State, Step, statements_of
from xarrgpu._engine.schedule.guards import Guards, Oracle
from xarrgpu._engine.schedule.liveness import without_dead
from xarrgpu._engine.schedule.memory import plan_lifetimes
from xarrgpu._engine.schedule.numbering import close_gaps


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
    derivations: list[Derivation]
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
    oracle, statements, given = Oracle(parameters, state), statements_of(uses), len(state.live)
    outputs = [zip(each.targets, each.instruction.defines, strict=True) for each in statements]
    new = {view.slot for pairs in outputs for view, is_new in pairs if is_new}
    state = state._replace(live=state.live + (False,) * (max(new, default=0) + 1 - given))
    connect(statements, state, oracle)
    fused = Fusion(without_dead(statements, state, oracle), new, state, oracle, target)
    kept = {slot for slot, is_live in enumerate(state.live) if is_live}
    kept.update(slot for slot, _ in state.shared)
    kept.update(view.slot for step in fused.deferred for view in step.inputs)
    steps = chained(fused.steps, kept, state, oracle, target)
    plan_lifetimes(steps, kept, oracle)
    slots = close_gaps([*steps, *fused.deferred], given)
    guards = oracle.guards(moves=False), oracle.guards(moves=True)
    return Schedule(steps, fused.deferred, slots - given, slots, *guards, [*oracle.derivations], [])
