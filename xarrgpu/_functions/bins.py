"""The bins of a histogram along one variable: their edges, and which one a value falls in."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xarrgpu._dtypes import FLOAT32, FLOAT64, INT64, DType, HostArray
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.layout import dense
from xarrgpu._engine.tensor import Tensor, refuse_if_absurd
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions import inspection, reductions
from xarrgpu._functions.application import constant
from xarrgpu._functions.axes import Reduction
from xarrgpu._functions.bin_widths import ESTIMATORS, Sample
from xarrgpu._functions.compaction import copy_if
from xarrgpu._functions.elementwise import astype, minimum, where
from xarrgpu._functions.fetching import asnumpy, host_scalar
from xarrgpu._functions.joining import stack
from xarrgpu._functions.operands import ArrayLike, input_array
from xarrgpu._functions.placement import as_piece, common_dtype
from xarrgpu._functions.precision import on_host_without_float64
from xarrgpu._functions.searching import directions, searchsorted
from xarrgpu._functions.segments import host_copy, is_worth_a_look, line_through, segments_on

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

Range = tuple[Any, Any]


class Bins(NamedTuple):
    """A bin holds its lower edge, and the last one its upper edge too."""

    edges: ndarray
    # The same numbers, where the host knows them.
    host_edges: HostArray | None

    @property
    def number(self) -> int:
        return max(self.edges.size - 1, 0)

    @on_host_without_float64
    def locate(self, values: ndarray) -> ndarray:
        """Return the bin of each value, and -1 for a value that is in none."""
        runtime, last = values._runtime, self.number - 1
        if last < 0:
            return constant(runtime, -1, INT64, dense(values.shape))
        dtype = common_dtype(values, self.edges)
        working = runtime.working(np.result_type(dtype, FLOAT32))
        if self.host_edges is None:
            return _located(values, self.edges, dtype, [])
        with np.errstate(all="ignore"):
            known = self.host_edges.astype(self.edges.dtype)
        return _located(values, self.edges, dtype, line_through(runtime, known, working))

    def widths(self) -> ndarray:
        runtime = self.edges._runtime
        return astype(self.edges[1:] - self.edges[:-1], runtime.implicit(FLOAT64), copy=False)


@memoised
def _located(values: ndarray, edges: ndarray, dtype: DType, line: list[ndarray]) -> ndarray:
    last = edges.size - 2
    values, edges = (astype(each, dtype, copy=False) for each in (values, edges))
    # The last edge may be NaN, which sorts after every number.
    is_inside = (values >= edges[0]) & ~(values > edges[-1])
    if not line:
        return where(is_inside, minimum(searchsorted(edges, values, "right") - 1, last), -1)
    found = segments_on(line, edges, values, is_inside)
    return where(is_inside, minimum(found, last), -1)


def given_bins(edges: ArrayLike, values: ndarray) -> Bins:
    """Return the bins with these edges, on the device of `values`."""
    edges = as_piece(edges)
    array = input_array(edges, values)
    if array.ndim != 1:
        raise ValueError(f"the edges of bins must have one axis, not shape {array.shape}")
    if isinstance(edges, Tensor) and is_worth_a_look(array.size, values.size):
        edges = host_copy(array)
    if directions(edges)[1]:
        raise ValueError("the edges of bins must increase monotonically")
    return Bins(array, None if isinstance(edges, Tensor) else edges)


def chosen_bins(values: ndarray, bins: Any, limits: Range | None) -> Bins:
    """Return the bins that `histogram` takes `bins` and `range` to mean for the vector `values`."""
    if not isinstance(bins, str) and inspection.ndim(bins):
        return given_bins(bins, values)
    if isinstance(bins, str) and bins not in ESTIMATORS:
        raise ValueError(f"{bins!r} is not a valid estimator for bins: use {', '.join(ESTIMATORS)}")
    limits = on_host(limits)
    ends = extremes(values) if limits is None else np.empty(0, values.dtype)

    def equal_bins(count: int) -> Bins:
        refuse_if_absurd(values._runtime, dense((max(count, 0),)), INT64)
        # The edges depend on the data only through its type and its extremes.
        edges = np.histogram_bin_edges(ends, count, limits)
        return Bins(input_array(edges, values), edges)

    if not isinstance(bins, str):
        return equal_bins(operator.index(bins))
    whole = equal_bins(1)
    assert whole.host_edges is not None
    low, high = limits if limits and limits[0] < limits[1] else whole.host_edges
    inside = values if limits is None else copy_if(values, (values >= low) & (values <= high))
    if inside.size == 0:
        return whole
    least, most = ends if limits is None else extremes(inside)
    spread = most - least if values.dtype.kind == "f" else int(most) - int(least)
    width = ESTIMATORS[bins](Sample(inside, spread, equal_bins)) if spread else 0
    if width and values.dtype.kind != "f":
        width = max(width, 1)
    span = int(high) - int(low) if np.result_type(low, high).kind in "iu" else high - low
    return equal_bins(math.ceil(span / width)) if width else whole


def extremes(values: ndarray) -> HostArray:
    """Wait for the least and the greatest of a vector's values; for none if it is empty."""
    if values.size == 0:
        return np.empty(0, values.dtype)
    facts = facts_about(values)
    ends: HostArray | None = facts.get(extremes)
    if ends is None:
        ends = facts[extremes] = asnumpy(_extremes(values))
    return ends


@memoised
def _extremes(values: ndarray) -> ndarray:
    return stack(reductions.extremes_of(Reduction("extremes", values, None, None, False)))


def on_host(limits: Any) -> Range | None:
    """Return a `range=` argument, whose ends may be on a device, as two host numbers."""
    if limits is None:
        return None
    low, high = map(host_scalar, limits)
    return low, high
