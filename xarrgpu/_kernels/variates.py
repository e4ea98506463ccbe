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
from xarrgpu._kernels.philox import block, word

# Each attempt fails with a probability below 0.6, so in practice this is never reached.
_ATTEMPTS = 64
# Below this mean, counting up from zero is quick, and the hat functions do not hold.
_SMALL_MEAN = 10
_LONGEST_COUNT = 64
# Up to this many are taken from an urn one by one.
_FEW_DRAWS = 64
# The logarithm of 2**63, beyond which no integer is drawn.
_LOG_LARGEST = 43.668272375276555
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


def _growth(x: Lanes) -> Lanes:
    """Return exp(x) - 1, for x from 0. It stops growing at `_LOG_LARGEST`."""
    part, series = np.minimum(x, _LOG_LARGEST) / 64, 1.0
    for n in range(2 * _terms(np.float64), 1, -1):
        series = 1 + series * (part * (1 / n))
    series = series * part
    for _ in range(6):
        series = series * (series + 2)
    return series


def _loss(x: Lanes) -> Lanes:
    """Return 1 - exp(-x), for x from 0."""
    growth = _growth(x)
    return growth / (growth + 1)


def uniform(bits: Lanes, real: Any) -> Lanes:
    """Return a multiple of 2**-24 or 2**-53 in [0, 1). The first is the second, rounded down."""
    digits = np.finfo(real).nmant + 1
    return real(np.int64(bits >> np.uint64(64 - digits))) * real(1 / (1 << digits))


def exponential(bits: Lanes, real: Any) -> Lanes:
    """Return a positive variate. The lowest bit picks a tail, so both have full resolution."""
    tail = real(np.int64((bits >> _ONE) | _ONE)) * real(2.0**-64)
    is_upper = (bits & _ONE) == _ONE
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


def _gamma_attempt(seed: Lanes, shape: Lanes, attempt: int) -> Lanes:
    """Marsaglia and Tsang's method, for a shape of one or more. A rejection gives zero."""
    centre = shape - 1 / 3
    low, high = block(np.uint64(attempt), _ZERO, seed)
    x = normal(low, high, np.float64)
    step = 1 / np.sqrt(9 * centre) * x
    level = 1 - uniform(block(np.uint64(attempt), _ONE, seed)[0], np.float64)
    bound = x * x / 2 + centre * (3 * _log1p(step) - step * (3 + step * (3 + step)))
    is_above = (step <= -1) | (_log(level, np.float64) > bound)
    is_rejected = (level >= 1 - 0.0331 * (x * x) * (x * x)) & is_above
    return select(is_rejected, 0.0, centre * ((1 + step) * (1 + step) * (1 + step)))


def first_gamma(seed: Lanes, shape: Lanes) -> Lanes:
    """This has no branch, and so runs in vectors. It is nearly always accepted."""
    return _gamma_attempt(seed, shape, 0)


def gamma(seed: Lanes, first: Lanes, shape: Lanes) -> Lanes:
    result = first
    for attempt in range(1, _ATTEMPTS):
        if not anywhere(result == 0):
            break
        result = select(result == 0, _gamma_attempt(seed, shape, attempt), result)
    return result


def exponential_if(is_wanted: Lanes, index: Lanes, call: Lanes, key: Lanes, real: Any) -> Lanes:
    """Return a variate, or else one. A GPU then skips the work."""
    return select(is_wanted, exponential(word(index, call, key), real), real(1))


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


def _from_urn(seed: Lanes, draws: Lanes, marked: Lanes, total: Lanes) -> Lanes:
    result = np.int64(0)
    for pair in range(_FEW_DRAWS // 2):
        if not anywhere(draws > 2 * pair):
            break
        words = block(np.uint64(pair), _ONE, seed)
        for k in range(2):
            dart = uniform(words[k], np.float64) * np.float64(total - (2 * pair + k))
            result = result + np.int64((draws > 2 * pair + k) & (dart < marked - result))
    return result


def _log_table(mean: Lanes, draws: Lanes, marked: Lanes, total: Lanes, excess: Lanes) -> Lanes:
    """Return the log of the probability of `mean + excess` marked draws, up to a constant.

    The four counts of drawn or left and marked or not are Poisson's, given their sums.
    """
    left = marked - mean
    return _log_binomial(mean, draws - mean, excess) + _log_binomial(
        total - draws - left, left, excess
    )


def _rarer_draws(seed: Lanes, draws: Lanes, marked: Lanes, total: Lanes) -> Lanes:
    """For `draws <= marked <= total / 2`. Many take Stadlober's ratio of uniforms, HRUA."""
    result, waiting = (
        _from_urn(seed, select(draws > _FEW_DRAWS, 0, draws), marked, total),
        draws > _FEW_DRAWS,
    )
    if not anywhere(waiting):
        return result
    n, good, both = np.float64(draws), np.float64(marked), np.float64(total)
    mean = n * (good / both)
    whole, variance = np.floor(mean), mean * (1 - good / both) * ((both - n) / (both - 1))
    fraction, width = (
        mean - whole,
        1.7155277699214135 * np.sqrt(variance + 0.5) + 0.8989161620588988,
    )
    mode = np.floor(fraction + (n + good + 1 - 2 * mean) / (both + 2))
    peak = _log_table(mean, n, good, both, mode - fraction)
    result = select(waiting, np.int64(whole) + np.int64(mode), result)
    for attempt in range(_ATTEMPTS):
        low, high = block(np.uint64(attempt), _ZERO, seed)
        level = 1 - uniform(low, np.float64)
        offset = np.floor(fraction + 0.5 + width * (uniform(high, np.float64) - 0.5) / level)
        is_inside = waiting & (offset >= -whole) & (offset <= n - whole)
        if anywhere(is_inside):
            bound = _log_table(mean, n, good, both, offset - fraction) - peak
            is_taken = is_inside & (2 * _log(level, np.float64) <= bound)
            result = select(is_taken, np.int64(whole) + np.int64(offset), result)
            waiting = waiting & np.logical_not(is_taken)
        if not anywhere(waiting):
            break
    return result


def hypergeometric(seed: Lanes, good: Lanes, bad: Lanes, sample: Lanes) -> Lanes:
    """Count the rarer kind, among those drawn or those left, whichever are fewer."""
    total = good + bad
    fewer, rarer = np.minimum(sample, total - sample), np.minimum(good, bad)
    count = _rarer_draws(seed, np.minimum(fewer, rarer), np.maximum(fewer, rarer), total)
    count = select(good > bad, fewer - count, count)
    return select(fewer < sample, good - count, count)


def zipf(seed: Lanes, power: Lanes) -> Lanes:
    """Devroye's rejection from a Pareto variate below 2**63. The exponent is `power + 1`."""
    mass, peak = _loss(power * _LOG_LARGEST), _loss(power * _LOG_TWO)
    result, waiting = np.int64(1), seed == seed
    for attempt in range(_ATTEMPTS):
        low, high = block(np.uint64(attempt), _ZERO, seed)
        x = np.floor(_growth(-_log1p(-mass * uniform(low, np.float64)) / power)) + 1
        is_taken = waiting & (x == 1)
        if anywhere(waiting & (x > 1)):
            height = uniform(high, np.float64) * x * _loss(power * _log1p(1 / x))
            is_taken = is_taken | (waiting & (x < 2.0**63) & (height <= peak))
        result = select(is_taken, np.int64(x), result)
        waiting = waiting & np.logical_not(is_taken)
        if not anywhere(waiting):
            break
    return result


def half_tangent(seed: Lanes, kappa: Lanes) -> Lanes:
    """Return the tangent of half a von Mises angle, by Best and Fisher's rejection.

    The proposal is a Cauchy variate: the slope of a point in a disc, whose radius gives the level.
    """
    least = 0.5 + 0.5 / (np.sqrt(1 + 4 * kappa * kappa) + 2 * kappa)
    narrowing = least / (least + 2 * kappa)
    result, waiting = kappa, seed == seed
    for attempt in range(_ATTEMPTS):
        low, high = block(np.uint64(attempt), _ZERO, seed)
        x, y = 1 - uniform(low, np.float64), 2 * uniform(high, np.float64) - 1
        level = x * x + y * y
        height = least * level / (x * x + narrowing * (y * y))
        result = select(waiting, np.sqrt(narrowing) * (y / x), result)
        is_refused = level > height * (2 - height)
        if anywhere(waiting & is_refused & (level <= 1)):
            is_refused = is_refused & (_log(level / height, np.float64) > 1 - height)
        waiting = waiting & (is_refused | (level > 1))
        if not anywhere(waiting):
            break
    return result
