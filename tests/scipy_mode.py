"""SciPy's array API mode. test_array_api_modes.py runs this file, with SCIPY_ARRAY_API=1."""

from types import SimpleNamespace

import numpy as np
import pytest
from array_api_modes import assert_matches, placing, staying_on
from elsewhere import other_device
from scipy import cluster, fft, integrate, signal, special, stats
from support import random

pytestmark = pytest.mark.composed

ULPS = 4096


def sample(place):
    x, y = (random((6, 64), "float64", seed) for seed in range(2))
    return SimpleNamespace(
        x=place(x),
        y=place(y),
        single=place(x.astype("float32")),
        positive=place(np.abs(x) + 0.1),
        gaps=place(np.where(y > 1, np.nan, x)),
        extreme=place(np.array([[1000, 1000, 999], [-np.inf, -1000, -1001], [-np.inf] * 3])),
        counts=place(random((6, 64), "uint8").astype("int64") % 9),
    )


ON_ANY_DEVICE = {
    "logsumexp": lambda s: (special.logsumexp(s.x), special.logsumexp(s.single, axis=1)),
    "logsumexp extreme": lambda s: special.logsumexp(s.extreme, axis=1),
    "logsumexp signed": lambda s: special.logsumexp(s.x, 0, s.y, keepdims=True, return_sign=True),
    "logsumexp integers": lambda s: special.logsumexp(s.counts, axis=0),
    "softmax": lambda s: (special.softmax(s.x, 1), special.log_softmax(s.x, 1)),
    "zscore": lambda s: (stats.zscore(s.x), stats.zscore(s.single, axis=1, ddof=1)),
    "zscore with NaN": lambda s: stats.zscore(s.gaps, axis=1, nan_policy="omit"),
    "zscore integers": lambda s: stats.zscore(s.counts, axis=None),
    "rfft": lambda s: (fft.rfft(s.x), fft.rfft(s.single, n=10, axis=0, norm="ortho")),
    "irfft": lambda s: fft.irfft(fft.rfft(s.x)),
    "fft2": lambda s: fft.fftshift(fft.fft2(s.x + 1j * s.y)),
    "moments": lambda s: (stats.skew(s.x, axis=1), stats.kurtosis(s.x, axis=1), stats.sem(s.x)),
    "means": lambda s: (stats.gmean(s.positive), stats.hmean(s.positive)),
    "trapezoid": lambda s: integrate.trapezoid(s.x),
    "whiten": lambda s: cluster.vq.whiten(s.x),
}

# In these SciPy makes arrays without naming a device.
ON_THE_CURRENT_DEVICE = {
    "fftconvolve": lambda s: signal.fftconvolve(s.x, s.y),
    "cumulative_trapezoid": lambda s: integrate.cumulative_trapezoid(s.x, initial=0),
    "rankdata": lambda s: stats.rankdata(s.x, axis=1),
    "ttest_ind": lambda s: tuple(stats.ttest_ind(s.x, s.y, axis=1)),
    "pearsonr": lambda s: tuple(stats.pearsonr(s.x, s.y, axis=1)),
}


def check(device, compute):
    arrays = sample(placing(device))
    with staying_on(device):
        got = compute(arrays)
    assert_matches(device, got, compute(sample(np.array)), ULPS)


@pytest.mark.parametrize("name", ON_ANY_DEVICE)
def test_on_a_device_that_is_not_current(device, name):
    with other_device():
        check(device, ON_ANY_DEVICE[name])


@pytest.mark.parametrize("name", ON_THE_CURRENT_DEVICE)
def test_on_the_current_device(device, name):
    check(device, ON_THE_CURRENT_DEVICE[name])
