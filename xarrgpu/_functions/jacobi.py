"""Eigenvalues of small Hermitian matrices and singular values of any, by our own kernel."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from xarrgpu._dtypes import BOOL, DType, real_part
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions.manipulation import matrix_transpose
from xarrgpu._functions.matrix_stacks import all_are_set, run_on_stack
from xarrgpu._kernels.jacobi import plan

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def small_spectrum(
    routine: str, array: ndarray, dtype: DType, options: Mapping[str, object]
) -> list[ndarray] | None:
    """Run `eigh`, `eigvalsh` or `svd`, and wait. Return None where a library must do it."""
    driver, (rows, columns) = array._runtime.driver, array.shape[-2:]
    has_vectors = routine == "eigh" or (routine == "svd" and bool(options.get("compute_uv", True)))
    if driver.traits.kernel_style != "groups" or not driver.limits.float64:
        return None
    # The host's vectors have NumPy's signs, as do most of a library's for a single matrix.
    if has_vectors and not (driver.libraries and math.prod(array.shape[:-2]) > 1):
        return None
    if rows != columns and options.get("full_matrices"):
        return None
    triangle = None if routine == "svd" else str(options.get("UPLO", "L"))
    found = rotated(array, dtype, triangle, has_vectors)
    return found[1:] if found and all_are_set(found[0]) else None


@memoised
def rotated(
    array: ndarray, dtype: DType, triangle: str | None, has_vectors: bool
) -> list[ndarray] | None:
    """Return flags, and then NumPy's results. A Hermitian matrix is read from `triangle`.

    A matrix has no results unless its flag is set: it may hold extreme values, or lack full rank.
    """
    *stack, rows, columns = array.shape
    if rows < columns:
        found = rotated(matrix_transpose(array), dtype, triangle, has_vectors)
        if not (found and has_vectors):
            return found
        flags, u, values, vh = found
        return [flags, matrix_transpose(vh), values, matrix_transpose(u)]
    results = {"values": (real_part(dtype), (*stack, columns))}
    tall, square = (dtype, array.shape), (dtype, (*stack, columns, columns))
    if has_vectors:
        results = (
            results | {"vectors": square} if triangle else {"u": tall, **results, "vh": square}
        )
    name = "svd" if triangle is None else "eigh" if has_vectors else "eigvalsh"
    outputs = {"is_done": (BOOL, (math.prod(stack),)), **results}
    return run_on_stack(name, partial(plan, triangle), array, dtype, outputs)
