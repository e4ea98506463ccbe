"""Runs an entry on the host, with NumPy, if its operands are small and known and it is exact."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import is_
from typing import Any, NamedTuple, TypeAlias, cast, final

import numpy as np

from xarrgpu._backends.base import Launch
from xarrgpu._dtypes import UINT8, DType
from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.instructions import ANY, Code, Instruction, Role, instruction
from xarrgpu._engine.known import (
    DEPTH,
    FORMULA,
    is_default,
    is_only_known,
    is_small,
    may_know,
    reads,
    replace,
)
from xarrgpu._engine.layout import SCALAR, Layout
from xarrgpu._engine.planning import geometry_of
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.exact import ExactGenerators, Inexact, is_exact
from xarrgpu._kernels.host_threads import QUIET
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._threads.interrupts import undisturbed

# Puts an entry on a tape.
Recorder: TypeAlias = Callable[
    [Runtime, Code, Sequence[Buffer], Sequence[Buffer], Sequence[Any]], None
]

_GENERATORS = cast(Any, ExactGenerators())


@final
class _Place:
    __slots__ = ("memory", "offset")

    def __init__(self, memory: Any, offset: int) -> None:
        self.memory, self.offset = memory, offset


class _Step(NamedTuple):
    launch: Launch | None
    # Each with the place of its offset among the parameters. Buffers go by their numbers.
    inputs: list[tuple[int, int]]
    outputs: list[tuple[int, int]]
    # The new buffers, each with its size and type, and the others that it writes to.
    made: list[tuple[int, int, DType]]
    updated: list[int]
    scalars: slice
    # Whether it finds the ends of its places, which must then be arrays of bytes.
    has_tables: bool


class _Formula(NamedTuple):
    """The last write to a buffer, which has no inputs, and is all of it if it has so many bytes."""

    code: Instruction
    parameters: slice
    nbytes: int


@final
class _Plan:
    __slots__ = ("formulas", "latest", "scalar_results", "steps")

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.scalar_results: set[int] = set()
        self.formulas: dict[int, _Formula] = {}
        # The parameters and the values of a run that wrote to no operand. Copies never change, so
        # a loop that repeats it can have the same ones.
        self.latest: tuple[tuple[Any, ...], list[Any]] | None = None


@final
class _Outcome:
    """The values of an entry's buffers before it, and after it."""

    __slots__ = ("depth", "given", "parameters", "plan", "values")

    def __init__(
        self,
        plan: _Plan,
        given: list[Any],
        values: list[Any],
        parameters: Sequence[Any],
        depth: int,
    ) -> None:
        self.plan, self.given, self.values = plan, given, values
        self.parameters, self.depth = parameters, depth

    def of(self, number: int) -> tuple[Any, dict[Any, Any]]:
        """Return a buffer's new value and facts."""
        value, formula = self.values[number], self.plan.formulas.get(number)
        facts: dict[Any, Any] = {DEPTH: self.depth}
        was_scalar = number < len(self.given) and isinstance(self.given[number], np.generic)
        if was_scalar or number in self.plan.scalar_results:
            return value[0], facts
        if formula is not None and formula.nbytes == value.nbytes:
            facts[FORMULA] = formula.code, self.parameters[formula.parameters]
        return value, facts

    def fill(self, fresh: Sequence[Buffer]) -> None:
        number = len(self.given)
        for buffer in fresh:
            buffer.value, buffer.facts = self.of(number)
            number += 1

    def replaces(self, buffer: Buffer, number: int) -> bool:
        value, facts = self.of(number)
        return replace(buffer, self.given[number], value, facts)


def evaluate(
    runtime: Runtime,
    code: Code,
    operands: Sequence[Buffer],
    fresh: Sequence[Buffer],
    parameters: Sequence[Any],
    record: Recorder,
) -> bool:
    """Tell whether it did. The entry is recorded too if the device must follow the host."""
    for buffer in operands:
        if not _is_small_copy(buffer.value):
            return False
    scope = runtime.scope.get()
    # Without operands, the first layout is a result's.
    if scope.trace or not may_know(runtime, 0 if operands else parameters[0].size):
        return False
    places = _planned_by(code, runtime.driver.traits.exact_float32)
    plan = None if places is None else _plan(code, *[parameters[n] for n in places])
    if plan is None:
        return False
    written: tuple[int, ...] = code.overwritten
    with runtime.lock:
        given = [buffer.value for buffer in operands]
        depth = _depth(operands, given)
        values = _values(plan, code, operands, given, tuple(parameters)) if depth else None
        if values is None:
            return False
        outcome = _Outcome(plan, given, values, parameters, depth)
        is_alone = len(written) < 2 and is_default(runtime, scope)
        if is_alone and (not written or outcome.replaces(operands[written[0]], written[0])):
            outcome.fill(fresh)
            return True
        # Otherwise a call could come between the host's steps and the device's.
        commit = partial(_commit, runtime, code, operands, fresh, outcome, record)
        return undisturbed(commit)


def _commit(
    runtime: Runtime,
    code: Code,
    operands: Sequence[Buffer],
    fresh: Sequence[Buffer],
    outcome: _Outcome,
    record: Recorder,
) -> bool:
    if not all(map(is_, [buffer.value for buffer in operands], outcome.given)):
        return False
    written = [operands[number] for number in code.overwritten]
    if not (is_default(runtime, runtime.scope.get()) and all(map(is_only_known, written))):
        record(runtime, code, operands, fresh, outcome.parameters)
    for number in code.overwritten:
        operands[number].value, operands[number].facts = outcome.of(number)
    outcome.fill(fresh)
    return True


def _is_small_copy(value: Any) -> bool:
    return value is not None and value.base is None and is_small(value.nbytes)


def _values(
    plan: _Plan,
    code: Code,
    operands: Sequence[Buffer],
    given: list[Any],
    parameters: tuple[Any, ...],
) -> list[Any] | None:
    """Return what each buffer holds afterwards, or None if a device might find other bits."""
    latest = plan.latest
    if latest is not None and latest[0] == parameters and all(map(is_, given, latest[1])):
        return latest[1]
    values: list[Any] = given + [None] * code.defined
    try:
        QUIET.copy().run(_run, plan, values, operands, parameters)
    except Inexact:
        return None
    if not code.overwritten:
        plan.latest = parameters, values
    return values


def _depth(operands: Sequence[Buffer], values: list[Any]) -> int:
    """Return that of their results, or 0 if the host should not compute with them."""
    mark = deepest = reads.mark
    for buffer, value in zip(operands, values, strict=True):
        if not _is_small_copy(value):
            return 0
        if buffer.facts:
            deepest = max(deepest, buffer.facts.get(DEPTH, 0))
    return deepest + 1 if deepest - mark < costs.LONGEST_HOST_CHAIN else 0


def _run(
    plan: _Plan,
    values: list[Any],
    operands: Sequence[Buffer],
    parameters: Sequence[Any],
) -> None:
    """A step writes to new copies, so they never overlap its inputs, and a failure leaves none."""
    for launch, inputs, outputs, made, updated, scalars, has_tables in plan.steps:
        places = [_Place(values[number], parameters[offset]) for number, offset in inputs]
        for number, size, dtype in made:
            values[number] = np.zeros(size, dtype)
        for number in updated:
            _renew(values, number, operands)
        if launch is not None:
            places += [_Place(values[number], parameters[offset]) for number, offset in outputs]
            for place in places if has_tables else ():
                place.memory = np.frombuffer(place.memory, UINT8)
            launch(None, cast(Any, places), b"".join(parameters[scalars]))


def _renew(values: list[Any], number: int, operands: Sequence[Buffer]) -> None:
    """Several operands may be one buffer."""
    values[number] = copy = np.array(values[number], ndmin=1)
    if number < len(operands):
        for other, buffer in enumerate(operands):
            if buffer is operands[number]:
                values[other] = copy


@lru_cache(4096)
def _planned_by(code: Code, exact_float32: bool) -> list[int] | None:
    """Return the places of its layouts and generators, or None if the host never runs it."""
    places, start = list[int](), 0
    for own, numbers in code.body():
        if own.role not in (Role.MAP, Role.GENERATE, Role.DECLARE):
            return None
        if own.program is not None and not is_exact(own.program, exact_float32):
            return None
        end = start + 2 * len(numbers)
        places += [*range(start, end, 2), *range(end + own.scalars, start + own.width)]
        start += own.width
    return places


@lru_cache(4096)
def _plan(code: Code, *given: Any) -> _Plan | None:
    plan, rest, start = _Plan(), iter(given), 0
    for own, numbers in code.body():
        layouts: list[Layout] = [next(rest) for _ in numbers]
        end = start + 2 * len(numbers)
        added = [next(rest) for _ in range(end + own.scalars, start + own.width)]
        made, updated = [], []
        for number, layout, dtype, is_new in zip(
            numbers[own.reads :], layouts[own.reads :], own.dtypes, own.defines, strict=True
        ):
            nbytes = layout.size * dtype.itemsize
            if not is_small(nbytes if is_new else 0):
                return None
            if is_new:
                made.append((number, layout.size, dtype))
                plan.scalar_results.update([number] * (layout is SCALAR))
            else:
                updated.append(number)
            plan.formulas.pop(number, None)
            if len(numbers) == 1 and not added and layout.is_dense and layout.size:
                whole = instruction(own.role, own.program or 0, own.dtypes, (True,), ANY, 0)
                plan.formulas[number] = _Formula(whole, slice(start, start + own.width), nbytes)
        try:
            launch = _launch(own, layouts, added)
        except Inexact:
            return None
        places = [*zip(numbers, range(start + 1, end, 2), strict=True)]
        has_tables = bool(added) or (
            own.program is not None and ops.TABLE in own.program.input_uses
        )
        sides, scalars = (places[: own.reads], places[own.reads :]), slice(end, end + own.scalars)
        plan.steps.append(_Step(launch, *sides, made, updated, scalars, has_tables))
        start += own.width
    return plan


def _launch(own: Instruction, layouts: list[Layout], added: list[Any]) -> Launch | None:
    space = added[0] if added else layouts[own.reads]
    if own.program is None or not space.size:
        return None
    # Small operands may be broadcast to any size, and then reduced.
    if not is_small(space.size):
        raise Inexact
    if added:
        return added[1].plan(_GENERATORS, own.program, layouts[: own.reads]).launch  # type: ignore[no-any-return]
    return _GENERATORS.map(own.program, geometry_of(space, space.axes, layouts)).launch  # type: ignore[no-any-return]
