import numpy as np
import pytest
from support import DTYPES, check, check_error, random

import xarrgpu as xg

pytestmark = pytest.mark.composed

SAMPLE = random(2000)
ESTIMATORS = ["auto", "doane", "fd", "rice", "scott", "sqrt", "stone", "sturges"]


def test_bincount(device):
    def counts(xp, x, w):
        return (
            xp.bincount(x),
            xp.bincount(x[::2], minlength=50),
            xp.bincount(x, w, 3),
            xp.bincount(x > 3),
            xp.bincount(x[:0], minlength=2),
            xp.bincount([], minlength=2),
        )

    check(counts, random(2000, "int32") % 17, SAMPLE, ulps=64)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bins": 1},
        {"bins": 37, "range": (-1, 1.3)},
        {"bins": 4, "range": (1, 1)},
        {"bins": [-np.inf, -1, 0, 0, 0.1, 2, 2]},
        {"bins": np.arange(-2, 3)},
        {"bins": [1]},
    ],
)
def test_histogram(device, options):
    def results(xp, x):
        return *xp.histogram(x, **options), xp.histogram_bin_edges(x, **options)

    check(results, SAMPLE.round(1).reshape(40, 50))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("limits", [(0.1, 0.7), (-3, 1e-3), (1000, 1000.01)])
def test_values_on_and_beside_the_edges(device, dtype, limits):
    edges = np.histogram_bin_edges(np.empty(0, dtype), 49, limits)
    beside = [np.nextafter(edges, edges.dtype.type(towards)) for towards in (-np.inf, np.inf)]
    values = np.concatenate([edges, *beside, np.array([np.nan, np.inf], dtype)])
    check(lambda xp, x, e: (*xp.histogram(x, 49, limits), *xp.histogram(x, e)), values, edges)


def test_weights_and_density(device):
    def results(xp, x, w):
        return (
            xp.histogram(x, weights=w)[0],
            xp.histogram(x, [-1, 0, 2], weights=w, density=True)[0].astype("float32"),
            xp.histogram(x, density=True)[0],
        )

    check(results, SAMPLE, random(2000, seed=1) ** 2, ulps=64)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_each_type_of_values_and_weights(device, dtype):
    values = np.abs(SAMPLE[:50] * 9).astype(dtype)
    check(lambda xp, x, w: xp.histogram(x, 5, weights=w), SAMPLE[:50], values, ulps=8)
    if values.dtype.kind != "c":
        check(lambda xp, x: [r for v in (x, x[:0], x[:1]) for r in xp.histogram(v, 7)], values)


@pytest.mark.only("cpu")
@pytest.mark.filterwarnings("ignore:.*number of bins")
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimators(device, estimator):
    def results(xp, x):
        cases = [(x, None), (x, (-1, 2)), (x, (50, 60)), (x * 0, None), ((x * 9).astype(int), None)]
        return [r for values, limits in cases for r in xp.histogram(values, estimator, limits)]

    check(results, SAMPLE[:300].astype(float))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bins": (3, 5), "range": [(-1, 1), None]},
        {"bins": [[-1, 0, 3], 4], "density": True},
        {"bins": 3, "weights": SAMPLE[:1000]},
    ],
)
def test_histograms_of_several_variables(device, options):
    def results(xp, points):
        counts, edges = xp.histogramdd(points, **options)
        return counts, *edges, *xp.histogram2d(points[:, 0], points[:, 1], **options)

    check(results, SAMPLE.reshape(1000, 2), ulps=64)


@pytest.mark.only("cpu")
def test_the_forms_of_a_sample(device):
    def results(xp, x):
        samples = [x, [1, 2, 2], [x, x * x, -x], x.reshape(-1, 4), x.reshape(-1, 2)[:0]]
        shared_edges = xp.histogram2d(x, x * x, [-1, 0, 1, 2])
        return *(xp.histogramdd(sample, 3)[0] for sample in samples), *shared_edges

    check(results, SAMPLE)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.bincount(x),
        lambda xp, x: xp.bincount(x.astype("int8")),
        lambda xp, x: xp.bincount([[1]]),
        lambda xp, x: xp.bincount([1], minlength=-1),
        lambda xp, x: xp.bincount([1], x),
        lambda xp, x: xp.bincount([1], [1j]),
        lambda xp, x: xp.histogram(x, 0),
        lambda xp, x: xp.histogram(x, 2.5),
        lambda xp, x: xp.histogram(x, "guess"),
        lambda xp, x: xp.histogram(x, "auto", weights=x),
        lambda xp, x: xp.histogram(x, x),
        lambda xp, x: xp.histogram(x, [[1, 2]]),
        lambda xp, x: xp.histogram(x, range=(2, 1)),
        lambda xp, x: xp.histogram(x * np.nan),
        lambda xp, x: xp.histogram(x, weights=x[1:]),
        lambda xp, x: xp.histogram2d(x, x[1:]),
        lambda xp, x: xp.histogramdd((x, x), [3]),
        lambda xp, x: xp.histogramdd((x, x), range=[(0, 1)]),
        lambda xp, x: xp.histogramdd((x, x), [3, [2, 1]]),
    ],
)
def test_bad_arguments(device, call):
    check_error(call, SAMPLE)


@pytest.mark.only("cpu")
def test_warnings_name_the_users_line(device):
    for call in (lambda: xg.histogram([True]), lambda: xg.histogram([0, 1] * 50, "stone")):
        with pytest.warns(RuntimeWarning) as caught:
            call()
        assert caught[0].filename == __file__
