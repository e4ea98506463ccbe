"""Stable sorts along the last axis, and searches, of C-contiguous arrays in NumPy's order."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import INT32, INT64, DType
from xarrgpu._engine import folding
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.intervals import note_permutation, note_range
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import run_kernel, run_on_host
from xarrgpu._engine.tensor import Tensor, view_of
from xarrgpu._kernels import host_sorting
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.budgets import Budget, within_budget
from xarrgpu._kernels.c_types import storage_type
from xarrgpu._kernels.folds import both_extremes
from xarrgpu._kernels.host_sorting import Side
from xarrgpu._kernels.tiling import ceil_divide

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# Indices travel as 32-bit words, which saves a radix pass a third of its traffic.
_INDEX: DType = np.dtype(np.uint32)
_DIGITS = 256
MERGE_TILE = 2048
# More items than this for each thread would leave too few registers for three groups at once.
_THREAD_ITEMS = 17
# Ranking narrow keys by votes needs fewer, and a larger tile writes longer runs.
_VOTING_ITEMS = 23
# A lone thread merges only rows that are too short to be worth a table of digits.
_CHUNK_MERGE_LENGTH = 64
_CHUNK = 1 << 16
# From this many integers, a pass to find their range is cheap beside those that it may save.
_WORTH_BOUNDING = 1 << 18
_SEARCH_CHUNK = 1 << 12
# From this many values, each group searches so many in its own tree of the table's elements.
_MANY_SEARCHES, _TREE_SEARCHES = 1 << 21, 1 << 14
_TREE_BYTES = 16 << 10
# Local memory that a driver may keep for itself.
_RESERVED_BYTES = 256


def sorted_rows(array: Tensor, pivots: Tensor | None = None) -> ndarray:
    """Return the sorted values of a non-empty array. Complex ones need `host_visible`.

    `pivots` is a matrix with a rising column for each row. With it, the values between two pivots
    may stay in their order.
    """
    form = array._form
    values = allocate(form.runtime, form.dtype, dense(array._layout.shape))
    if form.runtime.host_visible:
        run_on_host("sort", host_sorting.sort, [array], [values])
    else:
        within_budget(form.runtime.driver, lambda b: _Sort(array, pivots, b).run(values, None))
    return values


def row_order(array: Tensor, values: Tensor | None = None, pivots: Tensor | None = None) -> ndarray:
    """Return the indices that sort a non-empty array, and write what they select to `values`."""
    runtime, layout = array._runtime, dense(array._layout.shape)
    if runtime.host_visible:
        order = allocate(runtime, INT64, layout)
        run_on_host(
            "sort", host_sorting.argsort, [array], [order] if values is None else [order, values]
        )
        note_permutation(order)
        return order
    if layout.shape[-1] > 2**32:
        raise NotImplementedError(
            f"{runtime.device} sorts the indices of at most 2**32 elements along an axis, "
            f"not of {layout.shape[-1]}"
        )
    order = allocate(runtime, _INDEX, layout)
    within_budget(runtime.driver, lambda budget: _Sort(array, pivots, budget).run(values, order))
    note_range(order, 0, layout.shape[-1] - 1)
    note_permutation(wide := copy_as(order, layout, INT64))
    return wide


def search(table: Tensor, values: Tensor, places: Tensor, side: Side) -> None:
    """Write where `values` belong in `table`. Neither is empty; their one type is not float16."""
    runtime, dtype = table._runtime, table.dtype
    if runtime.host_visible:
        run_on_host("search", partial(host_sorting.search, side), [table, values], [places])
        return
    size, length = values._layout.size, table._layout.size

    def run(budget: Budget) -> None:
        span, nodes = 1 if budget.threads > 1 else _SEARCH_CHUNK, 0
        groups = ceil_divide(size, span * budget.threads)
        if budget.threads > 1 and size >= _MANY_SEARCHES and length < 2**32:
            room = min(_TREE_BYTES, budget.local_bytes // 2) // max(dtype.itemsize, 4)
            span, nodes = _TREE_SEARCHES, 1 << room.bit_length() - 1
            groups = ceil_divide(size, span)
        run_kernel(
            "search.c",
            groups,
            budget.threads,
            {"table": table, "values": values},
            {"places": places},
            {"length": length, "size": size, "span": span},
            {
                "Value": storage_type(dtype),
                "IS_COMPLEX": int(dtype.kind == "c"),
                "AFTER_EQUALS": int(side == "right"),
                "NODES": nodes,
            },
        )

    within_budget(runtime.driver, run)


class _Sort:
    """The launches of `sort.c`. Its kernels depend on the width of the keys, and nothing else."""

    def __init__(self, array: Tensor, pivots: Tensor | None, budget: Budget) -> None:
        form, layout = array._form, array._layout
        self.array, self.pivots = array, None if pivots is None else as_words(pivots)
        # Further arrays that every launch of a radix sort reads.
        self.guides: dict[str, Tensor] = {} if self.pivots is None else {"pivots": self.pivots}
        self.runtime, self.keys, self.width = form.runtime, as_words(array), form.dtype.itemsize
        self.length = layout.shape[-1]
        self.rows = layout.size // self.length
        self.threads, self.local_bytes = budget.threads, budget.local_bytes - _RESERVED_BYTES
        self.integers = {"length": self.length, "rows": self.rows, **key_order(form.dtype)}
        # Stands in for the buffers that a launch does not touch.
        self.no_keys = allocate(self.runtime, self.keys.dtype, dense((1,)))
        self.no_indices = allocate(self.runtime, _INDEX, dense((1,)))

    def run(self, values: Tensor | None, order: Tensor | None) -> None:
        words = None if values is None else as_words(values)
        # A slot has a key and a 16-bit column, twice over.
        tile = min(MERGE_TILE, 1 << (self.local_bytes // (2 * self.width + 4)).bit_length() - 1)
        if self.length <= (tile if self.threads > 1 else _CHUNK_MERGE_LENGTH):
            levels = (self.length - 1).bit_length()
            groups = ceil_divide(self.rows, tile >> levels)
            self._move("MERGE", groups, tile, {"keys": self.keys}, words, order, levels=levels)
        else:
            self._radix(words, order)

    def _radix(self, words: Tensor | None, order: Tensor | None) -> None:
        tile = self._radix_tile(order is not None)
        tiles = ceil_divide(self.length, tile)
        groups = self.rows * tiles
        counts = allocate(self.runtime, INT32, dense((groups * _DIGITS,)))
        # The passes alternate between two buffers, and the last one writes the first of them.
        key_buffers: list[Tensor | None] = [words, None]
        index_buffers: list[Tensor | None] = [order, None]
        passes = self.width if self.pivots is None else 1
        if passes > 2 and self.array.dtype.kind in "iu" and self.keys.size >= _WORTH_BOUNDING:
            ends = folding.reduce_items(both_extremes(self.array.dtype), [self.array], None, False)
            least, greatest = map(as_words, ends)
            self.guides = {"source": self.keys, "least": least, "greatest": greatest}
        if passes > 1:
            key_buffers = [self._like(self.keys) if each is None else each for each in key_buffers]
            index_buffers[1] = None if order is None else self._like(order)
        keys: Tensor | None = self.keys
        indices: Tensor | None = None
        for byte in range(passes):
            assert keys is not None
            left = passes - 1 - byte
            place = {"tiles": tiles, "shift": 8 * byte}
            self._launch("COUNT", groups, tile, {"keys": keys}, {"counts": counts}, place)
            reads = {
                "keys": keys,
                "indices": self.no_indices if indices is None else indices,
                "ends": folding.scan(ops.ADD, counts, INT64),
            }
            keys, indices = key_buffers[left % 2] if left else words, index_buffers[left % 2]
            self._move("SCATTER", groups, tile, reads, keys, indices, **place)

    def _radix_tile(self, has_indices: bool) -> int:
        if self.threads == 1:
            return _CHUNK
        if self.runtime.driver.traits.takes_ptx and self.threads == _DIGITS:
            return (
                _THREAD_ITEMS if has_indices or self.width > 4 else _VOTING_ITEMS
            ) * self.threads
        # Local memory holds an offset for each digit, 11 words for each thread, then keys and tags.
        room = (self.local_bytes - 8 * _DIGITS) // self.threads - 11 * 4
        items = min(room // (max(self.width, 4) + 4), _THREAD_ITEMS)
        return (items - 1 | 1) * self.threads

    def _like(self, array: Tensor) -> Tensor:
        return allocate(self.runtime, array.dtype, dense((array._layout.size,)))

    def _move(
        self,
        step: str,
        groups: int,
        tile: int,
        reads: Mapping[str, Tensor],
        keys: Tensor | None,
        indices: Tensor | None,
        **integers: int,
    ) -> None:
        writes = {
            "sorted_keys": self.no_keys if keys is None else keys,
            "sorted_indices": self.no_indices if indices is None else indices,
        }
        moves = {"moves_keys": keys is not None, "moves_indices": indices is not None}
        self._launch(step, groups, tile, reads, writes, {**integers, **moves})

    def _launch(
        self,
        step: str,
        groups: int,
        tile: int,
        reads: Mapping[str, Tensor],
        writes: Mapping[str, Tensor],
        integers: Mapping[str, int],
    ) -> None:
        macros = {"STEP": step, "TILE": tile, **key_types(self.keys.dtype)}
        macros["PIVOTS"] = 0 if self.pivots is None else len(self.pivots)
        macros["IS_BOUNDED"], reads = int("least" in self.guides), {**reads, **self.guides}
        macros["MOVES_INDICES"] = int(step == "SCATTER" and integers["moves_indices"])
        integers = {**self.integers, **integers}
        run_kernel("sort.c", groups, self.threads, reads, writes, integers, macros)


def as_words(array: Tensor) -> ndarray:
    return view_of(array, array._layout, 0, np.dtype(f"u{array.dtype.itemsize}"))


def key_types(dtype: DType) -> dict[str, object]:
    """Return the macros that name the word of a key, and one to compute with."""
    return {"Key": f"u{8 * dtype.itemsize}", "Staged": f"u{8 * max(dtype.itemsize, 4)}"}


def key_order(dtype: DType) -> dict[str, int]:
    """Return the words by which the kernels order the bits of `dtype`, as signed arguments."""
    sign_bit = 0 if dtype.kind in "bu" else -1 << 8 * dtype.itemsize - 1
    if dtype.kind != "f":
        return {"magnitude_bits": -1, "infinity": -1, "sign_bit": sign_bit, "sign_weight": 0}
    infinity = int(np.array(np.inf, dtype).view(f"i{dtype.itemsize}"))
    return {
        "magnitude_bits": ~sign_bit,
        "infinity": infinity,
        "sign_bit": sign_bit,
        "sign_weight": -2,
    }
