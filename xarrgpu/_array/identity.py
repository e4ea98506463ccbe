"""What `isinstance` and error messages make of an array."""

from __future__ import annotations

import abc
import functools
import numbers
import sys
from typing import Any

from xarrgpu._array.builtin_callers import is_formatting, tests_a_class
from xarrgpu._callers import is_users, package_of, redirected, stack, takes_us_for_numpy
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions.operands import HostSubclass

_NAME = vars(type)["__name__"]
_ABSTRACT_TEST = abc.ABCMeta.__instancecheck__.__code__
# These would download a number, to make an array of it again.
_HOLDING_OUR_ARRAYS = ("dask", "xarray")
_NUMBERS = {"i": numbers.Integral, "u": numbers.Integral, "f": numbers.Real, "c": numbers.Complex}


class ArrayType(type):
    """Errors from C name the class in full, as they do NumPy's, and not as a bare `ndarray`."""

    def __new__(cls, name: str, bases: tuple[type, ...], names: Any, **options: Any) -> Any:
        if str(names.get("__module__")).partition(".")[0] == "xarrgpu":
            made = super().__new__(cls, name, bases, names, **options)
            _NAME.__set__(made, f"xarrgpu.{name}")
            return made
        # No device keeps a class, so a program's subclass is one of NumPy's array.
        bases = tuple(HostSubclass if base is Tensor._public else base for base in bases)
        return type(name, bases, names, **options)

    @property
    def __name__(cls) -> str:  # type: ignore[override]
        """Code compares this with "ndarray", so only a library's message gets the full name."""
        name, caller = str(_NAME.__get__(cls)), sys._getframe(1)
        is_bare = is_users(caller) or "__module__" in caller.f_code.co_names
        return name if not is_bare and is_formatting(caller) else cls.__qualname__


def _class_of(x: Tensor) -> type:
    """`isinstance` asks this once the real class has failed it.

    A scalar result has the class of an array, which the hot paths rely on. Only a script's own
    `isinstance` may take it for NumPy's scalar: other code would go on to read it as one.
    """
    if x._layout is not SCALAR or (caller := sys._getframe().f_back) is None:
        return type(x)
    if caller.f_code is _ABSTRACT_TEST:
        packages = (package_of(frame) for frame in stack(caller.f_back))
        if next((each for each in packages if each != "numpy"), None) not in _HOLDING_OUR_ARRAYS:
            return _number_class(x.dtype.kind)
    elif redirected and takes_us_for_numpy(caller) and tests_a_class(caller):
        return x.dtype.type
    return type(x)


@functools.cache
def _number_class(kind: str) -> type:
    if kind not in _NUMBERS:
        return Tensor._public
    members = {"__slots__": (), "__module__": "xarrgpu"}
    return _NUMBERS[kind].register(ArrayType("ndarray", (Tensor._public,), members))


apparent_class = property(_class_of, vars(object)["__class__"].__set__)
