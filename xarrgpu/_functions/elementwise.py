"""The elementwise functions, under NumPy's names and the Array API standard's."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, DType, canonical, real_part
from xarrgpu._functions.application import apply, elementwise, output_array, write_result
from xarrgpu._functions.operands import ArrayLike, Normalised, as_array, named_dtype, normalise
from xarrgpu._functions.ufunc import Ufunc
from xarrgpu._kernels import operations as ops
from xarrgpu._tensor.deferral import copy_as, one_call
from xarrgpu._tensor.layout import SCALAR, check_order, copied, dense, result_layout
from xarrgpu._tensor.tensor import Tensor

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "clip",
    "conj",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "greater",
    "greater_equal",
    "hypot",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "positive",
    "pow",
    "power",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
    "where",
]

add = Ufunc(ops.ADD)
subtract = Ufunc(ops.SUBTRACT)
multiply = Ufunc(ops.MULTIPLY)
divide = true_divide = Ufunc(ops.DIVIDE)
floor_divide = Ufunc(ops.FLOOR_DIVIDE)
remainder = mod = Ufunc(ops.REMAINDER)
fmod = Ufunc(ops.FMOD)
power = pow = Ufunc(ops.POWER)
negative = Ufunc(ops.NEGATIVE)
positive = Ufunc(ops.POSITIVE)
absolute = abs = Ufunc(ops.ABSOLUTE)
sign = Ufunc(ops.SIGN)
square = Ufunc(ops.SQUARE)
reciprocal = Ufunc(ops.RECIPROCAL)
sqrt = Ufunc(ops.SQRT)
cbrt = Ufunc(ops.CBRT)
conjugate = conj = Ufunc(ops.CONJUGATE)
copysign = Ufunc(ops.COPYSIGN)
signbit = Ufunc(ops.SIGNBIT)

equal = Ufunc(ops.EQUAL)
not_equal = Ufunc(ops.NOT_EQUAL)
less = Ufunc(ops.LESS)
less_equal = Ufunc(ops.LESS_EQUAL)
greater = Ufunc(ops.GREATER)
greater_equal = Ufunc(ops.GREATER_EQUAL)
maximum = Ufunc(ops.MAXIMUM)
minimum = Ufunc(ops.MINIMUM)
fmax = Ufunc(ops.FMAX)
fmin = Ufunc(ops.FMIN)

bitwise_and = Ufunc(ops.BITWISE_AND)
bitwise_or = Ufunc(ops.BITWISE_OR)
bitwise_xor = Ufunc(ops.BITWISE_XOR)
invert = bitwise_invert = Ufunc(ops.INVERT)
left_shift = bitwise_left_shift = Ufunc(ops.LEFT_SHIFT)
right_shift = bitwise_right_shift = Ufunc(ops.RIGHT_SHIFT)
logical_and = Ufunc(ops.LOGICAL_AND)
logical_or = Ufunc(ops.LOGICAL_OR)
logical_xor = Ufunc(ops.LOGICAL_XOR)
logical_not = Ufunc(ops.LOGICAL_NOT)

floor = Ufunc(ops.FLOOR)
ceil = Ufunc(ops.CEIL)
trunc = Ufunc(ops.TRUNC)
rint = Ufunc(ops.RINT)
isnan = Ufunc(ops.ISNAN)
isinf = Ufunc(ops.ISINF)
isfinite = Ufunc(ops.ISFINITE)

exp = Ufunc(ops.EXP)
exp2 = Ufunc(ops.EXP2)
expm1 = Ufunc(ops.EXPM1)
log = Ufunc(ops.LOG)
log2 = Ufunc(ops.LOG2)
log10 = Ufunc(ops.LOG10)
log1p = Ufunc(ops.LOG1P)
logaddexp = Ufunc(ops.LOGADDEXP)
sin = Ufunc(ops.SIN)
cos = Ufunc(ops.COS)
tan = Ufunc(ops.TAN)
arcsin = asin = Ufunc(ops.ARCSIN)
arccos = acos = Ufunc(ops.ARCCOS)
arctan = atan = Ufunc(ops.ARCTAN)
arctan2 = atan2 = Ufunc(ops.ARCTAN2)
hypot = Ufunc(ops.HYPOT)
sinh = Ufunc(ops.SINH)
cosh = Ufunc(ops.COSH)
tanh = Ufunc(ops.TANH)
arcsinh = asinh = Ufunc(ops.ARCSINH)
arccosh = acosh = Ufunc(ops.ARCCOSH)
arctanh = atanh = Ufunc(ops.ARCTANH)


def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> ndarray:
    """Take from `x` where `condition` holds, and from `y` elsewhere."""
    runtime, operands = normalise(condition, x, y)
    dtype = runtime.implicit(canonical(np.result_type(*map(_for_promotion, operands[1:]))))
    layout = result_layout(*[each._layout for each in operands if isinstance(each, Tensor)])
    layout = dense(()) if layout is SCALAR else layout
    return elementwise(runtime, ops.WHERE, operands, (BOOL, dtype, dtype), dtype, layout)


def _for_promotion(operand: Normalised) -> Any:
    return operand.dtype if isinstance(operand, Tensor) else operand


def clip(
    x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None, *, out: ArrayLike = None
) -> ndarray:
    """Limit the values to the range from `min` to `max`. None leaves that side open."""
    result = as_array(x)
    if result.dtype.kind in "iu":
        # As in NumPy, a Python integer beyond the type's range is no limit at all.
        limits = np.iinfo(result.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    runtime, (_, *bounds) = normalise(result, *(each for each in (min, max) if each is not None))
    dtype = runtime.implicit(np.result_type(result.dtype, *map(_for_promotion, bounds)))
    with one_call(runtime):
        result = copy_as(result, result_layout(result._layout), dtype)
        if min is not None:
            result = apply(ops.MAXIMUM, result, bounds[0])
        if max is not None:
            result = apply(ops.MINIMUM, result, bounds[-1])
        if out is not None:
            target = output_array(out)
            write_result(target, result, "clip")
            result = target
    return result


def astype(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None,
    order: str = "K",
    casting: Any = "unsafe",
    *,
    copy: bool = True,
) -> ndarray:
    """Return `x` as another type. With `copy=False`, that is `x` itself if nothing changes."""
    array = as_array(x)
    runtime, source, layout = array._value[0].runtime, array.dtype, array._layout
    target = named_dtype(runtime, dtype)
    if casting != "unsafe" and not np.can_cast(source, target, casting):
        raise TypeError(f"Cannot cast array data from {source} to {target} by the rule {casting!r}")
    if not copy and target == source and has_order(array, order):
        return array
    warn_if_imaginary_is_lost(source, target)
    layout = layout if layout is SCALAR else copied(layout, order)
    return copy_as(array, layout, target)


def has_order(array: Tensor, order: str | None) -> bool:
    layout = array._layout
    order = check_order(order, "CFAK", "K")
    return (
        order == "K"
        or (order in "CA" and layout.is_c_contiguous)
        or (order in "FA" and layout.is_f_contiguous)
    )


def warn_if_imaginary_is_lost(source: DType, target: DType) -> None:
    if source.kind == "c" and target.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=4)


def squared_magnitude(array: ndarray) -> ndarray:
    if array.dtype.kind != "c":
        return apply(ops.SQUARE, array)
    runtime, part = array._value[0].runtime, real_part(array.dtype)
    real = copy_as(array, result_layout(array._layout), part)
    imag = elementwise(runtime, ops.IMAG, (array,), (array.dtype,), part)
    return real * real + imag * imag
