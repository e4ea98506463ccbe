"""Chooses elements by arrays of indices, to read them, write them or add to them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from xarrgpu._dtypes import BOOL, INT64, UINT64, DType
from xarrgpu._engine import folding
from xarrgpu._engine.addressing import Places, gather, scatter, tally
from xarrgpu._engine.expressions import Operand, counting
from xarrgpu._engine.hashing import one_of_each
from xarrgpu._engine.layout import SCALAR, broadcast_shape, dense, strided
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.writing import update
from xarrgpu._functions.application import constant, elementwise
from xarrgpu._functions.axes import widened
from xarrgpu._functions.elementwise import astype, complex_parts
from xarrgpu._functions.manipulation import imag, real, reshape
from xarrgpu._functions.operands import runtime_of
from xarrgpu._functions.shapes import resized
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import neutral
from xarrgpu._kernels.geometry import Shape
from xarrgpu._kernels.operations import Operation

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# Atomics on few elements would queue up, so they are spread over copies of this size in all.
_COPIES_SIZE = 1 << 18
_UPDATES_TO_A_COPY = 16
# As many counts as a group's local memory holds.
_TALLIED_BINS = 8192


@dataclass(frozen=True)
class Selection:
    """The elements of `array` that int64 `indices`, none negative, choose along `axes`."""

    array: ndarray
    axes: Sequence[int]
    indices: Sequence[ndarray]
    # How many of the other axes come before those of the indices in the result.
    at: int = 0
    # Where false, the indices are out of range, and nothing is written.
    valid: ndarray | None = None
    is_distinct: bool = False

    @cached_property
    def index_shape(self) -> Shape:
        return broadcast_shape(*(index.shape for index in self.indices))

    @cached_property
    def shape(self) -> Shape:
        return self._around(self.array.shape, self.index_shape)

    def _around(self, of_array: Sequence[int], of_indices: Shape) -> Shape:
        """Arrange a number for each axis of the array, and of the indices, as the result has."""
        others = [each for axis, each in enumerate(of_array) if axis not in self.axes]
        return (*others[: self.at], *of_indices, *others[self.at :])

    @property
    def _trailing(self) -> int:
        """How many axes of the result follow those of the indices."""
        return self.array.ndim - len(self.axes) - self.at

    @cached_property
    def _places(self) -> Places:
        strides = self.array._layout.strides
        first, *others = [
            index if strides[axis] == 1 else index * strides[axis]
            for axis, index in zip(self.axes, self.indices, strict=True)
        ]
        offsets = _or_zero(sum(others, first), self.valid)
        if self._trailing and offsets.ndim:
            offsets = reshape(offsets, offsets.shape + (1,) * self._trailing)
        sliced = strided(self.shape, self._around(strides, (0,) * len(self.index_shape)))
        return Places(self.array, sliced, offsets)

    @property
    def _flags(self) -> ndarray:
        return constant(self.array._runtime, True, BOOL) if self.valid is None else self.valid

    def _one_of_each(self, candidates: ndarray, first: bool) -> ndarray:
        layout, offsets = self.array._layout, self._places.offsets
        keys = offsets - layout.low if layout.low else offsets
        return one_of_each(keys, layout.high - layout.low, candidates, first)

    def read(self) -> ndarray:
        """Return the chosen elements, pending."""
        if 0 in self.shape:
            return allocate(self.array._runtime, self.array.dtype, dense(self.shape))
        return gather(self._places, None if self.shape else SCALAR)

    def write(self, values: Operand) -> None:
        """Assign values that broadcast to the result. Of equal indices, the last wins."""
        if 0 in self.shape:
            return
        runtime, flags = self.array._runtime, self._flags
        is_uniform = not isinstance(values, Tensor) or len(values._layout.shape) <= self._trailing
        if not (self.is_distinct or is_uniform or runtime.host_visible):
            flags = self._one_of_each(flags, first=False)
        scatter(self._places, values, flags, None)

    def update_in_turn(self, function: Callable[[ndarray], ndarray]) -> None:
        """Apply `function` to an element once for each time it is chosen, in their order.

        Each round takes one of the equal indices, and waits to learn whether any is left.
        """
        left = self._flags
        while 0 not in self.shape and left.any():
            chosen = self._one_of_each(left, first=True)
            scatter(self._places, function(self.read()), chosen, None)
            left = left & ~chosen

    def can_combine(self, operator: Operation) -> bool:
        """Tell whether the device has the atomics for `combine`."""
        dtype, runtime = self.array.dtype, self.array._runtime
        if runtime.host_visible or (operator is ops.ADD and dtype.kind in "iu"):
            return True
        if dtype.kind == "c" and operator is not ops.ADD:
            return False
        return runtime.driver.traits.wide_atomics or real(self.array).itemsize < 8

    def combine(self, operator: Operation, values: ndarray) -> None:
        """Combine values into their elements, in any order."""
        array, runtime = self.array, self.array._runtime
        if 0 in self.shape:
            return
        updates = math.prod(self.shape) // _UPDATES_TO_A_COPY
        copies = 1 << max(min(updates, _COPIES_SIZE) // array.size, 1).bit_length() - 1
        if copies == 1 or runtime.host_visible:
            self._combine_directly(operator, values)
            return
        start = neutral(operator, array.dtype).item()
        spread = constant(runtime, start, array.dtype, dense((copies, *array.shape)))
        copy = counting(runtime, dense(self.index_shape), INT64) & (copies - 1)
        axes = [0, *(axis + 1 for axis in self.axes)]
        replace(self, array=spread, axes=axes, indices=[copy, *self.indices])._combine_directly(
            operator, values
        )
        working = widened(array.dtype)
        total = folding.reduce(operator, spread, working, (0,))
        update(array, operator, (array, total), (array.dtype, array.dtype))

    def _combine_directly(self, operator: Operation, values: ndarray) -> None:
        array = self.array
        if array.dtype.kind != "c" or array._runtime.host_visible:
            scatter(self._places, values, self._flags, operator)
            return
        parts = complex_parts(astype(values, array.dtype, copy=False))
        for part, of_values in zip((real(array), imag(array)), parts, strict=True):
            replace(self, array=part)._combine_directly(operator, of_values)


def _or_zero(offsets: ndarray, valid: ndarray | None) -> ndarray:
    if valid is None:
        return offsets
    runtime, operands = offsets._runtime, (valid, offsets, 0)
    return elementwise(runtime, ops.WHERE, operands, (BOOL, INT64, INT64), INT64)


def look_up(array: ndarray, indices: ndarray, axis: int = 0) -> ndarray:
    """Return the pending `take` of indices that are known to lie from 0 up to the extent."""
    axis %= array.ndim
    return Selection(array, (axis,), (astype(indices, INT64, copy=False),), axis).read()


def look_up_along(
    array: ndarray, indices: ndarray, axis: int, valid: ndarray | None = None
) -> ndarray:
    """Like `look_up`, for `take_along_axis`."""
    layout, axis = array._layout, axis % array.ndim
    others = strided(resized(layout.shape, axis, 1), layout.strides)
    shape = broadcast_shape(others.shape, indices.shape)
    if 0 in shape:
        return allocate(array._runtime, array.dtype, dense(shape))
    offsets = _or_zero(astype(indices, INT64, copy=False) * layout.strides[axis], valid)
    return gather(Places(array, strided(shape, others.strides_in(shape)), offsets))


@memoised
def binned_sums(indices: ndarray, weights: ndarray | None, count: int, dtype: DType) -> ndarray:
    """Add each weight, or 1, to its one of `count` bins. Indices outside them are skipped."""
    runtime = runtime_of((indices, weights))
    traits = runtime.driver.traits
    has_atomics = traits.wide_atomics or dtype.kind != "f" or dtype.itemsize == 4
    is_few = 0 < count <= _TALLIED_BINS and traits.kernel_style != "chunks"
    if is_few and indices.size and dtype.kind in "iuf" and dtype.itemsize >= 4 and has_atomics:
        return tally(indices, weights, count, dtype)
    bins = constant(runtime, 0, dtype, dense((count,)))
    if count:
        wide = astype(indices, INT64, copy=False)
        selection = Selection(bins, (0,), (wide,), valid=astype(wide, UINT64) < count)
        values = constant(runtime, 1, dtype) if weights is None else weights
        if selection.can_combine(ops.ADD):
            selection.combine(ops.ADD, values)
        else:
            selection.update_in_turn(lambda held: held + values)
    return bins
