"""Library calls run on our stream, allocate from our pool, and share no memory."""

import contextlib
import threading
import warnings

import numpy as np
import pytest
from holding import held
from support import assert_close, assert_same, is_pending, random

import xarrgpu as xg
from xarrgpu._engine.libraries import _Lender

with_libraries = pytest.mark.only("cpu", "cuda")
MATRIX = random((200, 200)) + 50 * np.eye(200, dtype="float32")
CALLS = {
    "matmul": lambda xp, a: xp.matmul(a, a.T),
    # A length with a large prime factor needs a work area.
    "fft": lambda xp, a: xp.fft.fft(a[:4], 10007),
    "irfft": lambda xp, a: xp.fft.irfft(a),
    "inv": lambda xp, a: xp.linalg.inv(a),
    "eigvalsh": lambda xp, a: xp.linalg.eigvalsh(a),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@contextlib.contextmanager
def delayed(stream):
    """Hold a stream up for a moment, since a decomposition may rightly wait for it."""
    with contextlib.ExitStack() as hold:
        hold.enter_context(held(stream))
        timer = threading.Timer(0.1, hold.close)
        timer.start()
        try:
            yield
        finally:
            timer.join()


@with_libraries
@each_call
def test_a_call_is_ordered_between_writes_on_other_streams(device, call):
    a, source = xg.asarray(np.eye(200, dtype="float32")), xg.asarray(MATRIX)
    before, reader, after = xg.Stream(), xg.Stream(), xg.Stream()
    # The first round compiles and allocates, either of which may wait for the device.
    for _ in range(2):
        with delayed(before):
            with before:
                a[...] = source
            with reader:
                result = call(xg, a)
            with after:
                a[...] = 0
        assert result.stream is reader
        assert_close(result, call(np, MATRIX), ulps=1000)


@with_libraries
@each_call
def test_memory_comes_from_the_current_pool_and_returns(device, call):
    a = xg.asarray(MATRIX)
    if device.backend == "cuda":
        import cupy

        cupy.get_default_memory_pool().free_all_blocks()
        cupy_bytes = cupy.get_default_memory_pool().total_bytes()
    with xg.Stream(), xg.Pool(limit=256 << 20) as pool:
        result = call(xg, a)
    assert result.pool is pool
    assert pool.stats().in_use < result.nbytes * 1.01 + 512
    if device.backend == "cuda":
        assert cupy.get_default_memory_pool().total_bytes() == cupy_bytes
    assert is_pending(a + 1)
    assert is_pending(result + 1)
    assert_same(a, MATRIX)
    del result
    assert pool.stats().in_use == 0


@with_libraries
@each_call
def test_a_full_pool_refuses(device, call):
    a = xg.asarray(MATRIX)
    with pytest.raises(xg.OutOfMemoryError), xg.Pool(limit=1000):
        call(xg, a)
    assert_close(call(xg, a), call(np, MATRIX), ulps=1000)


@pytest.mark.only("cpu")
def test_a_loan_waits_for_the_last_owner_of_its_block(device):
    with xg.Pool(limit=1024) as pool, xg.Stream() as stream:
        other, lender = xg.Stream(), _Lender(device._runtime)
        with held(other):
            with other:
                xg.zeros(1024, "uint8")
            lender.borrow(1024)
            assert not stream.is_done()
        # An ended loan makes room for the next.
        lender.borrow(1024)
        assert pool.stats().driver_allocations == 1


@pytest.mark.main_devices
@pytest.mark.parametrize("name", ["linalg.eigh", "linalg.svd", "fft.rfft", "fft.rfft2"])
def test_only_a_device_without_libraries_warns_and_only_once(device, name):
    module, function = name.split(".")
    a = xg.asarray(MATRIX[:4, :4])
    with warnings.catch_warnings(record=True, action="always") as seen:
        for _ in range(2):
            getattr(getattr(xg, module), function)(a)
    is_on_host = device.backend == "opencl" and module == "linalg"
    expected = [(xg.HostFallbackWarning, name)] if is_on_host else []
    assert [(each.category, str(each.message).split()[0]) for each in seen] == expected


@pytest.mark.only("cuda")
@pytest.mark.parametrize("length", [134, 1234, 30_011])
def test_a_new_plan_is_ready_though_the_default_stream_is_busy(device, length):
    host = random(length, "float64")
    x = xg.asarray(host)
    xg.fft.rfft(x[:67]).get()
    with held(xg.Stream.current()), xg.Stream():
        assert_close(xg.fft.rfft(x), np.fft.rfft(host))
