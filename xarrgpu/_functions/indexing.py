"""Reading and assigning through `[]`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import DType, HostArray
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import Operand, copy_as
from xarrgpu._engine.form import Term
from xarrgpu._engine.layout import SCALAR, broadcasts_to, copied, dense
from xarrgpu._engine.subscripts import getter, setter
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import upload
from xarrgpu._engine.uncounted import Uncounted, count, count_each
from xarrgpu._engine.views import indexed
from xarrgpu._engine.writing import assign, assign_where, check_writable
from xarrgpu._functions.application import warn_if_imaginary_is_lost
from xarrgpu._functions.compaction import masked
from xarrgpu._functions.gathering import addressed_by, read_uncounted, write_uncounted
from xarrgpu._functions.manipulation import reshape, view
from xarrgpu._functions.masks import read_masked, write_masked
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    bare,
    converted_scalar,
    holds_arrays,
    host_array,
    own,
    runtime_of,
    scalar_term,
)
from xarrgpu._functions.placement import assemble
from xarrgpu._functions.scalar_stores import may_not_fit, store_checked, unchecked
from xarrgpu._functions.subscripts import Subscript, parsed
from xarrgpu._kernels.geometry import Shape

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def _get_item(array: ndarray, key: Any) -> ndarray:
    given = key if isinstance(key, tuple) else (key,)
    if Uncounted.kind in map(type, given):
        if (chosen := read_uncounted(array, given)) is not None:
            return chosen
        count_each(given)
    if (chosen := read_masked(array, given)) is not None:
        return chosen
    if (addressed := addressed_by(array, given)) is not None:
        return addressed.read("indexing")
    items, has_arrays = parsed(given)
    if has_arrays:
        addressed = addressed_by(array, items)
        return _chosen(Subscript(array, items)) if addressed is None else addressed.read("indexing")
    result = _basic_view(array, items)
    if result.ndim == 0 and Ellipsis not in items:
        return copy_as(result, SCALAR)
    if result._layout is SCALAR:
        return copy_as(result, dense(()))
    # A 0-d array is an integer too, but one that gives a copy.
    if items is not given and any(_is_array(item) for item in given):
        return copy_as(result, copied(result._layout, "K"))
    return result


def _is_array(item: Any) -> bool:
    return item._layout is not SCALAR if isinstance(item, Tensor) else isinstance(item, np.ndarray)


def _chosen(subscript: Subscript) -> ndarray:
    index, axis, _ = subscript.choosers[0]
    if not subscript.is_one_mask or axis or not index.ndim:
        return subscript.selection("indexing").read()
    return masked(subscript.view, as_array(index, subscript.view._runtime))


def _set_item(array: ndarray, key: Any, value: ArrayLike) -> None:
    check_writable(array)
    if key is Ellipsis:
        _assign_view(array, value)
        return
    given = key if isinstance(key, tuple) else (key,)
    if Uncounted.kind in map(type, given):
        if write_uncounted(array, given, value):
            return
        count_each(given)
    if write_masked(array, given, value):
        return
    if type(value) is Uncounted.kind:
        count(value)
    if _assign_indexed(array, given, value):
        return
    items, has_arrays = parsed(given)
    if has_arrays:
        if not _assign_indexed(array, items, value):
            with one_call(array._runtime):
                _assign_chosen(Subscript(array, items), value, is_alone=len(items) == 1)
        return
    target = _basic_view(array, items)
    if (
        not target.shape
        and type(value) not in (int, float)
        and Ellipsis not in items
        and np.ndim(value)
    ):
        raise ValueError(f"setting an array element with a sequence of shape {np.shape(value)}")
    _assign_view(target, value)


get_item, set_item = getter(_get_item), setter(_set_item)


def _basic_view(array: ndarray, items: Sequence[Any]) -> ndarray:
    layout, offset = indexed(array._layout, items)
    return view(array, layout, offset * array.dtype.itemsize)


def _assign_indexed(array: ndarray, items: Sequence[Any], value: ArrayLike) -> bool:
    if (addressed := addressed_by(array, items)) is None:
        return False
    source = addressed.as_it_is(value)
    if source is None:
        source = _fitted(array, _converted(array, unchecked(value)), addressed.shape)
    with one_call(array._form.runtime):
        addressed.write(source)
    return True


def _assign_chosen(subscript: Subscript, value: ArrayLike, is_alone: bool) -> None:
    target, source = subscript.view, _converted(subscript.view, unchecked(value))
    given = () if isinstance(source, tuple) else source.shape
    if subscript.is_one_mask:
        mask, axis, _ = subscript.choosers[0]
        trailing = target.ndim - axis - max(mask.ndim, 1)
        if is_alone and len(given) > 1 and target.shape == mask.shape:
            raise TypeError(f"a masked assignment takes at most one axis of values, not {given}")
        if math.prod(given[: max(len(given) - trailing, 0)]) == 1:
            _assign_where(target, mask, trailing, source)
            return
    selection = subscript.selection("an indexed assignment")
    selection.write(_fitted(target, source, selection.shape))


def _assign_where(target: ndarray, index: Any, trailing: int, source: Any) -> None:
    """Give every selected place the same values, in one kernel and without counting them."""
    values = _fitted(target, source, target.shape[target.ndim - trailing :])
    mask = as_array(index, target._runtime)
    if trailing and mask.ndim:
        mask = reshape(mask, mask.shape + (1,) * trailing)
    assign_where(target, mask, values)


def _assign_view(target: ndarray, value: ArrayLike) -> None:
    if may_not_fit(value, target.dtype):
        store_checked(target, value)
    else:
        assign(target, _fitted(target, _converted(target, value), target.shape))


def _converted(target: ndarray, value: ArrayLike) -> ndarray | Term | HostArray:
    if type(value) in (int, float):
        return converted_scalar(target._runtime, value, target.dtype)
    value = own(value)
    runtime_of((target, value))
    if not (isinstance(value, Tensor) or holds_arrays(value)):
        return _on_host(value, target.dtype)
    source = as_array(value) if isinstance(value, Tensor) else assemble(value, target.dtype)
    warn_if_imaginary_is_lost(source.dtype, target.dtype)
    return source


def _on_host(value: ArrayLike, dtype: DType) -> HostArray:
    with np.errstate(all="ignore"):
        if isinstance(value, np.generic):
            # Assignment checks a scalar's range, where a cast would not.
            element = np.empty(1, dtype)
            element[0] = value
            return element.reshape(())
        return host_array(bare(value), dtype).astype(dtype, copy=False)


def _fitted(target: ndarray, source: Any, shape: Shape) -> Operand:
    """Drop the leading axes of length one that `shape` has no room for, and go to the device."""
    if type(source) is tuple:
        return source
    fitted = given = source.shape
    while len(fitted) > len(shape) and fitted[0] == 1:
        fitted = fitted[1:]
    if not broadcasts_to(fitted, shape):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    if isinstance(source, Tensor):
        return source if fitted == given else reshape(source, fitted)
    runtime, host = target._runtime, source.reshape(fitted)
    return scalar_term(runtime, host) if host.size == 1 else upload(runtime, host, target.dtype)
