"""Functions that make arrays."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._backends.base import POISON
from xarrgpu._dtypes import MAX_RANK, DType, HostArray, canonical
from xarrgpu._engine.expressions import copy_as, defer
from xarrgpu._engine.known import may_know
from xarrgpu._engine.layout import SCALAR, Layout, check_order, copied, dense, strided
from xarrgpu._engine.memory import allocate_unwritten
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import upload
from xarrgpu._errors import OutOfMemoryError, format_bytes
from xarrgpu._functions.elementwise import astype, has_order
from xarrgpu._functions.host_buffers import writes_to_shared_memory
from xarrgpu._functions.indexing import set_item
from xarrgpu._functions.manipulation import reshape
from xarrgpu._functions.operands import (
    PYTHON_SCALARS,
    ArrayLike,
    as_array,
    converted_scalar,
    holds_arrays,
    host_array,
    inner_array,
    named_dtype,
    new_shape,
    own,
    own_or_computed,
    runtime_of,
)
from xarrgpu._functions.placement import as_piece, assemble, common_dtype, piece_layout, runtime_for
from xarrgpu._functions.scalar_stores import unchecked
from xarrgpu._functions.shapes import is_fortran, with_rank
from xarrgpu._kernels.geometry import dense_strides
from xarrgpu._runtime.device import Device, DeviceLike
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stressing import stressors
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "array",
    "asarray",
    "ascontiguousarray",
    "copy",
    "empty",
    "empty_like",
    "empty_pinned",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


def asarray(
    obj: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
    blocking: bool = True,
) -> ndarray:
    """Return `obj` as an array. An array stays on its device unless `device` names another.

    Host data may be changed once the call returns; with `blocking=False`, once the stream has been
    synchronised. `copy=False` raises if a copy is needed; the CPU backend then shares the memory
    of a NumPy array or a buffer. The upload of a writeable memory map or of shared memory is
    read-only, since no write would reach that, unless `copy=True` or `device` is given.
    """
    if type(obj) is np.ndarray and dtype is None and copy is not False:
        return _uploaded(obj, obj, Device(device)._runtime, None, order, device, copy, blocking)
    obj = own_or_computed(obj)
    if copy is not False and holds_arrays(obj):
        obj, copy = assemble(obj, dtype), None
    if isinstance(obj, Tensor):
        array = as_array(obj)
        if device is None or Device(device) is array.device:
            return _converted(array, dtype, order, copy)
        if copy is False:
            raise ValueError(f"moving an array from {array.device} to {device} needs a copy")
        runtime = Device(device)._runtime
        wanted = runtime.implicit(array.dtype) if dtype is None else named_dtype(runtime, dtype)
        return astype(array, wanted, order or "K", device=device)
    runtime = Device(device)._runtime
    if isinstance(obj, np.matrix):
        obj = np.asarray(obj)
    if isinstance(obj, np.ndarray) and dtype is not None and not obj.dtype.isnative:
        # It describes the host's bytes.
        dtype = canonical(dtype) if np.dtype(dtype) == obj.dtype else dtype
    if copy is False:
        if not isinstance(obj, (np.ndarray, np.generic, list, tuple, *PYTHON_SCALARS)):
            obj = np.asarray(obj, copy=False)
        return _converted(Tensor._public._from_host_memory(obj, runtime), dtype, order, copy)
    named = None if dtype is None else named_dtype(runtime, dtype)
    host = inner_array(obj, named)
    if isinstance(host, Tensor):
        return asarray(host, dtype, order, device=device, copy=copy)
    return _uploaded(obj, host, runtime, named, order, device, copy, blocking)


def _uploaded(
    obj: ArrayLike,
    host: HostArray,
    runtime: Runtime,
    named: DType | None,
    order: str | None,
    device: DeviceLike,
    copy: bool | None,
    blocking: bool,
) -> ndarray:
    found = canonical(host.dtype) if named is None or host.dtype.kind in "VMm" else named
    result = upload(runtime, host, named or runtime.implicit(found), order, blocking)
    if copy is None and device is None and _would_write_through(obj, host, found, order):
        result.flags.writeable = False
    return result


def _would_write_through(obj: ArrayLike, host: HostArray, dtype: DType, order: str | None) -> bool:
    """Tell whether a write to NumPy's `asarray` would reach a file or another process."""
    if not writes_to_shared_memory(obj) or dtype != host.dtype.newbyteorder("="):
        return False
    order = check_order(order, "CFAK", "K")
    return order in "AK" or (host.flags.c_contiguous if order == "C" else host.flags.f_contiguous)


def _converted(
    array: ndarray, dtype: DTypeLike | None, order: str | None, copy: bool | None
) -> ndarray:
    wanted = array.dtype if dtype is None else named_dtype(array._runtime, dtype)
    if array._layout is SCALAR and copy is not False:
        return copy_as(array, dense(()), wanted)
    if copy is False and (wanted != array.dtype or not has_order(array, order)):
        raise ValueError(f"converting {array.dtype} to {wanted} in order {order} needs a copy")
    return astype(array, wanted, copy=bool(copy), order=order or "K")


def array(
    object: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: DeviceLike = None,
) -> ndarray:
    """Like `asarray`, but a copy by default, with leading axes added to make at least `ndmin`."""
    if subok and isinstance(object, np.matrix):
        raise TypeError("np.matrix cannot be kept, and its * differs: use asarray(m) and @")
    result = asarray(object, dtype, order, device=device, copy=copy)
    return reshape(result, with_rank(result.shape, ndmin)) if ndmin > result.ndim else result


def ascontiguousarray(a: ArrayLike, dtype: DTypeLike | None = None) -> ndarray:
    return array(a, dtype, copy=None, order="C", ndmin=1)


def copy(x: ArrayLike, /, order: str | None = "K", subok: bool = False) -> ndarray:
    return array(x, order=order, subok=subok)


def empty(
    shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike = None
) -> ndarray:
    runtime = Device(device)._runtime
    layout = _new_layout(shape, order)
    return allocate_unwritten(runtime, named_dtype(runtime, dtype), layout)


def _new_layout(shape: Any, order: str) -> Layout:
    if type(shape) is int and shape >= 0 and order == "C":
        return dense((shape,))
    extents = shape if type(shape) is tuple else (shape,)
    is_plain = {*map(type, extents)} == {int} and min(extents) >= 0 and len(extents) <= MAX_RANK
    if is_plain and order == "C":
        return dense(extents)
    return dense(new_shape(shape), check_order(order, "CF", "C"))


def empty_pinned(
    shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike = None
) -> HostArray:
    """Return an unwritten NumPy array in page-locked memory, which the device copies directly."""
    runtime, extents, kind = Device(device)._runtime, new_shape(shape), canonical(dtype)
    fortran = check_order(order, "CF", "C") == "F"
    nbytes = math.prod(extents) * kind.itemsize
    try:
        if nbytes > sys.maxsize:
            raise MemoryError
        buffer = runtime.driver.pinned_buffer(max(nbytes, 1))
    except synchronous(MemoryError):
        message = f"{runtime.device} cannot page-lock {format_bytes(nbytes)} of host memory"
        raise OutOfMemoryError(f"{message}: use a plain NumPy array", nbytes) from None
    if stressors:
        buffer.fill(POISON)
    return np.ndarray(extents, kind, buffer, order="F" if fortran else "C")


def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: DeviceLike = None,
) -> ndarray:
    fill_value = own(fill_value)
    if isinstance(fill_value, Tensor) or holds_arrays(fill_value):
        fill_value = asarray(fill_value, device=device)
        device, dtype = fill_value.device, fill_value.dtype if dtype is None else dtype
    elif dtype is None:
        dtype = Device(device)._runtime.implicit(canonical(host_array(fill_value).dtype))
    return _filled(empty(shape, dtype, order, device=device), fill_value)


def _filled(result: ndarray, value: ArrayLike) -> ndarray:
    form = result._form
    if result._layout.size and (
        type(value) is int or (type(value) is float and form.dtype.kind == "f")
    ):
        set_item(result, Ellipsis, value)
        return result
    # Unlike assignment, NumPy's `full` casts whatever is not a Python integer.
    casts = isinstance(value, (float, complex))
    set_item(result, Ellipsis, np.asarray(value) if casts else unchecked(value))
    return result


def _uniform(
    number: int, shape: Any, dtype: DTypeLike | None, order: str, device: DeviceLike
) -> ndarray:
    runtime = Device(device)._runtime
    layout = _new_layout(shape, order)
    wanted = named_dtype(runtime, dtype)
    if may_know(runtime, layout.size * wanted.itemsize):
        return defer(converted_scalar(runtime, number, wanted), layout)
    return _filled(allocate_unwritten(runtime, wanted, layout), number)


def zeros(
    shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike = None
) -> ndarray:
    return _uniform(0, shape, dtype, order, device)


def ones(
    shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike = None
) -> ndarray:
    return _uniform(1, shape, dtype, order, device)


def empty_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: DeviceLike = None,
) -> ndarray:
    """Return an unwritten array with the shape, type, order and device of `x`, or those given."""
    if type(x) is Tensor._public and dtype is None and shape is None and device is None:
        form = as_array(x)._form
        return allocate_unwritten(form.runtime, form.dtype, copied(x._layout, order))
    model = as_piece(x)
    runtime = runtime_for(device, model)
    wanted = common_dtype(model, runtime=runtime) if dtype is None else named_dtype(runtime, dtype)
    layout = piece_layout(model)
    if shape is None:
        return allocate_unwritten(runtime, wanted, copied(layout, order))
    extents = new_shape(shape)
    axes = _axes_like(layout, len(extents), check_order(order, "CFAK", "K"))
    return allocate_unwritten(runtime, wanted, strided(extents, dense_strides(extents, axes)))


def _axes_like(model: Layout, ndim: int, order: str) -> Sequence[int]:
    """Return `ndim` axes from outermost to innermost, in `order` as it applies to `model`."""
    keeps = order == "K" and ndim == len(model.shape)
    if order == "F" or ((keeps or order == "A") and is_fortran(model)):
        return range(ndim)[::-1]
    return model.axes if keeps and not model.is_c_contiguous else range(ndim)


def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: DeviceLike = None,
) -> ndarray:
    if device is None and isinstance(own(fill_value), Tensor):
        device = runtime_of((own(x), own(fill_value))).device
    return _filled(empty_like(x, dtype, order, subok, shape, device=device), fill_value)


def zeros_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: DeviceLike = None,
) -> ndarray:
    return _filled(empty_like(x, dtype, order, subok, shape, device=device), 0)


def ones_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: DeviceLike = None,
) -> ndarray:
    return _filled(empty_like(x, dtype, order, subok, shape, device=device), 1)
