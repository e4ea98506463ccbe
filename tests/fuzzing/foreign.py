"""Each backend's own library, at work on memory where xarrgpu does not see it."""

import functools

import numpy as np

import xarrgpu as xg


class NumPyLibrary:
    def make(self, host):
        return host.copy()

    def export(self, x):
        return x.native()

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

    def export(self, x):
        return x.native()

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
_SOURCE = """
long at(long4 place) {
    return place.x * get_global_id(0) + place.y * get_global_id(1) + place.z * get_global_id(2)
        + place.w;
}
kernel void move(global char *to, long4 target, global char *from, long4 source, long size) {
    for (long k = 0; k < size; ++k) to[at(target) + k] = from[at(source) + k];
}
kernel void fill(global char *to, long4 target, char16 value, long size) {
    char bytes[16];
    vstore16(value, 0, bytes);
    for (long k = 0; k < size; ++k) to[at(target) + k] = bytes[k];
}
"""


class PyOpenCLLibrary:
    """It works on the queue of the stream that was current when the array was made or exported.

    xarrgpu orders an array's queue after the work that came before its hand-over. The library's
    own later work on that memory, on other queues, is its own to order.
    """

    def __init__(self):
        import pyopencl.array

        self._cl = pyopencl
        self._launches = []

    def make(self, host):
        return self._dated(self._cl.array.to_device(xg.Stream.current().native(), host))

    def export(self, x):
        return self._dated(x.native())

    def consume(self, x):
        return self.export(xg.from_dlpack(x))

    def fill(self, foreign, value):
        # Not in a buffer, whose release may wait for the kernel.
        item = np.full(1, value, foreign.dtype).tobytes().ljust(16, b"\0")
        self._launch("fill", foreign, *_place(foreign), np.frombuffer(item, np.int8))

    def copy(self, foreign):
        copy = self._cl.array.empty(foreign.queue, foreign.shape, foreign.dtype)
        self._launch("move", foreign, *_place(copy), *_place(foreign))
        return self._dated(copy)

    def get(self, foreign):
        return self.copy(foreign).get()

    def stream_of(self, foreign):
        return xg.Stream.adopt(foreign.queue)

    def _dated(self, foreign):
        foreign.earlier_launches = len(self._launches)
        return foreign

    def _launch(self, name, like, *arguments):
        # PoCL compiles a kernel for each size of group, so one is named.
        shape, group = (*like.shape, 1, 1)[:3], (1, 1, 1)
        size = np.int64(like.dtype.itemsize)
        memory = (like.base_data.associated_memobject or like.base_data).int_ptr
        rivals = [event for at, event in self._launches[like.earlier_launches :] if at == memory]
        kernel = _kernels(like.context)[name]
        event = kernel(like.queue, shape, group, *arguments, size, wait_for=rivals)
        # Another queue may wait only for a command that has been flushed.
        like.queue.flush()
        self._launches.append((memory, event))


def _place(foreign):
    return foreign.base_data, np.array([*(*foreign.strides, 0, 0)[:3], foreign.offset], np.int64)


@functools.cache
def _kernels(context):
    import pyopencl

    program = pyopencl.Program(context, _SOURCE).build()
    return {"move": program.move, "fill": program.fill}


LIBRARIES = {"cpu": NumPyLibrary, "cuda": CuPyLibrary, "opencl": PyOpenCLLibrary}
