"""NumPy's floating-point error settings. Devices report nothing, so these govern host work only."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import geterr

__all__ = ["errstate", "geterr", "seterr"]

# A program that asks for these relies on hearing of every error.
_REFUSED_MODES = ("raise", "call", "log")


class errstate(np.errstate):
    """A context manager and decorator that sets how NumPy treats errors in work on the host."""

    __slots__ = ()

    def __init__(self, **modes: Any) -> None:
        _check(modes)
        super().__init__(**modes)


def seterr(
    all: Any = None, divide: Any = None, over: Any = None, under: Any = None, invalid: Any = None
) -> Mapping[str, object]:
    """Set how NumPy treats errors in work on the host, and return the old settings."""
    modes = {"all": all, "divide": divide, "over": over, "under": under, "invalid": invalid}
    _check(modes)
    return np.seterr(**modes)


def _check(modes: Mapping[str, Any]) -> None:
    for error, mode in modes.items():
        if mode in _REFUSED_MODES:
            raise ValueError(
                f"{error}={mode!r} is not supported, since devices do not report floating-point "
                "errors. Use 'ignore' or 'warn', and test the results with isfinite."
            )
