"""Comparisons, and what their outcome tells of an integer's bounds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from xarrgpu._dtypes import BOOL
from xarrgpu._kernels.procedure import Variable
from xarrgpu._translation.arithmetic import operate, truth
from xarrgpu._translation.kinds import Kind, python_int
from xarrgpu._translation.merging import Locals, select
from xarrgpu._translation.values import Constant, Group, Number, Scalar, Value
from xarrgpu._translation.writer import Writer

Facts = Mapping[Variable, Kind]

# Each ordering as "the first is at least this much less than the second", perhaps swapped.
_GAPS = {operator.lt: (1, 1), operator.le: (0, 1), operator.gt: (1, -1), operator.ge: (0, -1)}


class Test(NamedTuple):
    flag: Scalar
    if_true: Facts
    if_false: Facts


def compare(writer: Writer, relation: Callable[..., Any], a: Value, b: Value) -> Scalar:
    if not (isinstance(a, Group) and isinstance(b, Group)):
        return operate(writer, relation, writer.scalar(a), writer.scalar(b))
    if a.is_list != b.is_list:
        writer.refuse("a list is compared with a tuple")
    # Tuples are ordered by the first pair that differs.
    pairs = list(zip(a.items, b.items, strict=False))
    differ = [compare(writer, operator.ne, *pair) for pair in pairs]
    answers = [truth(writer, compare(writer, relation, *pair)) for pair in pairs]
    by_length = Constant(relation(len(a.items), len(b.items)))
    return writer.scalar(select(writer, differ, [*answers, by_length]))


def test_of(writer: Writer, relation: Callable[..., Any], a: Value, b: Value) -> Test:
    flag = compare(writer, relation, a, b)
    assert flag.kind.dtype == BOOL
    if relation not in _GAPS or isinstance(a, Group):
        return Test(flag, {}, {})
    gap, direction = _GAPS[relation]
    less, greater = (writer.scalar(a), writer.scalar(b))[::direction]
    if not (less.kind.is_whole and greater.kind.is_whole):
        return Test(flag, {}, {})
    return Test(flag, _facts(less, greater, gap), _facts(greater, less, 1 - gap))


def _facts(less: Scalar, greater: Scalar, gap: int) -> Facts:
    bounds = (
        (less, less.kind.low, min(less.kind.high, greater.kind.high - gap)),
        (greater, max(greater.kind.low, less.kind.low + gap), greater.kind.high),
    )
    return {
        number.variable: python_int(low, high)
        for number, low, high in bounds
        if isinstance(number, Number) and number.kind.is_python_int and low <= high
    }


def narrowed(names: Locals, facts: Facts) -> Locals:
    return {
        name: Number(value.variable, facts[value.variable])
        if isinstance(value, Number) and value.kind.is_python_int and value.variable in facts
        else value
        for name, value in names.items()
    }
