"""Functions that rearrange an array. All give writable views where NumPy does."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from xarrgpu._dtypes import DType, real_part
from xarrgpu._functions.application import constant
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    as_shape,
    named_dtype,
    new_shape,
    own,
    runtime_of,
)
from xarrgpu._kernels.geometry import Shape
from xarrgpu._tensor import views
from xarrgpu._tensor.deferral import copy_as
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.layout import (
    SCALAR,
    Layout,
    broadcast_shape,
    broadcasts_to,
    check_order,
    dense,
    result_layout,
    strided,
)
from xarrgpu._tensor.region import View
from xarrgpu._tensor.tensor import wrap

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "imag",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "real",
    "reshape",
    "rollaxis",
    "rot90",
    "squeeze",
    "swapaxes",
    "transpose",
    "unstack",
]


def view(
    array: ndarray,
    layout: Layout,
    shift: int = 0,
    dtype: DType | None = None,
    writable: bool = True,
) -> ndarray:
    """Return an array on the memory of `array`, from `shift` bytes after its first element."""
    if array._layout is SCALAR:
        # A NumPy scalar cannot be changed through a view.
        array = copy_as(array, dense(()))
    region = View(launch(array), layout, shift, writable)
    result = wrap(array._value[0].runtime, dtype or array.dtype, region)
    result._base = getattr(array, "_base", array)
    return result


def as_arrays(*given: ArrayLike) -> list[ndarray]:
    """Return every operand as an array on their common device."""
    operands = [own(operand) for operand in given]
    runtime = runtime_of(operands)
    return [as_array(operand, runtime) for operand in operands]


def section(array: ndarray, axis: int, start: Any, stop: Any = None, step: Any = None) -> ndarray:
    """Return the view of a slice along `axis`, which must not be negative."""
    chosen = range(array._layout.shape[axis])[start:stop:step]
    layout, offset = _section_layout(array._layout, axis, chosen)
    return view(array, layout, offset * array.dtype.itemsize)


@lru_cache(4096)
def _section_layout(layout: Layout, axis: int, chosen: range) -> tuple[Layout, int]:
    key = slice(chosen.start, None if chosen.stop < 0 else chosen.stop, chosen.step)
    return views.indexed(layout, (*[slice(None)] * axis, key if chosen else slice(0)))


def reinterpret(x: ArrayLike, dtype: DTypeLike) -> ndarray:
    """Return a view of the same bytes as another type, as NumPy's `x.view(dtype)` does."""
    array = as_array(x)
    wanted, layout = named_dtype(array._value[0].runtime, dtype), array._layout
    if not np.dtype(dtype).isnative:
        raise TypeError(
            f"an array cannot be viewed as {np.dtype(dtype)}: its byte order is foreign"
        )
    old, new = array.dtype.itemsize, wanted.itemsize
    if old != new:
        layout = _with_itemsize(layout, old, new)
    if new > old and layout.size and launch(array).address % new:
        raise ValueError(f"a view as {wanted} must start at a multiple of {new} bytes: copy first")
    if layout is SCALAR:
        return copy_as(view(array, dense(()), 0, wanted), SCALAR)
    return view(array, layout, 0, wanted)


def _with_itemsize(layout: Layout, old: int, new: int) -> Layout:
    if not layout.shape:
        raise ValueError(f"a 0-d array cannot change its item size from {old} to {new} bytes")
    *outer, last = layout.shape
    if layout.size and last != 1 and layout.strides[-1] != 1:
        raise ValueError("to change the item size, the last axis must be contiguous")
    if last * old % new:
        raise ValueError(f"the last axis has {last * old} bytes, which is no multiple of {new}")
    steps = zip(outer, layout.strides, strict=False)
    if layout.size and any(extent > 1 and stride * old % new for extent, stride in steps):
        raise ValueError(f"a view's strides must be multiples of its {new} bytes: copy first")
    strides = [stride * old // new for stride in layout.strides[:-1]]
    return strided((*outer, last * old // new), (*strides, 1))


def reshape(
    x: ArrayLike, /, shape: Any, order: str | None = "C", *, copy: bool | None = None
) -> ndarray:
    """Give the elements a new shape. `copy=False` raises if that needs a copy."""
    array = as_array(x)
    extents = views.completed_shape(array.size, as_shape(shape))
    order = check_order(order, "CFA", "C")
    source = array._layout
    if order == "F" or (order == "A" and source.is_f_contiguous and not source.is_c_contiguous):
        return transpose(reshape(transpose(array), extents[::-1], copy=copy))
    layout = None if copy else views.reshaped(source, extents)
    if layout is not None:
        return view(array, layout)
    if copy is False:
        raise ValueError(f"reshaping this view of shape {array.shape} to {extents} needs a copy")
    return view(copy_as(array, dense(array.shape)), dense(extents))


def ravel(x: ArrayLike, /, order: str | None = "C") -> ndarray:
    """Return the elements along one contiguous axis, copying only if they are not already."""
    array = as_array(x)
    layout, order = array._layout, check_order(order, "CFAK", "C")
    if order == "K":
        array = transpose(array, result_layout(layout).axes)
    elif order == "F" or (order == "A" and layout.is_f_contiguous):
        array = transpose(array)
    return reshape(array, -1 if array.size else 0, copy=not array._layout.is_c_contiguous)


def transpose(x: ArrayLike, /, axes: Sequence[int] | None = None) -> ndarray:
    """Reorder the axes; by default, reverse them."""
    array = as_array(x)
    order = range(array.ndim)[::-1] if axes is None else as_shape(axes)
    if len(order) != array.ndim:
        raise ValueError(f"axes {tuple(order)} don't match an array of shape {array.shape}")
    return view(array, views.transposed(array._layout, normalize_axis_tuple(order, array.ndim)))


permute_dims = transpose


def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> ndarray:
    array = as_array(x)
    first, second = (normalize_axis_index(axis, array.ndim) for axis in (axis1, axis2))
    axes = list(range(array.ndim))
    axes[first], axes[second] = second, first
    return transpose(array, axes)


def matrix_transpose(x: ArrayLike, /) -> ndarray:
    array = as_array(x)
    if array.ndim < 2:
        raise ValueError(f"a matrix transpose needs two axes or more, not shape {array.shape}")
    return swapaxes(array, -1, -2)


def moveaxis(x: ArrayLike, /, source: Any, destination: Any) -> ndarray:
    array = as_array(x)
    sources = normalize_axis_tuple(source, array.ndim, "source")
    places = normalize_axis_tuple(destination, array.ndim, "destination")
    if len(sources) != len(places):
        raise ValueError(f"source {source} and destination {destination} differ in length")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(array.ndim) if axis not in sources)
    return transpose(array, [moved[k] if k in moved else next(others) for k in range(array.ndim)])


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> ndarray:
    """Move `axis` to lie just before the one that is now at `start`."""
    array = as_array(a)
    axis = normalize_axis_index(axis, array.ndim)
    if not -array.ndim <= start <= array.ndim:
        raise np.exceptions.AxisError(start, array.ndim, "start")
    place = start + array.ndim if start < 0 else start
    return moveaxis(array, axis, place - (axis < place))


def flip(x: ArrayLike, /, axis: Any = None) -> ndarray:
    """Reverse the order along the given axes, or along all."""
    array = as_array(x)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    return array[tuple([slice(None, None, -1 if k in axes else 1) for k in range(array.ndim)])]


def flipud(m: ArrayLike) -> ndarray:
    return flip(m, 0)


def fliplr(m: ArrayLike) -> ndarray:
    return flip(m, 1)


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> ndarray:
    """Turn by `k` right angles, from the first of `axes` towards the second."""
    array = as_array(m)
    if len(axes) != 2:
        raise ValueError(f"a rotation needs two axes, not {axes}")
    first, second = normalize_axis_tuple(axes, array.ndim)
    turns = k % 4
    flipped = flip(array, [(), second, (first, second), first][int(turns)])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[ndarray, ...]:
    """Return the views at each position along `axis`."""
    return tuple(moveaxis(x, operator.index(axis), 0))


def squeeze(x: ArrayLike, /, axis: Any = None) -> ndarray:
    """Remove the given axes of length one, or all of them."""
    array = as_array(x)
    if not array.ndim and axis in (0, -1):
        axis = None
    single = [k for k, extent in enumerate(array.shape) if extent == 1]
    removed = single if axis is None else normalize_axis_tuple(axis, array.ndim)
    if not set(removed) <= set(single):
        raise ValueError(f"cannot squeeze axis {axis} of shape {array.shape}: its size is not one")
    kept = [k for k in range(array.ndim) if k not in removed]
    return view(array, views.transposed(array._layout, kept))


def expand_dims(x: ArrayLike, /, axis: Any = 0) -> ndarray:
    array = as_array(x)
    ndim = array.ndim + len(as_shape(axis))
    added, extents = normalize_axis_tuple(axis, ndim), iter(array.shape)
    return reshape(array, [1 if k in added else next(extents) for k in range(ndim)])


def axes_at_least(ndim: int, given: int) -> range:
    """Return where an array's `given` axes lie once `atleast_{ndim}d` has added to them."""
    first = max(min(ndim, 2) - given, 0)
    return range(first, first + given)


def _at_least(ndim: int, given: Sequence[ArrayLike]) -> Any:
    results = as_arrays(*given)
    for n, array in enumerate(results):
        if array.ndim < ndim:
            kept = axes_at_least(ndim, array.ndim)
            results[n] = array[tuple([slice(None) if k in kept else None for k in range(ndim)])]
    return results[0] if len(results) == 1 else tuple(results)


def atleast_1d(*arys: ArrayLike) -> Any:
    return _at_least(1, arys)


def atleast_2d(*arys: ArrayLike) -> Any:
    return _at_least(2, arys)


def atleast_3d(*arys: ArrayLike) -> Any:
    return _at_least(3, arys)


def broadcast_shapes(*shapes: Any) -> Shape:
    return broadcast_shape(*map(new_shape, shapes))


def broadcast_arrays(*arrays: ArrayLike, subok: bool = False) -> tuple[ndarray, ...]:
    """Give the arrays one shape. Those that had another become read-only views."""
    operands = as_arrays(*arrays)
    shape = broadcast_shape(*[array.shape for array in operands])
    return tuple(
        [
            array
            if array.shape == shape and array._layout is not SCALAR
            else broadcast_to(array, shape)
            for array in operands
        ]
    )


def broadcast_to(x: ArrayLike, /, shape: Any, subok: bool = False) -> ndarray:
    """Return a read-only view that repeats `x` to fill `shape`."""
    array, extents = as_array(x), new_shape(shape)
    if not broadcasts_to(array.shape, extents):
        raise ValueError(f"an array of shape {array.shape} cannot be broadcast to {extents}")
    return view(array, strided(extents, array._layout.strides_in(extents)), writable=False)


def real(x: ArrayLike, /) -> ndarray:
    array = as_array(x)
    return _complex_part(array, 0) if array.dtype.kind == "c" else array


def imag(x: ArrayLike, /) -> ndarray:
    array = as_array(x)
    if array.dtype.kind == "c":
        return _complex_part(array, 1)
    zero = constant(array._value[0].runtime, 0, array.dtype)
    return zero if array._layout is SCALAR else broadcast_to(zero, array.shape)


def _complex_part(array: ndarray, position: int) -> ndarray:
    part, layout = real_part(array.dtype), array._layout
    halves = strided(layout.shape, tuple([2 * stride for stride in layout.strides]))
    result = view(array, halves, position * part.itemsize, part)
    return copy_as(result, SCALAR) if layout is SCALAR else result
