"""Reads an array beyond its ends, as one gather that fuses with whatever uses it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from xarrgpu._dtypes import BOOL, INT64
from xarrgpu._engine import costs
from xarrgpu._engine.addressing import gather_by, offsets_of
from xarrgpu._engine.expressions import combine
from xarrgpu._engine.form import integer_term
from xarrgpu._engine.layout import Layout, strided
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Shape
from xarrgpu._kernels.program import Builder, Formula, formula

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# One expression has room for this many continued axes.
_MOST_AXES = 3


def can_continue(array: ndarray, mode: str, widths: Sequence[Sequence[int]]) -> bool:
    """Tell whether `continued` reaches so far before and after each axis, and is worth using.

    The host copies large slices faster than it gathers.
    """
    if array._runtime.host_visible and array.size >= costs.SMALL_ELEMENTS:
        return False
    if not array.size or array._layout.low or not 0 < sum(map(any, widths)) <= _MOST_AXES:
        return False
    pairs = zip(widths, array.shape, strict=True)
    return mode == "edge" or all(max(own) <= n - (mode == "reflect") for own, n in pairs)


def continued(array: ndarray, mode: str, shifts: Sequence[int], layout: Layout) -> ndarray:
    """Return an array with `layout`, which starts so many places ahead of `array` on each axis.

    `mode` is "edge", "wrap", "reflect" or "symmetric", as in `pad`.
    """
    shape, strides = layout.shape, [*array._layout.strides_in(array.shape)]
    operands, numbers = [], list[int]()
    for axis, (shift, extent) in enumerate(zip(shifts, array.shape, strict=True)):
        if shift or extent != shape[axis]:
            # All is counted in strides, which spares the kernel its multiplications.
            step, strides[axis] = strides[axis], 0
            operands.append(offsets_of(array, _along(shape, axis, step)))
            numbers += [number * step for number in (shift, *_ends(mode, extent))]
    reading = _reading(mode, len(operands), any(strides))
    if any(strides):
        operands.append(offsets_of(array, strided(shape, tuple(strides))))
    return gather_by(reading, array, operands, numbers, layout)


def is_interior(array: ndarray, axis: int, layout: Layout) -> ndarray:
    """Flag the positions that are neither first nor last along an axis."""
    last = integer_term(array._runtime, array.shape[axis] - 1)
    operands = offsets_of(array, _along(array.shape, axis, 1)), last
    return combine(_BETWEEN, operands, (INT64, INT64), BOOL, layout)


def _ends(mode: str, extent: int) -> tuple[int, ...]:
    """Return the last index, the period, or what an index and its image add up to at each end."""
    if mode in ("edge", "wrap"):
        return (extent - (mode == "edge"),)
    return (0, 2 * extent - 2) if mode == "reflect" else (-1, 2 * extent - 1)


def _along(shape: Shape, axis: int, step: int) -> Layout:
    return strided(shape, tuple([step * (k == axis) for k in range(len(shape))]))


def _between(builder: Builder, index: int, last: int) -> int:
    is_later = builder.add(ops.LESS, BOOL, builder.add(ops.CONSTANT, INT64, 0), index)
    return builder.add(ops.LOGICAL_AND, BOOL, is_later, builder.add(ops.LESS, BOOL, index, last))


_BETWEEN = formula(_between)


def _folded(builder: Builder, mode: str, place: int, numbers: Sequence[int]) -> int:
    """Return the offset along one axis from which a place takes its value."""
    add, subtract, larger, smaller, where = (
        partial(builder.add, operation, INT64)
        for operation in (ops.ADD, ops.SUBTRACT, ops.MAXIMUM, ops.MINIMUM, ops.WHERE)
    )
    shift, *ends = numbers
    place = subtract(place, shift)
    if mode in ("reflect", "symmetric"):
        place = larger(place, subtract(ends[0], place))
        return smaller(place, subtract(ends[1], place))
    (end,), zero = ends, builder.add(ops.CONSTANT, INT64, 0)
    if mode == "edge":
        return smaller(larger(place, zero), end)
    is_before, is_within = (builder.add(ops.LESS, BOOL, place, each) for each in (zero, end))
    return where(is_before, add(place, end), where(is_within, place, subtract(place, end)))


@cache
def _reading(mode: str, axes: int, has_others: bool) -> Formula:
    def read(builder: Builder, table: int, *operands: int) -> int:
        terms, numbers = [*operands[: axes + has_others]], operands[axes + has_others :]
        count = len(numbers) // axes
        for k in range(axes):
            terms[k] = _folded(builder, mode, terms[k], numbers[k * count : (k + 1) * count])
        offset = terms.pop()
        for term in terms:
            offset = builder.add(ops.ADD, INT64, offset, term)
        return builder.add(ops.GATHER, builder.nodes[table].dtype, table, offset)

    return formula(read)
