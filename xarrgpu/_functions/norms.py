"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from xarrgpu._dtypes import real_part
from xarrgpu._functions import reductions
from xarrgpu._functions.decompositions import matrices, run_routine, singular_values
from xarrgpu._functions.elementwise import (
    as_inexact,
    isnan,
    sqrt,
    where,
)
from xarrgpu._functions.manipulation import expand_dims, moveaxis, with_shape
from xarrgpu._functions.matrices import eye
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.products import sum_of_squares
from xarrgpu._kernels.geometry import Shape

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_FROBENIUS = (None, "fro", "f")


def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> ndarray:
    """Return a vector norm along one axis, or a matrix norm along two."""
    array = as_inexact(x)
    if axis is None:
        if ord is None:
            return vector_norm(array, keepdims=keepdims)
        axis = tuple(range(array.ndim))
    axes = normalize_axis_tuple(
        axis if isinstance(axis, tuple) else operator.index(axis), array.ndim
    )
    if len(axes) == 1:
        return vector_norm(array, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"Improper number of dimensions to norm: it takes 1 or 2, not {len(axes)}")
    result = _matrix_norm("linalg.norm", array, ord, axes)
    return expand_dims(result, axes) if keepdims else result


def vector_norm(
    x: ArrayLike, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> ndarray:
    """Return the norm of the elements along any axes, by default along all."""
    array = as_inexact(x)
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    power = 2.0 if ord is None else float(ord)
    if power == 2:
        return sqrt(sum_of_squares(array, axes, keepdims))
    if math.isinf(power):
        return _extreme(abs(array), power, axes, keepdims)
    if power == 0:
        return reductions.sum(array != 0, axes, real_part(array.dtype), keepdims=keepdims)
    if power == 1:
        return reductions.sum(abs(array), axes, keepdims=keepdims)
    return reductions.sum(abs(array) ** power, axes, keepdims=keepdims) ** (1 / power)


def _extreme(sizes: ndarray, sign: float, axes: Shape, keepdims: bool = False) -> ndarray:
    if sign < 0:
        return reductions.min(sizes, axes, keepdims=keepdims)
    # The largest of no magnitudes is zero.
    largest = reductions.max if sizes.size else reductions.sum
    return largest(sizes, axes, keepdims=keepdims)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> ndarray:
    """Return the norm of each matrix in the last two axes."""
    array = as_inexact(x)
    axes = normalize_axis_tuple((-2, -1), array.ndim)
    result = _matrix_norm("linalg.matrix_norm", array, ord, axes)
    return expand_dims(result, axes) if keepdims else result


def _matrix_norm(caller: str, array: ndarray, order: Any, axes: Shape) -> ndarray:
    if order in _FROBENIUS:
        return vector_norm(array, axis=axes)
    if order in ("nuc", 2, -2):
        values = singular_values(caller, moveaxis(array, axes, (-2, -1)))
        return reductions.sum(values, -1) if order == "nuc" else _extreme(values, order, (-1,))
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"Invalid norm order {order!r} for matrices")
    summed, compared = axes[::-1] if math.isinf(order) else axes
    totals = reductions.sum(abs(array), summed)
    return _extreme(totals, order, (compared - (compared > summed),))


def cond(x: ArrayLike, p: Any = None) -> ndarray:
    """Return the condition number in the norm `p`, which is infinite for a singular matrix."""
    array = as_inexact(matrices(x, square=p not in (None, 2, -2)))
    if 0 in array.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    axes = (array.ndim - 2, array.ndim - 1)
    if p in (None, 2, -2):
        values = singular_values("linalg.cond", array)
        largest, smallest = values[..., 0], values[..., -1]
        ratio = smallest / largest if p == -2 else largest / smallest
    else:
        size = _matrix_norm("linalg.cond", array, p, axes)
        # One singular matrix would make the inversion of the whole stack fail.
        is_singular = run_routine("linalg.cond", "slogdet", [array])[0] == 0
        identity = eye(array.shape[-1], dtype=array.dtype, device=array.device)
        invertible = where(expand_dims(is_singular, axes), identity, array)
        inverse = run_routine("linalg.cond", "inv", [invertible])[0]
        ratio = where(is_singular, math.inf, size * _matrix_norm("linalg.cond", inverse, p, axes))
    ratio = where(isnan(ratio) & ~reductions.any(isnan(array), axes), math.inf, ratio)
    return with_shape(ratio, ratio.shape)
