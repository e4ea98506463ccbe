"""When a pipeline reads its iterable and where it calls its function, and buffers that move."""

import threading
import time

import numpy as np
import pytest
from support import assert_same, random

import xarrgpu as xg
from xarrgpu._engine import memory
from xarrgpu._flow import pipeline, scheduling, station

pytestmark = pytest.mark.main_devices

BATCHES = random((10, 1000))


@pytest.fixture
def clock(monkeypatch):
    """The pacing sees only the seconds that the test adds."""
    now = [1.0]
    for module in (pipeline, scheduling, station):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    return now


def test_a_slow_source_gets_each_result_before_it_is_asked_again(device, clock):
    events = []

    def live():
        for number, batch in enumerate(BATCHES):
            events.append(("taken", number))
            yield batch
            # It pauses after each burst of two.
            clock[0] += 100 * (number % 2 == 0)

    for number, _ in enumerate(xg.pipeline(xg.negative, live())):
        events.append(("yielded", number))
    assert events == [(what, number) for number in range(10) for what in ("taken", "yielded")]


def test_waits_for_results_that_come_too_late_become_rare(clock):
    patience, waits = scheduling.Patience(), 0
    for _ in range(200):
        patience.note_item(1, is_large=False)
        waits += patience.seconds_left() > 0
        clock[0] += 1
        assert patience.seconds_left() == 0
    assert 5 < waits < 15


def test_the_function_is_called_before_the_iterable_is_asked_again(device):
    called = threading.Semaphore(0)

    def source():
        for batch in BATCHES:
            yield batch
            assert called.acquire(timeout=30)

    results = xg.pipeline(lambda x: (called.release(), x)[1], source())
    assert_same(np.stack(list(results)), BATCHES)


def test_only_a_slow_function_gets_a_thread_and_each_batch_has_one_call(device, clock):
    calls, total = [], xg.zeros(1000, "float32")

    def accumulate(x, number):
        calls.append((number, threading.current_thread() is threading.main_thread()))
        clock[0] += 2 * station._SLOW_SECONDS * (number in (3, 4, 5, 6))
        return xg.add(total, x, out=total)

    results = list(xg.pipeline(accumulate, zip(BATCHES, range(10), strict=True)))
    assert [number for number, _ in calls] == list(range(10))
    assert [is_here for _, is_here in calls[:8]] == [True] * 5 + [False] * 3
    assert_same(np.stack(results), np.cumsum(BATCHES, axis=0))


def test_the_functions_blocks_do_not_reach_the_consumer(device):
    stream, inside = xg.Stream.current(), set()
    for _ in xg.pipeline(lambda x: inside.add(xg.Stream.current()), BATCHES):
        assert xg.Stream.current() is stream
    assert len(inside) == 1
    assert stream not in inside


def smooth(x):
    x[1:-1] = x[:-2] + x[2:]
    return x


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_buffer_may_get_new_memory_while_its_transfers_run(device, is_slow):
    """A stencil in place moves its array. A large result takes over an input that has died."""
    batches, start = random((6, 1 << 20), "int32"), random(1 << 20, "int32", seed=1)
    state, places = xg.asarray(start), set()

    def step(x, state):
        time.sleep(0.002 * is_slow)
        state += smooth(x)
        return x, smooth(state), x + 1

    def noting(x, state):
        results = step(x, state)
        places.add(memory.address_of(state))
        return results

    found = list(xg.pipeline(noting, batches, args=[state]))
    assert len(places) > 1
    for batch, results in zip(batches.copy(), found, strict=True):
        for result, expected in zip(results, step(batch, start), strict=True):
            assert_same(result, expected)
    doubled = np.stack(list(xg.pipeline(lambda x: x * 2, batches)))
    assert_same(doubled, batches * 2)
