"""Seeds, saved states, devices, and the legacy calls."""

import copy
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import variants
from support import assert_same, check_error

import xarrgpu as xg

pytestmark = pytest.mark.composed


def test_every_name_and_parameter_of_numpy_is_here():
    assert set(np.random.__all__) <= set(xg.random.__all__)
    for kind in ("Generator", "RandomState"):
        theirs, ours = getattr(np.random, kind), getattr(xg.random, kind)
        for name in [name for name in dir(theirs) if not name.startswith("_")]:
            method = getattr(ours, name)
            # Older versions of NumPy have no signatures here.
            if inspect.isfunction(getattr(theirs, name)) or hasattr(
                getattr(theirs, name), "__code__"
            ):
                expected = inspect.signature(getattr(theirs, name)).parameters
                if "args" not in expected:
                    assert list(inspect.signature(method).parameters) == list(expected), name


def test_seeds(device):
    def start(seed):
        return xg.random.default_rng(seed).bytes(12)

    same = [7, np.uint8(7), [7], np.array([7]), xg.asarray(7), np.random.SeedSequence(7)]
    assert len({*map(start, same)}) == 1
    others = [7, 8, [7, 1], 2**200, None, None, np.random.PCG64(7), np.random.RandomState(7)]
    assert len({*map(start, others)}) == len(others)
    theirs = np.random.default_rng(7)
    assert start(theirs) == xg.random.Generator(xg.random.PCG64(7)).bytes(12) != start(theirs)
    ours = xg.random.default_rng(7)
    assert xg.random.default_rng(ours) is ours
    assert xg.random.Generator(ours.bit_generator).bytes(12) == start(7) != ours.bytes(12)


@pytest.mark.parametrize("seed", [-1, 1.5, "a", [1, -1]])
def test_bad_seeds(seed):
    check_error(lambda xp: xp.random.default_rng(seed))


@pytest.mark.parametrize("seed", [-1, 2**32, 2**70, 1.5, "a", [], [[1, 2], [3, 4]], [1, -1]])
def test_bad_legacy_seeds(seed):
    check_error(lambda xp: xp.random.RandomState(seed))


def test_spawn(device):
    parent = xg.random.default_rng(1)
    family = [parent, *parent.spawn(2), *parent.spawn(1), *copy.deepcopy(parent).spawn(1)]
    starts = [rng.bytes(8) for rng in family]
    assert len(set(starts)) == len(family)
    assert xg.random.default_rng(np.random.SeedSequence(1).spawn(2)[1]).bytes(8) == starts[2]


@pytest.mark.parametrize("kind", [xg.random.default_rng, xg.random.RandomState])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda rng: pickle.loads(pickle.dumps(rng))])
def test_copies_continue_by_themselves(device, kind, duplicate):
    rng = kind(3)
    rng.random(4)
    twin = duplicate(rng)
    assert type(twin) is type(rng)
    assert rng.bytes(9) == twin.bytes(9)


def test_states_can_be_restored(device):
    bits = xg.random.Philox4x32(3)
    rng, legacy = xg.random.Generator(bits), xg.random.RandomState(bits)
    saved = [bits.state, legacy.get_state(), legacy.get_state(legacy=False)]
    expected = rng.bytes(8)
    for state in saved:
        legacy.set_state(state)
        assert rng.bytes(8) == expected
    for foreign in (np.random.RandomState(0).get_state(), np.random.PCG64(0).state):
        with pytest.raises(ValueError, match="Philox4x32"):
            legacy.set_state(foreign)


def test_the_legacy_calls_take_another_bit_generator(device):
    bits = xg.random.Philox4x32(3)
    xg.random.set_bit_generator(bits)
    assert xg.random.get_bit_generator() is bits
    assert xg.random.bytes(8) == xg.random.default_rng(3).bytes(8)


def test_the_count_of_calls_wraps():
    bits = xg.random.Philox4x32()
    bits.state = {"bit_generator": "Philox4x32", "state": {"key": 1, "call": 2**64 - 1}}
    assert [bits._reserve(), bits._reserve()] == [(2**64 - 1, 1), (0, 1)]


def test_threads_never_share_a_counter(device):
    def draws(rng, count):
        with device:
            return [rng.bytes(8) for _ in range(count)]

    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(draws, [xg.random.default_rng(0)] * 4, [50] * 4)
    assert {each for part in parts for each in part} == set(draws(xg.random.default_rng(0), 200))


@pytest.mark.only("cpu")
def test_draws_go_to_the_device_of_their_parameters(device):
    rng, halves = xg.random.default_rng(0), xg.asarray([0.5, 0.5])
    counts, out, cov = xg.asarray([2, 3]), xg.empty(2), xg.asarray(np.eye(2))
    with variants.device("cpu-numba") as other:
        results = [
            rng.normal([0, 1], halves),
            rng.uniform([0, 0], halves),
            rng.integers([0, 1], counts),
            rng.random(out=out),
            rng.negative_binomial(counts, [0.5, 0.5]),
            rng.dirichlet(halves),
            rng.multinomial(3, halves),
            rng.multinomial(counts, [0.5, 0.5]),
            rng.multivariate_normal(halves, np.eye(2)),
            rng.multivariate_normal([0, 0], cov),
            rng.permutation(counts),
            rng.permuted(counts, axis=0),
            rng.choice(counts, 2, False, [0.5, 0.5]),
            rng.choice([1, 2], 3, p=halves),
        ]
        assert {result.device for result in results} == {device}
        assert rng.random(2).device is other
        with pytest.raises(ValueError, match="two devices"):
            rng.normal(halves, xg.empty(0))


def test_the_legacy_calls_draw_what_a_generator_does(device):
    legacy, rng = xg.random, xg.random.default_rng(9)
    legacy.seed(9)
    rows, other_rows = xg.arange(12).reshape(6, 2), xg.arange(12).reshape(6, 2)
    legacy.shuffle(rows)
    rng.shuffle(other_rows)
    for got, expected in [
        (rows, other_rows),
        (legacy.rand(), rng.random()),
        (legacy.rand(2, 3), rng.random((2, 3))),
        (legacy.randn(), rng.standard_normal()),
        (legacy.randn(4), rng.standard_normal(4)),
        (legacy.random_sample(4), rng.random(4)),
        (legacy.ranf(4), rng.random(4)),
        (legacy.randint(5, size=9), rng.integers(5, size=9)),
        (legacy.randint(2, 5, 9, np.uint8), rng.integers(2, 5, 9, np.uint8)),
        (legacy.random_integers(5, size=9), rng.integers(1, 6, 9)),
        (legacy.uniform(0, -1, 4), -rng.random(4)),
        (legacy.normal(1, 2, 4), rng.normal(1, 2, 4)),
        (legacy.permutation(5), rng.permutation(5)),
        (legacy.choice([3, 4], 5, p=[0.3, 0.7]), rng.choice([3, 4], 5, p=[0.3, 0.7])),
        (legacy.dirichlet([1, 2]), rng.dirichlet([1, 2])),
        (legacy.multinomial(9, [0.5, 0.5]), rng.multinomial(9, [0.5, 0.5])),
        (legacy.multivariate_normal([0], [[2]]), rng.multivariate_normal([0], [[2]])),
    ]:
        assert_same(got, xg.asnumpy(expected))
    assert int(xg.random.RandomState(9).tomaxint()) == int(xg.random.default_rng(9).integers(2**63))


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda xp: xp.random.rand((2, 3)),
        lambda xp: xp.random.randn(-1),
        lambda xp: xp.random.randint(3, 3),
        lambda xp: xp.random.choice([[1, 2]]),
        lambda xp: xp.random.dirichlet([0, 1]),
    ],
)
def test_legacy_errors(device, call):
    check_error(call)
