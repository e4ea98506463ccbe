"""Finds equal keys through a table: the duplicates among indices, and the members of a set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import BOOL, INT32, INT64, UINT32, DType, HostArray
from xarrgpu._engine import folding
from xarrgpu._engine.expressions import copy_as, counting, zeros
from xarrgpu._engine.known import values_of
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import run_kernel, run_on_host
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.transfer import upload
from xarrgpu._kernels import host_sorting
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.budgets import Budget, within_budget
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_text import function
from xarrgpu._kernels.c_types import from_storage, literal, storage_type, value_type
from xarrgpu._kernels.source import source_file
from xarrgpu._kernels.tiling import ceil_divide

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# A rank has 32 bits, and is never zero.
MOST_KEYS = 2**32 - 1
# A GPU compares all pairs of so many keys, in one launch, sooner than it makes a table in four.
_MOST_PAIRED = 1 << 11
_THREAD_ITEMS, _CHUNK_ITEMS = 4, 256
# Up to this many slots for each key, or this many in all, a table needs no hashing.
_DIRECT_SLOTS_FOR_EACH, _FEW_SLOTS = 8, 1 << 15


@dataclass(frozen=True)
class _Keys:
    """Defines the type of the keys and their equality, and how a value becomes one."""

    dtype: DType
    values: DType | None = None

    def __call__(self, renderer: Renderer) -> list[str]:
        dtype, values = self.dtype, self.values
        are_equal = renderer.apply(ops.EQUAL, ("a", "b"), dtype, BOOL)
        parts = [
            f"typedef {value_type(dtype)} Key;",
            function("bool same(Key a, Key b)", [f"return {are_equal};"]),
            source_file("hashing.h"),
        ]
        if values is not None:
            key = renderer.cast(from_storage("value", values), values, dtype)
            # The two zeros must have one slot.
            key = renderer.apply(ops.ADD, (key, literal(np.zeros((), dtype))), dtype, dtype)
            parts.append(function(f"Key key_of({storage_type(values)} value)", [f"return {key};"]))
        return parts


def one_of_each(keys: ndarray, span: int, candidates: ndarray, first: bool) -> ndarray:
    """Flag the last, or the first, of the candidates with each int64 key, from 0 up to `span`.

    `candidates` is one flag for all, or has the shape of `keys`.
    """
    if (known := values_of(keys)) is not None and (flags := values_of(candidates)) is not None:
        found = np.empty(keys.shape, BOOL)
        _choose_on_host(first)(known, flags, found)
        return upload(keys._runtime, found, BOOL) if not found.all() else candidates
    # Few spans then have recipes of their own.
    return _one_of_each(keys, (span - 1).bit_length(), candidates, first)


@memoised
def _one_of_each(keys: ndarray, key_bits: int, candidates: ndarray, first: bool) -> ndarray:
    runtime, layout, size = keys._runtime, dense(keys.shape), keys.size
    candidates = _in_c_order(candidates)
    if runtime.host_visible:
        chosen = allocate(runtime, BOOL, layout)
        work = _choose_on_host(first)
        run_on_host("duplicates", work, (_in_c_order(keys), candidates), (chosen,))
        return chosen
    if size <= _MOST_PAIRED and runtime.driver.is_gpu:
        return _by_pairs(keys, candidates, first)
    if size > MOST_KEYS:
        raise ValueError(f"an assignment takes at most {MOST_KEYS} indices at once, not {size}")
    keys = copy_as(keys, layout, UINT32 if key_bits <= 32 else INT64)
    is_direct = 1 << key_bits <= max(_DIRECT_SLOTS_FOR_EACH * size, _FEW_SLOTS) and key_bits <= 30
    bits = key_bits if is_direct else _hashed_bits(size)
    table, chosen = zeros(runtime, UINT32, 1 << bits), copy_as(candidates, layout)
    _enter(keys, table, not is_direct, first, (candidates, chosen))
    return chosen


def _by_pairs(keys: ndarray, candidates: ndarray, first: bool) -> ndarray:
    flat, places = keys.reshape(-1), counting(keys._runtime, dense((keys.size,)), INT32)
    is_ahead = places < places[:, None] if first else places > places[:, None]
    are_rivals = (flat == flat[:, None]) & is_ahead & candidates.reshape(-1)
    return ~folding.reduce(ops.LOGICAL_OR, are_rivals, BOOL, (1,)).reshape(keys.shape) & candidates


def _hashed_bits(size: int) -> int:
    """A small table is left emptier, so that most searches end at their first slot."""
    return (max(2 * size, min(16 * size, _FEW_SLOTS)) - 1).bit_length()


def _enter(
    keys: Tensor, table: Tensor, is_hashed: bool, first: bool, flags: tuple[Tensor, Tensor] | None
) -> None:
    """`flags` are the candidates, and a copy for each key, in which those that lose are cleared."""
    reads, writes, integers = {"keys": keys}, {"table": table}, _describe(keys, table, first)
    if flags is not None:
        reads["candidates"], writes["chosen"] = flags
        integers["candidate_stride"] = int(flags[0]._layout.size > 1)

    def run(budget: Budget) -> None:
        items, tiles = _tiling(keys, budget)
        run_kernel(
            "duplicates.c",
            tiles,
            budget.threads,
            reads,
            writes,
            integers,
            {"ITEMS": items, "IS_HASHED": int(is_hashed), "MARKS": int(flags is not None)},
            _Keys(keys.dtype),
        )

    within_budget(keys._runtime.driver, run)


def are_members(values: ndarray, keys: ndarray, invert: bool) -> ndarray:
    """Tell which values, cast to the type of `keys`, are among them. Neither array is empty.

    The keys take four bytes or more, and none is a negative zero.
    """
    runtime, values, keys = values._runtime, _in_c_order(values), _in_c_order(keys)
    found = allocate(runtime, BOOL, dense(values.shape))
    if runtime.host_visible:
        run_on_host("members", partial(host_sorting.find_members, invert), (values, keys), (found,))
        return found
    if keys.size > MOST_KEYS:
        raise NotImplementedError(f"a set on {runtime.device} has at most {MOST_KEYS} members")
    table = zeros(runtime, UINT32, 1 << _hashed_bits(keys.size))
    _enter(keys, table, True, True, None)

    def run(budget: Budget) -> None:
        items, tiles = _tiling(values, budget)
        run_kernel(
            "members.c",
            tiles,
            budget.threads,
            {"values": values, "keys": keys, "table": table},
            {"found": found},
            {**_describe(keys, table, True), "count": values.size, "invert": int(invert)},
            {"ITEMS": items},
            _Keys(keys.dtype, values.dtype),
        )

    within_budget(runtime.driver, run)
    return found


def _describe(keys: Tensor, table: Tensor, first: bool) -> dict[str, int]:
    bits = table._layout.size.bit_length() - 1
    return {"size": keys._layout.size, "bits": bits, "prefer_first": int(first)}


def _tiling(array: Tensor, budget: Budget) -> tuple[int, int]:
    """Return the items of a thread, and the count of tiles."""
    items = _THREAD_ITEMS if budget.threads > 1 else _CHUNK_ITEMS
    return items, ceil_divide(array._layout.size, items * budget.threads)


def _in_c_order(array: ndarray) -> ndarray:
    return array if array._layout.is_c_contiguous else copy_as(array, dense(array.shape))


def _choose_on_host(first: bool) -> Callable[[HostArray, HostArray, HostArray], None]:
    def choose(keys: HostArray, candidates: HostArray, chosen: HostArray) -> None:
        places = np.flatnonzero(np.broadcast_to(candidates, keys.shape))[:: 1 if first else -1]
        chosen[...] = False
        chosen.flat[places[np.unique(keys.ravel()[places], return_index=True)[1]]] = True

    return choose
