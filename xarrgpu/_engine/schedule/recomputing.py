"""Weighs what a kernel computes again for the sake of views, or in vain for that of patches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

from xarrgpu._engine import costs
from xarrgpu._engine.schedule import index_maps as maps
from xarrgpu._engine.schedule.derived import given
from xarrgpu._engine.schedule.graph import Value
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.kernels import Footprint, Footprints, reached
from xarrgpu._engine.schedule.lowering import Slabs
from xarrgpu._kernels.windows import gathers_rows

_position = attrgetter("position")


def map_footprint(members: Sequence[Value], known: Footprints, target: costs.Target) -> Footprint:
    """Where each index of a short axis has its own formula, a position computes them all."""
    footprint, oracle = known.of(members), known.oracle
    if not footprint.lowering or any(member.is_fixed for member in members):
        return footprint
    question = given(maps.short_axis, costs.MOST_PATCHES // len(members))
    bounds = {bound: None for _, own in footprint.lowering.selects.values() for bound in own}
    axes = Counter(filter(None, [oracle.ask(question, bound) for bound in bounds]))
    for (axis, extent), cuts in axes.items():
        if cuts >= extent - 1:
            unrolled = known.of(members, Slabs(axis, extent))
            sizes = unrolled.nodes, len(unrolled.inputs), len(members) * extent
            if target.holds(*sizes, unrolled.scalar_bytes, oracle.rank(members[0].layout)):
                return unrolled
    return footprint


def overworked(
    footprint: Footprint, oracle: Oracle, target: costs.Target, spared: Collection[Value] = ()
) -> Iterator[Value]:
    """Yield in order the values that are read through views and are better stored."""
    if (lowering := footprint.lowering) is None:
        return
    layout, slabs = footprint.roots[0].layout, footprint.slabs.extent if footprint.slabs else 1
    sources = [each for each in lowering.sources if not (each.is_stored or each in spared)]
    sources.sort(key=_position)
    found = set[Value]()
    for source in sources:
        own = [lowering.work[each] for each in reached([source], found) if each in lowering.work]
        # A small value takes none of the free work, which a larger one may need.
        share = oracle.share(source.layout, layout)
        if costs.is_better_stored(
            (sum(map(sum, own)) / slabs, sum(map(max, own))),
            len(lowering.work.get(source, ())) / slabs,
            source.dtype.itemsize // (2 if source.must_store else 1),
            share,
            oracle.allowance(layout, target) + costs.free_work(target) * (share >= 1 / 4),
        ):
            found.add(source)
            yield source


def wasteful(footprint: Footprint, oracle: Oracle, target: costs.Target) -> list[Value]:
    """Return the patches that had better be written by themselves."""
    if (lowering := footprint.lowering) is None or not lowering.selects:
        return []
    allowance = oracle.allowance(footprint.roots[0].layout, target)
    # The host could not cut such a kernel into boxes, and would test each position.
    is_large_on_host = target.is_host and not costs.is_small(allowance)
    if is_large_on_host and any(gathers_rows(value.program) for value in footprint.values):
        return [*lowering.selects]
    chains: dict[Value, dict[Value, float]] = {}
    for patch, (work, _) in lowering.selects.items():
        part = patch.operands[1]
        assert isinstance(part, Value)
        share = oracle.share(part.layout, patch.layout)
        gain = costs.pass_work(patch.dtype.itemsize, share) + allowance
        waste = work * (1 - share)
        chains.setdefault(patch.bottom, {})[patch] = (0 if part.is_stored else gain) - waste
    found = []
    for bottom, gains in chains.items():
        # Without patches, memory that is stored or blank would take no pass of its own.
        own = costs.pass_work(bottom.dtype.itemsize, 1) + allowance
        own = own if bottom.is_stored else own / 2 if bottom.is_blank else 0
        first = _first(gains)
        is_alone = bottom.is_blank and first in footprint.roots
        if own and (is_alone or sum(gains.values()) < own):
            found.append(first)
        elif sum([min(gain, allowance) for gain in gains.values()]) < -costs.FREE_WORK:
            found.append(first if bottom.is_blank else min(gains, key=gains.__getitem__))
    return found


def _first(patches: Collection[Value]) -> Value:
    patch = min(patches, key=_position)
    while patch.operands[0] is not patch.bottom:
        patch = patch.operands[0]  # type: ignore[assignment]
    return patch
