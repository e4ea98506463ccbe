"""What the tests of SciPy's and scikit-learn's array API modes share."""

import contextlib
import functools
import warnings

import numpy as np
from support import assert_close

import xarrgpu as xg


def placing(device):
    return functools.partial(xg.asarray, device=device)


@contextlib.contextmanager
def staying_on(device):
    """Refuse host work and downloads, scalars aside. OpenCL lacks some decompositions."""
    with warnings.catch_warnings(), xg.profile() as profile:
        if device.backend == "opencl":
            warnings.filterwarnings("ignore", r"linalg\.", xg.HostFallbackWarning)
        yield
    fallbacks = [each for each in profile.records if each.kind == "fallback"]
    downloaded = sum(each.nbytes for each in profile.records if each.kind == "download")
    assert device.backend == "opencl" or not fallbacks
    assert downloaded - sum(each.nbytes for each in fallbacks) < 1024, str(profile)


def assert_matches(device, got, expected, ulps, name=""):
    """Require NumPy's result, with each array in it on `device`."""
    if isinstance(expected, (tuple, list)):
        for ours, theirs in zip(got, expected, strict=True):
            assert_matches(device, ours, theirs, ulps, name)
        return
    if isinstance(expected, np.ndarray) or isinstance(got, xg.ndarray):
        assert type(got) is xg.ndarray, name
        assert got.device is device, name
    assert_close(got, expected, name, ulps)
