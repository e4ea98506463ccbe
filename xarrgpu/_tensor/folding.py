"""Runs the reduce and scan generators on arrays, pending or not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from xarrgpu._dtypes import BOOL, INT64, DType
from xarrgpu._kernels import generators
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Generators, Plan
from xarrgpu._kernels.program import Program
from xarrgpu._runtime.pool import block_size
from xarrgpu._tensor.deferral import are_current, cast_value, fuse
from xarrgpu._tensor.launching import finish_if_host_sees, geometry_of, launch, remember_plan
from xarrgpu._tensor.layout import SCALAR, Layout, dense
from xarrgpu._tensor.region import Allocation, Region
from xarrgpu._tensor.tensor import Tensor, allocate
from xarrgpu._tensor.writing import launch_readers, overlapping, set_apart

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# A scanning thread holds many positions at once; beyond these, it would run out of registers.
_SCAN_INPUT_BYTES = 16
_SCAN_COST = 48


def reduce(operator: Operation, array: Tensor, dtype: DType) -> ndarray:
    """Combine all elements of a non-empty array, cast to `dtype`."""
    layout = array._layout
    total = allocate(array._value[0].runtime, dtype, SCALAR)

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.reduce(program, geometry_of(layout, layout.axes, inputs), operator)

    _run(("reduce", operator), plan, (array,), (dtype,), (launch(total),))
    return total


def scan(operator: Operation, array: Tensor, dtype: DType) -> ndarray:
    """Return the running totals of a non-empty array in C order, as one axis."""
    layout, form = array._layout, array._value[0]
    if form.program.input_bytes > _SCAN_INPUT_BYTES or form.program.cost > _SCAN_COST:
        launch(array)
    totals = allocate(form.runtime, dtype, dense((layout.size,)))

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.scan(program, _in_c_order(layout, [*inputs, dense(layout.shape)]), operator)

    _run(("scan", operator), plan, (array,), (dtype,), (launch(totals),))
    return totals


def compact(values: Tensor, flags: Tensor, out: Tensor) -> ndarray:
    """Write the flagged values of a non-empty array to the one axis of `out`, as far as they fit.

    `flags` must broadcast to `values`. Return how many there are.
    """
    target, dtype, layout = launch(out), out._value[0].dtype, values._layout
    values, flags = (
        set_apart(array) if overlapping(array._value, target, dtype) else array
        for array in (values, flags)
    )
    count = allocate(out._value[0].runtime, INT64, SCALAR)
    room, (stride,) = target.layout.size, target.layout.strides

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.compact(program, _in_c_order(layout, inputs), room, stride)

    _run(
        ("compact", room, stride),
        plan,
        (values, flags),
        (dtype, BOOL),
        (target, launch(count)),
        target,
    )
    return count


def _in_c_order(space: Layout, operands: Sequence[Layout]) -> Geometry:
    return geometry_of(space, range(len(space.shape)), operands)


def _run(
    kind: tuple[object, ...],
    make_plan: Callable[[Generators, Program, list[Layout]], Plan],
    arrays: Sequence[Tensor],
    dtypes: tuple[DType, ...],
    targets: Sequence[Region],
    overwritten: Region | None = None,
) -> None:
    """Enqueue a generator on `arrays`, cast to `dtypes`."""
    layout, runtime = arrays[0]._layout, arrays[0]._value[0].runtime
    stream, pool, _ = runtime.scope.get()
    if overwritten is not None:
        launch_readers(runtime, overwritten)
    while True:
        (form, regions, scalars), used = (
            cast_value(arrays[0], dtypes[0], layout)
            if len(arrays) == 1
            else fuse(None, arrays, dtypes, dtypes[0], layout)
        )
        inputs = [region.layout for region in regions]
        key = (kind, form, layout, *inputs)
        plan: Plan = runtime.plans.get(key) or remember_plan(
            runtime, key, make_plan(generators(runtime), form.program, inputs)
        )
        places = [*regions, *targets]
        if plan.scratch_bytes:
            places.append(
                Allocation(pool._take(block_size(plan.scratch_bytes), stream), pool, SCALAR)
            )
        with runtime.lock:
            if overwritten is not None:
                launch_readers(runtime, overwritten)
            if are_current(used):
                stream._submit(plan.launch, places, len(regions), b"".join(scalars))
                break
    finish_if_host_sees(stream, places)
