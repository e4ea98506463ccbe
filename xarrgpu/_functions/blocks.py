"""Short ways to write a join: `block`, `r_` and `c_`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._engine.layout import dense, strided
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions.joining import Seat, join, with_weak_scalars
from xarrgpu._functions.operands import as_shape, runtime_of
from xarrgpu._functions.placement import Piece, as_piece, common_dtype, piece_layout, place
from xarrgpu._functions.ranges import arange, linspace
from xarrgpu._functions.shapes import is_fortran, resized, with_rank
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.device import Device
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["block", "c_", "r_"]


def block(arrays: Any) -> ndarray:
    """Join nested lists of arrays: the innermost along the last axis, and so on outwards."""
    leaves: list[tuple[int, Piece]] = []
    nested = _converted(arrays, 0, leaves)
    depths, pieces = zip(*leaves, strict=True)
    if len(set(depths)) > 1:
        raise ValueError(
            f"the lists must be nested to one depth, not {min(depths)} and {max(depths)}"
        )
    ndim = max(depths[0], *[piece.ndim for piece in pieces])
    shape, corners = _arranged(nested, ndim - depths[0], ndim)
    layouts, runtime = [piece_layout(piece) for piece in pieces], runtime_of(pieces)
    in_fortran = all(each.is_f_contiguous for each in layouts) and any(map(is_fortran, layouts))
    layout = dense(as_shape(shape), "F" if in_fortran else "C")
    result = allocate(runtime, common_dtype(*pieces, runtime=runtime), layout)
    for piece, corner in zip(pieces, corners, strict=True):
        offset = sum(index * stride for index, stride in zip(corner, layout.strides, strict=True))
        place(result, strided(piece.shape, layout.strides[ndim - piece.ndim :]), offset, piece)
    return result


def _converted(item: Any, depth: int, leaves: list[tuple[int, Piece]]) -> Any:
    """Return the same lists with pieces in them, and append each piece with its depth."""
    if isinstance(item, tuple):
        raise TypeError("only lists arrange blocks: turn a tuple into a list, or into an array")
    if not isinstance(item, list):
        leaves.append((depth, as_piece(item)))
        return leaves[-1][1]
    if not item:
        raise ValueError("a list of blocks cannot be empty")
    return [_converted(each, depth + 1, leaves) for each in item]


def _arranged(item: Any, axis: int, ndim: int) -> tuple[Shape, list[Shape]]:
    """Return the shape of a list that is joined along `axis`, and where each piece in it starts."""
    if not isinstance(item, list):
        return with_rank(item.shape, ndim), [(0,) * ndim]
    parts = [_arranged(each, axis + 1, ndim) for each in item]
    first, extent, corners = parts[0][0], 0, []
    for shape, inner in parts:
        if resized(shape, axis, 0) != resized(first, axis, 0):
            raise ValueError(
                f"blocks of shapes {first} and {shape} cannot be joined along axis {axis}"
            )
        corners += [resized(corner, axis, extent) for corner in inner]
        extent += shape[axis]
    return resized(first, axis, extent), corners


class Joiner:
    """Joins the arrays, scalars and slices between its brackets.

    A slice is a range, or with an imaginary step that many points. A leading string such as
    `"0,2,0"` gives the axis, the least number of axes, and where an operand's own axes start.
    """

    def __init__(self, axis: int, ndim: int, first: int) -> None:
        self._defaults = (axis, ndim, first)

    def __getitem__(self, key: Any) -> ndarray:
        return _joined(key, self._defaults)


@memoised
def _joined(key: Any, defaults: tuple[int, int, int]) -> ndarray:
    items = list(key) if isinstance(key, tuple) else [key]
    given = _directive(items.pop(0)) if items and isinstance(items[0], str) else ()
    axis, ndim, first = (*given, *defaults[len(given) :])
    if not items or any(isinstance(item, str) for item in items):
        raise ValueError("there must be something to join, and a directive can only come first")
    found = [item if isinstance(item, slice) else as_piece(item) for item in items]
    device = runtime_of(found).device
    pieces = [_range(each, device) if isinstance(each, slice) else each for each in found]
    pieces = with_weak_scalars(items, pieces)
    return join(pieces, [_seat(piece, ndim, first) for piece in pieces], axis)


def _directive(text: str) -> tuple[int, ...]:
    if text in ("r", "c"):
        raise NotImplementedError(f"the directive {text!r} makes a matrix: use '0,2' or '0,2,0'")
    try:
        return tuple(map(int, text.split(",")[:3]))
    except synchronous(ValueError):
        raise ValueError(f"unknown special directive {text!r}") from None


def _range(span: slice, device: Device) -> Piece:
    start = 0 if span.start is None else span.start
    if isinstance(span.step, (complex, np.complexfloating)):
        points: ndarray = linspace(start, span.stop, int(np.abs(span.step)), device=device)
        return points
    return arange(start, span.stop, span.step, device=device)


def _seat(piece: Piece, ndim: int, first: int) -> Seat:
    added = max(ndim - piece.ndim, 0)
    first = min(max(first + added + 1, 0) if first < 0 else first, added)
    return piece_layout(piece), piece.ndim + added, range(first, first + piece.ndim)


r_ = Joiner(0, 1, -1)
c_ = Joiner(-1, 2, 0)
