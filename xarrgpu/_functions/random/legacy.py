"""`RandomState`: NumPy's older interface, on the same bit generator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import INT64, UINT64
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.placement import as_piece
from xarrgpu._functions.random import continuous, discrete, multivariate, sampling
from xarrgpu._functions.random.generator import Generator
from xarrgpu._functions.random.repeats import repeatable
from xarrgpu._functions.random.state import Philox4x32, host_seed

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def checked_seed(seed: Any) -> Any:
    """Return a seed, if it is made of the 32-bit integers that this interface allows."""
    if seed is None:
        return None
    words = np.asarray(host_seed(seed))
    if words.size and words.dtype.kind not in "biu" and not isinstance(seed, int):
        raise TypeError(f"a seed must be an integer or a sequence of them, not {seed!r}")
    if words.size == 0 or words.ndim > 1:
        raise ValueError(f"a seed must be one-dimensional and not empty, not shape {words.shape}")
    if words.min() < 0 or int(words.max()) >= 2**32:
        raise ValueError(f"Seed must be between 0 and 2**32 - 1, not {seed}")
    return words.astype(INT64).tolist()


class RandomState(continuous.Continuous, discrete.Discrete):
    """For the same seed, it draws what `Generator` draws."""

    def __init__(self, seed: Any = None) -> None:
        if not isinstance(seed, Philox4x32):
            seed = Philox4x32(
                seed if isinstance(seed, np.random.BitGenerator) else checked_seed(seed)
            )
        super().__init__(seed)

    def seed(self, seed: Any = None) -> None:
        """Start again from `seed`, or from the system's entropy."""
        self._bits._reseed(checked_seed(seed))

    def get_state(self, legacy: bool = True) -> Any:
        """Return what `set_state` takes: a tuple laid out like NumPy's, or else a dict."""
        state = self._bits.state
        if not legacy:
            return state
        words = np.array([state["state"]["key"], state["state"]["call"]], UINT64)
        return state["bit_generator"], words, 0, 0, 0.0

    def set_state(self, state: Any) -> None:
        if not isinstance(state, Mapping):
            name, (key, call, *_) = state[:2]
            state = {"bit_generator": name, "state": {"key": key, "call": call}}
        self._bits.state = state

    def random_sample(self, size: Any = None) -> ndarray:
        """Draw uniformly from [0, 1)."""
        return Generator(self._bits).random(size)

    random = random_sample

    def rand(self, *shape: int) -> ndarray:
        """Draw uniformly from [0, 1), with one argument for each axis."""
        return self.random_sample(shape or None)

    def randn(self, *shape: int) -> ndarray:
        """Draw standard normal values, with one argument for each axis."""
        return self.standard_normal(shape or None)

    @repeatable
    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Any = None) -> ndarray:
        """Draw uniformly from `low` towards `high`."""
        return continuous.uniform(self._bits, low, high, size, may_descend=True)

    @repeatable
    def randint(
        self, low: ArrayLike, high: ArrayLike = None, size: Any = None, dtype: DTypeLike = int
    ) -> ndarray:
        """Draw integers from `low` up to `high`, or from zero up to the only bound given."""
        drawn = discrete.integers(self._bits, low, high, size, dtype, endpoint=False)
        is_number = size is None and not drawn.ndim and (dtype is int or dtype is bool)
        return cast("ndarray", drawn.item()) if is_number else drawn

    @repeatable
    def random_integers(self, low: ArrayLike, high: ArrayLike = None, size: Any = None) -> ndarray:
        """Like `randint`, but including `high`, and by default from one."""
        low, high = (1, low) if high is None else (low, high)
        return discrete.integers(self._bits, low, high, size, INT64, endpoint=True)

    def tomaxint(self, size: Any = None) -> ndarray:
        return self.randint(2**63, size=size)

    def standard_normal(self, size: Any = None) -> ndarray:
        return Generator(self._bits).standard_normal(size)

    def standard_exponential(self, size: Any = None) -> ndarray:
        return Generator(self._bits).standard_exponential(size)

    def standard_gamma(self, shape: ArrayLike, size: Any = None) -> ndarray:
        return Generator(self._bits).standard_gamma(shape, size)

    @repeatable
    def dirichlet(self, alpha: ArrayLike, size: Any = None) -> ndarray:
        """Draw vectors of shares that sum to one, along a new last axis."""
        return multivariate.dirichlet(self._bits, alpha, size, may_be_zero=False)

    @repeatable
    def multinomial(self, n: ArrayLike, pvals: ArrayLike, size: Any = None) -> ndarray:
        """Count how often each outcome comes in `n` trials."""
        return multivariate.multinomial(self._bits, n, pvals, size)

    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
    ) -> ndarray:
        return Generator(self._bits).multivariate_normal(mean, cov, size, check_valid, tol)

    @repeatable
    def permutation(self, x: ArrayLike) -> ndarray:
        """Return a copy of `x` with its rows shuffled; for an integer, a shuffled `arange(x)`."""
        return sampling.permutation(self._bits, x, 0)

    @repeatable
    def shuffle(self, x: ArrayLike) -> None:
        """Reorder the rows of an array, or the items of a list, in place."""
        sampling.shuffle(self._bits, x, 0)

    @repeatable
    def choice(
        self, a: ArrayLike, size: Any = None, replace: bool = True, p: ArrayLike = None
    ) -> ndarray:
        """Draw elements of `a`, or integers below it."""
        population = as_piece(a)
        if population.ndim > 1:
            raise ValueError(f"a must be 1-dimensional, not of shape {population.shape}")
        return sampling.choice(self._bits, population, size, replace, p, 0)
