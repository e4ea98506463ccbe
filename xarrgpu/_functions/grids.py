"""Coordinates on grids."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, INT64, canonical
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.intervals import interval_of, note_range
from xarrgpu._engine.layout import broadcast_shape, dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised_creator
from xarrgpu._functions.fetching import host_scalar
from xarrgpu._functions.manipulation import broadcast_arrays, laid_along
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    as_arrays,
    named_dtype,
    new_shape,
    runtime_of,
)
from xarrgpu._functions.placement import as_piece
from xarrgpu._functions.ranges import arange
from xarrgpu._functions.selection import flatnonzero
from xarrgpu._runtime.device import Device, DeviceLike

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["indices", "ix_", "meshgrid", "mgrid", "ogrid"]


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


@memoised_creator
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
    runtime, shape = Device(device)._runtime, (len(lines), *[line.size for line in lines])
    # Its memory is taken late, or never if only expressions read it.
    result = allocate(runtime, named_dtype(runtime, dtype), dense(shape))
    for axis, line in enumerate(_open_grid(lines)):
        result[axis] = line
    are_integers = result.dtype.kind in "iu" and {line.dtype for line in lines} == {result.dtype}
    if are_integers and result.size:
        lows, highs = zip(*map(interval_of, lines), strict=True)
        note_range(result, min(lows), max(highs))
    return result


class Grid:
    """Makes a grid with an axis for each slice. An imaginary step is a number of points."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        return _grid(key, self._sparse)


@memoised_creator
def _grid(key: Any, sparse: bool) -> Any:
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
        if count < 0 and not sparse:
            raise ValueError(f"a grid cannot go from {start} to {stop} in steps of {step}")
        lines.append(arange(count, dtype=dtype, device=runtime.device) * step + start)
    if isinstance(key, slice):
        return lines[0]
    return _open_grid(lines) if sparse else _stacked_grid(lines, dtype, runtime.device)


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
