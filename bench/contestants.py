"""The libraries that run whole programs, and the comparison of their results."""

import contextlib
import runpy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from timing import forget_inputs

import xarrgpu as xg

COMPARED_AT_ONCE = 1 << 18


def load_workloads(path=None):
    if path is not None:
        return runpy.run_path(str(path))["WORKLOADS"]
    from everyday import WORKLOADS

    return WORKLOADS


def make_inputs(workload, scale):
    return workload.make(np.random.default_rng(0), scale)


class NumPy:
    name = "NumPy"
    xp = np

    def load_libraries(self):
        """Load what the contestants in a process share, so that no first run pays for all."""

    def upload(self, inputs):
        with self.scope():
            arguments = [self.xp.array(x) if isinstance(x, np.ndarray) else x for x in inputs]
        self.wait()
        return arguments

    def launch(self, workload, arguments):
        """Start all the work of a program, and return its outputs."""
        with self.scope():
            result = workload.run(self.xp, *arguments)
        return result if isinstance(result, tuple) else (result,)

    def scope(self):
        return contextlib.nullcontext()

    def wait(self):
        pass

    def download(self, output):
        return np.asarray(output)

    def release(self):
        """Give cached memory back to the driver."""

    def memory(self, workload, arguments):
        """After one run, return the most bytes in use, inputs included, and the bytes reserved.

        A peer runs the program again for this, so that the counting does not slow the timed run.
        """
        tracemalloc.start()
        self.launch(workload, arguments)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak + sum(x.nbytes for x in arguments if isinstance(x, np.ndarray)), None


class CuPy(NumPy):
    name = "CuPy"

    def __init__(self):
        import cupy

        self.xp = cupy

    def load_libraries(self):
        one = self.xp.asarray(np.eye(2))
        self.xp.linalg.cholesky(one @ one)

    def wait(self):
        self.xp.cuda.runtime.deviceSynchronize()

    def download(self, output):
        return self.xp.asnumpy(output)

    def release(self):
        self.xp.get_default_memory_pool().free_all_blocks()

    def memory(self, workload, arguments):
        pool = self.xp.get_default_memory_pool()
        reserved = pool.total_bytes()

        class Peak(self.xp.cuda.MemoryHook):
            name = "Peak"
            most = pool.used_bytes()

            def malloc_postprocess(self, **_):
                self.most = max(self.most, pool.used_bytes())

        peak = Peak()
        with peak:
            self.launch(workload, arguments)
        self.wait()
        return peak.most, reserved


class Jax(NumPy):
    name = "JAX"

    def __init__(self):
        import jax

        jax.config.update("jax_enable_x64", True)
        self.xp, self._finished = jax.numpy, jax.block_until_ready

    def upload(self, inputs):
        return self._finished(super().upload(inputs))

    def launch(self, workload, arguments):
        return self._finished(super().launch(workload, arguments))


class Xarrgpu(NumPy):
    xp = xg

    def __init__(self, device):
        self.device = xg.Device(device)
        self.name = str(self.device)

    def launch(self, workload, arguments):
        forget_inputs(self.device)
        outputs = super().launch(workload, arguments)
        xg.evaluate(*(x for x in outputs if isinstance(x, xg.ndarray)))
        return outputs

    def scope(self):
        return self.device

    def wait(self):
        xg.synchronize()

    def download(self, output):
        return xg.asnumpy(output)

    def release(self):
        xg.Pool.current(self.device).trim()

    def memory(self, workload, arguments):
        stats = xg.Pool.current(self.device).stats()
        return stats.peak_in_use, stats.reserved


def contestant(name):
    others = {"NumPy": NumPy, "CuPy": CuPy, "JAX": Jax}
    return others[name]() if name in others else Xarrgpu(name)


def peer_name(device):
    """CuPy is the peer of a GPU, on a machine where it can run."""
    has_cuda = any(each.backend == "cuda" for each in xg.devices())
    return "CuPy" if device.is_gpu and has_cuda else "NumPy"


def mismatch(outputs, expected, workload):
    """Say how the first wrong output differs, or return None."""
    if len(outputs) != len(expected):
        return f"there are {len(outputs)} outputs, not {len(expected)}"
    for number, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if got.dtype != wanted.dtype or got.shape != wanted.shape:
            return f"output {number} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
        if wrong := _count_wrong(got.ravel(), wanted.ravel(), workload):
            return f"output {number} differs in {wrong:,} of {got.size:,} elements"
    return None


def _count_wrong(got, wanted, workload):
    def in_piece(start):
        ours, theirs = (x[start : start + COMPARED_AT_ONCE] for x in (got, wanted))
        agree = ours == theirs
        if theirs.dtype.kind in "fc" and not agree.all():
            agree = np.isclose(ours, theirs, workload.rtol, workload.atol, equal_nan=True)
        return agree.size - np.count_nonzero(agree)

    with ThreadPoolExecutor() as threads:
        return sum(threads.map(in_piece, range(0, got.size, COMPARED_AT_ONCE)))
