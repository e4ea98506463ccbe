"""A ufunc's `reduceat`: its indices, and the axes of its array."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import INT64, UINT64, DType, HostArray
from xarrgpu._engine import folding
from xarrgpu._engine.checking import check_later
from xarrgpu._engine.intervals import interval_of
from xarrgpu._engine.layout import dense, result_layout
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.segments import fold_segments
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.transfer import upload
from xarrgpu._functions.elementwise import astype
from xarrgpu._functions.manipulation import reshape, transpose
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.placement import as_piece
from xarrgpu._functions.shapes import resized
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.segments import Folding
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def as_starts(indices: ArrayLike) -> ndarray | HostArray:
    """Return a vector of indices, where they are."""
    given = as_piece(indices)
    # NumPy converts the items of a list, but casts an array only safely.
    if isinstance(indices, (Tensor, np.ndarray)) and not np.can_cast(given.dtype, INT64):
        raise TypeError(f"reduceat cannot safely cast indices from {given.dtype} to int64")
    if given.ndim != 1:
        raise ValueError(f"the indices of reduceat must have one axis, not shape {given.shape}")
    return given if isinstance(given, Tensor) else np.asarray(indices, INT64)


def checked_starts(
    runtime: Runtime, starts: ndarray | HostArray, length: int, name: str
) -> tuple[ndarray, ndarray | None]:
    """Return them on the device, with the verdict of any check that raises at the next wait."""
    refusal = partial(_refusal, length, name)
    if not isinstance(starts, Tensor):
        if starts.size and (error := refusal(int(starts.view(UINT64).max()))):
            raise error
        return upload(runtime, starts, INT64), None
    if starts.size == 0 or 0 <= (ends := interval_of(starts))[0] <= ends[1] < length:
        return starts, None
    farthest = _farthest(starts)
    if length == 0:
        raise refusal(int(farthest))  # type: ignore[misc]
    check_later(farthest, refusal)
    return starts, farthest


@memoised
def _farthest(starts: ndarray) -> ndarray:
    """A negative index wraps round, and so counts as far."""
    return folding.reduce(ops.MAXIMUM, astype(starts, INT64, copy=False), UINT64)


def _refusal(length: int, name: str, farthest: int) -> IndexError | None:
    index = farthest - (farthest >> 63 << 64)
    if 0 <= index < length:
        return None
    return IndexError(f"index {index} out-of-bounds in {name} [0, {length})")


def segment_totals(
    operation: Operation,
    is_unordered: bool,
    array: ndarray,
    starts: ndarray,
    verdict: ndarray | None,
    axis: int,
    dtype: DType,
) -> ndarray:
    shape = resized(array.shape, axis, starts.size)
    if 0 in shape:
        return allocate(array._runtime, dtype, dense(shape))
    order = result_layout(array._layout).axes
    moved, at = astype(transpose(array, order), array.dtype, "C", copy=False), order.index(axis)
    lines = reshape(moved, (math.prod(moved.shape[:at]), moved.shape[at], -1))
    how = Folding(operation, array.dtype, dtype, is_unordered)
    totals = fold_segments(how, lines, astype(starts, INT64, "C", copy=False), verdict)
    totals = reshape(totals, resized(moved.shape, at, starts.size))
    return transpose(totals, [order.index(k) for k in range(len(order))])
