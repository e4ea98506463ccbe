"""Runs a chain as separate kernels, where no single one can."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from xarrgpu._backends.base import Place, Shifted
from xarrgpu._kernels.chains import Chain, Frame
from xarrgpu._kernels.geometry import Geometry, Strides
from xarrgpu._kernels.plan import Generators, Lines, Plan

_ALIGNMENT = 256


def in_steps(
    make: Generators, chain: Chain, frame: Frame, lines: Lines, strides: Sequence[Strides]
) -> Plan:
    """The totals go to scratch memory, and after them comes that of each reduction in turn."""
    count, outputs = chain.inputs, chain.program.outputs
    sizes = [lines.outer * lines.inner * dtype.itemsize for dtype in chain.total_dtypes]
    starts = [0, *accumulate(size + -size % _ALIGNMENT for size in sizes)]
    # Among the operands, the totals, the outputs, and the further scratch memory.
    read = [*strides[:count], *[frame.line_strides] * len(sizes)]
    steps: list[tuple[Plan, list[int]]] = []
    for fold, taken, totals in zip(chain.folds, chain.folded, chain.totals, strict=True):
        program = chain.pruned(taken, taken, totals.start)
        plan = make.reduce(program, frame.geometry(read[: totals.start]), fold, lines)
        has_scratch = bool(plan.scratch_bytes or plan.has_idle_scratch)
        steps.append((plan, [*range(totals.stop), *[-1] * has_scratch]))
    # The results of lines come last, since they may overwrite what positions read.
    for per_line, shape in (False, frame.shape), (True, frame.kept_shape):
        if stored := chain.stored(per_line):
            results = [outputs[k] for k in stored]
            geometry = Geometry(shape, read + [strides[count + k] for k in stored], frame.order)
            plan = make.map(chain.pruned(results, results, len(read)), geometry)
            steps.append((plan, [*range(len(read)), *[len(read) + k for k in stored]]))

    def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
        *totals, scratch = (Shifted(places[-1], start) for start in starts)
        known = [*places[:count], *totals, *places[count:-1], scratch]
        for plan, numbers in steps:
            plan.launch(queue, [known[n] for n in numbers], scalars)

    return Plan(launch, starts[-1] + max(_ALIGNMENT, *[plan.scratch_bytes for plan, _ in steps]))
