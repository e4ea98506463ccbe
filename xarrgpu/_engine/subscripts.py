"""The hot paths of `[]`, for subscripts of integers, slices, None and an ellipsis."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xarrgpu._engine import costs
from xarrgpu._engine.elements import read_item, value_of_original, write_item
from xarrgpu._engine.form import scalar_form
from xarrgpu._engine.layout import SCALAR, broadcasts_to
from xarrgpu._engine.operators import packed
from xarrgpu._engine.recording import COUNTED_ELEMENTS, note_work, record, record_map
from xarrgpu._engine.slicing import plainly_indexed
from xarrgpu._engine.tensor import CLASSES, Tensor, blank, settled
from xarrgpu._engine.views import ELEMENT
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def getter(general: Callable[[Any, Any], ndarray]) -> Callable[[ndarray, Any], ndarray]:
    def get_item(array: Tensor, key: Any) -> ndarray:
        public = CLASSES.public
        if type(array) is not public:
            settled(array)
        layout, shift = plainly_indexed(array._layout, key)
        if layout is None:
            return general(array, key)
        form, buffer = array._form, array._buffer
        offset = array._offset + shift * form.itemsize
        if layout is not ELEMENT:
            view = blank()
            base = array._base
            view._buffer, view._offset, view._layout = buffer, offset, layout
            view._form, view._is_writable = form, array._is_writable
            view._base = array if base is None else base  # type: ignore[assignment]
            return view  # type: ignore[return-value]
        if (item := read_item(buffer, form, offset)) is not None:
            return item
        return record_map(form, SCALAR, buffer, None, (ELEMENT, offset, SCALAR, 0))

    return get_item


def setter(general: Callable[[Any, Any, Any], None]) -> Callable[[ndarray, Any, Any], None]:
    def set_item(array: Tensor, key: Any, value: Any) -> None:
        public = CLASSES.public
        if type(array) is not public:
            settled(array)
        layout, shift = plainly_indexed(array._layout, key)
        if layout is None or not array._is_writable or not layout.size:
            return general(array, key, value)
        form, buffer, kind = array._form, array._buffer, type(value)
        runtime, offset = form.runtime, array._offset + shift * form.itemsize
        is_known = layout is ELEMENT and buffer.value is not None
        if kind is public:
            source: Tensor = value
            its = source._layout
            number = source._buffer.value if its is SCALAR else None
            if is_known and number is None and its is SCALAR:
                number = value_of_original(source)
            if source._form is not form:
                # A signed integer array checks what it is given, and reports that later.
                if number is None or source._form.runtime is not runtime or form.dtype.kind == "i":
                    return general(array, key, value)
                if not (is_known and write_item(buffer, form, offset, number)):
                    general(array, key, number)
                return None
            if number is None:
                # `x[i] += 1` ends by assigning the view to itself.
                if its is layout and source._buffer is buffer and source._offset == offset:
                    return None
                if its.shape != layout.shape and not broadcasts_to(its.shape, layout.shape):
                    return general(array, key, value)
                parameters = its, source._offset, layout, offset
                record(runtime, form.writing, (source._buffer, buffer), (), parameters)
                return _note(runtime, layout.size) if layout.size >= COUNTED_ELEMENTS else None
            value = number
        elif kind is not float and kind is not int and kind is not form.dtype.type:
            return general(array, key, value)
        if is_known and write_item(buffer, form, offset, value):
            return None
        if (scalar := packed(form.dtype, value)) is None:
            return general(array, key, value)
        filling = scalar_form(runtime, form.dtype).writing
        record(runtime, filling, (buffer,), (), (layout, offset, scalar))
        return _note(runtime, layout.size) if layout.size >= COUNTED_ELEMENTS else None

    return set_item


def _note(runtime: Runtime, elements: int) -> None:
    note_work(runtime, costs.weight_of_assignment(elements))
