"""Writes results to `out=`, on the device or the host, under `where=` and `casting=`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import BOOL, DType, HostArray, canonical
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import result_layout
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import download
from xarrgpu._engine.writing import assign, assign_where
from xarrgpu._functions.application import (
    check_output_dtype,
    check_output_shape,
    output_array,
    warn_if_imaginary_is_lost,
)
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    as_arrays,
    holds_arrays,
    host_array,
    own,
    runtime_of,
)
from xarrgpu._functions.placement import assemble
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def as_mask(where: ArrayLike, runtime: Runtime) -> ndarray | None:
    """Return a `where=` argument as a boolean array, or None if it is simply true."""
    if where is True:
        return None
    where = assemble(where, BOOL) if holds_arrays(where) else own(where)
    mask = as_array(where if isinstance(where, Tensor) else host_array(where, BOOL), runtime)
    if mask.dtype != BOOL:
        raise TypeError(f"where= must be boolean, not {mask.dtype}: compare it, as in mask != 0")
    return mask


def sole_output(out: ArrayLike) -> ArrayLike:
    """Return an output as NumPy takes it by position: without the tuple that a keyword may have."""
    return out[0] if isinstance(out, tuple) and len(out) == 1 else out


def deliver(result: ndarray, out: ArrayLike, name: str, casting: str = "same_kind") -> ndarray:
    """Return `out` with the result of the function `name` in it, or without one, the result."""
    if out is None:
        return result
    results = [result]
    del result
    with one_call(results[0]._runtime):
        write_outputs(results, (out,), name, None, casting)
    return out  # type: ignore[no-any-return]


def deliver_exactly(result: ndarray, out: ArrayLike, name: str) -> ndarray:
    """Like `deliver`, for an `out` that must have the result's shape and may have any type."""
    if out is not None:
        check_output(out, result.shape)
    return deliver(result, out, name, "unsafe")


def write_outputs(
    results: list[ndarray], outs: Sequence[ArrayLike], name: str, mask: ndarray | None, casting: str
) -> None:
    """Write each result to its output, unless one of them is refused.

    This empties `results`: one that reads its output would be launched if anything still held it.
    """
    targets = [as_output(out, name) for out in outs]
    runtime_of((*results, *targets, mask))
    for k, target in enumerate(targets):
        check_output_dtype(results[k].dtype, target.dtype, name, casting)
        check_output_shape(results[k].shape, target.shape)
        check_output_shape(() if mask is None else mask.shape, target.shape)
        warn_if_imaginary_is_lost(results[k].dtype, target.dtype)
    host_mask: Any = True
    if mask is not None and not all(isinstance(target, Tensor) for target in targets):
        host_mask = download(mask)
    results[:] = [_prepared(results[k], target, mask) for k, target in enumerate(targets)]
    for target in targets:
        if isinstance(target, Tensor) and mask is not None:
            assign_where(target, mask, results.pop(0))
        elif isinstance(target, Tensor):
            assign(target, results.pop(0))
        else:
            values = download(results.pop(0))
            with np.errstate(all="ignore"):
                np.copyto(target, values, "unsafe", host_mask)


def as_output(out: ArrayLike, name: str) -> ndarray | HostArray:
    """Return `out` as a writable array, on its device or on the host."""
    if not isinstance(out, np.ndarray) or isinstance(own(out), Tensor):
        return output_array(out)
    host = host_array(out)
    if not host.flags.writeable:
        raise ValueError(f"the output array of {name} is read-only")
    return host


def _prepared(result: ndarray, target: ndarray | HostArray, mask: ndarray | None) -> ndarray:
    """Return a copy that nobody else holds, where the result could not simply be assigned."""
    if not isinstance(target, Tensor) or (mask is None and result.dtype == target.dtype):
        return result
    return copy_as(result, result_layout(result._layout), target.dtype)


def check_output(out: ArrayLike, shape: Shape) -> None:
    if not isinstance(own(out), (Tensor, np.ndarray)):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")


def widest_for(out: ArrayLike, dtype: DType, runtime: Runtime) -> DType:
    """Return the type of `out` if that holds every value of `dtype`, and otherwise `dtype`."""
    is_wider = isinstance(own(out), (Tensor, np.ndarray)) and np.can_cast(dtype, out.dtype)
    return runtime.implicit(canonical(out.dtype)) if is_wider else dtype


def with_output(given: Sequence[ArrayLike], out: ArrayLike) -> list[ndarray]:
    """Return the operands as arrays, on the device of `out` if it has one."""
    if out is None or isinstance(own(out), np.ndarray):
        return as_arrays(*given)
    return as_arrays(*given, output_array(out))[:-1]
