"""The CPU backend's helper threads: which tasks they run, and what waits for them."""

import os
import threading

import numpy as np
import pytest
import tiering
from support import assert_same, output_of, random

import xarrgpu as xg
from xarrgpu._backends.cpu import CpuDriver
from xarrgpu._kernels import host_scripts
from xarrgpu._runtime.device import Device
from xarrgpu._threads import dismiss_idle_threads

pytestmark = [pytest.mark.only("cpu"), pytest.mark.usefixtures("device")]


@pytest.fixture
def five(monkeypatch):
    monkeypatch.setenv("XARRGPU_CPU_THREADS", "5")
    with tiering.held_to("llvm"), Device._create(CpuDriver(), "cpu of five") as device:
        yield device


@pytest.mark.parametrize("shape", [(700_001,), (3, 200_003), (1031, 517), (2, 3, 41, 2000)])
def test_each_position_is_updated_once(five, shape):
    host = random((*shape[:-1], shape[-1] + 2), "int32")
    x, count = xg.asarray(host), int(np.prod(shape))
    for xp, a in (np, host), (xg, x):
        a[..., 1:-1] += 7
        if xp is xg:
            xg.evaluate(a)
        a[..., 1:-1] += xp.arange(count, dtype="int32").reshape(shape)
    assert_same(x, host)


def test_threads_that_launch_at_once_share_the_helpers(five):
    arrays = [xg.zeros(400_001, "int32") for _ in range(3)]
    xg.evaluate(*arrays)

    def count(array):
        with five, xg.Stream():
            for _ in range(100):
                array += 1
                xg.evaluate(array)

    threads = [threading.Thread(target=count, args=(array,)) for array in arrays]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for array in arrays:
        assert_same(array, np.full(400_001, 100, "int32"))


def test_helpers_leave_and_come_back(five):
    def has_helpers():
        return any(thread.name == "xarrgpu-kernel" for thread in threading.enumerate())

    x = xg.zeros(1_000_000, "int32")
    for count in (1, 2):
        x += 1
        assert_same(x, np.full(x.size, count, "int32"))
        assert has_helpers()
        assert any(dismiss_idle_threads() or not has_helpers() for _ in range(200))


def test_a_batch_on_a_helper_comes_before_all_later_work(five, monkeypatch):
    def relax(xp, a, b):
        seen = []
        for step in range(1500):
            b[1:-1] = (a[:-2] + a[2:]) * 0.5
            a[1:-1] = b[:-2] - b[2:] * 0.25
            if step % 301 == 300:
                seen.append(float(a[7]))
            if step % 301 == 150:
                a[9] = step
        return a, seen

    posts, start = [], host_scripts._Post.start
    monkeypatch.setattr(host_scripts._Post, "start", lambda *given: posts.append(start(*given)))
    hosts = random(5000), random(5000, seed=1)
    (got, seen), (expected, right) = relax(xg, *map(xg.array, hosts)), relax(np, *hosts)
    assert_same(got, expected)
    assert seen == right
    assert posts


FORKING = """
import os
import xarrgpu as xg

x = xg.zeros(1_000_000, "int32")
def count():
    for _ in range(20):
        x[...] += 1
        xg.evaluate(x)
    return set(xg.asnumpy(x).tolist())
count()
if (child := os.fork()) == 0:
    os._exit(count() != {40})
print(os.waitpid(child, 0)[1], *count())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_has_helpers_of_its_own():
    assert output_of(FORKING, XARRGPU_DEVICE="cpu", XARRGPU_CPU_THREADS="3").split() == ["0", "40"]
