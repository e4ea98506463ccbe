"""Interrupts: the exceptions of signal handlers, which may be of any class.

Python runs a handler in the main thread alone, and only as a Python function starts or resumes,
at the end of a loop's turn, and in or just after a call of anything else. So a run of assignments
is never cut in two, and neither is it parted from a built-in call that follows it.
"""

from __future__ import annotations

import ctypes
import gc
import inspect
import os
import sys

# The public module turns each handler into an enumeration, which takes as long as a launch.
from _signal import (  # type: ignore[import-not-found]
    getsignal,
    raise_signal,
    signal,
    valid_signals,
)
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress
from types import CodeType, FrameType
from typing import Any, Self, TypeVar

_Kinds = TypeVar("_Kinds", bound=type[BaseException] | tuple[type[BaseException], ...])

_Result = TypeVar("_Result")

_SIGNALS = sorted(valid_signals())
# Setting a handler also undoes `siginterrupt`, and whatever C code had installed over Python's
# own, as `faulthandler.register` does. So the system's record is copied out and back, unread.
_sigaction: Any = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *_: 0
_Action = ctypes.c_uint64 * 32


def _handled_signals() -> Iterator[int]:
    return compress(_SIGNALS, map(callable, map(getsignal, _SIGNALS)))


class Uninterrupted:
    """Puts off every signal's handler until the block ends. That costs a few microseconds.

    An interrupt is then raised before the block has begun or after it has ended, never inside.
    A long block should end early once `caught` is not empty.
    """

    __slots__ = ("_held", "_is_over", "caught")

    def __enter__(self) -> Self:
        self.caught: dict[int, None] = {}
        self._held: list[tuple[int, Any, Any]] = []
        self._is_over = False
        try:
            self._hold()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _hold(self) -> None:
        held = self._held
        for number in _handled_signals():
            handler, action = getsignal(number), _Action()
            _sigaction(number, None, action)
            held.append((number, handler, action))
            try:
                former = signal(number, self)
            except ValueError as error:
                if error.__traceback__.tb_next is not None:  # type: ignore[union-attr]
                    raise
                # No handler raised it, so this is not the main thread, and none runs here.
                held.clear()
                return
            if former is not handler:
                # It has just run, and replaced itself.
                held[-1] = number, former, None

    def __call__(self, number: int, frame: object) -> None:
        self.caught[number] = None
        if self._is_over:
            # Interrupts in quick succession cut `__exit__` short.
            self.__exit__()

    def __exit__(self, *exception: object) -> None:
        self._is_over = False
        try:
            self._release()
        finally:
            self._is_over = True
            # One handler's exception must not keep the others from being restored, or from running.
            if self._held or self.caught:
                self.__exit__()

    def _release(self) -> None:
        held, caught = self._held, self.caught
        while held:
            number, handler, action = held[-1]
            signal(number, handler)
            _sigaction(number, action, None)
            del held[-1]
        while caught:
            number = next(iter(caught))
            handler, arguments = getsignal(number), (number, sys._getframe())
            del caught[number]
            try:
                handler(*arguments) if callable(handler) else raise_signal(number)
            finally:
                # A frame that held itself would keep its callers' arrays.
                del arguments


def undisturbed(call: Callable[[], _Result]) -> _Result:
    """Make a call into which no signal's handler cuts, and no finaliser of a cycle."""
    with Uninterrupted():
        collects = gc.isenabled()
        try:
            # Another thread may have paused the collector, and may start it again at any time.
            if collects:
                gc.disable()
            return call()
        finally:
            if collects:
                gc.enable()


def _release_in_child() -> None:
    """The main thread may have been in a block when another forked."""
    for number in _SIGNALS:
        while isinstance(block := getsignal(number), Uninterrupted):
            block.caught.clear()
            block.__exit__()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_in_child)


def is_interrupt(error: BaseException) -> bool:
    """Tell whether `error` came out of a signal's handler."""
    if isinstance(error, KeyboardInterrupt):
        return True
    trace, handlers = error.__traceback__, None
    while trace is not None and (trace := trace.tb_next) is not None:
        if handlers is None:
            handlers = [_code_of(getsignal(number)) for number in _handled_signals()]
        # A handler may have removed itself or deleted its arguments, but hardly both.
        if trace.tb_frame.f_code in handlers or _was_given_its_caller(trace.tb_frame):
            return True
    return False


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, partial):
        handler = handler.func
    if isinstance(handler, Uninterrupted):
        return None
    return getattr(handler, "__code__", None) or getattr(handler.__call__, "__code__", None)


def _was_given_its_caller(frame: FrameType) -> bool:
    code, caller = frame.f_code, frame.f_back
    has_rest = bool(code.co_flags & inspect.CO_VARARGS)
    if caller is None or not (has_rest or code.co_argcount >= 2):
        return False
    variables, names = frame.f_locals, code.co_varnames
    given = [variables.get(name) for name in names[: code.co_argcount]]
    rest = variables.get(names[code.co_argcount + code.co_kwonlyargcount]) if has_rest else ()
    return id(caller) in map(id, (*given, *rest) if type(rest) is tuple else given)


def synchronous(kinds: _Kinds) -> _Kinds:
    """`except synchronous(OSError):` lets interrupts pass, such as a handler's `TimeoutError`.

    Python evaluates it only once something has been raised.
    """
    error = sys.exception()
    is_spared = error is not None and isinstance(error, kinds) and is_interrupt(error)
    return () if is_spared else kinds  # type: ignore[return-value]


class suppress:
    """Like `contextlib.suppress`, but lets interrupts pass."""

    __slots__ = ("_kinds",)

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return isinstance(error, self._kinds) and not is_interrupt(error)
