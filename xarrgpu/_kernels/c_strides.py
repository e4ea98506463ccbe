"""How a C kernel finds a position in its strided operands, without dividing."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from itertools import chain

from xarrgpu._kernels.c_text import function, record
from xarrgpu._kernels.geometry import Geometry, Strides


def inner_steps(geometry: Geometry) -> tuple[int | None, ...]:
    """Return each strided operand's innermost stride where it is 0 or 1, and else None."""
    steps = [geometry.strides[k][-1] for k in geometry.strided]
    return tuple([step if step in (0, 1) else None for step in steps])


def leaders_of(geometry: Geometry) -> tuple[int, ...]:
    """Return for each strided operand the first with its strides, whose offsets then serve it."""
    firsts: dict[Strides, int] = {}
    return tuple([firsts.setdefault(geometry.strides[k], k) for k in geometry.strided])


def stride_fields(leaders: Sequence[int], rank: int) -> list[str]:
    if not leaders:
        return []
    names = ["extent", "multiplier", "shift", *(f"stride{k}" for k in dict.fromkeys(leaders))]
    padding = ["index_t spare;"] * (len(names) * rank % 2)
    return [*(f"index_t {name}[{rank}];" for name in names), *padding]


def packed_strides(geometry: Geometry, wide_index: bool) -> bytes:
    """Return the values of those fields. A quotient is a product and a shift, by the method of
    Granlund and Montgomery.
    """
    if not geometry.strided:
        return b""
    bits, code = (64, "Q") if wide_index else (32, "I")
    shifts = [(extent - 1).bit_length() for extent in geometry.shape]
    multipliers = [
        ((1 << shift) - extent << bits) // extent + 1
        for extent, shift in zip(geometry.shape, shifts, strict=True)
    ]
    distinct = dict.fromkeys([geometry.strides[k] for k in geometry.strided])
    numbers = [*geometry.shape, *multipliers, *shifts, *chain.from_iterable(distinct)]
    numbers += [0] * (len(numbers) % 2)
    return struct.pack(f"{len(numbers)}{code}", *[number % (1 << bits) for number in numbers])


def render_cursor(leaders: Mapping[int, int], rank: int, wide_index: bool) -> str:
    """Render `locate`, which gives a position's column and its offset in each strided operand."""
    if not leaders:
        return ""
    word, high = ("u64", "HIGH_PRODUCT_64") if wide_index else ("u32", "HIGH_PRODUCT_32")
    body = ["Cursor at;", f"{word} rest = position;"]
    for axis in range(rank - 1, 0, -1):
        quotient = f"({high}(rest, ({word})c->arguments.multiplier[{axis}]) + rest)"
        body += [
            f"const {word} outer{axis} = {quotient} >> (int)c->arguments.shift[{axis}];",
            f"const index_t index{axis} = rest - outer{axis} * c->arguments.extent[{axis}];",
            f"rest = outer{axis};",
        ]
    body.append("const index_t index0 = rest;")
    for k, leader in leaders.items():
        terms = [f"index{axis} * c->arguments.stride{k}[{axis}]" for axis in range(rank)]
        body.append(f"at.offset{k} = {' + '.join(terms) if k == leader else f'at.offset{leader}'};")
    body += [f"at.column = index{rank - 1};", "return at;"]
    return "\n".join(
        [
            record("Cursor", ["index_t column;", *(f"index_t offset{k};" for k in leaders)]),
            function("Cursor locate(const Context *c, index_t position)", body),
        ]
    )
