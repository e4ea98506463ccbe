"""Operators that are not commutative, and NumPy's results for them."""

import numpy as np
from support import assert_same, random

import xarrgpu as xg

# It is not neutral, so a result shows how often it was combined, and on which side.
START = (3, 5)
# Both sides of every pack, block, tile, chunk and part, and then over 256 tiles.
SIZES = sorted({0, 6, 11, 3 << 19, *(2**k + step for k in range(21) for step in (-1, 0, 1))})


def affine(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]


def affine_maps(shape):
    """An odd factor forgets nothing that came before it."""
    return random(shape, "uint32", 1) | 1, random(shape, "uint32", 2)


def on_device(hosts):
    return tuple(map(xg.asarray, hosts))


def each(arrays, change):
    return tuple(map(change, arrays))


def scanned(op, fields, start, axis=0, exclusive=False, flags=False):
    """Scan by doubling, which equals the left fold for an exact operator that takes arrays."""
    flags, *fields = (np.moveaxis(a, axis, 0) for a in np.broadcast_arrays(flags, *fields))
    fields = [np.array(field) for field in fields]
    places = np.arange(len(flags)).reshape(-1, *[1] * (flags.ndim - 1))
    behind = places - np.maximum.accumulate(np.where(flags, places, 0))
    starts = [np.full_like(field, value) for field, value in zip(fields, start, strict=True)]
    for step in (1 << k for k in range(int(behind.max(initial=0)).bit_length())):
        joined = op([field[:-step] for field in fields], [field[step:] for field in fields])
        for field, new in zip(fields, joined, strict=True):
            np.copyto(field[step:], new, where=behind[step:] >= step)
    fields = op(starts, fields)
    if exclusive:
        pairs = zip(starts, fields, strict=True)
        fields = [np.where(behind, np.roll(field, 1, 0), first) for first, field in pairs]
    return tuple(np.moveaxis(field, 0, axis) for field in fields)


def reduced(op, fields, start, axes):
    """Reduce non-empty lines through `axes`, in C order."""
    moved = [np.moveaxis(a, sorted(axes), range(len(axes))) for a in np.broadcast_arrays(*fields)]
    lines = [array.reshape(-1, *array.shape[len(axes) :]) for array in moved]
    return tuple(field[-1] for field in scanned(op, lines, start))


def assert_all_same(got, expected, message=""):
    assert isinstance(got, tuple)
    for ours, theirs in zip(got, expected, strict=True):
        assert_same(ours, theirs, str(message))
