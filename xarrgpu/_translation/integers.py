"""Arithmetic on Python's integers. Their bounds are followed, so most take only 32 bits."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from xarrgpu._dtypes import INT64
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._translation.kinds import PYTHON_INT, Kind, holding, python_int
from xarrgpu._translation.values import Number, Scalar
from xarrgpu._translation.writer import Writer


def apply(writer: Writer, operation: Operation, operands: Sequence[Scalar]) -> Number:
    kinds = [operand.kind for operand in operands]
    low, high = _bounds(operation, *kinds)
    # A counter that passes int64 wraps, and does not turn unsigned.
    is_signed = all(each.high < 2**63 for each in kinds)
    kind = PYTHON_INT if is_signed and high >= 2**63 else python_int(low, high)
    every = [kind, *kinds]
    dtype = holding(min(each.low for each in every), max(each.high for each in every))
    if dtype is None and operation in (ops.FLOOR_DIVIDE, ops.REMAINDER, ops.RIGHT_SHIFT):
        writer.refuse(f"no 64-bit type holds both Python integers of this {operation.name}")
    atoms = [writer.atom(operand, dtype or INT64, wraps=True) for operand in operands]
    result = Number(writer.let(operation, dtype or INT64, *atoms), kind)
    return writer.convert(result, kind)


def _bounds(operation: Operation, a: Kind, b: Kind = PYTHON_INT) -> tuple[int, int]:
    corners = list(product((a.low, a.high), (b.low, b.high)))
    reach = max(-a.low, a.high)
    if operation is ops.ADD:
        ends = [x + y for x, y in corners]
    elif operation is ops.SUBTRACT:
        ends = [x - y for x, y in corners]
    elif operation is ops.MULTIPLY:
        ends = [x * y for x, y in corners]
    elif operation is ops.FLOOR_DIVIDE:
        ends = [0, a.high] if a.low >= 0 and b.low >= 0 else [-reach, reach]
    elif operation is ops.REMAINDER:
        ends = [min(b.low + 1, 0), max(b.high - 1, 0)]
    elif operation is ops.LEFT_SHIFT and 0 <= b.low <= b.high < 64:
        ends = [x << y for x, y in corners]
    elif operation is ops.RIGHT_SHIFT:
        ends = [0, -(a.low < 0), *(x >> max(b.low, 0) for x in (a.low, a.high))]
    elif operation is ops.BITWISE_AND and max(a.low, b.low) >= 0:
        ends = [0, min(each.high for each in (a, b) if each.low >= 0)]
    elif operation in (ops.BITWISE_AND, ops.BITWISE_OR, ops.BITWISE_XOR):
        above = 1 << max(a.high, b.high, ~a.low, ~b.low).bit_length()
        ends = [-above if min(a.low, b.low) < 0 else 0, above - 1]
    elif operation is ops.POSITIVE:
        ends = [a.low, a.high]
    elif operation is ops.NEGATIVE:
        ends = [-a.low, -a.high]
    elif operation is ops.INVERT:
        ends = [~a.low, ~a.high]
    elif operation is ops.ABSOLUTE:
        ends = [0, reach]
    else:
        ends = [PYTHON_INT.low, PYTHON_INT.high]
    return min(ends), max(ends)
