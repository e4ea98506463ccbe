"""Coordinates on grids, and arrays of indices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, INT64, canonical
from xarrgpu._functions.application import constant, positions
from xarrgpu._functions.creation import empty, host_scalar
from xarrgpu._functions.elementwise import astype, clip
from xarrgpu._functions.lookup import look_up
from xarrgpu._functions.manipulation import (
    as_arrays,
    broadcast_arrays,
    laid_along,
)
from xarrgpu._functions.operands import ArrayLike, as_array, new_shape, runtime_of
from xarrgpu._functions.placement import Piece, as_piece
from xarrgpu._functions.ranges import arange
from xarrgpu._functions.repeating import owners
from xarrgpu._functions.selection import flatnonzero
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.device import Device, DeviceLike
from xarrgpu._tensor.deferral import copy_as
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.layout import broadcast_shape, check_order, dense
from xarrgpu._tensor.tensor import Tensor, refuse_if_absurd

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "diag_indices",
    "diag_indices_from",
    "indices",
    "ix_",
    "meshgrid",
    "mgrid",
    "ogrid",
    "ravel_multi_index",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
]


def meshgrid(
    *arrays: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[ndarray, ...]:
    """Return the coordinates of a grid. With `"xy"` indexing, the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    ndim = len(arrays)
    axes = (1, 0, *range(2, ndim)) if indexing == "xy" and ndim > 1 else range(ndim)
    lines = [
        laid_along(line, axis, ndim) for line, axis in zip(as_arrays(*arrays), axes, strict=True)
    ]
    if not copy:
        return tuple(lines) if sparse else broadcast_arrays(*lines)
    # These copies stay pending, so an expression of them reads only the vectors.
    shape = broadcast_shape(*[line.shape for line in lines])
    return tuple([copy_as(line, dense(line.shape if sparse else shape)) for line in lines])


def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike | None = int,
    sparse: bool = False,
    *,
    device: DeviceLike = None,
) -> Any:
    """Return each position's index along each axis: stacked, or if `sparse` as open vectors."""
    shape = new_shape(tuple(dimensions))
    lines = [arange(extent, dtype=dtype, device=device) for extent in shape]
    return _open_grid(lines) if sparse else _stacked_grid(lines, dtype, device)


def _open_grid(lines: Sequence[ndarray]) -> tuple[ndarray, ...]:
    return tuple([laid_along(line, axis, len(lines)) for axis, line in enumerate(lines)])


def _stacked_grid(lines: Sequence[ndarray], dtype: DTypeLike | None, device: DeviceLike) -> ndarray:
    result = empty((len(lines), *[line.size for line in lines]), dtype, device=device)
    for axis, line in enumerate(_open_grid(lines)):
        result[axis] = line
    return result


class Grid:
    """Makes a grid with an axis for each slice. An imaginary step is a number of points."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        spans = [key] if isinstance(key, slice) else list(key)
        if not all(isinstance(span, slice) for span in spans):
            raise TypeError(f"a grid is made of slices, not {key!r}")
        given = [(s.start, s.stop, s.step) for s in spans]
        runtime = runtime_of([bound for bounds in given for bound in bounds])
        triples = [_grid_bounds(*bounds) for bounds in given]
        if isinstance(key, slice) and not np.iscomplexobj(triples[0][2]):
            return arange(*triples[0], device=runtime.device)
        numbers = [n for start, stop, step in triples for n in (start, stop, abs(step))]
        dtype = runtime.implicit(canonical(np.result_type(0, *numbers)))
        lines = []
        for start, stop, step in triples:
            if np.iscomplexobj(step):
                count = int(abs(step))
                step = (stop - start) / float(count - 1) if count != 1 else 1
            else:
                count = math.ceil((stop - start) / step)
            if count < 0 and not self._sparse:
                raise ValueError(f"a grid cannot go from {start} to {stop} in steps of {step}")
            lines.append(arange(count, dtype=dtype, device=runtime.device) * step + start)
        if isinstance(key, slice):
            return lines[0]
        return _open_grid(lines) if self._sparse else _stacked_grid(lines, dtype, runtime.device)


def _grid_bounds(start: Any, stop: Any, step: Any) -> list[Any]:
    bounds = (0 if start is None else start, stop, 1 if step is None else step)
    return list(map(host_scalar, bounds))


mgrid = Grid(sparse=False)
ogrid = Grid(sparse=True)


def ix_(*args: ArrayLike) -> tuple[ndarray, ...]:
    """Turn vectors of indices or masks into the index of their cross product."""
    lines = []
    pieces = [as_piece(each) for each in args]
    runtime = runtime_of(pieces)
    for given, line in zip(args, pieces, strict=True):
        if line.ndim != 1:
            raise ValueError(f"a cross index must be a vector, not of shape {line.shape}")
        if not line.size and not hasattr(given, "dtype"):
            line = np.empty(0, INT64)
        elif line.dtype == BOOL:
            line = flatnonzero(line) if isinstance(line, Tensor) else np.flatnonzero(line)
        lines.append(as_array(line, runtime))
    return _open_grid(lines)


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
    return bool(found)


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
    stops = _diagonal_columns(n, k + 1, m, device)
    return _row_spans(np.zeros_like(stops), stops, device)


def triu_indices(
    n: int, k: int = 0, m: int | None = None, *, device: DeviceLike = None
) -> tuple[ndarray, ndarray]:
    """Return the rows and columns on and above diagonal `k` of an `n` by `m` matrix."""
    return _row_spans(_diagonal_columns(n, k, m, device), max(n if m is None else m, 0), device)


def _diagonal_columns(n: int, k: int, m: int | None, device: DeviceLike) -> Any:
    columns = max(operator.index(n if m is None else m), 0)
    refuse_if_absurd(Device(device)._runtime, dense((max(operator.index(n), 0), columns)), INT64)
    return np.clip(np.arange(operator.index(n)) + operator.index(k), 0, columns)


def _row_spans(starts: Any, stops: Any, device: DeviceLike) -> tuple[ndarray, ndarray]:
    """Return the index of the columns from each row's start to its stop."""
    runtime, counts = Device(device)._runtime, stops - starts
    rows = owners(runtime, counts)
    shifts = as_array(stops - counts.cumsum(), runtime)
    columns = positions(runtime, rows.size) + look_up(shifts, rows)
    launch(columns)
    return rows, columns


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
