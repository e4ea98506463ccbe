"""A repeated call is recorded in one step, and must notice all that the call in full would."""

import contextlib
import sys

import numpy as np
import pytest
from support import assert_same, random

import xarrgpu as xg

pytestmark = pytest.mark.composed

N = 1024


@contextlib.contextmanager
def functions_entered(names):
    """Collect the modules of `_functions` whose code runs."""

    def note(frame, event, _):
        package, _, module = frame.f_globals.get("__name__", "").rpartition(".")
        if event == "call" and package == "xarrgpu._functions":
            names.append(module)

    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(None)


def assert_each_close(got, expected):
    pairs = zip(got, expected, strict=True) if isinstance(expected, tuple) else [(got, expected)]
    for ours, theirs in pairs:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(xg.asnumpy(ours), theirs, 1e-5, 1e-6)


CALLS = [
    "np.arange(0, 1, 1 / N)",
    "np.linspace(-1, 1, N)",
    "np.logspace(0, 1, N)",
    "np.geomspace(1, 10, N)",
    "np.fft.fftfreq(N, 0.5)",
    "np.hamming(N)",
    "np.eye(40, k=1)",
    "np.tri(40)",
    "np.triu_indices(40, 1)",
    "np.mgrid[:40, 0:1:30j]",
    "np.r_[x, 0, x]",
    "np.copy(x)",
    "np.insert(x, 5, 0)",
    "np.concatenate([x, [1, 2, 3]])",
    "np.average(x, weights=x * x)",
    "np.nanargmax(x)",
    "np.histogram(x, 10, (-1, 1))",
    "np.unravel_index(i, (32, 32))",
    "np.choose(i % 2, [x, -x])",
    "x.reshape(32, 32).T.flat[3:700:2]",
]


@pytest.mark.known
@pytest.mark.parametrize("text", CALLS)
def test_a_repeated_call_skips_its_python(device, text):
    for seed in range(3):
        hosts = {"x": random(N, seed=seed), "i": np.random.default_rng(seed).permutation(N)}
        arrays = {name: xg.asarray(host) for name, host in hosts.items()}
        with functions_entered([]) as modules:
            got = eval(text, {"np": xg, "N": N, **arrays})
        assert_each_close(got, eval(text, {"np": np, "N": N, **hosts}))
        # Each call has an array of its own.
        if isinstance(got, xg.ndarray) and got.ndim:
            got[...] = 0
    assert len(modules) <= 6, modules


@pytest.mark.parametrize(
    ("call", "bad", "error"),
    [
        (lambda x: xg.average(x, weights=x), 0, ZeroDivisionError),
        (lambda x: xg.average(x.reshape(4, -1), 1, x.reshape(4, -1)), 0, ZeroDivisionError),
        (lambda x: xg.cov(x, aweights=x), -1, ValueError),
        (xg.nanargmin, np.nan, ValueError),
        (lambda x: xg.nanargmax(x.reshape(4, -1), 1), np.nan, ValueError),
        (lambda x: xg.unravel_index(x.astype(int), (2, 2))[1], 4, ValueError),
        (lambda x: xg.ravel_multi_index([x.astype(int)] * 2, (2, 2)), -1, ValueError),
        (lambda x: xg.choose(x.astype(int), [x, x]), 2, ValueError),
    ],
)
@pytest.mark.parametrize("order", [(False, False, True, False), (True, False, True)])
def test_bad_values_raise_at_their_line_whatever_came_before(device, call, bad, error, order):
    results = []
    for is_bad in order:
        x = xg.asarray(np.full(N, bad if is_bad else 1, "float32"))
        with pytest.raises(error) if is_bad else contextlib.nullcontext():
            results.append(call(x).get())
    assert all(np.array_equal(each, results[0]) for each in results)


def test_a_refused_call_leaves_its_output_alone(device):
    out, x = xg.zeros(N, "float32"), xg.ones(N, "float32")
    for _ in range(2):
        xg.choose(xg.zeros(N, int), [x, 2 * x], out)
    with pytest.raises(ValueError, match="invalid entry"):
        xg.choose(xg.arange(N), [3 * x, 2 * x], out)
    assert_same(out, np.ones(N, "float32"))


def test_knots_that_fall_out_of_order_are_noticed(device):
    points, host = random(N), np.linspace(-1, 1, 300, dtype="float32")
    x, knots = xg.asarray(points), xg.asarray(host)
    for _ in range(3):
        assert_each_close(xg.interp(x, knots, -knots), np.interp(points, host, -host))
    knots[100] = host[100] = 5
    with pytest.warns(xg.HostFallbackWarning):
        assert_each_close(xg.interp(x, knots, -knots), np.interp(points, host, -host))


@pytest.mark.known
def test_a_list_is_read_each_time(device):
    host, tail = random(N), [1.0, 2.0]
    x = xg.asarray(host)
    for number in (3.0, 3.0, -0.0, 0.0):
        tail[0] = number
        assert_same(xg.append(x, tail), np.append(host, tail))


@pytest.mark.known
def test_small_arrays_stay_on_the_host_beside_a_list(device):
    x = xg.asarray([1, 2, 3])
    with xg.testing.assert_work(kernels=0, uploads=0, downloads=0):
        assert [xg.append(x, [4, 5]).tolist() for _ in range(3)] == [[1, 2, 3, 4, 5]] * 3


@pytest.mark.only("opencl")
def test_an_array_is_made_on_the_device_that_is_current_or_named(device):
    for each in [device, xg.Device("cpu")] * 2:
        with each:
            assert xg.eye(40).device is each
            assert xg.eye(40, device="cpu").device is xg.Device("cpu")
            assert xg.linspace(0, 1, N, device=device).device is device


@pytest.mark.parametrize("name", ["tril_indices", "triu_indices"])
def test_triangles_of_every_shape(device, name):
    shapes = [(n, k, m) for n in (0, 1, 5) for m in (0, 1, 3, 8) for k in (-9, -4, -1, 0, 2, 7, 9)]
    for shape in [*shapes, (300, -7, 200), (3, 50_000, 70_001), (2000, -1990, 30)]:
        for got, expected in zip(getattr(xg, name)(*shape), getattr(np, name)(*shape), strict=True):
            assert_same(got, expected)


@pytest.mark.parametrize("bounds", [(-0.0, 5.0, 1.0), (-3.0, 5.0, 0.1), (1e-20, -9.0, -1.1)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_first_values_of_a_range(device, bounds, dtype):
    expected = np.arange(*bounds, dtype=dtype)
    for _ in range(2):
        assert xg.arange(*bounds, dtype=dtype).get().tobytes() == expected.tobytes()
