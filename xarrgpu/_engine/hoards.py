"""Finds the work that keeps memory alive which the program has let go of."""

from __future__ import annotations

from collections import Counter
from sys import getrefcount
from typing import Any
from weakref import ref

from xarrgpu._engine import costs
from xarrgpu._engine.deferred import Deferred, waiting
from xarrgpu._engine.instructions import Instruction
from xarrgpu._engine.tape import Tape
from xarrgpu._runtime.runtime import Runtime

# What the interpreter counts for a member of a list that nobody else holds.
UNHELD = next(map(getrefcount, [object()]))
# So many deferred values are looked at when memory is short.
_LATEST = 128


def latest_hoarders(runtime: Runtime) -> list[Deferred]:
    work = waiting(runtime.deferred[-_LATEST:])
    return work and _hoarders(work)


def sweep(runtime: Runtime) -> list[Deferred]:
    work = waiting(runtime.deferred)
    oldest = [each for each in work[: -costs.MOST_DEFERRED] if not each.has_failed]
    chosen = [*oldest, *_hoarders(work[-costs.MOST_DEFERRED :])]
    runtime.deferred, runtime.swept = [*map(ref, work)], len(work) - len(chosen)
    return chosen


def _hoarders(work: list[Deferred]) -> list[Deferred]:
    work = [each for each in work if isinstance(each.code, Instruction) and not each.has_failed]
    if not (orphans := _orphans(work)):
        return []
    readers = Counter(number for each in work for number in {*map(id, each.inputs)})
    hoarders = []
    for each in work:
        kept = {n: orphans[n] / readers[n] for n in map(id, each.inputs) if n in orphans}
        own: Any = each.code
        if costs.hoards(
            sum(kept.values()), each.parameters[2 * own.reads].size * own.dtypes[0].itemsize or 1
        ):
            hoarders.append(each)
    return hoarders


def _orphans(work: list[Deferred]) -> dict[int, int]:
    """Return the size of each input that nothing else holds, by its identity."""
    inputs = [buffer for each in work for buffer in each.inputs]
    # Each place in `work` has a twin in this list.
    others = dict(zip(map(id, inputs), map(getrefcount, inputs), strict=True))
    for number in map(id, inputs):
        others[number] -= 2
    return {
        id(buffer): buffer.allocation.block.size
        for buffer in inputs
        if others[id(buffer)] < UNHELD and buffer.allocation and buffer.allocation.pool
    }


def dead_bytes(tape: Tape) -> int:
    pairs = zip([*map(getrefcount, tape.buffers)], tape.buffers, strict=False)
    return sum([b.allocation.block.size for count, b in pairs if count <= UNHELD and b.allocation])
