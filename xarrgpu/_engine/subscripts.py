"""The hot paths of `[]`, for subscripts of integers, slices, None and an ellipsis."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from xarrgpu._engine import costs
from xarrgpu._engine.elements import items_after_waiting, items_of, known_scalar, write_item
from xarrgpu._engine.form import scalar_form
from xarrgpu._engine.layout import SCALAR, broadcasts_to
from xarrgpu._engine.mirrors import MIRROR, mirrored_items, mirrored_value, write_through
from xarrgpu._engine.operators import packed
from xarrgpu._engine.recording import note_work, record, record_map
from xarrgpu._engine.slicing import plainly_indexed
from xarrgpu._engine.tensor import Tensor, blank, settled
from xarrgpu._engine.views import ELEMENT

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_COUNTED: Final[int] = costs.COUNTED_ELEMENTS


def getter(general: Callable[[Any, Any], ndarray]) -> Callable[[ndarray, Any], ndarray]:
    def get_item(array: Tensor, key: Any) -> ndarray:
        public = Tensor._public
        if type(array) is not public:
            settled(array)
        layout, shift = plainly_indexed(array._layout, key)
        if layout is None:
            return general(array, key)
        form, buffer = array._form, array._buffer
        offset = array._offset + shift * form.itemsize
        if layout is not ELEMENT:
            view: Tensor = blank(public)
            base = array._base
            view._buffer, view._offset, view._layout = buffer, offset, layout
            view._form, view._is_writable = form, array._is_writable
            view._base = array if base is None else base  # type: ignore[assignment]
            return view  # type: ignore[return-value]
        facts, items = buffer.facts, None
        if facts and form in facts:
            items = facts[form]
        elif not form.runtime.reads_directly:
            items = mirrored_items(facts, form) if facts else None
        elif (items := items_of(array)) is None:
            items = items_after_waiting(array)
        if items is not None and not form.runtime.scope.get().trace:
            return known_scalar(form.runtime, items[offset // form.itemsize])
        return record_map(form, SCALAR, buffer, None, (ELEMENT, offset, SCALAR, 0))

    return get_item


def setter(general: Callable[[Any, Any, Any], None]) -> Callable[[ndarray, Any, Any], None]:
    def set_item(array: Tensor, key: Any, value: Any) -> None:
        public = Tensor._public
        if type(array) is not public:
            settled(array)
        layout, shift = plainly_indexed(array._layout, key)
        if layout is None or not array._is_writable or not layout.size:
            return general(array, key, value)
        form, buffer, kind = array._form, array._buffer, type(value)
        runtime, offset = form.runtime, array._offset + shift * form.itemsize
        facts = buffer.facts if layout is ELEMENT else None
        if kind is public:
            source: Tensor = value
            if source._form is not form:
                return general(array, key, value)
            its, number = source._layout, source._buffer.value
            if facts and number is None and its is SCALAR and MIRROR in facts:
                number = mirrored_value(value)
            if its is not SCALAR or number is None:
                # `x[i] += 1` ends by assigning the view to itself.
                if its is layout and source._buffer is buffer and source._offset == offset:
                    return None
                if its.shape != layout.shape and not broadcasts_to(its.shape, layout.shape):
                    return general(array, key, value)
                parameters = its, source._offset, layout, offset
                record(runtime, form.writing, (source._buffer, buffer), (), parameters)
                return note_work(runtime, layout.size) if layout.size >= _COUNTED else None
            value = number
        elif kind is not float and kind is not int and kind is not form.dtype.type:
            return general(array, key, value)
        if facts and runtime.reads_directly and write_item(buffer, form, offset, value):
            return None
        if (scalar := packed(form.dtype, value)) is None:
            return general(array, key, value)
        if facts and MIRROR in facts:
            return write_through(buffer, form, offset, scalar)
        filling = scalar_form(runtime, form.dtype).writing
        record(runtime, filling, (buffer,), (), (layout, offset, scalar))
        return note_work(runtime, layout.size) if layout.size >= _COUNTED else None

    return set_item
