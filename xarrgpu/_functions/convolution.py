"""Convolution and correlation of vectors, as a fused sum over sliding windows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xarrgpu._dtypes import BOOL
from xarrgpu._functions.application import constant
from xarrgpu._functions.elementwise import astype, where
from xarrgpu._functions.manipulation import as_arrays, expand_dims, flip, reshape, view
from xarrgpu._functions.matrix_product import sum_of_products
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.products import common_dtype, conjugated
from xarrgpu._tensor.deferral import one_call
from xarrgpu._tensor.layout import dense, strided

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
    if len(first) >= len(second):
        return _slide(first, conjugated(second), *_overhangs(len(second), mode))
    after, before = _overhangs(len(first), mode)
    return _slide(conjugated(flip(second)), flip(first), before, after)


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


def _slide(signal: ndarray, taps: ndarray, before: int, after: int) -> ndarray:
    """Return the sum of `taps` times each window of `signal`."""
    runtime, dtype = signal._value[0].runtime, common_dtype(signal, taps)
    count = before + len(signal) + after - len(taps) + 1
    # The longer axis goes last, where a kernel's neighbouring threads are.
    axis = 0 if count >= len(taps) else 1
    layout = strided((count, len(taps)) if axis else (len(taps), count), (1, 1))

    def windows(values: ndarray) -> ndarray:
        if not (before or after):
            return view(astype(values, values.dtype, "C", copy=False), layout)
        padded = constant(runtime, 0, values.dtype, dense((before + len(values) + after,)))
        padded[before : before + len(values)] = values
        return view(padded, layout)

    factors = expand_dims(taps, 1 - axis)
    with one_call(runtime):
        if (before or after) and taps.dtype.kind in "fc":
            # An infinite tap over the padding must add nothing, and not NaN.
            is_inside = windows(constant(runtime, True, BOOL, dense(signal.shape)))
            factors = where(is_inside, factors, 0)
        result = sum_of_products(windows(signal), factors, axis, dtype)
        del factors
    return result
