"""Our kernel for the eigenvalues and singular values of small matrices."""

import numpy as np
import pytest
from support import assert_close, assert_same, check, random
from test_linalg import adjoint, assert_orthonormal

import xarrgpu as xg
from xarrgpu._functions.jacobi import rotated

pytestmark = pytest.mark.only("cuda", "opencl-gpu-shaped")


def results(host, triangle):
    flags, *found = map(xg.asnumpy, rotated(xg.asarray(host), host.dtype, triangle, True))
    assert flags.all()
    return found


@pytest.mark.parametrize(
    "order", [5, *[pytest.param(n, marks=pytest.mark.costly) for n in (1, 32)]]
)
def test_hermitian_factors(device, order):
    a = random((6, order, order), "complex128")
    a = a + adjoint(a)
    a[0], a[1], a[2] = np.eye(order), 0, 1
    for triangle, part in ("L", np.tril(a)), ("U", np.triu(a)):
        values, vectors = results(part + 1j * np.eye(order), triangle)
        assert_close(values, np.linalg.eigvalsh(a))
        assert_close(vectors * values[..., None, :] @ adjoint(vectors), a, ulps=200)
        assert_orthonormal(vectors)


@pytest.mark.parametrize(
    "shape", [(4, 7), pytest.param((60, 20), marks=pytest.mark.costly)], ids=str
)
def test_singular_factors(device, shape):
    a = random((3, *shape), "complex128")
    a[0, :, 0] *= 1e-9
    u, values, vh = results(a, None)
    assert_close(values, np.linalg.svdvals(a))
    assert_close(u * values[..., None, :] @ vh, a, ulps=200)
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))
    a[1] = 1
    assert_same(rotated(xg.asarray(a), a.dtype, None, True)[0], np.array([True, False, True]))


def test_ranks(device):
    left, right = random((300, 4, 2), "int8") // 32, random((300, 2, 4), "int8", 1) // 32
    check(lambda xp, a: xp.linalg.matrix_rank(a), (left @ right).astype("float64"))


@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_extreme_values_are_left_to_a_library(device):
    host = np.diag([1, 1e-200, 3, 2])
    np.testing.assert_allclose(xg.linalg.svdvals(xg.asarray(host)).get(), [3, 2, 1, 1e-200])
    host[0, 1] = np.nan
    with pytest.raises(np.linalg.LinAlgError):
        xg.linalg.svdvals(xg.asarray(host))


def test_singular_values_of_a_hermitian_matrix(device):
    a = random((5, 5), "complex128")
    check(lambda xp, a: xp.linalg.svd(a, compute_uv=False, hermitian=True), a + adjoint(a), ulps=64)
