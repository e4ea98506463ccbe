"""Splits C into lines of tokens, and nests them by their brackets."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

# What is never closed takes the rest of its line or text, or each later quote would scan that.
_TOKEN = re.compile(
    r"""
      (?P<blank> [^\S\n]+ | \0 | //[^\n]* | /\*.*?(?:\*/|\Z) )
    | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
    | "(?:\\.|[^"\\\n])*+"? | '(?:\\.|[^'\\\n])*+'?
    | \.?\d(?:[eEpP][+-]|'\w|[\w.])*+
    | [\w$]+ | \#\# | :: | \.\.\. | && | \|\| | << | >> | [<>=!]= | .
    """,
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_LONGEST_QUOTATION = 200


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
    joined = re.sub(r"\\[ \t]*\n", "", re.sub(r"\r\n?", "\n", source))
    for match in _TOKEN.finditer(joined + "\n"):
        if len(match[0]) > 1 and match[0].endswith("\n") and match[0][0] not in "\"'":
            raise UnreadableError(f"a {'comment' if match['blank'] else 'string'} is never closed")
        if match["blank"]:
            text.append(" ")
        elif match[0] != "\n":
            tokens.append(match[0])
            text.append(match[0])
        elif tokens:
            yield Line(tokens, "".join(text).strip())
            tokens, text = [], []
    if tokens:
        yield Line(tokens, "".join(text).strip())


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
    return isinstance(item, str) and item.replace("$", "_").isidentifier()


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
    depth, is_value = 0, False
    for item in items:
        if depth or not is_value:
            depth += angle_step(item)
        if item == separator and depth <= 0:
            parts.append([])
            is_value = False
        else:
            parts[-1].append(item)
            is_value |= item == "="
    return [part for part in parts if part]


def spelled(items: Sequence[Item]) -> str:
    text = " ".join(
        item if isinstance(item, str) else item[0] + spelled(item.items) + _CLOSERS[item.bracket]
        for item in items
    )
    return re.sub(r" (?=[,>\[(*<]|::)|(?<=[<:]) ", "", text)


def quoted(items: Sequence[Item]) -> str:
    """Spell them for a message."""
    text = spelled(items)
    return f"`{text[:_LONGEST_QUOTATION]}{'...' * (len(text) > _LONGEST_QUOTATION)}`"
