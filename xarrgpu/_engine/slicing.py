"""Finds the layout and the offset that a plain subscript gives, at one step for each item."""

from __future__ import annotations

import operator
from typing import Any, Final, final

import numpy as np

from xarrgpu._engine.layout import Layout
from xarrgpu._engine.tensor import Tensor, settled
from xarrgpu._engine.views import ELEMENT, indexed
from xarrgpu._threads.interrupts import synchronous

MAX_PREFIXES = 32768

_INTEGERS: Final = frozenset([np.dtype(code).type for code in "bBhHiIlLqQ"])
# The keys of the items that are no slices. An ellipsis has the last, less the axes that it covers.
_INTEGER: Final = -1
_NEW_AXIS: Final = -2
_ELLIPSIS: Final = -3


@final
class _Prefix:
    """The first items of some subscripts of one layout, without the places where they start."""

    __slots__ = ("children", "layout")

    def __init__(self) -> None:
        self.children: dict[object, _Prefix] = {}
        self.layout: Layout | None = None


_roots: Final[dict[Layout, _Prefix]] = {}
_prefixes: Final[list[None]] = []


def _new_prefix() -> _Prefix:
    if len(_prefixes) >= MAX_PREFIXES:
        _roots.clear()
        _prefixes.clear()
    _prefixes.append(None)
    return _Prefix()


def plainly_indexed(layout: Layout, key: Any) -> tuple[Layout | None, int]:
    """Like `indexed`, but quick wherever it starts. The layout is None if anything is unusual."""
    shape, strides = layout.shape, layout.strides
    items: tuple[Any, ...] = key if type(key) is tuple else (key,)
    prefix, rank, has_ellipsis = _roots.get(layout), len(shape), False
    if prefix is None:
        if not rank:
            return None, 0
        prefix = _roots[layout] = _new_prefix()
    axis = offset = 0
    for item in items:
        step: object
        if item is None:
            step = _NEW_AXIS
        elif item is Ellipsis and not has_ellipsis:
            covered = max(rank - sum([each is not None for each in items]) + 1, 0)
            step, axis, has_ellipsis = _ELLIPSIS - covered, axis + covered, True
        elif axis == rank:
            return None, 0
        else:
            extent = shape[axis]
            if type(item) is slice:
                start, step = _sliced(item, extent)
                if step is None:
                    return None, 0
            else:
                number = item if type(item) is int else _integer(item)
                if number is None:
                    return None, 0
                start, step = number, _INTEGER
                if start < 0:
                    start += extent
                if not 0 <= start < extent:
                    return None, 0
            offset += start * strides[axis]
            axis += 1
        child = prefix.children.get(step)
        if child is None:
            child = prefix.children[step] = _new_prefix()
        prefix = child
    found = prefix.layout
    if found is None:
        found = indexed(layout, items)[0]
        found = prefix.layout = found if found.shape or has_ellipsis else ELEMENT
    return found, offset if found.size else 0


def _sliced(item: Any, extent: int) -> tuple[int, object]:
    """Return where a slice starts, and what decides its layout, or None if it is not valid."""
    first, last = item.start, item.stop
    start = 0 if first is None else first if type(first) is int else _integer(first)
    stop = extent if last is None else last if type(last) is int else _integer(last)
    if start is not None and stop is not None and item.step is None:
        if start < 0:
            start += extent
        if stop < 0:
            stop += extent
        if 0 <= start <= stop <= extent:
            return start, stop - start
    try:
        begin, end, step = item.indices(extent)
    except synchronous((TypeError, ValueError)):
        return 0, None
    return begin, (end - begin, step)


def _integer(item: Any) -> int | None:
    """Return the value of NumPy's integer, or of ours if the host knows it."""
    if type(item) is Tensor._public:
        item = settled(item)._buffer.value
    return operator.index(item) if type(item) in _INTEGERS else None
