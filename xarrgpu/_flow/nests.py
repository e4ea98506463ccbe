"""Arguments and results that hold arrays: in lists, tuples, dicts and dataclasses, to any depth."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any


def entries(nest: Any) -> list[tuple[Any, Any]] | None:
    """Return the keys and the items of a container, or None for a leaf."""
    if isinstance(nest, (list, tuple)):
        return list(enumerate(nest))
    if isinstance(nest, dict):
        return list(nest.items())
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        names = [field.name for field in dataclasses.fields(nest)]
        return [(name, getattr(nest, name)) for name in names if hasattr(nest, name)]
    return None


def rebuilt(
    nest: Any, change: Callable[[Any], Any], is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Apply `change` to each leaf. The result shares no container with `nest`."""
    found = None if is_leaf is not None and is_leaf(nest) else entries(nest)
    if found is None:
        return change(nest)
    changed = [(key, rebuilt(item, change, is_leaf)) for key, item in found]
    if isinstance(nest, (list, tuple)):
        kind = list if isinstance(nest, list) else getattr(nest, "_make", tuple)
        return kind([item for _, item in changed])
    if isinstance(nest, dict):
        return dict(changed)
    twin = copy.copy(nest)
    for name, item in changed:
        # It may be frozen.
        object.__setattr__(twin, name, item)
    return twin


def leaves(nest: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each leaf with the keys that lead to it."""
    found = entries(nest)
    if found is None:
        yield path, nest
    for key, item in found or ():
        yield from leaves(item, (*path, key))
