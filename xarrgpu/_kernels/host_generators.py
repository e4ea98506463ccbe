"""The map, reduce and scan generators for the CPU backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xarrgpu._backends.base import Driver, Place
from xarrgpu._dtypes import INT64, HostArray
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_passes import (
    Pass,
    Runner,
    Span,
    Step,
    compiled_pass,
    mixed_pass,
    numpy_pass,
)
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._kernels.numba_source import can_compile, carry_dtype
from xarrgpu._kernels.operations import Operation, text_for
from xarrgpu._kernels.plan import Plan, initial, neutral
from xarrgpu._kernels.program import Builder, Program

# Below this many positions NumPy's ufuncs are about as fast, and there is nothing to compile.
COMPILE_SIZE = 1 << 17
# Parts do not depend on the number of threads, so neither do a sum's bits.
PART_SIZE = 1 << 19

_NO_STATE = np.zeros(1)


class HostGenerators:
    def __init__(self, driver: Driver, kernels: dict[Any, Any]) -> None:
        self._kernels = kernels
        self._threads = driver.limits.compute_units
        self._always_compile = driver.traits.always_compile

    def map(self, program: Program, geometry: Geometry) -> Plan:
        store = self._pass(program, geometry, Step("map"))

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            self._run(store(spans, scalars), geometry, None)

        return _plan(job, geometry)

    def reduce(self, program: Program, geometry: Geometry, operator: Operation) -> Plan:
        totals_of = self._totals(program, geometry, operator)
        (dtype,) = program.output_dtypes
        start = initial(operator, dtype)

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            totals = totals_of(spans, scalars)
            totals[0] = start
            np.ndarray((), dtype, *spans[-1])[...] = _accumulate(operator, totals)[-1]

        return _plan(job, geometry)

    def scan(self, program: Program, geometry: Geometry, operator: Operation) -> Plan:
        carries_of = self._carries(
            program, geometry.of_operands(range(len(program.input_dtypes))), operator
        )
        finish = self._pass(program, geometry, Step("scan", operator))

        def job(spans: Sequence[Span], scalars: bytes) -> None:
            self._run(finish(spans, scalars), geometry, carries_of(spans, scalars))

        return _plan(job, geometry)

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        builder = Builder()
        for node in program.nodes:
            builder.add(node.operation, node.dtype, *node.args)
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

    def _run(self, runner: Runner, geometry: Geometry, states: HostArray | None) -> None:
        def work(part: int) -> None:
            start = part * PART_SIZE
            state = _NO_STATE if states is None else states[part : part + 1]
            runner(start, min(start + PART_SIZE, geometry.size), state)

        run_parts(work, _parts(geometry), self._threads)


def _parts(geometry: Geometry) -> int:
    return -(-geometry.size // PART_SIZE)


def _accumulate(operator: Operation, totals: HostArray) -> HostArray:
    assert operator.ufunc is not None
    return operator.ufunc.accumulate(totals, dtype=totals.dtype)


def _plan(job: Callable[[Sequence[Span], bytes], None], geometry: Geometry) -> Plan:
    quiet_job = np.errstate(all="ignore")(job)
    nbytes = geometry.size * 4

    def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
        spans = [(place.memory, place.offset) for place in places]
        queue.submit(partial(quiet_job, spans, scalars), nbytes)

    return Plan(launch)
