"""How far fusion has got: the steps so far, the lazy values, and the state of each buffer."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xarrgpu._dtypes import INT32, DType
from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role, instruction
from xarrgpu._engine.schedule.foresight import crowded
from xarrgpu._engine.schedule.graph import NO_SLOT, ZERO, State, Statement, Step, Value, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.index_maps import single
from xarrgpu._engine.schedule.kernels import Footprint, Footprints, reached, views_of


class Progress:
    def __init__(
        self, statements: Sequence[Statement], new: set[int], state: State, oracle: Oracle
    ) -> None:
        self._oracle, self._crowded = oracle, crowded(statements, oracle)
        self.footprints = Footprints(oracle)
        # The positions of the writes that had better not have made patches.
        self.regrets: set[int] = set()
        self.steps: list[Step] = []
        self.slots, self._live = len(state.live), state.live
        self.position = 0
        # The lazy values that may still be wanted.
        self.lazy: list[Value] = []
        # The new buffers that no step has written yet, and the declarations of some.
        self.unwritten = new
        self.declared: dict[int, Statement] = {}
        # By slot: all of a buffer that a step has defined.
        self.wholes: dict[int, View] = {}
        # By storage: the position of the last write that has a step, and what can spoil it.
        self.written: dict[int, int] = {}
        self.doubts = {slot: frozenset([slot]) for slot in state.doubted}
        # By slot: the position of the last statement that reads its memory.
        self.last_read: dict[int, int] = {}
        # By storage: the position of the last statement that writes it.
        self.last_write: dict[int, int] = {}
        for statement in statements:
            for view in (*statement.inputs, *statement.targets):
                self.last_read[view.slot] = statement.position
            for view in statement.targets:
                self.last_write[oracle.storage(view)] = statement.position

    def wanted(self) -> list[Value]:
        now = self.position
        self.lazy = [v for v in self.lazy if v.must_store or v.is_held or v.last_use >= now]
        return self.lazy

    def reads(
        self,
        values: Collection[Value],
        targets: Sequence[View],
        is_scattered: bool = False,
        cut: Collection[Value] = (),
    ) -> bool:
        """Tell whether a kernel could not compute `values` while it writes `targets`."""
        storage, storages = self._oracle.storage, {*map(self._oracle.storage, targets)}
        found = reached(values, cut) if targets else {}
        views = [view for view in views_of(found) if storage(view) in storages]
        if views and any(value.moves for value in found):
            # A gather that is computed at other positions no longer follows the scatter's way.
            if is_scattered and not storages.isdisjoint(map(storage, _moved_views(found, cut))):
                return True
            inputs = self.footprints.of(values).inputs
            views = [view for view in inputs if storage(view) in storages]
        return any(self._oracle.conflict(v, t, is_scattered) for t in targets for v in views)

    def readers(self, targets: Sequence[View], group: Collection[Value]) -> list[Value]:
        """Return the wanted values that need what is in `targets`, other than through `group`."""
        if not (targets := [target for target in targets if target.slot not in self.unwritten]):
            return []
        return [v for v in self.wanted() if v not in group and self.is_reader(v, targets, group)]

    def is_reader(self, value: Value, targets: Sequence[View], cut: Collection[Value]) -> bool:
        storage, storages = self._oracle.storage, {*map(self._oracle.storage, targets)}
        views = [view for view in views_of(reached([value], cut)) if storage(view) in storages]
        return not all(self.are_apart(view, target) for view in views for target in targets)

    def are_apart(self, view: View, other: View) -> bool:
        if view.slot in self._crowded and view.slot == other.slot:
            return False
        return self._oracle.are_apart(view, other)

    def home(self, value: Value) -> View | None:
        """Return its target, unless a later write is there or nothing gives that memory."""
        target = value.target
        if target is None or value.is_covered:
            return None
        # Ahead of one that must be stored, only other parts of its buffer are written.
        written = self.written.get(self._oracle.storage(target), -1)
        if written > value.position and not value.must_store:
            return None
        has_memory = target.slot not in self.unwritten or target.slot in self.declared
        return target if value.defines or has_memory else None

    def doubts_of(self, views: Sequence[View]) -> frozenset[int]:
        found = [self.doubts.get(self._oracle.storage(view), frozenset()) for view in views]
        return frozenset().union(*found)

    def is_dying(self, slot: int) -> bool:
        """Tell whether only lazy values keep a buffer's memory."""
        return self.last_read[slot] < self.position and not (
            slot < len(self._live) and self._live[slot]
        )

    def is_gone(self, value: Value) -> bool:
        """Tell whether a value lives on only inside others, as a loop's former state does."""
        return not (value.is_held or value.must_store or value.last_use >= self.position)

    def computed(self, footprint: Footprint) -> list[int]:
        """Count a kernel's work on each value, and return their statements."""
        lazy = [value for value in footprint.values if not value.is_stored]
        for value in lazy:
            value.recomputed = min(value.recomputed + 1, costs.MOST_RECOMPUTED)
        return sorted({value.position for value in (*lazy, *footprint.roots)})

    def arrive(self, value: Value) -> None:
        """Note that a value has been stored at its target, where its views can now load it."""
        assert value.target is not None
        storage = self._oracle.storage(value.target)
        self.written[storage] = max(value.position, self.written.get(storage, -1))
        value.must_store, value.is_held = None, False
        self.lazy = [each for each in self.lazy if each is not value]
        for viewer in filter(None, [each() for each in value.viewers]):
            for k in [k for k in viewer.views if viewer.operands[k] is value]:
                viewer.operands[k] = viewer.views.pop(k)

    def regret(self, patches: Sequence[Value]) -> None:
        self.regrets.update([patch.position for patch in patches])

    def temporary(self, value: Value) -> View:
        return self._spare(value.layout, value.dtype, value.last_use)

    def _spare(self, layout: int, dtype: DType, last_read: int) -> View:
        self.unwritten.add(slot := self.slots)
        self.slots += 1
        self.last_read[slot] = last_read
        return View(slot, layout, ZERO, dtype, is_packed=True)

    def anchored(self, inputs: list[View]) -> list[View]:
        """Give a buffer to the inputs that read none, since a launch takes one for each."""
        if all(view.slot != NO_SLOT for view in inputs):
            return inputs
        # The oldest is the least likely to be a result of the chain that this step could join.
        slot = min([view.slot for view in inputs if view.slot != NO_SLOT], default=NO_SLOT)
        if slot == NO_SLOT:
            spare = self._spare(self._oracle.derive(single), INT32, -1)
            self.reserve(spare, [])
            slot = spare.slot
        return [view._replace(slot=slot) if view.slot == NO_SLOT else view for view in inputs]

    def reserve(self, whole: View, positions: list[int]) -> None:
        """Give memory to a new buffer."""
        own = instruction(Role.DECLARE, 0, (whole.dtype,), (True,))
        self.add(Step(own, [], [whole], [], [], positions, "it is new"), -1)

    def add(self, step: Step, position: int) -> None:
        step.inputs = self.anchored(step.inputs)
        for view in (*step.inputs, *step.outputs):
            self.declare(view.slot)
        doubts = self.doubts_of(step.inputs)
        if step.instruction.role is Role.CHECK:
            doubts |= {step.outputs[0].slot}
        for view in step.outputs:
            storage = self._oracle.storage(view)
            if view.slot in self.unwritten:
                self.unwritten.remove(view.slot)
                self.wholes[view.slot] = view
            self.written[storage] = max(position, self.written.get(storage, -1))
            if doubts:
                self.doubts[storage] = doubts | self.doubts_of([view])
        self.steps.append(step)

    def declare(self, slot: int) -> None:
        """Its memory is taken as late as possible."""
        if (statement := self.declared.pop(slot, None)) is not None:
            self.reserve(statement.targets[0], [statement.position])


def _moved_views(values: Collection[Value], cut: Collection[Value]) -> list[View]:
    """Return the memory that they read through views of values, or through patches."""
    sources = [
        operand
        for value in values
        if value.moves
        for k, operand in enumerate(value.operands)
        if type(operand) is Value and (k in value.views or value.placed is not None)
    ]
    return views_of(reached([each for each in sources if each not in cut], cut))
