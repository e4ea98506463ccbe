"""Gives one value to what differs between the paths that meet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from xarrgpu._dtypes import BOOL
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.procedure import Block, Let, Variable
from xarrgpu._translation import kinds
from xarrgpu._translation.values import (
    FALSE,
    Array,
    Constant,
    Function,
    Group,
    Iterated,
    Looped,
    Number,
    Scalar,
    Unusable,
    Value,
    in_words,
    is_numeric,
)
from xarrgpu._translation.writer import Writer

# Beside each local is an entry with this in front, which tells whether it has been assigned.
BOUND = "?"
UNBOUND = Unusable("not assigned")

Locals: TypeAlias = dict[str, Value]


class Path(NamedTuple):
    """One way to reach a point, and the place for what must be done on the way."""

    names: Locals
    moves: Block


def value_of(names: Locals, name: str) -> Value:
    return names.get(name, FALSE if name.startswith(BOUND) else UNBOUND)


def merge(writer: Writer, paths: Sequence[Path]) -> Locals:
    merged = outline(writer, [path.names for path in paths], {})
    for path in paths:
        move(writer, path, merged)
    return merged


def outline(writer: Writer, sources: Sequence[Locals], before: Locals) -> Locals:
    """Return new variables for whatever differs.

    For a loop, the first source enters it, and `before` is its last outline, whose variables stay
    if their types still suit.
    """
    names = dict.fromkeys(name for source in sources for name in source)
    return {
        name: _joined(writer, name, [value_of(each, name) for each in sources], before.get(name))
        for name in names
    }


def _joined(writer: Writer, name: str, every: Sequence[Value], before: Value | None) -> Value:
    values = [value for value in every if value is not UNBOUND] or [UNBOUND]
    first = values[0]
    if all(isinstance(each, Group) and len(each.items) == len(_items(first)) for each in values):
        size = len(_items(first))
        columns = zip(*(_items(each) or [each] * size for each in every), strict=True)
        former = _items(before) if before and len(_items(before)) == size else [None] * size
        items = [_joined(writer, name, *pair) for pair in zip(columns, former, strict=True)]
        return Group(tuple(items), any(isinstance(each, Group) and each.is_list for each in values))
    # A path that has not assigned a number still has to give its variable a value.
    if all(each == first for each in values) and (
        len(values) == len(every)
        or not isinstance(first, (Number, Array, Function, Iterated, Looped))
    ):
        return first
    if not all(map(is_numeric, values)):
        unusable = [each for each in values if isinstance(each, Unusable)]
        described = " on one path and ".join(sorted(set(map(in_words, values)))[:2])
        reason = f"{described} on another" if " path " in described else "not the same on each path"
        return unusable[0] if unusable else Unusable(reason)
    types = [each.kind for each in values if isinstance(each, (Number, Constant, Array))]
    kind = kinds.common(types)
    if kind is None:
        listed = " or ".join(sorted(set(map(str, types))))
        return Unusable(f"{listed} by the path taken, and no integer type holds both")
    if isinstance(first, Number) and all(
        isinstance(each, Number) and each.variable is first.variable and each.kind[:2] == kind[:2]
        for each in every
    ):
        return Number(first.variable, kind)
    if not kind.is_python:
        kind = kinds.of_dtype(writer.unit.held(kind.dtype))
    if isinstance(before, Number):
        kind = kinds.widened(kind, before.kind)
        is_from_outside = isinstance(every[0], Number) and every[0].variable is before.variable
        if kind == before.kind and not is_from_outside:
            return before
    return Number(Variable(writer.unit.held(kind.storage), name), kind)


def _items(value: Value) -> tuple[Value, ...]:
    return value.items if isinstance(value, Group) else ()


def move(writer: Writer, path: Path, merged: Locals) -> None:
    """Assign the variables of an outline, all at once: one may be the source of another."""
    pairs = [pair for name in merged for pair in _pairs(merged[name], value_of(path.names, name))]
    targets = {target for target, _ in pairs}
    with writer.inside(path.moves):
        atoms = [writer.atom(writer.scalar(value), to.dtype, wraps=True) for to, value in pairs]
        atoms = [
            writer.let(ops.CAST, atom.dtype, atom) if atom in targets else atom for atom in atoms
        ]
        writer.block += [
            Let(to, ops.CAST, (atom,)) for (to, _), atom in zip(pairs, atoms, strict=True)
        ]


def _pairs(merged: Value, value: Value) -> list[tuple[Variable, Value]]:
    if isinstance(merged, Group):
        items = _items(value) or [value] * len(merged.items)
        return [pair for each in zip(merged.items, items, strict=True) for pair in _pairs(*each)]
    if not isinstance(merged, Number):
        return []
    if isinstance(value, Number) and value.variable is merged.variable:
        return []
    return [(merged.variable, Constant(0) if value is UNBOUND else value)]


def select(writer: Writer, flags: Sequence[Scalar], values: Sequence[Value]) -> Value:
    """Return the value of the first true flag, or else the one after theirs, without branching."""
    first = values[0]
    if all(isinstance(each, Group) and len(each.items) == len(_items(first)) for each in values):
        columns = zip(*map(_items, values), strict=True)
        is_list = any(isinstance(each, Group) and each.is_list for each in values)
        return Group(tuple([select(writer, flags, column) for column in columns]), is_list)
    chosen = _joined(writer, "", values, None)
    if not isinstance(chosen, Number):
        return chosen
    dtype = chosen.variable.dtype
    *atoms, result = [writer.atom(writer.scalar(each), dtype, wraps=True) for each in values]
    for flag, atom in zip(flags[::-1], atoms[::-1], strict=True):
        result = writer.let(ops.WHERE, dtype, writer.atom(flag, BOOL), atom, result)
    return Number(result, chosen.kind)
