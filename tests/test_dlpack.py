import gc
import weakref

import numpy as np
import pytest
from support import DTYPES, assert_same, random
from versions import numpy_is_at_least

import xarrgpu as xg
from xarrgpu._array import capsules

pytestmark = pytest.mark.main_devices

HOST = random((4, 6))


class Producer:
    """Hides an array's class, so that only the protocol can reach it."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def flags_of(array, **options):
    capsule = array.__dlpack__(max_version=(1, 0), **options)
    return capsules.contents(capsule).flags


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_describes_the_memory_and_keeps_it_alive(device, version):
    x = xg.asarray(HOST)[1:, ::2].T
    region = x._value[1][0]
    capsule = x.__dlpack__(max_version=version)
    found = capsules.contents(capsule)
    found = found.description if version else found
    assert (found.device_type, found.device_id) == x.__dlpack_device__()
    assert found.device_type == {"cpu": 1, "cuda": 2, "opencl": 4}[device.backend]
    assert (found.shape[: found.ndim], found.strides[: found.ndim]) == ([3, 3], [2, 6])
    if device.backend == "opencl":
        assert (found.data, found.byte_offset) == (region.memory.int_ptr, 24)
    else:
        assert found.data + found.byte_offset == region.address
    allocation = weakref.ref(region.allocation)
    del x, region, found
    device.synchronize()
    gc.collect()
    assert allocation() is not None
    del capsule
    gc.collect()
    assert allocation() is None


@pytest.mark.only("opencl")
def test_an_opencl_consumer_reads_pending_values(device):
    import pyopencl as cl

    context = xg.Stream.current()._queue.handle.context
    queue = cl.CommandQueue(context)
    for stream in (None, queue):
        capsule = (xg.asarray(HOST) + HOST)[1:].__dlpack__(stream=stream)
        found, read = capsules.contents(capsule), np.empty_like(HOST[1:])
        buffer = cl.Buffer.from_int_ptr(found.data)
        cl.enqueue_copy(queue, read, buffer, src_offset=found.byte_offset)
        assert_same(read, 2 * HOST[1:])


@pytest.mark.only("cuda")
def test_cupy_as_consumer_and_producer(device):
    import cupy

    x = xg.asarray(HOST) + HOST
    with cupy.cuda.Stream(non_blocking=True):
        assert_same(cupy.from_dlpack(x).get(), 2 * HOST)
    theirs = cupy.asarray(HOST)
    for producer in (theirs, Producer(theirs)):
        ours = xg.from_dlpack(producer)
        ours[...] = xg.from_dlpack(Producer(theirs[::-1]))
        assert_same(theirs.get(), HOST[::-1] if producer is theirs else HOST)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.skipif(not numpy_is_at_least("2.2.0"), reason="NumPy imports as read-only")
def test_numpy_shares_memory_both_ways(device, dtype):
    host = random((2, 3), dtype)
    x = xg.from_dlpack(host.T)
    earlier = x.copy()
    x[0] = 1
    assert (host[:, 0] == 1).all()
    assert np.shares_memory(np.from_dlpack(x), host)
    assert_same(np.from_dlpack(earlier), random((2, 3), dtype).T)


def test_export_to_the_host(device):
    x = xg.asarray(HOST)
    assert_same(np.from_dlpack(x.T, device="cpu"), HOST.T)
    if device.backend != "cpu":
        assert flags_of(x, dl_device=(1, 0)) == capsules.IS_COPIED
        with pytest.raises(BufferError, match="needs a copy"):
            x.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="DLPack device"):
        x.__dlpack__(dl_device=(7, 0))
    with pytest.raises(ValueError, match="no stream"):
        x.__dlpack__(dl_device=(1, 0), stream=1)


def test_what_cannot_be_handed_over_is_copied_or_refused(device):
    x = xg.asarray(HOST)
    repeated = xg.broadcast_to(x, (2, 4, 6))
    assert flags_of(x) == flags_of(x[:0]) == flags_of(x[0, 0, ...]) == 0
    assert flags_of(x, copy=True) == flags_of(x[::-1]) == capsules.IS_COPIED
    assert flags_of(repeated) == flags_of(x[0, 0]) == capsules.READ_ONLY
    for array, reason in ((x[::-1], "negative strides"), (repeated, "read-only")):
        array.__dlpack__()
        with pytest.raises(BufferError, match=reason):
            array.__dlpack__(copy=False)


def test_from_dlpack_shares_copies_and_moves(device):
    x = xg.asarray(HOST)
    shared, copied = xg.from_dlpack(x, copy=False), xg.from_dlpack(x, copy=True)
    shared.set(-HOST)
    assert_same(x, -HOST)
    assert_same(copied, HOST)
    assert xg.from_dlpack(HOST).backend == "cpu"
    assert xg.from_dlpack(HOST, device=device).device is device
    assert_same(xg.from_dlpack(Producer(x), device="cpu"), -HOST)
    if device.backend != "cpu":
        with pytest.raises(ValueError, match="needs a copy"):
            xg.from_dlpack(HOST, device=device, copy=False)
    with pytest.raises(AttributeError):
        xg.from_dlpack([1, 2])
