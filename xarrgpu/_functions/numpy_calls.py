"""Lets our functions take every call that their NumPy namesakes take.

A call is first made as it is. Only if that fails do the slower steps here look for another way.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from types import FunctionType, ModuleType
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised, memoised_creator
from xarrgpu._errors import HostOutputError
from xarrgpu._functions.byte_order import (
    KEEPING_BYTE_ORDER,
    as_native,
    in_order_of,
    is_swapped,
    with_foreign_dtype,
)
from xarrgpu._functions.fallback import call_on_host, public_name
from xarrgpu._functions.host_numbers import (
    SCALAR_FUNCTIONS,
    are_numbers,
    of_numbers,
    with_known_shift,
)
from xarrgpu._functions.host_views import OF_EACH, OF_ONE, numpy_view
from xarrgpu._functions.operands import ByteOrderError, holds_arrays, own, runtime_of
from xarrgpu._functions.pandas_objects import (
    DELEGATING,
    call_for_pandas,
    is_pandas_object,
    labels_the_result,
)
from xarrgpu._functions.round_trip import host_only_reason
from xarrgpu._functions.uncounted_calls import sparing_the_count
from xarrgpu._functions.xarray_objects import KEEPING_LABELS, is_xarray_object
from xarrgpu._threads.interrupts import suppress, synchronous

P = ParamSpec("P")
R = TypeVar("R")
Function: TypeAlias = Callable[..., Any]
Call: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_OPERAND_IS_SECOND = (np.compress, np.einsum, np.extract)
# Unless these give a view they compute, and NumPy computes in the native byte order.
_COMPUTING = (np.diff, np.einsum, np.linalg.matrix_power)
# Their functions do nothing but compute on arrays, so a call can be remembered whole.
_PURE_MODULES = frozenset(
    """bits blocks closeness conditional convolution differences editing einsum elementwise fourier
    frequencies grids histograms index_arrays joining linalg_variants manipulation matrices
    matrix_chains nan_reductions norms padding products quantiles reductions repeating rounding
    scans searching selection sorting special special_values splitting statistics turning
    """.split()  # noqa: SIM905
)
# These are pure too, and take no array.
_CREATORS = frozenset(
    "bartlett blackman eye hamming hanning identity kaiser tri".split()  # noqa: SIM905
)
# These take all that NumPy's do, and cost less than a wrapper.
_QUESTIONS = frozenset(
    "iscomplexobj isfortran isrealobj isscalar ndim shape size".split()  # noqa: SIM905
)
# These are pure if they are given one of our arrays.
_CONVERTERS = frozenset(
    """array asanyarray asarray ascontiguousarray asfortranarray copy sliding_window_view
    """.split()  # noqa: SIM905
)


def accept_numpy_calls(namespace: ModuleType) -> None:
    """Wrap the public functions of one of our modules."""
    for name in getattr(namespace, "__all__", ()):
        ours = getattr(namespace, name)
        if isinstance(ours, FunctionType) and ours.__module__.startswith("xarrgpu"):
            is_pure = ours.__module__.removeprefix("xarrgpu._functions.") in _PURE_MODULES
            function = _accepting(ours, namespace.__name__, name)
            # Pickle finds a function by these.
            function.__module__ = namespace.__name__
            function.__name__ = function.__qualname__ = name
            if name in _CREATORS:
                function = memoised_creator(function)
            elif is_pure:
                function = memoised(function)
            function = sparing_the_count(function, name)
            setattr(namespace, name, with_known_shift(function) if name == "roll" else function)


def _accepting(ours: Function, module: str, name: str) -> Function:
    numpy_module = module.replace("xarrgpu", "numpy", 1)
    is_ufunc_in_numpy = name in ("clip", "matmul", "matvec", "vecmat")
    delegates = is_ufunc_in_numpy or (module == "xarrgpu" and name in DELEGATING)
    theirs: Any = getattr(importlib.import_module(numpy_module), name, None)
    if (theirs is None or name in _QUESTIONS) and not delegates:
        return ours
    may_be_special = theirs in OF_ONE or theirs in OF_EACH or theirs in KEEPING_BYTE_ORDER
    # The first argument is the only operand that matters, but in these few.
    has_others, plain = theirs in OF_EACH or theirs in _OPERAND_IS_SECOND, Tensor._public
    gives_scalars = module == "xarrgpu" and name in SCALAR_FUNCTIONS
    may_view = theirs in OF_ONE or theirs in OF_EACH or has_others
    of_an_array = memoised(ours) if name in _CONVERTERS else ours

    @functools.wraps(ours)
    def function(*args: Any, **options: Any) -> Any:
        if gives_scalars and are_numbers(args, options):
            # Ours takes a few calls that NumPy's refuses.
            with suppress(TypeError):
                return of_numbers(theirs, args, options)
        if is_ufunc_in_numpy and labels_the_result(name, args):
            return call_for_pandas(theirs, args, options)
        if delegates and args and not isinstance(args[0], Tensor):
            if name in KEEPING_LABELS and is_xarray_object(args[0]):
                return getattr(np, name)(*args, **options)
            if is_pandas_object(args[0]):
                return call_for_pandas(getattr(np, name), args, options)
        try:
            if not may_be_special:
                return ours(*args, **options)
            kind = type(args[0]) if args else None
            if kind is plain and not (has_others and (options or {*map(type, args)} != {plain})):
                return of_an_array(*args, **options)
            if kind is np.ndarray and not may_view and args[0].dtype.isnative:
                return ours(*args, **options)
            return _with_host_operands(ours, theirs, args, options)
        except synchronous((TypeError, ValueError, NotImplementedError)) as error:
            # Only its text is kept: its traceback holds the failed call's pending arrays.
            reason = theirs and _reason_to_go_on(error, ours, theirs, (args, options))
            if reason is None:
                raise
            is_foreign = isinstance(error, ByteOrderError)
        if is_foreign and _stays_on_device(ours, (args, options)):
            return with_foreign_dtype(ours, args, options)
        if "like" in options and not _takes(ours, (args, options)):
            with runtime_of((own(options.pop("like")),)).device:
                return function(*args, **options)
        renamed = _in_our_names(ours, theirs, (args, options))
        if renamed is not None:
            return function(*renamed[0], **renamed[1])
        return call_on_host(public_name(numpy_module, name), theirs, args, options, reason)

    return function


def as_method(ours: Callable[P, R]) -> Callable[P, R]:
    """Return an array's method that goes through the host where the function of its name does."""

    @functools.wraps(ours)
    def method(*args: P.args, **options: P.kwargs) -> Any:
        try:
            return ours(*args, **options)
        except synchronous(NotImplementedError) as error:
            reason = str(error)
        return call_on_host(ours.__name__, getattr(np, ours.__name__), args, options, reason)

    return method


def _with_host_operands(
    ours: Function, theirs: Function, args: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Make a call whose result, in NumPy, shares an operand's memory or its byte order."""
    args, options = _with_operand_by_position(ours, theirs, (args, options))
    if not args:
        return ours(**options)
    if (view := numpy_view(ours, theirs, args, options)) is not NotImplemented:
        return view
    result = ours(*args, **options)
    if theirs in OF_EACH:
        for operand, each in zip(args, result if len(args) > 1 else [result], strict=True):
            in_order_of(operand, each)
        return result
    operand = args[min(theirs in _OPERAND_IS_SECOND, len(args) - 1)]
    if not is_swapped(operand) or (theirs in _COMPUTING and not OF_ONE[theirs](*args, **options)):
        return result
    given = _signature(ours).bind(*args, **options).arguments  # type: ignore[union-attr]
    if given.get("dtype") is not None and np.dtype(given["dtype"]).isnative:
        return as_native(result)
    if result is not given.get("out"):
        # The further results of `unique` are positions and counts.
        is_unique = theirs.__name__.startswith("unique") and isinstance(result, tuple)
        in_order_of(operand, result[0] if is_unique else result)
    return result


def _with_operand_by_position(ours: Function, theirs: Function, call: Call) -> Call:
    args, options = call[0], dict(call[1])
    signature = _signature(ours)
    assert signature is not None
    wanted = 1 + (theirs in _OPERAND_IS_SECOND)
    for name in list(signature.parameters)[len(args) : wanted]:
        if name not in options:
            break
        args += (options.pop(name),)
    return args, options


def _reason_to_go_on(error: Exception, ours: Function, theirs: Function, call: Call) -> str | None:
    """Return why our function failed, if the call has another way."""
    if isinstance(error, (ByteOrderError, NotImplementedError, HostOutputError)) or (
        isinstance(error, TypeError) and not _takes(ours, call) and _takes(theirs, call)
    ):
        return str(error).rstrip(".")
    return host_only_reason(call)


def _stays_on_device(ours: Function, call: Call) -> bool:
    """Tell whether a call with a foreign `dtype` has a device, given by an operand or by name."""
    given = inspect.signature(ours).bind(*call[0], **call[1]).arguments
    return "dtype" in given and (given.get("device") is not None or holds_arrays([*given.values()]))


@functools.cache
def _signature(function: Function) -> Signature | None:
    try:
        return inspect.signature(function)
    except synchronous(ValueError):
        # NumPy's compiled functions have none before version 2.4.
        return None


def _takes(function: Function, call: Call) -> bool:
    """Tell whether the arguments fit the function's parameters, as far as those are known."""
    signature = _signature(function)
    try:
        return signature is None or bool(signature.bind(*call[0], **call[1]))
    except synchronous(TypeError):
        return False


def _in_our_names(ours: Function, theirs: Function, call: Call) -> Call | None:
    """Pass by position the leading arguments that came under NumPy's names, if that makes a fit."""
    signature = _signature(theirs)
    if signature is None or _takes(ours, call):
        return None
    args, options = call[0], dict(call[1])
    for parameter in list(signature.parameters.values())[len(args) :]:
        if parameter.kind not in _POSITIONAL or parameter.name not in options:
            break
        args += (options.pop(parameter.name),)
        if _takes(ours, (args, options)):
            return args, options
    return None
