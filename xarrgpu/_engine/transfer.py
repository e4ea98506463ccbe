"""Copies between host arrays and device arrays of any layout, and between devices."""

from __future__ import annotations

import copy
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from xarrgpu._backends import fates
from xarrgpu._backends.base import POISON
from xarrgpu._backends.cpu_queue import CpuQueue
from xarrgpu._backends.fates import Fate
from xarrgpu._dtypes import UINT8, DType, HostArray
from xarrgpu._engine import elements, flushing, known
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.definitions import is_expression
from xarrgpu._engine.expressions import copy_as, defer
from xarrgpu._engine.facts import facts_of, watch
from xarrgpu._engine.form import scalar_form, stored_form
from xarrgpu._engine.intervals import note_upload
from xarrgpu._engine.layout import SCALAR, Layout, copied, dense, strided
from xarrgpu._engine.memory import allocate_now, is_pending, make_way, materialize
from xarrgpu._engine.recording import put_on_tape
from xarrgpu._engine.region import Region, View
from xarrgpu._engine.schedule.graph import Cause
from xarrgpu._engine.tensor import Tensor, array_on, check_writable
from xarrgpu._engine.writing import assign
from xarrgpu._errors import OutOfMemoryError
from xarrgpu._kernels.host_threads import QUIET
from xarrgpu._runtime import capturing, host_memory, strictness, transfer, waiting
from xarrgpu._runtime.block import Block
from xarrgpu._runtime.pinned_pool import Lease
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._runtime.stressing import stressors
from xarrgpu._runtime.waiting import Waitable

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def layout_of(host: HostArray) -> Layout | None:
    """Return the layout of a host array, unless its strides are not whole elements."""
    itemsize = host.dtype.itemsize
    if any(stride % itemsize for stride in host.strides):
        return None
    return strided(host.shape, tuple([stride // itemsize for stride in host.strides]))


def _layout_for(host: HostArray, order: str | None) -> Layout:
    if order in ("K", None) and host.flags.c_contiguous:
        return dense(host.shape)
    return copied(layout_of(host) or dense(host.shape), order)


def _in_order_of(layout: Layout, host: HostArray) -> HostArray:
    return host if layout.is_in_c_order else host.transpose(layout.axes)


def upload(
    runtime: Runtime, host: HostArray, dtype: DType, order: str | None = "K", blocking: bool = True
) -> ndarray:
    """Return a new array with the values of `host`."""
    layout = _layout_for(host, order)
    scope = runtime.scope.get()
    if (trace := scope.trace) and layout.size:
        if trace.is_pure and known.may_know(runtime, layout.size * dtype.itemsize):
            return _known_array(runtime, host, dtype, layout)
        return copy_as(trace.constant(partial(upload, runtime, host, dtype, order)), layout)
    if not trace and known.may_know(runtime, layout.size * dtype.itemsize):
        return _known_array(runtime, host, dtype, layout)
    array = allocate_now(runtime, dtype, layout)
    if layout.size:
        region = cast(Region, array._buffer.allocation)
        transfer.upload(scope.stream, region, _in_order_of(layout, host), dtype, blocking)
    else:
        runtime.check_open()
    if blocking and not runtime.host_visible:
        note_upload(array, host)
    return array


def _known_array(runtime: Runtime, host: HostArray, dtype: DType, layout: Layout) -> ndarray:
    host_memory.wait_for_rivals(host, False)
    copy, host = np.empty(layout.size, dtype), _in_order_of(layout, host)
    QUIET.copy().run(np.copyto, copy.reshape(host.shape), host, "unsafe")
    if layout.size == 1:
        return defer((scalar_form(runtime, dtype), (), (known.as_argument(copy),)), layout)
    buffer = Buffer()
    buffer.value, scope = copy, runtime.scope.get()
    if scope.trace or not known.is_default(runtime, scope):
        code, (_, *parameters) = known.defining(runtime, buffer)
        if scope.trace:
            # A trace would not drop the values at a write.
            buffer.value, scope.trace.has_literals = None, True
        put_on_tape(runtime, code, [], [buffer], (layout, *parameters))
    return array_on(buffer, stored_form(runtime, dtype), layout)


def overwrite(array: ndarray, host: HostArray, blocking: bool = True) -> None:
    """Write a host array of the same shape into `array`."""
    check_writable(array)
    runtime, dtype, layout = array._runtime, array.dtype, array._layout
    scope = runtime.scope.get()
    if layout.size == 0:
        runtime.check_open()
    elif not layout.is_dense or scope.trace or is_expression(array) or _stays_known(array):
        assign(array, upload(runtime, host, dtype, blocking=blocking))
    else:
        region = materialize(array)
        prepare = partial(make_way, array)
        # This would wait for the ring, which an upload that need not block does in the background.
        if blocking or not runtime.rival_crossings(region.block, writes=True):
            prepare()
        host, blocking = host.transpose(layout.axes), blocking or region.block.shared
        is_renewed = region is region.allocation and region.block.fate is not None
        with fates.renewing(region.block) if is_renewed else nullcontext():
            transfer.upload(scope.stream, region, host, dtype, blocking, prepare)
        if runtime.host_visible and region.block.shared:
            scope.stream._queue.synchronize()


def _stays_known(array: Tensor) -> bool:
    return known.values_of(array) is not None and known.may_know(array._runtime, 0)


def download(array: Tensor, out: HostArray | None = None) -> HostArray:
    """Return the values on the host: in `out`, of the same shape, or in a new array."""
    form, layout, buffer = array._form, array._layout, array._buffer
    runtime, dtype = form.runtime, form.dtype
    scope = runtime.scope.get()
    capturing.refuse_host_read()
    if scope.trace:
        scope.trace.refuse_memory()
    if (guard := strictness.guard()) is not None:
        guard.check_download(array)
    known.reads.note()
    may_be_known = buffer.value is not None or not layout.shape
    if may_be_known and (values := _known_values(array, out)) is not None:
        return values
    facts = facts_of(array) if known.may_know(runtime, layout.size * form.itemsize) else None
    if out is None and not layout.shape:
        out = np.empty((), dtype)
        _download_scalar(array, scope.stream, out)
        if facts is not None and layout is SCALAR:
            elements.keep_copy(scope.stream, buffer, facts, out[()])
        return out
    if out is None and layout.size > 1 and layout.is_dense and buffer.allocation is None:
        # The device can work while the host allocates.
        materialize(array)
    out, travelling = _destination(array, out)
    if layout.size == 0:
        return out
    host, region = _in_order_of(travelling, out), materialize(_arranged(array, travelling))
    transfer.download(scope.stream, region, host, dtype)
    runtime.loans.settle()
    if facts is not None and runtime.has_mirrors and layout.shape:
        # A view as a narrower type may have the layout of the whole.
        if region is buffer.allocation and array._base is None and host.dtype == dtype:
            elements.keep_copy(scope.stream, buffer, facts, host.flatten())
        else:
            elements.note_read(scope.stream, buffer)
    return out


def _known_values(array: Tensor, out: HostArray | None) -> HostArray | None:
    """Do what `download` does, if the host knows the values."""
    runtime, values = array._runtime, known.values_of(array)
    if values is None and not array._layout.shape:
        values = elements.value_of_original(array)
    if values is None:
        return None
    runtime.check_open()
    if out is None:
        return np.array(values)
    host_memory.wait_for_rivals(out, True)
    QUIET.copy().run(out.__setitem__, ..., values)
    return out


def read_scalar(array: Tensor) -> Any:
    """Return the one element of a 0-d array, as NumPy's scalar."""
    value = elements.known_number(array)
    return download(array)[()] if value is None else value


def _download_scalar(array: Tensor, stream: Stream, host: HostArray) -> None:
    if is_pending(array):
        sources = elements.read_by_elements(array._buffer) if stream._runtime.has_mirrors else ()
        if _download_original(array, stream, host):
            return
        for source in sources:
            if (buffer := source()) is not None:
                # Its writes would reset the count before a second read.
                elements.note_read(stream, buffer, 2)
    transfer.download(stream, materialize(array), host, array.dtype)
    stream._runtime.loans.settle()


def _download_original(array: Tensor, stream: Stream, host: HostArray) -> bool:
    """`float(x[i])` needs no kernel, unless x is written meanwhile, which resumes the copy."""
    buffer = array._buffer
    if flushing.store(stream._runtime, buffer, Cause.READ) is not None:
        return False
    with stream._runtime.lock:
        deferred, found = buffer.deferred, elements.original_of(array)
        if found is None:
            return False
        original, offset = found
        region = View(original.allocation, SCALAR, offset)  # type: ignore[arg-type]
    transfer.download(stream, region, host, array.dtype)
    elements.note_read(stream, original)
    return buffer.deferred is deferred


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
    if out is not None:
        return out, _layout_for(out, "K")
    layout, dtype = array._layout, array._form.dtype
    if layout is dense(layout.shape):
        return np.empty(layout.shape, dtype), layout
    layout = layout if layout.is_dense else copied(layout, "K")
    strides = [abs(stride) * dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, dtype, strides=strides if layout.size else None), layout


def _arranged(array: Tensor, layout: Layout) -> Tensor:
    return (
        array
        if array._layout is layout or array._layout.is_dense_in(layout.axes)
        else copy_as(array, layout)
    )


class Upload:
    """A new array, whose values are on their way to a pinned buffer. Nothing may use it before
    `send`. The host's array is needed until `copy` is done.
    """

    __slots__ = ("_lease", "_stream", "array", "copy")

    def __init__(self, stream: Stream, array: ndarray, lease: Lease, host: HostArray) -> None:
        self._stream, self.array, self._lease = stream, array, lease
        self.copy = transfer.host_side(lease, host, array._form.dtype)

    def send(self, reader: Stream) -> Lease | None:
        """Start the copy to the device, once that on the host is done.

        On the reader's own stream it needs no event. The result is then to be held until the
        reader's work is done, and marked as idle.
        """
        region: Any = self.array._buffer.allocation
        if reader is self._stream:
            transfer.send_without_event(reader, region, self._lease)
            return self._lease
        transfer.device_side(self._stream, region, self._lease)
        return None


def staged_upload(runtime: Runtime, host: HostArray, dtype: DType) -> Upload | None:
    """Return None if the upload needs no buffer, or can get none. The caller starts `copy`."""
    layout = _layout_for(host, "K")
    if not layout.is_in_c_order:
        host = host.transpose(layout.axes)
    lease = transfer.lease_for(runtime, host, dtype, False, True) if layout.size else None
    if lease is None:
        return None
    return Upload(runtime.scope.get().stream, allocate_now(runtime, dtype, layout), lease, host)


class Download:
    """The values that an array has now, on their way to the host."""

    def __init__(
        self,
        array: Tensor,
        out: HostArray | None = None,
        stream: Stream | None = None,
        is_attended: bool = False,
    ) -> None:
        """The copy counts as work of `stream`. Kernels that it needs run on the current one.

        If `is_attended`, the values may stop in a pinned buffer until `unstage` or `result`.
        """
        capturing.refuse_host_read()
        dtype, runtime = array._form.dtype, array._form.runtime
        if runtime.closed_because is not None:
            runtime.check_open()
        self._stream = stream or runtime.scope.get().stream
        self._doubted: Block | None = None
        self._fate: Fate | None = None
        self.host, layout = _destination(array, out)
        self.ends: list[Waitable] = []
        # Until `unstage`: the pinned buffer, and the array and the type that it is for.
        self.staged: tuple[Lease, HostArray, DType] | None = None
        may_be_known = not stressors and (array._buffer.value is not None or not layout.shape)
        if layout.size == 0 or (may_be_known and _known_values(array, self.host) is not None):
            return
        host = self.host if layout.is_in_c_order else self.host.transpose(layout.axes)
        if stressors and out is None:
            host.reshape(-1).view(UINT8).fill(POISON)
        if is_attended and (lease := transfer.lease_for(runtime, host, dtype, True, True)):
            region = materialize(array if array._layout is layout else _arranged(array, layout))
            self.staged = lease, host, dtype
            end: Waitable = transfer.device_side(self._stream, region, lease)
        else:
            is_direct = transfer.is_direct(runtime, host, dtype)
            if is_direct:
                region = materialize(_arranged(array, layout))
            else:
                region = _snapshot(array, layout)
            end = transfer.start_download(self._stream, region, host, dtype, is_direct)
        self.ends.append(end)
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

    def unstage(self) -> None:
        """Once `ends` are done, start the copy out of a pinned buffer, which then replaces them."""
        if (staged := self.staged) is not None:
            staged[0].buffer.end = None
            rest = transfer.host_side(*staged)
            self.ends, self.staged = [] if rest is None else [rest], None
            if rest is not None:
                rest.start()

    def result(self) -> HostArray:
        """Wait for the values, and raise any error that spoilt them."""
        if self.staged is not None:
            waiting.wait(*self.ends)
            self.unstage()
        if self.ends:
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
        return materialize(copy_as(array, layout))
    except OutOfMemoryError:
        return materialize(_arranged(array, layout))


def moved(array: Tensor, runtime: Runtime) -> ndarray:
    """Return a copy on another device, which has the array's type."""
    capturing.refuse("copy an array to another device", "a replay runs on one device.")
    here, layout = array._runtime, copied(array._layout, "K")
    here.check_open()
    if layout is not SCALAR and (values := known.values_of(array)) is not None:
        return upload(runtime, values, array.dtype)
    result = allocate_now(runtime, array.dtype, layout)
    if layout.size == 0:
        return result
    streams = [each.scope.get().stream for each in (here, runtime)]

    def copy_from(source: Tensor) -> None:
        nbytes = layout.size * array.dtype.itemsize
        transfer.copy_between(
            streams[0], materialize(source), streams[1], materialize(result), nbytes
        )

    if array._layout.is_dense_in(layout.axes):
        # No lock spans two devices, so after a write meanwhile it is done again from a copy.
        is_unwritten = watch(array)
        copy_from(array)
        if is_unwritten is None or is_unwritten():
            return result
    copy_from(copy_as(array, layout))
    return result
