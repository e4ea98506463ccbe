"""The pass before fusion: a reduction of short lines becomes a map over its operand's slices.

It then fuses with its neighbours as any map does. Its bits stay, since every kernel folds such a
line from its first element to its last.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from xarrgpu._dtypes import BOOL, INT64
from xarrgpu._engine import costs
from xarrgpu._engine.generator import Generator
from xarrgpu._engine.instructions import Role, mapping
from xarrgpu._engine.layout import Layout, strided
from xarrgpu._engine.schedule.graph import Statement, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.program import INPUTS, Builder, Program


class _Short(NamedTuple):
    fold: Fold
    length: int
    is_row: bool


def unroll(statements: list[Statement], oracle: Oracle, target: costs.Target) -> None:
    # The sizes of new arrays, and the slots of those that are built in parts or computed from such.
    sizes, built = dict[int, int](), set[int]()
    for number, statement in enumerate(statements):
        own, is_built = statement.instruction, any(v.slot in built for v in statement.inputs)
        for view, is_new in zip(statement.targets, own.defines, strict=True):
            size = oracle.peek(view.layout).size
            if is_new and own.role is Role.DECLARE:
                sizes[view.slot] = size
            elif own.role is Role.MAP and (is_built if is_new else size < sizes.get(view.slot, 0)):
                built.add(view.slot)
        if own.role is not Role.GENERATE or own.defines != (True,) or not _only_loads(own.program):
            continue
        short = oracle.ask(_short, statement.added[1])
        if short is None or (target.is_host and not _is_in_order_on_host(short.fold)):
            continue
        later = statements[number + 1 : number + 1 + costs.FORESIGHT]
        # Alone, a reduction's own kernel is the faster, except on a GPU's columns. But it would
        # compute all the parts of a built array at each position.
        if is_built or _stays_reduced(
            statement, later, oracle, not (short.is_row or target.is_host)
        ):
            statements[number] = _as_map(statement, short, oracle)


def _only_loads(program: Program | None) -> bool:
    others = ops.TABLE, ops.OFFSET, ops.INDEX
    return program is not None and not any(node.operation in others for node in program.nodes)


@lru_cache(16384)
def _short(generator: object) -> _Short | None:
    if not isinstance(generator, Generator) or generator.reduced is None:
        return None
    fold, _, lines = generator.reduced
    is_simple = fold.counts_places or (fold.operator is not None and fold.finish is None)
    return _Short(fold, lines.length, lines.inner == 1) if is_simple and lines.is_tiny else None


def _is_in_order_on_host(fold: Fold) -> bool:
    """NumPy's loops pair complex terms, and choose either of two zeros."""
    return not fold.ordered_bytes or (fold.operator is ops.ADD and fold.dtypes[0].kind == "f")


def _stays_reduced(
    reduction: Statement, later: Sequence[Statement], oracle: Oracle, is_across: bool
) -> bool:
    """Tell whether its results are used, and are not broadcast again, which suits a chain.

    It `is_across` if its lines are a GPU's columns. No chain has a reduction of its results.
    """
    reached, is_read, is_reduced = {reduction.targets[0].slot}, False, False
    for statement in later:
        if statement.instruction.program and any(v.slot in reached for v in statement.inputs):
            is_map = statement.instruction.role is Role.MAP
            space = statement.targets[0].layout if is_map else statement.added[0]
            if not oracle.is_smaller(space, reduction.added[0]):
                return is_reduced and is_across
            is_read, is_reduced = True, is_reduced or not is_map
            # No chain goes on through a part of the results.
            if is_map and not oracle.is_smaller(space, reduction.targets[0].layout):
                reached.update(view.slot for view in statement.targets)
    return is_read or is_across


def _as_map(statement: Statement, short: _Short, oracle: Oracle) -> Statement:
    generator, result, inputs = statement.added[1], statement.targets[0], list[View]()
    for place in range(short.length):
        for view in statement.inputs:
            assert view.dtype is not None
            layout = oracle.derive(_slice_layout, generator, result.layout, view.layout)
            offset = view.offset
            if place:
                shift = _slice_offset(place, view.dtype.itemsize)
                offset = oracle.derive(shift, generator, view.layout, offset, moves=True)
            inputs.append(view._replace(layout=layout, offset=offset))
    own = mapping(_unrolled(statement.instruction.program, short.fold, short.length), True)
    return Statement(statement.position, own, inputs, [result], statement.scalars, [])


@lru_cache(4096)
def _slice_layout(generator: Generator, result: Layout, layout: Layout) -> Layout:
    """Return that of the elements at one place of every line, which broadcasts to the result's."""
    if generator.reduced is None:
        return layout
    frame, shape = generator.reduced.frame, layout.shape
    extents = (1,) * (len(frame.shape) - len(shape)) + shape
    axes = [*enumerate(zip(extents, layout.strides_in(extents), strict=True))]
    if len(result.shape) == len(frame.shape):
        kept = [(1, 0) if axis in frame.reduced else own for axis, own in axes]
    else:
        kept = [own for axis, own in axes if axis not in frame.reduced]
    return strided(tuple([extent for extent, _ in kept]), tuple([stride for _, stride in kept]))


@cache
def _slice_offset(place: int, itemsize: int) -> Callable[[Generator, Layout, int], int]:
    return lambda generator, layout, offset: offset + _distance(generator, layout, place) * itemsize


@lru_cache(4096)
def _distance(generator: Generator, layout: Layout, place: int) -> int:
    """Return how many elements lie between a line's start and one of its places."""
    if generator.reduced is None:
        return 0
    frame, distance = generator.reduced.frame, 0
    strides = layout.strides_in(frame.shape)
    for axis in reversed(frame.order):
        if axis in frame.reduced:
            place, index = divmod(place, frame.shape[axis])
            distance += index * strides[axis]
    return distance


@lru_cache(1024)
def _unrolled(program: Program, fold: Fold, length: int) -> Program:
    """Return the program that takes the inputs at each place in turn, and folds their results."""
    builder, item, count = Builder(), list[int](), len(program.input_dtypes)

    def applied(function: Program, operands: Sequence[int]) -> list[int]:
        return builder.copy(
            function, lambda node: operands[node.args[0]] if node.operation in INPUTS else None
        )

    if fold.operator is ops.ADD:
        # The start decides the sign of a sum of negative zeros.
        item = [builder.cast(builder.add(ops.CONSTANT, BOOL, 0), fold.dtypes[0])]
    for place in range(length):
        slots = enumerate(program.input_dtypes, place * count)
        values = applied(program, [builder.add(ops.LOAD, dtype, slot) for slot, dtype in slots])
        lifted = applied(fold.lift, [*values, builder.add(ops.CONSTANT, INT64, place)])
        item = applied(fold.combine, item + lifted) if item else lifted
    return builder.finish(item[fold.kept[0]])
