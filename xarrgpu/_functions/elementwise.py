"""The elementwise functions, under NumPy's names and the Array API standard's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, real_part
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import SCALAR, check_order, copied, dense, result_layout
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import moved
from xarrgpu._functions.application import (
    apply,
    check_cast,
    elementwise,
    promoted,
    warn_if_imaginary_is_lost,
)
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    named_dtype,
    normalise,
    own,
    runtime_of,
)
from xarrgpu._functions.ufunc import Ufunc
from xarrgpu._kernels import operations as ops
from xarrgpu._runtime.device import Device, DeviceLike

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
    "bitwise_count",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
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
    "deg2rad",
    "degrees",
    "divide",
    "divmod",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frexp",
    "gcd",
    "greater",
    "greater_equal",
    "heaviside",
    "hypot",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "lcm",
    "ldexp",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "modf",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "power",
    "rad2deg",
    "radians",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "spacing",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
    "where",
]

_NOT_GIVEN: Any = object()


add = Ufunc(ops.ADD)
subtract = Ufunc(ops.SUBTRACT)
multiply = Ufunc(ops.MULTIPLY)
divide = true_divide = Ufunc(ops.DIVIDE)
floor_divide = Ufunc(ops.FLOOR_DIVIDE)
remainder = mod = Ufunc(ops.REMAINDER)
fmod = Ufunc(ops.FMOD)
divmod = Ufunc(ops.FLOOR_DIVIDE, ops.REMAINDER, model=np.divmod)
gcd = Ufunc(ops.GCD)
lcm = Ufunc(ops.LCM)
power = pow = Ufunc(ops.POWER)
float_power = Ufunc(ops.FLOAT_POWER)
negative = Ufunc(ops.NEGATIVE)
positive = Ufunc(ops.POSITIVE)
absolute = abs = Ufunc(ops.ABSOLUTE)
fabs = Ufunc(ops.FABS)
sign = Ufunc(ops.SIGN)
heaviside = Ufunc(ops.HEAVISIDE)
square = Ufunc(ops.SQUARE)
reciprocal = Ufunc(ops.RECIPROCAL)
sqrt = Ufunc(ops.SQRT)
cbrt = Ufunc(ops.CBRT)
conjugate = conj = Ufunc(ops.CONJUGATE)
copysign = Ufunc(ops.COPYSIGN)
signbit = Ufunc(ops.SIGNBIT)
nextafter = Ufunc(ops.NEXTAFTER)
spacing = Ufunc(ops.SPACING)
ldexp = Ufunc(ops.LDEXP)
frexp = Ufunc(ops.MANTISSA, ops.EXPONENT, model=np.frexp)
modf = Ufunc(ops.FRACTION, ops.TRUNC, model=np.modf)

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
invert = bitwise_invert = bitwise_not = Ufunc(ops.INVERT)
bitwise_count = Ufunc(ops.BITWISE_COUNT)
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
logaddexp2 = Ufunc(ops.LOGADDEXP2)
deg2rad = Ufunc(ops.DEG2RAD)
radians = Ufunc(ops.RADIANS)
rad2deg = Ufunc(ops.RAD2DEG)
degrees = Ufunc(ops.DEGREES)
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


@overload
def where(condition: ArrayLike, /) -> tuple[ndarray, ...]: ...
@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> ndarray: ...
def where(
    condition: ArrayLike, x: ArrayLike = _NOT_GIVEN, y: ArrayLike = _NOT_GIVEN, /
) -> ndarray | tuple[ndarray, ...]:
    """Take from `x` where `condition` holds, and from `y` elsewhere. Without them, `nonzero`."""
    if y is _NOT_GIVEN:
        if x is not _NOT_GIVEN:
            raise ValueError("where takes either both or neither of x and y")
        # `selection` imports this module.
        from xarrgpu._functions.selection import nonzero

        return nonzero(condition)
    runtime, operands = normalise(condition, x, y)
    dtype = promoted(runtime, operands[1:])
    layout = result_layout(*[each._layout for each in operands if isinstance(each, Tensor)])
    layout = dense(()) if layout is SCALAR else layout
    return elementwise(runtime, ops.WHERE, operands, (BOOL, dtype, dtype), dtype, layout)


def clip(
    x: ArrayLike,
    /,
    min: ArrayLike = None,
    max: ArrayLike = None,
    out: ArrayLike = None,
    *,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
    **options: Any,
) -> ndarray:
    """Limit the values to the range from `min` to `max`. None leaves that side open.

    `a_min` and `a_max` are NumPy's older names for the limits. The options are a ufunc's.
    """
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ValueError("clip was given a limit twice: as min or max, and as a_min or a_max")
    low, high = a_min if min is None else min, a_max if max is None else max
    if out is None and not options and isinstance(x, Tensor) and _are_own_numbers(x, low, high):
        return minimum(maximum(x, low), high)
    array = as_array(x, runtime_of(map(own, (x, low, high, out))))
    if array.dtype.kind in "iu":
        # As in NumPy, a Python integer beyond the type's range is no limit at all.
        limits = np.iinfo(array.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    runtime, operands = normalise(array, *(each for each in (low, high) if each is not None))
    if options.get("dtype") is None:
        options["dtype"] = promoted(runtime, operands)
    if low is None or high is None:
        limit = maximum if high is None else minimum
        return limit(array, operands[-1], out=out, **options)
    types = {name: options[name] for name in ("dtype", "casting") if name in options}
    with one_call(runtime):
        # `_call` empties the list. If the maximum were still held, writing `out` would launch it.
        steps = [apply(ops.MAXIMUM, array, operands[1], **types), operands[2]]
        return minimum._call(steps, (out,), **options)  # type: ignore[no-any-return]


def _are_own_numbers(array: Tensor, low: Any, high: Any) -> bool:
    """Tell whether both limits are Python's numbers that the array's type holds."""
    form = array._form
    if form.runtime.careful:
        return False
    if form.dtype.kind == "f":
        return type(low) in (int, float) and type(high) in (int, float)
    is_signed = form.dtype.kind == "i" and type(low) is int and type(high) is int
    return is_signed and -(bound := 1 << 8 * form.dtype.itemsize - 1) <= low <= high < bound


def astype(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: DeviceLike = None,
) -> ndarray:
    """Return `x` as another type. With `copy=False`, that is `x` itself if nothing changes."""
    if device is None and isinstance(x, Tensor):
        array = as_array(x)
        runtime = array._runtime
    else:
        x = own(x)
        runtime = runtime_of((x,)) if device is None else Device(device)._runtime
        if isinstance(x, np.ndarray) and runtime.working(x.dtype) != x.dtype:
            # The device lacks the type, so the host casts.
            x = x.astype(named_dtype(runtime, dtype), casting=casting)
        array = as_array(x, runtime)
    source, layout = array.dtype, array._layout
    target = source if dtype is source and device is None else named_dtype(runtime, dtype)
    check_cast(source, target, casting)
    if array._runtime is not runtime:
        # Either device may lack float64, so the cast runs on one that has both types.
        if runtime.working(source) != source:
            array = astype(array, target)
        return astype(moved(array, runtime), target, order, copy=False)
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


def as_inexact(x: ArrayLike) -> ndarray:
    """Return `x` as an array, with booleans and integers made the device's widest floats."""
    array = as_array(x)
    return array if array.dtype.kind in "fc" else astype(array, float)


def complex_parts(array: ndarray) -> tuple[ndarray, ndarray]:
    """Return the real and imaginary parts of a complex array. Unlike views, these fuse."""
    runtime, part = array._runtime, real_part(array.dtype)
    real = copy_as(array, result_layout(array._layout), part)
    return real, elementwise(runtime, ops.IMAG, (array,), (array.dtype,), part)


def from_parts(real: ndarray, imag: ndarray) -> ndarray:
    """Return `real + 1j * imag` exactly, whatever infinities and zeros the parts hold."""
    dtype = np.result_type(real.dtype, imag.dtype, 1j)
    return elementwise(real._runtime, ops.COMPLEX, (real, imag), (dtype, dtype), dtype)


def squared_magnitude(array: ndarray) -> ndarray:
    if array.dtype.kind != "c":
        return apply(ops.SQUARE, array)
    real, imag = complex_parts(array)
    return real * real + imag * imag


def conjugated(array: ndarray) -> ndarray:
    return conjugate(array) if array.dtype.kind == "c" else array
