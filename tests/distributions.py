"""Compares samples of random numbers."""

import numpy as np

import xarrgpu as xg


def assert_same_distribution(ours, theirs):
    """Require Kolmogorov and Smirnov's distance to be one that chance exceeds once in 10**5."""
    ours, theirs = (np.sort(xg.asnumpy(each), axis=None) for each in (ours, theirs))
    assert not np.isnan(ours).any()
    points = np.concatenate([ours, theirs])
    below = [np.searchsorted(each, points, "right") / each.size for each in (ours, theirs)]
    assert np.abs(below[0] - below[1]).max() < 2.5 * np.sqrt(1 / ours.size + 1 / theirs.size)


def assert_frequencies(values, probabilities):
    """Require the integers from zero to come about as often as `probabilities` says."""
    counts = np.bincount(xg.asnumpy(values).ravel(), minlength=len(probabilities))
    expected = np.asarray(probabilities) * counts.sum()
    assert counts.shape == expected.shape
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all(), (counts, expected)
