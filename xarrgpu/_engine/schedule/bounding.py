"""Keeps each kernel within its bounds, by storing the operands that do not fit into it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xarrgpu._engine import costs
from xarrgpu._engine.costs import DEEPEST
from xarrgpu._engine.instructions import ANY, Capacity, Role
from xarrgpu._engine.schedule.dependences import OVERWORKED
from xarrgpu._engine.schedule.graph import Statement, Value, View, copying
from xarrgpu._engine.schedule.grouping import Grouping
from xarrgpu._engine.schedule.kernels import Footprint, Footprints, own_nodes, reached
from xarrgpu._engine.schedule.recomputing import overworked
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.numba_expressions import can_compile

_USER_KERNEL = Capacity(cost=costs.USER_OPERAND_COST)


class Bounding:
    def __init__(self, grouping: Grouping, known: Footprints, target: costs.Target) -> None:
        self._grouping, self._known = grouping, known
        self._oracle, self._target = known.oracle, target

    def bound(self, statement: Statement) -> None:
        """Store the operands that this statement had better not compute."""
        oracle, values, capacity = self._oracle, statement.values, _capacity(statement)
        layout = values[0].layout
        operands = [*{o: None for v in values for o in v.operands if isinstance(o, Value)}]
        for value in values if values[0].placed is None else ():
            for k, operand in enumerate([*value.operands]):
                if isinstance(operand, Value) and not operand.is_stored:
                    self._fit(value, k, statement, capacity)
        fullness, inputs = self._estimate(values)
        # Estimates count twice what operands share, and a long formula takes long to measure.
        is_plain = fullness > 1 and len(values) == 1 and not values[0].moves
        if is_plain and (wider := self._known.around(values[0])) and not _is_repetitive(wider):
            fullness, inputs = wider.fullness(self._target), len(wider.inputs)
        while fullness > 1 or not self._has_room(fullness, inputs, layout):
            footprint = self._known.latest = Footprint(values, oracle)
            fullness, inputs = footprint.fullness(self._target), len(footprint.inputs)
            lazy = [each for each in operands if not each.is_stored]
            fits = fullness <= 1 and self._has_room(fullness, inputs, layout)
            if not lazy or (fits and not _is_repetitive(footprint)):
                break
            if sources := [*overworked(footprint, oracle, self._target)]:
                self._grouping.store_first(sources, OVERWORKED)
            elif fits:
                break
            else:
                largest = max(lazy, key=lambda each: len(reached([each])))
                self._grouping.store(largest, "the kernel is full")
            fullness = math.inf
        cost = sum([each.cost for each in operands])
        for value in values:
            value.fullness, value.inputs = fullness, inputs
            value.cost = min(value.program.cost + cost, costs.COSTLY)
            aligned = value.aligned_operands() if value.placed is None else operands[:1]
            value.may_count = value.program.counts_positions or any(o.may_count for o in aligned)

    def _estimate(self, values: Sequence[Value]) -> tuple[float, int]:
        """Return at least the fullness and the inputs of a kernel for some values."""
        leaves, operands = 0, dict[tuple[Value, View | None], None]()
        for value in values:
            for k, operand in enumerate(value.operands):
                if isinstance(operand, Value):
                    operands[operand, value.views.get(k)] = None
                else:
                    leaves += 1
        nodes, scalar_bytes = (
            sum(map(own_nodes, values)),
            sum([v.program.scalar_bytes for v in values]),
        )
        fullness, inputs = self._target.fullness(nodes + leaves, leaves, scalar_bytes), leaves
        for operand, view in operands:
            fullness, inputs = fullness + operand.fullness, inputs + operand.inputs
            if view is not None:
                # Offsets gain a shift, and indices that are not linear take far more.
                target = operand.target if view.use is ops.LOAD else None
                is_linear = target is not None and self._oracle.located(view, target) is not None
                fullness += operand.fullness / 2 + 1 / DEEPEST if is_linear else math.inf
                inputs += operand.may_count
        return (fullness if values[0].placed is None else math.inf), inputs

    def _has_room(self, fullness: float, inputs: int, layout: int) -> bool:
        return self._target.has_room(fullness, inputs, lambda: self._oracle.rank(layout))

    def _fit(self, value: Value, k: int, statement: Statement, capacity: Capacity) -> None:
        """Prepare a lazy operand for a value, by storing it if need be."""
        oracle, operand = self._oracle, value.operands[k]
        assert isinstance(operand, Value)
        is_visited = statement.instruction.role is Role.MAP
        if (
            operand.may_count
            and k not in value.views
            and (
                oracle.is_smaller(operand.layout, value.layout)
                or (is_visited and not oracle.visit_alike(operand.layout, value.layout))
            )
        ):
            whole = operand.target
            if operand.is_fixed or whole is None or oracle.located(whole, whole) is None:
                self._grouping.store(operand, "it counts its own positions")
                return
            value.view(k, whole)
        if reason := self._misfit(value, k, operand, capacity):
            self._grouping.store(operand, reason)

    def _is_hidden(self, operand: Value, layouts: Sequence[int], layout: int) -> bool:
        """Tell whether the copies along a short axis cost less than storing the operand."""
        oracle = self._oracle
        return costs.hides_copies(
            sum([costs.own_work(each.program, False) for each in reached([operand])]),
            operand.dtype.itemsize,
            min([oracle.share(own, layout) for own in layouts]),
            oracle.allowance(layout, self._target),
            self._target,
        )

    def _misfit(self, value: Value, k: int, operand: Value, capacity: Capacity) -> str | None:
        oracle, view = self._oracle, value.views.get(k)
        layouts = operand.layout, view.layout if view and view.use is ops.LOAD else operand.layout
        if (
            operand.cost >= costs.COSTLY
            and any(oracle.is_smaller(layout, value.layout) for layout in layouts)
            and sum([each.program.cost for each in reached([operand])]) >= costs.COSTLY
            and not self._is_hidden(operand, layouts, value.layout)
        ):
            return "it is costly, and is broadcast"
        if capacity is ANY:
            return None
        footprint = Footprint([operand if view is None else _viewing(value, k)], oracle)
        program, cost = footprint.program()[0], footprint.cost
        if capacity.needs_numba and self._target.is_host and not can_compile(program, False):
            return "numba would change its bits"
        if cost > capacity.cost or program.input_bytes > capacity.input_bytes:
            return "the kernel that uses it has no registers to spare"
        return None


def _is_repetitive(footprint: Footprint) -> bool:
    """Views of views multiply, and each later statement would follow them all again."""
    lowering = footprint.lowering
    if lowering is None or lowering.selects:
        return False
    return lowering.visits > costs.MOST_COPIES * len(footprint.values)


def _viewing(value: Value, k: int) -> Value:
    """Return a value that is just one operand of another, as that views it."""
    operand, view = value.operands[k], value.views[k]
    if view.use is not ops.LOAD:
        return value
    assert view.dtype is not None
    return Value(
        value.position, copying(view.dtype), [operand], [], view.layout, None, views={0: view}
    )


def _capacity(statement: Statement) -> Capacity:
    own = statement.instruction
    if own.role is Role.MAP and own.program is not None:
        return _USER_KERNEL if own.program.has_calls else ANY
    return own.capacity
