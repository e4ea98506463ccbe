"""The calls that work on what a mask chooses without counting it.

Each returns None where it does not apply. The caller then makes the call as it is, which counts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from xarrgpu._engine.covers import snapshot
from xarrgpu._engine.definitions import are_equal
from xarrgpu._engine.layout import SCALAR, dense
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.uncounted import (
    State,
    Uncounted,
    count_each,
    made,
    state_of,
    view_made,
)
from xarrgpu._functions.operands import NUMBER_TYPES
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

Function: TypeAlias = Callable[..., Any]
# Takes a function, and the arguments and the options of a call.
Rule: TypeAlias = Callable[[Function, Sequence[Any], dict[str, Any]], Any]

_SETTINGS = (type(None), type, str, np.dtype)
_OPTIONS = frozenset(["a_max", "a_min", "casting", "copy", "decimals", "dtype", "max", "min"])


def current_state(array: object) -> State | None:
    """Return that of an uncounted array which was chosen on this stream and in this pool."""
    state = state_of(array) if type(array) is Uncounted.kind else None
    if type(state) is State and state.values._form.runtime.scope.get() is state.choice.scope:
        return state
    return None


def like_states(arrays: Sequence[Any]) -> list[State] | None:
    """Return the states of arrays that one mask chose."""
    states: list[Any] = [*map(current_state, arrays)]
    return states if all(each and _are_like(states[0], each) for each in states) else None


def _are_like(state: State, other: State) -> bool:
    return state.choice is other.choice or are_equal(state.choice.flags, other.choice.flags)


def _constant(operand: Any, rank: int) -> Any:
    """Return an operand that has at most the `rank` axes after the mask's, or else None."""
    kind = type(operand)
    if kind is list or kind is tuple:
        return np.array(operand) if rank and NUMBER_TYPES.issuperset(map(type, operand)) else None
    if kind is np.ndarray:
        return operand.copy() if operand.ndim <= rank and operand.dtype.kind in "biufc" else None
    return operand if kind is Tensor._public and len(operand._layout.shape) <= rank else None


def _kept(operand: Any) -> Any:
    """Return it as it is now, for a function that may be called again after a write to it."""
    if type(operand) is not Tensor._public or operand._layout is SCALAR:
        return operand
    return snapshot(operand, dense(operand._layout.shape))


def mapped_state(function: Function, operands: Sequence[Any], is_power: bool) -> State | None:
    """Return the state of an elementwise function's result, which may be that of an operand."""
    first, given, values, has_others = None, [*operands], [*operands], False
    for place, operand in enumerate(operands):
        if type(operand) is not Uncounted.kind:
            has_others = has_others or type(operand) not in NUMBER_TYPES
            continue
        state = given[place] = state_of(operand)
        if type(state) is not State:
            return None
        if first is None:
            first = state
        elif first.trail != state.trail or not (
            first.choice is state.choice or _are_like(first, state)
        ):
            return None
        values[place] = state.values
    if first is None or first.values._form.runtime.scope.get() is not first.choice.scope:
        return None
    for place, operand in enumerate(given if has_others else ()):
        kind = type(operand)
        if kind is not State and kind not in NUMBER_TYPES and not isinstance(operand, _SETTINGS):
            given[place] = values[place] = _constant(operand, first.trail)
            if given[place] is None:
                return None
    if is_power and _may_refuse(*values):
        return None
    try:
        result = function(*values)
    except synchronous(ValueError):
        # The message is to name the selection's own shape.
        return None
    if result is first.values:
        return first
    if type(result) is not Tensor._public:
        return None
    state = State(first.choice, result, first.trail)
    return state if not state.is_large or state.derive(function, [*map(_kept, given)]) else None


def _may_refuse(base: Any, exponent: Any) -> bool:
    """A negative exponent of an integer is an error only where it is chosen."""
    if not isinstance(exponent, Tensor) or exponent.dtype.kind != "i":
        return False
    return np.result_type(getattr(base, "dtype", base)).kind not in "fc"


def mapped(function: Function, operands: Sequence[Any], is_power: bool = False) -> ndarray | None:
    state = mapped_state(function, operands, is_power)
    if state is None:
        return None
    # A function that has nothing to do may return its first operand.
    is_same = type(operands[0]) is Uncounted.kind and state_of(operands[0]) is state
    return operands[0] if is_same else made(state)


def mapped_or_counted(function: Function, operands: Sequence[Any], is_power: bool) -> ndarray:
    if (result := mapped(function, operands, is_power)) is not None:
        return result
    count_each(operands)
    return function(*operands)  # type: ignore[no-any-return]


def viewed(array: ndarray, whole: Function, chosen: Function) -> ndarray | None:
    """Return a view that keeps the mask's axis and any before it, given how each form is viewed."""
    state = current_state(array)
    if state is None:
        return None
    values = whole(state.values)
    if values is state.values:
        return array
    view = State(state.choice, values, state.trail + values.ndim - state.values.ndim)
    return view_made(array, state, view) if view.derive(chosen, [state]) else None


def _elementwise(fewest: int, most: int) -> Rule:
    """The rule for a function that takes so many arguments by position, none of them an output."""

    def rule(function: Function, args: Sequence[Any], options: dict[str, Any]) -> Any:
        if not (fewest <= len(args) <= most and _OPTIONS.issuperset(options)):
            return None
        first, names = len(args), [*options]

        def call(*given: Any) -> Any:
            return function(*given[:first], **dict(zip(names, given[first:], strict=True)))

        return mapped(call, (*args, *options.values())) if options else mapped(function, args)

    return rule


def _on_first(rule: Rule) -> Rule:
    """The other arguments of these say nothing about the result's shape."""
    return lambda function, args, options: (
        rule(function, args, options) if type(args[0]) is Uncounted.kind else None
    )


def _part(function: Function, args: Sequence[Any], options: dict[str, Any]) -> Any:
    is_plain = len(args) == 1 and not options and args[0].dtype.kind == "c"
    return viewed(args[0], function, function) if is_plain else None


def _exact_total(kinds: str) -> Rule:
    """The rule for a reduction whose result, for these kinds of element, no order can change."""

    def rule(function: Function, args: Sequence[Any], options: dict[str, Any]) -> Any:
        state = None if options or len(args) > 1 else current_state(args[0])
        if state is None or state.trail or state.is_large or state.values.dtype.kind not in kinds:
            return None
        return function(state.values, where=state.choice.flags)

    return rule


RULES: dict[str, Rule] = {
    "where": _elementwise(3, 3),
    "clip": _elementwise(1, 3),
    **dict.fromkeys(["around", "astype", "round"], _on_first(_elementwise(1, 2))),
    **dict.fromkeys(["conj", "conjugate", "copy"], _on_first(_elementwise(1, 1))),
    **dict.fromkeys(["imag", "real"], _part),
    **dict.fromkeys(["all", "any"], _exact_total("biufc")),
    "sum": _exact_total("biu"),
}


def sparing_the_count(function: Function, name: str) -> Function:
    """Return the public function of that name, with any rule that it has."""
    rule = RULES.get(name)
    if rule is None:
        return function

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        found = rule(function, args, options) if Uncounted.kind in map(type, args) else None
        return function(*args, **options) if found is None else found

    return call
