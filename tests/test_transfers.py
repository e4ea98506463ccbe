"""Large transfers, which go through a ring of buffers unless their memory is pinned."""

import asyncio
import functools
import itertools
import threading
import time
import tracemalloc

import numpy as np
import pytest
import variants
from conftest import chosen_backends
from elsewhere import other_device
from holding import held
from support import assert_same, random

import xarrgpu as xg
from xarrgpu._runtime import crossings, host_copy, staging, transfer

MiB = 1 << 20
SIDE = 1100

pytestmark = pytest.mark.main_devices


@pytest.fixture(autouse=True)
def _like_a_gpu(device, monkeypatch):
    """Without a GPU all memory counts as pinned, so nothing contiguous would use the ring."""
    monkeypatch.setattr(transfer, "_STAGED_BYTES", MiB)
    if not device.is_gpu:
        driver, made = device._driver, []

        def pinned_buffer(nbytes):
            made.append(np.empty(nbytes, np.uint8))
            return made[-1]

        monkeypatch.setattr(driver, "pinned_buffer", pinned_buffer)
        monkeypatch.setattr(
            driver, "is_pinned", lambda host: any(np.may_share_memory(host, each) for each in made)
        )


def before_each_piece(monkeypatch, action):
    for module, name in ((host_copy, "copy"), (staging, "_convert")):
        move = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, move=move: (action(), move(*args)))


@pytest.fixture
def ring_pieces(monkeypatch):
    """Count the pieces that go through a ring."""
    pieces = []
    before_each_piece(monkeypatch, lambda: pieces.append(None))
    return pieces


def square(dtype="float32", seed=0):
    return random((SIDE, SIDE), dtype, seed)


HOSTS = {
    "contiguous": square,
    "one byte over": lambda: random(8 * MiB + 1, "uint8"),
    "fortran": lambda: square().T,
    "reversed": lambda: square()[::-1, ::-1],
    "gaps": lambda: random((SIDE, 2 * SIDE))[:, ::2],
    "big-endian": lambda: square().astype(">f4"),
    "long rows": lambda: random((2, 3 * MiB + 2), "int16")[:, :-1],
    "broadcast": lambda: np.broadcast_to(random(SIDE), (SIDE, SIDE)),
}


@pytest.mark.parametrize("make", HOSTS.values(), ids=HOSTS)
def test_a_large_array_of_any_layout_goes_up_and_down(device, make, ring_pieces):
    host = make()
    expected = host.copy()
    x = xg.asarray(host)
    assert len(ring_pieces) > 1
    if host.flags.writeable:
        host[...] = 0
        assert x.get(out=host) is host
        np.testing.assert_array_equal(host, expected)
    assert_same(x, expected)


def test_a_cast_on_the_way_up_is_numpys(device):
    host = square("float64") * 100
    for dtype in ("float32", "int16", "bool"):
        assert_same(xg.asarray(np.tile(host, 2), dtype), np.tile(host, 2).astype(dtype))
    with pytest.warns(np.exceptions.ComplexWarning):
        x = xg.asarray(host * (1 + 1j), "float32")
    assert_same(x, host.astype("float32"))


def test_no_copy_of_a_whole_array_is_made_on_the_host(device, monkeypatch):
    monkeypatch.setattr(staging.crew(), "size", 2)
    host = np.arange(32 * MiB, dtype=">i4")[::-1]
    x = xg.empty(host.shape, "int32")
    xg.evaluate(x)
    tracemalloc.start()
    try:
        x.set(host)
        x.get(out=host[::-1])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * staging.SLOT_BYTES
    assert host[0] == 0


def test_pinned_memory_goes_directly(device, ring_pieces):
    source, target = xg.empty_pinned((2, SIDE, SIDE), "float32")
    assert type(source) is np.ndarray
    source[...] = square()
    x = xg.asarray(source)
    source[...] = 0
    x.get(out=target)
    assert_same(target, square())
    assert not ring_pieces


def test_empty_pinned_takes_numpys_arguments(device):
    assert xg.empty_pinned((3, 4), order="F").flags.f_contiguous
    assert xg.empty_pinned(0, "int8").shape == (0,)
    assert xg.empty_pinned(()).dtype == np.float64
    with pytest.raises(ValueError, match="negative"):
        xg.empty_pinned(-1)
    with pytest.raises(TypeError):
        xg.empty_pinned(3, object)
    with pytest.raises(xg.OutOfMemoryError, match="page-lock"):
        xg.empty_pinned((1 << 40, 1 << 40))


def test_pinned_memory_outlives_its_device(fresh_device):
    host = xg.empty_pinned(MiB, "uint8")
    host[:] = 7
    fresh_device.close()
    assert_same(xg.asarray(host), np.full(MiB, 7, "uint8"))


def test_copies_of_pinned_memory_need_not_block(device):
    source, target = xg.empty_pinned((2, SIDE, SIDE), "float32")
    source[...], target[...] = square(), 0
    stream, x = xg.Stream(), xg.empty(source.shape, "float32")
    with held(stream), stream:
        x.set(source, blocking=False)
        x.get(target, blocking=False)
        assert not stream.is_done()
        assert not target.any()
    stream.synchronize()
    assert_same(target, square())


@pytest.mark.parametrize("size", [3, SIDE * SIDE])
def test_a_download_to_plain_memory_need_not_block_and_has_the_values_of_its_call(device, size):
    stream, follower, x = xg.Stream(), xg.Stream(), xg.empty(size, "float32")
    x.fill(0)
    x.get(blocking=False)
    xg.synchronize()
    with held(stream), stream:
        x.fill(1)
        host = x.get(blocking=False)
        event = stream.record()
        follower.wait(event)
        x.fill(2)
        assert not stream.is_done()
        assert not event.is_done()
    follower.synchronize()
    assert_same(host, np.ones(size, "float32"))
    assert_same(x, np.full(size, 2, "float32"))


def test_an_upload_from_plain_memory_need_not_block(device):
    stream, x = xg.Stream(), xg.asarray(square())
    x.fill(0)
    with held(stream), stream:
        x.fill(1)
        x.set(square(seed=1), blocking=False)
        assert not stream.is_done()
    assert_same(x[5], square(seed=1)[5])
    stream.synchronize()
    assert not device._runtime.crossings


def test_transfers_on_one_host_array_keep_their_order(device):
    slow, x = xg.Stream(), xg.asarray(square())
    for host in (np.zeros_like(square()), xg.empty_pinned(x.shape, "float32")):
        with held(slow):
            x.get(host, blocking=False, stream=slow)
        assert_same(xg.asarray(host), square())


def test_a_stream_that_is_held_up_does_not_hold_the_ring(device):
    slow, first, second = xg.Stream(), xg.empty((SIDE, SIDE), "float32"), square(seed=1)
    first.fill(0)
    xg.asarray(second).get()
    xg.synchronize()
    waiting = threading.Thread(target=first.set, args=(square(),), kwargs={"stream": slow})
    with held(slow):
        first.fill(1, stream=slow)
        waiting.start()
        assert_same(xg.asarray(second), second)
        assert waiting.is_alive()
    waiting.join()
    assert_same(first, square())


def test_a_transfer_is_one_step_to_other_threads(device, monkeypatch):
    x, begun = xg.asarray(square()), threading.Event()
    x.fill(0)

    def slowly():
        begun.set()
        threading.Event().wait(0.05)

    def fill_meanwhile(value):
        begun.clear()
        thread = threading.Thread(target=lambda: begun.wait() and x.fill(value))
        thread.start()
        return thread

    before_each_piece(monkeypatch, slowly)
    thread = fill_meanwhile(1)
    x.set(square())
    thread.join()
    thread = fill_meanwhile(2)
    assert_same(x, np.ones(x.shape, "float32"))
    thread.join()


def test_a_failed_piece_reaches_the_caller_and_the_ring_goes_on(device, monkeypatch):
    x, stream = xg.asarray(square()), xg.Stream()

    def fail():
        raise OSError("the disk is gone")

    with monkeypatch.context() as patch:
        before_each_piece(patch, fail)
        for move in (x.get, functools.partial(xg.asarray, square())):
            with pytest.raises(OSError, match="disk"):
                move()
        x.get(blocking=False, stream=stream)
        with pytest.raises(OSError, match="disk"):
            stream.synchronize()
        spoilt = xg.asarray(square(), blocking=False)
        with pytest.raises(OSError, match="disk"):
            xg.evaluate(spoilt + 1)
        with pytest.raises(OSError, match="disk"):
            xg.synchronize()
    xg.synchronize()
    assert_same(x, square())
    assert not device._runtime.crossings


def twin_of(device):
    """Return the same hardware as another device, as a second card would be."""
    driver = device._driver
    identity = {"cuda": ("index",), "opencl": ("device",), "cpu": ()}[device.backend]
    return xg.Device._create(
        type(driver)(*(getattr(driver, n) for n in identity)), f"{device}-twin"
    )


def test_copies_between_any_two_devices(device, request):
    twin = twin_of(device)
    others = [other_device(), twin, *map(variants.device, chosen_backends(request.config))]
    for host in (square(), square().T, square()[:3, :5], np.zeros((0, 3), "float32")):
        x = xg.asarray(host)
        for other in filter(lambda each: each is not device, others):
            with xg.profile() as profile:
                there = x.to_device(other)
            assert [r.kind for r in profile.records] == ["copy"][: host.size]
            assert (there.device, there.strides) == (other, x.strides)
            assert_same(there.to_device(device), host)
    twin.close()


def test_a_copy_between_devices_follows_the_writes_before_it_and_no_later_one(device):
    slow, x = xg.Stream(), xg.asarray(square())
    x.fill(0)
    with held(slow):
        x.fill(1, stream=slow)
    there = x.to_device(other_device())
    x.fill(2)
    assert_same(there, np.ones(x.shape, "float32"))


@pytest.mark.only("cpu")
@pytest.mark.parametrize(("shift", "extra"), [(0, 0), (1, 0), (0, 63), (37, 100), (63, 1)])
def test_the_streaming_copy_at_any_alignment(device, monkeypatch, shift, extra):
    monkeypatch.setattr(host_copy, "_COMPILED_AFTER", 0)
    source = random(4 * MiB + extra + 3, "uint8")[3:]
    target = np.zeros(source.size + 256, "uint8")
    start = 64 + shift - target.ctypes.data % 64
    host_copy.copy(target.ctypes.data + start, source.ctypes.data, source.size)
    assert_same(target, np.pad(source, (start, 256 - start)))


def test_an_interrupted_download_writes_nothing_afterwards(device):
    slow, x, out = xg.Stream(), xg.asarray(square()), xg.empty_pinned((SIDE, SIDE), "float32")
    x.fill(0)
    with held(slow):
        x.fill(7, stream=slow)
        before = device._runtime.launches
        task = xg.spawn(x.get, out)
        while device._runtime.launches == before:
            time.sleep(0.001)
        task.cancel()
    with pytest.raises(asyncio.CancelledError):
        task.result()
    out[...] = 1
    xg.synchronize()
    assert (out == 1).all()


def test_asking_after_an_unfinished_upload_does_not_wait_for_it(device):
    stream, x = xg.Stream(), xg.asarray(square())
    xg.evaluate(2 * x + 1)
    # Loading a kernel waits for the device, so this one must be there before the stream is held.
    x.fill(0)
    xg.evaluate(x)

    async def main():
        with stream:
            with held(stream):
                x.fill(1)
                x.set(square(), blocking=False)
                y = 2 * x + 1
                waiter = asyncio.ensure_future(stream)
                await asyncio.sleep(0.01)
                assert not stream.is_done()
            await waiter
        assert_same(y, 2 * square() + 1)

    asyncio.run(main())


def test_the_transfers_of_a_stream_run_in_turn(device, monkeypatch):
    targets, send = [], staging.Ring.send

    def noting(ring, target, *rest):
        targets.append(target.address)
        time.sleep(0.002)
        send(ring, target, *rest)

    monkeypatch.setattr(staging.Ring, "send", noting)
    host = random(4 * MiB)
    arrays = [xg.asarray(host, blocking=False) for _ in range(4)]
    xg.synchronize()
    assert len(list(itertools.groupby(targets))) == len(arrays) < len(targets)


def test_transfers_that_need_not_block_cannot_pile_up(device, monkeypatch):
    monkeypatch.setattr(crossings, "_BACKLOG_BYTES", 0)
    host, unfinished = square(), []
    before_each_piece(monkeypatch, lambda: time.sleep(0.001))
    for _ in range(30):
        xg.asarray(host, blocking=False)
        unfinished.append(len(device._runtime.crossings))
    xg.synchronize()
    assert 1 < max(unfinished) <= crossings._BACKLOG


def test_many_threads_can_be_the_first_to_use_a_buffer(device):
    host = np.ones(2 * MiB, "float32")[::2]
    for _ in range(10):
        with xg.Pool():
            arrays = [xg.asarray(host) for _ in range(10)]
    assert_same(arrays[-1], host)
