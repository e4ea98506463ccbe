"""Plans Gaussian elimination and Cholesky's method on a stack of matrices, for devices that run C.

A tiny matrix gets a thread, and one that fits local memory a team. Larger ones go by blocks of
columns, each of which ends in a matrix product.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xarrgpu._backends.base import Launch, in_turn
from xarrgpu._dtypes import BOOL, INT32, DType, real_part
from xarrgpu._kernels.axes import even
from xarrgpu._kernels.budgets import Budget
from xarrgpu._kernels.geometry import Shape
from xarrgpu._kernels.matmul import Factor, Target, on_parts, tiled_product, tiling
from xarrgpu._kernels.matrix_stacks import (
    LOCAL_BYTES,
    SHARED_GROUP,
    Stack,
    StackRoutine,
    power_of_two,
)
from xarrgpu._kernels.tiling import ceil_divide
from xarrgpu._runtime.runtime import Runtime

# These also store whether each matrix could be factorised.
FALLIBLE = ("cholesky", "inv", "solve")
ROUTINES = (*FALLIBLE, "det", "slogdet")
# The columns of one step of the blocked method.
BLOCK = 32

# A tiny matrix takes at most half of a thread's registers.
_TINY_ORDER = 8
_TINY_BYTES = 512
# The right sides for which a thread factorises its matrix.
_TINY_SIDES = 8
# The matrices of one work-item of a CPU device.
_CHUNK = 256
# A team's kernel is compiled for multiples of this many rows.
_ORDER_STEP = 8
# With more local memory for each, a compute unit would hold too few threads.
_THREAD_BYTES = 192
# A team repeats a factorisation for no fewer right sides than this.
_FEWEST_SIDES = 8
# The host reads so many flags in less time than it takes to launch the setting of one.
_FEW_FLAGS = 4096
# The columns that a group takes in the blocked method.
_SPAN = 64


class Systems(NamedTuple):
    """One of `ROUTINES` on a stack of square matrices, which is read and written as `dtype`."""

    routine: str
    dtype: DType
    working: DType
    matrices: Stack
    sides: Stack | None

    @property
    def batch(self) -> int:
        return self.matrices.start.size

    @property
    def order(self) -> int:
        return self.matrices.row.size

    @property
    def columns(self) -> int:
        """The number of right sides."""
        if self.sides:
            return self.sides.column.size
        return self.order if self.routine == "inv" else 0

    @property
    def shares_flag(self) -> bool:
        """Whether all matrices have one flag, which is set beforehand."""
        return self.batch > _FEW_FLAGS

    def results(self, stack: Shape) -> dict[str, tuple[DType, Shape]]:
        if self.routine == "det":
            return {"result": (self.dtype, stack)}
        if self.routine == "slogdet":
            return {"result": (self.dtype, stack), "logarithms": (real_part(self.dtype), stack)}
        return {"result": (self.dtype, (*stack, self.order, self.columns or self.order))}


class Elimination(NamedTuple):
    """The launch's places are the operands, the results, any flags, and the scratch arrays."""

    launch: Launch
    scratch: Mapping[str, tuple[DType, Shape]]


def plan(runtime: Runtime, systems: Systems, budget: Budget) -> Elimination:
    batch, order = systems.batch, systems.order
    if order <= _TINY_ORDER and order * order * systems.working.itemsize <= _TINY_BYTES:
        return Elimination(_in_registers(runtime, systems, budget), {})
    if launch := _in_local_memory(runtime, systems, budget):
        return Elimination(launch, {})
    scratch = {
        "work": (systems.working, (batch, order, order + systems.columns)),
        "panel": (systems.working, (batch, BLOCK, order)),
        "exchanges": (INT32, (batch, order)),
    }
    return Elimination(in_turn([*_in_blocks(runtime, systems, budget, scratch)]), scratch)


def _in_registers(runtime: Runtime, systems: Systems, budget: Budget) -> Launch:
    threads, run = min(budget.threads, SHARED_GROUP), _CHUNK if budget.threads == 1 else 1
    parts = max(ceil_divide(systems.columns, _TINY_SIDES), 1)
    order = systems.order
    is_staged = threads > 1 and (systems.routine == "cholesky" or 1 < systems.columns <= order)
    if is_staged:
        fitting = min(budget.local_bytes, LOCAL_BYTES) // ((order**2 | 1) * systems.dtype.itemsize)
        threads = min(threads, 1 << max(fitting, 1).bit_length() - 1)
    groups = ceil_divide(systems.batch * parts, threads * run)
    macros = {"ORDER": order, "RUN": run, "STAGED": int(is_staged)}
    return _launch(
        _routine(runtime, systems, {}),
        systems,
        "eliminate_tiny.c",
        groups,
        threads,
        {"parts": parts},
        macros,
    )


def _in_local_memory(runtime: Runtime, systems: Systems, budget: Budget) -> Launch | None:
    """Return None if a matrix does not fit, or leaves so little room that blocks are faster."""
    order = ceil_divide(systems.order, _ORDER_STEP) * _ORDER_STEP
    itemsize, columns = systems.working.itemsize, systems.columns
    # Each row has an element of padding, and what the search for pivots needs.
    spare, room = itemsize + 24, min(budget.local_bytes, LOCAL_BYTES)
    fitting = min((room // order - spare) // itemsize - order, order)
    sides = columns if columns < 2 else min(_FEWEST_SIDES, order)
    if order > budget.threads or fitting < sides:
        return None
    if columns > _FEWEST_SIDES:
        sides = fitting
    parts = ceil_divide(columns, sides) if columns else 1
    items, row_bytes = systems.batch * parts, (order + sides) * itemsize
    lanes, teams = budget.threads // order, 1
    if items > runtime.driver.limits.compute_units:
        if parts > 1 and 2 * sides < order:
            return None
        # With work for every unit, a small team repeats less of the search for pivots.
        lanes = min(lanes, ceil_divide(row_bytes, _THREAD_BYTES))
        most = min(budget.threads, SHARED_GROUP) // (order * lanes)
        teams = max(min(most, room // (order * (row_bytes + spare))), 1)
    macros = {"ORDER": order, "SIDES": sides, "LANES": lanes}
    shape = ceil_divide(items, teams), teams * order * lanes
    return _launch(
        _routine(runtime, systems, {}),
        systems,
        "eliminate_groups.c",
        *shape,
        {"parts": parts},
        macros,
    )


def _in_blocks(
    runtime: Runtime, systems: Systems, budget: Budget, scratch: Mapping[str, tuple[DType, Shape]]
) -> Iterator[Launch]:
    """The right sides take each step with the matrix, so no multiplier is kept beyond its step."""
    batch, order, columns = systems.batch, systems.order, systems.columns
    pitch, working = order + columns, systems.working
    routine = _routine(runtime, systems, scratch)
    work, panels, _ = range(len(routine.operands) + len(routine.outputs))[-len(scratch) :]
    panel_threads = min(budget.threads, power_of_two(order, _SPAN))
    tiles = tiling(runtime.driver, working, budget, 1, _SPAN, _SPAN)
    target = Target(order * pitch, pitch, is_updated=True, is_upper=systems.routine == "cholesky")

    def launch(file: str, groups: int, threads: int, **integers: int) -> Launch:
        macros, shape = {"BLOCK": BLOCK, "SPAN": _SPAN}, (batch * groups, threads)
        return _launch(routine, systems, file, *shape, integers, macros)

    def by_columns(file: str, count: int, times: int = 1, **integers: int) -> Launch:
        groups = times * ceil_divide(count, _SPAN)
        return launch(file, groups, min(budget.threads, _SPAN), **integers)

    def update(left: Factor, at: tuple[int, int], first: int, row: int, column: int) -> Launch:
        """From `row` and `column` on, subtract `left`, which lies `at`, times rows from `first`."""
        depth = left.inner.size
        right = Factor(even(batch, order * pitch), even(pitch - column, 1), even(depth, pitch))
        places = at, (work, first * pitch + column), (work, row * pitch + column)
        product = tiled_product(runtime, tiles, working, left, right, target, depth)
        return on_parts(product, [(number, n * working.itemsize) for number, n in places])

    yield by_columns("eliminate_load.c", pitch, ceil_divide(order, BLOCK))
    for first in range(0, order, BLOCK):
        end = min(first + BLOCK, order)
        yield launch("eliminate_panel.c", 1, panel_threads, first=first)
        if end < pitch:
            yield by_columns("eliminate_rows.c", pitch - end, first=first, start=end, goes_up=0)
        if end < order:
            panel = Factor(even(batch, BLOCK * order), even(order - end, 1), even(BLOCK, order))
            yield update(panel, (panels, BLOCK), first, end, end)
    for first in reversed(range(0, order if columns else 0, BLOCK)):
        yield by_columns("eliminate_rows.c", columns, first=first, start=order, goes_up=1)
        if first:
            depth = min(BLOCK, order - first)
            above = Factor(even(batch, order * pitch), even(first, pitch), even(depth, 1))
            yield update(above, (work, first), first, 0, order)


def _routine(
    runtime: Runtime, systems: Systems, scratch: Mapping[str, tuple[DType, Shape]]
) -> StackRoutine:
    operands = {"matrices": systems.matrices, **({"sides": systems.sides} if systems.sides else {})}
    flags = {"is_regular": (BOOL, ())} if systems.routine in FALLIBLE else {}
    outputs = {name: each[0] for name, each in {**systems.results(()), **flags, **scratch}.items()}
    headers = ("elimination.h",)
    return StackRoutine(runtime, systems.dtype, systems.working, operands, outputs, headers)


def _launch(
    routine: StackRoutine,
    systems: Systems,
    file: str,
    groups: int,
    threads: int,
    integers: Mapping[str, int],
    macros: Mapping[str, object],
) -> Launch:
    sizes = {"batch": systems.batch, "order": systems.order, "columns": systems.columns}
    sizes["shares_flag"] = systems.shares_flag
    flags = {f"IS_{name.upper()}": int(name == systems.routine) for name in ROUTINES}
    return routine.launch(file, groups, threads, {**sizes, **integers}, {**flags, **macros})
