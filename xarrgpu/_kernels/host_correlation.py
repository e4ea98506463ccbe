"""Sliding sums of products on the host: by NumPy's loop, or as a product with a banded matrix."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xarrgpu import _settings
from xarrgpu._dtypes import FLOAT64, HostArray
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._kernels.tiling import ceil_divide

# Up to so many products, or samples, one call of NumPy's is the fastest.
_FEW_PRODUCTS = 1 << 18
_SHORT_SIGNAL = 1 << 12
# Fewer real taps are faster unrolled. With more, the banded matrix would leave the cache.
BANDED_TAPS = range(12, 4097)
_NARROWEST_BAND, _WIDEST_BAND = 16, 128
# With fewer results, the matrix is not worth making.
_BANDED_RESULTS = 1 << 14
# The results in a part, and the elements of the windows in one product.
_PART_SIZE = 1 << 16
_WINDOW_ELEMENTS = 1 << 18
# Doubtful results are computed again in runs of this many.
_REPAIRED_RUN = 256


def correlate(before: int, signal: HostArray, taps: HostArray, out: HostArray) -> None:
    """Set `out[k]` to the sum of `taps[j] * signal[k + j - before]`, within the signal."""
    is_valid = before == 0 and len(out) + len(taps) - 1 == len(signal)
    # An infinite tap must meet no padding, and in a short signal that would be much of the work.
    is_padded = is_valid or len(signal) > _SHORT_SIGNAL
    if is_padded and len(signal) * len(taps) > _FEW_PRODUCTS and np.isfinite(taps).all():
        _in_runs(before, signal, taps, out, [(0, len(out))])
    elif is_valid or (before, len(out)) == (len(taps) // 2, len(signal)):
        out[...] = np.correlate(signal, taps.conj(), "valid" if is_valid else "same")
    else:
        out[...] = np.correlate(signal, taps.conj(), "full")[len(taps) - 1 - before :][: len(out)]


def repair(
    before: int, signal: HostArray, taps: HostArray, doubtful: HostArray, out: HostArray
) -> None:
    """The same, for at least the results that are `doubtful`."""
    if not np.isfinite(taps).all():
        correlate(before, signal, taps, out)
        return
    marked = np.logical_or.reduceat(doubtful, np.arange(0, len(out), _REPAIRED_RUN))
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)) * _REPAIRED_RUN
    _in_runs(before, signal, taps, out, np.minimum(edges, len(out)).reshape(-1, 2).tolist())


def _in_runs(
    before: int, signal: HostArray, taps: HostArray, out: HostArray, runs: Sequence[Sequence[int]]
) -> None:
    is_banded = len(taps) in BANDED_TAPS or (len(taps) < BANDED_TAPS[0] and taps.dtype.kind == "c")
    is_banded = is_banded and sum(end - start for start, end in runs) >= _BANDED_RESULTS
    band = _band(taps) if is_banded else None
    size = _PART_SIZE if band is None else _WINDOW_ELEMENTS // len(band) * band.shape[1]
    size = size if band is not None else max(min(size, 256 * size // len(taps)), _REPAIRED_RUN)
    parts = [(k, min(k + size, end)) for start, end in runs for k in range(start, end, size)]
    work = partial(_one_part, before, signal, taps, np.ascontiguousarray(taps.conj()), band, out)
    if band is not None:
        # BLAS has threads of its own.
        for part in parts:
            work(*part)
    elif parts:
        run_parts(lambda number: work(*parts[number]), len(parts), _settings.cpu_threads())


def _band(taps: HostArray) -> HostArray:
    """Return the matrix whose columns each hold the taps, one row lower than the last."""
    width = min(max(1 << len(taps).bit_length() - 1, _NARROWEST_BAND), _WIDEST_BAND)
    padded = np.pad(taps.astype(FLOAT64) if taps.dtype.kind in "iu" else taps, width - 1)
    return np.ascontiguousarray(sliding_window_view(padded, width)[:, ::-1])


def _one_part(
    before: int,
    signal: HostArray,
    taps: HostArray,
    conjugates: HostArray,
    band: HostArray | None,
    out: HostArray,
    start: int,
    end: int,
) -> None:
    count = end - start
    if band is not None:
        reach, width = band.shape
        samples = _padded(signal, start - before, (ceil_divide(count, width) - 1) * width + reach)
        windows = np.ascontiguousarray(sliding_window_view(samples, reach)[::width], band.dtype)
        sums = (windows @ band).ravel()[:count]
        if taps.dtype.kind in "iu":
            largest = max(-int(samples.min()), int(samples.max()))
            if largest * np.abs(band[:, 0]).sum() < 2.0**52:
                out[start:end] = sums.astype(np.int64)
                return
        # The band's zeros would spread an infinity or a NaN.
        elif np.isfinite(sums).all():
            out[start:end] = sums
            return
    # Only these taps meet the signal.
    low, high = max(before - end + 1, 0), min(len(signal) + before - start, len(taps))
    samples = _padded(signal, start - before + low, count + high - low - 1)
    out[start:end] = np.correlate(samples, conjugates[low:high])


def _padded(signal: HostArray, start: int, count: int) -> HostArray:
    inside = signal[max(start, 0) : start + count]
    if len(inside) == count:
        return inside
    padded = np.zeros(count, signal.dtype)
    padded[max(-start, 0) :][: len(inside)] = inside
    return padded
