"""Differences between neighbours, and what is made of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.manipulation import as_arrays, broadcast_to, section
from xarrgpu._functions.operands import ArrayLike

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["diff"]


def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> ndarray:
    """Return each element less the one before it along `axis`, `n` times over."""
    parts = as_arrays(*[each for each in (prepend, x, append) if each is not None])
    array = parts[prepend is not None]
    if n < 0:
        raise ValueError(f"the order of a difference must be non-negative, not {n}")
    if n == 0:
        return array
    axis = normalize_axis_index(axis, array.ndim)
    if len(parts) > 1:
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        array = concatenate(
            [each if each.ndim else broadcast_to(each, edge) for each in parts], axis
        )
    for _ in range(n):
        later, earlier = section(array, axis, 1), section(array, axis, None, -1)
        array = later != earlier if array.dtype == np.bool_ else later - earlier
    return array
