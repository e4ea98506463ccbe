"""Fills a new array piece by piece. A pending piece is computed straight into its place."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import MAX_RANK, DType, HostArray, canonical
from xarrgpu._engine.layout import Layout, dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.transfer import layout_of, overwrite
from xarrgpu._engine.writing import assign
from xarrgpu._functions.application import warn_if_imaginary_is_lost
from xarrgpu._functions.manipulation import view
from xarrgpu._functions.operands import (
    ArrayLike,
    holds_arrays,
    host_array,
    named_dtype,
    own,
    runtime_of,
    scalar_term,
)
from xarrgpu._functions.scalar_stores import as_element
from xarrgpu._functions.shapes import is_fortran
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.device import Device, DeviceLike
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# Host data stays on the host until it can be copied to its place.
Piece: TypeAlias = "ndarray | HostArray"


def as_piece(operand: ArrayLike) -> Piece:
    if isinstance(operand, Tensor) or isinstance(operand := own(operand), Tensor):
        return operand  # type: ignore[return-value]
    return assemble(operand) if holds_arrays(operand) else host_array(operand)


def runtime_for(device: DeviceLike, *operands: ArrayLike) -> Runtime:
    """Return the device that is named, or else that of the operands, or else the current one."""
    return runtime_of(operands) if device is None else Device(device)._runtime


def piece_layout(piece: Piece) -> Layout:
    return piece._layout if isinstance(piece, Tensor) else layout_of(piece) or dense(piece.shape)


def common_dtype(*pieces: Piece, runtime: Runtime | None = None) -> DType:
    """Return the type that the pieces promote to, by default on their own device."""
    return (runtime or runtime_of(pieces)).implicit(_promoted(*{piece.dtype for piece in pieces}))


@lru_cache(256)
def _promoted(*dtypes: DType) -> DType:
    return np.result_type(*map(canonical, dtypes))


def allocate_like(array: ndarray, shape: Shape) -> ndarray:
    """Return an unwritten array in C order, or in Fortran's if `array` has only that."""
    form, order = array._form, "F" if is_fortran(array._layout) else "C"
    return allocate(form.runtime, form.dtype, dense(shape, order))


def place(whole: ndarray, layout: Layout, offset: int, piece: Piece) -> None:
    """Write `piece` with `layout`, which has its shape, from `offset` elements into `whole`."""
    if not layout.size:
        return
    form = whole._form
    target = view(whole, layout, offset * form.dtype.itemsize)
    if isinstance(piece, Tensor):
        warn_if_imaginary_is_lost(piece.dtype, form.dtype)
        assign(target, piece)
    elif layout.size == 1:
        with np.errstate(all="ignore"):
            assign(target, scalar_term(form.runtime, piece.astype(form.dtype)))
    else:
        overwrite(target, piece)


@memoised
def assemble(nested: Sequence[Any], dtype: DTypeLike | None = None) -> ndarray:
    """Make one array of nested sequences that hold arrays, on the device of those arrays."""
    placed: list[tuple[int, Piece]] = []
    shape = _collect(nested, None if dtype is None else canonical(dtype), placed, 1)
    if len(shape) > MAX_RANK:
        raise ValueError(f"an array has at most {MAX_RANK} dimensions, not {len(shape)}")
    pieces = [piece for _, piece in placed]
    runtime = runtime_of(pieces)
    wanted = (
        common_dtype(*pieces, runtime=runtime) if dtype is None else named_dtype(runtime, dtype)
    )
    whole = allocate(runtime, wanted, dense(shape))
    is_checked = False
    for offset, piece in placed:
        element = as_element(piece, wanted)
        is_checked |= element is not piece
        place(whole, dense(piece.shape), offset, element)
    # An array that was written to raises a failed check once, and its copy whenever it is read.
    return whole.copy() if is_checked else whole


def _collect(
    items: Sequence[Any], dtype: DType | None, placed: list[tuple[int, Piece]], depth: int
) -> Shape:
    """Append each piece with its offset in C order, and return the shape of `items`."""
    if depth > MAX_RANK:
        raise ValueError(f"an array has at most {MAX_RANK} dimensions: the nesting is deeper")

    def append(piece: Piece) -> Shape:
        placed.append((placed[-1][0] + placed[-1][1].size if placed else 0, piece))
        return piece.shape

    shapes = []
    for on_device, run in groupby(map(own, items), _is_on_device):
        if not on_device:
            # Neighbours on the host travel together.
            shapes.append(append(host_array(list(run), dtype))[1:])
            continue
        for item in run:
            is_array = isinstance(item, Tensor)
            shapes.append(append(item) if is_array else _collect(item, dtype, placed, depth + 1))
    if len(set(shapes)) > 1:
        listed = " and ".join(map(str, list(dict.fromkeys(shapes))[:2]))
        raise ValueError(
            "setting an array element with a sequence: the requested array has an inhomogeneous "
            f"shape after {depth} dimensions, with items of shapes {listed}"
        )
    return (len(items), *(shapes[0] if shapes else ()))


def _is_on_device(item: Any) -> bool:
    return isinstance(item, Tensor) or holds_arrays(item)
