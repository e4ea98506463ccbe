"""Medians, quantiles, weighted means and covariances."""

import numpy as np
import pytest
import variants
from support import DTYPES, check, check_error, random
from versions import numpy_is_at_least

import xarrgpu as xg
from xarrgpu._functions.quantile_methods import METHODS

pytestmark = [pytest.mark.composed, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

DATA = random((4, 5, 6))
GAPS = np.where(random(DATA.shape, seed=1) > 1, np.float32("nan"), DATA)
GAPS[1, 2] = np.nan
WEIGHTS = np.abs(random(DATA.shape, seed=2))
AXES = [None, 0, -1, (2, 0), ()]
# Earlier versions round a scalar `q`, even a float64, to the array's type.
Q_KEEPS_ITS_TYPE = numpy_is_at_least("2.4.0")


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", AXES[:-1])
@pytest.mark.parametrize("prefix", ["", "nan"])
def test_any_axes(device, prefix, axis, keepdims):
    def results(xp, x):
        median, quantile, percentile = (
            getattr(xp, prefix + name) for name in ("median", "quantile", "percentile")
        )
        return (
            median(x, axis, keepdims=keepdims),
            quantile(x, 0.3, axis, keepdims=keepdims),
            percentile(x, [0, 45, 100], axis, keepdims=keepdims),
        )

    for host in (DATA, GAPS):
        check(results, host, ulps=None if Q_KEEPS_ITS_TYPE else 16)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("method", METHODS)
def test_every_method(device, method):
    fractions = np.linspace(0, 1, 41)
    for size in (1, 2, 5, 8, 20):
        host = DATA.ravel()[:size]
        check(lambda xp, x: xp.quantile(x, fractions, method=method), host)
    check(lambda xp, x: xp.nanquantile(x.astype(float), fractions, 2, method=method), GAPS)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("dtype", DTYPES)
def test_result_types(device, dtype):
    host = np.abs(DATA[0] * 20).astype(dtype)
    check(lambda xp, x: (xp.median(x), xp.median(x, 0), xp.nanmedian(x, 1)), host)
    if host.dtype.kind in "iuf":
        scalars = (0.3, np.float64(0.3)) if Q_KEEPS_ITS_TYPE else (0.25,)
        for q in (*scalars, 1, [0.3], [[0.2], [0.9]]):
            for method in ("linear", "nearest"):
                check(lambda xp, x: xp.quantile(x, q, 1, method=method), host)  # noqa: B023


def test_out_and_quantiles_on_the_device(device):
    def results(xp, x, q, out, middle):
        assert xp.quantile(x, q, 1, out) is out
        assert xp.median(x, (0, 1), middle) is middle

    check(results, DATA, np.array([0.25, 0.5]), np.zeros((2, 4, 6)), np.zeros(6, "float32"))


@pytest.mark.only("cpu")
def test_empty_arrays_and_extreme_values(device):
    def results(xp, x, large):
        empty = xp.median(x[:0], 0), xp.median(x[:0], 1), xp.nanquantile(x[:0], 0.5)
        return *empty, xp.quantile(x[:0], [0.5], 1), xp.median(large), xp.median(x[0, 0, 0])

    check(results, DATA, np.full(3, np.finfo("float32").max))


@pytest.mark.parametrize("name", ["quantile", "nanquantile"])
def test_weighted_quantiles(device, name):
    def results(xp, x, w):
        quantile, q = getattr(xp, name), [0, 0.3, 0.8, 1]
        return (
            quantile(x, q, method="inverted_cdf", weights=w),
            quantile(x, q, 1, method="inverted_cdf", weights=w),
            xp.quantile(x, 0.5, 0, method="inverted_cdf", weights=[1, 2, 1, 4]),
        )

    check(results, DATA, np.where(DATA < -1.5, 0, WEIGHTS))
    check(results, GAPS, WEIGHTS)


@pytest.mark.parametrize("axis", AXES)
def test_average(device, axis):
    def results(xp, x, w):
        return (
            xp.average(x, axis),
            *xp.average(x, axis, returned=True),
            *xp.average(x, axis, w, True, keepdims=True),
        )

    check(results, DATA, WEIGHTS, ulps=64)


def test_weights_along_axes(device):
    def results(xp, x, w):
        return *xp.average(x, (2, 0), w[:, 0].T, True), xp.average(x > 0, 0, [1, 2, 3, 4])

    check(results, DATA, WEIGHTS, ulps=64)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rowvar": False, "bias": True},
        {"ddof": 2, "dtype": "float32"},
        {"fweights": [1, 2, 0, 3, 1, 1]},
        {"aweights": WEIGHTS[0, 0], "ddof": 0},
        {"fweights": [1, 2, 0, 3, 1, 1], "aweights": WEIGHTS[0, 0]},
    ],
)
def test_cov(device, options):
    def results(xp, x):
        cases = [(x[0],), (x[0], x[1]), (x[0, 0],), (x[0, 0], x[0, 1]), (x[0] + 1j * x[1],)]
        return [xp.cov(*case, **options) for case in cases[: 4 if "dtype" in options else 5]]

    check(results, DATA, ulps=64)


def test_corrcoef(device):
    def results(xp, x):
        cases = [(x[0],), (x[0], x[1], False), (x[0, 0],), (x[0, 0], -x[0, 0]), (x[0] + 1j * x[1],)]
        return [xp.corrcoef(*case) for case in cases]

    check(results, DATA, ulps=64)


@pytest.mark.only("cpu")
def test_work_stays_on_the_operands_device(device):
    x = xg.asarray(DATA[0])
    with variants.device("cpu-numba"):
        results = [
            xg.sort(x, 0),
            xg.lexsort((x[0], DATA[0, 1])),
            xg.searchsorted([0, 1], x),
            xg.digitize(x, [1, 0]),
            xg.interp(x, [0, 1], [2, 3], left=0, period=3),
            *xg.unique(x, True, True, True, 0),
            xg.isin([1], x),
            *xg.intersect1d(x, [1], return_indices=True),
            xg.setxor1d([1], x),
            xg.bincount([0] * 6, x[0]),
            *xg.histogram(x, "auto", density=True),
            *xg.histogram2d(x[0], DATA[0, 1]),
            xg.median(x),
            xg.nanpercentile(x, [10, 20], 1),
            xg.quantile(x, 0.5, 0, method="inverted_cdf", weights=[1] * 5),
            *xg.average(x, 0, [1] * 5, True),
            xg.cov(x, DATA[1], fweights=[1] * 6),
            xg.corrcoef(x),
        ]
    assert {result.device for result in results} == {device}


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.median(x, 3),
        lambda xp, x: xp.median(x, (0, 0)),
        lambda xp, x: xp.median(x, 0, x[0, 0]),
        lambda xp, x: xp.quantile(x, 1.5),
        lambda xp, x: xp.quantile(x, np.nan),
        lambda xp, x: xp.percentile(x, [-1]),
        lambda xp, x: xp.quantile(x, [[[0.5]]]),
        lambda xp, x: xp.quantile(x, 0.5, method="guess"),
        lambda xp, x: xp.quantile(x * 1j, 0.5),
        lambda xp, x: xp.quantile(x > 0, 0.5),
        lambda xp, x: xp.quantile(x[:0], 0.5),
        lambda xp, x: xp.quantile(x, 0.5, weights=x * x),
        lambda xp, x: xp.quantile(x, 0.5, method="inverted_cdf", weights=x),
        lambda xp, x: xp.average(x, weights=[1, 2]),
        lambda xp, x: xp.average(x, 0, [1, 2]),
        lambda xp, x: xp.average(x, 0, [1, -1, 2, -2]),
        lambda xp, x: xp.cov(x),
        lambda xp, x: xp.cov(x[0], ddof=0.5),
        lambda xp, x: xp.cov(x[0], fweights=[0.5] * 6),
        lambda xp, x: xp.cov(x[0], fweights=[1]),
        lambda xp, x: xp.cov(x[0], aweights=[-1] * 6),
    ],
)
def test_bad_arguments(device, call):
    check_error(call, DATA)


@pytest.mark.only("cpu")
def test_a_quantile_needs_some_weight(device):
    with pytest.raises(ValueError, match="not all zero"):
        xg.quantile(DATA, 0.5, method="inverted_cdf", weights=DATA * 0)
