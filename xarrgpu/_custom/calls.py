"""What the calls of all Python kernels share: their device, their stream and their function."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from xarrgpu._engine.calls import one_call
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions.operands import own, runtime_of
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._translation.callables import unwrapped


def python_function(given: Any, role: str) -> FunctionType:
    given = unwrapped(given)
    if not isinstance(given, FunctionType):
        raise TypeError(f"{role} must be a function written with def or lambda, not {given!r}")
    return given


def leaves(arguments: Iterable[Any]) -> Iterator[Any]:
    """Yield the arguments, with the items of each tuple in its place, and native arrays as ours."""
    for each in arguments:
        if isinstance(each, tuple):
            yield from leaves(each)
        else:
            yield own(each)


def runtime_for(arguments: Iterable[Any], stream: Stream | None) -> Runtime:
    """Return the device of the arrays, or else of the stream, or else the current one."""
    given = list(leaves(arguments))
    if stream is None:
        return runtime_of(given)
    if not isinstance(stream, Stream):
        raise TypeError(f"stream must be an xarrgpu.Stream, not {type(stream).__name__}")
    if any(isinstance(each, Tensor) for each in given):
        runtime = runtime_of(given)
        if runtime is not stream._runtime:
            raise ValueError(
                f"the stream is on {stream.device}, but the array is on {runtime.device}"
            )
    return stream._runtime


@contextlib.contextmanager
def calling(runtime: Runtime, stream: Stream | None) -> Iterator[None]:
    with stream or runtime.device, one_call(runtime):
        yield
