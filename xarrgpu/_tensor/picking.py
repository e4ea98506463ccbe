"""Reads and writes the elements at distinct places along one axis, such as those of a mask."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from xarrgpu._dtypes import BOOL, INT64, DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Shape, Strides
from xarrgpu._kernels.plan import Generators, Plan
from xarrgpu._kernels.program import Builder, Program
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._tensor.deferral import Operand, defer
from xarrgpu._tensor.folding import Step, generate, in_c_order
from xarrgpu._tensor.form import Form, Value, integer_value, pending_form
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.layout import SCALAR, Layout, dense, strided
from xarrgpu._tensor.overlap import overlapping
from xarrgpu._tensor.region import Region, Table, View
from xarrgpu._tensor.tensor import Tensor
from xarrgpu._tensor.writing import set_apart

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Route(NamedTuple):
    """How places lead to the elements of an array. All is counted in elements."""

    # Of the axes that are kept whole, and how many of them come before that of the places.
    shape: Shape
    strides: Strides
    at: int
    # From one place to the next, and from the array's lowest address to place 0.
    step: int
    start: int


class _Picked(Table):
    """A table that its expression reads only along `way`."""

    __slots__ = ("way",)

    way: tuple[Route, Region, int, DType]


@lru_cache(4096)
def _layouts(route: Route, count: int) -> tuple[Layout, Layout, Layout]:
    """Return those of the result, of the places within it, and of its offsets along the rest."""
    shape, strides, at, _, _ = route
    whole, trailing = (*shape[:at], count, *shape[at:]), (1,) * (len(shape) - at)
    return (
        dense(whole),
        dense((count, *trailing)),
        strided(whole, (*strides[:at], 0, *strides[at:])),
    )


def picked_layout(route: Route, count: int) -> Layout:
    return _layouts(route, count)[0]


def _form(
    runtime: Runtime, places: DType, has_axes: bool, is_scaled: bool, dtype: DType | None
) -> Form:
    """Return the form of the offsets, or given the table's type, of the elements."""
    # A dtype equals None, so it cannot stand in this key by itself.
    key = (_Picked, places, has_axes, is_scaled, () if dtype is None else (dtype,))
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
        if dtype is not None:
            table = builder.add(ops.TABLE, dtype, 1 + has_axes)
            result = builder.add(ops.GATHER, dtype, table, result)
        form = runtime.forms[key] = pending_form(runtime, builder.finish(result))
    return form


def _value(route: Route, places: Tensor, source: tuple[Region, DType] | None) -> Value:
    """Return the offsets from the lowest address, or the elements of `source` at those."""
    form, (region,), _ = places._value
    runtime, (_, own, sliced) = form.runtime, _layouts(route, region.layout.size)
    inputs: tuple[Region, ...] = (region if own is region.layout else View(region, own, 0),)
    if route.shape:
        inputs += (Table(region, form.dtype.itemsize, sliced),)
    scalars: tuple[bytes, ...] = ()
    if route.step != 1 or route.start:
        scalars = integer_value(runtime, route.step)[2] + integer_value(runtime, route.start)[2]
    dtype = None
    if source is not None:
        dtype = source[1]
        table = _Picked(source[0], dtype.itemsize, SCALAR)
        table.way = route, region, table.address, dtype
        inputs += (table,)
    return _form(runtime, form.dtype, bool(route.shape), bool(scalars), dtype), inputs, scalars


def pick(array: Tensor, route: Route, places: Tensor) -> ndarray:
    """Return the pending elements at stored `places`. There is at least one."""
    value = _value(route, places, (launch(array), array._value[0].dtype))
    return defer(value, picked_layout(route, places._layout.size))


def put_back(array: Tensor, route: Route, places: Tensor, values: Operand) -> None:
    """Write values that broadcast to what `pick` gives. Those made of that take no other pass."""
    region, dtype = launch(array), array._value[0].dtype
    layout = picked_layout(route, places._layout.size)
    target, heir = Table(region, dtype.itemsize, SCALAR), None
    if isinstance(values, Tensor) and (met := overlapping(values._value, region, dtype)):
        way = route, places._value[1][0], target.address, dtype
        is_alike = values._layout.shape == layout.shape and values._value[0].dtype is dtype
        if is_alike and all(type(each) is _Picked and each.way == way for each, _ in met):
            heir = values, _value(route, places, (region, dtype))
        else:
            values = set_apart(values)

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        builder = Builder(program)
        whole = builder.finish(*program.outputs, builder.add(ops.CONSTANT, BOOL, 1))
        return make.scatter(whole, in_c_order(layout, inputs), None)

    step = Step(("put back",), "scatter", layout.size * dtype.itemsize, plan)
    operands = (values, _value(route, places, None))
    generate(step, layout, operands, (dtype, INT64), (target,), (region,), heir)
