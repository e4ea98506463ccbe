"""Finds the held values that a flush stores, lest a loop defer a longer one at each turn."""

from __future__ import annotations

from collections.abc import Collection

from xarrgpu._engine import costs
from xarrgpu._engine.schedule.graph import Cause, Value
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.kernels import Footprint, own_nodes
from xarrgpu._engine.schedule.progress import Progress


def stops_growing(
    value: Value,
    parts: Collection[Value],
    cause: Cause,
    progress: Progress,
    oracle: Oracle,
    target: costs.Target,
) -> bool:
    """`parts` are all that it is computed from."""
    resumed = [part for part in parts if part.is_resumed and not part.is_stored]
    sources = [part for part in resumed if progress.is_gone(part)]
    if cause is not Cause.LENGTH:
        return bool(sources) and sum(map(own_nodes, parts)) >= costs.LONGEST_CARRIED
    growth = costs.Growth(
        Footprint([value], oracle).fullness(target),
        max([part.fullness for part in resumed], default=0),
        [*map(own_nodes, sources)],
        len(parts) / progress.position,
    )
    return costs.ends_formula(growth)
