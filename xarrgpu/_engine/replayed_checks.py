"""Starts a replay's checks, and passes doubts on as its steps would have one by one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xarrgpu._engine.cache import Wiring
from xarrgpu._engine.instructions import Role
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.region import Allocation, View
from xarrgpu._runtime import transfer
from xarrgpu._runtime.checks import MOST_AT_ONCE, VERDICT_BYTES, Check
from xarrgpu._runtime.stream import Stream
from xarrgpu._threads.interrupts import synchronous


def checked_slots(wirings: Sequence[Wiring]) -> list[int]:
    return [w.operands[0][0] for w in wirings if w.step.instruction.role is Role.CHECK]


class ReplayedChecks:
    """A *base* is the number of an allocation among a run's, of which the first is the workspace.

    The doubts of a run are numbered too: those that each base starts with, and then each check.
    """

    def __init__(self, wirings: Sequence[Wiring], places: Mapping[int, tuple[int, int]]) -> None:
        """`places` gives each slot's base, and the bytes from the start of that."""
        self._wirings, self._places = wirings, places
        self.has_checks = bool(checked_slots(wirings))
        # For each check: its step's number, and where its checker is among the parameters.
        self._checks: list[tuple[int, int]] = []
        # For each download: its base, the bytes from there, and its checks.
        self._downloads: list[tuple[int, int, list[int]]] = []
        # For each base that is written, the doubts that reach it. Most replays never need them.
        self._written: list[tuple[int, list[int]]] = []
        self._is_followed = False

    def _follow(self, wirings: Sequence[Wiring], places: Mapping[int, tuple[int, int]]) -> None:
        self._checks, self._downloads = [], []
        count = max([base for base, _ in places.values()], default=0) + 1
        reaching = {slot: {base} if base else set() for slot, (base, _) in places.items()}
        written = set()
        for number, wiring in enumerate(wirings):
            slots, step = [slot for slot, _ in wiring.operands], wiring.step
            found = set[int]().union(*[reaching[slot] for slot in slots[: wiring.reads]])
            if step.instruction.role is Role.CHECK:
                found = {count + len(self._checks)}
                self._add_to_download(*places[slots[0]])
                self._checks.append((number, step.scalars[0]))
            for slot in slots[wiring.reads :]:
                reaching[slot] |= found
                written.add(slot)
        self._written = [(places[s][0], sorted(reaching[s])) for s in written if places[s][0]]
        self._is_followed = True

    def _add_to_download(self, base: int, shift: int) -> None:
        for own, start, checks in self._downloads:
            is_next = own == base and shift == start + len(checks) * VERDICT_BYTES
            if is_next and len(checks) < MOST_AT_ONCE:
                checks.append(len(self._checks))
                return
        self._downloads.append((base, shift, [len(self._checks)]))

    def doubts_before(self, memory: Sequence[Allocation]) -> list[Sequence[Check]]:
        if not self._is_followed:
            self._follow(self._wirings, self._places)
        return [allocation.block.doubts for allocation in memory]

    def finish(
        self,
        stream: Stream,
        memory: Sequence[Allocation],
        parameters: Sequence[Any],
        before: list[Sequence[Check]],
    ) -> None:
        """After the launches, which have passed the doubts of all inputs on to all outputs."""
        doubts = [*before, *zip(self._start(stream, memory, parameters, len(self._wirings)))]
        for base, reaching in self._written:
            found = {c: None for each in reaching for c in doubts[each] if not c.has_passed}
            memory[base].block.doubts = tuple(found)

    def cut_short(
        self, stream: Stream, memory: Sequence[Allocation], parameters: Sequence[Any], done: int
    ) -> None:
        """Start the checks among the steps that have run, with doubts on all that is written."""
        checks = tuple(self._start(stream, memory, parameters, done))
        for base in [0, *[base for base, _ in self._written]]:
            memory[base].block.doubts += checks

    def _start(
        self, stream: Stream, memory: Sequence[Allocation], parameters: Sequence[Any], done: int
    ) -> list[Check]:
        checks = [parameters[place].due(stream) for step, place in self._checks if step < done]
        for base, shift, numbers in self._downloads:
            if own := [checks[number] for number in numbers if number < len(checks)]:
                try:
                    transfer.fetch_verdicts(stream, View(memory[base], SCALAR, shift), own)
                except synchronous(Exception) as error:
                    # The steps that used the indices have run, so this cannot be left for later.
                    stream._runtime.checks.fail(own, error)
        return checks
