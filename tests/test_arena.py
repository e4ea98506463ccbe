import dataclasses

import numpy as np
import pytest
from holding import held
from support import assert_same, random

import xarrgpu as xg
from xarrgpu._engine.memory import materialize
from xarrgpu._engine.replay import Replay
from xarrgpu._runtime.free_list import FreeList

pytestmark = pytest.mark.main_devices

KiB = 1024


@pytest.fixture(params=["as it is", "in one buffer"])
def _both_kinds(request, variant, monkeypatch):
    """Also do without sub-buffers, as under NVIDIA's OpenCL."""
    if request.param != "as it is" and variant == "opencl":
        driver = xg.Device(variant)._driver
        traits = dataclasses.replace(driver.traits, overlapping_parts=False)
        monkeypatch.setattr(driver, "traits", traits)


both_kinds = pytest.mark.usefixtures("_both_kinds")


def take(kibibytes):
    return xg.empty(kibibytes * KiB // 4, "float32")


def address(x):
    return materialize(x).address


def test_the_best_fit_is_taken_and_neighbours_coalesce(device):
    with xg.Arena(16 * KiB) as arena:
        a, b, c, d, e = (take(size) for size in (4, 1, 2, 1, 8))
        assert a.pool is arena
        first, third = address(a), address(c)
        del a, c
        stats = arena.stats()
        assert (stats.in_use, stats.cached, stats.largest_free) == (10 * KiB, 6 * KiB, 4 * KiB)
        assert (stats.free_ranges, stats.fragmentation) == (2, pytest.approx(1 / 3))
        assert address(take(2)) == third
        with pytest.raises(
            xg.OutOfMemoryError, match=r"arena of 16.0 KiB.*largest free range is 4"
        ):
            take(5)
        del b
        assert address(take(7)) == first
        del d, e
    assert arena.stats() == xg.ArenaStats(
        0, 16 * KiB, 16 * KiB, 16 * KiB, 16 * KiB, 1, 16 * KiB, 1, 0
    )
    assert arena.trim() == 0


@both_kinds
def test_arrays_are_aligned_and_apart(device):
    rng, live = np.random.default_rng(0), []
    with xg.Arena(256 * KiB):
        for seed in range(200):
            host = random(rng.integers(0, 5000), "uint8", seed)
            live.append((xg.asarray(host), host))
            if len(live) > 20:
                assert_same(*live.pop(rng.integers(20)))
    assert len({address(x) % 512 for x, _ in live}) == 1
    assert address(live[0][0]) % 64 == 0


def test_the_free_list_matches_a_map_of_every_byte():
    rng, free, used, taken = np.random.default_rng(0), FreeList(200), np.zeros(200, bool), []
    for _ in range(2000):
        edges = np.flatnonzero(np.diff([True, *used, True])).reshape(-1, 2)
        holes = sorted((end - start, start) for start, end in edges)
        size = rng.integers(1, 30)
        fitting = [(start, start + length) for length, start in holes if length >= size]
        assert list(free.fitting(size)) == fitting
        if fitting and rng.random() < 0.6:
            hole, end = fitting[0]
            start = rng.integers(hole, end - size + 1)
            free.take(hole, start, size)
            taken.append((start, size))
        elif taken:
            start, size = taken.pop(rng.integers(len(taken)))
            free.give_back(start, size)
        else:
            continue
        used[start : start + size] ^= True


@pytest.mark.parametrize("is_first_stream", [False, True])
@both_kinds
def test_a_range_is_not_reused_under_another_streams_work(fresh_device, is_first_stream):
    result = take(8)
    result[...] = take(8)
    result.fill(0)
    arena, slow = xg.Arena(8 * KiB), xg.Stream.current() if is_first_stream else xg.Stream()
    with arena:
        old = take(8)
        with held(slow):
            with slow:
                old.fill(1)
                result[...] = old
            del old
            xg.Pool.current().stats()
            with xg.Stream():
                halves = [take(4), take(4)]
                for half in halves:
                    half.fill(2)
    assert_same(result, np.ones(2 * KiB, "float32"))
    assert_same(halves[1], np.full(KiB, 2, "float32"))


def test_an_idle_range_is_preferred_to_a_busy_one(device):
    slow, fast = xg.Stream(), xg.Stream()
    with xg.Arena(64 * KiB):
        take(4).fill(0)
        xg.synchronize()
        with held(slow):
            take(4).fill(1, stream=slow)
            with fast:
                x = take(4)
                x.fill(2)
                assert_same(x, np.full(KiB, 2, "float32"))
            assert not slow.is_done()


@pytest.mark.composed
@pytest.mark.parametrize("make", [xg.Pool, lambda: xg.Arena(32 << 20)], ids=["pool", "arena"])
def test_a_warm_loop_never_calls_the_driver(device, make, monkeypatch):
    host = random(300_000, "int32") >> 20

    def step():
        x = xg.asarray(host)
        return int(xg.cumsum(x[x > 0]).max() + xg.sort(x)[0])

    with make():
        first = step()
        step()
        for name in ("allocate", "pinned_buffer"):
            monkeypatch.setattr(device._driver, name, None)
        assert [step() for _ in range(5)] == [first] * 5
    assert first == host[host > 0].sum() + host.min()


@pytest.mark.only("cpu", "cuda")
def test_a_loop_that_gets_hot_takes_no_more_memory_from_the_driver(device):
    x = xg.asarray(np.arange(3000))

    def step():
        xg.evaluate((x + 1).cumsum()[::-1] + (x + 2).cumsum()[::-1] + (x + 3).cumsum()[::-1])

    with xg.Pool() as pool:
        step()
        step()
        warm = pool.stats().driver_allocations
        for _ in range(40):
            step()
        assert pool.stats().driver_allocations == warm
    assert any(
        type(r) is Replay for b in device._runtime.bindings.values() for r in b.replays.values()
    )


@both_kinds
def test_exported_memory_returns_once_the_other_library_lets_go(device):
    with xg.Arena(8 * KiB):
        first = xg.asarray(np.zeros(KiB, "float32"))
        native = xg.asarray(np.arange(KiB, dtype="float32"))[1:].native()
        with pytest.raises(xg.OutOfMemoryError):
            take(4)
        assert (native if device.backend == "cpu" else native.get())[0] == 1
        assert_same(xg.asarray(native), np.arange(1, KiB, dtype="float32"))
        del native
        take(4).fill(1)
    assert not first.get().any()


@both_kinds
def test_transfers_and_replays_find_their_place_in_an_arena(device):
    host = random((1 << 20, 2))[:, 0]
    with xg.Arena(64 << 20):
        state = take(4), xg.zeros(host.shape, "float32")
        replay = xg.capture(lambda x: 2 * xg.add(state[1], x, out=state[1]) + 1, host)
        assert_same(replay(host), 2 * host + 1)
        assert_same(state[1].get(np.empty((1 << 20, 2), "float32")[:, 0]), host)


def test_bad_sizes_and_a_closed_device_are_refused(fresh_device):
    with pytest.raises(ValueError, match="positive"):
        xg.Arena(0)
    with pytest.raises(TypeError):
        xg.Arena(1e6)
    with pytest.raises(xg.OutOfMemoryError):
        xg.Arena(1 << 60)
    with xg.Arena(KiB) as arena:
        x = take(1)
    fresh_device.close()
    for use in (x.get, arena.__enter__):
        with pytest.raises(RuntimeError, match="was closed"):
            use()


def test_an_arena_holds_an_array_of_its_own_size(device):
    with xg.Arena(10**6):
        assert xg.empty(10**6, "uint8").size == 10**6
