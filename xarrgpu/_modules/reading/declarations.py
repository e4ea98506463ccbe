"""Finds the kernels, the constants and the names of types in a preprocessed text."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from xarrgpu._modules.reading.aliases import follow_typedef, follow_using, naming, note_template
from xarrgpu._modules.reading.attributes import MARKS, marked, numbers_of
from xarrgpu._modules.reading.c_types import TAGS, CType, Scope
from xarrgpu._modules.reading.namespaces import Namespace, now
from xarrgpu._modules.reading.tokens import (
    Group,
    Item,
    UnreadableError,
    angle_step,
    is_group,
    is_name,
    names_in,
    nested,
    quoted,
    refusing_depth,
    spelled,
    split,
    tokens_of,
)
from xarrgpu._modules.signature import VOID, Element, Kind, Parameter, Signature

_MARKERS = {"cuda": ("__global__",), "opencl": ("__kernel", "kernel")}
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
        self._read(nested(tokens), Scope(dialect, packs_structs))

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
                problem = problem or f"in its parameter {quoted(items)}, {error}"
        group = numbers_of(heading.whole, "reqd_work_group_size", 3)
        threads = numbers_of(heading.whole, "__launch_bounds__", 1)
        return Signature(tuple(parameters), problem, group, threads[0] if threads else None)

    def _read(self, items: Sequence[Item], scope: Scope) -> None:
        head: list[Item] = []
        # Where the last braces in `head` end.
        start = 0
        for item in items:
            if item == ";":
                self._declaration(marked(head), scope)
            elif not (isinstance(item, Group) and item.bracket == "{"):
                head.append(item)
                continue
            elif "namespace" in head[:2] and scope.dialect == "cuda":
                self._read(item.items, _opened(marked(head), scope))
            elif head[-2:-1] == ["extern"] and head[-1][0] == '"':
                self._read(item.items, scope)
            elif _heads_function(marked(head[start:])):
                self._function(head, item, scope)
            else:
                head.append(item)
                start = len(head)
                continue
            head, start = [], 0

    def _function(self, whole: Sequence[Item], body: Item, scope: Scope) -> None:
        template, head = _without_template([item for item in marked(whole) if item not in MARKS])
        position = next((n for n, item in enumerate(head) if is_group(item, "(")), 0)
        listed, name = head[position : position + 2], head[position - 1] if position else ""
        if name == "void" and len(listed) == 2:
            # As in `void (name)(int x)`.
            name, listed = spelled(listed[:1])[1:-1], listed[1:]
        # A specialisation has no plain name here, and has its template's parameters.
        if not (isinstance(name, str) and is_name(name) and isinstance(listed[0], Group)):
            return
        self._bodies.setdefault(name, set()).update(names_in(body))
        if not any(marker in head for marker in _MARKERS[scope.dialect]):
            return
        first = position - 1
        while first > 1 and head[first - 1] == "::":
            first -= 1 if head[first - 2] == "void" else 2
        if first < position - 1:
            home = scope.namespace.find(spelled(head[first : position - 2]), scope.until)
            if not isinstance(home, Namespace):
                return
            scope = replace(scope, namespace=home)
        parameters = [] if listed[0].items == ["void"] else split(listed[0].items, ",")
        heading = _Heading(replace(scope, until=now()), template, parameters, whole)
        self._kernels.setdefault(scope.qualified(name), []).append(heading)

    def _declaration(self, items: list[Item], scope: Scope) -> None:
        if scope.dialect == "cuda" and items[:1] in (["using"], ["namespace"]):
            follow_using(items, scope)
        elif scope.dialect == "cuda" and "template" in items:
            note_template(_without_template(items)[1], scope)
        elif "typedef" in items:
            follow_typedef([item for item in items if item != "typedef"], scope)
        elif "__constant__" in items:
            self._constants(items, scope)
        elif any(tag in items for tag in TAGS):
            with contextlib.suppress(UnreadableError):
                scope.type_of(items)

    def _constants(self, items: list[Item], scope: Scope) -> None:
        parts = split(items, ",")
        items = [item for item in items if item[0] != '"']
        try:
            declared = list(scope.declared(items))
        except UnreadableError:
            declared = [(scope.name_in(part), CType(Element("its type", None))) for part in parts]
        for part, (name, found) in zip(parts, declared, strict=False):
            if name and "=" not in part and not is_group(part[-1], "{") and "*" not in found.layers:
                name, count = scope.qualified(name), math.prod(map(int, found.layers))
                self.symbols[name] = Parameter(name, Kind.SYMBOL, found.element, capacity=count)


def reached(start: str, bodies: Mapping[str, set[str]]) -> set[str]:
    """Return the words of one body, and of the bodies that they name."""
    words, waiting = {start}, [start]
    while waiting:
        found = bodies.get(waiting.pop(), set()) - words
        words |= found
        waiting += found
    return words


def _opened(head: Sequence[Item], scope: Scope) -> Scope:
    """Return the scope inside `namespace a::b`."""
    namespace = scope.namespace
    names = [str(item) for item in head[head.index("namespace") + 1 :] if is_name(item)]
    for name in names or [""]:
        outer, namespace = namespace, namespace.inner(name)
        if not name or head[0] == "inline":
            outer.use(namespace)
    return replace(scope, namespace=namespace)


def _without_template(head: list[Item]) -> tuple[list[list[Item]] | None, list[Item]]:
    """Return the parameters of a template, if it is one, and what follows them."""
    if "template" in head:
        start, depth = head.index("template") + 1, 0
        for end, item in enumerate(head[start:], start):
            depth += angle_step(item)
            if depth <= 0:
                return split(head[start + 1 : end], ","), head[end + 1 :]
    return None, head


def _heads_function(head: Sequence[Item]) -> bool:
    """Tell whether the brace after `head` opens a function's body."""
    has_value = "=" in head and "template" not in head and "operator" not in head
    return any(is_group(item, "(") for item in head) and not has_value


def _instantiated(heading: _Heading, arguments: str) -> Scope:
    """Return a scope in which a template's parameters name these types."""
    if heading.template is None:
        return heading.scope
    scope, given = heading.scope.inside(), split(nested(tokens_of(arguments)), ",")
    # An instance is named from outside all namespaces, at the end of the text.
    outside = Scope(scope.dialect, scope.packs_structs, scope.namespace.outermost).inside()
    for position, parameter in enumerate(heading.template):
        if parameter[0] in ("typename", "class") and len(parameter) > 1:
            with naming([str(parameter[1])], scope):
                is_given = position < len(given)
                found = (
                    outside.type_of(given[position]) if is_given else scope.type_of(parameter[3:])
                )
                scope.namespace.declare(str(parameter[1]), found)
    return scope


def _parameter(name: str, found: CType) -> Parameter:
    element, qualifiers, layers, _ = found
    base = " ".join((*sorted(qualifiers, key=lambda word: (word[0] != "_", word)), element.name))
    if not layers:
        if element == VOID or not element.size:
            raise UnreadableError(
                f"the layout of {quoted([element.name])} is not known: pass a pointer"
            )
        return Parameter(name, Kind.VALUE, element, declarator=f"{element.name} {{}}")
    if "*" in layers[1:]:
        raise UnreadableError("a pointer to pointers cannot be passed")
    rows = "".join(f"[{extent}]" for extent in layers[1:])
    declarator = f"{base} (*{{}}){rows}" if rows else f"{base} *{{}}"
    spaces = {"__local": Kind.LOCAL, "__constant": Kind.CONSTANT}
    kind = next((spaces[word] for word in qualifiers if word in spaces), Kind.POINTER)
    is_written = kind is Kind.POINTER and "const" not in qualifiers
    return Parameter(name, kind, element, is_written, declarator=declarator)
