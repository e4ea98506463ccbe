"""Loads and launches users' CUDA kernels."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cupy
from cupy_backends.cuda.api import driver, runtime

from xarrgpu._backends.base import Launch
from xarrgpu._backends.cuda import CudaDriver
from xarrgpu._backends.cuda_launches import launch_maker
from xarrgpu._backends.modules import Function, Grid, KernelLimits, Slot, local_bytes_of

_POINTER_BYTES = 8


@cache
def library_options() -> tuple[str, ...]:
    """Return the options that find CuPy's headers, and the toolkit's if they are installed."""
    from cuda.pathfinder import find_nvidia_header_directory  # type: ignore[import-untyped, import-not-found, unused-ignore]

    own = Path(cupy.__file__).parent / "_core" / "include"
    bundled = [own / "cupy" / "_cccl" / name for name in ("cub", "thrust", "libcudacxx")]
    folders = [*bundled, own, find_nvidia_header_directory("cudart")]
    # The version is there for the disk cache, since new headers may come to the same folders.
    version = f"-DXARRGPU_CUPY={cupy.__version__}"
    return (version, *[f"-I{folder}" for folder in folders if folder])


@cache
def _array_type(item: Any, length: int) -> Any:
    """ctypes keeps these weakly, and one that is dropped waits for the cycle collector."""
    return item * length


def owner_of_context(context: int, drivers: Sequence[CudaDriver]) -> CudaDriver | None:
    """Return the driver whose primary context this is. The handle is only compared."""
    if context == driver.ctxGetCurrent():
        drivers = [drivers[driver.ctxGetDevice()]]
    # Asking a driver starts its context, so those that have one come first.
    for each in sorted(drivers, key=lambda each: each.context == -1):
        if each.call(driver.ctxGetCurrent) == context:
            return each
    return None


class CudaModule:
    def __init__(self, owner: CudaDriver, binary: bytes) -> None:
        self.driver = owner
        self.handle = cupy.cuda.Module()
        owner.call(self.handle.load, binary)
        self.properties = runtime.getDeviceProperties(owner.index)

    def address_of(self, symbol: str) -> int:
        return int(self.driver.call(self.handle.get_global_var, symbol))


class CudaFunction(Function):
    def __init__(self, module: CudaModule, name: str) -> None:
        owner, properties = module.driver, module.properties
        self._driver = owner
        # It keeps the module loaded.
        self._function = owner.call(module.handle.get_function, name)
        static_bytes = self._attribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        self._usual_bytes = properties["sharedMemPerBlock"] - static_bytes
        self.limits = KernelLimits(
            most_threads=self._attribute(driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
            multiple=owner.limits.warp_size,
            largest_group=tuple(properties["maxThreadsDim"]),
            most_groups=tuple(properties["maxGridSize"]),
            local_bytes=max(properties["sharedMemPerBlockOptin"] - static_bytes, self._usual_bytes),
        )

    def _attribute(self, which: int) -> int:
        return int(self._driver.call(driver.funcGetAttribute, which, self._function.ptr))

    def bind(self, slots: Sequence[Slot], places: int, grid: Grid) -> Launch:
        owner, function = self._driver, self._function.ptr
        shared = local_bytes_of(slots)
        if shared > self._usual_bytes:
            # The most, so that no launch that is already planned loses its allowance.
            attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            owner.call(driver.funcSetAttribute, function, attribute, self.limits.local_bytes)
        scalar_bytes = sum(slot.nbytes for slot in slots if slot.kind == "value")
        packing = struct.Struct(f"{places}Q0s{scalar_bytes}s")
        arguments = _array_type(ctypes.c_char, packing.size + 1)()
        offsets = [
            slot.start * _POINTER_BYTES
            if slot.kind == "pointer"
            else places * _POINTER_BYTES + slot.start
            for slot in slots
            if slot.kind != "local"
        ]
        first = ctypes.addressof(arguments)
        pointers = _array_type(ctypes.c_void_p, len(offsets) + 1)(
            *[first + each for each in offsets]
        )
        packer = packing.pack_into, arguments, ctypes.addressof(pointers), b""
        shape = grid.groups, grid.group, shared
        return launch_maker(places)(owner, function, *packer, *shape, (self, pointers))
