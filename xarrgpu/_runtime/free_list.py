"""The free ranges of one span of addresses, with best fit and coalescing."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator


def round_up(nbytes: int, alignment: int) -> int:
    return nbytes + -nbytes % alignment


class FreeList:
    def __init__(self, nbytes: int) -> None:
        # Each hole as (size, start), in order, and again by each of its ends.
        self._holes: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}
        self._add(0, nbytes)

    @property
    def largest(self) -> int:
        return self._holes[-1][0] if self._holes else 0

    def __len__(self) -> int:
        return len(self._holes)

    def fitting(self, size: int) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each hole with room for `size`, the tightest first."""
        for position in range(bisect_left(self._holes, (size, 0)), len(self._holes)):
            length, start = self._holes[position]
            yield start, start + length

    def take(self, hole: int, start: int, size: int) -> None:
        """Take a range out of the hole that starts at `hole`."""
        end = self._remove(hole)
        self._add(hole, start)
        self._add(start + size, end)

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        if end in self._end_of:
            end = self._remove(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._remove(start)
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        if start < end:
            insort(self._holes, (end - start, start))
            self._end_of[start], self._start_of[end] = end, start

    def _remove(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end]
        del self._holes[bisect_left(self._holes, (end - start, start))]
        return end
