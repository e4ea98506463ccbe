"""The subclass of CuPy's array."""

from __future__ import annotations

from typing import Any, Self

import cupy

from xarrgpu._array.capsules import DeviceType
from xarrgpu._array.native_base import NativeArray, view_of
from xarrgpu._array.ndarray import ndarray
from xarrgpu._runtime.device import Device, backend_devices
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

    @classmethod
    def _dlpack_device(cls, device: Device) -> tuple[DeviceType, int]:
        return DeviceType.CUDA, backend_devices("cuda").index(device)

    @classmethod
    def _to_capsule(cls, array: ndarray, stream: Any, max_version: Any) -> object:
        # CuPy's current stream now follows our work, and CuPy makes the consumer's follow that.
        native = cls._of(array)
        with cupy.cuda.Device(cls._dlpack_device(array.device)[1]):
            return native.__dlpack__(stream=stream, max_version=max_version)

    _allocation: Allocation


def from_producer(producer: Any) -> ndarray:
    """Import another library's CUDA array through DLPack."""
    _, index = producer.__dlpack_device__()
    with cupy.cuda.Device(index):
        theirs = cupy.from_dlpack(producer)
        # CuPy's record of this memory does not give its true extent, which overlap depends on.
        steps = zip(theirs.shape, theirs.strides, strict=True)
        spans = [(extent - 1) * stride for extent, stride in steps if theirs.size]
        before = -sum(span for span in spans if span < 0)
        size = sum(map(abs, spans)) + theirs.itemsize if theirs.size else 0
        memory = cupy.cuda.UnownedMemory(theirs.data.ptr - before, size, theirs, index)
        pointer = cupy.cuda.MemoryPointer(memory, before)
        return CudaArray._portable(
            cupy.ndarray(theirs.shape, theirs.dtype, pointer, theirs.strides)
        )


def _meet_cupy(allocation: Allocation, index: int) -> None:
    with cupy.cuda.Device(index):
        sharing.hand_over(allocation.block, Stream.adopt(cupy.cuda.get_current_stream()))
