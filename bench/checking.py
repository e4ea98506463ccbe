"""Checks of a benchmark's results. A failed one ends the run."""

import numpy as np


def same(got, expected):
    if not np.array_equal(got, expected):
        raise SystemExit("a result differs from NumPy's")


def close(tolerance):
    """Return a check of the largest error, as a share of the largest value."""

    def check(got, expected):
        if not np.max(np.abs(got - expected)) <= tolerance * np.max(np.abs(expected)):
            raise SystemExit("a result is too far from NumPy's")

    return check
