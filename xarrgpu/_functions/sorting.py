"""Sorting along an axis. Every sort is stable, and puts NaNs last."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xarrgpu._dtypes import COMPLEX64, COMPLEX128, INT32, INT64, UINT8
from xarrgpu._engine import order_statistics
from xarrgpu._engine import sort as ordering
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import Layout, copied, dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.writing import assign, check_writable
from xarrgpu._functions.application import constant
from xarrgpu._functions.elementwise import astype, isnan, where
from xarrgpu._functions.fetching import asnumpy
from xarrgpu._functions.joining import stack
from xarrgpu._functions.lookup import look_up_along
from xarrgpu._functions.manipulation import moveaxis, ravel, reinterpret, unstack
from xarrgpu._functions.operands import ArrayLike, as_array, as_arrays
from xarrgpu._functions.shapes import layout_for

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "sort_complex"]

# Lines up to this length are sorted by a map, if the array is large enough to pay for compiling it.
_LONGEST_NETWORK = 9
_WORTH_A_NETWORK = 1 << 17
_INFINITY_BITS = 0x7F800000


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = False,
) -> ndarray:
    """Return a sorted copy. Equal elements keep their order, whatever `kind` and `stable` say."""
    _check_options(kind, order, stable)
    array, along = _with_axis(as_array(a), axis)
    layout = copied(array._layout, "K")
    if array.size == 0:
        return allocate(array._runtime, array.dtype, layout)
    if not descending and (slices := sorted_slices(array, along)):
        return _in_layout(stack(slices, along), layout)
    rows = as_rows(_mirrored(array) if descending else array, along)
    if _needs_keys(rows):
        values = look_up_along(rows, _order(rows), rows.ndim - 1)
    else:
        values = ordering.sorted_rows(rows)
    return _restored(_mirrored(values) if descending else values, along, layout)


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = False,
) -> ndarray:
    """Return the indices that sort `a`. Those of equal elements rise, in a descending sort too."""
    _check_options(kind, order, stable)
    array = as_array(a)
    array, along = _with_axis(array if array.ndim else ravel(array), axis)
    if array.size == 0:
        return allocate(array._runtime, INT64, dense(array.shape))
    indices = _order(as_rows(_mirrored(array) if descending else array, along))
    return _restored(indices, along, dense(array.shape))


def lexsort(keys: ArrayLike, axis: int = -1) -> ndarray:
    """Return the indices that sort by the last key, with ties settled by the keys before it."""
    arrays = as_arrays(*keys)
    if not arrays:
        raise TypeError("lexsort needs a sequence of at least one key")
    runtime, shape = arrays[0]._runtime, arrays[0].shape
    if any(array.shape != shape for array in arrays):
        raise ValueError(f"all keys need to be the same shape, not {[a.shape for a in arrays]}")
    along = normalize_axis_index(axis, len(shape) or 1)
    if arrays[0].size <= 1:
        return constant(runtime, 0, INT64, layout_for(shape))
    return _restored(_lexical_order([as_rows(key, along) for key in arrays]), along, dense(shape))


def sort_complex(a: ArrayLike) -> ndarray:
    """Sort along the last axis, by real part and then imaginary, and return complex numbers."""
    result = sort(a)
    if result.dtype.kind == "c":
        return result
    is_narrow = result.dtype.kind in "iu" and result.itemsize <= 2
    return astype(result, result._runtime.implicit(COMPLEX64 if is_narrow else COMPLEX128))


def partition(
    a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> ndarray:
    """Put the elements at `kth` in their sorted places, lesser ones before and greater after."""
    array, along = _with_axis(as_array(a), axis)
    ranks = _ranks(array, kth, along, kind, order)
    if array.size == 0 or _needs_keys(array):
        return sort(array, along)
    values = order_statistics.partitioned_rows(as_rows(array, along), ranks)
    return _restored(values, along, copied(array._layout, "K"))


def argpartition(
    a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> ndarray:
    """Return indices that partition `a` at `kth`."""
    array = as_array(a)
    array, along = _with_axis(array if array.ndim else ravel(array), axis)
    ranks = _ranks(array, kth, along, kind, order)
    if array.size == 0 or _needs_keys(array):
        return argsort(array, along)
    indices = order_statistics.partitioning_order(as_rows(array, along), ranks)
    return _restored(indices, along, dense(array.shape))


def sort_in_place(
    array: ndarray,
    /,
    axis: int = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = False,
) -> None:
    """Sort the array's own elements along an axis."""
    check_writable(array)
    along = operator.index(axis)
    assign(array, sort(array, along, kind, order, stable=stable, descending=descending))


def partition_in_place(
    array: ndarray, /, kth: Any, axis: int = -1, kind: str = "introselect", order: None = None
) -> None:
    """Put the array's own elements at `kth` in their sorted places."""
    check_writable(array)
    assign(array, partition(array, kth, operator.index(axis), kind, order))


def sort_with_order(array: ndarray) -> tuple[ndarray, ndarray]:
    """Return both `sort` and `argsort` of an array, along its last axis."""
    if array.size == 0:
        return sort(array), argsort(array)
    rows = as_rows(array, array.ndim - 1)
    if _needs_keys(rows):
        indices = _order(rows)
        return look_up_along(rows, indices, rows.ndim - 1), indices
    values = allocate(rows._runtime, rows.dtype, dense(rows.shape))
    return values, ordering.row_order(rows, values)


def sorted_slices(array: ndarray, axis: int) -> list[ndarray]:
    """Return the pending slices of a sort along a very short axis. Other arrays give none."""
    length = array.shape[axis]
    if length > _LONGEST_NETWORK or array.size < _WORTH_A_NETWORK or array.dtype.kind == "c":
        return []
    # A lone slice meets no other, and would stay a view of the array.
    slices = list(unstack(array if length > 1 else array.copy("K"), axis=axis))
    # Only neighbours swap, and so equal elements keep their order.
    for step in range(length):
        for k in range(step % 2, length - 1, 2):
            a, b = slices[k : k + 2]
            stays = (a <= b) | isnan(b) if array.dtype.kind == "f" else a <= b
            slices[k : k + 2] = where(stays, a, b), where(stays, b, a)
    return slices


def _lexical_order(keys: Sequence[ndarray]) -> ndarray:
    """Sort non-empty keys along their last axis, from the least significant one up."""
    last = keys[0].ndim - 1
    indices = _order(as_rows(keys[0], last))
    for key in keys[1:]:
        step = _order(as_rows(look_up_along(key, indices, last), last))
        indices = look_up_along(indices, step, last)
    return indices


def _order(rows: ndarray) -> ndarray:
    if not _needs_keys(rows):
        return ordering.row_order(rows)
    real, imag = rows.real, rows.imag
    # Numbers come first, then those with a NaN in the imaginary part, in the real part, in both.
    kind = astype(isnan(real), UINT8) * 2 + isnan(imag)
    if rows.dtype != COMPLEX64:
        return _lexical_order([imag, real, kind])
    # Both parts fit one key. With a NaN, the kind goes first, and then whichever part is a number.
    first, second = _as_integers(real), _as_integers(imag)
    high = where(kind == 0, first, astype(kind, INT64) + _INFINITY_BITS)
    low = where(isnan(imag), where(isnan(real), 0, first), second)
    return ordering.row_order(as_rows((high << 32) + low, rows.ndim - 1))


def _as_integers(part: ndarray) -> ndarray:
    """Return int64s that compare as the float32 numbers do."""
    bits = astype(reinterpret(part, INT32), INT64)
    return where(bits < 0, -(2**31) - bits, bits)


def _needs_keys(array: ndarray) -> bool:
    return array.dtype.kind == "c" and not array._runtime.host_visible


def _mirrored(array: ndarray) -> ndarray:
    """Reverse the order of numbers, reversibly and without overflow."""
    return -array if array.dtype.kind in "fc" else ~array


def _with_axis(array: ndarray, axis: int | None) -> tuple[ndarray, int]:
    return (ravel(array), 0) if axis is None else (array, normalize_axis_index(axis, array.ndim))


def as_rows(array: ndarray, axis: int) -> ndarray:
    """Return `array` C-contiguous, with `axis` last."""
    if axis != array.ndim - 1:
        array = moveaxis(array, axis, -1)
    return array if array._layout.is_c_contiguous else copy_as(array, dense(array.shape))


def _restored(rows: ndarray, axis: int, layout: Layout) -> ndarray:
    """Undo `as_rows`, and give the result `layout`."""
    if axis != rows.ndim - 1:
        return copy_as(moveaxis(rows, -1, axis), layout)
    return _in_layout(rows, layout)


def _in_layout(array: ndarray, layout: Layout) -> ndarray:
    return array if array._layout.strides == layout.strides else copy_as(array, layout)


def _check_options(kind: Any, order: Any, stable: bool | None) -> None:
    if not (kind is None and order is None):
        np.empty(0).sort(kind=kind, order=order, stable=stable)


def _ranks(array: ndarray, kth: Any, axis: int, kind: Any, order: Any) -> list[int]:
    """Check the arguments of a partition, and return its distinct places from the first."""
    _check_options(None, order, None)
    if kind != "introselect":
        raise ValueError(f"the only kind of partition is 'introselect', not {kind!r}")
    extent, places = array.shape[axis], asnumpy(kth)
    if places.dtype.kind == "b":
        raise ValueError("Booleans unacceptable as partition index")
    if places.dtype.kind not in "iu":
        raise TypeError(f"Partition index must be integer, not {places.dtype}")
    if places.ndim > 1:
        raise ValueError(f"kth must be an integer or a sequence of them, not shape {places.shape}")
    outside = places[(places < -extent) | (places >= extent)]
    if outside.size and array.size:
        raise ValueError(f"kth(={outside[0]}) out of bounds ({extent})")
    return sorted({place % extent for place in places.ravel().tolist()}) if extent else []
