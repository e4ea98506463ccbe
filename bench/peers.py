"""What each backend is compared with. A peer works on its own arrays, with its own code."""

import numpy as np


def six_operators(a, b):
    return (a + b) * (a - b) / (b * 2 + 1)


SIX_OPERATORS = "(a + b) * (a - b) / (b * 2 + 1)"


class NumPy:
    name = "NumPy"
    upload = download = staticmethod(np.array)
    sum = staticmethod(np.sum)
    cumsum = staticmethod(np.cumsum)

    def wait(self):
        pass

    def copy(self, target, source):
        np.copyto(target, source)

    def positive(self, x):
        return x[x > 0]


class CuPy(NumPy):
    name = "CuPy"

    def __init__(self):
        import cupy

        self.upload, self.download = cupy.asarray, cupy.asnumpy
        self.sum, self.cumsum = cupy.sum, cupy.cumsum
        self.wait = cupy.cuda.Stream.null.synchronize

    def copy(self, target, source):
        target.data.copy_from_device_async(source.data, source.nbytes)


class PyOpenCL:
    """With a memory pool, as its documentation advises."""

    name = "PyOpenCL"

    def __init__(self, device):
        import pyopencl as cl
        import pyopencl.algorithm
        import pyopencl.array
        import pyopencl.tools

        same = next(
            each
            for platform in cl.get_platforms()
            for each in platform.get_devices()
            if (platform.name.strip(), each.name.strip()) == (device.platform, device.name)
        )
        self._cl = cl
        self._queue = cl.CommandQueue(cl.Context([same]))
        self._pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self._queue))
        self.wait = self._queue.finish
        self.sum, self.cumsum = cl.array.sum, cl.array.cumsum

    def upload(self, host):
        return self._cl.array.to_device(self._queue, host, allocator=self._pool)

    def copy(self, target, source):
        self._cl.enqueue_copy(self._queue, target.data, source.data)

    def positive(self, x):
        kept, count, _ = self._cl.algorithm.copy_if(x, "ary[i] > 0")
        return kept[: int(count.get())]


def peer_for(device):
    if device.backend == "opencl":
        return PyOpenCL(device)
    return CuPy() if device.backend == "cuda" else NumPy()
