"""Fourier transforms by our own kernels: one axis at a time, read and written where it lies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from xarrgpu._backends.base import Launch
from xarrgpu._dtypes import DType, real_part
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import Layout, dense
from xarrgpu._engine.memory import address_of, allocate
from xarrgpu._engine.planning import remember_plan
from xarrgpu._engine.routines import label_for, submit
from xarrgpu._functions.fourier_steps import Request
from xarrgpu._functions.manipulation import section
from xarrgpu._functions.shapes import resized
from xarrgpu._kernels import fourier_shapes
from xarrgpu._kernels.budgets import Budget, within_budget
from xarrgpu._kernels.fourier import Kind, Pass, Side, chirp_launch, pass_launch
from xarrgpu._kernels.fourier_shapes import Room, convenient_length, is_large, is_smooth, passes
from xarrgpu._kernels.geometry import Geometry, Shape
from xarrgpu._runtime.observing import labelled

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def by_kernels(request: Request, array: ndarray) -> ndarray:
    """Transform an array that has at least one signal, along at least one axis."""
    for each in request.one_by_one():
        array = within_budget(array._runtime.driver, partial(_along_axis, each, array))
    return array


def _along_axis(request: Request, array: ndarray, budget: Budget) -> ndarray:
    ((axis, length),), dtype, is_inverse = request.steps, request.dtype, request.is_inverse
    runtime, used = array._runtime, length // 2 + 1 if request.ends_real else length
    is_complex = array.dtype.kind == "c"
    array = _readable(
        request, section(array, axis, 0, used), dtype if is_complex else real_part(dtype)
    )
    result = allocate(runtime, request.result_dtype, request.result_layout(array.shape))
    size = math.prod(resized(array.shape, axis, length))
    room = Room(real_part(dtype), budget, runtime.driver.is_gpu, is_large(size))
    along = _Axis(request, room, axis, length, request.scale)
    source = _End(array, conjugates=is_inverse)
    if not request.is_real:
        return along.transform(length, source, _End(result, conjugates=is_inverse))
    if is_inverse:
        source = source._replace(conjugates=not request.is_hermitian)
        if _has_pairs(result, axis, length):
            target = _End(result, conjugates=True, is_pairs=True)
            return along.transform(length // 2, source._replace(kind=Kind.PAIRED), target)
        return along.transform(length, source._replace(kind=Kind.HALF), _End(result))
    target = _End(result, Kind.HALF, request.is_hermitian)
    if _has_pairs(array, axis, length):
        return along.from_pairs(_End(array, is_pairs=True), target)
    return along.transform(length, source, target)


def _readable(request: Request, array: ndarray, dtype: DType) -> ndarray:
    """Return the array itself if a kernel can read it where it lies, or else a copy."""
    layout = request.layout(array.shape)
    is_fit = array.dtype == dtype and address_of(array) % dtype.itemsize == 0
    if is_fit and _batch([array._layout, layout], request.steps[0].axis, request.order):
        return array
    return copy_as(array, layout, dtype)


def _has_pairs(array: ndarray, axis: int, length: int) -> bool:
    """Tell whether the samples can be taken two at a time, as complex numbers."""
    layout = array._layout
    others = [s for k, s in enumerate(layout.strides) if k != axis and layout.shape[k] > 1]
    is_even = all(n % 2 == 0 for n in (length, layout.shape[axis], *others))
    return is_even and layout.strides[axis] == 1 and address_of(array) % (2 * array.itemsize) == 0


def _batch(layouts: Sequence[Layout], axis: int, order: Shape) -> list[Shape] | None:
    """Return the extents of two axes outside `axis` and one inside, then each layout's strides."""
    shape, strides, place = layouts[0].shape, [each.strides for each in layouts], order.index(axis)
    outside, inside = (
        Geometry(shape, strides, axes) for axes in (order[:place], order[place + 1 :])
    )
    if len(outside.shape) > 2 or len(inside.shape) > 1:
        return None
    pairs = zip([outside.shape, *outside.strides], [inside.shape, *inside.strides], strict=True)
    return [(1, *outer, *inner)[-3:] for outer, inner in pairs]


class _End(NamedTuple):
    """What a transform reads or writes."""

    array: ndarray
    kind: Kind = Kind.WHOLE
    conjugates: bool = False
    # Whether each two real elements count as a complex one.
    is_pairs: bool = False
    factors: ndarray | None = None

    def side(self, axis: int, strides: Shape) -> Side:
        size, layout = 1 + self.is_pairs, self.array._layout
        is_real = self.array.dtype.kind == "f" and not self.is_pairs
        outer, middle, inner = (stride // size for stride in strides)
        return Side(
            *(self.kind, layout.shape[axis] // size, outer, middle, inner, layout.strides[axis]),
            *(is_real, self.conjugates, self.factors is not None),
        )


class _Axis(NamedTuple):
    """Forward transforms along one axis."""

    request: Request
    room: Room
    axis: int
    samples: int
    scale: float
    factor_count: int = 0

    def new(self, like: ndarray, length: int) -> ndarray:
        layout = self.request.layout(resized(like.shape, self.axis, length))
        return allocate(like._runtime, self.request.dtype, layout)

    def transform(self, length: int, source: _End, target: _End) -> ndarray:
        if not is_smooth(length):
            return self._as_convolution(length, source, target)
        *earlier, last = self._passes(length, source)
        done, unscaled = 1, self._replace(scale=1)
        for shape in earlier:
            between = _End(self.new(source.array, length))
            unscaled._run(shape, length // shape.length, done, source, between)
            source, done = between, done * shape.length
        return self._run(last, done, done, source, target)

    def from_pairs(self, source: _End, target: _End) -> ndarray:
        """Transform a real signal as a complex one of half its length."""
        half, halving = self.samples // 2, self._replace(scale=self.scale / 2)
        if is_smooth(half) and len(self._passes(half, source)) == 1:
            return halving.transform(half, source, target._replace(kind=Kind.PAIRED))
        # Each term needs two elements that different groups compute.
        tangled = self._replace(scale=1).transform(half, source, _End(self.new(source.array, half)))
        (shape,) = passes(1, True, self.room)
        return halving._run(shape, half // 2 + 1, 1, _End(tangled, Kind.TANGLED), target)

    def _as_convolution(self, length: int, source: _End, target: _End) -> ndarray:
        """Bluestein's method: convolve with a chirp, by transforms of a convenient length."""
        count, runtime = convenient_length(2 * length - 1), source.array._runtime
        chirp = allocate(runtime, self.request.dtype, dense((count,)))
        self._submit((self.room, length, count), chirp_launch, [chirp])
        room = self.room._replace(is_large=is_large(count))
        alone = _Axis(self.request._replace(order=(0,)), room, 0, count, 1 / count)
        spectrum = alone.transform(count, _End(chirp), _End(alone.new(chirp, count)))
        product = self._replace(scale=1, factor_count=length).transform(
            count,
            source._replace(factors=chirp),
            _End(self.new(source.array, count), conjugates=True, factors=spectrum),
        )
        target = target._replace(conjugates=not target.conjugates, factors=chirp)
        return self.transform(count, _End(product), target)

    def _passes(self, length: int, source: _End) -> tuple[fourier_shapes.Shape, ...]:
        inside = self.request.order[self.request.order.index(self.axis) + 1 :]
        return passes(length, math.prod([source.array.shape[k] for k in inside]) > 1, self.room)

    def _run(
        self, shape: fourier_shapes.Shape, parts: int, done: int, source: _End, target: _End
    ) -> ndarray:
        batch = _batch([source.array._layout, target.array._layout], self.axis, self.request.order)
        assert batch is not None
        (outer, middle, inner), *strides = batch
        sides = source.side(self.axis, strides[0]), target.side(self.axis, strides[1])
        own = Pass(
            *(self.room, shape, (outer, middle, inner), parts, done, *sides),
            *(self.samples, self.factor_count, self.scale),
        )
        factors = [source.array if end.factors is None else end.factors for end in (source, target)]
        self._submit((own,), pass_launch, [source.array, *factors * own.has_factors, target.array])
        return target.array

    def _submit(
        self, arguments: tuple[object, ...], make: Callable[..., Launch], arrays: list[ndarray]
    ) -> None:
        """A tape finds its binding by the identity of its launches, so like calls share them."""
        runtime, key = arrays[0]._runtime, (make, self.request.name, *arguments)
        work = runtime.plans.get(key)
        if work is None:
            label = label_for(self.request.name, arrays[:-1][:1] + arrays[-1:])
            work = remember_plan(runtime, key, labelled(make(runtime, *arguments), label))
        submit(work, arrays[:-1], arrays[-1:])
