"""In-place updates that are deferred, and results that take over their inputs' memory."""

import signal
import threading

import numpy as np
import pytest
from faults import interruptible
from support import assert_same, check, is_pending, launches, random

import xarrgpu as xg
from xarrgpu._engine.memory import materialize
from xarrgpu._engine.planning import Planned
from xarrgpu._runtime import pool as pools

pytestmark = pytest.mark.composed

SIZE = 1 << 15


@pytest.fixture
def heavy(monkeypatch):
    """Treat arrays of SIZE as those for which passes and memory count."""
    monkeypatch.setattr(pools, "HEAVY", SIZE)


def address(x):
    xg.evaluate(x)
    return materialize(x).address


def test_a_run_of_updates_is_one_kernel_in_the_same_memory(device):
    host, step = random(100), random(100, seed=1)
    x, dx = xg.asarray(host), xg.asarray(step)
    home, before = address(x), launches(device)
    for xp, a, da in ((xg, x, dx), (np, host, step)):
        a *= 2
        a += da
        a[a < 0] = 0
        xp.sqrt(a, out=a)
        a[...] = a - da
    assert (address(x), launches(device)) == (home, before + 1)
    assert_same(x, host)


def test_arrays_that_update_each_other_share_their_kernels(device):
    def leapfrog(xp, x, v):
        for _ in range(40):
            v -= 0.125 * x
            x += 0.125 * v
        return x, v

    x, v = xg.asarray(random(100)), xg.asarray(random(100, seed=1))
    before = launches(device)
    xg.evaluate(*leapfrog(xg, x, v))
    assert launches(device) - before <= 4
    check(leapfrog, random(100), random(100, seed=1))


def test_arrays_of_two_layouts_that_update_each_other(device):
    def crossed(xp, a, b):
        old = a + 0
        a += b
        b *= old
        a -= b
        return b, a, old

    check(crossed, random((4, 5)), np.asfortranarray(random((4, 5), seed=1)))


def test_an_update_that_reads_other_elements_of_its_target(device):
    def reverse(xp, a):
        a += 1
        a *= a[::-1] + 0
        a += xp.roll(a, 3)
        return a

    check(reverse, random(10))


@pytest.mark.parametrize("reach", [lambda x: x[:], lambda x: x.native(), lambda x: x.T.T])
def test_an_update_is_seen_through_whatever_else_reaches_the_memory(device, reach):
    x = xg.asarray(np.arange(4))
    other = reach(x)
    x += 1
    assert not is_pending(x)
    assert xg.asnumpy(other).tolist() == [1, 2, 3, 4]
    del other


def test_updates_are_fused_whatever_views_and_readers_there_are(device):
    x = xg.asarray(np.arange(4))
    view, earlier, before = x[1:], x * 2, launches(device)
    x += 1
    x *= 3
    assert launches(device) == before + 1
    assert (view.tolist(), earlier.tolist()) == ([6, 9, 12], [0, 2, 4, 6])


def test_a_replay_sees_updates_of_an_outer_array(device):
    scale, x = xg.ones(4), xg.arange(4.0)
    step = xg.capture(lambda v: v * scale, x)
    scale += 2
    assert step(x).tolist() == [0, 3, 6, 9]


def test_a_replay_follows_an_outer_array_that_was_replaced(device, heavy):
    outer = {"a": xg.ones(SIZE)}
    step = xg.capture(lambda v: v + outer["a"], xg.zeros(SIZE))
    xg.evaluate(later := outer.pop("a") * 5)
    outer["a"] = xg.full(SIZE, 2.0)
    assert (float(step(later)[0]), float(later[0])) == (7, 5)


def test_a_result_takes_the_memory_of_a_dead_input(device, heavy):
    with xg.Pool() as pool:
        x = xg.ones(SIZE, "float32")
        home = address(x)
        for _ in range(5):
            x = (x * 2).astype("int32").astype("float32")
            assert address(x) == home
        assert pool.stats().peak_in_use == x.nbytes
    assert float(x[-1]) == 32


def test_a_dead_input_is_kept_for_its_other_readers(device, heavy):
    def steps(xp, host):
        a = host.copy()
        a[0] = 0
        first, second, turned = a + 1, a.reshape(2, -1) * 2, a + a[::-1]
        del a
        return turned[:], first[:], second

    check(steps, random(SIZE))


def test_an_expression_that_is_still_held_is_stored_by_the_kernel_that_uses_it(device):
    a, b, c = (xg.asarray(random(pools.HEAVY // 4, seed=seed)) for seed in range(3))
    held = a * b + c
    before = launches(device)
    xg.evaluate(held * 2)
    assert (launches(device), is_pending(held)) == (before + 1, False)


def test_views_taken_while_another_thread_updates_stay_views(device):
    x, views, rounds = xg.zeros(8, "int64"), [], 300

    def update():
        for _ in range(rounds):
            x.__iadd__(1)

    worker = threading.Thread(target=update)
    worker.start()
    while worker.is_alive():
        views[:] = [x[2:]]
        before = int(views[0][0])
        assert before <= int(x[2]) <= int(views[0][0])
        views.clear()
    assert x.tolist() == [rounds] * 8


def test_updates_with_and_without_gaps_share_a_kernel(device):
    u = xg.asarray(random((9, 9)))
    before = launches(device)
    u[1:-1] += 0.25 * (u[2:] + u[:-2])
    u[:, 0] = u[:, 1]
    u[1::2] = u[:-1:2]
    assert launches(device) == before + 1


@pytest.mark.parametrize("when", ["before", "after"])
def test_ctrl_c_at_a_launch_applies_an_update_once(device, monkeypatch, when):
    x, submit = xg.zeros(4), xg.Stream._submit
    x += 1

    def interrupted(*arguments):
        if when == "before":
            signal.raise_signal(signal.SIGINT)
        submit(*arguments)
        if when == "after":
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patches, interruptible():
        patches.setattr(xg.Stream, "_submit", interrupted)
        with pytest.raises(KeyboardInterrupt):
            xg.evaluate(x)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert x.tolist() == [1] * 4


def test_an_updated_array_is_uploaded_to_in_place(device):
    with xg.Pool() as pool:
        x = xg.zeros(1024)
        x += 1
        x.set(np.arange(1024.0))
        assert (pool.stats().peak_in_use, float(x[5])) == (x.nbytes, 5)


def test_updates_let_go_of_small_terms_before_memory_is_refused(device):
    total, arena = xg.zeros(64), xg.Arena(2048)
    for _ in range(12):
        with arena:
            term = xg.asarray(np.ones(64))
        total += term
    assert total.tolist() == [12] * 64


def test_under_a_limit_a_write_without_memory_fails_at_once(device):
    with xg.Pool(limit=12 << 10):
        x = xg.ones(1024)
        doubled = x * 2
        with pytest.raises(xg.OutOfMemoryError):
            x += 1
        del doubled
        assert float(x[0]) == 1


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("look", [lambda x, out: abs(x).max(), lambda x, out: xg.add(x, 1, out[1])])
def test_a_loop_that_looks_at_its_state_needs_few_kernels(fresh_device, in_place, look):
    x, step, out = xg.zeros(4), xg.ones(4), xg.empty((2, 4))
    for _ in range(100):
        x = xg.add(x, 0.5 * step, out=x if in_place else None)
        look(x, out)
    assert x.tolist() == [50] * 4
    plans = [each for each in fresh_device._runtime.plans.values() if isinstance(each, Planned)]
    assert 0 < len(plans) <= (8 if in_place else 12)
