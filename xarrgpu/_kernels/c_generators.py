"""The generators for devices that run C: kernel text, and launch shapes."""

from __future__ import annotations

import math
from functools import cache

from xarrgpu._dtypes import BOOL, FLOAT32, FLOAT64, INT32, UINT32, DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_binding import (
    MAX_SCAN_WIDTH,
    Macros,
    chunks_of,
    packs_that_fit,
    signature_of,
    vector_width,
)
from xarrgpu._kernels.c_halves import with_halves_as_bits
from xarrgpu._kernels.c_reductions import CReductions
from xarrgpu._kernels.c_types import (
    from_storage,
    storage_type,
    to_storage,
    value_type,
)
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.map_shapes import SPECIAL_SIZE, chunk_shape, group_shape, strands_of
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Plan
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.tiling import CHUNK_PACKS, LINE_PACKS, ceil_divide

_SQUARE_SIDES = (64, 32, 16)
# More would leave too few groups on a compute unit.
_LOCAL_BYTES = 32 << 10
_SQUARE_BYTES = 34 << 10
_TALLY_GROUPS_PER_UNIT = 6
# The positions are cut into runs of `span` groups, among which consecutive groups take turns.
_IN_STRANDS = (
    "((u32)GROUP % (u32)c->arguments.strands * (u32)c->arguments.span"
    " + (u32)GROUP / (u32)c->arguments.strands)"
)


class CGenerators(CReductions):
    def map(self, program: Program, geometry: Geometry) -> Plan:
        program = with_halves_as_bits(program)
        if (
            geometry.rank > 1
            and self._is_special(geometry)
            and (plan := self._map_by_squares(program, geometry))
        ):
            return plan
        is_chunked = self._style == "chunks"
        width, packs = (chunk_shape if is_chunked else group_shape)(program, geometry)
        count = ceil_divide(geometry.size, width * packs)
        signature = signature_of(program, geometry, width, (), ("span",))
        if is_chunked:
            groups, span = chunks_of(count)
            return Plan(
                self._bind(("chunk.h", "map_chunks.c"), signature, geometry, groups, (span,))
            )
        files = ("map_groups.c" if width > 1 else "map_elements.c",)
        strands = strands_of(program, geometry)
        macros = ("PACKS", packs), ("PLACE_OF_GROUP", _IN_STRANDS if strands > 1 else "GROUP")
        span = ceil_divide(count, self._group_size * strands)
        integers = (span, strands)[: 1 + (strands > 1)]
        signature = signature._replace(integers=("span", "strands")[: len(integers)])
        return Plan(self._bind(files, signature, geometry, span * strands, integers, macros=macros))

    def _is_special(self, geometry: Geometry) -> bool:
        return self._style == "groups" and geometry.size >= SPECIAL_SIZE

    def _map_by_squares(self, program: Program, geometry: Geometry) -> Plan | None:
        """Plan a map whose inputs lie across its rows, unless they do not or there is no room."""
        axis, turned = _turned_inputs(program, geometry)
        shape, dtypes = geometry.shape, program.input_dtypes
        length, pitch = shape[axis], math.prod(shape[axis + 1 :])
        room = min(self._local_bytes, _SQUARE_BYTES)
        cell_bytes = sum(dtypes[k].itemsize for k in turned)
        sides = [
            side
            for side in _SQUARE_SIDES
            if side <= min(length, pitch, self._group_size)
            and side * (side + 1) * cell_bytes <= room
        ]
        if not (turned and sides):
            return None
        side, signature = sides[0], signature_of(program, geometry, 1, (), ("length", "pitch"))
        groups = math.prod(shape[:axis]) * ceil_divide(length, side) * ceil_divide(pitch, side)
        actions = " ".join(f"action({k}, {storage_type(dtypes[k])})" for k in turned)
        macros = (("SIDE", side), ("EACH_TURNED(action)", actions))
        signature = signature._replace(turned=turned)
        return Plan(
            self._bind(
                ("map_tiles.c",), signature, geometry, groups, (length, pitch), macros=macros
            )
        )

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        dtype = program.output_dtypes[0]
        span = CHUNK_PACKS if self._style == "chunks" else 1
        packs = packs_that_fit(program, 1, LINE_PACKS) if self._is_special(geometry) else 1
        groups = ceil_divide(geometry.size, span * packs * self._group_size)
        signature = signature_of(program, geometry, 1, ("target",), ("span",))
        files, macros = ("deliver.h", "scatter.c"), (*_delivery(operator, dtype), ("PACKS", packs))
        return Plan(
            self._bind(files, signature, geometry, groups, (span,), operator, dtype, macros)
        )

    def tally(self, program: Program, geometry: Geometry, bins: int) -> Plan:
        value, dtype = program.nodes[program.outputs[0]], program.output_dtypes[0]
        # A group never sees 2**32 positions, so flags add up in 32 bits.
        counts = value.operation is ops.CAST and program.nodes[value.args[0]].dtype == BOOL
        total = UINT32 if counts else dtype
        sums = min(self._local_bytes * 3 // 4, _LOCAL_BYTES) // total.itemsize
        has_atomics = total.itemsize == 4 or self._driver.traits.wide_atomics
        if not (self._is_special(geometry) and bins <= sums and has_atomics):
            return self.scatter(program, geometry, ops.ADD)
        width = min(vector_width((INT32, *program.input_dtypes)), MAX_SCAN_WIDTH)
        packs = packs_that_fit(program, width, LINE_PACKS)
        tiles = ceil_divide(geometry.size, packs * width * self._group_size)
        groups = min(tiles, self._driver.limits.compute_units * _TALLY_GROUPS_PER_UNIT)
        groups = max(groups, geometry.size >> 31)
        copies = min(sums // bins, self._group_size).bit_length() - 1
        signature = signature_of(
            program, geometry, width, ("target",), ("bins", "copies", "groups")
        )
        macros = (
            *_delivery(ops.ADD, dtype),
            ("PACKS", packs),
            ("SUM", value_type(total)),
            ("SUMS", sums),
            ("SUM_WORD", f"u{8 * total.itemsize}"),
            ("SWAP_SUM_IF", f"SHARED_SWAP_IF_{8 * total.itemsize}"),
            ("COUNTS", int(counts)),
            ("PRIVATE", int(1 << copies == self._group_size)),
        )
        files, integers = ("group.h", "deliver.h", "tally.c"), (bins, copies, groups)
        return Plan(
            self._bind(files, signature, geometry, groups, integers, ops.ADD, dtype, macros)
        )


def _turned_inputs(program: Program, geometry: Geometry) -> tuple[int, tuple[int, ...]]:
    """Return the outer axis along which most inputs have their nearest elements, and those."""
    by_axis: dict[int, tuple[int, ...]] = {0: ()}
    for k in geometry.strided:
        is_loaded = k < len(program.input_uses) and program.use_of(k) is ops.LOAD
        if is_loaded and (axis := geometry.axis_across(k)) is not None:
            by_axis[axis] = (*by_axis.get(axis, ()), k)
    return max(by_axis.items(), key=lambda item: len(item[1]))


@cache
def _delivery(operator: Operation | None, dtype: DType) -> Macros:
    """Return the macros of `deliver.h`."""
    return (
        ("VALUE", value_type(dtype)),
        ("STORED", storage_type(dtype)),
        ("STORED_BYTES", dtype.itemsize),
        ("TO_STORED(value)", to_storage("value", dtype)),
        ("FROM_STORED(value)", from_storage("value", dtype)),
        ("COMBINES", int(operator is not None)),
        ("ADDS_INTEGERS", int(operator is ops.ADD and dtype.kind in "iu")),
        ("ADDS_FLOATS", int(operator is ops.ADD and dtype in (FLOAT32, FLOAT64))),
    )
