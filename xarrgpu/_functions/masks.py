"""Indexes by a mask on the device. It is counted once, and its places serve until it changes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xarrgpu._dtypes import BOOL
from xarrgpu._functions.compaction import narrow_places
from xarrgpu._functions.subscripts import Subscript
from xarrgpu._tensor.deferral import one_call
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.notes import notes_on
from xarrgpu._tensor.picking import Route, pick, picked_layout, put_back
from xarrgpu._tensor.tensor import allocate
from xarrgpu._tensor.views import outline_of

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_MAX_ROUTES = 1024
_PLACES = "places"

_routes: dict[tuple[Any, ...], Route | None] = {}


def is_mask_of(array: ndarray, item: Any) -> bool:
    """Tell whether `item` is a boolean array on the device of `array`."""
    if type(item) is not type(array):
        return False
    form = item._value[0]
    return form.dtype is BOOL and form.runtime is array._value[0].runtime


def _routed(array: ndarray, items: Sequence[Any]) -> tuple[Route, ndarray] | None:
    """Return the route and the mask of a subscript that has one mask, and else only plain items."""
    mask, outline = None, [array._layout]
    for item in items:
        if mask is None and is_mask_of(array, item):
            mask = item
            outline.append(item._layout)
        else:
            outline.append(outline_of(item))
    if mask is None or NotImplemented in outline:
        return None
    key = tuple(outline)
    try:
        route = _routes[key]
    except KeyError:
        if len(_routes) >= _MAX_ROUTES:
            _routes.clear()
        route = _routes[key] = Subscript(array, items).route()
    return None if route is None else (route, mask)


def _places_of(mask: ndarray) -> ndarray:
    """Return the stored places of a mask. The first time, this waits to count them."""
    launch(mask)
    notes = notes_on(mask)
    places: ndarray | None = notes.get(_PLACES)
    if places is None:
        places = notes[_PLACES] = narrow_places(mask)
    return places


def read_masked(array: ndarray, items: Sequence[Any]) -> ndarray | None:
    """Return what one mask chooses, or None if the subscript is of another kind."""
    found = _routed(array, items)
    if found is None:
        return None
    route, mask = found
    if len(items) == 1 and _is_better_compacted(array, mask):
        return None
    form, places = array._value[0], _places_of(mask)
    if not places._layout.size:
        return allocate(form.runtime, form.dtype, picked_layout(route, 0))
    return pick(array, route, places)


def _is_better_compacted(array: ndarray, mask: ndarray) -> bool:
    """Tell whether one pass does it all, as in `x[x > 0]`, or at least spares storing `array`."""
    (form, inputs, _), (its_form, its_inputs, _) = array._value, mask._value
    if its_form.pending and not mask._is_updated and set(inputs).issuperset(its_inputs):
        return True
    return form.pending and not array._is_updated and _PLACES not in notes_on(mask)


def write_masked(array: ndarray, items: Sequence[Any], values: ndarray) -> bool:
    """Give each element that one mask chooses its own value, and tell whether that was the case."""
    found, shape = _routed(array, items), values._layout.shape
    if found is None:
        return False
    route, mask = found
    # The same values for every place need no count.
    if len(shape) != len(route.shape) + 1 or math.prod(shape[: route.at + 1]) == 1:
        return False
    with one_call(array._value[0].runtime):
        places = _places_of(mask)
        if picked_layout(route, places._layout.size).shape != shape:
            return False
        if places._layout.size:
            put_back(array, route, places, values)
    return True
