"""Strict mode, in which implicit downloads and host fallbacks raise."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile, takewhile
from types import CodeType, FrameType, TracebackType
from typing import Any

from xarrgpu._array import buffers
from xarrgpu._array.ndarray import ndarray
from xarrgpu._callers import is_users
from xarrgpu._errors import StrictModeError, is_our_frame
from xarrgpu._functions.elements import ElementReader
from xarrgpu._functions.foreign_operands import read_scalars
from xarrgpu._functions.outputs import write_outputs
from xarrgpu._functions.pandas_objects import call_for_pandas
from xarrgpu._integrations.host_calls import copies_for_a_library
from xarrgpu._runtime import strictness
from xarrgpu._testing.modes import Mode, ModeBlock

# These download whoever calls them.
_COPIES = {
    inspect.unwrap(function).__code__: action
    for function, action in (
        (ndarray.__array__, "A conversion to a NumPy array"),
        (ndarray.__dlpack__, "An export to the host"),
        (write_outputs, "Writing a result to a NumPy array"),
        (call_for_pandas, "An operation on a pandas object"),
        (buffers.data, "A conversion to a buffer"),
        (copies_for_a_library, "A call of another library"),
        (read_scalars, "An operation with a Python object"),
        (ElementReader.fetch, "Iteration"),
    )
}
# xarrgpu uses these too, where a shape or an error depends on a value. That is not refused.
_CONVERSIONS: dict[CodeType, str] = {
    inspect.unwrap(getattr(ndarray, f"__{name}__")).__code__: action
    for name, action in {
        "bool": "A truth test",
        "contains": "An `in` test",
        "index": "Use as a Python index or count",
        "ceil": "math.ceil()",
        "floor": "math.floor()",
        "trunc": "math.trunc()",
        "int": "A conversion to int",
        "float": "A conversion to float",
        "complex": "A conversion to complex",
        "round": "round()",
        "hash": "Hashing",
    }.items()
}


def strict(*, allow_scalars: bool = False, all_threads: bool = False) -> Mode[None]:
    """Return a context manager or decorator under which each implicit download, and each host
    fallback, raises `StrictModeError`. If one is caught, it is raised again at the end.

    `allow_scalars` lets arrays of one element convert, as in `if x.any():`. The mode covers the
    current context, which tasks and pipelines inherit, or with `all_threads` the whole process.
    """
    return Mode("strict", partial(_StrictBlock, allow_scalars, all_threads))


def lenient() -> Mode[None]:
    """Return a context manager or decorator that suspends strict mode in the current context."""
    return Mode("lenient", _LenientBlock)


class _LenientBlock(ModeBlock[None]):
    is_open = False

    def check_download(self, array: ndarray) -> None:
        """Allow it."""

    def check_fallback(self, name: str, reason: str) -> None:
        """Allow it."""

    def __enter__(self) -> None:
        self.outer, self.is_open = strictness.in_context.get(), True
        strictness.in_context.set(self)

    def __exit__(self, kind: object, error: BaseException | None, trace: Any) -> None:
        self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            # Not by a token, since a fixture may end in another context than it began in.
            strictness.in_context.set(self.outer)


class _StrictBlock(_LenientBlock):
    def __init__(self, allow_scalars: bool, all_threads: bool) -> None:
        self._allow_scalars, self._all_threads = allow_scalars, all_threads
        # The first refusal, and where each of its callers was, the innermost first.
        self._first: tuple[StrictModeError, list[tuple[FrameType, int, int]]] | None = None

    def __enter__(self) -> None:
        super().__enter__()
        if self._all_threads:
            strictness.in_process.append(self)

    def close(self) -> None:
        super().close()
        if self in strictness.in_process:
            strictness.in_process.remove(self)

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        self.close()
        first, self._first = self._first, None
        if isinstance(error, StrictModeError):
            _end_at_the_caller(trace)
        elif first is not None and (error is None or isinstance(error, Exception)):
            # NumPy tries conversions in turn, and drops or replaces their errors.
            refusal, callers = first
            refusal.add_note("It was caught on its way, so the end of strict mode raises it again.")
            raise refusal.with_traceback(_traceback_through(callers))

    def check_download(self, array: ndarray) -> None:
        __tracebackhide__ = True
        if self._allow_scalars and array.size == 1:
            return
        ours = [frame.f_code for frame in takewhile(is_our_frame, _stack())]
        copy = next((_COPIES[code] for code in ours if code in _COPIES), None)
        if (action := copy or _CONVERSIONS.get(ours[-1])) and not _is_asked_of_xarray():
            ways = "x.item(), or allow_scalars=True" if array.size == 1 else "x.get() or asnumpy(x)"
            self._refuse(
                f"{action} would download an array of {array.dtype} with shape {array.shape} "
                f"from {array.device}",
                f"Keep the work on the device, or ask for the values with {ways}.",
            )

    def check_fallback(self, name: str, reason: str) -> None:
        __tracebackhide__ = True
        self._refuse(
            f"{name} would run on the host ({reason})",
            "Use other functions, or call NumPy's on asnumpy(x).",
        )

    def _refuse(self, what: str, advice: str) -> None:
        __tracebackhide__ = True
        frames = [frame for frame in _stack() if not is_our_frame(frame)]
        error = StrictModeError(
            f"{what}, which strict mode refuses{_whereabouts(frames)}. {advice}"
        )
        if self.is_open and self._first is None:
            self._first = error, [(frame, frame.f_lasti, frame.f_lineno) for frame in frames]
        raise error


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None and (frame := frame.f_back) is not None:
        yield frame


def _is_asked_of_xarray() -> bool:
    """Tell whether the caller used one of xarray's methods that exist to download."""
    callers = dropwhile(is_our_frame, _stack())
    theirs = list(
        takewhile(lambda f: f.f_globals.get("__name__", "").startswith("xarray."), callers)
    )
    return bool(theirs) and theirs[-1].f_code.co_name in ("as_numpy", "to_numpy")


def _whereabouts(frames: list[FrameType]) -> str:
    """Name the innermost line that is not a library's, and the library through which it went."""
    if not frames:
        return ""
    own = next(filter(is_users, frames), frames[0])
    place = f", at {own.f_code.co_filename}:{own.f_lineno}"
    if own is frames[0]:
        return place
    return f"{place}, through {frames[0].f_globals.get('__name__')}.{frames[0].f_code.co_qualname}"


def _end_at_the_caller(trace: TracebackType | None) -> None:
    """Cut our own frames off the end of a traceback."""
    last = None
    while trace is not None:
        last, trace = (last if is_our_frame(trace.tb_frame) else trace), trace.tb_next
    if last is not None:
        last.tb_next = None


def _traceback_through(callers: list[tuple[FrameType, int, int]]) -> TracebackType | None:
    """Return the traceback that an error would have had here, if nothing had caught it."""
    running, trace = set(_stack()), None
    for frame, instruction, line in callers:
        trace = TracebackType(trace, frame, instruction, line)
        if frame in running:
            break
    return trace
