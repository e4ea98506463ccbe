"""Passes before fusion, for writes whose parts leave nothing of what was there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role, instruction
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.overlap import are_apart
from xarrgpu._engine.schedule.derived import given
from xarrgpu._engine.schedule.graph import ZERO, State, Statement, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels import operations as ops


def without_covered(
    statements: Sequence[Statement], state: State, oracle: Oracle
) -> list[Statement]:
    """Drop such fills, unless the buffer is doubted: only a whole write renews lost values."""
    # By slot: its last fill, and the writes since then, while nothing has read what those leave.
    filling: dict[int, tuple[Statement, list[View]]] = {}
    covered, new = set[Statement](), set[int]()
    for statement in statements:
        own = statement.instruction
        for view in statement.inputs if filling else ():
            if view.slot in filling and not _is_written(view, filling[view.slot][1], oracle):
                del filling[view.slot]
        for view, is_new in zip(statement.targets, own.defines, strict=True):
            new.update([view.slot] * is_new)
            fill, parts = filling.pop(view.slot, (None, []))
            if own.role is not Role.MAP or oracle.is_shared(view) or view.slot in state.doubted:
                continue
            if fill is None or not _nbytes(view, oracle) < _nbytes(fill.targets[0], oracle):
                if _is_fill(statement) and oracle.peek(view.layout).is_dense:
                    filling[view.slot] = statement, []
            elif _cover(fill.targets[0], parts := [*parts, view], oracle):
                # In older memory, the fill is what parts can patch, and then costs nothing.
                may_patch = len(parts) <= costs.MOST_PATCHES and view.dtype == fill.targets[0].dtype
                covered.update([fill] * (view.slot in new or not may_patch))
            elif len(parts) < costs.MOST_PARTS:
                filling[view.slot] = fill, parts
    kept = [each for each in statements if each not in covered or each.instruction.defined]
    return [_declaration(each) if each in covered else each for each in kept]


def with_discards(
    statements: Sequence[Statement], wholes: Mapping[int, int], oracle: Oracle, target: costs.Target
) -> list[Statement]:
    """Declare an older buffer again ahead of parts of several shapes, which can then patch a blank.

    `wholes` has the place of the layout of each that may be treated so.
    """
    # By slot: the first of the latest writes, and the views of them all.
    runs: dict[int, tuple[Statement, list[View]]] = {}
    discards: dict[Statement, View] = {}
    for statement in statements:
        for view in statement.inputs if runs else ():
            if view.slot in runs and not _is_written(view, runs[view.slot][1], oracle):
                del runs[view.slot]
        for view in statement.targets:
            first, parts = runs.pop(view.slot, (statement, []))
            is_map = statement.instruction.role is Role.MAP and len(statement.targets) == 1
            if not is_map or view.slot not in wholes:
                continue
            if not parts and any(each.slot == view.slot for each in statement.inputs):
                continue
            whole, parts = View(view.slot, wholes[view.slot], ZERO, view.dtype), [*parts, view]
            if sum([_nbytes(part, oracle) for part in parts]) < _nbytes(whole, oracle):
                runs[view.slot] = first, parts
            elif _pays(whole, parts, oracle, target) and _cover(whole, parts, oracle):
                discards[first] = whole
    result = []
    for each in statements:
        if (discarded := discards.get(each)) is not None:
            own = instruction(Role.DECLARE, 0, (discarded.dtype,), (False,))
            result.append(Statement(each.position, own, [], [discarded], [], []))
        result.append(each)
    return result


def _pays(whole: View, parts: Sequence[View], oracle: Oracle, target: costs.Target) -> bool:
    """Parts of one shape share a kernel as they are."""
    shapes = {oracle.peek(part.layout).shape for part in parts}
    if len(shapes) < 2 or len(parts) > costs.MOST_PATCHES:
        return False
    return costs.may_compute_indices(oracle.allowance(whole.layout, target), target)


def _is_fill(statement: Statement) -> bool:
    own = statement.instruction
    return not (statement.inputs or own.is_kept) and len(statement.targets) == 1


def _is_written(view: View, parts: Sequence[View], oracle: Oracle) -> bool:
    """Tell whether a read takes only what a part has given."""
    same = [part for part in parts if oracle.hint(part) == oracle.hint(view)]
    return view.use is ops.OFFSET or bool(same and oracle.are_same(view, same[0]))


def _nbytes(view: View, oracle: Oracle) -> int:
    assert view.dtype is not None
    return int(oracle.peek(view.layout).size * view.dtype.itemsize)


def _cover(whole: View, parts: Sequence[View], oracle: Oracle) -> bool:
    """Keeping a fill is always right, so the sizes are first compared without a guard."""
    if sum([_nbytes(part, oracle) for part in parts]) != _nbytes(whole, oracle):
        return False
    views = whole, *parts
    question = given(_tile, tuple([view.dtype.itemsize for view in views if view.dtype]))
    places = [place for view in views for place in (view.layout, view.offset)]
    return bool(oracle.ask(question, *places, moves=True))


@lru_cache(256)
def _tile(itemsizes: tuple[int, ...], *places: Any) -> bool:
    """Given a layout and an offset for a whole and for each part."""
    (size, whole, start), *parts = zip(itemsizes, places[::2], places[1::2], strict=True)
    end = start + whole.size * size
    return bool(
        whole.is_dense
        and sum([own * layout.size for own, layout, _ in parts]) == end - start
        and all(
            start <= offset + layout.low * own and offset + layout.high * own <= end
            for own, layout, offset in parts
        )
        and all(_is_one_to_one(layout) for _, layout, _ in parts)
        and all(are_apart(a[0], b[0], a[1], a[2] - b[2], b[1]) for a, b in combinations(parts, 2))
    )


def _is_one_to_one(layout: Layout) -> bool:
    span = 0
    for axis in reversed(layout.visits):
        if (stride := abs(layout.strides[axis])) <= span:
            return False
        span += stride * (layout.shape[axis] - 1)
    return True


def _declaration(fill: Statement) -> Statement:
    own = instruction(Role.DECLARE, 0, fill.instruction.dtypes, (True,))
    return Statement(fill.position, own, [], fill.targets, [], [])
