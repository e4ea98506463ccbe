"""Questions about how steps and their views lie in the frame of a reduction.

A loop over slices asks them again for each new size, so each is answered from a cache.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from xarrgpu._engine import costs
from xarrgpu._engine.generator import Generator
from xarrgpu._engine.layout import Layout, strided
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Strides

_CACHED = 16384


class Seat(NamedTuple):
    """How a step's positions lie in a frame."""

    # Whether it has one for each line. Otherwise it has them all.
    per_line: bool
    # For each axis of the frame: the step's, counted from the end, or 0 if it has none.
    axes: tuple[int, ...]
    # Whether broadcasting gives just that.
    is_broadcast: bool

    @property
    def is_turned(self) -> bool:
        """Whether the step has the frame's axes in another order, as a transpose does."""
        axes = [*filter(None, self.axes)]
        return axes != sorted(axes)


class Outline(NamedTuple):
    """What decides the company that a reduction can keep."""

    fold: Fold
    is_single: bool
    suits_one_team: bool
    # Of its operands.
    seat: Seat


class Seated(NamedTuple):
    """How a view's layout is taken."""

    axes: tuple[int, ...]
    is_packed: bool

    def strides(self, layout: Layout) -> Strides:
        own = layout.result if self.is_packed else layout
        shape, rank = own.shape, len(own.shape)
        return tuple([own.strides[a] if 0 < -a <= rank and shape[a] != 1 else 0 for a in self.axes])


@lru_cache(_CACHED)
def outline_of(generator: object) -> Outline | None:
    if not isinstance(generator, Generator) or generator.reduced is None:
        return None
    fold, (shape, *_), lines = generator.reduced
    axes = tuple([0 if extent == 1 else axis for axis, extent in enumerate(shape, -len(shape))])
    return Outline(fold, lines.is_single, costs.suits_one_team(*lines), Seat(False, axes, True))


def is_dense(layout: Layout) -> bool:
    return layout.is_dense


@lru_cache(_CACHED)
def seat_of(generator: Generator, space: Layout) -> Seat | None:
    """Axes of length one come and go, but the others must keep their order."""
    if generator.reduced is None:
        return None
    (_, frame, lines), rank = generator.reduced, len(space.shape)
    if not rank and lines.is_single:
        return Seat(True, (0,) * len(frame.shape), True)
    own = {axis - rank: extent for axis, extent in enumerate(space.shape) if extent != 1}
    for per_line, shape in (True, frame.kept_shape), (False, frame.shape):
        if [extent for extent in shape if extent != 1] == [*own.values()]:
            left = iter(own)
            axes = tuple([0 if extent == 1 else next(left) for extent in shape])
            # Positions in another order than that of their memory are slow to store.
            if not per_line and [axes[a] + rank for a in frame.order if axes[a]] != space.visits:
                return None
            is_aligned = all(a in (0, axis) for axis, a in enumerate(axes, -len(shape)))
            return Seat(per_line, axes, is_aligned and rank <= len(shape))
    return None


@lru_cache(_CACHED)
def turned_seat_of(generator: Generator, space: Layout) -> Seat | None:
    """The same for a transpose, whose axes are matched by their order in memory."""
    if generator.reduced is None:
        return None
    frame, rank = generator.reduced.frame, len(space.shape)
    for per_line, shape in (True, frame.kept_shape), (False, frame.shape):
        order = [axis for axis in frame.order if shape[axis] != 1]
        if [shape[axis] for axis in order] == [space.shape[axis] for axis in space.visits]:
            own = {axis: its - rank for axis, its in zip(order, space.visits, strict=True)}
            return Seat(per_line, tuple([own.get(axis, 0) for axis in range(len(shape))]), False)
    return None


@lru_cache(_CACHED)
def seats_of(generator: Generator, other: Generator, result: Layout) -> tuple[Seat, Seat] | None:
    """Return those of another reduction's operands and results, if it goes along the same lines."""
    own, its, stored = generator.reduced, other.reduced, seat_of(other, result)
    outline = outline_of(generator)
    if own is None or its is None or stored is None or outline is None or own.lines != its.lines:
        return None
    if own.frame == its.frame:
        return outline.seat, stored
    first, second = (
        {a: (each.shape[a], a in each.reduced) for a in each.order if each.shape[a] != 1}
        for each in (own.frame, its.frame)
    )
    if [*first.values()] != [*second.values()]:
        return None
    pairs, rank = dict(zip(first, second, strict=True)), len(its.frame.shape)
    matched = [pairs.get(axis) for axis in range(len(own.frame.shape))]
    operands = tuple([0 if axis is None else axis - rank for axis in matched])
    results = tuple([0 if axis is None else stored.axes[axis] for axis in matched])
    return Seat(False, operands, False), Seat(True, results, False)


@lru_cache(1024)
def agreement(one: Seated, other: Seated) -> Callable[[Layout, Layout], bool]:
    """Return the question whether two layouts take the same elements at each position."""
    return partial(_agree, one, other)


@lru_cache(_CACHED)
def _agree(one: Seated, other: Seated, layout: Layout, its_layout: Layout) -> bool:
    return one.strides(layout) == other.strides(its_layout)


@lru_cache(1024)
def embedding(seated: Seated) -> Callable[[Layout], Layout]:
    """Return the function that gives a layout the frame's axes."""
    return partial(_embedded, seated)


@lru_cache(_CACHED)
def _embedded(seated: Seated, layout: Layout) -> Layout:
    shape = layout.shape
    extents = tuple([shape[axis] if 0 < -axis <= len(shape) else 1 for axis in seated.axes])
    return strided(extents, seated.strides(layout))


@lru_cache(64)
def distance(itemsize: int, its_itemsize: int) -> Callable[[Layout, int, Layout, int], bool]:
    """Return the question whether one view ends before another starts, in either order."""

    def are_apart(layout: Layout, offset: int, other: Layout, its_offset: int) -> bool:
        return (
            offset + layout.high * itemsize <= its_offset + other.low * its_itemsize
            or its_offset + other.high * its_itemsize <= offset + layout.low * itemsize
        )

    return are_apart
