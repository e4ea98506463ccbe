"""Multiplies operands of any strides on the host, copying only a piece of one at a time."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xarrgpu._dtypes import HostArray

# A piece is still in the cache when BLAS reads it.
PIECE_BYTES = 1 << 19


class Pieces(NamedTuple):
    """The operands' axes are `stacked` ones, then their own, then `summed` ones. Those of the
    result are the stacked ones, then the left's own, then the right's.
    """

    stacked: int
    summed: int
    # For each operand, whether BLAS can read its matrices where they are.
    is_readable: tuple[bool, bool]

    def multiply(
        self, left: HostArray, right: HostArray, out: HostArray, adds: bool = False
    ) -> None:
        if not all(self.is_readable):
            side = self.is_readable.index(False)
            if (left, right)[side].nbytes > PIECE_BYTES:
                return self._halve(side, left, right, out, adds)
            copy = (left, right)[side].copy()
            ready = self._replace(is_readable=(True, side == 1 or self.is_readable[1]))
            return ready.multiply(*((left, copy) if side else (copy, right)), out, adds)
        first, second = self._matrices(left), self._matrices(right).mT
        out = out.reshape((*out.shape[: self.stacked], first.shape[-2], -1), copy=False)
        if adds:
            out += first @ second
        else:
            np.matmul(first, second, out=out)
        return None

    def _matrices(self, operand: HostArray) -> HostArray:
        inner = math.prod(operand.shape[operand.ndim - self.summed :])
        return operand.reshape((*operand.shape[: self.stacked], -1, inner), copy=False)

    def _halve(
        self, side: int, left: HostArray, right: HostArray, out: HostArray, adds: bool
    ) -> None:
        """Cut the outermost axis of a group, so that the others' axes still merge."""
        shape = (left, right)[side].shape
        end = len(shape) - self.summed
        is_inner = math.prod(shape[end:]) > math.prod(shape[self.stacked : end])
        group = range(end, len(shape)) if is_inner else range(self.stacked, end)
        axis = next(k for k in (*range(self.stacked), *group) if shape[k] > 1)
        # The same axis of the left, the right and the result, where they have it.
        axes: tuple[int | None, ...]
        if axis < self.stacked:
            axes = tuple([axis if each.shape[axis] > 1 else None for each in (left, right, out)])
        elif is_inner:
            axes = axis - len(shape), axis - len(shape), None
        else:
            axes = (None, axis, out.ndim - end + axis) if side else (axis, None, axis)
        middle = shape[axis] // 2
        for half in (slice(middle), slice(middle, None)):
            a, b, target = map(_part, (left, right, out), axes, [half] * 3)
            self.multiply(a, b, target, adds)
            adds = adds or axes[2] is None


def _part(array: HostArray, axis: int | None, chosen: slice) -> HostArray:
    return array if axis is None else array[(*[slice(None)] * (axis % array.ndim), chosen)]
