import asyncio
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import variants
from holding import held
from support import assert_same, is_pending, random

import xarrgpu as xg
from xarrgpu._runtime.stream import Stream

pytestmark = pytest.mark.main_devices
SIZE = 1000


def launched(array):
    xg.evaluate(array)
    return array


def let_others_run():
    time.sleep(0.05)


# Each race takes a stream to hold up, one that runs freely and a way to hold. It returns what
# was seen and what should have been.


def read_after_write(slow, fast, hold):
    x = xg.zeros(SIZE, "int32")
    xg.synchronize()
    with hold(slow):
        x.fill(7, stream=slow)
        y = x.axpbz(2, 1, stream=fast)
        let_others_run()
    return y, 15


def write_after_read(slow, fast, hold):
    x = xg.full(SIZE, 7, "int32")
    xg.synchronize()
    with hold(slow):
        y = x.axpbz(2, 1, stream=slow)
        x.fill(-1, stream=fast)
        let_others_run()
    return y, 15


def write_after_write_through_views(slow, fast, hold):
    x = xg.zeros(SIZE, "int32")
    xg.synchronize()
    with hold(slow):
        x[:].fill(1, stream=slow)
        x.reshape(10, -1).fill(2, stream=fast)
        let_others_run()
    return x, 2


def download_after_write(slow, fast, hold):
    x, host = xg.zeros(SIZE, "int32"), np.zeros(SIZE, "int32")
    xg.synchronize()
    with hold(slow):
        x.fill(7, stream=slow)
        x.get(host, blocking=False, stream=fast)
        let_others_run()
    return host, 7


def upload_after_read(slow, fast, hold):
    x = xg.full(SIZE, 7, "int32")
    xg.synchronize()
    with hold(slow):
        y = x.axpbz(2, 1, stream=slow)
        x.set(np.zeros(SIZE, "int32"), blocking=False, stream=fast)
        let_others_run()
    return y, 15


def reduction_and_compaction_after_write(slow, fast, hold):
    x, out = xg.zeros(SIZE, "int32"), xg.zeros(SIZE, "int32")
    xg.synchronize()
    with hold(slow):
        x.fill(1, stream=slow)
        with fast:
            x.copy_if_into(out, lambda v: v > 0)
            out += x.sum(dtype="int32")
        let_others_run()
    return out, SIZE + 1


def reuse_of_memory_that_is_still_read(slow, fast, hold):
    # The pool has room for the source and the result only, so the newcomer gets the source's block.
    with xg.Pool(limit=2 * 4096):
        x = xg.full(SIZE, 7, "int32")
        xg.synchronize()
        with hold(slow):
            y = x.axpbz(2, 1, stream=slow)
            del x
            with fast:
                newcomer = xg.full(SIZE, -1, "int32")
            let_others_run()
    assert_same(newcomer, np.full(SIZE, -1, "int32"))
    return y, 15


def explicit_wait(slow, fast, hold):
    with hold(slow):
        fast.wait(slow.record())
        marker = fast.record()
        let_others_run()
        early = marker.is_done()
    return np.array(early), False


RACES = [
    read_after_write,
    write_after_read,
    write_after_write_through_views,
    download_after_write,
    upload_after_read,
    reduction_and_compaction_after_write,
    reuse_of_memory_that_is_still_read,
    explicit_wait,
]


def outcome_is_right(race):
    slow, fast = xg.Stream(), xg.Stream()
    # Compiling during the hold would give the race time to go away.
    race(slow, fast, lambda stream: stream)
    xg.synchronize()
    seen, expected = race(slow, fast, held)
    xg.synchronize()
    return bool((xg.asnumpy(seen) == expected).all())


@pytest.mark.parametrize("race", RACES)
def test_streams_do_not_race(device, race):
    assert outcome_is_right(race)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("race", RACES)
def test_each_race_is_lost_without_ordering(device, race, monkeypatch):
    monkeypatch.setattr(Stream, "_await", lambda self, marks: None)
    assert not outcome_is_right(race)


def test_a_stream_that_is_busy_with_real_work_keeps_its_inputs(device):
    size = 1 << (25 if device.is_gpu else 22)
    for _ in range(20 if device.is_gpu else 2):
        freed, overwritten = xg.full(size, 3, "int32"), xg.full(size, 5, "int32")
        with xg.Stream():
            total = xg.zeros(size, "int32")
            for _ in range(50):
                total += freed
                xg.evaluate(total)
            doubled = overwritten * 2
        del freed
        with xg.Stream():
            newcomers = [launched(xg.full(size, -1, "int32")) for _ in range(4)]
            overwritten[...] = -4
        extremes = [(int(x.min()), int(x.max())) for x in (total, doubled, overwritten, *newcomers)]
        assert extremes == [(value, value) for value in (150, 10, -4, -1, -1, -1, -1)]


def test_work_from_before_the_second_stream_is_waited_for(fresh_device):
    x = xg.zeros(SIZE, "int32")
    x.axpbz(2, 1).get()
    with held(xg.Stream.current()):
        x.fill(7)
        y = x.axpbz(2, 1, stream=xg.Stream())
        let_others_run()
    assert_same(y, np.full(SIZE, 15, "int32"))


def test_a_busy_block_is_left_alone_while_there_is_other_memory(device):
    slow, fast = xg.Stream(), xg.Stream()
    with xg.Pool() as pool:
        x = xg.full(SIZE, 7, "int32")
        spare = [launched(x.axpbz(2, 1)) for _ in range(2)]
        del spare
        xg.synchronize()
        with held(slow):
            y = x.axpbz(2, 1, stream=slow)
            del x
            with fast:
                xg.full(SIZE, -1, "int32")
            fast.synchronize()
            assert not slow.is_done()
        assert pool.stats().driver_allocations == 3
    assert_same(y, np.full(SIZE, 15, "int32"))


def test_memory_freed_by_the_cycle_collector_is_still_ordered(device):
    slow, fast = xg.Stream(), xg.Stream()
    xg.full(SIZE, 7, "int32").axpbz(2, 1).get()
    with xg.Pool(limit=2 * 4096):
        cycle = [xg.full(SIZE, 7, "int32")]
        cycle.append(cycle)
        y = xg.zeros(SIZE, "int32")
        gc.collect()
        with held(slow):
            cycle[0].axpbz(2, 1, out=y, stream=slow)
            y.axpbz(1, 0, out=y, stream=slow)
            del cycle
            gc.collect()
            with fast:
                events = [fast.record() for _ in range(8)]
                xg.full(SIZE, -1, "int32")
            let_others_run()
    events[-1].synchronize()
    assert_same(y, np.full(SIZE, 15, "int32"))


def test_readers_of_one_array_overlap(device):
    slow, fast = xg.Stream(), xg.Stream()
    x = xg.full(SIZE, 7, "int32")
    outputs = [launched(x.axpbz(2, 1)) for _ in range(2)]
    xg.synchronize()
    with held(slow):
        x.axpbz(3, 1, out=outputs[0], stream=slow)
        x.axpbz(4, 1, out=outputs[1], stream=fast)
        assert_same(outputs[1].get(stream=fast), np.full(SIZE, 29, "int32"))
        assert not slow.is_done()
    slow.synchronize()
    assert slow.is_done()
    assert_same(outputs[0], np.full(SIZE, 22, "int32"))


def test_freed_but_busy_memory_does_not_pile_up(device):
    streams = [xg.Stream() for _ in range(40)]
    x = xg.ones(100 * SIZE, "int32")
    x.axpbz(2, 1).get()
    with xg.Pool() as pool, held(streams[0]):
        x.fill(2, stream=streams[0])
        for stream in streams:
            x.axpbz(2, 1, stream=stream)
        assert pool.stats().driver_allocations <= 8


def test_an_array_records_its_stream(device):
    first, second = xg.Stream(), xg.Stream()
    with first:
        x = xg.ones(4, "float32")
        y = x + 1
        assert xg.Stream.current() is first
        assert is_pending(y)
        assert (x.stream, y.stream, x[1:].stream) == (first, first, first)
    assert not is_pending(y)
    assert xg.Stream.current() is not first
    x[1:].fill(3, stream=second)
    assert (x.stream, y.stream) == (second, first)


@pytest.mark.parametrize("ask", ["record", "is_done", "synchronize"])
def test_asking_a_stream_launches_its_pending_arrays(device, ask):
    x = xg.ones(4, "float32")
    elsewhere = x + 1
    with xg.Stream() as stream:
        y = x + 2
        getattr(stream, ask)()
        assert not is_pending(y)
    assert is_pending(elsewhere)


def test_events(device):
    stream = xg.Stream()
    with held(stream):
        event = stream.record()
        assert not event.is_done()
    event.synchronize()
    assert event.is_done()
    assert event.stream is stream
    with pytest.raises(TypeError, match="int"):
        stream.wait(3)


def test_host_data_may_change_as_soon_as_the_call_returns(device):
    for size in (10, 1 << 20):
        host = random(size)
        original = host.copy()
        with xg.Stream():
            x = xg.asarray(host)
            host[:] = 0
        assert_same(x, original)


def test_threads_start_from_the_default_stream_and_tasks_inherit(device):
    async def current():
        return xg.Stream.current(device)

    default = xg.Stream.current()
    with xg.Stream() as stream, ThreadPoolExecutor(1) as threads:
        assert threads.submit(xg.Stream.current, device).result() is default
        assert asyncio.run(current()) is stream


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_threads_on_their_own_streams_share_inputs(device, size):
    shared = xg.ones(size, "int32")

    def job(k):
        with xg.Stream(device):
            total = xg.zeros(size, "int32")
            for _ in range(30):
                total += shared * k
            return int(total.min()), int(total.max())

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(job, range(8))) == [(30 * k, 30 * k) for k in range(8)]


def test_a_pending_array_survives_writes_from_another_thread(device, eager_thread_switches):
    x = xg.zeros(8, "int32")

    def use(y):
        return [y * 2 for _ in range(20)]

    with ThreadPoolExecutor(1) as threads:
        for step in range(150):
            y = x + 1
            uses = threads.submit(use, y)
            x[...] = y
            assert {int(z[0]) for z in uses.result()} == {2 * (step + 1)}


@pytest.fixture
def eager_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def test_a_stream_must_be_on_the_array_s_device(device):
    x = xg.ones(3, "float32")
    with pytest.raises(ValueError, match=f"cpu-numba.*{device}"):
        x.fill(2, stream=xg.Stream(variants.device("cpu-numba")))
    with pytest.raises(TypeError, match="stream"):
        x.fill(2, stream=0)
    assert_same(x, np.ones(3, "float32"))


@pytest.mark.main_devices
def test_a_stream_still_works_for_the_finalisers_of_its_own_cycle(device):
    finished = []

    class Holder:
        def __init__(self, stream):
            self.stream, self.cycle = stream, self

        def __del__(self):
            self.stream.record().synchronize()
            finished.append(self.stream.is_done())

    Holder(xg.Stream())
    gc.collect()
    assert finished == [True]
