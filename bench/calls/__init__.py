"""The benchmark of every public function: its cases, and the means to check and time them."""

from calls import arithmetic, draws, indexing, linear_algebra, manipulation, reductions, sorting

# A run that is short of time leaves out the last ones, which are the most alike.
CASES = [
    *indexing.CASES,
    *sorting.CASES,
    *linear_algebra.CASES,
    *reductions.CASES,
    *manipulation.CASES,
    *draws.CASES,
    *arithmetic.CASES,
    *draws.LEGACY_CASES,
]
