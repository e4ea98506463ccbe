"""Numbers that the host has stay there: as results of functions of numbers, and as arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xarrgpu._engine.known import values_of
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions.operands import NUMBER_TYPES
from xarrgpu._kernels.host_threads import QUIET

# These say where a result goes, or what shape it has.
_FOR_ARRAYS = frozenset(["out", "where", "device", "keepdims"])
_SCALAR_FUNCTIONS = """all amax amin angle any around clip dot fix i0 imag isclose iscomplex
    isneginf isposinf isreal max mean min nan_to_num prod real round sinc sum"""
# Besides the ufuncs, NumPy's functions of these names give a scalar for numbers.
SCALAR_FUNCTIONS = frozenset(_SCALAR_FUNCTIONS.split())


def are_numbers(args: Sequence[Any], options: Mapping[str, Any]) -> bool:
    """Tell whether a call has only Python's and NumPy's scalars to compute with."""
    if not args or not NUMBER_TYPES.issuperset(map(type, args)):
        return False
    return _FOR_ARRAYS.isdisjoint(options) and all(map(_is_plain_option, options.values()))


def _is_plain_option(value: Any) -> bool:
    return value is None or type(value) in NUMBER_TYPES or isinstance(value, (str, type, np.dtype))


def of_numbers(theirs: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Return NumPy's result, without its floating-point warnings."""
    return QUIET.copy().run(theirs, *args, **options)


def with_known_shift(roll: Callable[..., Any]) -> Callable[..., Any]:
    """A shift that is a number is part of a call's recipe, and needs no table of positions."""

    @functools.wraps(roll)
    def rolling(*args: Any, **options: Any) -> Any:
        if len(args) > 1:
            if type(args[1]) is not int and isinstance(args[0], Tensor):
                return roll(args[0], _as_integers(args[1]), *args[2:], **options)
        elif args and "shift" in options and isinstance(args[0], Tensor):
            options["shift"] = _as_integers(options["shift"])
        return roll(*args, **options)

    return rolling


def _as_integers(given: Any) -> Any:
    if type(given) in (tuple, list):
        return tuple([_known_integers(each) for each in given])
    return _known_integers(given)


def _known_integers(given: Any) -> Any:
    if isinstance(given, np.integer):
        return int(given)
    if isinstance(given, Tensor) and given.dtype.kind in "iu":
        values = values_of(given)
        return given if values is None else values.tolist()
    return given
