"""Finds the lazy values that are better stored for the sake of memory."""

from __future__ import annotations

from collections import Counter

from xarrgpu._engine import costs
from xarrgpu._engine.schedule.graph import Value, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.kernels import reached, views_of
from xarrgpu._engine.schedule.progress import Progress


def hoarders(progress: Progress, oracle: Oracle) -> list[Value]:
    """Return the wanted values that alone keep more memory alive than they would take."""
    kept = {
        value: {
            view.slot: view for view in views_of(reached([value])) if progress.is_dying(view.slot)
        }
        for value in progress.wanted()
    }
    readers = Counter(slot for views in kept.values() for slot in views)

    def nbytes(view: View) -> int:
        view = progress.wholes.get(view.slot, view)
        return oracle.elements(view.layout) * view.dtype.itemsize if view.dtype else 0

    def own_bytes(value: Value) -> int:
        if (home := progress.home(value)) and home.slot not in progress.unwritten:
            return 0
        return max(oracle.elements(value.layout), 1) * value.dtype.itemsize

    return [
        value
        for value, views in kept.items()
        if views
        and costs.hoards(sum(nbytes(v) / readers[v.slot] for v in views.values()), own_bytes(value))
    ]
