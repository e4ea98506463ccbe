"""Stores lazy values: finds those that share a kernel, and those that must precede it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role, instruction
from xarrgpu._engine.schedule import index_maps as maps
from xarrgpu._engine.schedule.dependences import OVERWORKED, READ_ELSEWHERE
from xarrgpu._engine.schedule.graph import (
    Cause,
    State,
    Step,
    Value,
    View,
    copying,
    in_order,
    is_table,
)
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.kernels import (
    Footprint,
    own_nodes,
    reached,
    reached_aligned,
    sources_of,
    views_of,
)
from xarrgpu._engine.schedule.lowering import Slabs, moved
from xarrgpu._engine.schedule.progress import Progress
from xarrgpu._engine.schedule.recomputing import map_footprint, overworked, wasteful
from xarrgpu._kernels import operations as ops

_OVERWRITTEN = "what it reads is overwritten"
_IN_ITS_OWN_WAY = "it reads elements that other positions overwrite"

_position = attrgetter("position")
# The members of a kernel, each with where it goes. None is a temporary.
_Group = dict[Value, View | None]


class Grouping:
    def __init__(
        self, progress: Progress, state: State, oracle: Oracle, target: costs.Target
    ) -> None:
        self._progress, self._state, self._oracle, self._target = progress, state, oracle, target
        # Those that are about to be stored, though not for the sake of their targets.
        self._evicted: list[Value] = []

    def settle(self, values: Sequence[Value]) -> None:
        for value in values:
            while value.must_store:
                self.store(value, value.must_store)

    def store_first(
        self, values: list[Value], reason: str, waiting: Collection[Value] = ()
    ) -> None:
        """Store the first of some values somewhere, with those that can share its kernel."""
        evicted, self._evicted = self._evicted, [*self._evicted, *values[1:]]
        try:
            self.store(values[0], reason, waiting)
        finally:
            self._evicted = evicted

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
        if self.relieve(roots, ()):
            return True
        for root in roots:
            if not is_table(root) and self._progress.reads(
                [root], overwritten, True, self._evicted
            ):
                self._store_apart(root, ())
                return True
        inner = self._inner(roots, ())
        first = _required(inner) or self._worth_storing(inner, roots, ())
        if first or readers:
            self.store(*first or (self._source(readers[0], overwritten, roots), _OVERWRITTEN))
        return bool(first or readers)

    def relieve(self, roots: Sequence[Value], waiting: Collection[Value]) -> bool:
        """Store one value that the roots' kernel had better not compute at other indices."""
        if not any(value.moves for value in reached(roots)):
            return False
        footprint = self._footprint(roots)
        if sources := [*overworked(footprint, self._oracle, self._target, waiting)]:
            self.store_first(sources, OVERWORKED, waiting)
        return bool(sources)

    def _footprint(self, roots: Sequence[Value]) -> Footprint:
        if roots[0].target is None:
            return self._progress.footprints.of(roots)
        return map_footprint(roots, self._progress.footprints, self._target)

    def _source(self, reader: Value, targets: Sequence[View], cut: Collection[Value]) -> Value:
        """Return what to store of a value that reads the targets: a source serves all its views."""
        for value in sorted(reached([reader], cut), key=_position):
            for source in sources_of([value]):
                is_free = not (source.is_stored or source in cut)
                if is_free and self._progress.is_reader(source, targets, cut):
                    return source
        return reader

    def store(self, first: Value, reason: str, waiting: Collection[Value] = ()) -> None:
        """Add a kernel that stores a value, after those that must precede it.

        The values in `waiting` cannot be stored until this one has been.
        """
        operands = first.operands
        while first.operands is operands:
            home = self._progress.home(first)
            if home is not None and self._is_there(first, home):
                _redefine(first, home, self._target)
                self._progress.arrive(first)
                self._progress.footprints.forget()
                continue
            if self.relieve([first], waiting):
                continue
            if home is not None and self._progress.reads([first], [home]):
                if (source := self._source(first, [home], waiting)) is not first:
                    others = self._other_sources(first, home, waiting)
                    self.store_first([source, *others], _IN_ITS_OWN_WAY, waiting)
                    continue
                self._progress.regret([first] if first.placed is not None else [])
                self._store_apart(first, waiting)
            else:
                self._try_group({first: home}, reason, waiting)

    def _is_there(self, value: Value, home: View) -> bool:
        """Tell whether it only copies its own home, as a roll by nothing does."""
        source = value.copied
        while isinstance(source, Value):
            source = source.copied
        return source is not None and self._oracle.are_same(source, home)

    def _other_sources(self, first: Value, home: View, waiting: Collection[Value]) -> list[Value]:
        """Return what is in the way of the other writes to a buffer."""
        progress, found = self._progress, []
        for value in progress.wanted():
            own = progress.home(value) if value.must_store and value is not first else None
            if own and own.slot == home.slot and progress.reads([value], [own]):
                source = self._source(value, [own], waiting)
                found += [source] * (source is not value)
        return found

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
        first, refused = next(iter(group)), set[Value]()
        is_viewed = reason == OVERWORKED or reason in READ_ELSEWHERE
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
                reader = self._source(readers[-1], _homes(group), {*group, *heirs, *waiting})
                if not self._join(group, reader, waiting):
                    self.store(reader, _OVERWRITTEN, {*waiting, first})
                    return
            elif extra or not self._join_companion(group, waiting, refused, is_viewed):
                extra = extra or self._worth_storing(inner, {*group, *waiting, *heirs}, group)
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
        return sorted(inner, key=in_order)

    def _worth_storing(
        self, inner: Sequence[Value], cut: Collection[Value], group: Collection[Value]
    ) -> tuple[Value, str] | None:
        """Return one of them that is wanted other than through `cut`, and is better stored."""
        if not inner or self._state.is_frugal:
            return None
        others = [value for value in self._progress.wanted() if value not in cut]
        in_use = [v for v in others if v.must_store or v.last_use >= self._progress.position]
        used, held = reached(in_use, cut), reached(others, cut)
        # While a call is under way, its caller holds temporaries that it is about to drop.
        is_call = self._state.cause is Cause.CALL
        wanted = [v for v in inner if v in used or (v in held and (v.recomputed or not is_call))]
        aligned, layout = reached_aligned(group) if wanted else (), [*inner, *group][-1].layout
        for value in reversed(wanted[-costs.MOST_CANDIDATES :]):
            can_join = value in aligned and not self._oracle.is_smaller(value.layout, layout)
            candidate = self._candidate(value, value in used, can_join, len(group))
            if reason := costs.reason_to_store(candidate, self._target):
                return value, reason
        return None

    def _candidate(
        self, value: Value, is_used_again: bool, can_join: bool, outputs: int
    ) -> costs.Candidate:
        oracle, home = self._oracle, self._progress.home(value)
        footprint = self._progress.footprints.of([value])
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
            outputs,
        )

    def _join(self, group: _Group, value: Value, waiting: Collection[Value]) -> bool:
        """Add a value to a group, if one kernel can store them all."""
        oracle, first, home = self._oracle, next(iter(group)), self._progress.home(value)
        members, homes = [*group, value], [*filter(None, (*group.values(), home))]
        if len(members) > costs.MAX_OUTPUTS or value in waiting:
            return False
        if not oracle.are_alike(first.layout, value.layout):
            return False
        others = [own for each, own in group.items() if own and each.position != value.position]
        if home is not None and not all(self._progress.are_apart(home, own) for own in others):
            return False
        if self._progress.reads(members, homes):
            return False
        if self._progress.doubts and (
            self._progress.doubts_of(views_of(reached([first])))
            != self._progress.doubts_of(views_of(reached([value])))
        ):
            return False
        footprint = self._progress.footprints.of(members)
        sizes = footprint.nodes, len(footprint.inputs), len(members), footprint.scalar_bytes
        if not self._target.holds(*sizes, oracle.rank(first.layout)) or (
            home and any(each in waiting for each in self._progress.readers([home], members))
        ):
            return False
        if footprint.lowering and footprint.lowering.selects:
            footprint = self._footprint(members)
        if any(overworked(footprint, oracle, self._target)):
            return False
        group[value] = home
        return True

    def _join_companion(
        self, group: _Group, waiting: Collection[Value], refused: set[Value], is_viewed: bool
    ) -> bool:
        """Add a value that must be stored anyway, and that shares a buffer or a statement.

        One that does not fit is `refused` from then on, since the group only grows.
        """
        if len(group) >= costs.MAX_OUTPUTS:
            return False
        others = [
            value
            for value in dict.fromkeys([*self._progress.wanted(), *self._evicted])
            if (value.must_store or (value in self._evicted and not value.is_stored))
            and not (value in group or value in refused)
        ]
        if not others:
            return False
        values = reached(group)
        slots = {view.slot for view in views_of(values)}
        written = {home.slot for home in _homes(group)}
        positions = {value.position for value in values if not value.is_stored}
        for value in others:
            own = reached([value])
            if not refused.isdisjoint(own) and len(own) > costs.FEW_VALUES:
                # A long formula takes long to weigh, and this one holds what did not fit.
                refused.add(value)
                continue
            if (
                slots.isdisjoint(view.slot for view in views_of(own))
                and positions.isdisjoint(each.position for each in own)
                and not (value.target and value.target.slot in written)
            ):
                continue
            if self._would_double(group, value):
                refused.add(value)
                continue
            trial = {**group}
            if is_viewed and not group.keys().isdisjoint(reached(sources_of(own))):
                # It would compute a member again at other indices.
                refused.add(value)
                continue
            if not self._join(trial, value, waiting):
                refused.add(value)
            elif self._takes_its_readers(trial, waiting):
                group.update(trial)
                return True
        return False

    def _would_double(self, group: _Group, value: Value) -> bool:
        """Tell whether it and the group each gather a heavy array from one that then dies.

        One kernel would need all those arrays twice at once.
        """
        itemsize = sum([member.dtype.itemsize for member in (*group, value)])
        if not costs.is_too_gathered(self._oracle.elements(value.layout), itemsize):
            return False
        own, others = self._dying_tables([value]), self._dying_tables(group)
        return bool(others and own - others)

    def _dying_tables(self, values: Iterable[Value]) -> set[int]:
        """A roll follows offsets, and is no such gather: its neighbours share what it reads."""
        gathers = [each for each in reached(values) if ops.OFFSET not in each.program.input_uses]
        tables = {view.slot for view in views_of(gathers) if view.use is ops.TABLE}
        return {slot for slot in tables if self._progress.is_dying(slot)}

    def _takes_its_readers(self, group: _Group, waiting: Collection[Value]) -> bool:
        """Add the readers of a group's targets, unless one need not be stored or does not fit."""
        while readers := self._progress.readers(_homes(group), {*group, *self._heirs(group)}):
            if not (readers[-1].must_store and self._join(group, readers[-1], waiting)):
                return False
        return True

    def _add_group(self, group: _Group, reason: str) -> None:
        members = sorted(group, key=_position)
        heirs, footprint = self._heirs(group), self._footprint(members)
        program, scalars = footprint.program()
        outputs = [group[member] or self._progress.temporary(member) for member in members]
        parts = outputs if footprint.slabs is None else self._slabs(outputs, footprint.slabs)
        progress = self._progress
        progress.regret(wasteful(footprint, self._oracle, self._target))
        defines = [v.slot in progress.unwritten and v.slot not in progress.declared for v in parts]
        own = instruction(Role.MAP, program, program.output_dtypes, tuple(defines))
        positions = progress.computed(footprint)
        progress.add(Step(own, footprint.inputs, parts, scalars, [], positions, reason), -1)
        for member, output in zip(members, outputs, strict=True):
            _redefine(member, output, self._target)
            if output is member.target:
                progress.arrive(member)
        for heir, member in heirs.items():
            _redefine(heir, outputs[members.index(member)], self._target)
        progress.footprints.forget()

    def _slabs(self, outputs: Sequence[View], slabs: Slabs) -> list[View]:
        oracle, progress, parts = self._oracle, self._progress, []
        for output in outputs:
            if output.slot in progress.unwritten and output.slot not in progress.declared:
                progress.reserve(output, [])
            layout = (
                oracle.derive(maps.result_of, output.layout) if output.is_packed else output.layout
            )
            for number in range(slabs.extent):
                offsets = oracle.derive(maps.followed, slabs.at(number, layout, oracle), layout)
                parts.append(moved(output, offsets, oracle))
        return parts


def _required(values: Sequence[Value]) -> tuple[Value, str] | None:
    return next(((value, value.must_store) for value in values if value.must_store), None)


def _homes(group: _Group) -> list[View]:
    return [home for home in group.values() if home is not None]


def _redefine(value: Value, memory: View, target: costs.Target) -> None:
    value.program, value.operands, value.scalars = copying(value.dtype), [memory], []
    value.views, value.placed, value.is_blank, value.is_fixed = {}, None, False, False
    value.through = None
    value.is_stored, value.inputs, value.fullness = True, 1, target.fullness(1, 1, 0)
    value.cost, value.may_count = value.program.cost, False
