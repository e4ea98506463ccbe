"""Copies of an array with elements added or taken out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xarrgpu._dtypes import BOOL, INT64
from xarrgpu._engine.known import values_of
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions import creation, fetching, reductions
from xarrgpu._functions.application import positions
from xarrgpu._functions.compaction import remove_if
from xarrgpu._functions.elementwise import astype, maximum, where
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.lookup import look_up
from xarrgpu._functions.manipulation import as_vector, moveaxis, section
from xarrgpu._functions.operands import ArrayLike, as_array, runtime_of
from xarrgpu._functions.placement import Piece, allocate_like, as_piece
from xarrgpu._functions.repeating import marks_up_to
from xarrgpu._functions.selection import flatnonzero
from xarrgpu._functions.shapes import resized
from xarrgpu._functions.sorting import argsort

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["append", "delete", "insert"]


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> ndarray:
    """Return `arr` followed by `values` along `axis`, or both flattened."""
    return concatenate((as_piece(arr), as_piece(values)), axis)


def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> ndarray:
    """Leave out the positions along `axis` that a slice, integers or a mask name."""
    array, index, axis = _operands(arr, obj, axis)
    runtime, extent = array._runtime, array.shape[axis]
    if isinstance(index, range):
        span = index if index.step > 0 else index[::-1]
        if span.step == 1 or len(span) <= 1:
            return _with_gap(array, axis, span.start if span else 0, len(span), 0)
        kept = _others(positions(runtime, len(span)) * span.step + span.start, extent)
    elif index.dtype == BOOL and index.shape != (extent,):
        raise ValueError(f"a mask to delete by must have shape ({extent},), not {index.shape}")
    elif isinstance(index, np.ndarray):
        if index.dtype == BOOL:
            gone = np.flatnonzero(index)
        else:
            gone = np.unique(_within(index, extent, extent - 1, axis))
        if gone.size <= 1:
            return _with_gap(array, axis, int(gone.sum()), gone.size, 0)
        kept = _others(as_array(gone, runtime), extent)
    else:
        if index.dtype != BOOL:
            chosen, index = index, creation.zeros(extent, BOOL, device=array.device)
            index[chosen] = True
        if array.ndim == 1 and values_of(index) is None:
            return remove_if(array, index)
        kept = flatnonzero(~index)
    result = allocate_like(array, resized(array.shape, axis, kept.size))
    result[...] = look_up(array, kept, axis)
    return result


def _others(gone: ndarray, extent: int) -> ndarray:
    """Return the positions below `extent` that are not among the ascending `gone`."""
    runtime, count = gone._runtime, extent - gone.size
    return positions(runtime, count) + marks_up_to(gone - positions(runtime, gone.size), count)


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> ndarray:
    """Put `values` before the positions along `axis` that a slice, integers or a mask name."""
    array, index, axis = _operands(arr, obj, axis, as_piece(values))
    runtime, extent = array._runtime, array.shape[axis]
    if isinstance(index, range):
        index = np.arange(index.start, index.stop, index.step)
    if index.ndim > 1 or (index.dtype == BOOL and not index.ndim):
        raise ValueError(f"the places to insert at must be a vector, not of shape {index.shape}")
    if index.dtype == BOOL:
        index = flatnonzero(index) if isinstance(index, Tensor) else np.flatnonzero(index)
    if index.size == 1:
        start = _within(fetching.asnumpy(index), extent, extent, axis).item()
        added = creation.array(
            values, array.dtype, copy=None, ndmin=array.ndim, device=array.device
        )
        added = added if index.ndim else moveaxis(added, 0, axis)
        result = _with_gap(array, axis, start, 0, added.shape[axis])
        section(result, axis, start, start + added.shape[axis])[...] = added
        return result
    result = allocate_like(array, resized(array.shape, axis, extent + index.size))
    # Each value moves up by the number that go before it.
    if isinstance(index, Tensor):
        index = astype(index, INT64)
        if index.size:
            extremes = fetching.asnumpy(as_piece([reductions.min(index), reductions.max(index)]))
            _within(extremes, extent, extent, axis)
        index = where(index < 0, index + extent, index)
        places = index + argsort(argsort(index, stable=True))
    else:
        index = _within(index, extent, extent, axis)
        places = as_array(index + index.argsort(stable=True).argsort(), runtime)
    if extent:
        count = result.shape[axis]
        sources = positions(runtime, count) - marks_up_to(places, count)
        result[...] = look_up(array, maximum(sources, 0), axis)
    result[(*[slice(None)] * axis, places)] = values
    return result


def _operands(
    arr: ArrayLike, obj: Any, axis: int | None, *others: Piece
) -> tuple[ndarray, Any, int]:
    """Return the array, flat if there is no axis; a range, integers or a mask; and the axis."""
    piece, index = as_piece(arr), obj if isinstance(obj, slice) else as_piece(obj)
    array = as_array(piece, runtime_of((piece, index, *others)))
    if axis is None:
        array, axis = as_vector(array), 0
    axis = normalize_axis_index(axis, array.ndim)
    if isinstance(index, slice):
        return array, range(array.shape[axis])[index], axis
    if index.dtype.kind not in "biu":
        if index.size or hasattr(obj, "dtype"):
            raise IndexError(
                f"arrays used as indices must be integer or boolean, not {index.dtype}"
            )
        index = np.empty(0, INT64)
    return array, index, axis


def _within(index: Any, extent: int, highest: int, axis: int) -> Any:
    """Return host indices counted from the front, none of them beyond `highest`."""
    outside = (index < -extent) | (index > highest)
    if outside.any():
        bad = index[outside][0]
        raise IndexError(f"index {bad} is out of bounds for axis {axis} with size {extent}")
    return index.astype(INT64) + extent * (index < 0)


def _with_gap(array: ndarray, axis: int, start: int, removed: int, added: int) -> ndarray:
    """Return a copy in which `added` unwritten positions replace `removed` ones from `start` on."""
    result = allocate_like(array, resized(array.shape, axis, array.shape[axis] - removed + added))
    section(result, axis, 0, start)[...] = section(array, axis, 0, start)
    section(result, axis, start + added)[...] = section(array, axis, start + removed)
    return result
