"""Finds the gathers that are loads within a window: `table[where(flag, offset + shift, 0)]`.

The scheduler writes these for a part of an array. Along a row, their elements are adjacent.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import LEAVES, Node, Program


class Window(NamedTuple):
    # The nodes of the flag and of the offsets where it is true, and the input that those follow.
    flag: int
    offsets: int
    operand: int


@lru_cache(4096)
def windows_of(program: Program) -> dict[int, Window]:
    """Return them by their nodes."""
    nodes, found = program.nodes, {}
    for number, (operation, _, args) in enumerate(nodes):
        if operation is ops.GATHER and (choice := nodes[args[1]]).operation is ops.WHERE:
            flag, offsets, other = choice.args
            first = offsets
            while nodes[first].operation is ops.ADD and _is_scalar(nodes[nodes[first].args[1]]):
                first = nodes[first].args[0]
            is_zero = nodes[other] == Node(ops.CONSTANT, choice.dtype, (0,))
            if is_zero and nodes[first].operation is ops.OFFSET:
                found[number] = Window(flag, offsets, nodes[first].args[0])
    return found


@lru_cache(4096)
def gathers_rows(program: Program) -> bool:
    """Tell whether some gather's offsets come both from loaded indices and from the position."""
    sources: list[set[ops.Operation]] = []
    for operation, _, args in program.nodes:
        if operation is ops.GATHER and sources[args[1]] >= {ops.LOAD, ops.OFFSET}:
            return True
        own = [{operation}] if operation in LEAVES else [sources[arg] for arg in args]
        sources.append(set().union(*own))
    return False


def _is_scalar(node: Node) -> bool:
    return node.operation is ops.SCALAR
