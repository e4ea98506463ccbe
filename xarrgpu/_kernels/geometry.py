"""The index space of a launch, with as few axes as its operands allow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from enum import Enum
from operator import mul

Shape = tuple[int, ...]
Strides = tuple[int, ...]


class Access(Enum):
    """How an operand's elements lie along the launch's positions."""

    DENSE = "dense"
    REPEATED = "repeated"
    STRIDED = "strided"

    # An enumeration's own runs in Python, and kernels' keys are full of these.
    __hash__ = object.__hash__


_DENSE, _REPEATED, _STRIDED = Access


class Geometry:
    """Positions run over `shape` in C order. Each operand has its strides, in elements."""

    def __init__(self, shape: Shape, strides: Sequence[Strides], axes: Sequence[int]) -> None:
        """Visit `shape` with `axes` from outermost to innermost, merging those that line up."""
        extents: list[int] = []
        columns: list[tuple[int, ...]] = []
        by_axis = list(zip(*strides, strict=True)) or [()] * len(shape)
        for axis in axes:
            extent, column = shape[axis], by_axis[axis]
            if extent == 1:
                continue
            if columns and columns[-1] == tuple([extent * stride for stride in column]):
                extents[-1] *= extent
                columns[-1] = column
            else:
                extents.append(extent)
                columns.append(column)
        self.shape: Shape = tuple(extents) or (1,)
        self.strides: list[Strides] = list(zip(*(columns or [(1,) * len(strides)]), strict=True))
        self.size = math.prod(self.shape)
        dense = dense_strides(self.shape) if len(extents) > 1 else (1,)
        self.accesses = tuple(
            [
                _DENSE if own == dense else _STRIDED if any(own) else _REPEATED
                for own in self.strides
            ]
        )
        self.strided = [k for k, access in enumerate(self.accesses) if access is _STRIDED]
        # Only strided operands need the axes.
        self.rank = len(self.shape) if self.strided else 1

    def of_operands(self, operands: Iterable[int]) -> Geometry:
        """Return the same positions, for only some of the operands."""
        return Geometry(self.shape, [self.strides[k] for k in operands], range(len(self.shape)))

    def axis_across(self, operand: int) -> int | None:
        """Return the outer axis along which a strided operand has its nearest elements, if any."""
        steps = [abs(stride) for stride in self.strides[operand]]
        nearest = min(filter(None, steps))
        return steps.index(nearest) if nearest < steps[-1] else None

    def numbers(self) -> list[int]:
        """Return what a kernel needs for its strided operands: the extents, then their strides."""
        if not self.strided:
            return []
        return [*self.shape, *(stride for k in self.strided for stride in self.strides[k])]

    def reach(self) -> int:
        """Return a bound on the magnitude of every position and element offset."""
        reach = self.size
        for k in self.strided:
            reach = max(reach, sum(map(mul, map(abs, self.strides[k]), self.shape)))
        return reach


def dense_strides(shape: Shape, axes: Sequence[int] | None = None) -> Strides:
    """Return gapless strides, with `axes` (by default C order) from outermost to innermost."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if axes is None else axes):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)
