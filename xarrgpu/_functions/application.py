"""Applies an operation of the table under NumPy's rules for types, scalars and outputs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, FLOAT16, INT64, UINT64, DType, canonical
from xarrgpu._engine import folding
from xarrgpu._engine.calls import in_one_step
from xarrgpu._engine.expressions import Operand, combine, counting
from xarrgpu._engine.layout import SCALAR, Layout, broadcasts_to, dense, result_layout
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import download
from xarrgpu._engine.writing import assign, check_writable
from xarrgpu._errors import HostOutputError, NoFloat64Error, user_stack_level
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
from xarrgpu._functions.powers import small_power
from xarrgpu._functions.precision import exact_operands
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Shape
from xarrgpu._kernels.operations import Operation
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_COMPARING = frozenset(operation.ufunc for operation in ops.COMPARISONS)

# The exponents that NumPy computes without pow, and so exactly.
_WHOLE_POWERS: dict[Any, Operation] = {2: ops.SQUARE, 1: ops.POSITIVE}
EXACT_POWERS = {
    "i": _WHOLE_POWERS,
    "u": _WHOLE_POWERS,
    "f": {**_WHOLE_POWERS, -1: ops.RECIPROCAL, 0.5: ops.HALF_POWER},
    "c": {**_WHOLE_POWERS, -1: ops.RECIPROCAL, 0.5: ops.SQRT},
}


def output_array(out: ArrayLike, role: str = "out") -> ndarray:
    """Return `out` as a writable device array, or raise an error that calls it `role`."""
    portable = own(out)
    if not isinstance(portable, Tensor):
        error = HostOutputError if isinstance(out, np.ndarray) else TypeError
        raise error(f"{role} must be an xarrgpu array, not {type(out).__name__}")
    array = as_array(portable)
    check_writable(array)
    return array


def apply(
    operation: Operation,
    *given: ArrayLike,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> ndarray:
    """Return the pending result of `operation`, with the types that its NumPy ufunc would use."""
    assert operation.ufunc is not None
    try:
        runtime, operands, (*dtypes, result) = resolve(operation.ufunc, given, dtype, casting)
    except NoFloat64Error:
        if (same := exact_operands(operation, normalise(*given)[1])) is None:
            raise
        # Given a bare comparison, the operators would reuse it for other scalars as they are.
        return apply(ops.LOGICAL_AND, apply(operation, *same, dtype=dtype, casting=casting), True)
    if operation in ops.LOGICAL:
        dtypes = [BOOL] * len(dtypes)
    elif operation in ops.COMPARISONS and dtypes[0].kind in "iu":
        exact = _compare_integers(runtime, operation, operands, dtypes)
        if exact is not None:
            return exact
    elif operation is ops.POWER:
        return _power(runtime, operands, result)
    elif result == FLOAT16:
        operation = ops.ON_FLOAT16.get(operation, operation)
    return elementwise(runtime, operation, operands, dtypes, result)


def resolve(
    ufunc: np.ufunc, given: Sequence[ArrayLike], dtype: DTypeLike | None, casting: str
) -> tuple[Runtime, list[Normalised], list[DType]]:
    """Return the device, the operands, and their types and the results' in NumPy's loop."""
    runtime, operands = normalise(*given)
    wanted = None if dtype is None else named_dtype(runtime, dtype)
    if all(type(operand) in PYTHON_SCALARS for operand in operands):
        operands = _without_arrays(ufunc, operands)
    kinds = [_kind(operand) for operand in operands]
    loop = ufunc_loop(ufunc, wanted, casting, *kinds)
    if casting == "unsafe":
        for kind, target in zip(kinds, loop, strict=False):
            warn_if_imaginary_is_lost(np.dtype(kind), target)
    return runtime, operands, [runtime.implicit(each) for each in loop]


def _without_arrays(ufunc: np.ufunc, numbers: list[Any]) -> list[Any]:
    """Type the Python numbers that cannot adapt to each other, or to `dtype=`."""
    if len(numbers) == 1:
        return [canonical(np.result_type(numbers[0])).type(numbers[0])]
    if ufunc in _COMPARING and all(type(number) is int for number in numbers):
        # They are compared exactly, however large they are.
        return [np.int64(np.sign(numbers[0] - numbers[1])), 0]
    return numbers


def elementwise(
    runtime: Runtime,
    operation: Operation,
    operands: Sequence[Normalised],
    dtypes: Sequence[DType],
    result: DType,
    layout: Layout | None = None,
) -> ndarray:
    """Apply `operation` to operands that are cast to `dtypes`."""
    converted: list[Operand] = []
    layouts = []
    for k, operand in enumerate(operands):
        if isinstance(operand, Tensor):
            converted.append(operand)
            layouts.append(operand._layout)
        else:
            converted.append(converted_scalar(runtime, operand, dtypes[k]))
    return combine(operation, converted, tuple(dtypes), result, layout or result_layout(*layouts))


def promoted(runtime: Runtime, operands: Sequence[Normalised]) -> DType:
    """Return the common type of the operands, to which Python's scalars adapt."""
    kinds = [each.dtype if isinstance(each, Tensor) else each for each in operands]
    if len(kinds) == 2 and isinstance(kinds[0], np.dtype):
        first, second = kinds[0], kinds[1]
        if second is first or (first.kind == "f" and type(second) in (int, float)):
            return first
    return runtime.implicit(canonical(np.result_type(*kinds)))


def constant(runtime: Runtime, value: Scalar, dtype: DType, layout: Layout = SCALAR) -> ndarray:
    """Return a pending array whose every element is `value`."""
    return combine(None, (converted_scalar(runtime, value, dtype),), (dtype,), dtype, layout)


def positions(runtime: Runtime, count: int, dtype: DType = INT64) -> ndarray:
    """Return the pending 0, 1, 2, ..., which takes no memory."""
    return counting(runtime, dense((count,)), dtype)


def write_result(out: ndarray, result: ndarray, name: str, is_update: bool = False) -> None:
    """Write the result of the function `name` under a ufunc's rules for its output."""
    if result._form is not out._form or result._layout.shape != out._layout.shape:
        runtime_of((out, result))
        check_output_dtype(result.dtype, out.dtype, name)
        check_output_shape(result.shape, out.shape)
    assign(out, result, is_update)


def update_with(target: ndarray, compute: Callable[[], ndarray], name: str) -> None:
    """Like `write_result`, for a result that reads `target`. No other thread's write is lost."""
    in_one_step(target, lambda: write_result(target, compute(), name, is_update=True))


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if casting != "unsafe" and not np.can_cast(source, target, casting):
        raise TypeError(f"Cannot cast array data from {source} to {target} by the rule {casting!r}")


def check_output_dtype(source: DType, target: DType, name: str, casting: Any = "same_kind") -> None:
    if source != target and not np.can_cast(source, target, casting):
        raise TypeError(
            f"Cannot cast the output of {name} from {source} to {target} "
            f"with casting rule {casting!r}"
        )


def check_output_shape(source: Shape, target: Shape) -> None:
    if not broadcasts_to(source, target):
        raise ValueError(
            f"non-broadcastable output operand with shape {target} doesn't match "
            f"the broadcast shape {source}"
        )


def warn_if_imaginary_is_lost(source: DType, target: DType) -> None:
    if source.kind == "c" and target.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=user_stack_level())


def _kind(operand: Normalised) -> Any:
    """Return a dtype, or the type of a Python scalar, which adapts to the other operand."""
    if isinstance(operand, (Tensor, np.generic)):
        return operand.dtype
    return BOOL if type(operand) is bool else type(operand)


# The cache must be typed: a dtype equals the Python type that stands for it.
@lru_cache(4096, typed=True)
def ufunc_loop(
    ufunc: np.ufunc, wanted: DType | None, casting: Any, *kinds: Any
) -> tuple[DType, ...]:
    if casting == "equiv":
        # Under this rule Python's scalars do not adapt, and their types crash `resolve_dtypes`.
        kinds = tuple(map(np.dtype, kinds))
    options: dict[str, Any] = {"casting": casting}
    if wanted is not None:
        options["signature"] = (None,) * ufunc.nin + (wanted,) * ufunc.nout
    return tuple(map(canonical, ufunc.resolve_dtypes(kinds + (None,) * ufunc.nout, **options)))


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


def _power(runtime: Runtime, operands: list[Normalised], dtype: DType) -> ndarray:
    base, exponent = operands
    if dtype.kind == "i" and not (isinstance(base, Tensor) and base.size == 0):
        _refuse_negative(exponent)
    elif dtype.kind == "u" and type(exponent) is int:
        # Refuses an exponent that does not fit, which an exact power would drop unseen.
        converted_scalar(runtime, exponent, dtype)
    is_array = isinstance(base, Tensor) and base._layout is not SCALAR
    if is_array and dtype.kind == "f" and not isinstance(exponent, Tensor) and exponent == 0.5:
        # NumPy's arrays, unlike its scalars, keep the square root's values at -0.0 and -inf.
        return elementwise(runtime, ops.SQRT, [base], [dtype], dtype)
    if type(exponent) in (int, float) and exponent in EXACT_POWERS[dtype.kind]:
        return elementwise(runtime, EXACT_POWERS[dtype.kind][exponent], [base], [dtype], dtype)
    if operation := small_power(exponent, dtype):
        return elementwise(runtime, operation, [base], [dtype], dtype)
    return elementwise(runtime, ops.POWER, operands, (dtype, dtype), dtype)


def _refuse_negative(exponent: Normalised) -> None:
    if isinstance(exponent, Tensor):
        if exponent.dtype.kind != "i" or exponent.size == 0:
            return
        exponent = int(download(folding.reduce(ops.MINIMUM, exponent, exponent.dtype)))
    if np.less(exponent, 0):
        raise ValueError(f"Integers to negative integer powers are not allowed, as in {exponent}.")
