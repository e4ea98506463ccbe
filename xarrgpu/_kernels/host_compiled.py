"""The CPU backend's compiled generators: how each cuts its positions into tasks.

Whatever decides the order of a floating-point sum depends only on the shape of the lines.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xarrgpu._backends.base import Place
from xarrgpu._dtypes import BOOL, INT64, DType, HostArray
from xarrgpu._kernels import numba_folds, products
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import Fold, is_scaled, neutral, plain, scaled_product
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_blocks import Work, view_at
from xarrgpu._kernels.host_compiling import Compiled, compiled, from_template, permanent
from xarrgpu._kernels.host_frames import TASK_SIZE, Frames, Host
from xarrgpu._kernels.host_movers import buffer_bytes, movable
from xarrgpu._kernels.host_words import BLOCK, LONG_BLOCK, PANEL_WIDTH, SHORT_RUN
from xarrgpu._kernels.numba_expressions import apply, carry_dtype, from_storage, storage_type
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Lines
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.tiling import ceil_divide

# From this length, a map's blocks end with its rows, so that fewer operands need a buffer. If none
# then does, they end with any that is a run.
_LONG_ROW = 256
# The rows of a transposition's tile. Its width is a panel's, and narrower rows need no tiles.
_TILE_ROWS, _TILED_FROM = 64, 64
# Threads share out columns in strips of at least this many.
_NARROWEST_STRIP = 128
# The compiler vectorises across lines up to this length. Each length has a kernel of its own.
_SHORT_LINE, _MANY_LINES = 8, 256
# For a simple fold, even one line at a time is faster than lanes up to this length.
_UNROLLED_LINE = 31
_LANES = 256
# Lines are cut into parts of about this many positions, unless there are enough tasks without.
_PART_SIZE, _ENOUGH_TASKS = 1 << 18, 16
# A private copy of the bins pays if this many positions fall to each.
_UPDATES_TO_A_BIN = 8
_NO_EXPONENT = np.zeros((), INT64)


def map_work(host: Host, program: Program, geometry: Geometry) -> Work:
    shape, size, axis = geometry.shape, geometry.size, _axis_across(program, geometry)
    frames, kernel = Frames(host, program, geometry, in_tiles=axis is not None), permanent("map")
    if axis is not None:
        rows, pitch, band = shape[axis], math.prod(shape[axis + 1 :]), min(shape[axis], _TILE_ROWS)
        chunk, strip, block = TASK_SIZE // band // PANEL_WIDTH * PANEL_WIDTH, PANEL_WIDTH, BLOCK
    else:
        shortest = _LONG_ROW if frames.has_buffered_rows else SHORT_RUN
        by_rows = frames.has_buffers and shape[-1] >= shortest
        pitch = shape[-1] if by_rows else size
        rows, band, chunk, strip = size // pitch, max(TASK_SIZE // pitch, 1), TASK_SIZE, TASK_SIZE
        block = BLOCK if (frames.has_buffered_rows if by_rows else frames.has_buffers) else chunk
    tasks = size // (rows * pitch) * ceil_divide(rows, band) * ceil_divide(pitch, chunk)
    integers = (rows, pitch, band, chunk, strip, block)
    return lambda places, scalars: frames.run(kernel, tasks, places, scalars, integers)


def _axis_across(program: Program, geometry: Geometry) -> int | None:
    """Return an outer axis along which an operand has its nearest elements, with long rows."""
    for k in geometry.strided:
        axis = geometry.axis_across(k) if program.use_of(k) is ops.LOAD else None
        if axis is not None and math.prod(geometry.shape[axis + 1 :]) >= _TILED_FROM:
            return axis
    return None


class _Folding(NamedTuple):
    """Folds each part of each line, into fields of shape (parts, outer, inner)."""

    # Takes the places, the scalars, the first field's start, and each field's address or zero.
    run: Callable[[Sequence[Place], bytes, HostArray, Sequence[int]], None]
    parts: int


def part_rows(lines: Lines) -> int:
    width, group = min(lines.inner, LONG_BLOCK), lane_rows(lines)
    wanted = ceil_divide(_ENOUGH_TASKS, lines.outer * ceil_divide(lines.inner, width))
    rows = max(lines.length // wanted, _PART_SIZE // width)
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


def _folding(
    host: Host, program: Program, geometry: Geometry, fold: Fold, lines: Lines
) -> _Folding:
    outer, length, inner = lines
    frames = Frames(host, program, geometry, program.outputs, numba_folds.scratch_bytes(fold))
    integers: tuple[int, ...]
    if is_short(fold, lines):
        key = (fold, "short", length)
        kernel = compiled(
            host.kernels, key, fold.name, lambda: numba_folds.render_short(fold, length)
        )
        batch, parts = TASK_SIZE // length, 1
        tasks, integers = ceil_divide(outer, batch), (outer, batch)
    else:
        kernel = permanent("reduce")
        lanes = compiled(host.kernels, fold, fold.name, lambda: numba_folds.render_lanes(fold))
        block = BLOCK if frames.has_buffers else LONG_BLOCK
        width, group, part = min(inner, block), lane_rows(lines), part_rows(lines)
        parts = max(length // part, 1)
        batch = max(TASK_SIZE // (length * width), 1) if parts == 1 else 1
        # The positions that are evaluated at once: whole lines if they fit, or else whole passes.
        unit = length * inner if length * inner <= block else group * inner
        tasks = ceil_divide(outer, batch) * parts * ceil_divide(inner, width)
        integers = (*lines, width, group, part, batch, block // unit * unit, lanes.address)

    def run(
        places: Sequence[Place], scalars: bytes, start: HostArray, fields: Sequence[int]
    ) -> None:
        frames.run(kernel, tasks, places, scalars, integers, (start.ctypes.data, *fields))

    return _Folding(run, parts)


def reduce_work(host: Host, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Work:
    operation, _, args = program.nodes[program.outputs[0]]
    is_of_flags = operation is ops.CAST and program.nodes[args[0]].dtype == BOOL
    if is_of_flags and lines.is_single and fold is plain(ops.ADD, INT64):
        return _count_work(host, program, geometry, args[0])
    run, parts = _folding(host, program, geometry, fold, lines)
    inputs, count = len(program.input_dtypes), lines.outer * lines.inner

    def work(places: Sequence[Place], scalars: bytes) -> None:
        outputs = dict(zip(fold.kept, places[inputs:], strict=False))
        if parts == 1:
            fields = [outputs[k].address if k in outputs else 0 for k in range(len(fold.dtypes))]
            run(places, scalars, fold.start[0], fields)
            return
        totals = [np.empty((parts, count), dtype) for dtype in fold.dtypes]
        run(places, scalars, fold.start[0], [total.ctypes.data for total in totals])
        item = fold.finished(fold.merged(totals))
        for k, place in outputs.items():
            view_at(place, count, fold.dtypes[k])[...] = item[k]

    return work


def _combination(operator: Operation, dtype: DType) -> str:
    """Return the text that combines `a` and `b`, which are in their stored form as it is."""
    operands = [from_storage(name, dtype) for name in "ab"]
    return f"{storage_type(dtype)}({apply(operator, operands, dtype, dtype)})"


def _scan_kernel(host: Host, operator: Operation, dtype: DType, lines: Lines) -> Compiled:
    is_product, carry = is_scaled(operator, dtype), carry_dtype(dtype)
    base, steps = dtype, ""
    if is_product and lines.inner > 1:
        base = products.exponent_dtype(lines.length)
        steps = numba_folds.render_steps(scaled_product(dtype, base, ()))
    elif is_product:
        steps = numba_folds.render_steps(plain(operator, carry))
    return from_template(
        host.kernels,
        "scan" if lines.inner == 1 else "column_scan",
        is_sum=_is_rounded_sum(operator, dtype),
        is_product=is_product,
        is_complex=dtype.kind == "c",
        Item=storage_type(dtype),
        itemsize=dtype.itemsize,
        Carry=storage_type(carry),
        Base=storage_type(base),
        top=products.band_top(carry) if is_product else None,
        steps=steps,
        combine=_combination(operator, dtype),
    )


def _is_rounded_sum(operator: Operation, dtype: DType) -> bool:
    return operator is ops.ADD and dtype.kind in "fc"


def scan_work(
    host: Host, program: Program, geometry: Geometry, operator: Operation, lines: Lines
) -> Work:
    """The geometry's operands are the inputs."""
    (outer, length, inner), (dtype,), inputs = lines, program.output_dtypes, len(geometry.accesses)
    frames, carry = Frames(host, program, geometry, program.outputs), carry_dtype(dtype)
    kernel, parts = _scan_kernel(host, operator, dtype, lines), 1
    integers: tuple[int, ...]
    if inner > 1:
        # The strips change no sum, so they may suit the threads.
        strips = max(
            ceil_divide(inner, BLOCK), min(host.threads // outer, inner // _NARROWEST_STRIP)
        )
        width = min(ceil_divide(inner, 16 * strips) * 16, inner)
        batch = max(TASK_SIZE // (length * width), 1)
        tasks = ceil_divide(outer, batch) * ceil_divide(inner, width)
        integers = (*lines, width, batch)
    else:
        # Cutting lines costs a second pass.
        is_cut = outer < _ENOUGH_TASKS // 2 and length >= 2 * _PART_SIZE
        part = part_rows(lines) if is_cut else length
        batch, parts = max(TASK_SIZE // length, 1), max(length // part, 1)
        tasks, integers = ceil_divide(outer, batch) * parts, (outer, length, part, batch)
    start, fold = neutral(operator, carry), plain(operator, dtype)
    # The parts of a rounded sum are totalled by the scan itself, in its own order.
    is_folded = parts > 1 and not _is_rounded_sum(operator, dtype)
    totalling = _folding(host, program, geometry, fold, lines) if is_folded else None

    def carries_of(places: Sequence[Place], scalars: bytes) -> Sequence[HostArray]:
        """Return what comes before each part, and for a scaled product its exponent too."""
        assert operator.ufunc is not None
        if parts == 1:
            return start, _NO_EXPONENT
        if totalling is None:
            totals = np.full((parts + 1, outer), start)
            frames.run(kernel, tasks, places, scalars, (*integers, 1), (0, totals.ctypes.data))
            return [totals.cumsum(0)]
        fields = [np.full((parts + 1, outer), first) for first in fold.start]
        totalling.run(places, scalars, fold.start[0], [each[1:].ctypes.data for each in fields])
        if fold.finish is None:
            return [operator.ufunc.accumulate(fields[0], 0, carry)]
        return products.carries(*fields)

    def work(places: Sequence[Place], scalars: bytes) -> None:
        carries = carries_of(places, scalars)
        targets = (places[inputs].address, *[field.ctypes.data for field in carries])
        frames.run(kernel, tasks, places, scalars, (*integers, 0), targets)

    return work


def _counter(
    host: Host, program: Program, geometry: Geometry, flag: int
) -> Callable[[Sequence[Place], bytes], HostArray]:
    """Return a function that gives zero, and then the number of flags in each task."""
    frames, kernel = Frames(host, program, geometry, (flag,)), permanent("count")
    tasks = ceil_divide(geometry.size, TASK_SIZE)
    integers = (geometry.size, TASK_SIZE, BLOCK if frames.has_buffers else LONG_BLOCK)

    def counts_of(places: Sequence[Place], scalars: bytes) -> HostArray:
        counts = np.zeros(tasks + 1, np.int64)
        frames.run(kernel, tasks, places, scalars, integers, (counts.ctypes.data + 8,))
        return counts

    return counts_of


def _count_work(host: Host, program: Program, geometry: Geometry, flag: int) -> Work:
    counts_of = _counter(host, program, geometry, flag)

    def work(places: Sequence[Place], scalars: bytes) -> None:
        view_at(places[-1], (), INT64)[...] = counts_of(places, scalars).sum()

    return work


def compact_work(host: Host, program: Program, geometry: Geometry, room: int, stride: int) -> Work:
    (value, flag), dtype, size = program.outputs, program.output_dtypes[0], geometry.size
    kernel = from_template(host.kernels, "compact", Item=movable(dtype), itemsize=dtype.itemsize)
    counts_of = _counter(host, program, geometry, flag)
    storing = Frames(host, program, geometry, (flag, value), buffer_bytes(dtype))
    span, inputs = TASK_SIZE if host.threads > 1 else size, len(program.input_dtypes)
    tasks, integers = ceil_divide(size, span), (size, span, room, stride)

    def work(places: Sequence[Place], scalars: bytes) -> None:
        counts = counts_of(places, scalars).cumsum() if tasks > 1 else np.zeros(1, np.int64)
        targets = (counts.ctypes.data, places[inputs].address)
        storing.run(kernel, tasks, places, scalars, integers, targets)
        view_at(places[inputs + 1], (), INT64)[...] = counts[tasks - 1]

    return work


def scatter_work(
    host: Host, program: Program, geometry: Geometry, operator: Operation | None, bins: int = 0
) -> Work:
    """With `bins`, the target is that many dense elements, and the order of a sum is free."""
    dtype, offset, size = program.output_dtypes[0], program.output_dtypes[1], geometry.size
    frames = Frames(host, program, geometry, program.outputs)
    kernel = from_template(
        host.kernels,
        "scatter",
        Item=movable(dtype) if operator is None else storage_type(dtype),
        Offset=storage_type(offset),
        combine="b" if operator is None else _combination(operator, dtype),
    )
    copies = min(size // max(bins * _UPDATES_TO_A_BIN, TASK_SIZE), _ENOUGH_TASKS)

    def in_copies(places: Sequence[Place], scalars: bytes) -> None:
        # Padded, so that no two threads write to one cache line.
        sums = np.zeros((copies, bins + 64), dtype)
        integers = (size, ceil_divide(size, copies), sums.strides[0])
        frames.run(kernel, copies, places, scalars, integers, (sums.ctypes.data,))
        view_at(places[-1], bins, dtype)[...] += sums[:, :bins].sum(0, dtype)

    if bins and copies > 1:
        return in_copies
    are_apart = None if bins or host.threads == 1 else _separation(host, program, geometry)

    def work(places: Sequence[Place], scalars: bytes) -> None:
        # Equal offsets must be taken in order, and so by one thread.
        span = TASK_SIZE if are_apart and are_apart(places, scalars) else size
        tasks, targets = ceil_divide(size, span), (places[-1].address,)
        frames.run(kernel, tasks, places, scalars, (size, span, 0), targets)

    return work


def _separation(
    host: Host, program: Program, geometry: Geometry
) -> Callable[[Sequence[Place], bytes], bool]:
    """Return a test of whether each task's offsets lie in a range of their own."""
    frames = Frames(host, program, geometry, program.outputs[1:2])
    kernel = from_template(host.kernels, "bounds", Offset=storage_type(program.output_dtypes[1]))
    size, tasks = geometry.size, ceil_divide(geometry.size, TASK_SIZE)

    def holds_for(places: Sequence[Place], scalars: bytes, reach: int) -> bool:
        bounds = np.empty((tasks, 2), np.int64)
        frames.run(kernel, tasks, places, scalars, (size, TASK_SIZE, reach), (bounds.ctypes.data,))
        bounds = bounds[bounds[:, 0].argsort()]
        return bool((bounds[:-1, 1] < bounds[1:, 0]).all())

    # A glance at the start of each task rules out random offsets.
    return lambda places, scalars: (
        tasks > 2 and all(holds_for(places, scalars, reach) for reach in (64, TASK_SIZE))
    )
