"""Puts Ctrl-C off until a step that must not be cut in two is over."""

from __future__ import annotations

# The public module turns each handler into an enumeration, which takes as long as a launch.
from _signal import SIGINT, getsignal, signal  # type: ignore[import-not-found]
from typing import Any


class Uninterrupted:
    __slots__ = ("_caught", "_handler")

    def __enter__(self) -> None:
        self._caught: tuple[Any, ...] = ()
        self._handler = None
        if callable(handler := getsignal(SIGINT)):
            try:
                self._handler = handler
                signal(SIGINT, self._catch)
            except ValueError:
                # Only the main thread is ever interrupted.
                self._handler = None

    def _catch(self, *arguments: Any) -> None:
        self._caught = arguments

    def __exit__(self, *exception: object) -> None:
        if self._handler is not None:
            signal(SIGINT, self._handler)
            if self._caught:
                self._handler(*self._caught)
