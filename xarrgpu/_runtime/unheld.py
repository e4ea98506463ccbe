"""Finds what an interrupt has dropped on its way between a pool and its user."""

from sys import getrefcount
from typing import TypeVar

T = TypeVar("T")

# What the interpreter counts for a member of a set that nobody else holds.
_UNHELD = next(map(getrefcount, {object()}))


def unheld(members: set[T]) -> list[T]:
    counts = list(map(getrefcount, members))
    if _UNHELD not in counts:
        return []
    return [each for each, count in zip(members, counts, strict=True) if count == _UNHELD]
