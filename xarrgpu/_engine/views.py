"""The layouts of views: basic indexing, reshaping and transposing."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Final

from xarrgpu._engine.layout import Layout, dense, strided
from xarrgpu._kernels.geometry import Shape
from xarrgpu._threads.interrupts import synchronous

# The layout of the one element that integers alone choose.
ELEMENT: Final = Layout((), ())
# Stands before an item that is no slice.
_SINGLE = object()
# Types are tested, since 1.0 and True would otherwise find the entry of 1.
_PLAIN = frozenset((int, type(None), type(Ellipsis), object, Layout))


def outline_of(layout: Layout, items: Sequence[Any]) -> tuple[Any, ...] | None:
    """Return a key for a subscript of integers, slices, None, `...` and layouts, or else None."""
    outline: tuple[Any, ...] = (layout,)
    for item in items:
        outline += (item.start, item.stop, item.step) if type(item) is slice else (_SINGLE, item)
    return outline if _PLAIN.issuperset(map(type, outline)) else None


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
    except synchronous(TypeError):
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
