"""Tapers for spectral analysis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._functions.creation import ones
from xarrgpu._functions.elementwise import absolute, cos, sqrt
from xarrgpu._functions.ranges import arange
from xarrgpu._functions.special import i0
from xarrgpu._runtime.device import DeviceLike

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser"]


def _window(length: float, device: DeviceLike, taper: Callable[[ndarray], ndarray]) -> ndarray:
    """Apply `taper` to `length` points from -1 to 1."""
    # One of NumPy's integers could wrap.
    length = float(length)
    if length <= 1:
        return ones(int(length == 1), device=device)
    return taper(arange(1 - length, length, 2, float, device=device) / (length - 1))


def bartlett(M: float, *, device: DeviceLike = None) -> ndarray:
    return _window(M, device, lambda t: 1 - absolute(t))


def blackman(M: float, *, device: DeviceLike = None) -> ndarray:
    return _window(M, device, lambda t: 0.42 + 0.5 * cos(math.pi * t) + 0.08 * cos(math.tau * t))


def hamming(M: float, *, device: DeviceLike = None) -> ndarray:
    return _window(M, device, lambda t: 0.54 + 0.46 * cos(math.pi * t))


def hanning(M: float, *, device: DeviceLike = None) -> ndarray:
    return _window(M, device, lambda t: 0.5 + 0.5 * cos(math.pi * t))


def kaiser(M: float, beta: float, *, device: DeviceLike = None) -> ndarray:
    steepness = float(beta)
    return _window(M, device, lambda t: i0(steepness * sqrt(1 - t * t)) / float(np.i0(steepness)))
