"""Reads and writes elements at offsets that the device computes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from xarrgpu._dtypes import BOOL, INT64, UINT64, DType
from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Access
from xarrgpu._engine.expressions import Operand, combine, zeros
from xarrgpu._engine.folding import generate, in_c_order, updating
from xarrgpu._engine.form import Term, integer_term, leaf_form
from xarrgpu._engine.generator import Generator
from xarrgpu._engine.layout import Layout, dense
from xarrgpu._engine.recording import note_work
from xarrgpu._engine.tensor import Tensor
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Generators, Plan
from xarrgpu._kernels.program import Builder, Formula, Program

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Places(NamedTuple):
    """Elements of `array`. Each lies as far from its first as `sliced` and `offsets` add up to."""

    array: ndarray
    # The shape of the selection, with the strides of the axes that no index chooses along.
    sliced: Layout
    # int64. They broadcast to that shape, and lie inside the array wherever they are used.
    offsets: ndarray


def from_lowest(array: Tensor, layout: Layout) -> Access:
    """Return the access that starts at an array's lowest address."""
    return array._buffer, layout, array._offset + array._layout.low * array.dtype.itemsize


def table_of(array: Tensor) -> Term:
    """Return the operand through which a kernel reaches every element, from the lowest address."""
    return leaf_form(array._runtime, ops.TABLE, array.dtype), (from_lowest(array, dense(())),), ()


def offsets_of(array: Tensor, layout: Layout) -> Term:
    """Return the operand that follows the strides of `layout`. It reads nothing of `array`."""
    return leaf_form(array._runtime, ops.OFFSET, INT64), (from_lowest(array, layout),), ()


def _chosen_from_lowest(places: Places) -> ndarray:
    low = places.array._layout.low
    return places.offsets - low if low else places.offsets


def gather(places: Places, layout: Layout | None = None) -> ndarray:
    """Return the pending values at some places, of which there is at least one."""
    array, sliced, offsets = places.array, places.sliced, _chosen_from_lowest(places)
    if sliced.high - sliced.low > 1:
        terms = offsets, offsets_of(array, sliced)
        offsets = combine(ops.ADD, terms, (INT64, INT64), INT64, dense(sliced.shape))
    operands, layout = (table_of(array), offsets), layout or dense(sliced.shape)
    return combine(ops.GATHER, operands, (array.dtype, INT64), array.dtype, layout)


def gather_by(
    reading: Formula,
    array: ndarray,
    operands: Sequence[Operand],
    numbers: Sequence[int],
    layout: Layout,
) -> ndarray:
    """Return what a formula gives for the table of `array`, int64 operands and numbers."""
    given = (table_of(array), *operands, *[integer_term(array._runtime, n) for n in numbers])
    return combine(reading, given, (array.dtype, *(INT64,) * (len(given) - 1)), array.dtype, layout)


def scatter(places: Places, values: Operand, flags: Operand, operator: Operation | None) -> None:
    """Write `values` to the flagged places, or combine them with what is there.

    Without an operator, the flagged places must differ, unless their values are equal or the
    device runs in order.
    """
    array, dtype, layout = places.array, places.array.dtype, dense(places.sliced.shape)
    # The kernel itself adds the last offsets, which as a pending array would read the target.
    operands = (values, _chosen_from_lowest(places), offsets_of(array, places.sliced), flags)
    generator, target = _scattering(operator, layout, dtype), from_lowest(array, places.sliced)
    generate(generator, layout, operands, (dtype, INT64, INT64, BOOL), [(dtype, target)])


@lru_cache(4096)
def _scattering(operator: Operation | None, layout: Layout, dtype: DType) -> Generator:
    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        builder = Builder(program)
        value, chosen, sliced, flag = program.outputs
        whole = builder.finish(value, builder.add(ops.ADD, INT64, chosen, sliced), flag)
        return make.scatter(whole, in_c_order(layout, inputs), operator)

    name = "scatter" if operator is None else f"scatter({operator.name})"
    return Generator(name, layout.size * dtype.itemsize, plan)


def tally(indices: Tensor, weights: Tensor | None, bins: int, dtype: DType) -> ndarray:
    """Add each weight, or 1, to its bin, skipping indices outside them. Nothing here is empty."""
    runtime, layout = indices._runtime, dense(indices._layout.shape)
    sums = zeros(runtime, dtype, bins)
    operands: list[Operand] = [indices, integer_term(runtime, bins)]
    operands += () if weights is None else (weights,)
    dtypes = (INT64, UINT64, dtype)[: len(operands)]
    generate(_tallying(layout, bins, dtype), layout, operands, dtypes, [updating(sums)])
    note_work(runtime, layout.size * costs.TALLY_WEIGHT)
    return sums


@lru_cache(1024)
def _tallying(layout: Layout, bins: int, dtype: DType) -> Generator:
    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        builder, (index, end, *weight) = Builder(program), program.outputs
        flag = builder.add(ops.LESS, BOOL, builder.cast(index, UINT64), end)
        whole = builder.finish(weight[0] if weight else builder.cast(flag, dtype), index, flag)
        return make.tally(whole, in_c_order(layout, inputs), bins)

    return Generator("tally", bins * dtype.itemsize, plan)
