"""Indices on the device that are out of range: what they touch, and where the error is raised."""

import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same

import xarrgpu as xg
from xarrgpu._engine.memory import materialize
from xarrgpu._functions import index_checks
from xarrgpu._runtime import transfer
from xarrgpu._runtime.block import Mark

HOST = np.arange(10, dtype="float32")


def in_another_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


@pytest.mark.main_devices
@pytest.mark.parametrize("bad", [10, -11, 2**40, -(2**63)])
def test_the_error_names_the_operation_and_nothing_is_written(device, bad):
    x, index = xg.asarray(HOST), xg.asarray([1, bad, 2])
    message = f"index {bad} is out of bounds for axis 0 with size 10, in "
    with pytest.raises(IndexError, match=message + "indexing"):
        x[index].get()
    xg.take(x, index)
    with pytest.raises(IndexError, match=message + "take"):
        x.get()
    x[index] = x[:3]
    with pytest.raises(IndexError, match=message + "an indexed assignment"):
        xg.Stream.current().synchronize()
    xg.add.at(x, index, 1)
    with pytest.raises(IndexError, match=message + "add.at"):
        xg.synchronize()
    assert_same(x, HOST)


@pytest.mark.composed
def test_what_came_of_a_bad_read_raises_each_time(device):
    chosen = xg.arange(10)[xg.asarray([3, 10])]
    with xg.Stream():
        largest = chosen.max()
    with xg.Stream():
        later = largest + 1
    # NumPy drops the first error of a conversion, and tries another.
    for read in (later.get, lambda: HOST[largest], lambda: np.float64(later), chosen.native):
        with pytest.raises(IndexError, match="index 10"):
            in_another_thread(read)
    xg.synchronize()


@pytest.mark.composed
def test_a_failure_stays_with_its_stream_and_thread(device):
    x, index = xg.asarray(HOST), xg.asarray([3, 10])
    first, second = xg.Stream(), xg.Stream()
    for stream in (first, second):
        with stream:
            operator.getitem(x, index)
        stream._queue.synchronize()
    assert_same(x, HOST)
    with pytest.raises(IndexError):
        first.synchronize()
    with pytest.raises(IndexError):
        second.is_done()
    operator.getitem(x, index)
    assert_same(in_another_thread(x.get), HOST)
    with pytest.raises(IndexError):
        xg.Event().synchronize()


@pytest.mark.only("cpu")
def test_an_index_that_changes_after_its_check_stays_inside(device, monkeypatch):
    x, index = xg.asarray(HOST), xg.asarray([1, 2])
    check_later = index_checks.check_later

    def check_and_change(*arguments):
        check = check_later(*arguments)
        index.fill(1 << 40)
        return check

    monkeypatch.setattr(index_checks, "check_later", check_and_change)
    assert set(x[index].tolist()) <= set(HOST.tolist())


@pytest.mark.only("cpu", "cuda")
def test_checks_that_pass_leave_nothing_behind(fresh_device):
    x, index = xg.arange(10), xg.asarray([3, 9], "int16")
    # A copy needs a check of its own.
    for _ in range(600):
        x[index.copy()] = 0
    xg.synchronize()
    x[index.copy()] = 1
    assert len(materialize(x).block.doubts) == 1
    assert int(x.sum()) == 35
    assert not fresh_device._runtime.checks.in_doubt


WAITS = {
    "stream": lambda stream: stream.synchronize(),
    "event": lambda stream: stream.record().synchronize(),
    "device": lambda stream: stream.device.synchronize(),
    "polling": lambda stream: any(iter(stream.is_done, True)),
    "polling an event": lambda stream: any(iter(stream.record().is_done, True)),
}


@pytest.mark.main_devices
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_wait_raises_it_though_the_driver_calls_the_check_unfinished(device, monkeypatch, wait):
    class Late:
        def __init__(self, signal):
            self._signal, self._denials = signal, 20

        def is_done(self):
            self._denials -= 1
            return self._denials < 0 and self._signal.is_done()

        def synchronize(self):
            self._signal.synchronize()
            self._denials = 0

    def check_late(*arguments):
        check = check_later(*arguments)
        check.mark = Mark(check.stream, 0, Late(check.mark))
        return check

    check_later = transfer.check_later
    monkeypatch.setattr(transfer, "check_later", check_late)
    with xg.Stream() as stream:
        xg.asarray(HOST)[xg.asarray([1, 10])] = 0
        with pytest.raises(IndexError, match="index 10"):
            wait(stream)


look_up = xg.elementwise(lambda index, table: table[index])


@pytest.mark.composed
@pytest.mark.parametrize("read", [look_up, lambda index, table: table[index]])
def test_a_failure_is_raised_once_and_spoils_only_what_came_of_it(device, read):
    x, index = xg.asarray(HOST), xg.asarray([1, 10, 2])
    good, bad = index + 1, read(index, x)
    xg.evaluate(bad + xg.empty((0, 1)))
    total = bad.sum()
    with pytest.raises(IndexError, match="index 10"):
        total.get()
    xg.evaluate(good, bad)
    xg.synchronize()
    assert_same(good, np.array([2, 11, 3]))
    with pytest.raises(IndexError, match="index 10"):
        bad.get()


@pytest.mark.only("cpu")
def test_a_users_kernel_passes_on_the_doubt_of_what_it_may_write(device):
    def copy(source, target):
        target[...] = source

    bad, target = xg.asarray(HOST)[xg.asarray([1, 10])], xg.zeros(2, "float32")
    xg.Module(python=copy).copy(bad, target)
    with pytest.raises(IndexError, match="index 10"):
        in_another_thread(target.get)


@pytest.mark.only("cpu")
def test_failures_that_nobody_hears_do_not_pile_up(fresh_device):
    x, results = xg.arange(10), []
    for _ in range(300):
        with xg.Stream():
            results[2:] = [x[xg.asarray([0, 50])]]
    assert len(fresh_device._runtime.streams) < 150
    for spoilt in results:
        with pytest.raises(IndexError, match="50"):
            spoilt.get()
    with pytest.raises(IndexError, match="50"):
        xg.synchronize()
