"""Eight threads share arrays and a pool, and a process forks while they do."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from holding import held
from support import assert_same, launches, output_of

import xarrgpu as xg
from xarrgpu._runtime.kernel_cache import KernelCache

THREADS = 8

pytestmark = pytest.mark.main_devices


@pytest.fixture(autouse=True)
def _switch_threads_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def on_each_thread(job):
    start = threading.Barrier(THREADS)

    def begin(number):
        start.wait()
        return job(number)

    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(begin, range(THREADS)))


def add_through_a_view(x):
    x[::-1] += 1


INCREMENTS = {
    "operator": lambda x: x.__iadd__(1),
    "view": add_through_a_view,
    "host operand": lambda x: x.__iadd__(np.ones(x.shape, "int32")),
    "wider operand": lambda x: x.__iadd__(np.int64(1)),
    "out": lambda x: xg.add(x, 1, out=x),
    "out with options": lambda x: xg.add(1, x, out=x, dtype="int32"),
    "axpbz": lambda x: x.axpbz(1, 1, out=x),
}


@pytest.mark.composed
@pytest.mark.parametrize("increment", INCREMENTS.values(), ids=INCREMENTS)
def test_no_update_is_lost(device, increment):
    x, steps = xg.zeros(64, "int32"), 40

    def job(number):
        with xg.Stream() if number % 2 else xg.Stream.current():
            seen = []
            for step in range(steps):
                increment(x)
                if step % 4 == 0:
                    values = x.get()
                    assert values.min() == values.max()
                    seen.append(int(values[0]))
        assert seen == sorted(set(seen))

    on_each_thread(job)
    assert_same(x, np.full(64, THREADS * steps, "int32"))


PRODUCTS = {
    "operator": lambda x, step: x.__imatmul__(step),
    "host operand": lambda x, step: x.__imatmul__(step.get()),
    "vecmat": lambda x, step: xg.vecmat(x, step, out=(x,)),
    "matvec": lambda x, step: xg.matvec(step.T, x, x),
    "vecdot": lambda x, step: xg.vecdot(x, step.T, out=x),
}


@pytest.mark.composed
@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize("multiply", PRODUCTS.values(), ids=PRODUCTS)
def test_no_product_in_place_is_lost(device, multiply, dtype):
    x, adds_one = xg.asarray([1, 0], dtype), xg.asarray([[1, 1], [0, 1]], dtype)
    on_each_thread(lambda _: [multiply(x, adds_one) for _ in range(20)])
    assert x.tolist() == [1, THREADS * 20]


def test_threads_that_need_one_kernel_build_it_once_unless_that_fails():
    kernels, builds = KernelCache(None), []

    def build():
        builds.append(threading.get_ident())
        time.sleep(0.02)
        if len(builds) == 1:
            raise xg.CompileError("The first attempt fails.")
        return object()

    def job(number):
        try:
            return kernels.compile("key", "name", build)
        except xg.CompileError:
            return None

    assert set(on_each_thread(job)) == {None, kernels["key"]}
    assert len(builds) == 2


@pytest.mark.composed
def test_an_update_undoes_no_other_write(device):
    x = xg.zeros(THREADS * 30, "int32")

    def job(number):
        nonlocal x
        for place in range(number, x.size, THREADS):
            x[place] = 1
            x *= 1

    on_each_thread(job)
    assert_same(x, np.ones(x.size, "int32"))


@pytest.mark.only("cpu")
def test_an_update_that_waits_for_its_stream_stops_no_other_thread(device):
    shared, other, slow = xg.arange(8), xg.arange(8), xg.Stream()
    native = shared.native()

    def update():
        with slow:
            xg.add(shared, 1, out=shared, dtype="int64")
        return native.tolist()

    with ThreadPoolExecutor(1) as threads, held(slow):
        before, updated = launches(device), threads.submit(update)
        while launches(device) == before:
            time.sleep(0.001)
        assert int(other.sum()) == 28
    assert updated.result() == list(range(1, 9))


@pytest.mark.parametrize("size", [1000, 1 << 18])
@pytest.mark.parametrize("supply", [xg.Pool, lambda: xg.Arena(256 << 20)], ids=["pool", "arena"])
def test_threads_share_inputs_and_a_pool(device, supply, size):
    host = np.arange(size) % 11
    with supply() as pool:
        shared = xg.asarray(host)
        pending = shared * 2

    def job(number):
        with pool, xg.Stream() if number % 2 else xg.Stream.current():
            for step in range(6):
                own = pending + number
                running = xg.cumsum(own)
                own.fill(step)
                assert int(running[-1]) == 2 * host.sum() + number * size
                assert_same(shared[shared > number], host[host > number])
                assert int(own.sum()) == step * size
                if step == number:
                    pool.trim()

    on_each_thread(job)
    xg.evaluate(pending)
    shared = pending = None
    xg.synchronize()
    assert pool.stats().in_use == 0


CHILDREN = """
import multiprocessing, sys, xarrgpu as xg
x, stream, pool = xg.arange(1 << 18) * 2, xg.Stream(), xg.Pool()
x.get()
uses = [
    x.get, lambda: x + 1, lambda: x.fill(0), x.native, lambda: xg.zeros(3), xg.Stream, xg.Pool,
    stream.synchronize, stream.is_done, stream.record, pool.__enter__,
    lambda: xg.spawn(xg.ones, 3).result(), lambda: list(xg.pipeline(abs, [[1]], x.device)),
]
def child():
    outcomes = set()
    for use in uses:
        try:
            use()
            outcomes.add("works")
        except RuntimeError as error:
            outcomes.add("spawn" if "'spawn' method" in str(error) else repr(error))
    pool.trim()
    xg.synchronize()
    print(*outcomes, int(xg.arange(1 << 18, device="cpu").max()), flush=True)
process = multiprocessing.get_context("fork").Process(target=child)
process.start()
process.join(100)
process.kill()
print(process.exitcode, int(x[-1]))
"""


def test_every_use_in_a_forked_child_works_or_advises_spawn(device):
    outcome = "works" if device.backend == "cpu" else "spawn"
    assert output_of(CHILDREN, XARRGPU_DEVICE=device).splitlines() == [
        f"{outcome} 262143",
        "0 524286",
    ]
