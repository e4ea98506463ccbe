"""Applies an operation of the table under NumPy's rules for types, scalars and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, INT64, UINT64, DType, canonical
from xarrgpu._functions.operands import (
    PYTHON_SCALARS,
    ArrayLike,
    Normalised,
    Scalar,
    as_array,
    converted_scalar,
    named_dtype,
    normalise,
    own,
    runtime_of,
)
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._tensor import folding
from xarrgpu._tensor.deferral import Operand, combine, copy_as, counting, one_call
from xarrgpu._tensor.layout import SCALAR, Layout, broadcasts_to, dense, result_layout
from xarrgpu._tensor.tensor import Tensor
from xarrgpu._tensor.transfer import download
from xarrgpu._tensor.writing import assign, check_writable

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# The exponents that NumPy computes without pow, and so exactly.
_EXACT_POWERS = {2: ops.SQUARE, 0.5: ops.SQRT, -1: ops.RECIPROCAL, 1: ops.POSITIVE}


def output_array(out: ArrayLike, role: str = "out") -> ndarray:
    portable = own(out)
    if not isinstance(portable, Tensor):
        raise TypeError(f"{role} must be an xarrgpu array, not {type(out).__name__}")
    array = as_array(portable)
    check_writable(array)
    return array


def apply(operation: Operation, *given: ArrayLike, dtype: DTypeLike | None = None) -> ndarray:
    runtime, operands = normalise(*given)
    wanted = None if dtype is None else named_dtype(runtime, dtype)
    if all(type(operand) in PYTHON_SCALARS for operand in operands):
        # With no array to adapt to, Python's scalars take their default types.
        operands[0] = canonical(np.result_type(*operands)).type(operands[0])
    kinds = tuple([_kind(operand) for operand in operands])
    *dtypes, result = map(runtime.implicit, _loop(operation, kinds, wanted))
    if operation in ops.COMPARISONS and dtypes[0].kind in "iu":
        exact = _compare_integers(runtime, operation, operands, dtypes)
        if exact is not None:
            return exact
    elif operation is ops.POWER:
        base, exponent = operands
        if result.kind == "i":
            _refuse_negative(exponent)
        elif result.kind == "u" and type(exponent) is int:
            # Refuses an exponent that does not fit, which an exact power would drop unseen.
            converted_scalar(runtime, exponent, result)
        if type(exponent) in (int, float) and exponent in _EXACT_POWERS:
            operation, operands, dtypes = _EXACT_POWERS[exponent], [base], [result]  # type: ignore[index]
    return elementwise(runtime, operation, operands, dtypes, result)


def elementwise(
    runtime: Runtime,
    operation: Operation,
    operands: Sequence[Normalised],
    dtypes: Sequence[DType],
    result: DType,
    layout: Layout | None = None,
) -> ndarray:
    """Apply `operation` to operands that are cast to `dtypes`."""
    arrays = [operand for operand in operands if isinstance(operand, Tensor)]
    layout = layout or result_layout(*[array._layout for array in arrays])
    converted: list[Operand] = [
        operand if isinstance(operand, Tensor) else converted_scalar(runtime, operand, dtype)
        for operand, dtype in zip(operands, dtypes, strict=True)
    ]
    return combine(operation, converted, tuple(dtypes), result, layout)


def constant(runtime: Runtime, value: Scalar, dtype: DType, layout: Layout = SCALAR) -> ndarray:
    """Return a pending array whose every element is `value`."""
    return combine(None, (converted_scalar(runtime, value, dtype),), (dtype,), dtype, layout)


def positions(runtime: Runtime, count: int, dtype: DType = INT64) -> ndarray:
    """Return the pending 0, 1, 2, ..., which takes no memory."""
    return counting(runtime, dense((count,)), dtype)


def apply_into(
    out: ndarray, operation: Operation, *given: ArrayLike, dtype: DTypeLike | None = None
) -> None:
    runtime, (_, *operands) = normalise(out, *given)
    with one_call(runtime), runtime.device:
        write_result(out, apply(operation, *operands, dtype=dtype), operation.name)


def write_result(out: ndarray, result: ndarray, name: str) -> None:
    """Write the result of the function `name` under a ufunc's rules for its output."""
    if result._value[0].stored is out._value[0] and result._layout is out._layout:
        assign(out, result)
        return
    runtime_of((out, result))
    check_output_dtype(result.dtype, out.dtype, name)
    if not broadcasts_to(result.shape, out.shape):
        raise ValueError(
            f"non-broadcastable output operand with shape {out.shape} doesn't match "
            f"the broadcast shape {result.shape}"
        )
    if result.dtype != out.dtype:
        # Replaced by its cast, the result is not launched merely because it reads `out`.
        result = copy_as(result, result._layout, out.dtype)
    assign(out, result)


def check_output_dtype(source: DType, target: DType, name: str) -> None:
    if source != target and not np.can_cast(source, target, "same_kind"):
        raise TypeError(
            f"Cannot cast the output of {name} from {source} to {target} "
            "with casting rule 'same_kind'"
        )


def _kind(operand: Normalised) -> Any:
    """Return a dtype, or the type of a Python scalar, which adapts to the other operand."""
    if isinstance(operand, (Tensor, np.generic)):
        return operand.dtype
    return BOOL if type(operand) is bool else type(operand)


@lru_cache(4096, typed=True)
def _resolved(operation: Operation, wanted: DType | None, *kinds: Any) -> tuple[DType, ...]:
    ufunc = operation.ufunc
    assert ufunc is not None
    if wanted is None:
        return ufunc.resolve_dtypes((*kinds, None))
    return ufunc.resolve_dtypes((*kinds, None), signature=(*[None] * ufunc.nin, wanted))


def _loop(operation: Operation, kinds: tuple[Any, ...], wanted: DType | None) -> list[DType]:
    """Return the types of the operands and the result in NumPy's loop."""
    # The cache must be typed: a dtype equals the Python type that stands for it.
    loop = _resolved(operation, wanted, *kinds)
    return [BOOL if operation in ops.LOGICAL else canonical(dtype) for dtype in loop]


def _compare_integers(
    runtime: Runtime, operation: Operation, operands: list[Normalised], dtypes: list[DType]
) -> ndarray | None:
    """Compare exactly where no one integer type holds both operands."""
    assert operation.ufunc is not None
    for side, (operand, dtype) in enumerate(zip(operands, dtypes, strict=True)):
        limits = np.iinfo(dtype)
        is_beyond = type(operand) is int and not limits.min <= operand <= limits.max
        if is_beyond and _kind(operands[1 - side]) != BOOL:
            sign = 1 if np.greater(operand, 0) else -1
            answer = bool(operation.ufunc(*((0, sign) if side else (sign, 0))))
            other = as_array(operands[1 - side], runtime)
            return constant(runtime, answer, BOOL, result_layout(other._layout))
    if dtypes[0] == dtypes[1]:
        return None
    side = dtypes.index(INT64)
    if_negative = bool(operation.ufunc(*((0, -1) if side else (-1, 0))))
    unsigned = elementwise(runtime, operation, _wrapped(operands), (UINT64, UINT64), BOOL)
    negative = elementwise(runtime, ops.LESS, (operands[side], 0), (INT64, INT64), BOOL)
    choices = (negative, if_negative, unsigned)
    return elementwise(runtime, ops.WHERE, choices, (BOOL,) * 3, BOOL, unsigned._layout)


def _wrapped(operands: list[Normalised]) -> list[Normalised]:
    return [each.astype(UINT64) if isinstance(each, np.generic) else each for each in operands]


def _refuse_negative(exponent: Normalised) -> None:
    if isinstance(exponent, Tensor):
        if exponent.dtype.kind != "i" or exponent.size == 0:
            return
        exponent = int(download(folding.reduce(ops.MINIMUM, exponent, exponent.dtype)))
    if np.less(exponent, 0):
        raise ValueError(f"Integers to negative integer powers are not allowed, as in {exponent}.")
