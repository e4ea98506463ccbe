"""The measurements of streaming.py. Each returns a row: the seconds that each contestant takes."""

import asyncio
import collections
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cupy
import numpy as np

import xarrgpu as xg

MIB = 1 << 20
PEER = "CuPy"
STREAMS = 16
STEPS = 200
TASK_STEPS = 50


def calibrated(x):
    return (x.astype("float32") - 100) * 0.5


def bright(x):
    """Keep a sixteenth of the pixels."""
    y = calibrated(x)
    return y.copy_if(lambda v: v > 1869.5) if isinstance(y, xg.ndarray) else y[y > 1869.5]


def frames(nbytes):
    """Return uint16 data of a period that no batch shares, with every page touched."""
    return np.resize(np.random.default_rng(0).integers(0, 4096, 999_983, np.uint16), nbytes // 2)


def wait_for_all():
    xg.synchronize()
    cupy.cuda.Device().synchronize()


def seconds(run, rounds, calls=1):
    """Return the median. The first call is not timed, since a GPU is slow to switch contexts."""
    samples = []
    for count in [1 + calls // 4, *[calls] * rounds]:
        start = time.perf_counter()
        for _ in range(count):
            run()
        wait_for_all()
        samples.append((time.perf_counter() - start) / calls)
    return statistics.median(samples[1:])


def exhaust(results):
    collections.deque(results, 0)


def plain_loop(upload, source, target):
    for batch, result in zip(source, target, strict=True):
        calibrated(upload(batch)).get(out=result)


def piped(device, source, target):
    exhaust(xg.pipeline(calibrated, source, device, out=target))


def generated(device, source, target):
    piped(device, (batch for batch in source), target)


def checked_seconds(run, source, target, rounds):
    """Return the seconds for a batch, having compared some of the results with NumPy's."""
    sample = [0, len(source) // 2, -1]
    target[sample] = np.nan
    taken = seconds(partial(run, source, target), rounds)
    assert np.array_equal(target[sample], calibrated(source[sample]))
    return taken / len(source)


def pageable(devices, source, target, mapped, rounds):
    row = {PEER: checked_seconds(partial(plain_loop, cupy.asarray), source, target, rounds)}
    for device in devices:
        for name, run, batches in (
            ("plain loop", partial(plain_loop, partial(xg.asarray, device=device)), source),
            ("pipeline", partial(piped, device), source),
            ("from a generator", partial(generated, device), source),
            ("from a mapped file", partial(piped, device), mapped),
        ):
            row[f"{device.backend}, {name}"] = checked_seconds(run, batches, target, rounds)
    return row


def varying(devices, source, rounds):
    runs = {PEER: lambda: (bright(cupy.asarray(batch)).get() for batch in source)}
    for device in devices:
        upload = partial(xg.asarray, device=device)
        runs[f"{device.backend}, plain loop"] = lambda f=upload: (
            bright(f(batch)).get() for batch in source
        )
        runs[f"{device.backend}, pipeline"] = partial(xg.pipeline, bright, source, device)
    first = bright(source[0])
    assert all(np.array_equal(next(run()), first) for run in runs.values())
    return {
        name: seconds(lambda run=run: exhaust(run()), rounds) / len(source)
        for name, run in runs.items()
    }


def both_ways(source, target):
    """Copy pinned memory up and down at once, with nothing in between."""
    up, down = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    arriving, leaving = (cupy.empty(each.shape[1:], each.dtype) for each in (source, target))
    for batch, result in zip(source, target, strict=True):
        arriving.set(batch, stream=up)
        leaving.get(down, out=result, blocking=False)
    cupy.cuda.Device().synchronize()


def pinned(memory, rounds):
    """`memory` has a source and a target for each device, of which CUDA's comes first."""
    source, target = next(iter(memory.values()))
    row = {"Both ways": seconds(partial(both_ways, source, target), rounds) / len(source)}
    for device, arrays in memory.items():
        for name, run in (("pipeline", piped), ("from a generator", generated)):
            taken = checked_seconds(partial(run, device), *arrays, rounds)
            row[f"{device.backend}, {name}"] = taken
    return row


def transfers(devices, source, target, rounds):
    """Return the rows of `asarray`, `get()` and `get(out=)`."""
    uploads = {PEER: cupy.asarray} | {d.backend: partial(xg.asarray, device=d) for d in devices}
    timed = partial(seconds, rounds=rounds, calls=min(max(32 * MIB // source.nbytes, 1), 200))
    rows = {}, {}, {}
    for name, upload in uploads.items():
        x, target[::1000] = upload(source), 0
        rows[0][name] = timed(partial(upload, source))
        rows[1][name] = timed(x.get)
        rows[2][name] = timed(partial(x.get, out=target))
        assert np.array_equal(target[::1000], source[::1000])
    return rows


def streams(devices, rounds):
    """Return a row for each way to spread updates of 4,096 elements over streams."""
    new_stream = partial(cupy.cuda.Stream, non_blocking=True)
    theirs = [cupy.zeros(4096, "float32") for _ in range(STREAMS)], new_stream
    libraries = {PEER: theirs}
    for device in devices:
        arrays = [xg.zeros(4096, "float32", device=device) for _ in range(STREAMS)]
        libraries[device.backend] = arrays, partial(xg.Stream, device)
    ways = {
        "One operation in each `with`": (partial(_in_blocks, 1), STEPS),
        "Four": (partial(_in_blocks, 4), STEPS),
        "Tasks on threads": (_on_threads, TASK_STEPS),
        "Tasks under asyncio, in turns": (_under_asyncio, TASK_STEPS),
    }
    return {
        way: {
            name: seconds(partial(run, *library), rounds) / (STREAMS * steps)
            for name, library in libraries.items()
        }
        for way, (run, steps) in ways.items()
    }


def _in_blocks(operations, arrays, new_stream):
    pairs = [(x, new_stream()) for x in arrays]
    for _ in range(STEPS // operations):
        for x, stream in pairs:
            with stream:
                for _ in range(operations):
                    x += 1


def _on_threads(arrays, new_stream):
    def update(x):
        for _ in range(TASK_STEPS):
            x += 1

    def on_own_stream(x):
        with new_stream() as stream:
            update(x)
            stream.synchronize()

    if isinstance(arrays[0], xg.ndarray):
        for task in [xg.spawn(update, x) for x in arrays]:
            task.result()
    else:
        with ThreadPoolExecutor(len(arrays)) as executor:
            exhaust(executor.map(on_own_stream, arrays))


def _under_asyncio(arrays, new_stream):
    async def update(x):
        for _ in range(TASK_STEPS):
            x += 1
            await asyncio.sleep(0)

    async def on_own_stream(x):
        stream = new_stream()
        for _ in range(TASK_STEPS):
            # CuPy's current stream belongs to the thread, so no block may span an `await`.
            with stream:
                x += 1
            await asyncio.sleep(0)
        stream.synchronize()

    async def main():
        start = partial(xg.spawn, update) if isinstance(arrays[0], xg.ndarray) else on_own_stream
        await asyncio.gather(*map(start, arrays))

    asyncio.run(main())
