"""Behaves as NumPy would in a few places, for the modules that were given xarrgpu instead."""

from __future__ import annotations

import array
import functools
import sys
from typing import Any

import numpy as np

from xarrgpu._array.identity import ArrayType
from xarrgpu._array.ndarray import ndarray
from xarrgpu._callers import is_pythons, stack, takes_us_for_numpy
from xarrgpu._integrations.patching import Function

_CONVERSIONS = ("asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "require")
_OPTIONS = {"dtype", "order", "requirements"}
_HOST_MEMORY = (np.ndarray, array.array, bytearray, memoryview)


def _is_asked_for_numpy() -> bool:
    # `assertIsInstance` and its like ask for their callers.
    frames = stack(sys._getframe(1).f_back)
    asker = next((frame for frame in frames if not is_pythons(frame)), None)
    return asker is not None and takes_us_for_numpy(asker)


def _is_instance(cls: type, candidate: object) -> bool:
    """Libraries return NumPy's arrays, which a script must still know for arrays."""
    if type.__instancecheck__(cls, candidate):
        return True
    return cls is ndarray and issubclass(type(candidate), np.ndarray) and _is_asked_for_numpy()


def _attribute(name: str) -> Any:
    """A script that saw our version would take the way for an ancient NumPy."""
    if name != "__version__":
        return _others(name)
    return np.__version__ if _is_asked_for_numpy() else _version


def _is_temporary(args: tuple[Any, ...]) -> bool:
    """Tell whether only the tuple leads to the first argument's memory."""
    return sys.getrefcount(args[0]) == 2 and type(args[0]) is np.ndarray and args[0].flags.owndata


def _sharing_host_memory(ours: Function, theirs: Function) -> Function:
    """Where NumPy makes no copy, an upload would lose a script's writes through the result."""

    @functools.wraps(ours)
    def convert(*args: Any, **options: Any) -> Any:
        is_host = args and issubclass(type(args[0]), _HOST_MEMORY) and options.keys() <= _OPTIONS
        if is_host and not _is_temporary(args) and _is_asked_for_numpy():
            made = theirs(*args, **options)
            if made.flags.writeable and np.may_share_memory(made, args[0]):
                return made
        return ours(*args, **options)

    convert.__module__, convert.__qualname__ = "xarrgpu", theirs.__name__
    return convert


_names = vars(sys.modules["xarrgpu"])
_others, _version = _names["__getattr__"], _names.pop("__version__")
_names["__getattr__"] = _attribute
for _name in _CONVERSIONS:
    _names[_name] = _sharing_host_memory(_names[_name], getattr(np, _name))
ArrayType.__instancecheck__ = _is_instance  # type: ignore[method-assign]
