"""The functions in `linalg` that are stricter than their namesakes, or use the last two axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from xarrgpu._functions import matrices, products
from xarrgpu._functions.operands import ArrayLike, as_arrays

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> ndarray:
    """Return the cross products of vectors with three components."""
    arrays = as_arrays(x1, x2)
    counts = [array.shape[normalize_axis_index(axis, array.ndim)] for array in arrays]
    if counts != [3, 3]:
        raise ValueError(f"cross: vectors must have 3 components, not {counts[0]} and {counts[1]}")
    return products.cross(arrays[0], arrays[1], axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """Multiply each element of one vector by each of another."""
    left, right = as_arrays(x1, x2)
    if left.ndim != 1 or right.ndim != 1:
        raise ValueError(f"outer takes two vectors, not shapes {left.shape} and {right.shape}")
    return products.outer(left, right)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> ndarray:
    """Return a read-only view of a diagonal of each matrix."""
    return matrices.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> ndarray:
    """Return the sum along a diagonal of each matrix."""
    return matrices.trace(x, offset, -2, -1, dtype)
