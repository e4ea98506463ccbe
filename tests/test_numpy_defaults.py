"""NumPy's answers where the Array API standard, or another library's habit, suggests others."""

import array

import numpy as np
import pandas as pd
import pytest
from support import assert_close, check, check_error

import xarrgpu as xg
from xarrgpu._engine import libraries

pytestmark = [
    pytest.mark.composed,
    pytest.mark.filterwarnings("ignore:linalg:xarrgpu.HostFallbackWarning"),
]
on_cpu = pytest.mark.only("cpu")


def test_pinv_fits_a_line_in_float32(device):
    t = np.random.default_rng(0).random(10_000) * 1000
    a, y = np.c_[t, np.ones_like(t)].astype("float32"), (2 * t + 500).astype("float32")
    fit = xg.linalg.pinv(a) @ xg.asarray(y)
    np.testing.assert_allclose(fit.get(), [2, 500], rtol=1e-4)
    assert_close(xg.linalg.pinv(a, rtol=None), np.linalg.pinv(a, rtol=None))
    check_error(lambda xp, a: xp.linalg.pinv(a, 0.1, rtol=None), a)


def test_single_precision_is_decomposed_in_double(device):
    def decomposed(xp, a):
        la = xp.linalg
        return la.inv(a), la.solve(a, a[::-1, 0]), la.det(a), 1 / la.svdvals(a), 1 / la.eigvalsh(a)

    hilbert = 1 / (np.arange(1, 7) + np.arange(6)[:, None])
    check(decomposed, hilbert.astype("float32"), ulps=4)
    check(decomposed, hilbert.astype("complex64"), ulps=4)


@pytest.mark.only("cpu", "cuda")
def test_what_a_gpu_library_cannot_decompose_goes_through_the_host(device, monkeypatch):
    def fail(*_):
        raise np.linalg.LinAlgError

    def spoil(*_):
        pytest.fail("a NaN reached the library")

    monkeypatch.setattr(device._runtime, "host_visible", False)
    monkeypatch.setattr(libraries, "decompose", fail)
    a = np.array([[2, 1], [1, 3]], "float32")
    check(lambda xp, a: (xp.linalg.svdvals(a), *xp.linalg.eigh(a)), a)
    monkeypatch.setattr(libraries, "decompose", spoil)
    a[0, 1] = np.nan
    check(lambda xp, a: xp.linalg.eigvalsh(a), a)


@on_cpu
@pytest.mark.parametrize(
    ("name", "numbers", "options"),
    [
        ("left_shift", (1, 63), {"dtype": "uint64"}),
        ("add", (2**63, 1), {"dtype": "uint64"}),
        ("subtract", (1, 2), {"dtype": "uint8"}),
        ("power", (2, 63), {"dtype": "uint64"}),
        ("divmod", (200, 7), {"dtype": "uint8"}),
        ("divide", (2**64, 2), {}),
        ("less", (2**64, 2**64 + 1), {}),
        ("equal", (2**63, -1), {}),
        ("negative", (2**63,), {}),
        ("negative", (300,), {"dtype": "int8"}),
    ],
)
def test_python_numbers_alone(device, name, numbers, options):
    check(lambda xp: getattr(xp, name)(*numbers, **options))


@on_cpu
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.add(300, 1, dtype="int8"),
        lambda xp, x: xp.add(-1, 1, dtype="uint8"),
        lambda xp, x: xp.add(1, 1, out=x.astype("uint8")),
        lambda xp, x: xp.negative(1, dtype="uint8"),
        lambda xp, x: xp.vecdot(x, x, out=x, keepdims=True),
        lambda xp, x: xp.vecdot(x, x, out=x[0], keepdims=True),
        lambda xp, x: xp.round(x, -1, out=x),
        lambda xp, x: xp.putmask(x, x > 0, array.array("d", [1.5])),
        lambda xp, x: xp.place(x, x > 0, array.array("d", [1.5])),
    ],
)
def test_what_numpy_refuses(device, call):
    check_error(call, np.ones((2, 2), "int64"))


@on_cpu
def test_a_python_number_takes_the_type_of_the_other_set(device):
    hosts = np.array([2**63 + 1, 0], "uint64")
    check(lambda xp, x: (xp.union1d(x, 1), xp.setxor1d(x, 1, assume_unique=True)), hosts)


@on_cpu
def test_sequences_keep_their_kind(device):
    for kind in (list, tuple, lambda items: array.array("i", items)):
        given = kind([0, 1, 2, 0])
        assert xg.trim_zeros(given) == kind([1, 2])
        assert xg.trim_zeros(given, "b") == kind([0, 1, 2])
        assert xg.diff(given, 0) is given
    scalars = [xg.asarray(n).sum() for n in (0, 3, 0)]
    (kept,) = trimmed = xg.trim_zeros(scalars)
    assert type(trimmed) is list
    assert kept is scalars[1]


@pytest.mark.parametrize("edges", [[0, 1, np.nan], [0, np.nan, np.nan], [0, 1, 2]])
def test_a_last_edge_of_nan(device, edges):
    def counts(xp, x, on_device):
        both = xp.histogram(x, on_device)[0], xp.histogram(x, edges)[0]
        return *both, xp.histogramdd(x, [edges])[0]

    check(counts, np.array([-1, 0.5, 1, 7, np.inf, np.nan, np.nan]), np.array(edges, float))


@on_cpu
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_keeps_its_class_where_it_does_in_numpy(device):
    matrix = np.matrix([[1, 2]])
    for keep in (xg.asanyarray, lambda m: xg.array(m, subok=True), lambda m: xg.copy(m, "K", True)):
        assert type(keep(matrix)) is np.matrix
    assert xg.array(matrix).tolist() == [[1, 2]]


@on_cpu
def test_the_range_of_a_frame_keeps_its_labels(device):
    frame = pd.DataFrame([[1, 5], [2, 4]], ["a", "b"])
    assert xg.ptp(frame, 1).equals(np.ptp(frame, 1))
