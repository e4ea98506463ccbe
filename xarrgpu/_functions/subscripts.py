"""Reads what stands between `[` and `]` when it has arrays in it, by NumPy's rules."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xarrgpu._dtypes import BOOL, INT64, HostArray
from xarrgpu._engine.covers import Cover
from xarrgpu._engine.indexed import Addressing, Verdict, addressing
from xarrgpu._engine.layout import Layout, broadcast_shape, dense
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.views import indexed, reshaped, transposed
from xarrgpu._functions.compaction import coordinates, flat_places
from xarrgpu._functions.index_checks import clamped, in_range
from xarrgpu._functions.lookup import Selection
from xarrgpu._functions.manipulation import view
from xarrgpu._functions.operands import as_array, bare, holds_arrays, host_array, own, runtime_of
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_BASIC = frozenset((int, slice, type(None), type(Ellipsis)))


class _Chooser(NamedTuple):
    """An array in a subscript, with the first axis it takes: of the view, and of the array."""

    array: Any
    axis: int
    named_axis: int

    @property
    def is_mask(self) -> bool:
        return bool(self.array.dtype == BOOL)


def index_array(item: Any) -> ndarray | HostArray:
    """Return an array of integers or booleans, on the host if that is where it is."""
    item = own(item)
    if isinstance(item, Tensor) or holds_arrays(item):
        index: Any = as_array(item)
    else:
        index = host_array(bare(item))
        if index.size == 0 and not isinstance(item, np.ndarray):
            index = index.astype(INT64)
    if index.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), None and arrays of integers or "
            f"booleans are valid indices, not {index.dtype if index.ndim else repr(item)}"
        )
    return index  # type: ignore[no-any-return]


def parsed(items: Sequence[Any]) -> tuple[Sequence[Any], bool]:
    """Return each item as an int, a slice, None, `...` or an array, and whether any is an array."""
    if _BASIC.issuperset(map(type, items)):
        return items, False
    items = [item if type(item) in _BASIC else _converted(item) for item in items]
    return items, not _BASIC.issuperset(map(type, items))


def _converted(item: Any) -> Any:
    if (
        type(item) is list
        and {*map(type, item)} == {int}
        and (host := np.array(item)).dtype is INT64
    ):
        return host
    if hasattr(item, "__index__") and not hasattr(item, "shape") and not isinstance(item, bool):
        return operator.index(item)
    index = index_array(item)
    return index if index.ndim or index.dtype == BOOL else operator.index(index)


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if type(item) not in _BASIC and item.dtype == BOOL else 1


class Subscript:
    """A view that the basic items make, and the arrays that choose along some of its axes."""

    def __init__(self, array: ndarray, items: Sequence[Any]) -> None:
        self._runtime = runtime_of((array, *items))
        skipped = array.ndim - sum(map(_axes_taken, items))
        basic: list[Any] = []
        self.choosers: list[_Chooser] = []
        # Beside an array an integer counts as one: its place in the subscript, and in the view.
        advanced: list[tuple[int, int]] = []
        axis = named_axis = 0
        for place, item in enumerate(items):
            taken = skipped if item is Ellipsis else _axes_taken(item)
            if type(item) is int or type(item) not in _BASIC:
                advanced.append((place, axis))
            if type(item) in _BASIC:
                basic.append(item)
                axis += 1 if item is None else 0 if type(item) is int else taken
            else:
                self.choosers.append(_Chooser(item, axis, named_axis))
                # A 0-d mask chooses along a new axis.
                basic += [slice(None)] * taken or [None]
                axis += max(taken, 1)
            named_axis += taken
        self._array = array
        self._layout, self._offset = indexed(array._layout, basic)
        are_adjacent = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
        self._at = advanced[0][1] if are_adjacent else 0
        fitting = [_fits(chooser, self._layout) for chooser in self.choosers if chooser.is_mask]
        self.is_one_mask = len(self.choosers) == 1 and fitting == [True]

    @property
    def view(self) -> ndarray:
        array, layout = self._array, self._layout
        # Taking a view would launch a pending array.
        if (layout.shape, layout.strides, self._offset) == (array.shape, array._layout.strides, 0):
            return array
        return view(array, layout, self._offset * array.itemsize)

    def cover(self) -> Cover | None:
        """Return the elements that a lone mask with axes covers, if there are any."""
        (mask, axis, _), layout = self.choosers[0], self._layout
        if not (self.is_one_mask and mask.ndim and layout.size):
            return None
        own = range(axis, axis + mask.ndim)
        others = [k for k in range(len(layout.shape)) if k not in own]
        order = (*others[: self._at], *own, *others[self._at :])
        return Cover(transposed(layout, order), self._offset, mask.ndim, len(others) - self._at)

    def addressing(self) -> Addressing | None:
        """Return where arrays of integers lead, unless they are wrong or choose nothing."""
        if any(chooser.is_mask for chooser in self.choosers) or not self._layout.size:
            return None
        layouts = [dense(chooser.array.shape) for chooser in self.choosers]
        axes = [(chooser.axis, chooser.named_axis) for chooser in self.choosers]
        return addressing(self._layout, self._offset, layouts, axes, self._at)

    def selection(self, name: str, verdicts: Sequence[Verdict] | None = None) -> Selection:
        """Check the indices, unless their `verdicts` are given. This waits to count each mask."""
        if self.is_one_mask and (merged := self._on_merged_axes()):
            return merged
        expanded = [each for chooser in self.choosers for each in self._as_integers(chooser)]
        try:
            shape = broadcast_shape(*(chooser.array.shape for chooser, _ in expanded))
        except synchronous(ValueError):
            shapes = " ".join(str(chooser.array.shape) for chooser, _ in expanded)
            raise IndexError(
                f"shape mismatch: indexing arrays could not be broadcast together "
                f"with shapes {shapes}"
            ) from None
        indices, flags = [], [verdict < 2 * extent for verdict, extent in verdicts or ()]
        for (index, axis, named_axis), is_trusted in expanded:
            if is_trusted or 0 in shape:
                indices.append(as_array(index, self._runtime).astype(INT64, copy=False))
                continue
            if verdicts is not None:
                indices.append(clamped(index, self._layout.shape[axis]))
                continue
            index, valid = in_range(
                self._runtime, index, self._layout.shape[axis], named_axis, name
            )
            indices.append(index)
            flags += [] if valid is None else [valid]
        return Selection(
            self.view,
            [chooser.axis for chooser, _ in expanded],
            indices,
            self._at,
            functools.reduce(operator.and_, flags) if flags else None,
            is_distinct=any(trusted and each.array.shape == shape for each, trusted in expanded),
        )

    def _merged(self) -> Layout | None:
        (mask, axis, _), shape = self.choosers[0], self._layout.shape
        return reshaped(self._layout, (*shape[:axis], mask.size, *shape[axis + mask.ndim :]))

    def _on_merged_axes(self) -> Selection | None:
        """Choose by a mask's flat places, where strides let its axes be seen as one."""
        mask, axis, _ = self.choosers[0]
        layout = self._merged() if mask.ndim > 1 else None
        if layout is None:
            return None
        places = flat_places(as_array(mask, self._runtime))
        return Selection(view(self.view, layout), (axis,), (places,), self._at, is_distinct=True)

    def _as_integers(self, chooser: _Chooser) -> list[tuple[_Chooser, bool]]:
        """Return an integer array for each axis, and whether it comes from a mask."""
        if not chooser.is_mask:
            return [(chooser, False)]
        mask = as_array(chooser.array, self._runtime)
        found = coordinates(flat_places(mask), mask.shape or (1,))
        return [
            (chooser._replace(array=index, axis=chooser.axis + k), True)
            for k, index in enumerate(found)
        ]


def _fits(mask: _Chooser, layout: Layout) -> bool:
    """Tell whether a mask has the shape of its axes. An extent may also be zero, but no other."""
    shape = mask.array.shape
    extents = layout.shape[mask.axis : mask.axis + len(shape)]
    if any(own not in (0, extent) for own, extent in zip(shape, extents, strict=True)):
        raise IndexError(
            f"a boolean index of shape {shape} does not match the extents {extents} "
            f"from axis {mask.named_axis} of the array"
        )
    return bool(shape == extents)
