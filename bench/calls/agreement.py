"""Ways to compare a result with the peer's. Each says how two host arrays differ."""

import numpy as np

_TOLERANCE = 2e-3
_SAMPLE = 1 << 16
_PIECE = 1 << 18


def same_form(got, expected):
    """For results whose values are not defined."""


def same_values(got, expected, is_rounded=False):
    """Floats agree within a share of their own size, and of the typical size."""
    if np.array_equal(got, expected):
        return None
    if expected.dtype.kind not in "biufc":
        return f"{got!r:.80} is not {expected!r:.80}"
    got, expected = got.ravel(), expected.ravel()
    if is_rounded or expected.dtype.kind in "fc":
        sample = expected[:: 1 + expected.size // _SAMPLE | 1]
        sizes = np.abs(sample[np.isfinite(sample) & (sample != 0)])
        least = _TOLERANCE * float(np.median(sizes)) if sizes.size else 0.0
        pieces = [slice(start, start + _PIECE) for start in range(0, got.size, _PIECE)]
        wrong = sum(
            np.count_nonzero(~np.isclose(got[at], expected[at], _TOLERANCE, least, equal_nan=True))
            for at in pieces
        )
    else:
        wrong = np.count_nonzero(got != expected)
    return f"{wrong:,} of {got.size:,} elements differ" if wrong else None


def same_counts(got, expected):
    """CuPy computes the edges of bins otherwise, which moves the odd value to the next one."""
    return same_values(got, expected, is_rounded=True)


def same_magnitudes(got, expected):
    """For decompositions, whose signs and order are free."""
    return same_values(*[np.sort(np.abs(each), None) for each in (got, expected)])


def same_halves(got, expected):
    """For a partition at the middle of the last axis."""
    halves = [np.split(each, 2, -1) for each in (got, expected)]
    return same_values(*[np.sort(each) for each in halves])


def same_distribution(got, expected):
    """As many values must lie below each of the peer's quartiles, within six deviations."""
    if got.dtype.kind not in "biuf" or got.size < 64:
        return None
    got, expected = got.ravel()[:_SAMPLE], expected.ravel()[:_SAMPLE]
    for quartile in np.sort(expected)[expected.size // 4 * np.arange(1, 4)]:
        ours, theirs = np.mean(got <= quartile), np.mean(expected <= quartile)
        if abs(ours - theirs) > 6 * np.sqrt(0.5 / got.size):
            return f"a share of {ours:.3f} is at most {quartile}, not {theirs:.3f}"
    return None


def disagreement(check, outputs, expected, with_types):
    """Say how the first wrong output differs, or return None."""
    if len(outputs) != len(expected):
        return f"there are {len(outputs)} outputs, not {len(expected)}"
    for got, wanted in zip(outputs, expected, strict=True):
        if got.shape != wanted.shape or (with_types and got.dtype != wanted.dtype):
            return f"an output is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
        if fault := check(got, wanted):
            return fault
    return None
