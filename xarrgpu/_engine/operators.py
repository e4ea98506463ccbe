"""The operators' hot paths. Each learns from the general rule which instruction to record."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Final, TypeAlias, final

import numpy as np

from xarrgpu._dtypes import DType
from xarrgpu._engine.definitions import Definition, definition_of
from xarrgpu._engine.elements import OPERATORS, known_pair, known_result
from xarrgpu._engine.form import Form, form_of
from xarrgpu._engine.layout import SCALAR, Layout, broadcasts_to, result_layout
from xarrgpu._engine.recording import record, record_map
from xarrgpu._engine.tensor import CLASSES, Tensor, settled
from xarrgpu._engine.tracing import Trace, Untraceable
from xarrgpu._kernels.operations import Operation
from xarrgpu._threads.interrupts import suppress, synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

Unary: TypeAlias = Callable[["ndarray"], "ndarray"]
Binary: TypeAlias = Callable[["ndarray", Any], "ndarray"]

_COMPLEX_SCALARS: Final = frozenset([complex, np.complex64, np.complex128])
QUICK_SCALARS = frozenset([int, float, complex, *[np.dtype(c).type for c in "?bBhHiIlLqQefdFD"]])
UNPACKABLE = (struct.error, OverflowError)


def _packer(dtype: DType) -> Callable[[Any], bytes]:
    if dtype.kind != "c":
        return struct.Struct(f"={dtype.char}{8 - struct.calcsize('=' + dtype.char)}x").pack
    pack = struct.Struct("=" + 2 * dtype.char.lower()).pack
    return lambda number: pack(number.real, number.imag)


# For the types whose Python scalars `struct` converts as NumPy does, or refuses.
PACKERS: Mapping[DType, Callable[[Any], bytes]] = {
    np.dtype(code): _packer(np.dtype(code)) for code in "bBhHiIqQefdFD"
}


def packed(dtype: DType, number: Any) -> bytes | None:
    """Return a number as a kernel's argument, unless NumPy must convert it, or refuse it."""
    try:
        return PACKERS[dtype](number) if dtype in PACKERS else None
    except synchronous(UNPACKABLE):
        return None


def _joint_result(layout: Layout, other: Layout) -> Layout:
    result = layout.result
    if other is layout or other is SCALAR or (result.is_in_c_order and other.result is result):
        return result
    return result_layout(layout, other)


def _number(scalar: Tensor, beside: Form) -> Any:
    """Return the value of a scalar of the same device if the host knows it, or else the scalar."""
    value = scalar._buffer.value
    return scalar if value is None or scalar._form.runtime is not beside.runtime else value


def _learnt(result: Any, operation: Operation, *operands: Tensor) -> Form | None:
    """Return the form of a result that is just `operation` on these arrays and any scalar."""
    if not isinstance(result, Tensor):
        return None
    found = definition_of(settled(result), depth=1)
    if not isinstance(found, Definition) or found.program.nodes[-1].operation is not operation:
        return None
    if found.inputs != [(each._buffer, each._layout, each._offset) for each in operands]:
        return None
    if found.program.input_dtypes != tuple([each.dtype for each in operands]):
        return None
    return form_of(result._runtime, found.program)


def _rehearse(result: Any, method: Callable[..., Any], *operands: Any) -> Any:
    """A result that the host has computed shows no instruction, so learn that from a trace."""
    if isinstance(result, Tensor) and settled(result)._buffer.value is not None:
        with suppress(Exception, Untraceable):
            Trace().run(result._form.runtime, partial(method, *operands))
    return result


def unary(operation: Operation, general: Callable[[Any], ndarray]) -> Unary:
    def method(self: Tensor) -> ndarray:
        if type(self) is not CLASSES.public:
            settled(self)
        form: Form | None = self._form.steps.get(operation)
        if form is None:
            result = general(self)
            if (form := _learnt(result, operation, self)) and not form.program.scalar_dtypes:
                self._form.steps[operation] = form
            return _rehearse(result, method, self)  # type: ignore[no-any-return]
        layout = self._layout
        value = self._buffer.value if layout is SCALAR else None
        if value is not None and (found := known_result(form, value)) is not None:
            return found
        known = layout if layout.is_result else layout.result
        return record_map(form, known, self._buffer, None, (layout, self._offset, known, 0))

    return method


@cache
def _keys(operation: Operation, reflected: bool) -> tuple[object, dict[object, object]]:
    """Where a form keeps what an operator makes of it: with its like, and with each scalar."""
    return object(), {kind: object() for kind in QUICK_SCALARS}


def binary(operation: Operation, rule: Callable[[bool], Binary], reflected: bool) -> Binary:
    """`rule` gives the general operator, or its reflected form.

    That must give a scalar's value no say in choosing `operation`, if it fits its type.
    """
    mirrored = _binary(operation, rule(not reflected), not reflected, None)
    return _binary(operation, rule(reflected), reflected, mirrored)


def _binary(
    operation: Operation,
    general: Callable[[Any, Any], ndarray],
    reflected: bool,
    mirrored: Binary | None,
) -> Binary:
    (alike, scalar_keys), on_host = _keys(operation, reflected), OPERATORS.get(operation)

    def method(self: Tensor, other: Any) -> ndarray:
        public = CLASSES.public
        if type(self) is not public:
            settled(self)
        kind, own, layout = type(other), self._form, self._layout
        array: Tensor | None = other if kind is public else None
        if array is not None and array._layout is SCALAR:
            other = _number(array, own)
            if other is not array:
                kind, array = type(other), None
        if layout is SCALAR and (value := self._buffer.value) is not None:
            if on_host is not None and kind in scalar_keys and kind not in _COMPLEX_SCALARS:
                a, b = (other, value) if reflected else (value, other)
                if (found := known_pair(on_host, own, a, b)) is not None:
                    return found
            if array is not None and mirrored is not None and array._form.runtime is own.runtime:
                return mirrored(other, value)
        known = layout if layout.is_result else layout.result
        if array is not None and not reflected:
            key = alike if array._form is own else (alike, array._form)
            form: Form | None = own.steps.get(key)
            if form is None:
                result = _learn_array(general(self, other), operation, key, self, array)
                return _rehearse(result, method, self, other)  # type: ignore[no-any-return]
            its = array._layout
            if its is not layout:
                known = _joint_result(layout, its)
            parameters = layout, self._offset, its, array._offset, known, 0
            return record_map(form, known, self._buffer, array._buffer, parameters)
        step: _ScalarStep | None = own.steps.get(key := scalar_keys.get(kind))
        if step is None:
            result = general(self, other)
            if key is None:
                return result
            return _rehearse(_learn_scalar(result, operation, key, self), method, self, other)  # type: ignore[no-any-return]
        try:
            scalar = step.pack(other)
        except synchronous(UNPACKABLE):
            scalar = None
        if scalar is None:
            return general(self, other)
        given = layout, self._offset, known, 0, scalar
        return record_map(step.form, known, self._buffer, None, given)

    return method


@final
class _ScalarStep:
    """What an operator makes of an array's form and one kind of scalar."""

    __slots__ = ("form", "pack")

    def __init__(self, form: Form, pack: Callable[[Any], bytes]) -> None:
        self.form, self.pack = form, pack


def _learn_array(
    result: ndarray, operation: Operation, key: object, array: Tensor, other: Tensor
) -> ndarray:
    form = _learnt(result, operation, array, other)
    if form is not None and not form.program.scalar_dtypes:
        array._form.steps[key] = form
    return result


def _learn_scalar(result: ndarray, operation: Operation, key: object, array: Tensor) -> ndarray:
    form = _learnt(result, operation, array)
    if form and len(dtypes := form.program.scalar_dtypes) == 1 and dtypes[0] in PACKERS:
        array._form.steps[key] = _ScalarStep(form, PACKERS[dtypes[0]])
    return result


def in_place(operation: Operation, plain: Binary, general: Binary) -> Binary:
    """This uses what `plain`, the operator itself, has learnt."""
    alike, scalar_keys = _keys(operation, False)

    def method(self: ndarray, other: Any) -> ndarray:
        public, kind = CLASSES.public, type(other)
        array: Tensor = self if type(self) is public else settled(self)
        own, layout = array._form, array._layout
        source: Tensor | None = other if kind is public else None
        if layout is SCALAR and (source is not None or kind in scalar_keys):
            return plain(self, other)
        if source is not None and source._layout is SCALAR:
            other = _number(source, own)
            if other is not source:
                kind, source = type(other), None
        if source is None:
            key = scalar_keys.get(kind)
        else:
            key = alike if source._form is own else (alike, source._form)
        if key is not None and array._is_writable and layout.size:
            step = own.steps.get(key)
            if step is None and (in_place, key) not in own.steps:
                # Else the first turn of a loop would record another sequence than the later ones.
                own.steps[in_place, key] = True
                with suppress(Exception, Untraceable):
                    Trace().run(own.runtime, partial(plain, self, other))
                step = own.steps.get(key)
            if step is not None and (
                _update_by_scalar(array, step, other)
                if source is None
                else _update(array, step, source)
            ):
                return self
        return general(self, other)

    return method


def _update(array: Tensor, form: Form, other: Tensor) -> bool:
    layout, its, buffer, offset = array._layout, other._layout, array._buffer, array._offset
    fits = its is layout or its.shape == layout.shape or broadcasts_to(its.shape, layout.shape)
    if not fits or form.stored is not array._form:
        return False
    parameters = layout, offset, its, other._offset, layout, offset
    record(form.runtime, form.writing, (buffer, other._buffer, buffer), (), parameters)
    return True


def _update_by_scalar(array: Tensor, step: _ScalarStep, number: Any) -> bool:
    form, layout, buffer, offset = step.form, array._layout, array._buffer, array._offset
    if form.stored is not array._form:
        return False
    try:
        parameters = layout, offset, layout, offset, step.pack(number)
    except synchronous(UNPACKABLE):
        return False
    record(form.runtime, form.writing, (buffer, buffer), (), parameters)
    return True
