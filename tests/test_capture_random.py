"""A replay, or a repeated draw, gives the numbers and leaves the state that a full call would."""

import copy
import functools
import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same

import xarrgpu as xg

pytestmark = pytest.mark.main_devices

DRAWS = {
    "random": (((2, 3), "float32"), {}),
    "uniform": ((1.0, 3.0), {"size": 5}),
    "normal": ((1, 2.5, 5), {}),
    "laplace": ((), {"size": (2, 2)}),
    "integers": ((3, 900, 5), {"dtype": "int16"}),
    "poisson": ((4.0, 5), {}),
    "permutation": ((7,), {}),
    "choice": ((1 << 20, 5, False), {}),
}


def pair(seed=0):
    return xg.random.default_rng(seed), xg.random.default_rng(seed)


@pytest.mark.composed
@pytest.mark.parametrize("name", DRAWS)
def test_repeated_and_replayed_draws_equal_full_calls(device, name):
    (args, options), (ours, theirs) = DRAWS[name], pair()
    draw = functools.partial(getattr(ours, name), *args, **options)
    in_full = inspect.unwrap(getattr(xg.random.Generator, name))
    replay = xg.capture(lambda: (draw(), draw()))
    for got in [draw(), *replay(), draw(), *replay(), *replay()]:
        assert_same(got, in_full(theirs, *args, **options).get())
    assert ours.bit_generator.state == theirs.bit_generator.state


def test_draws_that_differ_in_one_argument_are_told_apart(device):
    ours, theirs = pair()
    in_full = inspect.unwrap(xg.random.Generator.uniform)
    for args, options in [
        ((0, 1, 3), {}),
        ((0, 2, 3), {}),
        ((0, 1, (3, 1)), {}),
        ((), {"low": 0.5, "size": 3}),
        ((), {"high": 0.5, "size": 3}),
    ] * 2:
        assert_same(ours.uniform(*args, **options), in_full(theirs, *args, **options).get())


def test_draws_whose_arguments_keep_changing_and_then_repeat(device):
    ours, theirs = pair()
    in_full = inspect.unwrap(xg.random.Generator.uniform)
    for high in [*range(1, 20), 19, 19]:
        assert_same(ours.uniform(0, high, 3), in_full(theirs, 0, high, 3).get())


def test_a_replay_follows_each_generator_through_reseeding_and_replacement(device, capsys):
    def step(state, x):
        print()
        state.first.random(3, "float32")
        noise = state.first.random(x.shape, "float32") - state.second.random(x.shape, "float32")
        state.first.standard_normal(dtype="float32", out=x)
        return x + noise

    ours, theirs = (
        SimpleNamespace(first=a, second=b) for a, b in zip(pair(1), pair(2), strict=True)
    )
    x, y = xg.zeros(4, "float32"), xg.zeros(4, "float32")
    replay, saved = xg.capture(lambda x: step(ours, x), x), ours.first.bit_generator.state
    for change, runs in [
        (lambda state: None, 0),
        (lambda state: state.second.random(2), 0),
        (lambda state: setattr(state.first.bit_generator, "state", saved), 0),
        (lambda state: setattr(state, "second", xg.random.default_rng(5)), 1),
    ]:
        change(ours), change(theirs), capsys.readouterr()
        got = replay(x)
        assert capsys.readouterr().out.count("\n") == runs
        assert_same(got, step(theirs, y).get())
        assert_same(x, y.get())


def test_the_global_state_is_followed(device):
    def step():
        return xg.random.randint(1 << 30, size=4)

    replay, bits = xg.capture(step), xg.random.get_bit_generator()
    for start in (xg.random.seed, lambda n: xg.random.set_bit_generator(xg.random.Philox4x32(n))):
        start(7)
        got = [replay().tolist() for _ in range(2)]
        start(7)
        assert got == [step().tolist() for _ in range(2)]
    xg.random.set_bit_generator(bits)


def test_a_generator_that_the_step_seeds_itself_starts_afresh_at_each_replay(device):
    def step():
        return xg.random.default_rng(3).random(4, "float32")

    replay = xg.capture(step)
    assert replay().tolist() == replay().tolist() == step().tolist()


def test_a_generator_that_the_first_run_makes_and_keeps_is_not_advanced(device):
    cached, holder = functools.cache(xg.random.default_rng), SimpleNamespace(rng=None)

    def lazily():
        holder.rng = holder.rng or xg.random.default_rng(3)
        return holder.rng.random(4, "float32")

    for step in (lambda: cached(3).random(4, "float32"), lazily):
        replay, theirs = xg.capture(step), xg.random.default_rng(3)
        for _ in range(3):
            assert_same(replay(), theirs.random(4, "float32").get())


@pytest.mark.composed
@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_a_replay_that_fails_has_drawn_only_what_came_before(device):
    ours, theirs = pair()

    def step(rng, matrix):
        factor = xg.linalg.cholesky(matrix + rng.random((2, 2), "float32"))
        return factor + rng.random(2, "float32")

    good = 9 * xg.eye(2, dtype="float32")
    calls = xg.capture(functools.partial(step, ours), good), functools.partial(step, theirs)
    for call in calls:
        with pytest.raises(np.linalg.LinAlgError):
            call(-good)
    assert_same(calls[0](good), calls[1](good).get())


REFUSED = {
    "a Python number": (lambda rng: rng.random(), "read a value on the host"),
    "a seed": (xg.random.Philox4x32, "draw random numbers on the host"),
    "entropy": (lambda rng: xg.random.default_rng(), "from the system"),
    "spawning": (lambda rng: rng.spawn(1), "spawn random generators"),
    "its state": (lambda rng: rng.bit_generator.state, "read a random generator's state"),
    "a copy": (copy.deepcopy, "read a random generator's state"),
    "seeding": (lambda rng: xg.random.RandomState(rng.bit_generator).seed(1), "cannot seed"),
    "the global": (lambda rng: xg.random.set_bit_generator(rng.bit_generator), "replace"),
    "returning": (lambda rng: xg.random.default_rng(1), "keep or return a new random generator"),
}


@pytest.mark.parametrize(("action", "message"), REFUSED.values(), ids=REFUSED)
def test_what_needs_the_generator_on_the_host_is_refused(device, action, message):
    ours, theirs = pair()
    with pytest.raises(RuntimeError, match=message):
        xg.capture(lambda: (ours.random(2, "float32"), action(ours)))
    assert ours.bit_generator.state == theirs.bit_generator.state
