"""How the elements that a mask chooses are found, once it has been counted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Picked:
    """A selection that is taken from a value for each position."""

    __slots__ = ("facts", "original", "owner", "trail", "values")
    depth = 0

    def __init__(self, values: ndarray, trail: int) -> None:
        self.values, self.trail = values, trail
        # What they are a copy of. Reading that spares storing them, while it has these facts.
        self.original: ndarray | None = None
        self.facts: object = None
        self.owner: Callable[[], object] = bool

    @property
    def is_intact(self) -> bool:
        return self.original is not None and self.original._buffer.facts is self.facts


class Computed:
    """A selection that is a function of others, which then runs on the chosen elements alone."""

    __slots__ = ("depth", "function", "operands")

    def __init__(self, function: Callable[..., ndarray], operands: Sequence[Any]) -> None:
        self.function, self.operands = function, operands
        self.depth: int = 1 + max([each.depth for each in operands if type(each) in _SOURCES])


_SOURCES = (Picked, Computed)


def picked_among(sources: Sequence[object]) -> list[Picked]:
    # In a fixed order, so that a loop records the same sequence each time.
    seen, ahead = dict[object, None](), [*sources][::-1]
    while ahead:
        if type(source := ahead.pop()) in _SOURCES and source not in seen:
            seen[source] = None
            ahead += source.operands if type(source) is Computed else ()
    return [source for source in seen if type(source) is Picked]


def selection(
    source: Any, read: Callable[[ndarray, int], ndarray], found: dict[Any, ndarray]
) -> Any:
    """`read` picks from an array, given how many axes follow the mask's. A constant is itself."""
    if type(source) not in _SOURCES:
        return source
    if source in found:
        return found[source]
    if type(source) is Computed:
        found[source] = source.function(*[selection(each, read, found) for each in source.operands])
        return found[source]
    if source.is_intact:
        found[source] = read(source.original, source.trail)
    # Another thread may have written to it meanwhile.
    if not source.is_intact:
        found[source] = read(source.values, source.trail)
    return found[source]
