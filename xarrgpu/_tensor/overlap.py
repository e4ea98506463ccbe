"""Tells whether a kernel would write elements that it also reads."""

from __future__ import annotations

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from xarrgpu._dtypes import DType
from xarrgpu._tensor.form import Value
from xarrgpu._tensor.layout import Layout
from xarrgpu._tensor.region import Region, Table

# The steps after which NumPy's solver gives up, and two layouts count as meeting.
_MOST_WORK: Any = 1000
# Any address will do for arrays that are never read, if their offsets leave it positive.
_ORIGIN = 1 << 61


def overlapping(value: Value, region: Region, dtype: DType) -> list[tuple[Region, DType]]:
    """Return the inputs of `value` whose addresses meet those of `region`."""
    block = region.block
    low, high = region.bounds(dtype.itemsize)
    found = []
    for each, its_dtype in zip(value[1], value[0].program.input_dtypes, strict=True):
        if each.block is block or block.shared:
            its_low, its_high = each.bounds(its_dtype.itemsize)
            if its_low < high and low < its_high:
                found.append((each, its_dtype))
    return found


def conflicts(value: Value, region: Region, dtype: DType) -> bool:
    """Tell whether one position would write an element that another reads."""
    block, itemsize = region.block, dtype.itemsize
    for k, each in enumerate(value[1]):
        if each is not region and (each.block is block or block.shared):
            its_size = value[0].program.input_dtypes[k].itemsize
            distance = each.address - region.address
            if isinstance(each, Table) or its_size != itemsize or distance % itemsize:
                (low, high), (its_low, its_high) = region.bounds(itemsize), each.bounds(its_size)
                if its_low < high and low < its_high:
                    return True
            elif _cross(each.layout, region.layout, distance // itemsize):
                return True
    return False


@lru_cache(4096)
def _cross(source: Layout, target: Layout, distance: int) -> bool:
    """Tell whether layouts that start `distance` elements apart meet, other than one to one."""
    if distance + source.low >= target.high or distance + source.high <= target.low:
        return False
    if not distance and _map_alike(source, target):
        return False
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


def is_same_mapping(source: Region, target: Region) -> bool:
    return source is target or (
        source.address == target.address
        and not isinstance(source, Table)
        and _map_alike(source.layout, target.layout)
    )


def _map_alike(source: Layout, target: Layout) -> bool:
    return source is target or source.strides_in(target.shape) == target.strides_in(target.shape)
