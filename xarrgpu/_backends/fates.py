"""Work that fails after its call has returned: its results are lost, and all that comes of them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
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

    def raise_if_lost(self) -> None:
        if self.cause is not None:
            raise RuntimeError(
                f"This array has no values, since work that it depends on failed ({self.cause}). "
                "Compute it again, or overwrite all of it."
            )


class Fated(Protocol):
    fate: Fate | None


def fate_of(block: Fated) -> Fate:
    block.fate = block.fate or Fate()
    return block.fate


def _pass_on(sources: Iterable[Fate], targets: Sequence[Fate]) -> bool:
    for source in sources:
        if source.cause is not None:
            if not targets:
                source.raise_if_lost()
            for target in targets:
                target.lose(source.cause)
            return True
    return False


def is_futile(operands: Sequence[Any], reads: int) -> bool:
    """Tell whether a launch reads lost values, which as indices could lead anywhere.

    If so, its results are lost too. A download, whose result is the host's, raises.
    """
    fates = [fate_of(operand.block) for operand in operands]
    return _pass_on(fates[:reads], fates[reads:])


def guarded(job: Job, operands: Sequence[Any], reads: int) -> Job:
    """Return a job that does what `is_futile` does when its turn comes, and notes its failure."""
    fates = [fate_of(operand.block) for operand in operands]
    return partial(_run, job, fates[:reads], fates[reads:])


def _run(job: Job, sources: list[Fate], targets: list[Fate]) -> None:
    if lost and _pass_on(sources, targets):
        return
    try:
        job()
    except Exception as error:
        for target in targets:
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
