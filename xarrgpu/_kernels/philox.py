"""Philox4x32-10, and the integers made from it, for the CPU backend. `source/philox.h` is its twin.

The generator is from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
Its 128-bit counter is an element's `index` in the low half and the number of the `call` in the
high half. Every value here is a uint64, even where it holds only 32 bits.
"""

from __future__ import annotations

import numpy as np

from xarrgpu._kernels.lanes import Lanes, select

_ZERO, _ONE = np.uint64(0), np.uint64(1)
_QUARTER, _HALF = np.uint64(16), np.uint64(32)
_LOW = np.uint64(0xFFFFFFFF)
_MULTIPLIER_0, _MULTIPLIER_1 = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEP_0, _KEY_STEP_1 = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)
_FEISTEL_ROUNDS = 6


def block(index: Lanes, call: Lanes, key: Lanes) -> tuple[Lanes, Lanes]:
    """Return the low and the high 64 bits of the output for one counter."""
    a, b, c, d = index & _LOW, index >> _HALF, call & _LOW, call >> _HALF
    key0, key1 = key & _LOW, key >> _HALF
    for _ in range(10):
        product0, product1 = a * _MULTIPLIER_0, c * _MULTIPLIER_1
        a, b = (product1 >> _HALF) ^ b ^ key0, product1 & _LOW
        c, d = (product0 >> _HALF) ^ d ^ key1, product0 & _LOW
        key0, key1 = (key0 + _KEY_STEP_0) & _LOW, (key1 + _KEY_STEP_1) & _LOW
    return a | (b << _HALF), c | (d << _HALF)


def low_word(index: Lanes, call: Lanes, key: Lanes) -> Lanes:
    return block(index, call, key)[0]


def high_word(index: Lanes, call: Lanes, key: Lanes) -> Lanes:
    return block(index, call, key)[1]


def word(index: Lanes, call: Lanes, key: Lanes) -> Lanes:
    """Return 64 bits: two neighbours take the two halves of one block."""
    low, high = block(index >> _ONE, call, key)
    return select((index & _ONE) == _ONE, high, low)


def bounded(low: Lanes, high: Lanes, largest: Lanes) -> Lanes:
    """Scale 128 bits to an integer up to `largest`. No value is likelier by more than 2**-64.

    The product goes by 32-bit digits, since no processor has vectors of wider ones.
    """
    count = largest + _ONE
    carry = _carried(low >> _HALF, count, _carried(low & _LOW, count, _ZERO))
    carry = _carried(high >> _HALF, count, _carried(high & _LOW, count, carry))
    return select(count < _ONE, high, carry)


def _carried(digit: Lanes, count: Lanes, carry: Lanes) -> Lanes:
    """Return `(digit * count + carry) >> 32`."""
    lower = digit * (count & _LOW) + (carry & _LOW)
    return digit * (count >> _HALF) + (carry >> _HALF) + (lower >> _HALF)


def _scaled_hash(value: Lanes, key: Lanes, count: Lanes) -> Lanes:
    """Return an integer below `count`, which is at most 2**32, that a 32-bit value decides."""
    mixed = (((value + key) & _LOW) * _MULTIPLIER_0) & _LOW
    mixed = ((mixed ^ (mixed >> _QUARTER) ^ (key >> _HALF)) * _MULTIPLIER_1) & _LOW
    return (mixed * count) >> _HALF


def _turned(place: Lanes, other: Lanes, key: Lanes, count: Lanes) -> Lanes:
    moved = place + _scaled_hash(other, key, count)
    return select(moved < count, moved, moved - count)


def scrambled(index: Lanes, low: Lanes, high: Lanes, bits: Lanes, count: Lanes) -> Lanes:
    """Map the integers below `count` one to one onto themselves, under a key of two words.

    This is a Feistel network. They fill the rows of a grid that is 2**bits wide, about as high, and
    has a short last row. Each round turns every column by its own random amount, then every row.
    """
    width = _ONE << bits
    row, column = index >> bits, index & (width - _ONE)
    rows, rest = count >> bits, count & (width - _ONE)
    for _ in range(_FEISTEL_ROUNDS):
        row = _turned(row, column, low, select(column < rest, rows + _ONE, rows))
        column = _turned(column, row, high, select(row < rows, width, rest))
        low = low + high + _KEY_STEP_0
        high = high + low
    return (row << bits) | column
