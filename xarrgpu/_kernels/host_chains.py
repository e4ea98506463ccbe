"""Runs a chain's stages in one launch on the CPU backend, so that each finds its data in the cache.

Short lines are cut into blocks, and a thread takes a block through every stage. Long lines have
only reductions of the same data, and a thread takes a part of a line through each of those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from xarrgpu._backends.base import Place
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.chains import Chain, Frame
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry, Strides, dense_strides
from xarrgpu._kernels.host_blocks import Temporary, Work
from xarrgpu._kernels.host_compiled import map_tasks
from xarrgpu._kernels.host_compiling import COMPILE_SIZE
from xarrgpu._kernels.host_folding import Folding, reduction
from xarrgpu._kernels.host_forms import Form, Piece
from xarrgpu._kernels.host_frames import Host, shared, threads_for
from xarrgpu._kernels.host_nests import placed_map
from xarrgpu._kernels.host_rooms import ABSENT, FRAME_START, NOWHERE, ROOM, VALUES_START, At
from xarrgpu._kernels.host_scripts import Record, work_of
from xarrgpu._kernels.host_stages import Stage, Stages, stages_of
from xarrgpu._kernels.host_tasks import in_tasks, placed
from xarrgpu._kernels.host_tiers import is_left_to_nests
from xarrgpu._kernels.llvm_source import loops_for
from xarrgpu._kernels.numba_expressions import can_compile
from xarrgpu._kernels.numba_stages import can_stage
from xarrgpu._kernels.plan import Lines
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.tiling import ceil_divide

# The positions of a block. A few arrays of so many fit the second-level cache.
_BLOCK_SIZE = 1 << 14

# Tells whether a nest is as fast as numba's kernel, for a map that is repeated so often.
_Judge: TypeAlias = Callable[[Program, Geometry, int], bool]


def holds_lines(lines: Lines) -> bool:
    """Tell whether lines stay in the cache from one stage to the next."""
    return lines.length * lines.inner <= _BLOCK_SIZE or math.prod(lines) < COMPILE_SIZE


def _is_offset(program: Program, operand: int) -> bool:
    """Such an operand has no memory. A nest counts its elements as if they were bytes from zero."""
    return program.use_of(operand) is ops.OFFSET


def _can_compile(host: Host, stage: Stage) -> bool:
    program, fold = stage.program, stage.fold
    if fold is not None:
        return can_compile(fold.combine, False) and can_stage(program, host.approximately)
    return _has_body(host, program) or _has_nest(host, program)


def _has_body(host: Host, program: Program) -> bool:
    """Only a nest counts offsets from the start of a block."""
    return can_stage(program, host.approximately) and ops.OFFSET not in program.input_uses


def _has_nest(host: Host, program: Program) -> bool:
    """Where numba computes functions by itself, a nest would give other bits."""
    return loops_for(program) is not None and not host.approximately


def _map(
    is_best_nested: _Judge, host: Host, program: Program, geometry: Geometry, operands: Sequence[At]
) -> Record:
    if _has_nest(host, program):
        pays = geometry.size * host.repeats >= COMPILE_SIZE and not is_left_to_nests(program)
        if not (pays and _has_body(host, program)) or is_best_nested(
            program, geometry, host.repeats
        ):
            return placed_map(program, geometry, operands)
    return placed([shared(map_tasks(host, program, geometry))], operands)


class _Laid:
    """Stages in a frame, with their spare values side by side from `spare`."""

    def __init__(self, cut: Stages, frame: Frame, strides: Sequence[Strides], spare: At) -> None:
        self._frame = frame
        own = {False: dense_strides(frame.shape, frame.order), True: frame.line_strides}
        self._shapes = {False: frame.shape, True: frame.kept_shape}
        sizes = [math.prod(self._shapes[line]) * dtype.itemsize for dtype, line in cut.spares]
        # Staggered, so that they do not compete for the same places in the cache.
        *starts, self.nbytes = accumulate([n + -n % 64 + 192 for n in sizes], initial=0)
        self._strides = [*strides, *[own[per_line] for _, per_line in cut.spares]]
        self._places = [(place, 0) for place in range(len(strides))]
        self._places += [(spare[0], spare[1] + start) for start in starts]

    def geometry(self, stage: Stage) -> Geometry:
        operands = stage.operands[: len(stage.program.input_dtypes) if stage.fold else None]
        strides = [self._strides[k] for k in operands]
        return Geometry(self._shapes[stage.per_line], strides, self._frame.order)

    def places(self, stage: Stage) -> list[At]:
        return [self._places[k] for k in stage.operands]


class Chained:
    """Its places are the chain's inputs and outputs, and unless it is compiled, spare memory."""

    def __init__(
        self, chain: Chain, frame: Frame, lines: Lines, strides: Sequence[Strides]
    ) -> None:
        self._chain, self._frame, self._lines, self._strides = chain, frame, lines, strides
        reduced = [axis for axis in frame.reduced if frame.shape[axis] > 1]
        is_level = [not any(own[axis] for axis in reduced) for own in strides[: chain.inputs]]
        # A lone reduction with results for its lines has nothing to pass on.
        passes_values = len(chain.folds) > 1 or not all(chain.per_line)
        self._in_blocks = passes_values and holds_lines(lines)
        self._cut = stages_of(chain, tuple(is_level), self._in_blocks)
        self._whole = _Laid(self._cut, frame, strides, (len(strides), 0))
        self._stages = self._cut.stages

    def pieces(
        self,
        plan_map: Callable[[Program, Geometry], Form],
        plan_reduction: Callable[[Program, Geometry, Fold, Lines], Form],
    ) -> tuple[list[Piece], int]:
        """Return each stage for all positions at once, and the bytes of spare memory."""
        pieces, laid, scratch_bytes = list[Piece](), self._whole, 0
        for stage in self._stages:
            if stage.fold is None:
                form = plan_map(stage.program, laid.geometry(stage))
            else:
                form = plan_reduction(stage.program, laid.geometry(stage), stage.fold, self._lines)
            scratch = [(len(self._strides), laid.nbytes)] * bool(form.scratch_bytes)
            pieces.append((form, laid.places(stage) + scratch))
            scratch_bytes = max(scratch_bytes, form.scratch_bytes)
        return pieces, laid.nbytes + scratch_bytes

    def can_compile(self, host: Host) -> bool:
        return all(_can_compile(host, stage) for stage in self._stages)

    def compiled(self, host: Host, is_best_nested: _Judge) -> Work | None:
        """Return None if the stages must take all positions at once after all."""
        return (self._by_blocks if self._in_blocks else self._by_parts)(host, is_best_nested)

    def _by_blocks(self, host: Host, is_best_nested: _Judge) -> Work | None:
        frame, lines, program = self._frame, self._lines, self._chain.program
        if lines.length * lines.inner > _BLOCK_SIZE:
            return None
        first = min(map(frame.order.index, frame.reduced), default=len(frame.order))
        outer, rest = Geometry(frame.shape, self._strides, frame.order[:first]), frame.order[first:]
        # A block has some indices of the axis `cut`, and one of each axis outside that.
        sizes = [*accumulate(outer.shape[:0:-1], int.__mul__, initial=lines.length * lines.inner)]
        cut = next(axis for axis, size in enumerate(sizes[::-1]) if size <= _BLOCK_SIZE)
        counts = [*outer.shape[:cut], ceil_divide(outer.shape[cut], _BLOCK_SIZE // sizes[~cut])]
        step = ceil_divide(outer.shape[cut], counts[-1])
        counts[-1] = ceil_divide(outer.shape[cut], step)
        strides = [
            (*own[cut:], *[whole[axis] for axis in rest])
            for own, whole in zip(outer.strides, self._strides, strict=True)
        ]
        alone = host._replace(threads=1, repeats=math.prod(counts))

        def block(extent: int) -> list[Record] | None:
            rows = (extent, *outer.shape[cut + 1 :])
            shape = (*rows, *[frame.shape[axis] for axis in rest])
            reduced = tuple([k for k, axis in enumerate(rest, len(rows)) if axis in frame.reduced])
            own = Frame(shape, tuple(range(len(shape))), reduced)
            laid = _Laid(self._cut, own, strides, (ROOM, VALUES_START))
            if VALUES_START + laid.nbytes > FRAME_START:
                return None
            some = lines._replace(outer=math.prod(rows))
            return [self._stage(alone, stage, laid, some, is_best_nested) for stage in self._stages]

        records, last = block(step), block(outer.shape[cut] - (counts[-1] - 1) * step)
        if records is None:
            return None
        threads = threads_for(host, program, frame.geometry([]))
        dtypes = [*program.input_dtypes[: self._chain.inputs], *program.output_dtypes]
        # The outputs follow the inputs here, where the program has its totals.
        is_offset = [k < self._chain.inputs and _is_offset(program, k) for k in range(len(strides))]
        for axis in range(cut, -1, -1):
            operands = []
            for k, own in enumerate(outer.strides):
                place = NOWHERE if is_offset[k] and not axis else k
                unit = 1 if is_offset[k] else dtypes[k].itemsize
                operands.append((place, 0, own[axis] * unit * (step if axis == cut else 1)))
            own_threads = threads if axis == counts.index(max(counts)) else 1
            records, last = [in_tasks(counts[axis], own_threads, operands, records, last)], None
        return work_of(records)

    def _stage(
        self, host: Host, stage: Stage, laid: _Laid, lines: Lines, is_best_nested: _Judge
    ) -> Record:
        program, fold, geometry = stage.program, stage.fold, laid.geometry(stage)
        if fold is None:
            return _map(is_best_nested, host, program, geometry, laid.places(stage))
        folding = Folding(host, program, geometry, fold, lines, among=self._lines)
        outputs = [(k, 0) for k in range(len(program.input_dtypes), len(stage.operands))]
        return placed([shared(reduction(folding, outputs, ABSENT).tasks)], laid.places(stage))

    def _by_parts(self, host: Host, is_best_nested: _Judge) -> Work | None:
        laid, siblings, after = self._whole, [], list[Record]()
        spare, nbytes = len(self._strides), self._whole.nbytes
        for stage in self._stages:
            program, geometry, places = stage.program, laid.geometry(stage), laid.places(stage)
            if stage.fold is None:
                places = [ABSENT if _is_offset(program, k) else at for k, at in enumerate(places)]
                after.append(_map(is_best_nested, host, program, geometry, places))
                continue
            folding = Folding(host, program, geometry, stage.fold, self._lines)
            inputs = len(program.input_dtypes)
            tasks, merging, starts = reduction(folding, places[inputs:], (spare, nbytes), places)
            if merging is None:
                return None
            siblings.append(tasks)
            after += merging
            nbytes += starts[-1]
        groups = {
            tasks.tasks: [own for own in siblings if own.tasks == tasks.tasks] for tasks in siblings
        }
        run = work_of([*[shared(*group) for group in groups.values()], *after])

        def work(places: Sequence[Place], scalars: bytes) -> None:
            run([*places, Temporary(np.zeros(nbytes, np.uint8))], scalars)

        return work
