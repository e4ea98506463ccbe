"""`x.flat`: the elements in C order, whatever the layout."""

from __future__ import annotations

import operator
import sys
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import HostArray
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.views import reshaped
from xarrgpu._engine.writing import check_writable
from xarrgpu._functions import creation, manipulation, repeating
from xarrgpu._functions.application import positions
from xarrgpu._functions.elements import ElementReader, wants_host_scalars
from xarrgpu._functions.index_checks import in_range
from xarrgpu._functions.inspection import shape
from xarrgpu._functions.lookup import Selection
from xarrgpu._functions.operands import ArrayLike, runtime_of
from xarrgpu._functions.scalar_stores import unchecked
from xarrgpu._functions.selection import flat_selection

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def position_of(array: ndarray, index: Any) -> tuple[int, ...]:
    """Return the index along each axis of the element that is number `index` in C order."""
    number = operator.index(index)
    if not -array.size <= number < array.size:
        raise IndexError(f"index {number} is out of bounds for size {array.size}")
    position = []
    for extent in reversed(array.shape):
        number, place = divmod(number, extent)
        position.append(place)
    return tuple(position[::-1])


class flatiter:
    """Iterates over an array's elements, and indexes them as if they lay along one axis."""

    def __init__(self, base: ndarray) -> None:
        self.base = base
        self.index = 0
        self._reader = ElementReader(base)

    @property
    def coords(self) -> tuple[int, ...]:
        return position_of(self.base, self.index)

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self.index >= self.base.size:
            raise StopIteration
        self.index += 1
        if wants_host_scalars(sys._getframe().f_back):
            return self._reader.read(self.index - 1)
        return self[self.index - 1]

    def __getitem__(self, key: Any) -> ndarray:
        if _is_integer(key):
            return self.base[position_of(self.base, key)]
        return _read(self.base, key)

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        """Assign as NumPy does here: the values are repeated or cut short to fill the places."""
        base = self.base
        check_writable(base)
        if _is_integer(key):
            base[position_of(base, key)] = value
            return
        _write(base, key, value)

    def copy(self) -> ndarray:
        return self.base.flatten()

    def _as_operand(self) -> ndarray:
        # Read-only, since it may be a copy.
        return manipulation.broadcast_to(self.base.ravel(), self.base.size)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        return self.base.ravel().__array__(dtype, copy)

    def __eq__(self, other: ArrayLike) -> Any:
        return self.base.ravel() == other

    def __ne__(self, other: ArrayLike) -> Any:
        return self.base.ravel() != other

    def __lt__(self, other: ArrayLike) -> Any:
        return self.base.ravel() < other

    def __le__(self, other: ArrayLike) -> Any:
        return self.base.ravel() <= other

    def __gt__(self, other: ArrayLike) -> Any:
        return self.base.ravel() > other

    def __ge__(self, other: ArrayLike) -> Any:
        return self.base.ravel() >= other


def _line_of(base: ndarray) -> ndarray | None:
    """Return a view of the elements along one axis, if their strides allow it."""
    return None if reshaped(base._layout, (base.size,)) is None else base.reshape(base.size)


def _chosen(base: ndarray, key: Any) -> Selection | None:
    """Return the elements that a slice or an array of integers names."""
    runtime = base._runtime
    # A foreign byte order is kept by the methods alone.
    if type(base) is not Tensor._public:
        return None
    if isinstance(key, slice):
        span = range(base.size)[key]
        places = positions(runtime, len(span)) * (span.step if len(span) > 1 else 1) + span.start
        return flat_selection(base, places, is_distinct=True)
    key = np.asarray(key) if type(key) is list and {*map(type, key)} == {int} else key
    if isinstance(key, (Tensor._public, np.ndarray)) and key.dtype.kind in "iu" and key.ndim:
        runtime_of((base, key))
        return flat_selection(base, *in_range(runtime, key, base.size, 0, "indexing"))
    return None


@memoised
def _read(base: ndarray, key: Any) -> ndarray:
    line = _line_of(base)
    if line is None and (chosen := _chosen(base, key)) is not None:
        return chosen.read()
    part = (base.ravel() if line is None else line)[key]
    return part if part.base is None else part.copy()


@memoised
def _write(base: ndarray, key: Any, value: ArrayLike) -> None:
    values = creation.asarray(value, base.dtype, device=base.device) if shape(value) else None
    if values is not None and values.size == 0:
        return
    line = _line_of(base)
    if line is None and (chosen := _chosen(base, key)) is not None:
        if values is None:
            values = creation.empty((), base.dtype, device=base.device)
            values[...] = unchecked(value)
        chosen.write(repeating.resize(values, chosen.shape) if values.ndim else values)
        return
    whole = base.ravel() if line is None else line
    whole[key] = unchecked(value) if values is None else repeating.resize(values, whole[key].shape)
    if line is None:
        base[...] = whole.reshape(base.shape)


def _is_integer(key: Any) -> bool:
    return isinstance(key, (int, np.integer)) and not isinstance(key, bool)
