"""Arrays of indices: those of diagonals and triangles, and to and from flat positions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import FLOAT32, INT64
from xarrgpu._engine.intervals import note_range
from xarrgpu._engine.known import is_known
from xarrgpu._engine.layout import broadcast_shape, check_order, dense
from xarrgpu._engine.memory import evaluate_all
from xarrgpu._engine.recipes import unlikely
from xarrgpu._engine.tensor import refuse_if_absurd
from xarrgpu._engine.tracing import memoised_creator
from xarrgpu._functions.application import constant, positions
from xarrgpu._functions.elementwise import astype, clip, sqrt, where
from xarrgpu._functions.operands import ArrayLike, as_array, new_shape, runtime_of
from xarrgpu._functions.placement import Piece, as_piece
from xarrgpu._functions.ranges import arange
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.device import Device, DeviceLike
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "diag_indices",
    "diag_indices_from",
    "ravel_multi_index",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
]


def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[ndarray, ...]:
    """Turn positions in the flattened array into an index along each axis of `shape`."""
    flat, extents = _integers(indices), _indexed_shape(shape)
    strides = dense(extents, check_order(order, "CF", "C")).strides
    if not extents and flat.ndim:
        raise ValueError("multiple indices are not supported for 0-d arrays")
    if _is_any_outside([(flat, math.prod(extents))]):
        raise ValueError(f"an index is out of bounds for an array of size {math.prod(extents)}")
    array = astype(flat, INT64, "C", copy=False)
    return tuple([array // step % extent for step, extent in zip(strides, extents, strict=True)])


def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: Any, mode: Any = "raise", order: str = "C"
) -> ndarray:
    """Turn an index along each axis of the shape `dims` into positions in the flattened array."""
    pieces, extents = [_integers(each) for each in multi_index], _indexed_shape(dims)
    modes = [mode] * len(extents) if isinstance(mode, str) else list(mode)
    if not len(pieces) == len(modes) == len(extents):
        raise ValueError(f"{len(pieces)} indices and {len(modes)} modes do not fit shape {extents}")
    if not set(modes) <= {"raise", "wrap", "clip"}:
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    strides, runtime = dense(extents, check_order(order, "CF", "C")).strides, runtime_of(pieces)
    axes = list(zip(pieces, extents, modes, strict=True))
    checked = [(index, extent) for index, extent, how in axes if how == "raise" or not extent]
    if math.prod(broadcast_shape(*[index.shape for index in pieces])) and _is_any_outside(checked):
        raise ValueError(f"invalid entry in coordinates array: it lies outside shape {extents}")
    result = constant(runtime, 0, INT64)
    for (piece, extent, how), stride in zip(axes, strides, strict=True):
        index = astype(as_array(piece, runtime), INT64, copy=False)
        if how != "raise":
            index = index % extent if how == "wrap" else clip(index, 0, extent - 1)
        result = result + index * stride
    return result


def _integers(given: ArrayLike) -> Piece:
    piece = as_piece(given)
    if piece.dtype.kind not in "biu":
        raise TypeError(f"only int indices permitted, not {piece.dtype}")
    return piece


def _indexed_shape(given: Any) -> Shape:
    shape = new_shape(given)
    if math.prod(shape) > np.iinfo(INT64).max:
        raise ValueError(f"the positions in shape {shape} do not fit a 64-bit integer")
    return shape


def _is_any_outside(checked: Sequence[tuple[Piece, int]]) -> bool:
    """Tell whether any index lies outside its extent, with at most one wait for the device."""
    found: Any = False
    for index, extent in checked:
        found = ((index < 0) | (index >= extent)).any() | found
    return unlikely(found)


def diag_indices(n: int, ndim: int = 2, *, device: DeviceLike = None) -> tuple[ndarray, ...]:
    """Return the index of the main diagonal of `ndim` axes of length `n`."""
    return (arange(n, device=device),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[ndarray, ...]:
    shape, device = _shape_and_device(arr)
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"a diagonal needs two or more dimensions of equal length, not {shape}")
    return diag_indices(shape[0], len(shape), device=device)


def tril_indices(
    n: int, k: int = 0, m: int | None = None, *, device: DeviceLike = None
) -> tuple[ndarray, ndarray]:
    """Return the rows and columns on and below diagonal `k` of an `n` by `m` matrix."""
    return _stored(_triangle(n, k, m, False, device=device))


def triu_indices(
    n: int, k: int = 0, m: int | None = None, *, device: DeviceLike = None
) -> tuple[ndarray, ndarray]:
    """Return the rows and columns on and above diagonal `k` of an `n` by `m` matrix."""
    return _stored(_triangle(n, k, m, True, device=device))


def _stored(indices: tuple[ndarray, ndarray]) -> tuple[ndarray, ndarray]:
    evaluate_all([each for each in indices if not is_known(each)])
    return indices


@memoised_creator
def _triangle(
    n: int, k: int, m: int | None, is_upper: bool, *, device: DeviceLike
) -> tuple[ndarray, ndarray]:
    """An upper triangle is a lower one, turned by half a circle."""
    runtime, k = Device(device)._runtime, operator.index(k)
    height, width = (max(operator.index(extent), 0) for extent in (n, n if m is None else m))
    refuse_if_absurd(runtime, dense((height, width)), INT64)
    rows, columns = _lower(runtime, height, width, width - height - k if is_upper else k, is_upper)
    if is_upper:
        rows, columns = height - 1 - rows, width - 1 - columns
    if rows.size:
        note_range(rows, 0, height - 1)
        note_range(columns, 0, width - 1)
    return rows, columns


def _lower(
    runtime: Runtime, height: int, width: int, k: int, is_reversed: bool
) -> tuple[ndarray, ndarray]:
    """After some empty rows come rows that each have one more element, and then full ones."""
    empty = min(max(-k, 0), height) if width else height
    if empty == height:
        return positions(runtime, 0), positions(runtime, 0)
    first = min(empty + k + 1, width)
    growing = min(height - empty, width - first + 1)

    def start_of(row: Any) -> Any:
        return row * first + (row * (row - 1) >> 1)

    area = start_of(growing)
    total = area + (height - empty - growing) * width
    place = total - 1 - positions(runtime, total) if is_reversed else positions(runtime, total)
    # The root of `start_of(row) == place`, in a form that float32 gets right to within one.
    twice, half = astype(place, FLOAT32) * 2, first - 0.5
    row = astype(twice / (sqrt(twice + half * half) + half), INT64)
    row = row + (start_of(row + 1) <= place) - (start_of(row) > place)
    column = place - start_of(row)
    if total > area:
        row = where(place < area, row, growing + (place - area) // width)
        column = where(place < area, column, (place - area) % width)
    return row + empty, column


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[ndarray, ndarray]:
    (rows, columns), device = _shape_and_device(arr, is_matrix=True)
    return tril_indices(rows, k, columns, device=device)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[ndarray, ndarray]:
    (rows, columns), device = _shape_and_device(arr, is_matrix=True)
    return triu_indices(rows, k, columns, device=device)


def _shape_and_device(given: ArrayLike, is_matrix: bool = False) -> tuple[Shape, Device]:
    model = as_piece(given)
    if is_matrix and model.ndim != 2:
        raise ValueError(f"only a matrix has triangles, not shape {model.shape}")
    return model.shape, runtime_of((model,)).device
