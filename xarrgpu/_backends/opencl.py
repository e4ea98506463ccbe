"""OpenCL, through PyOpenCL's buffers, queues and compiler."""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from xarrgpu import _settings
from xarrgpu._backends import base, disk_cache
from xarrgpu._backends.dialects import KERNEL_NAME, prelude
from xarrgpu._backends.host_addresses import host_address
from xarrgpu._backends.opencl_invokers import keep_invokers_in_memory
from xarrgpu._backends.opencl_queue import TIMES_COMMANDS, OpenCLClock, OpenCLQueue
from xarrgpu._dtypes import HostArray
from xarrgpu._errors import BackendUnavailableError, CompileError
from xarrgpu._threads import new_lock
from xarrgpu._threads.finalisers import WeakValueDictionary

_ZERO = np.uint64(0)
# Gigabytes into a buffer, NVIDIA's own fill leaves bytes out or writes to other memory.
_FILLED_REACH = 1 << 30
_FILL = """
__kernel void fill(__global ulong *words, ulong first, ulong count, ulong word) {
    for (ulong k = get_global_id(0); k < count; k += get_global_size(0)) words[first + k] = word;
}
"""
_FILL_THREADS = 1 << 16
_SMALLEST_GROUP = 16
# AMD's driver refuses 2**32 work-items, and others count them in 32 bits too.
_ITEMS_IN_A_LAUNCH = 1 << 31
# How the compilers that check a kernel's local memory say that it is too much.
_TOO_LARGE = re.compile(
    r"local memory.* exceed|exceed.* local memory|too much shared data|OUT_OF_RESOURCES", re.I
)
_OUTDATED_POCL = (
    " This build of PoCL is older than the processor: pip uninstall pocl-binary-distribution, and "
    "install the system's PoCL (pocl-opencl-icd on Debian) or conda-forge's."
)
# PyOpenCL and PoCL add these to every build.
_ADDED_OPTIONS = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")
_NO_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)

# PyOpenCL's own lock for this is gevent's once that has patched Python, and hangs our threads.
making_kernels = new_lock()


def find_drivers() -> list[base.Driver]:
    return [OpenCLDriver(device) for device in _find_devices()]


def _find_devices() -> list[Any]:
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
    return devices


class OpenCLKernel(base.Kernel):
    def __init__(self, kernel: Any, group_size: int) -> None:
        self._kernel = kernel
        self._group_size = group_size
        self._typed = False

    def bind(self, groups: int, places: int, fixed: bytes, scalar_bytes: int) -> base.Launch:
        kernel = self._kernel
        if not self._typed:
            # Untyped, each launch would find the struct's type by trial and error.
            with making_kernels:
                kernel.set_scalar_arg_dtypes([None] * places + [np.dtype("V8")])
            self._typed = True
        pack = struct.Struct(f"{places}q{len(fixed)}s{scalar_bytes}s").pack
        size, most = self._group_size, _ITEMS_IN_A_LAUNCH // self._group_size
        total, local = (groups * size,), (size,)

        def launch(queue: OpenCLQueue, operands: Sequence[base.Place], scalars: bytes) -> None:
            arguments = pack(*[place.offset for place in operands], fixed, scalars)
            buffers = [place.memory for place in operands]
            queue.latest = kernel(queue.handle, total, local, *buffers, arguments)

        def in_parts(queue: OpenCLQueue, operands: Sequence[base.Place], scalars: bytes) -> None:
            arguments = pack(*[place.offset for place in operands], fixed, scalars)
            buffers = [place.memory for place in operands]
            for first in range(0, groups, most):
                part = (min(groups - first, most) * size,)
                queue.latest = kernel(
                    queue.handle, part, local, *buffers, arguments, global_offset=(first,)
                )

        return launch if groups <= most else in_parts


class OpenCLDriver(base.CompilingDriver):
    backend = "opencl"

    def __init__(self, device: Any, context: Any = None) -> None:
        self.device = device
        self.context = context
        self.name = device.name.strip()
        self.platform = device.platform.name.strip()
        release = " ".join(device.platform.version.split(",")[0].split())
        self.version = f"{release}, driver {device.driver_version}"
        # Only the platform's full version names its LLVM. PyOpenCL supplies headers.
        versions = device.version, device.driver_version, device.platform.version, cl.VERSION_TEXT
        self._compiler = (self.name, self.platform, *versions)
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
        rounds = bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
        self.traits = base.Traits(
            "groups" if groups and self.limits.max_group_size >= _SMALLEST_GROUP else "chunks",
            device.max_parameter_size,
            # OpenCL promises no progress between work-groups; NVIDIA's hardware gives it.
            groups_progress=nvidia,
            # NVIDIA's driver crashes in releasing sub-buffers that overlap. It does let two queues
            # write to one buffer.
            overlapping_parts=not nvidia,
            # PoCL crashes if two threads are the first to use a buffer.
            unlocked_lanes=nvidia,
            # Oclgrind's programs share one LLVM context, with no lock.
            parallel_builds=self.platform != "Oclgrind",
            takes_ptx=nvidia,
            wide_atomics="cl_khr_int64_base_atomics" in extensions,
            exact_float32=rounds and bool(device.single_fp_config & cl.device_fp_config.DENORM),
        )
        self._options = ["-w"]
        if rounds:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if nvidia:
            major, minor = device.compute_capability_major_nv, device.compute_capability_minor_nv
            self._options.append(f"-DNVIDIA_ARCHITECTURE={10 * major + minor}")
        self._service_queue: Any = None
        # Written to after an error, to see whether the device still works.
        self._probe: Any = None
        self._fill_kernel: Any = None
        self.part_alignment = device.mem_base_addr_align // 8
        self._pinned: WeakValueDictionary[int, HostArray] = WeakValueDictionary()

    def open(self) -> OpenCLQueue:
        keep_invokers_in_memory()
        if self.context is None:
            self.context = cl.Context([self.device])
        self._service_queue = self.new_queue().handle
        self._probe = self.allocate(_ZERO.nbytes)
        return self.new_queue()

    def new_queue(self, timed: bool = False) -> OpenCLQueue:
        # Timing adds 5 µs to each launch on NVIDIA's driver.
        properties = TIMES_COMMANDS if timed else 0
        return OpenCLQueue(self, cl.CommandQueue(self.context, self.device, properties))

    def new_lane(self) -> OpenCLQueue:
        return self.new_queue(timed=True)

    def adopt_queue(self, foreign: Any) -> OpenCLQueue:
        if foreign.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ValueError("an out-of-order OpenCL queue cannot be a stream: use an in-order one")
        return OpenCLQueue(self, foreign, is_lent=True)

    def allocate(self, nbytes: int) -> base.Memory:
        with _as_memory_error(self):
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
            if self.is_gpu:
                # Drivers allocate at first use. Fail here instead, where the pool can recover.
                self._touch(buffer)
        return buffer

    def _touch(self, buffer: Any) -> None:
        cl.enqueue_fill_buffer(self._service_queue, buffer, _ZERO, 0, _ZERO.nbytes).wait()

    def raise_if_fatal(self, error: Exception) -> None:
        # The codes are ambiguous: on NVIDIA's driver one means both a bad access and no memory.
        if isinstance(error, cl.Error) and self._probe is not None:
            try:
                self._touch(self._probe)
            except cl.Error:
                self.give_up(error)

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
        with _as_memory_error(self):
            buffer = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            mapped, _ = cl.enqueue_map_buffer(queue, buffer, access, 0, nbytes, np.uint8)
        self._pinned[mapped.ctypes.data] = mapped
        return mapped

    def is_pinned(self, host: HostArray) -> bool:
        first = host_address(host)
        return not self.is_gpu or any(
            start <= first <= start + mapped.nbytes - host.nbytes
            for start, mapped in self._pinned.copy().items()
        )

    def new_clock(self) -> OpenCLClock:
        return OpenCLClock(self)

    def is_held_elsewhere(self, memory: base.Memory) -> bool:
        return bool(memory.reference_count > 1)

    def clear(self, queue: OpenCLQueue, place: base.Place, nbytes: int) -> None:
        self.fill(queue, place, _ZERO, nbytes)

    def fill(self, queue: OpenCLQueue, place: base.Place, word: np.uint64, nbytes: int) -> None:
        """Repeat a word. Needs the device's lock."""
        memory, offset = place.memory, place.offset
        if offset + nbytes <= _FILLED_REACH:
            queue.latest = cl.enqueue_fill_buffer(queue.handle, memory, word, offset, nbytes)
            return
        if self._fill_kernel is None:
            self._fill_kernel = self.kernel(self.compile(_FILL, self._options), "fill", _FILL)
        first, count = np.uint64(offset // word.nbytes), np.uint64(nbytes // word.nbytes)
        threads = (_FILL_THREADS,)
        queue.latest = self._fill_kernel(queue.handle, threads, None, memory, first, count, word)

    def build(self, body: str, group_size: int) -> OpenCLKernel:
        float64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" if self.limits.float64 else ""
        source = float64 + prelude("opencl") + body
        try:
            program = self.compile(source, self._options)
        except CompileError as error:
            if _TOO_LARGE.search(error.log):
                raise base.KernelTooLargeError(source, error.log) from None
            raise
        kernel, info = self.kernel(program, KERNEL_NAME, source), cl.kernel_work_group_info
        threads = kernel.get_work_group_info(info.WORK_GROUP_SIZE, self.device)
        local_bytes = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, self.device)
        if threads < group_size or local_bytes > self.device.local_mem_size:
            raise base.KernelTooLargeError(
                source,
                f"It allows {threads} of {group_size} threads in a group, and takes {local_bytes} "
                f"of {self.device.local_mem_size} bytes of local memory.",
            )
        return OpenCLKernel(kernel, group_size)

    def kernel(self, program: Any, name: str, source: str = "") -> Any:
        """Apple's driver finishes compiling here, and only now refuses a kernel for its size."""
        try:
            with making_kernels:
                return cl.Kernel(program, name)
        except cl.Error as error:
            self.raise_if_fatal(error)
            reason = f"The driver refused {name}, which may need too much local memory: {error}"
            raise base.KernelTooLargeError(source, reason) from error

    def compile(self, source: str, options: list[str], is_cached: bool = True) -> Any:
        """Return a built program."""
        added = [os.environ.get(name) for name in _ADDED_OPTIONS]
        path = disk_cache.entry(".clbin", source, options, added, self._compiler)
        if is_cached and (binary := disk_cache.load(path)) is not None:
            # A driver may refuse what an earlier one built.
            with contextlib.suppress(cl.Error):
                return self._built(cl.Program(self.context, [self.device], [binary]), options)
        try:
            program = self._built(cl.Program(self.context, source), options)
        except cl.Error as error:
            message = f"{self.name} could not compile a kernel."
            if "unknown target CPU" in str(error):
                message += _OUTDATED_POCL
            raise CompileError(message, source, str(error)) from error
        if is_cached:
            self._save(program, path)
        return program

    def _save(self, program: Any, path: Path) -> None:
        # To give a binary, PoCL compiles again.
        if disk_cache.is_in_use(path.parent) and disk_cache.takes_files(path.parent):
            with contextlib.suppress(cl.Error):
                disk_cache.store(path, bytes(program.binaries[program.devices.index(self.device)]))

    def _built(self, program: Any, options: list[str]) -> Any:
        try:
            _is_building.set(True)
            return program.build(options, [self.device], cache_dir=False)
        finally:
            _is_building.set(False)


def _warn_of_others_logs(text: str) -> None:
    if not _is_building.get():
        _warn_of_log(text)


# PyOpenCL warns of every build log, and a filter for that would hold in all threads.
_is_building = ContextVar("is_building", default=False)
_warn_of_log: Any = getattr(cl, "compiler_output", None)
cl.compiler_output = _warn_of_others_logs


@contextlib.contextmanager
def _as_memory_error(owner: OpenCLDriver) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        owner.raise_if_fatal(error)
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
