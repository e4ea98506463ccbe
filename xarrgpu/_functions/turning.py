"""NumPy's shorthands for flipping an array and moving its axes. All give views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xarrgpu._functions.manipulation import flip, moveaxis, swapaxes
from xarrgpu._functions.operands import ArrayLike, as_array

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["fliplr", "flipud", "rollaxis", "rot90"]


def flipud(m: ArrayLike) -> ndarray:
    return flip(m, 0)


def fliplr(m: ArrayLike) -> ndarray:
    return flip(m, 1)


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> ndarray:
    """Turn by `k` right angles, from the first of `axes` towards the second."""
    array = as_array(m)
    if len(axes) != 2:
        raise ValueError(f"a rotation needs two axes, not {axes}")
    first, second = normalize_axis_tuple(axes, array.ndim)
    turns = k % 4
    flipped = flip(array, [(), second, (first, second), first][int(turns)])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> ndarray:
    """Move `axis` to lie just before the one that is now at `start`."""
    array = as_array(a)
    axis = normalize_axis_index(axis, array.ndim)
    if not -array.ndim <= start <= array.ndim:
        raise np.exceptions.AxisError(start, array.ndim, "start")
    place = start + array.ndim if start < 0 else start
    return moveaxis(array, axis, place - (axis < place))
