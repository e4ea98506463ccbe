"""The C generators, each with the largest budget that the driver accepts for its kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xarrgpu._backends.base import CompilingDriver, KernelTooLargeError, Place, Shifted
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.budgets import Budget, within_budget
from xarrgpu._kernels.c_generators import CGenerators
from xarrgpu._kernels.chain_steps import in_steps
from xarrgpu._kernels.chains import Chain, Frame
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry, Strides, dense_strides
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Lines, Plan
from xarrgpu._kernels.program import INPUTS, LEAVES, Builder, Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._runtime.kernel_cache import KernelCache

_ALIGNMENT = 256

_Generator: TypeAlias = Callable[[CGenerators, Program, Geometry], Plan]


class FittedGenerators:
    def __init__(self, driver: CompilingDriver, kernels: KernelCache) -> None:
        self._driver = driver
        self._kernels = kernels

    def map(self, program: Program, geometry: Geometry) -> Plan:
        return self._fit(lambda make: make.map(program, geometry))

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        return self._fit(lambda make: make.scatter(program, geometry, operator))

    def tally(self, program: Program, geometry: Geometry, bins: int) -> Plan:
        return self._fit(lambda make: make.tally(program, geometry, bins))

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        return self._fit(lambda make: make.compact(program, geometry, room, stride))

    def reduce(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Plan:
        return self._fit_in_order(program, geometry, lambda m, p, g: m.reduce(p, g, fold, lines))

    def chain(self, chain: Chain, frame: Frame, lines: Lines, strides: Sequence[Strides]) -> Plan:
        call = chain, frame, lines, strides
        return self._fit(lambda make: make.chain(*call) or in_steps(self, *call))

    def scan(self, program: Program, geometry: Geometry, operator: Operation, lines: Lines) -> Plan:
        return self._fit_in_order(program, geometry, lambda m, p, g: m.scan(p, g, operator, lines))

    def custom_scan(
        self, program: Program, geometry: Geometry, steps: ScanSteps, lines: Lines
    ) -> Plan:
        return self._fit_in_order(
            program, geometry, lambda m, p, g: m.custom_scan(p, g, steps, lines)
        )

    def _within(self, budget: Budget) -> CGenerators:
        return CGenerators(self._driver, self._kernels, budget)

    def _fit(self, plan: Callable[[CGenerators], Plan]) -> Plan:
        return within_budget(self._driver, lambda budget: plan(self._within(budget)))

    def _fit_in_order(self, program: Program, geometry: Geometry, generate: _Generator) -> Plan:
        """A group's size decides the order of a sum, which must not depend on what was fused
        into it. So the values are stored first, if that lets the groups keep their size.
        """

        def attempt(budget: Budget) -> Plan:
            try:
                return generate(self._within(budget), program, geometry)
            except KernelTooLargeError:
                plan = self._unfused(budget, program, geometry, generate)
                if plan is None:
                    raise
                return plan

        return within_budget(self._driver, attempt)

    def _unfused(
        self, budget: Budget, program: Program, geometry: Geometry, generate: _Generator
    ) -> Plan | None:
        """Plan a map of the computed results into scratch memory, and the generator on those."""
        computed = [
            n for n in dict.fromkeys(program.outputs) if program.nodes[n].operation not in LEAVES
        ]
        sizes = [_aligned(geometry.size * program.nodes[n].dtype.itemsize) for n in computed]
        if not 0 < sum(sizes) <= self._driver.limits.max_allocation_bytes:
            return None
        count, axes = len(program.input_dtypes), range(len(geometry.shape))
        inputs, outputs = geometry.strides[:count], geometry.strides[count:]
        stored = [dense_strides(geometry.shape)] * len(computed)
        # The inputs keep their slots, but those that only the map reads need no strides.
        results = [program.nodes[n] for n in program.outputs]
        read = {node.args[0] for node in results if node.operation in INPUTS}
        kept = [each if k in read else (0,) * len(axes) for k, each in enumerate(inputs)]
        fold = generate(
            self._within(budget),
            _loading(program, computed),
            Geometry(geometry.shape, [*kept, *stored, *outputs], axes),
        )
        store = self.map(
            Program(program.nodes, computed), Geometry(geometry.shape, [*inputs, *stored], axes)
        )
        starts = [_aligned(fold.scratch_bytes) + sum(sizes[:k]) for k in range(len(sizes))]
        end = None if fold.scratch_bytes or fold.has_idle_scratch else -1

        def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
            operands = [*places[:count], *(Shifted(places[-1], start) for start in starts)]
            store.launch(queue, operands, scalars)
            fold.launch(queue, [*operands, *places[count:end]], scalars)

        return Plan(launch, starts[-1] + sizes[-1])


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT


def _loading(program: Program, computed: Sequence[int]) -> Program:
    """Return a program with the same results, which takes the `computed` ones as further inputs."""
    builder, count = Builder(), len(program.input_dtypes)
    numbers = {
        n: builder.add(operation, dtype, *args)
        for n, (operation, dtype, args) in enumerate(program.nodes)
        if operation in LEAVES
    }
    for slot, n in enumerate(computed, count):
        numbers[n] = builder.add(ops.LOAD, program.nodes[n].dtype, slot)
    return builder.finish(*(numbers[n] for n in program.outputs))
