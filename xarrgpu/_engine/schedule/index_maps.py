"""The arithmetic of index maps, from which a schedule derives its parameters.

A derivation also runs where its schedule's guards fail, so here nonsense gives None.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from itertools import pairwise
from operator import mul
from typing import Any, NamedTuple, TypeAlias

from xarrgpu._dtypes import DType
from xarrgpu._engine.layout import SCALAR, Layout, strided
from xarrgpu._kernels.geometry import Geometry, Shape, Strides, dense_strides
from xarrgpu._threads.interrupts import synchronous

_NARROW = 1 << 30


class Linear(NamedTuple):
    """A number at each position of a kernel: `shift`, plus the layout's offset there."""

    layout: Layout
    shift: int

    @property
    def least(self) -> int:
        return self.shift + self.layout.low

    @property
    def most(self) -> int:
        return self.shift + self.layout.high - 1


class IndexMap(NamedTuple):
    """Takes each position of `shape` to an index along each axis of `space`, or beyond its end."""

    shape: Shape
    space: Shape
    origin: tuple[int, ...]
    # For each axis of `space`, its step along each axis of `shape`.
    steps: tuple[Strides, ...]


class Bound(NamedTuple):
    """Holds where a layout's offset is below `limit` if it `is_upper`, and else above it."""

    layout: Layout
    limit: int
    is_upper: bool


class Lattice(NamedTuple):
    """How to find the index in a part from that in the whole, where the part may have gaps."""

    # For each of its axes: whether a distance must be divided to give the index.
    has_steps: tuple[bool, ...]
    # The axes of the whole along which it leaves gaps.
    gapped: tuple[int, ...]


# The first index and the one past the last, along each axis.
Box: TypeAlias = tuple[tuple[int, int], ...]


def _total(function: Callable[..., Any]) -> Callable[..., Any]:
    @lru_cache(4096)
    @wraps(function)
    def total(*arguments: Any) -> Any:
        try:
            return None if None in arguments else function(*arguments)
        except synchronous((ValueError, IndexError)):
            return None

    return total


def _dot(first: Sequence[int], second: Sequence[int]) -> int:
    if len(first) != len(second):
        raise ValueError("the ranks differ")
    return sum(map(mul, first, second))


def _along(index: IndexMap, strides: Strides) -> Strides:
    return tuple([_dot(strides, [own[k] for own in index.steps]) for k in range(len(index.shape))])


def _unit(shape: Shape, axis: int) -> Strides:
    return tuple([int(k == axis and extent > 1) for k, extent in enumerate(shape)])


def _indices(index: IndexMap) -> list[Linear]:
    pairs = zip(index.steps, index.origin, strict=True)
    return [Linear(strided(index.shape, steps), first) for steps, first in pairs]


# Maps.


@_total
def identity(layout: Layout) -> IndexMap:
    shape = layout.shape
    steps = tuple([_unit(shape, axis) for axis in range(len(shape))])
    return IndexMap(shape, shape, (0,) * len(shape), steps)


@_total
def is_identity(index: IndexMap) -> bool:
    return bool(index == identity(strided(index.shape, (0,) * len(index.shape))))


@_total
def is_inside(index: IndexMap) -> bool:
    pairs = zip(_indices(index), index.space, strict=True)
    return all(each.least >= 0 and each.most < extent for each, extent in pairs)


@_total
def in_elements(itemsize: int, distance: int) -> int | None:
    return None if distance % itemsize else distance // itemsize


def _index_of(offset: int, layout: Layout) -> list[int]:
    """Return the index of an element. Raise ValueError if there is none, or may be several."""
    index, rest, span = [0] * len(layout.shape), offset - layout.low, layout.high - layout.low
    for axis in layout.visits:
        stride, last = layout.strides[axis], layout.shape[axis] - 1
        span -= abs(stride) * last
        if abs(stride) < span:
            raise ValueError("the axes interleave")
        index[axis], rest = divmod(rest, abs(stride))
        if stride < 0:
            index[axis] = last - index[axis]
    if rest:
        raise ValueError("it lies between two elements")
    return index


@_total
def located(view: Layout, distance: int, target: Layout) -> IndexMap | None:
    """Return where in `target` the elements of a view are, which starts so many further on.

    That is None if any is not there, or if a view's axis runs over several of the target's.
    """
    if not (view.size and target.size):
        return None
    origin = _index_of(distance, target)
    seconds = [_index_of(distance + stride, target) for stride in view.strides_in(view.shape)]
    steps = [tuple([each[axis] - first for each in seconds]) for axis, first in enumerate(origin)]
    index = IndexMap(view.shape, target.shape, tuple(origin), tuple(steps))
    return index if is_inside(index) else None


@_total
def lies_in_dense(view: Layout, distance: int, target: Layout) -> bool:
    is_within = distance + view.low >= 0 and distance + view.high <= target.size
    return target.is_dense and view.size > 0 and is_within


@_total
def composed(outer: IndexMap, inner: IndexMap) -> IndexMap:
    """`inner` starts from a shape that broadcasts to the space of `outer`."""
    steps = [(0,) * (len(outer.space) - len(inner.shape)) + own for own in inner.steps]
    origin = [
        first + _dot(own, outer.origin) for first, own in zip(inner.origin, steps, strict=True)
    ]
    return IndexMap(
        outer.shape, inner.space, tuple(origin), tuple([_along(outer, own) for own in steps])
    )


@_total
def inverted(index: IndexMap) -> IndexMap | None:
    """Return the map from a whole to a part, given the other way. The part must be a box."""
    found: Lattice | None = lattice(index)
    return back(index) if found is not None and not found.gapped else None


def _leads(index: IndexMap) -> list[tuple[int, int]]:
    """Return for each axis the first of the space that it moves along, and its step. Or zeros."""
    if any(sum(map(bool, own)) > 1 for own in index.steps):
        raise ValueError("two axes move along one")
    found = []
    for k, extent in enumerate(index.shape):
        moves = [(axis, own[k]) for axis, own in enumerate(index.steps) if own[k]]
        found.append(moves[0] if extent > 1 else (0, 0))
    return found


@_total
def lattice(index: IndexMap) -> Lattice:
    """Given the map from a part to the whole. Slices with steps have one, and so do diagonals."""
    leads = _leads(index)
    spanned = {axis for axis, step in leads if abs(step) == 1}
    gapped = [axis for axis, own in enumerate(index.steps) if any(own) and axis not in spanned]
    return Lattice(tuple([abs(step) > 1 for _, step in leads]), tuple(gapped))


@_total
def step_of(axis: int, index: IndexMap) -> int:
    return abs(_leads(index)[axis][1])


@_total
def back(index: IndexMap) -> IndexMap:
    """Return the map from a whole to the distances from a part's origin, along the part's axes."""
    steps = [
        tuple([(step > 0) - (step < 0) if k == axis else 0 for k in range(len(index.space))])
        for axis, step in _leads(index)
    ]
    origin = [-_dot(own, index.origin) for own in steps]
    return IndexMap(index.space, index.shape, tuple(origin), tuple(steps))


@_total
def differing_axes(index: IndexMap, other: IndexMap) -> tuple[int, ...]:
    """Of the space of two maps. The shape of the second broadcasts to that of the first."""
    lead = (0,) * (len(index.shape) - len(other.shape))
    own = zip(index.origin, index.steps, strict=True)
    its = zip(other.origin, [lead + steps for steps in other.steps], strict=True)
    return tuple([axis for axis, (a, b) in enumerate(zip(own, its, strict=True)) if a != b])


@_total
def along(axis: int, index: IndexMap) -> Linear:
    return _indices(index)[axis]


@_total
def slab(axis: int, number: int, layout: Layout) -> IndexMap:
    """Return the map to the positions that have one index along an axis."""
    axis = range(len(layout.shape))[axis]
    shape = (*layout.shape[:axis], 1, *layout.shape[axis + 1 :])
    origin = [number * (k == axis) for k in range(len(shape))]
    steps = [_unit(shape, k) for k in range(len(shape))]
    return IndexMap(shape, layout.shape, tuple(origin), tuple(steps))


# Boxes.


@_total
def image(index: IndexMap) -> Box:
    return tuple([(each.least, each.most + 1) for each in _indices(index)])


@_total
def space_of(index: IndexMap) -> Box:
    return tuple([(0, extent) for extent in index.space])


@_total
def bounds(index: IndexMap, box: Box) -> tuple[Bound, ...] | None:
    """Return what holds just where a map leads into a box, or None if it never does."""
    found = []
    for each, (first, stop) in zip(_indices(index), box, strict=True):
        if each.most < first or each.least >= stop:
            return None
        if each.least < first:
            found.append(Bound(each.layout, first - 1 - each.shift, False))
        if each.most >= stop:
            found.append(Bound(each.layout, stop - each.shift, True))
    return tuple(found)


@_total
def sides(found: tuple[Bound, ...]) -> tuple[bool, ...]:
    return tuple([each.is_upper for each in found])


@_total
def short_axis(most: int, bound: Bound) -> tuple[int, int] | None:
    """Return the one axis that a bound depends on, counted from the end, and its extent."""
    shape, axes = bound.layout.shape, [k for k, step in enumerate(bound.layout.strides) if step]
    if len(axes) != 1 or shape[axes[0]] > most:
        return None
    return axes[0] - len(shape), shape[axes[0]]


# Linear functions.


@_total
def followed(index: IndexMap, layout: Layout) -> Linear:
    """Return the offsets in a layout that broadcasts to the space of a map."""
    strides = layout.strides_in(index.space)
    return Linear(strided(index.shape, _along(index, strides)), _dot(strides, index.origin))


@_total
def stays_within(offsets: Linear, layout: Layout) -> bool:
    return layout.low <= offsets.least and offsets.most < layout.high


@_total
def is_narrow(found: Linear | Bound) -> bool:
    """Tell whether 32 bits hold its numbers."""
    return max(abs(found[1]), found.layout.high - found.layout.low) < _NARROW


@_total
def plus(offsets: Linear, shift: int) -> Linear:
    return Linear(offsets.layout, offsets.shift + shift)


@_total
def from_lowest(offsets: Linear, layout: Layout) -> Linear:
    return Linear(offsets.layout, offsets.shift - layout.low)


def _merged(numbering: Layout, layout: Layout) -> Geometry:
    shape = numbering.shape
    return Geometry(shape, [numbering.strides, layout.strides_in(shape)], numbering.axes)


@_total
def renumbered(places: Linear, numbering: Layout, layout: Layout) -> Linear | None:
    """Turn the offsets in a dense layout into those in another, if they are linear too."""
    merged = _merged(numbering, layout)
    own, other = (strided(merged.shape, strides) for strides in merged.strides)
    found: Linear | None = followed(located(places.layout, places.shift, own), other)
    return found


@_total
def digits(numbering: Layout, layout: Layout) -> tuple[tuple[int, int], ...]:
    """The same for any offset `n`: it is the sum of `n // divisor * factor` for these pairs."""
    merged = _merged(numbering, layout)
    divisors, strides = merged.strides
    carries = [*map(mul, merged.shape[1:], strides[1:]), 0]
    triples = zip(divisors, strides, carries, strict=True)
    return tuple([(d, stride - carry) for d, stride, carry in triples if stride != carry])


@_total
def reciprocal(divisor: int) -> tuple[int, int] | None:
    """Return the factor and the shift that divide any small number (Granlund and Montgomery)."""
    if not 0 < divisor <= _NARROW:
        return None
    shift = (_NARROW - 1).bit_length() + (divisor - 1).bit_length()
    return (1 << shift) // divisor + 1, shift


@_total
def ones(pairs: tuple[tuple[int, int], ...]) -> tuple[tuple[bool, bool], ...]:
    return tuple([(divisor == 1, factor == 1) for divisor, factor in pairs])


@_total
def cuts(index: IndexMap) -> tuple[tuple[int, int], ...]:
    """Return each axis of its space, with 0 or 1 for the end of that which a map does not reach."""
    pairs = enumerate(zip(image(index), space_of(index), strict=True))
    return tuple(
        [(k, end) for k, (own, whole) in pairs for end in (0, 1) if own[end] != whole[end]]
    )


@_total
def strides_in(layout: Layout, space: Layout) -> Strides:
    return layout.strides_in(space.shape)


@_total
def moving_axes(strides: Strides) -> tuple[tuple[int, bool], ...]:
    """Return each axis that has a stride, with whether that is one."""
    return tuple([(axis, stride == 1) for axis, stride in enumerate(strides) if stride])


@_total
def is_small(layout: Layout) -> bool:
    """Tell whether 32 bits hold its indices and its offsets."""
    return max(layout.size, layout.high - layout.low) < _NARROW


@_total
def item(path: tuple[int, ...], found: Any) -> Any:
    for number in path:
        found = found[number]
    return found


# What steps take. These are never None.


def layout_in(found: Linear | Bound | None) -> Layout:
    return SCALAR if found is None else found.layout


def packed(dtype: DType, number: int | None) -> bytes:
    """The narrower type takes the first bytes."""
    return (number or 0).to_bytes(8, "little", signed=True)


def shift_in_bytes(itemsize: int, offsets: Linear | None) -> int:
    return 0 if offsets is None else offsets.shift * itemsize


def lowest_in_bytes(itemsize: int, layout: Layout) -> int:
    return layout.low * itemsize


def minus_lowest(layout: Layout) -> int:
    return -layout.low


def result_of(layout: Layout) -> Layout:
    return layout.result


def visiting(layout: Layout) -> Layout:
    """Return the layout that numbers the positions as a kernel over this one does."""
    return strided(layout.shape, dense_strides(layout.shape, layout.axes))


def framing(view: Layout, whole: Layout) -> Layout:
    """Return a dense `whole` reshaped so that its axes have the strides of a view, if they can."""
    steps = {1, *map(abs, view.strides_in(view.shape))} - {0}
    spans = [whole.size, *sorted(steps, reverse=True)]
    if not whole.is_dense or any(outer % inner for outer, inner in pairwise(spans)):
        return whole
    return strided(tuple([outer // inner for outer, inner in pairwise(spans)]), tuple(spans[1:]))


def counting_along(axis: int, layout: Layout) -> Layout:
    return strided(layout.shape, _unit(layout.shape, axis))


def single() -> Layout:
    return strided((), ())
