"""Parameters that a schedule works out from its tape's layouts and offsets. They follow those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Derivation(NamedTuple):
    function: Callable[..., object]
    # Of its arguments, which may be derived too.
    places: tuple[int, ...]
    # Whether it depends on an offset.
    moves: bool


def extended(
    parameters: list[Any], derivations: Sequence[Derivation], known: Sequence[Any] = ()
) -> list[Any]:
    """Return all the parameters. `known` were derived for these layouts at other offsets."""
    if not derivations:
        return parameters
    whole = parameters[:]
    for number, (function, places, moves) in enumerate(derivations):
        whole.append(function(*[whole[n] for n in places]) if moves or not known else known[number])
    return whole
