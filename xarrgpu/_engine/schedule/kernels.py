"""Measures what a kernel for some values would hold, and writes its program."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter

from xarrgpu._engine import costs
from xarrgpu._engine.schedule.graph import Value, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import Builder, Program

_position = attrgetter("position")


def reached(roots: Iterable[Value], cut: Collection[Value] = ()) -> dict[Value, None]:
    """Return the roots and all that they are computed from, stopping short of `cut`."""
    found = dict.fromkeys(roots)
    ahead = [*found]
    while ahead:
        for operand in ahead.pop().operands:
            if type(operand) is Value and operand not in found and operand not in cut:
                found[operand] = None
                ahead.append(operand)
    return found


def views_of(values: Iterable[Value]) -> list[View]:
    return [each for value in values for each in value.operands if type(each) is View]


def counts_positions(values: Iterable[Value]) -> bool:
    return any(_counts_positions(value.program) for value in values)


@lru_cache(4096)
def _counts_positions(program: Program) -> bool:
    return any(node.operation is ops.INDEX for node in program.nodes)


def own_nodes(value: Value) -> int:
    return len(value.program.nodes) - len(value.operands)


class Footprint:
    """The values that a kernel computes for its roots, and the distinct views that it reads."""

    __slots__ = ("_numbers", "cost", "inputs", "nodes", "roots", "scalar_bytes", "values")

    def __init__(self, roots: Sequence[Value], oracle: Oracle) -> None:
        self.roots = roots
        self.values = values = sorted(reached(roots), key=_position)
        self.inputs: list[View] = []
        self._numbers: dict[View, int] = {}
        for view in views_of(values):
            if view not in self._numbers:
                self._numbers[view] = self._number(view, oracle)
        self.nodes = len(self.inputs) + sum(map(own_nodes, values))
        self.cost = sum([value.program.cost for value in values])
        self.scalar_bytes = sum([value.program.scalar_bytes for value in values])

    def _number(self, view: View, oracle: Oracle) -> int:
        for number, known in enumerate(self.inputs):
            if known.slot == view.slot and oracle.are_same(view, known):
                return number
        self.inputs.append(view)
        return len(self.inputs) - 1

    def fullness(self, target: costs.Target) -> float:
        return target.fullness(self.nodes, len(self.inputs), self.scalar_bytes)

    def program(self) -> tuple[Program, list[int]]:
        """Return the program, which takes `inputs`, and the places of its scalars."""
        builder, nodes = Builder(), dict[Value, int]()
        scalars: dict[int, int] = {}
        for value in self.values:
            operands = [
                nodes[each] if isinstance(each, Value) else self._input(builder, each)
                for each in value.operands
            ]
            slots = [scalars.setdefault(place, len(scalars)) for place in value.scalars]
            nodes[value] = builder.inline(value.program, operands, slots)
        return builder.finish(*[nodes[root] for root in self.roots]), [*scalars]

    def _input(self, builder: Builder, view: View) -> int:
        assert view.dtype is not None
        return builder.add(view.use, view.dtype, self._numbers[view])
