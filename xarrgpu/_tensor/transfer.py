"""Copies between host arrays and device arrays of any layout, and between devices."""

from __future__ import annotations

import copy
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from xarrgpu._backends.base import POISON
from xarrgpu._backends.cpu_queue import CpuQueue
from xarrgpu._backends.fates import Fate
from xarrgpu._dtypes import UINT8, DType, HostArray
from xarrgpu._errors import OutOfMemoryError
from xarrgpu._runtime import capturing, strictness, transfer, waiting
from xarrgpu._runtime.block import Block
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._runtime.stressing import stressors
from xarrgpu._runtime.waiting import Waitable
from xarrgpu._tensor.deferral import copy_as
from xarrgpu._tensor.form import copy_form
from xarrgpu._tensor.launching import launch, launch_readers
from xarrgpu._tensor.layout import Layout, copied, dense, strided
from xarrgpu._tensor.pending import finish_if_host_sees
from xarrgpu._tensor.region import Region
from xarrgpu._tensor.tensor import Tensor, allocate
from xarrgpu._tensor.writing import assign, check_writable, replacing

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
    if array._value[0].pending and array._is_updated and array._home is not None:
        launch(array)
    form, layout = array._value[0], array._layout
    runtime = form.runtime
    if layout.size == 0:
        runtime.check_open()
    elif (recorder := capturing.recorder()) is not None:
        assign(array, recorder.constant(partial(upload, runtime, host, form.dtype)))
    elif not layout.is_dense or form.pending:
        assign(array, upload(runtime, host, form.dtype, blocking=blocking))
    else:
        region, stream = launch(array), runtime.scope.get().stream
        prepare = partial(launch_readers, runtime, region)
        # This would wait for the ring, which an upload that need not block does in the background.
        if blocking or not runtime.rival_crossings(region.block, writes=True):
            prepare()
        host, blocking = host.transpose(layout.axes), blocking or region.block.shared
        with replacing(region):
            transfer.upload(stream, region, host, form.dtype, blocking, prepare)
        finish_if_host_sees(stream, (region,))


def download(array: Tensor, out: HostArray | None = None) -> HostArray:
    """Return the values on the host: in `out`, of the same shape, or in a new array."""
    capturing.refuse_host_read()
    if (guard := strictness.guard()) is not None:
        guard.check_download(array)
    value = array._value
    form, regions, _ = value
    stream = form.runtime.scope.get().stream
    if out is None and not array._layout.shape:
        out = host = np.empty((), form.dtype)
        layout = array._layout
    else:
        if out is None and array._layout.size > 1:
            # The device can work while the host allocates.
            launch(array)
        out, layout = _destination(array, out)
        if layout.size == 0:
            return out
        host = out.transpose(layout.axes)
    if form.pending and layout.size == 1 and form is copy_form(form.stored):
        # `float(x[i])` needs no kernel, unless x is written meanwhile, which launches the copy.
        transfer.download(stream, regions[0], host, form.dtype)
        if array._value is value:
            return out
    transfer.download(stream, launch(_arranged(array, layout)), host, form.dtype)
    form.runtime.loans.settle()
    return out


def host_output(out: object, shape: tuple[int, ...], name: str = "out") -> HostArray:
    """Check what a user gave to download into."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"{name} has shape {out.shape}, but the array has {shape}")
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only")
    return np.asarray(out)


def _destination(array: Tensor, out: HostArray | None) -> tuple[HostArray, Layout]:
    """Return the host's array, and the dense layout in which the values should travel."""
    layout, dtype = array._layout, array._value[0].dtype
    if out is not None:
        return out, copied(layout_of(out) or dense(out.shape), "K")
    layout = layout if layout.is_dense else copied(layout, "K")
    strides = [abs(stride) * dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, dtype, strides=strides if layout.size else None), layout


def _arranged(array: Tensor, layout: Layout) -> Tensor:
    return (
        array
        if array._layout is layout or array._layout.is_dense_in(layout.axes)
        else copy_as(array, layout)
    )


class Download:
    """The values that an array has now, on their way to the host."""

    def __init__(
        self, array: Tensor, out: HostArray | None = None, stream: Stream | None = None
    ) -> None:
        """The copy counts as work of `stream`. Kernels that it needs run on the current one."""
        capturing.refuse_host_read()
        dtype, runtime = array._value[0].dtype, array._value[0].runtime
        runtime.check_open()
        self._stream = stream or runtime.scope.get().stream
        self._doubted: Block | None = None
        self._fate: Fate | None = None
        self.host, layout = _destination(array, out)
        self.ends: list[Waitable] = []
        if layout.size == 0:
            return
        host = self.host.transpose(layout.axes)
        if stressors and out is None:
            host.reshape(-1).view(UINT8).fill(POISON)
        is_direct = transfer.is_direct(runtime, host, dtype)
        region = launch(_arranged(array, layout)) if is_direct else _snapshot(array, layout)
        self.ends.append(transfer.start_download(self._stream, region, host, dtype, is_direct))
        self._fate = region.block.fate
        if runtime.checks.in_doubt:
            # The block's next owner starts without these doubts.
            self._doubted = copy.copy(region.block)
        if region.block.shared and runtime.host_visible:
            waiting.wait(*self.ends)

    def unattended(self) -> HostArray:
        """Return where the values will be, for a caller that only waits for the stream."""
        runtime = self._stream._runtime
        if self._fate is not None and runtime.host_visible:
            with runtime.lock:
                cast(CpuQueue, self._stream._queue).enqueue(self._fate.raise_if_lost)
        return self.host

    def result(self) -> HostArray:
        """Wait for the values, and raise any error that spoilt them."""
        waiting.wait(*self.ends)
        runtime = self._stream._runtime
        runtime.release_finished()
        if self._fate is not None:
            self._fate.raise_if_lost()
        if self._doubted is not None:
            runtime.checks.report_read(self._doubted, None)
        return self.host


def _snapshot(array: Tensor, layout: Layout) -> Region:
    """Return a copy, so that a write to the array need not wait on the host for the download."""
    try:
        return launch(copy_as(array, layout))
    except OutOfMemoryError:
        return launch(_arranged(array, layout))


def moved(array: Tensor, runtime: Runtime) -> ndarray:
    """Return a copy on another device, which has the array's type."""
    capturing.refuse("copy an array to another device", "a replay runs on one device.")
    form, layout = array._value[0], copied(array._layout, "K")
    form.runtime.check_open()
    result = allocate(runtime, form.dtype, layout)
    if layout.size == 0:
        return result
    streams = [each.scope.get().stream for each in (form.runtime, runtime)]

    def copy_from(region: Region) -> None:
        nbytes = layout.size * form.dtype.itemsize
        transfer.copy_between(streams[0], region, streams[1], launch(result), nbytes)

    # No lock spans two devices. A write to the source meanwhile launches this, with the old values.
    guard = copy_as(array, layout)
    before = guard._value
    if not form.pending and before[0].pending and array._layout.is_dense_in(layout.axes):
        copy_from(array._value[1][0])
        if guard._value is before:
            return result
    copy_from(launch(guard))
    return result
