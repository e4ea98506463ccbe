"""What an operator does with an operand that is neither an array nor a number of NumPy's."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import BOOL
from xarrgpu._engine.layout import SCALAR, result_layout
from xarrgpu._engine.tensor import Tensor
from xarrgpu._errors import HostOnlyError
from xarrgpu._functions.application import apply, constant
from xarrgpu._functions.fallback import call_on_host
from xarrgpu._functions.operands import PYTHON_SCALARS, own, runtime_of
from xarrgpu._functions.pandas_objects import call_for_pandas, is_pandas_object
from xarrgpu._functions.round_trip import downloaded
from xarrgpu._functions.xarray_objects import is_xarray_object
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

Binary = Callable[["ndarray", Any], Any]

_NUMBERS = (Tensor, np.generic, *PYTHON_SCALARS)
_NO_LOOP = "one operand is a Python object that only NumPy can compute with"
# For each of NumPy's ufuncs that is an operator: Python's name, and that of its mirror image.
_NAMES = {
    "equal": ("eq", "eq"),
    "not_equal": ("ne", "ne"),
    "less": ("lt", "gt"),
    "less_equal": ("le", "ge"),
    "greater": ("gt", "lt"),
    "greater_equal": ("ge", "le"),
    "add": ("add", "radd"),
    "subtract": ("sub", "rsub"),
    "multiply": ("mul", "rmul"),
    "divide": ("truediv", "rtruediv"),
    "floor_divide": ("floordiv", "rfloordiv"),
    "remainder": ("mod", "rmod"),
    "power": ("pow", "rpow"),
    "bitwise_and": ("and", "rand"),
    "bitwise_or": ("or", "ror"),
    "bitwise_xor": ("xor", "rxor"),
    "left_shift": ("lshift", "rlshift"),
    "right_shift": ("rshift", "rrshift"),
    "matmul": ("matmul", "rmatmul"),
}


def is_foreign(other: Any) -> bool:
    """Tell whether an operand has rules of its own, which uploading it would lose."""
    if isinstance(other, (str, bytes)):
        return True
    if isinstance(other, _NUMBERS) or type(other) in (np.ndarray, list, tuple):
        return False
    if is_xarray_object(other):
        return True
    if isinstance(own(other), Tensor):
        return False
    return overrides_ufuncs(other) or not (
        isinstance(other, Sequence)
        or hasattr(type(other), "__array__")
        or hasattr(other, "__array_interface__")
    )


def overrides_ufuncs(other: Any) -> bool:
    usual = np.ndarray.__array_ufunc__
    return getattr(type(other), "__array_ufunc__", usual) is not usual


def wraps_arrays(other: Any) -> bool:
    """Tell whether an operand adds labels or units to an array, and has its own ufuncs for them."""
    return overrides_ufuncs(other) if isinstance(other, np.ndarray) else is_xarray_object(other)


def is_python_number(other: Any) -> bool:
    """Tell whether `other` is a kind of number that NumPy keeps in an array of objects."""
    return isinstance(other, (Fraction, Decimal))


def ufunc_rule(operation: Operation, reflected: bool) -> Binary:
    """Return what a ufunc tries first, which leaves foreign operands to the rest of the call."""

    def rule(x: ndarray, other: Any) -> Any:
        if is_foreign(other):
            exact = None if reflected else _compared_on_device(operation, x, other)
            return NotImplemented if exact is None else exact
        try:
            return apply(operation, other, x) if reflected else apply(operation, x, other)
        except HostOnlyError:
            return NotImplemented

    return rule


def operator_rule(operation: Operation, reflected: bool) -> Binary:
    """Return an operator's method, for any operand."""
    ufunc = operation.ufunc
    assert ufunc is not None

    def rule(x: ndarray, other: Any) -> Any:
        if operation is ops.MULTIPLY and _repeats(x, other):
            return NotImplemented
        try:
            if not is_foreign(other):
                return apply(operation, other, x) if reflected else apply(operation, x, other)
        except HostOnlyError as error:
            reason = str(error)
        else:
            exact = None if reflected else _compared_on_device(operation, x, other)
            return with_foreign(ufunc, x, other, reflected) if exact is None else exact
        return through_numpy(ufunc, x, other, reflected, reason)

    return rule


def with_foreign(ufunc: np.ufunc, x: ndarray, other: Any, reflected: bool) -> Any:
    """Return the result of the operator that stands for `ufunc`, as NumPy's arrays find it."""
    if is_pandas_object(other):
        return call_for_pandas(ufunc, (other, x) if reflected else (x, other), {})
    name, mirror = _NAMES[ufunc.__name__]
    theirs = _method(other, name if reflected else mirror)
    if theirs is None and overrides_ufuncs(other) and other.__array_ufunc__ is not None:
        return ufunc(other, x) if reflected else ufunc(x, other)
    if theirs is None or isinstance(other, (str, bytes)):
        return NotImplemented
    if not reflected and (overrides_ufuncs(other) or _outranks_arrays(other)):
        # Left to Python, an `==` that both sides decline would be False.
        result = theirs(other, x)
        if result is not NotImplemented:
            return result
    return through_numpy(ufunc, x, other, reflected)


def update_with_foreign(ufunc: np.ufunc, x: ndarray, other: Any) -> Any:
    """Do as NumPy's in-place operators do: write to `x`, and return what `other` makes of it."""
    if is_pandas_object(other):
        return call_for_pandas(ufunc, (x, other), {"out": x})
    if overrides_ufuncs(other):
        return ufunc(x, other, out=(x,))
    if _outranks_arrays(other):
        return NotImplemented
    raise TypeError(
        f"Cannot cast the output of {ufunc.__name__} with a {type(other).__name__} to {x.dtype}: "
        "convert that operand to a float, an int or an array first"
    )


def call_with_objects(name: str, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Have NumPy compute with Python's objects. For scalars that is a read, and no bulk work."""
    if options or any(isinstance(each, Tensor._public) and each.ndim for each in args):
        return call_on_host(name, function, args, options, _NO_LOOP)
    return function(*read_scalars(args))


def read_scalars(args: Sequence[Any]) -> Any:
    """Strict mode knows this function, and refuses its download."""
    return downloaded(args)


def through_numpy(
    ufunc: np.ufunc, x: ndarray, other: Any, reflected: bool, reason: str | None = None
) -> Any:
    """Apply an operator on the host. Without a `reason`, `other` is a Python object."""
    function = getattr(operator, f"__{_NAMES[ufunc.__name__][0]}__")
    operands = (other, x) if reflected else (x, other)
    if reason is None:
        return call_with_objects(ufunc.__name__, function, *operands)
    return call_on_host(ufunc.__name__, function, operands, {}, reason)


def _method(other: Any, name: str) -> Any:
    """Return an operator's method, unless it is only the one that every object has."""
    name = f"__{name}__"
    owner = next((kind for kind in type(other).__mro__ if name in vars(kind)), object)
    if owner is object:
        # `object.__ne__` inverts the class's own `__eq__`.
        return object.__ne__ if name == "__ne__" and _method(other, "eq") else None
    return getattr(owner, name)


def _outranks_arrays(other: Any) -> bool:
    priority = getattr(other, "__array_priority__", None)
    return isinstance(priority, (int, float)) and priority > 0


def _repeats(count: ndarray, other: Any) -> bool:
    """Tell whether a product is Python's repetition of a sequence, as with NumPy's integers."""
    return isinstance(other, (list, tuple)) and count._layout is SCALAR and count.dtype.kind in "iu"


def _compared_on_device(operation: Operation, x: ndarray, other: Any) -> ndarray | None:
    """Return a comparison with a Python object, if that can be exact without a download."""
    if operation not in ops.COMPARISONS or overrides_ufuncs(other):
        return None
    is_equality = operation in (ops.EQUAL, ops.NOT_EQUAL)
    if is_equality and (isinstance(other, (str, bytes)) or _method(other, "eq") is None):
        return _constant_like(x, operation is ops.NOT_EQUAL)
    near = _neighbour(other, x.dtype) if is_python_number(other) else None
    if near is None:
        return None
    if near != other:
        if is_equality:
            return _constant_like(x, operation is ops.NOT_EQUAL)
        if operation in (ops.LESS, ops.LESS_EQUAL):
            operation = ops.LESS_EQUAL if near < other else ops.LESS
        else:
            operation = ops.GREATER if near < other else ops.GREATER_EQUAL
    return apply(operation, x, near)


def _neighbour(number: Fraction | Decimal, dtype: np.dtype[Any]) -> float | None:
    """Return a value such that none of `dtype` lies between it and `number`, if one is at hand."""
    is_finite = isinstance(number, Fraction) or number.is_finite()
    if not is_finite or dtype.kind == "c" or not -(2**62) < number < 2**62:
        return None
    if dtype.kind != "f":
        return int(number)
    with np.errstate(all="ignore"):
        return float(dtype.type(float(number)))


def _constant_like(x: ndarray, answer: bool) -> ndarray:
    return constant(runtime_of((x,)), answer, BOOL, result_layout(x._layout))
