"""Counts values into bins."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Sized
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import BOOL, FLOAT64, INT64, UINT8, UINT64
from xarrgpu._engine import folding
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.intervals import interval_of
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.tracing import memoised
from xarrgpu._errors import user_stack_level
from xarrgpu._functions import reductions
from xarrgpu._functions.bins import Bins, chosen_bins, extremes, given_bins, on_host
from xarrgpu._functions.elementwise import astype, isnan, where
from xarrgpu._functions.lookup import binned_sums
from xarrgpu._functions.manipulation import as_vector, laid_along, reshape
from xarrgpu._functions.operands import ArrayLike, as_arrays, input_array
from xarrgpu._functions.placement import common_dtype
from xarrgpu._functions.precision import on_host_without_float64
from xarrgpu._kernels import operations as ops

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> ndarray:
    """Count each non-negative integer, or add its weights. This waits to learn the largest."""
    labels, amounts = _weighted(x, weights)
    length = operator.index(minlength)
    if labels.ndim != 1:
        raise ValueError(f"bincount needs an array with one axis, not shape {labels.shape}")
    if labels.dtype.kind not in "biu" and (labels.size or hasattr(x, "dtype")):
        raise TypeError(f"bincount needs integers, not {labels.dtype}")
    if length < 0:
        raise ValueError(f"minlength must not be negative, as {length} is")
    if labels.size == 0:
        return binned_sums(astype(labels, INT64), None, length, INT64)
    # As an unsigned number a negative label is the largest, so one reduction finds either.
    low, largest = interval_of(labels)
    if low < 0 or largest >= length:
        facts = facts_about(labels)
        if (largest := facts.get(bincount, -1)) < 0:
            largest = facts[bincount] = int(folding.reduce(ops.MAXIMUM, labels, UINT64))
    if largest >= 2**63:
        raise ValueError(f"bincount needs non-negative integers, not {largest - 2**64}")
    labels = astype(labels, UINT8) if labels.dtype == BOOL else labels
    return _real_sums(labels, amounts, max(length, largest + 1))


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None
) -> ndarray:
    """Return the edges that `histogram` would use."""
    return _binned(a, bins, range, weights)[2].edges


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[ndarray, ndarray]:
    """Return each bin's count, and the edges. Without a `range` or edges, this waits for them."""
    values, amounts, chosen = _binned(a, bins, range, weights)
    places = chosen.locate(values)
    known = chosen.host_edges
    if chosen.number and chosen.edges.dtype.kind == "f" and (known is None or np.isnan(known[-1])):
        places = _with_nans(places, values, chosen.edges)
    if amounts is None:
        totals = binned_sums(places, None, chosen.number, INT64)
    else:
        totals = astype(_wide_sums(places, amounts, chosen.number), amounts.dtype, copy=False)
    if density:
        totals = totals / chosen.widths() / reductions.sum(totals)
    return totals, chosen.edges


@memoised
def _with_nans(places: ndarray, values: ndarray, edges: ndarray) -> ndarray:
    """Unlike `histogramdd`, NumPy's `histogram` counts NaN if that is the last edge."""
    return where(isnan(values) & isnan(edges[-1]), edges.size - 2, places)


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[ndarray, list[ndarray]]:
    """Count the rows of an array, or points given as one sequence for each coordinate."""
    totals, *edges = _in_cells(sample, bins, range, density, weights)
    return totals, edges


@memoised
def _in_cells(
    sample: ArrayLike, bins: Any, range: Any, density: bool | None, weights: ArrayLike
) -> list[ndarray]:
    """Return the counts, and then the edges along each axis."""
    columns, amounts = _coordinates(sample, weights)
    choices = list(bins) if _length(bins) is not None else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else list(range)
    if not len(choices) == len(limits) == len(columns):
        raise ValueError(f"bins and range need one entry for each of {len(columns)} coordinates")
    axes = [_axis_bins(*each) for each in zip(columns, choices, limits, strict=True)]
    cells = axes[0].locate(columns[0])
    for axis, column in zip(axes[1:], columns[1:], strict=True):
        places = axis.locate(column)
        # A negative cell stays negative, and so is skipped.
        cells = where(places < 0, -1, cells * axis.number + places)
    shape = tuple(axis.number for axis in axes)
    sums = _real_sums(cells, amounts, math.prod(shape))
    totals = reshape(astype(sums, sums._runtime.implicit(FLOAT64), copy=False), shape)
    if density:
        for k, axis in enumerate(axes):
            totals = totals / laid_along(axis.widths(), k, len(axes))
        totals = totals / reductions.sum(sums)
    return [totals, *[axis.edges for axis in axes]]


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[ndarray, ndarray, ndarray]:
    """Count the points (`x`, `y`). Return the counts, and the edges along each."""
    if _length(bins) not in (None, 1, 2):
        bins = (bins, bins)
    totals, (x_edges, y_edges) = histogramdd((x, y), bins, range, density, weights)
    return totals, x_edges, y_edges


def _weighted(x: ArrayLike, weights: ArrayLike, *others: Any) -> tuple[ndarray, ndarray | None]:
    """Return `x` and its weights on their device, which may also be that of one of `others`."""
    values = input_array(x, weights, *others)
    if weights is None:
        return values, None
    amounts = input_array(weights, values)
    if amounts.shape != values.shape:
        raise ValueError(f"weights have shape {amounts.shape}, but the values {values.shape}")
    return values, amounts


def _binned(
    a: ArrayLike, bins: Any, limits: Any, weights: ArrayLike
) -> tuple[ndarray, ndarray | None, Bins]:
    values, amounts = _weighted(a, weights, bins)
    if values.dtype.kind == "c":
        raise NotImplementedError(f"a histogram of {values.dtype} is not supported")
    if isinstance(bins, str) and amounts is not None:
        raise TypeError(f"the estimator {bins!r} cannot choose the bins of weighted data")
    if values.dtype == BOOL:
        message = "Converting the input from bool to uint8."
        warnings.warn(message, RuntimeWarning, stacklevel=user_stack_level())
        values = astype(values, UINT8)
    values = as_vector(values)
    return (
        values,
        None if amounts is None else as_vector(amounts),
        chosen_bins(values, bins, limits),
    )


def _real_sums(places: ndarray, amounts: ndarray | None, count: int) -> ndarray:
    if amounts is None:
        return binned_sums(places, None, count, INT64)
    if amounts.dtype.kind == "c":
        raise TypeError(f"these weights must be real, not {amounts.dtype}")
    return binned_sums(places, amounts, count, places._runtime.implicit(FLOAT64))


@on_host_without_float64
def _wide_sums(places: ndarray, amounts: ndarray, count: int) -> ndarray:
    """Add weights in the widest type of their kind."""
    if amounts.dtype.kind in "biu":
        return binned_sums(places, amounts, count, INT64)
    if amounts.dtype.kind == "f":
        return _real_sums(places, amounts, count)
    sums = allocate(places._runtime, amounts.dtype, dense((count,)))
    sums.real = _real_sums(places, amounts.real, count)
    sums.imag = _real_sums(places, amounts.imag, count)
    return sums


def _length(bins: Any) -> int | None:
    return len(bins) if isinstance(bins, Sized) and getattr(bins, "shape", None) != () else None


def _coordinates(sample: ArrayLike, weights: ArrayLike) -> tuple[list[ndarray], ndarray | None]:
    extra = () if weights is None else (weights,)
    is_sequence = (
        isinstance(sample, (list, tuple)) and len(sample) > 0 and _length(sample[0]) is not None
    )
    columns = as_arrays(*(sample if is_sequence else (sample,)), *extra)
    amounts = columns.pop() if extra else None
    if not is_sequence and columns[0].ndim == 2:
        columns = list(columns[0].T)
    shapes = [each.shape for each in (*columns, *(() if amounts is None else (amounts,)))]
    if not columns or len(set(shapes)) > 1 or len(shapes[0]) != 1:
        raise ValueError(f"coordinates and weights must be vectors of one length, not {shapes}")
    dtype = common_dtype(*columns)
    if dtype.kind == "c":
        raise NotImplementedError(f"a histogram of {dtype} is not supported")
    return [astype(column, dtype, copy=False) for column in columns], amounts


def _axis_bins(column: ndarray, bins: Any, limits: Any) -> Bins:
    if _length(bins) is not None:
        return given_bins(bins, column)
    ends = extremes(column) if limits is None else np.empty(0, column.dtype)
    # The edges depend on the data only through its type and its extremes.
    ranges: Any = [on_host(limits)]
    _, (edges,) = np.histogramdd(ends[:, None], operator.index(bins), ranges)
    return given_bins(edges, column)
