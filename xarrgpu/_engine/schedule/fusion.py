"""Decides which values are stored, and by which kernels, in which order.

It goes through the statements in turn. A value stays *lazy* until something needs it in memory,
and until then each kernel that uses it computes it. So before memory is overwritten, the lazy
values that read it are stored: by the same kernel if they can be, or else ahead of it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import filterfalse
from operator import attrgetter

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role, instruction, mapping
from xarrgpu._engine.schedule.bounding import Bounding
from xarrgpu._engine.schedule.dependences import SELECTS, WRITTEN
from xarrgpu._engine.schedule.graph import Cause, State, Statement, Step, Value, is_table
from xarrgpu._engine.schedule.grouping import Grouping
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.hoarding import hoarders
from xarrgpu._engine.schedule.kernels import Footprint, own_nodes, reached, views_of
from xarrgpu._engine.schedule.progress import Progress
from xarrgpu._engine.schedule.recomputing import wasteful
from xarrgpu._kernels import operations as ops

_HOARDING = "it keeps more memory alive than it takes"

_ENDINGS = {
    Role.GENERATE: "a reduction, scan or scatter stores its results",
    Role.CALL: "a library's routine or a written kernel takes arrays in memory",
    Role.CHECK: "the host checks it",
}


class Fusion:
    def __init__(
        self,
        statements: Sequence[Statement],
        new: set[int],
        state: State,
        oracle: Oracle,
        target: costs.Target,
    ) -> None:
        self._state, self._oracle, self._target = state, oracle, target
        self._progress = progress = Progress(statements, new, state, oracle)
        self._grouping = Grouping(progress, state, oracle, target)
        self._bounding = Bounding(self._grouping, progress.footprints, target)
        # By storage: the values that must reach their targets, and may not have yet.
        self._due: dict[int, list[Value]] = {}
        # The values that are left undone, as the instructions that will compute them.
        self.deferred: list[Step] = []
        for statement in statements:
            progress.position = statement.position
            self._take(statement)
        progress.position += 1
        self._finish()
        self.steps, self.regrets = progress.steps, progress.regrets

    def _take(self, statement: Statement) -> None:
        role, values = statement.instruction.role, statement.values
        if role is Role.DECLARE:
            self._progress.declared[statement.targets[0].slot] = statement
            return
        read = views_of(values) if statement.instruction.program else statement.inputs
        written = [v.target for v in values if v.target] if role is Role.MAP else statement.targets
        storages = {*map(self._oracle.storage, (*read, *written))}
        due = sorted(
            [v for each in storages for v in self._now_due(each)], key=attrgetter("position")
        )
        if due or role is not Role.MAP:
            self._release_hoards()
        self._grouping.settle(due)
        if values:
            self._bounding.bound(statement)
        if role is Role.MAP:
            self._progress.lazy += values
            for value in values:
                if value.must_store and value.target:
                    self._due.setdefault(self._oracle.storage(value.target), []).append(value)
        else:
            self._add_statement(statement)

    def _now_due(self, storage: int) -> list[Value]:
        if not (waiting := self._due.get(storage)):
            return waiting or []
        waiting[:] = [value for value in waiting if value.must_store]
        return [value for value in waiting if value.due <= self._progress.position]

    def _add_statement(self, statement: Statement) -> None:
        """Give its step to a statement that is not a map."""
        own, roots = statement.instruction, statement.values
        # The layouts of those do not say which elements it writes.
        pairs = zip(statement.targets, own.defines, strict=True)
        overwritten = [view._replace(use=ops.TABLE) for view, is_new in pairs if not is_new]
        # From here its operands are wanted through the roots, which other stores must heed.
        self._progress.position += 1
        for root in roots:
            root.last_use = self._progress.position
        self._progress.lazy += [root for root in roots if not is_table(root)]
        while self._grouping.make_way(roots, overwritten):
            pass
        for root in roots:
            root.last_use = -1
        inputs, scalars, positions = statement.inputs, statement.scalars, [statement.position]
        if own.program is not None:
            footprint = Footprint(roots, self._oracle)
            (program, scalars), inputs = footprint.program(), footprint.inputs
            own = instruction(own.role, program, own.dtypes, own.defines, own.capacity)
            positions = self._progress.computed(footprint)
            self._progress.regret(wasteful(footprint, self._oracle, self._target))
        reason = _ENDINGS[own.role]
        step = Step(own, inputs, statement.targets, scalars, statement.added, positions, reason)
        self._progress.add(step, statement.position)

    def _hoarders(self) -> list[Value]:
        return hoarders(self._progress, self._oracle)

    def _release_hoards(self) -> None:
        """Once one is stored, those that are computed from it may keep nothing more."""
        while hoarding := [each for each in self._hoarders() if not each.is_stored]:
            self._grouping.store_first(hoarding, _HOARDING)

    def _finish(self) -> None:
        while True:
            held = {v: reached([v]) for v in self._progress.wanted() if not v.must_store}
            parts = sum(map(len, held.values()))
            for value, values in held.items():
                value.must_store = self._reason_not_to_defer(value, values, parts)
            if due := [value for value in self._progress.lazy if value.must_store]:
                self._grouping.settle(due)
            elif any(self._grouping.relieve([value], ()) for value in [*self._progress.lazy]):
                continue
            elif hoarding := [*filterfalse(self._is_being_read, self._hoarders())]:
                for value in hoarding:
                    value.must_store = _HOARDING
            else:
                break
        for slot in [*self._progress.declared]:
            self._progress.declare(slot)
        self.deferred = list(map(self._deferred, self._progress.lazy))

    def _is_being_read(self, value: Value) -> bool:
        """The program mostly drops what the host has read, so storing it would waste a launch."""
        cause, demanded = self._state.cause, self._state.demanded or ()
        return cause is Cause.READ and value.target is not None and value.target.slot in demanded

    def _reason_not_to_defer(
        self, value: Value, values: Collection[Value], parts: int
    ) -> str | None:
        """It is computed from `values`, and all that are held from so many `parts`."""
        assert value.target is not None
        if value.target.slot not in self._progress.unwritten:
            return WRITTEN
        if any(map(self._oracle.is_shared, views_of(values))):
            return "it reads memory that another library can change"
        resumed = [v for v in values if v.is_resumed and not v.is_stored]
        is_carried = any(map(self._progress.is_gone, resumed))
        nodes, is_cut = sum(map(own_nodes, values)), self._state.cause is Cause.LENGTH
        if any(each.placed is not None for each in values):
            footprint = self._progress.footprints.of([value])
            has_selects = footprint.lowering is not None and bool(footprint.lowering.selects)
            if has_selects and (is_cut or wasteful(footprint, self._oracle, self._target)):
                return SELECTS
        if costs.is_history(nodes, any(v is not value for v in resumed), parts):
            return "each value that extends it would hold a copy of it"
        return "a loop carries it on" if costs.ends_growth(nodes, is_carried, is_cut) else None

    def _deferred(self, value: Value) -> Step:
        assert value.target is not None
        footprint = self._progress.footprints.of([value])
        program, scalars = footprint.program()
        lazy = [each for each in footprint.values if not each.is_stored]
        # A value that has only grown since then still stands for what it grew from.
        grown_from = [
            each.recomputed for each in lazy if self._progress.is_gone(each) and each.is_resumed
        ]
        own = mapping(program, True, max([0 if value.is_stored else value.recomputed, *grown_from]))
        positions = sorted({each.position for each in (*lazy, value)})
        inputs = self._progress.anchored(footprint.inputs)
        return Step(own, inputs, [value.target], scalars, [], positions, "it is deferred")
