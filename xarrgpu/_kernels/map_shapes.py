"""Chooses how many positions a thread of a C map takes, and how they lie."""

from __future__ import annotations

import math
from typing import NamedTuple

from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_binding import MAX_SCAN_WIDTH, vector_width
from xarrgpu._kernels.geometry import Access, Geometry
from xarrgpu._kernels.procedure import LOOP_COST
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.windows import windows_of

# Below this many positions, a kernel that suits the shape gains too little to be worth compiling.
SPECIAL_SIZE = 1 << 14
# From this many, a GPU has no thread to spare.
CROWDED_SIZE = 1 << 19
_LONG_ROW = 64
# Beyond this cost a pack has no more than four lanes, since each is a copy of the code.
_PACK_COST = 128
# What a thread computes and holds. More takes registers and the compiler's time, and hides no wait.
_THREAD_COST = 512
_THREAD_BYTES = 160
# Of each operand, in a thread that takes its positions one by one.
_STREAMED_BYTES = 16
# So much would not stay in the cache beside the operands that stream through it.
_UNCACHED_BYTES = 4 << 20
_MOST_STRANDS = 32


class MapShape(NamedTuple):
    """A thread takes one pack of `width` adjacent positions, or else `packs` single ones."""

    width: int
    packs: int = 1


def chunk_shape(program: Program, geometry: Geometry) -> MapShape:
    return MapShape(_widest(program, has_short_rows=bool(geometry.strided)))


def group_shape(program: Program, geometry: Geometry) -> MapShape:
    if geometry.strided and geometry.size < SPECIAL_SIZE:
        return MapShape(1)
    width = _widest(program, bool(geometry.strided) and geometry.shape[-1] < _LONG_ROW)
    if width > MAX_SCAN_WIDTH or not _has_slices(program, geometry):
        return MapShape(_fitting(program, geometry, width))
    # A thread may compute a position twice, which a user's function could show.
    if geometry.size < CROWDED_SIZE or program.has_calls:
        return MapShape(1)
    widest = max(dtype.itemsize for dtype in program.input_dtypes + program.output_dtypes)
    return MapShape(1, _fitting(program, geometry, min(_STREAMED_BYTES // widest, MAX_SCAN_WIDTH)))


def strands_of(program: Program, geometry: Geometry) -> int:
    """Return how many parts of the outermost axis a GPU goes through side by side.

    A large input that is broadcast along it is then still in the cache when the next part wants it.
    """
    if geometry.rank < 2 or geometry.size < _UNCACHED_BYTES // 8:
        return 1
    inner, repeated = geometry.shape[1:], 0
    for k, dtype in enumerate(program.input_dtypes):
        if k in geometry.strided and program.use_of(k) is ops.LOAD:
            outer, *strides = geometry.strides[k]
            extents = [n for n, stride in zip(inner, strides, strict=True) if stride]
            repeated += (not outer) * math.prod(extents) * dtype.itemsize
    if repeated < _UNCACHED_BYTES:
        return 1
    return next(n for n in range(_MOST_STRANDS, 0, -1) if not geometry.shape[0] % n)


def _widest(program: Program, has_short_rows: bool) -> int:
    if program.cost >= LOOP_COST:
        # The threads of a warp loop for about as long as each other if they are neighbours.
        return 1
    width = vector_width(program.input_dtypes + program.output_dtypes)
    is_narrow = has_short_rows or program.cost * width > _PACK_COST
    return min(width, MAX_SCAN_WIDTH) if is_narrow else width


def _has_slices(program: Program, geometry: Geometry) -> bool:
    """Tell whether the rows of some operand that is no broadcast may start at any alignment."""
    loads = [k for k in geometry.strided if program.use_of(k) is ops.LOAD]
    return bool(windows_of(program)) or any(all(geometry.strides[k]) for k in loads)


def _fitting(program: Program, geometry: Geometry, positions: int) -> int:
    """Return how many of them leave a thread few enough registers."""
    dtypes = program.input_dtypes + program.output_dtypes
    held = sum(
        dtypes[k].itemsize
        for k, access in enumerate(geometry.accesses)
        if access is not Access.REPEATED and program.use_of(k) is not ops.TABLE
    )
    while positions > 1 and (
        positions * program.cost > _THREAD_COST or positions * held > _THREAD_BYTES
    ):
        positions //= 2
    return positions
