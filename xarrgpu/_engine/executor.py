"""Runs a tape's schedule. All of this needs the device's lock."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from weakref import ref

from xarrgpu._backends import fates
from xarrgpu._backends.base import Launch
from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.cache import Binding, Wired, Wiring, places_of
from xarrgpu._engine.deferred import Deferred
from xarrgpu._engine.explanation import lines_of, name_of, tell
from xarrgpu._engine.instructions import Role, macro
from xarrgpu._engine.layout import SCALAR, Layout
from xarrgpu._engine.planning import IDLE_SCRATCH, Planned
from xarrgpu._engine.region import Allocation, Region, View
from xarrgpu._engine.replay import Replay, batches_in, reserve
from xarrgpu._engine.schedule.graph import Step
from xarrgpu._engine.tape import Tape
from xarrgpu._engine.trie import Node
from xarrgpu._runtime.observing import observers
from xarrgpu._runtime.scope import Scope
from xarrgpu._runtime.stream import Stream
from xarrgpu._runtime.stressing import stressors
from xarrgpu._threads.interrupts import Uninterrupted, suppress, synchronous

# Of one binding, each for another stream.
_MAX_REPLAYS = 8


def run(
    tape: Tape, node: Node, binding: Binding, given: list[Any], is_all_or_nothing: bool
) -> bool:
    """Launch the steps and close the tape. What a failure leaves undone is deferred.

    If `is_all_or_nothing`, a failure before the first launch leaves the tape as it was instead.
    Return False, having done nothing, if a signal's handler has moved the tape on from `node`.
    """
    wired = binding.wired
    parameters = given + binding.derived if binding.derived else given
    if tape.lines is not None and tape.node is node:
        tell(wired.schedule, tape, parameters)
    if not wired.is_repeatable:
        with Uninterrupted():
            if tape.node is not node:
                return False
            # A finaliser or a thread that records a call meanwhile gets another tape.
            tape.node = None
            replay = binding.replays.get(tape.scope.stream._serial) if binding.replays else None
            if type(replay) is Replay and not is_all_or_nothing and _is_plain(tape):
                _replay(tape, wired, replay, parameters)
            else:
                _run_once(tape, node, binding, parameters, is_all_or_nothing)
        return True
    if tape.node is not node:
        return False
    try:
        tape.node = None
        _run_repeatable(tape, binding, parameters, is_all_or_nothing)
    finally:
        if tape.is_open:
            tape.node = node
    return True


def _run_repeatable(
    tape: Tape, binding: Binding, parameters: list[Any], is_all_or_nothing: bool
) -> None:
    """Up to the last line the tape stays whole, so after an interrupt it can simply run again."""
    wired, buffers = binding.wired, tape.buffers
    number = 0
    try:
        for wiring in wired.wirings:
            _launch(tape, buffers, parameters, wiring, binding.plans[number])
            number += 1
    except synchronous(Exception) as error:
        if is_all_or_nothing:
            _name_culprit(tape, wiring.step, parameters, error)
        else:
            with Uninterrupted():
                abandon(tape, wired, parameters, 0, number, error)
        raise
    if wired.deferred:
        _defer_values(tape, wired, parameters)
    tape.close()


def _run_once(
    tape: Tape, node: Node, binding: Binding, parameters: list[Any], is_all_or_nothing: bool
) -> None:
    wired, plans, buffers = binding.wired, binding.plans, tape.buffers
    stream, count, done = tape.scope.stream, len(buffers), 0
    buffers += [Buffer() for _ in range(wired.schedule.temporaries)]
    if wired.moved:
        _hand_over(buffers, wired)
    try:
        if is_all_or_nothing:
            for wiring, plan in zip(wired.wirings, plans, strict=True):
                _take(tape, buffers, wiring, plan)
        stream._begin_run()
        for wiring in wired.wirings:
            _launch(tape, buffers, parameters, wiring, plans[done])
            for slot in wiring.frees:
                buffers[slot].allocation = None
            done += 1
    except BaseException as error:
        if is_all_or_nothing and not done:
            _give_back(buffers, wired.wirings)
            for slot, old in wired.moved:
                buffers[slot].allocation = buffers[old].allocation
            _name_culprit(tape, wiring.step, parameters, error)
            del buffers[count:]
            tape.node = node
        else:
            abandon(tape, wired, parameters, done, done, error)
        raise
    finally:
        stream._end_run()
    _defer_values(tape, wired, parameters)
    tape.close()


def _is_plain(tape: Tape) -> bool:
    """Tell whether nothing needs to see, or to tell apart, the steps of a run."""
    checks = tape.runtime.checks
    is_watched = observers or stressors or (checks.in_doubt and not checks.are_plain) or fates.lost
    return not (is_watched or tape.owners or tape.scope.pool._limit is not None)


def _replay(tape: Tape, wired: Wired, replay: Replay, parameters: list[Any]) -> None:
    stream, stage, memory, doubts = tape.scope.stream, None, None, None
    if replay.buffers > len(tape.buffers):
        tape.buffers += [Buffer() for _ in range(replay.buffers - len(tape.buffers))]
    if wired.moved:
        _hand_over(tape.buffers, wired)
    try:
        memory = replay.take(tape)
        if replay.checks.has_checks or tape.runtime.checks.in_doubt:
            doubts = replay.checks.doubts_before(memory)
        stream._begin_run()
        for stage in replay.stages:
            stage.run(stream, memory, parameters)
    except BaseException as error:
        done = 0 if stage is None else stage.reached
        if memory is not None:
            tape.buffers += [Buffer() for _ in range(wired.schedule.slots - len(tape.buffers))]
            replay.share_out(tape.buffers, memory[0])
            with suppress(Exception):
                replay.checks.cut_short(stream, memory, parameters, done)
        abandon(tape, wired, parameters, done, done, error)
        raise
    finally:
        stream._end_run()
    _defer_values(tape, wired, parameters)
    tape.close()
    if doubts is not None:
        replay.checks.finish(stream, memory, parameters, doubts)


def count_run(binding: Binding, stream: Stream) -> bool:
    """Count a run that is about to start, and tell whether `prepare_replay` should come first."""
    replays, runs = binding.replays, binding.replays.get(stream._serial, 0.0)
    if type(runs) is not float:
        return False
    if not runs and len(replays) >= _MAX_REPLAYS:
        replays.clear()
    launches = stream._runtime.launches
    since, binding.last_run = launches - binding.last_run, launches
    weight = costs.weight_of_run(since) if runs and not binding.wired.is_pinned else 1
    runs = replays[stream._serial] = runs + weight
    return binding.countdown is not None and runs >= binding.countdown + 1


def prepare_replay(binding: Binding, scope: Scope) -> None:
    """Find out when a replay pays, and make it if that is now. It may compile, so takes no lock."""
    replays, stream = binding.replays, scope.stream
    batched, hot_runs = batches_in(binding)
    binding.countdown, runs = hot_runs or None, replays.get(stream._serial)
    # Whatever fails here, the steps still run one by one.
    with suppress(Exception):
        if hot_runs and type(runs) is float and runs >= hot_runs + 1:
            replays[stream._serial] = None
            replays[stream._serial] = Replay(binding, batched)
        elif hot_runs and scope.pool._limit is None:
            reserve(binding, scope.pool, stream)


def _take(tape: Tape, buffers: list[Buffer], wiring: Wiring, plan: Planned) -> None:
    """Give memory to the buffers that a step defines."""
    scope = tape.scope
    for slot, number, itemsize, donor in wiring.takes:
        buffer = buffers[slot]
        output: tuple[Layout, Any] = plan.outputs[number]
        layout, size = output
        if buffer.allocation is None:
            pool = tape.owner(slot).pool if tape.owners else scope.pool
            spare = None if donor is None else buffers[donor].allocation
            if spare is not None and spare.can_serve(layout, size, pool):
                spare.block.is_updated = False
                buffer.allocation = spare
            else:
                buffer.allocation = Allocation(
                    pool._take(size, scope.stream), pool, layout, itemsize
                )
        buffer.deferred = None


def _hand_over(buffers: list[Buffer], wired: Wired) -> None:
    """Give the memory of the buffers that move to their temporaries, unless those have it."""
    for slot, old in wired.moved:
        if buffers[old].allocation is None:
            buffers[old].allocation, buffers[slot].allocation = buffers[slot].allocation, None


def _give_back(buffers: list[Buffer], wirings: Sequence[Wiring]) -> None:
    for wiring in wirings:
        for slot, _, _, _ in wiring.takes:
            buffers[slot].allocation = None


def _launch(
    tape: Tape, buffers: list[Buffer], parameters: list[Any], wiring: Wiring, plan: Planned
) -> None:
    if wiring.takes:
        _take(tape, buffers, wiring, plan)
    launch, scratch_bytes = plan.launch, plan.scratch_bytes
    stream = tape.scope.stream
    if launch is None:
        if wiring.step.instruction.role is Role.CHECK:
            parameters[wiring.step.scalars[0]](stream, buffers[wiring.operands[0][0]])
        return
    places: list[Any] = []
    for slot, place in wiring.operands:
        allocation: Any = buffers[slot].allocation
        offset = parameters[place]
        places.append(View(allocation, SCALAR, offset) if offset else allocation)
    if scratch_bytes and scratch_bytes == IDLE_SCRATCH:
        places.append(places[-1])
    elif scratch_bytes:
        pool = tape.scope.pool
        places.append(Allocation(pool._take(scratch_bytes, stream), pool, SCALAR))
    payload = b"".join(wiring.scalars(parameters)) if wiring.has_scalars else b""
    renewed = []
    for number, replaces in wiring.updates:
        region = places[number]
        region.block.is_updated = True
        layout = plan.outputs[number - wiring.reads][0]
        if replaces and region.block.fate is not None and region.layout is layout:
            renewed.append(region)
    if renewed:
        _renew(stream, launch, places, wiring.reads, payload, renewed)
    else:
        stream._submit(launch, places, wiring.reads, payload)


def _renew(
    stream: Stream,
    launch: Launch,
    places: list[Region],
    reads: int,
    payload: bytes,
    renewed: list[Region],
) -> None:
    """An array whose values were lost has some again once all of it is overwritten."""
    with ExitStack() as stack:
        for region in renewed:
            stack.enter_context(fates.renewing(region.block))
        stream._submit(launch, places, reads, payload)


def _defer_values(tape: Tape, wired: Wired, parameters: list[Any]) -> None:
    buffers = tape.buffers
    for step, pick in wired.deferred:
        slot = step.outputs[0].slot
        buffers[slot].allocation = None
        inputs = [buffers[view.slot] for view in step.inputs]
        own = _packed(step, pick(parameters))
        made = Deferred(step.instruction, inputs, (buffers[slot],), own, tape.owner(slot))
        if tape.lines is not None:
            made.lines = lines_of(step, tape)


def _packed(step: Step, picked: Sequence[Any]) -> list[Any]:
    parameters = [*picked]
    for k, view in enumerate((*step.inputs, *step.outputs)):
        if view.is_packed:
            parameters[2 * k] = parameters[2 * k].result
    return parameters


def abandon(
    tape: Tape, wired: Wired, parameters: list[Any], done: int, failed: int, error: BaseException
) -> None:
    """Close a tape of which only `done` steps have run, and defer the others.

    Steps that have no written buffer in common are deferred apart, so a failure that lasts holds
    up only the work that is tied to it.
    """
    buffers, steps, culprit = tape.buffers, wired.schedule.steps, wired.schedule.steps[failed]
    buffers += [Buffer() for _ in range(wired.schedule.slots - len(buffers))]
    if not done:
        _hand_over(buffers, wired)
    _give_back(buffers, wired.wirings[done:])
    _name_culprit(tape, culprit, parameters, error)
    tape.remainder = []
    for group in _tied_together(steps[done:]):
        written = [*{view.slot: None for step in group for view in step.outputs}]
        read = [*{v.slot: None for step in group for v in step.inputs if v.slot not in written}]
        numbers = {slot: number for number, slot in enumerate((*read, *written))}
        uses = [
            (s.instruction, tuple([numbers[v.slot] for v in (*s.inputs, *s.outputs)]))
            for s in group
        ]
        own = [each for s in group for each in _packed(s, [parameters[n] for n in places_of(s)])]
        is_new = all(buffers[slot].allocation is None for slot in written)
        made = Deferred(
            macro(tuple(uses), len(read), len(written), is_resumed=True),
            [buffers[slot] for slot in read],
            [buffers[slot] for slot in written],
            own,
            tape.owner(written[0]) if written else tape.scope,
        )
        made.has_failed = is_new and culprit in group
        tape.remainder.append(ref(made))
    _defer_values(tape, wired, parameters)
    tape.close()


def _name_culprit(tape: Tape, step: Step, parameters: list[Any], error: BaseException) -> None:
    # Python's own exceptions have no weak references.
    with suppress(TypeError):
        tape.runtime.failure = ref(error)
    if step.instruction.program is not None and tape.runtime.closed_because is None:
        layout: Layout = parameters[step.outputs[0].layout]
        error.add_note(
            f"It was raised in computing {name_of(step, parameters)} for an array of "
            f"{step.instruction.dtypes[0]} with shape {layout.shape}."
        )


def _tied_together(steps: Sequence[Step]) -> list[list[Step]]:
    written = {view.slot for step in steps for view in step.outputs}
    groups: list[tuple[set[int], set[Step]]] = []
    for step in steps:
        slots, members = {view.slot for view in (*step.inputs, *step.outputs)} & written, {step}
        for group in [group for group in groups if not slots.isdisjoint(group[0])]:
            groups.remove(group)
            slots, members = slots | group[0], members | group[1]
        groups.append((slots, members))
    return [[step for step in steps if step in members] for _, members in groups]
