"""Functions that choose, or write, each element by a condition."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from xarrgpu._dtypes import BOOL, canonical
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import dense
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions import elementwise as ew
from xarrgpu._functions.application import constant, elementwise, promoted
from xarrgpu._functions.creation import zeros_like
from xarrgpu._functions.manipulation import reshape
from xarrgpu._functions.operands import (
    PYTHON_SCALARS,
    ArrayLike,
    as_array,
    normalise,
    own,
    runtime_of,
)
from xarrgpu._functions.outputs import as_mask, write_outputs
from xarrgpu._kernels import operations as ops
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["copyto", "piecewise", "select"]


def copyto(
    dst: ArrayLike, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True
) -> None:
    """Copy `src`, broadcast, into `dst` where `where` holds. `dst` may be a NumPy array."""
    target: Any = own(dst)
    if not isinstance(target, (Tensor, np.ndarray)):
        raise TypeError(f"copyto writes to an array, not to {type(dst).__name__}")
    runtime, (dtype, rank) = runtime_of(map(own, (dst, src, where))), (dst.dtype, dst.ndim)
    if type(src) in PYTHON_SCALARS:
        with np.errstate(all="ignore"):
            src = np.array(src, np.result_type(canonical(dtype), src))
    elif isinstance(src, (np.ndarray, np.generic)) and runtime.working(src.dtype) != src.dtype:
        # The device lacks the type, so the host casts.
        with np.errstate(all="ignore"):
            src = src.astype(dtype, casting=cast(Any, casting))
    with one_call(runtime):
        source = _operand(src, runtime)
        surplus = source.ndim - rank
        if surplus > 0 and source.shape[:surplus] == (1,) * surplus:
            source = reshape(source, source.shape[surplus:])
        write_outputs([source], (dst,), "copyto", as_mask(where, runtime), casting)


def _operand(operand: ArrayLike, runtime: Runtime) -> ndarray:
    """Like `as_array`, but a scalar becomes a kernel's argument instead of an upload."""
    with runtime.device:
        (value,) = normalise(operand)[1]
    if isinstance(value, Tensor):
        return value
    return constant(runtime, value, promoted(runtime, (value,)))


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> ndarray:
    """Take each element from the choice whose condition is the first to hold, or from `default`."""
    count = len(condlist)
    if count != len(choicelist) or count == 0:
        raise ValueError(
            "select needs as many choices as conditions, and at least one: "
            f"not {len(choicelist)} for {count}"
        )
    runtime, operands = normalise(*condlist, *choicelist, default)
    conditions, choices = [_operand(each, runtime) for each in operands[:count]], operands[count:]
    for number, condition in enumerate(conditions):
        if condition.dtype != BOOL:
            raise TypeError(f"condition {number} of select must be boolean, not {condition.dtype}")
    dtype = promoted(runtime, choices)
    with one_call(runtime):
        result: Any = choices[-1]
        for pair in zip(conditions[::-1], choices[-2::-1], strict=True):
            result = elementwise(runtime, ops.WHERE, (*pair, result), (BOOL, dtype, dtype), dtype)
        return copy_as(result, dense(result.shape))


def piecewise(
    x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any
) -> ndarray:
    """Apply each function, or constant, where its condition holds; the last that holds wins.

    One more than there are conditions serves where none holds. A function is given the elements
    that its condition selects, so each waits for the device.
    """
    is_list = isinstance(condlist, (list, tuple))
    runtime = runtime_of(map(own, (x, *condlist) if is_list else (x, condlist)))
    array = as_array(x, runtime)
    rank = as_array(condlist[0] if is_list else condlist, runtime).ndim + is_list
    # A lone condition need not be in a list.
    listed = [condlist] if rank <= min(array.ndim, 1) else condlist
    conditions = [ew.astype(as_array(each, runtime), BOOL, copy=False) for each in listed]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(ew.logical_or, conditions))
    if len(funclist) != len(conditions):
        count = len(conditions)
        raise ValueError(
            f"with {count} conditions, piecewise takes {count} or {count + 1} functions"
        )
    result = zeros_like(array)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif (chosen := array[condition]).size:
            with runtime.device:
                result[condition] = piece(chosen, *args, **kw)
    return result
