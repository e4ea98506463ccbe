"""Gathers and scatters by arrays of integers, each as one instruction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from xarrgpu._dtypes import BOOL, INT64, MAX_RANK, UINT64, DType
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.expressions import Operand, defer
from xarrgpu._engine.folding import in_c_order
from xarrgpu._engine.form import Form, form_of, pack_integer
from xarrgpu._engine.generator import Generator
from xarrgpu._engine.instructions import Role, instruction
from xarrgpu._engine.layout import Layout, broadcast_shape, dense, strided
from xarrgpu._engine.recording import new_array, record
from xarrgpu._engine.tensor import ABSURD_SIZE, Tensor, as_term
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Shape, Strides
from xarrgpu._kernels.plan import Generators, Plan
from xarrgpu._kernels.program import Builder, Program
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# More would crowd the kernel's inputs.
_MOST_INDICES = 4
_TABLE = dense(())

# What a check of an index has found, and the extent that it had to lie within.
Verdict: TypeAlias = tuple["ndarray", int]


class Addressing:
    """How the indices in one kind of subscript lead to an array's elements."""

    __slots__ = (
        "axes",
        "chosen",
        "extents",
        "layout",
        "low",
        "rest",
        "scalars",
        "strides",
        "trail",
    )

    # Of the result, and of the indices together. So many axes of the result follow theirs.
    layout: Layout
    chosen: Layout
    trail: int
    # For each index: the axis that errors name, its extent and its stride.
    axes: list[int]
    extents: Shape
    strides: Strides
    # The result's offsets along the axes that no index chooses, if there are any.
    rest: Layout | None
    # The elements from the array's first to the lowest that the subscript can reach.
    low: int
    # The extents, then the strides, and then any elements from that lowest one to place 0.
    scalars: tuple[bytes, ...]


def addressing(
    view: Layout, shift: int, indices: Sequence[Layout], axes: Sequence[tuple[int, int]], at: int
) -> Addressing | None:
    """`view` starts `shift` elements into the array, and `at` of its other axes come first.

    Each index has its axis in the view, and that in the array.
    """
    try:
        chosen = indices[0].shape
        if len(indices) > 1:
            chosen = broadcast_shape(*[index.shape for index in indices])
    except synchronous(ValueError):
        return None
    taken = [axis for axis, _ in axes]
    others = [axis for axis in range(len(view.shape)) if axis not in taken]
    extents, strides = ([side[axis] for axis in others] for side in (view.shape, view.strides))
    shape = (*extents[:at], *chosen, *extents[at:])
    if len(indices) > _MOST_INDICES or len(shape) > MAX_RANK or not (view.size and all(shape)):
        return None
    made = Addressing()
    made.layout, made.chosen, made.trail = dense(shape), dense(chosen), len(others) - at
    made.axes, made.extents = [axis for _, axis in axes], tuple([view.shape[k] for k in taken])
    made.strides = tuple([view.strides[k] for k in taken])
    made.rest, made.low = None, shift + view.low
    if math.prod(extents) > 1:
        made.rest = strided(shape, (*strides[:at], *[0] * len(chosen), *strides[at:]))
    numbers = [*made.extents, *made.strides, *[-view.low] * bool(view.low)]
    made.scalars = tuple(map(pack_integer, numbers))
    return made


def sign_of(builder: Builder, index: int) -> int:
    return builder.add(ops.RIGHT_SHIFT, INT64, index, builder.add(ops.CONSTANT, INT64, 63))


def clamp(builder: Builder, index: int, extent: int) -> int:
    """Count a negative index from the end, and keep it below `extent`.

    The index is read again for its use, and another thread may have changed it since its check.
    """
    turn = builder.add(ops.BITWISE_AND, INT64, sign_of(builder, index), extent)
    last = builder.add(ops.SUBTRACT, INT64, extent, builder.add(ops.CONSTANT, INT64, 1))
    place = builder.add(ops.ADD, INT64, index, turn)
    return builder.add(ops.MINIMUM, UINT64, builder.cast(place, UINT64), builder.cast(last, UINT64))


def _offset(builder: Builder, dtypes: Sequence[DType], has_start: bool, has_rest: bool) -> int:
    """The first inputs are the indices, and then any offsets along the other axes."""
    count = len(dtypes)
    terms = [builder.add(ops.SCALAR, INT64, 2 * count)] if has_start else []
    for k, dtype in enumerate(dtypes):
        index = builder.cast(builder.add(ops.LOAD, dtype, k), INT64)
        extent, stride = (builder.add(ops.SCALAR, INT64, slot) for slot in (k, count + k))
        place = builder.cast(clamp(builder, index, extent), INT64)
        terms.append(builder.add(ops.MULTIPLY, INT64, place, stride))
    offset = builder.add(ops.OFFSET, INT64, count) if has_rest else terms.pop()
    for term in terms:
        offset = builder.add(ops.ADD, INT64, offset, term)
    return offset


class _Entry:
    """The inputs of an instruction so far. `key` tells its program from that of any other."""

    __slots__ = ("key", "operands", "parameters", "start")

    def __init__(self, array: Tensor, plan: Addressing, indices: Sequence[Tensor]) -> None:
        """Take the inputs of the offsets, which count from the byte `start`."""
        self.start = start = array._offset + plan.low * array._form.itemsize
        self.key: list[Any] = [len(plan.scalars), plan.rest is not None]
        self.operands: list[Buffer] = []
        self.parameters: list[Any] = []
        for index in indices:
            layout = widened(index._layout, plan.trail) if plan.trail else index._layout
            self.key.append(index._form)
            self.operands.append(index._buffer)
            self.parameters += layout, index._offset
        if plan.rest is not None:
            self.operands.append(array._buffer)
            self.parameters += plan.rest, start

    def add(self, array: Tensor, trail: int = 0) -> None:
        self.operands.append(array._buffer)
        self.parameters += widened(array._layout, trail) if trail else array._layout, array._offset


def _begun(plan: Addressing, indices: Sequence[Tensor]) -> tuple[Builder, int, int]:
    """Return a builder that has the offsets, their node, and the count of their inputs."""
    builder, has_rest = Builder(), plan.rest is not None
    has_start = len(plan.scalars) > 2 * len(indices)
    offset = _offset(builder, [index.dtype for index in indices], has_start, has_rest)
    return builder, offset, len(indices) + has_rest


@lru_cache(4096)
def widened(layout: Layout, trail: int) -> Layout:
    """Return the layout with so many axes of one element after its own."""
    return strided(layout.shape + (1,) * trail, layout.strides + (0,) * trail)


def gather(
    array: Tensor, plan: Addressing, indices: Sequence[Tensor], verdicts: Sequence[Verdict]
) -> ndarray:
    """Return the pending elements."""
    own, entry = array._form, _Entry(array, plan, indices)
    for verdict, _ in verdicts:
        entry.add(verdict)
    form: Form | None = own.steps.get(key := (gather, len(verdicts), *entry.key))
    if form is None:
        form = own.steps[key] = form_of(own.runtime, _gathering(own, plan, indices, len(verdicts)))
    parameters = (*entry.parameters, _TABLE, entry.start, plan.layout, 0, *plan.scalars)
    return new_array(form.defining, own, plan.layout, [*entry.operands, array._buffer], parameters)


def _gathering(own: Form, plan: Addressing, indices: Sequence[Tensor], verdicts: int) -> Program:
    builder, offset, first = _begun(plan, indices)
    # The offset is safe whatever a check finds. Reading the verdict makes the result raise it.
    for k in range(first, first + verdicts):
        verdict = builder.cast(builder.add(ops.LOAD, UINT64, k), BOOL)
        offset = builder.add(ops.WHERE, INT64, verdict, offset, offset)
    table = builder.add(ops.TABLE, own.dtype, first + verdicts)
    return builder.finish(builder.add(ops.GATHER, own.dtype, table, offset))


def keys_of(indices: Sequence[Tensor], extents: Shape, strides: Strides) -> tuple[ndarray, int]:
    """Return a number for each place of the indices, which is the same where they choose alike.

    They lie from 0 up to the second result.
    """
    dtypes, own = [index.dtype for index in indices], indices[0]._form
    form: Form | None = own.steps.get(key := (keys_of, *dtypes))
    if form is None:
        builder = Builder()
        program = builder.finish(_offset(builder, dtypes, has_start=True, has_rest=False))
        form = own.steps[key] = form_of(own.runtime, program)
    inputs = tuple([(index._buffer, index._layout, index._offset) for index in indices])
    scalars, span = _numbering(extents, strides)
    chosen = dense(broadcast_shape(*[index._layout.shape for index in indices]))
    return defer((form, inputs, scalars), chosen), span


@lru_cache(4096)
def _numbering(extents: Shape, strides: Strides) -> tuple[tuple[bytes, ...], int]:
    """Return the scalars of offsets that lie as close together as can be, and their span."""
    unit = math.gcd(*strides) or 1
    packed = strided(extents, tuple([stride // unit for stride in strides]))
    numbers = (*extents, *packed.strides, -packed.low)
    return tuple(map(pack_integer, numbers)), packed.high - packed.low


def scatter(
    array: Tensor,
    plan: Addressing,
    indices: Sequence[Tensor],
    verdicts: Sequence[Verdict],
    flags: Tensor | None,
    values: Operand,
) -> None:
    """Write values that broadcast to the result, unless a verdict is bad.

    `flags` broadcast to the indices, and say which count. Those must choose different elements,
    unless their values are equal or the device runs in order.
    """
    own, entry, scalars = array._form, _Entry(array, plan, indices), plan.scalars
    if plan.layout.size >= ABSURD_SIZE:
        raise ValueError(f"shape {plan.layout.shape} has too many elements to go through")
    for verdict, extent in verdicts:
        entry.add(verdict)
        scalars += ((2 * extent).to_bytes(8, "little"),)
    if flags is not None:
        entry.add(flags, plan.trail)
    source, inputs, own_scalars = as_term(values)
    for buffer, layout, offset in inputs:
        entry.operands.append(buffer)
        entry.parameters += layout, offset
    code = own.steps.get(key := (scatter, source, len(verdicts), flags is None, *entry.key))
    if code is None:
        program = _scattering(own, plan, indices, len(verdicts), flags is not None, source.program)
        code = own.steps[key] = instruction(Role.GENERATE, program, (own.dtype,), (False,))
    added = plan.layout, _generator(plan.layout, own.dtype)
    parameters = (*entry.parameters, plan.layout, entry.start, *scalars, *own_scalars, *added)
    record(own.runtime, code, [*entry.operands, array._buffer], (), parameters)


def _scattering(
    own: Form,
    plan: Addressing,
    indices: Sequence[Tensor],
    verdicts: int,
    has_flags: bool,
    values: Program,
) -> Program:
    builder, offset, first = _begun(plan, indices)
    inputs, scalars = first + verdicts, len(plan.scalars)
    flag = builder.add(*(ops.LOAD, BOOL, inputs) if has_flags else (ops.CONSTANT, BOOL, 1))
    for k in range(verdicts):
        verdict = builder.add(ops.LOAD, UINT64, first + k)
        is_good = builder.add(ops.LESS, BOOL, verdict, builder.add(ops.SCALAR, UINT64, scalars + k))
        flag = builder.add(ops.LOGICAL_AND, BOOL, flag, is_good)
    inputs, scalars = inputs + has_flags, scalars + verdicts
    value = builder.include(
        values,
        range(inputs, inputs + len(values.input_dtypes)),
        range(scalars, scalars + len(values.scalar_dtypes)),
    )
    return builder.finish(builder.cast(value, own.dtype), offset, flag)


@lru_cache(4096)
def _generator(layout: Layout, dtype: DType) -> Generator:
    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.scatter(program, in_c_order(layout, inputs), None)

    return Generator("scatter", layout.size * dtype.itemsize, plan)
