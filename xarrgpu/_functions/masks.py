"""Indexes by a mask on the device. It is counted at most once, and only if the count is needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xarrgpu._dtypes import BOOL
from xarrgpu._engine import costs
from xarrgpu._engine.covers import Cover, covered, route_of, select
from xarrgpu._engine.definitions import is_computed, is_expression, sources_of
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.known import values_of
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate, evaluate_one, is_pending
from xarrgpu._engine.take_put import (
    PLACES,
    Route,
    Way,
    few_chosen,
    pick,
    picked_shape,
    put_back,
)
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.uncounted import (
    Uncounted,
    choose,
    count,
    fitting_state,
    put_uncounted,
)
from xarrgpu._engine.views import outline_of
from xarrgpu._errors import OutOfMemoryError
from xarrgpu._functions.compaction import masked, narrow_places
from xarrgpu._functions.operands import converted_scalar
from xarrgpu._functions.subscripts import Subscript

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_MAX_COVERS = 4096
_UNSEEN: Any = object()

_covers: dict[object, Cover | None] = {}


def _covering(array: ndarray, items: Sequence[Any]) -> tuple[Cover, ndarray] | None:
    """Return the cover and the mask of a subscript that has one mask, and else only plain items."""
    for place, mask in enumerate(items):  # noqa: B007 - both are used after the loop
        if type(mask) is Tensor._public:
            break
    else:
        return None
    form = mask._form
    if form.dtype is not BOOL or form.runtime is not array._form.runtime:
        return None
    key: tuple[Any, ...] | None = (array._layout, mask._layout)
    if len(items) > 1:
        key = outline_of(array._layout, (*items[:place], mask._layout, *items[place + 1 :]))
        if key is None:
            return None
    cover = _covers.get(key, _UNSEEN)
    if cover is _UNSEEN:
        if len(_covers) >= _MAX_COVERS:
            _covers.clear()
        cover = _covers[key] = _cover_of(array, items)
    return None if cover is None else (cover, mask)


def _cover_of(array: ndarray, items: Sequence[Any]) -> Cover | None:
    # A loop that drops elements meets a new size at each step.
    if len(items) == 1 and (layout := array._layout).size and (own := items[0]._layout.shape):
        rank = len(own)
        if layout.shape[:rank] == own:
            return Cover(layout, 0, rank, len(layout.shape) - rank)
    return Subscript(array, items).cover()


def _is_large(mask: ndarray) -> bool:
    return mask._layout.size > costs.most_to_select(mask._runtime.host_visible)


def _places_of(mask: ndarray, facts: dict[Any, Any]) -> ndarray:
    """The first time, this waits to count them."""
    places: ndarray | None = facts.get(PLACES)
    if places is None:
        # Finding the places may take two passes, and a mask is mostly used again.
        if _is_large(mask) and is_computed(mask):
            evaluate_one(mask)
        places = facts[PLACES] = narrow_places(mask)
    return places


def known_count(mask: ndarray) -> int | None:
    places = facts_about(mask).get(PLACES)
    return None if places is None else int(places.size)


def _way_of(mask: ndarray, facts: dict[Any, Any], route: Route) -> Way | None:
    """Return None if the mask chooses nothing."""
    way: Way | None = facts.get(route)
    if way is None and (places := _places_of(mask, facts))._layout.size:
        way = facts[route] = Way(route, places)
    return way


def read_masked(array: ndarray, items: Sequence[Any], counts: bool = False) -> ndarray | None:
    """Return what one mask chooses, or None if the subscript is of another kind.

    If it `counts`, that is a plain array, even where the count could be put off.
    """
    found = _covering(array, items)
    if found is None:
        return None
    cover, mask = found
    if not counts and (chosen := choose(array, mask, cover, _read)) is not None:
        return chosen
    if cover.route is None:
        return None
    return _read(covered(array, cover), mask, facts_about(mask), cover.trail, False)


def _read(
    array: ndarray, mask: ndarray, facts: dict[Any, Any], trail: int, is_last_use: bool
) -> ndarray:
    """Return what a mask chooses along the axes before the last `trail`."""
    rank, layout = len(mask._layout.shape), array._layout
    route = route_of(layout, rank, trail)
    if route is None:
        return _read(copy_as(array, dense(layout.shape)), mask, facts, trail, is_last_use)
    if PLACES not in facts and not route.at and values_of(mask) is None:
        # Compaction takes no memory for places.
        is_few = not _is_large(mask)
        has_budget = array._runtime.scope.get().pool._limit is not None
        if has_budget or (not is_few and _is_better_compacted(array, mask)):
            return masked(array, mask)
        if is_last_use and not trail and is_few:
            return few_chosen(array, mask)
    try:
        way = _way_of(mask, facts, route)
    except OutOfMemoryError:
        if route.at:
            raise
    else:
        if way is not None:
            return pick(array, way)
        return allocate(array._runtime, array.dtype, dense(picked_shape(route, 0)))
    return masked(array, mask)


def _is_better_compacted(array: ndarray, mask: ndarray) -> bool:
    """Tell whether one pass does it all, as in `x[x > 0]`, or at least spares storing `array`."""
    if not (is_pending(array) or is_pending(mask)):
        return False
    if is_expression(array):
        return True
    return mask._layout.shape == array._layout.shape and sources_of(mask) <= sources_of(array)


def write_masked(array: ndarray, items: Sequence[Any], value: Any) -> bool:
    """Assign a number or an array under one mask. Return False for any other assignment."""
    found, kind = _covering(array, items), type(value)
    if found is None:
        return False
    (cover, mask), form = found, array._form
    if kind is int or kind is float or kind is bool or kind is form.dtype.type:
        if cover.can_select:
            select(array, cover, mask, converted_scalar(form.runtime, value, form.dtype))
        return cover.can_select
    if kind is Uncounted.kind:
        if (state := fitting_state(value, array, mask, cover)) is not None:
            if put_uncounted(array, cover, state):
                return True
            # The masks are equal, so reading and writing can take one way.
            facts = facts_about(mask)
            _places_of(mask, facts)
            state.choice.facts = facts
        count(value)
    if type(value) is not Tensor._public or value._form is not form or cover.route is None:
        return False
    route, shape = cover.route, value._layout.shape
    # The same values for every place need no count.
    if len(shape) != len(route.shape) + 1 or math.prod(shape[: route.at + 1]) == 1:
        return False
    way = _way_of(mask, facts_about(mask), route)
    if way is None or way.layout.shape != shape:
        return way is None and shape == picked_shape(route, 0)
    put_back(covered(array, cover), way, value)
    return True
