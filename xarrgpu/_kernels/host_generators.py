"""The generators for the CPU backend, which choose between compiled kernels and NumPy's ufuncs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from xarrgpu._backends.base import Driver, Place, Shifted
from xarrgpu._dtypes import FLOAT16, DType
from xarrgpu._kernels import host_compiled, host_ufuncs
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry, dense_strides
from xarrgpu._kernels.host_blocks import Work
from xarrgpu._kernels.host_boxes import in_boxes
from xarrgpu._kernels.host_compiling import COMPILE_SIZE
from xarrgpu._kernels.host_custom_scans import custom_scan_work
from xarrgpu._kernels.host_frames import Host, effort
from xarrgpu._kernels.host_threads import QUIET
from xarrgpu._kernels.numba_expressions import can_compile
from xarrgpu._kernels.numba_stages import can_stage
from xarrgpu._kernels.operations import Operation, text_for
from xarrgpu._kernels.plan import Lines, Plan
from xarrgpu._kernels.program import Program, identity
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._runtime.kernel_cache import KernelCache

_SEARCHED_ROW = 128


class HostGenerators:
    def __init__(self, driver: Driver, kernels: KernelCache) -> None:
        self._always_compile = driver.traits.always_compile
        self._host = Host(kernels, driver.limits.compute_units, self._always_compile)

    def map(self, program: Program, geometry: Geometry) -> Plan:
        engine = host_compiled if self._compiles(program, geometry) else host_ufuncs
        work = None
        if engine is host_compiled and geometry.size >= COMPILE_SIZE:
            work = in_boxes(self._host, program, geometry)
        return _plan(work or engine.map_work(self._host, program, geometry), program, geometry)

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        return self._scatter(program, geometry, operator, 0)

    def tally(self, program: Program, geometry: Geometry, bins: int) -> Plan:
        return self._scatter(program, geometry, ops.ADD, bins)

    def _scatter(
        self, program: Program, geometry: Geometry, operator: Operation | None, bins: int
    ) -> Plan:
        combines = operator is None or _can_combine(operator, program.output_dtypes[0])
        engine = host_compiled if combines and self._compiles(program, geometry) else host_ufuncs
        return _plan(
            engine.scatter_work(self._host, program, geometry, operator, bins), program, geometry
        )

    def reduce(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Plan:
        is_stored = program == identity(*program.output_dtypes) and not geometry.strided
        # NumPy's own search of a long row in memory is faster than carrying places along.
        is_searched = fold.counts_places and lines.inner == 1 and lines.length >= _SEARCHED_ROW
        if (
            self._is_large(geometry)
            and can_compile(fold.combine, approximately=False)
            and (self._always_compile or not (is_stored and is_searched))
        ):
            make = partial(host_compiled.reduce_work, self._host, fold=fold, lines=lines)
            return self._in_fixed_order(make, program, geometry)
        return _plan(
            host_ufuncs.reduce_work(self._host, program, geometry, fold, lines), program, geometry
        )

    def scan(self, program: Program, geometry: Geometry, operator: Operation, lines: Lines) -> Plan:
        inputs = geometry.of_operands(range(len(program.input_dtypes)))
        if self._is_large(geometry) and _can_combine(operator, program.output_dtypes[0]):
            make = partial(host_compiled.scan_work, self._host, operator=operator, lines=lines)
            return self._in_fixed_order(make, program, inputs)
        return _plan(
            host_ufuncs.scan_work(self._host, program, inputs, operator, lines), program, geometry
        )

    def custom_scan(
        self, program: Program, geometry: Geometry, steps: ScanSteps, lines: Lines
    ) -> Plan:
        return _plan(
            custom_scan_work(self._host, program, geometry, steps, lines), program, geometry
        )

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        engine = host_compiled if self._compiles(program, geometry) else host_ufuncs
        return _plan(
            engine.compact_work(self._host, program, geometry, room, stride), program, geometry
        )

    def _is_large(self, geometry: Geometry) -> bool:
        return self._always_compile or geometry.size >= COMPILE_SIZE

    def _compiles(self, program: Program, geometry: Geometry) -> bool:
        return self._is_large(geometry) and can_stage(program, self._always_compile)

    def _in_fixed_order(
        self, make: Callable[[Program, Geometry], Work], program: Program, geometry: Geometry
    ) -> Plan:
        """Plan a compiled fold, whose order must not depend on what was fused into it.

        What cannot be compiled is stored in the scratch memory first.
        """
        if self._compiles(program, geometry):
            return _plan(make(program, geometry), program, geometry)
        shape, dtypes, inputs = geometry.shape, program.output_dtypes, len(program.input_dtypes)
        stored = [dense_strides(shape)] * len(dtypes)
        both = Geometry(shape, [*geometry.strides, *stored], range(len(shape)))
        store = host_ufuncs.map_work(self._host, program, both)
        fold = make(identity(*dtypes), Geometry(shape, stored, range(len(shape))))
        ends = [0, *accumulate((geometry.size + 15 & -16) * each.itemsize for each in dtypes)]

        def work(places: Sequence[Place], scalars: bytes) -> None:
            results = [Shifted(places[-1], start) for start in ends[:-1]]
            store([*places[:inputs], *results], scalars)
            fold([*results, *places[inputs:-1]], b"")

        return _plan(work, program, geometry)._replace(scratch_bytes=ends[-1])


def _can_combine(operator: Operation, dtype: DType) -> bool:
    has_text = text_for(operator.numba, dtype.kind) is not None
    return has_text and not operator.approximate and dtype != FLOAT16


def _plan(work: Work, program: Program, geometry: Geometry) -> Plan:
    # The caller would wait longer for another thread to start than for a light kernel to end.
    nbytes = min(geometry.size * 4, effort(program, geometry) // 16)

    def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
        if queue.runs_at_once(nbytes):
            QUIET.copy().run(work, places, scalars)
        else:
            # A queued job holds no array, so the pool can pass its block on.
            bare = [Shifted(place, 0) for place in places]
            queue.submit(partial(QUIET.copy().run, work, bare, scalars), nbytes)

    return Plan(launch)
