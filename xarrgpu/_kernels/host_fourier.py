"""Shares NumPy's Fourier transforms among threads."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from xarrgpu import _settings
from xarrgpu._dtypes import HostArray
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._kernels.tiling import ceil_divide

# The elements in a part, whose conversions then stay in the cache.
_PART_SIZE = 1 << 16
# NumPy takes several signals at once, as vectors.
_FEWEST_SIGNALS = 16
# From this length, a single signal is faster as a matrix with at least so many rows.
_LONG_SIGNAL = 1 << 18
_FEWEST_ROWS = 32
# By whether a transform is real and whether it is inverse.
_FUNCTIONS: dict[tuple[bool, bool], Callable[..., HostArray]] = {
    (False, False): np.fft.fft,
    (False, True): np.fft.ifft,
    (True, False): np.fft.rfft,
    (True, True): np.fft.irfft,
}


def transform(
    is_real: bool,
    is_inverse: bool,
    length: int,
    axis: int,
    norm: str,
    source: HostArray,
    target: HostArray,
) -> None:
    """Transform along an axis into `target`, which is dense."""
    is_whole = source.size == (length // 2 + 1 if is_real and is_inverse else length)
    if is_whole and target.size == target.shape[axis] and (rows := _rows(length, is_real)):
        matrix = _Matrix(rows, length // rows, is_real, is_inverse, norm)
        (matrix.to_real if is_real and is_inverse else matrix.to_terms)(
            source.ravel(), target.ravel("K")
        )
        return
    function = partial(_FUNCTIONS[is_real, is_inverse], n=length, axis=axis, norm=norm)
    others = (
        [k for k in np.argsort(target.strides)[::-1] if k != axis]
        if target.size > _PART_SIZE
        else []
    )
    if not others:
        function(source, out=target)
        return
    across = max(others, key=lambda k: min(target.shape[k], _FEWEST_SIGNALS))
    extent, fewest = target.shape[across], _FEWEST_SIGNALS if across == others[-1] else 1
    step = fewest * ceil_divide(_PART_SIZE * extent, target.size * fewest)

    def work(part: slice) -> None:
        index = (*[slice(None)] * across, part)
        function(source[index], out=target[index])

    _in_parts(work, extent, min(step, (extent + 1) // 2))


def _in_parts(work: Callable[[slice], None], extent: int, step: int) -> None:
    parts = [slice(start, min(start + step, extent)) for start in range(0, extent, step)]
    run_parts(lambda number: work(parts[number]), len(parts), _settings.cpu_threads())


def _rows(length: int, is_real: bool) -> int | None:
    """A real signal needs an even number of rows and of columns."""
    unit = 2 if is_real else 1
    counts = range(math.isqrt(length), _FEWEST_ROWS - 1, -1) if length >= _LONG_SIGNAL else ()
    return next((n for n in counts if n % unit == 0 and length % (n * unit) == 0), None)


class _Matrix:
    """One signal in rows. Its columns are transformed, then turned, and then its rows."""

    def __init__(self, rows: int, columns: int, is_real: bool, is_inverse: bool, norm: str) -> None:
        self._rows, self._columns, self._is_real = rows, columns, is_real
        self._down = partial(_FUNCTIONS[is_real, is_inverse], axis=0, norm=norm)
        self._along = partial(_FUNCTIONS[False, is_inverse], norm=norm)
        # The rows that are computed. Those of a real signal mirror the others.
        self._kept = rows // 2 + 1 if is_real else rows
        self._step = (2j if is_inverse else -2j) * math.pi / (rows * columns)
        self._strip = max(math.isqrt(columns), _FEWEST_SIGNALS)

    def to_terms(self, samples: HostArray, terms: HostArray) -> None:
        rows, columns = self._rows, self._columns
        middle, turn = np.empty((self._kept, columns), terms.dtype), self._turner(terms)
        matrix = terms[: len(terms) - self._is_real].reshape(-1, rows).T

        def down(part: slice) -> None:
            turn(self._down(samples.reshape(rows, columns)[:, part]), part, middle[:, part])

        def along(part: slice) -> None:
            found = self._along(middle[part])
            if self._is_real:
                matrix[self._mirrors(part)] = found[
                    part.start == 0 :, : columns // 2 - 1 : -1
                ].conj()
                if part.start == 0:
                    found[0, :: columns // 2].imag = 0
                    terms[-1] = found[0, columns // 2]
            matrix[part] = found[:, : matrix.shape[1]]

        _in_parts(down, columns, self._strip)
        _in_parts(along, self._kept, self._strip)

    def to_real(self, terms: HostArray, samples: HostArray) -> None:
        rows, columns, half = self._rows, self._columns, self._columns // 2
        middle = np.empty((self._kept, columns), np.result_type(samples, 1j))
        matrix, turn = terms[:-1].reshape(half, rows).T, self._turner(middle)

        def along(part: slice) -> None:
            own = middle[part]
            own[:, :half] = matrix[part]
            own[part.start == 0 :, : half - 1 : -1] = matrix[self._mirrors(part)].conj()
            if part.start == 0:
                own[0, half + 1 :] = matrix[0, :0:-1].conj()
                own[0, ::half] = terms[[0, -1]].real
            self._along(own, out=own)

        def down(part: slice) -> None:
            own = np.empty_like(middle[:, part])
            turn(middle[:, part], part, own)
            samples.reshape(rows, columns)[:, part] = self._down(own)

        _in_parts(along, self._kept, self._strip)
        _in_parts(down, columns, self._strip)

    def _mirrors(self, part: slice) -> slice:
        """Return the rows whose terms are the conjugates of these rows', but for row 0."""
        return slice(self._rows - max(part.start, 1), self._rows - part.stop, -1)

    def _turner(self, like: HostArray) -> Callable[[HostArray, slice, HostArray], None]:
        """Return what multiplies a strip of columns by their roots of unity, in two factors."""
        rows = np.arange(self._kept)[:, None]
        within = np.exp(rows * np.arange(self._strip) * self._step).astype(like.dtype)

        def turn(strip: HostArray, part: slice, out: HostArray) -> None:
            points = self._rows * self._columns
            # Angles within half a turn are rounded the least.
            first = np.exp(((rows * part.start + points // 2) % points - points // 2) * self._step)
            strip *= within[:, : strip.shape[1]]
            np.multiply(strip, first.astype(like.dtype), out)

        return turn
