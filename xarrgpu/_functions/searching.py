"""Finds where values belong in a sorted array."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import INT64, UINT64, DType
from xarrgpu._engine import sort as ordering
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.intervals import note_range
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions.application import constant
from xarrgpu._functions.axes import widened
from xarrgpu._functions.elementwise import astype, subtract
from xarrgpu._functions.lookup import look_up
from xarrgpu._functions.operands import ArrayLike, as_arrays
from xarrgpu._functions.placement import as_piece, common_dtype
from xarrgpu._functions.precision import on_host_without_float64
from xarrgpu._functions.shapes import layout_for
from xarrgpu._kernels.host_sorting import Side

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["digitize", "searchsorted"]


@on_host_without_float64
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: Side = "left", sorter: ArrayLike = None
) -> ndarray:
    """Return where each of `v` belongs in the sorted `a`. Checking a `sorter` waits."""
    if not isinstance(side, str):
        raise TypeError(f"side must be a string, not {side!r}")
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    table, values, *indices = as_arrays(a, v, *(() if sorter is None else (sorter,)))
    runtime = table._runtime
    if table.ndim != 1:
        raise ValueError(f"the sorted array must have one axis, not shape {table.shape}")
    if indices:
        table = _permuted(table, indices[0])
    if (key := _in_type_of_table(v, table.dtype)) is not None:
        # Nothing in the table equals a number that had to be rounded down.
        values, side = constant(runtime, key, table.dtype), side if key.item() == v else "right"
    layout = layout_for(values.shape)
    if table.size == 0 or values.size == 0:
        return constant(runtime, 0, INT64, layout)
    dtype = widened(common_dtype(table, values))
    places = allocate(runtime, INT64, layout)
    table, values = (astype(each, dtype, order="C", copy=False) for each in (table, values))
    ordering.search(table, values, places, side)
    note_range(places, 0, table.size)
    return places


@on_host_without_float64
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
    return _digitized(values, edges, side, falls)


@memoised
def _digitized(values: ndarray, edges: ndarray, side: Side, falls: bool) -> ndarray:
    if falls:
        return subtract(edges.size, searchsorted(edges[::-1], values, side))
    return searchsorted(edges, values, side)


def directions(vector: ArrayLike) -> tuple[bool, bool]:
    """Tell whether a vector ever rises, and whether it ever falls. One on a device waits once."""
    values = as_piece(vector)
    facts = facts_about(values) if isinstance(values, Tensor) else {}
    if (code := facts.get(directions)) is None:
        code = facts[directions] = int(_directions(values))
    return bool(code & 1), bool(code & 2)


@memoised
def _directions(values: Any) -> Any:
    earlier, later = values[:-1], values[1:]
    # NaN sorts after every number.
    is_lower = (later < earlier) | ((earlier != earlier) & (later == later))
    return (later > earlier).any() + 2 * is_lower.any()


def _in_type_of_table(value: ArrayLike, dtype: DType) -> np.generic | None:
    """Round a Python number down to `dtype`, where that finds the place that promotion would.

    The table then needs no conversion.
    """
    key: np.generic | None = None
    # NumPy compares uint64 with a Python integer in float64.
    if type(value) is int and dtype.kind in "iu" and dtype != UINT64:
        key = dtype.type(value) if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else None
    elif type(value) in (int, float) and dtype.kind == "f" and abs(value) <= 2**53:
        with np.errstate(all="ignore"):
            nearest = dtype.type(value)
            key = nearest if float(nearest) <= value else np.nextafter(nearest, dtype.type(-np.inf))
    return key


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
