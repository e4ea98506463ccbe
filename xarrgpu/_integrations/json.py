"""Lets `json` write our float64 scalars, as it does NumPy's, which are Python floats."""

from __future__ import annotations

from functools import partial
from typing import Any

from xarrgpu._array.ndarray import ndarray
from xarrgpu._dtypes import FLOAT64
from xarrgpu._functions.inspection import isscalar
from xarrgpu._integrations.patching import Function, wrap


def _taking_floats(default: Function, o: Any) -> Any:
    is_float = isinstance(o, ndarray) and isscalar(o) and o.dtype == FLOAT64
    return o.item() if is_float else default(o)


def _with_our_default(make_encoder: Function) -> Function:
    """Ours goes first, since a program's own, such as `str`, would write a float as text."""
    return lambda markers, default, *args, **options: make_encoder(
        markers, partial(_taking_floats, default), *args, **options
    )


for _name in ("c_make_encoder", "_make_iterencode"):
    wrap(_with_our_default, f"json.encoder.{_name}")
