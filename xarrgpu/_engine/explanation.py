"""Describes the schedules that run, for whoever listens."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from xarrgpu._engine.instructions import Role
from xarrgpu._engine.schedule import Schedule
from xarrgpu._engine.schedule.graph import Step
from xarrgpu._engine.tape import Tape, listeners
from xarrgpu._engine.tensor import Tensor
from xarrgpu._errors import user_line
from xarrgpu._runtime.observing import Label, label_of

# A file's name, and a line's number.
Line: TypeAlias = tuple[str, int]


class Scheduled(NamedTuple):
    name: str
    results: str
    lines: tuple[Line, ...]
    reason: str
    # False for a value that was deferred.
    was_launched: bool


Listener: TypeAlias = Callable[[Sequence[Scheduled]], None]


def listen(listener: Listener) -> None:
    """It hears of the tapes that are opened from now on, under their device's lock."""
    listeners.append(listener)


def stop_listening(listener: Listener) -> None:
    listeners.remove(listener)


def tell(schedule: Schedule, tape: Tape, parameters: list[Any]) -> None:
    silent = Role.DECLARE, Role.CHECK
    launched = [step for step in schedule.steps if step.instruction.role not in silent]
    found = [_described(step, tape, parameters, True) for step in launched]
    found += [_described(step, tape, parameters, False) for step in schedule.deferred]
    for listener in [*listeners]:
        listener(found)


def tell_unrecorded(label: Label | None, results: Sequence[Tensor]) -> None:
    """Report work that started at its call. Without a label, it only ordered other work."""
    if label is not None:
        written = ", ".join([f"{array.dtype}{[*array._layout.shape]}" for array in results])
        found = Scheduled(label.name, written, (user_line(),), "it starts at its call", True)
        for listener in [*listeners]:
            listener([found])


def lines_of(step: Step, tape: Tape) -> tuple[Line, ...]:
    known = tape.lines or {}
    return tuple(sorted({line for position in step.positions for line in known.get(position, ())}))


def name_of(step: Step, parameters: Sequence[Any]) -> str:
    if (program := step.instruction.program) is not None:
        return program.describe(parameters[step.added[1]].name if step.added else "map")
    label = label_of(parameters[step.added[0]]) if step.instruction.role is Role.CALL else None
    return label.name if label else step.instruction.role.value


def _described(step: Step, tape: Tape, parameters: list[Any], was_launched: bool) -> Scheduled:
    results = [f"{view.dtype}{[*parameters[view.layout].shape]}" for view in step.outputs]
    name, lines = name_of(step, parameters), lines_of(step, tape)
    return Scheduled(name, ", ".join(results), lines, step.reason, was_launched)
