"""Evenly spaced values."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, DType, canonical
from xarrgpu._engine import costs
from xarrgpu._engine.expressions import counting
from xarrgpu._engine.intervals import interval_of, note_range
from xarrgpu._engine.known import is_known
from xarrgpu._engine.layout import broadcast_shape, dense
from xarrgpu._engine.memory import evaluate_one
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised_creator
from xarrgpu._engine.transfer import download, upload
from xarrgpu._functions.application import positions
from xarrgpu._functions.compaction import as_distinct
from xarrgpu._functions.elementwise import astype, floor, power, where
from xarrgpu._functions.manipulation import moveaxis
from xarrgpu._functions.operands import PYTHON_SCALARS, ArrayLike, as_array, named_dtype, own
from xarrgpu._functions.placement import as_piece, runtime_for
from xarrgpu._functions.precision import on_host_without_float64
from xarrgpu._runtime.device import DeviceLike
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["arange", "geomspace", "linspace", "logspace"]


def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> ndarray:
    """Return the values from `start`, `step` apart, up to but not including `stop`."""
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange needs a value to stop at")
    if type(stop) is type(step) is int and start is None and step == 1 < stop:
        runtime = runtime_for(device)
        wanted = INT64 if dtype is None else named_dtype(runtime, dtype)
        if wanted.kind == "i" and stop < 1 << 8 * wanted.itemsize - 1:
            return _counting(runtime, stop, wanted)
    return _stored(_stepped(start, stop, step, dtype, device=device))


@memoised_creator
def _stepped(
    start: Any, stop: Any, step: Any, dtype: DTypeLike | None, *, device: DeviceLike
) -> ndarray:
    bounds = (own(0 if start is None else start), own(stop), own(1 if step is None else step))
    runtime = runtime_for(device, *bounds)
    scalars = [_on_host(bound) for bound in bounds]
    if dtype is None:
        wanted = runtime.implicit(canonical(np.result_type(INT64, *[s.dtype for s in scalars])))
    else:
        wanted = named_dtype(runtime, dtype)
    start, stop, step = _as_numbers(bounds, scalars)
    if step == 0:
        raise ZeroDivisionError("arange cannot take a step of zero")
    with np.errstate(all="ignore"):
        steps = (stop - start) / step
        if not math.isfinite(steps):
            raise ValueError(f"arange cannot count from {start} to {stop} in steps of {step}")
        count = max(math.ceil(steps), int(steps == 0 and (stop - start) * step > 0))
        # NumPy converts the first two values, and steps by their difference.
        first = np.array([start, start + step][: min(count, 2)], wanted)
        if count <= 2:
            return upload(runtime, first, wanted)
        if wanted.kind == "b":
            raise TypeError(f"a boolean arange has at most 2 elements, not {count}")
        first = first.astype(FLOAT32 if wanted == FLOAT16 else wanted)
        delta = np.diff(first)[0]
        computed = np.arange(2, dtype=first.dtype) * delta + first[0]
    result = positions(runtime, count, first.dtype) * delta + first[0]
    for place in range(2):
        if computed[place].tobytes() != first[place].tobytes():
            result = where(positions(runtime, count) == place, first[place], result)
    return astype(result, wanted)


def _as_numbers(bounds: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
    """Return Python's numbers, which cannot wrap, unless NumPy would count in a narrow float."""
    if not any(scalar.dtype in (FLOAT16, FLOAT32) for scalar in scalars):
        return [scalar.item() for scalar in scalars]
    return [
        bound if type(bound) in PYTHON_SCALARS else scalar[()]
        for bound, scalar in zip(bounds, scalars, strict=True)
    ]


def _counting(runtime: Runtime, stop: int, dtype: DType) -> ndarray:
    """A short range stays pending: as in `p[arange(n), labels]`, it must not flush the tape."""
    values = positions(runtime, stop, dtype)
    if stop > costs.COUNTED_ELEMENTS:
        _stored(values)
    elif not is_known(values):
        note_range(values, 0, stop - 1)
    return as_distinct([values])[0]


def _stored(values: ndarray) -> ndarray:
    if is_known(values):
        return values
    interval = interval_of(values) if values.dtype.kind in "iu" else None
    evaluate_one(values)
    if interval is not None:
        note_range(values, *interval)
    return values


def _on_host(bound: ArrayLike) -> Any:
    if np.ndim(bound) != 0:
        raise TypeError(f"expected a scalar, not an array of shape {np.shape(bound)}")
    return download(bound) if isinstance(bound, Tensor) else np.asarray(bound)


def positions_down(runtime: Runtime, count: int, ndim: int) -> ndarray:
    """Return the pending 0, 1, 2, ... along the first of `ndim` axes, the others of length one."""
    return counting(runtime, dense((count, *[1] * (ndim - 1))), INT64)


@on_host_without_float64
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
) -> Any:
    """Return `num` evenly spaced values from `start` to `stop`, and the step if `retstep`."""
    found = _linear(start, stop, num, endpoint, retstep, dtype, device=device)
    return (_finished(found[0], axis), found[1]) if retstep else _finished(found, axis)


@memoised_creator
def _linear(
    start: ArrayLike,
    stop: ArrayLike,
    num: int,
    endpoint: bool,
    retstep: bool,
    dtype: DTypeLike | None,
    *,
    device: DeviceLike,
) -> Any:
    runtime, (start, stop) = _bounds(device, start, stop)
    result, step = _evenly_spaced(runtime, start, stop, num, endpoint)
    if dtype is not None and named_dtype(runtime, dtype).kind in "iu":
        result = floor(result)
    return (_cast(result, dtype), step) if retstep else _cast(result, dtype)


@on_host_without_float64
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
) -> ndarray:
    """Return `base` to the power of each of `linspace`'s values."""
    return _finished(_powers(start, stop, num, endpoint, base, dtype, device=device), axis)


@memoised_creator
def _powers(
    start: ArrayLike,
    stop: ArrayLike,
    num: int,
    endpoint: bool,
    base: ArrayLike,
    dtype: DTypeLike | None,
    *,
    device: DeviceLike,
) -> ndarray:
    runtime, (start, stop, base) = _bounds(device, start, stop, base)
    if np.ndim(base):
        # Beside an array of bases, NumPy's bounds are arrays too.
        start, stop = as_array(start, runtime), as_array(stop, runtime)
    exponents, _ = _evenly_spaced(runtime, start, stop, num, endpoint, np.ndim(base))
    return _cast(power(base, exponents), dtype)


@on_host_without_float64
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
) -> ndarray:
    """Return `num` values from `start` to `stop`, each a constant multiple of the last."""
    return _finished(_geometric(start, stop, num, endpoint, dtype, device=device), axis)


@memoised_creator
def _geometric(
    start: ArrayLike,
    stop: ArrayLike,
    num: int,
    endpoint: bool,
    dtype: DTypeLike | None,
    *,
    device: DeviceLike,
) -> ndarray:
    runtime, bounds = _bounds(device, start, stop)
    bounds = [each if isinstance(each, Tensor) else np.asarray(each)[()] for each in bounds]
    if any((each == 0).any() for each in bounds):
        raise ValueError("a geometric sequence cannot include zero")
    least = FLOAT64 if dtype is None else named_dtype(runtime, dtype)
    working = runtime.implicit(canonical(np.result_type(least, *[b.dtype for b in bounds], 1.0)))
    start, stop = (each.astype(working) for each in bounds)
    # NumPy's ufuncs leave scalars on the host, and hand arrays back to their device.
    with np.errstate(all="ignore"):
        sign = np.sign(start)
        first, last = start / sign, stop / sign
        exponents, _ = _evenly_spaced(runtime, np.log10(first), np.log10(last), num, endpoint)
    result, index = power(10.0, exponents), positions_down(runtime, num, exponents.ndim)
    if endpoint:
        result = where(index == num - 1, last, result)
    return _cast(where(index == 0, first, result) * sign, dtype)


def _bounds(device: DeviceLike, *given: ArrayLike) -> tuple[Runtime, list[Any]]:
    """Return the device for the result, and each operand as a host scalar or an array there."""
    pieces: list[Any] = [each if type(each) in PYTHON_SCALARS else as_piece(each) for each in given]
    runtime = runtime_for(device, *pieces)
    bounds: list[Any] = []
    for piece in pieces:
        if isinstance(piece, np.ndarray):
            bounds.append(as_array(piece, runtime) if piece.ndim else piece[()])
        else:
            bounds.append(
                as_array(piece).to_device(runtime.device) if isinstance(piece, Tensor) else piece
            )
    return runtime, bounds


def _evenly_spaced(
    runtime: Runtime, start: Any, stop: Any, num: int, endpoint: bool, ndim: int = 0
) -> tuple[ndarray, Any]:
    """Return the pending values along a new first axis, before `ndim` or more, and the step."""
    count = operator.index(num)
    if count < 0:
        raise ValueError(f"Number of samples, {count}, must be non-negative.")
    kinds = [getattr(bound, "dtype", bound) for bound in (start, stop)]
    precise = canonical(np.result_type(*kinds, 1.0))
    working, intervals = runtime.implicit(precise), count - bool(endpoint)
    ndim = 1 + max(ndim, len(broadcast_shape(np.shape(start), np.shape(stop))))
    index = positions_down(runtime, count, ndim)
    counts, divisor = astype(index, working), max(intervals, 1)
    # A step that underflows to zero is no use, so then the division comes first.
    with np.errstate(all="ignore"):
        if isinstance(start, Tensor) or isinstance(stop, Tensor):
            start, stop = _as_type(start, working), _as_type(stop, working)
            span = stop - start
            step = span / divisor
            result = where((step == 0).any(), counts / divisor * span, counts * step)
        else:
            span = np.subtract(stop, start, dtype=precise)
            step = span / divisor
            start, stop = working.type(start), working.type(stop)
            result = counts * working.type(step) if step else counts / divisor * working.type(span)
    result = result + start
    if endpoint and count > 1:
        result = where(index == count - 1, stop, result)
    return result, step if intervals > 0 else math.nan


def _as_type(bound: Any, dtype: DType) -> Any:
    return astype(bound, dtype, copy=False) if isinstance(bound, Tensor) else dtype.type(bound)


def _cast(values: ndarray, dtype: DTypeLike | None) -> ndarray:
    return values if dtype is None else astype(values, dtype, copy=False)


def _finished(result: ndarray, axis: int) -> ndarray:
    if not is_known(result):
        evaluate_one(result)
    return moveaxis(result, 0, axis) if axis else result
