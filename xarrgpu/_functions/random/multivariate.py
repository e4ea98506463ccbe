"""The distributions of vectors."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from xarrgpu._dtypes import INT64, DType
from xarrgpu._engine.layout import dense
from xarrgpu._engine.tensor import Tensor
from xarrgpu._errors import user_stack_level
from xarrgpu._functions import decompositions, reductions
from xarrgpu._functions.application import constant
from xarrgpu._functions.creation import zeros
from xarrgpu._functions.elementwise import exp, log, maximum, where
from xarrgpu._functions.joining import stack
from xarrgpu._functions.manipulation import broadcast_to, reshape
from xarrgpu._functions.operands import ArrayLike, as_array, new_shape, runtime_of
from xarrgpu._functions.placement import as_piece
from xarrgpu._functions.products import matmul
from xarrgpu._functions.random.draws import Draw, result_shape
from xarrgpu._functions.random.parameters import (
    LARGEST_URN,
    PROBABILITY,
    Parameter,
    holds_anywhere,
    real,
    refuse,
    trials,
)
from xarrgpu._functions.random.state import Philox4x32
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# From counts, and the masses of two groups of outcomes, to the share of the first group.
_Split: TypeAlias = "Callable[[ndarray, ndarray, ndarray], ndarray]"


def _leading(size: Any) -> Shape:
    return () if size is None else new_shape(size)


def dirichlet(bits: Philox4x32, alpha: ArrayLike, size: Any, may_be_zero: bool) -> ndarray:
    alpha = real(alpha)
    if alpha.ndim != 1:
        error = ValueError if alpha.ndim else TypeError
        raise error(f"alpha must be one-dimensional, not of shape {alpha.shape}")
    refuse(*((alpha < 0, "alpha < 0") if may_be_zero else (alpha <= 0, "alpha <= 0")))
    draw = Draw(bits, (*_leading(size), alpha.size), alpha)
    factor, exponent = draw.gamma_parts(*draw.parameters)
    if alpha.size == 0:
        return factor
    # Relative to the largest, since small alphas give gamma variates that all underflow.
    limits, logs = np.finfo(draw.real), log(factor) + exponent
    shares = exp(logs - maximum(reductions.max(logs, -1, keepdims=True), limits.min))
    return draw.finish(shares / maximum(reductions.sum(shares, -1, keepdims=True), limits.tiny))


def multinomial(bits: Philox4x32, n: ArrayLike, pvals: ArrayLike, size: Any) -> ndarray:
    n, pvals = trials(n), real(pvals, "pvals", PROBABILITY)
    if pvals.ndim == 0 or pvals.shape[-1] == 0:
        raise ValueError(f"pvals must have a last axis with outcomes, not shape {pvals.shape}")
    *batch, outcomes = pvals.shape
    # The last outcome gets whatever probability the others leave.
    last = 1 - pvals[..., :-1].sum(-1)
    refuse(last < -max(1e-12, 4 * float(np.finfo(pvals.dtype).eps)), "sum(pvals[:-1]) > 1.0")
    shape = result_shape(size, [n.shape, tuple(batch)])
    runtime = runtime_of((n, pvals))
    dtype = runtime.working(pvals.dtype)
    masses = _padded(pvals, dtype, runtime)
    masses[..., outcomes - 1] = maximum(as_array(last.astype(dtype), runtime), 0)

    def split(counts: ndarray, first: ndarray, second: ndarray) -> ndarray:
        chance = where(first > 0, first / (first + second), 0)
        return Draw(bits, counts.shape, counts, chance).binomial(counts, chance)

    return _shared_out(broadcast_to(as_array(n, runtime), shape), masses, outcomes, split)


def multivariate_hypergeometric(
    bits: Philox4x32, colors: ArrayLike, nsample: int, size: Any, method: str
) -> ndarray:
    if method not in ("count", "marginals"):
        raise ValueError(f'method must be "count" or "marginals", not {method!r}')
    try:
        wanted = operator.index(nsample)
    except synchronous(TypeError):
        raise ValueError(f"nsample must be an integer, not {nsample!r}") from None
    given = as_piece(colors)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ValueError(
            f"colors must be a one-dimensional sequence of integers, not {given.dtype} "
            f"with shape {given.shape}"
        )
    amounts, runtime = trials(given, "colors"), runtime_of((given,))
    message = f"sum(colors) must be less than {LARGEST_URN + 1}"
    refuse(amounts > LARGEST_URN, message)
    if (total := int(amounts.sum())) > LARGEST_URN:
        raise ValueError(message)
    if not 0 <= wanted <= total:
        raise ValueError(f"nsample must be from 0 to sum(colors), {total}, not {wanted}")

    def split(counts: ndarray, first: ndarray, second: ndarray) -> ndarray:
        return Draw(bits, counts.shape, counts, first).hypergeometric(first, second, counts)

    counts = constant(runtime, wanted, INT64, dense(_leading(size)))
    return _shared_out(counts, _padded(amounts, INT64, runtime), amounts.size, split)


def _padded(masses: Parameter, dtype: DType, runtime: Runtime) -> ndarray:
    """Fill the last axis with zeros, up to a power of two."""
    *batch, outcomes = masses.shape
    padded = zeros((*batch, 1 << (outcomes - 1).bit_length()), dtype, device=runtime.device)
    padded[..., :outcomes] = masses
    return padded


def _shared_out(totals: ndarray, masses: ndarray, outcomes: int, split: _Split) -> ndarray:
    """Split counts between the halves of the padded outcomes, then their halves, and so on."""
    pairs = []
    while masses.shape[-1] > 1:
        pairs.append((masses[..., ::2], masses[..., 1::2]))
        masses = operator.add(*pairs[-1])
    counts = totals[..., None]
    for first, second in reversed(pairs):
        taken = split(counts, first, second)
        counts = reshape(stack((taken, counts - taken), -1), (*totals.shape, 2 * first.shape[-1]))
    return counts[..., :outcomes].copy()


def multivariate_normal(
    bits: Philox4x32,
    mean: ArrayLike,
    cov: ArrayLike,
    size: Any,
    check_valid: str,
    tol: float,
    method: str,
) -> ndarray:
    if method not in ("svd", "eigh", "cholesky"):
        raise ValueError(f"method must be 'svd', 'eigh' or 'cholesky', not {method!r}")
    if check_valid not in ("warn", "raise", "ignore"):
        raise ValueError(f"check_valid must be 'warn', 'raise' or 'ignore', not {check_valid!r}")
    mean, cov = real(mean), real(cov)
    if mean.ndim != 1 or mean.size == 0 or cov.shape != mean.shape * 2:
        raise ValueError(
            "mean must be one-dimensional and not empty, and cov square with the same length, "
            f"but their shapes are {mean.shape} and {cov.shape}"
        )
    runtime = runtime_of((mean, cov))
    root = _square_root(cov, check_valid, tol, method)
    with runtime.device:
        draw = Draw(bits, (*_leading(size), mean.size))
    return matmul(draw.finish(draw.normal()), root) + as_array(mean, runtime)


def _square_root(cov: Parameter, check_valid: str, tol: float, method: str) -> Parameter:
    """Return `root` with `root.T @ root == cov`, factorising `cov` where it is."""
    linalg: Any = decompositions if isinstance(cov, Tensor) else np.linalg
    if method == "cholesky":
        return linalg.cholesky(cov).T
    # The symmetric root is unique, so it does not depend on the signs that a library picks.
    values, vectors = linalg.eigh(cov)
    root = (vectors * abs(values) ** 0.5) @ vectors.T
    if check_valid != "ignore":
        rounding = 8 * len(cov) * float(np.finfo(cov.dtype).eps) * abs(values).max()
        if holds_anywhere(~(abs(root @ root - cov) <= tol * (1 + abs(cov)) + rounding)):
            message = "covariance is not symmetric positive-semidefinite."
            if check_valid == "raise":
                raise ValueError(message)
            warnings.warn(message, RuntimeWarning, stacklevel=user_stack_level())
    return root
