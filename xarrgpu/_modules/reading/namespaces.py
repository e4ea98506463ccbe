"""Finds what a name means, by C++'s rules for namespaces."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Generic, TypeVar

from xarrgpu._modules.reading.tokens import UnreadableError

_Meaning = TypeVar("_Meaning")
# Each look-up visits all that it can see.
_MOST_VISIBLE = 128
# Declarations are numbered, since a kernel sees only those before it.
_moments = itertools.count()


def now() -> int:
    return next(_moments)


class Namespace(Generic[_Meaning]):
    """Or the inside of a struct or a template, which `is_timeless`: it is filled as it is read."""

    def __init__(
        self, name: str = "", outer: Namespace[_Meaning] | None = None, is_timeless: bool = False
    ) -> None:
        self._is_timeless = is_timeless
        self.outer = outer
        self.path: tuple[str, ...] = (*(outer.path if outer else ()), *[name] * bool(name))
        self.outermost: Namespace[_Meaning] = outer.outermost if outer else self
        self._depth: int = outer._depth + 1 if outer else 0
        self._members: dict[str, tuple[int, _Meaning | Namespace[_Meaning]]] = {}
        self._used: dict[Namespace[_Meaning], int] = {}
        if self._depth > _MOST_VISIBLE:
            raise UnreadableError("it is nested too deeply")

    def declare(self, name: str, meaning: _Meaning | Namespace[_Meaning]) -> None:
        """A struct keeps its first moment, so that its fields reach the kernels before them."""
        moment = -1 if self._is_timeless else now()
        self._members[name] = self._members.get(name, (moment,))[0], meaning

    def declares(self, name: str) -> bool:
        return name in self._members

    def inner(self, name: str) -> Namespace[_Meaning]:
        """Open a namespace, or open it again."""
        found = self._members.get(name, (0, None))[1]
        if not isinstance(found, Namespace):
            found = Namespace(name, self)
            self.declare(name, found)
        return found

    def use(self, other: Namespace[_Meaning]) -> None:
        self._used.setdefault(other, now())

    def find(self, name: str, until: int) -> _Meaning | Namespace[_Meaning] | None:
        """Look up such as `a`, `a::b` or `::a`, among what was declared before a moment."""
        first, *rest = name.split("::")
        found = self._find_plain(first, until) if first else self.outermost
        for part in rest:
            if not isinstance(found, Namespace):
                return None
            members = (each._member(part, until) for each in found._with_used(until))
            found = next((each for each in members if each is not None), None)
        return found

    def _find_plain(self, name: str, until: int) -> _Meaning | Namespace[_Meaning] | None:
        # The names of a used namespace appear in the nearest one that holds both it and its user.
        waiting: list[Namespace[_Meaning]] = []
        for level in self._enclosing():
            waiting += [each for each in level._with_used(until) if name in each._members]
            for each in waiting:
                if level in each._enclosing() and (found := each._member(name, until)) is not None:
                    return found
        return None

    def _member(self, name: str, until: int) -> _Meaning | Namespace[_Meaning] | None:
        moment, meaning = self._members.get(name, (until, None))
        return meaning if moment < until else None

    def _enclosing(self) -> Iterator[Namespace[_Meaning]]:
        level: Namespace[_Meaning] | None = self
        while level is not None:
            yield level
            level = level.outer

    def _with_used(self, until: int) -> list[Namespace[_Meaning]]:
        found, seen = [self], {self}
        for each in found:
            for other, moment in each._used.items():
                if moment < until and other not in seen:
                    found.append(other)
                    seen.add(other)
                    if len(found) > _MOST_VISIBLE:
                        raise UnreadableError(f"it uses over {_MOST_VISIBLE} namespaces at once")
        return found
