"""linalg against NumPy. Factors are checked by their product, since their signs are free."""

import numpy as np
import pytest
from support import assert_close, assert_same, check, check_error, random

import xarrgpu as xg

# test_libraries.py checks which devices give this warning.
pytestmark = [
    pytest.mark.composed,
    pytest.mark.filterwarnings("ignore:.*has no library:xarrgpu.HostFallbackWarning"),
]
on_cpu = pytest.mark.only("cpu")
each_dtype = pytest.mark.parametrize("dtype", ["float32", "complex128"])
SQUARE = [(5, 5), (1, 1), (2, 3, 4, 4), (1, 6, 6), (2, 40, 40), (0, 3, 3), (2, 0, 0)]
each_square = pytest.mark.parametrize("shape", SQUARE, ids=str)
each_shape = pytest.mark.parametrize(
    "shape", [(7, 4), (4, 7), (3, 5, 2), (3, 2, 5), (2, 40, 35), (2, 35, 40), (3, 0)], ids=str
)
ULPS = 1000


def adjoint(a):
    return a.conj().mT


def well_conditioned(shape, dtype):
    return random(shape, dtype) + (3 * max(shape) ** 0.5 * np.eye(*shape[-2:])).astype(dtype)


def positive_definite(shape, dtype):
    a = well_conditioned(shape, dtype)
    return a @ adjoint(a)


def factors(name, host, **options):
    """Return our results on the host, having checked their shapes and types, and the operand."""
    array = xg.asarray(host)
    ours, theirs = (
        getattr(xg.linalg, name)(array, **options),
        getattr(np.linalg, name)(host, **options),
    )
    assert ours._fields == theirs._fields
    assert [(r.shape, r.dtype) for r in ours] == [(r.shape, r.dtype) for r in theirs]
    assert_same(array, host)
    return map(xg.asnumpy, ours)


def assert_orthonormal(columns):
    product = adjoint(columns) @ columns
    identity = np.eye(product.shape[-1], dtype=product.dtype)
    assert_close(product, np.broadcast_to(identity, product.shape), ulps=ULPS)


@each_dtype
@each_square
def test_unique_results(device, shape, dtype):
    def function(xp, a, h):
        la = xp.linalg
        noise = xp.triu(a, 1)
        triangles = la.cholesky(h + noise), la.cholesky(h + noise.mT, upper=True)
        spectra = la.eigvalsh(h + noise), la.eigvalsh(h + noise.mT, "u"), la.svdvals(a[..., ::-1])
        return *triangles, *spectra, la.inv(a), la.inv(a.mT), la.det(a / 9), *la.slogdet(a)

    check(function, well_conditioned(shape, dtype), positive_definite(shape, dtype), ulps=ULPS)


@each_dtype
@pytest.mark.parametrize(
    "shapes",
    [
        ((4, 4), (4,)),
        ((4, 4), (4, 2)),
        ((3, 4, 4), (4,)),
        ((4, 4), (2, 3, 4, 5)),
        ((2, 1, 4, 4), (3, 4, 5)),
        ((2, 260, 260), (260, 2)),
        ((4, 4), (4, 0)),
        ((0, 0), (0,)),
    ],
    ids=str,
)
def test_solve(device, shapes, dtype):
    a, b = well_conditioned(shapes[0], dtype), random(shapes[1], "float32", 1)
    check(lambda xp, a, b: xp.linalg.solve(a, b), a, b, ulps=ULPS)


@each_dtype
@each_shape
def test_qr(device, shape, dtype):
    a = random(shape, dtype)
    for mode in ("complete", "reduced"):
        q, r = factors("qr", a, mode=mode)
        assert_close(q @ r, a, ulps=ULPS)
        assert_orthonormal(q)
        assert not np.tril(r, -1).any()
    assert_close(xg.linalg.qr(a, "r"), r, ulps=ULPS)
    reflectors, scales = xg.linalg.qr(a, "raw")
    assert_close(np.triu(xg.asnumpy(reflectors).mT)[..., : scales.shape[-1], :], r, ulps=ULPS)


@each_dtype
@each_shape
def test_svd(device, shape, dtype):
    a, count = random(shape, dtype), min(shape[-2:])
    for full in (True, False):
        u, s, vh = factors("svd", a, full_matrices=full)
        assert_close(u[..., :count] * s[..., None, :] @ vh[..., :count, :], a, ulps=ULPS)
        assert_orthonormal(u)
        assert_orthonormal(adjoint(vh))
    check(lambda xp, a: xp.linalg.svd(a, compute_uv=False), a, ulps=ULPS)


@each_dtype
@each_square
def test_hermitian_factors(device, shape, dtype):
    a = random(shape, dtype)
    a = a + adjoint(a)
    for triangle, part in (("L", np.tril(a)), ("U", np.triu(a))):
        values, vectors = factors("eigh", part, UPLO=triangle)
        assert_close(vectors * values[..., None, :] @ adjoint(vectors), a, ulps=ULPS)
        assert (np.diff(values) >= 0).all()
    u, s, vh = factors("svd", a, hermitian=True)
    assert_close(u * s[..., None, :] @ vh, a, ulps=ULPS)
    assert_close(s, np.linalg.svdvals(a), ulps=ULPS)
    assert_close(xg.linalg.svd(a, compute_uv=False, hermitian=True), s, ulps=ULPS)


@each_dtype
@each_square
def test_general_eigenvalues_are_complex(device, shape, dtype):
    a, wanted = random(shape, dtype), np.promote_types(dtype, "complex64")
    result = xg.linalg.eig(a)
    values, vectors = xg.asnumpy(result.eigenvalues), xg.asnumpy(result.eigenvectors)
    assert values.dtype == vectors.dtype == xg.linalg.eigvals(a).dtype == wanted
    assert_close(a @ vectors, vectors * values[..., None, :], ulps=ULPS)
    assert np.allclose(np.linalg.norm(vectors, axis=-2), 1, atol=1e-4)
    sizes = np.sort(abs(xg.asnumpy(xg.linalg.eigvals(a))))
    assert_close(sizes, np.sort(abs(np.linalg.eigvals(a))), ulps=ULPS)


def test_singular_matrices(device):
    singular = np.array([[1.0, 2.0], [2.0, 4.0]])
    stack = np.stack([np.eye(2), singular])
    for a in (singular, stack):
        for function in (xg.linalg.inv, lambda a: xg.linalg.solve(a, [1, 2])):
            with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
                function(a)
        with pytest.raises(xg.linalg.LinAlgError, match="not positive definite"):
            xg.linalg.cholesky(-a)

    def function(xp, a):
        la = xp.linalg
        ranks = la.matrix_rank(a), la.matrix_rank(a, 2.0), la.matrix_rank(a, rtol=[0.5, 2.0])
        inverses = la.pinv(a), la.pinv(a, hermitian=True), la.pinv(a, [2.0, 0.1])
        return *ranks, *inverses, la.det(a), *la.slogdet(a), la.cond(a, 1), la.cond(a * 0)

    check(function, stack, ulps=ULPS)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int32"])
@pytest.mark.parametrize("shape", [(9, 4), (4, 9), (4, 4), (0, 3), (3, 0)], ids=str)
def test_least_squares(device, shape, dtype):
    def function(xp, a, b):
        repeated = xp.concatenate([a, a], axis=1)
        solve = xp.linalg.lstsq
        return *solve(a, b), *solve(a, b[:, 0], 0.5), *solve(repeated, b, rcond=1e-9)

    check(function, random(shape, dtype), random((shape[0], 2), dtype, 1), ulps=ULPS)


@pytest.mark.parametrize("order", [None, 0, 1, 2, 3, -1.5, np.inf, -np.inf])
def test_vector_norms(device, order):
    def function(xp, a):
        norm, exact = xp.linalg.norm, 2 if order is None else order
        return (
            norm(a[0, 0], order),
            norm(a, order, 1, True),
            xp.linalg.vector_norm(a, ord=exact),
            xp.linalg.vector_norm(a, axis=(2, 0), ord=exact, keepdims=True),
        )

    check(function, random((3, 4, 5), "complex64"), ulps=64)


@pytest.mark.parametrize("order", [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
def test_matrix_norms(device, order):
    def function(xp, a):
        la = xp.linalg
        norms = la.norm(a[0], order), la.norm(a, order, (2, 0), True), la.matrix_norm(a, ord=order)
        return *norms, la.cond(a, order)

    check(function, well_conditioned((3, 4, 4), "float32"), ulps=ULPS)


@on_cpu
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "complex64"])
def test_result_types(device, dtype):
    def function(xp, a):
        la = xp.linalg
        norms = la.norm(a), la.norm(a, 1), la.vector_norm(a, ord=0), la.cond(a), la.norm(a[:0])
        return *norms, la.inv(a), la.det(a), la.pinv(a), la.solve(a, a[0]), la.matrix_rank(a)

    check(function, np.array([[2, 1], [0, 3]]).astype(dtype), ulps=16)


def test_composed_functions(device):
    def function(xp, a, v):
        la, tensor = xp.linalg, a[0].reshape(2, 3, 6)
        return (
            *[la.matrix_power(a, n) for n in (0, 1, 2, 5, -3)],
            la.multi_dot([v, a[0], a[1][:, :2], a[1][:2], v]),
            la.multi_dot([a[0], a[1], v]),
            la.multi_dot([a[0], v]),
            la.tensorinv(tensor),
            la.tensorsolve(tensor, v.reshape(2, 3)),
            la.tensorsolve(tensor, v, axes=(0, 1)),
            la.cross(a[:, :3], a[:, 3:], axis=-2),
            la.outer(v, v),
            la.diagonal(a, offset=1),
            la.trace(a, offset=-1),
            la.tensordot(a, v, axes=1),
            la.vecdot(a, v),
            la.matmul(la.matrix_transpose(a), v),
        )

    check(function, well_conditioned((2, 6, 6), "float32"), random(6), ulps=ULPS)


def test_polyfit(device):
    def function(xp, x, y):
        return (
            xp.polyfit(x, y[:, 0], 0),
            *xp.polyfit(x, y, 3, full=True)[:4],
            *xp.polyfit(x, y, 2, w=abs(x), cov=True),
            *xp.polyfit(x, y[:, 0], 2, cov="unscaled"),
        )

    check(function, random(20, "float64"), random((20, 2), "float64", 1), ulps=ULPS)
    with pytest.warns(np.exceptions.RankWarning):
        xg.polyfit([1, 2], [3, 4], 3)


@on_cpu
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a: xp.linalg.inv(a),
        lambda xp, a: xp.linalg.det(a[0]),
        lambda xp, a: xp.linalg.svd(a.astype("float16")),
        lambda xp, a: xp.linalg.svd(a * np.nan),
        lambda xp, a: xp.linalg.eig(a[:, :2] * np.inf),
        lambda xp, a: xp.linalg.eigh(a[:, :2], "X"),
        lambda xp, a: xp.linalg.qr(a, "short"),
        lambda xp, a: xp.linalg.solve(a[:, :2], a[0]),
        lambda xp, a: xp.linalg.solve(a[:, :2], 1),
        lambda xp, a: xp.linalg.solve(a[:, :2] * 0, a[:, :0]),
        lambda xp, a: xp.linalg.lstsq(a, a[0]),
        lambda xp, a: xp.linalg.pinv(a, 0.1, rtol=0.1),
        lambda xp, a: xp.linalg.matrix_rank(a, 0.1, rtol=0.1),
        lambda xp, a: xp.linalg.matrix_power(a[:, :2], 1.5),
        lambda xp, a: xp.linalg.multi_dot([a]),
        lambda xp, a: xp.linalg.multi_dot([a, a[0], a]),
        lambda xp, a: xp.linalg.tensorinv(a, 0),
        lambda xp, a: xp.linalg.tensorsolve(a, a[:, 0]),
        lambda xp, a: xp.linalg.norm(a, 3),
        lambda xp, a: xp.linalg.norm(a[0], "fro"),
        lambda xp, a: xp.linalg.norm(a[None], 1),
        lambda xp, a: xp.linalg.norm(a, axis=(0, 0)),
        lambda xp, a: xp.linalg.cond(a[:0]),
        lambda xp, a: xp.linalg.cond(a, 1),
        lambda xp, a: xp.linalg.cross(a.T, a.T),
        lambda xp, a: xp.linalg.outer(a, a),
        lambda xp, a: xp.polyfit(a[0], a[0], -1),
        lambda xp, a: xp.polyfit(a[0], a, 1),
        lambda xp, a: xp.polyfit(a[0], a[0], 2, cov=True),
    ],
)
def test_errors(device, function):
    check_error(function, random((2, 3)))


def test_every_name_of_numpy_is_ours():
    assert set(np.linalg.__all__) <= set(xg.linalg.__all__)
    assert set(np.fft.__all__) <= set(xg.fft.__all__)
