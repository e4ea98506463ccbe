"""Runs a hot schedule of small kernels in batches, with its temporaries in one workspace."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import add
from typing import Any, NamedTuple

from xarrgpu._backends.base import Launch, Queue, Shifted
from xarrgpu._backends.batches import Batch, Part, parts_of
from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.cache import Binding, Wiring
from xarrgpu._engine.instructions import Role
from xarrgpu._engine.layout import SCALAR, Layout
from xarrgpu._engine.planning import IDLE_SCRATCH, Planned
from xarrgpu._engine.region import Allocation, Share
from xarrgpu._engine.replayed_checks import ReplayedChecks, checked_slots
from xarrgpu._engine.schedule.derived import Picker, picker
from xarrgpu._engine.schedule.graph import ZERO
from xarrgpu._engine.tape import Tape
from xarrgpu._runtime.checks import VERDICT_BYTES
from xarrgpu._runtime.free_list import FreeList
from xarrgpu._runtime.observing import Label, label_of, labelled
from xarrgpu._runtime.pool import Pool, block_size
from xarrgpu._runtime.stream import Stream

_LABEL = Label("kernel", "batch", 0)


class _Place(NamedTuple):
    # Its allocation among those of a run, of which the first is the workspace.
    base: int
    shift: int
    # Where its further offset is among the parameters.
    offset: int


class _Bound(NamedTuple):
    number: int
    wiring: Wiring
    launch: Launch
    places: list[_Place]


def _sides(steps: Sequence[_Bound]) -> tuple[Picker, int]:
    """Return what picks the steps' allocations, and how many of the first are only read."""
    written = {p.base for step in steps for p in step.places[step.wiring.reads :]}
    read = {p.base for step in steps for p in step.places} - written
    return picker([*read, *written]), len(read)


class _Listed:
    """Steps that no batch can hold. They are ordered among other work as one."""

    def __init__(self, steps: Sequence[_Bound]) -> None:
        self._steps = steps
        self._operands, self._reads = _sides(steps)
        self._offsets = picker([place.offset for step in steps for place in step.places])
        self._given: object = None
        self._calls: list[tuple[int, Launch, Picker, Picker]] = []
        self._places: list[tuple[int, int]] = []
        # The first step that the latest run has not launched, if that failed.
        self.reached = steps[0].number

    def _bind(self, parameters: list[Any]) -> None:
        """Steps that have a place in common get one object for it."""
        self._given, numbers = None, dict[tuple[int, int], int]()
        self._calls = []
        for number, wiring, launch, own in self._steps:
            places = [(base, shift + parameters[offset]) for base, shift, offset in own]
            pick = picker([numbers.setdefault(place, len(numbers)) for place in places])
            self._calls.append((number, launch, pick, wiring.scalars))
        self._places, self._given = [*numbers], self._offsets(parameters)

    def run(self, stream: Stream, memory: list[Allocation], parameters: list[Any]) -> None:
        self.reached = self._steps[0].number
        if self._offsets(parameters) != self._given:
            self._bind(parameters)
        places = [Shifted(memory[base], shift) for base, shift in self._places]
        launch = labelled(partial(self._launch_each, places, parameters), _LABEL)
        stream._submit(launch, self._operands(memory), self._reads, b"")
        stream._runtime.launches += len(self._steps) - 1

    def _launch_each(
        self, places: list[Shifted], parameters: list[Any], queue: Queue, *_: object
    ) -> None:
        for number, launch, pick, scalars in self._calls:
            self.reached = number
            launch(queue, pick(places), b"".join(scalars(parameters)))


def _launch_batch(batch: Batch, queue: Queue, *_: object) -> None:
    batch.launch(queue)


class _Batched:
    def __init__(self, steps: Sequence[_Bound]) -> None:
        self.reached, self._count = steps[0].number, len(steps)
        each = [(step, part) for step in steps for part in parts_of(step.launch)]
        kind = type(each[0][1])
        batch: Batch = kind.join([part for _, part in each], [len(s.places) for s, _ in each])
        bases, self._shifts, offsets = zip(*[p for s, _ in each for p in s.places], strict=True)
        self._bases, self._offsets = picker(bases), picker(offsets)
        self._scalars = picker([place for step, _ in each for place in step.wiring.step.scalars])
        self._operands, self._reads = _sides(steps)
        self._batch, self._given = batch, object()
        self._launch = labelled(partial(_launch_batch, batch), _LABEL)

    def run(self, stream: Stream, memory: list[Allocation], parameters: list[Any]) -> None:
        starts = [allocation.address for allocation in memory]
        given = starts, self._offsets(parameters), b"".join(self._scalars(parameters))
        if given != self._given:
            self._given = None
            addresses = map(add, self._bases(starts), map(add, self._shifts, given[1]))
            self._batch.update([*addresses], given[2])
            self._given = given
        stream._submit(self._launch, self._operands(memory), self._reads, b"")
        stream._runtime.launches += self._count - 1


class Replay:
    """It serves one stream, since a driver may run the launches of one batch in turn."""

    def __init__(self, binding: Binding, runs: list[list[int]]) -> None:
        """`runs` are the numbers of the steps that are batched together."""
        wirings, plans = binding.wired.wirings, binding.plans
        self._temporaries, scratches, nbytes = _lay_out(wirings, plans)
        self._workspace_bytes = block_size(nbytes)
        slots = {slot: None for wiring in wirings for slot, _ in wiring.operands}
        self._slots = [slot for slot in slots if slot not in self._temporaries]
        # How many buffers the tape needs. Those in the workspace need none.
        self.buffers = max([*self._slots, *[old for _, old in binding.wired.moved]], default=-1) + 1
        bases = {slot: (base, 0) for base, slot in enumerate(self._slots, 1)}
        bases |= {slot: (0, start) for slot, (start, _) in self._temporaries.items()}
        self.checks = ReplayedChecks(wirings, bases)
        self._takes = [
            (slot, *plan.outputs[number], itemsize)
            for wiring, plan in zip(wirings, plans, strict=True)
            for slot, number, itemsize, _ in wiring.takes
            if slot not in self._temporaries
        ]
        updated = {wiring.operands[k][0] for wiring in wirings for k, _ in wiring.updates}
        self._updated = [bases[slot][0] for slot in updated if bases[slot][0]]
        steps = []
        for number, (wiring, plan) in enumerate(zip(wirings, plans, strict=True)):
            places = [_Place(*bases[slot], offset) for slot, offset in wiring.operands]
            if plan.scratch_bytes:
                places.append(_Place(0, scratches.get(number, 0), ZERO))
            if plan.launch is not None:
                steps.append(_Bound(number, wiring, plan.launch, places))
        run_of = {number: run[0] for run in runs for number in run}
        self.stages: list[_Listed | _Batched] = []
        for first, group in groupby(steps, lambda step: run_of.get(step.number)):
            own = [*group]
            self.stages.append(_Listed(own) if first is None else _Batched(own))

    def take(self, tape: Tape) -> list[Allocation]:
        """Return the workspace, and then the memory of each other buffer."""
        buffers, pool, stream = tape.buffers, tape.scope.pool, tape.scope.stream
        memory: list[Any] = [Allocation(pool._take(self._workspace_bytes, stream), pool, SCALAR)]
        for slot, layout, size, itemsize in self._takes:
            buffer = buffers[slot]
            buffer.allocation = Allocation(pool._take(size, stream), pool, layout, itemsize)
            buffer.deferred = None
        memory += [buffers[slot].allocation for slot in self._slots]
        for base in self._updated:
            memory[base].block.is_updated = True
        return memory

    def share_out(self, buffers: list[Buffer], workspace: Allocation) -> None:
        """After a failure, the steps that are left need their temporaries as buffers."""
        for slot, (start, layout) in self._temporaries.items():
            buffers[slot].allocation = Share(workspace, layout, start)


def _lay_out(
    wirings: Sequence[Wiring], plans: Sequence[Planned]
) -> tuple[dict[int, tuple[int, Layout]], dict[int, int], int]:
    """Return where each temporary and each step's scratch starts, and the size of it all."""
    dying = {slot for wiring in wirings for slot in wiring.frees}
    free, total = FreeList(sys.maxsize), 0
    temporaries: dict[int, tuple[int, Layout]] = {}
    scratches: dict[int, int] = {}
    sizes: dict[int, int] = {}

    def take(size: int) -> int:
        nonlocal total
        start = next(free.fitting(size))[0]
        free.take(start, start, size)
        total = max(total, start + size)
        return start

    # Verdicts lie in a row, and last until the one download after the run.
    in_workspace = [slot for slot in checked_slots(wirings) if slot in dying]
    verdicts = {slot: number for number, slot in enumerate(in_workspace)}
    first = take(block_size(len(verdicts) * VERDICT_BYTES)) if verdicts else 0
    for number, (wiring, plan) in enumerate(zip(wirings, plans, strict=True)):
        for slot, output, _, _ in wiring.takes:
            if slot in verdicts:
                temporaries[slot] = first + verdicts[slot] * VERDICT_BYTES, plan.outputs[output][0]
            elif slot in dying:
                layout, sizes[slot] = plan.outputs[output]
                temporaries[slot] = take(sizes[slot]), layout
        if plan.scratch_bytes not in (0, IDLE_SCRATCH):
            scratches[number] = take(plan.scratch_bytes)
            free.give_back(scratches[number], plan.scratch_bytes)
        for slot in wiring.frees:
            if slot in sizes:
                free.give_back(temporaries[slot][0], sizes[slot])
    return temporaries, scratches, total


def reserve(binding: Binding, pool: Pool, stream: Stream) -> None:
    """Have the pool cache a replay's workspace now, so that a warm loop never calls the driver."""
    _, _, nbytes = _lay_out(binding.wired.wirings, binding.plans)
    Allocation(pool._take(block_size(nbytes), stream), pool, SCALAR)


def batches_in(binding: Binding) -> tuple[list[list[int]], int]:
    """Return the steps that would be batched together, and the runs after which that pays.

    Those are none if a replay would never pay.
    """
    wirings, plans = binding.wired.wirings, binding.plans
    nbytes = sum(size for plan in plans for _, size in plan.outputs)
    # A user's kernel is checked by whichever launch first takes its verdict.
    codes = [wiring.step.instruction for wiring in wirings]
    is_watched = any(own.role is Role.CHECK and not own.is_kept for own in codes)
    if nbytes > costs.REPLAYED_BYTES or is_watched or any(w.step.donors for w in wirings):
        return [], 0
    launches = [(n, parts_of(plan.launch)) for n, plan in enumerate(plans) if plan.launch]
    runs, hot_runs = [], 0
    for has_parts, group in groupby(launches, lambda launch: bool(launch[1])):
        own = [*group]
        parts: list[Part] = [part for _, each in own for part in each]
        if has_parts and len(parts) >= parts[0].fewest:
            runs.append([number for number, _ in own])
            hot_runs = parts[0].hot_runs
    labels = [label_of(plan.launch) for plan in plans if plan.launch]
    moved = sum([label.nbytes for label in labels if label])
    # Each check is a download, and a replay has one for all.
    count = len(launches) + len(checked_slots(wirings))
    return runs, costs.runs_before_replay(hot_runs, count, moved, binding.wired.is_pinned)
