"""Lets numba's functions for the CPU take our arrays, and call our functions.

numba compiles for NumPy's arrays and functions alone. Where a release lacks one of the names that
are wrapped here, it raises its own typing error.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

import numpy as np

from xarrgpu._array.ndarray import ndarray
from xarrgpu._functions.round_trip import downloaded, mapped
from xarrgpu._functions.stand_ins import HostFunction, HostModule
from xarrgpu._integrations.kept_copies import call_compiled, fetched
from xarrgpu._integrations.patching import Function, wrap, wrap_method

_NAMESPACES = ("", ".fft", ".lib", ".lib.stride_tricks", ".linalg", ".random")
_PLAIN = frozenset((bool, int, float, complex, np.ndarray, np.float64, np.int64))


@functools.cache
def _counterparts() -> dict[int, Any]:
    """Return NumPy's namesake for the identity of each of our modules and functions."""
    found = {}
    for path in _NAMESPACES:
        ours, theirs = sys.modules[f"xarrgpu{path}"], __import__(f"numpy{path}", fromlist=["_"])
        found[id(ours)] = theirs
        for name, value in [*vars(ours).items()]:
            if name in getattr(theirs, "__all__", ()) and callable(value):
                found[id(value)] = getattr(theirs, name)
    return found


def _for_numpy(value: Any) -> Any:
    if isinstance(value, HostFunction):
        return value.__wrapped__
    if isinstance(value, HostModule):
        return value._module
    if callable(value) or isinstance(value, ModuleType):
        return _counterparts().get(id(value), value)
    # numba freezes a global array, so a copy is as good.
    return downloaded(value) if isinstance(value, ndarray) else value


def _reading_numpy(look_up: Function) -> Function:
    def ours(*args: Any) -> Any:
        found = look_up(*args)
        return mapped(found, _for_numpy) if isinstance(found, tuple) else _for_numpy(found)

    return ours


def _only_fetches_or_stores(function: Any) -> bool:
    """Tell whether it is a jitclass's setter or a typed container's, which read no elements."""
    plain = getattr(function, "py_func", None)
    if plain is not None and plain.__module__ is None:
        return bool(plain.__name__ == "mutator")
    return plain is not None and str(plain.__module__).startswith("numba.typed.")


def _with_our_getters(specialise: Function) -> Function:
    """A jitclass's getters are compiled code, which is called without a dispatcher."""

    def getting(get: Function) -> Function:
        return lambda self: fetched(get(self))

    @functools.cache
    def ours(kind: Any) -> Any:
        box = specialise(kind)
        for name in kind.struct:
            if isinstance(field := vars(box).get(name), property) and field.fget is not None:
                setattr(box, name, field.getter(getting(field.fget)))
        return box

    return ours


def _taking_our_arrays(call: Function) -> Function:
    def ours(self: Any, /, *args: Any, **options: Any) -> Any:
        if not options and _PLAIN.issuperset(map(type, args)):
            return call(self, *args)
        return call_compiled(
            functools.partial(call, self), args, options, _only_fetches_or_stores(self)
        )

    return ours


for _name in ("get_global_value", "get_closure_value"):
    wrap_method(_reading_numpy, "numba.core.interpreter.Interpreter", _name)
wrap(_with_our_getters, "numba.experimental.jitclass.boxing._specialize_box")
for _class in (
    "core.registry.CPUDispatcher",
    "np.ufunc.gufunc.GUFunc",
    "stencils.stencil.StencilFunc",
):
    wrap_method(_taking_our_arrays, f"numba.{_class}", "__call__")
