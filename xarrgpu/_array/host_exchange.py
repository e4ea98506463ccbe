"""The methods that move an array's values to and from the host."""

from __future__ import annotations

import pickle
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._array.consumers import announce, shared_download
from xarrgpu._array.flat import position_of
from xarrgpu._array.read_only_downloads import protected
from xarrgpu._dtypes import HostArray
from xarrgpu._engine.transfer import Download, download, host_output, overwrite
from xarrgpu._functions.application import check_output_dtype
from xarrgpu._functions.byte_order import destination_of
from xarrgpu._functions.fetching import asnumpy
from xarrgpu._functions.inspection import isscalar
from xarrgpu._functions.operands import ArrayLike, as_shape, host_array, on_stream
from xarrgpu._runtime import waiting
from xarrgpu._runtime.stream import Stream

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
    with on_stream(stream, x):
        checked = _checked_out(x, out)
        result = download(x, checked) if blocking else Download(x, checked).unattended()
    return result if out is None else out


def get_async(
    x: ndarray, /, out: HostArray | None = None, *, stream: Stream | None = None
) -> Coroutine[Any, Any, HostArray]:
    """Start `get` now, and return what to await for its result under asyncio."""
    with on_stream(stream, x):
        # Nobody sees a new array before it is awaited, and a small one is copied quickly then.
        is_attended = out is None and x.nbytes <= 1 << 20
        started = Download(x, _checked_out(x, out), None, is_attended)

    async def arrival() -> HostArray:
        # Once a cancellation has been raised, `out` is its owner's again.
        await (waiting.rest_async if out is None else waiting.drain_async)(started.ends)
        result = started.result()
        return result if out is None else out

    return arrival()


def _checked_out(x: ndarray, out: HostArray | None) -> HostArray | None:
    if out is None:
        return destination_of(x)
    host = host_output(out, x.shape)
    if host.dtype.newbyteorder("=") != x.dtype:
        raise TypeError(f"out has dtype {host.dtype}, but the array has {x.dtype}")
    return host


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


def to_numpy(x: ndarray, /, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
    """Download. Where NumPy would give `x` itself the result is read-only, so no write is lost."""
    if copy is False:
        raise ValueError(f"an array on {x.device} needs a copy to become a NumPy array")
    if (shared := shared_download(x, asnumpy)) is None:
        host = asnumpy(x)
        announce(host.nbytes)
    else:
        host = shared.copy("K") if copy else shared
    converted = np.asarray(host, dtype)
    if copy or converted.dtype != host.dtype or isscalar(x):
        return converted
    return protected(host, x)


def to_memory(x: ndarray, /) -> bytes:
    """Without this, `bytes(x)` would take each element for one byte."""
    # To Python, NumPy's 0-d integers are counts before they are buffers.
    return bytes(int(x)) if x.ndim == 0 and x.dtype.kind in "iu" else x.tobytes()


def item(x: ndarray, /, *index: Any) -> Any:
    """Return one element as a Python scalar: the only one, or one by its number or its index."""
    position = as_shape(index[0] if len(index) == 1 else index)
    if not position:
        if x.size != 1:
            raise ValueError(f"only an array of size 1 is one item, not shape {x.shape}")
        return download(x).item()
    if len(position) == 1:
        position = position_of(x, position[0])
    elif len(position) != x.ndim:
        raise ValueError(f"an item of shape {x.shape} takes {x.ndim} indices, not {len(position)}")
    return download(x[position]).item()


def tolist(x: ndarray, /) -> Any:
    return download(x).tolist()


def tobytes(x: ndarray, /, order: Any = "C") -> bytes:
    # The host's copy may be contiguous where the array is not.
    return get(x).tobytes("C" if order == "A" and not x.flags.f_contiguous else order)


def tofile(x: ndarray, fid: Any, /, sep: str = "", format: str = "%s") -> None:
    get(x).tofile(fid, sep, format)


def dump(x: ndarray, /, file: Any) -> None:
    """Write the array's pickle to a path, or to an open file."""
    if hasattr(file, "write"):
        pickle.dump(x, file)
    else:
        Path(file).write_bytes(dumps(x))


def dumps(x: ndarray, /) -> bytes:
    return pickle.dumps(x)
