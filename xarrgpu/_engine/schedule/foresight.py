"""What a first look at the whole tape says about following a buffer's parts.

Every such choice is right either way, so most of this needs no guards.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter

from xarrgpu._engine import costs
from xarrgpu._engine.schedule.graph import Statement, Value, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.kernels import reached
from xarrgpu._kernels import operations as ops


class Foresight:
    def __init__(
        self,
        statements: Sequence[Statement],
        oracle: Oracle,
        target: costs.Target,
        wholes: Mapping[int, int],
    ) -> None:
        self._oracle, self._target, self._wholes = oracle, target, {**wholes}
        # By slot, in order: the position of each access, and its view unless it is a write.
        self._accesses: dict[int, list[tuple[int, View | None]]] = {}
        for each in statements:
            for view in each.inputs:
                if view.use is not ops.OFFSET:
                    self._accesses.setdefault(view.slot, []).append((each.position, view))
            for view, is_new in zip(each.targets, each.instruction.defines, strict=True):
                if is_new:
                    self._wholes[view.slot] = view.layout
                else:
                    self._accesses.setdefault(view.slot, []).append((each.position, None))
        self._parts, self._crowded = _parts(statements, oracle), crowded(statements, oracle)

    def follows(self, view: View) -> bool:
        return not (self._oracle.is_cautious or view.slot in self._crowded)

    def has_few_parts(self, view: View) -> bool:
        return self._parts[view.slot] <= costs.MOST_PATCHES

    def may_wait(self, values: Sequence[Value]) -> bool:
        """Tell whether the latest writes to a buffer may wait for others, to share a kernel.

        A loop over a long axis leaves any count of them on a tape, and each is another kernel.
        """
        peek, last = self._oracle.peek, values[-1]
        assert last.target is not None
        layout, whole = peek(last.layout), self._wholes.get(last.target.slot)
        alike = sum([peek(value.layout).shape == layout.shape for value in values])
        parts = peek(whole).size // max(layout.size, 1) if whole else 0
        return len(values) < costs.MAX_OUTPUTS and costs.may_wait(alike, parts)

    def is_overviewed(self, value: Value, position: int) -> bool:
        """Tell whether the views from here would plainly compute it too often, as in a loop."""
        assert value.target is not None
        if value.turns >= costs.MOST_TURNS:
            return True
        oracle, accesses = self._oracle, self._accesses[value.target.slot]
        views: dict[object, View] = {}
        for _, view in accesses[bisect_left(accesses, position, key=itemgetter(0)) :]:
            if view is None:
                break
            views[oracle.hint(view) if view.use is ops.LOAD else view] = view
        if len(views) < 2:
            return any(view.use is ops.TABLE for view in views.values()) and _is_too_patched(value)
        loads = [view for view in views.values() if view.use is ops.LOAD]
        rolls = len(views) - len(loads)
        copies = rolls + sum([min(oracle.share(view.layout, value.layout), 1) for view in loads])
        if copies <= 1:
            return False
        allowance = oracle.allowance(value.layout, self._target) + 2 * costs.free_work(self._target)
        most = costs.most_viewed_work(copies, value.dtype.itemsize, allowance)
        return _work(value, most, rolls > 0) > most


def crowded(statements: Sequence[Statement], oracle: Oracle) -> set[int]:
    """Return the slots that have so many single elements or parts that following them is slow."""
    loads = [v for each in statements for v in (*each.inputs, *each.targets) if v.use is ops.LOAD]
    singles = {oracle.hint(view): view.slot for view in loads if not oracle.peek(view.layout).shape}
    found = {
        slot for slot, count in Counter(singles.values()).items() if count > costs.MOST_ELEMENTS
    }
    parts = _parts(statements, oracle)
    return found | {slot for slot, count in parts.items() if count > costs.MOST_PARTS}


def _parts(statements: Sequence[Statement], oracle: Oracle) -> Counter[int]:
    """Count the distinct views of each slot that are written, but for that which defines it."""
    pairs = [zip(each.targets, each.instruction.defines, strict=True) for each in statements]
    parts = {oracle.hint(v): v.slot for own in pairs for v, is_new in own if not is_new}
    return Counter(parts.values())


def _is_too_patched(value: Value) -> bool:
    """A gather computes all the patches, and the next write to its table would double them."""
    most = costs.MOST_GATHERED_WORK
    return _work(value, most, True) > most and any(v.placed is not None for v in reached([value]))


def _work(root: Value, most: float, is_rolled: bool) -> float:
    """Estimate a value's work, but stop once that is more than `most`."""
    # A value is computed again for each view on the way to it.
    ahead: list[tuple[Value, View | None]] = [(root, None)]
    seen, total = {*ahead}, 0
    while ahead and total <= most:
        value, way = ahead.pop()
        if value.placed is not None:
            total += costs.patch_work(value.bottom.is_blank)
        total += costs.own_work(value.program, is_rolled)
        for k, operand in enumerate(value.operands):
            if isinstance(operand, View) or operand.must_store:
                total += costs.work_of(ops.LOAD)
            elif (visit := (operand, value.views.get(k, way))) not in seen:
                seen.add(visit)
                ahead.append(visit)
    return total
