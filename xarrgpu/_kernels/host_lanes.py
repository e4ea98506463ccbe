"""Folds stored lines without numba, in the very order of `source/host_reduce.py.txt`.

That order is spelt out as a list of maps over *lanes*, which hold an item each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from xarrgpu._backends.base import Place, Shifted
from xarrgpu._dtypes import INT64, DType, HostArray
from xarrgpu._kernels import host_nests
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry, Shape, dense_strides
from xarrgpu._kernels.host_blocks import Temporary, Work, view_at, whole
from xarrgpu._kernels.host_folding import is_short, lane_rows, part_rows
from xarrgpu._kernels.host_scripts import work_of
from xarrgpu._kernels.host_tiers import LLVM, numpy_seconds, tiered
from xarrgpu._kernels.host_words import PASSES
from xarrgpu._kernels.llvm_source import loops_for
from xarrgpu._kernels.plan import Lines
from xarrgpu._kernels.program import Builder, Program
from xarrgpu._kernels.tiling import ceil_divide

# An *outline* is a view of this that is never read. Its offset and its strides count elements.
_ORIGIN = np.empty(1, np.int8)


class _Step(NamedTuple):
    program: Program
    geometry: Geometry
    # The place of each operand, and its shift in bytes.
    operands: list[tuple[int, int]]


def reduce_work(fold: Fold, lines: Lines) -> Work:
    """The places are each result of the program, dense, and then the outputs."""
    order, (outer, length, inner) = _Order(fold, lines), lines
    steps, values = order.steps, len(fold.lift.input_dtypes) - 1
    if loops_for(_taking(fold, False)) is None:
        run = _on_ufuncs(steps)
    else:
        seconds = sum(numpy_seconds(step.program, step.geometry.size) for step in steps)
        account = LLVM.account_of(fold.combine, fold)
        run = tiered(account, seconds, partial(_on_ufuncs, steps), partial(_nested, steps))

    def work(places: Sequence[Place], scalars: bytes) -> None:
        rows = Temporary(np.arange(length if fold.counts_places else 1))
        fields = [np.empty(order.shape, dtype) for dtype in fold.dtypes]
        run([*places[:values], rows, *map(Temporary, fields)], b"")
        item = fold.finished(fold.merged([field[:, :, 0, 0] for field in fields]))
        for place, k in zip(places[values:], fold.kept, strict=False):
            view_at(place, (outer, inner), fold.dtypes[k])[...] = item[k]

    return work


def _on_ufuncs(steps: Sequence[_Step]) -> Work:
    bound = [(whole(program, geometry), operands) for program, geometry, operands in steps]

    def work(places: Sequence[Place], scalars: bytes) -> None:
        for store, operands in bound:
            store([Shifted(places[place], shift) for place, shift in operands], scalars)

    return work


def _nested(steps: Sequence[_Step]) -> Work:
    return work_of([host_nests.placed_map(*step) for step in steps])


@cache
def _taking(fold: Fold, is_first: bool) -> Program:
    """Return the program from values, their row and then any earlier item, to the new item."""
    builder, dtypes = Builder(), fold.lift.input_dtypes
    loads = [
        builder.add(ops.LOAD, each, slot)
        for slot, each in enumerate(dtypes + fold.dtypes * (not is_first))
    ]

    def results(program: Program, inputs: Sequence[int]) -> list[int]:
        return [builder.inline(Program(program.nodes, [n]), inputs, ()) for n in program.outputs]

    item = results(fold.lift, loads)
    if not is_first:
        item = results(fold.combine, [*loads[len(dtypes) :], *item])
    elif fold.operator is ops.ADD:
        # The start decides the sign of a sum of negative zeros.
        item = results(fold.combine, [builder.add(ops.CONSTANT, fold.dtypes[0], 0), *item])
    return builder.finish(*item)


def _outline(shape: Shape, strides: Sequence[int] | None = None) -> HostArray:
    return as_strided(_ORIGIN, shape, strides or dense_strides(shape))


class _Order:
    """The steps leave each part's item in its first lane. They take the values, rows and fields."""

    def __init__(self, fold: Fold, lines: Lines) -> None:
        (outer, length, inner), self._fold = lines, fold
        self.steps: list[_Step] = []
        self._values = _outline(lines)
        self._rows = _outline(lines, (0, int(fold.counts_places), 0))
        group, passes, part = lane_rows(lines), PASSES, part_rows(lines)
        if is_short(fold, lines):
            group, passes, part = 1, length, length
        starts = range(0, max(length // part, 1) * part, part)
        sets = ceil_divide((length - starts[-1]) // group, passes)
        self.shape = len(starts), outer, sets, group, inner
        for lanes, start, stop in zip(
            _outline(self.shape), starts, [*starts[1:], length], strict=True
        ):
            self._fold_part(lanes, start, stop, passes)

    def _fold_part(self, lanes: HostArray, start: int, stop: int, passes: int) -> None:
        outer, _, group, inner = lanes.shape
        whole_passes, rest = divmod(stop - start, group)
        sets = ceil_divide(whole_passes, passes)
        for n in range(min(passes, whole_passes)):

            def of_pass(lines: HostArray, n: int = n) -> HostArray:
                return lines[:, start : stop - rest].reshape(outer, -1, group, inner)[:, n::passes]

            self._take(lanes[:, : ceil_divide(whole_passes - n, passes)], of_pass, n == 0)
        # Full sets are merged as a binary counter carries. The others stay on a stack.
        full = whole_passes // passes
        stack, span = [sets - 1] * (sets > full), 1
        while span <= full:
            count = full // span
            stack += [(count - 1) * span] * (count % 2)
            pairs = lanes[:, : count // 2 * 2 * span]
            self._merge(pairs[:, :: 2 * span], pairs[:, span :: 2 * span])
            span *= 2
        self._take(lanes[:, stack[0], :rest], lambda lines: lines[:, stop - rest : stop], False)
        for above, below in pairwise(stack):
            self._merge(lanes[:, below], lanes[:, above])
        left = lanes[:, 0]
        while half := left.shape[1] // 2:
            left, right = (
                (left[:, ::2], left[:, 1::2]) if inner == 1 else (left[:, :half], left[:, half:])
            )
            self._merge(left, right)

    def _take(
        self, lanes: HostArray, cut: Callable[[HostArray], HostArray], is_first: bool
    ) -> None:
        dtypes, values = self._fold.lift.input_dtypes, cut(self._values)
        operands = [(k, dtype, values) for k, dtype in enumerate(dtypes[:-1])]
        operands.append((len(operands), INT64, cut(self._rows)))
        self._add(_taking(self._fold, is_first), operands + self._fields(lanes) * (2 - is_first))

    def _merge(self, lanes: HostArray, later: HostArray) -> None:
        own = self._fields(lanes)
        self._add(self._fold.combine, [*own, *self._fields(later), *own])

    def _fields(self, lanes: HostArray) -> list[tuple[int, DType, HostArray]]:
        first = len(self._fold.lift.input_dtypes)
        return [(k, dtype, lanes) for k, dtype in enumerate(self._fold.dtypes, first)]

    def _add(self, program: Program, operands: Sequence[tuple[int, DType, HostArray]]) -> None:
        shape, origin = operands[-1][2].shape, _ORIGIN.ctypes.data
        if 0 not in shape:
            geometry = Geometry(shape, [view.strides for *_, view in operands], range(len(shape)))
            shifts = [
                (k, (view.ctypes.data - origin) * dtype.itemsize) for k, dtype, view in operands
            ]
            self.steps.append(_Step(program, geometry, shifts))
