"""Functions that make arrays, and that bring them back to the host."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import FLOAT16, FLOAT32, INT64, HostArray, canonical
from xarrgpu._functions.application import elementwise, positions
from xarrgpu._functions.elementwise import astype, has_order
from xarrgpu._functions.indexing import set_item
from xarrgpu._functions.operands import ArrayLike, as_array, host_array, named_dtype, new_shape, own
from xarrgpu._kernels import operations as ops
from xarrgpu._runtime.device import Device, DeviceLike
from xarrgpu._tensor.deferral import copy_as
from xarrgpu._tensor.grouping import launch_all
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.layout import SCALAR, check_order, copied, dense
from xarrgpu._tensor.tensor import Tensor, allocate
from xarrgpu._tensor.transfer import download, upload

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "arange",
    "array",
    "asarray",
    "ascontiguousarray",
    "asnumpy",
    "copy",
    "empty",
    "empty_like",
    "evaluate",
    "full",
    "full_like",
    "linspace",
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
) -> ndarray:
    """Return `obj` as an array. An array stays on its device unless `device` names another.

    Host data is copied before the call returns. `copy=False` raises if a copy is needed; the
    CPU backend then shares a NumPy array's memory.
    """
    obj = own(obj)
    if isinstance(obj, Tensor):
        array = as_array(obj)
        if device is None or Device(device) is array.device:
            return _converted(array, dtype, order, copy)
        if copy is False:
            raise ValueError(f"moving an array from {array.device} to {device} needs a copy")
        obj = download(array)
    runtime = Device(device)._runtime
    if copy is False:
        return _converted(Tensor._public._from_host_memory(obj, runtime), dtype, order, copy)
    wanted = None if dtype is None else named_dtype(runtime, dtype)
    host = host_array(obj, wanted)
    found = canonical(host.dtype) if wanted is None or host.dtype.kind in "VMm" else wanted
    return upload(runtime, host, wanted or runtime.implicit(found), order)


def _converted(
    array: ndarray, dtype: DTypeLike | None, order: str | None, copy: bool | None
) -> ndarray:
    wanted = array.dtype if dtype is None else named_dtype(array._value[0].runtime, dtype)
    if array._layout is SCALAR and copy is not False:
        return copy_as(array, dense(()), wanted)
    if copy is False and (wanted != array.dtype or not has_order(array, order)):
        raise ValueError(f"converting {array.dtype} to {wanted} in order {order} needs a copy")
    return astype(array, wanted, copy=bool(copy), order=order or "K")


def array(
    obj: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    order: str | None = "K",
    device: DeviceLike = None,
    copy: bool | None = True,
) -> ndarray:
    """Like `asarray`, but a copy by default."""
    return asarray(obj, dtype, order, device=device, copy=copy)


def ascontiguousarray(x: ArrayLike, /, dtype: DTypeLike | None = None) -> ndarray:
    result = asarray(x, dtype, "C")
    return result if result.ndim else result.reshape(1)


def copy(x: ArrayLike, /, order: str = "K") -> ndarray:
    return asarray(x, order=order, copy=True)


def asnumpy(x: ArrayLike, /) -> HostArray:
    """Return the values of `x` in a NumPy array. For a device array, that waits and copies."""
    x = own(x)
    return download(x) if isinstance(x, Tensor) else np.asarray(x)


def evaluate(*arrays: ndarray) -> None:
    """Launch the arrays that are pending, without waiting for the device.

    Neighbours that have the same shape and an input in common share a kernel.
    """
    if len(arrays) == 1 and isinstance(arrays[0], Tensor):
        launch(arrays[0])
        return
    for each in arrays:
        if not isinstance(own(each), Tensor):
            raise TypeError(f"evaluate takes xarrgpu arrays, not {type(each).__name__}")
    launch_all(map(own, arrays))


def empty(
    shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike = None
) -> ndarray:
    runtime = Device(device)._runtime
    layout = dense(new_shape(shape), check_order(order, "CF", "C"))
    return allocate(runtime, named_dtype(runtime, dtype), layout)


def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: DeviceLike = None,
) -> ndarray:
    fill_value = own(fill_value)
    if isinstance(fill_value, Tensor):
        fill_value = asarray(fill_value, device=device)
        device, dtype = fill_value.device, fill_value.dtype if dtype is None else dtype
    elif dtype is None:
        dtype = Device(device)._runtime.implicit(canonical(host_array(fill_value).dtype))
    return _filled(empty(shape, dtype, order, device=device), fill_value)


def _filled(result: ndarray, value: ArrayLike) -> ndarray:
    # Unlike assignment, NumPy's `full` casts whatever is not a Python integer.
    casts = isinstance(value, (float, complex, np.generic))
    set_item(result, Ellipsis, np.asarray(value) if casts else value)
    return result


def zeros(
    shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike = None
) -> ndarray:
    return _filled(empty(shape, dtype, order, device=device), 0)


def ones(
    shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike = None
) -> ndarray:
    return _filled(empty(shape, dtype, order, device=device), 1)


def empty_like(
    x: ArrayLike, /, dtype: DTypeLike | None = None, order: str = "K", *, device: DeviceLike = None
) -> ndarray:
    x = own(x)
    model = as_array(x, None if isinstance(x, Tensor) else Device(device)._runtime)
    runtime = (model.device if device is None else Device(device))._runtime
    wanted = runtime.implicit(model.dtype) if dtype is None else named_dtype(runtime, dtype)
    return allocate(runtime, wanted, copied(model._layout, order))


def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    *,
    device: DeviceLike = None,
) -> ndarray:
    return _filled(empty_like(x, dtype, order, device=device), fill_value)


def zeros_like(
    x: ArrayLike, /, dtype: DTypeLike | None = None, order: str = "K", *, device: DeviceLike = None
) -> ndarray:
    return full_like(x, 0, dtype, order, device=device)


def ones_like(
    x: ArrayLike, /, dtype: DTypeLike | None = None, order: str = "K", *, device: DeviceLike = None
) -> ndarray:
    return full_like(x, 1, dtype, order, device=device)


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> ndarray:
    """Return the values from `start`, `step` apart, up to but not including `stop`."""
    runtime = Device(device)._runtime
    step = 1 if step is None else step
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = bounds = tuple(_on_host(bound) for bound in bounds)
    if dtype is None:
        found = np.result_type(INT64, *(np.asarray(bound).dtype for bound in bounds))
        wanted = runtime.implicit(canonical(found))
    else:
        wanted = named_dtype(runtime, dtype)
    if step == 0:
        raise ZeroDivisionError("arange cannot take a step of zero")
    start, stop, step = (np.asarray(bound).item() for bound in bounds)
    steps = (stop - start) / step
    if not math.isfinite(steps):
        raise ValueError(f"arange cannot count from {start} to {stop} in steps of {step}")
    count = max(math.ceil(steps), int(steps == 0 and (stop - start) * step > 0))
    # NumPy converts the first two values, and steps by their difference.
    with np.errstate(all="ignore"):
        first = np.array([start, start + step][: min(count, 2)], wanted)
        if count <= 2:
            return upload(runtime, first, wanted)
        if wanted.kind == "b":
            raise TypeError(f"a boolean arange has at most 2 elements, not {count}")
        first = first.astype(FLOAT32 if wanted == FLOAT16 else wanted)
        delta = np.diff(first)[0]
    result = astype(positions(runtime, count, first.dtype) * delta + first[0], wanted)
    launch(result)
    if wanted.kind in "fc" and (first[0] + delta != first[1] or np.signbit(first[0].real)):
        result[:2] = first
    return result


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> ndarray:
    """Return `num` evenly spaced values between the scalars `start` and `stop`."""
    runtime, count = Device(device)._runtime, operator.index(num)
    if count < 0:
        raise ValueError(f"Number of samples, {count}, must be non-negative.")
    start, stop = _on_host(start), _on_host(stop)
    precise = canonical(np.result_type(start, stop, 1.0))
    working = runtime.implicit(precise)
    wanted = working if dtype is None else named_dtype(runtime, dtype)
    intervals = max(count - bool(endpoint), 1)
    with np.errstate(all="ignore"):
        span = np.subtract(stop, start, dtype=precise)
        step = span / intervals
    result = positions(runtime, count, working)
    result = result * working.type(step) if step else result / intervals * working.type(span)
    result = result + working.type(start)
    launch(result)
    if endpoint and count > 1:
        result[-1] = stop
    if wanted.kind in "iu":
        result = elementwise(runtime, ops.FLOOR, (result,), (working,), working)
    return astype(result, wanted, copy=False)


def _on_host(bound: ArrayLike) -> Any:
    if np.ndim(bound) != 0:
        raise TypeError(f"expected a scalar, not an array of shape {np.shape(bound)}")
    return asnumpy(bound)[()] if isinstance(bound, (Tensor, np.ndarray)) else bound
