"""Finds the launches for a tape: decided once for each sequence, and bound once for its sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from sys import getrefcount
from typing import Any, final

from mypy_extensions import mypyc_attr

from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.hoards import UNHELD
from xarrgpu._engine.instructions import Role
from xarrgpu._engine.layout import SCALAR, Layout
from xarrgpu._engine.planning import Planned, compile_side_by_side, plan_step, remember_plan
from xarrgpu._engine.schedule import Schedule, schedule
from xarrgpu._engine.schedule.derived import Picker, picker
from xarrgpu._engine.schedule.graph import ZERO, Cause, State, Statement, Step, statements_of
from xarrgpu._engine.schedule.guards import hold
from xarrgpu._engine.trie import Node
from xarrgpu._kernels import operations as ops
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._threads.interrupts import synchronous

# Of the steps in a device's bindings.
MAX_BOUND_STEPS = 1 << 15
# Of schedules for one tape and state, which differ in their guards.
_MAX_VARIANTS = 32
# From so many, a schedule relies on as little as it can.
_MANY_VARIANTS = 8


class Listing:
    """What is known about the tapes that end at one node."""

    __slots__ = ("has_checks", "offsets", "rewritten", "schedules", "sizes", "uses")

    def __init__(self, node: Node) -> None:
        self.uses = node.uses()
        statements = statements_of(self.uses)
        views = [view for each in statements for view in (*each.inputs, *each.targets)]
        added = [place for each in statements for place in each.added]
        # These pick all the parameters that a plan depends on, and all that a loop may move.
        sizes = [*[view.layout for view in views], *added]
        self.sizes: itemgetter[Any] = itemgetter(ZERO, ZERO, *sizes)
        self.offsets = itemgetter(ZERO, ZERO, *[view.offset for view in views])
        self.has_checks = Role.CHECK in [each.instruction.role for each in statements]
        self.schedules: dict[State, list[Wired]] = {}
        # A flush adds a parameter for each of these slots: see `whole_layouts`.
        self.rewritten = _rewritten(statements)


def _rewritten(statements: Sequence[Statement]) -> list[tuple[int, int]]:
    """Return each older buffer that a map writes and that has other uses, with its item size."""
    uses = Counter([view.slot for each in statements for view in (*each.inputs, *each.targets)])
    itemsizes: dict[int, int] = {}
    for each in statements:
        own = each.instruction
        for view, dtype, is_new in zip(each.targets, own.dtypes, own.defines, strict=True):
            if is_new:
                uses[view.slot] = 0
            elif own.role is Role.MAP and uses[view.slot] > 1:
                itemsizes[view.slot] = dtype.itemsize
    return [*itemsizes.items()]


def whole_layouts(listing: Listing, buffers: list[Buffer], pool: Pool) -> list[Layout]:
    """Return the layout of all of each rewritten buffer, or SCALAR if its address must stay."""
    layouts = []
    for slot, itemsize in listing.rewritten:
        held = [buffers[slot].allocation]
        is_private = next(map(getrefcount, held)) == UNHELD + 1
        memory = held[0]
        is_own = memory is not None and memory.pool is pool and memory.itemsize == itemsize
        may_move = memory is not None and is_private and is_own and not memory.block.shared
        layouts.append(memory.layout if memory is not None and may_move else SCALAR)
    return layouts


@dataclass(slots=True)
class Wiring:
    """How a step takes its buffers and parameters from a tape."""

    step: Step
    # Each new buffer's slot, its number among the outputs, its item size, and any donor's slot.
    takes: list[tuple[int, int, int, int | None]]
    # The slot and the place of the offset, for each input and then each output.
    operands: tuple[tuple[int, int], ...]
    reads: int
    scalars: Picker
    has_scalars: bool
    # The outputs that the program had before, each with whether the step replaces all it covers.
    updates: tuple[tuple[int, bool], ...]
    frees: tuple[int, ...]
    # With what `sizes` picks, the key of its plan.
    key: tuple[Any, ...]
    sizes: Picker


class Wired:
    """A schedule, in the form that the executor reads fastest."""

    __slots__ = (
        "deferred",
        "is_pinned",
        "is_repeatable",
        "moved",
        "needs_offsets",
        "schedule",
        "wirings",
    )

    def __init__(self, found: Schedule, state: State) -> None:
        self.schedule, self.is_pinned = found, state.cause is Cause.REPLAY
        self.moved: list[tuple[int, int]] = found.moved
        guards = found.offset_guards or found.scalar_guards
        self.needs_offsets = bool(guards) or any(d.moves for d in found.derivations)
        roles = [step.instruction.role for step in found.steps]
        declared = {s.outputs[0].slot for s in found.steps if s.instruction.role is Role.DECLARE}
        moved = {slot for slot, _ in found.moved}
        self.wirings = [_wiring(step, declared, moved) for step in found.steps]
        self.deferred = [(step, picker(places_of(step))) for step in found.deferred]
        # Whether running it twice does no harm, so that it need not put off signals.
        self.is_repeatable = (
            len(roles) - roles.count(Role.DECLARE) <= 1
            and not found.temporaries
            and all(_is_repeatable(step, declared, dict(state.shared)) for step in found.steps)
        )

    def extended(self, parameters: list[Any]) -> list[Any]:
        return self.schedule.derivations.extend(parameters, [])


def places_of(step: Step) -> list[int]:
    """Return where a step's parameters are among the tape's."""
    views = [place for v in (*step.inputs, *step.outputs) for place in (v.layout, v.offset)]
    return [*views, *step.scalars, *step.added]


def _wiring(step: Step, declared: set[int], moved: set[int]) -> Wiring:
    own, views = step.instruction, (*step.inputs, *step.outputs)
    read, outputs = {view.slot for view in step.inputs}, [*enumerate(step.outputs)]
    updates = [
        (own.reads + k, own.role is Role.MAP and view.slot not in read)
        for k, view in outputs
        if own.role is not Role.CHECK
        and (
            view.slot in moved
            or not (own.defines[k] or (own.role is not Role.GENERATE and view.slot in declared))
        )
    ]
    # A table's layout says nothing to a kernel, and a generator knows that of what it updates.
    planned_on = [view for view in step.inputs if view.use is not ops.TABLE]
    planned_on += [v for k, v in outputs if own.defines[k] or own.role is not Role.GENERATE]
    return Wiring(
        step,
        [
            (v.slot, k, own.dtypes[k].itemsize, step.donors.get(v.slot))
            for k, v in outputs
            if own.defines[k]
        ],
        tuple([(view.slot, view.offset) for view in views]),
        own.reads,
        picker(step.scalars),
        bool(step.scalars),
        tuple(updates),
        tuple(step.frees),
        (own, tuple([view.is_packed for view in views])),
        itemgetter(ZERO, *[view.layout for view in planned_on], *step.added),
    )


def _is_repeatable(step: Step, declared: set[int], storages: dict[int, int]) -> bool:
    own = step.instruction
    if step.donors:
        return False
    if own.role is Role.MAP:
        read, written = (
            {storages.get(view.slot, view.slot) for view in side}
            for side in (step.inputs, step.outputs)
        )
        return read.isdisjoint(written)
    outputs = zip(step.outputs, own.defines, strict=True)
    return own.role is not Role.CHECK and all(new or v.slot in declared for v, new in outputs)


class Binding:
    """A schedule with its plans for one tape's layouts."""

    __slots__ = (
        "countdown",
        "derived",
        "largest",
        "last_run",
        "offsets",
        "other",
        "plans",
        "replays",
        "wired",
    )

    def __init__(self, wired: Wired, plans: list[Planned], derived: list[Any]) -> None:
        self.wired, self.plans, self.derived = wired, plans, derived
        # The next for the same layouts, which differs in its guards on offsets.
        self.other: Binding | None = None
        # The last offsets that passed those guards, for which `derived` holds.
        self.offsets: object = None
        self.largest = max([size for plan in plans for _, size in plan.outputs], default=0)
        # The runs before it is looked at for batches, or None if it has no use for them.
        self.countdown: int | None = None if wired.is_repeatable else 1
        # For each of a few streams, by serial number: its replay, or its runs so far.
        self.replays: dict[int, Any] = {}
        # The device's count of launches as its last run started.
        self.last_run = 0


@mypyc_attr(native_class=False)
class PlanFailure(Exception):
    def __init__(self, wired: Wired, number: int) -> None:
        self.wired, self.number = wired, number


@final
class _Latest:
    """A listing's last flush. Most loops repeat it exactly, which is quicker to tell."""

    __slots__ = ("binding", "parameters", "state")

    def __init__(self, state: object, parameters: list[Any], binding: Binding) -> None:
        self.state, self.parameters, self.binding = state, parameters, binding


def key_of(node: Node, listing: Listing, state: object, parameters: list[Any]) -> tuple[Any, ...]:
    sizes = listing.sizes(parameters)
    if listing.rewritten:
        sizes = sizes, *parameters[-len(listing.rewritten) :]
    return node, sizes, state


def bound(
    runtime: Runtime, node: Node, listing: Listing, state: object, parameters: list[Any]
) -> Binding | None:
    """Return the binding for a tape, with its parameters derived. Needs the device's lock."""
    latests = runtime.latest_bindings
    latest: _Latest | None = latests.get(listing)
    if latest is not None:
        if latest.parameters == parameters and latest.state == state:
            return latest.binding
        # What its binding has derived may change below.
        latests[listing] = None
    binding: Binding | None = runtime.bindings.get(key_of(node, listing, state, parameters))
    if binding is not None and binding.wired.needs_offsets:
        binding = _matching(binding, listing, parameters)
    # A check's parameter may hold arrays.
    if binding is not None and not listing.has_checks:
        latests[listing] = _Latest(state, parameters[:], binding)
    return binding


def _matching(binding: Binding | None, listing: Listing, parameters: list[Any]) -> Binding | None:
    offsets = listing.offsets(parameters)
    while binding is not None:
        found, known = binding.wired.schedule, binding.derived
        if not found.scalar_guards or hold(found.scalar_guards, parameters):
            if binding.offsets == offsets:
                break
            whole = found.derivations.extend(parameters, known)
            derived = whole[len(parameters) :]
            is_alike = found.derivations.have_same_layouts(derived, known)
            if is_alike and hold(found.offset_guards, whole):
                binding.offsets, binding.derived = offsets, derived
                break
        binding = binding.other
    return binding


def scheduled(runtime: Runtime, listing: Listing, state: State, parameters: list[Any]) -> Wired:
    """Return a schedule whose guards hold, making one if there is none."""
    variants, shares_scalars = listing.schedules.get(state, []), True
    for wired in variants:
        found, whole = wired.schedule, wired.extended(parameters)
        if not hold(found.scalar_guards, parameters):
            # They were equal by chance, and each new pattern would be a new kernel.
            shares_scalars = False
        elif hold(found.layout_guards, whole) and hold(found.offset_guards, whole):
            return wired
    target = costs.Target(
        runtime.host_visible, runtime.driver.traits.argument_bytes, shares_scalars
    )
    first = len(parameters) - len(listing.rewritten)
    wholes = {slot: first + k for k, (slot, _) in enumerate(listing.rewritten)}
    is_patient = all(wired.schedule.derivations.has_patience() for wired in variants)
    is_cautious = len(variants) >= _MANY_VARIANTS or not is_patient
    wired = Wired(schedule(listing.uses, parameters, state, target, wholes, is_cautious), state)
    compile_side_by_side(runtime, wired.schedule.steps, wired.extended(parameters))
    with runtime.lock:
        runtime.schedules_made += 1
        listing.schedules[state] = [wired, *variants[: _MAX_VARIANTS - 1]]
        runtime.trie.weigh(len(listing.uses) + 1)
    return wired


def planned(runtime: Runtime, wired: Wired, parameters: Sequence[Any]) -> list[Planned]:
    """Return each step's plan. Everything is compiled before anything is launched."""
    plans, known = list[Planned](), runtime.plans
    for wiring in wired.wirings:
        key = wiring.key, wiring.sizes(parameters)
        plan = known.get(key)
        if plan is None:
            try:
                plan = plan_step(runtime, wiring.step, parameters)
            except synchronous(Exception) as error:
                raise PlanFailure(wired, len(plans)) from error
            # The launch of a call may be new each time, and holds what its library gave it.
            if wiring.step.instruction.program is not None:
                remember_plan(runtime, key, plan)
        plans.append(plan)
    return plans


def remember(runtime: Runtime, key: tuple[Any, ...], binding: Binding) -> None:
    """Needs the device's lock. The last part of the key's state has an item for each buffer."""
    if runtime.bound_steps > MAX_BOUND_STEPS or runtime.trie.has_restarted:
        runtime.forget_bindings()
        runtime.trie.has_restarted = False
    runtime.bound_steps += len(binding.plans) + len(key[-1][-1]) // 8 + 1
    binding.other, runtime.bindings[key] = runtime.bindings.get(key), binding
    last = binding
    for _ in range(_MAX_VARIANTS):
        last = last.other or last
    last.other = None
