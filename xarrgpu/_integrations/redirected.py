"""Answers two questions as NumPy would, for the modules that were given xarrgpu in its place."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from xarrgpu._array.identity import ArrayType
from xarrgpu._array.ndarray import ndarray
from xarrgpu._callers import is_pythons, stack, takes_us_for_numpy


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


_names = vars(sys.modules["xarrgpu"])
_others, _version = _names["__getattr__"], _names.pop("__version__")
_names["__getattr__"] = _attribute
ArrayType.__instancecheck__ = _is_instance  # type: ignore[method-assign]
