"""The QR factorisation of small matrices, by our own kernel."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from xarrgpu._dtypes import DType
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import label_for, submit
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions.elimination import working_dtype
from xarrgpu._functions.repeated_elements import cast
from xarrgpu._kernels.budgets import within_budget
from xarrgpu._kernels.householder import plan
from xarrgpu._kernels.matrix_stacks import StackRoutine, stack_of
from xarrgpu._runtime.observing import labelled

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


@memoised
def small_qr(array: ndarray, dtype: DType, mode: str) -> list[ndarray] | None:
    """Return the factors of a mode of `qr`, or None if they are for a library to compute."""
    runtime, (*stack, rows, columns) = array._runtime, array.shape
    if runtime.host_visible or mode == "raw" or not array.size:
        return None
    kept = rows if mode == "complete" else min(rows, columns)
    shapes = {"r": (kept, columns)} if mode == "r" else {"q": (rows, kept), "r": (kept, columns)}
    array, working = cast(array, dtype), working_dtype(runtime, dtype)
    operands = {"matrices": stack_of(array.shape, array._layout.strides)}
    routine = StackRoutine(runtime, dtype, working, operands, dict.fromkeys(shapes, dtype))
    if (work := within_budget(runtime.driver, partial(plan, routine, kept))) is None:
        return None
    factors = [allocate(runtime, dtype, dense((*stack, *shape))) for shape in shapes.values()]
    submit(labelled(work, label_for("qr", (array, *factors))), (array,), factors)
    return factors
