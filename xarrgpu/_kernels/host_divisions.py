"""Rewrites remainders by one integer as quotients, for which NumPy has a loop without divisions."""

from __future__ import annotations

from functools import lru_cache

from xarrgpu._dtypes import BOOL
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import LEAVES, Builder, Program


@lru_cache(1024)
def without_remainders(program: Program) -> Program:
    builder, numbers = Builder(), list[int]()
    if all(node.operation is not ops.REMAINDER for node in program.nodes):
        return program
    for operation, dtype, given in program.nodes:
        args = given if operation in LEAVES else [numbers[arg] for arg in given]
        is_of_integers = operation is ops.REMAINDER and dtype.kind in "iu"
        if is_of_integers and builder.nodes[args[1]].operation is ops.SCALAR:
            value, divisor = args
            whole = builder.add(
                ops.MULTIPLY, dtype, builder.add(ops.FLOOR_DIVIDE, dtype, *args), divisor
            )
            rest = builder.add(ops.SUBTRACT, dtype, value, whole)
            # A divisor of zero leaves zero.
            numbers.append(
                builder.add(ops.WHERE, dtype, builder.cast(divisor, BOOL), rest, divisor)
            )
        else:
            numbers.append(builder.add(operation, dtype, *args))
    return builder.finish(*[numbers[output] for output in program.outputs])
