"""Expressions as graphs of typed operations, with no sizes, strides or scalar values in them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from xarrgpu._dtypes import DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.procedure import Call

INPUTS = (ops.LOAD, ops.TABLE, ops.OFFSET)
LEAVES = (*INPUTS, ops.SCALAR, ops.CONSTANT, ops.INDEX)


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
        inputs = self._slots(INPUTS)
        self.input_dtypes = tuple(node.dtype for node in inputs)
        # Which of `INPUTS` takes each input.
        self.input_uses = tuple(node.operation for node in inputs)
        self.scalar_dtypes = tuple(node.dtype for node in self._slots((ops.SCALAR,)))
        self.input_bytes = sum(dtype.itemsize for dtype in self.input_dtypes)
        self.scalar_bytes = sum(map(slot_bytes, self.scalar_dtypes))
        self.cost = sum(node.operation.cost for node in self.nodes)
        self._hash = hash((self.nodes, self.outputs))

    def _slots(self, operations: Sequence[Operation]) -> list[Node]:
        slots = {node.args[0]: node for node in self.nodes if node.operation in operations}
        return [slots[slot] for slot in range(len(slots))]

    def use_of(self, operand: int) -> Operation:
        """Return how a kernel's operand is taken. Outputs, which come last, count as loaded."""
        return self.input_uses[operand] if operand < len(self.input_uses) else ops.LOAD

    def scalar_offset(self, slot: int) -> int:
        return sum(map(slot_bytes, self.scalar_dtypes[:slot]))

    @cached_property
    def has_calls(self) -> bool:
        """Whether it calls a user's procedure, which may check its operands or loop on them."""
        return any(isinstance(node.operation, Call) for node in self.nodes)

    @cached_property
    def counts_positions(self) -> bool:
        return any(node.operation is ops.INDEX for node in self.nodes)

    @cached_property
    def _operation_names(self) -> str:
        names = [node.operation.name for node in self.nodes if node.operation not in LEAVES]
        return ", ".join(dict.fromkeys(filter(None, names)))

    def describe(self, step: str = "map") -> str:
        """Name the operations, and what a generator's `step` does with their results."""
        operations = self._operation_names
        if step == "map":
            return operations or ("copy" if self.input_dtypes else "fill")
        return f"{step} of {operations}" if operations else step

    @cached_property
    def separately(self) -> list[tuple[Program, list[int], list[int]]]:
        """For each result: a program for it alone, and which inputs and scalars that takes."""
        return [self._only(output) for output in self.outputs]

    def _only(self, output: int) -> tuple[Program, list[int], list[int]]:
        needed = {output}
        for number in range(output, -1, -1):
            if number in needed and self.nodes[number].operation not in LEAVES:
                needed.update(self.nodes[number].args)
        builder, numbers = Builder(), dict[int, int]()
        inputs: dict[int, int] = {}
        scalars: dict[int, int] = {}
        for number in sorted(needed):
            operation, dtype, args = self.nodes[number]
            if operation in INPUTS or operation is ops.SCALAR:
                slots = scalars if operation is ops.SCALAR else inputs
                args = (slots.setdefault(args[0], len(slots)),)
            elif operation not in LEAVES:
                args = tuple([numbers[arg] for arg in args])
            numbers[number] = builder.add(operation, dtype, *args)
        return builder.finish(numbers[output]), [*inputs], [*scalars]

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

    def __init__(self, start: Program | None = None) -> None:
        self.nodes: list[Node] = list(start.nodes) if start else []
        self._numbers = {node: number for number, node in enumerate(self.nodes)}

    def add(self, operation: Operation, dtype: DType, *args: int) -> int:
        node = Node(operation, dtype, args)
        if node not in self._numbers:
            self._numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return self._numbers[node]

    def cast(self, value: int, dtype: DType) -> int:
        return value if self.nodes[value].dtype == dtype else self.add(ops.CAST, dtype, value)

    def inline(self, program: Program, inputs: Sequence[int], scalars: Sequence[int]) -> int:
        """Add a program with one result, given the node of each input and each scalar's slot."""
        numbers: list[int] = []
        for operation, dtype, args in program.nodes:
            if operation in INPUTS:
                numbers.append(inputs[args[0]])
                continue
            if operation is ops.SCALAR:
                args = (scalars[args[0]],)
            elif operation not in LEAVES:
                args = tuple([numbers[arg] for arg in args])
            numbers.append(self.add(operation, dtype, *args))
        return numbers[program.outputs[0]]

    def copy(self, program: Program, leaf: Callable[[Node], int | None]) -> list[int]:
        """Add a program, and return its results. `leaf` may give a node in place of each leaf."""
        numbers: list[int] = []
        for node in program.nodes:
            operation, dtype, args = node
            if operation not in LEAVES:
                args = tuple([numbers[arg] for arg in args])
            elif (given := leaf(node)) is not None:
                numbers.append(given)
                continue
            numbers.append(self.add(operation, dtype, *args))
        return [numbers[output] for output in program.outputs]

    def include(self, program: Program, inputs: Sequence[int], scalars: Sequence[int]) -> int:
        """The same, given the slot of each input."""
        kinds = zip(program.input_uses, program.input_dtypes, inputs, strict=True)
        return self.inline(program, [self.add(*kind) for kind in kinds], scalars)

    def finish(self, *outputs: int) -> Program:
        return _interned(tuple(self.nodes), outputs)


# A cache that is keyed by a program would otherwise compare all the nodes of an equal one.
_interned = lru_cache(1024)(Program)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Formula(Operation):
    """Several operations that join an expression in one step, which costs the host less."""

    # Adds them, given a builder and the operands' nodes, and returns the result's.
    write: Callable[..., int]


def formula(write: Callable[..., int]) -> Formula:
    return Formula(write.__name__, write=write)


def identity(*dtypes: DType) -> Program:
    """Return the program whose results are its inputs."""
    nodes = [Node(ops.LOAD, dtype, (slot,)) for slot, dtype in enumerate(dtypes)]
    return Program(nodes, range(len(dtypes)))
