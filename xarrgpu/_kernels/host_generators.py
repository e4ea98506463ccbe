"""The generators for the CPU backend, which choose between NumPy's ufuncs and compiled kernels.

Work starts on the ufuncs. It moves to a nest of loops, and if it is large to numba's kernels, as
`host_tiers` finds that each pays. The order of a fold depends on its size alone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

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
from xarrgpu._kernels.chains import Chain, Frame
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry, Strides, dense_strides
from xarrgpu._kernels.host_blocks import Temporary, Work
from xarrgpu._kernels.host_boxes import in_boxes
from xarrgpu._kernels.host_chains import Chained, holds_lines
from xarrgpu._kernels.host_compiling import COMPILE_SIZE, DEVICELESS
from xarrgpu._kernels.host_custom_scans import custom_scan_work
from xarrgpu._kernels.host_divisions import without_remainders
from xarrgpu._kernels.host_forms import Form, Piece, in_turn
from xarrgpu._kernels.host_frames import Host, effort, full_effort, threads_for
from xarrgpu._kernels.host_scripts import Record, Script, work_of
from xarrgpu._kernels.host_threads import QUIET
from xarrgpu._kernels.host_tiers import (
    CREDIT,
    LARGE_SIZE,
    LLVM,
    NUMBA,
    has_numba_started,
    is_left_to_nests,
    numpy_seconds,
    seconds_without_numba,
    tiered,
)
from xarrgpu._kernels.llvm_draws import is_draw
from xarrgpu._kernels.llvm_source import Nest, loops_for, moves_only_runs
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


class HostGenerators:
    def __init__(self, driver: Driver, kernels: KernelCache) -> None:
        self._always_compile = driver.traits.always_compile
        self._host = Host(kernels, driver.limits.compute_units, self._always_compile)

    def map(self, program: Program, geometry: Geometry) -> Plan:
        return self._plan(program, geometry, *self._map(program, geometry))

    def _map(self, program: Program, geometry: Geometry) -> Form:
        if geometry.size >= COMPILE_SIZE:
            program = without_remainders(program)
        has_windows = windows_of(program) and not self._always_compile
        if has_windows or geometry.size >= COMPILE_SIZE:
            # Boxes are planned inside a job.
            plan_box = partial(self._whole_map, self._host._replace(kernels=DEVICELESS))
            join = partial(self._joined, program, geometry)
            work = in_boxes(program, geometry, self._quick_map if has_windows else plan_box, join)
            if work is not None:
                return Form(work)
        return self._whole_map(self._host, program, geometry)

    def _whole_map(self, host: Host, program: Program, geometry: Geometry) -> Form:
        def quick() -> Work:
            return self._quick_map(program, geometry).work

        # No nest has a rejection sampler, and NumPy's calls take a millisecond for it at any size.
        rejects = any(node.operation.branches for node in program.nodes)
        compiles = self._compiles(program, geometry) or (rejects and can_stage(program, False))
        if compiles and not self._is_best_nested(program, geometry):
            return Form(self._tiered("map", host_compiled.map_work, program, geometry, quick, host))
        if host is self._host and geometry.size >= LARGE_SIZE and loops_for(program) is not None:
            nest = host_nests.nest_of(program, geometry, "map")
            if CREDIT.grants(LLVM.account_of(program, nest), geometry.size):
                host_nests.compile_for(host.kernels, nest)
        return self._quick_map(program, geometry)

    def _may_nest(self, program: Program) -> bool:
        return not self._always_compile and loops_for(program) is not None

    def _is_best_nested(self, program: Program, geometry: Geometry, repeats: int = 1) -> bool:
        if not self._may_nest(program):
            return False
        pairs = zip(geometry.strides, program.input_dtypes + program.output_dtypes, strict=True)
        strided = [dtype.itemsize for strides, dtype in pairs if strides[-1] not in (0, 1)]
        # numba's kernel moves each column through a buffer, which pays only for narrow elements.
        if len(geometry.shape) == 1 and len(strided) > 1 and min(strided) >= 4:
            return True
        # A nest takes complex numbers one at a time, and single-precision draws in half vectors.
        is_large = geometry.size * repeats >= LARGE_SIZE
        if is_large and any(dtype.kind == "c" or is_draw(each) for each, dtype, _ in program.nodes):
            return False
        is_by_rows = geometry.shape[-1] >= _NESTED_ROW and not strided
        return is_by_rows and moves_only_runs(host_nests.nest_of(program, geometry, "map"))

    def _quick_map(self, program: Program, geometry: Geometry) -> Form:
        nest = host_nests.nest_of(program, geometry, "map")
        slow = partial(host_ufuncs.map_work, self._host, program, geometry)
        if (threads := threads_for(self._host, program, geometry)) == 1:
            return self._quick(nest, geometry, slow, host_nests.map_records)
        return self._quick(nest, geometry, slow, partial(host_nests.shared_map, threads=threads))

    def _joined(self, program: Program, geometry: Geometry, pieces: Sequence[Piece]) -> Form:
        """Run the pieces of a program in turn, and as one script once that pays."""
        form = in_turn(pieces)
        if (records := form.records) is None:
            return form
        account, seconds = LLVM.account_of(program, "joined"), numpy_seconds(program, geometry.size)
        CREDIT.grants(account, geometry.size)
        work = tiered(account, seconds, lambda: form.work, lambda: work_of(records()))
        return Form(work, records)

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        return self._scatter(program, geometry, operator, 0)

    def tally(self, program: Program, geometry: Geometry, bins: int) -> Plan:
        # Private copies of the bins change the order of a sum.
        if program.output_dtypes[0].kind != "f" or self._always_compile:
            return self._scatter(program, geometry, ops.ADD, bins)
        if geometry.size < LARGE_SIZE:
            return self._scatter(program, geometry, ops.ADD, 0)
        make = partial(host_compiled.scatter_work, operator=ops.ADD, bins=bins)
        return self._plan(
            program, geometry, *self._in_fixed_order(("tally", bins), make, program, geometry)
        )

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
                return self._plan(program, geometry, work)
        quick = partial(self._quick, nest, geometry, slow, host_nests.scatter_records)
        is_by_rows = geometry.shape[-1] >= _NESTED_ROW and moves_only_runs(nest)
        if not compiles or (is_by_rows and self._may_nest(program)):
            return self._plan(program, geometry, *quick())
        work = self._tiered(nest, make, program, geometry, lambda: quick().work)
        return self._plan(program, geometry, work)

    def reduce(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Plan:
        return self._plan(program, geometry, *self._reduction(program, geometry, fold, lines))

    def _reduction(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Form:
        slow = partial(host_ufuncs.reduce_work, self._host, program, geometry, fold, lines)
        if self._is_large(geometry) and can_compile(fold.combine, approximately=False):
            make = partial(host_folding.reduce_work, fold=fold, lines=lines)
            if host_folding.is_searched(program, fold, lines) and self._compiles(program, geometry):
                # Any order gives the same result, so nothing needs to be stored first.
                is_due = _is_stored(program, geometry) and has_numba_started()
                search = self._tiered(
                    (fold, "search"), make, program, geometry, slow, is_due=is_due
                )
                return Form(search)
            kind = fold, host_folding.is_short(fold, lines) and lines.length
            in_lanes = partial(host_lanes.reduce_work, fold, lines)
            return self._in_fixed_order(kind, make, program, geometry, in_lanes)
        if not host_nests.can_reduce(fold, geometry, lines):
            return Form(slow())
        nest = host_nests.nest_of(program, geometry, "map")
        records = partial(host_nests.reduce_records, fold=fold, lines=lines)
        return self._quick(nest, geometry, slow, records)

    def chain(self, chain: Chain, frame: Frame, lines: Lines, strides: Sequence[Strides]) -> Plan:
        program, geometry = chain.program, frame.geometry(strides)
        chained = Chained(chain, frame, lines, strides)

        def by_stages() -> Form:
            pieces, scratch_bytes = chained.pieces(self._map, self._reduction)
            return self._joined(program, geometry, pieces)._replace(scratch_bytes=scratch_bytes)

        def slow() -> Work:
            return _in_own_memory(by_stages())

        def make(host: Host, *_: object) -> Work:
            return chained.compiled(host, self._is_best_nested) or slow()

        if not (self._is_large(geometry) and chained.can_compile(self._host)):
            return self._plan(program, geometry, *by_stages())
        kind = chain.folds, holds_lines(lines)
        return self._plan(program, geometry, self._tiered(kind, make, program, geometry, slow))

    def scan(self, program: Program, geometry: Geometry, operator: Operation, lines: Lines) -> Plan:
        inputs = geometry.of_operands(range(len(program.input_dtypes)))
        if self._is_large(geometry) and _can_combine(operator, program.output_dtypes[0]):
            make = partial(host_compiled.scan_work, operator=operator, lines=lines)
            form = self._in_fixed_order((operator, lines.inner == 1), make, program, inputs)
            return self._plan(program, inputs, *form)
        work = host_ufuncs.scan_work(self._host, program, inputs, operator, lines)
        return self._plan(program, geometry, work)

    def custom_scan(
        self, program: Program, geometry: Geometry, steps: ScanSteps, lines: Lines
    ) -> Plan:
        work = custom_scan_work(self._host, program, geometry, steps, lines)
        return self._plan(program, geometry, work)

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        nest = host_nests.nest_of(program, geometry, "compact")
        slow = partial(host_ufuncs.compact_work, self._host, program, geometry, room, stride)
        records = partial(host_nests.compact_records, room=room, stride=stride)
        quick = partial(self._quick, nest, geometry, slow, records)
        if not self._compiles(program, geometry):
            return self._plan(program, geometry, *quick())
        make = partial(host_compiled.compact_work, room=room, stride=stride)
        work = self._tiered(nest, make, program, geometry, lambda: quick().work)
        return self._plan(program, geometry, work)

    def _plan(
        self,
        program: Program,
        geometry: Geometry,
        work: Work,
        records: Callable[[], Sequence[Record]] | None = None,
        scratch_bytes: int = 0,
    ) -> Plan:
        # The caller would wait longer for another thread to start than for a light kernel to end.
        # A user's procedure may loop, and take far longer than its cost says.
        nbytes = min(
            geometry.size * 16, effort(program, geometry) // (4 if program.has_calls else 16)
        )
        earned = geometry.size >= LARGE_SIZE and numpy_seconds(program, geometry.size)

        def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
            if earned:
                CREDIT.earn(earned)
            if queue.runs_at_once(nbytes):
                QUIET.copy().run(work, places, scalars)
            else:
                # A queued job holds no array, so the pool can pass its block on.
                bare = [Shifted(place, 0) for place in places]
                queue.submit(partial(QUIET.copy().run, work, bare, scalars), nbytes)

        if records is not None:
            spare = full_effort(program, geometry) * (self._host.threads > 1)
            batchable(launch, (Script(records, program.scalar_bytes, nbytes, spare),))
        return Plan(launch, scratch_bytes)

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
    ) -> Form:
        records = partial(make, nest, geometry)
        work = self._nested(nest, geometry, slow, lambda: work_of(records()))
        return Form(work, None if loops_for(nest.program) is None else records)

    def _nested(
        self, nest: Nest, geometry: Geometry, slow: Callable[[], Work], fast: Callable[[], Work]
    ) -> Work:
        program = nest.program
        if loops_for(program) is None:
            return slow()
        account = LLVM.account_of(program, nest)
        CREDIT.grants(account, geometry.size)
        return tiered(account, numpy_seconds(program, geometry.size), slow, fast)

    def _tiered(
        self,
        kind: Hashable,
        make: _Maker,
        program: Program,
        geometry: Geometry,
        slow: Callable[[], Work],
        host: Host | None = None,
        is_due: bool = False,
    ) -> Work:
        """Return numba's work, or until that pays its slow form. If it `is_due`, it pays now."""
        account = NUMBA.account_of(program, (kind, geometry.accesses))
        if self._always_compile or CREDIT.grants(account, geometry.size, is_due):
            return make(host or self._host, program, geometry)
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
    ) -> Form:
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
            # There are few such kernels, and each serves all programs.
            return self._tiered(kind, make, loads, dense, slow, is_due=has_numba_started())

        def in_scratch() -> Form:
            both = Geometry(shape, [*geometry.strides, *stored], axes)
            store, fold = self._quick_map(program, both).work, folding()

            def work(places: Sequence[Place], scalars: bytes) -> None:
                results = [Shifted(places[-1], start) for start in ends[:-1]]
                store([*places[:inputs], *results], scalars)
                fold([*results, *places[inputs:-1]], b"")

            return Form(work, scratch_bytes=ends[-1])

        if _is_stored(program, geometry):
            return Form(folding())
        if not self._compiles(program, geometry):
            return in_scratch()
        return Form(
            self._tiered(kind, make, program, geometry, lambda: _in_own_memory(in_scratch()))
        )


def _in_own_memory(form: Form) -> Work:
    """For a slow form. Scratch memory would still be taken once the program is compiled."""
    return lambda places, scalars: form.work(
        [*places, Temporary(np.empty(form.scratch_bytes, np.uint8))], scalars
    )


def _is_stored(program: Program, geometry: Geometry) -> bool:
    is_dense = all(strides == dense_strides(geometry.shape) for strides in geometry.strides)
    return is_dense and program == identity(*program.output_dtypes)


def _can_combine(operator: Operation, dtype: DType) -> bool:
    has_text = text_for(operator.numba, dtype.kind) is not None
    return has_text and not operator.approximate and dtype != FLOAT16
