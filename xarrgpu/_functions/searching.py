"""Finds where values belong in a sorted array, and interpolates there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import COMPLEX128, FLOAT32, FLOAT64, INT64, DType
from xarrgpu._functions.application import constant
from xarrgpu._functions.axes import input_array, widened
from xarrgpu._functions.elementwise import astype, clip, isnan, subtract, where
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.lookup import look_up
from xarrgpu._functions.manipulation import as_arrays, layout_for
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.placement import as_piece, common_dtype
from xarrgpu._functions.sorting import sort_with_order
from xarrgpu._kernels.host_sorting import Side
from xarrgpu._tensor import ordering
from xarrgpu._tensor.deferral import copy_as
from xarrgpu._tensor.intervals import note_range
from xarrgpu._tensor.layout import SCALAR, dense
from xarrgpu._tensor.tensor import allocate

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["digitize", "interp", "searchsorted"]


def searchsorted(
    a: ArrayLike, v: ArrayLike, side: Side = "left", sorter: ArrayLike = None
) -> ndarray:
    """Return where each of `v` belongs in the sorted `a`. Checking a `sorter` waits."""
    if not isinstance(side, str):
        raise TypeError(f"side must be a string, not {side!r}")
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    table, values, *indices = as_arrays(a, v, *(() if sorter is None else (sorter,)))
    runtime = table._value[0].runtime
    if table.ndim != 1:
        raise ValueError(f"the sorted array must have one axis, not shape {table.shape}")
    if indices:
        table = _permuted(table, indices[0])
    if _is_held_by(v, table.dtype):
        values = constant(runtime, v, table.dtype)
    layout = layout_for(values.shape)
    if table.size == 0 or values.size == 0:
        return constant(runtime, 0, INT64, layout)
    dtype = widened(common_dtype(table, values))
    places = allocate(runtime, INT64, layout)
    table, values = (astype(each, dtype, order="C", copy=False) for each in (table, values))
    ordering.search(table, values, places, side)
    note_range(places, 0, table.size)
    return places


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> ndarray:
    """Return the bin of each value. Learning the direction of `bins` on a device waits."""
    values, edges = as_arrays(x, bins)
    if "c" in (values.dtype.kind, edges.dtype.kind):
        raise TypeError(f"digitize needs real numbers, not {values.dtype} and {edges.dtype}")
    if edges.ndim != 1:
        raise ValueError(f"bins must have one axis, not shape {edges.shape}")
    rises, falls = directions(bins)
    if rises and falls:
        raise ValueError("bins must be monotonically increasing or decreasing")
    side: Side = "left" if right else "right"
    if falls:
        return subtract(edges.size, searchsorted(edges[::-1], values, side))
    return searchsorted(edges, values, side)


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: Any = None,
) -> ndarray:
    """Interpolate linearly at `x` between the points (`xp`, `fp`), whose `xp` must rise."""
    points, knots, heights = as_arrays(input_array(x, xp, fp, left, right), xp, fp)
    runtime = points._value[0].runtime
    if knots.ndim != 1 or knots.shape != heights.shape:
        raise ValueError(
            f"xp and fp must be vectors of the same length, not {knots.shape} and {heights.shape}"
        )
    real = runtime.implicit(FLOAT64)
    dtype = runtime.implicit(COMPLEX128) if heights.dtype.kind == "c" else real
    points, knots = (
        astype(each, real, casting="same_kind", copy=False) for each in (points, knots)
    )
    heights = astype(heights, dtype, copy=False)
    if period is not None:
        points, knots, heights = _wrapped(points, knots, heights, period)
        left = right = None
    layout = layout_for(points.shape)
    if knots.size == 0:
        raise ValueError("array of sample points is empty")
    ends = [
        heights[k] if end is None else _end(end, heights) for k, end in ((0, left), (-1, right))
    ]
    after = searchsorted(knots, points, "right")
    if dtype == real:
        return copy_as(_on_segments(points, after, knots, (heights, *ends), points), layout)
    result = allocate(runtime, dtype, dense(points.shape))
    result.real = _on_segments(points, after, knots, [z.real for z in (heights, *ends)], points)
    result.imag = _on_segments(points, after, knots, [z.imag for z in (heights, *ends)], 0.0)
    return result if points.ndim else copy_as(result, SCALAR)


def directions(vector: ArrayLike) -> tuple[bool, bool]:
    """Tell whether a vector ever rises, and whether it ever falls. One on a device waits once."""
    values: Any = as_piece(vector)
    earlier, later = values[:-1], values[1:]
    falls, rises = divmod(int((later > earlier).any() + 2 * (later < earlier).any()), 2)
    return bool(rises), bool(falls)


def _is_held_by(value: ArrayLike, dtype: DType) -> bool:
    """Tell whether `value` is a Python scalar that takes the type `dtype`, as the standard asks."""
    if type(value) is int and dtype.kind in "iu":
        return bool(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
    if type(value) in (int, float) and dtype == FLOAT32:
        return bool(abs(value) <= float(np.finfo(dtype).max))
    return False


def _permuted(table: ndarray, sorter: ndarray) -> ndarray:
    if sorter.ndim != 1 or sorter.dtype.kind not in "iu":
        raise TypeError(
            f"sorter must be a vector of integers, not {sorter.dtype} with shape {sorter.shape}"
        )
    if sorter.size != table.size:
        raise ValueError(f"sorter has {sorter.size} indices for {table.size} elements")
    if ((sorter < 0) | (sorter >= table.size)).any():
        raise ValueError(f"Sorter index out of range for {table.size} elements")
    return look_up(table, sorter) if table.size else table


def _end(value: ArrayLike, heights: ndarray) -> ndarray:
    end = input_array(value, heights)
    if end.ndim:
        raise TypeError(f"left and right must be scalars, not of shape {end.shape}")
    return astype(end, heights.dtype, casting="same_kind")


def _wrapped(
    points: ndarray, knots: ndarray, heights: ndarray, period: Any
) -> tuple[ndarray, ndarray, ndarray]:
    """Move everything into one period, and repeat the outermost knots beyond its other ends."""
    length = abs(float(period))
    if length == 0:
        raise ValueError("period must be a non-zero value")
    knots, order = sort_with_order(knots % length)
    heights = look_up(heights, order)
    return (
        points % length,
        concatenate((knots[-1:] - length, knots, knots[:1] + length)),
        concatenate((heights[-1:], heights, heights[:1])),
    )


def _on_segments(
    points: ndarray, after: ndarray, knots: ndarray, levels: Sequence[ndarray], at_nan: ArrayLike
) -> ndarray:
    """Interpolate real numbers. `after` counts the knots up to each point."""
    heights, left, right = levels
    if knots.size == 1:
        return where(points < knots[0], left, where(points > knots[0], right, heights[0]))
    segment = clip(after - 1, 0, knots.size - 2)
    x0, x1 = look_up(knots[:-1], segment), look_up(knots[1:], segment)
    y0, y1 = look_up(heights[:-1], segment), look_up(heights[1:], segment)
    slope = (y1 - y0) / (x1 - x0)
    # An infinite height spoils the line from one end, and two equal ones spoil it from both.
    value = slope * (points - x0) + y0
    value = where(isnan(value), slope * (points - x1) + y1, value)
    value = where((points == x0) | (isnan(value) & (y0 == y1)), y0, value)
    value = where(after == knots.size, where(points == x1, y1, right), value)
    return where(isnan(points), at_nan, where(after == 0, left, value))
