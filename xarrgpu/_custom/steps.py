"""Builds the steps of a scan from a translated operator.

Each step's inputs are two items, then what the operator is fed, and then what is its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

from xarrgpu._dtypes import BOOL, UINT64, DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.host_calls import call_of
from xarrgpu._kernels.procedure import result
from xarrgpu._kernels.program import Builder, Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._translation.functions import Translation

# The nodes that hold an item.
Fields = list[int]


@lru_cache(1024)
def plain_steps(operator: Translation, dtypes: tuple[DType, ...], output: str) -> ScanSteps:
    """The output is "total", "inclusive" or "exclusive"."""
    step = _Step(operator, dtypes)
    finish = step.finish(*(step.second if output == "exclusive" else step.first))
    return ScanSteps(_combining(operator, dtypes), None if output == "total" else finish)


@lru_cache(1024)
def storing_steps(
    operator: Translation, dtypes: tuple[DType, ...], output: Translation
) -> ScanSteps:
    """The last step takes what the user's output step is fed."""
    step = _Step(operator, dtypes)
    step.function(output)([*step.first, *step.second])
    return ScanSteps(_combining(operator, dtypes), step.finish(), len(output.written))


@lru_cache(1024)
def segmented_steps(operator: Translation, dtypes: tuple[DType, ...], output: str) -> ScanSteps:
    """An item ends with a flag: whether a segment starts in it. It then totals what has come since.

    The last step takes the position's flag and the start, with which each segment begins again.
    """
    step = _Step(operator, dtypes, BOOL)
    (*left, left_flag), (*right, right_flag) = step.first, step.second
    joined = step.where(right_flag, right, step.combined(left, right))
    combine = step.finish(*joined, step.add(ops.LOGICAL_OR, BOOL, left_flag, right_flag))

    step = _Step(operator, dtypes, BOOL)
    starts_here, start = step.input(BOOL), list(map(step.input, dtypes))
    *total, has_restarted = step.second if output == "exclusive" else step.first
    total = step.where(has_restarted, step.combined(start, total), total)
    if output == "exclusive":
        total = step.where(starts_here, start, total)
    return ScanSteps(combine, step.finish(*total))


def _combining(operator: Translation, dtypes: tuple[DType, ...]) -> Program:
    step = _Step(operator, dtypes)
    return step.finish(*step.combined(step.first, step.second))


class _Step(Builder):
    """Take all of the inputs before computing anything: a node's number is its slot."""

    def __init__(self, operator: Translation, dtypes: tuple[DType, ...], *flags: DType) -> None:
        super().__init__()
        self._dtypes = dtypes
        self.first, self.second = (list(map(self.input, dtypes + flags)) for _ in range(2))
        self._operator = self.function(operator)

    def input(self, dtype: DType, is_table: bool = False) -> int:
        return self.add(ops.TABLE if is_table else ops.LOAD, dtype, len(self.nodes))

    def function(self, translation: Translation) -> Callable[[Sequence[int]], Fields]:
        """Take what it is fed. Return a function that calls it on the fields of two items."""
        procedure, feeds = translation.procedure, translation.feeds
        fed = [self.input(f.dtype, f.part == "table") if f.source >= 0 else None for f in feeds]
        verdict = [self.input(UINT64, is_table=True)] if procedure.is_checked else []

        def call(fields: Sequence[int]) -> Fields:
            operands = [
                self.cast(fields[~feed.source], feed.dtype) if node is None else node
                for feed, node in zip(feeds, fed, strict=True)
            ]
            # A node needs an operand, even where the procedure takes none.
            called = self.add(call_of(procedure), BOOL, *(operands + verdict or fields[:1]))
            return [self.add(result(n), v.dtype, called) for n, v in enumerate(procedure.results)]

        return call

    def combined(self, left: Fields, right: Fields) -> Fields:
        return list(map(self.cast, self._operator(left + right), self._dtypes))

    def where(self, flag: int, chosen: Fields, otherwise: Fields) -> Fields:
        choices = zip(self._dtypes, chosen, otherwise, strict=True)
        return [self.add(ops.WHERE, dtype, flag, *pair) for dtype, *pair in choices]
