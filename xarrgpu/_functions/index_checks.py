"""Checks arrays of indices: on the host where it can, and else on the device, without waiting."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import INT64, UINT64, HostArray
from xarrgpu._engine import folding
from xarrgpu._engine.checking import check_later, weakly
from xarrgpu._engine.expressions import combine
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.form import integer_term
from xarrgpu._engine.indexed import clamp, sign_of
from xarrgpu._engine.intervals import Note, Source, lies_within, worth_bounding
from xarrgpu._engine.known import bounds_of, values_of
from xarrgpu._engine.layout import result_layout
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.transfer import upload
from xarrgpu._functions.elementwise import astype
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import both_extremes
from xarrgpu._kernels.program import Builder, formula
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def _refusal(value: object, extent: int, axis: int, name: str) -> IndexError:
    return IndexError(
        f"index {value} is out of bounds for axis {axis} with size {extent}, in {name}"
    )


def in_range(
    runtime: Runtime, index: ndarray | HostArray, extent: int, axis: int, name: str
) -> tuple[ndarray, ndarray | None]:
    """Return integer indices as int64 from 0, with a flag for whether they may be used at all.

    Host indices out of range raise here. Those on the device raise when the host next waits.
    """
    if not isinstance(index, Tensor):
        host = index.astype(INT64, copy=False)
        low, high = (host.min(), host.max()) if host.size else (0, -1)
        if low < -extent or high >= extent:
            raise _refusal(low if low < -extent else high, extent, axis, name)
        from_zero = np.where(host < 0, host + extent, host) if low < 0 else host
        return upload(runtime, from_zero, INT64), None
    if index.size == 0:
        return astype(index, INT64, copy=False), None
    farthest = checked(index, extent, axis, name)
    return clamped(index, extent), None if farthest is None else farthest < 2 * extent


def clamped(index: ndarray, extent: int) -> ndarray:
    """Return indices as int64 from 0. Any that are out of range become the last."""
    operands = (index, integer_term(index._runtime, extent))
    return combine(_CLAMPED, operands, (INT64, INT64), INT64, result_layout(index._layout))


def checked(
    index: ndarray, extent: int, axis: int, name: str, is_read: bool = False
) -> ndarray | None:
    """Start checking non-empty indices, unless they are known to be in range.

    Return the verdict on the device, which is under twice the extent if they are.
    """
    if extent == 0:
        raise _refusal(int(folding.reduce(ops.MAXIMUM, index, INT64)), extent, axis, name)
    unbounded: list[Source] = []
    if lies_within(index, extent, unbounded):
        return None
    # The largest of uint64 count from the end.
    if (values := values_of(index)) is not None and (ends := bounds_of(values))[1] < 2**63:
        raise _refusal(ends[ends[0] >= -extent], extent, axis, name)
    facts = facts_about(index)
    again, check = facts.get((checked, extent), (None, None))
    if check is not None and check.has_passed:
        return None
    # An assignment needs a check of its own, to raise even after another has.
    is_served = is_read and check is not None and check.serves(index._runtime.scope.get().stream)
    farthest: ndarray | None = again() if is_served else None
    if farthest is not None:
        return farthest
    for source in unbounded:
        if found := worth_bounding(index._runtime, source):
            _bound(*found)
    farthest = _farthest(index)
    judge = partial(_judge, extent, axis, name)
    facts[checked, extent] = weakly(farthest), check_later(farthest, judge)
    return farthest


def _judge(extent: int, axis: int, name: str, farthest: int) -> IndexError | None:
    if farthest < 2 * extent:
        return None
    error = _refusal(~(farthest >> 1) if farthest % 2 else farthest >> 1, extent, axis, name)
    error.add_note("The index was on the device, so this is raised after that call.")
    return error


def _bound(array: ndarray, note: Note) -> None:
    """Have the extremes of an array noted when they arrive. Nothing waits for them."""
    found: dict[int, int] = {}

    def take(side: int, bits: int) -> None:
        found[side] = bits - (bits >> 63 << 64)
        if len(found) == 2:
            note(found[0], found[1])

    extremes = folding.reduce_items(both_extremes(INT64), (array,), None, False)
    for side, extreme in enumerate(extremes):
        check_later(extreme, partial(take, side))


@memoised
def _farthest(index: ndarray) -> ndarray:
    distances = combine(_distance, (index,), (INT64,), UINT64, result_layout(index._layout))
    return folding.reduce(ops.MAXIMUM, distances, UINT64)


@formula
def _distance(builder: Builder, index: int) -> int:
    """Number the indices 0, -1, 1, -2, ..., so one maximum finds the farthest on either side."""
    doubled = builder.add(ops.ADD, INT64, index, index)
    return builder.add(ops.BITWISE_XOR, INT64, doubled, sign_of(builder, index))


_CLAMPED = formula(clamp)
