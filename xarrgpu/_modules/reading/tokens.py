"""Splits C into lines of tokens, and nests them by their brackets."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

_TOKEN = re.compile(
    r"""
      (?P<blank> [^\S\n]+ | //[^\n]* | /\*.*?(?:\*/|\Z) )
    | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\(.*?\)(?P=fence)"
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | \.?\d(?:[eEpP][+-]|'\w|[\w.])*
    | \w+ | \#\# | :: | \.\.\. | && | \|\| | << | >> | [<>=!]= | .
    """,
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class UnreadableError(Exception):
    """The text is wrong, or only a compiler can tell what it means."""


@contextlib.contextmanager
def refusing_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnreadableError("it is nested too deeply") from None


class Line(NamedTuple):
    tokens: list[str]
    # With a space for each comment. In a directive, it matters where the spaces are.
    text: str


class Group(NamedTuple):
    bracket: str
    items: list[Item]


Item: TypeAlias = str | Group


def lines_of(source: str) -> Iterator[Line]:
    tokens: list[str] = []
    text: list[str] = []
    for match in _TOKEN.finditer(re.sub(r"\\[ \t]*\r?\n", "", source) + "\n"):
        if match["blank"]:
            if match[0].startswith("/*") and not match[0].endswith("*/"):
                raise UnreadableError("a comment is never closed")
            text.append(" ")
        elif match[0] != "\n":
            tokens.append(match[0])
            text.append(match[0])
        elif tokens:
            yield Line(tokens, "".join(text).strip())
            tokens, text = [], []


def tokens_of(source: str) -> list[str]:
    return [token for line in lines_of(source) for token in line.tokens]


def nested(tokens: Iterable[str]) -> list[Item]:
    opened = [Group("", [])]
    for token in tokens:
        if token in _CLOSERS:
            group = Group(token, [])
            opened[-1].items.append(group)
            opened.append(group)
        elif token not in _CLOSERS.values():
            opened[-1].items.append(token)
        elif _CLOSERS.get(opened.pop().bracket) != token:
            raise UnreadableError(f"a {token!r} closes nothing")
    if len(opened) > 1:
        raise UnreadableError(f"a {opened[-1].bracket!r} is never closed")
    return opened[0].items


def is_group(item: Item, bracket: str) -> bool:
    return isinstance(item, Group) and item.bracket == bracket


def is_name(item: Item) -> bool:
    return isinstance(item, str) and item.isidentifier()


def names_in(item: Item) -> Iterator[str]:
    waiting = [item]
    while waiting:
        if isinstance(item := waiting.pop(), Group):
            waiting += item.items
        elif is_name(item):
            yield item


def angle_step(item: Item) -> int:
    """Return by how much `item` changes the depth in a template's brackets."""
    return {"<": 1, ">": -1, ">>": -2}.get(item, 0) if isinstance(item, str) else 0


def split(items: Sequence[Item], separator: str) -> list[list[Item]]:
    """Split a list of declarations, leaving templates' arguments together."""
    parts: list[list[Item]] = [[]]
    depth = 0
    for item in items:
        if "=" not in parts[-1] or depth:
            depth += angle_step(item)
        if item == separator and depth <= 0:
            parts.append([])
        else:
            parts[-1].append(item)
    return [part for part in parts if part]


def spelled(items: Sequence[Item]) -> str:
    text = " ".join(
        item if isinstance(item, str) else item[0] + spelled(item.items) + _CLOSERS[item.bracket]
        for item in items
    )
    return re.sub(r" (?=[,>\[(*<]|::)|(?<=[<:]) ", "", text)
