"""Linear systems, inverses, least squares and rank."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from xarrgpu._dtypes import FLOAT64, INT32, INT64, DType, real_part
from xarrgpu._engine.layout import broadcast_shape, dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions import reductions
from xarrgpu._functions.decompositions import (
    adjoint,
    inexact_dtype,
    matrices,
    run_routine,
    singular_factors,
    singular_values,
)
from xarrgpu._functions.elementwise import astype, squared_magnitude, where
from xarrgpu._functions.elimination import checked
from xarrgpu._functions.manipulation import broadcast_to, expand_dims, moveaxis, reshape
from xarrgpu._functions.operands import ArrayLike, as_array, as_arrays, input_array
from xarrgpu._functions.precision import on_host_without_float64
from xarrgpu._functions.products import matmul

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_NOT_GIVEN: Any = object()


def inv(a: ArrayLike) -> ndarray:
    """Return the inverse. A singular matrix raises LinAlgError, so this waits for the device."""
    return inverse("linalg.inv", a)


def inverse(caller: str, a: ArrayLike) -> ndarray:
    return checked("inv", *_inverse(caller, a))


@memoised
def _inverse(caller: str, a: ArrayLike) -> list[ndarray]:
    return run_routine(caller, "inv", [matrices(a, square=True)])


def solve(a: ArrayLike, b: ArrayLike) -> ndarray:
    """Solve `a @ x = b`. Only a `b` with one axis is a vector; any other is a stack of matrices."""
    return checked("solve", *_solution("linalg.solve", a, b))


@memoised
def _solution(caller: str, a: ArrayLike, b: ArrayLike) -> list[ndarray]:
    a, b = as_arrays(a, b)
    order = matrices(a, square=True).shape[-1]
    dtype, columns = inexact_dtype(a, b), expand_dims(b, 1) if b.ndim == 1 else b
    if b.ndim == 0 or columns.shape[-2] != order:
        raise ValueError(f"solve: b has shape {b.shape}, but the matrix has {order} rows")
    stack = broadcast_shape(a.shape[:-2], columns.shape[:-2])
    shape = (*stack, *b.shape[-2:])
    if 0 in shape:
        # A singular matrix is an error even without right sides.
        flags = run_routine(caller, "inv", [a])[1:] if order and all(stack) else []
        return [allocate(a._runtime, dtype, dense(shape)), *flags]
    columns = broadcast_to(columns, (*stack, *columns.shape[-2:]))
    if a.size == order * order and math.prod(stack) > 1:
        # One factorisation serves every right-hand side.
        beside = moveaxis(columns, -2, 0)
        operands = [reshape(a, (order, order)), reshape(beside, (order, -1))]
        found, *flags = run_routine(caller, "solve", operands)
        return [moveaxis(reshape(found, beside.shape), 0, -2), *flags]
    found, *flags = run_routine(caller, "solve", [broadcast_to(a, (*stack, order, order)), columns])
    return [reshape(found, shape) if b.ndim == 1 else found, *flags]


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> ndarray:
    """Solve `tensordot(a, x, x.ndim) = b`, after moving `axes` of `a` to the end."""
    tensor, values = as_arrays(a, b)
    if axes is not None:
        moved = normalize_axis_tuple(axes, tensor.ndim)
        tensor = moveaxis(tensor, moved, range(-len(moved), 0))
    shape = tensor.shape[values.ndim - tensor.ndim :]
    order = math.prod(shape)
    if tensor.size != order * order:
        raise LinAlgError(
            f"tensorsolve: the first {values.ndim} axes of shape {tensor.shape} must hold "
            "as many elements as the others"
        )
    square = reshape(tensor, (order, order))
    found = _solution("linalg.tensorsolve", square, reshape(values, values.size))
    return reshape(checked("solve", *found), shape)


def tensorinv(a: ArrayLike, ind: int = 2) -> ndarray:
    """Return the inverse of `a` under `tensordot` over `ind` axes."""
    tensor = as_array(a)
    if operator.index(ind) <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    first, last = tensor.shape[:ind], tensor.shape[ind:]
    square = reshape(tensor, (math.prod(last), math.prod(first)))
    return reshape(inverse("linalg.tensorinv", square), (*last, *first))


def _default_tolerance(array: ndarray, dtype: DType) -> float:
    return max(array.shape[-2:]) * float(np.finfo(dtype).eps)


def _for_each_matrix(tolerance: ArrayLike, values: ndarray) -> ArrayLike:
    """Line a tolerance up with a stack of singular values."""
    if isinstance(tolerance, int | float):
        return tolerance
    return expand_dims(input_array(tolerance, values), -1)


def _reciprocals(values: ndarray, relative: ArrayLike) -> tuple[ndarray, ndarray]:
    """Return which singular values count, and their reciprocals among zeros."""
    counts = values > _for_each_matrix(relative, values) * values[..., :1]
    return counts, where(counts, 1 / values, 0)


def pinv(
    a: ArrayLike, rcond: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = _NOT_GIVEN
) -> ndarray:
    """Return the pseudo-inverse. The tolerance is 1e-15, or `max(M, N) * eps` with `rtol=None`."""
    if rtol is _NOT_GIVEN:
        rtol = 1e-15
    elif rcond is not None:
        raise ValueError("pinv takes rcond or rtol, not both")
    array = matrices(input_array(a, rcond, rtol))
    u, values, vh = singular_factors("linalg.pinv", array, hermitian=hermitian)
    relative = rtol if rcond is None else rcond
    if relative is None:
        relative = _default_tolerance(array, values.dtype)
    _, reciprocals = _reciprocals(values, relative)
    return matmul(adjoint(vh), expand_dims(reciprocals, -1) * adjoint(u))


@on_host_without_float64
def matrix_rank(
    A: ArrayLike, tol: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None
) -> ndarray | int:
    """Count the singular values above `tol`, or above `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes tol or rtol, not both")
    array = input_array(A, tol, rtol)
    if array.ndim < 2:
        return int(reductions.any(array))
    values = singular_values("linalg.matrix_rank", array, hermitian)
    if tol is None:
        relative = _default_tolerance(array, values.dtype) if rtol is None else rtol
        counts, _ = _reciprocals(values, relative)
    else:
        counts = values > _for_each_matrix(tol, values)
    return reductions.sum(counts, -1, INT64)


@on_host_without_float64
def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Return the shortest least-squares solution, its residuals, rank and singular values."""
    matrix, values = as_arrays(a, b)
    return least_squares("linalg.lstsq", matrix, values, rcond)


def least_squares(
    caller: str, a: ndarray, b: ndarray, rcond: float | None
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"Incompatible dimensions for least squares: {a.shape} and {b.shape}")
    runtime, dtype, (rows, unknowns) = a._runtime, inexact_dtype(a, b), a.shape
    # NumPy's default tolerance is that of double precision, whatever the operands have.
    working = runtime.implicit(np.promote_types(dtype, FLOAT64))
    a = astype(a, working, copy=False)
    columns = astype(b if b.ndim == 2 else expand_dims(b, 1), working, copy=False)
    relative = _default_tolerance(a, working) if rcond is None else float(rcond)
    if not 0 < relative < 1:
        relative = float(np.finfo(working).epsneg)
    u, values, vh = singular_factors(caller, a)
    counts, reciprocals = _reciprocals(values, relative)
    solution = matmul(adjoint(vh), expand_dims(reciprocals, 1) * matmul(adjoint(u), columns))
    rank = reductions.sum(counts, 0, INT32)
    if rows > unknowns and rank == unknowns:
        residuals = reductions.sum(squared_magnitude(columns - matmul(a, solution)), 0)
    else:
        residuals = allocate(runtime, values.dtype, dense((0,)))
    return (
        astype(reshape(solution, (unknowns, *b.shape[1:])), dtype, copy=False),
        astype(residuals, real_part(dtype), copy=False),
        rank,
        astype(values, real_part(dtype), copy=False),
    )
