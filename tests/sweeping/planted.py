"""Faulty kernels. A checker that is silent about them was not watching."""

import contextlib

import xarrgpu as xg

_MODULE = xg.Module(
    cuda="""
    __global__ void planted_overrun(int *x) { x[threadIdx.x + 1] = 1; }
    __global__ void planted_race(int *x) {
        volatile __shared__ int passed[64];
        passed[threadIdx.x] = threadIdx.x;
        x[threadIdx.x] = passed[63 - threadIdx.x];
    }
    """,
    opencl="""
    kernel void planted_overrun(global int *x) { x[get_local_id(0) + 1] = 1; }
    kernel void planted_race(global int *x) {
        volatile local int passed[16];
        passed[get_local_id(0)] = get_local_id(0);
        x[get_local_id(0)] = passed[15 - get_local_id(0)];
    }
    """,
)


def overrun(device):
    """Pass the end by one element, which a pool that rounds would hide."""
    x = xg.zeros(5, "int32")
    if device.backend == "cpu":
        import ctypes

        ctypes.memset(x.native().ctypes.data + x.nbytes, 1, 1)
        return
    _MODULE.planted_overrun(x, group=5)
    # A checker may make the launch fail.
    with contextlib.suppress(RuntimeError):
        device.synchronize()


def race(device):
    """Leave out a barrier. On CUDA the two threads are in different warps."""
    threads = 64 if device.backend == "cuda" else 16
    _MODULE.planted_race(xg.zeros(threads, "int32"), group=threads)
    device.synchronize()


FAULTS = {"race": race, "overrun": overrun}
