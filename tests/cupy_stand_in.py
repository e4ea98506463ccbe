"""Stands in for CuPy and its cards in a process of its own, and notes what it is asked to do."""

import itertools
import sys
import types
from pathlib import Path
from unittest.mock import MagicMock

# What `nvrtcGetSupportedArchs` returns in each release.
_OLD = (50, 52, 53, 60, 61, 62, 70, 72)
ARCHITECTURES = {
    (12, 0): (*_OLD, 75, 80, 86, 87, 89, 90),
    (12, 8): (*_OLD, 75, 80, 86, 87, 89, 90, 100, 101, 120),
    (13, 5): (75, 80, 86, 87, 88, 89, 90, 100, 103, 107, 110, 120, 121),
}
_NOT_READY = 600


def script(code, *arguments, **options):
    """Return a program that runs `code` with the stand-in as `cuda`."""
    return (
        f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n"
        f"import cupy_stand_in; cuda = cupy_stand_in.Cuda(*{arguments!r}, **{options!r})\n"
        f"import xarrgpu as xg\n{code}"
    )


class Cuda:
    """A stream's work is done unless its address is in `busy`."""

    def __init__(self, cards, nvrtc=(13, 5), is_hip=False):
        self.busy, self.products, self.waits, self.handles = set(), [], [], set()
        self._numbers, self._events, self._current = itertools.count(1), {}, 0
        self.cupy, backends = MagicMock(), MagicMock()
        self.nvrtc, self.runtime = backends.cuda.libs.nvrtc, backends.cuda.api.runtime
        self._describe(cards, nvrtc, is_hip)
        self._make_streams()
        self._make_blas()
        backends.cuda.api.driver.CUDADriverError = type("DriverError", (RuntimeError,), {})
        sys.modules.update(
            {
                "cupy": self.cupy,
                "cupy.cuda": self.cupy.cuda,
                "cupyx": MagicMock(),
                "cupy_backends": backends,
                "cupy_backends.cuda.api": backends.cuda.api,
                "cupy_backends.cuda.libs": backends.cuda.libs,
            }
        )

    def _describe(self, cards, version, is_hip):
        runtime, nvrtc = self.runtime, self.nvrtc
        runtime.is_hip = is_hip
        runtime.CUDARuntimeError = type("CUDARuntimeError", (RuntimeError,), {})
        runtime.getDeviceCount.return_value = len(cards)
        runtime.driverGetVersion.return_value = 13000
        runtime.getDeviceProperties = lambda index: {
            "name": f"Card {cards[index]}".encode(),
            "major": cards[index] // 10,
            "minor": cards[index] % 10,
            "pciBusID": index,
            "totalGlobalMem": 1 << 30,
            "multiProcessorCount": 8,
            "warpSize": 32,
            "maxThreadsPerBlock": 1024,
            "sharedMemPerBlock": 48 << 10,
        }
        nvrtc.getVersion.return_value = version
        nvrtc.getSupportedArchs.return_value = ARCHITECTURES[version]
        nvrtc.getCUBIN.return_value, nvrtc.getPTX.return_value = b"cubin", b"ptx"

    def _make_streams(self):
        cuda, runtime = self, self.runtime

        class Stream:
            def __init__(self, non_blocking=False):
                self.ptr = next(cuda._numbers) if non_blocking else 0

            def __enter__(self):
                cuda._current = self.ptr

            def __exit__(self, *exception):
                cuda._current = 0

        def finish(stream):
            self.waits.append(stream)
            self.busy.discard(stream)

        Stream.null = Stream()
        self.cupy.cuda.Stream = Stream
        self.cupy.ndarray = type("ndarray", (), {})
        self.cupy.cuda.Memory = lambda nbytes: types.SimpleNamespace(ptr=next(self._numbers) << 32)
        runtime.eventCreateWithFlags = lambda flags: next(self._numbers)
        runtime.eventRecord = self._events.__setitem__
        runtime.streamQuery = lambda stream: _NOT_READY * (stream in self.busy)
        runtime.eventQuery = lambda event: runtime.streamQuery(self._events[event])
        runtime.streamSynchronize = finish
        runtime.eventSynchronize = lambda event: finish(self._events[event])

    def _make_blas(self):
        def create():
            self.handles.add(handle := next(self._numbers))
            return handle

        def multiply(handle, *arguments):
            self.products.append((handle, self._current))
            self.busy.add(self._current)

        blas = self.cupy.cuda.cublas
        blas.CUBLASError = type("CUBLASError", (RuntimeError,), {"status": 3})
        blas.create, blas.destroy = create, self.handles.remove
        blas.gemmEx = blas.gemmStridedBatchedEx = multiply
