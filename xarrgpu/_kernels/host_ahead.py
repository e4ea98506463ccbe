"""Compiles on a spare core what will probably soon be wanted, while its slow form goes on."""

from __future__ import annotations

import atexit
from functools import partial

from xarrgpu import _settings
from xarrgpu._runtime.kernel_cache import host_compiler
from xarrgpu._threads import Crew, Job
from xarrgpu._threads.interrupts import suppress

_MOST_WAITING = 16


class Ahead:
    """A fork, the exit or `dismiss_idle_threads` drops the jobs that have not begun."""

    def __init__(self) -> None:
        self._crew, self._is_used, self._is_closed = Crew("compiler", 1), False, False

    def offer(self, job: Job) -> bool:
        """Return whether it was taken."""
        has_room = len(self._crew.backlog) < _MOST_WAITING
        if self._is_closed or not has_room or _settings.cpu_threads() == 1:
            return False
        self._is_used = True
        self._crew.submit(partial(self._run, job))
        return True

    def _run(self, job: Job) -> None:
        # A fork waits for this lock, so the child finds nothing half done.
        with host_compiler, suppress(Exception):
            if not (self._is_closed or self._crew.is_dismissed):
                job()

    def close(self) -> None:
        """No thread may be inside LLVM while the process destroys that."""
        self._is_closed = True
        if self._is_used:
            with host_compiler:
                pass


AHEAD = Ahead()
atexit.register(AHEAD.close)
