"""Where each of NumPy's methods places a quantile among sorted values.

Only operators are used, so the count may be a number or a device array, and so may the quantiles.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Method(NamedTuple):
    # From the number of values and the quantile: a position, which may lie beyond either end.
    position: Callable[[Any, Any], Any]
    # From the position's fractional part: the next value's share. None if it is always whole.
    share: Callable[[Any], Any] | None = None


def _floor(x: Any) -> Any:
    return x // 1


def _ceil(x: Any) -> Any:
    return -(-x // 1)


def _rounded_to_even(x: Any) -> Any:
    below = _floor(x)
    return below + ((x - below > 0.5) | ((x - below == 0.5) & (below % 2 == 1)))


def _closest_observation(count: Any, q: Any) -> Any:
    """Round to the nearest order statistic; a tie goes to the even one, counting from one."""
    position = count * q - 1 - 0.5
    return _floor(position) + (position % 2 != 1)


def _midpoint(count: Any, q: Any) -> Any:
    return 0.5 * (_floor((count - 1) * q) + _ceil((count - 1) * q))


def _proportional(fraction: Any) -> Any:
    return fraction


def _continuous(alpha: float, beta: float) -> Method:
    """Return Hyndman and Fan's estimate with these plotting constants."""
    return Method(lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1, _proportional)


METHODS = {
    "inverted_cdf": Method(lambda n, q: _ceil(n * q - 1)),
    "averaged_inverted_cdf": Method(
        lambda n, q: n * q - 1, lambda fraction: (_ceil(fraction) + 1) / 2
    ),
    "closest_observation": Method(_closest_observation),
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(0.5, 0.5),
    "weibull": _continuous(0, 0),
    "linear": Method(lambda n, q: (n - 1) * q, _proportional),
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
    "lower": Method(lambda n, q: _floor((n - 1) * q)),
    "higher": Method(lambda n, q: _ceil((n - 1) * q)),
    "midpoint": Method(_midpoint, _proportional),
    "nearest": Method(lambda n, q: _rounded_to_even((n - 1) * q)),
}
