"""The pass after fusion: a reduction takes in its siblings and its consumers, as a *chain*.

A step joins an earlier one if it can move up to it, and if it has a position for each of that
reduction's lines, or for each of its positions. `links` says what one kernel can do.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role
from xarrgpu._engine.schedule.graph import State, Step, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.links import Links, can_link


class _Launch:
    """A step, or several that have been linked."""

    __slots__ = ("doubts", "links", "read", "step", "written")

    def __init__(self, step: Step, doubts: frozenset[int], oracle: Oracle) -> None:
        self.step, self.doubts = step, doubts
        self.links: Links | None = None
        self.read = {*map(oracle.storage, step.inputs)}
        self.written = {*map(oracle.storage, step.outputs)}

    @property
    def steps(self) -> list[Step]:
        return self.links.steps if self.links else [self.step]

    def take(self, other: _Launch, links: Links) -> None:
        self.links = links
        self.read |= other.read
        self.written |= other.written

    def anticipates(self, later: _Launch) -> bool:
        """Tell whether it is a reduction that does all the work of another's first step."""
        is_reduction = self.steps[-1].instruction.role is Role.GENERATE
        done = {position for step in self.steps for position in step.positions}
        return is_reduction and done.issuperset(later.steps[0].positions)

    def precedes(self, later: _Launch) -> bool:
        """Tell whether their order matters."""
        return not (
            self.written.isdisjoint(later.read)
            and self.written.isdisjoint(later.written)
            and self.read.isdisjoint(later.written)
        )


def chained(
    steps: list[Step], kept: Collection[int], state: State, oracle: Oracle, target: costs.Target
) -> list[Step]:
    """`kept` are the slots that outlive the steps."""
    if all(step.instruction.role is not Role.GENERATE for step in steps):
        return steps
    launches: list[_Launch] = []
    for step, doubts in zip(steps, _doubts(steps, state, oracle), strict=True):
        launch = _Launch(step, doubts, oracle)
        if not (can_link(step) and _join(launches, launch, oracle, target)):
            launches.append(launch)
    needed, result = {*kept}, []
    for launch in reversed(launches):
        result.append(step := launch.links.step(needed) if launch.links else launch.step)
        needed.update(view.slot for view in (*step.inputs, *step.outputs))
    return result[::-1]


def _doubts(steps: Sequence[Step], state: State, oracle: Oracle) -> list[frozenset[int]]:
    """Return the failures that can spoil each step. A launch passes all its own on."""
    by_storage, found = {slot: frozenset([slot]) for slot in state.doubted}, []

    def of(views: Sequence[View]) -> frozenset[int]:
        return frozenset().union(*[by_storage.get(oracle.storage(view), ()) for view in views])

    for step in steps:
        doubts = of([*step.inputs, *step.outputs]) if by_storage else frozenset()
        if step.instruction.role is Role.CHECK:
            doubts |= {step.outputs[0].slot}
        if doubts:
            by_storage.update(dict.fromkeys(map(oracle.storage, step.outputs), doubts))
        found.append(doubts)
    return found


def _join(launches: list[_Launch], later: _Launch, oracle: Oracle, target: costs.Target) -> bool:
    """Add a step to one of the last launches. What it needs of those between moves up with it."""
    needed: list[int] = []
    for place in range(len(launches) - 1, -1, -1)[: costs.CHAIN_WINDOW]:
        earlier = launches[place]
        is_in_the_way = any(earlier.precedes(launches[each]) for each in needed)
        is_related = not later.read.isdisjoint(earlier.written | earlier.read)
        may_join = is_related and not is_in_the_way and earlier.doubts == later.doubts
        if may_join and not (target.is_host and _spares_little(earlier, later.step, oracle)):
            links = earlier.links or Links.of([earlier.step], oracle, target, later.step)
            if links is not None and links.add(later.step):
                earlier.take(later, links)
                launches[place:place] = [launches.pop(each) for each in needed][::-1]
                _gather(launches, place + len(needed), later.read, oracle, target)
                return True
        if is_in_the_way or earlier.precedes(later):
            # Checks and users' kernels have effects that no operand shows.
            if earlier.step.instruction.is_kept:
                break
            needed.append(place)
    return False


def _spares_little(earlier: _Launch, later: Step, oracle: Oracle) -> bool:
    """Tell whether they are only a small reduction and a map with fewer positions.

    A loop over slices would plan a chain, and test its guards, at each size to spare a tiny launch.
    """
    steps = {step.instruction.role: step for step in (earlier.step, later)}
    if earlier.links or steps.keys() != {Role.GENERATE, Role.MAP}:
        return False
    space, layout = steps[Role.GENERATE].added[0], steps[Role.MAP].outputs[0].layout
    return oracle.peek(layout).size < oracle.peek(space).size and not oracle.elements(space)


def _gather(
    launches: list[_Launch], place: int, read: set[int], oracle: Oracle, target: costs.Target
) -> None:
    """Move into a chain the other launches whose new arrays its last step has `read`.

    So does a reduction that has computed in passing what the chain starts by storing.
    """
    chain, window = launches[place], range(place - 1, -1, -1)[: costs.CHAIN_WINDOW]
    sources = [
        each
        for each in window
        if not launches[each].written.isdisjoint(read) or launches[each].anticipates(chain)
    ]
    # So many are a loop's running total, whose every count would be another kernel.
    for source in sources if len(sources) <= costs.MOST_GATHERED else ():
        earlier, between = launches[source], launches[source + 1 : place]
        if (
            earlier.doubts == chain.doubts
            and all(all(step.instruction.defines) for step in earlier.steps)
            and not any(map(earlier.precedes, between))
            and (links := Links.of(earlier.steps + chain.steps, oracle, target))
        ):
            chain.take(launches.pop(source), links)
            place -= 1
