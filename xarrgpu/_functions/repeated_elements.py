"""Converts views whose elements repeat, as broadcasts and windows do, at their true size."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from xarrgpu._dtypes import DType
from xarrgpu._engine.layout import Layout, strided
from xarrgpu._functions.elementwise import astype
from xarrgpu._functions.manipulation import broadcast_to, view

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def _unbroadcast(layout: Layout, count: int) -> Layout:
    if all(layout.strides[:count]):
        return layout
    pairs = zip(layout.shape[:count], layout.strides, strict=False)
    leading = [extent if stride else min(extent, 1) for extent, stride in pairs]
    return strided((*leading, *layout.shape[count:]), layout.strides)


def _span(layout: Layout) -> Layout:
    """Return the shortest evenly spaced run that has all its elements, from the lowest."""
    step = math.gcd(*layout.strides_in(layout.shape)) or 1
    return strided((len(range(layout.low, layout.high, step)),), (step,))


def distinct_elements(layout: Layout) -> int:
    """Return a bound on the number of places that it reaches."""
    if layout.is_dense:
        return layout.size
    return min(_unbroadcast(layout, len(layout.shape)).size, _span(layout).size)


def without_repeats(array: ndarray, count: int) -> ndarray:
    """Shorten to one each of the first `count` axes that is broadcast."""
    layout = _unbroadcast(array._layout, count)
    return array if layout.shape == array.shape else view(array, layout)


def on_distinct(function: Callable[[ndarray], ndarray], array: ndarray) -> ndarray:
    """Apply an elementwise function. Elements that share a place still do so in the result."""
    layout = array._layout
    if (distinct := distinct_elements(layout)) == layout.size:
        return function(array)
    if distinct < (span := _span(layout)).size:
        return broadcast_to(function(without_repeats(array, array.ndim)), layout.shape)
    found, (step,) = function(view(array, span, layout.low * array.itemsize)), span.strides
    # The function may have left the run as it lay, or have made a dense one.
    (own,) = found._layout.strides
    strides = tuple([stride // step * own for stride in layout.strides_in(layout.shape)])
    return view(found, strided(layout.shape, strides), -layout.low // step * own * found.itemsize)


def cast(array: ndarray, dtype: DType) -> ndarray:
    return array if array.dtype == dtype else on_distinct(lambda x: astype(x, dtype), array)
