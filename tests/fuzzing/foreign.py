"""Each backend's own library, at work on memory where xarrgpu does not see it."""

import functools

import numpy as np

import xarrgpu as xg


class NumPyLibrary:
    def make(self, host):
        return host.copy()

    def consume(self, x):
        return np.from_dlpack(x)

    def fill(self, foreign, value):
        np.ndarray.fill(foreign, value)

    def copy(self, foreign):
        return np.array(foreign, order="C")

    get = copy

    def stream_of(self, foreign):
        """NumPy's work is done when its call returns."""
        return None


class CuPyLibrary:
    """It works on CuPy's null stream, which our other streams do not follow by themselves."""

    def __init__(self):
        import cupy

        self._cupy = cupy

    def make(self, host):
        return self._cupy.asarray(host)

    def consume(self, x):
        return self._cupy.from_dlpack(x)

    def fill(self, foreign, value):
        self._cupy.ndarray.fill(foreign, value)

    def copy(self, foreign):
        copy = self._cupy.empty(foreign.shape, foreign.dtype)
        self._cupy.copyto(copy, foreign)
        return copy

    def get(self, foreign):
        return self.copy(foreign).get()

    def stream_of(self, foreign):
        return xg.Stream.adopt(self._cupy.cuda.get_current_stream())


# PyOpenCL has no kernels for strided arrays. A place is three strides, and then an offset.
_MOVE = """
long at(long4 place) {
    return place.x * get_global_id(0) + place.y * get_global_id(1) + place.z * get_global_id(2)
        + place.w;
}
kernel void move(global char *to, long4 target, global char *from, long4 source, long size) {
    for (long k = 0; k < size; ++k) to[at(target) + k] = from[at(source) + k];
}
"""


class PyOpenCLLibrary:
    """It works on the queue of the stream that was current when the array was made or exported."""

    def __init__(self):
        import pyopencl.array

        self._cl = pyopencl

    def make(self, host):
        return self._cl.array.to_device(xg.Stream.current().native(), host)

    def consume(self, x):
        return xg.from_dlpack(x).native()

    def fill(self, foreign, value):
        flags = self._cl.mem_flags.COPY_HOST_PTR
        item = self._cl.Buffer(foreign.context, flags, hostbuf=np.full(1, value, foreign.dtype))
        self._move(foreign, _place(foreign), (item, np.zeros(4, np.int64)))

    def copy(self, foreign):
        copy = self._cl.array.empty(foreign.queue, foreign.shape, foreign.dtype)
        self._move(foreign, _place(copy), _place(foreign))
        return copy

    def get(self, foreign):
        return self.copy(foreign).get()

    def stream_of(self, foreign):
        return xg.Stream.adopt(foreign.queue)

    def _move(self, like, target, source):
        # PoCL compiles a kernel for each size of group, so one is named.
        shape, group = (*like.shape, 1, 1)[:3], (1, 1, 1)
        size = np.int64(like.dtype.itemsize)
        _mover(like.context)(like.queue, shape, group, *target, *source, size)


def _place(foreign):
    return foreign.base_data, np.array([*(*foreign.strides, 0, 0)[:3], foreign.offset], np.int64)


@functools.cache
def _mover(context):
    import pyopencl

    return pyopencl.Program(context, _MOVE).build().move


LIBRARIES = {"cpu": NumPyLibrary, "cuda": CuPyLibrary, "opencl": PyOpenCLLibrary}
