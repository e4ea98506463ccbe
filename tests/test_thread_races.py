"""Orders of events between threads that are rare by chance, and are therefore arranged here."""

import itertools

import numpy as np
import pytest
from holding import held
from support import assert_same, output_of, random

import xarrgpu as xg
from xarrgpu._flow.station import Station
from xarrgpu._kernels import host_scripts

COMPUTING_AT_EXIT = """
import atexit, sys, threading, time

# This runs after the library's own handler, which waits for the streams.
atexit.register(time.sleep, 0.02)
import xarrgpu as xg

class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

def compute():
    for turn in range(10**9):
        xg.evaluate(xg.sin(xg.exp(x) * 2 + 1) * xg.arctan(x))
        xg.synchronize()
        if turn == 20:
            is_warm.set()

sys.slow, x, is_warm = SlowToFree(), xg.linspace(0, 1, 100_000) + 1, threading.Event()
xg.evaluate(x)
threading.Thread(target=compute, daemon=True).start()
print(is_warm.wait())
"""


def test_the_interpreter_may_exit_while_a_daemon_thread_is_in_a_kernel():
    assert output_of(COMPUTING_AT_EXIT, XARRGPU_DEVICE="cpu", XARRGPU_CPU_THREADS="3") == "True"


@pytest.mark.only("opencl")
def test_another_threads_marker_does_not_stand_for_a_later_launch(device, monkeypatch):
    import pyopencl as cl

    stream, host, x = xg.Stream(), random(5000), xg.empty(5000, "float32")
    queue, enqueue, holds = stream._queue, cl.enqueue_marker, held(stream)
    # Pinning a buffer might wait for the stream that is held.
    x.set(-host, stream=stream)
    stream.synchronize()

    def overtaken(handle):
        marker = enqueue(handle)
        marker.wait()
        monkeypatch.undo()
        holds.__enter__()
        x.set(host, stream=stream)
        return marker

    monkeypatch.setattr(cl, "enqueue_marker", overtaken)
    queue.record()
    is_early = queue.end_of_launch().is_done() or queue.is_done()
    holds.__exit__(None, None, None)
    assert not is_early
    assert_same(x, host)


@pytest.mark.only("cpu")
def test_a_batch_that_a_handler_posts_during_a_wait_is_waited_for_too(device):
    post, calls = host_scripts._Post(), []

    def call(script, *_):
        calls.append(script)
        if calls == [b"first", None]:
            post.start(b"second", b"", b"", None)

    post._call = call
    post.start(b"first", b"", b"", None)
    post.finish()
    assert calls == [b"first", None, b"second", None]


@pytest.mark.main_devices
def test_leaving_an_inner_pipelines_loop_finishes_the_work_begun(device):
    batches, calls = random((30, 20_000)) + 1, itertools.count()
    out = np.zeros_like(batches)

    def leave_early():
        for _ in xg.pipeline(lambda x: (next(calls), x)[1], batches, out=out):
            break
        return out.copy()

    # With two entries, the function gets a thread.
    (stored,) = xg.pipeline(leave_early, [()], devices=[device, device])
    made = next(calls)
    assert_same(stored[:made], batches[:made])
    assert not stored[made:].any()


@pytest.mark.only("opencl", "cuda")
@pytest.mark.main_devices
@pytest.mark.known
@pytest.mark.parametrize("cause", ["known", "no buffer"])
def test_a_result_that_is_not_staged_does_not_overtake_one_that_is(device, monkeypatch, cause):
    batches, last, advance = random((3, 3)), np.zeros(3, "float32"), Station.advance
    known = xg.asarray(batches[2])

    def last_differs(x, number):
        if number == 2 and cause == "no buffer":
            monkeypatch.setattr(device._runtime.pinned, "lease", lambda *_: None)
        return known if number == 2 and cause == "known" else x

    def calls_all_first(station):
        if len(station.staging) == 3:
            for _ in range(3):
                station._launch()
        return not station.staging and advance(station)

    monkeypatch.setattr(Station, "advance", calls_all_first)
    list(xg.pipeline(last_differs, [*zip(batches, range(3), strict=True)], out=[last] * 3))
    assert_same(last, batches[2])
