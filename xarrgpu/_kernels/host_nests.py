"""The CPU backend's generators that are quick to compile and to launch: scripts of loop nests.

Each gives the very bits of its counterpart in `host_ufuncs`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cache, lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xarrgpu._dtypes import DType, HostArray
from xarrgpu._kernels import llvm_source
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import Fold, longest_run
from xarrgpu._kernels.geometry import Geometry, dense_strides
from xarrgpu._kernels.host_compiling import COMPILE_SIZE, build
from xarrgpu._kernels.host_lines import BOX_WIDTH, is_turned
from xarrgpu._kernels.host_loops import inner_loop
from xarrgpu._kernels.host_rooms import NOWHERE, ROOM, VALUES_START
from xarrgpu._kernels.host_scripts import Record
from xarrgpu._kernels.host_tasks import in_tasks
from xarrgpu._kernels.llvm_source import Nest
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Lines
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.tiling import ceil_divide
from xarrgpu._runtime.kernel_cache import KernelCache

if TYPE_CHECKING:
    from xarrgpu._kernels.llvm_support import Native

# Before 2.3, NumPy reduces a longer line in pieces.
_LONGEST_LINE = COMPILE_SIZE if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else 8192
_STEPS = {0: 0, 1: 1}
_LONG_ROW = 256
# A thread that ends early waits for another's last task, so there are many, and none is long.
_TASKS_TO_A_THREAD, _LONGEST_TASK = 8, 1 << 17


def nest_of(
    program: Program, geometry: Geometry, generator: str, operator: Operation | None = None
) -> Nest:
    steps = tuple([_STEPS.get(strides[-1]) for strides in geometry.strides])
    rank = len(geometry.shape)
    return Nest(
        program, generator, rank, steps, operator, rank == 1 or geometry.shape[-1] >= _LONG_ROW
    )


@lru_cache(4096)
def _kernel(nest: Nest) -> Native:
    return build(llvm_source.render(nest))


def compile_for(kernels: KernelCache, nest: Nest) -> None:
    """Compile it as one of a device's kernels, which shows in a profile."""
    kernels.compile(nest, nest.program.describe(), partial(_kernel, nest))


@cache
def _calling() -> Native:
    return build(llvm_source.render_calls())


@lru_cache(4096)
def _units(program: Program) -> list[int]:
    """Return the bytes in each operand's stride. Offsets are counted in elements."""
    dtypes = enumerate(program.input_dtypes + program.output_dtypes)
    return [1 if program.use_of(k) is ops.OFFSET else dtype.itemsize for k, dtype in dtypes]


def _words(program: Program, geometry: Geometry) -> list[int]:
    """Return the extents and the strides."""
    pairs = zip(geometry.strides, _units(program), strict=False)
    return [*geometry.shape, *[stride * unit for strides, unit in pairs for stride in strides]]


def _record(
    nest: Nest,
    geometry: Geometry,
    operands: Iterable[tuple[int, int]],
    first: int = NOWHERE,
) -> Record:
    """`operands` are the place and the shift of each, and `first` that of the first position."""
    places = chain.from_iterable(operands)
    return Record(_kernel(nest), [*places, first, 0, *_words(nest.program, geometry)])


@lru_cache(4096)
def _own_places(program: Program, count: int) -> list[tuple[int, int]]:
    """Offsets are counted from zero, as if they were addresses."""
    return [(NOWHERE if program.use_of(k) is ops.OFFSET else k, 0) for k in range(count)]


def map_records(nest: Nest, geometry: Geometry) -> list[Record]:
    return [_record(nest, geometry, _own_places(nest.program, len(nest.steps)))]


def placed_map(program: Program, geometry: Geometry, operands: Iterable[tuple[int, int]]) -> Record:
    return _record(nest_of(program, geometry, "map"), geometry, operands)


def shared_map(nest: Nest, geometry: Geometry, threads: int) -> list[Record]:
    """Cut a map into tasks along one axis: the first that is long enough."""
    program, shape, count = nest.program, geometry.shape, len(nest.steps)
    wanted = max(threads * _TASKS_TO_A_THREAD, geometry.size // _LONGEST_TASK)
    enough = min(threads * _TASKS_TO_A_THREAD, max(shape))
    # Positions are adjacent only in a cut along the first.
    axis = next(k for k, extent in enumerate(shape) if extent >= enough or program.counts_positions)
    step = ceil_divide(shape[axis], wanted)
    if axis == len(shape) - 1:
        # Tasks then share no vector, and seldom a line of the cache.
        step = min(step + -step % 64, shape[axis])
    tasks = ceil_divide(shape[axis], step)

    def part(extent: int) -> list[Record]:
        own = copy(geometry)
        own.shape = (*shape[:axis], extent, *shape[axis + 1 :])
        return [_record(nest, own, [(k, 0) for k in range(count)], count)]

    triples = zip(_own_places(program, count), geometry.strides, _units(program), strict=True)
    operands = [(*place, step * strides[axis] * unit) for place, strides, unit in triples]
    operands.append((NOWHERE, 0, step * math.prod(shape[axis + 1 :])))
    return [in_tasks(tasks, threads, operands, part(step), part(shape[axis] - (tasks - 1) * step))]


def _extended(record: Record, *words: int) -> Record:
    return Record(record.kernel, [*record.words, *words], record.helpers, record.owner)


def scatter_records(nest: Nest, geometry: Geometry) -> list[Record]:
    return [_extended(map_records(nest, geometry)[0], len(nest.steps), 0)]


def compact_records(nest: Nest, geometry: Geometry, room: int, stride: int) -> list[Record]:
    (record,) = scatter_records(nest, geometry)
    pitch = stride * nest.program.output_dtypes[0].itemsize
    return [_extended(record, len(geometry.strides) + 1, 0, room, pitch)]


class _Box(NamedTuple):
    """An operand of a ufunc's loop. Its shift and its strides along three axes are in bytes."""

    place: int
    shift: int
    strides: tuple[int, int, int]

    def from_row(self, row: int) -> _Box:
        return _Box(self.place, self.shift + row * self.strides[1], self.strides)


@cache
def _loop(fold: Fold) -> tuple[int, ...] | None:
    if fold.operator is None or fold.operator.ufunc is None or fold.finish is not None:
        return None
    loop = inner_loop(fold.operator.ufunc, fold.dtypes * 3)
    return loop and loop.words


@cache
def _identity(operator: Operation, dtype: DType) -> tuple[_Box, HostArray] | None:
    assert operator.ufunc is not None
    if operator.ufunc.identity is None:
        return None
    value = np.array(operator.ufunc.identity).astype(dtype)
    return _Box(NOWHERE, value.ctypes.data, (0, 0, 0)), value


def can_reduce(fold: Fold, geometry: Geometry, lines: Lines) -> bool:
    """Tell whether NumPy's own calls would take the lines as one box, by one ufunc."""
    fits = geometry.size < COMPILE_SIZE and lines.inner <= BOX_WIDTH
    return fits and lines.length <= _LONGEST_LINE and _loop(fold) is not None


def reduce_records(nest: Nest, geometry: Geometry, fold: Fold, lines: Lines) -> list[Record]:
    """Store the values in the room, and call NumPy's loop as `Fold.of_boxes` does."""
    program, (outer, length, inner), size = nest.program, lines, fold.dtypes[0].itemsize
    inputs, records, loop = len(program.input_dtypes), [], _loop(fold)
    assert fold.operator is not None
    assert loop is not None
    by_rows = inner == 1 and not is_turned(lines)
    if (
        by_rows
        and len(program.nodes) == inputs == 1
        and nest.steps[0] == nest.rank == 1
        and program.input_uses[0] is ops.LOAD
    ):
        place, shift = 0, 0
    else:
        place, shift = ROOM, VALUES_START
        operands = [*_own_places(program, inputs), (place, shift)]
        record = _record(nest._replace(steps=(*nest.steps, 1)), geometry, operands)
        records.append(_extended(record, *[n * size for n in dense_strides(geometry.shape)]))

    def call(extents: Sequence[int], a: _Box, b: _Box, out: _Box) -> None:
        strides = zip(a.strides, b.strides, out.strides, strict=True)
        words = [*a[:2], *b[:2], *out[:2], *loop, *extents, *[n for axis in strides for n in axis]]
        records.append(Record(_calling(), words))

    if inner == 1:
        outer, inner = 1, outer
        values, totals = _Box(place, shift, (0, size, length * size)), _Box(inputs, 0, (0, 0, size))
    else:
        values = _Box(place, shift, (length * inner * size, inner * size, size))
        totals = _Box(inputs, 0, (inner * size, 0, size))
    while not by_rows and length > longest_run(inner):
        half = length // 2
        extents = (outer, 1, half * inner) if lines.inner > 1 else (outer, half, inner)
        call(extents, values, values.from_row(length - half), values)
        if length % 2:
            call((outer, 1, inner), values, values.from_row(half), values)
        length = half
    identity = _identity(fold.operator, fold.dtypes[0])
    first = values if identity is None else identity[0]
    call((outer, 1, inner), first, first, totals)
    if identity is None:
        values, length = values.from_row(1), length - 1
    if by_rows:
        values, totals = (
            _Box(*values[:2], (0, *values.strides[:0:-1])),
            _Box(inputs, 0, (0, size, 0)),
        )
    if length:
        call((1, inner, length) if by_rows else (outer, length, inner), totals, values, totals)
    return records
