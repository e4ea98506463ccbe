"""`Generator` and `default_rng`: NumPy's present interface."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.random import continuous, discrete, multivariate, sampling
from xarrgpu._functions.random.draws import Draw
from xarrgpu._functions.random.parameters import NON_NEGATIVE, real
from xarrgpu._functions.random.repeats import repeatable
from xarrgpu._functions.random.state import Philox4x32, Source

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Generator(continuous.Continuous, discrete.Discrete):
    """Draws on the device of the parameters, or else on the current one.

    The values are not NumPy's. They depend on the seed and the sequence of calls, and a longer
    draw from one distribution begins with the shorter one. One of NumPy's bit generators only
    supplies the seed.
    """

    def __init__(self, bit_generator: Philox4x32 | np.random.BitGenerator) -> None:
        if isinstance(bit_generator, np.random.BitGenerator):
            bit_generator = Philox4x32(bit_generator)
        elif not isinstance(bit_generator, Philox4x32):
            raise TypeError(
                f"Generator takes a bit generator, not {type(bit_generator).__name__}: "
                "pass a seed to default_rng"
            )
        super().__init__(bit_generator)

    @property
    def bit_generator(self) -> Philox4x32:
        return self._bits

    def spawn(self, n_children: int) -> list[Self]:
        """Return new generators that are independent of this one and of each other."""
        return [type(self)(child) for child in self._bits.spawn(n_children)]

    @repeatable
    def random(self, size: Any = None, dtype: DTypeLike = float, out: ArrayLike = None) -> ndarray:
        """Draw uniformly from [0, 1)."""
        draw = Draw(self._bits, size, dtype=dtype, out=out)
        return draw.finish(draw.uniform())

    @repeatable
    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Any = None) -> ndarray:
        """Draw uniformly from `low` up to `high`."""
        return continuous.uniform(self._bits, low, high, size, may_descend=False)

    @repeatable
    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike = None,
        size: Any = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
    ) -> ndarray:
        """Draw integers from `low` up to `high`, or from zero up to the only bound given."""
        return discrete.integers(self._bits, low, high, size, dtype, endpoint)

    @repeatable
    def standard_normal(
        self, size: Any = None, dtype: DTypeLike = float, out: ArrayLike = None
    ) -> ndarray:
        draw = Draw(self._bits, size, dtype=dtype, out=out)
        return draw.finish(draw.normal())

    @repeatable
    def standard_exponential(
        self, size: Any = None, dtype: DTypeLike = float, method: str = "zig", out: ArrayLike = None
    ) -> ndarray:
        """Draw waiting times with mean one. Either `method` is done by inversion."""
        draw = Draw(self._bits, size, dtype=dtype, out=out)
        return draw.finish(draw.exponential())

    @repeatable
    def standard_gamma(
        self, shape: ArrayLike, size: Any = None, dtype: DTypeLike = float, out: ArrayLike = None
    ) -> ndarray:
        draw = Draw(self._bits, size, real(shape, "shape", NON_NEGATIVE), dtype=dtype, out=out)
        return draw.finish(draw.gamma(*draw.parameters), draw.real)

    @repeatable
    def dirichlet(self, alpha: ArrayLike, size: Any = None) -> ndarray:
        """Draw vectors of shares that sum to one, along a new last axis."""
        return multivariate.dirichlet(self._bits, alpha, size, may_be_zero=True)

    @repeatable
    def multinomial(self, n: ArrayLike, pvals: ArrayLike, size: Any = None) -> ndarray:
        """Count how often each outcome, along the last axis of `pvals`, comes in `n` trials."""
        return multivariate.multinomial(self._bits, n, pvals, size)

    @repeatable
    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> ndarray:
        """Draw Gaussian vectors. The methods "svd" and "eigh" are one and the same here."""
        return multivariate.multivariate_normal(
            self._bits, mean, cov, size, check_valid, tol, method
        )

    @repeatable
    def multivariate_hypergeometric(
        self, colors: ArrayLike, nsample: int, size: Any = None, method: str = "marginals"
    ) -> ndarray:
        """Count each colour among `nsample` items. Both methods are one and the same here."""
        return multivariate.multivariate_hypergeometric(self._bits, colors, nsample, size, method)

    @repeatable
    def permutation(self, x: ArrayLike, axis: int = 0) -> ndarray:
        """Return a copy of `x` shuffled along `axis`; for an integer, a shuffled `arange(x)`."""
        return sampling.permutation(self._bits, x, axis)

    @repeatable
    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: ArrayLike = None) -> ndarray:
        """Shuffle each line along `axis` by itself, or all the elements together."""
        return sampling.permuted(self._bits, x, axis, out)

    @repeatable
    def shuffle(self, x: ArrayLike, axis: int = 0) -> None:
        """Reorder the slices of an array, or the items of a list, in place."""
        sampling.shuffle(self._bits, x, axis)

    @repeatable
    def choice(
        self,
        a: ArrayLike,
        size: Any = None,
        replace: bool = True,
        p: ArrayLike = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> ndarray:
        """Draw slices of `a`, or integers below it. The order is random, whatever `shuffle`."""
        return sampling.choice(self._bits, a, size, replace, p, axis)


def default_rng(seed: Any = None) -> Generator:
    """Return a generator for any seed that `Philox4x32` takes. One of ours shares its state."""
    if isinstance(seed, Generator):
        return seed
    if isinstance(seed, Source):
        seed = seed._bits
    return Generator(seed if isinstance(seed, Philox4x32) else Philox4x32(seed))
