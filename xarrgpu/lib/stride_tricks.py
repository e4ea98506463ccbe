"""Views with strides of the caller's choosing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import normalize_axis_tuple

from xarrgpu._engine.layout import Layout, dense, strided
from xarrgpu._engine.memory import distance, is_shared, materialize
from xarrgpu._functions.manipulation import view
from xarrgpu._functions.operands import ArrayLike, as_array, as_shape, new_shape

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["as_strided", "sliding_window_view"]


def as_strided(
    x: ArrayLike,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
) -> ndarray:
    """Return a view with `strides` in bytes, which must stay within the memory that `x` is part of.

    It is read-only if its elements may overlap, since writes to them would race.
    """
    array = as_array(x)
    extents, itemsize = array.shape if shape is None else new_shape(shape), array.itemsize
    if strides is not None:
        steps = as_shape(strides)
    elif array._layout.is_c_contiguous:
        steps = tuple([itemsize * stride for stride in dense(extents).strides])
    else:
        steps = array.strides
    if len(steps) != len(extents):
        raise ValueError(f"strides {steps} and shape {extents} differ in length")
    if any(step % itemsize for step in steps):
        raise ValueError(f"strides {steps} must be multiples of the item size, {itemsize}")
    # A stride that is never taken could be too large for a kernel's argument.
    is_used = [extent > 1 and all(extents) for extent in extents]
    layout = strided(
        extents, tuple([step // itemsize * used for step, used in zip(steps, is_used, strict=True)])
    )
    low, high = _owned_bounds(array)
    if layout.size and not low <= layout.low * itemsize < layout.high * itemsize <= high:
        raise ValueError(
            f"a view of shape {extents} with strides {steps} reaches outside the {high - low} "
            "bytes that the array is part of"
        )
    return view(array, layout, writable=bool(writeable) and not _may_overlap(layout))


def _owned_bounds(array: ndarray) -> tuple[int, int]:
    """Count in bytes from the array's first element."""
    owner = array if array.base is None else array.base
    if (start := distance(array, owner)) is not None and not is_shared(owner):
        # The block may be longer, and hold what an earlier array left there.
        layout = owner._layout
        return start + layout.low * owner.itemsize, start + layout.high * owner.itemsize
    first, region = materialize(array).address, materialize(owner)
    low, high = region.block.address, region.block.address + region.block.size
    if region is region.allocation:
        low, high = region.bounds(owner.itemsize)
    return low - first, high - first


def _may_overlap(layout: Layout) -> bool:
    """Tell whether some axis steps less far than those inside it reach."""
    reach = 1
    for axis in reversed(layout.axes):
        extent, step = layout.shape[axis], abs(layout.strides[axis])
        if extent > 1 and step < reach:
            return layout.size > 0
        reach += step * (extent - 1)
    return False


def sliding_window_view(
    x: ArrayLike,
    window_shape: Any,
    axis: Any = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> ndarray:
    """Return a view of every window of `window_shape`, whose axes come last."""
    array, window = as_array(x), new_shape(window_shape)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim, None, True)
    if len(window) != len(axes):
        raise ValueError(f"window_shape {window} must have an extent for each of {len(axes)} axes")
    counts, strides = list(array.shape), array._layout.strides
    for along, extent in zip(axes, window, strict=True):
        if extent > counts[along]:
            raise ValueError(f"window_shape {window} cannot be larger than shape {array.shape}")
        counts[along] -= extent - 1
    layout = strided(as_shape((*counts, *window)), (*strides, *[strides[along] for along in axes]))
    if writeable and _may_overlap(layout):
        raise ValueError("overlapping windows cannot be writeable: writes to them would race")
    return view(array, layout, writable=bool(writeable))
