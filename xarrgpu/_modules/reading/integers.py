"""Evaluates C's integer expressions, as in `#if` and in an array's extent."""

from __future__ import annotations

import operator
import re
from collections import deque
from collections.abc import Callable, Sequence

from xarrgpu._modules.reading.tokens import Group, Item, UnreadableError, spelled


def _quotient(a: int, b: int) -> int:
    # A zero divisor is an error only in a branch that counts, and the compiler reports that.
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# From the loosest to the tightest.
_BINARY: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": lambda a, b: a - b * _quotient(a, b)},
)
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "~": operator.invert,
    "-": operator.neg,
    "+": operator.pos,
}
_LITERAL = re.compile(r"(?:(0[0-7]+)|(0x[\da-f]+|0b[01]+|[1-9]\d*|0))[ul]*", re.IGNORECASE)


def evaluate(items: Sequence[Item]) -> int:
    rest = deque(items)
    try:
        value = _choice(rest)
        if not rest:
            return int(value)
    except (IndexError, ValueError):
        pass
    raise UnreadableError(f"`{spelled(items)}` cannot be evaluated")


def _choice(rest: deque[Item]) -> int:
    condition = _binary(rest, 0)
    if not rest or rest[0] != "?":
        return condition
    rest.popleft()
    first, colon, second = _choice(rest), rest.popleft(), _choice(rest)
    if colon != ":":
        raise ValueError(colon)
    return first if condition else second


def _binary(rest: deque[Item], level: int) -> int:
    if level == len(_BINARY):
        return _operand(rest)
    value = _binary(rest, level + 1)
    while rest and isinstance(sign := rest[0], str) and sign in _BINARY[level]:
        rest.popleft()
        value = int(_BINARY[level][sign](value, _binary(rest, level + 1)))
    return value


def _operand(rest: deque[Item]) -> int:
    item = rest.popleft()
    if isinstance(item, Group):
        return evaluate(item.items)
    if item in _UNARY:
        return int(_UNARY[item](_operand(rest)))
    if len(item) == 3 and item[0] == "'":
        return ord(item[1])
    literal = _LITERAL.fullmatch(item.replace("'", ""))
    if literal is None:
        raise ValueError(item)
    return int(literal[1], 8) if literal[1] else int(literal[2], 0)
