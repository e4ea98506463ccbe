"""The distributions of real numbers that `Generator` and `RandomState` share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._functions.elementwise import clip, exp, expm1, log, maximum, rint, sqrt, where
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.random.draws import Draw
from xarrgpu._functions.random.parameters import (
    NON_NEGATIVE,
    POSITIVE,
    holds_anywhere,
    real,
    refuse,
)
from xarrgpu._functions.random.repeats import repeatable
from xarrgpu._functions.random.state import Philox4x32, Source

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# Beyond this, a noncentrality is no longer drawn as a count, which could overflow.
_LARGEST_COUNTED = 1e18


def uniform(
    bits: Philox4x32, low: ArrayLike, high: ArrayLike, size: Any, may_descend: bool
) -> ndarray:
    start = real(low)
    with np.errstate(all="ignore"):
        span = real(high) - start
    if holds_anywhere(~(abs(span) < math.inf)):
        raise OverflowError("high - low range exceeds valid bounds")
    if not may_descend:
        refuse(span < 0, "high - low < 0")
    draw = Draw(bits, size, start, span)
    start, span = draw.parameters
    return draw.finish(start + span * draw.uniform())


def _chisquare(draw: Draw, df: ndarray) -> ndarray:
    return 2 * draw.gamma(df / 2)


def _noncentral_chisquare(draw: Draw, df: ndarray, nonc: ndarray) -> ndarray:
    """Mix over a Poisson count. A NaN or an enormous `nonc` is added instead, with its spread."""
    counted = where(nonc < _LARGEST_COUNTED, nonc, 0)
    rest = sqrt(nonc - counted)
    halves = df / 2 + draw.poisson(counted / 2)
    return 2 * draw.gamma(halves.astype(draw.real)) + rest * (rest + 2 * draw.normal())


class Continuous(Source):
    def _located(self, size: Any, loc: ArrayLike, scale: ArrayLike, name: str = "scale") -> Draw:
        return Draw(self._bits, size, real(loc), real(scale, name, NON_NEGATIVE))

    @repeatable
    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> ndarray:
        """Draw from the Gaussian with mean `loc` and standard deviation `scale`."""
        draw = self._located(size, loc, scale)
        loc, scale = draw.parameters
        return draw.finish(loc + scale * draw.normal())

    @repeatable
    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Any = None) -> ndarray:
        """Draw values whose logarithm is normal, with that `mean` and `sigma`."""
        draw = self._located(size, mean, sigma, "sigma")
        mean, sigma = draw.parameters
        return draw.finish(exp(mean + sigma * draw.normal()))

    @repeatable
    def laplace(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> ndarray:
        draw = self._located(size, loc, scale)
        loc, scale = draw.parameters
        return draw.finish(loc + scale * (draw.exponential() - draw.exponential()))

    @repeatable
    def logistic(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> ndarray:
        draw = self._located(size, loc, scale)
        loc, scale = draw.parameters
        return draw.finish(loc + scale * log(expm1(draw.exponential())))

    @repeatable
    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> ndarray:
        draw = self._located(size, loc, scale)
        loc, scale = draw.parameters
        return draw.finish(loc - scale * log(draw.exponential()))

    @repeatable
    def exponential(self, scale: ArrayLike = 1.0, size: Any = None) -> ndarray:
        """Draw waiting times with mean `scale`."""
        draw = Draw(self._bits, size, real(scale, "scale", NON_NEGATIVE))
        return draw.finish(draw.parameters[0] * draw.exponential())

    @repeatable
    def rayleigh(self, scale: ArrayLike = 1.0, size: Any = None) -> ndarray:
        draw = Draw(self._bits, size, real(scale, "scale", NON_NEGATIVE))
        return draw.finish(draw.parameters[0] * sqrt(2 * draw.exponential()))

    @repeatable
    def weibull(self, a: ArrayLike, size: Any = None) -> ndarray:
        draw = Draw(self._bits, size, real(a, "a", NON_NEGATIVE))
        (a,) = draw.parameters
        return draw.finish(where(a == 0, 0, draw.exponential() ** (1 / a)))

    @repeatable
    def pareto(self, a: ArrayLike, size: Any = None) -> ndarray:
        """Draw from the Pareto distribution of the second kind, which starts at zero."""
        draw = Draw(self._bits, size, real(a, "a", POSITIVE))
        return draw.finish(expm1(draw.exponential() / draw.parameters[0]))

    @repeatable
    def power(self, a: ArrayLike, size: Any = None) -> ndarray:
        """Draw from the density `a * x**(a - 1)` between zero and one."""
        draw = Draw(self._bits, size, real(a, "a", POSITIVE))
        return draw.finish(exp(-draw.exponential() / draw.parameters[0]))

    @repeatable
    def standard_cauchy(self, size: Any = None) -> ndarray:
        draw = Draw(self._bits, size)
        return draw.finish(draw.normal() / draw.normal())

    @repeatable
    def triangular(
        self, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Any = None
    ) -> ndarray:
        left, mode, right = real(left), real(mode), real(right)
        refuse(left > mode, "left > mode")
        refuse(mode > right, "mode > right")
        refuse(left == right, "left == right")
        draw = Draw(self._bits, size, left, mode, right)
        left, mode, right = draw.parameters
        width, share = right - left, draw.uniform()
        rising = left + sqrt(share * width * (mode - left))
        falling = right - sqrt((1 - share) * width * (right - mode))
        return draw.finish(where(share * width <= mode - left, rising, falling))

    @repeatable
    def wald(self, mean: ArrayLike, scale: ArrayLike, size: Any = None) -> ndarray:
        """Draw from the inverse Gaussian distribution."""
        draw = Draw(self._bits, size, real(mean, "mean", POSITIVE), real(scale, "scale", POSITIVE))
        mean, scale = draw.parameters
        # The two candidates are the mean times and over this ratio.
        half = draw.normal() ** 2 * (mean / (2 * scale))
        ratio = 1 + half + sqrt(half * (half + 2))
        return draw.finish(where(draw.uniform() * (1 + ratio) < 1, mean * ratio, mean / ratio))

    @repeatable
    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Any = None) -> ndarray:
        given = real(shape, "shape", NON_NEGATIVE), real(scale, "scale", NON_NEGATIVE)
        draw = Draw(self._bits, size, *given)
        shape, scale = draw.parameters
        return draw.finish(scale * draw.gamma(shape))

    @repeatable
    def beta(self, a: ArrayLike, b: ArrayLike, size: Any = None) -> ndarray:
        draw = Draw(self._bits, size, real(a, "a", POSITIVE), real(b, "b", POSITIVE))
        # Any smaller, and both exponents could be infinite.
        shapes = [maximum(each, 64 * np.finfo(draw.real).tiny) for each in draw.parameters]
        (a, a_exponent), (b, b_exponent) = map(draw.gamma_parts, shapes)
        return draw.finish(a / (a + b * exp(b_exponent - a_exponent)))

    @repeatable
    def chisquare(self, df: ArrayLike, size: Any = None) -> ndarray:
        draw = Draw(self._bits, size, real(df, "df", POSITIVE))
        return draw.finish(_chisquare(draw, *draw.parameters))

    @repeatable
    def noncentral_chisquare(self, df: ArrayLike, nonc: ArrayLike, size: Any = None) -> ndarray:
        draw = Draw(self._bits, size, real(df, "df", POSITIVE), real(nonc, "nonc", NON_NEGATIVE))
        return draw.finish(_noncentral_chisquare(draw, *draw.parameters))

    @repeatable
    def standard_t(self, df: ArrayLike, size: Any = None) -> ndarray:
        draw = Draw(self._bits, size, real(df, "df", POSITIVE))
        (df,) = draw.parameters
        return draw.finish(draw.normal() * sqrt(df / _chisquare(draw, df)))

    @repeatable
    def f(self, dfnum: ArrayLike, dfden: ArrayLike, size: Any = None) -> ndarray:
        given = real(dfnum, "dfnum", POSITIVE), real(dfden, "dfden", POSITIVE)
        draw = Draw(self._bits, size, *given)
        above, below = (_chisquare(draw, df) / df for df in draw.parameters)
        return draw.finish(above / below)

    @repeatable
    def noncentral_f(
        self, dfnum: ArrayLike, dfden: ArrayLike, nonc: ArrayLike, size: Any = None
    ) -> ndarray:
        given = real(dfnum, "dfnum", POSITIVE), real(dfden, "dfden", POSITIVE)
        draw = Draw(self._bits, size, *given, real(nonc, "nonc", NON_NEGATIVE))
        dfnum, dfden, nonc = draw.parameters
        above = _noncentral_chisquare(draw, dfnum, nonc) / dfnum
        return draw.finish(above / (_chisquare(draw, dfden) / dfden))

    @repeatable
    def vonmises(self, mu: ArrayLike, kappa: ArrayLike, size: Any = None) -> ndarray:
        """Draw angles from -pi to pi, which gather round `mu` as `kappa` grows."""
        draw = self._located(size, mu, kappa, "kappa")
        mu, kappa = draw.parameters
        angle = mu + draw.von_mises(kappa)
        return draw.finish(clip(angle - math.tau * rint(angle / math.tau), -math.pi, math.pi))
