"""Gives a buffer new memory where a write would be in its own way, as a stencil's is.

The new *version* starts as a copy, which the write patches, so that one kernel stores it all. The
last version keeps the buffer's slot, and nothing is copied back. A small array also gets a version
for its boundary conditions, which then share a launch. If they read no other part, the copy
is in place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role, mapping
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.overlap import conflicts
from xarrgpu._engine.schedule import index_maps as maps
from xarrgpu._engine.schedule.foresight import crowded
from xarrgpu._engine.schedule.graph import ZERO, State, Statement, View, copying
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels import operations as ops


class Renamed(NamedTuple):
    statements: list[Statement]
    # The count of all slots, and the versions of each buffer that had memory, from first to last.
    slots: int
    versions: dict[int, list[int]]


class _Read(NamedTuple):
    """Of a version of a buffer. Without a layout, it may be anywhere."""

    slot: int
    version: int
    layout: Layout | None
    offset: int


def renamed(
    statements: list[Statement],
    state: State,
    oracle: Oracle,
    target: costs.Target,
    wholes: Mapping[int, int],
) -> Renamed:
    """`wholes` has the place of the layout of each buffer that has memory and may leave it."""
    slots = len(state.live)
    if state.is_frugal or not any(map(_updates, statements)):
        return Renamed(statements, slots, {})
    search = _Search(statements, state, oracle, target, wholes)
    if not (search.starts or search.in_place):
        return Renamed(statements, slots, {})
    # By slot: its versions, from the last to the present one.
    versions: dict[int, list[int]] = {}
    for slot in search.starts.values():
        versions.setdefault(slot, [slot]).append(slots)
        slots += 1
    moved, result = {slot: own[::-1] for slot, own in versions.items() if slot in wholes}, []

    def present(view: View) -> View:
        return view._replace(slot=versions[view.slot][-1]) if view.slot in versions else view

    for each in statements:
        inputs = [*map(present, each.inputs)]
        if (is_new := each.position in search.starts) or each.position in search.in_place:
            slot, dtype = each.targets[0].slot, each.instruction.dtypes[0]
            old = present(whole := View(slot, search.wholes[slot], ZERO, dtype))
            if is_new:
                versions[slot].pop()
            own = mapping(copying(dtype), is_new)
            result.append(Statement(each.position, own, [old], [present(whole)], [], []))
        result.append(replace(each, inputs=inputs, targets=[*map(present, each.targets)]))
    return Renamed(result, slots, moved)


def _updates(statement: Statement) -> bool:
    return statement.instruction.ends_statement


class _Search:
    """Any choice is right, so this looks at the parameters without guards."""

    def __init__(
        self,
        statements: Sequence[Statement],
        state: State,
        oracle: Oracle,
        target: costs.Target,
        wholes: Mapping[int, int],
    ) -> None:
        self._oracle, self._target, self.wholes = oracle, target, {**wholes}
        # By position: the slot whose next version that statement starts.
        self.starts: dict[int, int] = {}
        # The positions of those that patch a copy in place, and of writes that read other parts.
        self.in_place, self._rereading = set[int](), set[int]()
        barred = {*state.doubted, *dict(state.shared), *crowded(statements, oracle)}
        # A whole is counted in elements of one type.
        typed = {(view.slot, view.dtype) for each in statements for view in each.targets}
        barred.update(slot for slot, n in Counter(slot for slot, _ in typed).items() if n > 1)
        updated = {each.targets[0].slot for each in statements if _updates(each)}
        self._versions = dict.fromkeys(updated - barred, 0)
        # By new slot: how it was defined, and what it reads while it is lazy.
        self._defined: dict[int, View] = {}
        self._reads: dict[int, frozenset[_Read]] = {}
        # By slot: the latest writes to its borders and its bulk, with nothing stored from it since.
        self._runs: dict[int, list[Statement]] = {}
        for statement in statements:
            self._take(statement)
        for slot in [*self._runs]:
            self._end_run(slot)

    def _take(self, statement: Statement) -> None:
        own, targets = statement.instruction, statement.targets
        reads = frozenset().union(*map(self._reads_of, statement.inputs))
        is_lazy = own.role is Role.MAP and targets[0].slot in self._reads
        if own.role is not Role.MAP or not (own.defined or is_lazy):
            for slot in {read.slot for read in reads} - {targets[0].slot if targets else -1}:
                self._end_run(slot)
        for view, is_new in zip(targets, own.defines, strict=True):
            if is_new:
                self._defined[view.slot], self.wholes[view.slot] = view, view.layout
                if own.role in (Role.MAP, Role.DECLARE):
                    self._reads[view.slot] = reads
            elif own.role is not Role.MAP or len(targets) > 1 or not self._can_move(view):
                self._end_run(view.slot)
            elif self._is_in_own_way(view, reads) and (whole := self._whole_around(view)):
                self._end_run(view.slot)
                self.wholes[view.slot] = whole
                self._start(statement)
                reads = frozenset()
            elif view.slot not in self._reads:
                place = self._oracle.peek(view.layout), self._oracle.peek(view.offset)
                if any(read.slot == view.slot and read[2:] != place for read in reads):
                    self._rereading.add(statement.position)
                self._extend_run(statement)
            if not is_new and view.slot in self._reads:
                self._reads[view.slot] |= reads

    def _reads_of(self, view: View) -> frozenset[_Read]:
        oracle, reads = self._oracle, self._reads.get(view.slot, frozenset())
        if view.use is ops.OFFSET:
            return frozenset()
        if reads and oracle.hint(view) != oracle.hint(self._defined[view.slot]):
            reads = frozenset([_Read(read.slot, read.version, None, 0) for read in reads])
        if view.slot not in self._versions:
            return reads
        layout = oracle.peek(view.layout) if view.use is ops.LOAD else None
        return reads | {
            _Read(view.slot, self._versions[view.slot], layout, oracle.peek(view.offset))
        }

    def _can_move(self, view: View) -> bool:
        """A copy of flags would not keep the other bits of bytes that are viewed as flags."""
        assert view.dtype is not None
        is_plain = view.dtype.kind != "b" or view.slot in self._defined
        return is_plain and view.slot in self._versions and view.slot in self.wholes

    def _is_in_own_way(self, view: View, reads: frozenset[_Read]) -> bool:
        assert view.dtype is not None
        layout, offset = self._oracle.peek(view.layout), self._oracle.peek(view.offset)
        size, version = view.dtype.itemsize, self._versions[view.slot]
        return any(
            read.layout is None or conflicts(size, size, read.layout, read.offset - offset, layout)
            for read in reads
            if read[:2] == (view.slot, version)
        )

    def _box(self, view: View, whole: int) -> maps.Box | None:
        assert view.dtype is not None
        peek = self._oracle.peek
        distance = maps.in_elements(view.dtype.itemsize, peek(view.offset))
        index = maps.located(peek(view.layout), distance, peek(whole))
        return maps.image(index) if maps.inverted(index) else None

    def _whole_around(self, view: View) -> int | None:
        """Return the place of a layout of all its buffer, of which the view is the bulk.

        An array may be a reshape of its buffer. All the versions of one have the same layout.
        """
        whole = self.wholes[view.slot]
        if not (self._box(view, whole) or view.slot in self.starts.values()):
            whole = self._oracle.derive(maps.framing, view.layout, whole)
        return whole if self._is_bulk(view, whole) else None

    def _is_bulk(self, view: View, whole: int) -> bool:
        oracle = self._oracle
        if not (oracle.ask(_is_dense_array, whole) and self._box(view, whole)):
            return False
        if oracle.is_cautious:
            return bool(oracle.peek(view.layout) is oracle.peek(whole))
        share = oracle.share(view.layout, whole)
        return costs.is_bulk(share, oracle.allowance(whole, self._target))

    def _extend_run(self, statement: Statement) -> None:
        (view,), peek = statement.targets, self._oracle.peek
        whole = peek(self.wholes[view.slot])
        box = self._box(view, self.wholes[view.slot]) if _is_dense_array(whole) else None
        is_border = box is not None and all(
            2 * (stop - first) >= extent or first == 0 or stop == extent
            for (first, stop), extent in zip(box, whole.shape, strict=True)
        )
        if is_border:
            self._runs.setdefault(view.slot, []).append(statement)
        else:
            self._end_run(view.slot)

    def _end_run(self, slot: int) -> None:
        """Writes that one kernel can store as they are need no version."""
        oracle, run = self._oracle, self._runs.pop(slot, [])
        views = [each.targets[0] for each in run]
        if len({oracle.peek(view.layout) for view in views}) < 2 or slot in self._reads:
            return
        whole = self.wholes[slot]
        if (
            len(run) <= costs.MOST_PATCHES
            and not oracle.is_cautious
            and oracle.ask(_is_dense_array, whole)
            and costs.is_small(oracle.allowance(whole, self._target))
        ):
            first = run[0].position
            if first in self.starts or not self._rereading.isdisjoint(e.position for e in run):
                self.starts[first] = slot
            else:
                self.in_place.add(first)

    def _start(self, statement: Statement) -> None:
        slot = self.starts[statement.position] = statement.targets[0].slot
        self._versions[slot] += 1
        self._reads.pop(slot, None)
        # The writes that follow patch this version, until something needs it in memory.
        self._runs[slot] = [statement]


def _is_dense_array(layout: Layout) -> bool:
    return layout.is_dense and layout.size > 1
