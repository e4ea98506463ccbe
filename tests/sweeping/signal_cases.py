"""The sweep's cases for Fourier transforms and convolutions."""

from unittest import mock

import numpy as np

from sweeping.sweep import numbers
from xarrgpu._functions import convolution, convolution_direct, fourier
from xarrgpu._kernels import fourier_shapes
from xarrgpu._kernels.budgets import full_budget


def _transform(s, name, lines, length, axis=-1):
    """Lines of half the length are padded, and are all the terms of a real signal."""
    extent = length // 2 + 1 if name in ("ifft", "irfft") else length
    host = numbers((lines, extent), "float32" if name == "rfft" else "complex64")
    host = host if axis else host.T.copy()
    s.check(lambda xp, a: getattr(xp.fft, name)(a, length, axis), host, ulps=32)


def transforms(s):
    if s.style == "host":
        return
    room = fourier_shapes.Room(np.dtype("float32"), full_budget(s.driver), s.driver.is_gpu, False)
    with mock.patch.object(fourier, "suits_library", return_value=False):
        s.device._runtime.forget_plans()
        # Half of this length is a large prime. A brief check takes only every other offset.
        for _ in range(1 + s.is_brief):
            _transform(s, "rfft", 2, 134)
        for length in () if s.is_brief else (1, 12, 67, room.capacity, 2 * room.capacity):
            for lines in s.sizes([room.lanes * room.budget.threads // 4], length)[1:]:
                for name, axis in ("ifft", 0), ("rfft", -1), ("irfft", -1), ("irfft", 0):
                    _transform(s, name, lines, length, axis)
        with mock.patch.object(fourier_shapes, "COMPILED_ELEMENTS", 1):
            s.device._runtime.forget_plans()
            _transform(s, "rfft", 5, 120)
            for name, length, axis in () if s.is_brief else [("ifft", 1040, 0), ("irfft", 67, -1)]:
                for lines in s.sizes([16], length)[1:]:
                    _transform(s, name, lines, length, axis)
        s.device._runtime.forget_plans()


def correlations(s, dtype="float32"):
    if s.style == "host":
        return
    depth, span = convolution_direct._DEPTH, convolution_direct._SHORTEST_SPAN
    shape = convolution_direct.tile_shape(s.driver, np.dtype(dtype), 1, full_budget(s.driver))
    tile = shape[0] * shape[1]
    sizes = [(tile + 1, 9, "same")]
    if not s.is_brief:
        sizes += [(n + 8, 9, "valid") for n in (tile - 1, tile, tile + 1)]
        sizes += [(span + 2, taps, "full") for taps in (1, depth - 1, depth, depth + 1, span + 1)]
        sizes.append((min(5 * tile * s.driver.limits.compute_units + 1, s.largest), 17, "full"))
    for n, taps, mode in sizes:
        a, v = numbers(n, dtype), numbers(taps, dtype, 1)
        s.check(lambda xp, a, v, mode=mode: xp.convolve(a, v, mode), a, v)
    if not s.is_brief and dtype == "float32":
        a = numbers(3 * tile + 1)
        a[-1] = np.nan
        with mock.patch.object(convolution, "pays", return_value=True):
            s.check(lambda xp, a, v: xp.correlate(a, v, "same"), a, numbers(20, seed=1), ulps=4)
