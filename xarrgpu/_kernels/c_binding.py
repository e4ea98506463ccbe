"""What the C generators share: rendering a kernel once, and binding it to a launch's numbers."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from xarrgpu._backends.base import CompilingDriver, Launch
from xarrgpu._dtypes import INT32, DType
from xarrgpu._errors import CompileError
from xarrgpu._kernels import c_items
from xarrgpu._kernels.budgets import Budget, kernel_for
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_operands import VECTOR_BYTES, Signature, render_operands
from xarrgpu._kernels.c_strides import inner_steps, leaders_of, packed_strides
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Lines
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._kernels.source import routine_name, source_file
from xarrgpu._kernels.tiling import CHUNK_PACKS, Tiling, ceil_divide, tile
from xarrgpu._runtime.kernel_cache import KernelCache

MAX_CHUNKS = 1024
MAX_SCAN_WIDTH = 4
# What a thread may compute, and hold of its inputs, before registers run out.
THREAD_COST = 1024
_THREAD_INPUT_BYTES = 256
# The last tile may run past the end, and must still fit a 32-bit index.
_NARROW_INDEX_LIMIT = 2**31 - 2**24

Macros = tuple[tuple[str, object], ...]


class Definitions(ABC):
    """Text that a kernel's files build on. It is part of the kernel's key."""

    @abstractmethod
    def render(self, signature: Signature, renderer: Renderer) -> list[str]: ...


class Binder:
    def __init__(self, driver: CompilingDriver, kernels: KernelCache, budget: Budget) -> None:
        self._driver = driver
        self._kernels = kernels
        self._group_size, self._local_bytes = budget
        self._style = "groups" if budget.threads > 1 else "chunks"

    def _tile(self, lines: Lines, width: int, is_scan: bool) -> Tiling:
        return tile(lines, width, self._group_size, self._driver.limits.compute_units, is_scan)

    def _bind(
        self,
        files: tuple[str, ...],
        signature: Signature,
        geometry: Geometry,
        groups: int,
        integers: Sequence[int],
        operator: Operation | Fold | ScanSteps | Definitions | None = None,
        dtype: DType = INT32,
        macros: Macros = (),
    ) -> Launch:
        fixed = struct.pack(f"{1 + len(integers)}q", geometry.size, *integers)
        fixed += packed_strides(geometry, signature.wide_index)
        program, step = signature.program, routine_name(files[-1])
        if (
            16 * signature.places + len(fixed) + program.scalar_bytes
            > self._driver.traits.argument_bytes
        ):
            raise CompileError(
                f"{self._driver.name} has no room for the strides of {geometry.rank} axes in the "
                f"arguments of {program.describe(step)}. Make the operands contiguous."
            )
        key = (files, signature, operator, dtype, macros)
        kernel = kernel_for(
            self._driver,
            self._kernels,
            key,
            self._group_size,
            lambda: (program.describe(step), self._render(*key)),
        )
        return kernel.bind(groups, signature.places, fixed, program.scalar_bytes)

    def _render(
        self,
        files: tuple[str, ...],
        signature: Signature,
        operator: Operation | Fold | ScanSteps | Definitions | None,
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
        elif isinstance(operator, Definitions):
            parts += operator.render(signature, renderer)
        elif operator is not None:
            parts += c_items.render_operator(operator, dtype, program, renderer)
        parts += map(source_file, files)
        return "\n".join([f"#define GROUP_SIZE {self._group_size}", renderer.helpers(), *parts])


def signature_of(
    program: Program,
    geometry: Geometry,
    width: int,
    buffers: tuple[str, ...],
    integers: tuple[str, ...],
) -> Signature:
    strided = geometry.rank, inner_steps(geometry), leaders_of(geometry)
    wide_index = geometry.reach() > _NARROW_INDEX_LIMIT
    return Signature(program, geometry.accesses, *strided, width, wide_index, buffers, integers)


def vector_width(dtypes: Iterable[DType]) -> int:
    """Return the lanes that make one vector of the widest type."""
    return VECTOR_BYTES // max(dtype.itemsize for dtype in dtypes)


def packs_that_fit(program: Program, width: int, packs: int) -> int:
    input_bytes = width * program.input_bytes
    while packs > 1 and (
        packs * input_bytes > _THREAD_INPUT_BYTES or packs * width * program.cost > THREAD_COST
    ):
        packs //= 2
    return packs


def chunks_of(packs: int) -> tuple[int, int]:
    """Return how many contiguous runs to make, and the packs in each."""
    span = max(CHUNK_PACKS, ceil_divide(packs, MAX_CHUNKS))
    return ceil_divide(packs, span), span
