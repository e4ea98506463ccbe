"""Matrix decompositions and determinants, by our kernels, by a library or through the host."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from xarrgpu._backends.cpu_libraries import decompose_on_host
from xarrgpu._backends.libraries import Libraries
from xarrgpu._dtypes import COMPLEX64, FLOAT16, FLOAT64, DType, canonical, real_part
from xarrgpu._engine import libraries
from xarrgpu._engine.capturing import call_with_host
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import dense
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.transfer import download, upload
from xarrgpu._functions import fallback, reductions
from xarrgpu._functions.elementwise import astype, conjugated, isfinite, isnan, where
from xarrgpu._functions.elimination import (
    FAILURES,
    checked,
    eliminate,
    is_eliminated,
)
from xarrgpu._functions.fallback import NO_LIBRARY
from xarrgpu._functions.householder import small_qr
from xarrgpu._functions.jacobi import small_spectrum
from xarrgpu._functions.lookup import look_up_along
from xarrgpu._functions.manipulation import (
    expand_dims,
    in_shape,
    matrix_transpose,
    reshape,
    with_shape,
)
from xarrgpu._functions.matrices import eye, tril
from xarrgpu._functions.matrix_stacks import working_dtype
from xarrgpu._functions.operands import ArrayLike, as_array
from xarrgpu._functions.sorting import argsort
from xarrgpu._kernels.elimination import FALLIBLE

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_FAILURES = {
    **FAILURES,
    "eig": "Eigenvalues did not converge",
    "eigvals": "Eigenvalues did not converge",
}
_HERMITIAN = frozenset(("eigh", "eigvalsh"))
_ITERATIVE = _HERMITIAN | {"eig", "eigvals", "svd"}


class EigResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class EighResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class QRResult(NamedTuple):
    Q: ndarray
    R: ndarray


class SlogdetResult(NamedTuple):
    sign: ndarray
    logabsdet: ndarray


class SVDResult(NamedTuple):
    U: ndarray
    S: ndarray
    Vh: ndarray


def matrices(x: ArrayLike, square: bool = False) -> ndarray:
    """Return `x` as a stack of matrices."""
    array = as_array(x)
    if array.ndim < 2:
        raise LinAlgError(f"Array must be at least two-dimensional, but has shape {array.shape}")
    if square and array.shape[-1] != array.shape[-2]:
        raise LinAlgError(f"Last 2 dimensions of the array must be square, not {array.shape[-2:]}")
    return array


def inexact_dtype(*arrays: ndarray) -> DType:
    """Return the type of a decomposition of `arrays`."""
    dtypes = [array.dtype if array.dtype.kind in "fc" else FLOAT64 for array in arrays]
    if FLOAT16 in dtypes:
        raise TypeError("array type float16 is unsupported in linalg: convert it to float32")
    return arrays[0]._runtime.implicit(np.result_type(*dtypes))


def run_routine(
    caller: str, routine: str, operands: Sequence[ndarray], **options: object
) -> list[ndarray]:
    """Run a routine of `numpy.linalg` on equal stacks, for the public function `caller`.

    What `cholesky`, `inv` and `solve` return must then be `checked`.
    """
    runtime, dtype = operands[0]._runtime, inexact_dtype(*operands)
    if operands[0].size == 0:
        # The results follow from the shapes alone.
        hosts = [np.empty(operand.shape, dtype) for operand in operands]
        results = [upload(runtime, h, h.dtype) for h in decompose_on_host(routine, hosts, options)]
        return [with_shape(result, result.shape) for result in _typed(routine, dtype, results)]
    if is_eliminated(routine, operands[0]):
        return eliminate(routine, dtype, operands)
    # Libraries take one matrix, or a stack with one axis.
    stack = operands[0].shape[:-2]
    flat = () if math.prod(stack) == 1 else (math.prod(stack),)
    if stack != flat:
        operands = [reshape(operand, (*flat, *operand.shape[-2:])) for operand in operands]
    if routine in FALLIBLE and not flat and runtime.driver.libraries:
        found, is_regular = _factorised(runtime.driver.libraries, routine, dtype, operands)
        return [in_shape(found, (*stack, *found.shape)), is_regular]
    results = call_with_host(
        lambda given: _typed(routine, dtype, _decompose(caller, routine, dtype, options, given)),
        operands,
    )
    return [with_shape(result, (*stack, *result.shape[len(flat) :])) for result in results]


def _typed(routine: str, dtype: DType, results: list[ndarray]) -> list[ndarray]:
    """A result's type must not depend on values, as that of NumPy's eigenvalues may."""
    if routine not in ("eig", "eigvals"):
        return results
    return [astype(result, np.promote_types(dtype, COMPLEX64), copy=False) for result in results]


@memoised
def _has_nan(array: ndarray) -> ndarray:
    return reductions.any(isnan(array))


@memoised
def _is_finite(array: ndarray) -> ndarray:
    return reductions.all(isfinite(array))


def _decompose(
    caller: str, routine: str, dtype: DType, options: dict[str, object], operands: Sequence[ndarray]
) -> list[ndarray]:
    runtime, first = operands[0]._runtime, operands[0]
    if routine in (*_HERMITIAN, "svd") and (
        small := small_spectrum(routine, first, dtype, options)
    ):
        return small
    # LAPACK refuses these, and other libraries iterate on them to no end.
    if routine == "svd" and first.dtype.kind in "fc" and _has_nan(first):
        raise LinAlgError("SVD did not converge: the matrix holds a NaN")
    if routine in ("eig", "eigvals") and not _is_finite(first):
        raise LinAlgError("Array must not contain infs or NaNs")
    library, reason = runtime.driver.libraries, NO_LIBRARY
    may_retry = routine in _ITERATIVE and not runtime.host_visible
    if library and may_retry and routine in _HERMITIAN and not _is_finite(first):
        library, reason = None, "this device's library cannot take infinities or NaN"
    try:
        if library:
            try:
                working = working_dtype(runtime, dtype)
                results = libraries.decompose(library, routine, operands, working, options)
                return [_with_precision(result, dtype) for result in results]
            except LinAlgError:
                if not may_retry:
                    raise
                reason = "this device's library did not converge"
        with fallback.announced(caller, reason, runtime, operands):
            hosts = [download(operand).astype(dtype, copy=False) for operand in operands]
            found = decompose_on_host(routine, hosts, options)
            return [upload(runtime, host, canonical(host.dtype)) for host in found]
    except LinAlgError as error:
        raise LinAlgError(_FAILURES.get(routine, str(error))) from None


def _factorised(
    library: Libraries, routine: str, dtype: DType, operands: Sequence[ndarray]
) -> tuple[ndarray, ndarray]:
    """Record `cholesky`, `inv` or `solve` of one matrix. Return the result and a flag."""
    first = operands[0]
    working = working_dtype(first._runtime, dtype)
    if routine == "inv":
        operands = [first, eye(len(first), None, 0, working, "F", device=first.device)]
    if routine == "cholesky":
        found, status = libraries.factorise(library, "cholesky", operands, working)
        found = tril(found)
    else:
        found, status = libraries.factorise(library, "solve", operands, working)
    return copy_as(found, dense(found.shape), dtype), status[:1] == 0


def _with_precision(result: ndarray, dtype: DType) -> ndarray:
    wanted = np.promote_types(dtype, COMPLEX64) if result.dtype.kind == "c" else real_part(dtype)
    return astype(result, wanted, copy=False)


def adjoint(array: ndarray) -> ndarray:
    return conjugated(matrix_transpose(array))


def cholesky(a: ArrayLike, /, *, upper: bool = False) -> ndarray:
    """Return the triangular factor of a positive-definite matrix, reading only that triangle."""
    return checked("cholesky", *_triangular_factor(a, upper))


@memoised
def _triangular_factor(a: ArrayLike, upper: bool) -> list[ndarray]:
    array = matrices(a, square=True)
    lower, *flags = run_routine(
        "linalg.cholesky", "cholesky", [matrix_transpose(array) if upper else array]
    )
    return [matrix_transpose(lower) if upper else lower, *flags]


@memoised
def qr(a: ArrayLike, mode: str = "reduced") -> QRResult | tuple[ndarray, ...] | ndarray:
    """Factor into orthonormal columns and an upper triangle."""
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"Unrecognized mode {mode!r}: use 'reduced', 'complete', 'r' or 'raw'")
    array = matrices(a)
    results = small_qr(array, inexact_dtype(array), mode) or run_routine(
        "linalg.qr", "qr", [array], mode=mode
    )
    if mode == "r":
        return results[0]
    return tuple(results) if mode == "raw" else QRResult(*results)


def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | ndarray:
    """Factor into `U * S @ Vh`, with the singular values `S` in descending order."""
    if compute_uv:
        return singular_factors("linalg.svd", matrices(a), full_matrices, hermitian)
    return singular_values("linalg.svd", matrices(a), hermitian)


def svdvals(x: ArrayLike, /) -> ndarray:
    return singular_values("linalg.svdvals", matrices(x))


def singular_values(caller: str, array: ndarray, hermitian: bool = False) -> ndarray:
    if hermitian:
        (values,) = run_routine(caller, "eigvalsh", [matrices(array, square=True)])
        return look_up_along(abs(values), argsort(-abs(values)), values.ndim - 1)
    return run_routine(caller, "svd", [array], compute_uv=False)[0]


def singular_factors(
    caller: str, array: ndarray, full_matrices: bool = False, hermitian: bool = False
) -> SVDResult:
    if not hermitian:
        full = bool(full_matrices)
        return SVDResult(*run_routine(caller, "svd", [array], full_matrices=full))
    values, vectors = run_routine(caller, "eigh", [matrices(array, square=True)])
    order = argsort(-abs(values))
    values = look_up_along(values, order, values.ndim - 1)
    vectors = look_up_along(vectors, expand_dims(order, -2), vectors.ndim - 1)
    signed = where(expand_dims(values, -2) < 0, -vectors, vectors)
    return SVDResult(vectors, abs(values), adjoint(signed))


def eigh(a: ArrayLike, UPLO: str = "L") -> EighResult:
    """Return the ascending eigenvalues and the eigenvectors of a Hermitian matrix."""
    return EighResult(*_hermitian("eigh", a, UPLO))


def eigvalsh(a: ArrayLike, UPLO: str = "L") -> ndarray:
    return _hermitian("eigvalsh", a, UPLO)[0]


def _hermitian(routine: str, a: ArrayLike, triangle: str) -> list[ndarray]:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    array = matrices(a, square=True)
    return run_routine(f"linalg.{routine}", routine, [array], UPLO=triangle.upper())


def eig(a: ArrayLike) -> EigResult:
    """Return the eigenvalues and the right eigenvectors. Both are complex, as from NumPy 2.5."""
    return EigResult(*_general("eig", a))


def eigvals(a: ArrayLike) -> ndarray:
    return _general("eigvals", a)[0]


def _general(routine: str, a: ArrayLike) -> list[ndarray]:
    return run_routine(f"linalg.{routine}", routine, [matrices(a, square=True)])


@memoised
def det(a: ArrayLike) -> ndarray:
    return run_routine("linalg.det", "det", [matrices(a, square=True)])[0]


@memoised
def slogdet(a: ArrayLike) -> SlogdetResult:
    """Return the sign of the determinant, and the logarithm of its magnitude."""
    return SlogdetResult(*run_routine("linalg.slogdet", "slogdet", [matrices(a, square=True)]))
