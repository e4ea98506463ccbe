"""Flushes tapes: for the host, for another tape, or to let go of memory."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import repeat
from operator import lt
from sys import getrefcount
from typing import Any, Final, final
from weakref import ref

from xarrgpu._backends.fates import lost
from xarrgpu._engine import cache, costs, executor, hoards
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.cache import Binding, Listing, PlanFailure, Wired
from xarrgpu._engine.deferred import Deferred, waiting
from xarrgpu._engine.entering import InTheWay, definition, resume
from xarrgpu._engine.hoards import UNHELD
from xarrgpu._engine.opening import forget_failure, open_tape, own_scope
from xarrgpu._engine.region import Allocation, Verdict
from xarrgpu._engine.schedule.graph import Cause, State
from xarrgpu._engine.tape import Tape, tape_of
from xarrgpu._engine.trie import Node
from xarrgpu._errors import OutOfMemoryError
from xarrgpu._runtime import pool as pools
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.scope import Scope
from xarrgpu._runtime.stream import Stream
from xarrgpu._threads.interrupts import Uninterrupted, suppress, synchronous

_EACH_UNHELD: Final = repeat(UNHELD)
NEED: Final = Cause.NEED
# Compiled code looks up any other global name at each use.
_PER_SWEEP: Final[int] = costs.DEFERRED_PER_SWEEP
_is_collecting: Final = gc.isenabled
_pause_collector: Final = gc.disable
_resume_collector: Final = gc.enable
# So many deferred values go on one tape.
_AT_ONCE = 128

_is_relieving: ContextVar[bool] = ContextVar("xarrgpu_relieving", default=False)


@final
class _Miss:
    """What a flush found, when it has work to do outside the lock before it tries again."""

    __slots__ = ("binding", "is_due", "is_ready", "key", "listing", "made", "parameters")

    def __init__(self, key: tuple[Any, ...], listing: Listing, parameters: list[Any]) -> None:
        self.key, self.listing, self.parameters = key, listing, parameters
        self.binding: Binding | None = None
        # Whether that binding's replay is due, and whether `_get_ready` has been called.
        self.is_due = self.is_ready = False
        # The binding that was made for the key.
        self.made: Binding | None = None


def flush(
    tape: Tape,
    cause: Cause = NEED,
    demanded: Sequence[Buffer] | None = (),
    is_all_or_nothing: bool = False,
) -> None:
    """Launch a tape's writes and other effects, and store `demanded`. None demands all that live.

    The other values that live are deferred. Compiling and waiting for transfers take no lock.
    """
    runtime, scope = tape.runtime, tape.scope
    miss: _Miss | None = None
    is_short = False
    while True:
        try:
            with runtime.lock:
                miss = _run_if_bound(tape, cause, demanded, is_all_or_nothing, miss)
        except OutOfMemoryError:
            if tape.is_open or tape.is_frugal or tape.remainder is None:
                raise
            is_short, miss = True, None
        if miss is None:
            break
        if miss.binding is None:
            miss.made = _bind(tape, miss, is_all_or_nothing)
        else:
            miss.is_ready = True
            if miss.is_due:
                executor.prepare_replay(miss.binding, scope)
            _get_ready(tape, scope, miss.binding)
    if is_short:
        # It may have stored more than it had to.
        flush(_resume(runtime, scope, waiting(tape.remainder)), cause, demanded)
    if len(runtime.deferred) > runtime.swept + _PER_SWEEP:
        _relieve(runtime, hoards.sweep)


def _run_if_bound(
    tape: Tape,
    cause: Cause,
    demanded: Sequence[Buffer] | None,
    is_all_or_nothing: bool,
    last: _Miss | None,
) -> _Miss | None:
    runtime, is_ready = tape.runtime, last is not None and last.is_ready
    while (node := tape.node) is not None:
        parameters, buffers, scope = tape.parameters, tape.buffers, tape.scope
        listing: Listing = node.listing or _list(node)
        slots = None if demanded is None else _slots(tape, demanded)
        is_rare = tape.has_shared or tape.is_frugal or bool(runtime.checks.in_doubt or lost)
        rare = _rare_state(tape) if is_rare else ()
        live = tuple(map(lt, _EACH_UNHELD, map(getrefcount, buffers)))
        if listing.rewritten:
            parameters = parameters + cache.whole_layouts(listing, buffers, scope.pool)
        state: Any = cause, slots, rare, live
        if tape.node is not node:
            continue
        if last is not None and last.made is not None:
            if last.key == (key := cache.key_of(node, listing, state, parameters)):
                cache.remember(runtime, key, last.made)
            last.made = None
        binding = cache.bound(runtime, node, listing, state, parameters)
        is_due = False
        if binding is not None and binding.countdown is not None and not is_ready:
            is_due = executor.count_run(binding, scope.stream)
        if binding is None or not (is_ready or _can_start(runtime, scope, binding, is_due)):
            own = parameters[:]
            miss = _Miss(cache.key_of(node, listing, state, own), listing, own)
            miss.binding, miss.is_due, miss.is_ready = binding, is_due, is_ready
            if _is_at(tape, node):
                return miss
        elif _run(tape, node, binding, parameters, is_all_or_nothing):
            return None
    if tape.is_open:
        raise RuntimeError(
            "A signal's handler or a finaliser used an array whose kernel was just "
            "starting. Have it set a flag, and use the array in the main program."
        )
    return None


def _is_at(tape: Tape, node: Node) -> bool:
    """Compiled code would take a field that it has tested before to be unchanged."""
    return tape.node is node


def _slots(tape: Tape, buffers: Sequence[Buffer]) -> tuple[int, ...]:
    return tuple([buffer.slot for buffer in buffers if buffer.tape is tape])


def _can_start(runtime: Runtime, scope: Scope, binding: Binding, is_due: bool) -> bool:
    """Not if it takes much memory, while deferred values keep some that they could free."""
    if is_due or runtime.crossings:
        return False
    may_be_short = runtime.deferred and _takes_much(scope, binding)
    return not (may_be_short and hoards.latest_hoarders(runtime))


def _takes_much(scope: Scope, binding: Binding) -> bool:
    return bool(binding.largest >= pools.LARGE or scope.pool._limit is not None)


def _run(
    tape: Tape, node: Node, binding: Binding, parameters: list[Any], is_all_or_nothing: bool
) -> bool:
    if tape.runtime.closed_because is not None:
        tape.runtime.check_open()
    # Finalisers could not use the tape's arrays meanwhile, so they wait.
    collects: bool = _is_collecting()
    try:
        if collects:
            _pause_collector()
        return executor.run(tape, node, binding, parameters, is_all_or_nothing)
    finally:
        if collects:
            _resume_collector()


def _bind(tape: Tape, miss: _Miss, is_all_or_nothing: bool) -> Binding:
    """Schedule, plan and compile. Only then can the key be looked at again, under the lock."""
    runtime, (_, _, (cause, slots, rare, live)) = tape.runtime, miss.key
    runtime.check_open()
    wired = cache.scheduled(
        runtime, miss.listing, State(cause, slots, live, *rare), miss.parameters
    )
    whole = wired.extended(miss.parameters)
    try:
        return Binding(wired, cache.planned(runtime, wired, whole), whole[len(miss.parameters) :])
    except PlanFailure as failure:
        errors, number = [failure.__cause__], failure.number
    assert errors[0] is not None
    if not is_all_or_nothing:
        _give_up(tape, miss.key, wired, whole, number, errors[0])
    # A variable would make a cycle with the traceback.
    raise errors.pop()  # type: ignore[misc]


def _list(node: Node) -> Listing:
    listing = node.listing = Listing(node)
    return listing


def _rare_state(tape: Tape) -> tuple[Any, ...]:
    shared, doubted, firsts = [], [], dict[object, int]()
    for slot, buffer in enumerate(tape.buffers):
        if (allocation := buffer.allocation) is not None:
            block = allocation.block
            if block.shared:
                shared.append((slot, firsts.setdefault(block.span or block, slot)))
            if (
                type(allocation) is Verdict
                or (block.fate is not None and block.fate.cause is not None)
                or any(check.spoils(block) for check in block.doubts)
            ):
                doubted.append(slot)
    return tuple(shared), tuple(doubted), tape.is_frugal


def _get_ready(tape: Tape, scope: Scope, binding: Binding) -> None:
    """Do what would otherwise be done under the lock, or inside the allocator."""
    runtime = tape.runtime
    if runtime.crossings:
        with runtime.lock:
            sides = _memory_used(tape, binding.wired) if tape.node is not None else ((), ())
        runtime.let_crossings_pass(*sides)
    # Otherwise a replay that falls due would change what the program's next tapes hold.
    if runtime.deferred and _takes_much(scope, binding):
        release_hoards(runtime)


def _memory_used(tape: Tape, wired: Wired) -> tuple[list[Allocation], list[Allocation]]:
    buffers, steps = tape.buffers, wired.schedule.steps
    read = {view.slot for step in steps for view in step.inputs}
    written = {view.slot for step in steps for view in step.outputs}
    memory = [(n, each.allocation) for n, each in enumerate(buffers) if each.allocation]
    return [a for n, a in memory if n in read], [a for n, a in memory if n in written]


def _give_up(
    tape: Tape,
    key: tuple[Any, ...],
    wired: Wired,
    parameters: list[Any],
    number: int,
    error: BaseException,
) -> None:
    """Defer the work of a tape that cannot be compiled, so that other work can go on."""
    with tape.runtime.lock, Uninterrupted():
        if len(key[-1][-1]) == tape.count and tape.node is key[0]:
            tape.node = None
            executor.abandon(tape, wired, parameters, 0, number, error)


def flush_quietly(tape: Tape, cause: Cause = NEED, demanded: Sequence[Buffer] | None = ()) -> None:
    """For work that nobody has asked for yet. What fails is tried again, and raised, at its use."""
    try:
        flush(tape, cause, demanded)
    except synchronous(Exception):
        tape.runtime.check_open()
        for deferred in waiting(tape.runtime.deferred):
            if deferred.code.has_effect:
                deferred.has_failed = False


def flush_tapes(runtime: Runtime) -> None:
    """Launch every recorded effect, and let go of the memory that only a tape has kept."""
    if runtime.closed_because is None:
        for tape in [*runtime.tapes]:
            if tape.node is not None:
                flush_quietly(tape)


def store(runtime: Runtime, buffer: Buffer, cause: Cause = Cause.NEED) -> Allocation | None:
    """Launch all that writes a buffer, and return its memory. Only a READ can leave it without."""
    while True:
        with runtime.lock:
            tape, deferred = buffer.tape, buffer.deferred
            is_idle = not tape.is_open
            if is_idle and deferred is None:
                if buffer.allocation is not None:
                    return buffer.allocation
                deferred = definition(own_scope(runtime), buffer)
        if is_idle:
            assert deferred is not None
            tape = _resume(runtime, deferred.scope, (deferred,))
            del deferred
        flush(tape, cause, (buffer,))
        if buffer.deferred is None and buffer.allocation is not None:
            return buffer.allocation
        if cause is Cause.READ:
            return None


def store_all(runtime: Runtime, buffers: list[Buffer]) -> None:
    """The same for several, which can then share kernels."""
    for start in range(0, len(buffers), _AT_ONCE):
        batch = buffers[start : start + _AT_ONCE]
        for buffer in batch:
            with runtime.lock:
                tape, first = buffer.tape, buffer.deferred
                scope = tape.scope if tape.is_open else first.scope if first else None
            if scope is not None:
                own = [b.deferred for b in batch if b.deferred and b.deferred.scope is scope]
                tape = _resume(runtime, scope, own) if own else tape
                del own, first
                flush(tape, NEED, batch)
                store(runtime, buffer)


def _resume(runtime: Runtime, scope: Scope, work: Sequence[Deferred]) -> Tape:
    """Put deferred work on the tape of its own scope, and return that."""
    while True:
        try:
            with runtime.lock:
                tape = open_tape(runtime, scope)
                _resume_each(tape, work)
                return tape
        except InTheWay as obstacle:
            other = obstacle.tape
        flush(other)


def _resume_each(tape: Tape, work: Sequence[Deferred]) -> None:
    for deferred in work:
        try:
            if deferred.is_waiting:
                resume(tape, deferred)
        except synchronous(Exception):
            if tape.is_open:
                raise
            # A finaliser or a handler has flushed it.
            raise InTheWay(tape) from None


def _store_deferred(runtime: Runtime, work: list[Deferred]) -> None:
    outputs = [output() for deferred in work for output in deferred.outputs]
    work.clear()
    store_all(runtime, [buffer for buffer in outputs if buffer is not None])


def make_way(runtime: Runtime, buffer: Buffer) -> None:
    """Launch all that uses a buffer, ahead of a write that no tape records.

    Call it once without the lock, since it may compile, and again under the lock that covers the
    write, for what another thread has recorded meanwhile.
    """
    if buffer.allocation is None and buffer.value is not None:
        store(runtime, buffer)
    while buffer.tape.is_open or buffer.deferred is not None or buffer.readers is not None:
        store(runtime, buffer)
        with runtime.lock:
            if not (readers := waiting(buffer.readers)):
                buffer.readers = None
        _store_deferred(runtime, readers)
    buffer.facts = buffer.value = None
    if buffer.allocation is not None:
        buffer.allocation.block.is_updated = True


def launch_pending(runtime: Runtime, owner: Stream | Pool | None) -> None:
    """Launch the work, and store the arrays, of a stream or a pool. None stands for all."""
    forget_failure(runtime)
    for tape in [*runtime.tapes]:
        with runtime.lock:
            demanded = _owned(tape, owner) if tape.node is not None else ()
        if demanded is None:
            flush(tape, Cause.WAIT, None)
        elif demanded or (tape.node is not None and _is_of(tape.scope, owner)):
            flush(tape, Cause.WAIT, demanded)
    if runtime.deferred:
        with runtime.lock:
            work = waiting(runtime.deferred)
            runtime.deferred = [*map(ref, work)]
        work = [d for d in work if not d.has_failed and _is_of(d.scope, owner)]
        _store_deferred(runtime, work)


def _is_of(scope: Scope | None, owner: Stream | Pool | None) -> bool:
    return scope is not None and (owner is None or owner is scope.stream or owner is scope.pool)


def _owned(tape: Tape, owner: Stream | Pool | None) -> Sequence[Buffer] | None:
    """Return the live buffers on a tape that were made under `owner`, or None for all."""
    if owner is None or not tape.owners:
        return None if _is_of(tape.scope, owner) else ()
    live = [slot for slot, count in enumerate(map(getrefcount, tape.buffers)) if count > UNHELD]
    return tuple([tape.buffers[slot] for slot in live if _is_of(tape.owner(slot), owner)])


def release_hoards(runtime: Runtime) -> None:
    """Store the deferred values that take less memory than the inputs that only they keep alive."""
    _relieve(runtime, hoards.latest_hoarders)


def _relieve(runtime: Runtime, choose: Callable[[Runtime], list[Deferred]]) -> None:
    if _is_relieving.get():
        return
    with runtime.lock:
        work = choose(runtime)
    if work:
        try:
            _is_relieving.set(True)
            # Each reports its own error, when it is needed.
            with suppress(Exception):
                _store_deferred(runtime, work)
        finally:
            _is_relieving.set(False)


def release_dead(runtime: Runtime, nbytes: int) -> None:
    """Ahead of an allocation, let go of the memory that only recorded work keeps alive."""
    tape = tape_of(runtime.scope.get())
    with runtime.lock:
        dead = hoards.dead_bytes(tape) if tape.node is not None else 0
    if 2 * dead >= nbytes:
        flush_quietly(tape)
    if runtime.deferred:
        release_hoards(runtime)
