"""Spreads the parts of one kernel over the CPU's cores."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import numpy as np


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="xarrgpu-kernel")


def run_parts(work: Callable[[int], object], parts: int, threads: int) -> None:
    """Call `work` for each part, on this thread and on any helpers that are free."""
    if parts == 1:
        work(0)
        return
    remaining = iter(range(parts))

    def drain() -> None:
        with np.errstate(all="ignore"):
            for part in remaining:
                work(part)

    helping: list[Future[None]] = []
    # At interpreter exit executors take no more work, and this thread does all of it.
    with contextlib.suppress(RuntimeError):
        helping.extend(_helpers(threads - 1).submit(drain) for _ in range(min(parts, threads) - 1))
    try:
        drain()
    finally:
        for helper in helping:
            if not helper.cancel():
                helper.result()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)
