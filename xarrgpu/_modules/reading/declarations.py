"""Finds the kernels, the constants and the names of types in a preprocessed text."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xarrgpu._modules.reading.c_types import ATTRIBUTE, CType, Scope
from xarrgpu._modules.reading.integers import evaluate
from xarrgpu._modules.reading.tokens import (
    Group,
    Item,
    UnreadableError,
    angle_step,
    is_group,
    is_name,
    names_in,
    nested,
    refusing_depth,
    spelled,
    split,
    tokens_of,
)
from xarrgpu._modules.signature import VOID, Element, Kind, Parameter, Signature

_MARKERS = {"cuda": ("__global__",), "opencl": ("__kernel", "kernel")}
_ATTRIBUTES = (
    "__attribute__",
    "__attribute",
    "__declspec",
    "__align__",
    "alignas",
    "__launch_bounds__",
    "__maxnreg__",
    "__cluster_dims__",
)
OVERLOADED = "its name is overloaded. Give it one that no other function has"


class _Heading(NamedTuple):
    scope: Scope
    template: list[list[Item]] | None
    parameters: list[list[Item]]
    # With its attributes.
    whole: Sequence[Item]


class Declarations:
    def __init__(self, tokens: Sequence[str], dialect: str, packs_structs: bool) -> None:
        # CUDA's `__constant__` variables that the text gives no value.
        self.symbols: dict[str, Parameter] = {}
        self._kernels: dict[str, list[_Heading]] = {}
        # The names in each function's body.
        self._bodies: dict[str, set[str]] = {}
        self._scope = Scope(dialect, packs_structs)
        self._read(nested(tokens))

    @property
    def kernels(self) -> list[str]:
        return list(self._kernels)

    def is_template(self, name: str) -> bool:
        return name in self._kernels and self._kernels[name][0].template is not None

    def words_of(self, name: str) -> set[str]:
        """Return the names that a function uses, itself or through those that it calls."""
        return reached(name, self._bodies)

    def signature(self, name: str) -> Signature:
        """Return that of a kernel, or of an instance such as `scale<float>`."""
        base, *arguments = name.split("<", 1)
        heading, *others = self._kernels[base]
        if others:
            return Signature(problem=OVERLOADED)
        if heading.template is None and arguments:
            return Signature(problem=f"{base} is no template")
        if heading.template is not None and not arguments:
            return Signature(problem=f"it is a template. Name an instance, such as '{name}<float>'")
        try:
            with refusing_depth():
                return self._signature(heading, "".join(arguments).removesuffix(">"))
        except UnreadableError as error:
            return Signature(problem=str(error))

    def _signature(self, heading: _Heading, arguments: str) -> Signature:
        scope = _instantiated(heading, arguments)
        parameters: list[Parameter] = []
        problem = None
        for items in heading.parameters:
            try:
                parameters.append(_parameter(*next(scope.declared(items))))
            except UnreadableError as error:
                parameters.append(Parameter(scope.name_in(items), Kind.VALUE, Element("", None)))
                problem = problem or f"in its parameter `{spelled(items)}`, {error}"
        group = _numbers(heading.whole, "reqd_work_group_size", 3)
        threads = _numbers(heading.whole, "__launch_bounds__", 1)
        return Signature(tuple(parameters), problem, group, threads[0] if threads else None)

    def _read(self, items: Sequence[Item]) -> None:
        scope = self._scope
        head: list[Item] = []
        for item in items:
            is_body = is_group(item, "{")
            if item != ";" and not is_body:
                head.append(item)
            elif isinstance(item, Group) and "namespace" in head[:2]:
                outer = scope.namespaces
                names = [] if head[0] == "inline" else filter(is_name, head[1:])
                scope.namespaces += tuple(map(str, names))
                self._read(item.items)
                scope.namespaces, head = outer, []
            elif isinstance(item, Group) and head[-2:-1] == ["extern"] and head[-1][0] == '"':
                self._read(item.items)
                head = []
            elif is_body and _heads_function(plain := _plain(head)):
                self._function(plain, head, item)
                head = []
            elif is_body:
                head.append(item)
            else:
                self._declaration(_plain(head))
                head = []

    def _function(self, head: list[Item], whole: Sequence[Item], body: Item) -> None:
        is_kernel = any(marker in head for marker in _MARKERS[self._scope.dialect])
        head = [item for item in head if item != ATTRIBUTE]
        template = None
        if "template" in head:
            start, depth = head.index("template") + 1, 0
            for end, item in enumerate(head[start:], start):
                depth += angle_step(item)
                if depth <= 0:
                    template, head = split(head[start + 1 : end], ","), head[end + 1 :]
                    break
        position = next((n for n, item in enumerate(head) if is_group(item, "(")), 0)
        if not position:
            return
        listed, name = head[position], head[position - 1]
        self._bodies.setdefault(str(name), set()).update(names_in(body))
        # A specialisation has its template's parameters.
        if is_kernel and isinstance(listed, Group) and is_name(name):
            while head[position - 2 : position - 1] == ["::"]:
                position -= 2
                name = f"{head[position - 1]}::{name}"
            parameters = [] if listed.items == ["void"] else split(_plain(listed.items), ",")
            heading = _Heading(copy.copy(self._scope), template, parameters, whole)
            self._kernels.setdefault(self._scope.qualified(str(name)), []).append(heading)

    def _declaration(self, items: list[Item]) -> None:
        scope = self._scope
        if items[:2] == ["using", "namespace"]:
            prefix = spelled(items[2:]) + "::"
            for name in [name for name in scope.names if name.startswith(prefix)]:
                scope.names.setdefault(scope.qualified(name[len(prefix) :]), scope.names[name])
        elif items[:1] == ["using"]:
            is_alias = "=" in items
            with self._naming(str(items[1 if is_alias else -1])) as name:
                scope.names[name] = scope.type_of(items[3 if is_alias else 1 :])
        elif "typedef" in items:
            self._typedef([item for item in items if item != "typedef"])
        elif "__constant__" in items and "template" not in items:
            self._constants(items)
        elif "template" not in items and any(is_group(item, "{") for item in items):
            with contextlib.suppress(UnreadableError):
                scope.type_of(items)

    @contextlib.contextmanager
    def _naming(self, name: str) -> Iterator[str]:
        """Only a kernel that uses the name is refused if its type cannot be read."""
        try:
            yield self._scope.qualified(name)
        except UnreadableError as error:
            self._scope.names[self._scope.qualified(name)] = str(error)

    def _typedef(self, items: list[Item]) -> None:
        scope = self._scope
        with self._naming(scope.name_in(items)):
            for name, found in scope.declared(items):
                element = found.element
                if ATTRIBUTE in items and not element.is_struct:
                    raise UnreadableError(f"an attribute may change the type `{name}`")
                if not found.layers and not element.name:
                    found = found._replace(element=element._replace(name=name))
                scope.names[scope.qualified(name)] = found

    def _constants(self, items: list[Item]) -> None:
        scope, parts = self._scope, split(items, ",")
        items = [item for item in items if item[0] != '"']
        try:
            declared = list(scope.declared(items))
        except UnreadableError:
            declared = [(scope.name_in(part), CType(Element("its type", None))) for part in parts]
        for part, (name, (element, _, layers)) in zip(parts, declared, strict=False):
            if name and "=" not in part and not is_group(part[-1], "{") and "*" not in layers:
                name, count = scope.qualified(name), math.prod(map(int, layers))
                self.symbols[name] = Parameter(name, Kind.SYMBOL, element, capacity=count)


def reached(start: str, bodies: Mapping[str, set[str]]) -> set[str]:
    """Return the words of one body, and of the bodies that they name."""
    words, waiting = {start}, [start]
    while waiting:
        found = bodies.get(waiting.pop(), set()) - words
        words |= found
        waiting += found
    return words


def _plain(items: Sequence[Item]) -> list[Item]:
    """Put a mark in place of each attribute, and drop the pragmas."""
    plain: list[Item] = []
    for item in items:
        if is_group(item, "(") and plain and plain[-1] in (*_ATTRIBUTES, "_Pragma"):
            plain[-1:] = [] if plain[-1] == "_Pragma" else [ATTRIBUTE]
        elif not isinstance(item, Group):
            plain.append(item)
        elif item.bracket == "[" and item.items and is_group(item.items[0], "["):
            plain.append(ATTRIBUTE)
        else:
            plain.append(Group(item.bracket, _plain(item.items)))
    return plain


def _heads_function(head: Sequence[Item]) -> bool:
    """Tell whether the brace after `head` opens a function's body."""
    has_value = "=" in head and "template" not in head and "operator" not in head
    return any(is_group(item, "(") for item in head) and not has_value


def _numbers(items: Sequence[Item], attribute: str, count: int) -> tuple[int, ...] | None:
    """Return the first arguments of an attribute, if they are plain numbers."""
    for before, item in zip(["", *items], items, strict=False):
        if isinstance(item, Group) and before == attribute:
            with contextlib.suppress(UnreadableError):
                numbers = tuple(map(evaluate, split(item.items, ",")[:count]))
                return numbers if len(numbers) == count and min(numbers) > 0 else None
        elif isinstance(item, Group) and (found := _numbers(item.items, attribute, count)):
            return found
    return None


def _instantiated(heading: _Heading, arguments: str) -> Scope:
    scope = copy.copy(heading.scope)
    scope.names = dict(scope.names)
    given = split(nested(tokens_of(arguments)), ",")
    for position, parameter in enumerate(heading.template or ()):
        if parameter[0] in ("typename", "class") and len(parameter) > 1:
            name = scope.qualified(str(parameter[1]))
            try:
                meant = given[position] if position < len(given) else parameter[3:]
                scope.names[name] = scope.type_of(meant)
            except UnreadableError as error:
                scope.names[name] = str(error)
    return scope


def _parameter(name: str, found: CType) -> Parameter:
    element, qualifiers, layers = found
    base = " ".join((*sorted(qualifiers, key=lambda word: (word[0] != "_", word)), element.name))
    if not layers:
        if element == VOID or not element.size:
            raise UnreadableError(f"the layout of `{element.name}` is not known: pass a pointer")
        return Parameter(name, Kind.VALUE, element, declarator=f"{element.name} {{}}")
    if "*" in layers[1:]:
        raise UnreadableError("a pointer to pointers cannot be passed")
    rows = "".join(f"[{extent}]" for extent in layers[1:])
    declarator = f"{base} (*{{}}){rows}" if rows else f"{base} *{{}}"
    spaces = {"__local": Kind.LOCAL, "__constant": Kind.CONSTANT}
    kind = next((spaces[word] for word in qualifiers if word in spaces), Kind.POINTER)
    is_written = kind is Kind.POINTER and "const" not in qualifiers
    return Parameter(name, kind, element, is_written, declarator=declarator)
