"""Checks the parameters of distributions where they are, so that host data costs no wait."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xarrgpu._dtypes import FLOAT64, INT64, DType
from xarrgpu._engine.recipes import unlikely
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions import reductions
from xarrgpu._functions.elementwise import astype, signbit
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.placement import as_piece

# A host array or a device array, to be used only with what both have.
Parameter: TypeAlias = Any

# Ten standard deviations above this mean, a count would overflow.
LARGEST_MEAN = 2.0**63 - 10 * 2.0**31.5
# NumPy's bound on each kind in an urn.
LARGEST_URN = 10**9 - 1


class Rule(NamedTuple):
    """What makes a value invalid, and the message for it, with room for its name."""

    is_broken: Callable[[Parameter], Parameter]
    message: str


def _has_minus_sign(values: Parameter) -> Parameter:
    signs = signbit(values) if isinstance(values, Tensor) else np.signbit(values)
    return signs & (values == values)


# The first two let NaN through, as NumPy does.
POSITIVE = Rule(lambda x: x <= 0, "{0} <= 0")
NON_NEGATIVE = Rule(_has_minus_sign, "{0} < 0")
POSITIVE_NUMBER = Rule(lambda x: ~(x > 0), "{0} <= 0 or {0} is NaN")
PROBABILITY = Rule(lambda x: ~((x >= 0) & (x <= 1)), "{0} < 0, {0} > 1 or {0} contains NaNs")
POSITIVE_PROBABILITY = Rule(
    lambda x: ~((x > 0) & (x <= 1)), "{0} <= 0, {0} > 1 or {0} contains NaNs"
)
PROBABILITY_BELOW_ONE = Rule(
    lambda x: ~((x >= 0) & (x < 1)), "{0} < 0, {0} >= 1 or {0} contains NaNs"
)
ABOVE_ONE = Rule(lambda x: ~(x > 1), "{0} <= 1 or {0} is NaN")
MEAN_COUNT = Rule(
    lambda x: ~((x >= 0) & (x <= LARGEST_MEAN)), "{0} < 0, {0} is NaN or {0} value too large"
)


def holds_anywhere(condition: Parameter) -> bool:
    """Tell whether any element is true, as only bad input is. For a device array, that waits."""
    return unlikely(
        reductions.any(condition) if isinstance(condition, Tensor) else np.any(condition)
    )


def refuse(condition: Parameter, message: str) -> None:
    if holds_anywhere(condition):
        raise ValueError(message)


def _as_type(value: ArrayLike, dtype: DType) -> Parameter:
    array = as_piece(value)
    if array.dtype.kind == "c":
        raise TypeError(f"the parameters of a distribution must be real, not {array.dtype}")
    if isinstance(array, Tensor):
        return astype(array, array._runtime.working(dtype), copy=False)
    # Unlike a cast, converting a Python number refuses one that does not fit.
    with np.errstate(invalid="ignore"):
        return np.asarray(value if array.ndim == 0 else array, dtype)


def real(value: ArrayLike, name: str = "", rule: Rule | None = None) -> Parameter:
    """Return a parameter in the widest floating-point type, having checked it by `rule`."""
    array = _as_type(value, FLOAT64)
    if rule is not None:
        refuse(rule.is_broken(array), rule.message.format(name))
    return array


def trials(value: ArrayLike, name: str = "n") -> Parameter:
    array = _as_type(value, INT64)
    refuse(array < 0, f"{name} < 0")
    return array
