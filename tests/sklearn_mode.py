"""scikit-learn's array API mode. test_array_api_modes.py runs this file, with SCIPY_ARRAY_API=1."""

import numpy as np
import pytest
import sklearn
from array_api_modes import assert_matches, placing, staying_on
from elsewhere import other_device
from sklearn import metrics
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import xarrgpu as xg

pytestmark = [
    pytest.mark.composed,
    pytest.mark.filterwarnings(r"ignore:linalg\.:xarrgpu.HostFallbackWarning"),
]

IMAGES, DIGITS = load_digits(return_X_y=True)
# Each library has its own decompositions. This is 2e-7 of the largest value in float64, and 2e-3 in
# float32.
ULPS = {"float64": 2**30, "float32": 2**14}

# An estimator, the fitted attributes to compare, and the methods.
ESTIMATORS = {
    "StandardScaler": (StandardScaler(), "mean_ var_ scale_", "transform inverse_transform"),
    "MinMaxScaler": (MinMaxScaler(), "min_ scale_", "transform"),
    "PCA": (PCA(8), "components_ mean_ explained_variance_ratio_", "transform"),
    "PCA by SVD": (
        PCA(8, svd_solver="full", whiten=True),
        "components_ singular_values_ noise_variance_",
        "transform",
    ),
    "Ridge": (Ridge(alpha=100, solver="svd"), "coef_ intercept_", "predict"),
    "LinearDiscriminantAnalysis": (
        LinearDiscriminantAnalysis(),
        "classes_ priors_ means_ coef_ intercept_ explained_variance_ratio_",
        "decision_function",
    ),
}


@pytest.fixture(autouse=True)
def _dispatch_with_another_device_current(device):
    with other_device(), sklearn.config_context(array_api_dispatch=True):
        yield


@pytest.mark.parametrize("dtype", ULPS)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(device, name, dtype):
    estimator, attributes, methods = ESTIMATORS[name]
    images = IMAGES.astype(dtype)
    x, y = map(placing(device), (images, DIGITS))
    ours = sklearn.clone(estimator).fit(x, y)
    with sklearn.config_context(array_api_dispatch=False):
        theirs = sklearn.clone(estimator).fit(images, DIGITS)
        expected = [getattr(theirs, method)(images) for method in methods.split()]
    with staying_on(device):
        got = [getattr(ours, method)(x) for method in methods.split()]
    assert_matches(device, got, expected, ULPS[dtype])
    for attribute in attributes.split():
        fitted, wanted = getattr(ours, attribute), getattr(theirs, attribute)
        # Whether a statistic is kept in float64 depends on the mode.
        wanted = np.asarray(wanted).astype(fitted.dtype)
        assert_matches(device, fitted, wanted, ULPS[dtype] * widening(dtype, fitted), attribute)
    np.testing.assert_array_equal(x, images, "the input has changed")


def widening(dtype, fitted):
    """Return how many ulps of a fitted attribute make one of the data."""
    return np.finfo(dtype).eps / np.finfo(fitted.dtype).eps if fitted.dtype.kind == "f" else 1


@pytest.mark.parametrize("name", ["StandardScaler", "PCA", "PCA by SVD", "Ridge"])
def test_fitting_downloads_no_data(device, name):
    x, y = map(placing(device), (IMAGES, DIGITS))
    # Only strict mode sees DLPack's exports on the CPU, but it refuses OpenCL's fallbacks.
    mode = (
        xg.testing.lenient()
        if device.backend == "opencl"
        else xg.testing.strict(allow_scalars=True)
    )
    with staying_on(device), mode:
        sklearn.clone(ESTIMATORS[name][0]).fit(x, y)


def test_discriminants_classify_and_project(device):
    x, y = map(placing(device), (IMAGES, DIGITS))
    ours = LinearDiscriminantAnalysis().fit(x, y)
    theirs = LinearDiscriminantAnalysis().fit(IMAGES, DIGITS)
    got = ours.predict(x), ours.predict_proba(x), abs(ours.transform(x))
    # The sign of each direction is the SVD's choice.
    expected = theirs.predict(IMAGES), theirs.predict_proba(IMAGES), abs(theirs.transform(IMAGES))
    assert_matches(device, got, expected, ULPS["float64"])
    assert ours.score(x, y) == pytest.approx(theirs.score(IMAGES, DIGITS))


def test_host_targets_follow_the_data(device):
    ours = Ridge(solver="svd").fit(xg.asarray(IMAGES, device=device), DIGITS)
    theirs = Ridge(solver="svd").fit(IMAGES, DIGITS)
    assert_matches(device, ours.coef_, theirs.coef_, ULPS["float64"])


def test_a_pipeline_is_split_validated_and_scored(device):
    def study(x, y):
        model = make_pipeline(
            StandardScaler(), PCA(20, svd_solver="full"), LinearDiscriminantAnalysis()
        )
        x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0)
        predicted = model.fit(x_train, y_train).predict(x_test)
        scores = cross_val_score(model, x, y, cv=2, error_score="raise")
        return (
            predicted,
            metrics.f1_score(y_test, predicted, average=None),
            metrics.accuracy_score(y_test, predicted),
            float(scores.mean()),
        )

    got = study(*map(placing(device), (IMAGES, DIGITS)))
    assert_matches(device, got, study(IMAGES, DIGITS), ulps=64)


def test_missing_values_are_refused(device):
    images = IMAGES.copy()
    images[5, 7] = np.nan
    with pytest.raises(ValueError, match="contains NaN"):
        PCA(2).fit(xg.asarray(images, device=device))
