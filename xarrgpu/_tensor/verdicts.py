"""The word in which a user's kernel reports a failed check, wherever that kernel is launched."""

from __future__ import annotations

from collections.abc import Sequence

from xarrgpu._dtypes import UINT64
from xarrgpu._runtime import transfer
from xarrgpu._runtime.block import Operand
from xarrgpu._runtime.checks import Judge
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor.layout import dense
from xarrgpu._tensor.region import Region, Table


class Verdict(Table):
    """An input like any table, so the expression that takes it can be deferred and fused."""

    __slots__ = ("judge",)

    def __init__(self, zero: Region, judge: Judge) -> None:
        super().__init__(zero, UINT64.itemsize, dense(()))
        self.judge = judge

    def fetch(self, stream: Stream, targets: Sequence[Operand]) -> None:
        transfer.check_later(stream, self.allocation, self.judge, targets)
