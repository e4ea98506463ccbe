"""Expands C's macros."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from xarrgpu._modules.reading.tokens import UnreadableError, tokens_of

_DEFINITION = re.compile(r"(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)

# A token, with the macros that made it. Those are not expanded in it again.
_Traced: TypeAlias = tuple[str, frozenset[str]]
_FRESH: frozenset[str] = frozenset()
# A few macros that each repeat the one before would otherwise never finish.
_MOST_STEPS = 2_000_000


class Macro(NamedTuple):
    parameters: list[str] | None
    is_variadic: bool
    body: list[str]


def definition(text: str) -> tuple[str, Macro]:
    """Read what follows `#define`."""
    match = _DEFINITION.fullmatch(text)
    if match is None:
        raise UnreadableError(f"`#define {text}` names no macro")
    name, listed, body = match.groups()
    if listed is None:
        return name, Macro(None, False, tokens_of(body))
    names = [each.strip(" .") or "__VA_ARGS__" for each in listed.split(",") if each.strip()]
    return name, Macro(names, "..." in listed, tokens_of(body))


def expand(tokens: Sequence[str], macros: Mapping[str, Macro]) -> list[str]:
    steps = iter(range(len(tokens) + _MOST_STEPS))
    return [token for token, _ in _expanded([(token, _FRESH) for token in tokens], macros, steps)]


def _expanded(
    tokens: Sequence[_Traced], macros: Mapping[str, Macro], steps: Iterator[int]
) -> list[_Traced]:
    done: list[_Traced] = []
    stack = list(reversed(tokens))
    while stack:
        if next(steps, None) is None:
            raise UnreadableError("its macros expand to too much text")
        name, makers = stack.pop()
        macro = None if name in makers else macros.get(name)
        if macro is None or (macro.parameters is not None and (not stack or stack[-1][0] != "(")):
            done.append((name, makers))
            continue
        arguments: dict[str, list[_Traced]] = {}
        if macro.parameters is not None:
            arguments, closer = _take_arguments(name, macro, stack)
            makers &= closer[1]
        body = _substituted(macro, arguments, macros, steps)
        stack += [(token, own | makers | {name}) for token, own in reversed(body) if token]
    return done


def _take_arguments(
    name: str, macro: Macro, stack: list[_Traced]
) -> tuple[dict[str, list[_Traced]], _Traced]:
    parameters = macro.parameters or []
    arguments: list[list[_Traced]] = [[]]
    depth = 0
    stack.pop()
    while stack:
        traced = stack.pop()
        depth += (traced[0] == "(") - (traced[0] == ")")
        if depth < 0:
            if macro.is_variadic and len(arguments) < len(parameters):
                arguments.append([])
            if len(arguments) != max(len(parameters), 1):
                break
            return dict(zip(parameters, arguments, strict=False)), traced
        is_rest = macro.is_variadic and len(arguments) == len(parameters)
        if traced[0] == "," and depth == 0 and not is_rest:
            arguments.append([])
        else:
            arguments[-1].append(traced)
    raise UnreadableError(f"the macro {name} is not given its {len(parameters)} arguments")


def _substituted(
    macro: Macro,
    arguments: Mapping[str, list[_Traced]],
    macros: Mapping[str, Macro],
    steps: Iterator[int],
) -> list[_Traced]:
    """Return the body, with an empty token where an empty argument is pasted."""
    result: list[_Traced] = []
    padded = ["", *macro.body, ""]
    for before, token, after in zip(padded, macro.body, padded[2:], strict=False):
        if token == "##" or (token == "#" and after in arguments):
            continue
        if token not in arguments:
            part = [(token, _FRESH)]
        elif before == "#":
            part = [('"' + "".join(each for each, _ in arguments[token]) + '"', _FRESH)]
        elif "##" in (before, after):
            part = arguments[token] or [("", _FRESH)]
        else:
            part = _expanded(arguments[token], macros, steps)
        if before != "##" or not result:
            result += part
        elif result[-1][0] == ",":
            # `, ## __VA_ARGS__` drops the comma if nothing follows it.
            result = result + part if part[0][0] else result[:-1]
        else:
            result[-1:] = [(result[-1][0] + part[0][0], _FRESH), *part[1:]]
    return result
