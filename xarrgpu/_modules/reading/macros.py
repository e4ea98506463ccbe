"""Defines and expands C's macros."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from xarrgpu._modules.reading.tokens import UnreadableError, quoted, tokens_of

_DEFINITION = re.compile(r"([\w$]+)(?:\(([^)]*)\))?(.*)", re.DOTALL)

_Arguments: TypeAlias = Mapping[str, list[str]]


class _Spent(str):
    """A macro's name that was met inside its own expansion, and so is never expanded."""


class _End(str):
    """Follows the expansion of the macro with this name."""


class _Macro(NamedTuple):
    parameters: list[str] | None
    is_variadic: bool
    body: list[str]


class Budget:
    """A few macros or files that each repeat the one before would otherwise never finish."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise UnreadableError("its macros and includes expand to too much text")


class Macros:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._defined: dict[str, _Macro] = {}
        self._expanding: set[str] = set()
        self._pushed: dict[str, list[_Macro | None]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._defined

    def define(self, text: str) -> None:
        """Take what follows `#define`."""
        match = _DEFINITION.fullmatch(text)
        if match is None:
            raise UnreadableError(f"{quoted(['#define', text])} names no macro")
        name, listed, body = match.groups()
        names = None
        if listed is not None:
            names = [
                each.strip(". \t") or "__VA_ARGS__" for each in listed.split(",") if each.strip()
            ]
        self._defined[name] = _Macro(names, "..." in (listed or ""), tokens_of(body))

    def undefine(self, name: str) -> None:
        self._defined.pop(name, None)

    def push(self, name: str) -> None:
        self._pushed.setdefault(name, []).append(self._defined.get(name))

    def pop(self, name: str) -> None:
        if self._pushed.get(name):
            self.undefine(name)
            if macro := self._pushed[name].pop():
                self._defined[name] = macro

    def expand(self, tokens: Sequence[str]) -> list[str]:
        done: list[str] = []
        stack = list(reversed(tokens))
        while self._has_more(stack):
            name = self._next(stack)
            macro = None if isinstance(name, _Spent) else self._defined.get(name)
            if macro is None:
                done.append(name)
                continue
            arguments: _Arguments = {}
            if macro.parameters is not None:
                if not self._has_more(stack) or stack[-1] != "(":
                    done.append(name)
                    continue
                arguments = self._take_arguments(name, macro, stack)
            stack += [_End(name), *filter(None, reversed(self._substituted(macro, arguments)))]
            self._expanding.add(name)
        return done

    def _has_more(self, stack: list[str]) -> bool:
        while stack and isinstance(stack[-1], _End):
            self._expanding.discard(stack.pop())
        return bool(stack)

    def _next(self, stack: list[str]) -> str:
        token = stack.pop()
        self._budget.spend(1 + len(token) // 16)
        return _Spent(token) if token in self._expanding else token

    def _take_arguments(self, name: str, macro: _Macro, stack: list[str]) -> _Arguments:
        parameters = macro.parameters or []
        arguments: list[list[str]] = [[]]
        depth = 0
        stack.pop()
        while self._has_more(stack):
            token = self._next(stack)
            depth += (token == "(") - (token == ")")
            if depth < 0:
                if macro.is_variadic and len(arguments) < len(parameters):
                    arguments.append([])
                if len(arguments) != len(parameters) and (parameters or arguments != [[]]):
                    break
                return dict(zip(parameters, arguments, strict=False))
            is_rest = macro.is_variadic and len(arguments) == len(parameters)
            if token == "," and depth == 0 and not is_rest:
                arguments.append([])
            else:
                arguments[-1].append(token)
        raise UnreadableError(
            f"the macro {quoted([name])} is not given its {len(parameters)} arguments"
        )

    def _substituted(self, macro: _Macro, arguments: _Arguments) -> list[str]:
        """Return the body, with an empty token where an empty argument is pasted."""
        result: list[str] = []
        expanded: dict[str, list[str]] = {}
        rest = (macro.parameters or [])[-1:] * macro.is_variadic
        self._budget.spend(len(macro.body))
        padded = ["", *macro.body, ""]
        for before, token, after in zip(padded, macro.body, padded[2:], strict=False):
            if token == "##" or (token == "#" and after in arguments):
                continue
            if token not in arguments:
                part = [token]
            elif before == "#":
                part = [self._joined('"', *arguments[token], '"')]
            elif "##" in (before, after):
                part = arguments[token] or [""]
            elif token in expanded:
                part = expanded[token]
            else:
                part = expanded[token] = self.expand(arguments[token])
            self._budget.spend(len(part) * (token in arguments))
            if before != "##" or not result:
                result += part
            elif result[-1] == "," and token in rest:
                # `, ## __VA_ARGS__` drops the comma if nothing follows it.
                result[-1:] = [",", *part] if part[0] else []
            elif part[0]:
                result[-1:] = [self._joined(result[-1], part[0]), *part[1:]] if result[-1] else part
        return result

    def _joined(self, *tokens: str) -> str:
        self._budget.spend(sum(map(len, tokens)))
        return "".join(tokens)
