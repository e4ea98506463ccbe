"""Cuts a map into boxes in which its gathers are plain strided loads.

The offsets of a `roll` depend only on the position, and jump only where it comes round. The CPU
loads adjacent elements many times faster than it gathers them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from operator import add, sub
from typing import TypeAlias

import numpy as np

from xarrgpu._backends.base import Place, Shifted
from xarrgpu._dtypes import INT64
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Access, Geometry, Shape
from xarrgpu._kernels.host_blocks import Work
from xarrgpu._kernels.host_compiled import map_work
from xarrgpu._kernels.host_compiling import DEVICELESS
from xarrgpu._kernels.host_frames import Host
from xarrgpu._kernels.numba_stages import needed_for, operands_of
from xarrgpu._kernels.program import Node, Program

# Each box is planned and run by itself, so it must have this many positions on average.
_POSITIONS_TO_A_BOX = 1 << 14
_REMEMBERED_SHIFTS = 16

# A value in a box: at its first position, and then its step along each axis.
Affine: TypeAlias = tuple[int, ...]


class _NotAffineError(Exception):
    """A comparison changes within the box, at this index along this axis; or along no one axis."""

    def __init__(self, axis: int | None, index: int = 0) -> None:
        self.axis, self.index = axis, index


def in_boxes(host: Host, program: Program, geometry: Geometry) -> Work | None:
    """Return None unless some gather's offsets are piecewise linear in the position."""
    gathers = _regular_gathers(program)
    if not gathers:
        return None
    # The boxes depend on the scalars, so they are planned inside the job.
    host, inputs = host._replace(kernels=DEVICELESS), len(program.input_dtypes)
    nodes = list(program.nodes)
    for slot, number in enumerate(gathers, inputs):
        nodes[number] = Node(ops.LOAD, nodes[number].dtype, (slot,))
    loading = Program(nodes, program.outputs)
    tables, offsets = zip(*(program.nodes[number].args for number in gathers), strict=True)
    # For each operand of `loading`, the place that it lies in.
    sources = list(range(len(geometry.accesses)))
    sources[inputs:inputs] = [nodes[table].args[0] for table in tables]
    is_repeated = [access is Access.REPEATED for access in geometry.accesses]
    is_repeated[inputs:inputs] = [False] * len(gathers)
    arithmetic = needed_for(program, offsets)
    slots = [nodes[n].args[0] for n in arithmetic if nodes[n].operation is ops.SCALAR]
    words = [program.scalar_offset(slot) // INT64.itemsize for slot in slots]

    @lru_cache(_REMEMBERED_SHIFTS)
    def plan(*numbers: int) -> list[tuple[Work, list[int]]]:
        cutter = _Cutter(program, geometry, arithmetic, dict(zip(slots, numbers, strict=True)))
        boxes, dtypes = [], loading.input_dtypes + loading.output_dtypes
        for corner, shape, values in cutter.boxes():
            operands = [_from(corner, strides) for strides in geometry.strides]
            operands[inputs:inputs] = [values[offset] for offset in offsets]
            box = Geometry(shape, [operand[1:] for operand in operands], range(len(shape)))
            # However thin a box is, it must not need a body of its own.
            box.accesses = tuple(map(_access, box.accesses, is_repeated))
            shifts = [
                each[0] * dtype.itemsize for each, dtype in zip(operands, dtypes, strict=True)
            ]
            boxes.append((map_work(host, loading, box), shifts))
        return boxes

    @lru_cache(1)
    def gathering() -> Work:
        return map_work(host, program, geometry)

    def work(places: Sequence[Place], scalars: bytes) -> None:
        boxes = plan(*np.frombuffer(scalars, INT64)[words].tolist())
        for store, shifts in boxes:
            pairs = zip(sources, shifts, strict=True)
            store([Shifted(places[k], shift) for k, shift in pairs], scalars)
        if not boxes:
            gathering()(places, scalars)

    return work


def _access(in_box: Access, is_repeated: bool) -> Access:
    if is_repeated:
        return Access.REPEATED
    return Access.STRIDED if in_box is Access.REPEATED else in_box


def _regular_gathers(program: Program) -> list[int]:
    """Return the gathers that `_Cutter` can follow, unless the rest needs to know its position."""
    leaves, steps = (ops.OFFSET, ops.SCALAR, ops.CONSTANT), (ops.ADD, ops.SUBTRACT, ops.WHERE)
    regular, gathers, positional = set[int](), [], set[int]()
    for number, (operation, dtype, args) in enumerate(program.nodes):
        if operation in leaves:
            is_regular = dtype == INT64
        else:
            is_regular = operation in (*steps, ops.LESS) and regular.issuperset(args)
            # Of flags, only the comparison itself is followed.
            is_regular &= (dtype == INT64) != (operation is ops.LESS)
        if is_regular:
            regular.add(number)
        if operation is ops.GATHER and args[1] in regular:
            gathers.append(number)
        elif operation in (ops.OFFSET, ops.INDEX) or not positional.isdisjoint(
            operands_of(program, number)
        ):
            positional.add(number)
    return gathers if positional.isdisjoint(program.outputs) else []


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
            operation, _, args = self._program.nodes[number]
            if operation is ops.OFFSET:
                value = _from(corner, self._geometry.strides[args[0]])
            elif operation in (ops.SCALAR, ops.CONSTANT):
                value = (self._scalars[args[0]] if operation is ops.SCALAR else args[0], *level)
            elif operation is ops.WHERE:
                value = values[args[1] if values[args[0]][0] else args[2]]
            else:
                value = tuple(
                    map(add if operation is ops.ADD else sub, values[args[0]], values[args[1]])
                )
                if operation is ops.LESS:
                    value = (_is_negative(value, shape), *level)
            values[number] = value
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
