"""Plans Jacobi's method, in float64, for matrices that fit a GPU's local memory."""

from __future__ import annotations

from xarrgpu._backends.base import Launch
from xarrgpu._kernels.budgets import Budget
from xarrgpu._kernels.matrix_stacks import LOCAL_BYTES, StackRoutine, capacity_for, power_of_two
from xarrgpu._kernels.tiling import ceil_divide

# A sweep takes a round for each column, so a library is the faster for more.
_MOST_COLUMNS = 64
# Each thread of a pair adds up the partial sums of all.
_MOST_LANES = 16


def plan(triangle: str | None, routine: StackRoutine, budget: Budget) -> Launch | None:
    """A Hermitian matrix is read from `triangle`. Return None if a matrix does not fit."""
    batch, rows, columns = (axes.size for axes in routine.operands["matrices"])
    has_vectors, itemsize = (
        not {"vectors", "u"}.isdisjoint(routine.outputs),
        routine.working.itemsize,
    )
    pairs = power_of_two(ceil_divide(columns, 2), 1)
    lanes = min(power_of_two(rows, 2), _MOST_LANES, budget.threads // pairs)
    # Each thread has three partial sums.
    room = (min(budget.local_bytes, LOCAL_BYTES) - pairs * lanes * (itemsize + 16)) // itemsize - 1
    capacity = capacity_for((rows + has_vectors * columns | 1) * columns, room)
    if columns > _MOST_COLUMNS or lanes < 2 or capacity is None:
        return None
    integers = {"rows": rows, "columns": columns, "is_upper": int(triangle == "U")}
    macros = {
        "IS_HERMITIAN": int(triangle is not None),
        "HAS_VECTORS": int(has_vectors),
        "LANES": lanes,
        "CAPACITY": capacity,
    }
    return routine.launch("jacobi.c", batch, pairs * lanes, integers, macros)
