"""Selection along the last axis of C-contiguous arrays: what a sort would put at a few places."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import INT32, INT64, UINT64
from xarrgpu._engine import sort as ordering
from xarrgpu._engine.expressions import zeros
from xarrgpu._engine.intervals import note_permutation
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import run_kernel, run_on_host
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import upload
from xarrgpu._kernels import host_sorting
from xarrgpu._kernels.budgets import Budget, within_budget
from xarrgpu._kernels.tiling import ceil_divide

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_TILE = 1 << 14
# The candidates that a tile can keep.
_KEPT = 1 << 10
_DIGITS = 256
# A kernel has counts for one of these numbers of ranks.
_FEW_RANKS, _MOST_RANKS = 8, 24
# Shorter rows are merged sooner than they go through the passes.
_SHORTEST = 513
_MOST_PIVOTS = 4
# The local memory of a kernel with few ranks, and of one with most.
_FEW_RANKS_BYTES, _MOST_RANKS_BYTES = 20 << 10, 40 << 10


def can_select(array: Tensor, ranks: int) -> bool:
    """Tell whether `select` takes so many ranks of a non-empty array, and beats a sort."""
    runtime = array._runtime
    if array.dtype.kind == "c" or runtime.host_visible:
        return array.dtype.kind != "c"
    needed = _FEW_RANKS_BYTES if ranks <= _FEW_RANKS else _MOST_RANKS_BYTES
    has_room = ranks <= _MOST_RANKS and needed <= runtime.driver.limits.local_memory_bytes
    return has_room and _SHORTEST <= array._layout.shape[-1] < 2**31


def select(array: Tensor, ranks: Tensor, nan_spoils: bool) -> ndarray:
    """Return a matrix of the values that have these ranks, with a column for each row of `array`.

    `ranks` is a C-contiguous int64 matrix, with such columns or one for all. Any that lie outside a
    row choose its nearer end. If `nan_spoils`, a row with a NaN gives nothing else.
    """
    runtime, layout = array._runtime, array._layout
    rows = layout.size // layout.shape[-1]
    answers = allocate(runtime, array.dtype, dense((ranks._layout.shape[0], rows)))
    nan_spoils = nan_spoils and array.dtype.kind == "f"
    if runtime.host_visible:
        scratch = allocate(runtime, array.dtype, dense(layout.shape))
        work = partial(host_sorting.select, nan_spoils)
        run_on_host("select", work, [array, ranks], [answers, scratch])
    else:
        within_budget(runtime.driver, partial(_launch, array, ranks, answers, nan_spoils))
    return answers


def _launch(
    array: Tensor, wanted: Tensor, answers: Tensor, nan_spoils: bool, budget: Budget
) -> None:
    runtime, dtype, length = array._runtime, array.dtype, array._layout.shape[-1]
    (ranks, rows), tiles, passes = answers._layout.shape, ceil_divide(length, _TILE), dtype.itemsize
    keys, order = ordering.as_words(array), ordering.key_order(dtype)
    reads, writes = {"keys": keys, "wanted": wanted}, {"answers": ordering.as_words(answers)}
    integers = {
        **order,
        "reversed_bits": order["magnitude_bits"] if dtype.kind == "f" else 0,
        "length": length,
        "rows": rows,
        "ranks": ranks,
        "ranks_differ": int(wanted._layout.shape[1] > 1),
        "nan_spoils": int(nan_spoils),
    }
    macros = {
        **ordering.key_types(dtype),
        "RANKS": _FEW_RANKS if ranks <= _FEW_RANKS else _MOST_RANKS,
        "KEPT": _KEPT,
        "TILE": _TILE,
        "IS_TILED": int(tiles > 1),
    }
    if tiles == 1:
        run_kernel("select.c", rows, budget.threads, reads, writes, integers, macros)
        return
    writes |= {
        "totals": zeros(runtime, INT32, passes * rows * (ranks * _DIGITS + 1)),
        "progress": allocate(runtime, UINT64, dense((passes * rows * ranks * 2,))),
        "kept": allocate(runtime, keys.dtype, dense((rows * tiles * _KEPT,))),
        "kept_counts": allocate(runtime, INT32, dense((rows * tiles,))),
    }
    for number in range(passes + 1):
        groups, own = rows * tiles if number < passes else rows, {"tiles": tiles, "pass": number}
        run_kernel("select.c", groups, budget.threads, reads, writes, integers | own, macros)


def partitioned_rows(array: Tensor, ranks: Sequence[int]) -> ndarray:
    """Return a non-empty array partitioned at rising ranks. Complex ones need `host_visible`."""
    if not array._runtime.host_visible:
        return ordering.sorted_rows(array, _pivots(array, ranks))
    values = allocate(array._runtime, array.dtype, dense(array._layout.shape))
    run_on_host("partition", partial(host_sorting.partition, ranks), [array], [values])
    return values


def partitioning_order(array: Tensor, ranks: Sequence[int]) -> ndarray:
    """Return the indices that do the same."""
    if not array._runtime.host_visible:
        return ordering.row_order(array, pivots=_pivots(array, ranks))
    order = allocate(array._runtime, INT64, dense(array._layout.shape))
    run_on_host("partition", partial(host_sorting.argpartition, ranks), [array], [order])
    note_permutation(order)
    return order


def _pivots(array: Tensor, ranks: Sequence[int]) -> Tensor | None:
    """Return None where a full sort is as quick: narrow keys take only a pass or two."""
    is_worth = array.dtype.itemsize > 2 and array._layout.shape[-1] > ordering.MERGE_TILE
    if not (is_worth and 0 < len(ranks) <= _MOST_PIVOTS and can_select(array, len(ranks))):
        return None
    return select(array, upload(array._runtime, np.array(ranks)[:, None], INT64), False)
