"""Reads and writes the elements at distinct places along one axis, such as those of a mask."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from xarrgpu._dtypes import BOOL, INT32, INT64, DType
from xarrgpu._engine import costs
from xarrgpu._engine.addressing import from_lowest
from xarrgpu._engine.buffer import Access
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.expressions import combine, counting
from xarrgpu._engine.folding import compact, generate, in_c_order
from xarrgpu._engine.form import Form, Term, form_of, leaf_form, pack_integer
from xarrgpu._engine.generator import Generator
from xarrgpu._engine.intervals import note_range, pass_range
from xarrgpu._engine.layout import Layout, dense, strided
from xarrgpu._engine.memory import allocate, evaluate_all, truncate
from xarrgpu._engine.tensor import Tensor, bytes_for
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.transfer import read_scalar
from xarrgpu._engine.writing import assign
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Shape, Strides
from xarrgpu._kernels.plan import Generators, Plan
from xarrgpu._kernels.program import Builder, Program
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# Among the facts about a mask.
PLACES = "places"

_TABLE = Layout((), ())


class Route(NamedTuple):
    """How places lead to the elements of an array. All is counted in elements."""

    # Of the axes that are kept whole, and how many of them come before that of the places.
    shape: Shape
    strides: Strides
    at: int
    # From one place to the next, and from the array's lowest address to place 0.
    step: int
    start: int


def _offsets(runtime: Runtime, places: DType, has_axes: bool, is_scaled: bool) -> Form:
    key = (Way, places, has_axes, is_scaled)
    form: Form | None = runtime.forms.get(key)
    if form is None:
        builder = Builder()
        result = builder.cast(builder.add(ops.LOAD, places, 0), INT64)
        if is_scaled:
            step, start = (builder.add(ops.SCALAR, INT64, slot) for slot in (0, 1))
            result = builder.add(
                ops.ADD, INT64, builder.add(ops.MULTIPLY, INT64, result, step), start
            )
        if has_axes:
            result = builder.add(ops.ADD, INT64, result, builder.add(ops.OFFSET, INT64, 1))
        form = runtime.forms[key] = form_of(runtime, builder.finish(result))
    return form


class _Start(int):
    """A table's offset, which equals only those of the same way.

    By it the scheduler knows that a kernel writes just the elements that it reads. A layout of its
    own would say so too, but layouts are part of a binding's key.
    """

    way: object

    def __eq__(self, other: object) -> bool:
        return type(other) is _Start and other.way is self.way and int(other) == int(self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


class Way:
    """A route with its places, which are not empty."""

    __slots__ = ("_mark", "_table", "layout", "offsets")

    def __init__(self, route: Route, places: Tensor) -> None:
        self.layout, own, sliced = _layouts(route, places._layout.size)
        inputs: tuple[Access, ...] = ((places._buffer, own, places._offset),)
        if route.shape:
            inputs += ((places._buffer, sliced, places._offset),)
        scalars: tuple[bytes, ...] = ()
        if route.step != 1 or route.start:
            scalars = (pack_integer(route.step), pack_integer(route.start))
        form = _offsets(places._runtime, places.dtype, bool(route.shape), bool(scalars))
        # From the array's lowest address.
        self.offsets: Term = (form, inputs, scalars)
        self._mark = object()
        # A recipe shifts its offsets, which makes plain numbers of them.
        self._table = Layout((), ()) if places._runtime.scope.get().trace else _TABLE

    def table_of(self, array: Tensor) -> Access:
        buffer, layout, offset = from_lowest(array, self._table)
        start = _Start(offset)
        start.way = self._mark
        return buffer, layout, start


@lru_cache(4096)
def _layouts(route: Route, count: int) -> tuple[Layout, Layout, Layout]:
    """Return those of the result, of the places within it, and of its offsets along the rest."""
    whole, (_, strides, at, _, _) = picked_shape(route, count), route
    own = dense((count, *(1,) * (len(strides) - at)))
    return dense(whole), own, strided(whole, (*strides[:at], 0, *strides[at:]))


def picked_shape(route: Route, count: int) -> Shape:
    return (*route.shape[: route.at], count, *route.shape[route.at :])


def pick(array: Tensor, way: Way) -> ndarray:
    """Return the pending elements."""
    dtype = array.dtype
    table = leaf_form(array._runtime, ops.TABLE, dtype), (way.table_of(array),), ()
    picked = combine(ops.GATHER, (table, way.offsets), (dtype, INT64), dtype, way.layout)
    pass_range(array, picked)
    return picked


def few_places(mask: Tensor, stored: Sequence[Tensor] = ()) -> ndarray:
    """Return the int32 places that a small mask that is not empty chooses.

    This waits once, and that flush also has some other arrays `stored`.
    """
    with one_call(mask._form.runtime):
        room, total = _compacted(None, mask)
        if stored:
            evaluate_all([total, *stored])
        places = _trimmed(room, total, costs.SPARE_PLACES_BYTES)
    note_range(places, 0, mask._layout.size - 1)
    return places


def few_chosen(values: Tensor, mask: Tensor) -> ndarray:
    """The same for the values at those places, which one kernel can compute and keep."""
    pass_range(values, chosen := _trimmed(*_compacted(values, mask), 0))
    return chosen


@memoised
def _compacted(values: Tensor | None, mask: Tensor) -> tuple[ndarray, ndarray]:
    runtime, layout = mask._form.runtime, mask._layout
    values = counting(runtime, dense(layout.shape), INT32) if values is None else values
    room = allocate(runtime, values.dtype, dense((layout.size,)))
    return room, compact(values, mask, room)


def _trimmed(room: ndarray, total: ndarray, spare_bytes: int) -> ndarray:
    held, layout = bytes_for(room._layout, room.dtype), dense((int(read_scalar(total)),))
    truncate(room, layout)
    if held <= max(costs.MAX_SLACK * bytes_for(layout, room.dtype), spare_bytes):
        return room
    # A write, unlike a pending copy, lets go of the room at the next flush.
    assign(kept := allocate(room._runtime, room.dtype, layout), room, is_update=True)
    return kept


def put_back(array: Tensor, way: Way, values: Tensor) -> None:
    """Write values of the array's type and the way's shape. Many that are made of what `pick` gave
    take no other pass.
    """
    dtype, layout = array.dtype, way.layout
    target = dtype, way.table_of(array)
    generate(_putting_back(layout, dtype), layout, (values, way.offsets), (dtype, INT64), [target])


@lru_cache(4096)
def _putting_back(layout: Layout, dtype: DType) -> Generator:
    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        builder = Builder(program)
        whole = builder.finish(*program.outputs, builder.add(ops.CONSTANT, BOOL, 1))
        return make.scatter(whole, in_c_order(layout, inputs), None)

    return Generator("scatter", layout.size * dtype.itemsize, plan)
