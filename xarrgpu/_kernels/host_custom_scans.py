"""Shares out a scan with a user's operator among the CPU's threads."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xarrgpu._backends.base import Place
from xarrgpu._kernels import numba_source
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_blocks import Work
from xarrgpu._kernels.host_compiling import compiled
from xarrgpu._kernels.host_frames import Host
from xarrgpu._kernels.host_threads import PART_SIZE, run_parts
from xarrgpu._kernels.host_words import BLOCK
from xarrgpu._kernels.plan import Lines
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._kernels.tiling import ceil_divide

# Cutting lines costs a second pass. It pays only while there are fewer strips of them than this.
_ENOUGH_TASKS = 16


def custom_scan_work(
    host: Host, program: Program, geometry: Geometry, steps: ScanSteps, lines: Lines
) -> Work:
    (outer, length, inner), operands = lines, len(geometry.accesses)
    key = (program, geometry.accesses, geometry.rank, steps, inner > 1)
    name = program.describe("column scan" if inner > 1 else "scan")
    kernel = compiled(host.kernels, key, name, lambda: numba_source.render(*key))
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

    integers = (length, inner, part, *geometry.numbers())

    def work(places: Sequence[Place], scalars: bytes) -> None:
        packed, addresses = np.frombuffer(scalars, np.uint8).copy(), [p.address for p in places]
        arguments = np.array([*addresses[:operands], packed.ctypes.data, *integers], np.int64)
        fields = [np.empty(slots, dtype) for dtype in steps.dtypes]
        totals = [field.ctypes.data for field in fields]

        def run_pass(chosen: Sequence[tuple[int, int]], only_totals: bool) -> None:
            kept = totals if only_totals or steps.finish else addresses[operands:]
            state = np.array([only_totals, *totals, *kept], np.int64)
            first, last = arguments.ctypes.data, state.ctypes.data
            run_parts(lambda k: kernel.ctypes(first, *chosen[k], last), len(chosen), host.threads)

        if totalled:
            run_pass(totalled, only_totals=True)
        run_pass(finished, only_totals=False)

    return work
