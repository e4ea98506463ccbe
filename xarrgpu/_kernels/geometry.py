"""The index space of a launch, with as few axes as its operands allow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from enum import Enum

Shape = tuple[int, ...]
Strides = tuple[int, ...]


class Access(Enum):
    """How an operand's elements lie along the launch's positions."""

    DENSE = "dense"
    REPEATED = "repeated"
    STRIDED = "strided"


class Geometry:
    """Positions run over `shape` in C order. Each operand has its strides, in elements."""

    def __init__(self, shape: Shape, strides: Sequence[Strides], axes: Sequence[int]) -> None:
        """Visit `shape` with `axes` from outermost to innermost, merging those that line up."""
        extents: list[int] = []
        columns: list[tuple[int, ...]] = []
        for axis in axes:
            extent = shape[axis]
            if extent == 1:
                continue
            column = tuple(operand[axis] for operand in strides)
            if columns and columns[-1] == tuple(extent * stride for stride in column):
                extents[-1] *= extent
                columns[-1] = column
            else:
                extents.append(extent)
                columns.append(column)
        self.shape: Shape = tuple(extents) or (1,)
        self.strides: list[Strides] = list(zip(*(columns or [(1,) * len(strides)]), strict=True))
        self.size = math.prod(self.shape)
        dense = dense_strides(self.shape)
        self.accesses = tuple(
            Access.DENSE if own == dense else Access.STRIDED if any(own) else Access.REPEATED
            for own in self.strides
        )
        self.strided = [k for k, access in enumerate(self.accesses) if access is Access.STRIDED]
        # Only strided operands need the axes.
        self.rank = len(self.shape) if self.strided else 1

    def of_operands(self, operands: Iterable[int]) -> Geometry:
        """Return the same positions, for only some of the operands."""
        return Geometry(self.shape, [self.strides[k] for k in operands], range(len(self.shape)))

    def numbers(self) -> list[int]:
        """Return what a kernel needs for its strided operands: the extents, then their strides."""
        if not self.strided:
            return []
        return [*self.shape, *(stride for k in self.strided for stride in self.strides[k])]

    def reach(self) -> int:
        """Return a bound on the magnitude of every position and element offset."""
        spans = (
            sum(abs(stride) * extent for stride, extent in zip(own, self.shape, strict=True))
            for own in self.strides
        )
        return max([self.size, *spans])


def dense_strides(shape: Shape, axes: Sequence[int] | None = None) -> Strides:
    """Return gapless strides, with `axes` (by default C order) from outermost to innermost."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if axes is None else axes):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)
