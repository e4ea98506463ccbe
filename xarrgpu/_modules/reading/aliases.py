"""Follows the declarations that give a type or a namespace another name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from xarrgpu._modules.reading.attributes import MARKS
from xarrgpu._modules.reading.c_types import TAGS, Scope
from xarrgpu._modules.reading.namespaces import Namespace
from xarrgpu._modules.reading.tokens import (
    Group,
    Item,
    UnreadableError,
    is_name,
    names_in,
    quoted,
    spelled,
    split,
)
from xarrgpu._modules.signature import Element


@contextlib.contextmanager
def naming(names: Sequence[str], scope: Scope) -> Iterator[None]:
    """If their types cannot be read, only a kernel that uses one of these names is refused."""
    try:
        yield
    except UnreadableError as error:
        for name in filter(None, names):
            scope.namespace.declare(name, str(error))


def follow_typedef(items: list[Item], scope: Scope) -> None:
    """Take a declaration without its word `typedef`."""
    names = [_guessed_name(part) for part in split(items, ",")]
    with naming(names, scope):
        if any(mark in items for mark in MARKS) and not any(tag in items for tag in TAGS[:3]):
            raise UnreadableError(f"an attribute may change the type {quoted(names[:1])}")
        for name, found in list(scope.declared(items)):
            if any(mark in items for mark in MARKS):
                found = found._replace(element=Element(found.element.name, None), home=None)
            if not found.layers and not found.element.name:
                found = found._replace(element=found.element._replace(name=name))
            scope.namespace.declare(name, found)


def follow_using(items: list[Item], scope: Scope) -> None:
    """Take a declaration that starts with `using` or `namespace`."""
    namespace, value = scope.namespace, items[items.index("=") + 1 :] if "=" in items else None
    if "namespace" in items[:2]:
        found = namespace.find(spelled(value or items[2:]), scope.until)
        if isinstance(found, Namespace) and value:
            namespace.declare(str(items[1]), found)
        elif isinstance(found, Namespace):
            namespace.use(found)
        return
    name = str(items[-1 if value is None else 1])
    with naming([name], scope):
        if any(mark in items for mark in MARKS):
            raise UnreadableError(f"an attribute may change the type {quoted([name])}")
        # As a template, `std::complex` is no type, but `complex<float>` is then still known.
        if value is not None or name != "complex":
            namespace.declare(name, scope.type_of(items[1:] if value is None else value))


def note_template(items: list[Item], scope: Scope) -> None:
    """Take what follows a template's parameters. One's own `complex` hides the libraries'."""
    is_libraries = not {"std", "thrust"}.isdisjoint(scope.namespace.path)
    if items[1:2] == ["complex"] and not is_libraries:
        scope.namespace.declare("complex", "`complex` is a template")


def _guessed_name(items: Sequence[Item]) -> str:
    """Return what a typedef names, without reading its type."""
    for item in items:
        # As in `void (*name)(int)`.
        if isinstance(item, Group) and item.bracket == "(" and item.items[:1] == ["*"]:
            return next(names_in(item), "")
    return next((str(item) for item in reversed(items) if is_name(item)), "")
