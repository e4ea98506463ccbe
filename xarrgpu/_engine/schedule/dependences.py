"""A load takes the value of an earlier store that covers it.

A store to a part of such a value *patches* it. Any other access needs in memory the earlier stores
that it may overlap.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from xarrgpu._dtypes import INT32, DType
from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role, mapping
from xarrgpu._engine.schedule import index_maps as maps
from xarrgpu._engine.schedule.foresight import Foresight
from xarrgpu._engine.schedule.graph import (
    NO_SLOT,
    ZERO,
    Cause,
    State,
    Statement,
    Value,
    View,
    copying,
    patching,
    values_of,
)
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.kernels import reached_aligned
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import LEAVES, Builder, Program

WRITTEN = "it is written to an array"
OVERWORKED = "its views would compute it too often"
READ_ELSEWHERE = "it is read through another view", "it is read by indices"
SELECTS = "a later kernel would compute all its parts at each position"
_NEEDED = "a scatter, a library's routine or a written kernel needs its memory"


def connect(
    statements: Sequence[Statement],
    state: State,
    oracle: Oracle,
    target: costs.Target,
    unpatched: Collection[int] = (),
    wholes: Mapping[int, int] = {},
) -> list[Statement]:
    """Return the statements with their values and patches. Mark what must be stored or is held.

    The writes at the positions `unpatched` make no patches. `wholes` has the place of the layout of
    some buffers that the program had before, of which the tape may define a new version.
    """
    connection = _Connection(statements, oracle, target, wholes, unpatched, state.cause)
    for values in connection.latest.values():
        for value in values:
            _settle_last(value, state, oracle, wholes)
    # A discard that no write has patched does nothing.
    return [each for each in connection.statements if not _is_discard(each)]


class _Connection:
    def __init__(
        self,
        statements: Sequence[Statement],
        oracle: Oracle,
        target: costs.Target,
        wholes: Mapping[int, int],
        unpatched: Collection[int],
        cause: Cause,
    ) -> None:
        self._oracle, self._unpatched, self._position = oracle, unpatched, 0
        self._foresight, self._viewed = Foresight(statements, oracle, target, wholes), set[Value]()
        self._cause, self._target = cause, target
        self.statements: list[Statement] = []
        # By storage: the values that were written last, which do not overlap.
        self.latest: dict[int, list[Value]] = {}
        # By slot: the place among the statements of a declaration that nothing has touched since.
        self._untouched: dict[int, int] = {}
        # The slots of single totals, and the values that are computed from those.
        self._totals, self._from_totals = set[int](), set[Value]()
        for statement in statements:
            self._position = statement.position
            self._take(statement)

    def _take(self, statement: Statement) -> None:
        instruction = statement.instruction
        self.statements.append(statement)
        if _is_discard(statement):
            self._untouched[statement.targets[0].slot] = len(self.statements) - 1
            return
        if instruction.program is None:
            for view in statement.inputs:
                self._require(view, _NEEDED)
        else:
            viewable = self._viewable(statement, instruction.program)
            read = [self._read(view, k in viewable) for k, view in enumerate(statement.inputs)]
            statement.values = values_of(statement, read)
            for value in statement.values:
                value.rank = len(self.statements)
                operands = [each for each in value.operands if isinstance(each, Value)]
                # A procedure must see each of its operands once, and no others.
                value.is_fixed = value.program.has_calls or any(o.is_fixed for o in operands)
                if self._totals and any(map(self._has_total, value.operands)):
                    self._from_totals.add(value)
                lazy = [each for each in value.aligned_operands() if not each.must_store]
                value.is_patched = any(each.is_patched for each in lazy)
                value.turns = max([each.turns + bool(each.viewers) for each in lazy], default=0)
        if instruction.role is Role.MAP:
            for value in statement.values:
                self._write(value, statement.values)
        else:
            for view in statement.targets:
                self._require(view, _NEEDED)
                is_reduced = instruction.role is Role.GENERATE and all(instruction.defines)
                if is_reduced and not self._oracle.rank(view.layout):
                    self._totals.add(view.slot)
        if instruction.role is Role.DECLARE:
            self._untouched[statement.targets[0].slot] = len(self.statements) - 1

    def _viewable(self, statement: Statement, program: Program) -> Collection[int]:
        """Return the inputs that may view values. The host reads a single element where it lies."""
        is_copy = self._cause is Cause.READ and program == copying(program.output_dtypes[0])
        if is_copy and not self._oracle.peek(statement.inputs[0].layout).shape:
            return ()
        return _viewable_inputs(program)

    def _has_total(self, operand: Value | View) -> bool:
        return (
            operand.slot in self._totals if type(operand) is View else operand in self._from_totals
        )

    def _require(self, view: View, reason: str, spared: Sequence[Value] = ()) -> None:
        """Have the latest values of a storage stored ahead of this statement."""
        self._untouched.pop(view.slot, None)
        storage = self._oracle.storage(view)
        for value in self.latest.pop(storage, ()):
            if value not in spared:
                value.must_store, value.due = reason, self._position
        if spared:
            self.latest[storage] = [*spared]

    def _apart(self, view: View, values: Sequence[Value]) -> list[Value]:
        if not (values and self._foresight.follows(view) and self._foresight.may_wait(values)):
            return []
        # What a total goes into does not wait for company: the reduction's own kernel stores it.
        waiting = [v for v in values if not (v.defines or v in self._from_totals)]
        return [v for v in waiting if self._oracle.are_apart(view, _target(v))]

    def _read(self, view: View, is_viewable: bool) -> tuple[Value | View, View | None]:
        """Return an operand, and the view through which it is read if it is a value."""
        oracle = self._oracle
        if view.use is ops.OFFSET:
            return view._replace(slot=NO_SLOT, offset=ZERO), None
        earlier = self.latest.get(oracle.storage(view), ())
        for value in earlier:
            if oracle.are_same(view, _target(value)):
                return value, None
        spared = self._apart(view, earlier)
        reason = READ_ELSEWHERE[view.use is not ops.LOAD]
        for value in earlier if is_viewable else ():
            if value not in spared and self._can_view(view, value):
                if value in self._viewed or not self._foresight.is_overviewed(
                    value, self._position
                ):
                    self._viewed.add(value)
                    return value, view
                reason = OVERWORKED
        self._require(view, reason, spared)
        return view, None

    def _can_move(self, view: View, value: Value) -> bool:
        """A value that comes back to be viewed is a loop's constant, and so is better stored."""
        target = _target(value)
        is_alike = view.slot == target.slot and view.dtype == target.dtype
        return (
            is_alike and self._foresight.follows(view) and not (value.is_fixed or value.recomputed)
        )

    def _can_view(self, view: View, value: Value) -> bool:
        oracle, target = self._oracle, _target(value)
        if not self._can_move(view, value):
            return False
        if view.use is ops.TABLE:
            return value.defines and oracle.lies_in_dense(view, target)
        return oracle.located(view, target) is not None or oracle.lies_in_dense(view, target)

    def _write(self, value: Value, siblings: Sequence[Value]) -> None:
        oracle, target = self._oracle, _target(value)
        storage = oracle.storage(target)
        # A statement's patches follow it, so all its writes to a buffer make one or none does.
        peers = [each for each in siblings if oracle.storage(_target(each)) == storage]
        if peers[0].is_covered:
            own = self.latest[storage]
            k = next(
                k for k, each in enumerate(own) if each.placed and each.position == self._position
            )
            own[k] = self._patch(own[k], value)
            return
        may_patch = (
            value is peers[0]
            and self._position not in self._unpatched
            and self._foresight.has_few_parts(target)
            and not (oracle.is_shared(target) or any(each.is_fixed for each in peers))
        )
        if (place := self._untouched.pop(target.slot, None)) is not None and may_patch:
            self._fill_in(place, peers)
        earlier = self.latest.get(storage, [])
        for k, other in enumerate(earlier):
            if other not in siblings and oracle.are_same(_target(other), target):
                value.defines, earlier[k] = other.defines, value
                return
        spared = [each for each in earlier if each in siblings]
        spared += self._apart(target, [each for each in earlier if each not in siblings])
        met = [each for each in earlier if each not in spared]
        if may_patch and len(met) == 1 and self._can_patch(met[0], peers):
            earlier[earlier.index(met[0])] = self._patch(met[0], value)
        else:
            self._require(target, "a later write covers another part of it", spared)
            self.latest.setdefault(storage, []).append(value)

    def _fill_in(self, place: int, parts: Sequence[Value]) -> None:
        """Turn a declaration into a value, so that the first write can patch that."""
        declaration = self.statements[place]
        (whole,), position = declaration.targets, declaration.position
        assert whole.dtype is not None
        program = _zero(whole.dtype)
        (is_new,) = declaration.instruction.defines
        blank = Value(position, program, [], [], whole.layout, whole, is_new, is_blank=True)
        if self._can_patch(blank, parts):
            own = mapping(program, is_new)
            self.statements[place] = Statement(position, own, [], [whole], [], [], [blank])
            self._write(blank, [blank])

    def _can_patch(self, base: Value, parts: Sequence[Value]) -> bool:
        """Tell whether each part is a box or a lattice in the base."""
        oracle = self._oracle
        for part in map(_target, parts):
            index = oracle.located(part, _target(base)) if self._can_move(part, base) else None
            if index is None:
                return False
            if not oracle.ask(bool, oracle.derive(maps.inverted, index)):
                # Parts that fill the gaps of a new array share a kernel as they are.
                may_have_gaps = not base.bottom.is_blank and self._may_index(base)
                if not (may_have_gaps and oracle.ask(maps.lattice, index)):
                    return False
        return True

    def _may_index(self, value: Value) -> bool:
        allowance = self._oracle.allowance(value.layout, self._target)
        return costs.may_compute_indices(allowance, self._target)

    def _through(self, base: Value, part: Value, placed: int) -> View | None:
        """Return the one view through which a part reads its base, unless that would spare none."""
        oracle, values = self._oracle, reached_aligned([part]) if base.viewers else ()
        views = [view for v in values for k, view in v.views.items() if v.operands[k] is base]
        if len(views) != 1 or views[0].use is not ops.LOAD or not self._may_index(base):
            return None
        if (read := oracle.located(views[0], _target(base))) is None:
            return None
        again = oracle.derive(maps.composed, oracle.derive(maps.inverted, placed), read)
        return None if oracle.ask(maps.is_identity, again) else views[0]

    def _patch(self, base: Value, part: Value) -> Value:
        target, program = _target(base), patching(base.dtype)
        patch = Value(self._position, program, [base, part], [], base.layout, target, base.defines)
        patch.placed, patch.is_patched = self._oracle.located(_target(part), target), True
        assert patch.placed is not None
        patch.through = self._through(base, part, patch.placed)
        base.is_covered = part.is_covered = True
        patch.rank = len(self.statements) + 1
        own = mapping(program, False)
        self.statements.append(Statement(self._position, own, [], [target], [], [], [patch]))
        return patch


def _is_discard(statement: Statement) -> bool:
    return statement.instruction.role is Role.DECLARE and not statement.instruction.defined


def _target(value: Value) -> View:
    assert value.target is not None
    return value.target


@lru_cache(64)
def _zero(dtype: DType) -> Program:
    builder = Builder()
    return builder.finish(builder.cast(builder.add(ops.CONSTANT, INT32, 0), dtype))


@lru_cache(4096)
def _viewable_inputs(program: Program) -> frozenset[int]:
    """Return those that are loaded, or only gathered from at offsets that depend on no array."""
    tables = {
        n: node.args[0] for n, node in enumerate(program.nodes) if node.operation is ops.TABLE
    }
    loaded, others = set[int](), {*program.outputs}
    for number, (operation, _, args) in enumerate(program.nodes if tables else ()):
        if operation not in LEAVES and (operation is not ops.GATHER or args[1] in loaded):
            others.update(args)
        if operation in (ops.LOAD, ops.TABLE) or (
            operation not in LEAVES and not loaded.isdisjoint(args)
        ):
            loaded.add(number)
    loads = [k for k, use in enumerate(program.input_uses) if use is ops.LOAD]
    return frozenset(loads + [slot for number, slot in tables.items() if number not in others])


def _settle_last(value: Value, state: State, oracle: Oracle, existing: Collection[int]) -> None:
    slot = _target(value).slot
    if not (state.live[slot] or oracle.is_shared(_target(value))):
        return
    if not value.defines or slot in existing:
        value.must_store = WRITTEN
    elif value.is_patched and state.cause is Cause.LENGTH:
        value.must_store = SELECTS
    elif state.demanded is not None and slot not in state.demanded:
        value.is_held = True
    elif state.cause is Cause.READ and isinstance(value.copied, View):
        # The host can read the original.
        value.is_held = True
    else:
        value.must_store = state.cause.value
