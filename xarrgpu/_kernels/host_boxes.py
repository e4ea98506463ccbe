"""Cuts a map into boxes in which its gathers are plain strided loads, and its selects are known.

The offsets of a `roll` or of a window depend only on the position, and jump only at its edges. The
CPU loads adjacent elements many times faster than it gathers them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import add, mul, sub
from struct import Struct
from typing import NamedTuple, TypeAlias

from xarrgpu._backends.base import Place
from xarrgpu._dtypes import BOOL, INT32, INT64
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Access, Geometry, Shape
from xarrgpu._kernels.host_blocks import Work
from xarrgpu._kernels.host_forms import Form, Piece
from xarrgpu._kernels.numba_stages import needed_for, operands_of
from xarrgpu._kernels.program import INPUTS, LEAVES, Builder, Program

# Each box is planned and run by itself, so it must have this many positions on average.
_POSITIONS_TO_A_BOX = 1 << 13
_REMEMBERED_SHIFTS = 16

# A value in a box: at its first position, and then its step along each axis.
Affine: TypeAlias = tuple[int, ...]


class _NotAffineError(Exception):
    """A comparison changes within the box, at this index along this axis; or along no one axis."""

    def __init__(self, axis: int | None, index: int = 0) -> None:
        self.axis, self.index = axis, index


class _Regular(NamedTuple):
    """The gathers and the selects of a program that depend only on the position."""

    gathers: list[int]
    selects: list[int]


def in_boxes(
    program: Program,
    geometry: Geometry,
    plan_map: Callable[[Program, Geometry], Form],
    join: Callable[[Sequence[Piece]], Form],
) -> Work | None:
    """Return None unless some gather's offsets are piecewise linear in the position.

    The boxes depend on the scalars, so `plan_map` is called inside the job.
    """
    gathers, selects = _regular(program)
    if not gathers or geometry.size < 2 * _POSITIONS_TO_A_BOX:
        return None
    nodes, inputs = program.nodes, len(program.input_dtypes)
    flags = [nodes[number].args[0] for number in selects]
    arithmetic = needed_for(program, [*flags, *[nodes[number].args[1] for number in gathers]])
    slots = [nodes[n].args[0] for n in arithmetic if nodes[n].operation is ops.SCALAR]
    readers = [
        (Struct(program.scalar_dtypes[k].char).unpack_from, program.scalar_offset(k)) for k in slots
    ]

    def planned(corner: Shape, shape: Shape, values: dict[int, Affine]) -> Piece:
        own, loaded = _in_box(program, tuple([bool(values[flag][0]) for flag in flags]))
        # Each operand's place, its offsets, and whether it is the same at every position.
        operands: list[tuple[int, Affine, bool]] = []
        for operation, _, args in [nodes[number] for number in loaded]:
            is_gather = operation is ops.GATHER
            operands.append(
                (nodes[args[0]].args[0], values[args[1]], False)
                if is_gather
                else given(args[0], corner)
            )
        operands += [given(k, corner) for k in range(inputs, len(geometry.accesses))]
        places, offsets, is_repeated = zip(*operands, strict=True)
        box = Geometry(shape, [each[1:] for each in offsets], range(len(shape)))
        # However thin a box is, it must not need a body of its own.
        box.accesses = tuple(map(_access, box.accesses, is_repeated))
        dtypes = own.input_dtypes + own.output_dtypes
        shifts = [each[0] * dtype.itemsize for each, dtype in zip(offsets, dtypes, strict=True)]
        return plan_map(own, box), [*zip(places, shifts, strict=True)]

    def given(k: int, corner: Shape) -> tuple[int, Affine, bool]:
        return k, _from(corner, geometry.strides[k]), geometry.accesses[k] is Access.REPEATED

    @lru_cache(_REMEMBERED_SHIFTS)
    def plan(*numbers: int) -> Work:
        cutter = _Cutter(program, geometry, arithmetic, dict(zip(slots, numbers, strict=True)))
        boxes = [planned(*box) for box in cutter.boxes()]
        return join(boxes).work if boxes else gathering()

    @lru_cache(1)
    def gathering() -> Work:
        return plan_map(program, geometry).work

    def work(places: Sequence[Place], scalars: bytes) -> None:
        plan(*[read(scalars, start)[0] for read, start in readers])(places, scalars)

    return work


@lru_cache(1024)
def _in_box(program: Program, choices: tuple[bool, ...]) -> tuple[Program, list[int]]:
    """Return what is left once the selects are known, and the node that each input stands for."""
    gathers, selects = _regular(program)
    nodes, needed = program.nodes, {*program.outputs}
    chosen = {n: nodes[n].args[1 if c else 2] for n, c in zip(selects, choices, strict=True)}
    for number in reversed(range(len(nodes))):
        if number in needed and number not in gathers:
            needed.update([chosen[number]] if number in chosen else operands_of(program, number))
    builder, numbers, loaded = Builder(), dict[int, int](), list[int]()
    for number, (operation, dtype, args) in enumerate(nodes):
        # Every scalar keeps its slot.
        if number not in needed and operation is not ops.SCALAR:
            continue
        if number in chosen:
            numbers[number] = numbers[chosen[number]]
        elif number in gathers or operation in INPUTS:
            numbers[number] = builder.add(
                ops.LOAD if number in gathers else operation, dtype, len(loaded)
            )
            loaded.append(number)
        else:
            own = args if operation in LEAVES else [numbers[arg] for arg in args]
            numbers[number] = builder.add(operation, dtype, *own)
    return builder.finish(*[numbers[number] for number in program.outputs]), loaded


def _access(in_box: Access, is_repeated: bool) -> Access:
    if is_repeated:
        return Access.REPEATED
    return Access.STRIDED if in_box is Access.REPEATED else in_box


@lru_cache(1024)
def _regular(program: Program) -> _Regular:
    """Return those that `_Cutter` can follow, unless the rest needs to know its position."""
    leaves, steps = (ops.OFFSET, ops.SCALAR, ops.CONSTANT), (ops.ADD, ops.SUBTRACT, ops.WHERE)
    found, regular, positional = _Regular([], []), set[int](), set[int]()
    for number, (operation, dtype, args) in enumerate(program.nodes):
        operands = operands_of(program, number)
        if operation in (ops.LESS, ops.LOGICAL_AND):
            is_regular = dtype == BOOL
        else:
            is_regular = operation in (*leaves, *steps) and dtype in (INT32, INT64)
        if is_regular and regular.issuperset(operands):
            regular.add(number)
        if operation is ops.GATHER and args[1] in regular:
            found.gathers.append(number)
            continue
        if operation is ops.WHERE and args[0] in regular and args[0] in positional:
            found.selects.append(number)
            operands = operands[1:]
        if operation in (ops.OFFSET, ops.INDEX) or not positional.isdisjoint(operands):
            positional.add(number)
    return found if positional.isdisjoint(program.outputs) else _Regular([], [])


def _from(corner: Shape, strides: Sequence[int]) -> Affine:
    return sum(index * stride for index, stride in zip(corner, strides, strict=True)), *strides


class _Cutter:
    def __init__(
        self, program: Program, geometry: Geometry, nodes: Sequence[int], scalars: dict[int, int]
    ) -> None:
        self._program, self._geometry = program, geometry
        self._nodes, self._scalars = nodes, scalars

    def boxes(self) -> list[tuple[Shape, Shape, dict[int, Affine]]]:
        """Return each box's first position, its shape and the nodes' values, or none at all."""
        whole, found = self._geometry.shape, list[tuple[Shape, Shape, dict[int, Affine]]]()
        waiting = [((0,) * len(whole), whole)]
        while waiting:
            corner, shape = waiting.pop()
            try:
                found.append((corner, shape, self._values(corner, shape)))
            except _NotAffineError as cut:
                boxes = len(found) + len(waiting) + 2
                if cut.axis is None or boxes * _POSITIONS_TO_A_BOX > self._geometry.size:
                    return []
                step = [cut.index * (axis == cut.axis) for axis in range(len(shape))]
                waiting.append((tuple(map(add, corner, step)), tuple(map(sub, shape, step))))
                waiting.append((corner, (*shape[: cut.axis], cut.index, *shape[cut.axis + 1 :])))
        return found

    def _values(self, corner: Shape, shape: Shape) -> dict[int, Affine]:
        values, level = dict[int, Affine](), (0,) * len(shape)
        for number in self._nodes:
            operation, dtype, args = self._program.nodes[number]
            if operation is ops.OFFSET:
                value = _from(corner, self._geometry.strides[args[0]])
            elif operation in (ops.SCALAR, ops.CONSTANT):
                value = (self._scalars[args[0]] if operation is ops.SCALAR else args[0], *level)
            elif operation is ops.WHERE:
                value = values[args[1] if values[args[0]][0] else args[2]]
            elif operation is ops.LOGICAL_AND:
                value = (values[args[0]][0] and values[args[1]][0], *level)
            else:
                value = tuple(
                    map(add if operation is ops.ADD else sub, values[args[0]], values[args[1]])
                )
                if operation is ops.LESS:
                    value = (_is_negative(value, shape), *level)
            values[number] = value
            # Arithmetic that wraps round is not linear.
            reach = abs(value[0]) + sum(map(mul, map(abs, value[1:]), shape))
            if dtype != BOOL and reach >> 8 * dtype.itemsize - 1:
                raise _NotAffineError(None)
        return values


def _is_negative(value: Affine, shape: Shape) -> bool:
    first, *steps = value
    axes = [axis for axis, step in enumerate(steps) if step and shape[axis] > 1]
    if len(axes) > 1:
        raise _NotAffineError(None)
    for axis in axes:
        step = steps[axis]
        # The first index at which the sign differs, if the value moves towards zero.
        index = -(first // step) if step > 0 else first // -step + 1
        if 0 < index < shape[axis]:
            raise _NotAffineError(axis, index)
    return first < 0
