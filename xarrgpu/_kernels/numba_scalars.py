"""The functions of numbers that numba lacks. Only kernels import this, since it loads numba."""

from __future__ import annotations

from typing import Any

import numpy as np

from xarrgpu._kernels.numba_intrinsics import pointer
from xarrgpu._kernels.numba_support import inlined

_ZERO, _ONE = np.uint64(0), np.uint64(1)
_HALF_BIAS_GAP = (127 - 15) << 23
_HALF_INFINITY, _HALF_PAYLOAD, _HALF_SMALLEST_NORMAL = 0x7C00, 0x03FF, 0x0400
# Halfway between the largest float16 and the next power of two.
_HALF_OVERFLOW = 65520.0


@inlined
def round_to_half(number: Any) -> Any:
    value = np.float64(number)
    if np.isnan(value):
        # Widening has made a signalling NaN quiet.
        return np.float32(number)
    if abs(value) >= _HALF_OVERFLOW:
        return np.float32(value * np.inf)
    # In a sum of this size, the last place is that of the float16.
    power = np.int64(np.float64(max(abs(value), 2.0**-14)).view(np.int64) & (0x7FF << 52))
    anchor = power.view(np.float64) * 2.0**42
    return np.float32(np.copysign(abs(value) + anchor - anchor, value))


@inlined
def half_to_float(bits: Any) -> Any:
    size = np.int64(bits) & 0x7FFF
    if size < _HALF_SMALLEST_NORMAL:
        value = np.float32(size * 2.0**-24)
    else:
        gap = _HALF_BIAS_GAP if size < _HALF_INFINITY else 2 * _HALF_BIAS_GAP
        value = np.int32((size << 13) + gap).view(np.float32)
    return -value if bits >> 15 else value


@inlined
def float_to_half(value: Any) -> Any:
    """The value must be rounded already. A NaN keeps its sign and payload."""
    size = np.float32(abs(value))
    if size < 2.0**-14:
        bits = np.int64(size * 2.0**24)
    elif size < _HALF_OVERFLOW:
        bits = (np.int64(size.view(np.int32)) - _HALF_BIAS_GAP) >> 13
    elif np.isnan(size):
        payload = np.int64(size.view(np.int32)) >> 13 & _HALF_PAYLOAD
        bits = np.int64(_HALF_INFINITY | (payload if payload else 1))
    else:
        bits = np.int64(_HALF_INFINITY)
    return np.uint16(bits | 0x8000 if np.signbit(value) else bits)


@inlined
def magnitude(integer: Any) -> Any:
    return _ZERO - np.uint64(integer) if integer < 0 else np.uint64(integer)


@inlined
def fmod(a: Any, b: Any) -> Any:
    rest = magnitude(a) % magnitude(b) if b else _ZERO
    return _ZERO - rest if a < 0 else rest


@inlined
def remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    if rest == 0:
        return np.copysign(rest, b)
    return rest + b if (rest < 0) != (b < 0) else rest


@inlined
def floor_divide(a: Any, b: Any, real: Any) -> Any:
    if b == 0:
        return a / b
    # floor(a / b) can be one too high, when the quotient rounds up to an integer.
    rest = np.fmod(a, b)
    quotient = (a - rest) / b - real(rest != 0 and (rest < 0) != (b < 0))
    if quotient == 0:
        return np.copysign(quotient, a / b)
    below = np.floor(quotient)
    return below + real(1) if quotient - below > 0.5 else below


@inlined
def power(base: Any, exponent: Any) -> Any:
    result = _ONE
    while exponent:
        if exponent & _ONE:
            result *= base
        base *= base
        exponent >>= _ONE
    return result


@inlined
def gcd(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
    return a


@inlined
def lcm(a: Any, b: Any) -> Any:
    return a // gcd(a, b) * b if a else _ZERO


@inlined
def count_bits(word: Any) -> Any:
    count = 0
    while word:
        word &= word - _ONE
        count += 1
    return count


@inlined
def count_flags(address: Any, count: Any) -> Any:
    """There must be fewer than 2**16. So narrow a sum takes many at a step."""
    flags, found = pointer(address, np.uint8), np.uint16(0)
    for i in range(count):
        found = np.uint16(found + np.uint16(flags[i] != 0))
    return np.int64(found)
