"""Finds the layout and the offset that a plain subscript gives, at one step for each item."""

from __future__ import annotations

import operator
from typing import Any, Final, final

import numpy as np

from xarrgpu._engine.layout import Layout
from xarrgpu._engine.tensor import CLASSES, settled
from xarrgpu._engine.views import ELEMENT, indexed
from xarrgpu._threads.interrupts import synchronous

MAX_PREFIXES = 32768

_INTEGERS: Final = frozenset([np.dtype(code).type for code in "bBhHiIlLqQ"])
# The keys of the items that are no slices. An ellipsis has the last, less the axes that it covers.
_INTEGER: Final = -1
_NEW_AXIS: Final = -2
_ELLIPSIS: Final = -3
# Compiled code would look the name up among the built-in ones.
_DOTS: Final = Ellipsis


@final
class _Prefix:
    """The first items of some subscripts of one layout, without the places where they start."""

    __slots__ = ("children", "layout", "recent", "step")

    def __init__(self) -> None:
        self.children: dict[object, _Prefix] = {}
        self.layout: Layout | None = None
        # The child that was taken last, which spares a loop the hashing.
        self.recent: _Prefix | None = None
        # Its own key, once it has been that. A pair of stores to the parent could mix two threads'.
        self.step = 0

    def following(self, step: int) -> _Prefix:
        child = self.recent
        if child is None or step != child.step:
            child = self.child(step)
            child.step = step
            self.recent = child
        return child

    def child(self, step: object) -> _Prefix:
        child = self.children.get(step)
        if child is None:
            child = self.children[step] = _new_prefix()
        return child


# The layouts that have a prefix.
_roots: Final[list[Layout]] = []
_prefixes: Final[list[None]] = []


def forget_prefixes() -> None:
    for layout in _roots:
        layout.prefix = None
    _roots.clear()
    _prefixes.clear()


def _new_prefix() -> _Prefix:
    if len(_prefixes) >= MAX_PREFIXES:
        forget_prefixes()
    _prefixes.append(None)
    return _Prefix()


def plainly_indexed(layout: Layout, key: Any) -> tuple[Layout | None, int]:
    """Like `indexed`, but quick wherever it starts. The layout is None if anything is unusual."""
    shape, strides = layout.shape, layout.strides
    items: tuple[Any, ...] = key if type(key) is tuple else (key,)
    prefix: _Prefix | None = layout.prefix
    rank, has_ellipsis = len(shape), False
    if prefix is None:
        if not rank:
            return None, 0
        prefix = _new_prefix()
        _roots.append(layout)
        layout.prefix = prefix
    axis = offset = 0
    for item in items:
        if item is None:
            prefix = prefix.following(_NEW_AXIS)
        elif item is _DOTS and not has_ellipsis:
            covered = max(rank - sum([each is not None for each in items]) + 1, 0)
            prefix, axis, has_ellipsis = prefix.following(_ELLIPSIS - covered), axis + covered, True
        elif axis == rank:
            return None, 0
        else:
            extent = shape[axis]
            if type(item) is not slice:
                start = _place(item, extent)
                if not 0 <= start < extent:
                    return None, 0
                prefix = prefix.following(_INTEGER)
            else:
                first, last = item.start, item.stop
                start = 0 if first is None else _place(first, extent)
                stop = extent if last is None else _place(last, extent)
                if 0 <= start <= stop <= extent and item.step is None:
                    prefix = prefix.following(stop - start)
                else:
                    try:
                        start, stop, step = item.indices(extent)
                    except synchronous((TypeError, ValueError)):
                        return None, 0
                    prefix = prefix.child((stop - start, step))
            offset += start * strides[axis]
            axis += 1
    found = prefix.layout
    if found is None:
        found = indexed(layout, items)[0]
        found = prefix.layout = found if found.shape or has_ellipsis else ELEMENT
    return found, offset if found.size else 0


def _place(item: Any, extent: int) -> int:
    """Return an integer as a place from the start. It is negative for what is no known integer."""
    if type(item) is not int:
        if type(item) is CLASSES.public:
            item = settled(item)._buffer.value
        if type(item) not in _INTEGERS:
            return -1
        item = operator.index(item)
    number: int = item
    return number + extent if number < 0 else number
