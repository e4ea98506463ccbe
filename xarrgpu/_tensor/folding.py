"""Runs the reduce and scan generators on arrays, pending or not."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from xarrgpu._dtypes import BOOL, INT64, DType
from xarrgpu._kernels import generators
from xarrgpu._kernels.folds import Fold, plain
from xarrgpu._kernels.geometry import Geometry, dense_strides
from xarrgpu._kernels.numba_expressions import can_compile
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Generators, Lines, Plan
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._runtime.observing import labelled
from xarrgpu._runtime.pool import block_size
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._tensor.deferral import Operand, are_current, cast_value, fuse
from xarrgpu._tensor.form import Value
from xarrgpu._tensor.launching import launch, launch_readers
from xarrgpu._tensor.layout import SCALAR, Layout, dense, result_layout, strided
from xarrgpu._tensor.overlap import overlapping
from xarrgpu._tensor.pending import finish_if_host_sees, note_computed
from xarrgpu._tensor.planning import geometry_of, kernel_label, region_layout, remember_plan
from xarrgpu._tensor.region import Allocation, Region
from xarrgpu._tensor.tensor import ABSURD_SIZE, Tensor, allocate
from xarrgpu._tensor.views import transposed
from xarrgpu._tensor.writing import set_apart

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# A scanning thread holds many positions at once; beyond these, it would run out of registers.
_SCAN_INPUT_BYTES = 16
_SCAN_COST = 48
# With a user's operator it holds fewer if need be, since the order need not match another scan's.
_CUSTOM_SCAN_COST = 256

# None stands for all.
Axes: TypeAlias = tuple[int, ...] | None


class Step(NamedTuple):
    """What a generator does with the values: as a plan's key, and as a profile shows it."""

    key: tuple[object, ...]
    name: str
    stored_bytes: int
    plan: Callable[[Generators, Program, list[Layout]], Plan]


class _Arrangement(NamedTuple):
    """How the lines of a reduction are visited, and the layout of their totals."""

    order: tuple[int, ...]
    lines: Lines
    result: Layout


@lru_cache(4096)
def _arrange(layout: Layout, axes: Axes, keepdims: bool, in_c_order: bool) -> _Arrangement:
    """Follow memory, but bring the reduced axes together, where the innermost of them is."""
    shape, order = layout.shape, result_layout(layout).axes
    reduced = [axis for axis in order if axes is None or axis in axes]
    last = max((order.index(axis) for axis in reduced if shape[axis] != 1), default=len(order))
    outer, inner = ([a for a in side if a not in reduced] for side in (order[:last], order[last:]))
    if in_c_order:
        reduced.sort()
    lines = Lines(*(math.prod(shape[axis] for axis in side) for side in (outer, reduced, inner)))
    extents = tuple([1 if axis in reduced else extent for axis, extent in enumerate(shape)])
    result = strided(extents, dense_strides(extents, order))
    if not keepdims:
        result = transposed(result, sorted(outer + inner))
    return _Arrangement((*outer, *reduced, *inner), lines, result if result.shape else SCALAR)


def reduced_layout(layout: Layout, axes: Axes, keepdims: bool) -> Layout:
    return _arrange(layout, axes, keepdims, False).result


def reduce(
    operator: Operation, array: Tensor, dtype: DType, axes: Axes = None, keepdims: bool = False
) -> ndarray:
    """Combine the elements of a non-empty array, cast to `dtype`, along `axes` or along all."""
    return reduce_items(plain(operator, dtype), (array,), axes, keepdims)[0]


def reduce_items(fold: Fold, arrays: Sequence[Tensor], axes: Axes, keepdims: bool) -> list[ndarray]:
    """Fold a non-empty array, and any that broadcast to it. Return each kept field."""
    layout, runtime = arrays[0]._layout, arrays[0]._value[0].runtime
    step, dtypes, kept, result = _reduction(fold, layout, axes, keepdims)
    totals = []
    targets: list[Region] = []
    for dtype in kept:
        totals.append(total := allocate(runtime, dtype, result))
        targets += total._value[1]
    generate(step, layout, arrays, dtypes, targets)
    return totals


@lru_cache(4096)
def _reduction(
    fold: Fold, layout: Layout, axes: Axes, keepdims: bool
) -> tuple[Step, tuple[DType, ...], list[DType], Layout]:
    """Return the step, the types that it takes and keeps, and the layout of what it keeps."""
    # Places along a line are counted in C order.
    order, lines, result = _arrange(layout, axes, keepdims, fold.counts_places)

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.reduce(program, geometry_of(layout, order, inputs), fold, lines)

    kept = [fold.dtypes[k] for k in fold.kept]
    step = Step((fold, axes), fold.name, result.size * sum(each.itemsize for each in kept), plan)
    return step, fold.lift.input_dtypes[:-1], kept, result


def scan(operator: Operation, array: Tensor, dtype: DType, axis: int | None = None) -> ndarray:
    """Return the running totals of a non-empty array along `axis`, or flat and in C order."""
    layout, form = array._layout, array._value[0]
    if form.program.input_bytes > _SCAN_INPUT_BYTES or form.program.cost > _SCAN_COST:
        launch(array)
    step, result = _scanning(operator, layout, dtype, axis)
    totals = allocate(form.runtime, dtype, result)
    generate(step, layout, (array,), (dtype,), totals._value[1])
    return totals


@lru_cache(4096)
def _scanning(
    operator: Operation, layout: Layout, dtype: DType, axis: int | None
) -> tuple[Step, Layout]:
    if axis is None:
        order, lines = tuple(range(len(layout.shape))), Lines(1, layout.size, 1)
        stored, result = dense(layout.shape), dense((layout.size,))
    else:
        order, lines, _ = _arrange(layout, (axis,), False, False)
        stored = result = result_layout(layout)

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.scan(program, geometry_of(layout, order, [*inputs, stored]), operator, lines)

    name, nbytes = f"scan({operator.name})", layout.size * dtype.itemsize
    return Step(("scan", operator, axis), name, nbytes, plan), result


def store_unscannable(operands: Sequence[Operand]) -> None:
    """Launch the arrays that are better not fused into `custom_scan`."""
    for array in operands:
        if isinstance(array, Tensor) and (form := array._value[0]).pending:
            # There is no NumPy form of that scan, and numba must not change an operand's bits.
            is_inexact = form.runtime.host_visible and not can_compile(form.program, False)
            if is_inexact or form.program.cost > _CUSTOM_SCAN_COST:
                launch(array)


def custom_scan(
    name: str,
    steps: ScanSteps,
    operands: Sequence[Operand],
    dtypes: tuple[DType, ...],
    layout: Layout,
    axes: Axes,
    written: Sequence[Region] = (),
) -> list[ndarray]:
    """Scan non-empty operands that broadcast to `layout`, through `axes` in C order.

    They are cast to `dtypes`, and then are what `ScanSteps` describes. Return what is stored.
    """
    runtime = _runtime_of(operands[0])
    order, lines, result = _arrange(layout, axes, False, True)
    by_position = []
    if steps.finish is not None:
        result = result_layout(layout)
        by_position = [result] * len(steps.finish.outputs)
    stored = steps.dtypes if steps.finish is None else steps.finish.output_dtypes
    totals = [allocate(runtime, dtype, result) for dtype in stored]

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        geometry = geometry_of(layout, order, [*inputs, *by_position])
        return make.custom_scan(program, geometry, steps, lines)

    step = Step((steps, axes), name, sum(total.nbytes for total in totals), plan)
    generate(step, layout, operands, dtypes, [*map(launch, totals), *written], written)
    return totals


def compact(values: Tensor, flags: Tensor, out: Tensor, is_new: bool = False) -> ndarray:
    """Write the flagged values of a non-empty array to the one axis of `out`, as far as they fit.

    `flags` must broadcast to `values`. `is_new` says that nothing reads `out` yet.
    Return how many there are.
    """
    target, dtype, layout = launch(out), out._value[0].dtype, values._layout
    if not is_new:
        values, flags = (
            set_apart(array) if overlapping(array._value, target, dtype) else array
            for array in (values, flags)
        )
    count = allocate(out._value[0].runtime, INT64, SCALAR)
    room, (stride,) = target.layout.size, target.layout.strides

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.compact(program, in_c_order(layout, inputs), room, stride)

    generate(
        # Only the device learns how much is kept.
        Step(("compact", room, stride), "compact", 0, plan),
        layout,
        (values, flags),
        (dtype, BOOL),
        (target, launch(count)),
        () if is_new else (target,),
    )
    return count


def in_c_order(space: Layout, operands: Sequence[Layout]) -> Geometry:
    return geometry_of(space, range(len(space.shape)), operands)


def _runtime_of(operand: Operand) -> Runtime:
    return (operand._value if isinstance(operand, Tensor) else operand)[0].runtime


def generate(
    step: Step,
    layout: Layout,
    operands: Sequence[Operand],
    dtypes: tuple[DType, ...],
    targets: Sequence[Region],
    overwritten: Sequence[Region] = (),
    heir: tuple[Tensor, Value] | None = None,
) -> None:
    """Enqueue a generator on `operands`, cast to `dtypes` and broadcast to `layout`.

    `heir` is an operand that reads what is overwritten, with the expression for it afterwards.
    """
    first, spared = operands[0], None if heir is None else heir[0]
    runtime = (first if isinstance(first, tuple) else first._value)[0].runtime
    stream, pool, _ = runtime.scope.get()
    for target in overwritten:
        launch_readers(runtime, target, spared)
    while True:
        (form, regions, scalars), used = (
            cast_value(first, dtypes[0], layout)
            if len(operands) == 1
            else fuse(None, operands, dtypes, dtypes[0], layout)
        )
        key = (step.key, form, layout, *map(region_layout, regions))
        plan: Plan | None = runtime.plans.get(key)
        if plan is None:
            if layout.size >= ABSURD_SIZE:
                raise ValueError(f"shape {layout.shape} has too many elements to go through")
            plan = step.plan(generators(runtime), form.program, [*map(region_layout, regions)])
            label = kernel_label(step.name, form.program, layout, regions, step.stored_bytes)
            labelled(plan.launch, label)
            remember_plan(runtime, key, plan)
        if runtime.crossings:
            runtime.let_crossings_pass(regions, ())
        places = [*regions, *targets]
        if plan.has_idle_scratch:
            places.append(places[-1])
        elif plan.scratch_bytes:
            places.append(
                Allocation(pool._take(block_size(plan.scratch_bytes), stream), pool, SCALAR)
            )
        with runtime.lock:
            runtime.rewriting = heir is not None
            try:
                for target in overwritten:
                    launch_readers(runtime, target, spared)
                if are_current(used):
                    stream._submit(plan.launch, places, len(regions), b"".join(scalars))
                    if heir is not None and heir[0]._value[0].pending:
                        heir[0]._value = heir[1]
                    if form.length >= runtime.long_from:
                        note_computed(runtime, regions)
                    break
            finally:
                runtime.rewriting = False
    if runtime.careful:
        finish_if_host_sees(stream, places)
