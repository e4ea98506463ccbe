"""Copies between host arrays and device arrays of any layout."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import UINT8, DType, HostArray
from xarrgpu._runtime import transfer
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._tensor.deferral import copy_as
from xarrgpu._tensor.form import copy_form
from xarrgpu._tensor.launching import finish_if_host_sees, launch
from xarrgpu._tensor.layout import Layout, copied, dense, strided
from xarrgpu._tensor.tensor import Tensor, allocate
from xarrgpu._tensor.writing import assign, check_writable, launch_readers

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def layout_of(host: HostArray) -> Layout | None:
    """Return the layout of a host array, unless its strides are not whole elements."""
    itemsize = host.dtype.itemsize
    if any(stride % itemsize for stride in host.strides):
        return None
    return strided(host.shape, tuple([stride // itemsize for stride in host.strides]))


def upload(
    runtime: Runtime, host: HostArray, dtype: DType, order: str | None = "K", blocking: bool = True
) -> ndarray:
    """Return a new array with the values of `host`."""
    array = allocate(runtime, dtype, copied(layout_of(host) or dense(host.shape), order))
    overwrite(array, host, blocking)
    return array


def overwrite(array: ndarray, host: HostArray, blocking: bool = True) -> None:
    """Write a host array of the same shape into `array`."""
    check_writable(array)
    form, layout = array._value[0], array._layout
    runtime = form.runtime
    if not layout.is_dense or form.pending:
        assign(array, upload(runtime, host, form.dtype, blocking=blocking))
        return
    if layout.size == 0:
        return
    with np.errstate(all="ignore"):
        ordered = np.ascontiguousarray(host.transpose(layout.axes), form.dtype)
    region, stream = launch(array), runtime.scope.get().stream
    launch_readers(runtime, region)
    with runtime.lock:
        launch_readers(runtime, region)
        mark = transfer.start_upload(stream, region, _bytes_of(ordered), blocking)
    if mark is not None:
        transfer.finish(mark)
    finish_if_host_sees(stream, (region,))


def download(array: Tensor, out: HostArray | None = None, blocking: bool = True) -> HostArray:
    """Return the values on the host: in `out`, of the same shape and type, or in a new array."""
    form, layout = array._value[0], array._layout
    if out is None:
        if layout.size > 1:
            # The device can work while the host allocates.
            launch(array)
        layout = layout if layout.is_dense else copied(layout, "K")
        strides = [abs(stride) * form.dtype.itemsize for stride in layout.strides]
        out = np.ndarray(layout.shape, form.dtype, strides=strides if layout.size else None)
    else:
        wanted = layout_of(out)
        if wanted is None or not wanted.is_dense or not out.dtype.isnative:
            if not blocking:
                raise ValueError("with blocking=False, out must be contiguous and in native order")
            out[...] = download(array)
            return out
        layout = wanted
    if layout.size:
        _download_as(array, layout, _bytes_of(out.transpose(layout.axes)), blocking)
    return out


def _download_as(array: Tensor, layout: Layout, host: HostArray, blocking: bool) -> None:
    value = array._value
    form, regions, _ = value
    runtime = form.runtime
    stream = runtime.scope.get().stream
    if form.pending and layout.size == 1 and form is copy_form(form.stored):
        # `float(x[i])` needs no kernel, unless x is written meanwhile, which launches the copy.
        transfer.download(stream, regions[0], host, blocking=True)
        if array._value is value:
            return
    if not array._layout.is_dense_in(layout.axes):
        array = copy_as(array, layout)
    region = launch(array)
    transfer.download(stream, region, host, blocking)
    finish_if_host_sees(stream, (region,))


def _bytes_of(contiguous: HostArray) -> HostArray:
    return contiguous.reshape(-1).view(UINT8)
