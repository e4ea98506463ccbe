"""An exception from any signal's handler reaches the caller, and leaves a call done or undone."""

import contextlib
import os
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest
from elsewhere import other_device
from interrupting import handling, places
from support import assert_same, output_of

import xarrgpu as xg
from xarrgpu import _threads
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._runtime import strictness
from xarrgpu._runtime.kernel_cache import KernelCache
from xarrgpu._runtime.observing import observers
from xarrgpu._runtime.pool import block_size
from xarrgpu._runtime.stressing import stressors
from xarrgpu.testing import stress, strict

pytestmark = pytest.mark.main_devices


class Interrupt(TimeoutError, RuntimeError, ValueError, OverflowError, MemoryError):
    """Whatever the library catches."""


@pytest.fixture
def step(request):
    """For calls with thousands of places."""
    return 1 if request.config.getoption("--thorough") else 7


def assert_at_rest(device):
    runtime = device._runtime
    assert not _threads.is_held_here(runtime.lock)
    assert not runtime.kernels.under_way


UPDATES = {
    "operator": (None, "x += y"),
    "operator, read": (None, "x += 1; float(x[0])"),
    "pending update": ("x += y", "x.tolist()"),
    "two pending updates": ("x += y; y += x", "x.tolist()"),
    "held reader": ("held = x * 2; x += 1", "x.tolist()"),
    "slice": (None, "x[1:] += 1"),
    "long expression": (None, "x[1:] += (y[1:] + 1) * 2"),
    "overlap": (None, "x[1:] += x[:-1]"),
    "held source": ("held = x[::2] + 1", "x[::2] = held"),
    "held mask": ("held = x > 2; view = x[:]", "x[held] = -1"),
    "at": ("index = xp.asarray([0, 0, 3])", "xp.add.at(x, index, 1)"),
    "indices": ("index = xp.asarray([1, 4])", "x[index] += 1"),
    "held gather": ("index = xp.asarray([1, 4]); held = x[index] + 1", "x[index] = held"),
    "held selection": ("index = x > 2; held = x[index] + 1", "x[index] = held"),
    "reduction": (None, "x += x.sum()"),
    "scan": (None, "xp.cumsum(x, out=x)"),
    "upload": ("host = np.full(x.size, 7, x.dtype)", "x[...] = host"),
}


def check_update(device, setup, statement, size=6, step=1, around=contextlib.nullcontext):
    setup, statement = compile(setup or "", "setup", "exec"), compile(statement, "update", "exec")

    def prepared(xp):
        x, y = (xp.asarray(np.arange(k, size + k, dtype="float32")) for k in (0, 1))
        names = {"xp": xp, "np": np, "x": x, "y": y}
        exec(setup, names)
        return names

    def values(names):
        found = [np.asarray(names[name]).tobytes() for name in ("x", "y", "held") if name in names]
        # The next update starts a tape of its own, whose schedule is known.
        xg.synchronize()
        return found

    def update(names):
        exec(statement, names)

    undone, done = values(prepared(np)), prepared(np)
    update(done)
    done = values(done)
    # Until nothing is compiled or remembered any more.
    for _ in range(2):
        names = prepared(xg)
        with around():
            update(names)
        assert values(names) == done
    for place in places(Interrupt, step):
        names = prepared(xg)
        with around():
            was_interrupted = place.run(lambda: update(names))  # noqa: B023
        assert_at_rest(device)
        assert values(names) in ((undone, done) if was_interrupted else (done,)), place.where


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_is_applied_once_or_not_at_all(fresh_device, name, step):
    check_update(fresh_device, *UPDATES[name], step=step if "index" in UPDATES[name][1] else 1)


@pytest.mark.parametrize("name", ["pending update", "slice"])
def test_so_is_one_on_another_stream(device, name):
    stream = xg.Stream()
    check_update(device, *UPDATES[name], around=lambda: stream)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("size", [100_000, 600_000])
@pytest.mark.parametrize("statement", ["view += 1", "view[...] = 1", "x += 1; x[0].item()"])
def test_a_large_update_is_never_half_applied(device, size, statement, step):
    setup = "view = x[1:]" if "view" in statement else None
    check_update(device, setup, statement, size, step)


@pytest.mark.parametrize("size", [300, 200_000])
def test_a_held_selection_keeps_its_values_when_it_is_put_back(device, size):
    setup = "mask = xp.asarray(np.arange(x.size) > 2); x[mask]; held = x[mask] + 1"
    check_update(device, setup, "x[mask] = held", size)


@pytest.mark.only("cpu")
def test_a_large_scatter_is_never_half_applied(device, step):
    setup = "index = xp.asarray(np.arange(x.size)[::-1].copy())"
    check_update(device, setup, "xp.add.at(x, index, 1)", 100_000, step)


def test_a_pending_update_keeps_the_inputs_of_its_line(device):
    for place in places(Interrupt):
        x, y = xg.asarray([1, 2]), xg.asarray([10, 10])
        view = y[:]
        place.run(lambda: x.__iadd__(y))  # noqa: B023
        view[...] = 0
        assert x.tolist() in ([1, 2], [11, 12]), place.where


@pytest.mark.only("cpu")
def test_work_on_shared_memory_is_still_launched_at_once(device):
    x = xg.ones(4)
    host = np.asarray(x.native())
    for place in places(Interrupt):
        host[...] = 1
        place.run(x.mean)
        twice = x * 2
        host[...] = 5
        assert twice.tolist() == [2] * 4, place.where


def test_a_bad_index_is_never_forgotten_by_what_came_of_it(device):
    x, index = xg.arange(4), xg.asarray([9])

    def read():
        with contextlib.suppress(IndexError):
            gathered.get()

    for place in places(TimeoutError):
        gathered = x[index + 0]
        place.run(read)
        with pytest.raises(IndexError):
            gathered.get()


@pytest.mark.parametrize("size", [10, 1 << 15, 1 << 19])
def test_a_transfer_leaves_the_host_memory_free_and_the_device_usable(device, size):
    source = np.arange(size, dtype="int32")

    def there_and_back():
        xg.asarray(source).get(out=target)

    for place in places(Interrupt):
        target = np.zeros_like(source)
        place.run(there_and_back)
        target[...] = -1
        assert_at_rest(device)
        device.synchronize()
        assert (target == -1).all(), place.where
    assert_same(xg.asarray(source), source)


def test_random_draws_go_on_and_never_repeat(device):
    generator = xg.random.default_rng(0)
    seen = generator.random(4).tolist()
    for place in places(Interrupt):
        place.run(lambda: seen.extend(generator.random(4).tolist()))
        seen.extend(generator.random(4).tolist())
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("make", [xg.Pool, lambda: xg.Arena(1 << 14)], ids=["pool", "arena"])
def test_no_memory_is_lost_or_handed_out_twice(device, make):
    def churn():
        spares.clear()
        made = [xg.empty(n, "int32") for n in (100, 400, 200, 800)]
        del made[::2]
        made.append(xg.empty(300, "int32"))

    xg.Stream()
    for place in places(Interrupt):
        with make() as pool:
            spares = [xg.empty(n, "int32") for n in (100, 200, 400)]
            kept = xg.asarray(np.ones(300, "int32"))
            spares.append(xg.empty(100, "int32"))
            xg.from_dlpack(spares[0])
            place.run(churn)
            spares.clear()
            made = [xg.asarray(np.full(n, n, "int32")) for n in (100, 100, 200, 200, 300, 400)]
            assert all((x.get() == x.size).all() for x in made), place.where
            assert_same(kept, np.ones(300, "int32"))
            del made
            assert pool.stats().in_use == block_size(kept.nbytes), place.where
            del kept
            pool.trim()
            stats = pool.stats()
            assert stats.in_use == 0
            assert getattr(stats, "largest_free", 0) == stats.reserved, place.where


def test_freeing_arrays_swallows_nothing(device):
    def arrays():
        x, mask = xg.arange(8), xg.asarray([True, False] * 4)
        exported = xg.asarray([1, 2])
        return [x[mask], x, mask, exported, xg.from_dlpack(exported), xg.Stream().record()]

    for place in places(Interrupt):
        held = arrays()
        place.run(lambda: (held.clear(), device.synchronize()))  # noqa: B023


@pytest.mark.parametrize("make", [xg.Stream, xg.Pool, other_device])
def test_a_block_leaves_nothing_current(device, make):
    def current():
        return xg.Device(), xg.Stream.current(device), xg.Pool.current(device)

    def enter():
        with manager:
            assert current() != before

    manager, before = make(), current()
    for place in places(Interrupt):
        place.run(enter)
        assert current() == before, place.where
    with contextlib.ExitStack() as stack:
        stack.enter_context(manager)
        assert current() != before
    assert current() == before


MODES = {
    "profile": xg.profile,
    "stress": partial(stress, 0),
    "strict": strict,
    "strict everywhere": partial(strict, all_threads=True),
}


@pytest.mark.parametrize("make", MODES.values(), ids=MODES)
def test_a_mode_ends_with_its_block(make):
    def active():
        return [*observers], [*stressors], strictness.guard()

    def enter():
        with (mode := make()):
            # Looking at its exit must not end it.
            assert hasattr(mode, "__exit__")
            assert active() != before

    before = active()
    for place in places(Interrupt):
        place.run(enter)
        assert active() == before, place.where


def test_no_thread_works_on_after_its_kernel_is_interrupted():
    def work(part):
        time.sleep(1e-3)
        finished.append(part)

    for place in places(Interrupt):
        finished = []
        place.run(lambda: run_parts(work, 4, 3))
        before = len(finished)
        time.sleep(5e-3)
        assert len(finished) == before, place.where


def test_a_kernel_can_be_built_after_an_interrupted_attempt():
    for place in places(Interrupt):
        cache = KernelCache(None)
        place.run(lambda: cache.compile("key", "name", lambda: "kernel"))  # noqa: B023
        assert not cache.under_way, place.where


def test_a_handler_may_need_the_kernel_that_is_being_built():
    def interrupt(message):
        # It, or a thread that compiles for it, would wait for that claim for ever.
        assert not cache.under_way
        return Interrupt(message)

    for place in places(interrupt):
        cache = KernelCache(None)
        place.run(lambda: cache.compile("key", "name", lambda: "kernel"))  # noqa: B023


def test_a_finaliser_may_need_the_kernel_that_is_being_built():
    cache = KernelCache(None)
    assert cache.compile("key", "name", lambda: cache.compile("key", "name", lambda: 1) + 1) == 2
    assert not cache.under_way


@pytest.mark.skipif(os.name != "posix", reason="needs a timer's signal")
@pytest.mark.parametrize("kind", ["SystemExit", "TimeoutError"])
def test_a_real_timer(device, kind):
    code = f"""
import random, signal, xarrgpu as xg
def interrupt(*_):
    fired.append(True)
    raise {kind}
def work(x, steps):
    while not fired:
        x += 1
        steps.append(None)
        if len(steps) % 4 == 0:
            x[0].item()
signal.signal(signal.SIGALRM, interrupt)
lost = wrong = 0
for _ in range(400):
    x, steps, fired = xg.asarray([0, 0], dtype="int32"), [], []
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
        work(x, steps)
        lost += 1
    except {kind}:
        wrong += x.get()[0] - len(steps) not in (0, 1)
print(lost, wrong)
"""
    assert output_of(code, XARRGPU_DEVICE=device) == "0 0"


@pytest.mark.parametrize("what", ["latch", "lock"])
def test_a_wait_ends_though_no_signal_wakes_it(monkeypatch, what):
    """As on Windows. Elsewhere too, a signal that another thread takes wakes nobody."""
    monkeypatch.setattr(_threads, "_LONGEST_WAIT", 0.01)
    latch, lock, is_over = _threads.Latch(), _threads.new_lock(), threading.Event()
    lock.acquire()

    def interrupt(*_):
        assert not latch.is_done()
        raise TimeoutError

    def signal_then_give_up():
        time.sleep(0.05)
        signal.raise_signal(signal.SIGTERM)
        is_over.wait(30)
        latch.set()
        lock.release()

    def wait():
        thread.start()
        latch.wait() if what == "latch" else lock.__enter__()

    thread = threading.Thread(target=signal_then_give_up)
    try:
        with handling(interrupt, signal.SIGTERM), pytest.raises(TimeoutError):
            wait()
    finally:
        is_over.set()
        thread.join()
