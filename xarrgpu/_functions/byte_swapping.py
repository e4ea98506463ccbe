"""`byteswap`, by shifts of whole words."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import real_part
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions.shapes import is_fortran

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


@memoised
def byteswap(array: ndarray, inplace: bool = False) -> ndarray:
    """Reverse the bytes of each number, or of each half of a complex one."""
    order, nbytes = "F" if is_fortran(array._layout) else "C", real_part(array.dtype).itemsize
    words, bits = array.ravel(order).view(np.dtype(f"u{nbytes}")), 8 * nbytes
    for width in (8, 16, 32)[: nbytes.bit_length() - 1]:
        # The lower of each pair of neighbouring fields.
        lower = (2**bits - 1) // (2**width + 1)
        words = ((words & lower) << width) | ((words >> width) & lower)
    swapped = (words if nbytes > 1 else words.copy()).view(array.dtype)
    swapped = swapped.reshape(array.shape, order=order)
    if not inplace:
        return swapped
    array[...] = swapped
    return array
