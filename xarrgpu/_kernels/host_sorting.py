"""Stable sorts and selection along the last axis of C-contiguous arrays, and searches, on the host.

NumPy's vectorised sorts are several times faster than its stable ones, so they run first, and the
order of equal elements is put right afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from xarrgpu import _settings
from xarrgpu._dtypes import FLOAT16, FLOAT32, HostArray
from xarrgpu._kernels.host_compiling import COMPILE_SIZE, DEVICELESS, from_template
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._kernels.numba_expressions import storage_type
from xarrgpu._kernels.tiling import ceil_divide

Side: TypeAlias = Literal["left", "right"]
_Sorter: TypeAlias = Callable[[HostArray], None]
# From some values, to a result for each.
_Step: TypeAlias = Callable[[HostArray, HostArray], None]

# Below this many elements, the repair costs more than the faster sort saves.
_WORTH_REPAIRING = 512
# A set of integers is a table of flags, if that takes no more bytes than this for each element.
_TABLE_BYTES = 4
# The elements of a thread's share of the rows, which then stay in its cache.
_ROWS_PART = 1 << 16
# From this length a lone row is partitioned, so that threads can sort its pieces.
_SHARED_ROW = 1 << 17
_MOST_PIECES = 8
# NumPy sorts a row of this length, or one with more ranks, sooner than it partitions it.
_SHORT_ROW = 256
_MOST_RANKS = 32
# Below this many elements, so it does the whole array.
_WORTH_SELECTING = 1 << 12


def _by_rows(work: Callable[..., None], *arrays: HostArray) -> None:
    """Call `work` with like parts of the arrays, as matrices, on several threads."""
    length = arrays[0].shape[-1]
    matrices = [array.reshape(-1, array.shape[-1]) for array in arrays]
    step = ceil_divide(_ROWS_PART, length)

    def work_on(part: int) -> None:
        work(*[matrix[part * step : (part + 1) * step] for matrix in matrices])

    run_parts(work_on, ceil_divide(len(matrices[0]), step), _settings.cpu_threads())


def sort(source: HostArray, values: HostArray) -> None:
    _by_rows(partial(_sort, source.size == source.shape[-1]), source, values)


def _sort(is_alone: bool, source: HostArray, values: HostArray) -> None:
    values[...] = source
    if _is_best_sorted_stably(source):
        values.sort(kind="stable")
        return
    if is_alone:
        _sort_row(values)
    else:
        values.sort()
    if source.dtype.kind == "f":
        # Only zeros and NaNs can be equal with other bits. A row has as many before as after.
        if (zeros := source == 0).any():
            values[values == 0] = source[zeros]
        if np.isnan(values[..., -1]).any():
            values[np.isnan(values)] = source[np.isnan(source)]


def _sort_unstably(rows: HostArray) -> None:
    """Sort in place, by NumPy's fastest way that is right."""
    if rows.dtype == FLOAT16:
        # With AVX-512, its own sort of float16 can leave long rows out of order.
        rows[...] = np.sort(rows.astype(FLOAT32))
    else:
        rows.sort(kind="stable" if rows.itemsize == 1 else None)


def _sort_row(row: HostArray) -> None:
    """Sort a matrix of one row in place, on several threads if it is long."""
    threads = _settings.cpu_threads()
    if row.size < _SHARED_ROW or threads == 1:
        row.sort()
        return
    count = min(threads, _MOST_PIECES)
    bounds = [row.size * k // count for k in range(count + 1)]
    _partition_at(bounds[1:-1], row)
    run_parts(lambda k: row[:, bounds[k] : bounds[k + 1]].sort(), count, threads)


def argsort(source: HostArray, *results: HostArray) -> None:
    """The results are the order, and perhaps the sorted values."""
    sort_words = _sort_row if source.size == source.shape[-1] else np.ndarray.sort
    _by_rows(partial(_argsort, sort_words), source, *results)


def _argsort(
    sort_words: _Sorter, source: HostArray, order: HostArray, values: HostArray | None = None
) -> None:
    if _is_best_sorted_stably(source) or source.shape[-1] > 2**31:
        order[...] = source.argsort(kind="stable")
    elif (span := _span(source)) < 2**8 <= source.shape[-1]:
        order[...] = (source - source.min()).astype(np.uint8).argsort(kind="stable")
    elif source.itemsize == 4:
        _argsort_packed(sort_words, source, order)
    elif span < 2**31:
        _argsort_packed(sort_words, (source - source.min()).astype(np.int32), order)
    else:
        order[...] = source.argsort()
        ascending = np.take_along_axis(source, order, -1)
        earlier = ascending[..., :-1]
        rises = (ascending[..., 1:] != earlier) & (earlier == earlier)
        if not rises.all():
            order[..., 1:] |= rises.cumsum(-1) << 32
            _sort_by_high_half(sort_words, order)
    if values is not None:
        values[...] = np.take_along_axis(source, order, -1)


def partition(ranks: Sequence[int], source: HostArray, values: HostArray) -> None:
    def work(source: HostArray, values: HostArray) -> None:
        values[...] = source
        if len(ranks) > _MOST_RANKS:
            _sort_unstably(values)
        else:
            _partition_at(ranks, values)

    _by_rows(work, source, values)


def _partition_at(ranks: Sequence[int], rows: HostArray) -> None:
    """NumPy vectorises only the selection of a single rank."""
    if ranks:
        rank = ranks[middle := len(ranks) // 2]
        rows.partition(rank)
        _partition_at(ranks[:middle], rows[:, :rank])
        _partition_at([each - rank - 1 for each in ranks[middle + 1 :]], rows[:, rank + 1 :])


def argpartition(ranks: Sequence[int], source: HostArray, order: HostArray) -> None:
    def work(source: HostArray, order: HostArray) -> None:
        order[...] = source.argpartition(np.array(ranks, np.intp))

    _by_rows(work, source, order)


def select(
    nan_spoils: bool, source: HostArray, ranks: HostArray, answers: HostArray, scratch: HostArray
) -> None:
    """`ranks` has a column for each row of `source`, as `answers` does, or else one for all."""
    length = source.shape[-1]
    ranks = np.minimum(np.maximum(ranks, 0), length - 1)
    is_few = ranks.shape[1] == 1 and len(ranks) <= _MOST_RANKS
    if is_few and length > _SHORT_ROW and source.size > _WORTH_SELECTING and source.itemsize > 1:
        work = partial(_select, nan_spoils, ranks[:, 0].tolist())
        _by_rows(work, source, scratch, answers.T)
    else:
        spread = ranks if ranks.shape == answers.shape else np.broadcast_to(ranks, answers.shape)
        _by_rows(partial(_select_by_sorting, nan_spoils), source, scratch, answers.T, spread.T)


def _select(
    nan_spoils: bool, ranks: list[int], source: HostArray, rows: HostArray, answers: HostArray
) -> None:
    rows[...] = source
    # The value after a cut is the least of those up to the next cut.
    cuts: list[int] = []
    for rank in sorted(set(ranks)):
        if not cuts or rank > cuts[-1] + 1:
            cuts.append(rank)
    _partition_at(cuts, rows)
    ends = {cut + 1: end for cut, end in pairwise([*cuts, rows.shape[1]])}
    for k, rank in enumerate(ranks):
        answers[:, k] = np.fmin.reduce(rows[:, rank : ends.get(rank, rank + 1)], 1)
    if nan_spoils:
        answers[np.isnan(rows[:, cuts[-1] :].max(1))] = np.nan


def _select_by_sorting(
    nan_spoils: bool, source: HostArray, rows: HostArray, answers: HostArray, ranks: HostArray
) -> None:
    rows[...] = source
    _sort_unstably(rows)
    answers[...] = rows[np.arange(len(rows))[:, None], ranks]
    if nan_spoils:
        answers[np.isnan(rows[:, -1])] = np.nan


def search(side: Side, table: HostArray, values: HostArray, places: HostArray) -> None:
    if not places.flags.c_contiguous:
        places[...] = table.searchsorted(values, side)
    else:
        _by_elements(_searcher(side, table.ravel(), values.size), values, places)


def _by_elements(work: _Step, values: HostArray, results: HostArray) -> None:
    _by_rows(
        lambda *parts: work(*map(np.ravel, parts)), values.reshape(-1, 1), results.reshape(-1, 1)
    )


def _searcher(side: Side, table: HostArray, size: int) -> _Step:
    """Return what writes the places of some of `size` values. All are contiguous vectors."""
    dtype = table.dtype
    if size < COMPILE_SIZE or dtype.kind == "c":
        return lambda values, places: np.copyto(places, table.searchsorted(values, side))
    texts = {"Item": storage_type(dtype), "itemsize": dtype.itemsize}
    kernel = from_template(DEVICELESS, "search", after_equals=side == "right", **texts)
    return lambda values, places: kernel.ctypes(
        table.ctypes.data, table.size, values.ctypes.data, places.ctypes.data, values.size
    )


def find_members(invert: bool, values: HostArray, keys: HostArray, found: HostArray) -> None:
    """Tell which values, cast to the type of a vector of keys, are among those."""
    is_narrow = _span(keys) < _TABLE_BYTES * (values.size + keys.size)
    step = _by_table(invert, keys) if is_narrow else _by_search(invert, np.sort(keys), values.size)
    _by_elements(
        lambda part, flags: step(part.astype(keys.dtype, copy=False), flags), values, found
    )


def _by_table(invert: bool, keys: HostArray) -> _Step:
    unsigned, least = np.dtype(f"u{keys.itemsize}"), keys.min()
    offsets = (keys - least).view(unsigned)
    # Values out of range wrap round to large offsets, which all take the last entry.
    table = np.full(min(int(offsets.max()) + 2, np.iinfo(unsigned).max + 1), invert)
    table[offsets] = not invert

    def step(values: HostArray, found: HostArray) -> None:
        own = (values - least).view(unsigned)
        places = np.minimum(own, len(table) - 1, out=own).astype(np.intp, copy=False)
        table.take(places, out=found, mode="clip")

    return step


def _by_search(invert: bool, table: HostArray, size: int) -> _Step:
    find, compare = _searcher("left", table, size), np.not_equal if invert else np.equal

    def step(values: HostArray, found: HostArray) -> None:
        find(values, places := np.empty(values.size, np.int64))
        compare(table.take(places, mode="clip"), values, out=found)

    return step


def _span(array: HostArray) -> float:
    """Return the distance from the least integer to the greatest. Other types have no bound."""
    return int(array.max()) - int(array.min()) if array.dtype.kind in "iu" else math.inf


def _is_best_sorted_stably(source: HostArray) -> bool:
    """NumPy's stable sort of narrow integers is a radix sort; it vectorises no complex one."""
    return source.size < _WORTH_REPAIRING or source.itemsize < 4 or source.dtype.kind == "c"


def _argsort_packed(sort_words: _Sorter, source: HostArray, order: HostArray) -> None:
    """Sort words that each hold a 32-bit key above its index."""
    keys = source.view(np.int32)
    if source.dtype.kind == "u":
        keys = keys ^ np.int32(-(2**31))
    elif source.dtype.kind == "f":
        signs = keys >> 31
        keys = ((keys & (2**31 - 1)) ^ signs) - signs
        keys[np.isnan(source)] = 2**31 - 1
    np.left_shift(keys, 32, out=order, dtype=order.dtype)
    order |= np.arange(source.shape[-1])
    _sort_by_high_half(sort_words, order)


def _sort_by_high_half(sort_words: _Sorter, order: HostArray) -> None:
    sort_words(order)
    order &= 2**32 - 1
