"""Convolution and correlation of vectors."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import BOOL, HostArray
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.layout import dense, strided
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import run_on_host
from xarrgpu._functions.application import constant
from xarrgpu._functions.elementwise import astype, conjugated, where
from xarrgpu._functions.manipulation import expand_dims, flip, reshape, view
from xarrgpu._functions.matrix_product import sum_of_products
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
    return correlate(signal, conjugated(flip(taps)), mode)


def correlate(a: ArrayLike, v: ArrayLike, mode: str | int = "valid") -> ndarray:
    """Return the sums of `a[n + k] * conj(v[n])` for each shift `k`."""
    first, second = _checked("correlate", as_arrays(a, v))
    runtime, (shorter, longer) = first._runtime, sorted((len(first), len(second)))
    before, after = _overhangs(shorter, mode)
    count = before + longer + after - shorter + 1
    if runtime.host_visible:
        # There NumPy's loop is many times faster than a fused sum.
        result = allocate(runtime, common_dtype(first, second), dense((count,)))
        run_on_host("correlate", partial(_correlate_on_host, mode), (first, second), (result,))
        return result
    if len(first) >= len(second):
        return _slide(first, conjugated(second), before, count)
    return _slide(conjugated(flip(second)), flip(first), after, count)


def _correlate_on_host(mode: Any, first: HostArray, second: HostArray, out: HostArray) -> None:
    out[...] = np.correlate(first, second, mode)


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


def _slide(signal: ndarray, taps: ndarray, before: int, count: int) -> ndarray:
    """Sum `taps` times each of `count` windows, the first of which starts `before` the signal."""
    runtime, dtype = signal._runtime, common_dtype(signal, taps)
    reach = count + len(taps) - 1
    # The longer axis goes last, where a kernel's neighbouring threads are.
    axis = 0 if count >= len(taps) else 1
    layout = strided((count, len(taps)) if axis else (len(taps), count), (1, 1))

    def windows(values: ndarray) -> ndarray:
        if reach == len(values):
            return view(astype(values, values.dtype, "C", copy=False), layout)
        padded = constant(runtime, 0, values.dtype, dense((reach,)))
        padded[before : before + len(values)] = values
        return view(padded, layout)

    samples, factors = windows(signal), expand_dims(taps, 1 - axis)
    with one_call(runtime):
        if reach > len(signal) and taps.dtype.kind in "fc":
            # An infinite tap over the padding must add nothing, and not NaN.
            is_inside = windows(constant(runtime, True, BOOL, dense(signal.shape)))
            factors = where(is_inside, factors, 0)
        result = sum_of_products(samples, factors, axis, dtype)
        del factors
    return result
