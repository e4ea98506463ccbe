"""Runs a function once without running its instructions, so that they can be recorded in one step.

That is how a repeated call skips its own Python: the checks of its arguments, and all its choices.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from xarrgpu import _errors
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.instructions import Code, macro
from xarrgpu._engine.recipes import ALIGNMENT, Recipe, Result, recall
from xarrgpu._engine.tensor import Tensor, array_on
from xarrgpu._engine.trie import Node
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.scope import Scope
from xarrgpu._threads.interrupts import undisturbed

MAX_RECIPES = 16384
# Of calls that differ only in their numbers.
_MAX_VARIANTS = 64

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Untraceable(BaseException):
    """The function needs values or memory. No `except Exception` in it may hide that."""


class Trace:
    """Takes calls as a tape does, but changes no buffer and is never flushed."""

    def __init__(self, operands: Sequence[Buffer] = (), is_pure: bool = False) -> None:
        """A function that `is_pure` may upload small *literals*, and assume `unlikely` flags."""
        self.is_pure, self.has_literals = is_pure, False
        self.assumed: list[Tensor] = []
        self.node = Node()
        self.buffers = [*dict.fromkeys(operands)]
        self.parameters: list[Any] = [0]
        self.waiting = 0
        self._slots = {buffer: slot for slot, buffer in enumerate(self.buffers)}
        self._made: set[Buffer] = set()

    def slot_of(self, buffer: Buffer) -> int | None:
        return self._slots.get(buffer)

    def has_made(self, buffer: Buffer) -> bool:
        return buffer in self._made

    def _enter(self, buffer: Buffer) -> int:
        slot = self._slots.setdefault(buffer, len(self.buffers))
        if slot == len(self.buffers):
            self.buffers.append(buffer)
        return slot

    def append(
        self,
        code: Code,
        operands: Sequence[Buffer],
        fresh: Sequence[Buffer],
        parameters: Sequence[Any],
    ) -> None:
        key = (code, *map(self._enter, operands), len(self.buffers))
        for buffer in fresh:
            self._enter(buffer)
        for number in code.overwritten:
            if operands[number] in self._made:
                operands[number].facts = None
        self._made.update(fresh)
        self.parameters += parameters
        self.node = Node(self.node, key)

    def refuse_memory(self) -> None:
        raise Untraceable

    def constant(self, upload: Callable[[], Any]) -> Any:
        """Return the array that `upload` makes, which every replay will find unchanged."""
        raise Untraceable

    def run(self, runtime: Runtime, call: Callable[[], Any]) -> Any:
        """What a signal's handler or a finaliser did meanwhile would be traced too, and lost."""
        is_ours = type(self) is Trace
        return (
            undisturbed(lambda: self._run(runtime, call)) if is_ours else self._run(runtime, call)
        )

    def _run(self, runtime: Runtime, call: Callable[[], Any]) -> Any:
        outer = runtime.scope.get()
        scope = Scope(outer.stream, outer.pool, outer)
        scope.trace = self
        try:
            runtime.scope.set(scope)
            return call()
        finally:
            runtime.scope.set(outer)


def traced(
    runtime: Runtime, arrays: Sequence[Tensor], call: Callable[[], Any], is_pure: bool = False
) -> Recipe | None:
    """Return None if the call needs values, warns, or uses or returns what a recipe cannot hold.

    The recipe serves arrays that share buffers as these do, at the same distances.
    """
    trace, warnings = Trace([array._buffer for array in arrays], is_pure), _errors.warnings_given()
    count = len(trace.buffers)
    try:
        returned = trace.run(runtime, call)
    except Untraceable:
        return None
    if not all(map(trace.has_made, trace.buffers[count:])) or _errors.warnings_given() != warnings:
        return None
    firsts = {array._buffer: n for n, array in reversed([*enumerate(arrays)])}
    operands = tuple([firsts[buffer] for buffer in trace.buffers[:count]])
    is_sequence = isinstance(returned, (tuple, list))
    results: list[Result | int | None] = []
    for each in [*(returned if is_sequence else [returned]), *trace.assumed]:
        if each is None or id(each) in map(id, arrays):
            results.append(None if each is None else [*map(id, arrays)].index(id(each)))
        elif not isinstance(each, Tensor) or (slot := trace.slot_of(each._buffer)) is None:
            return None
        else:
            is_new = slot >= count
            shift = each._offset - (0 if is_new else arrays[operands[slot]]._offset)
            results.append(Result(each, is_new, slot - count if is_new else operands[slot], shift))
    uses, parameters = tuple(trace.node.uses()), trace.parameters[1:]
    code = macro(uses, count, len(trace.buffers) - count) if uses else None
    shifts = tuple([(place, operands[slot]) for place, slot in code.offsets]) if code else ()
    for place, number in shifts:
        parameters[place] -= arrays[number]._offset
    sequence = getattr(returned, "_make", type(returned)) if is_sequence else None
    # An update never starts the tape, since more may follow.
    work = 0 if code is None or code.overwritten else trace.waiting
    # A write could not be taken back.
    if trace.assumed and code and code.overwritten:
        return None
    own = len(results) - len(trace.assumed)
    recipe = Recipe(code, operands, parameters, shifts, results[:own], sequence, work)
    recipe.assumed, recipe.has_literals = results[own:], trace.has_literals
    return recipe


def remember(runtime: Runtime, key: object, recipe: object) -> None:
    if len(runtime.recipes) >= MAX_RECIPES:
        runtime.recipes.clear()
    runtime.recipes[key] = recipe


def stand_ins(parts: Any, arrays: list[Tensor]) -> Any:
    """Give each array a buffer of its own, so that the recipe holds however they overlap."""
    if type(parts) is Tensor._public:
        arrays.append(
            array := array_on(Buffer(), parts._form, parts._layout, parts._offset % ALIGNMENT)
        )
        array._is_writable = parts._is_writable
        return array
    if type(parts) in (tuple, list):
        return type(parts)([stand_ins(part, arrays) for part in parts])
    return parts


def memoised(function: _Function) -> _Function:
    """Have a repeated call cost no more than recording its instructions in one step.

    The function may depend on its arrays' types and layouts and on its other arguments, but not on
    where the arrays lie. Calls with host arrays, or that need values, run in full.
    """

    @functools.wraps(function)
    def remembering(*args: Any, **options: Any) -> Any:
        return recall(function, args, options, _learn)

    return cast(_Function, remembering)


def memoised_creator(function: _Function) -> _Function:
    """The same for a function that may take no array. Its `device` must come by keyword."""

    @functools.wraps(function)
    def remembering(*args: Any, **options: Any) -> Any:
        return recall(function, args, options, _learn, True)

    return cast(_Function, remembering)


def _learn(
    runtime: Runtime, key: tuple[Any, ...], args: tuple[Any, ...], options: dict[str, Any]
) -> Recipe | None:
    # Calls that differ only in a number that keeps changing would never be repeated.
    rough = (_learn, *[part for part in key if type(part) not in (int, str, bytes)])
    if (count := runtime.recipes.get(rough, 0)) >= _MAX_VARIANTS:
        return None
    runtime.check_open()
    own: list[Tensor] = []
    args, options = stand_ins(args, own), {k: stand_ins(v, own) for k, v in options.items()}
    recipe = traced(runtime, own, lambda: key[0](*args, **options), is_pure=True)
    # The function itself knows which indices have been checked before.
    if recipe and recipe.code and any(each.is_kept for each, _ in recipe.code.body()):
        recipe = None
    remember(runtime, key, recipe)
    runtime.recipes[rough] = count + 1
    return recipe
