"""Expressions as graphs of typed operations, with no sizes, strides or scalar values in them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xarrgpu._dtypes import DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation

LEAVES = (ops.LOAD, ops.SCALAR, ops.CONSTANT, ops.INDEX)


class Node(NamedTuple):
    operation: Operation
    dtype: DType
    args: tuple[int, ...]


class Program:
    """Nodes in an order that computes them, and which of them are the results."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[int]) -> None:
        self.nodes = tuple(nodes)
        self.outputs = tuple(outputs)
        self.output_dtypes = tuple(self.nodes[output].dtype for output in outputs)
        self.input_dtypes = self._slot_dtypes(ops.LOAD)
        self.scalar_dtypes = self._slot_dtypes(ops.SCALAR)
        self.input_bytes = sum(dtype.itemsize for dtype in self.input_dtypes)
        self.scalar_bytes = sum(map(slot_bytes, self.scalar_dtypes))
        self.cost = sum(node.operation.cost for node in self.nodes)
        self._hash = hash((self.nodes, self.outputs))

    def _slot_dtypes(self, operation: Operation) -> tuple[DType, ...]:
        slots = {node.args[0]: node.dtype for node in self.nodes if node.operation is operation}
        return tuple(slots[slot] for slot in range(len(slots)))

    def scalar_offset(self, slot: int) -> int:
        return sum(map(slot_bytes, self.scalar_dtypes[:slot]))

    def describe(self) -> str:
        names = [node.operation.name for node in self.nodes if node.operation not in LEAVES]
        return ", ".join(dict.fromkeys(names)) or "copy"

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Program)
            and self.nodes == other.nodes
            and self.outputs == other.outputs
        )


def slot_bytes(dtype: DType) -> int:
    """Return the room that a scalar argument takes."""
    return max(dtype.itemsize, 8)


class Builder:
    """Makes a program in which each distinct computation appears once."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}

    def add(self, operation: Operation, dtype: DType, *args: int) -> int:
        node = Node(operation, dtype, args)
        if node not in self._numbers:
            self._numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return self._numbers[node]

    def cast(self, value: int, dtype: DType) -> int:
        return value if self.nodes[value].dtype == dtype else self.add(ops.CAST, dtype, value)

    def include(self, program: Program, inputs: Sequence[int], scalars: Sequence[int]) -> int:
        """Add a program with one result, its input and scalar slots renumbered as given."""
        numbers: list[int] = []
        for operation, dtype, args in program.nodes:
            if operation is ops.LOAD:
                args = (inputs[args[0]],)
            elif operation is ops.SCALAR:
                args = (scalars[args[0]],)
            elif operation not in LEAVES:
                args = tuple(numbers[arg] for arg in args)
            numbers.append(self.add(operation, dtype, *args))
        return numbers[program.outputs[0]]

    def finish(self, *outputs: int) -> Program:
        return Program(self.nodes, outputs)


def identity(*dtypes: DType) -> Program:
    """Return the program whose results are its inputs."""
    nodes = [Node(ops.LOAD, dtype, (slot,)) for slot, dtype in enumerate(dtypes)]
    return Program(nodes, range(len(dtypes)))
