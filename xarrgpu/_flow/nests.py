"""Arguments and results that hold arrays: in sequences, dicts and dataclasses, to any depth."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

# Other subclasses become plain, since a copy of one could keep its old items under other names.
_COPIED = (deque, defaultdict, OrderedDict, Counter)


def entries(nest: Any) -> list[tuple[Any, Any]] | None:
    """Return the keys and the items of a container, or None for a leaf."""
    if isinstance(nest, (list, tuple, deque)):
        return list(enumerate(nest))
    if isinstance(nest, dict):
        return list(nest.items())
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        names = [field.name for field in dataclasses.fields(nest)]
        return [(name, getattr(nest, name)) for name in names if hasattr(nest, name)]
    return None


def kind_of(nest: Any) -> type:
    """Return what a container is, as far as a function that gets it rebuilt can tell."""
    if type(nest) in _COPIED or hasattr(nest, "_make"):
        return type(nest)
    if isinstance(nest, (list, tuple, deque)):
        return list
    return dict if isinstance(nest, dict) else type(nest)


def settings_of(nest: Any) -> dict[str, Any]:
    """Return what a container holds besides its entries. A rebuilt one has the same."""
    if type(nest) is deque:
        return {"maxlen": nest.maxlen}
    if type(nest) is defaultdict:
        return {"default_factory": nest.default_factory}
    if not dataclasses.is_dataclass(nest):
        return {}
    fields = {field.name for field in dataclasses.fields(nest)}
    return {
        name: held for name, held in getattr(nest, "__dict__", {}).items() if name not in fields
    }


def rebuilt(
    nest: Any, change: Callable[[Any], Any], is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Apply `change` to each leaf. The result shares no container with `nest`."""
    found = None if is_leaf is not None and is_leaf(nest) else entries(nest)
    if found is None:
        return change(nest)
    changed = [(key, rebuilt(item, change, is_leaf)) for key, item in found]
    if type(nest) in _COPIED:
        twin = copy.copy(nest)
        for key, item in changed:
            twin[key] = item
        return twin
    if isinstance(nest, (list, tuple, deque)):
        kind = getattr(nest, "_make", tuple) if isinstance(nest, tuple) else list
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
