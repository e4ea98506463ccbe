"""Tells whether a kernel would write elements that it also reads."""

from __future__ import annotations

from functools import lru_cache
from math import gcd
from types import SimpleNamespace
from typing import Any

import numpy as np

from xarrgpu._engine.layout import Layout

# The steps after which NumPy's solver gives up, and two layouts count as meeting.
_MOST_WORK: Any = 1000
# Any address will do for arrays that are never read, if their offsets leave it positive.
_ORIGIN = 1 << 61


def conflicts(
    itemsize: int, target_itemsize: int, source: Layout, distance: int, target: Layout
) -> bool:
    """Tell whether one position would write an element that another reads, within one buffer.

    The source starts `distance` bytes after the target.
    """
    if not distance and source is target and itemsize == target_itemsize:
        return False
    if target.size <= 1 or are_apart(itemsize, target_itemsize, source, distance, target):
        return False
    return bool(distance) or itemsize != target_itemsize or not _map_alike(source, target)


def are_apart(itemsize: int, its_itemsize: int, view: Layout, distance: int, other: Layout) -> bool:
    """Tell whether two views of one buffer are known to have no byte in common."""
    if (
        distance + view.low * itemsize >= other.high * its_itemsize
        or distance + view.high * itemsize <= other.low * its_itemsize
    ):
        return True
    if itemsize != its_itemsize or distance % itemsize:
        return False
    # Columns differ modulo their stride, however a loop moves them.
    elements, period = distance // itemsize, gcd(*view.strides, *other.strides)
    return bool(period and elements % period) or not _meet(view, other, elements)


@lru_cache(4096)
def _meet(source: Layout, target: Layout, distance: int) -> bool:
    try:
        return bool(np.shares_memory(_outline(source, distance), _outline(target, 0), _MOST_WORK))
    except np.exceptions.TooHardError:
        return True


def _outline(layout: Layout, start: int) -> np.ndarray:
    interface = {
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": "|u1",
        "data": (_ORIGIN + start, True),
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _map_alike(source: Layout, target: Layout) -> bool:
    return source is target or source.strides_in(target.shape) == target.strides_in(target.shape)
