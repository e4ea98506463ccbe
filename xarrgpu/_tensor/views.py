"""The layouts of views: basic indexing, reshaping and transposing."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from xarrgpu._kernels.geometry import Shape
from xarrgpu._tensor.layout import Layout, dense, strided

_MAX_KNOWN = 8192
_BOUNDS = frozenset((int, type(None)))
_SINGLE = frozenset((int, type(None), type(Ellipsis)))

_known: dict[tuple[Any, ...], tuple[Layout, int]] = {}


def outline_of(item: Any) -> Any:
    """Return what stands for an item of a subscript in a key, or NotImplemented if it is unusual.

    Types are tested, since 1.0 and True would otherwise find the entry of 1.
    """
    if type(item) is slice:
        start, stop, step = parts = item.start, item.stop, item.step
        is_plain = type(start) in _BOUNDS and type(stop) in _BOUNDS and type(step) in _BOUNDS
        return parts if is_plain else NotImplemented
    return item if type(item) in _SINGLE else NotImplemented


def plainly_indexed(layout: Layout, key: Any) -> tuple[Layout, int] | None:
    """Like `indexed` for a whole subscript, remembered. Return None if an item is unusual."""
    outline = (layout, *map(outline_of, key)) if type(key) is tuple else (layout, outline_of(key))
    found = _known.get(outline)
    if found is None and NotImplemented not in outline:
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        found = _known[outline] = indexed(layout, key if type(key) is tuple else (key,))
    return found


def indexed(layout: Layout, key: Sequence[Any]) -> tuple[Layout, int]:
    """Apply integers, slices, None and an ellipsis. Return the layout and the element offset."""
    ndim = len(layout.shape)
    ellipses = sum(item is Ellipsis for item in key)
    consumed = sum(item is not None for item in key) - ellipses
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if consumed > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {consumed} were indexed"
        )
    shape: list[int] = []
    strides: list[int] = []
    axis = offset = 0
    for item in key if ellipses else (*key, Ellipsis):
        if item is None:
            shape.append(1)
            strides.append(0)
        elif item is Ellipsis:
            end = axis + ndim - consumed
            shape += layout.shape[axis:end]
            strides += layout.strides[axis:end]
            axis = end
        else:
            extent, stride = layout.shape[axis], layout.strides[axis]
            if isinstance(item, slice):
                chosen = range(extent)[item]
                shape.append(len(chosen))
                # One element has no step, and an enormous one would not fit a kernel's argument.
                strides.append(stride * chosen.step if len(chosen) > 1 else stride)
                offset += stride * chosen.start
            else:
                offset += stride * _position(item, axis, extent)
            axis += 1
    return strided(tuple(shape), tuple(strides)), offset if all(shape) else 0


def _position(item: Any, axis: int, extent: int) -> int:
    try:
        index = operator.index(item)
    except TypeError:
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), None and boolean masks are valid "
            f"indices, not {item!r}"
        ) from None
    if not -extent <= index < extent:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    return index % extent


def transposed(layout: Layout, axes: Sequence[int]) -> Layout:
    return strided(tuple(layout.shape[a] for a in axes), tuple(layout.strides[a] for a in axes))


def completed_shape(size: int, shape: Shape) -> Shape:
    """Return `shape` with its negative extent, if any, filled in to give `size` elements."""
    unknown = sum(extent < 0 for extent in shape)
    if unknown > 1:
        raise ValueError(f"can only specify one unknown dimension, not {unknown} as in {shape}")
    known = math.prod(extent for extent in shape if extent >= 0)
    if (known == 0 or size % known) if unknown else known != size:
        raise ValueError(f"cannot reshape array of size {size} into shape {shape}")
    return tuple(size // known if extent < 0 else extent for extent in shape)


def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """Return the layout that has `shape` and the same elements in C order, if strides can."""
    if layout.is_c_contiguous:
        return dense(shape)
    # Runs of axes that step through memory evenly, innermost last: (elements, stride).
    runs: list[tuple[int, int]] = []
    for extent, stride in zip(layout.shape, layout.strides, strict=True):
        if extent == 1:
            continue
        if runs and runs[-1][1] == extent * stride:
            extent *= runs.pop()[0]
        runs.append((extent, stride))
    strides: list[int] = []
    left, stride = runs.pop()
    for extent in reversed(shape):
        if left == 1 and extent > 1:
            left, stride = runs.pop()
        if left % extent:
            return None
        strides.append(stride)
        left, stride = left // extent, stride * extent
    return strided(shape, tuple(reversed(strides)))
