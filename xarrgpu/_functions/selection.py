"""The functions that read and write elements by indices and masks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xarrgpu._dtypes import BOOL, INT64
from xarrgpu._engine.layout import broadcast_shape, dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.recipes import unlikely
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.writing import assign_where
from xarrgpu._functions.application import (
    check_cast,
    elementwise,
    output_array,
    positions,
    promoted,
)
from xarrgpu._functions.compaction import as_distinct, coordinates, flat_places
from xarrgpu._functions.elementwise import astype, clip
from xarrgpu._functions.gathering import addressed_by
from xarrgpu._functions.index_checks import checked, clamped, in_range
from xarrgpu._functions.indexing import get_item, set_item
from xarrgpu._functions.inspection import isscalar
from xarrgpu._functions.joining import stack
from xarrgpu._functions.lookup import Selection, look_up, look_up_along
from xarrgpu._functions.manipulation import as_vector, in_shape, ravel, reshape, section
from xarrgpu._functions.masks import known_count, read_masked
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    as_arrays,
    holds_arrays,
    host_array,
    input_array,
    normalise,
    own,
    runtime_of,
)
from xarrgpu._functions.outputs import deliver_exactly
from xarrgpu._functions.scalar_stores import unchecked
from xarrgpu._functions.scans import cumsum
from xarrgpu._functions.shapes import layout_for, resized
from xarrgpu._functions.subscripts import index_array
from xarrgpu._kernels import operations as ops
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "argwhere",
    "choose",
    "compress",
    "extract",
    "flatnonzero",
    "nonzero",
    "place",
    "put",
    "put_along_axis",
    "putmask",
    "take",
    "take_along_axis",
]


def nonzero(x: ArrayLike, /) -> tuple[ndarray, ...]:
    """Return the indices of the non-zero elements, for each axis. This waits, to count them."""
    array = as_array(x)
    if array.ndim == 0:
        raise ValueError("nonzero needs at least one axis: use atleast_1d first")
    return as_distinct(coordinates(flat_places(array), array.shape))


def flatnonzero(a: ArrayLike) -> ndarray:
    return as_distinct([flat_places(as_array(a))])[0]


def argwhere(a: ArrayLike) -> ndarray:
    array = as_array(a)
    if array.ndim:
        return stack(nonzero(array)).T
    return allocate(array._runtime, INT64, dense((int(bool(array)), 0)))


def take(
    x: ArrayLike,
    /,
    indices: ArrayLike,
    axis: int | None = None,
    out: ArrayLike = None,
    mode: str = "raise",
) -> ndarray:
    """Return the elements at `indices` along `axis`; without one, of the flattened array."""
    array = input_array(x, indices, out)
    if axis is None or array.ndim == 0:
        array = as_vector(array)
    along = normalize_axis_index(axis or 0, array.ndim)
    items = (*[slice(None)] * along, indices)
    if mode == "raise" and (addressed := addressed_by(array, items)) is not None:
        return deliver_exactly(addressed.read("take"), out, "take")
    index, valid = _in_mode(array, indices, array.shape[along], along, mode, "take")
    return deliver_exactly(Selection(array, (along,), (index,), along, valid).read(), out, "take")


def _in_mode(
    array: ndarray, indices: ArrayLike, extent: int, axis: int, mode: str, name: str
) -> tuple[ndarray, ndarray | None]:
    """Bring indices into range by wrapping or clipping, or else check that they are."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    index = own(indices)
    if holds_arrays(index):
        index = as_array(index)
    elif not isinstance(index, Tensor):
        index = host_array(index, INT64)
    if index.dtype.kind not in "biu":
        raise TypeError(f"the indices of {name} must be integers, not {index.dtype}")
    runtime = runtime_of((array, index))
    index = index.astype(INT64) if index.dtype == BOOL else index
    if mode == "raise" or extent == 0:
        return in_range(runtime, index, extent, axis, name)
    wide = astype(as_array(index, runtime), INT64, copy=False)
    return wide % extent if mode == "wrap" else clip(wide, 0, extent - 1), None


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> ndarray:
    """Return, from each line along `axis`, the elements at the matching line of `indices`."""
    array = input_array(x, indices)
    array = ravel(array) if axis is None else array
    index, along = _lines_of(array, indices, axis)
    runtime = runtime_of((array, index))
    extent = array.shape[along]
    if not isinstance(index, np.ndarray) and index.size:
        return _taken_along(array, index, along, checked(index, extent, along, "take_along_axis"))
    return look_up_along(
        array, in_range(runtime, index, extent, along, "take_along_axis")[0], along
    )


@memoised
def _taken_along(array: ndarray, index: ndarray, axis: int, verdict: ndarray | None) -> ndarray:
    extent = array.shape[axis]
    valid = None if verdict is None else verdict < 2 * extent
    return look_up_along(array, clamped(index, extent), axis, valid)


def put_along_axis(arr: ndarray, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    array = output_array(arr, "the array to put into")
    if axis is None:
        index = _lines_of(ravel(array), indices, None)[0]
        _put_flat(
            array,
            *_in_mode(array, index, array.size, 0, "raise", "put_along_axis"),
            _flat_values(array, values, index.shape),
        )
        return
    index, along = _lines_of(array, indices, axis)
    runtime = array._runtime
    key = [
        index if k == along else reshape(positions(runtime, n), (n, *[1] * (array.ndim - 1 - k)))
        for k, n in enumerate(array.shape)
    ]
    set_item(array, tuple(key), values)


def _flat_values(array: ndarray, values: ArrayLike, shape: tuple[int, ...]) -> ndarray:
    flat = allocate(array._runtime, array.dtype, dense(shape))
    set_item(flat, Ellipsis, unchecked(values))
    return flat


def _lines_of(array: ndarray, indices: ArrayLike, axis: int | None) -> tuple[Any, int]:
    index, along = index_array(indices), normalize_axis_index(axis or 0, array.ndim)
    if index.dtype == BOOL:
        raise IndexError("indices must be integers, not booleans")
    if index.ndim != array.ndim:
        raise ValueError(
            f"indices of shape {index.shape} and an array of shape {array.shape} "
            "must have the same number of dimensions"
        )
    try:
        broadcast_shape(resized(array.shape, along, 1), index.shape)
    except synchronous(ValueError):
        raise IndexError(
            f"shape mismatch: indices of shape {index.shape} do not fit shape {array.shape}"
        ) from None
    return index, along


def put(a: ndarray, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Write `v`, repeated as needed, to the places `ind` of the flattened array."""
    array = output_array(a, "the array to put into")
    if type(ind) is Tensor._public and mode == "raise" and ind.size and ind.dtype.kind in "iu":
        runtime_of((array, ind))
        values = _values_for(array, v)
        _put_checked(array, ind, values, checked(ind, array.size, 0, "put"))
        return
    values = _values_for(array, v)
    index, valid = _in_mode(array, ind, array.size, 0, mode, "put")
    if values.size:
        _put_flat(array, ravel(index), valid, _cycled(values, index.size))


@memoised
def _put_checked(array: ndarray, index: ndarray, values: ndarray, verdict: ndarray | None) -> None:
    if values.size:
        valid = None if verdict is None else verdict < 2 * array.size
        _put_flat(array, ravel(clamped(index, array.size)), valid, _cycled(values, index.size))


def _put_flat(array: ndarray, index: ndarray, valid: ndarray | None, values: ndarray) -> None:
    if index.size:
        flat_selection(array, index, valid).write(values)


def flat_selection(
    array: ndarray, index: ndarray, valid: ndarray | None = None, is_distinct: bool = False
) -> Selection:
    """Return the elements at places in C order, which are int64 and not negative."""
    whole = ravel(array) if array._layout.is_c_contiguous else array
    return Selection(
        whole, range(whole.ndim), coordinates(index, whole.shape), 0, valid, is_distinct
    )


@memoised
def _values_for(array: ndarray, values: ArrayLike) -> ndarray:
    """Return values flat, converted as an assignment to `array` converts them."""
    return ravel(_flat_values(array, values, np.shape(own(values))))


def _safe_values_for(array: ndarray, values: ArrayLike) -> ndarray:
    """The same, but an array or a buffer must be of a type that loses nothing."""
    given = own(values)
    if not (isscalar(given) or isinstance(given, (list, tuple, range))):
        values = as_arrays(array, given)[1]
        check_cast(values.dtype, array.dtype, "safe")
    return _values_for(array, values)


def _cycled(values: ndarray, count: int) -> ndarray:
    if values.size >= count:
        return section(values, 0, 0, count)
    if values.size == 1:
        return reshape(values, ())
    return look_up(values, positions(values._runtime, count) % values.size)


def _mask_for(array: ndarray, mask: ArrayLike, name: str) -> ndarray:
    flags = astype(as_arrays(array, mask)[1], BOOL, copy=False)
    if flags.size != array.size:
        raise ValueError(f"{name}: the mask has {flags.size} elements, but the array {array.size}")
    return in_shape(flags, array.shape)


def putmask(a: ndarray, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where `mask` is true, take the value at the same flat place, repeating them as needed."""
    array = output_array(a, "the array to put into")
    flags, flat = _mask_for(array, mask, "putmask"), _safe_values_for(array, values)
    if flat.size and array.size:
        _blend(array, flags, _cycled(flat, array.size))


def place(arr: ndarray, mask: ArrayLike, vals: ArrayLike) -> None:
    """Give the places where `mask` is true the values in turn, repeating them as needed."""
    array = output_array(arr, "the array to put into")
    flags = _mask_for(array, mask, "place")
    is_alike = type(vals) is Tensor._public and vals._form is array._form
    if is_alike and array.ndim and vals.shape == (known_count(flags),):
        set_item(array, flags, vals)
        return
    flat = _safe_values_for(array, vals)
    if flat.size and array.size:
        _blend(array, flags, look_up(flat, (cumsum(flags) - 1) % flat.size))
    elif flags.any():
        raise ValueError("Cannot insert from an empty array")


def _blend(array: ndarray, flags: ndarray, flat: ndarray) -> None:
    assign_where(array, flags, reshape(flat, array.shape if flat.size > 1 else ()))


def compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: ArrayLike = None
) -> ndarray:
    """Keep the slices along `axis` for which `condition`, which may be shorter, is true."""
    flags, array = as_arrays(condition, a)
    if flags.ndim != 1:
        raise ValueError(f"condition must have one axis, not shape {flags.shape}")
    array = ravel(array) if axis is None or array.ndim == 0 else array
    along = normalize_axis_index(axis or 0, array.ndim)
    extent = array.shape[along]
    if flags.size > extent:
        if unlikely(section(flags, 0, extent).any()):
            raise IndexError(f"condition chooses beyond axis {along} with size {extent}")
        flags = section(flags, 0, 0, extent)
    key = (*[slice(None)] * along, astype(flags, BOOL, copy=False))
    return deliver_exactly(get_item(section(array, along, 0, flags.size), key), out, "compress")


def extract(condition: ArrayLike, arr: ArrayLike) -> ndarray:
    flags, array = as_arrays(condition, arr)
    if flags.ndim and flags.shape == array.shape:
        # No assignment under the mask is likely to follow, so its count will be needed.
        mask = flags if flags.dtype is BOOL else astype(flags, BOOL)
        if (chosen := read_masked(array, (mask,), counts=True)) is not None:
            return chosen
    return compress(ravel(flags), array)


def choose(
    a: ArrayLike, choices: Sequence[ArrayLike], out: ArrayLike = None, mode: str = "raise"
) -> ndarray:
    """Take each element from the choice that `a` names. To refuse a bad one, "raise" waits."""
    if len(choices) == 0:
        raise ValueError("choose needs at least one choice")
    index, *options = normalise(a, *choices)[1]
    runtime = runtime_of((index, *options))
    dtype, index = promoted(runtime, options), as_array(index, runtime)
    if index.dtype.kind not in "biu":
        raise TypeError(f"the indices of choose must be integers, not {index.dtype}")
    shape = broadcast_shape(index.shape, *(np.shape(option) for option in options))
    if mode == "raise":
        if math.prod(shape) and unlikely(((index < 0) | (index >= len(options))).any()):
            raise ValueError(f"invalid entry in choice array: there are {len(options)} choices")
    else:
        index = _in_mode(index, index, len(options), 0, mode, "choose")[0]
    layout, types = layout_for(shape), (BOOL, dtype, dtype)
    result = options[0]
    for k, option in enumerate(options):
        result = elementwise(runtime, ops.WHERE, (index == k, option, result), types, dtype, layout)
    return deliver_exactly(as_array(result), out, "choose")
