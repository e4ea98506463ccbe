"""The generator's kernels: its published answers, and the same bits on every variant."""

import numpy as np
import pytest
from distributions import assert_same_distribution
from support import assert_same, is_pending, launches

import xarrgpu as xg
from xarrgpu._dtypes import UINT64
from xarrgpu._functions.application import elementwise
from xarrgpu._kernels import philox, random_operations, variates
from xarrgpu._kernels.host_blocks import BLOCK_SIZE
from xarrgpu._kernels.host_tiers import Account

# The "philox4x32 10" lines of tests/kat_vectors in Random123, by D. E. Shaw Research.
KNOWN_ANSWERS = """
    00000000 00000000 00000000 00000000 00000000 00000000   6627e8d5 e169c58d bc57ac4c 9b00dbd8
    ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff   408f276d 41c83b0e a20bc7c6 6d5451fd
    243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0   d16cfe09 94fdcceb 5001e420 24126ea1
"""
EDGE_WORDS = np.array([0, 1, 2, 3, 2**32, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1], np.uint64)


def on_words(device, operation, *words):
    return elementwise(device._runtime, operation, words, [UINT64] * len(words), UINT64)


def on_cpu(draw):
    with xg.Device("cpu"):
        return xg.asnumpy(draw(xg.random.default_rng(5)))


def test_known_answers(device):
    numbers = np.array([int(each, 16) for each in KNOWN_ANSWERS.split()], "<u4")
    *inputs, low, high = numbers.view("<u8").reshape(3, 5).T
    inputs = [xg.asarray(each) for each in inputs]
    halves = (random_operations.LOW_WORD, random_operations.HIGH_WORD)
    got = [on_words(device, half, *inputs) for half in halves]
    xg.evaluate(*got)
    assert_same(got[0], low)
    assert_same(got[1], high)


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
def test_bounded_integers_are_the_exact_product(device):
    noise = np.random.default_rng(0).integers(2**64, size=5, dtype=np.uint64)
    words = [each.ravel() for each in np.meshgrid(*[np.concatenate([EDGE_WORDS, noise])] * 3)]
    low, high, largest = (each.astype(object) for each in words)
    got = on_words(device, random_operations.BOUNDED, *map(xg.asarray, words))
    assert_same(got, ((low + (high << 64)) * (largest + 1) >> 128).astype(np.uint64))


def test_the_stream_is_pinned(device):
    rng = xg.random.default_rng(2025)
    assert rng.integers(-5, 10**12, 3).tolist() == [368688279708, 648519957596, 351145766839]
    assert (xg.asnumpy(rng.random(3, np.float32)) * 2**24).tolist() == [12266796, 1406891, 6053679]
    assert_same(
        rng.standard_normal(3, np.float32), np.float32([1.0369662, 0.113006786, -1.2885373])
    )


SAME_EVERYWHERE = {
    "integers": lambda rng: rng.integers(-(2**63), 2**63 - 3, 1001),
    "uniform": lambda rng: rng.random(1001, np.float32),
    "normal": lambda rng: rng.standard_normal(1001, np.float32),
}


@pytest.mark.parametrize("name", SAME_EVERYWHERE)
def test_a_seed_gives_the_same_bits_everywhere(device, name):
    draw = SAME_EVERYWHERE[name]
    assert_same(draw(xg.random.default_rng(5)), on_cpu(draw))


@pytest.mark.only("cpu-numba", "opencl-gpu-shaped", "cuda")
def test_distinct_choices_are_the_same_everywhere(device):
    def draw(rng):
        return rng.choice(2**40 + 1, 101, replace=False)

    assert_same(draw(xg.random.default_rng(5)), on_cpu(draw))


@pytest.mark.only("opencl-weak", "cuda")
def test_default_uniforms_differ_only_in_precision(device):
    expected = on_cpu(lambda rng: rng.random(1001))
    if not device.limits.float64:
        expected = (np.floor(expected * 2**24) / 2**24).astype(np.float32)
    assert_same(xg.random.default_rng(5).random(1001), expected)


ROWS = 8000
REJECTING = {
    "gamma": ([1, 2.5, 1e6],),
    "poisson": ([0, 0.3, 9.9, 10, 37.5, 1e7],),
    "binomial": ([0, 7, 7, 19, 20, 50, 10**9, 10**6], [0.5, 1, 0.8, 0.5, 0.5, 0.7, 3e-9, 0.25]),
    "hypergeometric": (
        [0, 9, 140, 65, 10**8],
        [0, 30, 135, 10**6, 10**7],
        [0, 35, 137, 10**5, 10**6],
    ),
    "zipf": ([1.1, 2, 30],),
}


@pytest.mark.only("cpu-numba", "opencl-gpu-shaped", "opencl-weak", "cuda")
@pytest.mark.parametrize("name", REJECTING)
def test_rejection_samplers(device, name):
    parameters = [np.repeat(each, ROWS) for each in REJECTING[name]]

    def draw(rng):
        return getattr(rng, name)(*parameters)

    got = xg.asnumpy(draw(xg.random.default_rng(5)))
    if device.limits.float64:
        assert_same(got, on_cpu(draw))
    expected = draw(np.random.default_rng(5))
    for ours, theirs in zip(got.reshape(-1, ROWS), expected.reshape(-1, ROWS), strict=True):
        assert_same_distribution(ours, theirs)


@pytest.mark.only("opencl-weak", "cuda")
def test_von_mises_angles(device):
    kappa = np.repeat([0, 0.5, 8, 1e5], ROWS).reshape(-1, ROWS)
    got = xg.asnumpy(xg.random.default_rng(5).vonmises(3, kappa))
    for ours, theirs in zip(got, np.random.default_rng(5).vonmises(3, kappa), strict=True):
        assert_same_distribution(ours, theirs)


def test_seeds_sizes_and_bounds_compile_nothing(device):
    xg.evaluate(xg.random.default_rng(0).integers(3, 9, 100))
    before = len(device._runtime.kernels)
    for seed, shape in enumerate([7, 1000, (3, 5)]):
        xg.evaluate(xg.random.default_rng(seed).integers(seed, 2**40, shape))
    assert len(device._runtime.kernels) == before


@pytest.mark.composed
def test_draws_fuse_and_keep_their_values(device):
    rng, before = xg.random.default_rng(1), launches(device)
    x, y = rng.random(1000, np.float32), rng.random(1000, np.float32)
    radius = x * x + y * y
    xg.evaluate(radius)
    assert launches(device) == before + 1
    assert is_pending(x)
    assert_same(radius, xg.asnumpy(x) ** 2 + xg.asnumpy(y) ** 2)


@pytest.mark.only("cpu")
def test_long_draws_begin_with_short_ones_however_they_are_evaluated(device):
    # Compiled whole, and block by block beside a function that NumPy evaluates.
    for function in (xg.positive, xg.exp):
        short, long = (
            function(xg.random.default_rng(3).random(size))
            for size in (BLOCK_SIZE - 1, 2 * BLOCK_SIZE + 5)
        )
        assert_same(long[: short.size], xg.asnumpy(short))


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_the_series_are_accurate_to_the_ends(real):
    noise = np.random.default_rng(0).integers(2**64, size=5000, dtype=np.uint64)
    words = np.concatenate([EDGE_WORDS, noise, noise >> noise % 64])
    tail = (words >> 1 | 1) * 2.0**-64
    exponential = np.where(words & 1, -np.log(tail), -np.log1p(-tail))
    sine = np.sin((words[::-1] | 1).astype(np.int64) * (np.pi * 2.0**-64))
    tolerance = 4 * np.finfo(real).eps
    np.testing.assert_allclose(variates.exponential(words, real), exponential, tolerance)
    normal = variates.normal(words, words[::-1], real)
    np.testing.assert_allclose(normal, np.sqrt(2 * exponential) * sine, tolerance)
    assert variates.uniform(EDGE_WORDS, real)[[0, -1]].tolist() == [0, 1 - np.finfo(real).epsneg]


@pytest.mark.parametrize("count", [1000, 1023, 1024, 1025])
def test_the_cipher_is_a_permutation(count):
    numbers = map(np.uint64, (1, 2, count.bit_length() // 2, count))
    scrambled = philox.scrambled(np.arange(count, dtype=np.uint64), *numbers)
    assert sorted(scrambled) == list(range(count))


@pytest.mark.only("cpu")
def test_a_step_has_the_same_bits_once_it_is_compiled(device, monkeypatch):
    def draw():
        return xg.random.default_rng(2).poisson([[0.5], [40]], (2, 50)).get()

    monkeypatch.setattr(Account, "pays", lambda self, seconds: False)
    expected = draw()
    monkeypatch.setattr(Account, "pays", lambda self, seconds: True)
    assert_same(draw(), expected)
