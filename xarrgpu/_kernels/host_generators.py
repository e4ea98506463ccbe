"""The generators for the CPU backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xarrgpu._backends.base import Driver, Place
from xarrgpu._dtypes import INT64, HostArray
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import Fold, neutral
from xarrgpu._kernels.geometry import Access, Geometry
from xarrgpu._kernels.host_blocks import blocks, rest_of
from xarrgpu._kernels.host_custom_scans import custom_scan_job
from xarrgpu._kernels.host_lines import LineReducer, Reader, box_reader, scan_lines
from xarrgpu._kernels.host_passes import (
    NO_STATE,
    Evaluation,
    Pass,
    Runner,
    Span,
    Step,
    compiled_evaluation,
    compiled_pass,
    mixed_pass,
    numpy_evaluation,
    numpy_pass,
)
from xarrgpu._kernels.host_threads import PART_SIZE, run_parts
from xarrgpu._kernels.numba_expressions import can_compile
from xarrgpu._kernels.numba_source import carry_dtype
from xarrgpu._kernels.operations import Operation, text_for
from xarrgpu._kernels.plan import Lines, Plan
from xarrgpu._kernels.program import Builder, Program, identity
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._kernels.tiling import ceil_divide
from xarrgpu._runtime.kernel_cache import KernelCache

# Below this many positions NumPy's ufuncs are about as fast, and there is nothing to compile.
COMPILE_SIZE = 1 << 17


class HostGenerators:
    def __init__(self, driver: Driver, kernels: KernelCache) -> None:
        self._kernels = kernels
        self._threads = driver.limits.compute_units
        self._always_compile = driver.traits.always_compile

    def map(self, program: Program, geometry: Geometry) -> Plan:
        store = self._pass(program, geometry, Step("map"))

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            self._run(store(spans, scalars), geometry, None)

        return _plan(job, geometry)

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        evaluation = self._evaluation(program, geometry)

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            evaluate, target = (
                evaluation(spans, scalars),
                rest_of(*spans[-1], program.output_dtypes[0]),
            )
            # On one thread and in order, so the last of equal offsets wins.
            for start, stop in blocks(0, geometry.size):
                values, offsets, flags = evaluate(start, stop)
                if not flags.all():
                    values, offsets = values[flags], offsets[flags]
                if operator is None:
                    target[offsets] = values
                else:
                    _ufunc(operator).at(target, offsets, values)

        return _plan(job, geometry)

    def tally(self, program: Program, geometry: Geometry, bins: int) -> Plan:
        return self.scatter(program, geometry, ops.ADD)

    def reduce(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Plan:
        if lines.is_single and fold.operator is not None:
            return self._total(program, geometry, fold.operator, fold.start[0])
        reader, reducer = (
            self._reader(program, geometry, lines),
            LineReducer(fold, lines, self._threads),
        )

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            outputs = [
                np.ndarray((lines.outer, lines.inner), fold.dtypes[k], *span)
                for k, span in zip(fold.kept, spans[len(program.input_dtypes) :], strict=True)
            ]
            reducer.run(reader(spans, scalars), outputs)

        return _plan(job, geometry)

    def _total(
        self, program: Program, geometry: Geometry, operator: Operation, start: HostArray
    ) -> Plan:
        totals_of = self._totals(program, geometry, operator)

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            totals = totals_of(spans, scalars)
            totals[0] = start
            np.ndarray((), start.dtype, *spans[-1])[...] = _accumulate(operator, totals)[-1]

        return _plan(job, geometry)

    def scan(self, program: Program, geometry: Geometry, operator: Operation, lines: Lines) -> Plan:
        inputs = geometry.of_operands(range(len(program.input_dtypes)))
        if not lines.is_single:
            return self._scan_lines(program, inputs, operator, lines)
        carries_of = self._carries(program, inputs, operator)
        finish = self._pass(program, geometry, Step("scan", operator))

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            self._run(finish(spans, scalars), geometry, carries_of(spans, scalars))

        return _plan(job, geometry)

    def _scan_lines(
        self, program: Program, geometry: Geometry, operator: Operation, lines: Lines
    ) -> Plan:
        reader = self._reader(program, geometry, lines)

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            output = np.ndarray(lines, program.output_dtypes[0], *spans[-1])
            scan_lines(reader(spans, scalars), _ufunc(operator), output, self._threads)

        return _plan(job, geometry)

    def custom_scan(
        self, program: Program, geometry: Geometry, steps: ScanSteps, lines: Lines
    ) -> Plan:
        job = custom_scan_job(program, geometry, steps, lines, self._kernels, self._threads)
        return _plan(job, geometry)

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        builder = Builder(program)
        flags = builder.finish(builder.cast(program.outputs[1], INT64))
        carries_of = self._carries(flags, geometry, ops.ADD)
        finish = self._pass(program, geometry, Step("compact", None, room, stride))

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            counts = carries_of(spans, scalars)
            self._run(finish(spans, scalars), geometry, counts)
            np.ndarray((), INT64, *spans[-1])[...] = counts[-1]

        return _plan(job, geometry)

    def _pass(self, program: Program, geometry: Geometry, step: Step) -> Pass:
        kind = program.output_dtypes[0].kind
        if (geometry.size < COMPILE_SIZE and not self._always_compile) or (
            step.operator is not None and text_for(step.operator.numba, kind) is None
        ):
            return numpy_pass(program, geometry, step)
        if can_compile(program, approximately=self._always_compile):
            return compiled_pass(program, geometry, step, self._kernels)
        if step.name == "map":
            return numpy_pass(program, geometry, step)
        return mixed_pass(program, geometry, step, self._kernels)

    def _evaluation(self, program: Program, geometry: Geometry) -> Evaluation:
        is_worthwhile = self._always_compile or geometry.size >= COMPILE_SIZE
        if is_worthwhile and can_compile(program, approximately=self._always_compile):
            return compiled_evaluation(program, geometry, self._kernels)
        return numpy_evaluation(program, geometry)

    def _reader(
        self, program: Program, geometry: Geometry, lines: Lines
    ) -> Callable[[Sequence[Span], bytes], Reader]:
        dtype = program.output_dtypes[0]
        if program == identity(dtype) and geometry.accesses == (Access.DENSE,):
            return lambda spans, scalars: lambda box: [np.ndarray(lines, dtype, *spans[0])[box]]
        evaluation = self._evaluation(program, geometry)
        return lambda spans, scalars: box_reader(evaluation(spans, scalars), lines)

    def _totals(
        self, program: Program, geometry: Geometry, operator: Operation
    ) -> Callable[[Sequence[Span], bytes], HostArray]:
        """Return a function that gives the neutral value, then the total of each part."""
        reduce = self._pass(program, geometry, Step("reduce", operator))
        start = neutral(operator, carry_dtype(program.output_dtypes[0]))

        def totals_of(spans: Sequence[Span], scalars: bytes) -> HostArray:
            totals = np.full(_parts(geometry) + 1, start)
            self._run(reduce(spans, scalars), geometry, totals[1:])
            return totals

        return totals_of

    def _carries(
        self, program: Program, geometry: Geometry, operator: Operation
    ) -> Callable[[Sequence[Span], bytes], HostArray]:
        """Return a function that gives, for each part, the combination of all before it."""
        # Made even for one part, so that a larger size has nothing new to compile.
        totals_of = self._totals(program, geometry, operator)
        if _parts(geometry) == 1:
            start = neutral(operator, carry_dtype(program.output_dtypes[0]))
            return lambda spans, scalars: np.full(1, start)
        return lambda spans, scalars: _accumulate(operator, totals_of(spans, scalars))[:-1]

    def _run(self, run: Runner, geometry: Geometry, states: HostArray | None) -> None:
        def work(part: int) -> None:
            start = part * PART_SIZE
            state = NO_STATE if states is None else states[part : part + 1]
            run(start, min(start + PART_SIZE, geometry.size), state)

        run_parts(work, _parts(geometry), self._threads)


def _parts(geometry: Geometry) -> int:
    return ceil_divide(geometry.size, PART_SIZE)


def _ufunc(operator: Operation) -> np.ufunc:
    assert operator.ufunc is not None
    return operator.ufunc


def _accumulate(operator: Operation, totals: HostArray) -> HostArray:
    return _ufunc(operator).accumulate(totals, dtype=totals.dtype)


def _plan(job: Callable[[Sequence[Span], bytes], None], geometry: Geometry) -> Plan:
    quiet_job = np.errstate(all="ignore")(job)
    nbytes = geometry.size * 4

    def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
        spans = [(place.memory, place.offset) for place in places]
        queue.submit(partial(quiet_job, spans, scalars), nbytes)

    return Plan(launch)
