"""Keeps an error that the device finds late from failing the next Dask task on the same thread.

A thread's waits raise the failed checks that it started, and Dask's threads run unrelated tasks.
No hook of Dask's runs on that thread between two tasks, so the function that runs one is wrapped.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dask import local

from xarrgpu._runtime.checks import next_serial
from xarrgpu._runtime.device import open_runtimes


def disowning_checks(run_task: Callable[..., Any]) -> Callable[..., Any]:
    """Once a task has ended, only what came of a failed check of its own raises the error."""

    @functools.wraps(run_task)
    def wrapper(*args: Any, **options: Any) -> Any:
        start = next_serial()
        try:
            return run_task(*args, **options)
        finally:
            for runtime in open_runtimes():
                runtime.checks.disown(start)

    return wrapper


local.execute_task = disowning_checks(local.execute_task)
