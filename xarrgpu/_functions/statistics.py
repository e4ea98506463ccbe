"""Weighted means, covariances and correlations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from xarrgpu._dtypes import FLOAT64
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.recipes import unlikely
from xarrgpu._functions import reductions
from xarrgpu._functions.application import constant
from xarrgpu._functions.elementwise import astype, clip, maximum, rint, sqrt
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.manipulation import expand_dims, reshape, squeeze, transpose
from xarrgpu._functions.matrices import diagonal
from xarrgpu._functions.operands import ArrayLike, as_array, as_arrays, input_array, named_dtype
from xarrgpu._functions.products import matmul

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["average", "corrcoef", "cov"]


def average(
    a: ArrayLike,
    axis: Any = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """Return the weighted mean. Checking that weights do not sum to zero waits for the device."""
    array = input_array(a, weights)
    runtime = array._runtime
    axes = None if axis is None else normalize_axis_tuple(axis, array.ndim)
    if weights is None:
        mean = reductions.mean(array, axes, keepdims=keepdims)
        if not returned:
            return mean
        return mean, constant(runtime, array.size / mean.size, mean.dtype, mean._layout)
    amounts = input_array(weights, array)
    if axes is None and amounts.shape != array.shape:
        raise TypeError(f"weights of shape {amounts.shape} for shape {array.shape} need an axis")
    amounts = amounts if axes is None else aligned_weights(amounts, array, axes)
    floor = FLOAT64 if array.dtype.kind in "biu" else array.dtype
    dtype = runtime.implicit(np.result_type(array.dtype, amounts.dtype, floor))
    total = reductions.sum(amounts, axes, dtype, keepdims=keepdims)
    terms = astype(array, dtype, copy=False) * astype(amounts, dtype, copy=False)
    mean = reductions.sum(terms, axes, keepdims=keepdims) / total
    if unlikely(reductions.any(total == 0) if total.ndim else total == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return (mean, copy_as(total, mean._layout)) if returned else mean


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """Return the covariances of the rows, or else the columns. Checking weights waits."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, not {ddof}")
    lost = int(not bias) if ddof is None else int(ddof)
    first = input_array(m, y, fweights, aweights)
    runtime = first._runtime
    parts = [first] if y is None else as_arrays(first, y)
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"cov takes at most two axes, not shapes {[p.shape for p in parts]}")
    found = np.result_type(FLOAT64, *(part.dtype for part in parts))
    wanted = runtime.implicit(found) if dtype is None else named_dtype(runtime, dtype)
    # As in NumPy, a `y` of one row is one variable, whatever `rowvar` says.
    parts = [
        _variables_in_rows(part, rowvar or (k == 1 and part.shape[:1] == (1,)))
        for k, part in enumerate(parts)
    ]
    if len(parts[0]) == 0:
        return as_array(np.empty((0, 0)), runtime)
    data = astype(parts[0] if y is None else concatenate(parts), wanted, copy=False)
    count = data.shape[1]
    frequencies = _observation_weights("fweights", fweights, data)
    reliabilities = _observation_weights("aweights", aweights, data)
    if fweights is None and aweights is None:
        centred = weighted = data - reductions.mean(data, 1, keepdims=True)
        freedom: ArrayLike = max(count - lost, 0)
    else:
        weights = frequencies * reliabilities
        mean, totals = average(data, 1, weights, returned=True, keepdims=True)
        centred, total = astype(data - mean, wanted, copy=False), totals.real[0, 0]
        weighted = centred * weights
        freedom = maximum(total - lost * reductions.sum(weights * reliabilities) / total, 0)
    return squeeze(matmul(centred, weighted.conj().T) / freedom)


def corrcoef(
    x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> ndarray:
    """Return Pearson's correlation coefficients of the rows, or else the columns."""
    covariances = cov(x, y, rowvar, dtype=dtype)
    if covariances.ndim == 0:
        return covariances / covariances
    deviations = sqrt(diagonal(covariances).real)
    result = covariances / deviations[:, None] / deviations
    # Rounding can leave a coefficient just beyond one.
    if result.dtype.kind != "c":
        return clip(result, -1, 1)
    result.real, result.imag = clip(result.real, -1, 1), clip(result.imag, -1, 1)
    return result


def aligned_weights(weights: ndarray, array: ndarray, axes: tuple[int, ...]) -> ndarray:
    """Make weights for each element, or for each position along `axes`, broadcast to `array`."""
    if weights.shape == array.shape:
        return weights
    if weights.shape != tuple(array.shape[axis] for axis in axes):
        raise ValueError(
            f"weights of shape {weights.shape} do not match axes {axes} of shape {array.shape}"
        )
    in_order = transpose(weights, sorted(range(len(axes)), key=axes.__getitem__))
    return expand_dims(in_order, [k for k in range(array.ndim) if k not in axes])


def _variables_in_rows(part: ndarray, rowvar: bool) -> ndarray:
    if part.ndim < 2:
        return reshape(part, (1, part.size))
    return part if rowvar else part.T


def _observation_weights(name: str, given: ArrayLike, data: ndarray) -> Any:
    """Return checked weights for the columns of `data`, or 1 if there are none."""
    if given is None:
        return 1
    weights = astype(input_array(given, data), data._runtime.implicit(FLOAT64))
    if name == "fweights" and unlikely(reductions.any(weights != rint(weights))):
        raise TypeError("fweights must be whole numbers")
    if weights.shape != data.shape[1:]:
        raise RuntimeError(f"{name} have shape {weights.shape} for {data.shape[1]} observations")
    if unlikely(reductions.any(weights < 0)):
        raise ValueError(f"{name} cannot be negative")
    return weights
