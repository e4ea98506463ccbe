"""Tells the layers below a capture that one is being recorded."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from xarrgpu._threads.finalisers import WeakKeyDictionary

_Result = TypeVar("_Result")


class Capture:
    """One run of a step that is being recorded."""

    def __init__(self, name: str) -> None:
        self.name, self.is_recording = name, True
        # The random generators that the step has made itself, each with the state it began in.
        self.generators: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def refuse(self, action: str, advice: str) -> NoReturn:
        raise RuntimeError(f"{self.name} cannot {action} during capture: {advice}")


_current: ContextVar[Capture | None] = ContextVar("xarrgpu_capture", default=None)


def current() -> Capture | None:
    # A copied context may outlive the capture.
    found = _current.get()
    return found if found is not None and found.is_recording else None


def during(capture: Capture | None, call: Callable[[], _Result]) -> _Result:
    outer = _current.get()
    try:
        _current.set(capture)
        return call()
    finally:
        _current.set(outer)


def refuse(action: str, advice: str) -> None:
    """Raise during a capture, for something that a replay could not repeat."""
    if (found := current()) is not None:
        found.refuse(action, advice)


def refuse_host_read() -> None:
    if _current.get() is None:
        return
    refuse(
        "read a value on the host",
        "a replay runs no Python. Printing, `if` and `float` read one, and so does a function "
        "whose result's shape or whose errors depend on values, such as `x[mask]`; the traceback "
        "shows which. Return the value, or use `where` or `copy_if_into`.",
    )
