"""Other libraries' device memory: how long we keep it, and how work on its aliases is ordered."""

import contextlib
import gc
import itertools
import threading
import time
import weakref

import numpy as np
import pytest
from holding import held
from producers import BufferProducer, Interface, Producer
from support import assert_same, launches, random

import xarrgpu as xg
from xarrgpu._engine.memory import materialize
from xarrgpu._runtime import aliases, loans
from xarrgpu._runtime.block import Block

HOST = random(1024)

on_gpus = pytest.mark.only("opencl", "cuda")


def theirs(device, host):
    """Return an array that the backend's own library has allocated."""
    if device.backend == "cuda":
        import cupy

        return cupy.asarray(host)
    import pyopencl.array

    return pyopencl.array.to_device(xg.Stream.current().native(), host)


def offered(device, array):
    return Producer(array) if device.backend == "cuda" else BufferProducer(array)


@on_gpus
def test_any_device_array_with_dlpack_is_an_operand_without_a_copy(device):
    array = theirs(device, HOST)
    before = launches(device)
    x = xg.asarray(offered(device, array), copy=False)
    assert (x.device, x.pool, launches(device)) == (device, None, before)
    assert_same(x + offered(device, array), 2 * HOST)
    assert_same(xg.negative(offered(device, array[::-1])), -HOST[::-1])
    x[...] = offered(device, array[::-1])
    device.synchronize()
    assert_same(array.get(), HOST[::-1])


@on_gpus
def test_a_producer_gets_its_memory_back_when_our_work_is_done_and_no_sooner(fresh_device):
    for make_stream in (xg.Stream.current, xg.Stream):
        array, stream = theirs(fresh_device, HOST), make_stream()
        alive, x = weakref.ref(array), xg.from_dlpack(offered(fresh_device, array))
        del array
        result = x + x
        fresh_device.synchronize()
        with held(stream), stream:
            xg.add(x, x, out=result)
            del x
            gc.collect()
            # A CUDA stream is held only for a while.
            assert alive() is not None or stream.is_done()
        assert_same(result, 2 * HOST)
        assert alive() is None
    array = theirs(fresh_device, HOST)
    alive, x = weakref.ref(array), xg.from_dlpack(offered(fresh_device, array))
    fresh_device.synchronize()
    del array, x
    assert alive() is None


@pytest.mark.only("opencl")
def test_a_loop_of_imports_does_not_run_far_ahead_of_the_device(device, monkeypatch):
    monkeypatch.setattr(loans, "_MOST_LOANS", 4)
    producers = [offered(device, theirs(device, HOST)) for _ in range(12)]
    xs, stream = [xg.from_dlpack(each) for each in producers], xg.Stream()
    total = xg.zeros_like(xs[0])
    total += xs[0]
    device.synchronize()
    importer = threading.Thread(target=xg.from_dlpack, args=(producers[0],))
    with held(stream), stream:
        while xs:
            total += xs.pop()
        importer.start()
        importer.join(0.2)
        assert importer.is_alive()
    importer.join()
    np.testing.assert_allclose(total.get(), 13 * HOST, 1e-5)


def two_views(device):
    """Import overlapping views of one array, each under a stream of its own library's."""
    whole = theirs(device, np.zeros(1024, "int32"))
    if device.backend == "cuda":
        import cupy

        views = []
        for part in (whole[:768], whole[256:]):
            with cupy.cuda.Stream(non_blocking=True):
                views.append(xg.from_dlpack(Producer(part)))
        return views
    import pyopencl as cl
    import pyopencl.array

    buffers = [whole.data.get_sub_region(start, 3072) for start in (0, 1024)]
    queues = [cl.CommandQueue(whole.context) for _ in buffers]
    return [
        xg.asarray(pyopencl.array.Array(queue, 768, "int32", data=buffer))
        for queue, buffer in zip(queues, buffers, strict=True)
    ]


@on_gpus
def test_work_on_two_imports_of_the_same_memory_is_ordered(device):
    first, second = two_views(device)
    assert materialize(first).block is not materialize(second).block
    writer, reader = xg.Stream(), xg.Stream()
    # The first turn compiles.
    for value in (1, 2):
        with held(writer):
            first.fill(value, stream=writer)
            with reader:
                seen = second + 0
            time.sleep(0.05)
        assert set(seen[:512].get()) == {value}


def test_spans_join_every_pair_of_blocks_that_overlap():
    class Partner:
        pass

    rng, spans, blocks = np.random.default_rng(0), aliases.Spans(), []
    for _ in range(2000):
        block = Block(None, int(rng.integers(3000)), int(rng.integers(1, 40)), None, None)
        spans.enter(block)
        aliases.add_partner(block, Partner())
        blocks.append(block)
        if len(blocks) > 40:
            del blocks[rng.integers(len(blocks))]
    pairs = [
        (a, b)
        for a, b in itertools.permutations(blocks, 2)
        if a.address < b.address + b.size and b.address < a.address + a.size
    ]
    assert pairs
    assert all(b.partner in aliases.partners_of(a) for a, b in pairs)
    assert any(list(aliases.partners_of(each)) == [each.partner] for each in blocks)
    assert len(spans._spans) < 200


@pytest.mark.only("opencl")
def test_later_exchanges_keep_the_order_with_the_owner_s_queue(device):
    import pyopencl as cl
    import pyopencl.array

    owner = xg.Stream()
    array = pyopencl.array.to_device(owner.native(), HOST)
    x = xg.asarray(array)
    for _ in range(6):
        with xg.Stream():
            x.native()
    (x + x).get()
    with held(owner):
        written = cl.enqueue_copy(array.queue, array.data, -HOST, is_blocking=False)
        result = x + x
        assert not result.stream.is_done()
    assert_same(result, -2 * HOST)
    assert len(materialize(x).block.partners) == 4
    written.wait()


@on_gpus
def test_memory_that_we_pass_on_is_held_for_the_consumer_s_queued_work(device, request):
    # A collection of the whole heap can outlast the hold.
    gc.freeze()
    request.addfinalizer(gc.unfreeze)
    array, consumer = theirs(device, HOST), xg.Stream()
    alive, x = weakref.ref(array), xg.from_dlpack(offered(device, array))
    handle = consumer.native()
    x.__dlpack__(stream=handle.ptr if device.backend == "cuda" else handle)
    with held(consumer):
        del array, x
        gc.collect()
        device._runtime.loans.settle()
        assert alive() is not None
    device.synchronize()
    gc.collect()
    assert alive() is None


@pytest.mark.only("opencl")
def test_a_buffer_that_kernels_may_not_write_is_read_only(device):
    import pyopencl as cl
    import pyopencl.array

    queue, flags = xg.Stream.current().native(), cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    buffer = cl.Buffer(queue.context, flags, hostbuf=HOST)
    array = pyopencl.array.Array(queue, HOST.shape, HOST.dtype, data=buffer)
    for x in (xg.asarray(array), xg.from_dlpack(BufferProducer(array))):
        assert_same(x + x, 2 * HOST)
        with pytest.raises(ValueError, match="read-only"):
            x += 1


@on_gpus
def test_an_import_that_dies_in_a_cycle_is_held_for_our_queued_work(device):
    check_an_import_in_a_cycle(device, lambda array: xg.from_dlpack(offered(device, array)))


@pytest.mark.only("cuda")
def test_so_is_one_through_the_cuda_array_interface(device):
    check_an_import_in_a_cycle(device, lambda array: xg.asarray(Interface(array)))


@contextlib.contextmanager
def only_new_objects_collected():
    """A whole collection can outlast the hold on a CUDA stream."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@only_new_objects_collected()
def check_an_import_in_a_cycle(device, take):
    array, stream = theirs(device, HOST), xg.Stream()
    alive, cycle = weakref.ref(array), [take(array)]
    cycle.append(cycle)
    (cycle[0] + cycle[0]).get()
    with held(stream), stream:
        result = cycle[0] + cycle[0]
        del array, cycle
        gc.collect()
        device._runtime.loans.settle()
        assert alive() is not None
    assert_same(result, 2 * HOST)
    device.synchronize()
    gc.collect()
    assert alive() is None
