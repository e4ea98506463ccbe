"""Chooses the other library's CUDA stream with which our work on shared memory is ordered."""

from __future__ import annotations

import sys
from typing import Any

import cupy

from xarrgpu._backends.cuda_queue import CudaQueue
from xarrgpu._runtime.foreign import LEGACY_STREAM, CudaStreamHandle, as_handle
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream

# CUDA's number for the per-thread default stream, which is a different one in each thread.
_PER_THREAD_STREAM = 2


def of_cupy(runtime: Runtime) -> Stream:
    """Return CuPy's current stream."""
    driver: Any = runtime.driver
    return Stream._running_on(runtime, cupy.cuda.get_current_stream(driver.index))


def current(runtime: Runtime) -> Stream:
    """Return the current stream of PyTorch, if that is not the default one, or else of CuPy."""
    torch_cuda, driver = sys.modules.get("torch.cuda"), runtime.driver
    if torch_cuda is not None and torch_cuda.is_initialized():
        stream = torch_cuda.current_stream(driver.index)  # type: ignore[attr-defined]
        if stream.cuda_stream:
            return Stream._running_on(runtime, as_handle(stream))
    return of_cupy(runtime)


def known(runtime: Runtime, address: int) -> Stream | None:
    """Return the stream at an address, if there is an object by which to keep it valid."""
    if address in (0, LEGACY_STREAM):
        return runtime.default_scope.stream
    if address != _PER_THREAD_STREAM:
        for stream in (current(runtime), of_cupy(runtime), *runtime._all_streams()):
            handle = stream._queue.handle
            if handle.ptr == address and not isinstance(handle, CudaStreamHandle):
                return stream
    return None


def of_producer(runtime: Runtime, address: int | None, producer: object) -> Stream:
    """Return a stream that follows the work on the one that a producer's interface names."""
    if address is None:
        return current(runtime)
    if address == _PER_THREAD_STREAM:
        # The legacy default stream waits for those of all threads, and they for it.
        return runtime.default_scope.stream
    # Hold only the producer's stream if it has one, since holding the producer can make a cycle.
    own_stream = getattr(producer, "stream", None)
    keeper = own_stream if hasattr(own_stream, "__cuda_stream__") else producer
    handle = CudaStreamHandle(address, keeper)
    return known(runtime, address) or Stream._wrap(runtime, runtime.driver.adopt_queue(handle))


def number(stream: Stream) -> int:
    """Return what DLPack calls a stream."""
    address: int = stream._queue.handle.ptr
    # PyTorch refuses the per-thread stream, which follows the legacy one anyway.
    return LEGACY_STREAM if address in (0, _PER_THREAD_STREAM) else address


def make_follow(address: int, leader: Stream) -> None:
    """Make the stream at an address wait for the work that `leader` has been given."""
    driver: Any = leader._runtime.driver
    follower = CudaQueue(driver, CudaStreamHandle(address, None))
    if follower.pointer != leader._queue.handle.ptr:
        with leader._runtime.lock:
            follower.wait(leader._queue.record())  # type: ignore[arg-type]
