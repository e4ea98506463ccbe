"""Keeps what has been found out about an array's values, until they change."""

from __future__ import annotations

from typing import Any

from xarrgpu._runtime.pool import Pool
from xarrgpu._tensor.tensor import Tensor

_MOST_VIEWS = 8


def notes_on(array: Tensor) -> dict[Any, Any]:
    """Return the notes, or where none can be kept, a table that is then thrown away.

    Take them before computing an entry: after another thread's write, they are nobody's.
    """
    form, regions, _ = array._value
    if form.pending:
        return {}
    region, (stream, pool, _) = regions[0], form.runtime.scope.get()
    # An entry may hold memory, which must not count against a budget or outlive its own pool.
    is_roomy = type(pool) is Pool and pool._limit is None and pool is region.allocation.pool
    block = region.block
    if block.shared or stream._is_recorded or not is_roomy:
        return {}
    notes = block.notes
    if notes is None or len(notes) > _MOST_VIEWS:
        notes = block.notes = {}
    own: dict[Any, Any] = notes.setdefault((form, region.layout, region.address), {})
    return own
