"""Several reductions along the same lines, with the elementwise work between and after them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from xarrgpu._dtypes import DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry, Shape, Strides, dense_strides
from xarrgpu._kernels.program import INPUTS, LEAVES, Node, Program


class Frame(NamedTuple):
    """The positions of a reduction."""

    shape: Shape
    # The axes from outermost to innermost, in which the reduced ones are adjacent.
    order: tuple[int, ...]
    reduced: tuple[int, ...]

    def geometry(self, strides: Sequence[Strides]) -> Geometry:
        return Geometry(self.shape, strides, self.order)

    @property
    def kept_shape(self) -> Shape:
        return tuple([1 if axis in self.reduced else n for axis, n in enumerate(self.shape)])

    @property
    def line_strides(self) -> Strides:
        """Those of a reduction's result, when it is broadcast along the lines."""
        strides = enumerate(dense_strides(self.kept_shape, self.order))
        return tuple([0 if axis in self.reduced else stride for axis, stride in strides])


@dataclass(frozen=True)
class Chain:
    """One program for it all, which takes the folds' *totals* as inputs.

    Its inputs are the operands, and then each fold's kept fields. Its results are what is stored,
    and then what each fold takes, which may depend on the totals of earlier folds.
    """

    program: Program
    folds: tuple[Fold, ...]
    # For each stored result: whether a line has one, which is computed at its first position.
    per_line: tuple[bool, ...]

    @cached_property
    def total_dtypes(self) -> tuple[DType, ...]:
        return tuple([fold.dtypes[k] for fold in self.folds for k in fold.kept])

    @cached_property
    def inputs(self) -> int:
        return len(self.program.input_dtypes) - len(self.total_dtypes)

    @cached_property
    def totals(self) -> list[range]:
        """For each fold, the input slots of its totals."""
        ends = accumulate([len(fold.kept) for fold in self.folds], initial=self.inputs)
        return [range(*pair) for pair in pairwise(ends)]

    @cached_property
    def folded(self) -> list[tuple[int, ...]]:
        """For each fold, the nodes that it takes."""
        counts = [len(fold.lift.input_dtypes) - 1 for fold in self.folds]
        ends = accumulate(counts, initial=len(self.per_line))
        return [self.program.outputs[start:end] for start, end in pairwise(ends)]

    def stored(self, per_line: bool) -> list[int]:
        """Return the numbers of the stored results of one kind."""
        return [k for k, own in enumerate(self.per_line) if own is per_line]

    def is_total(self, node: Node) -> bool:
        return node.operation is ops.LOAD and node.args[0] >= self.inputs

    @cached_property
    def waves(self) -> list[list[int]]:
        """The numbers of the folds, in sets that each need only the totals of earlier sets."""
        waves: list[list[int]] = []
        wave_of: dict[int, int] = {}
        for number, taken in enumerate(self.folded):
            nodes = [self.program.nodes[n] for n in self.needed(taken)]
            wave = max([wave_of[n.args[0]] + 1 for n in nodes if self.is_total(n)], default=0)
            wave_of.update(dict.fromkeys(self.totals[number], wave))
            waves += [[] for _ in range(wave + 1 - len(waves))]
            waves[wave].append(number)
        return waves

    @cached_property
    def is_one_pass(self) -> bool:
        """Whether no position needs a total, so that a line may be folded in parts."""
        stored = self.needed([self.program.outputs[k] for k in self.stored(per_line=False)])
        nodes = [self.program.nodes[n] for n in stored]
        return len(self.waves) == 1 and not any(map(self.is_total, nodes))

    def needed(self, results: Iterable[int]) -> list[int]:
        """Return the nodes that compute these, in order."""
        found, nodes = set(results), self.program.nodes
        for number in range(max(found, default=-1), -1, -1):
            if number in found and nodes[number].operation not in LEAVES:
                found.update(nodes[number].args)
        return sorted(found)

    def pruned(self, results: Sequence[int], computed: Collection[int], inputs: int) -> Program:
        """Return a program with the same scalars and the first `inputs`, for other `results`.

        The nodes that `computed` does not need become zeros.
        """
        needed = set(self.needed(computed))

        def is_kept(number: int, node: Node) -> bool:
            if node.operation in INPUTS:
                return node.args[0] < inputs
            return number in needed or node.operation is ops.SCALAR

        nodes = [
            node if is_kept(number, node) else Node(ops.CONSTANT, node.dtype, (0.0,))  # type: ignore[arg-type]
            for number, node in enumerate(self.program.nodes)
        ]
        return Program(nodes, results)

    def canonical(self) -> tuple[Chain, list[int], list[int]]:
        """Return it with its nodes, inputs and scalars in the order of their first use, and which
        of the latter those are. So like work has one kernel, in whatever order it was recorded.
        """
        nodes, order = self.program.nodes, dict[int, None]()
        ahead = [n for n, node in enumerate(nodes) if self.is_total(node)]
        ahead += reversed([*self.program.outputs[len(self.per_line) :], *self.program.outputs])
        while ahead:
            operation, _, args = nodes[ahead[-1]]
            if missing := [] if operation in LEAVES else [n for n in args if n not in order]:
                ahead += reversed(missing)
            else:
                order[ahead.pop()] = None
        used = [nodes[n] for n in order if not self.is_total(nodes[n])]
        inputs = [node.args[0] for node in used if node.operation in INPUTS]
        scalars = [node.args[0] for node in used if node.operation is ops.SCALAR]
        slots = [*inputs, *range(self.inputs, len(self.program.input_dtypes))]
        numbers = {old: new for new, old in enumerate(order)}

        def renumbered(node: Node) -> Node:
            if node.operation not in LEAVES:
                return node._replace(args=tuple([numbers[arg] for arg in node.args]))
            if node.operation in INPUTS or node.operation is ops.SCALAR:
                own = scalars if node.operation is ops.SCALAR else slots
                return node._replace(args=(own.index(node.args[0]),))
            return node

        results = [numbers[n] for n in self.program.outputs]
        program = Program([renumbered(nodes[n]) for n in order], results)
        return Chain(program, self.folds, self.per_line), inputs, scalars
