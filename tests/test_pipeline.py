import array
import asyncio
import collections
import ctypes
import functools
import itertools
import signal
import threading
import time

import numpy as np
import pytest
from elsewhere import other_device
from holding import held
from support import assert_same, our_threads, output_of, random

import xarrgpu as xg

pytestmark = pytest.mark.main_devices

SIZE = 1000
MiB = 1 << 20


def line(x):
    return 2 * x + 1


def numbered(count=None, size=SIZE):
    numbers = itertools.count() if count is None else range(count)
    return (np.full(size, number, "float32") for number in numbers)


def assert_lines(results, count, size=SIZE):
    assert_same(np.stack(results), np.stack([line(batch) for batch in numbered(count, size)]))


@pytest.mark.parametrize("size", [SIZE, MiB])
def test_results_are_host_arrays_in_order(device, size):
    results = list(xg.pipeline(line, numbered(12, size)))
    assert {type(result) for result in results} == {np.ndarray}
    assert_lines(results, 12, size)
    assert list(xg.pipeline(line, [])) == []


@pytest.mark.parametrize("make", [np.empty, xg.empty_pinned])
def test_an_iterable_may_reuse_its_buffer(device, make):
    def refilled():
        buffer = make(MiB, "float32")
        for number in range(8):
            buffer[:] = number
            yield buffer

    assert_lines(list(xg.pipeline(line, refilled())), 8, MiB)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(4),
        lambda: array.array("f", [0] * 4),
        (ctypes.c_int * 4),
        lambda: collections.deque([0] * 4, 4),
    ],
    ids=["bytearray", "array", "ctypes", "deque"],
)
def test_a_buffer_need_not_be_numpys(device, make):
    def refilled():
        buffer = make()
        for number in range(8):
            buffer[0] = number
            yield buffer, b"kept as it is"

    found = xg.pipeline(lambda x, text: (x.max(), text.decode()), refilled())
    assert list(found) == [(number, "kept as it is") for number in range(8)]


def test_the_standard_containers_keep_their_types(device):
    def windows():
        window = collections.deque(maxlen=2)
        for number in range(6):
            window.append(np.full(3, number))
            yield (window,)

    def weighted(window, weights):
        return sum(window).max() * weights["given"] + weights["absent"] + window.maxlen

    weights = collections.defaultdict(int, given=np.array(10))
    assert list(xg.pipeline(weighted, windows(), args=[weights])) == [2, 12, 32, 52, 72, 92]


def test_a_list_of_dicts_of_numbers_is_no_array(device):
    batch = np.ones(2, "float32"), [{"gain": 2}]
    (result,) = xg.pipeline(lambda x, settings: x * settings[0]["gain"], [batch])
    assert result.tolist() == [2, 2]


def test_the_function_may_reuse_its_result(device):
    total = xg.zeros(MiB, "float32")

    def accumulate(x):
        return xg.add(total, x, out=total)

    results = list(xg.pipeline(accumulate, numbered(8, MiB)))
    assert [set(result) for result in results] == [{n} for n in np.cumsum(range(8))]


def test_the_stages_overlap(device):
    """While the first batch's kernel is held up, later batches are uploaded and queued."""
    # On a GPU, a small batch is uploaded on the kernels' stream.
    size = 100 * SIZE
    slow, gate, reached = xg.Stream(), xg.zeros(size, "float32"), []
    # Otherwise its fill would fuse into each kernel, which would then wait for nothing.
    xg.evaluate(gate)
    list(xg.pipeline(xg.add, numbered(8, size), args=[gate]))

    def function(x):
        reached.append(x.stream)
        return x + gate

    with held(slow):
        gate.fill(0, stream=slow)
        task = xg.spawn(list, xg.pipeline(function, list(numbered(8, size))))
        while len(reached) < 3:
            time.sleep(0.001)
        reached[0].synchronize()
        assert not task.is_done()
    assert_same(np.stack(task.result()), np.stack(list(numbered(8, size))))


def test_batches_and_results_may_be_nested(device):
    Pair = collections.namedtuple("Pair", "left right")

    def function(x, more, name, number):
        assert isinstance(x, xg.ndarray)
        return {name: Pair(x + more["y"][0], x[1]), "number": number, "nothing": None}

    host = random(SIZE)
    (result,) = xg.pipeline(function, [(host, {"y": [xg.asarray(host)]}, "sum", 3)])
    assert_same(result["sum"].left, host + host)
    assert type(result["sum"].right) is np.float32
    assert (result["sum"].right, result["number"], result["nothing"]) == (host[1], 3, None)


@pytest.mark.composed
def test_results_may_vary_in_length(device):
    batches = [random(size, seed=size) for size in (SIZE, 0, MiB, 7)]
    results = xg.pipeline(lambda x: x.copy_if(lambda v: v > 0), batches)
    for result, batch in zip(results, batches, strict=True):
        assert_same(result, batch[batch > 0])


OUTS = {
    "array": lambda shape: np.zeros(shape, "float32"),
    "pinned": lambda shape: xg.empty_pinned(shape, "float32"),
    "columns of another type": lambda shape: np.zeros(shape, "float64", "F"),
    "list of arrays": lambda shape: list(np.zeros(shape, "float32")),
    "empty list": lambda shape: [None] * shape[0],
    "mapping": lambda shape: {},
}


@pytest.mark.parametrize("make", OUTS.values(), ids=OUTS)
def test_out_takes_each_batch(device, make):
    out = make((5, MiB))
    for number, result in enumerate(xg.pipeline(line, numbered(5, MiB), out=out)):
        assert np.shares_memory(result, out[number])
        assert (result == 2 * number + 1).all()


def test_out_takes_several_results_and_scalars(device):
    pairs, firsts = np.zeros((3, 2, SIZE), "float32"), np.zeros(3, "float32")
    list(xg.pipeline(lambda x: (line(x), x), numbered(3), out=pairs))
    list(xg.pipeline(lambda x: x[0], numbered(3), out=firsts))
    assert_lines(pairs[:, 0], 3)
    assert pairs[:, 1, 0].tolist() == firsts.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("out", "kind", "message"),
    [
        (np.zeros((2, SIZE), "float32"), IndexError, "room for only 2"),
        (np.zeros((3, 5), "float32"), ValueError, r"out\[0\] has shape \(5,\)"),
        (np.zeros((3, SIZE), "int32"), TypeError, "int32"),
        (np.broadcast_to(np.float32(0), (3, SIZE)), ValueError, "read-only"),
        (3, TypeError, "out must be"),
    ],
)
def test_an_out_that_does_not_fit_is_refused(device, out, kind, message):
    with pytest.raises(kind, match=message):
        list(xg.pipeline(line, numbered(3), out=out))


def test_bad_arguments_are_refused_at_the_call(device):
    with pytest.raises(TypeError, match="function first"):
        xg.pipeline([], line)
    with pytest.raises(TypeError, match="not iterable"):
        xg.pipeline(line, 3)
    with pytest.raises(ValueError, match="at least one device"):
        xg.pipeline(line, [], devices=[])
    with pytest.raises(TypeError, match="args must be a tuple"):
        xg.pipeline(line, [], args=np.ones(3))
    with pytest.warns(RuntimeWarning, match="only as it is iterated"):
        xg.pipeline(line, [], out=[])


@pytest.mark.parametrize("supply", [xg.Pool, xg.Arena])
def test_a_file_larger_than_the_memory_streams_through(device, tmp_path, supply):
    source, target = (
        np.lib.format.open_memmap(tmp_path / name, "w+", "float32", (16, MiB // 4)) for name in "ab"
    )
    source[...] = np.arange(16)[:, None]
    with supply(5 * MiB):
        collections.deque(xg.pipeline(line, (row for row in source), out=target), 0)
    assert_lines(target, 16, MiB // 4)


def test_an_endless_iterable_is_read_only_a_little_ahead(device):
    taken = itertools.count()
    source = (batch for batch in numbered() if next(taken) >= 0)
    with xg.Pool() as pool:
        for number, result in enumerate(itertools.islice(xg.pipeline(line, source), 200)):
            assert result[0] == 2 * number + 1
    assert next(taken) <= 200 + 8
    assert pool.stats().peak_in_use < 20 * 4 * SIZE


def test_the_faster_device_takes_more_and_constants_go_to_each_once(device):
    slow, taken = other_device(), collections.Counter()

    def function(scale, x, shift):
        taken[x.device] += 1
        time.sleep(0.03 if x.device is slow else 0)
        return scale * x + shift

    scale, shift = np.full(SIZE, 2, "float32"), xg.ones(SIZE, "float32")
    scaled = functools.partial(function, scale)
    list(xg.pipeline(scaled, numbered(1), args=[shift]))
    with xg.profile() as profile:
        results = list(xg.pipeline(scaled, numbered(60), [slow, device], args=[shift]))
    assert_lines(results, 60)
    assert 0 < 2 * taken[slow] < taken[device]
    kinds = collections.Counter(record.kind for record in profile.records)
    assert (kinds["upload"], kinds["copy"]) == (60 + 2, 1)


def test_a_progress_bar_counts_the_batches(device, capsys):
    list(xg.pipeline(line, list(numbered(3)), progress="frames"))
    assert "frames: 100%" in capsys.readouterr().err


def failing_function():
    numbers = itertools.count()
    return (lambda x: line(x) if next(numbers) != 5 else {}["five"]), numbered()


def failing_iterable():
    return line, (batch if batch[0] != 5 else {}["five"] for batch in numbered())


@pytest.mark.parametrize("make", [failing_function, failing_iterable])
def test_an_exception_comes_after_all_earlier_results_and_names_its_batch(device, make):
    results = []
    with pytest.raises(KeyError, match="batch 5 of the pipeline") as caught:
        results.extend(xg.pipeline(*make()))
    assert caught.value.batch == 5
    assert_lines(results, 5)
    assert not our_threads()


@pytest.mark.composed
def test_a_bad_device_index_is_raised_for_its_own_batch_alone(device):
    results, batches = [], [np.array([n]) for n in (0, 1, 9, 2, 9)]
    with pytest.raises(IndexError, match="batch 2 of the pipeline"):
        results.extend(xg.pipeline(lambda i, x: x[i], batches, args=[np.arange(3)]))
    assert [result.tolist() for result in results] == [[0], [1]]
    xg.synchronize()


def leave_by_break(results):
    for number, _ in enumerate(results()):
        if number == 3:
            break


def leave_by_close(results):
    with results() as kept:
        next(kept)
    assert list(kept) == []


def leave_by_interrupt(results):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, raise_interrupt)
    kept = results()
    next(kept)
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        collections.deque(kept, 0)
    signal.signal(signal.SIGALRM, before)


def leave_by_cancellation(results):
    async def consume(kept):
        async for _ in kept:
            started.set()

    async def main():
        task = asyncio.create_task(consume(results()))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    started = asyncio.Event()
    asyncio.run(main())


@pytest.mark.parametrize(
    "leave", [leave_by_break, leave_by_close, leave_by_interrupt, leave_by_cancellation]
)
def test_leaving_early_drains_the_streams_and_leaks_nothing(device, leave):
    streams = set()

    def function(x):
        streams.update((x.stream, xg.Stream.current()))
        return line(x)

    with xg.Pool() as pool:
        leave(lambda: xg.pipeline(function, numbered(size=MiB)))
    assert all(stream._queue.is_done() for stream in streams)
    assert not our_threads()
    assert pool.stats().in_use == 0
    assert not device._runtime.crossings


def test_async_for_lets_the_loop_run(device):
    loop_ran = threading.Event()

    def function(x):
        assert loop_ran.wait(30)
        return line(x)

    async def main():
        asyncio.get_running_loop().call_later(0.01, loop_ran.set)
        return [result async for result in xg.pipeline(function, numbered(4))]

    assert_lines(asyncio.run(main()), 4)


def test_closing_the_device_under_a_pipeline_raises(fresh_device):
    results = xg.pipeline(line, numbered(size=MiB))
    next(results)
    fresh_device.close()
    with pytest.raises(RuntimeError, match="was closed"):
        collections.deque(results, 0)
    assert_lines(list(xg.pipeline(line, numbered(2))), 2)


def test_the_interpreter_exits_cleanly_with_work_in_flight(device):
    code = """
import itertools, sys, numpy as np, xarrgpu as xg
sys.stderr = sys.stdout
host = np.ones(1 << 22, "float32")
results = xg.pipeline(lambda x: 2 * x + 1, itertools.repeat(host))
next(results)
late = xg.asarray(host).get(np.empty(2 << 22, "float32")[::2], blocking=False)
xg.spawn(lambda: print(xg.asarray(host, blocking=False).get()[-1]))
"""
    assert output_of(code, XARRGPU_DEVICE=device) == "1.0"


@pytest.mark.composed
def test_results_that_outgrow_their_batches_wait_for_room(device):
    batches, out = list(numbered(8, 1024)), np.empty((8, 1024, 1024))
    with xg.Pool(limit=10 * MiB):
        list(xg.pipeline(lambda x: x[:, None] + x, batches, out=out))
    assert out[:, -1, -1].tolist() == list(range(0, 16, 2))


@pytest.mark.composed
def test_lists_of_numbers_are_arrays_and_constants_are_read_at_the_call(device):
    scale = np.array([2, 3])
    results = xg.pipeline(xg.multiply, [[[1, 2], [3, 4]]], args=[scale])
    scale[:] = 0
    assert next(results).tolist() == [[2, 6], [6, 12]]


def test_under_async_for_the_iterable_keeps_its_context(device):
    def source():
        with np.errstate(all="ignore"):
            yield from numbered(12)

    async def main():
        return [result async for result in xg.pipeline(line, source())]

    assert_lines(asyncio.run(main()), 12)


def test_ctrl_c_at_any_moment_hangs_nothing(device):
    code = """
import collections, itertools, random, signal, numpy as np, xarrgpu as xg
host, out = np.ones(1 << 20, "float64"), np.empty((2, 1 << 20), "float32")[0, ::-1]
def work():
    collections.deque(xg.pipeline(lambda x: x, itertools.repeat(host[:100_000], 6)), 0)
    xg.asarray(host, "float32").get(out)
work()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(150):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 0.01))
        work()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        xg.synchronize()
out[:] = 0
work()
print(out.min())
"""
    assert output_of(code, XARRGPU_DEVICE=device) == "1.0"
