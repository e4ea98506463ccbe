"""Threads that run in copies of one context, as those of `asyncio.to_thread` do, share a tape."""

import contextvars
import threading

import numpy as np
import pytest

import xarrgpu as xg
from xarrgpu._engine.calls import one_call


@pytest.mark.only("cpu")
@pytest.mark.parametrize("is_one_array", [False, True])
def test_a_write_to_host_memory_does_not_wait_for_another_thread_s_call(device, is_one_array):
    host, seen = np.zeros(4), []
    theirs = xg.asarray(host, copy=False)
    ours = theirs if is_one_array else xg.asarray(np.zeros(4), copy=False)

    def write():
        theirs.fill(7)
        seen.append(host.tolist())

    # A first call gives this context its scope.
    ours.fill(0)
    thread = threading.Thread(target=contextvars.copy_context().run, args=(write,))
    with one_call(device._runtime):
        ours += 1
        thread.start()
        thread.join()
    assert seen == [[7] * 4]
    assert host.tolist() == [7] * 4
