"""Test data, and comparisons with NumPy."""

import contextlib
import functools
import os
import resource
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import xarrgpu as xg
from xarrgpu._dtypes import SUPPORTED
from xarrgpu._engine import memory
from xarrgpu._engine.flushing import flush_tapes
from xarrgpu._engine.uncounted import Uncounted

DTYPES = [dtype.name for dtype in SUPPORTED]
ROOT = Path(__file__).parent.parent


def has(device, dtype):
    return device.limits.float64 or np.dtype(dtype).name not in ("float64", "complex128")


def random(shape, dtype="float32", seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        small = np.array([0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 32, 63, 64, 100]).astype(dtype)
        return np.concatenate([small, np.array([limits.min, limits.min + 1, limits.max], dtype)])
    limits = np.finfo(dtype)
    values = [0, 1, 0.5, 1.5, 2, 2.5, 0.1, 7, np.inf, limits.max, limits.smallest_subnormal]
    return np.array([*values, *(-np.array(values, dtype=float)), np.nan], dtype)


def assert_same(got, expected, message=""):
    """Require NumPy's shape, type and bits. Only the payloads of NaNs may differ."""
    got, expected = xg.asnumpy(got), np.asarray(expected)
    np.testing.assert_array_equal(got, expected, err_msg=message, strict=True)
    if expected.dtype.kind in "fc":
        for ours, theirs in ((got.real, expected.real), (got.imag, expected.imag)):
            signs_agree = (np.signbit(ours) == np.signbit(theirs)) | np.isnan(theirs)
            assert signs_agree.all(), f"the signs of zeros differ {message}"


def assert_close(got, expected, message="", ulps=64):
    """Require NumPy's shape and type, and floats within `ulps` of the largest finite magnitude."""
    got, expected = xg.asnumpy(got), np.asarray(expected)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected, err_msg=message, strict=True)
        return
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    tolerance = ulps * float(np.finfo(expected.dtype).eps) * scale
    np.testing.assert_allclose(got, expected, 0, tolerance, err_msg=message, strict=True)


def check(function, *hosts, ulps=None):
    """Run `function(xp, *arrays)` with both libraries; compare the results, then the arrays.

    They must have the same bits, unless `ulps` is given.
    """
    compare = assert_same if ulps is None else functools.partial(assert_close, ulps=ulps)
    ours, theirs = [xg.asarray(host) for host in hosts], [np.copy(host) for host in hosts]
    with np.errstate(all="ignore"):
        expected = function(np, *theirs)
    got = function(xg, *ours)
    if expected is not None:
        several = isinstance(expected, (tuple, list))
        got, expected = (got, expected) if several else ([got], [expected])
        xg.evaluate(*got)
        for n, (one, other) in enumerate(zip(got, expected, strict=True)):
            compare(one, other, f"in result {n}")
    for n, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        compare(one, other, f"in argument {n}")


def check_error(function, *hosts, match=None):
    """Require the built-in exception that NumPy raises, with the arrays left as they were."""
    with pytest.raises(Exception) as theirs:  # noqa: PT011
        function(np, *map(np.copy, hosts))
    kind = next(base for base in theirs.type.__mro__ if base.__module__ == "builtins")
    arrays = [xg.asarray(host) for host in hosts]
    with pytest.raises(kind, match=match):
        function(xg, *arrays)
    for array, host in zip(arrays, hosts, strict=True):
        assert_same(array, host)


def is_pending(array):
    """Tell whether it is left without memory once the recorded effects have been launched."""
    flush_tapes(array._runtime)
    return memory.is_pending(array)


def is_uncounted(array):
    return type(array) is Uncounted.kind


def launches(device):
    """Return how many kernels and copies have been enqueued, after the recorded effects."""
    flush_tapes(device._runtime)
    return device._runtime.launches


@contextlib.contextmanager
def file_size_limit(nbytes):
    """Make writes beyond this many bytes of a file fail, as on a disk that fills up."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def costly(*values):
    """Return cases that run only where there is a GPU, or with --thorough."""
    return [pytest.param(value, marks=pytest.mark.costly) for value in values]


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("xarrgpu")]


def python(*arguments, **environment):
    """Run Python on this checkout. A setting of None is removed from the environment."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    merged = {**os.environ, "PYTHONPATH": paths, **environment}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=300,
    )


def output_of(code, **environment):
    result = python("-c", code, **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
