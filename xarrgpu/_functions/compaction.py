"""Keeps the elements that a mask or a predicate selects."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from xarrgpu._dtypes import BOOL, INT32, INT64
from xarrgpu._engine import costs, folding
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import copy_as, counting
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.intervals import note_range
from xarrgpu._engine.known import values_of
from xarrgpu._engine.layout import dense, result_layout
from xarrgpu._engine.memory import allocate, evaluate_one, forget_uses, materialize, truncate
from xarrgpu._engine.take_put import few_places
from xarrgpu._engine.tensor import bytes_for
from xarrgpu._engine.transfer import download, upload
from xarrgpu._errors import OutOfMemoryError
from xarrgpu._functions.application import apply, check_output_dtype, constant, output_array
from xarrgpu._functions.manipulation import reshape
from xarrgpu._functions.operands import ArrayLike, as_array, on_stream, runtime_of
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.stream import Stream

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["copy_if", "copy_if_into", "remove_if"]

Predicate: TypeAlias = "ArrayLike | Callable[[ndarray], ArrayLike]"

# Among the facts about the first of some indices that together choose no element twice: the facts
# about the others, and None for the flags that an assignment would otherwise need.
DISTINCT = "distinct"

# The "room" is an output as large as the input. A result up to this share of it, or this size, is
# copied out. A larger one is compacted again once the room is free, so the peak is under 1% more.
_COPIED_SHARE = 0.005
_SMALL_BYTES = 1 << 16


def copy_if(x: ArrayLike, predicate: Predicate, /, *, stream: Stream | None = None) -> ndarray:
    """Return the selected elements in C order. This waits for the device, to learn the count.

    `predicate` is a boolean mask of the same shape, or a function that is called once with the
    whole array, such as `lambda v: v >= 0`. Either is fused into the kernel, so the function
    must not write to the array through another library.
    """
    array = as_array(x)
    with on_stream(stream, array), one_call(array._runtime):
        return _selected(array, flags_of(array, predicate))


def remove_if(x: ArrayLike, predicate: Predicate, /, *, stream: Stream | None = None) -> ndarray:
    """Return the elements that `copy_if` would leave out, in C order."""
    array = as_array(x)
    with on_stream(stream, array), one_call(array._runtime):
        return _selected(array, apply(ops.LOGICAL_NOT, flags_of(array, predicate)))


def copy_if_into(
    x: ArrayLike, out: ArrayLike, predicate: Predicate, /, *, stream: Stream | None = None
) -> ndarray:
    """Write the selected elements to the start of the one-dimensional `out`, without waiting.

    Return the number selected, as a 0-d array. If it exceeds `out.size`, the rest were dropped.
    """
    array, target = as_array(x), output_array(out)
    runtime = runtime_of((array, target))
    if target.ndim != 1:
        raise ValueError(f"out must have one axis, not shape {target.shape}")
    check_output_dtype(array.dtype, target.dtype, "copy_if_into")
    with on_stream(stream, array), one_call(runtime):
        if array.size:
            return folding.compact(array, flags_of(array, predicate), target)
        flags_of(array, predicate)
        return constant(runtime, 0, INT64)


def masked(array: ndarray, mask: ndarray) -> ndarray:
    """Return `array[mask]`, where the mask covers the leading axes."""
    inner = array.shape[mask.ndim :]
    if not inner:
        return _selected(array, mask)
    kept = _selected(array, reshape(mask, mask.shape + (1,) * len(inner)))
    rows = kept.size // math.prod(inner) if array.size else _count(mask)
    return reshape(kept, (rows, *inner))


def flat_places(mask: ndarray) -> ndarray:
    """Return the places of the non-zero elements in C order. This waits, to count them."""
    places = narrow_places(mask)
    return copy_as(places, places._layout, INT64)


def as_distinct(indices: list[ndarray]) -> tuple[ndarray, ...]:
    """Note that new indices together choose no element twice."""
    facts, *others = map(facts_about, indices)
    facts[DISTINCT] = others, None
    return tuple(indices)


def narrow_places(mask: ndarray) -> ndarray:
    """Like `flat_places`, but stored, and as int32 if that holds them."""
    runtime, layout = mask._runtime, mask._layout
    if (known := values_of(mask)) is not None:
        return upload(runtime, np.flatnonzero(known), INT32)
    if 0 < layout.size <= costs.SMALL_MASK and runtime.scope.get().pool._limit is None:
        return few_places(mask)
    dtype = INT32 if layout.size < 2**31 else INT64
    with one_call(runtime):
        # Pending, this keeps its values if another thread writes to the mask between two passes.
        flags = copy_as(mask, result_layout(layout), BOOL)
        places = _selected(counting(runtime, dense(layout.shape), dtype), flags)
    note_range(places, 0, layout.size - 1)
    return places


def coordinates(places: ndarray, shape: Shape) -> list[ndarray]:
    """Split places in C order into a pending index for each axis."""
    found = []
    for extent in shape[:0:-1]:
        outer = places // max(extent, 1)
        found.append(places - outer * extent)
        places = outer
    return [places, *found[::-1]]


def flags_of(array: ndarray, predicate: Predicate) -> ndarray:
    """Return the mask that a predicate is or gives, once it is checked against `array`."""
    given = predicate(array) if callable(predicate) else predicate
    if given is None:
        raise TypeError("the predicate must be, or return, a mask; got None")
    mask = as_array(given, array._runtime)
    runtime_of((array, mask))
    if mask.dtype != BOOL and mask.size and not callable(predicate):
        raise TypeError(f"a mask must be boolean, not {mask.dtype}")
    if mask.shape != array.shape:
        raise IndexError(
            f"a mask of shape {mask.shape} does not match an array of shape {array.shape}"
        )
    return mask


def _selected(array: ndarray, flags: ndarray) -> ndarray:
    runtime, dtype = array._runtime, array.dtype
    if array.size == 0:
        return allocate(runtime, dtype, dense((0,)))
    count: int | None
    try:
        count, result = _selected_in_one_pass(array, flags)
    except OutOfMemoryError:
        count = result = None
    if result is not None:
        return result
    if count is None:
        count = _count(flags) * (array.size // flags.size)
    forget_uses(array)
    forget_uses(flags)
    result = allocate(runtime, dtype, dense((count,)))
    folding.compact(array, flags, result)
    evaluate_one(result)
    return result


def _selected_in_one_pass(array: ndarray, flags: ndarray) -> tuple[int, ndarray | None]:
    """Compact into full-size room. Return the count, and the result if it is cheap to keep."""
    room = allocate(array._runtime, array.dtype, dense((array.size,)))
    count = int(download(folding.compact(array, flags, room)))
    truncate(room, layout := dense((count,)))
    region = materialize(room)
    needed = bytes_for(layout, array.dtype)
    if region.block.size <= costs.MAX_SLACK * needed:
        return count, room
    if needed > max(region.block.size * _COPIED_SHARE, _SMALL_BYTES):
        return count, None
    result = copy_as(room, layout)
    evaluate_one(result)
    return count, result


def _count(mask: ndarray) -> int:
    flags = mask if mask.dtype == BOOL else mask != 0
    return int(download(folding.reduce(ops.ADD, flags, INT64))) if mask.size else 0
