"""CUDA, through CuPy's bindings to the runtime, the driver and NVRTC."""

from __future__ import annotations

import ctypes
import importlib
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cupy
import numpy as np
from cupy_backends.cuda.api import driver, runtime
from cupy_backends.cuda.libs import nvrtc

from xarrgpu._backends import base, cuda_targets, disk_cache
from xarrgpu._backends.batches import batchable
from xarrgpu._backends.cuda_graphs import KernelNode
from xarrgpu._backends.cuda_launches import launch_maker
from xarrgpu._backends.cuda_libraries import CudaLibraries
from xarrgpu._backends.cuda_queue import CudaClock, CudaLane, CudaQueue
from xarrgpu._backends.dialects import KERNEL_NAME, NVRTC_OPTIONS, prelude
from xarrgpu._backends.host_addresses import host_address
from xarrgpu._dtypes import HostArray
from xarrgpu._errors import BackendUnavailableError, CompileError, FatalDeviceError
from xarrgpu._threads.interrupts import synchronous

_OUT_OF_MEMORY = 2
# The errors that stay with a context: bad hardware, and kernels that fault, trap or time out.
_FATAL = frozenset((214, 220, 226, 700, 702, 710, *range(714, 720), 721))
_DRIVER_ERRORS = (runtime.CUDARuntimeError, driver.CUDADriverError)
_Result = TypeVar("_Result")


def find_drivers() -> list[base.Driver]:
    """List every card, since other libraries name one by its index. Some may be unsuitable."""
    if runtime.is_hip:
        raise base.UnsuitableError(
            "this CuPy is built for ROCm. AMD's cards run through OpenCL: install AMD's OpenCL "
            "driver, then pip install 'xarrgpu[opencl]'."
        )
    try:
        count = runtime.getDeviceCount()
        if count == 0:
            raise BackendUnavailableError("no CUDA device was found")
        nvrtc.getVersion()
        drivers: list[base.Driver] = [CudaDriver(index) for index in range(count)]
    except synchronous(RuntimeError) as error:
        raise BackendUnavailableError(str(error)) from error
    if all(each.unsuitable for each in drivers):
        raise base.UnsuitableError(drivers[0].unsuitable)
    return drivers


class CudaKernel(base.Kernel):
    def __init__(self, owner: CudaDriver, cubin: bytes, group_size: int) -> None:
        self.driver = owner
        self.group_size = group_size
        self._module = cupy.cuda.Module()
        self._module.load(cubin)
        self.function: int = self._module.get_function(KERNEL_NAME).ptr

    def bind(self, groups: int, places: int, fixed: bytes, scalar_bytes: int) -> base.Launch:
        owner = self.driver
        pack_into = struct.Struct(f"{places}Q{len(fixed)}s{scalar_bytes}s").pack_into
        packing = pack_into, owner.arguments, owner.parameters, fixed
        shape = (groups, 1, 1), (self.group_size, 1, 1), 0
        launch = launch_maker(places)(owner, self.function, *packing, *shape, self)
        batchable(launch, (KernelNode(self, groups, fixed, scalar_bytes),))
        return launch


class CudaDriver(base.CompilingDriver):
    backend = "cuda"
    platform = "NVIDIA CUDA"
    is_gpu = True

    def __init__(self, index: int) -> None:
        properties = runtime.getDeviceProperties(index)
        release = runtime.driverGetVersion()
        self.index = index
        self.name = properties["name"].decode()
        compiler = "NVRTC {}.{}".format(*nvrtc.getVersion())
        self._compiler = compiler, _nvrtc_bytes()
        self.version = f"CUDA {release // 1000}.{release % 1000 // 10}, {compiler}"
        self.bus = properties["pciBusID"]
        self.limits = base.Limits(
            memory_bytes=properties["totalGlobalMem"],
            max_allocation_bytes=properties["totalGlobalMem"],
            compute_units=properties["multiProcessorCount"],
            warp_size=properties["warpSize"],
            max_group_size=properties["maxThreadsPerBlock"],
            local_memory_bytes=properties["sharedMemPerBlock"],
            float64=True,
        )
        self._architecture: int = properties["major"] * 10 + properties["minor"]
        self._supported = tuple(map(int, nvrtc.getSupportedArchs()))
        if (target := cuda_targets.target_for(self._architecture, self._supported)) is None:
            self.unsuitable = cuda_targets.too_old(
                self.name, self._architecture, compiler, self._supported
            )
        room = cuda_targets.argument_bytes(target or 0, nvrtc.getVersion(), release)
        self.traits = base.Traits("groups", room, groups_progress=True, takes_ptx=True)
        # Our kernels need no textures and no device runtime, whose headers take time to read.
        self._options = (*NVRTC_OPTIONS, *["--minimal"] * (nvrtc.getVersion() >= (12, 4)))
        self.context = -1
        self.libraries: CudaLibraries = CudaLibraries(self)
        self.spare_events: list[int] = []
        self.spare_timers: list[int] = []
        # Every launch packs its one struct argument here, under the device's lock.
        self.arguments = ctypes.create_string_buffer(room)
        self._argument_list = (ctypes.c_void_p * 1)(ctypes.addressof(self.arguments))
        self.parameters = ctypes.addressof(self._argument_list)

    def call(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """Call `function` on this device, and leave the thread on the device that it had."""
        try:
            if driver.ctxGetCurrent() == self.context:
                return function(*args)
            return self._call_from_elsewhere(function, *args)
        except Exception as error:
            self.raise_if_fatal(error)
            raise

    def _call_from_elsewhere(self, function: Callable[..., _Result], *args: Any) -> _Result:
        current = driver.ctxGetCurrent()
        if self.context == -1:
            runtime.setDevice(self.index)
            runtime.free(0)  # Starts the device's primary context.
            self.context = driver.ctxGetCurrent()
        driver.ctxSetCurrent(self.context)
        try:
            return function(*args)
        finally:
            # A thread without a context is on device 0, so it may as well keep that one's.
            if current or self.index:
                driver.ctxSetCurrent(current)

    def raise_if_fatal(self, error: Exception) -> None:
        if isinstance(error, FatalDeviceError):
            return
        if getattr(error, "status", None) in _FATAL and isinstance(error, _DRIVER_ERRORS):
            self.give_up(error)
        # The libraries have codes of their own, but a dead context fails every call.
        try:
            self._call_from_elsewhere(runtime.memGetInfo)
        except synchronous(_DRIVER_ERRORS) as probed:
            if probed.status in _FATAL:
                self.give_up(probed)

    def open(self) -> CudaQueue:
        if self.unsuitable:
            raise BackendUnavailableError(self.unsuitable)
        self.call(driver.ctxGetCurrent)
        return CudaQueue(self, cupy.cuda.Stream.null)

    def close(self) -> None:
        self.call(self.libraries.release)

    def new_lane(self) -> CudaLane:
        return CudaLane(self, self.new_queue().handle)

    def new_queue(self, timed: bool = False) -> CudaQueue:
        return CudaQueue(self, self.call(lambda: cupy.cuda.Stream(non_blocking=True)))

    def adopt_queue(self, foreign: Any) -> CudaQueue:
        return CudaQueue(self, foreign)

    def allocate(self, nbytes: int) -> base.Memory:
        return self._allocate(cupy.cuda.Memory, nbytes)

    def _allocate(self, kind: Callable[..., Any], *args: int) -> Any:
        try:
            return self.call(kind, *args)
        except runtime.CUDARuntimeError as error:
            if error.status == _OUT_OF_MEMORY:
                raise MemoryError from error
            raise

    def address(self, memory: base.Memory) -> int:
        return int(memory.ptr)

    def part(self, memory: base.Memory, offset: int, nbytes: int) -> base.Memory:
        return cupy.cuda.UnownedMemory(memory.ptr + offset, nbytes, memory, self.index)

    def reaches(self, other: base.Driver) -> bool:
        return isinstance(other, CudaDriver)

    def pinned_buffer(self, nbytes: int) -> HostArray:
        pinned = self._allocate(cupy.cuda.PinnedMemory, nbytes, runtime.hostAllocPortable)
        return np.frombuffer(cupy.cuda.PinnedMemoryPointer(pinned, 0), np.uint8, nbytes)

    def is_pinned(self, host: HostArray) -> bool:
        first = host_address(host)
        return self._is_pinned_at(first) and self._is_pinned_at(first + host.nbytes - 1)

    def _is_pinned_at(self, address: int) -> bool:
        return bool(self.call(runtime.pointerGetAttributes, address).type == runtime.memoryTypeHost)

    def new_clock(self) -> CudaClock:
        return CudaClock(self.new_queue())

    def free_bytes(self) -> int:
        return int(self.call(runtime.memGetInfo)[0])

    def wait_for_other_libraries(self) -> None:
        self.call(runtime.deviceSynchronize)

    def clear(self, queue: CudaQueue, place: base.Place, nbytes: int) -> None:
        self.call(runtime.memsetAsync, place.address, 0, nbytes, queue.pointer)

    def build(self, body: str, group_size: int) -> CudaKernel:
        binary, _ = self.compile(self._options, prelude("cuda") + body)
        return self.call(CudaKernel, self, binary, group_size)

    @property
    def target(self) -> int:
        """The architecture to compile for, which is the card's if the compiler knows it."""
        target = cuda_targets.target_for(self._architecture, self._supported)
        assert target is not None, "an unsuitable card is never opened"
        return target

    def compile(
        self, options: Sequence[str], source: str, names: Sequence[str] = (), ptx: bool = False
    ) -> tuple[bytes, list[str]]:
        """Return the code, and the mangled form of each name expression."""
        # For a card that the compiler does not know, the driver translates PTX.
        native = self.target == self._architecture and not ptx
        options = (*options, f"--gpu-architecture={'sm' if native else 'compute'}_{self.target}")
        path = disk_cache.entry(".cubin", source, options, tuple(names), self._compiler)
        content = disk_cache.load(path)
        if content is None:
            content = _compile(source, options, names, native)
            disk_cache.store(path, content)
        *mangled, binary = content.split(b"\n", len(names))
        return binary, [name.decode() for name in mangled]


def _nvrtc_bytes() -> int | None:
    """Return the library's size, which tells apart the patches that its version leaves out."""
    try:
        found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc")
        return os.path.getsize(found.abs_path) if found.abs_path else None
    except synchronous((ImportError, OSError, RuntimeError)):
        return None


def _compile(source: str, options: Sequence[str], names: Sequence[str], native: bool) -> bytes:
    """Return a line for each mangled name, and then the code."""
    # CuPy's own compile path appends -ftz=true, which flushes subnormals.
    program = nvrtc.createProgram(source, "xarrgpu.cu", (), ())
    try:
        for name in names:
            nvrtc.addNameExpression(program, name)
        nvrtc.compileProgram(program, options)
        lines = "".join(f"{nvrtc.getLoweredName(program, name)}\n" for name in names)
        return lines.encode() + bytes(nvrtc.getCUBIN(program) if native else nvrtc.getPTX(program))
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise CompileError("NVRTC could not compile a kernel.", source, log) from error
    finally:
        nvrtc.destroyProgram(program)
