"""Our kernels for `solve`, `inv`, `det`, `slogdet` and `cholesky`, against NumPy."""

import numpy as np
import pytest
from support import assert_close, assert_same, check, has, launches, random

import xarrgpu as xg

each_kernel = pytest.mark.only("cuda", "opencl", "opencl-gpu-shaped", "opencl-weak")
on_a_gpu = pytest.mark.only("cuda", "opencl-gpu-shaped")
costly = pytest.mark.costly
# A thread each, a team each, and blocks. CPU-shaped kernels have no teams.
ORDERS = 3, 13, 85


def pivoting(shape, dtype, seed=0):
    """Well-conditioned matrices, whose large elements are anywhere but on the diagonal."""
    order, rng = shape[-1], np.random.default_rng(seed)
    rows = rng.permuted(np.broadcast_to(np.arange(order), shape[:-1]), axis=-1)
    return (random(shape, dtype, seed) / (3 * order**0.5) + np.eye(order)[rows]).astype(dtype)


def positive_definite(shape, dtype):
    """Only the lower triangle counts, and of the diagonal only the real part."""
    a = pivoting(shape, dtype)
    unread = np.triu(np.full(shape[-2:], np.nan), 1) + (1j if a.dtype.kind == "c" else 0) * np.eye(
        shape[-1]
    )
    return (a @ a.conj().mT + unread).astype(dtype)


def assert_all_routines(shape, dtype):
    def function(xp, a, b, h):
        la = xp.linalg
        return la.solve(a, b), la.inv(a.mT), la.det(a), *la.slogdet(a), la.cholesky(h)

    hosts = pivoting(shape, dtype), random((*shape[:-1], 2), dtype), positive_definite(shape, dtype)
    for got, expected in zip(
        function(xg, *map(xg.asarray, hosts)), function(np, *hosts), strict=True
    ):
        # A logarithm near zero has the error of the determinant.
        shift = got.shape == shape[:-2] and 10
        assert_close(got + shift, expected + shift, ulps=8 * shape[-1])


@each_kernel
@pytest.mark.parametrize("order", ORDERS)
def test_solve_with_exchanges(device, order):
    a, b = pivoting((5, order, order), "float32"), random((5, order, 2))
    check(lambda xp, a, b: xp.linalg.solve(a, b), a, b, ulps=100)
    a[3, :, 1] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
        xg.linalg.solve(xg.asarray(a), b)


@on_a_gpu
@pytest.mark.parametrize("order", ORDERS)
def test_cholesky_reads_one_triangle(device, order):
    a = positive_definite((5, order, order), "complex64")
    check(lambda xp, a: xp.linalg.cholesky(a), a, ulps=16)
    a[4, -1, -1] = -1
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        xg.linalg.cholesky(xg.asarray(a))


@on_a_gpu
def test_tiny_matrices_are_singular_where_they_are_in_numpy(device):
    """With fused multiply-adds, or in another order, their last pivots would not be zero."""
    for rows in [[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[3, 1, 2], [9, 3, 6], [1, 7, 5]]:
        assert_same(xg.linalg.det(xg.asarray(rows, "float64")), np.float64(0))


@on_a_gpu
@pytest.mark.parametrize("order", [3, *[pytest.param(n, marks=costly) for n in ORDERS[1:]]])
def test_determinants_of_special_values(device, order):
    diagonals = [[1e300, 1e300, 1e-300], [1e-310, -2, 1e300], [0, np.nan, 1], [np.inf, -1, 1]]
    diagonals += [[np.nan, 1, 1], [1e-300, 1e-300, 1], [1e300, 1e300, -1]]
    stack = np.array([np.diag([*each, *[1] * (order - 3)]) for each in diagonals])
    expected = [1e300, -2e-10, 0, -np.inf, np.nan, 0, -np.inf]
    np.testing.assert_allclose(xg.linalg.det(xg.asarray(stack)).get(), expected, 1e-12)


@on_a_gpu
def test_a_determinant_is_one_launch_and_no_wait(device):
    a = xg.asarray(pivoting((5, 3, 3), "float64"))
    before = launches(device)
    xg.evaluate(xg.linalg.det(a))
    assert launches(device) == before + 1
    assert_close(xg.capture(lambda a: xg.linalg.det(a), a)(a), np.linalg.det(a.get()))


@costly
@each_kernel
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    "shape", [(3, 2, 2), (700, 8, 8), (33, 33), (300, 20, 20), (5, 97, 97)], ids=str
)
def test_every_routine_and_type(device, shape, dtype):
    if has(device, dtype):
        assert_all_routines(shape, dtype)


@costly
@each_kernel
@pytest.mark.parametrize("order", ORDERS)
def test_broadcast_stacks_and_many_right_sides(device, order):
    def function(xp, a, b):
        solve = xp.linalg.solve
        return solve(a[:, None], b), solve(a[0], b), solve(a[::-1].mT, b[0, ::-1, 5])

    check(function, pivoting((4, order, order), "f4"), random((3, order, 75)), ulps=100)


@costly
@each_kernel
@pytest.mark.parametrize("order", ORDERS)
def test_a_nan_is_no_error_and_stays_in_its_matrix(device, order):
    a, h = pivoting((4, order, order), "f4"), positive_definite((4, order, order), "f4")
    a[1, 1, 1] = h[1, 1, 1] = np.nan
    for name, host in ("inv", a), ("cholesky", h), ("det", a):
        got, expected = (
            getattr(xg.linalg, name)(xg.asarray(host)).get(),
            getattr(np.linalg, name)(host[2:]),
        )
        assert np.isnan(got[1]).any()
        assert_close(got[2:], expected, ulps=8 * order)


@pytest.mark.composed
def test_one_singular_matrix_among_many_is_found(device):
    a = pivoting((2, 9001, 3, 3), "float32")
    check(lambda xp, a: (xp.linalg.solve(a, a[0, ::-1]), *xp.linalg.slogdet(3 * a)), a, ulps=64)
    a[1, 4321] = 1
    with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
        xg.linalg.inv(xg.asarray(a))
