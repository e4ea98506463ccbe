"""The subclass of CuPy's array."""

from __future__ import annotations

from typing import Any, Self

import cupy

from xarrgpu._array.native_base import NativeArray, view_of
from xarrgpu._array.ndarray import ndarray
from xarrgpu._runtime.device import backend_devices
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor import sharing
from xarrgpu._tensor.region import Allocation


class CudaArray(NativeArray, cupy.ndarray):  # type: ignore[misc]
    """A `cupy.ndarray` that records its backend, pool and stream, and has xarrgpu's operations.

    It takes CuPy's arguments, or `CudaArray(shape, dtype, pool=pool)`. Each operation is ordered
    after, and before, the work on CuPy's current stream.
    """

    __module__ = "xarrgpu"
    _parent = cupy.ndarray

    def __new__(cls, *args: Any, pool: Pool | None = None, **options: Any) -> Self:
        if pool is not None:
            return cls._from_pool(pool, "cuda", *args, **options)
        made: Self = cupy.ndarray.__new__(cls, *args, **options)
        return made

    @classmethod
    def _of(cls, array: ndarray) -> Self:
        region = sharing.export(array)
        block, index = region.block, backend_devices("cuda").index(array.device)
        memory = cupy.cuda.UnownedMemory(block.address, block.size, region.allocation, index)
        _meet_cupy(region.allocation, index)
        pointer = cupy.cuda.MemoryPointer(memory, region.offset)
        return cls(array.shape, array.dtype, pointer, array.strides)

    @classmethod
    def _portable(cls, native: Any, runtime: Runtime | None = None) -> ndarray:
        memory, index = native.data.mem, native.data.device_id
        runtime = backend_devices("cuda")[index]._runtime
        allocation = sharing.adopt(runtime, memory, memory.ptr, memory.size)
        if isinstance(native, cls):
            # The record of foreign memory lasts only while something refers to it.
            native._allocation = allocation
        _meet_cupy(allocation, index)
        return view_of(runtime, allocation, native, native.data.ptr - memory.ptr)

    _allocation: Allocation


def _meet_cupy(allocation: Allocation, index: int) -> None:
    with cupy.cuda.Device(index):
        sharing.hand_over(allocation.block, Stream.adopt(cupy.cuda.get_current_stream()))
