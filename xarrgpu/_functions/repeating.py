"""Functions that repeat elements, or shift them in a circle."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xarrgpu._dtypes import BOOL, INT64, UINT64
from xarrgpu._engine.addressing import gather_by, offsets_of
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import Layout, copied, dense, strided
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions import reductions
from xarrgpu._functions.application import positions
from xarrgpu._functions.creation import copy, empty_like, zeros
from xarrgpu._functions.elementwise import astype, where
from xarrgpu._functions.lookup import binned_sums, look_up
from xarrgpu._functions.manipulation import ravel, reshape, section
from xarrgpu._functions.operands import ArrayLike, as_array, runtime_of
from xarrgpu._functions.operands import new_shape as checked_shape
from xarrgpu._functions.placement import Piece, as_piece, place
from xarrgpu._functions.scans import cumsum
from xarrgpu._functions.shapes import resized, with_rank
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Geometry, Shape
from xarrgpu._kernels.program import Builder, Formula, formula
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["repeat", "resize", "roll", "tile"]

# One expression has room for the shifts along this many axes.
_ROLLED_AXES = 3


def repeat(x: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> ndarray:
    """Repeat each element along `axis`, or of the flattened array, by its count in `repeats`."""
    piece, counts = as_piece(x), as_piece(repeats)
    runtime = runtime_of((piece, counts))
    array = as_array(piece, runtime)
    if counts.dtype.kind not in "biu" and hasattr(repeats, "dtype") and np.ndim(repeats):
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.ndim > 1:
        raise ValueError(f"repeats must be a scalar or a vector, not of shape {counts.shape}")
    is_flat = axis is None or not array.ndim
    shape = (array.size,) if is_flat else array.shape
    along = 0 if axis is None else normalize_axis_index(axis, len(shape))
    if counts.size != 1:
        if counts.size != shape[along]:
            raise ValueError(f"{counts.size} repeats do not broadcast to {shape[along]} elements")
        result = look_up(ravel(array) if is_flat else array, owners(runtime, counts), along)
        return astype(result, array.dtype, "C", copy=False)
    count = int(counts.item())
    if count < 0:
        raise ValueError(f"repeats may not be negative, as {count} is")
    result = allocate(runtime, array.dtype, dense(resized(shape, along, shape[along] * count)))
    # The copies are one more axis, along which the source is broadcast.
    inner = array.ndim if is_flat else along + 1
    strides = dense((*array.shape[:inner], count, *array.shape[inner:])).strides
    copies = strided(
        (count, *array.shape), (strides[inner], *strides[:inner], *strides[inner + 1 :])
    )
    place(result, copies, 0, array)
    return result


def owners(runtime: Runtime, counts: Piece) -> ndarray:
    """Return 0, 1, 2, ..., each as many times as its count. Counts on a device are waited for."""
    if isinstance(counts, Tensor):
        ends, last = _running_totals(counts)
        total = 0 if last is None else int(last)
    else:
        counts = counts.astype(INT64)
        ends = as_array(counts.cumsum(), runtime)
        total = -1 if (counts < 0).any() else int(counts.sum())
    if total < 0:
        raise ValueError("repeats may not contain negative values")
    return marks_up_to(ends, total)


@memoised
def _running_totals(counts: ndarray) -> tuple[ndarray, ndarray | None]:
    """Return them and the last, or in its place -1 if a count is negative."""
    counts = astype(counts, INT64, copy=False)
    ends = cumsum(counts)
    return ends, where(reductions.any(counts < 0), -1, ends[-1]) if counts.size else None


@memoised
def marks_up_to(marks: ndarray, count: int) -> ndarray:
    """Return, for each of `count` positions, how many of the `marks` are at or before it."""
    return cumsum(binned_sums(marks, None, count, INT64))


def tile(x: ArrayLike, /, reps: Any) -> ndarray:
    """Lay copies of `x` side by side, as many along each axis as `reps` says."""
    array, counts = as_array(x), checked_shape(reps)
    ndim = max(array.ndim, len(counts))
    counts, shape = with_rank(counts, ndim), with_rank(array.shape, ndim)
    if array.ndim == ndim and set(counts) <= {1}:
        return copy(array)
    layout = dense(tuple([count * extent for count, extent in zip(counts, shape, strict=True)]))
    result = allocate(array._runtime, array.dtype, layout)
    # Axes of length one are left out, to stay within the most that a kernel takes.
    outer = [k for k in range(ndim) if counts[k] != 1]
    copies = strided(
        (*[counts[k] for k in outer], *array.shape),
        (*[shape[k] * layout.strides[k] for k in outer], *layout.strides[ndim - array.ndim :]),
    )
    place(result, copies, 0, array)
    return result


def resize(a: ArrayLike, new_shape: Any) -> ndarray:
    """Fill a new shape with the elements of `a`, starting again whenever they run out."""
    array, shape = as_array(a), checked_shape(new_shape)
    if not array.size:
        return zeros(shape, array.dtype, device=array.device)
    result = allocate(array._runtime, array.dtype, dense(shape))
    rounds, rest = divmod(result.size, array.size)
    tail = section(ravel(array), 0, 0, rest) if rest else None
    place(result, dense((rounds, *array.shape)), 0, array)
    if tail is not None:
        place(result, dense((rest,)), rounds * array.size, tail)
    return result


def roll(x: ArrayLike, /, shift: Any, axis: Any = None) -> ndarray:
    """Shift the elements along `axis`, or of the flattened array; those that leave come round."""
    if type(x) is Tensor._public and type(shift) is type(axis) is int and x._layout.size:
        along = normalize_axis_index(axis, len(x._layout.shape))
        if ahead := shift % x._layout.shape[along]:
            return _rolled(as_array(x), ((along, ahead),), copied(x._layout, "K"))
    piece, shifts = as_piece(x), as_piece(shift)
    runtime = runtime_of((piece, shifts))
    array = as_array(piece, runtime)
    if axis is None:
        if array.ndim != 1:
            return reshape(roll(ravel(array), shifts, 0), array.shape)
        axis = 0
    if shifts.ndim > 1:
        raise ValueError(f"shift must be a scalar or a vector, not of shape {shifts.shape}")
    axes = normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    if len(axes) != shifts.size and 1 not in (len(axes), shifts.size):
        raise ValueError(f"{shifts.size} shifts cannot be broadcast against the axes {axes}")
    if not array.size:
        return empty_like(array)
    layout = copied(array._layout, "K")
    totals = [0] * array.ndim
    for n in range(shifts.size if len(axes) == 1 else len(axes)):
        along, amount = axes[n % len(axes)], shifts.reshape(-1)[n % shifts.size]
        extent = array.shape[along]
        if isinstance(amount, Tensor):
            # Slices would have to wait for the amount.
            turn = as_array(amount)
            turn = astype(turn % extent if turn.dtype == UINT64 else turn, INT64) % extent
            sources = (positions(runtime, extent) - turn) % extent
            array = look_up(array, sources, along)
        else:
            totals[along] = (totals[along] + int(amount)) % extent
    shifted = [(axis, shift) for axis, shift in enumerate(totals) if shift]
    for first in range(0, len(shifted), _ROLLED_AXES):
        array = _rolled(array, shifted[first : first + _ROLLED_AXES], layout)
    return array if shifted else copy_as(array, layout)


def _rolled(array: ndarray, shifts: Sequence[tuple[int, int]], layout: Layout) -> ndarray:
    """Return a pending gather, so that a periodic stencil reads its array once."""
    own = array._layout
    if not own.is_dense and Geometry(own.shape, [own.strides], layout.axes).rank == 1:
        # A gather might read anywhere, but a copy shows that it leaves other components alone.
        array, own = copy_as(array, layout), layout
    operands, back = [offsets_of(array, own)], own.low
    numbers: list[int] = []
    for axis, shift in shifts:
        operands.append(offsets_of(array, _counting_along(own.shape, axis)))
        numbers += shift, own.shape[axis] * own.strides[axis]
        back += shift * own.strides[axis]
    return gather_by(_coming_round(len(shifts)), array, operands, [*numbers, back], layout)


@lru_cache(256)
def _counting_along(shape: Shape, axis: int) -> Layout:
    return strided(shape, tuple([int(k == axis) for k in range(len(shape))]))


@cache
def _coming_round(axes: int) -> Formula:
    def roll(builder: Builder, table: int, offset: int, *others: int) -> int:
        """Step back by the shifts, and on by a period along each axis where that is too far."""
        places, (*numbers, back) = others[:axes], others[axes:]
        zero = builder.add(ops.CONSTANT, INT64, 0)
        offset = builder.add(ops.SUBTRACT, INT64, offset, back)
        for along, shift, period in zip(places, numbers[::2], numbers[1::2], strict=True):
            is_before = builder.add(ops.LESS, BOOL, along, shift)
            turn = builder.add(ops.WHERE, INT64, is_before, period, zero)
            offset = builder.add(ops.ADD, INT64, offset, turn)
        return builder.add(ops.GATHER, builder.nodes[table].dtype, table, offset)

    return formula(roll)
