"""Differences between neighbours, and what is made of them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xarrgpu._engine.layout import copied
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions import reductions
from xarrgpu._functions.continuing import can_continue, continued, is_interior
from xarrgpu._functions.creation import array as new_array
from xarrgpu._functions.creation import empty_like
from xarrgpu._functions.elementwise import absolute, astype, where
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.manipulation import broadcast_to, laid_along, moveaxis, ravel, section
from xarrgpu._functions.operands import (
    PYTHON_SCALARS,
    ArrayLike,
    as_array,
    as_arrays,
    input_array,
    runtime_of,
)
from xarrgpu._functions.placement import as_piece
from xarrgpu._functions.scans import cumsum
from xarrgpu._functions.shapes import resized

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["diff", "ediff1d", "gradient", "trapezoid", "unwrap"]


def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> ndarray:
    """Return each element less the one before it along `axis`, `n` times over."""
    if n == 0:
        # As in NumPy, a list stays a list.
        return x  # type: ignore[no-any-return]
    parts = as_arrays(*[each for each in (prepend, x, append) if each is not None])
    array = parts[prepend is not None]
    if n < 0:
        raise ValueError(f"the order of a difference must be non-negative, not {n}")
    axis = normalize_axis_index(axis, array.ndim)
    if len(parts) > 1:
        edge = resized(array.shape, axis, 1)
        array = concatenate(
            [each if each.ndim else broadcast_to(each, edge) for each in parts], axis
        )
    for _ in range(n):
        later, earlier = section(array, axis, 1), section(array, axis, None, -1)
        array = later != earlier if array.dtype == np.bool_ else later - earlier
    return array


def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> ndarray:
    """Return the differences along the flattened array, between `to_begin` and `to_end`."""
    parts = [as_piece(each) for each in (to_begin, ary, to_end) if each is not None]
    middle = int(to_begin is not None)
    flat = ravel(as_array(parts[middle], runtime_of(parts)))
    parts[middle] = steps = flat[1:] - flat[:-1]
    return concatenate(parts, None, dtype=steps.dtype) if len(parts) > 1 else steps


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Any = None, edge_order: int = 1) -> Any:
    """Return the derivative along each axis, by central differences.

    `varargs` is one step for all the axes, or for each a step or a vector of coordinates.
    """
    piece = as_piece(f)
    spacings = [each if type(each) in PYTHON_SCALARS else as_piece(each) for each in varargs]
    runtime = runtime_of((piece, *spacings))
    array = as_array(piece, runtime)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    if len(spacings) <= 1 and not any(map(np.ndim, spacings)):
        spacings = (spacings or [1.0]) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient takes one spacing or {len(axes)}, not {len(spacings)}")
    if edge_order > 2:
        raise ValueError(f"an edge_order greater than 2, such as {edge_order}, is not supported")
    if array.dtype.kind in "iu":
        array = astype(array, float)
    results = []
    for along, spacing in zip(axes, spacings, strict=True):
        if array.shape[along] <= max(edge_order, 1):
            raise ValueError(
                f"shape {array.shape} is too small for a gradient along axis {along}, "
                f"which needs {max(edge_order, 1) + 1} elements"
            )
        if edge_order == 1 and _can_gather(array, along, spacing):
            results.append(_gathered_slopes(array, along, spacing))
            continue
        results.append(empty_like(array))
        values, slopes = moveaxis(array, along, 0), moveaxis(results[-1], along, 0)
        if np.ndim(spacing):
            _slopes_between(values, _gaps(as_array(spacing, runtime), values), edge_order, slopes)
        else:
            step = spacing[()] if isinstance(spacing, np.ndarray) else spacing
            _even_slopes(values, step, edge_order, slopes)
    return results[0] if len(results) == 1 else tuple(results)


def _can_gather(array: ndarray, axis: int, step: Any) -> bool:
    """The step must be a scalar that leaves the array's type as it is."""
    is_alike = type(step) in (int, float) or (
        type(step) not in PYTHON_SCALARS and not step.ndim and step.dtype == array.dtype
    )
    widths = [(int(k == axis),) * 2 for k in range(array.ndim)]
    return is_alike and array.dtype.char in "fd" and can_continue(array, "edge", widths)


def _gathered_slopes(array: ndarray, axis: int, step: Any) -> ndarray:
    """An end is its own neighbour, so one formula serves every position."""
    layout = copied(array._layout, "K")
    later, earlier = (
        continued(array, "edge", [shift * (k == axis) for k in range(array.ndim)], layout)
        for shift in (-1, 1)
    )
    spans = [
        each if isinstance(each, Tensor) else array.dtype.type(each) for each in (2.0 * step, step)
    ]
    return (later - earlier) / where(is_interior(array, axis, layout), *spans)


def _gaps(coordinates: ndarray, values: ndarray) -> ndarray:
    """Return the distances between the coordinates, to broadcast along the first axis."""
    if coordinates.shape != values.shape[:1]:
        raise ValueError(
            f"{len(values)} points need a scalar spacing or as many coordinates, "
            f"not shape {coordinates.shape}"
        )
    gaps = diff(astype(coordinates, float) if coordinates.dtype.kind in "iu" else coordinates)
    return laid_along(gaps, 0, values.ndim)


def _even_slopes(f: ndarray, step: Any, edge_order: int, slopes: ndarray) -> None:
    if not isinstance(step, Tensor) and step == 0:
        # Python's numbers would refuse the division.
        step = np.float64(step)
    slopes[1:-1] = (f[2:] - f[:-2]) / (2.0 * step)
    if edge_order == 1:
        slopes[:1], slopes[-1:] = (f[1:2] - f[:1]) / step, (f[-1:] - f[-2:-1]) / step
        return
    with np.errstate(all="ignore"):
        near, middle, far = 1.5 / step, 2.0 / step, 0.5 / step
    slopes[:1] = -near * f[:1] + middle * f[1:2] - far * f[2:3]
    slopes[-1:] = far * f[-3:-2] - middle * f[-2:-1] + near * f[-1:]


def _slopes_between(f: ndarray, gaps: ndarray, edge_order: int, slopes: ndarray) -> None:
    """Differentiate the parabola through each three points that lie `gaps` apart."""
    left, right = gaps[:-1], gaps[1:]
    uneven = (
        -right / (left * (left + right)) * f[:-2]
        + (right - left) / (left * right) * f[1:-1]
        + left / (right * (left + right)) * f[2:]
    )
    # With even gaps the middle point plays no part, even if it is NaN.
    is_even = reductions.all(gaps == gaps[:1])
    slopes[1:-1] = where(is_even, (f[2:] - f[:-2]) / (2.0 * left), uneven)
    for sign in (1, -1):
        # The last point is the first of the reversed axis.
        y, near, far = f[::sign], sign * gaps[::sign][:1], sign * gaps[::sign][1:2]
        if edge_order == 1:
            slopes[::sign][:1] = (y[1:2] - y[:1]) / near
        else:
            slopes[::sign][:1] = (
                -(2.0 * near + far) / (near * (near + far)) * y[:1]
                + (near + far) / (near * far) * y[1:2]
                - near / (far * (near + far)) * y[2:3]
            )


def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> ndarray:
    """Integrate along `axis` over the points `x`, or over points `dx` apart."""
    pieces = [as_piece(each) for each in (y, dx if x is None else x)]
    runtime = runtime_of(pieces)
    heights, widths = as_array(pieces[0], runtime), dx
    along = normalize_axis_index(axis, heights.ndim)
    if x is not None:
        points = as_array(pieces[1], runtime)
        widths = diff(points, axis=0 if points.ndim == 1 else axis)
        if points.ndim == 1 < heights.ndim:
            widths = laid_along(widths, along, heights.ndim)
    areas = (section(heights, along, 1) + section(heights, along, None, -1)) * widths / 2.0
    return reductions.sum(areas, axis=axis)


def unwrap(p: ArrayLike, discont: Any = None, axis: int = -1, *, period: Any = math.tau) -> ndarray:
    """Shift values by whole periods, to take out the jumps that are larger than `discont`."""
    array = input_array(p, discont, period)
    jumps, axis = diff(array, axis=axis), normalize_axis_index(axis, array.ndim)
    kind = getattr(period, "dtype", period)
    dtype = array._runtime.implicit(np.result_type(jumps.dtype, kind))
    half = period // 2 if dtype.kind in "iu" else period / 2
    shortest = (jumps - -half) % period + -half
    if dtype.kind not in "iu" or period % 2 == 0:
        # A jump of half a period keeps its direction.
        shortest = where((shortest == -half) & (jumps > 0), half, shortest)
    is_small = absolute(jumps) < (period / 2 if discont is None else discont)
    result = new_array(array, dtype)
    corrections = cumsum(where(is_small, 0, shortest - jumps), axis=axis)
    section(result, axis, 1)[...] = section(array, axis, 1) + corrections
    return result
