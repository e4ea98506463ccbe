"""The CPU backend's compiled reductions: how each cuts its lines into parts, and merges those.

Whatever decides the order of a floating-point sum depends only on the shape of the lines.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from xarrgpu._backends.base import Place
from xarrgpu._dtypes import BOOL, FLOAT16, INT64
from xarrgpu._kernels import numba_folds
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import Fold, place_of_extreme, plain
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_blocks import Temporary, Work, view_at
from xarrgpu._kernels.host_compiling import compiled, from_template, permanent
from xarrgpu._kernels.host_frames import TASK_SIZE, Frames, Host, Tasks, shared
from xarrgpu._kernels.host_nests import placed_map
from xarrgpu._kernels.host_rooms import ABSENT, NOWHERE, At
from xarrgpu._kernels.host_scripts import Record, work_of
from xarrgpu._kernels.host_words import BLOCK, LONG_BLOCK
from xarrgpu._kernels.llvm_source import loops_for
from xarrgpu._kernels.numba_expressions import storage_type
from xarrgpu._kernels.plan import Lines
from xarrgpu._kernels.program import Program, identity
from xarrgpu._kernels.tiling import ceil_divide

# The compiler vectorises across lines up to this length. Each length has a kernel of its own.
_SHORT_LINE, _MANY_LINES = 8, 256
# For a simple fold, even one line at a time is faster than lanes up to this length.
_UNROLLED_LINE = 31
_LANES = 256
# Lines are cut into parts of this many positions, which stay in the cache for a sibling. Those of
# many columns have up to so many rows, unless there would be too few tasks.
PART_SIZE, _PART_ROWS, ENOUGH_TASKS = 1 << 17, 512, 16
# From this length, searching a line is faster than carrying places along in lanes.
_SEARCHED_LINE = 128
# For the folds of flags that one flag can decide: whether that is a false one.
_FINDS_FALSE = dict.fromkeys([ops.LOGICAL_OR, ops.BITWISE_OR, ops.MAXIMUM, ops.ADD], False)
_FINDS_FALSE |= dict.fromkeys([ops.LOGICAL_AND, ops.BITWISE_AND, ops.MINIMUM, ops.MULTIPLY], True)


def part_rows(lines: Lines) -> int:
    width, group = min(lines.inner, LONG_BLOCK), lane_rows(lines)
    wanted = ceil_divide(ENOUGH_TASKS, lines.outer * ceil_divide(lines.inner, width))
    rows = max(min(lines.length // wanted, _PART_ROWS), PART_SIZE // width)
    return min(ceil_divide(rows, group), numba_folds.MAX_PASSES) * group


def lane_rows(lines: Lines) -> int:
    """Return the rows in a pass. More make longer loops, and leave more lanes to merge."""
    if lines.inner == 1:
        most = min(max(lines.length // 8, 16), lines.length, BLOCK)
    else:
        most = max(min(lines.length // 4, _LANES // lines.inner), 1)
    return 1 << most.bit_length() - 1


def is_short(fold: Fold, lines: Lines) -> bool:
    """Tell whether each line is folded from its first element to its last, without lanes."""
    longest = _SHORT_LINE if len(fold.dtypes) > 2 else _UNROLLED_LINE
    is_worth_it = lines.length <= longest and lines.outer >= _MANY_LINES
    return lines.inner == 1 and (is_worth_it or lines.is_tiny)


def is_searched(program: Program, fold: Fold, lines: Lines) -> bool:
    """Tell whether a search gives the result. One may end early, and so skip a user's checks."""
    is_long = lines.inner == 1 and lines.length >= _SEARCHED_LINE
    return is_long and not program.has_calls and _finds_least(fold) is not None


@cache
def _finds_least(fold: Fold) -> bool | None:
    dtype = fold.dtypes[0]
    if fold.counts_places and dtype.kind != "c" and dtype != FLOAT16:
        searches = {place_of_extreme(each, dtype): each is ops.MINIMUM for each in ops.EXTREMES[:2]}
        return searches.get(fold)
    return _FINDS_FALSE.get(fold.operator) if dtype == BOOL and fold.operator else None


class Folding:
    """Folds each part of each line, into fields of shape (parts, outer, inner)."""

    def __init__(
        self,
        host: Host,
        program: Program,
        geometry: Geometry,
        fold: Fold,
        lines: Lines,
        among: Lines | None = None,
        may_search: bool = True,
    ) -> None:
        """If the lines are only some of `among`, they are folded in the order that those are.

        A search leaves parts after the one that decides a line without their own totals.
        """
        self.fold, self.count = fold, lines.outer * lines.inner
        self._host, self._lines, whole = host, lines, among or lines
        flags, results = _counted(program, fold, lines), program.outputs
        self._frames = Frames(
            host, program, geometry, flags or results, numba_folds.scratch_bytes(fold)
        )
        self._block = BLOCK if self._frames.has_buffers else LONG_BLOCK
        self._part = part_rows(whole)
        self.parts = max(lines.length // self._part, 1)
        width = min(lines.inner, self._block)
        self._batch = max(TASK_SIZE // (lines.length * width), 1) if self.parts == 1 else 1
        # The bytes that it needs for its own use, which start as zeros.
        self._start, self.spare_bytes = fold.start[0], 0
        if flags:
            self._count_flags()
        elif may_search and is_searched(program, fold, lines):
            self._search()
        elif is_short(fold, whole):
            self._fold_short()
        else:
            self._fold_in_lanes(width)
        self._tasks = ceil_divide(lines.outer, self._batch) * self.parts
        self._tasks *= ceil_divide(lines.inner, width)

    def _count_flags(self) -> None:
        self._kernel = permanent("count")
        self._integers: Sequence[int] = (self._lines.length, self._part, self._block, self.parts)

    def _search(self) -> None:
        dtype = self.fold.dtypes[0]
        key = np.dtype(f"{'i' if dtype.kind in 'if' else 'u'}{dtype.itemsize}")
        self._kernel = from_template(
            self._host.kernels,
            "extreme",
            is_least=_finds_least(self.fold),
            kind=dtype.kind,
            Key=storage_type(key),
            top=1 if dtype == BOOL else np.iinfo(key).max,
            infinite=np.array(np.inf, dtype).view(key).item() if dtype.kind == "f" else 0,
        )
        self._integers = (*self._lines[:2], self._part, self._batch, self._block)
        self.spare_bytes = 8 * self.count * (self.parts > 1)

    def _fold_short(self) -> None:
        fold, length = self.fold, self._lines.length
        key, render = (fold, "short", length), lambda: numba_folds.render_short(fold, length)
        self._kernel = compiled(self._host.kernels, key, fold.name, render)
        self._integers = (self._lines.outer, self._batch)

    def _fold_in_lanes(self, width: int) -> None:
        fold, lines, block = self.fold, self._lines, self._block
        self._kernel, group = permanent("reduce"), lane_rows(lines)
        self._lanes = compiled(
            self._host.kernels, fold, fold.name, lambda: numba_folds.render_lanes(fold)
        )
        # The positions that are evaluated at once: whole lines if they fit, or else whole passes.
        unit = lines.inner * (lines.length if lines.length * lines.inner <= block else group)
        sizes = (*lines, width, group, self._part, self._batch, block // unit * unit)
        self._integers = (*sizes, self._lanes.address, fold.counts_places)

    def into(self, fields: Sequence[At], spare: At = ABSENT, inputs: Sequence[At] = ()) -> Tasks:
        """A field that is not wanted may be absent."""
        first = spare if self.spare_bytes else (NOWHERE, self._start.ctypes.data)
        return self._frames.tasks(
            self._kernel, self._tasks, self._integers, [first, *fields], self, inputs
        )


def _counted(program: Program, fold: Fold, lines: Lines) -> tuple[int, ...]:
    """Return the flags, if it only counts them."""
    operation, _, args = program.nodes[program.outputs[0]]
    is_of_flags = operation is ops.CAST and program.nodes[args[0]].dtype == BOOL
    return args if is_of_flags and lines.is_single and fold is plain(ops.ADD, INT64) else ()


class Reduction(NamedTuple):
    tasks: Tasks
    # What merges the parts, or None if no nest can.
    merging: list[Record] | None
    # Where each field of the parts starts in the spare memory, and then where all of it ends.
    starts: list[int]


def reduction(
    folding: Folding, outputs: Sequence[At], spare: At, inputs: Sequence[At] = ()
) -> Reduction:
    """Store the kept fields. The memory at `spare` must start as zeros."""
    fold, parts, count = folding.fold, folding.parts, folding.count
    if parts == 1:
        given = dict(zip(fold.kept, outputs, strict=True))
        fields = [given.get(k, ABSENT) for k in range(len(fold.dtypes))]
        return Reduction(folding.into(fields, inputs=inputs), [], [0])
    sizes = [folding.spare_bytes, *[parts * count * dtype.itemsize for dtype in fold.dtypes]]
    starts = [*accumulate(size + -size % 64 for size in sizes)]
    fields = [(spare[0], spare[1] + start) for start in starts[:-1]]
    return Reduction(
        folding.into(fields, spare, inputs), _merging(folding, fields, outputs), starts
    )


def _merging(folding: Folding, fields: Sequence[At], outputs: Sequence[At]) -> list[Record] | None:
    """Do in place what `Fold.merged` and `Fold.finished` do."""
    fold, parts, count, records = folding.fold, folding.parts, folding.count, list[Record]()
    if any(loops_for(program) is None for program in filter(None, (fold.combine, fold.finish))):
        return None

    def from_part(part: int) -> list[At]:
        pairs = zip(fields, fold.dtypes, strict=True)
        return [(place, shift + part * count * dtype.itemsize) for (place, shift), dtype in pairs]

    def add(program: Program, parts: int, operands: Sequence[At]) -> None:
        geometry = Geometry((parts * count,), [(1,)] * len(operands), [0])
        records.append(placed_map(program, geometry, operands))

    while parts > 1:
        half, is_odd = divmod(parts, 2)
        add(fold.combine, half, [*fields, *from_part(half), *fields])
        if is_odd:
            add(identity(*fold.dtypes), 1, [*from_part(parts - 1), *from_part(half)])
        parts -= half
    if fold.finish is not None:
        add(fold.finish, 1, [*fields, *outputs])
    else:
        kept = identity(*[fold.dtypes[k] for k in fold.kept])
        add(kept, 1, [*[fields[k] for k in fold.kept], *outputs])
    return records


def reduce_work(host: Host, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Work:
    folding, inputs = Folding(host, program, geometry, fold, lines), len(program.input_dtypes)
    outputs = [(place, 0) for place, _ in enumerate(fold.kept, inputs)]
    tasks, merging, starts = reduction(folding, outputs, (inputs + len(outputs), 0))
    run, shape = work_of([shared(tasks), *(merging or ())]), (folding.parts, folding.count)
    if folding.parts == 1:
        return run

    def work(places: Sequence[Place], scalars: bytes) -> None:
        spare = np.zeros(starts[-1], np.uint8)
        run([*places, Temporary(spare)], scalars)
        if merging is None:
            fields = zip(fold.dtypes, starts, strict=False)
            item = fold.finished(fold.merged([np.ndarray(shape, t, spare, at) for t, at in fields]))
            for place, k in zip(places[inputs:], fold.kept, strict=True):
                view_at(place, folding.count, fold.dtypes[k])[...] = item[k]

    return work
