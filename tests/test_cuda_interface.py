"""`__cuda_array_interface__`. Reading one needs no GPU."""

import numpy as np
import pytest
from holding import hold_cuda_stream
from producers import Interface
from support import assert_same, launches, random

import xarrgpu as xg
from xarrgpu._array import cuda_interface, lent

HOST = random((4, 6))
GOOD = {"version": 3, "shape": (4, 6), "typestr": "<f4", "data": (4096, False)}


def test_an_interface_is_read():
    found, stream = cuda_interface.read(GOOD)
    assert (found, stream) == ((4096, 0, np.float32, (4, 6), (24, 4), True), None)
    changes = {"strides": [-4, 16], "data": (4096, True), "stream": 77, "mask": None}
    found, stream = cuda_interface.read({**GOOD, **changes})
    assert (found.strides, found.writable, stream) == ((-4, 16), False, 77)
    assert lent.extent(found.shape, found.strides, 4) == (12, 96)
    assert cuda_interface.read({**GOOD, "version": 0, "shape": (0,), "data": (None, 0)})[0].is_empty


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"version": 4}, "version is 4"),
        ({"mask": object()}, "mask"),
        ({"stream": 0}, "stream is 0"),
        ({"typestr": ">f4"}, "no type '>f4'"),
        ({"typestr": "<V2"}, "no type '<V2'"),
        ({"shape": (4, -6)}, "not the shape"),
        ({"shape": (4.0, 6)}, "float"),
        ({"strides": (4,)}, "but the strides"),
        ({"strides": (24, 2)}, "not aligned"),
        ({"data": (4098, False)}, "not aligned"),
        ({"data": (0, False)}, "null"),
    ],
)
def test_a_bad_interface_is_refused(changes, reason):
    with pytest.raises(ValueError, match=reason):
        cuda_interface.read({**GOOD, **changes})


def test_a_missing_entry_is_named():
    with pytest.raises(ValueError, match="no 'shape'"):
        cuda_interface.read({"version": 3, "typestr": "<f4"})


@pytest.mark.main_devices
def test_only_cuda_has_the_protocols(device):
    assert hasattr(xg.ones(1), "__cuda_array_interface__") == (device.backend == "cuda")
    assert hasattr(xg.Stream.current(), "__cuda_stream__") == (device.backend == "cuda")


@pytest.mark.only("cuda")
def test_what_our_interface_says(device):
    x = xg.asarray(HOST) + 0
    interface = x.__cuda_array_interface__
    assert interface == {
        **GOOD,
        "descr": [("", "<f4")],
        "strides": None,
        "data": (x.native().data.ptr, False),
        "stream": 1,
    }
    assert x[:, ::-2].__cuda_array_interface__["strides"] == (24, -8)
    assert x[:0].__cuda_array_interface__["data"] == (0, False)
    assert xg.broadcast_to(x, (2, 4, 6)).__cuda_array_interface__["data"][1] is True


@pytest.mark.only("cuda")
def test_cupy_on_both_sides(device):
    import cupy

    theirs = cupy.asarray(HOST)
    before = launches(device)
    views = [xg.asarray(Interface(each), copy=False) for each in (theirs, theirs[::-1], theirs[:0])]
    assert launches(device) == before
    views[0][...] = views[1]
    assert_same(theirs.get(), HOST[::-1])
    assert views[2].shape == (0, 6)
    # CuPy's own record of such memory starts at the first element.
    views[0][...] = xg.asarray(cupy.asarray(views[1]))
    assert_same(theirs.get(), HOST)
    frozen = xg.asarray(Interface(theirs, data=(theirs.data.ptr, True)))
    with pytest.raises(ValueError, match="read-only"):
        frozen.fill(0)
    with pytest.raises(ValueError, match="not CUDA's memory"):
        xg.asarray(Interface(theirs, data=(HOST.ctypes.data, False)))
    managed = cupy.ndarray(6, "float32", cupy.cuda.malloc_managed(24))
    xg.asarray(Interface(managed)).fill(3)
    assert xg.from_dlpack(managed).tolist() == managed.tolist() == [3] * 6


@pytest.mark.only("cuda")
@pytest.mark.parametrize("per_thread", [False, True])
def test_a_busy_stream_that_an_interface_names_is_waited_for(device, per_thread):
    import cupy

    stream = cupy.cuda.Stream.ptds if per_thread else cupy.cuda.Stream(non_blocking=True)
    theirs, ours = cupy.zeros(1000, "int32"), xg.Stream()
    for value in (1, 2):
        cupy.cuda.Device().synchronize()
        with stream:
            hold_cuda_stream(stream)
            theirs.fill(value)
            producer = Interface(theirs)
        with ours:
            seen = xg.asarray(producer) + 0
            assert set(seen.get()) == {value}
