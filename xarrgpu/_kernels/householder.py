"""Plans the QR factorisation of matrices that fit local memory, for devices that run C."""

from __future__ import annotations

from xarrgpu._backends.base import Launch
from xarrgpu._kernels.budgets import Budget
from xarrgpu._kernels.matrix_stacks import (
    LOCAL_BYTES,
    SHARED_GROUP,
    StackRoutine,
    capacity_for,
    power_of_two,
)
from xarrgpu._kernels.tiling import ceil_divide

_SMALLEST_TEAM = 4


def plan(kept: int, routine: StackRoutine, budget: Budget) -> Launch | None:
    """R gets `kept` rows, and any Q as many columns. Return None if a matrix does not fit."""
    batch, rows, columns = (axes.size for axes in routine.operands["matrices"])
    has_q = "q" in routine.outputs
    elements = (rows + 1) * (columns + has_q * kept)
    # Each matrix has an element of padding.
    room = min(budget.local_bytes, LOCAL_BYTES) // routine.working.itemsize - 1
    if (capacity := capacity_for(elements, room)) is None:
        return None
    team = min(power_of_two(max(columns, has_q * kept), _SMALLEST_TEAM), budget.threads)
    teams = max(min(min(budget.threads, SHARED_GROUP) // team, room // (capacity + 1)), 1)
    integers = {"batch": batch, "rows": rows, "columns": columns, "kept": kept}
    macros = {"TEAM": team, "CAPACITY": capacity, "HAS_Q": int(has_q)}
    return routine.launch("qr.c", ceil_divide(batch, teams), teams * team, integers, macros)
