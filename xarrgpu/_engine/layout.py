"""Shapes with strides, and the layouts that NumPy gives to results."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import lru_cache
from operator import index
from typing import Any, Final, final

from xarrgpu._dtypes import MAX_RANK
from xarrgpu._kernels.geometry import Shape, Strides, dense_strides

_CACHED = 16384


@final
class Layout:
    """A shape with strides in elements. Get one from `strided` or `dense`, which reuse objects.

    Caches are keyed by identity, so two equal layouts only cost a miss.
    """

    __slots__ = (
        "axes",
        "high",
        "is_c_contiguous",
        "is_dense",
        "is_in_c_order",
        "is_result",
        "known_result",
        "low",
        "prefix",
        "shape",
        "size",
        "strides",
    )

    def __init__(self, shape: Shape, strides: Strides) -> None:
        # NumPy's integers would overflow, and compiled code refuses them.
        shape, strides = tuple(map(index, shape)), tuple(map(index, strides))
        if len(shape) > MAX_RANK:
            raise ValueError(f"an array has at most {MAX_RANK} dimensions, not {len(shape)}")
        if math.prod(filter(None, shape)) > sys.maxsize:
            raise ValueError(f"an array with shape {shape} is too big")
        self.shape: tuple[int, ...] = shape
        self.strides: tuple[int, ...] = strides
        self.size: int = math.prod(shape)
        # From outermost to innermost in memory.
        self.axes = tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))
        # The elements lie at offsets from `low` up to, but not including, `high`.
        spans = [stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True)]
        self.low: int = sum(span for span in spans if span < 0) if self.size else 0
        self.high: int = sum(span for span in spans if span > 0) + 1 if self.size else 0
        self.is_dense = self.is_dense_in(self.axes)
        self.is_in_c_order = self.axes == tuple(range(len(shape)))
        # What `result` has found: another layout, or this one, which to keep would be a cycle.
        self.known_result: Layout | None = None
        self.is_result = False
        self.is_c_contiguous = self.is_dense and (
            self.is_in_c_order or self.is_dense_in(range(len(shape)))
        )
        # The subscripts that it has had: see `slicing`.
        self.prefix: Any = None

    @property
    def result(self) -> Layout:
        """The layout of an elementwise result, from operands that all have this one."""
        if self.is_result:
            return self
        found = self.known_result
        if found is None:
            found = result_layout(self)
            self.known_result, self.is_result = (None, True) if found is self else (found, False)
        return found

    @property
    def visits(self) -> list[int]:
        """The axes that a kernel over it steps through, from outermost to innermost."""
        return [axis for axis in self.axes if self.shape[axis] != 1]

    def is_dense_in(self, axes: Sequence[int]) -> bool:
        """Tell whether visiting `axes`, outermost first, walks through memory without a gap."""
        steps = zip(self.shape, self.strides, dense_strides(self.shape, axes), strict=True)
        return self.size == 0 or all(extent == 1 or own == step for extent, own, step in steps)

    @property
    def is_f_contiguous(self) -> bool:
        return self.is_dense and self.is_dense_in(range(len(self.shape))[::-1])

    def strides_in(self, shape: Shape) -> Strides:
        """Return the strides with which this layout is broadcast to `shape`."""
        own = self.strides
        if 1 in self.shape:
            own = tuple([0 if n == 1 else step for n, step in zip(self.shape, own, strict=True)])
        return (0,) * (len(shape) - len(own)) + own


# The layout of a 0-d array that stands for a NumPy scalar.
SCALAR: Final = Layout((), ())


@lru_cache(_CACHED)
def strided(shape: Shape, strides: Strides) -> Layout:
    return Layout(shape, strides)


@lru_cache(_CACHED)
def dense(shape: Shape, order: str = "C") -> Layout:
    axes = range(len(shape))
    return strided(shape, dense_strides(shape, axes if order == "C" else axes[::-1]))


def check_order(order: str | None, allowed: str, default: str) -> str:
    if order is None:
        return default
    if not isinstance(order, str):
        raise TypeError(f"order must be a string, not {order!r}")
    if len(order) != 1 or order.upper() not in allowed:
        raise ValueError(f"order must be one of {', '.join(allowed)}, not {order!r}")
    return order.upper()


@lru_cache(_CACHED)
def copied(layout: Layout, order: str | None) -> Layout:
    """Return the layout of a copy, for NumPy's orders C, F, A and K."""
    order = check_order(order, "CFAK", "K")
    if order in "AK":
        if layout.is_c_contiguous:
            order = "C"
        elif layout.is_f_contiguous:
            order = "F"
        elif order == "K":
            return strided(layout.shape, dense_strides(layout.shape, layout.axes))
    return dense(layout.shape, "F" if order == "F" else "C")


def broadcast_shape(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                listed = " ".join(map(str, shapes))
                raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(result)


@lru_cache(_CACHED)
def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(own in (1, other) for own, other in pairs)


@lru_cache(_CACHED)
def result_layout(*layouts: Layout) -> Layout:
    """Return the layout of a ufunc's result: the operands' order, or C where they disagree."""
    shape = broadcast_shape(*(layout.shape for layout in layouts))
    if not shape:
        return SCALAR
    operands = [layout.strides_in(shape) for layout in layouts]
    inner_first: list[int] = []
    for axis in reversed(range(len(shape))):
        position = len(inner_first)
        for candidate in reversed(range(position)):
            other = inner_first[candidate]
            votes = [abs(s[axis]) < abs(s[other]) for s in operands if s[axis] and s[other]]
            if not all(votes):
                break
            if votes:
                position = candidate
        inner_first.insert(position, axis)
    return strided(shape, dense_strides(shape, inner_first[::-1]))


def repeats(layout: Layout) -> bool:
    """Tell whether an axis stays on one element, as a broadcast one does."""
    return any(n > 1 and not step for n, step in zip(layout.shape, layout.strides, strict=True))
