"""The generators for the CPU backend, which choose between NumPy's ufuncs and compiled kernels.

Work starts on the ufuncs. It moves to a nest of loops, and if it is large to numba's kernels, as
`host_tiers` finds that each pays. The order of a fold depends on its size alone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from xarrgpu._backends.base import Driver, Place, Shifted
from xarrgpu._backends.batches import batchable
from xarrgpu._dtypes import FLOAT16, DType
from xarrgpu._kernels import (
    host_compiled,
    host_folding,
    host_lanes,
    host_nests,
    host_ufuncs,
    llvm_expressions,
)
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.chain_steps import in_steps
from xarrgpu._kernels.chains import Chain, Frame
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry, Strides, dense_strides
from xarrgpu._kernels.host_blocks import Temporary, Work
from xarrgpu._kernels.host_boxes import in_boxes
from xarrgpu._kernels.host_compiling import COMPILE_SIZE, DEVICELESS
from xarrgpu._kernels.host_custom_scans import custom_scan_work
from xarrgpu._kernels.host_frames import Host, effort, threads_for
from xarrgpu._kernels.host_scripts import Record, Script, work_of
from xarrgpu._kernels.host_threads import QUIET
from xarrgpu._kernels.host_tiers import (
    CREDIT,
    LARGE_SIZE,
    LLVM,
    NUMBA,
    is_left_to_nests,
    numpy_seconds,
    seconds_without_numba,
    tiered,
)
from xarrgpu._kernels.llvm_source import Nest, loops_for
from xarrgpu._kernels.numba_expressions import can_compile
from xarrgpu._kernels.numba_stages import can_stage
from xarrgpu._kernels.operations import Operation, text_for
from xarrgpu._kernels.plan import Lines, Plan
from xarrgpu._kernels.program import Program, identity
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._kernels.windows import windows_of
from xarrgpu._runtime.kernel_cache import KernelCache

# A nest is as fast as numba's kernel on contiguous rows of this length.
_NESTED_ROW = 32

# Plans work for a program and a geometry.
_Maker = Callable[[Host, Program, Geometry], Work]


class _Quick(NamedTuple):
    """Work that needs no numba, with its records if a batch can hold it."""

    work: Work
    records: Callable[[], Sequence[Record]] | None = None


class HostGenerators:
    def __init__(self, driver: Driver, kernels: KernelCache) -> None:
        self._always_compile = driver.traits.always_compile
        self._host = Host(kernels, driver.limits.compute_units, self._always_compile)

    def map(self, program: Program, geometry: Geometry) -> Plan:
        has_windows = windows_of(program) and not self._always_compile
        if has_windows and (work := in_boxes(program, geometry, self._quick_work)):
            return _plan(program, geometry, work)
        if not self._compiles(program, geometry) or self._is_best_nested(program, geometry):
            return _plan(program, geometry, *self._quick_map(program, geometry))
        quick = partial(self._quick_work, program, geometry)
        return _plan(
            program, geometry, self._tiered("map", _compiled_map, program, geometry, quick)
        )

    def _quick_work(self, program: Program, geometry: Geometry) -> Work:
        return self._quick_map(program, geometry).work

    def _is_best_nested(self, program: Program, geometry: Geometry) -> bool:
        if self._always_compile or loops_for(program) is None:
            return False
        pairs = zip(geometry.strides, program.input_dtypes + program.output_dtypes, strict=True)
        strided = [dtype.itemsize for strides, dtype in pairs if strides[-1] not in (0, 1)]
        # numba's kernel moves each column through a buffer, which pays only for narrow elements.
        if len(geometry.shape) == 1 and len(strided) > 1 and min(strided) >= 4:
            return True
        return (
            geometry.size < LARGE_SIZE
            and geometry.shape[-1] >= _NESTED_ROW
            and not strided
            and all(use is ops.LOAD for use in program.input_uses)
        )

    def _quick_map(self, program: Program, geometry: Geometry) -> _Quick:
        nest = host_nests.nest_of(program, geometry, "map")
        slow = partial(host_ufuncs.map_work, self._host, program, geometry)
        if (threads := threads_for(self._host, program, geometry)) == 1:
            return self._quick(nest, geometry, slow, host_nests.map_records)
        return self._quick(nest, geometry, slow, partial(host_nests.shared_map, threads=threads))

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        return self._scatter(program, geometry, operator, 0)

    def tally(self, program: Program, geometry: Geometry, bins: int) -> Plan:
        # Private copies of the bins change the order of a sum.
        if program.output_dtypes[0].kind != "f" or self._always_compile:
            return self._scatter(program, geometry, ops.ADD, bins)
        if geometry.size < LARGE_SIZE:
            return self._scatter(program, geometry, ops.ADD, 0)
        make = partial(host_compiled.scatter_work, operator=ops.ADD, bins=bins)
        return self._in_fixed_order(("tally", bins), make, program, geometry)

    def _scatter(
        self, program: Program, geometry: Geometry, operator: Operation | None, bins: int
    ) -> Plan:
        dtype = program.output_dtypes[0]
        nest = host_nests.nest_of(program, geometry, "scatter", operator)
        slow = partial(host_ufuncs.scatter_work, self._host, program, geometry, operator)
        make = partial(host_compiled.scatter_work, operator=operator, bins=bins)
        compiles = self._compiles(program, geometry)
        if operator is not None:
            compiles &= _can_combine(operator, dtype)
            # Which of two equal zeros NumPy keeps depends on its loop.
            is_alike = operator not in ops.EXTREMES or dtype.kind != "f"
            if not (is_alike and llvm_expressions.has_text(operator, dtype)):
                work = make(self._host, program, geometry) if compiles else slow()
                return _plan(program, geometry, work)
        quick = partial(self._quick, nest, geometry, slow, host_nests.scatter_records)
        if not compiles:
            return _plan(program, geometry, *quick())
        work = self._tiered(nest, make, program, geometry, lambda: quick().work)
        return _plan(program, geometry, work)

    def reduce(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Plan:
        if self._is_large(geometry) and can_compile(fold.combine, approximately=False):
            make = partial(host_folding.reduce_work, fold=fold, lines=lines)
            if host_folding.is_searched(program, fold, lines) and self._compiles(program, geometry):
                # Any order gives the same result, so nothing needs to be stored first.
                slow = partial(host_ufuncs.reduce_work, self._host, program, geometry, fold, lines)
                return _plan(
                    program, geometry, self._tiered((fold, "search"), make, program, geometry, slow)
                )
            slow = partial(host_lanes.reduce_work, fold, lines)
            kind = fold, host_folding.is_short(fold, lines) and lines.length
            return self._in_fixed_order(kind, make, program, geometry, slow)
        slow = partial(host_ufuncs.reduce_work, self._host, program, geometry, fold, lines)
        if not host_nests.can_reduce(fold, geometry, lines):
            return _plan(program, geometry, slow())
        nest = host_nests.nest_of(program, geometry, "map")
        records = partial(host_nests.reduce_records, fold=fold, lines=lines)
        return _plan(program, geometry, *self._quick(nest, geometry, slow, records))

    def chain(self, chain: Chain, frame: Frame, lines: Lines, strides: Sequence[Strides]) -> Plan:
        return in_steps(self, chain, frame, lines, strides)

    def scan(self, program: Program, geometry: Geometry, operator: Operation, lines: Lines) -> Plan:
        inputs = geometry.of_operands(range(len(program.input_dtypes)))
        if self._is_large(geometry) and _can_combine(operator, program.output_dtypes[0]):
            make = partial(host_compiled.scan_work, operator=operator, lines=lines)
            return self._in_fixed_order((operator, lines.inner == 1), make, program, inputs)
        work = host_ufuncs.scan_work(self._host, program, inputs, operator, lines)
        return _plan(program, geometry, work)

    def custom_scan(
        self, program: Program, geometry: Geometry, steps: ScanSteps, lines: Lines
    ) -> Plan:
        work = custom_scan_work(self._host, program, geometry, steps, lines)
        return _plan(program, geometry, work)

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        nest = host_nests.nest_of(program, geometry, "compact")
        slow = partial(host_ufuncs.compact_work, self._host, program, geometry, room, stride)
        records = partial(host_nests.compact_records, room=room, stride=stride)
        quick = partial(self._quick, nest, geometry, slow, records)
        if not self._compiles(program, geometry):
            return _plan(program, geometry, *quick())
        make = partial(host_compiled.compact_work, room=room, stride=stride)
        work = self._tiered(nest, make, program, geometry, lambda: quick().work)
        return _plan(program, geometry, work)

    def _is_large(self, geometry: Geometry) -> bool:
        return self._always_compile or geometry.size >= COMPILE_SIZE

    def _compiles(self, program: Program, geometry: Geometry) -> bool:
        if is_left_to_nests(program) and not self._always_compile:
            return False
        return self._is_large(geometry) and can_stage(program, self._always_compile)

    def _quick(
        self,
        nest: Nest,
        geometry: Geometry,
        slow: Callable[[], Work],
        make: Callable[[Nest, Geometry], Sequence[Record]],
    ) -> _Quick:
        records = partial(make, nest, geometry)
        work = self._nested(nest, geometry, slow, lambda: work_of(records()))
        return _Quick(work, None if loops_for(nest.program) is None else records)

    def _nested(
        self, nest: Nest, geometry: Geometry, slow: Callable[[], Work], fast: Callable[[], Work]
    ) -> Work:
        program = nest.program
        if loops_for(program) is None:
            return slow()
        account = LLVM.account_of(program, nest)
        return tiered(account, numpy_seconds(program, geometry.size), slow, fast)

    def _tiered(
        self,
        kind: Hashable,
        make: _Maker,
        program: Program,
        geometry: Geometry,
        slow: Callable[[], Work],
    ) -> Work:
        """Return numba's work, or until that pays its slow form."""
        account = NUMBA.account_of(program, (kind, geometry.accesses))
        if self._always_compile or CREDIT.grants(account, program, geometry.size):
            return make(self._host, program, geometry)
        # Later it is compiled inside a job.
        fast = partial(make, self._host._replace(kernels=DEVICELESS), program, geometry)
        return tiered(account, seconds_without_numba(program, geometry.size), slow, fast)

    def _in_fixed_order(
        self,
        kind: Hashable,
        make: _Maker,
        program: Program,
        geometry: Geometry,
        slow: Callable[[], Work] | None = None,
    ) -> Plan:
        """Plan a compiled fold, whose order must not depend on what was fused into it.

        A program that is not compiled is stored first. `slow` folds stored values in that order.
        """
        shape, dtypes, inputs = geometry.shape, program.output_dtypes, len(program.input_dtypes)
        stored, axes = [dense_strides(shape)] * len(dtypes), range(len(shape))
        ends = [0, *accumulate((geometry.size + 15 & -16) * each.itemsize for each in dtypes)]

        def folding() -> Work:
            loads, dense = identity(*dtypes), Geometry(shape, stored, axes)
            if slow is None:
                return make(self._host, loads, dense)
            return self._tiered(kind, make, loads, dense, slow)

        def in_scratch() -> Work:
            both = Geometry(shape, [*geometry.strides, *stored], axes)
            store, fold = self._quick_map(program, both).work, folding()

            def work(places: Sequence[Place], scalars: bytes) -> None:
                results = [Shifted(places[-1], start) for start in ends[:-1]]
                store([*places[:inputs], *results], scalars)
                fold([*results, *places[inputs:-1]], b"")

            return work

        def in_own_memory() -> Work:
            """Scratch memory would still be taken once the program is compiled."""
            work = in_scratch()
            return lambda places, scalars: work(
                [*places, Temporary(np.empty(ends[-1], np.uint8))], scalars
            )

        if _is_stored(program, geometry):
            return _plan(program, geometry, folding())
        if self._compiles(program, geometry):
            work = self._tiered(kind, make, program, geometry, in_own_memory)
            return _plan(program, geometry, work)
        return _plan(program, geometry, in_scratch())._replace(scratch_bytes=ends[-1])


def _compiled_map(host: Host, program: Program, geometry: Geometry) -> Work:
    plan_box = partial(host_compiled.map_work, host._replace(kernels=DEVICELESS))
    work = in_boxes(program, geometry, plan_box) if geometry.size >= COMPILE_SIZE else None
    return work or host_compiled.map_work(host, program, geometry)


def _is_stored(program: Program, geometry: Geometry) -> bool:
    is_dense = all(strides == dense_strides(geometry.shape) for strides in geometry.strides)
    return is_dense and program == identity(*program.output_dtypes)


def _can_combine(operator: Operation, dtype: DType) -> bool:
    has_text = text_for(operator.numba, dtype.kind) is not None
    return has_text and not operator.approximate and dtype != FLOAT16


def _plan(
    program: Program,
    geometry: Geometry,
    work: Work,
    records: Callable[[], Sequence[Record]] | None = None,
) -> Plan:
    # The caller would wait longer for another thread to start than for a light kernel to end.
    nbytes = min(geometry.size * 4, effort(program, geometry) // 16)

    def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
        if queue.runs_at_once(nbytes):
            QUIET.copy().run(work, places, scalars)
        else:
            CREDIT.earn(numpy_seconds(program, geometry.size))
            # A queued job holds no array, so the pool can pass its block on.
            bare = [Shifted(place, 0) for place in places]
            queue.submit(partial(QUIET.copy().run, work, bare, scalars), nbytes)

    if records is not None:
        batchable(launch, (Script(records, program.scalar_bytes, nbytes),))
    return Plan(launch)
