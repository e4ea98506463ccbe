"""The CPU backend's elimination: NumPy's, with a stack of small matrices shared among threads."""

from __future__ import annotations

import numpy as np

from xarrgpu._backends.cpu_libraries import decompose_on_host
from xarrgpu._dtypes import HostArray
from xarrgpu._kernels.elimination import FALLIBLE
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._kernels.tiling import ceil_divide
from xarrgpu._threads.interrupts import synchronous

# NumPy's copies of a part of so many elements stay in the cache.
_PART_SIZE = 1 << 16
# From this many rows, LAPACK has threads of its own.
_THREADED_ORDER = 100


def eliminate_on_host(routine: str, threads: int, *arrays: HostArray) -> None:
    """The arrays are the operands, the results, and for a routine that can fail, a set flag."""
    if routine in FALLIBLE:
        is_regular, arrays = arrays[-1], arrays[:-1]
    count, stack = 1 + (routine == "solve"), arrays[0].shape[:-2]
    parts = 1
    if stack and arrays[0].shape[-1] < _THREADED_ORDER:
        arrays = tuple([each.swapaxes(0, stack.index(max(stack))) for each in arrays])
        parts = min(ceil_divide(arrays[0].size, _PART_SIZE), max(stack))

    def work(part: int) -> None:
        own = arrays
        if parts > 1:
            start, stop = (max(stack) * each // parts for each in (part, part + 1))
            own = tuple([each[start:stop] for each in arrays])
        try:
            found = decompose_on_host(routine, own[:count], {})
        except synchronous(np.linalg.LinAlgError):
            is_regular[...] = False
            return
        for target, values in zip(own[count:], found, strict=True):
            target[...] = values

    run_parts(work, parts, threads)
