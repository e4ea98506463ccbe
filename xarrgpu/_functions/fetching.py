"""Makes pending arrays run, and brings their values to the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import HostArray
from xarrgpu._engine.known import is_known
from xarrgpu._engine.memory import evaluate_all, evaluate_one
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import download
from xarrgpu._functions.byte_order import destination_of
from xarrgpu._functions.operands import (
    ArrayLike,
    holds_arrays,
    own,
)
from xarrgpu._functions.round_trip import downloaded

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["asnumpy", "evaluate"]


def asnumpy(x: ArrayLike, /) -> HostArray:
    """Return the values of `x` in a NumPy array. For a device array, that waits and copies."""
    x = own(x)
    if isinstance(x, Tensor):
        return download(x, destination_of(x))
    return np.asarray(downloaded(x) if holds_arrays(x) else x)


def host_scalar(value: Any) -> Any:
    """Wait for a number that is on a device. Anything else is returned as it is."""
    return download(value)[()] if isinstance(value, Tensor) else value


def evaluate(*arrays: ndarray) -> None:
    """Launch the arrays that are pending, without waiting for the device.

    Neighbours that have the same shape and an input in common share a kernel.
    """
    if len(arrays) == 1 and isinstance(arrays[0], Tensor):
        if not is_known(arrays[0]):
            evaluate_one(arrays[0])
        return
    # A function of numbers alone gives NumPy's scalar.
    given = [each for each in arrays if not isinstance(each, np.generic)]
    for each in given:
        if not isinstance(own(each), Tensor):
            raise TypeError(f"evaluate takes xarrgpu arrays, not {type(each).__name__}")
    evaluate_all(map(own, given))
