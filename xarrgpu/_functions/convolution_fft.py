"""Correlates with many taps by Fourier transforms of overlapping blocks.

A transform's error is relative to the largest result of its block, and it spreads a NaN over them
all. So the magnitudes are correlated too, and each result that could be spoilt is summed again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32, DType
from xarrgpu._engine.layout import dense, strided
from xarrgpu._functions import fourier, reductions
from xarrgpu._functions.application import constant
from xarrgpu._functions.convolution_direct import Sliding, repair
from xarrgpu._functions.elementwise import astype, conjugated, isfinite, rint, where
from xarrgpu._functions.manipulation import real, reshape, view
from xarrgpu._kernels.fourier_shapes import convenient_length
from xarrgpu._kernels.tiling import ceil_divide

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# The products that take as long as the transforms do for each result, by the kernels' style.
_PRODUCTS = {"groups": 700, "host": 1024, "chunks": 4096}
# The products, for each compute unit, that take as long as the further launches.
_LAUNCHED_ON_A_GPU, _LAUNCHED_ON_A_CPU = 1 << 24, 1 << 22
# A block is at least this many times as long as the taps.
_BLOCK_TAPS = 4
# A result is kept if its products' magnitudes add up to this share of the block's largest such sum.
_LEAST_SHARE = 2.0**-7
# The transforms err by less than so many ulp of that largest sum. Square waves reach a third of it.
_ERROR = 32


def pays(sliding: Sliding) -> bool:
    signal, taps, _, count = sliding
    driver, dtype = signal._runtime.driver, signal.dtype
    if dtype.kind in "iu" and not driver.limits.float64:
        return False
    is_cheap = dtype == FLOAT32 or (driver.is_gpu and dtype in (FLOAT64, INT32, UINT32))
    weight = 1 if is_cheap else 2
    is_long = weight * min(count, len(taps)) > _PRODUCTS[driver.traits.kernel_style]
    launched = _LAUNCHED_ON_A_GPU if driver.is_gpu else _LAUNCHED_ON_A_CPU
    return is_long and weight * count * len(taps) > launched * driver.limits.compute_units


def by_transforms(sliding: Sliding) -> ndarray:
    signal, taps, _, count = sliding
    is_integer = signal.dtype.kind in "iu"
    dtype = FLOAT64 if is_integer else signal.dtype
    sums, hop = _circular_sums(sliding, dtype)
    values, sizes = sums[0, :, :hop], real(sums[1])
    largest, limits = reductions.max(sizes, axis=1, keepdims=True), np.finfo(dtype)
    ulp = largest * float(limits.eps)
    rounds_exactly = ulp * _ERROR < 0.5
    if is_integer:
        is_kept = rounds_exactly
        values = astype(where(is_kept, rint(values), 0), INT64)
    else:
        # Subnormal numbers have too few digits, in either operand or in the result.
        least = float(limits.tiny / limits.eps) * sizes.shape[1]
        weight = reductions.sum(abs(taps))
        is_normal = (weight >= least) & (largest >= least) & (largest >= least * weight)
        # Sums of whole numbers are exact while they fit the mantissa, and must stay so.
        is_whole = ~(_has_fractions(signal) | _has_fractions(taps))
        is_exact = is_whole & (ulp * _LEAST_SHARE <= 2)
        is_precise = where(is_exact, rounds_exactly, sizes[:, :hop] >= largest * _LEAST_SHARE)
        is_kept = isfinite(values) & isfinite(largest) & ((is_precise & is_normal) | (largest == 0))
        # A sum is never a negative zero.
        values = where(is_whole, rint(values), values) + 0
    doubtful = constant(signal._runtime, True, is_kept.dtype, dense(values.shape)) ^ is_kept
    result = reshape(astype(values, signal.dtype, "C"), -1)[:count]
    repair(sliding, result, reshape(doubtful, -1)[:count])
    return result


def _has_fractions(vector: ndarray) -> ndarray:
    return reductions.any((rint(vector) != vector) & isfinite(vector))


def _circular_sums(sliding: Sliding, dtype: DType) -> tuple[ndarray, int]:
    """Return each block's sums of products and of magnitudes, and how many are its results."""
    signal, taps, before, count = sliding
    longest = 1 << (_BLOCK_TAPS * len(taps) - 1).bit_length()
    blocks = ceil_divide(count, longest - len(taps))
    # Real samples are transformed in aligned pairs.
    hop = 2 * ceil_divide(count, 2 * blocks)
    length = convenient_length(hop + len(taps) - 1)
    reach = (blocks - 1) * hop + length
    padded = _with_magnitudes(signal, before, reach, dtype)
    windows = view(padded, strided((2, blocks, length), (reach, hop, 1)))
    is_complex = dtype.kind == "c"
    forward, inverse = (fourier.fft, fourier.ifft) if is_complex else (fourier.rfft, fourier.irfft)
    response = conjugated(forward(_with_magnitudes(conjugated(taps), 0, length, dtype)))
    return inverse(forward(windows) * response[:, None], length), hop


def _with_magnitudes(vector: ndarray, start: int, length: int, dtype: DType) -> ndarray:
    """Return two rows of zeros, with the vector and its magnitudes from `start`."""
    rows, values = constant(vector._runtime, 0, dtype, dense((2, length))), astype(vector, dtype)
    rows[0, start : start + len(vector)] = values
    rows[1, start : start + len(vector)] = abs(values)
    return rows
