"""An array's representation, which nothing outside the engine reads, and views of it."""

from __future__ import annotations

import sys
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, ClassVar, Final, Self, final

from mypy_extensions import mypyc_attr

from xarrgpu._dtypes import DType
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.form import Form, Term, stored_form
from xarrgpu._engine.layout import SCALAR, Layout
from xarrgpu._errors import OutOfMemoryError
from xarrgpu._runtime.pool import block_size
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# A pending array may be larger than memory, to be reduced. From this size that would take hours.
ABSURD_SIZE: Final = 1 << 48


@mypyc_attr(allow_interpreted_subclasses=True, weakrefs=True)
class Tensor:
    """The base of `ndarray`. Other layers may read `_layout`, `_runtime` and `_is_writable`, and
    compare `_form`, which is one object for each type and device.
    """

    __slots__ = ("__weakref__", "_base", "_buffer", "_form", "_is_writable", "_layout", "_offset")

    # `ndarray` puts itself here: the one place where the layers below reach up to it.
    _public: ClassVar[type[ndarray]]

    _buffer: Buffer
    # Of the first element, in bytes.
    _offset: int
    _layout: Layout
    _form: Form
    _is_writable: bool
    # Of a view: the array that owns the memory.
    _base: ndarray | None

    def __new__(cls) -> Self:
        """Compiled code calls this directly, where it would look an inherited one up."""
        return super().__new__(cls)

    @property
    def _runtime(self) -> Runtime:
        return self._form.runtime

    @property
    def dtype(self) -> DType:
        return self._form.dtype


@final
class _Classes:
    """Compiled code reads a field far faster than a class's attribute."""

    __slots__ = ("public",)

    public: type[ndarray]


CLASSES: Final = _Classes()


def register(public: type[ndarray]) -> None:
    Tensor._public = CLASSES.public = public


def blank() -> Tensor:
    """Return an `ndarray` with no fields set."""
    return Tensor.__new__(CLASSES.public)


_look_up: Final = attrgetter("_layout")


def settled(array: Tensor) -> Tensor:
    """A subclass may fill in the fields when they are looked up, which compiled code skips."""
    if type(array) is not CLASSES.public:
        _look_up(array)
    return array


def array_on(buffer: Buffer, form: Form, layout: Layout, offset: int = 0) -> ndarray:
    array = blank()
    array._buffer, array._offset, array._layout = buffer, offset, layout
    array._form, array._is_writable, array._base = form, True, None
    return array  # type: ignore[return-value]


def view_of(
    array: Tensor, layout: Layout, shift: int, dtype: DType | None = None, writable: bool = True
) -> ndarray:
    """Return an array on the buffer of another, from `shift` bytes after its first element."""
    view = blank()
    base = settled(array)._base
    view._buffer, view._offset, view._layout = array._buffer, array._offset + shift, layout
    view._form = array._form if dtype is None else stored_form(array._form.runtime, dtype)
    view._is_writable = writable and array._is_writable
    view._base = array if base is None else base  # type: ignore[assignment]
    return view  # type: ignore[return-value]


def as_term(operand: Tensor | Term) -> Term:
    if not isinstance(operand, Tensor):
        return operand
    return settled(operand)._form, ((operand._buffer, operand._layout, operand._offset),), ()


def are_alike(array: Tensor, other: Tensor) -> bool:
    """Tell whether two arrays have one type and are on one device."""
    return array._form is other._form


def is_writable(array: Tensor) -> bool:
    return settled(array)._is_writable and array._layout is not SCALAR


def check_writable(array: Tensor) -> None:
    if settled(array)._layout is SCALAR:
        raise TypeError("a scalar result cannot be written to: make it an array with asarray")
    if not array._is_writable:
        raise ValueError("assignment destination is read-only")


def become(array: Tensor, other: Tensor) -> None:
    """Make `array` stand for the elements of `other`, which has its type."""
    array, other = settled(array), settled(other)
    array._buffer, array._offset, array._layout = other._buffer, other._offset, other._layout


def refusal(runtime: Runtime, layout: Layout, dtype: DType) -> OutOfMemoryError:
    """Return the error for an array that is too large to try."""
    return runtime.scope.get().pool._refusal(bytes_for(layout, dtype))


def refuse_if_absurd(runtime: Runtime, layout: Layout, dtype: DType) -> None:
    """For a function that would do real work before it came to its result."""
    if layout.size >= ABSURD_SIZE:
        raise refusal(runtime, layout, dtype)


@lru_cache(4096)
def bytes_for(layout: Layout, dtype: DType) -> int:
    nbytes = layout.size * dtype.itemsize
    if nbytes > sys.maxsize:
        raise ValueError(f"an array of {dtype} with shape {layout.shape} is too big")
    return block_size(nbytes)
