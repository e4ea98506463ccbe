"""OpenCL, through PyOpenCL's buffers, queues and compiler."""

from __future__ import annotations

import contextlib
import struct
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from xarrgpu import _settings
from xarrgpu._backends import base, disk_cache
from xarrgpu._backends.dialects import KERNEL_NAME, prelude
from xarrgpu._dtypes import HostArray
from xarrgpu._errors import BackendUnavailableError, CompileError

_ZERO = np.uint64(0)
_SMALLEST_GROUP = 16
_TIMES_COMMANDS = cl.command_queue_properties.PROFILING_ENABLE
_NO_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)


def find_drivers() -> list[base.Driver]:
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise BackendUnavailableError(f"no OpenCL platform was found ({error})") from error
    devices = []
    for platform in platforms:
        # An installed driver without its hardware raises here.
        with contextlib.suppress(cl.Error):
            devices += [d for d in platform.get_devices() if d.available and d.compiler_available]
    if not devices:
        raise BackendUnavailableError("no OpenCL platform has a device")
    devices.sort(key=lambda d: (not d.type & cl.device_type.GPU, bool(d.host_unified_memory)))
    return [OpenCLDriver(device) for device in devices]


class OpenCLSignal(base.Signal):
    __slots__ = ("event",)

    def __init__(self, event: Any) -> None:
        self.event = event

    def is_done(self) -> bool:
        # Negative states are failures, which `synchronize` reports.
        return bool(self.event.command_execution_status <= cl.command_execution_status.COMPLETE)

    def synchronize(self) -> None:
        self.event.wait()


class OpenCLQueue(base.Queue):
    def __init__(self, handle: Any, is_lent: bool = False) -> None:
        self.handle = handle
        # Whether another library has the handle, which must then never be exchanged.
        self.is_lent = is_lent
        # The event of the last work enqueued. A new marker is never finished at once.
        self.latest: Any = None

    def upload(self, place: base.Place, host: HostArray) -> object:
        self.latest = event = cl.enqueue_copy(
            self.handle, place.memory, host, dst_offset=place.offset, is_blocking=False
        )
        return event

    def download(self, place: base.Place, host: HostArray) -> object:
        self.latest = event = cl.enqueue_copy(
            self.handle, host, place.memory, src_offset=place.offset, is_blocking=False
        )
        return event

    def end_of(self, copy: object) -> OpenCLSignal:
        self.handle.flush()
        return OpenCLSignal(copy)

    def copy(self, target: base.Place, source: base.Place, nbytes: int) -> None:
        offsets = {"src_offset": source.offset, "dst_offset": target.offset}
        self.latest = cl.enqueue_copy(
            self.handle, target.memory, source.memory, byte_count=nbytes, **offsets
        )

    def record(self) -> OpenCLSignal:
        self.latest = event = cl.enqueue_marker(self.handle)
        # Unflushed work may never start, and whoever waits for it would hang.
        self.handle.flush()
        return OpenCLSignal(event)

    def wait(self, signal: OpenCLSignal) -> None:
        self.latest = cl.enqueue_barrier(self.handle, wait_for=[signal.event])

    def move_to(self, handle: Any) -> None:
        """Go on in another queue of the driver's, after the work in this one."""
        self.latest = cl.enqueue_barrier(handle, wait_for=[self.record().event])
        self.handle = handle

    def is_done(self) -> bool:
        latest = self.latest
        self.handle.flush()
        return latest is None or OpenCLSignal(latest).is_done()

    def synchronize(self) -> None:
        self.handle.finish()


class _NotingQueue(OpenCLQueue):
    """Keeps the event of everything that is enqueued."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.events: list[Any] = []

    @property
    def latest(self) -> Any:
        return self.events[-1] if self.events else None

    @latest.setter
    def latest(self, event: Any) -> None:
        self.events.append(event)


class OpenCLClock(base.Clock):
    """Only a queue that was made for it times its commands. Any other moves to such a twin.

    One that is lent must move back after each command, and so NVIDIA's driver overlaps no copies.
    """

    def __init__(self, owner: OpenCLDriver) -> None:
        self._driver = owner
        # For each queue that has a twin: whichever of the two it is not using.
        self._spare: weakref.WeakKeyDictionary[OpenCLQueue, Any] = weakref.WeakKeyDictionary()
        queue, buffer = self._timing_queue(), owner.allocate(_ZERO.nbytes)
        # The first command on a new queue is slow, so the second ties the two clocks together.
        for _ in range(2):
            self._host_origin = time.perf_counter()
            origin = cl.enqueue_fill_buffer(queue, buffer, _ZERO, 0, _ZERO.nbytes)
            origin.wait()
        self._origin: int = origin.profile.queued

    def _timing_queue(self) -> Any:
        return self._driver.new_queue(timed=True).handle

    def time(self, queue: OpenCLQueue, work: Callable[[OpenCLQueue], object]) -> base.Timing:
        must_move = not queue.handle.properties & _TIMES_COMMANDS
        if must_move:
            self._exchange(queue)
        noting = _NotingQueue(queue.handle)
        try:
            work(noting)
        finally:
            end = noting.end_of(noting.latest) if noting.events else noting.record()
            queue.latest = end.event
            if must_move and queue.is_lent:
                self._exchange(queue)
        commands = noting.events

        def read() -> tuple[float, float]:
            return self._seconds(commands[0].profile.start), self._seconds(commands[-1].profile.end)

        return base.Timing(end, read)

    def stop(self) -> None:
        for queue in list(self._spare):
            if queue.handle.properties & _TIMES_COMMANDS and not queue.is_lent:
                self._exchange(queue)

    def _exchange(self, queue: OpenCLQueue) -> None:
        former = queue.handle
        queue.move_to(self._spare.get(queue) or self._timing_queue())
        self._spare[queue] = former

    def _seconds(self, nanoseconds: int) -> float:
        return self._host_origin + (nanoseconds - self._origin) / 1e9


class OpenCLKernel(base.Kernel):
    def __init__(self, program: Any, group_size: int) -> None:
        self._kernel = cl.Kernel(program, KERNEL_NAME)
        self._group_size = group_size
        self._typed = False

    def bind(self, groups: int, places: int, fixed: bytes, scalar_bytes: int) -> base.Launch:
        kernel = self._kernel
        if not self._typed:
            # Untyped, each launch would find the struct's type by trial and error.
            kernel.set_scalar_arg_dtypes([None] * places + [np.dtype("V8")])
            self._typed = True
        pack = struct.Struct(f"{places}q{len(fixed)}s{scalar_bytes}s").pack
        total, local = (groups * self._group_size,), (self._group_size,)

        def launch(queue: OpenCLQueue, operands: Sequence[base.Place], scalars: bytes) -> None:
            arguments = pack(*[place.offset for place in operands], fixed, scalars)
            buffers = [place.memory for place in operands]
            queue.latest = kernel(queue.handle, total, local, *buffers, arguments)

        return launch


class OpenCLDriver(base.CompilingDriver):
    backend = "opencl"

    def __init__(self, device: Any, context: Any = None) -> None:
        self.device = device
        self.context = context
        self.name = device.name.strip()
        self.platform = device.platform.name.strip()
        release = " ".join(device.platform.version.split(",")[0].split())
        self.version = f"{release}, driver {device.driver_version}"
        self.is_gpu = bool(device.type & cl.device_type.GPU)
        extensions = device.extensions.split()
        nvidia = "cl_nv_device_attribute_query" in extensions
        if nvidia:
            self.bus = device.pci_bus_id_nv
        self.limits = base.Limits(
            memory_bytes=device.global_mem_size,
            max_allocation_bytes=device.max_mem_alloc_size,
            compute_units=device.max_compute_units,
            warp_size=_warp_size(device, extensions),
            max_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_memory_bytes=device.local_mem_size,
            float64="cl_khr_fp64" in extensions,
        )
        style = _settings.opencl_kernels()
        groups = self.is_gpu if style == "auto" else style == "gpu"
        self.traits = base.Traits(
            "groups" if groups and self.limits.max_group_size >= _SMALLEST_GROUP else "chunks",
            device.max_parameter_size,
            # OpenCL promises no progress between work-groups; NVIDIA's hardware gives it.
            groups_progress=nvidia,
            # NVIDIA's driver crashes in releasing sub-buffers that overlap. It does let two queues
            # write to one buffer.
            overlapping_parts=not nvidia,
            wide_atomics="cl_khr_int64_base_atomics" in extensions,
        )
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self._service_queue: Any = None
        self.part_alignment = device.mem_base_addr_align // 8
        self._pinned: weakref.WeakValueDictionary[int, HostArray] = weakref.WeakValueDictionary()

    def open(self) -> OpenCLQueue:
        if self.context is None:
            self.context = cl.Context([self.device])
        self._service_queue = self.new_queue().handle
        return self.new_queue()

    def new_queue(self, timed: bool = False) -> OpenCLQueue:
        # Timing adds 5 µs to each launch on NVIDIA's driver.
        properties = _TIMES_COMMANDS if timed else 0
        return OpenCLQueue(cl.CommandQueue(self.context, self.device, properties))

    def new_lane(self) -> OpenCLQueue:
        return self.new_queue(timed=True)

    def adopt_queue(self, foreign: Any) -> OpenCLQueue:
        if foreign.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ValueError("an out-of-order OpenCL queue cannot be a stream: use an in-order one")
        return OpenCLQueue(foreign, is_lent=True)

    def allocate(self, nbytes: int) -> base.Memory:
        with _as_memory_error():
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
            if self.is_gpu:
                # Drivers allocate at first use. Fail here instead, where the pool can recover.
                cl.enqueue_fill_buffer(self._service_queue, buffer, _ZERO, 0, _ZERO.nbytes).wait()
        return buffer

    def address(self, memory: base.Memory) -> int:
        # Buffers have no addresses, so give each a range. A sub-buffer lies in its parent's.
        parent = memory.associated_memobject
        if parent is not None:
            return self.address(parent) + int(memory.offset)
        return int(memory.int_ptr) << 64

    def part(self, memory: base.Memory, offset: int, nbytes: int) -> base.Memory:
        # Two queues may not write one buffer at once, but they may write two of its sub-buffers.
        return memory.get_sub_region(offset, nbytes)

    def pinned_buffer(self, nbytes: int) -> HostArray:
        if not self.is_gpu:
            return super().pinned_buffer(nbytes)
        # Drivers pin the memory of a mapped buffer.
        access, queue = cl.map_flags.READ | cl.map_flags.WRITE, self._service_queue
        mapped: HostArray
        with _as_memory_error():
            buffer = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            mapped, _ = cl.enqueue_map_buffer(queue, buffer, access, 0, nbytes, np.uint8)
        self._pinned[mapped.ctypes.data] = mapped
        return mapped

    def is_pinned(self, host: HostArray) -> bool:
        first = host.ctypes.data
        return not self.is_gpu or any(
            start <= first <= start + mapped.nbytes - host.nbytes
            for start, mapped in self._pinned.copy().items()
        )

    def new_clock(self) -> OpenCLClock:
        return OpenCLClock(self)

    def is_held_elsewhere(self, memory: base.Memory) -> bool:
        return bool(memory.reference_count > 1)

    def clear(self, queue: OpenCLQueue, place: base.Place, nbytes: int) -> None:
        queue.latest = cl.enqueue_fill_buffer(
            queue.handle, place.memory, _ZERO, place.offset, nbytes
        )

    def build(self, body: str, group_size: int) -> OpenCLKernel:
        float64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" if self.limits.float64 else ""
        source = float64 + prelude("opencl") + body
        path = disk_cache.entry(".clbin", source, *self._options, self.name, self.version)
        if (binary := disk_cache.load(path)) is not None:
            # A driver may refuse what an earlier one built.
            with contextlib.suppress(cl.Error):
                program = self._built(cl.Program(self.context, [self.device], [binary]))
                return OpenCLKernel(program, group_size)
        try:
            program = self._built(cl.Program(self.context, source))
        except cl.Error as error:
            message = f"{self.name} could not compile a kernel."
            raise CompileError(message, source, str(error)) from error
        self._save(program, path)
        return OpenCLKernel(program, group_size)

    def _save(self, program: Any, path: Path) -> None:
        disk_cache.store(path, bytes(program.binaries[program.devices.index(self.device)]))

    def _built(self, program: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return program.build(self._options, [self.device], cache_dir=False)


@contextlib.contextmanager
def _as_memory_error() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        if error.code in _NO_MEMORY:
            raise MemoryError from error
        raise


def _warp_size(device: Any, extensions: list[str]) -> int:
    if "cl_nv_device_attribute_query" in extensions:
        return int(device.warp_size_nv)
    if "cl_amd_device_attribute_query" in extensions and device.type & cl.device_type.GPU:
        return int(device.wavefront_width_amd)
    if device.type & cl.device_type.GPU:
        with contextlib.suppress(cl.Error, AttributeError):  # An OpenCL 3 query.
            return int(device.preferred_work_group_size_multiple)
    return 1
