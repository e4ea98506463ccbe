"""Holds a stream up, so that a missing wait shows as a wrong value and not only by luck."""

import contextlib
import functools
import threading

# A CUDA stream cannot be held for good: allocating or loading a kernel may wait for the device.
_CUDA_HOLD_NANOSECONDS = 400_000_000
_PATIENCE_SECONDS = 30


@contextlib.contextmanager
def held(stream):
    """Keep what is enqueued on `stream` inside the block from running until the block ends."""
    release = {"cpu": _hold_cpu, "opencl": _hold_opencl, "cuda": _hold_cuda}[stream.device.backend](
        stream._queue
    )
    # Code that wrongly waits on the host then fails its test, instead of hanging.
    watchdog = threading.Timer(_PATIENCE_SECONDS, release)
    watchdog.start()
    try:
        yield
    finally:
        expired = watchdog.finished.is_set()
        watchdog.cancel()
        if not expired:
            release()
    assert not expired, "the host waited for a stream that was held up"


def _hold_cpu(queue):
    gate = threading.Event()
    queue.submit(gate.wait)
    return gate.set


def _hold_opencl(queue):
    import pyopencl as cl

    gate = cl.UserEvent(queue.handle.context)
    cl.enqueue_barrier(queue.handle, wait_for=[gate])
    return lambda: gate.set_status(cl.command_execution_status.COMPLETE)


def _hold_cuda(queue):
    hold_cuda_stream(queue.handle)
    return lambda: None


def hold_cuda_stream(stream):
    """Keep any library's CUDA stream busy for a while, without telling xarrgpu of it."""
    import cupy
    import numpy as np

    with stream if isinstance(stream, cupy.cuda.Stream) else cupy.cuda.Stream.from_external(stream):
        _delay_kernel()((1,), (1,), (np.uint64(_CUDA_HOLD_NANOSECONDS),))


@functools.cache
def _delay_kernel():
    import cupy

    source = """
    extern "C" __global__ void delay(unsigned long long nanoseconds) {
        unsigned long long start, now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
        do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        while (now - start < nanoseconds);
    }"""
    return cupy.RawKernel(source, "delay")
