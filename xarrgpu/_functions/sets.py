"""The distinct elements of arrays, and operations on them as sets."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xarrgpu._dtypes import BOOL, INT32, INT64, UINT64
from xarrgpu._engine import costs, hashing
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate, evaluate_one
from xarrgpu._engine.take_put import few_chosen
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions import reductions
from xarrgpu._functions.application import constant, positions
from xarrgpu._functions.axes import widened
from xarrgpu._functions.compaction import copy_if, narrow_places
from xarrgpu._functions.elementwise import astype, isnan, minimum
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.lookup import Selection, look_up
from xarrgpu._functions.manipulation import moveaxis, ravel, reshape
from xarrgpu._functions.operands import ArrayLike, as_array, as_arrays
from xarrgpu._functions.placement import common_dtype
from xarrgpu._functions.precision import on_host_without_float64
from xarrgpu._functions.scans import cumsum
from xarrgpu._functions.sorting import argsort, sort, sort_with_order
from xarrgpu._kernels.host_compiling import COMPILE_SIZE

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "intersect1d",
    "isin",
    "setdiff1d",
    "setxor1d",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

# Up to this many are compared one by one, which fuses with other work.
_FEW_MEMBERS = 12


class UniqueAllResult(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCountsResult(NamedTuple):
    values: ndarray
    counts: ndarray


class UniqueInverseResult(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Return the distinct elements, or slices along `axis`, always sorted. This waits once."""
    array = as_array(ar)
    along = 0 if axis is None else normalize_axis_index(axis, array.ndim)
    is_flat = axis is None or array.ndim == 1
    if is_flat and not (return_index or return_inverse or return_counts):
        return _kept(*_sorted_with_starts(array, bool(equal_nan)))
    if is_flat:
        items, order, edges = _sorted_elements(
            array, bool(equal_nan), return_index or return_inverse
        )
    else:
        items, order, edges = _sorted_slices(moveaxis(array, along, 0))
    ranks = _inverse(order, edges) if return_inverse else None
    starts, counts = runs_between(edges)
    values = items[starts]
    results = [moveaxis(values, 0, along) if along else values]
    if return_index:
        results.append(order[starts])
    if ranks is not None:
        results.append(reshape(ranks, array.shape) if is_flat and array.ndim != 1 else ranks)
    if return_counts:
        results.append(counts)
    return tuple(results) if len(results) > 1 else results[0]


@memoised
def _sorted_with_starts(array: ndarray, equal_nan: bool) -> tuple[ndarray, ndarray]:
    items = sort(array, None)
    return items, _run_starts(items, equal_nan)


@memoised
def _sorted_elements(array: ndarray, equal_nan: bool, with_order: bool) -> tuple[Any, ...]:
    """Return them, their order or else None, and the edges of their runs."""
    items, order = sort_with_order(ravel(array)) if with_order else (sort(array, None), None)
    return items, order, edges_of_runs(items, equal_nan)


@memoised
def _inverse(order: ndarray, edges: ndarray) -> ndarray:
    return _ranks(order, edges[:-1])


@memoised
def edges_of_runs(vector: ndarray, equal_nan: bool = False) -> ndarray:
    return _edges(_differences(vector, equal_nan), len(vector))


def runs_between(edges: ndarray) -> tuple[ndarray, ndarray]:
    """Return where each run starts, and its length. This waits, to count them."""
    bounds = narrow_places(_for_compaction(edges))
    # The minimum shows that they need no check as indices.
    starts = minimum(bounds[:-1], max(len(edges) - 2, 0))
    return starts, astype(bounds[1:] - starts, INT64)


def first_of_runs(array: ndarray) -> ndarray:
    """Return the first element of each run of equal ones, in C order."""
    return _kept(vector := ravel(array), edges_of_runs(vector)[:-1])


def _kept(values: ndarray, flags: ndarray) -> ndarray:
    """Return `copy_if` of two vectors, by a recipe if they are short."""
    flags = _for_compaction(flags)
    is_short = 0 < values.size <= costs.SMALL_MASK and not values._runtime.scope.get().pool._limit
    return few_chosen(values, flags) if is_short else copy_if(values, flags)


def _for_compaction(flags: ndarray) -> ndarray:
    """The CPU backend compares neighbours several times faster in a map than in a compaction."""
    if flags._runtime.host_visible and flags.size >= COMPILE_SIZE:
        evaluate_one(flags)
    return flags


def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """Return the distinct elements, their first places, the inverse and the counts. NaNs differ."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """Return the distinct elements and how often each occurs. NaNs all differ."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """Return the distinct elements, and the indices into them that give `x`. NaNs all differ."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: ArrayLike, /) -> ndarray:
    """Return the distinct elements. NaNs all differ."""
    return as_array(unique(x, equal_nan=False))


@on_host_without_float64
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> ndarray:
    """Tell whether each element is among `test_elements`. Every `kind` does so alike."""
    values, members = as_arrays(element, test_elements)
    are_integers = values.dtype.kind in "biu" and members.dtype.kind in "biu"
    if kind not in (None, "sort", "table"):
        raise ValueError(f"kind must be None, 'sort' or 'table', not {kind!r}")
    if kind == "table" and not are_integers:
        raise ValueError(f"the kind 'table' needs integers, not {values.dtype} and {members.dtype}")
    return _membership(values, members, bool(invert))


@memoised
def _membership(values: ndarray, members: ndarray, invert: bool) -> ndarray:
    runtime, layout, members = values._runtime, dense(values.shape), ravel(members)
    if members.size == 0 or values.size == 0:
        return constant(runtime, invert, BOOL, layout)
    dtype = np.result_type(values.dtype, members.dtype)
    are_wrapped = dtype.kind == "f" and {values.dtype.kind, members.dtype.kind} == {"i", "u"}
    dtype = UINT64 if are_wrapped else runtime.implicit(dtype)
    if members.size <= _FEW_MEMBERS:
        found = reduce(operator.or_, [values == members[k, ...] for k in range(members.size)])
    else:
        wide = widened(dtype) if dtype.kind in "fc" or dtype.itemsize >= 4 else INT32
        # Adding zero makes a negative zero positive.
        keys = astype(members, wide) + 0
        if not are_wrapped:
            return hashing.are_members(values, keys, invert)
        # No integer holds both types, but equal words are equal numbers if neither has a sign.
        found = hashing.are_members(values, keys, False) & (astype(values, INT64) >= 0)
    return copy_as(~found if invert else found, layout)


def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """Return the sorted values that are in both arrays, and optionally their first places."""
    arrays = as_arrays(ar1, ar2)
    runtime = arrays[0]._runtime
    # Promoted later, two distinct integers of one array could become an equal pair.
    dtype = common_dtype(*arrays)
    sets = [ravel(astype(array, dtype, copy=False)) for array in arrays]
    if not (return_indices or assume_unique):
        return _kept(*_distinct_members(sets[0], sets[1], False))
    if not return_indices:
        merged = sort(concatenate(sets))
        return _kept(merged[:-1], merged[:-1] == merged[1:])
    if not assume_unique:
        sets, origins = map(list, zip(*(unique(each, True) for each in sets), strict=True))
    merged, order = sort_with_order(concatenate(sets))
    pairs = copy_if(positions(runtime, len(merged[1:])), merged[:-1] == merged[1:])
    first, second = look_up(order, pairs), look_up(order[1:], pairs) - sets[0].size
    if not assume_unique:
        first, second = look_up(origins[0], first), look_up(origins[1], second)
    return look_up(merged, pairs), first, second


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> ndarray:
    """Return the sorted values that are in either array."""
    return as_array(unique(_joined(ar1, ar2)))


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ndarray:
    """Return the distinct values of `ar1` that are not in `ar2`."""
    kept, removed = as_arrays(ar1, ar2)
    if assume_unique:
        return copy_if(kept, isin(kept, removed, invert=True))
    return _kept(*_distinct_members(kept, removed, True))


@memoised
def _distinct_members(array: ndarray, others: ndarray, invert: bool) -> tuple[ndarray, ndarray]:
    """Sort an array, and flag the first of each value that the others have, or that they lack."""
    items, is_first = _sorted_with_starts(array, True)
    return items, is_first & isin(items, others, invert=invert)


@memoised
def _joined(ar1: ArrayLike, ar2: ArrayLike) -> ndarray:
    return concatenate((ar1, ar2), None)


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ndarray:
    """Return the sorted values that are in just one of the arrays."""
    sets = (ar1, ar2) if assume_unique else [unique(each) for each in as_arrays(ar1, ar2)]
    merged, _, edges = _sorted_elements(_joined(*sets), False, False)
    return _kept(merged, edges[:-1] & edges[1:])


def _run_starts(ascending: ndarray, equal_nan: bool) -> ndarray:
    """Mark the elements that differ from the one before them along the last axis."""
    result = allocate(ascending._runtime, BOOL, dense(ascending.shape))
    result[..., :1] = True
    result[..., 1:] = _differences(ascending, equal_nan)
    return result


def _differences(ascending: ndarray, equal_nan: bool) -> ndarray:
    earlier = ascending[..., :-1]
    differs = ascending[..., 1:] != earlier
    return differs & ~isnan(earlier) if equal_nan and ascending.dtype.kind in "fc" else differs


def _edges(differences: ndarray, count: int) -> ndarray:
    """Flag which of `count` items start a run, and then the end."""
    result = constant(differences._runtime, True, BOOL, dense((count + 1,)))
    result[1:-1] = differences
    return result


def _ranks(order: ndarray, is_first: ndarray) -> ndarray:
    """Number the runs in a vector, or in each row, and return the numbers in the old order."""
    ranks = allocate(order._runtime, INT64, dense(order.shape))
    rows = [positions(order._runtime, len(order))[:, None]] if order.ndim == 2 else []
    selection = Selection(ranks, range(order.ndim), (*rows, order), is_distinct=True)
    selection.write(cumsum(is_first, -1) - 1)
    return ranks


def _sorted_slices(slices: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Sort along the first axis. Return the slices, their order, and the edges of runs."""
    count, width = len(slices), math.prod(slices.shape[1:])
    keys = reshape(slices, (count, width)).T
    # Two columns' ranks make one key, so that a round of batched sorts halves the columns.
    while len(keys) > 1:
        ascending, order = sort_with_order(keys)
        ranks = _ranks(order, _run_starts(ascending, equal_nan=True))
        keys = ranks[::2] * count
        keys[: len(ranks) // 2] += ranks[1::2]
    order = argsort(keys[0]) if width else positions(slices._runtime, count)
    items = look_up(slices, order)
    differs = reductions.any(items[1:] != items[:-1], tuple(range(1, items.ndim)))
    return items, order, _edges(differs, count)
