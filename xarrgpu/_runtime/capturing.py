"""Tells the layers below a capture that one is being recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias

from xarrgpu._runtime.block import Operand

# From arrays to new arrays, whose shapes and types follow from theirs.
Routine: TypeAlias = Callable[[Sequence[Any]], list[Any]]


class Recorder(Protocol):
    name: str
    is_recording: bool

    def constant(self, upload: Callable[[], Any]) -> Any:
        """Return the array that `upload` makes, which every replay will find unchanged."""

    def call(self, routine: Routine, arrays: Sequence[Any]) -> list[Any]:
        """Call a routine whose launches cannot be recorded. Every replay calls it again."""

    def check(self, verdict: Operand, judge: Callable[[int], Exception | None]) -> None:
        """Have every replay judge what is then in `verdict`."""


current: ContextVar[Recorder | None] = ContextVar("xarrgpu_recorder", default=None)


def recorder() -> Recorder | None:
    # A copied context may outlive the capture.
    found = current.get()
    return found if found is not None and found.is_recording else None


def refuse(action: str, advice: str) -> None:
    """Raise during a capture, for something that a replay could not repeat."""
    if (found := recorder()) is not None:
        raise RuntimeError(f"{found.name} cannot {action} during capture: {advice}")


def refuse_host_read() -> None:
    refuse(
        "read a value on the host",
        "a replay runs no Python. Printing, `if` and `float` read one, and so does a function "
        "whose result's shape or whose errors depend on values, such as `x[mask]`; the traceback "
        "shows which. Return the value, or use `where` or `copy_if_into`.",
    )


def call(routine: Routine, arrays: Sequence[Any]) -> list[Any]:
    """Call a routine that waits, allocates as it goes, or works on the host."""
    found = recorder()
    return routine(arrays) if found is None else found.call(routine, arrays)
