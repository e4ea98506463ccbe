"""Gives xarrgpu to the user's modules where they import NumPy.

`sys.modules` keeps NumPy, so libraries, compiled code and pickles find it as always. A child
process loads this before NumPy, so it imports only the standard library.
"""

from __future__ import annotations

import builtins
import functools
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

from xarrgpu._callers import also, aware, is_users, module_of, redirected

_import, _import_module = builtins.__import__, importlib.import_module
_is_hooked = _is_on = False


def redirect(packages: Iterable[str] = ()) -> None:
    """Start, for the user's modules and for these installed ones."""
    global _import, _import_module, _is_hooked, _is_on
    also.update(packages)
    _is_on = True
    if not _is_hooked:
        _import, _import_module, _is_hooked = builtins.__import__, importlib.import_module, True
        builtins.__import__ = _replacing(_import, _import_statement)
        importlib.import_module = _replacing(_import_module, _import_by_name)


def stop_redirecting() -> None:
    """The hooks stay, since others may have been laid over them."""
    global _is_on
    _is_on = False
    for names in (also, redirected, aware):
        names.clear()


def _import_statement(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    try:
        theirs = _import(name, globals, locals, fromlist, level)
    except BaseException as error:
        _drop_first_frame(error)
        raise
    # C code, such as pickle's, passes an empty list and then looks in `sys.modules`.
    if level or fromlist == [] or not _is_redirected(name):
        return theirs
    ours = _counterpart(name)
    return _offering(fromlist, ours, theirs) if fromlist else _counterpart("numpy")


def _import_by_name(name: str, package: str | None = None) -> ModuleType:
    try:
        theirs = _import_module(name, package)
    except BaseException as error:
        _drop_first_frame(error)
        raise
    whole = importlib.util.resolve_name(name, package)
    return _counterpart(whole) if _is_redirected(whole) else theirs


def _replacing(plain: object, hook: Any) -> Any:
    # A warning's `stacklevel` passes over files that are named like the import system's own.
    hook.__code__ = hook.__code__.replace(co_filename="<xarrgpu importlib._bootstrap>")
    return functools.update_wrapper(hook, plain)  # type: ignore[arg-type]


def _drop_first_frame(error: BaseException) -> None:
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def _is_redirected(name: str) -> bool:
    """Note the importer, which is the caller of the hook that calls this."""
    package = name.partition(".")[0]
    if package not in ("numpy", "xarrgpu") or not _is_on:
        return False
    caller = sys._getframe(1).f_back
    if caller is None or not is_users(caller):
        return False
    (redirected if package == "numpy" else aware).add(module_of(caller))
    return package == "numpy"


@functools.cache
def _counterpart(name: str) -> ModuleType:
    """Return what stands for a module of NumPy's, and make it an attribute of its parent's."""
    parent, _, last = name.rpartition(".")
    if not parent:
        _import_module("xarrgpu._integrations.redirected")
        return sys.modules["xarrgpu"]
    above, found = _counterpart(parent), sys.modules[name]
    if above is not sys.modules[parent]:
        if not last.startswith("_") and hasattr(above, "__path__"):
            found = _import_module(name.replace("numpy", "xarrgpu", 1))
        vars(above).setdefault(last, found)
    return found


def _offering(names: Sequence[str], ours: ModuleType, theirs: ModuleType) -> ModuleType:
    """Return the module for a `from` statement.

    `*` must give NumPy's names alone: our `Pool` and `reduce` would replace the script's own.
    """
    if "*" in names:
        names = getattr(theirs, "__all__", None) or [n for n in dir(theirs) if n[0] != "_"]
    elif all(hasattr(ours, name) or not hasattr(theirs, name) for name in names):
        return ours
    offer = ModuleType(theirs.__name__)
    for name in names:
        source = ours if name != "__version__" and hasattr(ours, name) else theirs
        if hasattr(source, name):
            setattr(offer, name, getattr(source, name))
    vars(offer)["__all__"] = [*names]
    return offer
