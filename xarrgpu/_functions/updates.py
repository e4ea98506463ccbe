"""fill, axpbz and axpbyz: thin uses of the map generator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._engine.calls import one_call
from xarrgpu._engine.memory import is_pending, start_effects
from xarrgpu._functions.application import output_array, update_with, write_result
from xarrgpu._functions.elementwise import add, multiply
from xarrgpu._functions.indexing import set_item
from xarrgpu._functions.operands import PYTHON_SCALARS, ArrayLike, input_array, on_stream, own
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["axpbyz", "axpbz", "fill"]


def fill(x: ndarray, value: ArrayLike, /, *, stream: Stream | None = None) -> None:
    """Set every element of `x` to the scalar `value`."""
    array, value = output_array(x, "the array to fill"), own(value)
    if type(value) not in (int, float) and np.shape(value):
        raise ValueError(f"fill takes a scalar, not an array of shape {np.shape(value)}")
    with on_stream(stream, array):
        set_item(array, Ellipsis, value)


def axpbz(
    x: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    /,
    *,
    out: ndarray | None = None,
    stream: Stream | None = None,
) -> ndarray:
    """Return `a*x + b` from one kernel, with the type and the bits of that NumPy expression.

    `a` and `b` may be scalars or arrays. `out` may be `x` itself, or overlap it.
    """
    array, target = input_array(x, a, b, out), None if out is None else output_array(out)
    with on_stream(stream, array), one_call(array._runtime):
        return _deliver(lambda: add(multiply(array, a), b), (array, a, b), target, "axpbz")


def axpbyz(
    x: ArrayLike,
    a: ArrayLike,
    y: ArrayLike,
    b: ArrayLike,
    /,
    *,
    out: ndarray | None = None,
    stream: Stream | None = None,
) -> ndarray:
    """Return `a*x + b*y` from one kernel, as `axpbz` does."""
    array, target = input_array(x, a, y, b, out), None if out is None else output_array(out)
    runtime = array._runtime
    with on_stream(stream, array), one_call(runtime):
        return _deliver(
            lambda: add(multiply(array, a), _product(y, b, runtime)),
            (array, a, y, b),
            target,
            "axpbyz",
        )


def _product(y: ArrayLike, b: ArrayLike, runtime: Runtime) -> ArrayLike:
    if type(y) in PYTHON_SCALARS and type(b) in PYTHON_SCALARS:
        return b * y
    with runtime.device:
        return multiply(y, b)


def _deliver(
    compute: Callable[[], ndarray], operands: Sequence[object], target: ndarray | None, name: str
) -> ndarray:
    if target is None:
        return compute()
    # Unlike an operator, this asks for a kernel: a stored output is written now.
    is_stored = not is_pending(target)
    if id(target) in map(id, operands):
        update_with(target, compute, name)
    else:
        write_result(target, compute(), name)
    if is_stored:
        start_effects(target._runtime)
    return target
