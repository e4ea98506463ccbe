"""Works out the type in a declaration, through the typedefs before it."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xarrgpu._dtypes import INT32
from xarrgpu._modules.reading.builtin_types import INTEGER_WORDS, integer_type, named_types
from xarrgpu._modules.reading.integers import evaluate
from xarrgpu._modules.reading.tokens import (
    Group,
    Item,
    UnreadableError,
    angle_step,
    is_group,
    is_name,
    spelled,
    split,
)
from xarrgpu._modules.signature import Element

# It stands where an attribute was, since some of those change a type's layout.
ATTRIBUTE = "@"
_QUALIFIERS = {"const": "const", "__const": "const", "volatile": "volatile"}
_SPACES = {
    prefix + space: f"__{space}"
    for space in ("global", "local", "constant")
    for prefix in ("", "__")
}
_IGNORED = {
    "cuda": "__restrict__ __restrict __grid_constant__ __constant__ __device__ constexpr typename",
    "opencl": "restrict __restrict__ __restrict private __private",
}
_STORAGE = ("static", "extern", "inline", "register", ATTRIBUTE)
_TAGS = ("struct", "class", "union", "enum")
_LIBRARIES = re.compile(r"^(::)?(cuda::)?(std::|thrust::)?")


class CType(NamedTuple):
    element: Element
    # Those of the element, not of any pointer to it.
    qualifiers: frozenset[str] = frozenset()
    # From the name outwards: "*" for a pointer, or an array's extent, which is 0 if not known.
    layers: tuple[int | str, ...] = ()


class Scope:
    """The types that have been named so far, as one namespace sees them."""

    def __init__(self, dialect: str, packs_structs: bool) -> None:
        self.dialect = dialect
        self.namespaces: tuple[str, ...] = ()
        # A name whose type could not be read has the reason.
        self.names: dict[str, CType | str] = {}
        self._packs_structs = packs_structs
        self._ignored = {*_IGNORED[dialect].split(), *_STORAGE}
        self._qualifiers = {**_QUALIFIERS, **(_SPACES if dialect == "opencl" else {})}

    def qualified(self, name: str) -> str:
        return "::".join((*self.namespaces, name))

    def declared(self, items: Sequence[Item]) -> Iterator[tuple[str, CType]]:
        """Yield each name in such as `const float *a, b[3]`, with its type."""
        first, *others = split(items, ",") or [[]]
        rest = deque(first)
        base = self._base(rest)
        for declarator in (list(rest), *others):
            name, layers = self._declarator(declarator)
            yield name, base._replace(layers=(*layers, *base.layers))

    def type_of(self, items: Sequence[Item]) -> CType:
        return next(self.declared(items))[1]

    def name_in(self, items: Sequence[Item]) -> str:
        """Return what a declaration names, even if its type cannot be read."""
        with contextlib.suppress(UnreadableError):
            return next(self.declared(items))[0]
        kept = [
            item
            for item in items[: items.index("=") if "=" in items else None]
            if isinstance(item, str) and item not in self._ignored and item not in self._qualifiers
        ]
        return kept[-1] if len(kept) > 1 and is_name(kept[-1]) and kept[-2] != "::" else ""

    def _base(self, rest: deque[Item]) -> CType:
        found: CType | None = None
        words: list[str] = []
        qualifiers: set[str] = set()
        while rest and isinstance(word := rest[0], str):
            if word in self._qualifiers:
                qualifiers.add(self._qualifiers[word])
            elif word in INTEGER_WORDS and found is None:
                words.append(word)
            elif word not in self._ignored:
                if found is not None or words or not (is_name(word) or word == "::"):
                    break
                found = self._tagged(rest) if word in _TAGS else self._look_up(_take_name(rest))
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
        depths = range(len(self.namespaces), -1, -1)
        for candidate in ("::".join((*self.namespaces[:depth], name)) for depth in depths):
            found = self.names.get(candidate.removeprefix("::"))
            if isinstance(found, str):
                raise UnreadableError(found)
            if found is not None:
                # `typedef struct S S;` may come before the struct's fields do.
                later = self.names.get(found.element.name) if self.dialect == "opencl" else None
                if isinstance(later, CType) and found.element.dtype is None:
                    return found._replace(element=later.element)
                return found
        plain = _LIBRARIES.sub("", name)
        if inner := re.fullmatch(r"complex<([\w:]+)>", plain):
            plain = f"complex<{self._look_up(inner[1]).element.name}>"
        if plain not in named_types(self.dialect):
            raise UnreadableError(f"the type `{name}` is not one that its text defines plainly")
        return CType(named_types(self.dialect)[plain])

    def _tagged(self, rest: deque[Item]) -> CType:
        tag, is_plain = str(rest.popleft()), ATTRIBUTE not in rest and not self._packs_structs
        while rest and rest[0] in (ATTRIBUTE, "class", "struct"):
            rest.popleft()
        name = _take_name(rest) if rest and is_name(rest[0]) else ""
        key = name if self.dialect == "cuda" else f"{tag} {name}"
        opaque = Element(key if name else "", None)
        if not any(is_group(item, "{") for item in rest):
            with contextlib.suppress(UnreadableError):
                return self._look_up(key)
            return CType(opaque)
        heading: list[Item] = []
        while not isinstance(body := rest.popleft(), Group):
            heading.append(body)
        element = opaque
        if tag == "enum":
            element = self.type_of(heading[1:]).element if heading else Element.of("", INT32)
        elif tag != "union" and is_plain and not heading:
            # NumPy refuses a struct that is too large.
            with contextlib.suppress(UnreadableError, ValueError, OverflowError):
                element = self._struct(body.items)
        found = CType(element._replace(name=opaque.name))
        if name:
            self.names[self.qualified(key)] = found
        return found

    def _struct(self, members: Sequence[Item]) -> Element:
        """Lay out a struct of plain fields."""
        if any(word in members for word in (ATTRIBUTE, "static", "typedef", "using")):
            raise UnreadableError("a struct has more than plain fields")
        fields: dict[str, tuple[np.dtype, int]] = {}
        end, alignment = 0, 1
        for member in split(members, ";"):
            for name, (element, _, layers) in self.declared(member):
                if not name or element.dtype is None or "*" in layers or 0 in layers:
                    raise UnreadableError("a struct has a field that NumPy cannot hold")
                dtype = np.dtype((element.storage, layers))
                offset = end + -end % element.alignment
                fields[name] = dtype, offset
                end, alignment = offset + dtype.itemsize, max(alignment, element.alignment)
        if not fields:
            raise UnreadableError("a struct has no fields")
        size = end + -end % alignment
        formats, offsets = zip(*fields.values(), strict=True)
        layout = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
        return Element("", np.dtype(layout), 1, size, alignment)  # type: ignore[call-overload]

    def _declarator(self, items: Sequence[Item]) -> tuple[str, list[int | str]]:
        rest = deque(items[: items.index("=") if "=" in items else None])
        name, pointers = "", 0
        layers: list[int | str] = []
        while rest and isinstance(word := rest[0], str):
            if word != "*" and word not in self._ignored and word not in self._qualifiers:
                break
            pointers += rest.popleft() == "*"
        if rest and is_name(rest[0]):
            name = str(rest.popleft())
        elif rest and isinstance(inner := rest[0], Group) and inner.bracket == "(":
            rest.popleft()
            name, layers = self._declarator(inner.items)
        for item in rest:
            if isinstance(item, Group) and item.bracket == "[":
                layers.append(_extent(item.items))
            elif item != ATTRIBUTE:
                raise UnreadableError(f"`{spelled(items)}` is no plain name, pointer or array")
        return name, [*layers, *"*" * pointers]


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
