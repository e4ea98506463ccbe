"""NumPy's other ways to get an array: with requirements, and from functions and host data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import UINT8, DType, is_supported
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions import reductions
from xarrgpu._functions.byte_order import as_swapped
from xarrgpu._functions.creation import array, asarray
from xarrgpu._functions.elementwise import isfinite
from xarrgpu._functions.grids import indices
from xarrgpu._functions.host_buffers import owner_of
from xarrgpu._functions.operands import ArrayLike, holds_arrays, named_dtype
from xarrgpu._runtime.device import Device, DeviceLike

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "asanyarray",
    "asarray_chkfinite",
    "asfortranarray",
    "frombuffer",
    "fromfunction",
    "fromiter",
    "require",
]

_REQUIREMENTS = {
    "C_CONTIGUOUS": "C",
    "CONTIGUOUS": "C",
    "F_CONTIGUOUS": "F",
    "FORTRAN": "F",
    "ALIGNED": "A",
    "WRITEABLE": "W",
    "OWNDATA": "O",
    "ENSUREARRAY": "E",
}


def asanyarray(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> ndarray:
    """The same as `asarray`, but an `np.matrix` or a masked array stays as it is."""
    return array(a, dtype, copy=copy, order=order, subok=True, device=device)


def asfortranarray(a: ArrayLike, dtype: DTypeLike | None = None) -> ndarray:
    return array(a, dtype, copy=None, order="F", ndmin=1)


def asarray_chkfinite(
    a: ArrayLike, dtype: DTypeLike | None = None, order: str | None = None
) -> ndarray:
    """Like `asarray`, but wait for the device and refuse infinities and NaN."""
    result = asarray(a, dtype, order)
    if result.dtype.kind in "fc" and not reductions.all(isfinite(result)):
        raise ValueError("array must not contain infs or NaNs")
    return result


def require(
    a: ArrayLike, dtype: DTypeLike | None = None, requirements: Iterable[str] | None = None
) -> ndarray:
    """Return `a` if it has the type and the flags, and otherwise a copy that has."""
    flags = {_REQUIREMENTS.get(name.upper(), name.upper()) for name in requirements or ()}
    if unknown := flags - set(_REQUIREMENTS.values()):
        raise KeyError(f"{unknown.pop()} is none of the requirements {', '.join(_REQUIREMENTS)}")
    if flags >= {"C", "F"}:
        raise ValueError("an array cannot be required to have both C and Fortran order")
    order = "C" if "C" in flags else "F" if "F" in flags else "K"
    result = asarray(a, dtype, order)
    if ("W" in flags and not result.flags.writeable) or ("O" in flags and result.base is not None):
        return array(result, order="A" if order == "K" else order)
    return result


def fromfunction(
    function: Callable[..., Any],
    shape: Any,
    *,
    dtype: DTypeLike | None = float,
    device: DeviceLike = None,
    **kwargs: Any,
) -> Any:
    """Call `function` once, with an array of the coordinates along each axis."""
    return function(*indices(shape, dtype, device=device), **kwargs)


def fromiter(
    iter: Iterable[Any], dtype: DTypeLike, count: int = -1, *, device: DeviceLike = None
) -> ndarray:
    """Return the first `count` items, or all of them."""
    # A type with a shape, such as `(int, 2)`, describes rows.
    element = dtype if dtype is float or dtype is complex else np.dtype(dtype).base
    wanted = named_dtype(Device(device)._runtime, element)
    items = list(iter if count < 0 else islice(iter, count))
    if not holds_arrays(items):
        return asarray(np.fromiter(items, dtype, count), wanted, device=device)
    result = asarray(items, wanted, device=device)
    expected = (max(count, len(items)), *np.dtype(dtype).shape)
    if result.shape != expected:
        raise ValueError(f"the items make an array of shape {result.shape}, not {expected}")
    return result


def frombuffer(
    buffer: Any,
    dtype: DTypeLike | None = float,
    count: int = -1,
    offset: int = 0,
    *,
    device: DeviceLike = None,
) -> Any:
    """Return the elements in a host buffer, from `offset` bytes on.

    Only `bytes` in the native order is uploaded. Any other buffer gives NumPy's view of it, which
    shares its writes and its byte order. With `device`, there is always an upload, which is
    read-only unless the buffer is `bytes`. A device array gives a view of itself.
    """
    if isinstance(buffer, Tensor):
        view = _view_of_bytes(asarray(buffer), np.dtype(dtype), count, offset)
        return view if device is None else asarray(view, device=device)
    host = np.frombuffer(buffer, dtype, count, offset)
    is_constant = isinstance(owner_of(host), bytes)
    if device is None and not (is_constant and is_supported(host.dtype)):
        return host
    result = asarray(host, dtype, device=device)
    result.flags.writeable = is_constant
    return result if host.dtype.isnative else as_swapped(result, host.dtype)


def _view_of_bytes(x: ndarray, dtype: DType, count: int, offset: int) -> ndarray:
    if not x.flags.c_contiguous:
        raise ValueError("an array that is used as a buffer must be C-contiguous")
    stop = x.nbytes if count < 0 else offset + count * dtype.itemsize
    if not 0 <= offset <= stop <= x.nbytes:
        raise ValueError(f"a buffer of {x.nbytes} bytes has no range from {offset} to {stop}")
    return x.reshape(-1).view(UINT8)[offset:stop].view(dtype)
