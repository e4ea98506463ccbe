"""The subclass of `ndarray` for what a mask chooses, until the mask has been counted."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.uncounted import Uncounted, count, count_each, replace_state
from xarrgpu._engine.views import outline_of
from xarrgpu._functions.uncounted_calls import (
    Function,
    current_state,
    mapped,
    mapped_state,
    sparing_the_count,
    viewed,
)
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_UNARY = ("neg", "pos", "abs", "invert")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
_METHODS = ("all", "any", "astype", "clip", "conj", "conjugate", "copy", "round", "sum")
_PARTS = ("real", "imag")
_KNOWN = ("_form", "_is_writable", "_runtime", "device", "dtype", "itemsize")

_ALL = slice(None)


def _operator(word: str, plain: Function) -> Function:
    function, is_power = getattr(operator, f"__{word}__"), word == "pow"

    def method(*operands: Any) -> Any:
        if len(operands) < 3 and (result := mapped(function, operands, is_power)) is not None:
            return result
        count_each(operands)
        return plain(*operands)

    return method


def _reflected(word: str, plain: Function) -> Function:
    function, is_power = getattr(operator, f"__{word}__"), word == "pow"

    def method(self: ndarray, other: Any) -> Any:
        if (result := mapped(function, (other, self), is_power)) is not None:
            return result
        count_each((self, other))
        # Python asks a subclass first, even on the right.
        return function(other, self) if type(other) is Tensor._public else plain(self, other)

    return method


def _update(word: str, plain: Function) -> Function:
    function, is_power = getattr(operator, f"__{word}__"), word == "pow"

    def updated(array: ndarray, other: Any) -> ndarray | None:
        """Return what an update would leave in the array, or None if it would be refused."""
        result: ndarray = function(array, other)
        if result._layout is not array._layout and result.shape != array.shape:
            return None
        if result._form is array._form:
            return result
        is_allowed = np.can_cast(result.dtype, array.dtype, "same_kind")
        return result.astype(array.dtype) if is_allowed else None

    def method(self: ndarray, other: Any) -> Any:
        if (old := current_state(self)) is not None and not old.is_aliased:
            new = mapped_state(updated, (self, other), is_power)
            if new is not None and new.choice is old.choice and replace_state(self, old, new):
                return self
        count_each((self, other))
        return plain(self, other)

    return method


def _get_item(array: ndarray, key: Any) -> Any:
    """A subscript that leaves the mask's axis as the first needs no count."""
    items, state = key if type(key) is tuple else (key,), current_state(array)
    if state is not None and items and outline_of(SCALAR, items) is not None:
        first, rest, rank = items[0], items[1:], state.choice.flags.ndim
        taken = sum(item is not None for item in rest)
        if first is Ellipsis and taken <= state.trail:
            whole = items
        elif type(first) is slice and first.start is first.stop is first.step is None:
            whole = (_ALL,) * rank + rest
        else:
            whole = ()
        if whole and state.values.ndim == rank + state.trail:
            try:
                view = viewed(array, operator.itemgetter(whole), operator.itemgetter(items))
            except synchronous(IndexError):
                view = None
            if view is not None:
                return view
    count(array)
    return array[key]


def derive_from(public: type[ndarray]) -> None:
    members: dict[str, Any] = {"__slots__": (), "__module__": public.__module__}
    for word in (*_UNARY, *_COMPARISONS, *_ARITHMETIC, *_BITWISE):
        members[f"__{word}__"] = _operator(word, getattr(public, f"__{word}__"))
    for word in (*_ARITHMETIC, *_BITWISE):
        members[f"__r{word}__"] = _reflected(word, getattr(public, f"__r{word}__"))
        members[f"__i{word}__"] = _update(word, getattr(public, f"__i{word}__"))
    for name in _METHODS:
        members[name] = sparing_the_count(getattr(public, name), name)
    for name in _PARTS:
        part = getattr(public, name)
        members[name] = part.getter(sparing_the_count(part.fget, name))
    members["__getitem__"] = _get_item
    Uncounted.known = frozenset((*_KNOWN, *_METHODS, *_PARTS))
    Uncounted.kind = type(public.__name__, (Uncounted, public), members)
