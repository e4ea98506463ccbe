"""Finds attributes, and tells those that may change a type from the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from xarrgpu._modules.reading.integers import evaluate
from xarrgpu._modules.reading.tokens import Group, Item, UnreadableError, is_group, names_in, split

# These stand where an attribute was. Any may change a layout, and the second makes another type.
ATTRIBUTE, RETYPING = MARKS = "an attribute", "a type's attribute"
_KEYWORDS = (
    "__attribute__",
    "__attribute",
    "__declspec",
    "__align__",
    "alignas",
    "_Alignas",
    "__launch_bounds__",
    "__maxnreg__",
    "__cluster_dims__",
)
_RETYPING = {"vector_size", "ext_vector_type", "matrix_type", "mode", "address_space"}


def marked(items: Sequence[Item]) -> list[Item]:
    """Put a mark in place of each attribute."""
    plain: list[Item] = []
    for item in items:
        if not isinstance(item, Group):
            plain.append(item)
        elif item.bracket == "(" and plain and plain[-1] in _KEYWORDS:
            plain[-1] = _mark_for(item)
        elif item.bracket == "[" and item.items and is_group(item.items[0], "["):
            plain.append(_mark_for(item))
        else:
            plain.append(Group(item.bracket, marked(item.items)))
    return plain


def _mark_for(attribute: Group) -> str:
    is_retyping = any(name.strip("_") in _RETYPING for name in names_in(attribute))
    return RETYPING if is_retyping else ATTRIBUTE


def numbers_of(items: Sequence[Item], attribute: str, count: int) -> tuple[int, ...] | None:
    """Return the first arguments of an attribute, if they are plain numbers."""
    for before, item in zip(["", *items], items, strict=False):
        if isinstance(item, Group) and before == attribute:
            with contextlib.suppress(UnreadableError):
                numbers = tuple(map(evaluate, split(item.items, ",")[:count]))
                return numbers if len(numbers) == count and min(numbers) > 0 else None
        elif isinstance(item, Group) and (found := numbers_of(item.items, attribute, count)):
            return found
    return None
