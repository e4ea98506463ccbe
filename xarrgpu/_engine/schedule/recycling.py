"""Lets the versions of a buffer take turns in two blocks: its old memory, and its new.

A replay holds both for its whole run. If the last version comes to lie in the old memory, the
buffer does not move at all.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role, instruction
from xarrgpu._engine.schedule.graph import Step, View
from xarrgpu._engine.schedule.guards import Oracle


def recycle(
    steps: Sequence[Step],
    versions: Mapping[int, Sequence[int]],
    kept: Collection[int],
    oracle: Oracle,
) -> dict[int, int]:
    """`versions` has those of each buffer that has memory, from the first to its own slot.

    Return the buffers that still move, each with the slot that takes over its memory.
    """
    lifetimes, moved, hosts = _Lifetimes(steps, kept, oracle), dict[int, int](), dict[int, int]()
    for slot, (old, *later) in versions.items():
        # A deferred value may read an earlier version, which then stays where it is.
        later = [n for n in later if n in lifetimes.starts and (n == slot or n not in kept)]
        in_old, in_new = [old], [slot]
        for each in later:
            if lifetimes.may_follow(in_old[-1], each):
                in_old.append(each)
        if in_old[-1] == slot:
            lifetimes.join(in_old)
            hosts |= dict.fromkeys(in_old, slot)
            continue
        for each in reversed(later) if slot in later else ():
            if each not in in_old and lifetimes.may_follow(each, in_new[0]):
                in_new.insert(0, each)
        moved[slot] = old
        for host, tenants in (old, in_old), (slot, in_new):
            lifetimes.join(tenants)
            hosts |= dict.fromkeys(tenants, host)
    for step in steps if hosts else ():
        step.inputs, step.outputs = _hosted(step.inputs, hosts), _hosted(step.outputs, hosts)
    return moved


def _hosted(views: list[View], hosts: Mapping[int, int]) -> list[View]:
    return [v._replace(slot=hosts[v.slot]) if v.slot in hosts else v for v in views]


class _Lifetimes:
    def __init__(self, steps: Sequence[Step], kept: Collection[int], oracle: Oracle) -> None:
        self._steps, self._oracle = steps, oracle
        # By slot: the numbers of the step and of the output that define it, and of its last step.
        self.starts: dict[int, tuple[int, int]] = {}
        self._ends: dict[int, float] = {}
        for number, step in enumerate(steps):
            for k, view in enumerate(step.outputs):
                if step.instruction.defines[k]:
                    self.starts[view.slot] = number, k
            self._ends |= {view.slot: number for view in (*step.inputs, *step.outputs)}
        self._ends |= dict.fromkeys(kept, math.inf)

    def may_follow(self, earlier: int, later: int) -> bool:
        """Heavy memory does not idle while other arrays get theirs."""
        (number, k), end = self.starts[later], self._ends.get(earlier, -1)
        step = self._steps[number]
        if end >= number or step.instruction.role is not Role.MAP:
            return False
        elements = self._oracle.elements(step.outputs[k].layout)
        is_heavy = costs.is_heavy(elements * step.instruction.dtypes[k].itemsize)
        between = self._steps[int(end) + 1 : number]
        return not (is_heavy and any(each.instruction.defined for each in between))

    def join(self, tenants: Sequence[int]) -> None:
        """All but the first are written to memory that exists."""
        for slot in tenants[1:]:
            number, k = self.starts[slot]
            step = self._steps[number]
            own = step.instruction
            defines = tuple([is_new and n != k for n, is_new in enumerate(own.defines)])
            step.instruction = instruction(Role.MAP, own.program, own.dtypes, defines)
