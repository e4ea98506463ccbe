"""Correlates by adding up the products themselves."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from xarrgpu._backends.base import Driver
from xarrgpu._dtypes import DType
from xarrgpu._engine.layout import dense, strided
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import run_kernel, run_on_host
from xarrgpu._functions import reductions
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.manipulation import view
from xarrgpu._functions.matrix_product import sum_of_products
from xarrgpu._kernels import host_correlation
from xarrgpu._kernels.budgets import Budget, within_budget
from xarrgpu._kernels.c_types import tag
from xarrgpu._kernels.matmul import arithmetic
from xarrgpu._kernels.tiling import ceil_divide

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# With so few results, most of a tile would be idle.
_FEW_RESULTS = 32
# From so many, a map over shifted slices beats NumPy's loop on the CPU backend.
_UNROLLED_RESULTS = 1 << 16
_GROUP_SIZE = 128
# The taps in local memory at once, and those that a thread takes between two moves of its window.
_DEPTH = 256
_STEP = 8
# A thread's results, by the size of one. An odd count keeps threads in different banks.
_RUNS = {4: 15, 8: 7, 16: 5}
_SHORT_RUN = 3
# Eight 32-byte vector registers hold the sums on a CPU.
_CHUNK_BYTES = 256
# With few tiles the taps are split, until each compute unit has this many groups.
_GROUPS_PER_UNIT = 4
_SHORTEST_SPAN = 1024


class Sliding(NamedTuple):
    """`size` sums of `taps` times a window, the first of which starts `before` the signal.

    Both vectors have the type in which the products are added up.
    """

    signal: ndarray
    taps: ndarray
    before: int
    size: int


def directly(sliding: Sliding) -> ndarray:
    signal, taps, _, count = sliding
    runtime = signal._runtime
    if runtime.host_visible:
        is_short = len(taps) < host_correlation.BANDED_TAPS[0] and signal.dtype.kind != "c"
        return _unrolled(sliding) if is_short and count >= _UNROLLED_RESULTS else _on_host(sliding)
    if count < _FEW_RESULTS and count + len(taps) - 1 == len(signal):
        windows = view(signal, strided((count, len(taps)), signal._layout.strides * 2))
        return sum_of_products(windows, taps, 1, signal.dtype)
    return within_budget(runtime.driver, partial(_by_kernel, sliding))


def _on_host(sliding: Sliding) -> ndarray:
    signal, taps, before, count = sliding
    result = allocate(signal._runtime, signal.dtype, dense((count,)))
    run_on_host("correlate", partial(host_correlation.correlate, before), (signal, taps), (result,))
    return result


def _unrolled(sliding: Sliding) -> ndarray:
    signal, taps, before, count = sliding
    size, inside = len(taps), len(signal) - len(taps) + 1
    first, *others = [signal[j : j + inside] * taps[j : j + 1] for j in range(size)]
    # A sum is never a negative zero.
    sums = sum(others, first + 0)
    del first, others
    if count == inside:
        return sums
    head = _on_host(Sliding(signal[:size], taps, before, before))
    tail = _on_host(Sliding(signal[-size:], taps, -1, count - inside - before))
    return concatenate((head, sums, tail))


def repair(sliding: Sliding, result: ndarray, doubtful: ndarray) -> None:
    """Compute again at least the `doubtful` results. The host does not wait to learn which."""
    signal, taps, before, _ = sliding
    if signal._runtime.host_visible:
        work = partial(host_correlation.repair, before)
        run_on_host("correlate", work, (signal, taps, doubtful), (result,))
    else:
        attempt = partial(_launch, sliding, result, {"doubtful": doubtful}, len(taps))
        within_budget(signal._runtime.driver, attempt)


def tile_shape(driver: Driver, dtype: DType, count: int, budget: Budget) -> tuple[int, int]:
    """Return the threads of a group, and the results of each."""
    threads = min(budget.threads, _GROUP_SIZE)
    if threads == 1:
        return 1, _CHUNK_BYTES // dtype.itemsize
    run = _RUNS[dtype.itemsize]
    return threads, run if count >= threads * run * driver.limits.compute_units else _SHORT_RUN


def _by_kernel(sliding: Sliding, budget: Budget) -> ndarray:
    signal, taps, _, count = sliding
    runtime, dtype = signal._runtime, signal.dtype
    threads, run = tile_shape(runtime.driver, dtype, count, budget)
    wanted = _GROUPS_PER_UNIT * runtime.driver.limits.compute_units
    span = ceil_divide(len(taps), max(wanted // ceil_divide(count, threads * run), 1))
    span = max(ceil_divide(span, _DEPTH) * _DEPTH, _SHORTEST_SPAN)
    parts = ceil_divide(len(taps), span)
    result = allocate(runtime, dtype, dense((parts, count) if parts > 1 else (count,)))
    _launch(sliding, result, {}, span, budget)
    return reductions.sum(result, 0, dtype) if parts > 1 else result


def _launch(
    sliding: Sliding, result: ndarray, gates: dict[str, ndarray], span: int, budget: Budget
) -> None:
    signal, taps, before, count = sliding
    driver, dtype = signal._runtime.driver, signal.dtype
    threads, run = tile_shape(driver, dtype, count, budget)
    integers = {"length": len(signal), "taps": len(taps), "count": count, "before": before}
    integers |= {"sample_step": signal._layout.strides[0], "tap_step": taps._layout.strides[0]}
    integers["span"] = span
    macros = arithmetic(dtype, driver.is_gpu) | _sums(dtype)
    macros |= {"RUN": run, "DEPTH": _DEPTH, "STEP": _STEP * (threads > 1), "IS_REPAIR": len(gates)}
    groups = ceil_divide(count, threads * run) * ceil_divide(len(taps), span)
    reads = {"signal": signal, "taps": taps, **gates}
    run_kernel("correlate.c", groups, threads, reads, {"result": result}, integers, macros)


def _sums(dtype: DType) -> dict[str, object]:
    if dtype.kind == "c":
        return {"ADD": f"add_{tag(dtype)}", "IS_NAN": f"isnan_{tag(dtype)}"}
    # Signed overflow is undefined in C.
    wrapping = f"(u{8 * dtype.itemsize})" if dtype.kind == "i" else ""
    return {"ADD(a, b)": f"(VALUE)({wrapping}a + {wrapping}b)", "IS_NAN(a)": "(a != a)"}
