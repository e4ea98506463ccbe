"""Lets `torch.asarray` take our arrays from Python 3.12, where it would read them as raw bytes."""

from __future__ import annotations

import functools
import sys
from typing import Any

from xarrgpu._array.ndarray import ndarray
from xarrgpu._integrations.patching import Function, find


def taking_our_arrays(asarray: Function, as_tensor: Function) -> Function:
    """For an object without a buffer, `asarray` does as `as_tensor`, and refuses `copy=False`."""

    @functools.wraps(asarray)
    def ours(obj: Any, **options: Any) -> Any:
        if isinstance(obj, ndarray) and options.get("copy") is not False:
            obj = as_tensor(obj, dtype=options.get("dtype"), device=options.get("device"))
        return asarray(obj, **options)

    ours.__module__, ours.__qualname__ = "torch", "asarray"
    return ours


if sys.version_info >= (3, 12) and (_asarray := find("torch.asarray")):
    vars(sys.modules["torch"])["asarray"] = taking_our_arrays(_asarray, find("torch.as_tensor"))
