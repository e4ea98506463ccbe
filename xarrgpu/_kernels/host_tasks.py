"""Repeats a script for each of a launch's tasks, which threads share without the GIL."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

from xarrgpu._kernels.host_rooms import ROOM
from xarrgpu._kernels.host_scripts import Record, interpreter, words_of
from xarrgpu._kernels.host_team import MOST_HELPERS, team

if TYPE_CHECKING:
    from xarrgpu._kernels.llvm_support import Native


@cache
def _kernel() -> Native:
    return team().compiled("tasks", interpreter=interpreter().address, ROOM=ROOM)


def in_tasks(
    tasks: int,
    threads: int,
    operands: Sequence[tuple[int, int, int]],
    records: Sequence[Record],
    last: Sequence[Record] | None = None,
) -> Record:
    """Run `records` for each task, or `last` for the last one. Their places are `operands`.

    Each operand is a place of the launch, a shift, and a further shift for each task, in bytes.
    """
    threads, last = min(threads, tasks, MOST_HELPERS + 1), records if last is None else last
    script = [*words_of(records), 0]
    head = [threads, tasks, len(operands), len(script), *chain.from_iterable(operands)]
    helpers = max([threads - 1, *[record.helpers for record in (*records, *last)]])
    return Record(_kernel(), [*head, *script, *words_of(last), 0], helpers, (records, last))


def placed(records: Sequence[Record], operands: Iterable[tuple[int, int]]) -> Record:
    """Give records other places, each with a shift."""
    return in_tasks(1, 1, [(place, shift, 0) for place, shift in operands], [], records)
