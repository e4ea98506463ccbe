"""The distributions of integers that `Generator` and `RandomState` share."""

from __future__ import annotations

import builtins
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, FLOAT64, INT64, UINT64, canonical
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions.creation import empty
from xarrgpu._functions.elementwise import astype, ceil, exp, log1p, maximum, minimum, where
from xarrgpu._functions.fetching import asnumpy
from xarrgpu._functions.operands import ArrayLike, new_shape, runtime_of
from xarrgpu._functions.placement import as_piece
from xarrgpu._functions.random.draws import Draw
from xarrgpu._functions.random.parameters import (
    ABOVE_ONE,
    LARGEST_MEAN,
    LARGEST_URN,
    MEAN_COUNT,
    POSITIVE_NUMBER,
    POSITIVE_PROBABILITY,
    PROBABILITY,
    PROBABILITY_BELOW_ONE,
    Parameter,
    real,
    refuse,
    trials,
)
from xarrgpu._functions.random.repeats import repeatable
from xarrgpu._functions.random.state import Philox4x32, Source
from xarrgpu._kernels.tiling import ceil_divide

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def integers(
    bits: Philox4x32, low: ArrayLike, high: ArrayLike, size: Any, dtype: DTypeLike, endpoint: bool
) -> ndarray:
    wanted = canonical(dtype)
    if wanted.kind not in "biu":
        raise TypeError(f"Unsupported dtype {wanted} for integers")
    start, stop = map(_whole, (0, low) if high is None else (low, high))
    if size is not None and 0 in new_shape(size):
        return empty(size, wanted, device=runtime_of((start, stop)).device)
    excluded = int(not endpoint)
    least, most = (0, 1) if wanted == BOOL else (np.iinfo(wanted).min, np.iinfo(wanted).max)
    refuse(start < least, f"low is out of bounds for {wanted}")
    refuse(stop > most + excluded, f"high is out of bounds for {wanted}")
    if endpoint:
        refuse(start > stop, "high < 0" if high is None else "low > high")
    else:
        refuse(start >= stop, "high <= 0" if high is None else "low >= high")
    # Whatever the signs, arithmetic that wraps at 64 bits gives the right width and sum.
    draw = Draw(bits, size, _wrapped(start), _wrapped(stop))
    start, stop = draw.parameters
    return draw.finish_on_device(start + draw.bounded(stop - start - excluded), wanted)


def _whole(bound: ArrayLike) -> Parameter:
    """Return a bound exactly: as an integer array, or in Python's integers if it needs them."""
    array = as_piece(bound)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"the bounds of integers must be real numbers, not {array.dtype}")
    if not isinstance(array, np.ndarray):
        return array if array.dtype.kind in "iu" else astype(array, INT64)
    if array.ndim == 0:
        return int(array)
    # A list of integers that no one type holds would be rounded to floats.
    return array if array.dtype.kind in "iu" else np.frompyfunc(int, 1, 1)(np.array(bound, object))


def _wrapped(bound: Parameter) -> Parameter:
    if isinstance(bound, int):
        return np.array(bound % 2**64, UINT64)
    return (bound % 2**64 if bound.dtype == object else bound).astype(UINT64)


def _geometric(draw: Draw, p: ndarray) -> ndarray:
    count = maximum(ceil(draw.exponential() / -log1p(-p)), 1)
    return where(count < 2.0**63, astype(count, INT64), 2**63 - 1)


class Discrete(Source):
    def bytes(self, length: int) -> builtins.bytes:
        """Return `length` random bytes, which waits for the device."""
        count = operator.index(length)
        if count < 0:
            raise ValueError(f"the length must not be negative, as {count} is")
        words = asnumpy(Draw(self._bits, ceil_divide(count, 8)).words())
        return words.astype("<u8", copy=False).tobytes()[:count]

    @repeatable
    def poisson(self, lam: ArrayLike = 1.0, size: Any = None) -> ndarray:
        """Draw counts of independent events, with mean `lam`."""
        draw = Draw(self._bits, size, real(lam, "lam", MEAN_COUNT))
        return draw.finish(draw.poisson(*draw.parameters))

    @repeatable
    def binomial(self, n: ArrayLike, p: ArrayLike, size: Any = None) -> ndarray:
        """Draw the number of successes in `n` trials, each with probability `p`."""
        draw = Draw(self._bits, size, trials(n), real(p, "p", PROBABILITY))
        return draw.finish(draw.binomial(*draw.parameters))

    @repeatable
    def negative_binomial(self, n: ArrayLike, p: ArrayLike, size: Any = None) -> ndarray:
        """Draw the number of failures before the `n`th success."""
        n, p = real(n, "n", POSITIVE_NUMBER), real(p, "p", POSITIVE_PROBABILITY)
        with np.errstate(all="ignore"):
            if isinstance(n, Tensor) or isinstance(p, Tensor):
                dtype = runtime_of((n, p)).working(FLOAT64)
                n, p = n.astype(dtype, copy=False), p.astype(dtype, copy=False)
            odds = (1 - p) / p
            refuse(odds * (n + 10 * n**0.5) > LARGEST_MEAN, "n too large or p too small")
        draw = Draw(self._bits, size, n, odds)
        n, odds = draw.parameters
        return draw.finish(draw.poisson(minimum(odds * draw.gamma(n), LARGEST_MEAN)))

    @repeatable
    def geometric(self, p: ArrayLike, size: Any = None) -> ndarray:
        """Draw the number of trials up to and including the first success."""
        draw = Draw(self._bits, size, real(p, "p", POSITIVE_PROBABILITY))
        return draw.finish(_geometric(draw, draw.parameters[0]))

    @repeatable
    def logseries(self, p: ArrayLike, size: Any = None) -> ndarray:
        """Draw integers from one up, each `k` with a probability in proportion to `p**k / k`."""
        # In float32, a probability near one could round to it, so this comes before the upload.
        draw = Draw(self._bits, size, np.log1p(-real(p, "p", PROBABILITY_BELOW_ONE)))
        # Kemp's mixture of geometric distributions.
        return draw.finish(_geometric(draw, exp(draw.parameters[0] * draw.uniform())))

    @repeatable
    def zipf(self, a: ArrayLike, size: Any = None) -> ndarray:
        """Draw integers from one up, each `k` with a probability in proportion to `k**-a`."""
        draw = Draw(self._bits, size, real(a, "a", ABOVE_ONE) - 1)
        return draw.finish(draw.zipf(*draw.parameters))

    @repeatable
    def hypergeometric(
        self, ngood: ArrayLike, nbad: ArrayLike, nsample: ArrayLike, size: Any = None
    ) -> ndarray:
        """Draw how many of `nsample` items, taken without replacement, are good."""
        good, bad, sample = trials(ngood, "ngood"), trials(nbad, "nbad"), trials(nsample, "nsample")
        for kind in (good, bad):
            refuse(kind > LARGEST_URN, f"both ngood and nbad must be less than {LARGEST_URN + 1}")
        refuse(good + bad < sample, "ngood + nbad < nsample")
        draw = Draw(self._bits, size, good, bad, sample)
        return draw.finish(draw.hypergeometric(*draw.parameters))
