"""Wraps another library's internal function, where it has no public hook."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeAlias

Function: TypeAlias = Callable[..., Any]


def find(*paths: str) -> Any:
    """Return the first of these dotted names that a loaded module has, or None."""
    for path in paths:
        module, _, name = path.rpartition(".")
        if (found := getattr(sys.modules.get(module), name, None)) is not None:
            return found
    return None


def wrap(wrapper: Callable[[Function], Function], *paths: str) -> bool:
    """Replace a function in every module of its library, and tell whether it was found.

    `paths` are the homes that it has had. Without it, the caller must keep results right.
    """
    theirs, library = find(*paths), paths[0].partition(".")[0]
    if theirs is None:
        return False
    ours, name = functools.wraps(theirs)(wrapper(theirs)), paths[0].rpartition(".")[2]
    for module_name, module in sys.modules.copy().items():
        is_of_library = module_name.partition(".")[0] == library
        if is_of_library and getattr(module, "__dict__", {}).get(name) is theirs:
            setattr(module, name, ours)
    return True


def wrap_method(wrapper: Callable[[Function], Function], path: str, name: str) -> None:
    """Replace a method of the class at `path`, if there is one."""
    kind = find(path)
    if isinstance(kind, type) and any(name in vars(base) for base in kind.__mro__):
        theirs = getattr(kind, name)
        setattr(kind, name, functools.wraps(theirs)(wrapper(theirs)))


def redirect(function: object, call: Callable[[Function, Any, Any], Any]) -> None:
    """Have a function hand its former self, its arguments and its options to `call`.

    It is changed in place, since `from library import function` may have come before xarrgpu.
    """
    if not isinstance(function, FunctionType) or function.__closure__:
        return
    theirs = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    theirs.__kwdefaults__ = function.__kwdefaults__
    theirs.__annotations__ = function.__annotations__
    function.__code__ = _trampoline.__code__
    function.__kwdefaults__ = {"_xarrgpu_call": functools.partial(call, theirs)}
    function.__dict__["__wrapped__"] = theirs


def _trampoline(*args: Any, _xarrgpu_call: Any, **options: Any) -> Any:
    # This code runs with the other library's globals.
    return _xarrgpu_call(args, options)


def wrap_or_warn(wrapper: Callable[[Function], Function], *paths: str, loss: str) -> bool:
    is_wrapped = wrap(wrapper, *paths)
    if not is_wrapped:
        warn_of_missing(paths[0], loss)
    return is_wrapped


def warn_of_missing(path: str, loss: str) -> None:
    message = f"This release of {path.partition('.')[0]} has no {path}, so {loss}."
    warnings.warn(message, RuntimeWarning, stacklevel=2)
