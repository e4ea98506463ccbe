"""Reads einsum's subscripts."""

from __future__ import annotations

import operator
import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from xarrgpu._kernels.geometry import Shape

# In the order of the integers that stand for them, which is also that of implicit output.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# The axes under an ellipsis get labels from here on, counted from its last axis.
_FIRST_UNNAMED = 0x100


class Subscripts(NamedTuple):
    """One character for each axis, with every ellipsis spelled out."""

    operands: tuple[str, ...]
    output: str
    extents: dict[str, int]


def split_arguments(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Return the subscripts as text, and the operands, from either form of the call."""
    if len(arguments) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    text = ",".join(map(_spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{text}->{_spelled(arguments[-1])}", arguments[:-1:2]
    return text, arguments[::2]


def _spelled(labels: Sequence[Any]) -> str:
    numbers = [None if label is Ellipsis else operator.index(label) for label in labels]
    if any(number is not None and not 0 <= number < len(_LETTERS) for number in numbers):
        raise ValueError(f"einsum: each subscript must be in [0, {len(_LETTERS)}), unlike {labels}")
    return "".join("..." if number is None else _LETTERS[number] for number in numbers)


@lru_cache(1024)
def parse(text: str, shapes: tuple[Shape, ...]) -> Subscripts:
    inputs, arrow, wanted = text.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(shapes):
        raise ValueError(f"einsum: {text!r} names {len(terms)} operands, not {len(shapes)}")
    counts = [len(shape) - len(_named(term)) for term, shape in zip(terms, shapes, strict=True)]
    for term, shape, count in zip(terms, shapes, counts, strict=True):
        if count < 0 or (count and "..." not in term):
            raise ValueError(f"einsum: the subscripts {term!r} do not fit the shape {shape}")
    operands = tuple(map(_expanded, terms, counts))
    uses = Counter("".join(map(_named, terms)))
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in uses if uses[label] == 1))
    named = _named(wanted)
    if len(set(named)) != len(named) or not set(named) <= set(uses):
        raise ValueError(
            f"einsum: each output subscript in {text!r} must be an input's, and unique"
        )
    if max(counts) and "..." not in wanted:
        raise ValueError(f"einsum: the output in {text!r} needs '...' for the broadcast axes")
    return Subscripts(operands, _expanded(wanted, max(counts)), _extents(operands, shapes))


def _named(term: str) -> str:
    letters = term.replace("...", "", 1)
    if not set(letters) <= set(_LETTERS):
        raise ValueError(f"einsum: subscripts are letters and at most one '...', unlike {term!r}")
    return letters


def _expanded(term: str, count: int) -> str:
    return term.replace("...", "".join(chr(_FIRST_UNNAMED + k) for k in reversed(range(count))))


def _extents(operands: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for labels, shape in zip(operands, shapes, strict=True):
        for label, extent in zip(labels, shape, strict=True):
            if extent != shape[labels.index(label)]:
                raise ValueError(f"einsum: the axes {label!r} of shape {shape} differ in length")
            if extents.get(label, 1) == 1:
                extents[label] = extent
            elif extent not in (1, extents[label]):
                listed = " ".join(map(str, shapes))
                raise ValueError(f"einsum: operands could not be broadcast with shapes {listed}")
    return extents
