"""Measures a program's first run and its memory, in a process that has compiled nothing."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings

from contestants import contestant, load_workloads, make_inputs

import xarrgpu as xg

# PyOpenCL keeps its cache under XDG_CACHE_HOME, and NVIDIA's OpenCL shares CUDA's.
CACHES = (
    "CUPY_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "XARRGPU_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "POCL_CACHE_DIR",
    "XDG_CACHE_HOME",
)


@contextlib.contextmanager
def empty_caches():
    """Give the environment variables under which a process finds no compiled kernel."""
    with tempfile.TemporaryDirectory(prefix="xarrgpu-bench-") as folder:
        caches = {name: os.path.join(folder, name) for name in CACHES}
        for cache in caches.values():
            os.mkdir(cache)
        yield caches


def in_fresh_process(library, program, scale, path):
    """Return `measure`'s figures, or raise RuntimeError with what the process printed."""
    with empty_caches() as caches:
        child = subprocess.run(
            [sys.executable, __file__, json.dumps([library, program, scale, path])],
            env=os.environ | caches,
            capture_output=True,
            text=True,
        )
    if child.returncode:
        raise RuntimeError(f"its process ended with status {child.returncode}\n{child.stderr}")
    return json.loads(child.stdout.splitlines()[-1])


def measure(library, program, scale, path):
    """The clock starts once the library is imported, its device open and the inputs on it."""
    runner, workload = contestant(library), load_workloads(path)[program]
    arguments = runner.upload(make_inputs(workload, scale))
    start = time.perf_counter()
    outputs = runner.launch(workload, arguments)
    runner.wait()
    seconds = time.perf_counter() - start
    del outputs
    peak, reserved = runner.memory(workload, arguments)
    return {"seconds": seconds, "peak": peak, "reserved": reserved}


if __name__ == "__main__":
    warnings.simplefilter("error", xg.HostFallbackWarning)
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
