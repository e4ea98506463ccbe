"""Changes to the engine that must change no result: other bounds, batches, and failures."""

from types import SimpleNamespace

from faults import Fuse, InjectedError
from tiering import held_to

import xarrgpu as xg
from xarrgpu._backends.batches import Batch, Part, batchable
from xarrgpu._backends.cpu_queue import CpuQueue
from xarrgpu._engine import cache, costs, trie
from xarrgpu._engine.instructions import Role
from xarrgpu._kernels import host_blocks, host_generators
from xarrgpu._kernels.host_scripts import Script
from xarrgpu._runtime import pool
from xarrgpu._runtime.observing import label_of
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.stream import Stream

KNOWN_BYTES = costs.KNOWN_BYTES


def _hold_to(patch, tier):
    """As `tiering.held_to` does, until the patches are undone."""
    names = ("tiered", "_NESTED_ROW")
    with held_to(tier):
        held = {name: getattr(host_generators, name) for name in names}
        fewest = Script.fewest
    for name, value in held.items():
        patch.setattr(host_generators, name, value)
    patch.setattr(Script, "fewest", fewest)


def uncompiled(patch):
    """The CPU backend stays with NumPy's calls, so that more loops fit the time."""
    _hold_to(patch, "numpy")


def compiled(patch):
    """The CPU backend compiles at once, and soon batches."""
    _hold_to(patch, "llvm")
    patch.setattr(Script, "hot_runs", 2)
    patch.setattr(costs, "FEW_LAUNCHES", 0)


def mirrors(patch):
    """The current device reads elements as a GPU does: by downloads, and then from host copies.

    The result's `made` counts those.
    """
    runtime, state = xg.Device()._runtime, SimpleNamespace(made=0)
    is_worth_mirroring = costs.is_worth_mirroring

    def counting(*arguments):
        state.made += (is_worth := is_worth_mirroring(*arguments))
        return is_worth

    patch.setattr(costs, "is_worth_mirroring", counting)
    patch.setattr(runtime, "reads_directly", False)
    patch.setattr(runtime, "has_mirrors", True)
    return state


def known(patch):
    """The host computes with small arrays, as for users, but soon leaves a loop to the tape.

    The result's `uploaded` counts the arrays that went from there to the device.
    """
    state, upload = SimpleNamespace(uploaded=0), CpuQueue.upload

    def counting(queue, place, host):
        state.uploaded += isinstance(host.base, bytes)
        upload(queue, place, host)

    patch.setattr(CpuQueue, "upload", counting)
    patch.setattr(costs, "KNOWN_BYTES", KNOWN_BYTES)
    patch.setattr(costs, "LONGEST_HOST_CHAIN", 40)
    return state


def small_blocks(patch):
    """The CPU backend reads all of a block before it writes any, which would hide an overlap."""
    patch.setattr(host_blocks, "BLOCK_SIZE", 4)


def all_is_large(patch):
    """Arrays of a few elements take over dead memory, and are stored to save passes."""
    patch.setattr(pool, "HEAVY", 0)
    patch.setattr(pool, "LARGE", 0)
    for name in ("SMALL_ELEMENTS", "_SMALL_BYTES", "NEGLIGIBLE_BYTES", "COUNTED_ELEMENTS"):
        patch.setattr(costs, name, 1)
    patch.setattr(costs, "WAITING_ELEMENTS", 200)
    patch.setattr(costs, "COSTLY", 2)


def tight_bounds(patch):
    bounds = {"SHORTEST_TAPE": 6, "LONG_TAPE": 14, "LONGEST_TAPE": 25}
    bounds |= {"MAX_INPUTS": 3, "MAX_NODES": 7, "MAX_OUTPUTS": 2, "MAX_SCALAR_BYTES": 16}
    for name, bound in bounds.items():
        patch.setattr(costs, name, bound)
    patch.setattr(trie, "MAX_WEIGHT", 1500)
    patch.setattr(cache, "MAX_BOUND_STEPS", 300)


class _StandIn(Part):
    hot_runs, fewest = 2, 2

    def __init__(self, launch, scalar_bytes, state):
        self.launch, self.scalar_bytes, self.state = launch, scalar_bytes, state

    @classmethod
    def join(cls, parts, places):
        return _StandInBatch(parts, places)


class _StandInBatch(Batch):
    def __init__(self, parts, places):
        self._parts, self._counts = parts, places

    def update(self, addresses, scalars):
        self._addresses, self._scalars = addresses, scalars

    def launch(self, queue):
        state, scalars = self._parts[0].state, self._scalars
        state.launched += 1
        places = [_place(address, state.operands) for address in self._addresses]
        for part, count in zip(self._parts, self._counts, strict=True):
            part.launch(queue, places[:count], scalars[: part.scalar_bytes])
            places, scalars = places[count:], scalars[part.scalar_bytes :]
        assert (places, scalars) == ([], b"")


def _place(address, operands):
    for each in operands:
        if 0 <= (shift := address - each.address) < each.block.size:
            return SimpleNamespace(memory=each.memory, offset=each.offset + shift, address=address)
    raise AssertionError("a batch uses memory that its stream has not been told of")


def batches(patch, apart=None):
    """Let the CPU backend batch every generated kernel, and compile none for that.

    Kernels with `apart` in their names stay out. The result's `launched` counts the batches.
    """
    uncompiled(patch)
    state = SimpleNamespace(launched=0, operands=())
    plan_step, submit = cache.plan_step, Stream._submit

    def plan_part(runtime, step, parameters):
        plan, own = plan_step(runtime, step, parameters), step.instruction
        if plan.launch is None or own.role is Role.CALL:
            return plan
        name = label_of(plan.launch).name

        def launch(*arguments):
            # A replay may launch several of these in one submission.
            if "launch" in fuses and fuses["launch"]():
                raise InjectedError("out of order")
            plan.launch(*arguments)

        vars(launch).update(vars(plan.launch))
        part = _StandIn(plan.launch, own.program.scalar_bytes, state)
        batchable(launch, [] if apart and apart in name else [part])
        return plan._replace(launch=launch)

    def submit_and_tell(stream, launch, operands, *rest):
        try:
            state.operands = operands
            return submit(stream, launch, operands, *rest)
        finally:
            state.operands = ()

    patch.setattr(cache, "plan_step", plan_part)
    patch.setattr(costs, "FEW_LAUNCHES", 0)
    patch.setattr(Stream, "_submit", submit_and_tell)
    return state


# By kind, those that a program's `fail` has set. They are heeded while one of its lines runs.
fuses: dict[str, Fuse] = {}
FAILURES = (InjectedError, xg.OutOfMemoryError, xg.CompileError)


def failures(patch):
    """Let programs call `fail`. The result's `blown` holds the kinds that have happened."""
    state = SimpleNamespace(blown=set())

    def guard(owner, name, kind, error):
        original = getattr(owner, name)

        def failing(*arguments):
            if kind in fuses and fuses[kind]():
                state.blown.add(kind)
                raise error("out of order")
            return original(*arguments)

        patch.setattr(owner, name, failing)

    guard(Pool, "_take", "allocation", xg.OutOfMemoryError)
    guard(cache, "plan_step", "compilation", xg.CompileError)
    guard(Stream, "_submit", "launch", InjectedError)
    return state
