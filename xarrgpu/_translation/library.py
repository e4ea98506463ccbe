"""The functions of Python, `math`, `cmath`, `operator` and NumPy that a kernel can call."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from xarrgpu._dtypes import BOOL, FLOAT32, SUPPORTED, DType, canonical, real_part
from xarrgpu._functions.ufunc import BY_NUMPY_UFUNC
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._translation import kinds
from xarrgpu._translation.arithmetic import (
    OPERATORS,
    folded,
    negation,
    numpy_number,
    operate,
    truth,
    ufunc,
)
from xarrgpu._translation.comparisons import compare
from xarrgpu._translation.kinds import PYTHON_COMPLEX, PYTHON_FLOAT, PYTHON_INT
from xarrgpu._translation.merging import select
from xarrgpu._translation.subscripts import as_table
from xarrgpu._translation.values import Constant, Group, Number, Scalar, Value, in_words
from xarrgpu._translation.writer import Writer

# Takes a writer, and then the call's arguments.
Handler: TypeAlias = Callable[..., Value]

# The functions of `math` and `cmath` that are one of our operations.
_MATH = {
    **{each.name: each for each in (ops.SQRT, ops.CBRT, ops.HYPOT, ops.FABS, ops.COPYSIGN)},
    **{each.name: each for each in (ops.EXP, ops.EXP2, ops.EXPM1, ops.LOG2, ops.LOG10, ops.LOG1P)},
    **{each.name: each for each in (ops.SIN, ops.COS, ops.TAN, ops.SINH, ops.COSH, ops.TANH)},
    **{each.name: each for each in (ops.FMOD, ops.NEXTAFTER, ops.DEGREES, ops.RADIANS)},
    **{each.name: each for each in (ops.ISNAN, ops.ISINF, ops.ISFINITE)},
    **{each.name: each for each in (ops.ERF, ops.ERFC, ops.GAMMA, ops.LGAMMA)},
    **{f"a{each.name[3:]}": each for each in (ops.ARCSIN, ops.ARCCOS, ops.ARCTAN, ops.ARCTAN2)},
    **{f"a{each.name[3:]}": each for each in (ops.ARCSINH, ops.ARCCOSH, ops.ARCTANH)},
    "pow": ops.POWER,
}


def call(writer: Writer, key: Any, arguments: list[Value]) -> Value:
    handler, counts = LIBRARY[key]
    if len(arguments) not in counts:
        writer.refuse(f"{key.__name__} with {len(arguments)} arguments is not supported")
    if key in (len, sum, min, max, zip, enumerate):
        return handler(writer, *arguments)
    if key in (float, complex) and (spelt := folded(key, arguments)) is not None:
        return spelt
    numbers = [writer.scalar(each) for each in arguments]
    # Python's `math` would widen a float32, and a kernel's does not.
    widens = getattr(key, "__module__", "") in ("math", "cmath") and _narrow(numbers)
    return (None if widens else folded(key, numbers)) or handler(writer, *numbers)


def real_of(writer: Writer, number: Scalar) -> Scalar:
    if number.kind.dtype.kind != "c":
        return operate(writer, operator.pos, number) if number.kind.is_python else number
    return _like(number, _cast(real_part(number.kind.dtype), writer, number, loses_imag=True))


def imag_of(writer: Writer, number: Scalar) -> Scalar:
    kind = number.kind
    if kind.dtype.kind != "c":
        return Constant(
            (0.0 if kind.dtype.kind == "f" else 0) if kind.is_python else kind.dtype.type(0)
        )
    atom = writer.atom(number, kind.dtype)
    return _like(number, numpy_number(writer, ops.IMAG, real_part(kind.dtype), atom))


def conjugate_of(writer: Writer, number: Scalar) -> Scalar:
    if number.kind.dtype.kind != "c":
        return real_of(writer, number)
    return _like(number, ufunc(writer, ops.CONJUGATE, number))


def _like(model: Scalar, result: Number) -> Number:
    return _as_python(result) if model.kind.is_python else result


def _as_python(number: Number) -> Number:
    return Number(number.variable, kinds.as_python(number.kind))


def _refuse_complex(writer: Writer, *numbers: Scalar) -> None:
    if any(number.kind.dtype.kind == "c" for number in numbers):
        writer.refuse("a real number is needed here: take .real, .imag or abs of a complex one")


def _cast(dtype: DType, writer: Writer, number: Scalar, loses_imag: bool = False) -> Number:
    if dtype.kind not in "bc" and not loses_imag:
        _refuse_complex(writer, number)
    return writer.convert(number, kinds.of_dtype(writer.unit.held(dtype)))


def _named_type(dtype: DType, writer: Writer, number: Scalar) -> Number:
    if writer.unit.held(dtype) != dtype:
        writer.refuse(f"this device has no {dtype}: use {writer.unit.held(dtype)}")
    return _cast(dtype, writer, number)


def _int(rounding: Operation | None, writer: Writer, number: Scalar) -> Number:
    _refuse_complex(writer, number)
    kind = number.kind
    if kind.is_whole:
        return writer.convert(number, kinds.python_int(kind.low, kind.high))
    return writer.convert(ufunc(writer, rounding, number) if rounding else number, PYTHON_INT)


def _float(writer: Writer, number: Scalar) -> Number:
    _refuse_complex(writer, number)
    return writer.convert(number, PYTHON_FLOAT)


def _complex(writer: Writer, *parts: Scalar) -> Number:
    if len(parts) == 1:
        return writer.convert(parts[0], PYTHON_COMPLEX)
    _refuse_complex(writer, *parts)
    atoms = [writer.atom(part, PYTHON_COMPLEX.dtype) for part in parts]
    return _as_python(numpy_number(writer, ops.COMPLEX, PYTHON_COMPLEX.dtype, *atoms))


def _narrow(numbers: list[Scalar] | tuple[Scalar, ...]) -> bool:
    """Tell whether the NumPy numbers among these are all floats of single precision or less."""
    dtypes = [each.kind.dtype for each in numbers if not each.kind.is_python]
    return bool(dtypes) and all(
        dtype.kind in "fc" and real_part(dtype).itemsize <= FLOAT32.itemsize for dtype in dtypes
    )


def _of_math(operation: Operation, is_complex: bool, writer: Writer, *numbers: Scalar) -> Number:
    is_narrow = _narrow(numbers)
    if not is_complex:
        _refuse_complex(writer, *numbers)
    if not is_narrow:
        kind = PYTHON_COMPLEX if is_complex else PYTHON_FLOAT
        numbers = tuple([writer.convert(each, kind) for each in numbers])
    elif is_complex:
        numbers = tuple([_cast(canonical(np.complex64), writer, each) for each in numbers])
    if operation.ufunc is None:
        dtype = numbers[0].kind.dtype
        result = numpy_number(writer, operation, dtype, writer.atom(numbers[0], dtype))
    else:
        result = ufunc(writer, operation, *numbers)
    return result if is_narrow and result.kind.dtype != BOOL else _as_python(result)


def _log(is_complex: bool, writer: Writer, *numbers: Scalar) -> Scalar:
    logarithms = [_of_math(ops.LOG, is_complex, writer, each) for each in numbers]
    return operate(writer, operator.truediv, *logarithms) if numbers[1:] else logarithms[0]


def _phase(writer: Writer, number: Scalar) -> Number:
    return _of_math(ops.ARCTAN2, False, writer, imag_of(writer, number), real_of(writer, number))


def _of_integers(operation: Operation, writer: Writer, *numbers: Scalar) -> Number:
    if not all(each.kind.is_whole for each in numbers):
        writer.refuse(f"math.{operation.name} takes integers")
    return _as_python(ufunc(writer, operation, *(_int(None, writer, each) for each in numbers)))


def _extreme(beats: Callable[..., Any], writer: Writer, *values: Value) -> Value:
    candidates = _items(writer, values[0]) if len(values) == 1 else values
    if not candidates:
        writer.refuse("an empty tuple has no minimum or maximum")

    def better(best: Value, other: Value) -> Value:
        flag = compare(writer, beats, other, best)
        if isinstance(flag, Constant):
            return other if flag.value else best
        return select(writer, [flag], [other, best])

    return reduce(better, candidates)


def _items(writer: Writer, value: Value) -> tuple[Value, ...]:
    if not isinstance(value, Group):
        writer.refuse(f"a tuple is needed here, not {in_words(value)}: loop over a range instead")
    return value.items


def _sum(writer: Writer, terms: Value, start: Value = Constant(0)) -> Scalar:  # noqa: B008
    numbers = map(writer.scalar, (start, *_items(writer, terms)))
    return reduce(partial(operate, writer, operator.add), numbers)


def _zip(writer: Writer, *values: Value) -> Group:
    columns = [_items(writer, each) for each in values]
    return Group(tuple(map(Group, zip(*columns, strict=False))))


def _enumerate(writer: Writer, value: Value) -> Group:
    return Group(
        tuple([Group((Constant(k), each)) for k, each in enumerate(_items(writer, value))])
    )


def _length(writer: Writer, value: Value) -> Value:
    if isinstance(value, Group):
        return Constant(len(value.items))
    shape = as_table(writer, value, "the argument of len").shape
    return shape[0] if shape else writer.refuse("a 0-d array has no length")


def _divmod(writer: Writer, a: Scalar, b: Scalar) -> Group:
    return Group((operate(writer, operator.floordiv, a, b), operate(writer, operator.mod, a, b)))


def _where(writer: Writer, flag: Scalar, a: Scalar, b: Scalar) -> Number:
    chosen = writer.scalar(select(writer, [truth(writer, flag)], [a, b]))
    return _cast(chosen.kind.default_dtype, writer, chosen)


def _clip(writer: Writer, number: Scalar, low: Scalar, high: Scalar) -> Number:
    number = _cast(number.kind.default_dtype, writer, number)
    return ufunc(writer, ops.MINIMUM, ufunc(writer, ops.MAXIMUM, number, low), high)


def _library() -> dict[Any, tuple[Handler, range]]:
    def taking(fewest: int, most: int = 0) -> range:
        return range(fewest, max(fewest, most) + 1)

    def applying(step: Callable[..., Scalar], how: Any) -> Handler:
        return lambda writer, *numbers: step(writer, how, *numbers)

    one, two = taking(1), taking(2)
    found: dict[Any, tuple[Handler, range]] = {
        abs: (applying(operate, operator.abs), one),
        pow: (applying(operate, operator.pow), two),
        divmod: (_divmod, two),
        bool: (truth, one),
        int: (partial(_int, None), one),
        float: (_float, one),
        complex: (_complex, taking(1, 2)),
        round: (partial(_int, ops.RINT), one),
        len: (_length, one),
        zip: (_zip, taking(1, 255)),
        enumerate: (_enumerate, one),
        sum: (_sum, taking(1, 2)),
        min: (partial(_extreme, operator.lt), taking(1, 255)),
        max: (partial(_extreme, operator.gt), taking(1, 255)),
        operator.not_: (lambda writer, number: negation(writer, truth(writer, number)), one),
        math.floor: (partial(_int, ops.FLOOR), one),
        math.ceil: (partial(_int, ops.CEIL), one),
        math.trunc: (partial(_int, None), one),
        math.gcd: (partial(_of_integers, ops.GCD), two),
        math.lcm: (partial(_of_integers, ops.LCM), two),
        math.log: (partial(_log, False), taking(1, 2)),
        cmath.log: (partial(_log, True), taking(1, 2)),
        cmath.phase: (_phase, one),
        np.where: (_where, taking(3)),
        np.clip: (_clip, taking(3)),
        np.real: (real_of, one),
        np.imag: (imag_of, one),
    }
    for function, operation in OPERATORS.items():
        assert operation.ufunc is not None
        found[function] = (applying(operate, function), taking(operation.ufunc.nin))
    for model, ours in BY_NUMPY_UFUNC.items():
        if model.nout == 1:
            found[model] = (applying(ufunc, ours._operations[0]), taking(model.nin))
    for name, operation in _MATH.items():
        counts = taking(operation.ufunc.nin if operation.ufunc else 1)
        for module in (math, cmath):
            if hasattr(module, name):
                found[getattr(module, name)] = (
                    partial(_of_math, operation, module is cmath),
                    counts,
                )
    for dtype in SUPPORTED:
        found[dtype.type] = (partial(_named_type, dtype), one)
    return found


LIBRARY = _library()
