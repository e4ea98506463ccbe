"""Tells whether two arrays have memory in common."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._functions.operands import ArrayLike, own
from xarrgpu._tensor.tensor import Tensor

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["may_share_memory", "shares_memory"]


def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: Any = -1) -> bool:
    """Tell whether an element of `a` overlaps one of `b`."""
    return _overlap(np.shares_memory, own(a), own(b), max_work)


def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: Any = 0) -> bool:
    """Tell whether the ranges of addresses that `a` and `b` span overlap."""
    return _overlap(np.may_share_memory, own(a), own(b), max_work)


def _overlap(solve: Callable[..., bool], a: ArrayLike, b: ArrayLike, max_work: Any) -> bool:
    spaces = [_address_space(each) for each in (a, b)]
    if spaces[0] is not spaces[1]:
        return False
    if a is b and isinstance(a, Tensor):
        return a._layout.size > 0
    return solve(*[_outline(x) if isinstance(x, Tensor) else x for x in (a, b)], max_work)  # type: ignore[arg-type]


def _address_space(operand: ArrayLike) -> object:
    """Return None for the host's memory. What has no addresses yet is a space of its own."""
    if not isinstance(operand, Tensor):
        return operand if isinstance(operand, (list, tuple)) else None
    form = operand._value[0]
    return operand if form.pending else None if form.runtime.host_visible else form.runtime


def _outline(array: ndarray) -> Any:
    """Describe where the elements lie, for NumPy's solver, which never reads them."""
    interface = {
        "version": 3,
        "typestr": array.dtype.str,
        "shape": array.shape,
        "strides": array.strides,
        "data": (array._value[1][0].address, True),
    }
    return SimpleNamespace(__array_interface__=interface)
