"""Functions that rearrange an array. All give writable views where NumPy does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xarrgpu._dtypes import DType, real_part
from xarrgpu._functions.application import constant
from xarrgpu._functions.operands import ArrayLike, as_array, as_shape, new_shape
from xarrgpu._tensor import views
from xarrgpu._tensor.deferral import copy_as
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.layout import (
    SCALAR,
    Layout,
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
    "broadcast_to",
    "expand_dims",
    "imag",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "real",
    "reshape",
    "squeeze",
    "swapaxes",
    "transpose",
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


def moveaxis(x: ArrayLike, source: Any, destination: Any, /) -> ndarray:
    array = as_array(x)
    sources = normalize_axis_tuple(source, array.ndim, "source")
    places = normalize_axis_tuple(destination, array.ndim, "destination")
    if len(sources) != len(places):
        raise ValueError(f"source {source} and destination {destination} differ in length")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(array.ndim) if axis not in sources)
    return transpose(array, [moved[k] if k in moved else next(others) for k in range(array.ndim)])


def squeeze(x: ArrayLike, /, axis: Any = None) -> ndarray:
    """Remove the given axes of length one, or all of them."""
    array = as_array(x)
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


def broadcast_to(x: ArrayLike, /, shape: Any) -> ndarray:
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
