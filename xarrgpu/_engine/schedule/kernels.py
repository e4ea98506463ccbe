"""Measures what a kernel for some values would hold, and writes its program."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter

from xarrgpu._engine import costs
from xarrgpu._engine.schedule.graph import NO_SLOT, Value, View, in_order
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.indexing import Inputs
from xarrgpu._engine.schedule.lowering import Lowering, Slabs
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import Builder, Program, slot_bytes

_moves = attrgetter("moves")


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
    """Return the memory that they read, before any view of them has moved it."""
    return [o for value in values for o in value.operands if type(o) is View and o.slot != NO_SLOT]


def sources_of(values: Iterable[Value]) -> list[Value]:
    """Return the values that they read through views."""
    return [value.operands[k] for value in values for k in value.views]  # type: ignore[misc]


def reached_aligned(roots: Iterable[Value]) -> set[Value]:
    """Return the roots and what they compute at their own indices."""
    found = {*roots}
    ahead = [*found]
    while ahead:
        ahead += (operands := [o for o in ahead.pop().aligned_operands() if o not in found])
        found.update(operands)
    return found


def own_nodes(value: Value) -> int:
    return len(value.program.nodes) - len(value.operands)


class Footprint:
    """The values that a kernel computes for its roots, and the distinct views that it reads."""

    __slots__ = (
        "_inputs",
        "cost",
        "inputs",
        "lowering",
        "nodes",
        "roots",
        "scalar_bytes",
        "slabs",
        "values",
    )

    def __init__(
        self,
        roots: Sequence[Value],
        oracle: Oracle,
        slabs: Slabs | None = None,
        earlier: Footprint | None = None,
    ) -> None:
        """`earlier` is that of all the roots but the last."""
        self.roots, self.slabs = roots, slabs
        self.values = values = sorted(reached(roots), key=in_order)
        self.lowering: Lowering | None = None
        if earlier is not None and earlier.lowering is not None:
            self.lowering = earlier.lowering.with_root(roots[-1])
        elif any(map(_moves, values)):
            self.lowering = Lowering(roots, oracle, slabs)
        if self.lowering is None:
            self._inputs = Inputs(oracle)
            for value in values:
                for each in value.operands:
                    if type(each) is View:
                        self._inputs.number(each)
            self.nodes = len(self._inputs.views) + sum(map(own_nodes, values))
            self.cost = sum([value.program.cost for value in values])
            self.scalar_bytes = sum([value.program.scalar_bytes for value in values])
        else:
            nodes, self._inputs = self.lowering.builder.nodes, self.lowering.inputs
            # A value that adds no node still takes time to follow.
            self.nodes = max(len(nodes), self.lowering.visits // 4)
            self.cost = sum([node.operation.cost for node in nodes])
            self.scalar_bytes = sum(
                [slot_bytes(n.dtype) for n in nodes if n.operation is ops.SCALAR]
            )
        self.inputs = self._inputs.views

    def fullness(self, target: costs.Target) -> float:
        depth = self.lowering.depth / costs.DEEPEST if self.lowering else 0
        return max(target.fullness(self.nodes, len(self.inputs), self.scalar_bytes), depth)

    def program(self) -> tuple[Program, list[int]]:
        """Return the program, which takes `inputs`, and the places of its scalars."""
        if self.lowering is not None:
            return self.lowering.builder.finish(*self.lowering.results), [*self.lowering.scalars]
        builder, nodes = Builder(), dict[Value, int]()
        scalars: dict[int, int] = {}
        for value in self.values:
            operands = [
                nodes[each] if isinstance(each, Value) else self._inputs.load(builder, each)
                for each in value.operands
            ]
            slots = [scalars.setdefault(place, len(scalars)) for place in value.scalars]
            nodes[value] = builder.inline(value.program, operands, slots)
        return builder.finish(*[nodes[root] for root in self.roots]), [*scalars]


class Footprints:
    """Keeps those of a group, which grows by one value at a time, until a value is stored."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self._known: dict[tuple[tuple[Value, ...], Slabs | None], Footprint] = {}
        # What bounding has measured last.
        self.latest: Footprint | None = None

    def of(self, values: Iterable[Value], slabs: Slabs | None = None) -> Footprint:
        roots, known = tuple(values), self._known
        if (roots, slabs) not in known:
            earlier = known.get((roots[:-1], slabs))
            known[roots, slabs] = Footprint(roots, self.oracle, slabs, earlier)
        return known[roots, slabs]

    def around(self, value: Value) -> Footprint | None:
        """Return that of the latest values with one more. It is at least the value's own."""
        if (latest := self.latest) is not None and latest.lowering is not None:
            self.latest = Footprint([*latest.roots, value], self.oracle, None, latest)
            return self.latest
        return None

    def forget(self) -> None:
        self._known.clear()
        self.latest = None
