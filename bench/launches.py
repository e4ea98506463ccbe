"""Times the launch of a user's kernel beside the native library's, and checks every result.

python bench/launches.py [DEVICE]
"""

import argparse

import numpy as np
from checking import same
from timing import Row, medians, print_device, print_table

import xarrgpu as xg

SIZE, GROUP, CALLS = 1024, 256, 2000

CUDA = """
extern "C" __global__ void axpy(const float *x, const float *y, float *out, float a, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}"""

OPENCL = """
kernel void axpy(global const float *x, global const float *y, global float *out, float a, int n) {
    const int i = get_global_id(0);
    if (i < n) out[i] = a * x[i] + y[i];
}"""


def cupy_peer(device, hosts):
    import cupy

    cupy.cuda.Device(device._driver.index).use()
    kernel, arrays = cupy.RawKernel(CUDA, "axpy"), [cupy.asarray(host) for host in hosts]
    # Its scalars are converted beforehand, which ours are not.
    grid, block, arguments = (SIZE // GROUP,), (GROUP,), (*arrays, np.float32(2), np.int32(SIZE))
    wait = cupy.cuda.get_current_stream().synchronize
    return "cupy.RawKernel", lambda: kernel(grid, block, arguments), wait, arrays[-1].get


def pyopencl_peer(device, hosts):
    import pyopencl as cl
    import pyopencl.array

    queue = cl.CommandQueue(cl.Context([device._driver.device]))
    kernel = cl.Kernel(cl.Program(queue.context, OPENCL).build(), "axpy")
    kernel.set_scalar_arg_dtypes([None, None, None, np.float32, np.int32])
    arrays = [pyopencl.array.to_device(queue, host) for host in hosts]
    x, y, out = (array.data for array in arrays)

    def launch():
        kernel(queue, (SIZE,), (GROUP,), x, y, out, 2.0, SIZE)

    return "pyopencl.Kernel", launch, queue.finish, arrays[-1].get


def rows(device):
    hosts = np.random.default_rng(0).random((3, SIZE), np.float32)
    # Doubling is exact, so a fused multiply-add gives the same bits.
    expected = 2 * hosts[0] + hosts[1]
    peer, theirs, their_wait, their_result = PEERS[device.backend](device, hosts)
    x, y, out = map(xg.asarray, hosts)
    axpy = xg.Module(CUDA, OPENCL).axpy
    bound = axpy.bind(a=2.0, n=SIZE, size=SIZE)
    for name, ours in [
        ("Three arrays, two numbers", lambda: axpy(x, y, out, 2.0, SIZE)),
        ("With `size` and `group`", lambda: axpy(x, y, out, 2.0, SIZE, size=SIZE, group=GROUP)),
        ("With the numbers bound", lambda: bound(x, y, out)),
    ]:
        out.set(hosts[2])
        contestants = [(ours, xg.Stream.current().synchronize), (theirs, their_wait)]
        seconds, peer_seconds = medians(contestants, CALLS)
        same(out.get(), expected)
        same(their_result(), expected)
        yield Row(name, seconds, peer, peer_seconds)


PEERS = {"cuda": cupy_peer, "opencl": pyopencl_peer}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", nargs="?")
    with xg.Device(parser.parse_args().device) as device:
        if device.backend not in PEERS:
            parser.error(f"{device} runs no C kernels: name a CUDA or an OpenCL device")
        print_device(device)
        print_table(f"One launch of a user's kernel on {SIZE:,} float32", rows(device))


if __name__ == "__main__":
    main()
