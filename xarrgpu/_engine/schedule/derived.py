"""Parameters that a schedule works out from its tape's layouts and offsets. They follow those."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from operator import itemgetter, sub
from typing import Any, NamedTuple, TypeAlias

from xarrgpu._engine import costs

Picker: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]


def picker(places: Sequence[int]) -> Picker:
    if len(places) > 1:
        return itemgetter(*places)
    # Of one item, a getter would not make a sequence.
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


@cache
def given(function: Callable[..., Any], *constants: Any) -> Callable[..., Any]:
    """Return a function with its first arguments. Questions are told apart by identity."""
    return partial(function, *constants)


def distance(offset: int, other: int) -> int:
    """Of two of a tape's own offsets."""
    return offset - other


class Derivation(NamedTuple):
    function: Callable[..., object]
    # Of its arguments, which may be derived too.
    places: tuple[int, ...]
    # Whether it depends on an offset, and whether on more than the distances between offsets.
    moves: bool
    is_absolute: bool


class Derivations:
    """Most depend only on the distances between offsets, which most loops keep as they move."""

    def __init__(
        self, derivations: Iterable[Derivation], first: int, layouts: Sequence[int]
    ) -> None:
        """The first has the place `first`. `layouts` are the places of those that plans take."""
        self._all = [*derivations]
        # How often they may yet be worked out anew, before that has cost more than it gains.
        self.patience = math.inf
        self._layouts = picker([place - first for place in layouts])
        numbered = [*enumerate(self._all)]
        distances = {n: each.places for n, each in numbered if each.function is distance}
        self._ends = [picker([pair[side] for pair in distances.values()]) for side in (0, 1)]
        self._distances = picker([*distances])
        self._absolute = [
            (first + n, each.function, picker(each.places))
            for n, each in numbered
            if each.is_absolute
        ]

    def __iter__(self) -> Iterator[Derivation]:
        return iter(self._all)

    def have_same_layouts(self, derived: list[Any], known: list[Any]) -> bool:
        return self._layouts(derived) == self._layouts(known)

    def has_patience(self, *_: object) -> bool:
        return self.patience > 0

    def extend(self, parameters: list[Any], known: list[Any]) -> list[Any]:
        """Return all the parameters. `known` were derived for these layouts at other offsets."""
        if not self._all:
            return parameters
        if known:
            starts, ends = self._ends
            if [*map(sub, starts(parameters), ends(parameters))] == [*self._distances(known)]:
                whole = parameters + known
                for place, function, pick in self._absolute:
                    whole[place] = function(*pick(whole))
                return whole
        self.patience -= 1 if known else costs.PATIENCE_FOR_A_SIZE
        whole = parameters[:]
        for number, (function, places, moves, _) in enumerate(self._all):
            is_known = known and not moves
            whole.append(known[number] if is_known else function(*[whole[n] for n in places]))
        return whole
