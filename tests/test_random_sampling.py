"""Permutations and choices."""

import numpy as np
import pytest
from distributions import assert_frequencies, assert_same_distribution
from support import assert_same, check_error

import xarrgpu as xg

pytestmark = pytest.mark.composed

WEIGHTS = np.array([0.1, 0, 0.6, 0.05, 0.25, 0])


@pytest.fixture
def rng(device):
    return xg.random.default_rng(4)


def test_a_seed_gives_the_same_order_everywhere(rng):
    assert rng.permutation(8).tolist() == [0, 6, 3, 2, 1, 4, 5, 7]
    assert rng.choice(6, 8, p=WEIGHTS).tolist() == [2, 2, 2, 0, 2, 2, 4, 2]
    assert rng.choice(6, 4, False, xg.asarray(WEIGHTS)).tolist() == [2, 0, 3, 4]
    assert rng.choice(10**9, 3, False).tolist() == [128584185, 409694140, 194721809]


@pytest.mark.parametrize("count", [0, 1, 2, 5000, 2**16, 70_001])
def test_permutation_of_a_range(rng, count):
    assert_same(np.sort(xg.asnumpy(rng.permutation(count))), np.arange(count))


@pytest.mark.parametrize("count", [2**16, 2**16 + 1])
def test_a_long_permutation_shows_no_pattern(rng, count):
    order = xg.asnumpy(rng.permutation(count))
    even = np.full(1024, 1 / 1024)
    assert_frequencies(np.arange(count) * 32 // count * 32 + order * 32 // count, even)
    for lag in (1, 2, 256, 257):
        assert_frequencies((order[lag:] - order[:-lag]) % count * 1024 // count, even)
        assert_frequencies(order[lag:] % 32 * 32 + order[:-lag] % 32, even)
    assert (order == np.arange(count)).sum() < 9


@pytest.mark.parametrize("axis", [0, -1])
def test_permutation_and_shuffle_move_whole_slices(device, axis):
    host = np.arange(120.0).reshape(10, 12).T[::-1]
    order = xg.asnumpy(xg.random.default_rng(4).permutation(host.shape[axis]))
    expected, array = host.take(order, axis), xg.asarray(host)
    assert_same(xg.random.default_rng(4).permutation(array, axis), expected)
    assert_same(array, host)
    for target in (array, host):
        assert xg.random.default_rng(4).shuffle(target, axis) is None
        assert_same(target, expected)


def test_shuffle_of_views_and_lists(device):
    order = xg.random.default_rng(4).permutation(5).tolist()
    array, names = xg.arange(10), list("abcde")
    xg.random.default_rng(4).shuffle(array[::2])
    assert array.tolist() == [value for k, n in enumerate(order) for value in (2 * n, 2 * k + 1)]
    xg.random.default_rng(4).shuffle(names)
    assert names == ["abcde"[n] for n in order]


def test_permuted(rng):
    host = np.tile(np.arange(3), (12_000, 1))
    got = xg.asnumpy(rng.permuted(host, axis=1))
    assert_same(np.sort(got), host)
    assert_frequencies(2 * got[:, 0] + (got[:, 1] < got[:, 2]), np.full(6, 1 / 6))
    array = xg.asarray(host)
    assert rng.permuted(array, out=array) is array
    assert_frequencies(xg.asnumpy(array)[:, 0], np.full(3, 1 / 3))
    assert_same(np.sort(xg.asnumpy(array), None), np.sort(host, None))


@pytest.mark.parametrize("convert", [list, np.float32, xg.asarray])
def test_choice_with_replacement(rng, convert):
    assert_frequencies(rng.choice(6, 30_000, p=convert(WEIGHTS)), WEIGHTS)
    assert_frequencies(rng.choice(convert(np.arange(5)), 30_000).astype(int), np.full(5, 0.2))


@pytest.mark.parametrize(("count", "wanted"), [(3000, 3000), (70_000, 4000), (2**62, 4000)])
def test_choice_without_replacement(rng, count, wanted):
    got = xg.asnumpy(rng.choice(count, wanted, replace=False))
    assert got.dtype == np.int64
    assert len(set(got)) == wanted
    assert 0 <= got.min() <= got.max() < count
    even = np.random.default_rng(0).integers(count, size=20_000)
    assert_same_distribution(got[:1500], even)
    assert_same_distribution(np.diff(got), np.diff(even))


def test_weighted_choice_without_replacement(rng):
    p = np.arange(8000.0) ** 2
    p /= p.sum()
    got = xg.asnumpy(rng.choice(p.size, 5000, False, p))
    expected = np.random.default_rng(0).choice(p.size, 5000, False, p)
    assert len(set(got)) == got.size
    for part in (slice(2000), slice(2000, None)):
        assert_same_distribution(got[part], expected[part])
    assert rng.choice(4, 2, False, [-0.0, 1e-300, 0, 1]).tolist() == [3, 1]


@pytest.mark.only("cpu")
@pytest.mark.parametrize("size", [None, (), 0, 2, (1, 2), (2, 0)])
@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("p", [None, [0.2, 0.3, 0.5]])
def test_the_shapes_of_choices(rng, size, replace, p):
    for a, axis in [(3, 0), ([1.5, 2, 3], 0), (np.ones((3, 2), "i1"), 0), (np.ones((2, 3, 4)), -2)]:
        if size == () and np.ndim(a) > 1:
            continue
        got = rng.choice(a, size, replace, p, axis)
        expected = np.random.default_rng(0).choice(a, size, replace, p, axis % max(np.ndim(a), 1))
        assert isinstance(got, int) == isinstance(expected, int)
        assert (np.shape(got), np.result_type(got)) == (
            np.shape(expected),
            np.result_type(expected),
        )


@pytest.mark.only("cpu")
def test_nothing_can_be_chosen_from_nothing(rng):
    assert_same(rng.choice(0, 0), np.empty(0, int))
    assert_same(rng.choice([], (2, 0), False), np.empty((2, 0)))
    assert_same(rng.permutation(np.empty((0, 2))), np.empty((0, 2)))
    assert_same(rng.permuted(np.empty((0, 2))), np.empty((0, 2)))


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, rng: rng.choice(0),
        lambda xp, rng: rng.choice([]),
        lambda xp, rng: rng.choice(2.5),
        lambda xp, rng: rng.choice(3, -1),
        lambda xp, rng: rng.choice(3, 4, False),
        lambda xp, rng: rng.choice(2, p=1.0),
        lambda xp, rng: rng.choice(2, p=[[0.5, 0.5]]),
        lambda xp, rng: rng.choice(2, p=[1.0]),
        lambda xp, rng: rng.choice(2, p=xp.asarray([0.5, 0.5001])),
        lambda xp, rng: rng.choice(2, p=xp.asarray([1.5, -0.5])),
        lambda xp, rng: rng.choice(2, p=[np.nan, 1]),
        lambda xp, rng: rng.choice(2, 2, False, xp.asarray([0, 1])),
        lambda xp, rng: rng.choice([1, 2], axis=1),
        lambda xp, rng: rng.permutation(2.5),
        lambda xp, rng: rng.permutation([1, 2], 1),
        lambda xp, rng: rng.permuted(3),
        lambda xp, rng: rng.permuted([1, 2], out=xp.empty(3)),
        lambda xp, rng: rng.permuted([1.0, 2], out=xp.empty(2, int)),
        lambda xp, rng: rng.shuffle(3),
        lambda xp, rng: rng.shuffle(xp.asarray(3)),
        lambda xp, rng: rng.shuffle((1, 2)),
        lambda xp, rng: rng.shuffle([1, 2], 1),
        lambda xp, rng: rng.shuffle(xp.broadcast_to(1, (3,))),
    ],
)
def test_errors(device, call):
    check_error(lambda xp: call(xp, xp.random.default_rng(0)))


def test_a_repeated_draw_reads_and_checks_its_arrays_each_time(device):
    """A generator that is given host arrays runs each call in full."""
    ours, plain = xg.random.default_rng(1), xg.random.default_rng(1)
    chances, rows = xg.asarray(WEIGHTS), xg.asarray(np.arange(24.0).reshape(6, 4))
    for step in range(3):
        p, host = xg.asnumpy(chances), xg.asnumpy(rows)
        assert_same(ours.choice(rows, 9, p=chances), plain.choice(host, 9, p=p).get())
        assert_same(ours.normal(rows[step], rows[1]), plain.normal(host[step], host[1]).get())
        ours.shuffle(rows[step : step + 4])
        plain.shuffle(host[step : step + 4])
        assert_same(rows, host)
        chances[:] = xg.roll(chances, 1)
    chances[:2] = -1, 2
    with pytest.raises(ValueError, match="non-negative"):
        ours.choice(rows, 9, p=chances)
    with pytest.raises(ValueError, match="scale < 0"):
        ours.normal(rows[0], chances[:4])
