"""Arranges a Fourier transform over any axes as passes that a library can run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xarrgpu._backends.cpu_libraries import transform_on_host
from xarrgpu._backends.libraries import Transform
from xarrgpu._dtypes import UINT8, DType, real_part
from xarrgpu._engine.capturing import call_with_host
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import address_of, allocate, placeholder
from xarrgpu._engine.routines import label_for, submit
from xarrgpu._engine.transfer import download, upload
from xarrgpu._functions import fallback
from xarrgpu._functions.application import constant
from xarrgpu._functions.elementwise import astype, conjugate
from xarrgpu._functions.fallback import NO_LIBRARY
from xarrgpu._functions.joining import concatenate
from xarrgpu._functions.manipulation import flip, imag, moveaxis, real, section
from xarrgpu._functions.repeating import roll
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.observing import labelled

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# The most axes that cuFFT transforms at once.
_MAX_RANK = 3
# From so many real samples, in signals so long, half of their transform is mirrored, not computed.
_MIRRORED_SAMPLES = 1 << 20
_MIRRORED_LENGTH = 16


class Step(NamedTuple):
    """An axis, and the number of samples that it is cut or padded to."""

    axis: int
    length: int


def unscaled(
    caller: str, array: ndarray, steps: Sequence[Step], dtype: DType, inverse: bool, is_real: bool
) -> ndarray:
    """Transform in the complex type `dtype`. If `is_real`, the last step has a real side."""
    if is_real and steps[-1].length == 1:
        # A single sample is its own transform, and libraries may refuse it.
        array = _resized(array, steps[-1:], dtype)
        array = unscaled(caller, array, steps[:-1], dtype, inverse, is_real=False)
        return copy_as(real(array), dense(array.shape)) if inverse else array
    passes = list(_passes(steps))
    ends_real = is_real and inverse
    for number in reversed(range(len(passes))) if ends_real else range(len(passes)):
        real_side = real_part(dtype) if is_real and number == 0 else dtype
        source, target = (dtype, real_side) if inverse else (real_side, dtype)
        array = _one_pass(caller, array, passes[number], source, target, inverse)
    return array


def _passes(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Group the steps from the last one backwards. An axis that repeats starts a new group."""
    group: list[Step] = []
    for step in reversed(steps):
        if len(group) == _MAX_RANK or any(step.axis == other.axis for other in group):
            yield group
            group = []
        group.insert(0, step)
    if group:
        yield group


def _one_pass(
    caller: str, array: ndarray, steps: list[Step], source: DType, target: DType, inverse: bool
) -> ndarray:
    is_large = array.size >= _MIRRORED_SAMPLES and max(steps).length >= _MIRRORED_LENGTH
    if is_large and source == target and array.dtype.kind != "c":
        terms = _by_symmetry(caller, array, sorted(steps), target)
        return conjugate(terms) if inverse else terms
    ends_real = target.kind == "f"
    # Complex axes may come in any order, and ascending they most often need no transposing.
    steps = sorted(steps) if source == target else [*sorted(steps[:-1]), steps[-1]]
    axes, last = [step.axis for step in steps], list(range(array.ndim - len(steps), array.ndim))
    if axes != last:
        array = moveaxis(array, axes, last)
    stack, lengths = array.shape[: last[0]], tuple([step.length for step in steps])
    transform = Transform(source, target, math.prod(stack), lengths, inverse)
    shape = (*stack, *transform.shape(target)[1:])
    if transform.batch == 0:
        result = allocate(array._runtime, target, dense(shape))
    else:
        wanted = list(map(Step, last, transform.shape(source)[1:]))
        signals = _resized(array, wanted, source, private=ends_real)
        if ends_real:
            _make_hermitian(signals, lengths)
        result = _run(caller, transform, signals, shape)
    return result if axes == last else moveaxis(result, last, axes)


def _by_symmetry(caller: str, array: ndarray, steps: list[Step], dtype: DType) -> ndarray:
    """Return every term of the forward transform of real samples."""
    half = _one_pass(caller, array, steps, real_part(dtype), dtype, inverse=False)
    *others, (axis, length) = steps
    rest = flip(section(half, axis, 1, (length + 1) // 2), axis)
    return concatenate((half, _mirrored(rest, tuple([step.axis for step in others]))), axis)


def _mirrored(terms: ndarray, axes: Shape) -> ndarray:
    """Return the conjugates of the terms whose frequencies along `axes` are the opposite."""
    return conjugate(roll(flip(terms, axes), 1, axes) if axes else terms)


def _resized(array: ndarray, steps: Sequence[Step], dtype: DType, private: bool = True) -> ndarray:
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
        edges[...] = edges * 0.5 + _mirrored(edges, others) * 0.5
    else:
        imag(edges)[...] = 0


def _run(caller: str, transform: Transform, signals: ndarray, shape: Shape) -> ndarray:
    runtime, target = signals._runtime, transform.target
    # Axes of one sample change nothing.
    lengths = tuple([length for length in transform.lengths if length > 1])
    if not lengths:
        return astype(signals, target)
    transform = transform._replace(lengths=lengths)
    libraries = runtime.driver.libraries
    if libraries is None:

        def on_host(arrays: Sequence[ndarray]) -> list[ndarray]:
            with fallback.announced(caller, NO_LIBRARY, runtime, arrays):
                found = np.empty(transform.shape(target), target)
                host = download(arrays[0]).reshape(transform.shape(transform.source))
                transform_on_host(transform, host, found)
                return [upload(runtime, found.reshape(shape), target)]

        return call_with_host(on_host, [signals])[0]
    result = allocate(runtime, target, dense(shape))
    work, work_bytes = libraries.transform(transform, placeholder(runtime))
    operands = (signals, result, allocate(runtime, UINT8, dense((work_bytes,))))
    reads = 0 if target.kind == "f" else 1
    labelled(work, label_for(caller, (signals, result)))
    submit(work, operands[:reads], operands[reads:])
    return result
