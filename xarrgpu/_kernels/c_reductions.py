"""Reductions for devices that run C, alone and in chains. Both fold a line in the same order."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import lru_cache

from xarrgpu._backends.base import KernelTooLargeError, in_turn
from xarrgpu._kernels.c_binding import (
    MAX_SCAN_WIDTH,
    Macros,
    packs_that_fit,
    signature_of,
    vector_width,
)
from xarrgpu._kernels.c_items import item_bytes
from xarrgpu._kernels.c_operands import VECTOR_BYTES
from xarrgpu._kernels.c_scans import CScans
from xarrgpu._kernels.chain_text import OnePass, Phases, item_dtypes
from xarrgpu._kernels.chains import Chain, Frame
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry, Strides, dense_strides
from xarrgpu._kernels.plan import Lines, Plan
from xarrgpu._kernels.program import Program, identity
from xarrgpu._kernels.tiling import LINE_PACKS, Tiling, ceil_divide, tile

SHORT_ROW = 16
# What a thread may hold and compute of its resident lines.
_RESIDENT_BYTES = 320
_RESIDENT_COST = 4096
_RESIDENT_PACKS = 16
# A chain that costs more for each position takes several packs at a time only from this size.
_BRIEF_COST = 12
UNROLLED_SIZE = 1 << 21
# More would leave too few groups on a compute unit.
_STAGED_BYTES = 32 << 10


class _Items:
    """What a kernel folds in one pass. A loop over slices plans one for each length."""

    def __init__(self, text: Fold | OnePass, folds: Sequence[Fold], buffers: Sequence[str]) -> None:
        """`buffers` are the outputs that are not among the geometry's operands."""
        self.text, self.buffers = text, tuple(buffers)
        self.taken = [fold.lift.input_dtypes[0] for fold in folds]
        self.ordered_bytes = max(fold.ordered_bytes for fold in folds)
        self.is_plain = all(fold.operator is not None for fold in folds)
        self.nbytes = item_bytes([dtype for fold in folds for dtype in fold.dtypes])

    def width(self, program: Program, lines: Lines) -> int:
        """The order of a floating-point sum must not depend on what was fused with it."""
        if lines.inner == 1 and lines.is_tiny:
            return 1
        if self.ordered_bytes:
            return VECTOR_BYTES // self.ordered_bytes
        if lines.inner == 1 and self.is_plain:
            return vector_width(program.input_dtypes or self.taken)
        return min(vector_width([*program.input_dtypes, *self.taken]), MAX_SCAN_WIDTH)


class CReductions(CScans, ABC):
    @abstractmethod
    def _is_special(self, geometry: Geometry) -> bool:
        """Tell whether a kernel that suits the shape is worth compiling."""

    def _is_short(self, geometry: Geometry, lines: Lines) -> bool:
        return self._is_special(geometry) and lines.inner == 1 and lines.length <= SHORT_ROW

    def _team(self, lines: Lines, width: int, is_held: bool) -> Tiling:
        """Where the order shows, a reduction alone must take the teams of a chain."""
        units = self._driver.limits.compute_units
        return tile(lines, width, self._group_size, units, is_scan=False, is_held=is_held)

    def reduce(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Plan:
        return self._in_one_pass(program, geometry, _alone(fold), lines)

    def chain(
        self, chain: Chain, frame: Frame, lines: Lines, strides: Sequence[Strides]
    ) -> Plan | None:
        """Return None if it takes several kernels to keep the order of each fold."""
        geometry = frame.geometry(strides)
        try:
            # A thread's values for a short row are stored best from registers.
            if chain.is_one_pass and (all(chain.per_line) or not self._is_short(geometry, lines)):
                return self._siblings(chain, geometry, lines)
            inputs, kept = strides[: chain.inputs], {*frame.order} - {*frame.reduced}
            uniform, common = _repeated(inputs, frame.reduced), _repeated(inputs, kept)
            phases = _phases(chain, uniform, () if lines.is_single else common)
            return self._in_phases(phases, geometry, lines)
        except KernelTooLargeError:
            if any(self._accepts(fold, lines) for fold in chain.folds):
                return None
            raise

    def _accepts(self, fold: Fold, lines: Lines) -> bool:
        """Tell whether a fold alone would have groups of this size, which decides its order."""
        dtypes = fold.lift.input_dtypes[:-1]
        geometry = Geometry(lines, [dense_strides(lines)] * len(dtypes), range(len(lines)))
        try:
            self.reduce(identity(*dtypes), geometry, fold, lines)
        except KernelTooLargeError:
            return False
        return True

    def _siblings(self, chain: Chain, geometry: Geometry, lines: Lines) -> Plan | None:
        program, items = _first_wave(chain)
        passed = self._passed_bytes(items.nbytes, lines, items.width(program, lines))
        if passed > self._local_bytes and not self._is_short(geometry, lines):
            return None
        return self._in_one_pass(program, geometry, items, lines)

    def _passed_bytes(self, nbytes: int, lines: Lines, width: int) -> int:
        """Return the local memory in which a group's threads combine items of `nbytes`."""
        return nbytes * self._group_size * (width if lines.inner > 1 else 1)

    def _in_one_pass(
        self, program: Program, geometry: Geometry, items: _Items, lines: Lines
    ) -> Plan:
        if self._is_short(geometry, lines):
            return self._short_rows(program, geometry, items, lines.length)
        width = items.width(program, lines)
        names = (*Tiling._fields, "source", "target", "whole_length")
        signature = signature_of(program, geometry, width, (*items.buffers, "scratch"), names)
        files = ("lines.h", "team.h", "reduce_lines.c")
        macros = (
            ("COLUMNS", int(lines.inner > 1)),
            ("PACKS", packs_that_fit(program, width, LINE_PACKS)),
        )
        launches, source, target, left = [], -1, 0, lines
        while True:
            tiling = self._team(left, width, is_held=items.ordered_bytes > 0)
            integers = (*tiling, source, target, lines.length)
            launches.append(
                self._bind(
                    files, signature, geometry, tiling.groups, integers, items.text, macros=macros
                )
            )
            if tiling.parts == 1:
                return Plan(in_turn(launches), target * items.nbytes, not target)
            left = left._replace(length=tiling.parts)
            source, target = target, target + math.prod(left)

    def _short_rows(self, program: Program, geometry: Geometry, items: _Items, length: int) -> Plan:
        width = min(vector_width(program.input_dtypes or items.taken), MAX_SCAN_WIDTH)
        while (
            width > 1
            and packs_that_fit(program, width, packs := length // math.gcd(length, width)) < packs
        ):
            width //= 2
        rows = width // math.gcd(length, width)
        runs = max(packs_that_fit(program, width, LINE_PACKS) * width // (rows * length), 1)
        groups = ceil_divide(geometry.size, runs * rows * length * self._group_size)
        signature = signature_of(program, geometry, width, items.buffers, ())
        macros = ("LENGTH", length), ("ROWS", rows), ("RUNS", runs)
        files = ("reduce_short.c",)
        return Plan(self._bind(files, signature, geometry, groups, (), items.text, macros=macros))

    def _in_phases(self, phases: Phases, geometry: Geometry, lines: Lines) -> Plan | None:
        chain, (outer, length, inner) = phases.chain, lines
        (program, items), is_short = _first_wave(chain), self._is_short(geometry, lines)
        if is_short:
            width = math.gcd(vector_width(items.taken), MAX_SCAN_WIDTH, length)
            tiling = Tiling(*lines, 0, 0, length // width, 1, 1, outer, self._group_size)
        else:
            width = min(items.width(program, lines), MAX_SCAN_WIDTH)
            tiling = self._team(lines, width, is_held=True)
        largest = max(item_bytes(item_dtypes(chain, wave)) for wave in chain.waves)
        passed = 0 if is_short else self._passed_bytes(largest, lines, width)
        if tiling.parts > 1 or passed > self._local_bytes:
            return None
        packs = ceil_divide(length, (1 if inner > 1 else width) << tiling.along)
        # Each pack is a copy of the code, and short of the largest data, compiling is the cost.
        is_brief = geometry.size < UNROLLED_SIZE and phases.cost > _BRIEF_COST
        is_resident = (
            self._is_special(geometry)
            and not is_brief
            and packs <= _RESIDENT_PACKS
            and packs * width * phases.held_bytes <= _RESIDENT_BYTES
            and packs * width * phases.cost <= _RESIDENT_COST
        )
        if not is_resident:
            packs = packs_that_fit(chain.program, width, 1 if is_brief else LINE_PACKS)
        widest = max([chain.program.output_dtypes[k].itemsize for k in chain.stored(False)] or [0])
        staged = widest * length * self._group_size if is_short and is_resident and packs > 1 else 0
        if staged > min(self._local_bytes, _STAGED_BYTES):
            staged = 0
        macros: Macros = (
            ("COLUMNS", int(inner > 1)),
            ("IN_ORDER", int(is_short)),
            ("PACKS", packs),
            ("RESIDENT", int(is_resident)),
            ("STAGED", int(staged > 0)),
            ("PASSED_WORDS", ceil_divide(max(passed, staged, 1), VECTOR_BYTES)),
            ("STORES_LINES", int(any(chain.per_line))),
        )
        signature = signature_of(program, geometry, width, (), Tiling._fields)
        files = ("reduce_chain.c",)
        return Plan(
            self._bind(files, signature, geometry, tiling.groups, tiling, phases, macros=macros)
        )


@lru_cache(1024)
def _alone(fold: Fold) -> _Items:
    return _Items(fold, [fold], [f"kept{k}" for k in fold.kept])


@lru_cache(1024)
def _first_wave(chain: Chain) -> tuple[Program, _Items]:
    """Return a program with the chain's operands and results but no totals, and its folds."""
    taken = [node for number in chain.waves[0] for node in chain.folded[number]]
    if chain.is_one_pass:
        taken += [chain.program.outputs[k] for k in chain.stored(per_line=False)]
    program = chain.pruned(chain.program.outputs, taken, chain.inputs)
    return program, _Items(OnePass(chain), chain.folds, ())


def _repeated(strides: Sequence[Strides], axes: Collection[int]) -> tuple[int, ...]:
    """Return the operands that stay on one element along some axes."""
    return tuple([k for k, own in enumerate(strides) if not any(own[axis] for axis in axes)])


# Each remembers what it has worked out.
_phases = lru_cache(1024)(Phases)
