"""Spreads the parts of one kernel over the CPU's cores."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import cache

import numpy as np

from xarrgpu._threads import Crew, Errand

# Parts do not depend on the number of threads, so neither do a sum's bits.
PART_SIZE = 1 << 19
# NumPy gives no warnings in a copy of this, which is far cheaper to enter than `errstate`.
QUIET = Context()
QUIET.run(np.seterr, all="ignore")


@cache
def _helpers(count: int) -> Crew:
    return Crew("kernel", count)


def run_parts(work: Callable[[int], object], parts: int, threads: int) -> None:
    """Call `work` for each part, on this thread and on any helpers that are free."""
    if parts == 1:
        work(0)
        return
    errand = Errand(lambda part: QUIET.copy().run(work, part), range(parts))
    errand.start(_helpers(threads - 1), parts - 1)
    try:
        errand.take_part()
        errand.synchronize()
    finally:
        errand.abandon()
