"""Times the exchange of a small and a large array with other libraries, and checks that nothing is
copied.

python bench/exchange.py [DEVICE] [--large BYTES]
"""

import argparse
import importlib.util
import os

import numpy as np
from timing import medians

import xarrgpu as xg

CALLS = 200

# JAX would take most of the card for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def is_installed(name):
    return importlib.util.find_spec(name) is not None


def consumers(backend):
    """Yield a name, the call that takes our array, and the call that brings its result back."""
    yield "`native()`", xg.ndarray.native, xg.asarray
    if backend == "cpu":
        yield "NumPy, DLPack", np.from_dlpack, xg.from_dlpack
    if backend == "cuda":
        import cupy

        yield "CuPy, DLPack", cupy.from_dlpack, xg.from_dlpack
        if is_installed("numba_cuda"):
            from numba import cuda

            yield "numba-cuda, array interface", cuda.as_cuda_array, xg.asarray
    if backend != "opencl" and is_installed("torch"):
        import torch

        yield "PyTorch, DLPack", torch.from_dlpack, xg.from_dlpack
    if backend != "opencl" and is_installed("jax"):
        import jax

        yield "JAX, DLPack", jax.numpy.from_dlpack, xg.from_dlpack


def microseconds(device, function, arguments):
    contestants = [(lambda each=each: function(each), device.synchronize) for each in arguments]
    return [f"{seconds * 1e6:.1f} µs" for seconds in medians(contestants, CALLS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?")
    parser.add_argument("--large", type=int, default=1 << 30, metavar="BYTES")
    options = parser.parse_args()
    device, sizes = xg.Device(options.device), (1 << 10, options.large)
    print(f"\nExchanges on {device} ({device.name}), of {sizes[0]:,} and {sizes[1]:,} bytes\n")
    print("| | out, small | out, large | in, small | in, large |\n|---|---|---|---|---|")
    for name, take, bring_back in consumers(device.backend):
        ours = [xg.ones(size // 4, "float32", device=device) for size in sizes]
        theirs = [take(each) for each in ours]
        for original, exported in zip(ours, theirs, strict=True):
            assert xg.shares_memory(bring_back(exported), original), f"{name} made a copy"
        times = microseconds(device, take, ours) + microseconds(device, bring_back, theirs)
        print(f"| {name} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
