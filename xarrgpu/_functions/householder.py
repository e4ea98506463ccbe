"""The QR factorisation of small matrices, by our own kernel."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from xarrgpu._dtypes import DType
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions.matrix_stacks import run_on_stack
from xarrgpu._kernels.householder import plan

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
    outputs = {name: (dtype, (*stack, *shape)) for name, shape in shapes.items()}
    return run_on_stack("qr", partial(plan, kept), array, dtype, outputs)
