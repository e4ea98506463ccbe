"""Work that fails after its call has returned: its results are lost, and all that comes of them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from xarrgpu._errors import describe
from xarrgpu._threads import Job

# The fates that are lost and still matter. While there are none, no launch looks at any.
lost: set[weakref.ref[Fate]] = set()


class Fate:
    """What becomes of one array's values. Queued work holds this, since the block may move on."""

    __slots__ = ("__weakref__", "cause")

    def __init__(self) -> None:
        # Text, since an exception's traceback would keep the caller's arrays alive.
        self.cause: str | None = None

    def lose(self, cause: str) -> None:
        if self.cause is None:
            self.cause = cause
            lost.add(weakref.ref(self, lost.discard))

    def error(self) -> RuntimeError:
        return RuntimeError(
            f"This array has no values, since work that it depends on failed ({self.cause}). "
            "Compute it again, or overwrite all of it."
        )

    def raise_if_lost(self) -> None:
        if self.cause is not None:
            raise self.error()


class Fated(Protocol):
    fate: Fate | None


def fate_of(block: Fated) -> Fate:
    fate = block.fate = block.fate or Fate()
    return fate


def _pass_on(fates: Sequence[Fate], reads: int) -> bool:
    # A launch may also read what it writes.
    for fate in fates:
        if fate.cause is not None:
            for target in fates[reads:]:
                target.lose(fate.cause)
            return True
    return False


def is_futile(operands: Sequence[Any], reads: int) -> bool:
    """Tell whether a launch reads lost values, which as indices could lead anywhere.

    If so, its results are lost too. A download, whose result is the host's, raises.
    """
    fates = [fate_of(operand.block) for operand in operands]
    if reads == len(fates):
        for fate in fates:
            fate.raise_if_lost()
    return _pass_on(fates, reads)


def guarded(job: Job, operands: Sequence[Any], reads: int) -> Job:
    """Return a job that is skipped if it is futile when its turn comes, and that notes its failure.

    Whoever waits for a download must look at its source's fate afterwards.
    """
    return partial(_run, job, [fate_of(operand.block) for operand in operands], reads)


def _run(job: Job, fates: list[Fate], reads: int) -> None:
    if lost and _pass_on(fates, reads):
        return
    try:
        job()
    except Exception as error:
        for target in fates[reads:]:
            target.lose(describe(error))
        raise


@contextlib.contextmanager
def renewing(block: Fated) -> Iterator[None]:
    """Enclose a write that replaces all the values in `block`, and reads none of them."""
    former, block.fate = block.fate, None
    try:
        yield
    except BaseException:
        if block.fate is None or block.fate.cause is None:
            block.fate = former
        raise
