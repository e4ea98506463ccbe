"""Convolution and correlation of vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xarrgpu._engine.calls import one_call
from xarrgpu._functions.convolution_direct import Sliding, directly
from xarrgpu._functions.convolution_fft import by_transforms, pays
from xarrgpu._functions.elementwise import astype, conjugated
from xarrgpu._functions.manipulation import flip, reshape
from xarrgpu._functions.matrix_product import summed_as
from xarrgpu._functions.operands import ArrayLike, as_arrays
from xarrgpu._functions.placement import common_dtype

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["convolve", "correlate"]

_MODES = ("valid", "same", "full")


def convolve(a: ArrayLike, v: ArrayLike, mode: str | int = "full") -> ndarray:
    """Return the discrete convolution of two vectors."""
    vectors = [array if array.ndim else reshape(array, 1) for array in as_arrays(a, v)]
    signal, taps = sorted(_checked("convolve", vectors), key=len, reverse=True)
    return _slide(signal, flip(taps), *_overhangs(len(taps), mode))


def correlate(a: ArrayLike, v: ArrayLike, mode: str | int = "valid") -> ndarray:
    """Return the sums of `a[n + k] * conj(v[n])` for each shift `k`."""
    first, second = _checked("correlate", as_arrays(a, v))
    before, after = _overhangs(min(len(first), len(second)), mode)
    if len(first) >= len(second):
        return _slide(first, conjugated(second), before, after)
    return _slide(conjugated(flip(second)), flip(first), after, before)


def _slide(signal: ndarray, taps: ndarray, before: int, after: int) -> ndarray:
    """Sum `taps` times each window of the signal, which they may overhang by so many."""
    dtype, count = common_dtype(signal, taps), before + len(signal) + after - len(taps) + 1
    with one_call(signal._runtime):
        signal, taps = (astype(each, summed_as(dtype), copy=False) for each in (signal, taps))
        sliding = Sliding(signal, taps, before, count)
        result = by_transforms(sliding) if pays(sliding) else directly(sliding)
    return astype(result, dtype, copy=False)


def _checked(name: str, vectors: list[ndarray]) -> list[ndarray]:
    for vector in vectors:
        if vector.ndim != 1 or vector.size == 0:
            raise ValueError(f"{name} takes vectors that are not empty, not shape {vector.shape}")
    return vectors


def _overhangs(taps: int, mode: str | int) -> tuple[int, int]:
    """Return how far the shorter vector may stick out before and after the longer."""
    if not isinstance(mode, str | int):
        raise TypeError(f"mode must be a string, not {mode!r}")
    mode = dict(enumerate(_MODES)).get(mode, mode) if isinstance(mode, int) else mode
    if mode not in _MODES:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    if mode == "same":
        return taps // 2, (taps - 1) // 2
    return (taps - 1, taps - 1) if mode == "full" else (0, 0)
