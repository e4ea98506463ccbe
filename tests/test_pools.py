import gc
import time
import tracemalloc
import weakref

import numpy as np
import pytest
from support import assert_same, is_pending

import xarrgpu as xg
from xarrgpu._engine.memory import materialize

pytestmark = pytest.mark.main_devices
MiB = 1 << 20


@pytest.fixture(autouse=True)
def no_cycle_collector():
    """Memory must come back by reference counts alone."""
    gc.disable()
    yield
    gc.enable()


def test_statistics_reuse_and_trim(device):
    with xg.Pool() as pool:
        x = xg.ones(MiB, "uint8")
        view = x[10:]
        assert x.pool is view.pool is (x + 1).pool is pool is xg.Pool.current()
        assert pool.stats() == xg.PoolStats(MiB, 0, MiB, MiB, None, 1)
        del x
        assert pool.stats().in_use == MiB
        del view
        for _ in range(5):
            xg.ones(MiB, "uint8")
        assert pool.stats() == xg.PoolStats(0, MiB, MiB, MiB, None, 1)
        assert pool.trim() == MiB
        assert pool.stats().reserved == 0
    assert xg.ones(1).pool is not pool


def test_leaving_a_pool_launches_its_pending_arrays(device):
    x = xg.ones(1024, "float32")
    with xg.Pool() as pool:
        y = x + 1
        assert pool.stats().in_use == 0
    assert (is_pending(y), y.pool, pool.stats().in_use) == (False, pool, 4096)


def test_a_small_array_does_not_pin_a_large_block(device):
    with xg.Pool(limit=9 * MiB) as pool:
        big = xg.ones(6 * MiB, "uint8")
        last = big[-1]
        del big
        small, bigger = xg.full(MiB, 2, "uint8"), xg.full(7 * MiB, 7, "uint8")
        assert [int(last), int(small[0]), int(bigger[-1])] == [1, 2, 7]
        assert pool.stats().reserved <= 9 * MiB


def test_out_of_memory_names_the_bytes_and_leaves_the_device_usable(device):
    with xg.Pool(limit=4 * MiB):
        x = xg.ones(3 * MiB, "uint8")
        with pytest.raises(
            MemoryError, match=r"2\.0 MiB: 3\.0 MiB is in use and 1\.0 MiB is free"
        ) as e:
            xg.empty(2 * MiB, "uint8")
        assert isinstance(e.value, xg.OutOfMemoryError)
        assert (e.value.requested, e.value.in_use, e.value.free) == (2 * MiB, 3 * MiB, MiB)
        assert int(x.sum()) == 3 * MiB


def test_impossible_sizes_fail_at_the_call(device):
    with pytest.raises(xg.OutOfMemoryError, match=r"1\.0 EiB"):
        xg.empty(2**60, "uint8")
    with pytest.raises(ValueError, match="too big"):
        xg.empty((2**32, 2**32), "uint8")
    assert int(xg.arange(4).sum()) == 6


def test_a_refusal_by_the_driver_releases_every_cache_and_retries(device, monkeypatch):
    with xg.Pool() as other:
        xg.empty(MiB, "uint8")
    allocate = device._driver.allocate

    def allocate_if_released(nbytes):
        if other.stats().cached:
            raise MemoryError
        return allocate(nbytes)

    monkeypatch.setattr(device._driver, "allocate", allocate_if_released)
    with xg.Pool():
        assert int(xg.ones(2 * MiB, "uint8").sum()) == 2 * MiB
    assert other.stats().reserved == 0


@pytest.mark.only("cuda")
def test_a_full_card_raises_and_recovers(device):
    with xg.Pool() as pool:
        # Nearly all of the card: the driver itself refuses, and other tests lose nothing.
        with pytest.raises(xg.OutOfMemoryError, match="is in use"):
            xg.empty(device.limits.memory_bytes - 300 * MiB, "uint8")
        assert int(xg.ones(MiB, "uint8").sum()) == MiB
        assert pool.stats().reserved < 2 * MiB


def test_a_write_that_sets_off_a_failed_launch_does_not_happen(device):
    with xg.Pool(limit=2 * MiB):
        x, ballast = xg.ones(MiB, "uint8"), xg.ones(MiB, "uint8")
        y = x + 1
        with pytest.raises(xg.OutOfMemoryError) as error:
            x.fill(9)
        assert "add" in error.value.__notes__[0]
        del ballast
        assert_same(x, np.ones(MiB, "uint8"))
        assert_same(y, np.full(MiB, 2, "uint8"))


def test_a_running_total_releases_its_inputs(device):
    size = 1 << 16
    with xg.Pool() as pool:
        total = xg.zeros(size, "float32")
        for k in range(100):
            total = total + xg.asarray(np.full(size, k, "float32"))
        assert float(total[-1]) == 4950
        assert pool.stats().peak_in_use <= 6 * total.nbytes


def test_elements_do_not_keep_their_arrays_alive(device):
    x = xg.ones(MiB, "uint8")
    with xg.Pool() as pool:
        firsts = [(x * k)[0] for k in range(30)]
        assert pool.stats().peak_in_use < 3 * MiB
    assert list(map(int, firsts)) == list(range(30))


def test_a_limit_must_be_a_count_of_bytes(device):
    with pytest.raises(ValueError, match="-1"):
        xg.Pool(limit=-1)
    with pytest.raises(TypeError):
        xg.Pool(limit=1.5)


def test_deferral_needs_little_more_memory_than_eager_code(device):
    host = np.ones(MiB // 4)
    with xg.Pool(limit=25 * MiB):
        results = [xg.asarray(host).astype("float32") for _ in range(20)]
    assert [float(result[0]) for result in results] == [1] * 20


def test_a_full_pool_tries_each_hoarder_once(device, monkeypatch):
    # The host would read the elements itself.
    monkeypatch.setattr(device._runtime, "reads_directly", False)
    with xg.Pool(limit=MiB) as pool:
        x = xg.ones(MiB // 8, "complex64")
        elements = [x[k] for k in range(30)]
        del x
        with pytest.raises(xg.OutOfMemoryError):
            xg.empty(10)
        assert list(map(complex, elements)) == [1] * 30
        del elements
    assert pool.stats().in_use == 0


def test_a_traceback_s_temporaries_are_never_launched(device):
    x = xg.ones(MiB, "float32")
    with pytest.raises(ValueError, match="broadcast") as bad_shape:
        x += x[:, None]
    with pytest.raises(xg.OutOfMemoryError) as too_large:
        (x[:, None] * x).get()
    with xg.Pool(limit=MiB // 2), pytest.raises(xg.OutOfMemoryError) as too_many:
        x[x > 0]
    x *= 2
    xg.synchronize()
    assert float(x[0]) == 2
    del bad_shape, too_large, too_many


def test_an_update_leaves_a_pending_array_in_its_pool(device):
    y = xg.ones(MiB, "uint8") + 1
    with xg.Pool(limit=0):
        y += 1
    assert (y.pool, int(y[0])) == (xg.Pool.current(), 3)


def test_a_growing_pool_trims_the_others_when_they_hold_much(device, monkeypatch):
    monkeypatch.setattr("xarrgpu._runtime.pool._OTHERS_SHARE", 3 * MiB / device.limits.memory_bytes)
    totals = []
    for _ in range(12):
        with xg.Pool():
            totals.append(xg.ones(MiB, "uint8").sum())
    assert sum(total.pool.stats().reserved for total in totals) < 5 * MiB


@pytest.mark.only("cpu")
def test_closing_a_device_lets_go_of_memory_in_use(device):
    with xg.Stream():
        x = xg.ones(MiB, "uint8")
    memory = weakref.ref(materialize(x).memory)
    device.close()
    del x
    assert memory() is None


@pytest.mark.only("cpu")
def test_uploads_wait_instead_of_piling_up_copies(device):
    host, stream = np.ones(MiB, "uint8"), xg.Stream()
    x = xg.empty(MiB, "uint8")
    stream._queue.submit(lambda: time.sleep(0.5))
    tracemalloc.start()
    for _ in range(200):
        x.set(host, stream=stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 70 * MiB


@pytest.mark.only("cpu")
def test_arrays_whose_sizes_drift_share_a_block(fresh_device):
    pool, sizes = xg.Pool.current(), [size * MiB for size in (5, 6, 9, 8, 7, 5)]
    for _ in range(2):
        for size in sizes:
            assert int(xg.full(size, 3, "uint8")[-1]) == 3
        assert (pool.stats().reserved, pool.stats().driver_allocations) == (9 * MiB, 3)
