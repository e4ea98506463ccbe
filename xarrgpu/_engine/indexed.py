"""Gathers and scatters by arrays of integers, each as one instruction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from xarrgpu._dtypes import BOOL, INT64, MAX_RANK, UINT64, DType
from xarrgpu._engine.buffer import Access
from xarrgpu._engine.expressions import Operand
from xarrgpu._engine.folding import generate, in_c_order
from xarrgpu._engine.form import Form, Term, form_of, pack_integer
from xarrgpu._engine.generator import Generator
from xarrgpu._engine.layout import Layout, broadcast_shape, dense, strided
from xarrgpu._engine.recording import new_array
from xarrgpu._engine.tensor import Tensor
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.plan import Generators, Plan
from xarrgpu._kernels.program import Builder, Program
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# More would crowd the kernel's inputs.
_MOST_INDICES = 4
_TABLE = dense(())


class Addressing:
    """How the indices in one kind of subscript lead to an array's elements."""

    __slots__ = ("axes", "chosen", "extents", "layout", "low", "rest", "scalars", "trail")

    # Of the result, and of the indices together. So many axes of the result follow theirs.
    layout: Layout
    chosen: Layout
    trail: int
    # For each index: the axis that errors name, and its extent.
    axes: list[int]
    extents: tuple[int, ...]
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
    made.rest, made.low = None, shift + view.low
    if math.prod(extents) > 1:
        made.rest = strided(shape, (*strides[:at], *[0] * len(chosen), *strides[at:]))
    numbers = [*made.extents, *[view.strides[k] for k in taken], *[-view.low] * bool(view.low)]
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


@lru_cache(1024)
def _offsets(dtypes: tuple[DType, ...], has_start: bool, has_rest: bool) -> Program:
    builder = Builder()
    return builder.finish(_offset(builder, dtypes, has_start, has_rest))


@lru_cache(1024)
def _gathering(offsets: Program, verdicts: int, dtype: DType) -> Program:
    builder, first = Builder(offsets), len(offsets.input_dtypes)
    (offset,) = offsets.outputs
    # The offset is safe whatever a check finds. Reading the verdict makes the result raise it.
    for k in range(first, first + verdicts):
        verdict = builder.cast(builder.add(ops.LOAD, UINT64, k), BOOL)
        offset = builder.add(ops.WHERE, INT64, verdict, offset, offset)
    table = builder.add(ops.TABLE, dtype, first + verdicts)
    return builder.finish(builder.add(ops.GATHER, dtype, table, offset))


@lru_cache(64)
def _allowing(verdicts: int, has_flags: bool) -> Program:
    """Its inputs are the verdicts and then any flags. Its scalars are twice the extents."""
    builder = Builder()
    flag = builder.add(*(ops.LOAD, BOOL, verdicts) if has_flags else (ops.CONSTANT, BOOL, 1))
    for k in range(verdicts):
        verdict, bound = builder.add(ops.LOAD, UINT64, k), builder.add(ops.SCALAR, UINT64, k)
        flag = builder.add(ops.LOGICAL_AND, BOOL, flag, builder.add(ops.LESS, BOOL, verdict, bound))
    return builder.finish(flag)


@lru_cache(4096)
def widened(layout: Layout, trail: int) -> Layout:
    """Return the layout with so many axes of one element after its own."""
    return strided(layout.shape + (1,) * trail, layout.strides + (0,) * trail)


def _access(array: Tensor, trail: int) -> Access:
    return array._buffer, widened(array._layout, trail) if trail else array._layout, array._offset


def _inputs(
    array: Tensor, plan: Addressing, indices: Sequence[Tensor], is_whole: bool
) -> tuple[Program, list[Access], int]:
    """Return the offsets' program and its inputs, and where the offsets count from."""
    start = array._offset + plan.low * array._form.itemsize
    inputs, dtypes, trail = list[Access](), list[DType](), plan.trail if is_whole else 0
    for index in indices:
        inputs.append(_access(index, trail))
        dtypes.append(index._form.dtype)
    if is_whole and plan.rest is not None:
        inputs.append((array._buffer, plan.rest, start))
    has_start = len(plan.scalars) > 2 * len(indices)
    return _offsets(tuple(dtypes), has_start, len(inputs) > len(indices)), inputs, start


def gather(
    array: Tensor, plan: Addressing, indices: Sequence[Tensor], verdicts: Sequence[Tensor | None]
) -> ndarray:
    """Return the pending elements. Each index has the verdict of its check, if it needs one."""
    own, (offsets, inputs, start) = array._form, _inputs(array, plan, indices, True)
    count = len(inputs)
    for verdict in verdicts:
        if verdict is not None:
            inputs.append(_access(verdict, 0))
    form: Form = form_of(own.runtime, _gathering(offsets, len(inputs) - count, own.dtype))
    inputs.append((array._buffer, _TABLE, start))
    operands, parameters = [], list[Any]()
    for buffer, layout, offset in inputs:
        operands.append(buffer)
        parameters += layout, offset
    parameters += (plan.layout, 0, *plan.scalars)
    return new_array(form.defining, own, plan.layout, operands, parameters)


def keys_of(array: Tensor, plan: Addressing, indices: Sequence[Tensor]) -> Term:
    """Return a number for each place of the indices, which is the same where they choose alike."""
    offsets, inputs, _ = _inputs(array, plan, indices, False)
    return form_of(array._form.runtime, offsets), tuple(inputs), plan.scalars


def scatter(
    array: Tensor,
    plan: Addressing,
    indices: Sequence[Tensor],
    verdicts: Sequence[Tensor | None],
    flags: Tensor | None,
    values: Operand,
) -> None:
    """Write values that broadcast to the result, unless a verdict is bad.

    `flags` broadcast to the indices, and say which count. Those must choose different elements,
    unless their values are equal or the device runs in order.
    """
    form, (offsets, inputs, start) = array._form, _inputs(array, plan, indices, True)
    places = form_of(form.runtime, offsets), tuple(inputs), plan.scalars
    operands = values, places, _allowed(form.runtime, plan, verdicts, flags)
    target = form.dtype, (array._buffer, plan.layout, start)
    generator = scattering(plan.layout, form.dtype)
    generate(generator, plan.layout, operands, (form.dtype, INT64, BOOL), [target])


def _allowed(
    runtime: Runtime, plan: Addressing, verdicts: Sequence[Tensor | None], flags: Tensor | None
) -> Term:
    inputs, bounds = list[Access](), list[bytes]()
    for verdict, extent in zip(verdicts, plan.extents, strict=True):
        if verdict is not None:
            inputs.append(_access(verdict, 0))
            bounds.append((2 * extent).to_bytes(8, "little"))
    if flags is not None:
        inputs.append(_access(flags, plan.trail))
    program = _allowing(len(bounds), flags is not None)
    return form_of(runtime, program), tuple(inputs), tuple(bounds)


@lru_cache(4096)
def scattering(layout: Layout, dtype: DType) -> Generator:
    """Return the generator that takes values, their offsets and their flags."""

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        return make.scatter(program, in_c_order(layout, inputs), None)

    return Generator("scatter", layout.size * dtype.itemsize, plan)
