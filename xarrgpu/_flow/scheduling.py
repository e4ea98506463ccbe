"""Chooses a pipeline's next move, from how long its batches and its iterable have taken."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from time import perf_counter

# A device's first batch includes compiling, so it takes one at a time until it has had this many.
_TRIALS = 2
# A device that is too slow to use gets another trial after this many of its batch times.
_REST = 20
# An iterable that takes this long for an item holds the results up noticeably.
_SLOW_ITEM_SECONDS = 1e-3
# The share of that time for which results may be waited for, in place of asking for the next item.
_PATIENCE = 0.5
_FIRST_PATIENCE_SECONDS = 0.1
_MOST_SKIPS = 31


class Load:
    """The unfinished batches of one device, and its pace."""

    def __init__(self, depth: int) -> None:
        # The most batches that it may have at once.
        self.depth = depth
        self.unfinished = 0
        self._seconds: deque[float] = deque(maxlen=_TRIALS + 1)
        self._since = 0.0

    def begin(self) -> None:
        if not self.unfinished:
            self._since = perf_counter()
        self.unfinished += 1

    def end(self) -> None:
        now = perf_counter()
        self._seconds.append(now - self._since)
        self._since = now
        self.unfinished -= 1

    def pace(self) -> float | None:
        """Return the seconds that a batch takes, once that is known."""
        if len(self._seconds) < _TRIALS:
            return None
        # Batches that overlap can end in bursts, and one of them may have compiled.
        usual = sorted(self._seconds)[:-1]
        return sum(usual) / len(usual)

    def is_rested(self, pace: float) -> bool:
        return not self.unfinished and perf_counter() - self._since > _REST * pace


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


class Patience:
    """How long to wait for results before the iterable is asked again, which may block for long.

    If batches take about as long as items do, the two had better overlap. So each wait that is in
    vain doubles the number of slow items that get none.
    """

    def __init__(self) -> None:
        # Granted by the latest item, and counted from when its batch has been launched.
        self._granted = self._deadline = 0.0
        self._is_first, self._is_in_vain = True, False
        self._backoff = self._skips = 0

    def note_item(self, seconds: float, is_large: bool) -> None:
        """The first says nothing of the next. A large one is worth overlapping all the same."""
        if self._is_first:
            self._is_first = not is_large
            self._granted = 0.0 if is_large else _FIRST_PATIENCE_SECONDS
        if seconds < _SLOW_ITEM_SECONDS:
            return
        if self._skips:
            self._skips -= 1
        else:
            self._granted = max(self._granted, seconds * _PATIENCE)

    def note_all_delivered(self) -> None:
        if self._is_in_vain:
            self._backoff, self._is_in_vain = 0, False
        if self._is_first:
            self._granted = self._deadline = 0.0
            self._is_first = False

    def seconds_left(self) -> float:
        """Call this only while results are due."""
        if not (self._granted or self._deadline):
            return 0.0
        now = perf_counter()
        if self._granted:
            self._deadline = max(self._deadline, now + self._granted)
            self._granted, self._is_in_vain = 0.0, True
        if now < self._deadline:
            return self._deadline - now
        if self._is_in_vain:
            self._skips, self._backoff = self._backoff, min(2 * self._backoff + 1, _MOST_SKIPS)
        self._deadline, self._is_first, self._is_in_vain = 0.0, False, False
        return 0.0
