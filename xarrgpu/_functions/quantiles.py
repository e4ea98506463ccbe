"""Medians and quantiles over any axes. They wait only for weights or a device `q`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from xarrgpu._dtypes import FLOAT64, INT64, DType, HostArray
from xarrgpu._engine import order_statistics
from xarrgpu._engine.layout import dense
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions import reductions
from xarrgpu._functions.application import constant
from xarrgpu._functions.axes import widened
from xarrgpu._functions.elementwise import astype, clip, isfinite, isnan, signbit, where
from xarrgpu._functions.fetching import asnumpy
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.lookup import look_up_along
from xarrgpu._functions.manipulation import broadcast_to, reshape, transpose, with_shape
from xarrgpu._functions.operands import ArrayLike, as_array, input_array
from xarrgpu._functions.outputs import deliver_exactly, widest_for
from xarrgpu._functions.precision import on_host_without_float64
from xarrgpu._functions.quantile_methods import METHODS, Method
from xarrgpu._functions.scans import cumsum
from xarrgpu._functions.sorting import as_rows, sort, sort_with_order, sorted_slices
from xarrgpu._functions.statistics import aligned_weights
from xarrgpu._kernels.geometry import Shape

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]


def median(
    a: ArrayLike,
    axis: Any = None,
    out: ArrayLike = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> ndarray:
    """Return the middle value, or the mean of the middle two. Any NaN gives NaN."""
    return _median(_Samples(input_array(a, out), axis, keepdims, skips_nan=False), out)


def nanmedian(
    a: ArrayLike,
    axis: Any = None,
    out: ArrayLike = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> ndarray:
    """Return the median of the values that are not NaN."""
    return _median(_Samples(input_array(a, out), axis, keepdims, skips_nan=True), out)


def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: ArrayLike = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike = None,
) -> ndarray:
    """Return the quantiles `q`, from 0 to 1, along new leading axes. Any NaN gives NaN."""
    samples = _Samples(input_array(a, q, weights, out), axis, keepdims, skips_nan=False)
    return _quantiles(samples, q, 1, method, weights, out)


def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: ArrayLike = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike = None,
) -> ndarray:
    """Like `quantile`, with `q` from 0 to 100."""
    samples = _Samples(input_array(a, q, weights, out), axis, keepdims, skips_nan=False)
    return _quantiles(samples, q, 100, method, weights, out)


def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: ArrayLike = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike = None,
) -> ndarray:
    """Return the quantiles of the values that are not NaN."""
    samples = _Samples(input_array(a, q, weights, out), axis, keepdims, skips_nan=True)
    return _quantiles(samples, q, 1, method, weights, out)


def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    out: ArrayLike = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike = None,
) -> ndarray:
    """Return the percentiles of the values that are not NaN."""
    samples = _Samples(input_array(a, q, weights, out), axis, keepdims, skips_nan=True)
    return _quantiles(samples, q, 100, method, weights, out)


class _Samples:
    """An array seen as a matrix, with one row for each result."""

    def __init__(self, array: ndarray, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        self.array, self.runtime = array, array._runtime
        every = tuple(range(array.ndim))
        self.axes = every if axis is None else normalize_axis_tuple(axis, array.ndim)
        self.kept = tuple(k for k in every if k not in self.axes)
        extents = [array.shape[k] if k in self.kept else 1 for k in every]
        self.shape: Shape = tuple(extents if keepdims else [extents[k] for k in self.kept])
        self.length = math.prod(array.shape[k] for k in self.axes)
        self.skips_nan = skips_nan

    def rows(self, array: ndarray) -> ndarray:
        moved = transpose(array, (*self.kept, *self.axes))
        return reshape(moved, (math.prod(self.shape), self.length))

    def count(self, rows: ndarray) -> Any:
        """Return how many values of each row count: a number, or a vector of them."""
        if self.skips_nan and rows.dtype.kind in "fc":
            return reductions.sum(~isnan(rows), 1)
        return self.length

    def spoiled(self, last: ndarray, result: ndarray) -> ndarray:
        """Make the result NaN for each row whose greatest value is, unless NaNs are skipped."""
        if self.skips_nan or last.dtype.kind not in "fc":
            return result
        return where(isnan(last), last, result)

    def ranked(self, rows: ndarray, *ranks: Any) -> list[ndarray]:
        """Return the values at each of some matrices of ranks, which are as `_at` takes them."""
        are_few = all(type(each) is np.ndarray and each.shape == (1, 1) for each in ranks)
        if slices := sorted_slices(rows, 1) if are_few else []:
            return [self.spoiled(slices[-1], slices[each.item()])[None] for each in ranks]
        join: Any = concatenate if isinstance(ranks[0], Tensor) else np.concatenate
        joined, count = as_array(join(ranks), self.runtime), len(ranks[0])
        if order_statistics.can_select(rows, len(joined)):
            values = order_statistics.select(
                as_rows(rows, 1), as_rows(joined, 1), not self.skips_nan
            )
        else:
            ascending = sort(rows)
            values = self.spoiled(ascending[:, -1], _at(ascending, joined))
        return [values[k * count : (k + 1) * count] for k in range(len(ranks))]

    def mean_dtype(self) -> DType:
        return self.array.dtype if self.array.dtype.kind in "fc" else self.runtime.implicit(FLOAT64)

    def nothing(self) -> ndarray:
        """Return the result for an array with no elements."""
        return constant(self.runtime, np.nan, self.mean_dtype(), dense(self.shape))


def _median(samples: _Samples, out: ArrayLike) -> ndarray:
    if samples.array.size == 0:
        return _delivered(samples.nothing(), samples.shape, out)
    rows = samples.rows(samples.array)
    dtype = widest_for(out, samples.mean_dtype(), samples.runtime)
    count, working = samples.count(rows), widened(dtype)
    counts = np.array([[count]], INT64) if isinstance(count, int) else count[None]
    pair = samples.ranked(rows, (counts - 1) // 2, counts // 2)
    lower, upper = (astype(each[0], working) for each in pair)
    middle = astype(where(count % 2 == 1, upper, (lower + upper) / 2), dtype)
    return _delivered(middle, samples.shape, out)


def _quantiles(
    samples: _Samples, q: ArrayLike, whole: int, name: str, weights: ArrayLike, out: ArrayLike
) -> ndarray:
    """Return the quantiles at `q` parts in `whole`."""
    array, given = samples.array, asnumpy(q)
    if array.dtype.kind == "c":
        raise TypeError(f"quantiles need real numbers, not {array.dtype}")
    if not ((given >= 0) & (given <= whole)).all():
        raise ValueError(f"q must be in the range [0, {whole}], not {q}")
    if given.ndim > 2:
        raise ValueError(f"q must be a scalar or have one or two axes, not shape {given.shape}")
    if name not in METHODS:
        raise ValueError(f"{name!r} is not a valid method: use one of {', '.join(METHODS)}")
    if weights is not None and name != "inverted_cdf":
        raise ValueError(f"only the method 'inverted_cdf' takes weights, not {name!r}")
    if samples.skips_nan and array.size == 0:
        return _delivered(samples.nothing(), samples.shape, out)
    if samples.length == 0:
        raise IndexError(f"an array of shape {array.shape} has no values to take quantiles of")
    fractions = (given if whole == 1 else given / whole).reshape(-1, 1)
    if weights is not None:
        result = _weighted(samples, fractions, input_array(weights, array))
    else:
        is_exact = name == "linear" and fractions.dtype.kind != "f"
        method = METHODS["lower" if is_exact else name]
        result = _estimated(samples, fractions, method, is_weak=type(q) in (int, float))
    return _delivered(result, (*given.shape, *samples.shape), out)


def _estimated(samples: _Samples, fractions: HostArray, method: Method, is_weak: bool) -> ndarray:
    runtime, rows = samples.runtime, samples.rows(samples.array)
    count = samples.count(rows)
    wanted = fractions.dtype if fractions.dtype.kind == "f" else FLOAT64
    if isinstance(count, int):
        position = method.position(count, fractions)
    elif runtime.working(wanted) != wanted:
        # A position in float32 could choose another value.
        count = asnumpy(count)
        position = method.position(count.astype(wanted), fractions.astype(wanted))
    else:
        position = method.position(
            astype(count, wanted), as_array(fractions.astype(wanted), runtime)
        )
    below = position // 1
    index = below.astype(INT64)
    if method.share is None:
        return samples.ranked(rows, index.clip(0, count - 1))[0]
    lower, upper = samples.ranked(rows, index.clip(0, count - 1), (index + 1).clip(0, count - 1))
    share = method.share(position - below)
    # A Python scalar adapts to the array's type, as it does in arithmetic.
    dtype = runtime.implicit(np.result_type(lower.dtype, 0.0 if is_weak else share.dtype))
    # Measured from the nearer value, the result is exact at both ends.
    choose: Any = where if isinstance(share, Tensor) else np.where
    step = as_array(choose(share < 0.5, share, -(1 - share)).astype(dtype), runtime)
    return where(signbit(step), upper, lower) + (upper - lower) * step


@on_host_without_float64
def _weighted(samples: _Samples, fractions: HostArray, weights: ndarray) -> ndarray:
    """Return the first value at which each row's share of the weight reaches each fraction."""
    array, precise = samples.array, samples.runtime.implicit(FLOAT64)
    spread = broadcast_to(aligned_weights(weights, array, samples.axes), array.shape)
    ascending, order = sort_with_order(samples.rows(array))
    amounts = astype(look_up_along(samples.rows(spread), order, 1), precise)
    running = cumsum(where(isnan(ascending), 0, amounts) if samples.skips_nan else amounts, 1)
    totals, count = running[:, -1], samples.count(ascending)
    is_usable = (isfinite(totals) & (totals > 0)) | (count == 0)
    if reductions.any(weights < 0) | ~reductions.all(is_usable):
        raise ValueError("weights must be finite and non-negative, and not all zero")
    shares = running / totals[:, None]
    if fractions.dtype.kind == "f":
        shares = astype(shares, samples.runtime.implicit(fractions.dtype))
    before = reductions.sum((shares < fractions[..., None]) | (shares == 0), 2)
    return samples.spoiled(ascending[:, -1], _at(ascending, clip(before, None, count - 1)))


def _at(ascending: ndarray, index: ndarray) -> ndarray:
    """Return the values at `index`, a matrix with a column for each row, or one for all.

    A row of nothing but NaNs has the index -1, and any of its values will do.
    """
    places = broadcast_to(clip(index, 0, None), (len(index), len(ascending)))
    return look_up_along(ascending.T, places, 0)


def _delivered(result: ndarray, shape: Shape, out: ArrayLike) -> ndarray:
    return deliver_exactly(with_shape(result, shape), out, "a quantile")
