"""Linear interpolation between the points of a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import COMPLEX128, FLOAT32, FLOAT64, INT64, UINT64, DType, HostArray, real_part
from xarrgpu._engine.checking import checked_later
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.layout import SCALAR, dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.recipes import unlikely
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions.creation import zeros_like
from xarrgpu._functions.elementwise import astype, clip, isnan, where
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.lookup import look_up
from xarrgpu._functions.operands import ArrayLike, as_arrays, host_array, input_array
from xarrgpu._functions.placement import Piece, as_piece
from xarrgpu._functions.searching import searchsorted
from xarrgpu._functions.segments import host_copy, is_worth_a_look, line_through, segments_on
from xarrgpu._functions.shapes import layout_for
from xarrgpu._functions.sorting import sort_with_order
from xarrgpu._runtime import capturing

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["interp"]

# NumPy scans up to this many from the left, so its answer is defined whatever their order.
_FEW_KNOTS = 4


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: Any = None,
) -> ndarray:
    """Interpolate linearly at `x` between the points (`xp`, `fp`), whose `xp` should rise.

    Checking the order of more than four knots on the device waits, until they have been checked.
    """
    facts = facts_about(xp) if isinstance(xp, Tensor) and period is None else {}
    is_ordered, is_captured = facts.get(_in_order, False), capturing.current() is not None
    line: list[ndarray] = []
    if period is None and not is_captured and (table := _table_to_look_at(x, xp)) is not None:
        is_ordered = bool(_never_falls(table))
        line = line_through(x._runtime, table, _searched_dtype(x, table))
    result = _interp(x, xp, fp, left, right, period, is_ordered, is_captured, line)
    facts[_in_order] = True
    return result


def _table_to_look_at(x: ArrayLike, xp: ArrayLike) -> HostArray | None:
    """Return the knots on the host, if they are few beside the points."""
    ours = Tensor._public
    if not (isinstance(x, ours) and isinstance(xp, (ours, np.ndarray)) and xp.ndim == 1):
        return None
    if xp.size <= _FEW_KNOTS or xp.dtype.kind not in "iuf" or not is_worth_a_look(xp.size, x.size):
        return None
    return host_copy(xp) if isinstance(xp, ours) else host_array(xp)


def _searched_dtype(points: ndarray, knots: Piece) -> DType:
    """Widening floats keeps their order, so they are searched as they are."""
    return FLOAT32 if points.dtype == knots.dtype == FLOAT32 else points._runtime.implicit(FLOAT64)


@memoised
def _interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike,
    right: ArrayLike,
    period: Any,
    is_ordered: bool,
    is_captured: bool,
    line: list[ndarray],
) -> ndarray:
    points, knots, heights = as_arrays(input_array(x, xp, fp, left, right), xp, fp)
    runtime = points._runtime
    if knots.ndim != 1 or knots.shape != heights.shape:
        raise ValueError(
            f"xp and fp must be vectors of the same length, not {knots.shape} and {heights.shape}"
        )
    real, given_knots = runtime.implicit(FLOAT64), xp
    dtype = runtime.implicit(COMPLEX128) if heights.dtype.kind == "c" else real
    searched = _searched_dtype(points, knots) if period is None else real
    points, knots = (
        astype(each, searched, casting="same_kind", copy=False) for each in (points, knots)
    )
    if period is not None:
        points, knots, heights = _wrapped(points, knots, heights, period)
        left, right, given_knots = None, None, knots
    if knots.size == 0:
        raise ValueError("array of sample points is empty")
    left, right = (None if end is None else _end(end, heights, dtype) for end in (left, right))
    if knots.size > _FEW_KNOTS and not is_ordered:
        knots = _in_order(knots, as_piece(given_knots), is_captured)
    return _interpolated(points, knots, heights, dtype, left, right, line)


@memoised
def _interpolated(
    points: ndarray,
    knots: ndarray,
    heights: ndarray,
    dtype: DType,
    left: ndarray | None,
    right: ndarray | None,
    line: list[ndarray],
) -> ndarray:
    runtime, layout = points._runtime, layout_for(points.shape)
    ends = [
        astype(heights[k], dtype) if end is None else end for k, end in ((0, left), (-1, right))
    ]
    if knots.size <= _FEW_KNOTS:
        segment = _by_scanning(points, knots)
    elif line:
        segment = segments_on(line, knots, points, (points >= knots[0]) & (points <= knots[-1]))
    else:
        segment = searchsorted(knots, points, "right") - 1
    points = astype(points, real_part(dtype), copy=False)
    if dtype.kind != "c":
        return copy_as(_on_segments(points, segment, knots, (heights, *ends), points), layout)
    result = allocate(runtime, dtype, dense(points.shape))
    result.real = _on_segments(points, segment, knots, [z.real for z in (heights, *ends)], points)
    result.imag = _on_segments(points, segment, knots, [z.imag for z in (heights, *ends)], 0.0)
    return result if points.ndim else copy_as(result, SCALAR)


def _by_scanning(points: ndarray, knots: ndarray) -> ndarray:
    """Count the knots after the first that each point has reached, up to one that it has not."""
    count = zeros_like(points, INT64)
    for k in range(knots.size - 1, 0, -1):
        count = where(points >= knots[k], count + 1, 0)
    return count


def _in_order(knots: ndarray, given: Piece, is_captured: bool) -> ndarray:
    """Return `knots`, the converted form of `given`, if they never fall and none is NaN.

    Among other knots, NumPy's answer for a point depends on where it found the point before.
    """
    if is_captured and isinstance(given, Tensor):
        is_ordered = checked_later(astype(_never_falls(given), UINT64), _disorder)
        return where(is_ordered, knots, np.nan)
    if unlikely(~_never_falls(given)):
        raise NotImplementedError("its knots are out of order, or one is NaN")
    return knots


def _never_falls(knots: Any) -> Any:
    return (knots[1:] >= knots[:-1]).all()


def _disorder(is_ordered: int) -> ValueError | None:
    message = "the knots of a captured interp are out of order, or one is NaN: sort them"
    return None if is_ordered else ValueError(message)


def _end(value: ArrayLike, heights: ndarray, dtype: DType) -> ndarray:
    end = input_array(value, heights)
    if end.ndim:
        raise TypeError(f"left and right must be scalars, not of shape {end.shape}")
    return astype(end, dtype, casting="same_kind")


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
    points: ndarray, segment: ndarray, knots: ndarray, levels: Sequence[ndarray], at_nan: ArrayLike
) -> ndarray:
    """Interpolate real numbers. `segment` is the knot that each point follows."""
    heights, left, right = levels

    def wide(values: ndarray) -> ndarray:
        """The tables are read in their own types, and so need no copy."""
        return astype(values, points.dtype, copy=False)

    if knots.size == 1:
        return where(points < knots[0], left, where(points > knots[0], right, wide(heights[0])))
    is_last, segment = segment == knots.size - 1, clip(segment, 0, knots.size - 2)
    x0, x1 = wide(look_up(knots[:-1], segment)), wide(look_up(knots[1:], segment))
    y0, y1 = wide(look_up(heights[:-1], segment)), wide(look_up(heights[1:], segment))
    slope = (y1 - y0) / (x1 - x0)
    # An infinite height spoils the line from one end, and two equal ones spoil it from both.
    value = slope * (points - x0) + y0
    value = where(isnan(value), slope * (points - x1) + y1, value)
    value = where((points == x0) | (isnan(value) & (y0 == y1)), y0, value)
    value = where(points < knots[0], left, where(is_last, y1, value))
    return where(isnan(points), at_nan, where(points > knots[-1], right, value))
