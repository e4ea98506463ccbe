"""Turns random bits into variates, for the CPU backend. `source/variates.h` is its twin.

Both use only operations that round correctly, in the same order, so they give the same bits.
`real` is np.float32 or np.float64. The samplers that reject compute in the device's widest type,
which here is float64, and draw their attempts from Philox under the element's own `seed`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xarrgpu._kernels.lanes import Lanes, anywhere, select
from xarrgpu._kernels.philox import block

# Each attempt fails with a probability below 0.3, so in practice this is never reached.
_ATTEMPTS = 64
# Below this mean, counting up from zero is quick, and the hat functions do not hold.
_SMALL_MEAN = 10
_LONGEST_COUNT = 64
_ZERO, _ONE = np.uint64(0), np.uint64(1)
# Close to the square root of a half, and exact in both types.
_LEAST_MANTISSA = int(np.float64(181 / 256).view(np.int64))
_LOG_TWO = 0.6931471805599453


def _terms(real: Any) -> int:
    """Return how many terms of a series reach the precision of `real`."""
    return np.finfo(real).bits // 6


def _log(x: Lanes, real: Any) -> Lanes:
    """Return the logarithm of a positive, finite number."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _LEAST_MANTISSA) >> 52
    mantissa = real(np.int64(bits - (exponent << 52)).view(np.float64))
    ratio = (mantissa - real(1)) / (mantissa + real(1))
    square, series = ratio * ratio, real(0)
    for n in range(_terms(real), 0, -1):
        series = (series + real(2) / real(2 * n + 1)) * square
    return real(np.int32(exponent)) * real(_LOG_TWO) + (series + real(2)) * ratio


def _log1p(x: Lanes) -> Lanes:
    rounded = 1 + x
    return _log(rounded, np.float64) + (x - (rounded - 1)) / rounded


def _decay(x: Lanes) -> Lanes:
    """Return exp(-x), for x from 0 to 16."""
    part, series = x / 16, 1.0
    for n in range(2 * _terms(np.float64), 0, -1):
        series = 1 + series * (part * (1 / n))
    for _ in range(4):
        series = series * series
    return 1 / series


def uniform(word: Lanes, real: Any) -> Lanes:
    """Return a multiple of 2**-24 or 2**-53 in [0, 1). The first is the second, rounded down."""
    digits = np.finfo(real).nmant + 1
    return real(np.int64(word >> np.uint64(64 - digits))) * real(1 / (1 << digits))


def exponential(word: Lanes, real: Any) -> Lanes:
    """Return a positive variate. The lowest bit picks a tail, so both have full resolution."""
    tail = real(np.int64((word >> _ONE) | _ONE)) * real(2.0**-64)
    is_upper = (word & _ONE) == _ONE
    survival = select(is_upper, tail, real(1) - tail)
    lost = select(is_upper, real(0), tail - (real(1) - survival))
    return lost - _log(survival, real)


def normal(low: Lanes, high: Lanes, real: Any) -> Lanes:
    """Box and Muller's method, over half a turn."""
    angle = real(np.int64(high | _ONE)) * real(math.pi * 2.0**-64)
    square, series = angle * angle, real(1)
    for n in range(_terms(real), 0, -1):
        series = real(1) - series * (square * (real(1) / real(2 * n * (2 * n + 1))))
    return np.sqrt(real(2) * exponential(low, real)) * (series * angle)


def gamma(seed: Lanes, shape: Lanes) -> Lanes:
    """Marsaglia and Tsang's method, for a shape of one or more."""
    centre = shape - 1 / 3
    spread = 1 / np.sqrt(9 * centre)
    result, waiting = centre, seed == seed
    for attempt in range(_ATTEMPTS):
        low, high = block(np.uint64(attempt), _ZERO, seed)
        x = normal(low, high, np.float64)
        step = spread * x
        result = select(waiting, centre * ((1 + step) * (1 + step) * (1 + step)), result)
        level = 1 - uniform(block(np.uint64(attempt), _ONE, seed)[0], np.float64)
        waiting = waiting & (level >= 1 - 0.0331 * (x * x) * (x * x))
        if anywhere(waiting):
            bound = x * x / 2 + centre * (3 * _log1p(step) - step * (3 + step * (3 + step)))
            waiting = waiting & ((step <= -1) | (_log(level, np.float64) > bound))
        if not anywhere(waiting):
            break
    return result


def _log_poisson(mean: Lanes, excess: Lanes) -> Lanes:
    """Return the log of the probability of `mean + excess`, with no large terms that cancel."""
    count = mean + excess
    z = count + 1
    # The remainder of Stirling's formula, by Stieltjes's continued fraction.
    tail = z + (195 / 371) / (z + (22999 / 22737) / (z + (29944523 / 19733142) / (z + 1)))
    remainder = (1 / 12) / (z + (1 / 30) / (z + (53 / 210) / tail))
    deviance = count * _log1p((excess + 1) / mean) - (excess + 1)
    return -deviance - _log(2 * math.pi * z, np.float64) / 2 - remainder


def _counted(seed: Lanes, waiting: Lanes, first: Lanes, rate: Lanes, decline: Lanes) -> Lanes:
    """Draw by inversion, given P(0) = first and P(k + 1) = P(k) (rate - k decline) / (k + 1)."""
    result = np.int64(0)
    for attempt in range(_ATTEMPTS):
        rest, mass = uniform(block(np.uint64(attempt), _ZERO, seed)[0], np.float64), first
        for k in range(_LONGEST_COUNT):
            result = select(waiting, k, result)
            waiting = waiting & (rest >= mass)
            if not anywhere(waiting):
                return result
            rest = rest - mass
            mass = mass * (np.maximum(rate - k * decline, 0.0) / (k + 1))
    return result


def _proposal(seed: Lanes, attempt: int, a: Lanes, b: Lanes, shift: Lanes) -> tuple[Lanes, ...]:
    """Return Hörmann's offset, the level drawn, that over the hat's slope, and if it is central."""
    low, high = block(np.uint64(attempt), _ZERO, seed)
    across, level = uniform(low, np.float64) - 0.5, 1 - uniform(high, np.float64)
    edge = np.maximum(0.5 - np.abs(across), 2.0**-24)
    offset = np.floor((2 * a / edge + b) * across + shift)
    return offset, level, level / (a / (edge * edge) + b), edge >= 0.07


def poisson(seed: Lanes, mean: Lanes) -> Lanes:
    """Inversion for a small mean, and otherwise Hörmann's transformed rejection, PTRS."""
    result, waiting = np.int64(0), mean >= _SMALL_MEAN
    if anywhere(mean < _SMALL_MEAN):
        result = _counted(seed, mean < _SMALL_MEAN, _decay(mean), mean, 0.0)
    whole = np.floor(mean)
    b = 0.931 + 2.53 * np.sqrt(mean)
    a, scale, squeeze = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    for attempt in range(_ATTEMPTS):
        if not anywhere(waiting):
            break
        offset, level, height, is_central = _proposal(seed, attempt, a, b, mean - whole + 0.43)
        result = select(waiting, np.int64(whole) + np.int64(offset), result)
        waiting = waiting & np.logical_not(is_central & (level <= squeeze))
        if anywhere(waiting):
            bound = _log_poisson(mean, offset - (mean - whole))
            waiting = waiting & ((result < 0) | (_log(height * scale, np.float64) > bound))
    return result


def _log_binomial(mean: Lanes, failures: Lanes, excess: Lanes) -> Lanes:
    """Return the log of the probability of `mean + excess` successes, up to a constant."""
    return _log_poisson(mean, excess) + _log_poisson(failures, -excess)


def binomial(seed: Lanes, trials: Lanes, chance: Lanes) -> Lanes:
    """Count the rarer outcome: by inversion for a small mean, and otherwise by Hörmann's BTRS."""
    p = np.minimum(chance, 1 - chance)
    n, q = np.float64(trials), 1 - p
    mean = n * p
    result, waiting = np.int64(0), mean >= _SMALL_MEAN
    if anywhere(mean < _SMALL_MEAN):
        odds = p / q
        result = _counted(seed, mean < _SMALL_MEAN, _decay(-n * _log1p(-p)), n * odds, odds)
    whole, deviation = np.floor(mean), np.sqrt(mean * q)
    fraction, b = mean - whole, 1.15 + 2.53 * deviation
    a, scale, squeeze = 0.0248 * b - 0.0873 + 0.01 * p, (2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b
    for attempt in range(_ATTEMPTS):
        if not anywhere(waiting):
            break
        offset, level, height, is_central = _proposal(seed, attempt, a, b, fraction + 0.5)
        result = select(waiting, np.int64(whole) + np.int64(offset), result)
        waiting = waiting & np.logical_not(is_central & (level <= squeeze))
        if anywhere(waiting):
            peak = _log_binomial(mean, n * q, np.floor(fraction + p) - fraction)
            bound = _log_binomial(mean, n * q, offset - fraction) - peak
            is_outside = (result < 0) | (result > trials)
            waiting = waiting & (is_outside | (_log(height * scale, np.float64) > bound))
    return select(chance > 0.5, trials - result, result)
