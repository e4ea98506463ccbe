"""Renumbers the temporaries that get memory, so that a run pays nothing for the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xarrgpu._engine.schedule.graph import Step, View


def close_gaps(
    steps: Sequence[Step], first: int, moved: Mapping[int, int]
) -> tuple[int, list[tuple[int, int]]]:
    """Number the slots from `first` on. Return the count of all slots, and the new `moved`."""
    numbers = {old: number for number, old in enumerate(moved.values(), first)}

    def renumbered(view: View) -> View:
        if view.slot < first:
            return view
        return view._replace(slot=numbers.setdefault(view.slot, first + len(numbers)))

    for step in steps:
        step.inputs, step.outputs = (
            [*map(renumbered, step.inputs)],
            [*map(renumbered, step.outputs)],
        )
        step.frees = [numbers.get(slot, slot) for slot in step.frees]
        step.donors = {numbers.get(a, a): numbers.get(b, b) for a, b in step.donors.items()}
    return first + len(numbers), [(slot, numbers[old]) for slot, old in moved.items()]
