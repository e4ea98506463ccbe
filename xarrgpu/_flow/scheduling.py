"""Chooses the device for each batch of a pipeline, from how long its batches have taken."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence

from xarrgpu._threads import new_reentrant_lock

# A device's first batch includes compiling, so it takes one at a time until it has had this many.
_TRIALS = 2
# A device that is too slow to use gets another trial after this many of its batch times.
_REST = 20


class Load:
    """The unfinished batches of one device, and its pace."""

    def __init__(self, depth: int) -> None:
        # The most batches that it may have at once.
        self.depth = depth
        self.unfinished = 0
        self._seconds: deque[float] = deque(maxlen=_TRIALS + 1)
        self._since = 0.0
        self._lock = new_reentrant_lock()

    def begin(self) -> None:
        with self._lock:
            if not self.unfinished:
                self._since = time.monotonic()
            self.unfinished += 1

    def end(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._seconds.append(now - self._since)
            self._since = now
            self.unfinished -= 1

    def pace(self) -> float | None:
        """Return the seconds that a batch takes, once that is known."""
        with self._lock:
            if len(self._seconds) < _TRIALS:
                return None
            # Batches that overlap can end in bursts, and one of them may have compiled.
            usual = sorted(self._seconds)[:-1]
            return sum(usual) / len(usual)

    def is_rested(self, pace: float) -> bool:
        return not self.unfinished and time.monotonic() - self._since > _REST * pace


def choose(loads: Sequence[Load], window: int) -> int | None:
    """Return which device takes the next batch, or None if it must wait.

    Results leave in order, at most `window` batches behind. So a device gets only as many as it
    can finish while the fastest does that many; more would hold the fastest up.
    """
    if len(loads) == 1:
        return 0 if loads[0].unfinished < loads[0].depth else None
    paces = [load.pace() for load in loads]
    fastest = min((pace for pace in paces if pace is not None), default=0.0)
    finishes = []
    for index, (load, pace) in enumerate(zip(loads, paces, strict=True)):
        if pace is None or load.is_rested(pace):
            if not load.unfinished:
                return index
        elif load.unfinished < load.depth:
            finish = (load.unfinished + 1) * pace
            if finish <= window * fastest:
                finishes.append((finish, index))
    return min(finishes)[1] if finishes else None
