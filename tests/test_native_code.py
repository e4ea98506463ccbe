"""Code that was written for CuPy or PyOpenCL, on our arrays, streams and devices."""

import numpy as np
import pytest
from support import assert_same, random

import xarrgpu as xg

HOST = random(1000, "int32") % 100


@pytest.mark.only("opencl")
def test_pyopencl_s_kernel_generators_take_native_arrays(device):
    from pyopencl.elementwise import ElementwiseKernel
    from pyopencl.scan import InclusiveScanKernel

    x, out = xg.asarray(HOST) + 1, xg.empty(1000, "int32")
    context = x.native().context
    double = ElementwiseKernel(context, "int *x, int *out", "out[i] = 2 * x[i]")
    double(x.native(), out.native())
    assert_same(out, 2 * (HOST + 1))
    InclusiveScanKernel(context, np.int32, "a + b", neutral="0")(x.native(), out.native())
    assert_same(out + 0, np.cumsum(HOST + 1, dtype="int32"))
    double(x[500:].native(), x[:500].native())
    assert_same(x[:500], 2 * (HOST[500:] + 1))


@pytest.mark.only("opencl")
def test_a_pyopencl_context_is_a_device(device):
    import pyopencl as cl
    import pyopencl.array

    context = cl.Context([device._driver.device])
    queue, adopted = cl.CommandQueue(context), xg.Device.adopt(context)
    assert adopted is xg.Device.adopt(queue) is xg.Stream.adopt(queue).device is not device
    assert xg.Device.adopt(xg.Stream.current().native().context) is device
    with xg.Stream.adopt(queue) as stream:
        x = xg.asarray(HOST)
        assert stream.native() == x.native().queue == queue
        theirs = pyopencl.array.to_device(queue, HOST)
        theirs[:] = x.native()
    assert xg.asarray(theirs).device is adopted
    assert_same(xg.from_dlpack(x), theirs.get())


@pytest.mark.only("cpu")
def test_what_is_no_stream_or_context_is_refused(device):
    assert xg.Device.adopt(device) is xg.Device.adopt(xg.Stream.current()) is device
    assert xg.Stream.adopt(xg.Stream.current()) is xg.Stream.current()
    with pytest.raises(TypeError, match="is a thread"):
        xg.Stream.current().native()
    with pytest.raises(TypeError, match="__cuda_stream__, not int"):
        xg.Stream.adopt(7)
    with pytest.raises(TypeError, match="not str"):
        xg.Device.adopt("cuda")


@pytest.mark.only("cuda")
def test_cupy_s_kernel_generators_take_native_arrays(device):
    import cupy

    x, out = xg.asarray(HOST) + 1, xg.empty(1000, "int32")
    cupy.ElementwiseKernel("T x", "T y", "y = 2 * x", "twice")(x.native(), out.native())
    assert_same(out, 2 * (HOST + 1))
    total = cupy.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0", "total")
    assert total(x[::-2].native()) == (HOST[::-2] + 1).sum()
    cupy.cumsum(x.native(), dtype="int32", out=out.native())
    assert_same(out + 0, np.cumsum(HOST + 1, dtype="int32"))


@pytest.mark.only("cuda")
def test_cupyx_scipy_takes_native_arrays(device):
    import cupyx.scipy.fft
    import cupyx.scipy.ndimage
    import cupyx.scipy.sparse
    import cupyx.scipy.special
    import scipy.fft
    import scipy.ndimage
    import scipy.special

    host = np.random.default_rng(0).random((32, 48))
    x = xg.asarray(host) * 1
    for ours, expected in (
        (
            cupyx.scipy.ndimage.gaussian_filter(x.native(), 2),
            scipy.ndimage.gaussian_filter(host, 2),
        ),
        (cupyx.scipy.special.erf(x.native()), scipy.special.erf(host)),
        (cupyx.scipy.fft.dct(x.native()), scipy.fft.dct(host)),
        (cupyx.scipy.sparse.csr_matrix(x.native()) @ x[0].native(), host @ host[0]),
    ):
        np.testing.assert_allclose(xg.asarray(ours, copy=False).get(), expected, 1e-9, 1e-12)


@pytest.mark.only("cuda")
def test_cupy_s_devices_and_streams_are_adopted_and_it_takes_ours(device):
    import cupy

    theirs, ours = cupy.cuda.Stream(), xg.Stream()
    assert xg.Device.adopt(cupy.cuda.Device(0)) is xg.Device.adopt(theirs) is device
    assert xg.Device.adopt(cupy.cuda.driver.ctxGetCurrent()) is device
    assert xg.Stream.adopt(theirs).native() is theirs
    assert xg.Stream.adopt(cupy.cuda.Stream.from_external(ours)) is ours
    with ours, ours.native():
        assert_same(cupy.negative((xg.asarray(HOST) + 1).native()).get(), -HOST - 1)
