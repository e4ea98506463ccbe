"""Gives the repeats of a costly expression the scalars of its first use, while those are equal.

A kernel computes a node once, but each call has brought scalars of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import eq
from typing import Any

from xarrgpu._engine import costs
from xarrgpu._engine.schedule.derived import picker
from xarrgpu._engine.schedule.graph import Statement, Value, View
from xarrgpu._engine.schedule.guards import Guards


def share_scalars(statements: Sequence[Statement], parameters: Sequence[Any]) -> Guards:
    """A scalar only ever makes way for an equal one, so a false match changes no result."""
    values = [value for statement in statements for value in statement.values]
    costly = [value for value in values if value.program.cost >= costs.COSTLY]
    if len({value.program for value in costly}) == len(costly):
        return ()
    first_of, equal = _firsts(values, parameters), list[tuple[int, int]]()
    ahead, seen = [(value, first_of[value]) for value in costly], set[tuple[Value, Value]]()
    while ahead:
        pair = repeat, first = ahead.pop()
        if repeat is first or pair in seen:
            continue
        seen.add(pair)
        for value in pair:
            shared = first_of[value].scalars
            equal += [(a, b) for a, b in zip(value.scalars, shared, strict=True) if a != b]
            value.scalars = [*shared]
        for a, b in zip(repeat.operands, first.operands, strict=True):
            if isinstance(a, Value) and isinstance(b, Value):
                ahead.append((a, b))
    sides = tuple(map(picker, zip(*equal, strict=True)))
    return ((eq, sides, [True] * len(equal)),) if equal else ()


def _firsts(values: Sequence[Value], parameters: Sequence[Any]) -> dict[Value, Value]:
    """Return for each value the first that looks the same, which may be itself."""
    first_of, by_looks = dict[Value, Value](), dict[object, Value]()

    def given(place: int) -> object:
        """A derived parameter is like no other."""
        return parameters[place] if place < len(parameters) else (place,)

    def looks(operand: Value | View) -> object:
        if isinstance(operand, Value):
            return first_of.get(operand, operand)
        return operand.slot, given(operand.layout), given(operand.offset)

    for value in values:
        read = *value.operands, *value.views.values()
        key = value.program, *map(looks, read), *map(given, value.scalars)
        first_of[value] = by_looks.setdefault(key, value)
    return first_of
