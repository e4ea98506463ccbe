"""Lets `json` write our float64 scalars, as it does NumPy's, which are Python floats."""

from __future__ import annotations

from typing import Any

from xarrgpu._array.ndarray import ndarray
from xarrgpu._dtypes import FLOAT64
from xarrgpu._functions.inspection import isscalar
from xarrgpu._integrations.patching import Function, wrap_method


def _taking_floats(default: Function) -> Function:
    def ours(self: Any, o: Any) -> Any:
        is_float = isinstance(o, ndarray) and isscalar(o) and o.dtype == FLOAT64
        return o.item() if is_float else default(self, o)

    return ours


wrap_method(_taking_floats, "json.JSONEncoder", "default")
