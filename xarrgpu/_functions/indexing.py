"""Reading and assigning through `[]`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import BOOL, DType
from xarrgpu._functions.compaction import leading_mask, masked
from xarrgpu._functions.elementwise import warn_if_imaginary_is_lost
from xarrgpu._functions.manipulation import reshape, view
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    converted_scalar,
    host_array,
    own,
    runtime_of,
    scalar_value,
)
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Shape
from xarrgpu._tensor.deferral import Operand, combine, copy_as, one_call
from xarrgpu._tensor.layout import SCALAR, broadcasts_to, result_layout
from xarrgpu._tensor.tensor import Tensor
from xarrgpu._tensor.transfer import upload
from xarrgpu._tensor.views import indexed
from xarrgpu._tensor.writing import assign, check_writable

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_BASIC = (int, slice, type(None), type(Ellipsis))


def get_item(array: ndarray, key: Any) -> ndarray:
    items = key if isinstance(key, tuple) else (key,)
    if (mask := _mask_in(array, items)) is not None:
        return masked(array, mask)
    result = _basic_view(array, items)
    if result.ndim == 0 and not any(item is Ellipsis for item in items):
        return copy_as(result, SCALAR)
    return result


def set_item(array: ndarray, key: Any, value: ArrayLike) -> None:
    check_writable(array)
    if key is Ellipsis:
        assign(array, _source(array, value, array.shape))
        return
    items = key if isinstance(key, tuple) else (key,)
    if (mask := _mask_in(array, items)) is not None:
        _assign_masked(array, mask, value)
        return
    # Taking a view would launch a pending array, only to overwrite it.
    whole = type(key) is slice and key == slice(None) and array.ndim > 0
    target = array if whole else _basic_view(array, items)
    assign(target, _source(target, value, target.shape))


def _basic_view(array: ndarray, items: tuple[Any, ...]) -> ndarray:
    layout, offset = indexed(array._layout, items)
    return view(array, layout, offset * array.dtype.itemsize)


def _mask_in(array: ndarray, items: tuple[Any, ...]) -> ndarray | None:
    """Return the key's boolean mask, or None if the key is basic."""
    for item in items:
        if type(item) in _BASIC:
            continue
        item = own(item)
        if not isinstance(item, (Tensor, np.ndarray, list, tuple, range, bool, np.bool_)):
            continue
        index: Any = item if isinstance(item, Tensor) else host_array(item)
        if index.dtype == BOOL and len(items) == 1:
            return as_array(index, array._value[0].runtime)
        if index.dtype.kind not in "biu" and index.size:
            raise IndexError(
                f"arrays used as indices must be integer or boolean, not {index.dtype}"
            )
        if index.ndim or index.dtype == BOOL:
            raise NotImplementedError(
                "an index must be made of integers, slices, None and ..., or be one boolean "
                f"mask; an array of {index.dtype} with shape {index.shape} is not supported here"
            )
    return None


def _source(target: ndarray, value: ArrayLike, shape: Shape) -> Operand:
    """Convert what is assigned to `shape` elements of `target`, by NumPy's rules."""
    if type(value) in (int, float):
        return converted_scalar(target._value[0].runtime, value, target.dtype)
    value = own(value)
    runtime, dtype = runtime_of((target, value)), target.dtype
    if isinstance(value, Tensor):
        source = as_array(value)
        warn_if_imaginary_is_lost(source.dtype, dtype)
        fitted = _fitted(source.shape, shape)
        return source if fitted == source.shape else reshape(source, fitted)
    host = _on_host(value, dtype)
    host = host.reshape(_fitted(host.shape, shape))
    return scalar_value(runtime, host) if host.size == 1 else upload(runtime, host, dtype)


def _on_host(value: ArrayLike, dtype: DType) -> Any:
    with np.errstate(all="ignore"):
        if isinstance(value, np.generic):
            # Assignment checks a scalar's range, where a cast would not.
            element = np.empty(1, dtype)
            element[0] = value
            return element
        return host_array(value, dtype).astype(dtype, copy=False)


def _fitted(given: Shape, shape: Shape) -> Shape:
    """Drop the leading axes of length one that `shape` has no room for."""
    fitted = given
    while len(fitted) > len(shape) and fitted[0] == 1:
        fitted = fitted[1:]
    if not broadcasts_to(fitted, shape):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    return fitted


def _assign_masked(array: ndarray, mask: ndarray, value: ArrayLike) -> None:
    flags, row = leading_mask(array, mask), (1, *array.shape[mask.ndim :])
    given = np.shape(value)
    if len(given) >= len(row) and given[-len(row)] != 1:
        raise NotImplementedError(
            f"a masked assignment takes one value for all selected places, not shape {given}"
        )
    source = _source(array, value, row[1:])
    dtype, layout = array.dtype, result_layout(array._layout)
    with one_call(array._value[0].runtime):
        assign(
            array, combine(ops.WHERE, (flags, source, array), (BOOL, dtype, dtype), dtype, layout)
        )
