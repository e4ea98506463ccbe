"""Records reductions, scans and compactions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from xarrgpu._dtypes import BOOL, INT64, DType
from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Access, Buffer
from xarrgpu._engine.expressions import Operand, fuse, parameters_of
from xarrgpu._engine.form import stored_form
from xarrgpu._engine.generator import Generator, Reduced
from xarrgpu._engine.instructions import ANY, Capacity, Role, instruction
from xarrgpu._engine.layout import SCALAR, Layout, dense, result_layout, strided
from xarrgpu._engine.planning import geometry_of
from xarrgpu._engine.recording import note_work, record
from xarrgpu._engine.tensor import ABSURD_SIZE, Tensor, array_on
from xarrgpu._engine.views import transposed
from xarrgpu._kernels.chains import Frame
from xarrgpu._kernels.folds import Fold, plain
from xarrgpu._kernels.geometry import Geometry, dense_strides
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Generators, Lines, Plan
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_SCAN = Capacity(costs.SCAN_COST, costs.SCAN_INPUT_BYTES)
_CUSTOM_SCAN = Capacity(costs.CUSTOM_SCAN_COST, needs_numba=True)

# None stands for all.
Axes: TypeAlias = tuple[int, ...] | None
# The type of an output, with the elements that it updates or else the layout of a new array.
Output: TypeAlias = tuple[DType, Access | Layout]


class _Arrangement(NamedTuple):
    """How the lines of a reduction are visited, and the layout of their totals."""

    order: tuple[int, ...]
    lines: Lines
    result: Layout


@lru_cache(16384)
def _arrange(layout: Layout, axes: Axes, keepdims: bool, in_c_order: bool) -> _Arrangement:
    """Follow memory, but bring the reduced axes together, where the innermost of them is."""
    if len(layout.shape) == 1 and axes != () and not keepdims:
        # A loop over slices comes here for each new length.
        return _Arrangement((0,), Lines(1, layout.size, 1), SCALAR)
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
    layout = arrays[0]._layout
    generator, dtypes, outputs = _reduction(fold, layout, axes, keepdims)
    return generate(generator, layout, arrays, dtypes, outputs)


@lru_cache(16384)
def _reduction(
    fold: Fold, layout: Layout, axes: Axes, keepdims: bool
) -> tuple[Generator, tuple[DType, ...], list[Output]]:
    """Return the generator, the types that it takes, and what it keeps."""
    # Places along a line are counted in C order.
    order, lines, result = _arrange(layout, axes, keepdims, fold.counts_places)

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.reduce(program, geometry_of(layout, order, inputs), fold, lines)

    kept = [fold.dtypes[k] for k in fold.kept]
    frame = Frame(layout.shape, order, tuple(sorted(order if axes is None else axes)))
    nbytes = result.size * sum([each.itemsize for each in kept])
    generator = Generator(fold.name, nbytes, plan, Reduced(fold, frame, lines))
    return generator, fold.lift.input_dtypes[:-1], [(dtype, result) for dtype in kept]


def scan(operator: Operation, array: Tensor, dtype: DType, axis: int | None = None) -> ndarray:
    """Return the running totals of a non-empty array along `axis`, or flat and in C order."""
    generator, result = _scanning(operator, array._layout, dtype, axis)
    return generate(generator, array._layout, (array,), (dtype,), [(dtype, result)], _SCAN)[0]


@lru_cache(4096)
def _scanning(
    operator: Operation, layout: Layout, dtype: DType, axis: int | None
) -> tuple[Generator, Layout]:
    if axis is None:
        order, lines = tuple(range(len(layout.shape))), Lines(1, layout.size, 1)
        stored, result = dense(layout.shape), dense((layout.size,))
    else:
        order, lines, _ = _arrange(layout, (axis,), False, False)
        stored = result = result_layout(layout)

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.scan(program, geometry_of(layout, order, [*inputs, stored]), operator, lines)

    return Generator(f"scan({operator.name})", layout.size * dtype.itemsize, plan), result


def custom_scan(
    name: str,
    steps: ScanSteps,
    operands: Sequence[Operand],
    dtypes: tuple[DType, ...],
    layout: Layout,
    axes: Axes,
    written: Sequence[Tensor] = (),
) -> list[ndarray]:
    """Scan non-empty operands that broadcast to `layout`, through `axes` in C order.

    They are cast to `dtypes`, and then are what `ScanSteps` describes. Return what is stored.
    """
    generator, outputs = _custom_scanning(name, steps, layout, axes)
    outputs = [*outputs, *map(updating, written)]
    return generate(generator, layout, operands, dtypes, outputs, _CUSTOM_SCAN)


@lru_cache(1024)
def _custom_scanning(
    name: str, steps: ScanSteps, layout: Layout, axes: Axes
) -> tuple[Generator, list[Output]]:
    order, lines, result = _arrange(layout, axes, False, True)
    by_position = []
    if steps.finish is not None:
        result = result_layout(layout)
        by_position = [result] * len(steps.finish.outputs)
    stored = steps.dtypes if steps.finish is None else steps.finish.output_dtypes

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        geometry = geometry_of(layout, order, [*inputs, *by_position])
        return make.custom_scan(program, geometry, steps, lines)

    generator = Generator(name, result.size * sum(dtype.itemsize for dtype in stored), plan)
    return generator, [(dtype, result) for dtype in stored]


def compact(values: Tensor, flags: Tensor, out: Tensor) -> ndarray:
    """Write the flagged values of a non-empty array to the one axis of `out`, as far as they fit.

    `flags` must broadcast to `values`. Return how many there are.
    """
    layout, outputs = values._layout, (updating(out), (INT64, SCALAR))
    generator = _compacting(layout, out._layout)
    return generate(generator, layout, (values, flags), (out.dtype, BOOL), outputs)[0]


@lru_cache(4096)
def _compacting(layout: Layout, room: Layout) -> Generator:
    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.compact(program, in_c_order(layout, inputs), room.size, *room.strides)

    # Only the device learns how much is kept.
    return Generator("compact", 0, plan)


def in_c_order(space: Layout, operands: Sequence[Layout]) -> Geometry:
    return geometry_of(space, range(len(space.shape)), operands)


def updating(array: Tensor) -> Output:
    return array.dtype, (array._buffer, array._layout, array._offset)


def generate(
    generator: Generator,
    layout: Layout,
    operands: Sequence[Operand],
    dtypes: tuple[DType, ...],
    outputs: Sequence[Output],
    capacity: Capacity = ANY,
) -> list[ndarray]:
    """Record a generator on `operands`, cast to `dtypes` and broadcast to `layout`.

    Return the outputs that are new.
    """
    if layout.size >= ABSURD_SIZE:
        raise ValueError(f"shape {layout.shape} has too many elements to go through")
    form, inputs, scalars = fuse(None, operands, dtypes, dtypes[0])
    runtime, accesses, buffers, arrays = form.runtime, [*inputs], [each[0] for each in inputs], []
    for dtype, place in outputs:
        if isinstance(place, Layout):
            arrays.append(array := array_on(Buffer(), stored_form(runtime, dtype), place))
            accesses.append((array._buffer, place, 0))
        else:
            accesses.append(place)
            buffers.append(place[0])
    kinds = tuple([dtype for dtype, _ in outputs])
    defines = tuple([isinstance(place, Layout) for _, place in outputs])
    code = instruction(Role.GENERATE, form.program, kinds, defines, capacity)
    parameters = parameters_of(accesses, (*scalars, layout, generator))  # type: ignore[arg-type]
    record(runtime, code, buffers, [array._buffer for array in arrays], parameters)
    # What a scatter stores is still held by its caller, and would have to be stored ahead of it.
    if generator.reduced and generator.reduced.lines.is_tiny:
        # It may become a map.
        note_work(runtime, costs.weight_of_assignment(layout.size))
    elif generator.reduced:
        # Its siblings and consumers may yet join it.
        note_work(runtime, min(layout.size, costs.WAITING_ELEMENTS // costs.MAX_FOLDS))
    elif arrays:
        note_work(runtime, layout.size)
    return arrays
