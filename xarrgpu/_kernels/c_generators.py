"""The generators for devices that run C: kernel text, and launch shapes."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from xarrgpu._backends.base import CompilingDriver, Driver, Kernel, Launch, Place, in_turn
from xarrgpu._dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from xarrgpu._errors import CompileError
from xarrgpu._kernels import c_items
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_operands import VECTOR_BYTES, Signature, render_operands
from xarrgpu._kernels.c_types import (
    from_storage,
    storage_type,
    to_storage,
    value_type,
)
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Lines, Plan
from xarrgpu._kernels.procedure import LOOP_COST
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._kernels.source import routine_name, source_file
from xarrgpu._kernels.tiling import CHUNK_PACKS, LINE_PACKS, Tiling, ceil_divide, tile
from xarrgpu._runtime.kernel_cache import KernelCache

GROUP_SIZE = 256
# Packs that a thread holds at once. Large scan tiles hide the wait for earlier tiles.
SCAN_PACKS = 8
COMPACT_PACKS = 16
STAGED_PACKS = 4
MAX_CHUNKS = 1024

# The last tile may run past the end, and must still fit a 32-bit index.
_NARROW_INDEX_LIMIT = 2**31 - 2**24
_MAX_SCAN_WIDTH = 4
_FLAG_BYTES = COMPACT_PACKS * _MAX_SCAN_WIDTH // 8
# What a thread may hold of its inputs, and compute on them, before registers run out.
_THREAD_INPUT_BYTES = 256
_THREAD_ITEM_BYTES = 128
_THREAD_COST = 1024
_SMALLEST_GROUP = 16

Macros = tuple[tuple[str, object], ...]


def group_size(driver: Driver) -> int:
    """Return the threads in a group: a power of two from 16 on a GPU, and 1 on a CPU."""
    largest = 1 << driver.limits.max_group_size.bit_length() - 1
    return min(GROUP_SIZE, largest) if driver.traits.kernel_style == "groups" else 1


class CGenerators:
    def __init__(self, driver: CompilingDriver, kernels: KernelCache) -> None:
        self._driver = driver
        self._kernels = kernels
        self._style = driver.traits.kernel_style
        self._group_size = group_size(driver)

    def map(self, program: Program, geometry: Geometry) -> Plan:
        width = _width(program.input_dtypes + program.output_dtypes)
        if program.cost >= LOOP_COST:
            # The threads of a warp loop for about as long as each other if they are neighbours.
            width = 1
        elif geometry.strided or program.cost * width > _THREAD_COST // 8:
            width = min(width, _MAX_SCAN_WIDTH)
        packs = ceil_divide(geometry.size, width)
        groups, span = (
            _chunks(packs) if self._style == "chunks" else (ceil_divide(packs, self._group_size), 1)
        )
        signature = _signature(program, geometry, width, (), ("span",))
        files = ("chunk.h", "map_chunks.c") if self._style == "chunks" else ("map_groups.c",)
        return Plan(self._bind(files, signature, geometry, groups, (span,)))

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        dtype = program.output_dtypes[0]
        span = CHUNK_PACKS if self._style == "chunks" else 1
        groups = ceil_divide(geometry.size, span * self._group_size)
        signature = _signature(program, geometry, 1, ("target",), ("span",))
        macros = (
            ("VALUE", value_type(dtype)),
            ("STORED", storage_type(dtype)),
            ("STORED_BYTES", dtype.itemsize),
            ("TO_STORED(value)", to_storage("value", dtype)),
            ("FROM_STORED(value)", from_storage("value", dtype)),
            ("COMBINES", int(operator is not None)),
            ("ADDS_INTEGERS", int(operator is ops.ADD and dtype.kind in "iu")),
            ("ADDS_FLOATS", int(operator is ops.ADD and dtype in (FLOAT32, FLOAT64))),
        )
        files = ("scatter.c",)
        return Plan(
            self._bind(files, signature, geometry, groups, (span,), operator, dtype, macros)
        )

    def reduce(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Plan:
        dtype = program.output_dtypes[0]
        # The order of a floating-point sum must not depend on what was fused into it.
        width = _width((dtype,) if dtype.kind in "fc" else program.input_dtypes or (dtype,))
        if lines.inner > 1 or fold.operator is None:
            width = min(width, _width((dtype,)), _MAX_SCAN_WIDTH)
        buffers = (*(f"kept{k}" for k in fold.kept), "scratch")
        signature = _signature(
            program, geometry, width, buffers, (*Tiling._fields, "source", "target")
        )
        files = ("lines.h", "reduce_lines.c")
        macros = (
            ("COLUMNS", int(lines.inner > 1)),
            ("PACKS", _packs_that_fit(program, width, LINE_PACKS)),
        )
        launches, source, target = [], -1, 0
        while True:
            tiling = self._tile(lines, width, is_scan=False)
            integers = (*tiling, source, target)
            launches.append(
                self._bind(files, signature, geometry, tiling.groups, integers, fold, dtype, macros)
            )
            if tiling.parts == 1:
                item_bytes = len(fold.dtypes) * max(field.itemsize for field in fold.dtypes)
                return Plan(in_turn(launches), max(target, 1) * item_bytes)
            lines = lines._replace(length=tiling.parts)
            source, target = target, target + math.prod(lines)

    def scan(self, program: Program, geometry: Geometry, operator: Operation, lines: Lines) -> Plan:
        (dtype,) = program.output_dtypes
        width = min(_width((dtype,)), _MAX_SCAN_WIDTH)
        if lines.is_single:
            signature = _signature(program, geometry, width, ("scratch",), _SCAN_INTEGERS)
            return self._scan(
                signature, geometry, operator, dtype, SCAN_PACKS, 0, (0, 0), (("COMPACT", 0),)
            )
        return self._scan_lines(program, geometry, width, (), operator, dtype, lines)

    def custom_scan(
        self, program: Program, geometry: Geometry, steps: ScanSteps, lines: Lines
    ) -> Plan:
        size, room = c_items.item_bytes(steps.dtypes), self._driver.limits.local_memory_bytes
        while self._group_size > _SMALLEST_GROUP and 4 * self._group_size * (size + 8) > room:
            self._group_size //= 2
        cost = program.cost + sum(step.cost for step in steps.programs)
        width = min(_width(steps.dtypes), _MAX_SCAN_WIDTH)
        # Where neighbouring threads have neighbouring positions, a user's stores coalesce.
        while width > 1 and (
            steps.written
            or width * cost > _THREAD_COST
            or 2 * width * self._group_size * (size + 8) > room
        ):
            width //= 2
        if steps.finish is None:
            kept = tuple(f"kept{k}" for k in range(len(steps.dtypes)))
            return self._scan_lines(program, geometry, width, kept, steps, INT32, lines)
        if not lines.is_single:
            return self._scan_lines(program, geometry, width, (), steps, INT32, lines)
        buffers = (*(f"written{k}" for k in range(steps.written)), "scratch")
        signature = _signature(program, geometry, width, buffers, _SCAN_INTEGERS)
        packs = SCAN_PACKS * _MAX_SCAN_WIDTH // width
        while packs > 1 and (
            packs * width * size > _THREAD_ITEM_BYTES or packs * width * cost > 2 * _THREAD_COST
        ):
            packs //= 2
        return self._scan(signature, geometry, steps, INT32, packs, 0, (0, 0), (("COMPACT", 0),))

    def _scan_lines(
        self,
        program: Program,
        geometry: Geometry,
        width: int,
        kept: tuple[str, ...],
        operator: Operation | ScanSteps,
        dtype: DType,
        lines: Lines,
    ) -> Plan:
        buffers, integers = (*kept, "scratch"), (*Tiling._fields, "stage")
        signature = _signature(program, geometry, width, buffers, integers)
        tiling = self._tile(lines, width, is_scan=True)
        files = ("lines.h", "partial.h", "scan_lines.c")
        macros = (
            ("COLUMNS", int(lines.inner > 1)),
            ("PACKS", LINE_PACKS),
            ("REDUCES", int(bool(kept))),
        )
        launches = [
            self._bind(
                files, signature, geometry, tiling.groups, (*tiling, stage), operator, dtype, macros
            )
            for stage in ((0, 1) if tiling.parts > 1 else (1,))
        ]
        totals = lines.outer * tiling.parts * lines.inner if tiling.parts > 1 else 1
        return Plan(in_turn(launches), totals * _item_bytes(operator, dtype))

    def _tile(self, lines: Lines, width: int, is_scan: bool) -> Tiling:
        return tile(lines, width, self._group_size, self._driver.limits.compute_units, is_scan)

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        kept = program.output_dtypes[0]
        width = min(_width((kept, *program.input_dtypes)), _MAX_SCAN_WIDTH)
        signature = _signature(
            program, geometry, width, ("kept", "count", "scratch"), _SCAN_INTEGERS
        )
        macros = (
            ("COMPACT", 1),
            ("KEPT", storage_type(kept)),
            ("TO_KEPT(value)", to_storage("value", kept)),
        )
        counter = INT64 if signature.wide_index else INT32
        packs = _packs_that_fit(program, width, COMPACT_PACKS)
        staged = width * kept.itemsize
        return self._scan(
            signature, geometry, ops.ADD, counter, packs, staged, (room, stride), macros
        )

    def _scan(
        self,
        signature: Signature,
        geometry: Geometry,
        operator: Operation | ScanSteps,
        dtype: DType,
        thread_packs: int,
        staged_bytes: int,
        target: tuple[int, int],
        macros: Macros,
    ) -> Plan:
        """Plan a scan whose output step keeps `staged_bytes` of local memory for each pack."""
        packs = ceil_divide(geometry.size, signature.width)
        item_bytes = _item_bytes(operator, dtype)
        headers = ("chunk.h", "partial.h") if self._style == "chunks" else ("group.h",)
        files = (*headers, f"scan_{self._style}.c")

        def bind(groups: int, span: int, parts: int, stage: int, more: Macros) -> Launch:
            integers = (span, parts, stage, *target)
            return self._bind(
                files, signature, geometry, groups, integers, operator, dtype, macros + more
            )

        if self._style == "chunks":
            chunks, span = _chunks(packs)
            stages = (0, 1) if chunks > 1 else (1,)
            return Plan(
                in_turn([bind(chunks, span, chunks, s, ()) for s in stages]), chunks * item_bytes
            )

        # Local memory holds each pack's total and staged values, and two rows for group scans.
        budget = self._driver.limits.local_memory_bytes // self._group_size - 3 * item_bytes
        staged_packs = min(STAGED_PACKS, thread_packs)
        while staged_packs > 1 and staged_packs * staged_bytes > budget // 2:
            staged_packs //= 2
        budget -= staged_packs * staged_bytes + (_FLAG_BYTES if staged_bytes else 0)
        fewest = staged_packs if staged_bytes else 1
        while thread_packs > fewest and thread_packs * 1.125 * item_bytes > budget:
            thread_packs //= 2
        tiles = ceil_divide(packs, thread_packs * self._group_size)

        def bind_pass(groups: int, name: str) -> Launch:
            shape = (("PACKS", thread_packs), ("STAGED_PACKS", staged_packs))
            return bind(groups, 0, tiles, 0, (*shape, ("PASS", name)))

        if not self._driver.traits.groups_progress:
            passes = [
                bind_pass(tiles, "TILE_TOTALS"),
                bind_pass(1, "CARRIES"),
                bind_pass(tiles, "FINISH"),
            ]
            return Plan(in_turn(passes if tiles > 1 else passes[2:]), tiles * item_bytes)

        # A ticket counter, then each tile's total and running total, at 8 bytes for every 4.
        scratch_bytes = 8 + tiles * 4 * item_bytes
        single_pass, clear = bind_pass(tiles, "LOOK_BACK"), self._driver.clear

        def reset(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
            clear(queue, places[-1], scratch_bytes)

        return Plan(in_turn([reset, single_pass] if tiles > 1 else [single_pass]), scratch_bytes)

    def _bind(
        self,
        files: tuple[str, ...],
        signature: Signature,
        geometry: Geometry,
        groups: int,
        integers: Sequence[int],
        operator: Operation | Fold | ScanSteps | None = None,
        dtype: DType = INT32,
        macros: Macros = (),
    ) -> Launch:
        numbers = [geometry.size, *integers, *geometry.numbers()]
        fixed = struct.pack(f"{len(numbers)}q", *numbers)
        program = signature.program
        if (
            16 * signature.places + len(fixed) + program.scalar_bytes
            > self._driver.traits.argument_bytes
        ):
            raise CompileError(
                f"{self._driver.name} has no room for the strides of {geometry.rank} axes in the "
                f"arguments of {program.describe()}. Make the operands contiguous."
            )
        key = (files, signature, operator, dtype, macros)
        kernel: Kernel | None = self._kernels.get(key)
        if kernel is None:
            body = self._render(files, signature, operator, dtype, macros)
            build = partial(self._driver.build, body, self._group_size)
            kernel = self._kernels.compile(key, program.describe(routine_name(files[-1])), build)
        return kernel.bind(groups, signature.places, fixed, program.scalar_bytes)

    def _render(
        self,
        files: tuple[str, ...],
        signature: Signature,
        operator: Operation | Fold | ScanSteps | None,
        dtype: DType,
        macros: Macros,
    ) -> str:
        renderer, program = Renderer(), signature.program
        parts = [render_operands(signature, renderer)]
        parts += [f"#define {name} {value}" for name, value in macros]
        if isinstance(operator, Fold):
            parts += c_items.render_fold(operator, renderer)
        elif isinstance(operator, ScanSteps):
            stored = len(signature.accesses) - len(program.input_dtypes)
            parts += c_items.render_steps(operator, program, stored, renderer)
        elif operator is not None:
            parts += c_items.render_operator(operator, dtype, program, renderer)
        parts += map(source_file, files)
        return "\n".join([f"#define GROUP_SIZE {self._group_size}", renderer.helpers(), *parts])


_SCAN_INTEGERS = ("span", "parts", "stage", "room", "kept_stride")


def _signature(
    program: Program,
    geometry: Geometry,
    width: int,
    buffers: tuple[str, ...],
    integers: tuple[str, ...],
) -> Signature:
    wide_index = geometry.reach() > _NARROW_INDEX_LIMIT
    return Signature(
        program, geometry.accesses, geometry.rank, width, wide_index, buffers, integers
    )


def _item_bytes(operator: Operation | ScanSteps, dtype: DType) -> int:
    return c_items.item_bytes(operator.dtypes if isinstance(operator, ScanSteps) else (dtype,))


def _width(dtypes: Iterable[DType]) -> int:
    """Return the lanes that make one vector of the widest type."""
    return VECTOR_BYTES // max(dtype.itemsize for dtype in dtypes)


def _packs_that_fit(program: Program, width: int, packs: int) -> int:
    input_bytes = width * program.input_bytes
    while packs > 1 and (
        packs * input_bytes > _THREAD_INPUT_BYTES or packs * width * program.cost > _THREAD_COST
    ):
        packs //= 2
    return packs


def _chunks(packs: int) -> tuple[int, int]:
    """Return how many contiguous runs to make, and the packs in each."""
    span = max(CHUNK_PACKS, ceil_divide(packs, MAX_CHUNKS))
    return ceil_divide(packs, span), span
