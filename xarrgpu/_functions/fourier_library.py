"""Arranges a Fourier transform for a GPU's library, where that is faster than our kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import starmap
from typing import TYPE_CHECKING

from xarrgpu._backends.libraries import Libraries, Transform
from xarrgpu._dtypes import UINT8, DType, real_part
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import address_of, allocate, placeholder
from xarrgpu._engine.routines import label_for, submit
from xarrgpu._functions.application import constant
from xarrgpu._functions.elementwise import conjugate
from xarrgpu._functions.fourier_steps import Request, Step
from xarrgpu._functions.manipulation import flip, imag, permute_dims, section
from xarrgpu._functions.repeating import roll
from xarrgpu._kernels.butterflies import prime_factors
from xarrgpu._kernels.fourier_shapes import is_large, is_smooth
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.observing import labelled

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# The most axes that cuFFT transforms at once.
_MAX_RANK = 3
# Our kernels are about as fast as cuFFT's for lengths with no larger prime factor.
_FAST_PRIME = 13
# From this length, they are faster for a power of two.
_LONG_SIGNAL = 1 << 22


def suits_library(request: Request, array: ndarray) -> bool:
    """Shapes and layouts alone decide, so that a call always gives the same bits."""
    axes, lengths = zip(*request.steps, strict=True)
    if len({*axes}) < len(axes) or len(axes) > _MAX_RANK or min(lengths) == 1:
        return False
    result = request.result_layout(array.shape)
    if not is_large(result.size):
        return not all(map(is_smooth, lengths))
    if prime_factors(math.prod(lengths), _FAST_PRIME) is None:
        return True
    if max(lengths) >= _LONG_SIGNAL and math.prod(lengths).bit_count() == 1:
        return False
    # Our kernels copy, pad, conjugate and scale as they go. Each would take the library a pass.
    source = real_part(request.dtype) if request.is_real else request.dtype
    arranged = _arranged(request)
    return (
        not (request.power or request.ends_real or request.is_hermitian)
        and array.dtype.kind == source.kind
        and all(array.shape[axis] == length for axis, length in request.steps)
        and array._layout.is_dense_in(arranged)
        and result.is_dense_in(arranged)
    )


def by_library(libraries: Libraries, request: Request, array: ndarray) -> ndarray:
    """Transform, without the conjugate of a Hermitian form. The scaling fuses with its readers."""
    runtime, dtype, axes = array._runtime, request.dtype, _arranged(request)
    array, first = permute_dims(array, axes), array.ndim - len(request.steps)
    stack, lengths = array.shape[:first], tuple(map(dict(request.steps).__getitem__, axes[first:]))
    source = real_part(dtype) if request.is_real and not request.is_inverse else dtype
    target = request.result_dtype
    transform = Transform(source, target, math.prod(stack), lengths, request.is_inverse)
    wanted = [*starmap(Step, enumerate(transform.shape(source)[1:], first))]
    signals = _resized(array, wanted, source, private=request.ends_real)
    if request.ends_real:
        _make_hermitian(signals, lengths)
    result = allocate(runtime, target, dense((*stack, *transform.shape(target)[1:])))
    work, work_bytes = libraries.transform(transform, placeholder(runtime))
    operands = (signals, result, allocate(runtime, UINT8, dense((work_bytes,))))
    reads = 0 if request.ends_real else 1
    labelled(work, label_for(request.name, (signals, result)))
    submit(work, operands[:reads], operands[reads:])
    result = permute_dims(result, tuple(map(axes.index, range(array.ndim))))
    return result if request.scale == 1 else result * request.scale


def _arranged(request: Request) -> Shape:
    """Return the axes as the library needs them in memory, with as few moved as possible."""
    axes = [step.axis for step in request.steps]
    halved = axes[-1] if request.is_real else None
    return tuple(sorted(request.order, key=lambda axis: (axis in axes, axis == halved)))


def _resized(array: ndarray, steps: Sequence[Step], dtype: DType, private: bool) -> ndarray:
    """Cut or pad with zeros, in C order. Unless `private`, the result may be `array` itself."""
    shape = list(array.shape)
    for axis, length in steps:
        shape[axis] = length
        if length < array.shape[axis]:
            array = section(array, axis, 0, length)
    layout = dense(tuple(shape))
    if array.shape != layout.shape:
        padded = constant(array._runtime, 0, dtype, layout)
        padded[tuple([slice(extent) for extent in array.shape])] = array
        return padded
    if not private and array.dtype == dtype and array._layout.is_c_contiguous:
        # cuFFT reads even real samples in aligned pairs.
        alignment = 2 * real_part(dtype).itemsize
        if address_of(array) % alignment == 0:
            return array
    return copy_as(array, layout, dtype)


def _make_hermitian(terms: ndarray, lengths: Shape) -> None:
    """Drop the part of the terms that no real signal has. NumPy ignores it; cuFFT may not."""
    half, is_odd = divmod(lengths[-1], 2)
    # Along the last axis, only the first and the middle term are their own mirror images.
    edges = terms[..., : 1 if is_odd else None : half]
    others = tuple(range(-len(lengths), -1))
    if others:
        edges[...] = edges * 0.5 + conjugate(roll(flip(edges, others), 1, others)) * 0.5
    else:
        imag(edges)[...] = 0
