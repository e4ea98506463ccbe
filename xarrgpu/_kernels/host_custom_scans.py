"""Shares out a scan with a user's operator among the CPU's threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_passes import Span, address_of, numba_kernel, runner
from xarrgpu._kernels.host_threads import PART_SIZE, run_parts
from xarrgpu._kernels.numba_scans import COLUMNS
from xarrgpu._kernels.numba_source import BLOCK
from xarrgpu._kernels.plan import Lines
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._kernels.tiling import ceil_divide
from xarrgpu._runtime.kernel_cache import KernelCache

# Cutting lines costs a second pass. It pays only while there are fewer strips of them than this.
_ENOUGH_TASKS = 16


def custom_scan_job(
    program: Program,
    geometry: Geometry,
    steps: ScanSteps,
    lines: Lines,
    kernels: KernelCache,
    threads: int,
) -> Callable[[Sequence[Span], bytes], None]:
    outer, length, inner = lines
    accesses, name = geometry.accesses, COLUMNS if inner > 1 else "scan"
    kernel = numba_kernel(name, program, accesses, geometry.rank, steps, kernels)
    rows, strips = PART_SIZE // min(inner, BLOCK), range(0, inner, BLOCK)
    wanted_parts = ceil_divide(_ENOUGH_TASKS, outer * len(strips))
    part = min(max(ceil_divide(length, wanted_parts), rows), PART_SIZE)
    # A task takes the rows of several short lines, or of one part of long ones.
    batch = max(rows // length, 1) * length
    tasks = [
        (row * inner + column, min(row + part, first + batch, outer * length) * inner)
        for first in range(0, outer * length, batch)
        for row in range(first, first + length, part)
        for column in strips
    ]
    totalled = [task for task in tasks if task[1] % (length * inner)]
    finished = [task for task in tasks if steps.finish or task[1] % (length * inner) == 0]
    slots = outer * ceil_divide(length, part) * inner if totalled else 0

    def job(spans: Sequence[Span], scalars: bytes) -> None:
        run = runner(kernel, geometry, spans, scalars, (length, inner, part))
        totals = [(np.empty(slots, dtype), 0) for dtype in steps.dtypes]

        def run_pass(chosen: Sequence[tuple[int, int]], only_totals: bool) -> None:
            kept = totals if only_totals or steps.finish else spans[len(accesses) :]
            state = np.array([only_totals, *map(address_of, (*totals, *kept))], np.int64)
            run_parts(lambda task: run(*chosen[task], state), len(chosen), threads)

        if totalled:
            run_pass(totalled, only_totals=True)
        run_pass(finished, only_totals=False)

    return job
