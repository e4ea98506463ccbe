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
from typing import Any, TypeAlias

import numpy as np

from xarrgpu._errors import HostOutputError
from xarrgpu._functions.fallback import call_on_host, public_name
from xarrgpu._functions.operands import own, runtime_of
from xarrgpu._functions.pandas_objects import (
    DELEGATING,
    belongs_to_pandas,
    call_for_pandas,
    is_pandas_object,
)
from xarrgpu._functions.xarray_objects import KEEPING_LABELS, is_xarray_object
from xarrgpu._tensor.tensor import Tensor

Function: TypeAlias = Callable[..., Any]
Call: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def accept_numpy_calls(namespace: ModuleType) -> None:
    """Wrap the public functions of one of our modules."""
    for name in getattr(namespace, "__all__", ()):
        ours = getattr(namespace, name)
        if isinstance(ours, FunctionType) and ours.__module__.startswith("xarrgpu"):
            setattr(namespace, name, _accepting(ours, namespace.__name__, name))


def _accepting(ours: Function, module: str, name: str) -> Function:
    numpy_module = module.replace("xarrgpu", "numpy", 1)
    delegates = module == "xarrgpu" and name in DELEGATING

    @functools.wraps(ours)
    def function(*args: Any, **options: Any) -> Any:
        if delegates and args and not isinstance(args[0], Tensor):
            if name in KEEPING_LABELS and is_xarray_object(args[0]):
                return getattr(np, name)(*args, **options)
            if is_pandas_object(args[0]) and belongs_to_pandas((*args, *options.values())):
                return call_for_pandas(getattr(np, name), args, options)
        try:
            return ours(*args, **options)
        except (TypeError, NotImplementedError) as error:
            theirs = getattr(importlib.import_module(numpy_module), name, None)
            if theirs is None or not _has_another_way(error, ours, theirs, (args, options)):
                raise
            # Only its text is kept: its traceback holds the failed call's pending arrays.
            reason = str(error).rstrip(".")
        if "like" in options and not _takes(ours, (args, options)):
            with runtime_of((own(options.pop("like")),)).device:
                return function(*args, **options)
        renamed = _in_our_names(ours, theirs, (args, options))
        if renamed is not None:
            return function(*renamed[0], **renamed[1])
        return call_on_host(public_name(numpy_module, name), theirs, args, options, reason)

    # Pickle finds a function by these.
    function.__module__, function.__name__, function.__qualname__ = module, name, name
    return function


def _has_another_way(error: Exception, ours: Function, theirs: Function, call: Call) -> bool:
    if isinstance(error, (NotImplementedError, HostOutputError)):
        return True
    return not _takes(ours, call) and _takes(theirs, call)


@functools.cache
def _signature(function: Function) -> Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:
        # NumPy's compiled functions have none before version 2.4.
        return None


def _takes(function: Function, call: Call) -> bool:
    """Tell whether the arguments fit the function's parameters, as far as those are known."""
    signature = _signature(function)
    try:
        return signature is None or bool(signature.bind(*call[0], **call[1]))
    except TypeError:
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
