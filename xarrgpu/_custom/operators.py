"""Turns a user's associative operator, and what follows it, into the steps of a scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from xarrgpu._custom.feeding import Feeder
from xarrgpu._dtypes import BOOL, UINT64, DType
from xarrgpu._functions.operands import converted_scalar
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.host_calls import call_of
from xarrgpu._kernels.procedure import result
from xarrgpu._kernels.program import Builder
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._tensor.deferral import Operand
from xarrgpu._translation import kinds
from xarrgpu._translation.closures import Inputs, is_compiled_from_source
from xarrgpu._translation.functions import Translation, bind, translate
from xarrgpu._translation.kinds import Kind
from xarrgpu._translation.syntax import refusal
from xarrgpu._translation.values import PYTHON_NUMBERS, Feed, Function, Group, Number, Value


def check_operator(op: Any) -> None:
    if not callable(op):
        raise TypeError(f"the operator must be a function of two items, not {type(op).__name__}")


class Operator:
    """An item's fields take the common types of the identity, the elements and the results."""

    def __init__(
        self,
        runtime: Runtime,
        op: Callable[..., Any],
        identity: Any,
        elements: Sequence[Kind],
        is_tuple: bool,
    ) -> None:
        self._runtime, self._is_tuple = runtime, is_tuple
        self._start = _fields_of(identity, len(elements), is_tuple)
        inputs = Inputs(runtime.driver.limits.float64)
        function = inputs.function(op if is_compiled_from_source(op) else lambda a, b: op(a, b))
        self.name: str = getattr(op, "__name__", "operator").strip("<>")
        self.kinds = self._joined(function, elements, list(map(kinds.of_argument, self._start)))
        while True:
            bound = bind(function, [self.item(0), self.item(len(elements))], {})
            self.translation = translate(function, bound, inputs.has_float64)
            found = self.translation.kinds
            if (len(found), self.translation.returns_tuple) != (len(elements), is_tuple):
                wanted = f"a tuple of {len(elements)}" if is_tuple else "one number"
                problem = f"an operator must return {wanted} here, as it is given"
                raise refusal(function.code, function.code.co_firstlineno, problem)
            before, joined = self.kinds, self._joined(function, self.kinds, found)
            self.kinds = list(map(kinds.widened, joined, before))
            if self.kinds == before:
                break
        self.dtypes = tuple([runtime.implicit(kind.default_dtype) for kind in self.kinds])
        self.feeder = Feeder(runtime, self.translation, inputs)

    def _joined(self, function: Function, one: Sequence[Kind], other: Sequence[Kind]) -> list[Kind]:
        joined = []
        for pair in zip(one, other, strict=True):
            kind = kinds.common(pair)
            if kind is None:
                problem = "no integer type holds an item that is {} or {}".format(*pair)
                raise refusal(function.code, function.code.co_firstlineno, problem)
            held = self._runtime.implicit(kind.dtype)
            joined.append(kind if kind.is_python else kinds.of_dtype(held))
        return joined

    def item(self, first_slot: int) -> Value:
        """Describe the item that a step takes from that slot on. Its sources are negative."""
        fields = tuple(
            Number(Feed(~slot, "element", self._runtime.implicit(kind.storage)), kind)
            for slot, kind in enumerate(self.kinds, first_slot)
        )
        return Group(fields) if self._is_tuple else fields[0]

    def start(self) -> list[Operand]:
        pairs = zip(self._start, self.dtypes, strict=True)
        return [converted_scalar(self._runtime, value, dtype) for value, dtype in pairs]


def _fields_of(identity: Any, count: int, is_tuple: bool) -> list[Any]:
    if isinstance(identity, tuple) != is_tuple or (is_tuple and len(identity) != count):
        wanted = f"a tuple of {count} numbers" if is_tuple else "a number"
        raise TypeError(f"the identity must be {wanted}, as an item is, not {identity!r}")
    fields = []
    for field in identity if is_tuple else (identity,):
        number = field if type(field) in PYTHON_NUMBERS else np.asarray(field)[()]
        if type(number) not in PYTHON_NUMBERS and not isinstance(number, (np.number, np.bool_)):
            raise TypeError(f"the identity must be made of numbers, not {field!r}")
        fields.append(number)
    return fields


class _Step:
    """Builds a program whose inputs are two items, and then whatever the steps have been fed."""

    def __init__(self, fields: Sequence[DType], *translations: Translation) -> None:
        self.builder = builder = Builder()
        self.inputs = [
            builder.add(ops.LOAD, dtype, slot) for slot, dtype in enumerate([*fields] * 2)
        ]
        self.first, self.second = self.inputs[: len(fields)], self.inputs[len(fields) :]
        self._operands = [self._take(translation) for translation in translations]

    def add_input(self, dtype: DType, use: ops.Operation = ops.LOAD) -> int:
        self.inputs.append(self.builder.add(use, dtype, len(self.inputs)))
        return self.inputs[-1]

    def _take(self, translation: Translation) -> list[int | Feed]:
        operands: list[int | Feed] = [
            feed
            if feed.source < 0
            else self.add_input(feed.dtype, ops.TABLE if feed.part == "table" else ops.LOAD)
            for feed in translation.feeds
        ]
        if translation.procedure.is_checked:
            operands.append(self.add_input(UINT64, ops.TABLE))
        return operands

    def call(self, translation: Translation, count: int) -> list[int]:
        """Call the last of the translations, which takes `count` fields of each item."""
        builder, procedure = self.builder, translation.procedure
        fields = [*self.first[:count], *self.second[:count]]
        operands = [
            builder.cast(fields[~each.source], each.dtype) if isinstance(each, Feed) else each
            for each in self._operands[-1]
        ]
        node = builder.add(call_of(procedure), BOOL, *(operands or self.inputs[:1]))
        return [
            builder.add(result(n), each.dtype, node) for n, each in enumerate(procedure.results)
        ]


@lru_cache(1024)
def steps_of(
    operator: Translation, dtypes: tuple[DType, ...], output: str | Translation, is_segmented: bool
) -> ScanSteps:
    """The output is "total", "inclusive", "exclusive", or a user's output step.

    A segmented item ends with a flag. An exclusive segmented scan takes that and the start again,
    after what the operator is fed.
    """
    count, fields = len(dtypes), (*dtypes, *[BOOL] * is_segmented)
    step = _Step(fields, operator)
    add = step.builder.add
    combined = list(map(step.builder.cast, step.call(operator, count), dtypes))
    if is_segmented:
        restarts = step.second[-1]
        choices = zip(dtypes, step.second, combined, strict=False)
        combined = [add(ops.WHERE, dtype, restarts, *pair) for dtype, *pair in choices]
        combined.append(add(ops.LOGICAL_OR, BOOL, step.first[-1], restarts))
    combine = step.builder.finish(*combined)
    if output == "total":
        return ScanSteps(combine, None)
    if isinstance(output, Translation):
        step = _Step(fields, operator, output)
        step.call(output, count)
        return ScanSteps(combine, step.builder.finish(), len(output.written))
    step = _Step(fields, operator)
    stored = (step.first if output == "inclusive" else step.second)[:count]
    if is_segmented and output == "exclusive":
        restarts = step.add_input(BOOL)
        stored = [
            step.builder.add(ops.WHERE, dtype, restarts, step.add_input(dtype), previous)
            for dtype, previous in zip(dtypes, stored, strict=True)
        ]
    return ScanSteps(combine, step.builder.finish(*stored))
