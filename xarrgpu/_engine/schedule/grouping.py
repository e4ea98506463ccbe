"""Stores lazy values: finds those that share a kernel, and those that must precede it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role, instruction
from xarrgpu._engine.schedule.graph import Cause, State, Step, Value, View, copying, is_table
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.kernels import Footprint, own_nodes, reached, views_of
from xarrgpu._engine.schedule.progress import Progress

_OVERWRITTEN = "what it reads is overwritten"
_IN_ITS_OWN_WAY = "it reads elements that other positions overwrite"

# The members of a kernel, each with where it goes. None is a temporary.
_Group = dict[Value, View | None]


class Grouping:
    def __init__(
        self, progress: Progress, state: State, oracle: Oracle, target: costs.Target
    ) -> None:
        self._progress, self._state, self._oracle, self._target = progress, state, oracle, target
        # Those that must be stored ahead of the generator or call that is being added.
        self._evicted: list[Value] = []

    def settle(self, values: Sequence[Value]) -> None:
        for value in values:
            while value.must_store:
                self.store(value, value.must_store)

    def make_way(self, roots: Sequence[Value], overwritten: Sequence[View]) -> bool:
        """Store one value that must precede a generator or a call, if there is any."""
        readers = self._progress.readers(overwritten, roots)
        # One that reads the target only through another need not be stored.
        cut = {*roots, *readers}
        self._evicted = [
            each for each in readers if self._progress.is_reader(each, overwritten, cut)
        ]
        try:
            return self._store_one(roots, overwritten, readers)
        finally:
            self._evicted = []

    def _store_one(
        self, roots: Sequence[Value], overwritten: Sequence[View], readers: Sequence[Value]
    ) -> bool:
        for root in roots:
            if not is_table(root) and self._progress.reads(
                [root], overwritten, True, self._evicted
            ):
                self._store_apart(root, ())
                return True
        inner = self._inner(roots, ())
        first = _required(inner) or self._worth_storing(inner, roots, can_join=False)
        if first or readers:
            self.store(*first or (readers[0], _OVERWRITTEN))
        return bool(first or readers)

    def store(self, first: Value, reason: str, waiting: Collection[Value] = ()) -> None:
        """Add a kernel that stores a value, after those that must precede it.

        The values in `waiting` cannot be stored until this one has been.
        """
        operands = first.operands
        while first.operands is operands:
            home = self._progress.home(first)
            if home is not None and self._progress.reads([first], [home]):
                self._store_apart(first, waiting)
            else:
                self._try_group({first: home}, reason, waiting)

    def _store_apart(self, value: Value, waiting: Collection[Value]) -> None:
        """Store a value that is in its own way, or the operand that holds all it reads."""
        lazy = [o for o in value.operands if isinstance(o, Value) and not o.is_stored]
        wanted = self._progress.wanted()
        for operand in lazy:
            if operand in wanted and operand not in waiting and operand.defines:
                self.store(operand, _IN_ITS_OWN_WAY, waiting)
                return
        self._try_group({value: None}, _IN_ITS_OWN_WAY, waiting)

    def _try_group(self, group: _Group, reason: str, waiting: Collection[Value]) -> None:
        """Add the kernel of a group that starts with one value, or one that must precede it."""
        first = next(iter(group))
        while True:
            heirs = self._heirs(group)
            inner = self._inner(group, {*waiting, *heirs})
            extra = _required(inner)
            readers = [] if extra else self._progress.readers(_homes(group), {*group, *heirs})
            if any(reader in waiting for reader in readers):
                # It goes home from a temporary, once nothing is in its way.
                group = {first: None}
                break
            if readers:
                if not self._join(group, readers[-1], waiting):
                    self.store(readers[-1], _OVERWRITTEN, {*waiting, first})
                    return
            elif extra or not self._join_companion(group, waiting):
                extra = extra or self._worth_storing(inner, {*group, *waiting, *heirs}, True)
                if not extra:
                    break
                if not self._join(group, extra[0], waiting):
                    # The operand of a member that has joined may in turn use the first.
                    self.store(*extra, {*waiting, first} if len(group) > 1 else waiting)
                    return
        self._add_group(group, reason)

    def _heirs(self, group: _Group) -> dict[Value, Value]:
        """Return the values that members merely copy, which can then be read from the copy."""
        return {
            source: member
            for member, home in group.items()
            if isinstance(source := member.copied, Value)
            and not (source.is_stored or source.must_store or source in group)
            and not self._oracle.is_smaller(source.layout, member.layout)
            and self._oracle.rank(source.layout) == self._oracle.rank(member.layout)
            and not self._would_be_evicted(source, member, home)
        }

    def _would_be_evicted(self, source: Value, member: Value, home: View | None) -> bool:
        """Tell whether a later write to the copy's array would store a value that needs none."""
        storage_of = self._oracle.storage
        if home is None or self._progress.last_write[storage_of(home)] <= member.position:
            return False
        return storage_of(home) not in map(storage_of, views_of(reached([source])))

    def _inner(self, roots: Collection[Value], spared: Collection[Value]) -> list[Value]:
        """Return the values that the roots compute in passing, in the program's order."""
        inner = [v for v in reached(roots) if not (v.is_stored or v in roots or v in spared)]
        return sorted(inner, key=lambda value: value.position)

    def _worth_storing(
        self, inner: Sequence[Value], cut: Collection[Value], can_join: bool
    ) -> tuple[Value, str] | None:
        """Return one of them that is wanted other than through `cut`, and is better stored."""
        if not inner or self._state.is_frugal:
            return None
        others = [value for value in self._progress.wanted() if value not in cut]
        in_use = [v for v in others if v.must_store or v.last_use >= self._progress.position]
        used, held = reached(in_use, cut), reached(others, cut)
        for value in reversed(inner):
            # While a call is under way, its caller holds temporaries that it is about to drop.
            is_kept = value in held and (self._state.cause is not Cause.CALL or value.recomputed)
            if value in used or is_kept:
                candidate = self._candidate(value, value in used, can_join)
                if reason := costs.reason_to_store(candidate, self._target):
                    return value, reason
        return None

    def _candidate(self, value: Value, is_used_again: bool, can_join: bool) -> costs.Candidate:
        oracle, footprint, home = (
            self._oracle,
            Footprint([value], self._oracle),
            self._progress.home(value),
        )
        whole = [v for v in footprint.inputs if not oracle.is_smaller(v.layout, value.layout)]
        earlier = [each for each in footprint.values[:-1] if not each.is_stored]
        return costs.Candidate(
            oracle.elements(value.layout),
            value.dtype.itemsize,
            footprint.nodes,
            footprint.cost,
            sum([view.dtype.itemsize for view in whole if view.dtype]),
            value.recomputed,
            any(
                each.recomputed and own_nodes(each) and self._progress.is_gone(each)
                for each in earlier
            ),
            home is not None and home.slot not in self._progress.unwritten,
            is_used_again,
            can_join,
        )

    def _join(self, group: _Group, value: Value, waiting: Collection[Value]) -> bool:
        """Add a value to a group, if one kernel can store them all."""
        oracle, first, home = self._oracle, next(iter(group)), self._progress.home(value)
        members, homes = [*group, value], [*filter(None, (*group.values(), home))]
        if len(members) > costs.MAX_OUTPUTS or value in waiting:
            return False
        storage = self._progress.storage(value)
        if home is not None and any(
            each.position != value.position and self._progress.storage(each) == storage
            for each in group
        ):
            return False
        if not oracle.are_alike(first.layout, value.layout) or self._progress.reads(members, homes):
            return False
        if self._progress.doubts and (
            self._progress.doubts_of(views_of(reached([first])))
            != self._progress.doubts_of(views_of(reached([value])))
        ):
            return False
        footprint = Footprint(members, oracle)
        sizes = footprint.nodes, len(footprint.inputs), len(members), footprint.scalar_bytes
        if not self._target.holds(*sizes, oracle.rank(first.layout)) or (
            home and any(each in waiting for each in self._progress.readers([home], members))
        ):
            return False
        group[value] = home
        return True

    def _join_companion(self, group: _Group, waiting: Collection[Value]) -> bool:
        """Add a value that must be stored anyway, and that shares an input or a statement."""
        if len(group) >= costs.MAX_OUTPUTS:
            return False
        others = [
            value
            for value in self._progress.wanted()
            if (value.must_store or (value in self._evicted and not value.is_stored))
            and value not in group
        ]
        if not others:
            return False
        values = reached(group)
        slots = {view.slot for view in views_of(values)}
        positions = {value.position for value in values if not value.is_stored}
        for value in others:
            own = reached([value])
            if slots.isdisjoint(view.slot for view in views_of(own)) and positions.isdisjoint(
                each.position for each in own
            ):
                continue
            trial = {**group}
            if self._join(trial, value, waiting) and self._takes_its_readers(trial, waiting):
                group.update(trial)
                return True
        return False

    def _takes_its_readers(self, group: _Group, waiting: Collection[Value]) -> bool:
        """Add the readers of a group's targets, unless one need not be stored or does not fit."""
        while readers := self._progress.readers(_homes(group), {*group, *self._heirs(group)}):
            if not (readers[-1].must_store and self._join(group, readers[-1], waiting)):
                return False
        return True

    def _add_group(self, group: _Group, reason: str) -> None:
        members = sorted(group, key=lambda value: value.position)
        heirs, footprint = self._heirs(group), Footprint(members, self._oracle)
        program, scalars = footprint.program()
        outputs = [group[member] or self._progress.temporary(member) for member in members]
        defines = tuple(
            [
                v.slot in self._progress.unwritten and v.slot not in self._progress.declared
                for v in outputs
            ]
        )
        own = instruction(Role.MAP, program, program.output_dtypes, defines)
        step = Step(
            own, footprint.inputs, outputs, scalars, [], self._progress.computed(footprint), reason
        )
        self._progress.add(step, -1)
        for member, output in zip(members, outputs, strict=True):
            _redefine(member, output, self._target)
            if output is member.target:
                self._progress.written[self._oracle.storage(output)] = member.position
                member.must_store, member.is_held = None, False
                self._progress.lazy = [
                    value for value in self._progress.lazy if value is not member
                ]
        for heir, member in heirs.items():
            _redefine(heir, outputs[members.index(member)], self._target)


def _required(values: Sequence[Value]) -> tuple[Value, str] | None:
    return next(((value, value.must_store) for value in values if value.must_store), None)


def _homes(group: _Group) -> list[View]:
    return [home for home in group.values() if home is not None]


def _redefine(value: Value, memory: View, target: costs.Target) -> None:
    value.program, value.operands, value.scalars = copying(value.dtype), [memory], []
    value.is_stored, value.inputs, value.fullness = True, 1, target.fullness(1, 1, 0)
    value.cost, value.may_count = value.program.cost, False
