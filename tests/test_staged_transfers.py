"""Small and medium transfers, which are staged whole in pinned buffers, also by pipelines."""

import asyncio
import itertools
import threading

import numpy as np
import pytest
from cupy_stand_in import script
from holding import held
from support import assert_same, our_threads, output_of, random

import xarrgpu as xg
from xarrgpu._runtime import host_copy, pinned_pool

KiB, MiB = 1 << 10, 1 << 20
on_devices = pytest.mark.only("opencl", "cuda")


@pytest.fixture(autouse=True)
def _with_threads(monkeypatch):
    monkeypatch.setattr(host_copy, "_COMPILED_AFTER", 0)
    monkeypatch.setattr(host_copy.threads(), "size", 3)


@pytest.fixture
def gpu(device, monkeypatch):
    """Without a GPU all memory counts as pinned, so little would be staged."""
    monkeypatch.setattr(device._driver, "is_gpu", True)
    device._runtime.drop_buffers()
    yield device
    device.synchronize()
    device._runtime.drop_buffers()


def pinned_bytes(device):
    return device._runtime.pinned.reserved()


def planned(target, source):
    addresses = target.ctypes.data, source.ctypes.data
    return host_copy.copy_or_plan(*addresses, source.nbytes, (target, source))


@pytest.mark.parametrize("nbytes", [48 * KiB, 64 * KiB + 1, MiB + 63, 5 * MiB - 1])
def test_the_threads_copy_every_byte_and_no_other(nbytes):
    source, targets = random(nbytes + 3, "uint8")[3:], np.zeros((4, nbytes + 100), "uint8")
    copies = [planned(row[shift:], source) for shift, row in enumerate(targets)]
    assert not targets.any()
    for copy in copies * 2:
        copy.start()
    # Nobody waits, so the threads do it all.
    while not all(copy.is_done() for copy in copies):
        threading.Event().wait(0.001)
    for shift, row in enumerate(targets):
        assert_same(row, np.pad(source, (shift, 100 - shift)))


def test_many_threads_may_copy_while_the_helpers_come_and_go():
    def copy_often(seed):
        source, target = random(200 * KiB, "uint8", seed), np.empty(200 * KiB, "uint8")
        for _ in range(100):
            source += 1
            planned(target, source).run()
            assert (target == source).all()
            if seed == 0:
                host_copy.threads().dismiss()

    for task in [xg.spawn(copy_often, seed) for seed in range(4)]:
        task.result()
    assert not host_copy._unfinished


def test_a_forked_child_and_an_exit_survive_copies_under_way():
    code = """
import os, numpy as np
from xarrgpu._runtime import host_copy
def started():
    source, target = np.ones(1 << 24, "u1"), np.zeros(1 << 24, "u1")
    addresses = target.ctypes.data, source.ctypes.data
    copy = host_copy.copy_or_plan(*addresses, source.size, (source, target))
    copy.start()
    return copy, target
started()
if not (child := os.fork()):
    copy, target = started()
    copy.synchronize()
    os._exit(int(target.min()) + 6)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
started()
"""
    assert output_of(code, XARRGPU_CPU_THREADS="4", PYTHONWARNINGS="ignore") == "7"


LAYOUTS = {
    "contiguous": lambda host: host,
    "fortran": lambda host: host.T,
    "reversed": lambda host: host[::-1],
    "big-endian": lambda host: host.astype(">i2"),
}


@on_devices
@pytest.mark.parametrize("arrange", LAYOUTS.values(), ids=LAYOUTS)
def test_any_size_goes_up_and_down_in_place_of_the_ring(gpu, arrange):
    for columns in (1, 700, 8 * KiB + 1, 50 * KiB, 300 * KiB):
        host = arrange(random((3, columns), "int16"))
        expected, x = host.copy(), xg.asarray(host)
        host[...] = 0
        np.testing.assert_array_equal(x.get(out=host), expected)
        np.testing.assert_array_equal(x.get(), expected)
    assert gpu._runtime._ring is None


@on_devices
def test_uploads_behind_a_busy_stream_keep_their_own_values(gpu):
    stream, host = xg.Stream(), np.empty(64 * KiB, "int32")
    arrays = [xg.asarray(host) for _ in range(10)]
    with held(stream):
        for number, x in enumerate(arrays):
            host[:] = number
            x.set(host, stream=stream)
    assert [set(x.get()) for x in arrays] == [{number} for number in range(10)]


@on_devices
def test_an_awaited_download_has_the_values_of_its_call(gpu):
    host = random((300, 70)).T
    x = xg.asarray(host)
    arrival = x.get_async()
    x.set(host + 1)
    assert_same(asyncio.run(arrival), host)


@on_devices
def test_the_pinned_buffers_keep_to_their_budget(gpu, monkeypatch):
    monkeypatch.setattr(pinned_pool, "_BUDGET_BYTES", 5 * MiB)
    for nbytes in (KiB, MiB, 2 * MiB, 3 * MiB, 6 * MiB, MiB):
        host = random(nbytes, "uint8")
        assert_same(xg.asarray(host), host)
        assert 0 < pinned_bytes(gpu) <= 5 * MiB
    batches = random((9, MiB // 4))
    assert_same(np.stack(list(xg.pipeline(lambda x: x, batches))), batches)
    assert pinned_bytes(gpu) <= 5 * MiB


@on_devices
def test_sizes_that_do_not_fit_together_do_not_evict_each_other(gpu, monkeypatch):
    monkeypatch.setattr(pinned_pool, "_BUDGET_BYTES", 2 * MiB)
    pool = gpu._runtime.pinned
    for _ in range(40):
        assert pool.lease(MiB, False) is not None
        assert pool.lease(2 * MiB, False) is None
    assert any(pool.lease(2 * MiB, False) for _ in range(40))


@on_devices
def test_a_buffer_that_an_interrupt_dropped_leaves_the_budget(gpu, monkeypatch):
    monkeypatch.setattr(pinned_pool, "_BUDGET_BYTES", MiB)
    pool = gpu._runtime.pinned
    lease = pool.lease(MiB, False)
    assert pool.lease(MiB, False) is None
    del lease
    pool._shelves[MiB].pop()
    assert pool.lease(MiB, False) is not None


@on_devices
@pytest.mark.parametrize("size", [100, 32 * KiB, 200 * KiB])
def test_a_pipeline_stages_a_reused_buffer_and_results_of_any_length(gpu, size):
    def refilled():
        buffer = np.empty(size, "int32")
        for number in range(20):
            buffer[:] = np.arange(size) + number
            yield buffer, size * number // 19

    results = list(xg.pipeline(lambda x, length: {"head": (x + 1)[:length]}, refilled()))
    for result, (batch, length) in zip(results, refilled(), strict=True):
        assert_same(result["head"], batch[:length] + 1)
    assert gpu._runtime._ring is None


@on_devices
def test_an_array_that_is_in_out_repeatedly_ends_with_the_last_result(gpu):
    batches, last = random((12, 64 * KiB)), np.empty(64 * KiB, "float32")
    list(xg.pipeline(lambda x: x, batches, out=[last] * 12))
    assert_same(last, batches[-1])


@on_devices
def test_closing_stores_the_results_of_the_calls_that_were_made_and_then_no_more(gpu):
    batches, calls = random((30, 64 * KiB)), itertools.count()
    out = np.zeros_like(batches)
    with xg.pipeline(lambda x: (next(calls), x)[1], batches, out=out) as results:
        next(results)
    made = next(calls)
    assert_same(out[:made], batches[:made])
    assert not out[made:].any()
    assert not our_threads()
    assert not host_copy._unfinished


def test_cudas_copies_may_run_as_late_as_their_events_allow():
    code = """
import numpy as np
from cuda_copies import LateCopies
copies = LateCopies(cuda)
for size in (3, 5000, 100_000, 400_000):
    batches = np.arange(12 * size, dtype="int32").reshape(12, size)
    arrays = [xg.asarray(batch) for batch in batches]
    assert np.array_equal([x.get() for x in arrays], batches)
    for make in (np.empty, xg.empty_pinned):
        def refilled(buffer=make(size, "int32")):
            for buffer[:] in batches:
                yield buffer
        for source in (batches, refilled()):
            out = make(batches.shape, "int32")
            for number, result in enumerate(xg.pipeline(lambda x: x, source, out=out)):
                assert np.array_equal(result, batches[number])
print(copies.pageable_copies)
"""
    settings = {"XARRGPU_DEVICE": "cuda", "XARRGPU_CACHE_SIZE": "0"}
    assert output_of(script(code, [90]), **settings) == "0"
