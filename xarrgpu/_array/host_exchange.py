"""The methods by which an array meets NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import HostArray
from xarrgpu._functions.application import check_output_dtype
from xarrgpu._functions.operands import ArrayLike, host_array, on_stream, own
from xarrgpu._functions.ufunc import BY_NUMPY_UFUNC
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor.tensor import Tensor
from xarrgpu._tensor.transfer import download, overwrite

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def get(
    x: ndarray,
    /,
    out: HostArray | None = None,
    blocking: bool = True,
    *,
    stream: Stream | None = None,
) -> HostArray:
    """Copy the values to the host: into `out`, of the same shape and type, or a new array.

    With `blocking=False`, the result is valid once the stream has been synchronised.
    """
    if out is not None:
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
        if out.dtype.newbyteorder("=") != x.dtype:
            raise TypeError(f"out has dtype {out.dtype}, but the array has {x.dtype}")
        if out.shape != x.shape:
            raise ValueError(f"out has shape {out.shape}, but the array has {x.shape}")
        if not out.flags.writeable:
            raise ValueError("out is read-only")
    with on_stream(stream, x):
        result = download(x, None if out is None else np.asarray(out), blocking)
    return result if out is None else out


def set(
    x: ndarray, /, host: ArrayLike, blocking: bool = True, *, stream: Stream | None = None
) -> None:
    """Overwrite the values with host data of the same shape and kind.

    With `blocking=False`, `host` must not change until the stream has been synchronised.
    """
    source = host_array(host, x.dtype)
    if source.shape != x.shape:
        raise ValueError(f"the host data has shape {source.shape}, but the array has {x.shape}")
    check_output_dtype(source.dtype, x.dtype, "set")
    with on_stream(stream, x):
        overwrite(x, source, blocking)


def array_ufunc(x: ndarray, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Run NumPy's ufuncs on the device, which is also how `host + x` gets there."""
    ours = BY_NUMPY_UFUNC.get(ufunc)
    if ours is None or method != "__call__" or not options.keys() <= {"out", "dtype"}:
        return NotImplemented
    (out,) = options.pop("out", (None,))
    if out is None or (not isinstance(out, np.ndarray) and isinstance(own(out), Tensor)):
        return ours(*inputs, out=out, **options)
    result = download(ours(*inputs, **options))
    np.copyto(out, np.broadcast_to(result, out.shape))
    return out
