"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import operator
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from xarrgpu._dtypes import FLOAT16, FLOAT32, DType, HostArray, real_part
from xarrgpu._engine.calls import in_one_step
from xarrgpu._engine.folding import reduced_layout
from xarrgpu._engine.layout import SCALAR, broadcast_shape, dense, result_layout
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import run_on_host
from xarrgpu._engine.tensor import Tensor, refuse_if_absurd
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions import reductions
from xarrgpu._functions.application import check_cast
from xarrgpu._functions.elementwise import astype, conjugated, multiply, squared_magnitude
from xarrgpu._functions.manipulation import (
    as_vector,
    expand_dims,
    in_shape,
    matrix_transpose,
    moveaxis,
    ravel,
    reinterpret,
    reshape,
)
from xarrgpu._functions.matrix_product import matrix_product, sum_of_products, with_axes
from xarrgpu._functions.operands import ArrayLike, as_arrays, named_dtype, new_shape
from xarrgpu._functions.outputs import deliver, sole_output, with_output
from xarrgpu._functions.placement import common_dtype
from xarrgpu._functions.repeated_elements import cast, on_distinct
from xarrgpu._functions.shapes import with_rank
from xarrgpu._kernels.geometry import Shape

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = [
    "cross",
    "dot",
    "inner",
    "kron",
    "matmul",
    "matvec",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
    "vecmat",
]

# From this length, the CPU backend gives a product of two vectors to BLAS.
_LONG_VECTOR = 1 << 16
# And from this length, complex rows.
_LONG_ROW = 16
# BLAS sums so many float32 squares at a time, and those sums are added pairwise.
_SQUARED_RUN = 1 << 14
_UFUNC_DEFAULTS = {"axes": None, "casting": "same_kind", "order": "K", "signature": None}

_Product = TypeVar("_Product", bound=Callable[..., "ndarray"])


class _Call:
    """The operands and the output of a generalised ufunc with core axes."""

    def __init__(
        self,
        name: str,
        given: Sequence[ArrayLike],
        ranks: Sequence[int],
        out: ArrayLike,
        dtype: DTypeLike | None,
        options: Mapping[str, object],
    ) -> None:
        for option, value in options.items():
            if option not in (*_UFUNC_DEFAULTS, "subok"):
                raise TypeError(f"{name}() got an unexpected keyword argument {option!r}")
            if value != _UFUNC_DEFAULTS.get(option, value):
                raise NotImplementedError(f"{name} does not support {option}={value!r}")
        self.name = name
        self.out = sole_output(out)
        arrays = with_output(given, self.out)
        for number, (array, rank) in enumerate(zip(arrays, ranks, strict=True)):
            if array.ndim < rank:
                raise ValueError(
                    f"{name}: operand {number} does not have enough dimensions: "
                    f"it has {array.ndim} and needs {rank}"
                )
        self.dtype = common_dtype(*arrays)
        if dtype is not None:
            self.dtype = named_dtype(arrays[0]._runtime, dtype)
            for each in arrays:
                check_cast(each.dtype, self.dtype, "same_kind")
            arrays = [cast(each, self.dtype) for each in arrays]
        self.left, self.right = arrays

    def require_match(self, first: int, second: int) -> None:
        if first != second:
            raise ValueError(
                f"{self.name}: mismatch in the core dimension of shapes {self.left.shape} and "
                f"{self.right.shape}: size {second} is different from {first}"
            )

    def multiply(self, left: ndarray, right: ndarray, ranks: tuple[int, int]) -> ndarray:
        """Multiply stacks of vectors or of matrices, as each one's rank says."""
        if ranks[1] == 2:
            right = matrix_transpose(right)
        self.require_match(left.shape[-1], right.shape[-1])
        stack = broadcast_shape(left.shape[: -ranks[0]], right.shape[: -ranks[1]])
        core = left.shape[-ranks[0] : -1] + right.shape[-ranks[1] : -1]
        left, right = (
            with_axes(each, [*[None] * (len(stack) + rank - each.ndim), *range(each.ndim)])
            for each, rank in zip((left, right), ranks, strict=True)
        )
        result = matrix_product(left, right, len(stack), 1, self.dtype, (*stack, *core))
        return self.deliver(result, core)

    def deliver(self, result: ndarray, core: Shape = ()) -> ndarray:
        out = self.out
        if out is not None and out.shape[max(out.ndim - len(core), 0) :] != core:
            raise ValueError(f"{self.name}: out has shape {out.shape}, not {result.shape}")
        return deliver(result, out, self.name)


def _updating_in_one_step(product: _Product) -> _Product:
    """Where the output is an operand, let no other thread write to it meanwhile."""

    @functools.wraps(product)
    def guarded(x1: ArrayLike, x2: ArrayLike, /, out: ArrayLike = None, **options: Any) -> ndarray:
        target = sole_output(out)
        if not (isinstance(target, Tensor) and (target is x1 or target is x2)):
            return product(x1, x2, out, **options)
        # An upload may wait, so it comes first.
        operands = with_output((x1, x2), target)
        return in_one_step(target, lambda: product(*operands, out, **options))

    return typing.cast(_Product, guarded)


# The operator `@` calls this, and not the public function.
@memoised
@_updating_in_one_step
def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    out: ArrayLike = None,
    *,
    dtype: DTypeLike | None = None,
    **options: object,
) -> ndarray:
    """Multiply matrices, or stacks of them. A vector on the left is a row, or else a column."""
    call = _Call("matmul", (x1, x2), (1, 1), out, dtype, options)
    left, right = call.left, call.right
    if left.ndim == right.ndim == 1:
        call.require_match(left.size, right.size)
        return call.deliver(_vector_product(left, right, call.dtype))
    return call.multiply(left, right, (min(left.ndim, 2), min(right.ndim, 2)))


def _vector_product(left: ndarray, right: ndarray, dtype: DType) -> ndarray:
    # On the host BLAS is the faster for long vectors.
    if left.size < _LONG_VECTOR or not left._runtime.host_visible:
        return sum_of_products(left, right, 0, dtype)
    return matrix_product(left, right, 0, 1, dtype, ())


def _conjugate_product(left: ndarray, right: ndarray, axis: int, dtype: DType) -> ndarray:
    """Sum the conjugate of `left` times `right` along a negative axis."""
    if left.ndim == right.ndim == 1 and dtype.kind != "c":
        return _vector_product(left, right, dtype)
    # On the host BLAS is many times as fast for complex rows.
    is_complex = dtype.kind == "c" and left.dtype == right.dtype
    is_by_rows = axis == -1 and left.shape[-1] >= _LONG_ROW and left.size and right.size
    if not (left._runtime.host_visible and is_complex and is_by_rows):
        return sum_of_products(conjugated(left), right, axis, dtype)
    products = result_layout(left._layout, right._layout)
    refuse_if_absurd(left._runtime, products, dtype)
    result = allocate(
        left._runtime, dtype, reduced_layout(products, (len(products.shape) - 1,), False)
    )
    run_on_host("vecdot", np.vecdot, (left, right), (result,))
    return result


def sum_of_squares(array: ndarray, axes: Shape, keepdims: bool) -> ndarray:
    """Return the sum of the squared magnitudes of an inexact array."""
    is_whole = len(axes) == array.ndim and array._layout.is_dense and array.dtype != FLOAT16
    if not (array._runtime.host_visible and is_whole and array.size >= _LONG_VECTOR):
        return reductions.sum(squared_magnitude(array), axes, keepdims=keepdims)
    parts = reinterpret(ravel(array, "K"), real_part(array.dtype))
    if parts.dtype == FLOAT32:
        total = allocate(array._runtime, FLOAT32, SCALAR)
        run_on_host("sum of squares", _squares_in_runs, (parts,), (total,))
    else:
        total = _vector_product(parts, parts, parts.dtype)
    return reshape(total, (1,) * array.ndim) if keepdims else total


def _squares_in_runs(vector: HostArray, total: HostArray) -> None:
    """BLAS adds in turn, which over a whole float32 vector would lose half the digits."""
    whole = len(vector) // _SQUARED_RUN * _SQUARED_RUN
    runs, rest = vector[:whole].reshape(-1, _SQUARED_RUN), vector[whole:]
    total[...] = np.vecdot(runs, runs).sum() + rest @ rest


@_updating_in_one_step
def matvec(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    out: ArrayLike = None,
    *,
    dtype: DTypeLike | None = None,
    **options: object,
) -> ndarray:
    """Multiply each matrix by its vector."""
    call = _Call("matvec", (x1, x2), (2, 1), out, dtype, options)
    return call.multiply(call.left, call.right, (2, 1))


@_updating_in_one_step
def vecmat(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    out: ArrayLike = None,
    *,
    dtype: DTypeLike | None = None,
    **options: object,
) -> ndarray:
    """Multiply the conjugate of each vector by its matrix."""
    call = _Call("vecmat", (x1, x2), (1, 2), out, dtype, options)
    return call.multiply(on_distinct(conjugated, call.left), call.right, (1, 2))


@_updating_in_one_step
def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    out: ArrayLike = None,
    *,
    axis: int = -1,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    **options: object,
) -> ndarray:
    """Sum the conjugate of `x1` times `x2` along `axis`, broadcasting the other axes."""
    call = _Call("vecdot", (x1, x2), (1, 1), out, dtype, options)
    left, right = call.left, call.right
    first, second = (normalize_axis_index(axis, each.ndim) - each.ndim for each in (left, right))
    call.require_match(left.shape[first], right.shape[second])
    if first != second:
        left, right, first = moveaxis(left, first, -1), moveaxis(right, second, -1), -1
    result = _conjugate_product(left, right, first, call.dtype)
    if keepdims:
        result, kept = expand_dims(result, axis), call.out
        if kept is not None and (kept.ndim < result.ndim or kept.shape[axis] != 1):
            raise ValueError(f"vecdot: out has shape {kept.shape}, not {result.shape}")
    return call.deliver(result)


def dot(a: ArrayLike, b: ArrayLike, out: ArrayLike = None) -> ndarray:
    """Sum over the last axis of `a` and the last but one, or only, axis of `b`."""
    left, right = with_output((a, b), out)
    if left.ndim == 0 or right.ndim == 0:
        result = multiply(left, right)
    elif left.ndim == 1 and left.shape == right.shape and left.dtype is right.dtype:
        result = _vector_product(left, right, left.dtype)
    else:
        result = _contract("dot", left, right, (left.ndim - 1,), (max(right.ndim - 2, 0),))
    if out is not None and (out.shape, out.dtype) != (result.shape, result.dtype):
        raise ValueError(
            f"dot: out must be {result.dtype} with shape {result.shape}, "
            f"not {out.dtype} with shape {out.shape}"
        )
    return deliver(result, out, "dot")


def vdot(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    """Sum the conjugate of `a` times `b`, each taken in C order."""
    left, right = as_arrays(a, b)
    if left.size != right.size:
        raise ValueError(f"vdot: the sizes {left.size} and {right.size} differ")
    if left._runtime.host_visible and all(each._layout.is_c_contiguous for each in (left, right)):
        return _conjugate_product(as_vector(left), as_vector(right), -1, common_dtype(left, right))
    right, axes = in_shape(right, left.shape), tuple(range(left.ndim))
    return sum_of_products(conjugated(left), right, axes, common_dtype(left, right))


def inner(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    """Sum over the last axis of each operand."""
    left, right = as_arrays(a, b)
    if left.ndim == 0 or right.ndim == 0:
        return multiply(left, right)
    return _contract("inner", left, right, (left.ndim - 1,), (right.ndim - 1,))


def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> ndarray:
    """Sum over pairs of axes: two sequences of them, or the last and the first `axes`."""
    left, right = as_arrays(a, b)
    if isinstance(axes, Sequence | np.ndarray):
        first, second = axes
    else:
        count = operator.index(axes)
        first, second = range(-count, 0), range(count)
    first, second = normalize_axis_tuple(first, left.ndim), normalize_axis_tuple(second, right.ndim)
    result = _contract("tensordot", left, right, first, second)
    return result if result.ndim else reshape(result, ())


def _contract(name: str, left: ndarray, right: ndarray, first: Shape, second: Shape) -> ndarray:
    if [left.shape[axis] for axis in first] != [right.shape[axis] for axis in second]:
        raise ValueError(
            f"{name}: shapes {left.shape} and {right.shape} are not aligned "
            f"on axes {first} and {second}"
        )
    dtype = common_dtype(left, right)
    if left.ndim == right.ndim == len(first) == 1:
        return _vector_product(left, right, dtype)
    rows = [axis for axis in range(left.ndim) if axis not in first]
    columns = [axis for axis in range(right.ndim) if axis not in second]
    shape = new_shape([left.shape[k] for k in rows] + [right.shape[k] for k in columns])
    left, right = with_axes(left, [*rows, *first]), with_axes(right, [*columns, *second])
    return matrix_product(left, right, 0, len(first), dtype, shape)


def outer(a: ArrayLike, b: ArrayLike, out: ArrayLike = None) -> ndarray:
    """Multiply each element of `a` by each of `b`."""
    left, right = with_output((a, b), out)
    return multiply(reshape(left, (left.size, 1)), reshape(right, (1, right.size)), out=out)


def kron(a: ArrayLike, b: ArrayLike) -> ndarray:
    """Return the block array in which each element of `a` scales a copy of `b`."""
    left, right = as_arrays(a, b)
    if left.ndim == 0 or right.ndim == 0:
        return multiply(left, right)
    rank = max(left.ndim, right.ndim)
    blocks, within = (with_rank(each.shape, rank) for each in (left, right))
    left = reshape(left, [extent for count in blocks for extent in (count, 1)])
    right = reshape(right, [extent for count in within for extent in (1, count)])
    product = astype(multiply(left, right), common_dtype(left, right), "C", copy=False)
    return reshape(product, tuple(map(operator.mul, blocks, within)))


def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> ndarray:
    """Return cross products. Two components stand for three, of which the last is zero."""
    arrays = as_arrays(a, b)
    if not all(array.ndim for array in arrays):
        raise ValueError("cross: at least one operand has zero dimensions")
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = moveaxis(arrays[0], axisa, 0), moveaxis(arrays[1], axisb, 0)
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"cross: vectors must have 2 or 3 components, not {len(u)} and {len(v)}")
    shape = broadcast_shape(u.shape[1:], v.shape[1:])

    def component(i: int, j: int) -> ndarray:
        if i >= len(u) or j >= len(v):
            return -(u[j, ...] * v[i, ...])
        if j >= len(u) or i >= len(v):
            return u[i, ...] * v[j, ...]
        return u[i, ...] * v[j, ...] - u[j, ...] * v[i, ...]

    if len(u) == len(v) == 2:
        return component(0, 1)
    place = normalize_axis_index(axisc, len(shape) + 1)
    result = allocate(u._runtime, common_dtype(u, v), dense((*shape, 3)))
    for k in range(3):
        result[..., k] = component((k + 1) % 3, (k + 2) % 3)
    return result if place == len(shape) else moveaxis(result, -1, place)
