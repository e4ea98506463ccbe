"""What only moves elements keeps their bits, also those of NaNs, which may stand for other data."""

import pickle

import numpy as np
import pytest
from support import has

import xarrgpu as xg

SIZE = 1 << 16


def patterns(dtype):
    """Every float16, or random bits of which many are NaNs of both kinds."""
    if dtype == "float16":
        return np.random.default_rng(0).permutation(SIZE).astype("uint16").view(dtype)
    size = np.dtype(dtype).itemsize
    parts = np.frombuffer(np.random.default_rng(0).bytes(SIZE * size), np.finfo(dtype).dtype).copy()
    whole = f"u{parts.itemsize}"
    parts.view(whole)[::3] |= np.array(np.inf, parts.dtype).view(whole)
    return parts.view(dtype)


def fused_moves(xp, x, index, mask):
    yield xp.where(mask, x[::-1], x[index]).copy()
    yield x.reshape(256, -1).T.copy()
    # One load is both computed with and passed on.
    yield xp.where(x == x, x * 2, -x)


def moves(xp, x, index, mask):
    yield from (x.copy(), x[::-1], x[index], x[mask], x.reshape(256, -1).T.copy(), xp.roll(x, 5))
    yield from (xp.concatenate([x, x[::2]]), x.repeat(2), xp.pad(x, 2, "edge"), xp.triu(x[:300]))
    yield from (x.byteswap(), x.byteswap().byteswap(), pickle.loads(pickle.dumps(x[::-1])))
    y = xp.zeros_like(x)
    y[index] = x
    y[mask] = x[mask]
    y[::7] = x[::7]
    yield y


def signs(xp, x):
    yield from (xp.signbit(x), xp.signbit(-x), xp.signbit(abs(x)))
    yield from (-x, abs(x), +x, xp.copysign(x, x[::-1]), xp.copysign(x, 1), -abs(x))


@np.errstate(all="ignore")
def assert_same_bits(function, *hosts):
    ours = function(xg, *map(xg.asarray, hosts))
    for number, (got, expected) in enumerate(zip(ours, function(np, *hosts), strict=True)):
        np.testing.assert_array_equal(
            *[np.frombuffer(each.tobytes(), "uint8") for each in (got, expected)],
            f"result {number}",
        )


def operands(dtype):
    index = np.random.default_rng(1).permutation(SIZE)
    return patterns(dtype), index, index % 3 > 0


def test_kernels_move_every_float16(device):
    assert_same_bits(fused_moves, *operands("float16"))


@pytest.mark.composed
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_functions_that_move_elements(device, dtype):
    if has(device, dtype):
        assert_same_bits(moves, *operands(dtype))


@pytest.mark.composed
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_nan_has_a_sign(device, dtype):
    if has(device, dtype):
        assert_same_bits(signs, patterns(dtype))
