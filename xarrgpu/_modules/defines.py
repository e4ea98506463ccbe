"""Writes the macros that a module is given as lines of C."""

from __future__ import annotations

import contextlib
import re

import numpy as np

from xarrgpu._modules.reading.tokens import UnreadableError, lines_of
from xarrgpu._modules.signature import LANGUAGES

_MACRO = re.compile(r"[A-Za-z_$][\w$]*(\([\w ,.]*\))?")
_C_NAMES = {"?": "bool", "e": "half", "f": "float", "d": "double"}
_C_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def directive(word: str, name: object, value: str = "") -> str:
    """Return one line, which cannot reach into the next."""
    if not (isinstance(name, str) and _MACRO.fullmatch(name)):
        raise ValueError(f"{name!r} is not a macro's name")
    line = f"#{word} {name} {' '.join(value.splitlines())}\n"
    with contextlib.suppress(UnreadableError):
        if len(list(lines_of(f"{line}next"))) == 2:
            return line
    raise ValueError(f"the value of {name} ends inside a comment, or with a backslash: {value!r}")


def c_value(value: object, dialect: str) -> str:
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return _c_type(np.dtype(value), dialect)
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, (int, np.integer, np.bool_)):
        return str(int(value))
    if isinstance(value, (float, np.floating)) and np.isfinite(value):
        return f"{float(value)!r}{'' if isinstance(value, float) else 'f'}"
    raise TypeError(f"a define is a string, a finite number, a real dtype or None, not {value!r}")


def _c_type(dtype: np.dtype, dialect: str) -> str:
    if dtype.kind in "iu":
        twice = " long" if dialect == "cuda" and dtype.itemsize == 8 else ""
        sign = "unsigned " if dtype.kind == "u" else "signed " * (dtype.itemsize == 1)
        return f"{sign}{_C_INTEGERS[dtype.itemsize]}{twice}"
    if dtype.char not in _C_NAMES:
        raise TypeError(
            f"{LANGUAGES[dialect]} has no plain type for {dtype}: define it as a string"
        )
    return _C_NAMES[dtype.char]
