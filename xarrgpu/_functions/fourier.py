"""Discrete Fourier transforms: NumPy's rules for their arguments, types and scaling."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xarrgpu._dtypes import COMPLEX64, COMPLEX128, FLOAT16
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import copied
from xarrgpu._functions.application import constant
from xarrgpu._functions.elementwise import astype, conjugated
from xarrgpu._functions.fourier_host import on_host
from xarrgpu._functions.fourier_kernels import by_kernels
from xarrgpu._functions.fourier_library import by_library, suits_library
from xarrgpu._functions.fourier_steps import Request, Step
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.outputs import check_output, deliver, widest_for, with_output

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

Lengths: TypeAlias = Sequence[int | None] | None
Axes: TypeAlias = Sequence[int] | None


def _steps(array: ndarray, lengths: Lengths, axes: Axes, ends_real: bool) -> list[Step]:
    if axes is None:
        axes = range(-(array.ndim if lengths is None else len(lengths)), 0)
    if lengths is None:
        lengths = [None] * len(axes)
    if len(lengths) != len(axes):
        raise ValueError(f"Shape and axes have different lengths: {lengths} and {axes}")
    steps = []
    for number, (given, axis) in enumerate(zip(lengths, axes, strict=True), 1):
        axis = normalize_axis_index(axis, array.ndim)
        extent = array.shape[axis]
        if given is None:
            length = 2 * (extent - 1) if ends_real and number == len(axes) else extent
        else:
            length = extent if operator.index(given) == -1 else operator.index(given)
        if length < 1:
            raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
        steps.append(Step(axis, length))
    return steps


def _one_length(n: int | None) -> Lengths:
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    return [n]


def _transform(
    name: str,
    a: ArrayLike,
    lengths: Lengths,
    axes: Axes,
    norm: str | None,
    out: ArrayLike,
    *,
    inverse: bool = False,
    real: bool = False,
    hermitian: bool = False,
) -> ndarray:
    """Transform. `hermitian` is a real transform in the other direction, of the conjugate."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"Invalid norm value {norm!r}: use 'backward', 'ortho' or 'forward'")
    (array,) = with_output([a], out)
    is_scaled = inverse != (norm == "forward")
    inverse, real = inverse != hermitian, real or hermitian
    steps = _steps(array, lengths, axes, real and inverse)
    if real and not steps:
        raise IndexError(f"{name} needs at least one axis")
    if real and not inverse and array.dtype.kind == "c":
        raise TypeError(f"{name} takes real values, not {array.dtype}")
    inexact = np.promote_types(array.dtype, COMPLEX64) if array.dtype.kind in "fc" else COMPLEX128
    runtime = array._runtime
    dtype = widest_for(out, runtime.implicit(inexact), runtime)
    power = 0.5 if norm == "ortho" else int(is_scaled)
    # As in NumPy, the axes lie in memory in the order of the operand's.
    order = copied(array._layout, "K").axes
    request = Request(f"fft.{name}", steps, dtype, inverse, real, hermitian, power, order)
    result = _computed(request, array) if steps else array
    if array.dtype == FLOAT16 and result.dtype.kind == "f" and len(steps) == 1:
        result = astype(result, FLOAT16)
    if out is not None:
        check_output(out, result.shape)
        return deliver(result, out, name)
    if result is array or result._layout.is_dense_in(order):
        return result
    return copy_as(result, request.layout(result.shape))


def _computed(request: Request, array: ndarray) -> ndarray:
    runtime, libraries = array._runtime, array._runtime.driver.libraries
    if array.size == 0:
        return constant(runtime, 0, request.result_dtype, request.result_layout(array.shape))
    if runtime.host_visible:
        method = on_host
    elif libraries is not None and suits_library(request, array):
        method = partial(by_library, libraries)
    else:
        return by_kernels(request, array)
    if request.is_hermitian and request.is_inverse:
        array = conjugated(array)
    result = method(request, array)
    return conjugated(result) if request.is_hermitian else result


def fft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Transform along one axis, cut or padded to `n` samples."""
    return _transform("fft", a, _one_length(n), [axis], norm, out)


def ifft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Undo `fft`."""
    return _transform("ifft", a, _one_length(n), [axis], norm, out, inverse=True)


def rfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Transform real samples, and return the terms whose frequency is not negative."""
    return _transform("rfft", a, _one_length(n), [axis], norm, out, real=True)


def irfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Undo `rfft`, giving `n` real samples."""
    return _transform("irfft", a, _one_length(n), [axis], norm, out, inverse=True, real=True)


def hfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Transform the first half of a Hermitian signal into `n` real terms."""
    return _transform("hfft", a, _one_length(n), [axis], norm, out, hermitian=True)


def ihfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Undo `hfft`."""
    return _transform("ihfft", a, _one_length(n), [axis], norm, out, inverse=True, hermitian=True)


def fftn(
    a: ArrayLike,
    s: Lengths = None,
    axes: Axes = None,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Transform along several axes, by default all."""
    return _transform("fftn", a, s, axes, norm, out)


def ifftn(
    a: ArrayLike,
    s: Lengths = None,
    axes: Axes = None,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Undo `fftn`."""
    return _transform("ifftn", a, s, axes, norm, out, inverse=True)


def rfftn(
    a: ArrayLike,
    s: Lengths = None,
    axes: Axes = None,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Like `fftn` for real samples, with `rfft` along the last of `axes`."""
    return _transform("rfftn", a, s, axes, norm, out, real=True)


def irfftn(
    a: ArrayLike,
    s: Lengths = None,
    axes: Axes = None,
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Undo `rfftn`."""
    return _transform("irfftn", a, s, axes, norm, out, inverse=True, real=True)


def fft2(
    a: ArrayLike,
    s: Lengths = None,
    axes: Axes = (-2, -1),
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Transform along the last two axes, by default."""
    return _transform("fft2", a, s, axes, norm, out)


def ifft2(
    a: ArrayLike,
    s: Lengths = None,
    axes: Axes = (-2, -1),
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Undo `fft2`."""
    return _transform("ifft2", a, s, axes, norm, out, inverse=True)


def rfft2(
    a: ArrayLike,
    s: Lengths = None,
    axes: Axes = (-2, -1),
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Like `fft2` for real samples, with `rfft` along the last of `axes`."""
    return _transform("rfft2", a, s, axes, norm, out, real=True)


def irfft2(
    a: ArrayLike,
    s: Lengths = None,
    axes: Axes = (-2, -1),
    norm: str | None = None,
    out: ArrayLike = None,
) -> ndarray:
    """Undo `rfft2`."""
    return _transform("irfft2", a, s, axes, norm, out, inverse=True, real=True)
