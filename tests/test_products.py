"""matmul and its kin, einsum and convolution, against NumPy."""

import itertools

import numpy as np
import pytest
import variants
from support import DTYPES, assert_close, assert_same, check, check_error, launches, random

import xarrgpu as xg
from xarrgpu._functions import products

pytestmark = pytest.mark.composed
on_cpu = pytest.mark.only("cpu")


def operands(*shapes, dtype="float32"):
    return [random(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "shapes",
    [
        ((7,), (7,)),
        ((7,), (7, 5)),
        ((4, 7), (7,)),
        ((4, 7), (7, 5)),
        ((40, 1), (1, 50)),
        ((1, 70), (70, 1)),
        ((3, 5000), (5000, 2)),
        ((7,), (3, 7, 5)),
        ((3, 4, 7), (7,)),
        ((300, 3, 3), (300, 3, 3)),
        ((2, 1, 40, 7), (3, 7, 50)),
        ((3, 40, 7), (1, 1, 7, 50)),
        ((40, 7), (3, 7, 50)),
        ((70_000,), (70_000,)),
        ((0,), (0,)),
        ((4, 0), (0, 5)),
        ((0, 4, 7), (7, 5)),
    ],
    ids=str,
)
def test_matmul_shapes(device, shapes):
    check(lambda xp, a, b: xp.matmul(a, b), *operands(*shapes), ulps=64)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "complex64"])
def test_matmul_types(device, dtype):
    def function(xp, a, b):
        return (
            xp.matmul(a, b),
            xp.matmul(a[0], b[0, :, 0]),
            xp.matmul(a[1, 1:], b[1].T[:, :39].T[:, 1:]),
        )

    check(function, *operands((2, 41, 39), (2, 39, 43), dtype=dtype), ulps=8)


@on_cpu
def test_every_pair_of_types(device):
    def function(xp, a, b):
        vectors = xp.vecdot(a, b), xp.vdot(a, b), xp.matmul(a[0], b[0]), xp.inner(a, b)
        return *vectors, xp.matmul(a, b), xp.einsum("ij,jk", a, b)

    for first, second in itertools.product(DTYPES, repeat=2):
        a, b = random((3, 3), "int8") // 32, random((3, 3), "int8", 1) // 32
        check(function, abs(a).astype(first), abs(b).astype(second), ulps=0)


def test_a_repeated_matrix_and_overlapping_rows(device):
    def function(xp, a, b):
        return xp.matmul(xp.broadcast_to(a[::2, ::2], (3, 20, 20)), b), xp.matmul(
            xp.broadcast_to(a[0, :20], (30, 20)), b
        )

    check(function, *operands((40, 40), (3, 20, 30)), ulps=16)


@on_cpu
@pytest.mark.parametrize("dtype", ["float32", "int8", "complex64"])
def test_what_the_cpu_backend_does_otherwise_when_large(device, dtype):
    def function(xp, a):
        tiny, rows, norm = a[:27_000].reshape(-1, 3, 3), a.reshape(-1, 50), xp.linalg.norm
        stacks = tiny @ tiny.mT, tiny @ tiny[:, 0, :, None], tiny[:, :1] @ tiny
        vectors = xp.vdot(rows, a[::-1].copy()), xp.vecdot(rows[:9, None], rows[:4])
        return *stacks, *vectors, norm(a), norm(rows.T, keepdims=True), norm(a[::-1])

    check(function, random(70_000, dtype), ulps=64)


def test_out_may_be_an_operand(device):
    def function(xp, a, b, wide):
        assert xp.matmul(a, b, out=a) is a
        assert xp.dot(b, b, b) is b
        xp.matmul(a, b, wide[:, ::-1])

    check(function, *operands((30, 30), (30, 30), (2, 30, 30)), ulps=64)


@on_cpu
def test_out_may_be_on_the_host(device):
    host, out = random((3, 3)), np.empty((3, 3), "float32")
    assert xg.matmul(xg.asarray(host), host, out=out) is out
    assert_close(out, host @ host)


def test_transposed_operands_are_not_copied(device):
    a, b = map(xg.asarray, operands((3, 100, 90), (100, 110)))
    before = launches(device)
    xg.evaluate(xg.matmul(a.mT[:, 5:], b[:, 3:]))
    assert launches(device) == before + 1


def test_a_contraction_of_a_middle_axis_copies_nothing(device):
    hosts = operands((3, 100, 130), (100, 110))
    a, b = map(xg.asarray, hosts)
    before = launches(device)
    xg.evaluate(found := xg.tensordot(a, b, (1, 0)))
    assert launches(device) == before + 1
    assert_close(found, np.tensordot(*hosts, (1, 0)))


def test_no_products_are_stored(device):
    a, b = map(xg.asarray, operands((2000, 16, 16), (2000, 16, 16)))
    signal = xg.asarray(random(6000))
    shared = signal.native()
    with xg.Pool(limit=12 << 20):
        xg.evaluate(xg.matmul(a, b))
        xg.evaluate(xg.convolve(shared, signal[:4000]))
        xg.evaluate(xg.einsum("i,j,k,k->ij", signal[:50], signal[:50], signal, signal))


CALLS = {
    "dot": (lambda xp, a, b: xp.dot(a, b), (2, 3, 4), (5, 4, 6)),
    "dot of vectors": (lambda xp, a, b: xp.dot(a, b + 1), (9,), (9,)),
    "dot with a vector": (lambda xp, a, b: xp.dot(a, b), (2, 3, 4), (4,)),
    "dot with a scalar": (lambda xp, a: (xp.dot(a, 2.5), xp.inner(2, a)), (2, 3)),
    "vdot": (lambda xp, a, b: xp.vdot(a.T, b), (3, 4), (2, 6)),
    "inner": (lambda xp, a, b: xp.inner(a, b), (2, 3, 4), (5, 4)),
    "outer": (lambda xp, a, b: xp.outer(a.T, b), (2, 3), (4,)),
    "tensordot": (lambda xp, a, b: xp.tensordot(a, b), (2, 3, 4), (3, 4, 5)),
    "tensordot of all": (lambda xp, a, b: xp.tensordot(a, b), (3, 4), (3, 4)),
    "tensordot of none": (lambda xp, a, b: xp.tensordot(a, b, 0), (2, 3), (4,)),
    "tensordot by axes": (lambda xp, a: xp.tensordot(a, a, ([2, 0], [-1, 0])), (2, 3, 4)),
    "vecdot": (lambda xp, a, b: xp.vecdot(a, b), (2, 1, 4), (3, 4)),
    "vecdot on an axis": (lambda xp, a, b: xp.vecdot(a, b, axis=0), (4, 2, 3), (4, 3)),
    "kron": (lambda xp, a, b: xp.kron(a.T, b), (2, 3), (2, 3, 4)),
    "cross": (lambda xp, a, b: xp.cross(a, b), (4, 1, 3), (5, 3)),
    "cross on axes": (lambda xp, a, b: xp.cross(a, b, 0, 1, 0), (3, 4), (4, 3)),
    "host operands": (lambda xp, a: xp.matmul([[1, 2], [3, 4]], xp.dot(a, np.ones(3))), (2, 3)),
    "dtype": (lambda xp, a: xp.matmul(a, a, dtype="complex128"), (3, 3)),
}


@pytest.mark.parametrize("name", CALLS)
def test_products(device, name):
    function, *shapes = CALLS[name]
    check(function, *operands(*shapes, dtype="complex64"), ulps=16)


def test_matvec_and_vecmat(device):
    matrix, vector = operands((2, 4, 4), (3, 1, 4), dtype="complex64")
    a, v = xg.asarray(matrix), xg.asarray(vector)
    assert_close(xg.matvec(a, v), (matrix @ vector[..., None])[..., 0])
    assert_close(xg.vecmat(v, a), (vector.conj()[..., None, :] @ matrix)[..., 0, :])


@on_cpu
def test_cross_products_in_a_plane(device):
    assert_same(xg.cross([1, 2], [3, 4]), np.int64(-2))
    assert_same(xg.cross([1, 2], [3, 4, 5]), np.cross([1, 2, 0], [3, 4, 5]))
    assert_same(xg.cross([3, 4, 5], [1, 2]), np.cross([3, 4, 5], [1, 2, 0]))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(3, 4), (4, 5)]),
        ("bij, bjk -> kbi", [(2, 3, 4), (2, 4, 5)]),
        ("ii", [(4, 4)]),
        ("iji->ji", [(4, 2, 4)]),
        ("bA", [(2, 3)]),
        ("ij->", [(3, 4)]),
        ("i,i", [(5,), (5,)]),
        ("ij,ji->i", [(3, 4), (4, 3)]),
        ("i,j->ji", [(3,), (4,)]),
        (",ij", [(), (3, 4)]),
        ("...ij,...j", [(2, 1, 3, 4), (5, 4)]),
        ("i...i,j->...j", [(3, 2, 3), (4,)]),
        ("ij,jk->ik", [(3, 1), (4, 5)]),
        ("ij,jk->ik", [(3, 0), (0, 5)]),
        ("ij,kl->ik", [(3, 2), (4, 5)]),
        ("ij,jk,kl,l->i", [(3, 4), (4, 5), (5, 6), (6,)]),
        ("ij,ij,ij->j", [(3, 4)] * 3),
        ("a,ab,bc,cd,de,e", [(2,), *[(2, 2)] * 4, (2,)]),
    ],
    ids=str,
)
def test_einsum(device, subscripts, shapes):
    check(lambda xp, *arrays: xp.einsum(subscripts, *arrays), *operands(*shapes), ulps=64)


@on_cpu
def test_einsum_options(device):
    def function(xp, a, b, out):
        path, _ = xp.einsum_path("ij,jk,kl", a, b, b)
        assert path == np.einsum_path("ij,jk,kl", *map(xg.asnumpy, (a, b, b)))[0]
        assert xp.einsum("ij,jk", a, b, out=out) is out
        assert xp.einsum("ij,jk", a, b, order="F").flags.f_contiguous
        xp.einsum("ii->i", b)[...] = 7
        return (
            xp.einsum(a, [0, 30], b, [30, 2]),
            xp.einsum(a, [..., 1], b, [1, 2], [2, ...]),
            xp.einsum("ij,jk,kl", a, b, b, optimize=path),
            xp.einsum("ij,jk,kl", a, b, b, optimize=["einsum_path", (0, 1, 2)]),
            xp.einsum("ij->j", a, dtype="float64"),
            xp.einsum("ij->j", a > 0),
            xp.einsum("ij->j", a * 9, dtype="int8", casting="unsafe"),
        )

    check(function, *operands((3, 4), (4, 4)), np.zeros((3, 4)), ulps=16)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("sizes", [(20, 4), (4, 20), (5, 20), (7, 7), (9, 1)], ids=str)
def test_convolution(device, mode, sizes):
    def function(xp, a, v):
        return xp.convolve(a, v, mode), xp.correlate(a[::-1], v, mode)

    check(function, *operands(*sizes, dtype="complex64"), ulps=16)


@pytest.mark.only("opencl")
def test_convolution_as_a_fused_sum(device):
    """The CPU backend has another way."""
    check(lambda xp, a, v: xp.correlate(a, v, "same"), *operands(4, 20, dtype="int32"))


@on_cpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_convolution_types(device, dtype):
    def function(xp, a, v):
        return xp.convolve(a, v), xp.correlate(a, v), xp.convolve(a, 2), xp.correlate(v, a, 1)

    check(function, *operands(12, 4, dtype=dtype), ulps=8)


def test_an_infinite_tap_spoils_only_what_it_reaches(device):
    check(lambda xp, a, v: xp.convolve(a, v), np.ones(5, "f4"), np.array([1, np.inf, 1], "f4"))


@on_cpu
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a: xp.matmul(a, a),
        lambda xp, a: xp.matmul(a, 2),
        lambda xp, a: xp.matmul(a[0], a[:, 0]),
        lambda xp, a: xp.matmul(xp.ones((2, 3, 3)), xp.ones((4, 3, 3))),
        lambda xp, a: xp.matmul(a, a.T, out=a),
        lambda xp, a: xp.matmul(a[:1], a.T, out=xp.ones((2, 2))),
        lambda xp, a: xp.matmul(a, a.T, out=xp.ones((2, 2), int)),
        lambda xp, a: xp.matmul(a, a.T, dtype=int),
        lambda xp, a: xp.matmul(a, a.T, nonsense=1),
        lambda xp, a: xp.dot(a, a),
        lambda xp, a: xp.dot(a, a.T, xp.ones((2, 2))),
        lambda xp, a: xp.vdot(a, a[0]),
        lambda xp, a: xp.inner(a, a.T),
        lambda xp, a: xp.vecdot(a, a[:, :1]),
        lambda xp, a: xp.tensordot(a, a, 1),
        lambda xp, a: xp.cross(a[:, :1], a),
        lambda xp, a: xp.einsum("ij,jk", a, a),
        lambda xp, a: xp.einsum("ii", a),
        lambda xp, a: xp.einsum("i", a),
        lambda xp, a: xp.einsum("ijk", a),
        lambda xp, a: xp.einsum("ij,j", a),
        lambda xp, a: xp.einsum("ij->k", a),
        lambda xp, a: xp.einsum("ij->ii", a),
        lambda xp, a: xp.einsum("i.j", a),
        lambda xp, a: xp.einsum("i...->i", a),
        lambda xp, a: xp.einsum(a, [0, 52]),
        lambda xp, a: xp.einsum("ij->i", a, dtype=int),
        lambda xp, a: xp.einsum("ij,ij", a, a * 1j, casting="no"),
        lambda xp, a: xp.einsum("ij->i", a, out=xp.ones(3)),
        lambda xp, a: xp.convolve(a, a),
        lambda xp, a: xp.convolve(a[0], []),
        lambda xp, a: xp.correlate(a[0], a[0], "circular"),
    ],
)
def test_errors(device, function):
    check_error(function, random((2, 3)))


@on_cpu
def test_an_unsupported_option_is_refused(device):
    with pytest.raises(NotImplementedError, match="axes"):
        products.matmul(np.eye(2), np.eye(2), axes=[(1, 0)] * 3)


@on_cpu
def test_work_stays_on_the_operands_device(device):
    a = xg.asarray(np.eye(3))
    with variants.device("cpu-numba"):
        results = [
            xg.matmul([1, 2, 3], a),
            xg.cross(a, [1, 2, 3]),
            xg.einsum("ij,j", a, [1, 2, 3]),
            xg.convolve([1, 2], a[0]),
            xg.linalg.matrix_power(a, 0),
            xg.linalg.pinv(a, [0.1]),
            xg.linalg.cond(a, 1),
            xg.polyfit([0, 1, 2], a[0], 1),
            xg.fft.irfft(a, 9),
        ]
    assert {result.device for result in results} == {device}


@on_cpu
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_long_norm_keeps_its_digits(device, dtype):
    size = (1 << 22) + 5
    found = xg.linalg.vector_norm(xg.full(size, 0.1, dtype))
    assert float(found) == pytest.approx(0.1 * size**0.5, rel=2e-5)
