"""A ufunc's `reduce`, `accumulate`, `reduceat` and `at`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, DOUBLE_PRECISION, DType, canonical
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.indexed import Verdict
from xarrgpu._engine.layout import broadcasts_to, result_layout
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions.application import (
    apply,
    constant,
    output_array,
    resolve,
)
from xarrgpu._functions.axes import Axis, Reduction, sum_dtype, working_dtype
from xarrgpu._functions.creation import asarray
from xarrgpu._functions.elementwise import astype
from xarrgpu._functions.gathering import addressed_by
from xarrgpu._functions.indexing import get_item, set_item
from xarrgpu._functions.joining import stack
from xarrgpu._functions.manipulation import reshape, unstack
from xarrgpu._functions.operands import ArrayLike, as_array, input_array, own, runtime_of
from xarrgpu._functions.outputs import check_output, deliver, sole_output
from xarrgpu._functions.product_ranges import in_range
from xarrgpu._functions.reduceat import as_starts, checked_starts, segment_totals
from xarrgpu._functions.reductions import product_of
from xarrgpu._functions.scans import running
from xarrgpu._functions.shapes import resized
from xarrgpu._functions.subscripts import Subscript, parsed
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# These may combine in any order, and have a value that they ignore.
_UNORDERED = (
    *(ops.ADD, ops.MULTIPLY, ops.LOGADDEXP, ops.LOGADDEXP2, *ops.EXTREMES),
    *(ops.BITWISE_AND, ops.BITWISE_OR, ops.BITWISE_XOR),
    *(ops.LOGICAL_AND, ops.LOGICAL_OR, ops.LOGICAL_XOR),
)
# `hypot` and `gcd` may too, but combining with their identity drops a sign, so they cannot scan.
_REDUCIBLE = (*_UNORDERED, ops.HYPOT, ops.GCD)
# The others take a step on the device for each slice, up to this many.
_MOST_SLICES = 1024
# The kinds of wider result whose sums and products may be taken in the narrow type instead.
_FAMILIES = {"b": "", "i": "iu", "u": "iu", "f": "f", "c": "c"}


def _loop_dtype(
    operation: Operation, method: str, array: ndarray, dtype: DTypeLike | None, out: ArrayLike
) -> DType:
    ufunc, runtime = operation.ufunc, array._runtime
    if ufunc is None or ufunc.nin != 2:
        raise ValueError(f"{method} needs a binary function, which {operation.name} is not")
    if operation in (ops.ADD, ops.MULTIPLY):
        return sum_dtype(array, dtype, out)
    if operation in ops.LOGICAL:
        return BOOL
    given = working_dtype(array, dtype, out)
    loop = ufunc.resolve_dtypes((None, given, None), reduction=True, casting="unsafe")
    return runtime.implicit(canonical(loop[0]))


def reduce(
    operation: Operation,
    array: ArrayLike,
    axis: Axis = 0,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> ndarray:
    out = sole_output(out)
    with (
        call := Reduction(f"{operation.name}.reduce", array, axis, out, keepdims, where, initial)
    ):
        wanted = _loop_dtype(operation, "reduce", call.array, dtype, out)
        if operation is ops.MULTIPLY:
            return call.deliver(product_of(call, wanted, initial))
        if operation in _REDUCIBLE:
            return call.deliver(call.total(operation, wanted, initial))
        axes = range(call.array.ndim) if call.axes is None else call.axes
        if len(axes) > 1:
            raise ValueError(f"{operation.name} depends on the order, so it reduces one axis only")
        if call.mask is not None:
            raise NotImplementedError(f"{call.name} does not take where=")
        values = astype(call.array, wanted)
        slices = _slices(call.name, values, axes[0]) if axes else [values]
        if initial is not None:
            slices.insert(0, constant(values._runtime, initial, wanted))
        if not slices:
            raise ValueError(f"zero-size array to {call.name}, which has no identity")
        result = functools.reduce(functools.partial(apply, operation), slices)
        if keepdims and result.ndim:
            result = reshape(result, call.layout.shape)
        return call.deliver(copy_as(result, call.layout))


def _slices(name: str, array: ndarray, axis: int) -> list[ndarray]:
    if array.shape[axis] > _MOST_SLICES:
        raise NotImplementedError(f"{name} has no parallel form for over {_MOST_SLICES} steps")
    return list(unstack(array, axis=axis))


def accumulate(
    operation: Operation,
    array: ArrayLike,
    axis: int = 0,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
) -> ndarray:
    values, name = input_array(array, out), f"{operation.name}.accumulate"
    wanted = _loop_dtype(operation, "accumulate", values, dtype, out)
    if values.ndim == 0:
        raise TypeError("cannot accumulate on a scalar")
    if axis is None and values.ndim > 1:
        raise ValueError("accumulate does not allow multiple axes")
    along = normalize_axis_index(axis or 0, values.ndim)
    if operation in _UNORDERED or values.size == 0:
        return running(operation, values, along, wanted, out)
    if out is not None:
        check_output(out, values.shape)
    slices = _slices(name, astype(values, wanted), along)
    totals = itertools.accumulate(slices, functools.partial(apply, operation))
    return deliver(stack(list(totals), along), out, name, "unsafe")


def reduceat(
    operation: Operation,
    array: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    dtype: DTypeLike | None = None,
    out: ArrayLike = None,
) -> ndarray:
    values, name = input_array(array, indices, out), f"{operation.name}.reduceat"
    wanted, starts = _loop_dtype(operation, "reduceat", values, dtype, out), as_starts(indices)
    runtime = runtime_of((values, starts))
    if values.ndim == 0:
        raise TypeError("cannot reduceat on a scalar")
    axes = range(values.ndim) if axis is None else normalize_axis_tuple(axis, values.ndim)
    if len(axes) != 1:
        raise ValueError("reduceat does not allow multiple axes")
    along, length = axes[0], values.shape[axes[0]]
    if out is not None:
        check_output(out, resized(values.shape, along, starts.size))
    if operation is ops.LDEXP:
        raise TypeError(f"{name} cannot take its own result as an exponent")
    if operation is ops.POWER and wanted.kind == "i":
        raise NotImplementedError(f"{name} of signed integers must check each exponent")
    if (
        not (operation in _REDUCIBLE or runtime.host_visible)
        and length > _MOST_SLICES * starts.size > 0
    ):
        raise NotImplementedError(f"{name} has no parallel form for over {_MOST_SLICES} steps")
    if values.dtype.kind == "c":
        values = astype(values, wanted, copy=False)
    with one_call(runtime):
        checked = checked_starts(runtime, starts, length, name)
        return deliver(_folding(operation)(values, *checked, along, wanted), out, name, "unsafe")


@functools.cache
def _folding(operation: Operation) -> Callable[..., ndarray]:
    return memoised(functools.partial(segment_totals, operation, operation in _REDUCIBLE))


def at(operation: Operation, array: ArrayLike, indices: Any, operand: ArrayLike = None) -> None:
    assert operation.ufunc is not None
    target, name = output_array(array, "the array to update"), f"{operation.name}.at"
    if (operand is None) != (operation.ufunc.nin == 1):
        raise ValueError(f"{name} takes {'a' if operand is None else 'no'} second operand")
    runtime = runtime_of((target,))
    lacks_double = target.dtype in DOUBLE_PRECISION and not target.device.limits.float64
    if lacks_double and operation in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY):
        # Every device combines these in the target's type.
        operand = asarray(operand, target.dtype, device=runtime_of((target, own(operand))).device)
    # As in NumPy, a Python scalar takes its default type here.
    operands = [] if operand is None else [as_array(operand, runtime)]
    result = resolve(operation.ufunc, [target, *operands], None, "unsafe")[2][-1]
    items, has_arrays = parsed(indices if isinstance(indices, tuple) else (indices,))
    with one_call(runtime):
        if not has_arrays:
            set_item(target, indices, apply(operation, get_item(target, indices), *operands))
            return
        verdicts = None
        if (addressed := addressed_by(target, items)) is not None:
            # Only the checks depend on more than the arrays' types and layouts.
            verdicts, own_indices = addressed.checked(name), iter(addressed.indices)
            items = [next(own_indices) if hasattr(item, "shape") else item for item in items]
        _combining(operation)(target, items, operands, result, verdicts)


@functools.cache
def _combining(operation: Operation) -> Callable[..., None]:
    return memoised(functools.partial(_combine_at, operation))


def _combine_at(
    operation: Operation,
    target: ndarray,
    items: Sequence[Any],
    operands: list[ndarray],
    result: DType,
    verdicts: Sequence[Verdict] | None,
) -> None:
    """`result` is the type of the operation's loop."""
    name = f"{operation.name}.at"
    selection = Subscript(target, items).selection(name, verdicts)
    if not all(broadcasts_to(each.shape, selection.shape) for each in operands):
        raise ValueError(f"{name} cannot broadcast shape {operands[0].shape} to {selection.shape}")
    # Pending copies keep their values, should they overlap the target.
    operands = [copy_as(each, result_layout(each._layout)) for each in operands]
    operator = ops.ADD if operation is ops.SUBTRACT else operation
    is_alike = result == target.dtype or (
        operator in (ops.ADD, ops.MULTIPLY) and result.kind in _FAMILIES[target.dtype.kind]
    )
    if operator in _UNORDERED and is_alike and selection.can_combine(operator):
        if operator is ops.MULTIPLY and target.dtype.kind in "fc":
            operands.append(in_range(selection, operands.pop()))
        values = astype(operands.pop(), target.dtype, copy=False)
        selection.combine(operator, values if operator is operation else -values)
    else:
        selection.update_in_turn(lambda held: apply(operation, held, *operands))
