"""What a scan with a user's operator computes. The operator need not be commutative."""

from __future__ import annotations

from typing import NamedTuple

from xarrgpu._dtypes import DType
from xarrgpu._kernels.program import Program


class ScanSteps(NamedTuple):
    """An item is a tuple of fields. The scanned program's results are, in order: the fields of an
    item, scalars for those of the start, and whatever else the steps take.

    Each step takes two items in the place of the first two, and then the other results. The start
    is combined once, ahead of each line, so nothing depends on its being neutral.
    """

    # Of the other results, this can take only tables and scalars.
    combine: Program
    # From the running item and the one before, to the values that are stored by position, which
    # have the types of the leading fields. Without it, only the last item of each line is stored.
    finish: Program | None
    # The places after the outputs. They are there to be ordered: `finish` writes through tables.
    written: int = 0

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return self.combine.output_dtypes

    @property
    def programs(self) -> list[Program]:
        return [self.combine] if self.finish is None else [self.combine, self.finish]
