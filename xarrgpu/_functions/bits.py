"""Packs flags into bytes, and unpacks them."""

from __future__ import annotations

import operator
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import BOOL, UINT8, UINT64
from xarrgpu._engine.memory import address_of
from xarrgpu._functions.application import positions
from xarrgpu._functions.creation import zeros
from xarrgpu._functions.elementwise import astype
from xarrgpu._functions.manipulation import moveaxis, ravel, reinterpret, reshape
from xarrgpu._functions.operands import ArrayLike, as_array
from xarrgpu._kernels.tiling import ceil_divide

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["packbits", "unpackbits"]

# Eight flags are handled as one word, whose lowest byte is the first.
_LOW_BITS = 0x0101010101010101
# Bytes of one bit each: from the lowest bit up, and from the highest down.
_BYTE_WEIGHTS = (0x8040201008040201, 0x0102040810204080)


def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> ndarray:
    """Pack each eight elements along `axis` into a byte, a set bit for each that is not zero."""
    array, flip = as_array(a), _flip(bitorder)
    if array.dtype.kind not in "biu":
        raise TypeError(f"packbits takes integers or booleans, not {array.dtype}")
    rows = _rows(array, axis)
    length = ceil_divide(rows.shape[-1], 8) * 8
    if not _runs_along_memory(rows):
        rows = _resized(astype(rows, BOOL, copy=False), length)
        bits = [rows[..., k::8] * np.uint8(1 << (k ^ flip)) for k in range(8)]
        return _restored(reduce(operator.or_, bits), axis)
    rows = _resized(rows if rows.itemsize == 1 else astype(rows, BOOL, "C"), length)
    if not rows._layout.is_c_contiguous or address_of(rows) % 8:
        rows = astype(rows, BOOL, "C")
    # The product moves the low bit of each byte into the top byte, and no two of its terms meet.
    gather = _BYTE_WEIGHTS[bitorder == "little"]
    return _restored((_ones_where_set(reinterpret(rows, UINT64)) * gather) >> 56, axis)


def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> ndarray:
    """Spread each byte into eight zeros and ones. A negative `count` trims from the end."""
    array, flip = as_array(a), _flip(bitorder)
    if array.dtype != UINT8:
        raise TypeError(f"unpackbits takes uint8, not {array.dtype}")
    rows = _rows(array, axis)
    available = 8 * rows.shape[-1]
    length = available if count is None else operator.index(count)
    if length < -available:
        raise ValueError(f"unpackbits cannot trim {-length} bits from {available}")
    if _runs_along_memory(rows):
        copies = astype(rows, UINT64, "C") * _LOW_BITS
        words = _ones_where_set(copies & _BYTE_WEIGHTS[bitorder == "big"])
        bits = reinterpret(astype(words, UINT64, "C", copy=False), UINT8)
    else:
        shifts = positions(array._runtime, 8, UINT8) ^ flip
        bits = reshape((rows[..., None] >> shifts) & 1, (*rows.shape[:-1], available))
    return _restored(_resized(bits, length + available if length < 0 else length), axis)


def _runs_along_memory(rows: ndarray) -> bool:
    layout = rows._layout
    return layout.size > 0 and layout.visits[-1:] in ([], [rows.ndim - 1])


def _ones_where_set(words: ndarray) -> ndarray:
    """Replace each byte that is not zero by one."""
    low_seven = 0x7F * _LOW_BITS
    return ((((words & low_seven) + low_seven) | words) >> 7) & _LOW_BITS


def _flip(bitorder: str) -> int:
    """Return what turns a place in a run of eight into the number of its bit, by exclusive or."""
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder must be 'big' or 'little', not {bitorder!r}")
    return 7 if bitorder == "big" else 0


def _rows(array: ndarray, axis: int | None) -> ndarray:
    return moveaxis(ravel(array) if axis is None or array.ndim == 0 else array, axis or 0, -1)


def _restored(rows: ndarray, axis: int | None) -> ndarray:
    return astype(moveaxis(rows, -1, axis or 0), UINT8, "C", copy=False)


def _resized(rows: ndarray, length: int) -> ndarray:
    """Cut the last axis to `length`, or fill it with zeros to that."""
    if length <= rows.shape[-1]:
        return rows[..., :length]
    padded = zeros((*rows.shape[:-1], length), rows.dtype, device=rows.device)
    padded[..., : rows.shape[-1]] = rows
    return padded
