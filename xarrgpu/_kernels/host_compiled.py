"""The CPU backend's compiled generators: how each cuts its positions into tasks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from xarrgpu._backends.base import Place, Shifted
from xarrgpu._dtypes import INT64, DType, HostArray
from xarrgpu._kernels import numba_folds, products
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import is_scaled, neutral, plain, scaled_product
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_blocks import Temporary, Work, view_at
from xarrgpu._kernels.host_compiling import Compiled, from_template, permanent
from xarrgpu._kernels.host_folding import ENOUGH_TASKS, PART_SIZE, Folding, part_rows
from xarrgpu._kernels.host_frames import TASK_SIZE, Frames, Host, Tasks, shared
from xarrgpu._kernels.host_movers import buffer_bytes, movable
from xarrgpu._kernels.host_scripts import work_of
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
# A private copy of the bins pays if this many positions fall to each.
_UPDATES_TO_A_BIN = 8
_NO_EXPONENT = np.zeros((), INT64)


def map_work(host: Host, program: Program, geometry: Geometry) -> Work:
    return work_of([shared(map_tasks(host, program, geometry))])


def map_tasks(host: Host, program: Program, geometry: Geometry) -> Tasks:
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
    return frames.tasks(kernel, tasks, (rows, pitch, band, chunk, strip, block))


def _axis_across(program: Program, geometry: Geometry) -> int | None:
    """Return an outer axis along which an operand has its nearest elements, with long rows."""
    for k in geometry.strided:
        axis = geometry.axis_across(k) if program.use_of(k) is ops.LOAD else None
        if axis is not None and math.prod(geometry.shape[axis + 1 :]) >= _TILED_FROM:
            return axis
    return None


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
        is_cut = outer < ENOUGH_TASKS // 2 and length >= 4 * PART_SIZE
        part = part_rows(lines) if is_cut else length
        batch, parts = max(TASK_SIZE // length, 1), max(length // part, 1)
        tasks, integers = ceil_divide(outer, batch) * parts, (outer, length, part, batch)
    start, fold = neutral(operator, carry), plain(operator, dtype)
    scan = frames.work(kernel, tasks, (*integers, 0), 3)
    if parts == 1:
        constants = Temporary(start), Temporary(_NO_EXPONENT)
        return lambda places, scalars: scan([*places, *constants], scalars)
    # The parts of a rounded sum are totalled by the scan itself, in its own order.
    if _is_rounded_sum(operator, dtype):
        total = frames.work(kernel, tasks, (*integers, 1), 3)
    else:
        folding = Folding(host, program, geometry, fold, lines, may_search=False)
        rows = [(k, outer * each.itemsize) for k, each in enumerate(fold.dtypes, inputs)]
        total = work_of([shared(folding.into(rows))])

    def carries_of(places: Sequence[Place], scalars: bytes) -> Sequence[HostArray]:
        """Return what comes before each part, and for a scaled product its exponent too."""
        assert operator.ufunc is not None
        if _is_rounded_sum(operator, dtype):
            totals = np.full((parts + 1, outer), start)
            total([*places, *[Temporary(totals)] * 2], scalars)
            return totals.cumsum(0), _NO_EXPONENT
        fields = [np.full((parts + 1, outer), first) for first in fold.start]
        total([*places[:inputs], *map(Temporary, fields)], scalars)
        if fold.finish is None:
            return operator.ufunc.accumulate(fields[0], 0, carry), _NO_EXPONENT
        return products.carries(*fields)

    return lambda places, scalars: scan(
        [*places, *map(Temporary, carries_of(places, scalars))], scalars
    )


def compact_work(host: Host, program: Program, geometry: Geometry, room: int, stride: int) -> Work:
    (value, flag), dtype, size = program.outputs, program.output_dtypes[0], geometry.size
    kernel = from_template(host.kernels, "compact", Item=movable(dtype), itemsize=dtype.itemsize)
    span, inputs = TASK_SIZE if host.threads > 1 else size, len(program.input_dtypes)
    tasks, counting = ceil_divide(size, span), Frames(host, program, geometry, (flag,))
    block = BLOCK if counting.has_buffers else LONG_BLOCK
    count = counting.work(permanent("count"), tasks, (size, span, block, tasks), 2)
    storing = Frames(host, program, geometry, (flag, value), buffer_bytes(dtype))
    store = storing.work(kernel, tasks, (size, span, room, stride), 2)

    def work(places: Sequence[Place], scalars: bytes) -> None:
        counts = np.zeros(tasks + 1, np.int64)
        own = Temporary(counts)
        if tasks > 1:
            count([*places[:inputs], own, Shifted(own, 8)], scalars)
            counts.cumsum(out=counts)
        store([*places[:inputs], own, places[inputs]], scalars)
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
    copies = min(size // max(bins * _UPDATES_TO_A_BIN, TASK_SIZE), ENOUGH_TASKS)
    inputs = len(program.input_dtypes)
    if bins and copies > 1:
        # Padded, so that no two threads write to one cache line.
        pitch = bins + 64
        add = frames.work(
            kernel, copies, (size, ceil_divide(size, copies), pitch * dtype.itemsize), 1
        )

        def in_copies(places: Sequence[Place], scalars: bytes) -> None:
            sums = np.zeros((copies, pitch), dtype)
            add([*places[:inputs], Temporary(sums)], scalars)
            view_at(places[-1], bins, dtype)[...] += sums[:, :bins].sum(0, dtype)

        return in_copies
    # Equal offsets must be taken in order, and so by one thread.
    in_order, tasks = frames.work(kernel, 1, (size, size, 0), 1), ceil_divide(size, TASK_SIZE)
    if bins or host.threads == 1 or tasks <= 2:
        return in_order
    are_apart = _separation(host, program, geometry)
    at_once = frames.work(kernel, tasks, (size, TASK_SIZE, 0), 1)
    return lambda places, scalars: (at_once if are_apart(places[:inputs], scalars) else in_order)(
        places, scalars
    )


def _separation(
    host: Host, program: Program, geometry: Geometry
) -> Callable[[Sequence[Place], bytes], bool]:
    """Return a test of whether each task's offsets lie in a range of their own."""
    frames = Frames(host, program, geometry, program.outputs[1:2])
    kernel = from_template(host.kernels, "bounds", Offset=storage_type(program.output_dtypes[1]))
    size, tasks = geometry.size, ceil_divide(geometry.size, TASK_SIZE)
    # A glance at the start of each task rules out random offsets.
    passes = [frames.work(kernel, tasks, (size, TASK_SIZE, reach), 1) for reach in (64, TASK_SIZE)]

    def holds_for(find: Work, inputs: Sequence[Place], scalars: bytes) -> bool:
        bounds = np.empty((tasks, 2), np.int64)
        find([*inputs, Temporary(bounds)], scalars)
        bounds = bounds[bounds[:, 0].argsort()]
        return bool((bounds[:-1, 1] < bounds[1:, 0]).all())

    return lambda inputs, scalars: all(holds_for(find, inputs, scalars) for find in passes)
