"""Our kernel for the QR factorisation of small matrices, which has NumPy's signs."""

import numpy as np
import pytest
from support import check, has, random

import xarrgpu as xg

each_kernel = pytest.mark.only("cuda", "opencl", "opencl-gpu-shaped", "opencl-weak")


def assert_as_in_numpy(host, mode="reduced"):
    check(lambda xp, a: xp.linalg.qr(a, mode), host, ulps=200)


@each_kernel
def test_tall_and_wide_stacks(device):
    """Columns that need no reflection keep their signs."""
    host = random((37, 4, 3))
    host[0], host[1], host[2] = np.eye(4, 3), 0, np.triu(host[2])
    assert_as_in_numpy(host)
    assert_as_in_numpy(host, "complete")
    assert_as_in_numpy(host.mT)


@pytest.mark.only("cuda", "opencl-gpu-shaped")
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_squares_may_be_out_of_range(device, scale):
    assert_as_in_numpy(random((2, 5, 5), "complex128") * scale)


@pytest.mark.only("opencl")
def test_a_matrix_beyond_local_memory_goes_through_the_host(device):
    with pytest.warns(xg.HostFallbackWarning, match="linalg.qr"):
        assert_as_in_numpy(random((100, 100)))


@pytest.mark.costly
@each_kernel
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int32"])
@pytest.mark.parametrize("shape", [(1, 1), (300, 30, 17), (2, 3, 5, 300)], ids=str)
def test_every_mode(device, shape, dtype, mode):
    if has(device, np.result_type(dtype, "float32")):
        assert_as_in_numpy(random(shape, dtype), mode)
