"""Drops the statements whose results nothing can read."""

from __future__ import annotations

from collections.abc import Sequence

from xarrgpu._engine.instructions import Role
from xarrgpu._engine.schedule.graph import State, Statement, Value, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels.procedure import LOOP_COST


def without_dead(statements: Sequence[Statement], state: State, oracle: Oracle) -> list[Statement]:
    """Return the others, and give each value that is left its last use."""
    needed = {slot for slot, is_live in enumerate(state.live) if is_live}
    needed.update(storage for _, storage in state.shared)
    kept = []
    for statement in reversed(statements):
        instruction = statement.instruction
        if instruction.role is Role.MAP:
            statement.values = [v for v in statement.values if _is_wanted(v, needed, oracle)]
            if not statement.values:
                continue
            _keep_together(statement.values)
        elif instruction.is_kept or not needed.isdisjoint(map(oracle.storage, statement.targets)):
            needed.update(map(oracle.storage, statement.targets))
        else:
            continue
        operands: list[Value | View] = [o for value in statement.values for o in value.operands]
        for operand in operands if instruction.program else statement.inputs:
            if isinstance(operand, View):
                needed.add(oracle.storage(operand))
            else:
                operand.last_use = max(operand.last_use, statement.position)
        kept.append(statement)
    return kept[::-1]


def _is_wanted(value: Value, needed: set[int], oracle: Oracle) -> bool:
    assert value.target is not None
    if oracle.storage(value.target) not in needed:
        value.must_store = None
    return bool(value.must_store) or value.is_held or value.last_use >= 0


def _keep_together(values: Sequence[Value]) -> None:
    if len(values) > 1 and values[0].program.cost >= LOOP_COST:
        for value in values:
            if value.is_held:
                value.must_store = "each result would run the loops again"
