"""Spares a map the cost of keeping a float16 NaN's bits, where they cannot show or need no care."""

from __future__ import annotations

from xarrgpu._dtypes import FLOAT16, UINT16
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.procedure import Call
from xarrgpu._kernels.program import LEAVES, Builder, Node, Program

_WIDEN = Operation("", c={"u": "widen_half({0})"}, cost=0, keeps_bits=True)
_WIDEN_EXACTLY = Operation("", c={"u": "half_to_float({0})"}, cost=0, keeps_bits=True)
_NARROW = Operation("", c={"f": "narrow_to_half({0})"}, cost=0)
_NARROW_EXACTLY = Operation("", c={"f": "float_to_half({0})"}, cost=0)


def with_halves_as_bits(program: Program) -> Program:
    """Return the same map, with each float16 loaded and stored as a uint16."""
    if FLOAT16 not in program.input_dtypes + program.output_dtypes:
        return program
    builder, numbers = Builder(), list[int]()

    def operand(number: int, user: Operation) -> int:
        if not _is_loaded_half(program.nodes[number]):
            return numbers[number]
        return builder.add(
            _WIDEN_EXACTLY if _may_pass_on(user) else _WIDEN, FLOAT16, numbers[number]
        )

    def result(number: int) -> int:
        node = program.nodes[number]
        if node.dtype != FLOAT16 or _is_loaded_half(node):
            return numbers[number]
        narrow = _NARROW_EXACTLY if _may_pass_on(node.operation) else _NARROW
        return builder.add(narrow, UINT16, numbers[number])

    for node in program.nodes:
        operation, dtype, args = node
        if operation not in LEAVES:
            args = tuple(operand(arg, operation) for arg in args)
        numbers.append(builder.add(operation, UINT16 if _is_loaded_half(node) else dtype, *args))
    return builder.finish(*map(result, program.outputs))


def _is_loaded_half(node: Node) -> bool:
    return node.operation is ops.LOAD and node.dtype == FLOAT16


def _may_pass_on(operation: Operation) -> bool:
    return operation.keeps_bits or isinstance(operation, Call)
