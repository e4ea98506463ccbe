"""Cuts a chain into *stages*, the maps and reductions that the CPU backend has kernels for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from xarrgpu._dtypes import DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.chains import Chain
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.program import INPUTS, LEAVES, Builder, Program

# From this cost, a value is stored and loaded again rather than computed again.
_KEPT_COST = 8


class Stage(NamedTuple):
    program: Program
    # A map has none.
    fold: Fold | None
    # Whether it has a position for each line.
    per_line: bool
    # Its inputs and then its outputs, among the chain's inputs, its outputs, and the spare values.
    operands: tuple[int, ...]


class Spare(NamedTuple):
    """Values that pass from stage to stage."""

    dtype: DType
    per_line: bool


class Stages:
    def __init__(self, chain: Chain, is_level: tuple[bool, ...], stores_folded: bool) -> None:
        """An input `is_level` if it is the same all along each line.

        With `stores_folded`, a reduction's stage computes nothing, and nothing costly is repeated.
        """
        self._nodes, self._first_spare = chain.program.nodes, chain.inputs + len(chain.per_line)
        self.stages: list[Stage] = []
        self.spares = [Spare(dtype, True) for dtype in chain.total_dtypes]
        # The operand that holds each node which is in memory.
        self._held = {
            number: node.args[0] + len(chain.per_line) * chain.is_total(node)
            for number, node in enumerate(self._nodes)
            if node.operation in INPUTS
        }
        self._level: set[int] = set()
        for number, (operation, _, args) in enumerate(self._nodes):
            if operation in (ops.LOAD, ops.OFFSET):
                is_own_level = args[0] >= chain.inputs or is_level[args[0]]
            else:
                is_own_level = operation is not ops.INDEX and self._level >= {*self._args(number)}
            if is_own_level:
                self._level.add(number)
        outputs = chain.program.outputs
        by_position = [outputs[k] for k in chain.stored(per_line=False)]
        for count, wave in enumerate(chain.waves, 1):
            if stores_folded:
                later = [n for own in chain.waves[count:] for k in own for n in chain.folded[k]]
                self._store([n for k in wave for n in chain.folded[k]], later + by_position)
            for k in wave:
                totals = [slot + len(chain.per_line) for slot in chain.totals[k]]
                self._add(chain.folded[k], totals, False, chain.folds[k])
        self._store_for_lines(by_position)
        # The results of lines come last, since they may overwrite what positions read.
        for per_line in (False, True):
            if stored := chain.stored(per_line):
                self._add(
                    [outputs[k] for k in stored], [chain.inputs + k for k in stored], per_line
                )

    def _args(self, number: int) -> Sequence[int]:
        operation, _, args = self._nodes[number]
        return () if operation in LEAVES or number in self._held else args

    def _needed(self, results: Iterable[int], known: Collection[int] = ()) -> list[int]:
        """Return the nodes that compute these from what is in memory or `known`, in order."""
        found = set(results)
        for number in range(max(found, default=-1), -1, -1):
            if number in found and number not in known:
                found.update(self._args(number))
        return sorted(found)

    def _costly(self, results: Iterable[int], among: Collection[int]) -> list[int]:
        """Return the last nodes `among` some that the results need, where those are costly."""
        return [
            number
            for number in self._needed(results, among)
            if number in among
            and sum(self._nodes[n].operation.cost for n in self._needed([number]) if self._args(n))
            >= _KEPT_COST
        ]

    def _store_for_lines(self, results: Sequence[int]) -> None:
        self._keep(self._costly(results, self._level), per_line=True)

    def _store(self, folded: Sequence[int], later: Sequence[int]) -> None:
        self._store_for_lines(folded)
        fresh = [n for n in folded if n not in self._held or self._nodes[n].operation is ops.OFFSET]
        self._keep(fresh + self._costly(later, {*self._needed(fresh)}), per_line=False)

    def _keep(self, numbers: Sequence[int], per_line: bool) -> None:
        operands = dict[int, int]()
        for number in dict.fromkeys(numbers):
            operands[number] = self._first_spare + len(self.spares)
            self.spares.append(Spare(self._nodes[number].dtype, per_line))
        if operands:
            self._add([*operands], [*operands.values()], per_line)
            self._held |= operands

    def _add(
        self,
        results: Sequence[int],
        outputs: Sequence[int],
        per_line: bool,
        fold: Fold | None = None,
    ) -> None:
        needed, builder, numbers = self._needed(results), Builder(), dict[int, int]()
        slots = [self._nodes[n].args[0] for n in needed if self._nodes[n].operation is ops.SCALAR]
        # All stages take the same scalars, so each keeps its slot.
        for operation, dtype, args in self._nodes:
            if operation is ops.SCALAR and args[0] <= max(slots, default=-1):
                builder.add(operation, dtype, *args)
        inputs: list[int] = []
        for number in needed:
            operation, dtype, args = self._nodes[number]
            if number in self._held:
                is_spare = self._held[number] >= self._first_spare
                operation, args = ops.LOAD if is_spare else operation, (len(inputs),)
                inputs.append(self._held[number])
            elif operation not in LEAVES:
                args = tuple([numbers[arg] for arg in args])
            numbers[number] = builder.add(operation, dtype, *args)
        program = builder.finish(*[numbers[number] for number in results])
        self.stages.append(Stage(program, fold, per_line, (*inputs, *outputs)))


stages_of = lru_cache(1024)(Stages)
