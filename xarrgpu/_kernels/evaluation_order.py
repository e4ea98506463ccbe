"""Orders a long program's nodes so that few values are alive at once, which spares registers.

Compilers hardly move work across the branches of a division or of a library's function.
"""

from __future__ import annotations

from collections.abc import Sequence

from xarrgpu._kernels.program import LEAVES, Program

# No order of fewer nodes runs short of registers.
_LONG_PROGRAM = 64

_Operands = Sequence[Sequence[int]]


def evaluation_order(program: Program) -> Sequence[int]:
    """Return the numbers of all its nodes, each after its operands."""
    nodes = program.nodes
    written = range(len(nodes))
    # The first of the users' functions to fail must stay the first.
    if len(nodes) < _LONG_PROGRAM or program.has_calls:
        return written
    leaves = [n for n in written if nodes[n].operation in LEAVES]
    is_leaf = {*leaves}
    # A leaf takes a register throughout, or none.
    operands = [
        [] if n in is_leaf else [a for a in dict.fromkeys(nodes[n].args) if a not in is_leaf]
        for n in written
    ]
    computed = [n for n in written if n not in is_leaf]
    orders = computed, _on_demand(computed, operands)
    return [*leaves, *min(orders, key=lambda order: most_alive(order, operands))]


def most_alive(order: Sequence[int], operands: _Operands) -> int:
    alive, most = set[int](), 0
    for number in reversed(order):
        alive.discard(number)
        alive.update(operands[number])
        most = max(most, len(alive))
    return most


def _on_demand(numbers: Sequence[int], operands: _Operands) -> list[int]:
    """Compute each value when it is needed, the most demanding operand first (Sethi and Ullman)."""
    needs = [0] * len(operands)
    for number in numbers:
        own = sorted([needs[each] for each in operands[number]], reverse=True)
        needs[number] = max([need + held for held, need in enumerate(own)], default=1)
    used = {each for own in operands for each in own}
    ahead, done = [n for n in reversed(numbers) if n not in used], dict[int, None]()
    while ahead:
        if missing := [each for each in operands[ahead[-1]] if each not in done]:
            ahead += sorted(missing, key=needs.__getitem__)
        else:
            done[ahead.pop()] = None
    return [*done]
