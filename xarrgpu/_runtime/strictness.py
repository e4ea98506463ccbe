"""Lets a test refuse the downloads and the host fallbacks that its code did not ask for."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, Protocol


class Guard(Protocol):
    # A context that was copied inside a block, as a task's is, can outlive it.
    is_open: bool
    outer: Guard | None

    def check_download(self, array: Any) -> None:
        """Raise unless the caller asked for these values in so many words."""

    def check_fallback(self, name: str, reason: str) -> None:
        """Raise unless work on the host is allowed."""


in_context: ContextVar[Guard | None] = ContextVar("xarrgpu_guard", default=None)
# The last one stands in wherever a context has none.
in_process: list[Guard] = []


def guard() -> Guard | None:
    found = in_context.get()
    while found is not None and not found.is_open:
        found = found.outer
    # Another thread may empty the list meanwhile.
    return next(reversed(in_process.copy()), None) if found is None and in_process else found
