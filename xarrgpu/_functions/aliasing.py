"""Tells whether two arrays have memory in common."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from xarrgpu._engine.memory import distance, is_pending, materialize, may_overlap
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions.operands import ArrayLike, own

__all__ = ["may_share_memory", "shares_memory"]


def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: Any = -1) -> bool:
    """Tell whether an element of `a` overlaps one of `b`."""
    return _overlap(np.shares_memory, own(a), own(b), max_work)


def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: Any = 0) -> bool:
    """Tell whether the ranges of addresses that `a` and `b` span overlap."""
    return _overlap(np.may_share_memory, own(a), own(b), max_work)


def _overlap(solve: Callable[..., bool], a: ArrayLike, b: ArrayLike, max_work: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor) and not may_overlap(a, b):
        return False
    if _address_space(a) is not _address_space(b):
        return False
    if a is b and isinstance(a, Tensor):
        return a._layout.size > 0
    is_mixed = isinstance(a, Tensor) != isinstance(b, Tensor)
    if is_mixed and is_pending(a if isinstance(a, Tensor) else b):
        return False
    a, b = (each if isinstance(each, Tensor) else np.asarray(each) for each in (a, b))
    # Views of one buffer need no memory to be compared, and under a capture they have none.
    apart = distance(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else None
    first, second = (_address(a), _address(b)) if apart is None else (0, apart)
    (low, high), (other_low, other_high) = _bounds(a, first), _bounds(b, second)
    if high <= other_low or other_high <= low:
        return False
    # A device's addresses may be too large for a pointer, and only their difference matters.
    origin = min(low, other_low) - 1
    return solve(_outline(a, first - origin), _outline(b, second - origin), max_work)


def _address_space(operand: ArrayLike) -> object:
    """Return None for the host's memory. A list is a space of its own."""
    if not isinstance(operand, Tensor):
        return operand if isinstance(operand, (list, tuple)) else None
    return None if operand._runtime.host_visible else operand._runtime


def _address(array: Any) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else materialize(array).address


def _bounds(array: Any, address: int) -> tuple[int, int]:
    if isinstance(array, Tensor):
        layout, itemsize = array._layout, array.dtype.itemsize
        return address + layout.low * itemsize, address + layout.high * itemsize
    return byte_bounds(array)


def _outline(array: Any, address: int) -> Any:
    """Describe where the elements lie, for NumPy's solver, which never reads them."""
    interface = {
        "version": 3,
        # NumPy 2.1.0 crashes on raw bytes ("V") that have no description.
        "typestr": f"|S{array.itemsize}",
        "shape": array.shape,
        "strides": array.strides,
        "data": (address, True),
    }
    return SimpleNamespace(__array_interface__=interface)
