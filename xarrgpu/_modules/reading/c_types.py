"""Works out the type in a declaration, through the typedefs before it."""

from __future__ import annotations

import contextlib
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from xarrgpu._modules.reading.attributes import ATTRIBUTE, MARKS, RETYPING
from xarrgpu._modules.reading.builtin_types import INTEGER_WORDS, integer_type, named_types
from xarrgpu._modules.reading.integers import evaluate
from xarrgpu._modules.reading.layouts import enum_of, struct_of
from xarrgpu._modules.reading.namespaces import Namespace
from xarrgpu._modules.reading.tokens import (
    Group,
    Item,
    UnreadableError,
    angle_step,
    is_group,
    is_name,
    quoted,
    spelled,
    split,
)
from xarrgpu._modules.signature import Element

_CV = {"const": "const", "__const": "const", "volatile": "volatile"}
_SPACES = {
    prefix + space: f"__{space}"
    for space in ("global", "local", "constant")
    for prefix in ("", "__")
}
_QUALIFIERS = {"cuda": _CV, "opencl": _CV | _SPACES}
_IGNORED = {
    dialect: {*words.split(), "static", "extern", "inline", "register", ATTRIBUTE}
    for dialect, words in {
        "cuda": "__restrict__ __restrict __grid_constant__ __constant__ __device__ "
        "constexpr typename",
        "opencl": "restrict __restrict__ __restrict private __private",
    }.items()
}
TAGS = ("struct", "class", "union", "enum")
# After a type, these would pass for the name of a parameter that has none.
_MORE_TYPE = ("double", "__int128", "_Complex", "__complex__")
# A chain of typedefs would otherwise take quadratic memory.
_MOST_LAYERS = 64
_LIBRARIES = re.compile(r"^(::)?(cuda::)?(std::|thrust::)?")


class CType(NamedTuple):
    element: Element
    # Those of the element, not of any pointer to it.
    qualifiers: frozenset[str] = frozenset()
    # From the name outwards: "*" for a pointer, or an array's extent, which is 0 if not known.
    layers: tuple[int | str, ...] = ()
    # Of a struct that has only been declared so far, where its fields will be found.
    home: Namespace[CType | str] | None = None


@dataclass(frozen=True)
class Scope:
    """The types that one place in a text can name."""

    dialect: str
    packs_structs: bool
    # A name whose type could not be read has the reason.
    namespace: Namespace[CType | str] = field(default_factory=Namespace)
    # Later declarations are not seen.
    until: int = sys.maxsize

    def qualified(self, name: str) -> str:
        return "::".join((*self.namespace.path, name))

    def inside(self) -> Scope:
        """Return the scope of a struct or a template, whose names end with it."""
        return replace(self, namespace=Namespace("", self.namespace, is_timeless=True))

    def declared(self, items: Sequence[Item]) -> Iterator[tuple[str, CType]]:
        """Yield each name in such as `const float *a, b[3]`, with its type."""
        first, *others = split(items, ",") or [[]]
        rest = deque(first)
        base = self._base(rest)
        for declarator in (list(rest), *others):
            name, layers = self._declarator(declarator)
            if len(layers) + len(base.layers) > _MOST_LAYERS:
                raise UnreadableError("a type is nested too deeply")
            yield name, base._replace(layers=(*layers, *base.layers))

    def type_of(self, items: Sequence[Item]) -> CType:
        return next(self.declared(items))[1]

    def name_in(self, items: Sequence[Item]) -> str:
        """Return what a declaration names, even if its type cannot be read."""
        with contextlib.suppress(UnreadableError):
            return next(self.declared(items))[0]
        kept = [
            item
            for item in _before_value(items)
            if isinstance(item, str) and item != RETYPING and not self._is_decoration(item)
        ]
        return kept[-1] if len(kept) > 1 and is_name(kept[-1]) and kept[-2] != "::" else ""

    def _is_decoration(self, word: str) -> bool:
        return word in _IGNORED[self.dialect] or word in _QUALIFIERS[self.dialect]

    def _base(self, rest: deque[Item]) -> CType:
        found: CType | None = None
        words: list[str] = []
        qualifiers: set[str] = set()
        if RETYPING in rest:
            raise UnreadableError("an attribute changes its type")
        while rest and isinstance(word := rest[0], str):
            if word in _QUALIFIERS[self.dialect]:
                qualifiers.add(_QUALIFIERS[self.dialect][word])
            elif word in INTEGER_WORDS and found is None:
                words.append(word)
            elif word not in _IGNORED[self.dialect]:
                if found is not None or words or not (is_name(word) or word == "::"):
                    break
                found = self._tagged(rest) if word in TAGS else self._look_up(_take_name(rest))
                continue
            rest.popleft()
        if found is None and not words:
            raise UnreadableError("a declaration has no type")
        found = found or CType(integer_type(words, self.dialect))
        # With `typedef float *P`, `const P` is a constant pointer to writable floats.
        if "*" in found.layers:
            return found
        return found._replace(qualifiers=found.qualifiers | qualifiers)

    def _look_up(self, name: str) -> CType:
        found = self.namespace.find(name, self.until)
        if isinstance(found, str):
            raise UnreadableError(found)
        if isinstance(found, CType):
            # `typedef struct S S;` may come before the struct's fields do.
            later = found.home and found.home.find(found.element.name, sys.maxsize)
            return found._replace(element=later.element) if isinstance(later, CType) else found
        plain = _LIBRARIES.sub("", name)
        is_own = plain == name and self.namespace.find("complex", self.until) is not None
        if (inner := re.fullmatch(r"complex<([\w:]+)>", plain)) and not is_own:
            plain = f"complex<{self._look_up(inner[1]).element.name}>"
        elif inner:
            plain = ""
        if plain not in named_types(self.dialect):
            raise UnreadableError(
                f"the type {quoted([name])} is not one that its text defines plainly"
            )
        return CType(named_types(self.dialect)[plain])

    def _tagged(self, rest: deque[Item]) -> CType:
        tag, is_plain = str(rest.popleft()), ATTRIBUTE not in rest and not self.packs_structs
        is_scoped = bool(rest) and rest[0] in TAGS
        while rest and rest[0] in (ATTRIBUTE, *TAGS):
            rest.popleft()
        name = _take_name(rest) if rest and is_name(rest[0]) else ""
        key = name if self.dialect == "cuda" else f"{tag} {name}"
        opaque = CType(Element(key if name else "", None), home=self.namespace)
        heading: list[Item] = []
        if rest and rest[0] in (":", "final"):
            while rest and not is_group(rest[0], "{"):
                heading.append(rest.popleft())
        body = rest.popleft() if rest and is_group(rest[0], "{") else None
        if body is None and not heading and (rest or self.namespace.declares(key)):
            with contextlib.suppress(UnreadableError):
                return self._look_up(key)
        if name:
            self.namespace.declare(key, opaque)
        element = opaque.element
        with contextlib.suppress(UnreadableError):
            if tag == "enum" and (heading or is_scoped):
                element = self.type_of(heading[1:] or ["int"]).element
            elif not isinstance(body, Group):
                return opaque
            elif tag == "enum" and ATTRIBUTE not in rest and (is_plain or self.packs_structs):
                element = enum_of(body.items)
            elif tag != "union" and is_plain and not heading:
                element = self._struct(body.items)
        found = CType(element._replace(name=opaque.element.name))
        if name:
            self.namespace.declare(key, found)
        return found

    def _struct(self, members: Sequence[Item]) -> Element:
        if any(word in members for word in (*MARKS, "static", "typedef", "using")):
            raise UnreadableError("a struct has more than plain fields")
        # In C, a struct that is defined in another is known outside it too.
        scope = self.inside() if self.dialect == "cuda" else self
        return struct_of(
            (name, found.element, found.layers)
            for member in split(members, ";")
            for name, found in scope.declared(member)
        )

    def _declarator(self, items: Sequence[Item]) -> tuple[str, list[int | str]]:
        rest = deque(_before_value(items))
        name, pointers = "", 0
        layers: list[int | str] = []
        while rest and isinstance(word := rest[0], str):
            if word != "*" and not self._is_decoration(word):
                break
            pointers += rest.popleft() == "*"
        if rest and is_name(rest[0]) and rest[0] not in _MORE_TYPE:
            name = str(rest.popleft())
        elif rest and isinstance(inner := rest[0], Group) and inner.bracket == "(":
            rest.popleft()
            name, layers = self._declarator(inner.items)
        for item in rest:
            if isinstance(item, Group) and item.bracket == "[":
                layers.append(_extent(item.items))
            elif item != ATTRIBUTE:
                raise UnreadableError(f"{quoted(items)} is no plain name, pointer or array")
        return name, [*layers, *"*" * pointers]


def _before_value(items: Sequence[Item]) -> Sequence[Item]:
    return items[: items.index("=")] if "=" in items else items


def _extent(items: Sequence[Item]) -> int:
    with contextlib.suppress(UnreadableError):
        return max(evaluate(items), 0)
    return 0


def _take_name(rest: deque[Item]) -> str:
    """Remove a name with its namespaces and its template's arguments."""
    taken = [rest.popleft()]
    depth = 0
    while rest and (depth > 0 or rest[0] in ("::", "<") or taken[-1] == "::"):
        taken.append(rest.popleft())
        depth += angle_step(taken[-1])
    return spelled(taken)
