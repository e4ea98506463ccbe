"""The generators for devices that run C: kernel text, and launch shapes."""

from __future__ import annotations

import math

from xarrgpu._backends.base import in_turn
from xarrgpu._dtypes import FLOAT32, FLOAT64
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_binding import (
    MAX_SCAN_WIDTH,
    THREAD_COST,
    chunks_of,
    packs_that_fit,
    signature_of,
    vector_width,
)
from xarrgpu._kernels.c_scans import CScans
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
from xarrgpu._kernels.tiling import CHUNK_PACKS, LINE_PACKS, Tiling, ceil_divide


class CGenerators(CScans):
    def map(self, program: Program, geometry: Geometry) -> Plan:
        width = vector_width(program.input_dtypes + program.output_dtypes)
        if program.cost >= LOOP_COST:
            # The threads of a warp loop for about as long as each other if they are neighbours.
            width = 1
        elif geometry.strided or program.cost * width > THREAD_COST // 8:
            width = min(width, MAX_SCAN_WIDTH)
        packs = ceil_divide(geometry.size, width)
        groups, span = (
            chunks_of(packs)
            if self._style == "chunks"
            else (ceil_divide(packs, self._group_size), 1)
        )
        signature = signature_of(program, geometry, width, (), ("span",))
        files = ("chunk.h", "map_chunks.c") if self._style == "chunks" else ("map_groups.c",)
        return Plan(self._bind(files, signature, geometry, groups, (span,)))

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        dtype = program.output_dtypes[0]
        span = CHUNK_PACKS if self._style == "chunks" else 1
        groups = ceil_divide(geometry.size, span * self._group_size)
        signature = signature_of(program, geometry, 1, ("target",), ("span",))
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
        width = vector_width((dtype,) if dtype.kind in "fc" else program.input_dtypes or (dtype,))
        if lines.inner > 1 or fold.operator is None:
            width = min(width, vector_width((dtype,)), MAX_SCAN_WIDTH)
        buffers = (*(f"kept{k}" for k in fold.kept), "scratch")
        signature = signature_of(
            program, geometry, width, buffers, (*Tiling._fields, "source", "target")
        )
        files = ("lines.h", "reduce_lines.c")
        macros = (
            ("COLUMNS", int(lines.inner > 1)),
            ("PACKS", packs_that_fit(program, width, LINE_PACKS)),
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
