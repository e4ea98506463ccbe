"""What a reduction, scan or scatter does with its operands."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from xarrgpu._engine.layout import Layout
from xarrgpu._kernels.chains import Frame
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.plan import Generators, Lines, Plan
from xarrgpu._kernels.program import Program


class Reduced(NamedTuple):
    """What the scheduler may ask about a reduction."""

    fold: Fold
    frame: Frame
    lines: Lines


class Generator:
    """A parameter of the tape. Plans are keyed by its identity, so make it in a cached function."""

    __slots__ = ("name", "plan", "reduced", "stored_bytes")

    def __init__(
        self,
        name: str,
        stored_bytes: int,
        plan: Callable[[Generators, Program, list[Layout]], Plan],
        reduced: Reduced | None = None,
    ) -> None:
        self.name, self.stored_bytes, self.plan, self.reduced = name, stored_bytes, plan, reduced
