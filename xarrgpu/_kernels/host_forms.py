"""The CPU backend's work for a launch, and how several pieces of work become one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from xarrgpu._backends.base import Place, Shifted
from xarrgpu._kernels.host_blocks import Work
from xarrgpu._kernels.host_rooms import At
from xarrgpu._kernels.host_scripts import Record
from xarrgpu._kernels.host_tasks import placed


class Form(NamedTuple):
    work: Work
    # Compiles records that do the same, if it needs no numba and nothing of Python's.
    records: Callable[[], Sequence[Record]] | None = None
    # Of memory that it takes as its last place.
    scratch_bytes: int = 0


# Work, and where each of its places is among a launch's.
Piece: TypeAlias = tuple[Form, Sequence[At]]


def in_turn(pieces: Sequence[Piece]) -> Form:
    def work(places: Sequence[Place], scalars: bytes) -> None:
        for form, operands in pieces:
            form.work([Shifted(places[k], n) if n else places[k] for k, n in operands], scalars)

    def records() -> list[Record]:
        return [placed(form.records(), operands) for form, operands in pieces if form.records]

    return Form(work, records if all(form.records for form, _ in pieces) else None)
