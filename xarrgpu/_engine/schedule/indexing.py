"""The integer arithmetic by which a kernel finds the elements that it wants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeAlias

from xarrgpu._dtypes import BOOL, INT32, INT64, DType
from xarrgpu._engine.schedule import index_maps as maps
from xarrgpu._engine.schedule.derived import given
from xarrgpu._engine.schedule.graph import NO_SLOT, ZERO, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import Builder


class Inputs:
    """Numbers the distinct views that a kernel reads."""

    def __init__(self, oracle: Oracle) -> None:
        self.views: list[View] = []
        self._oracle, self._numbers, self._firsts = oracle, dict[View, int](), dict[object, View]()

    def number(self, view: View) -> int:
        if view not in self._numbers:
            # Taking two views apart is always right, so only those that are merged get a guard.
            first = self._firsts.setdefault(self._oracle.hint(view), view)
            if first is not view and self._oracle.are_same(view, first):
                self._numbers[view] = self._numbers[first]
            else:
                self._numbers[view] = len(self.views)
                self.views.append(view)
        return self._numbers[view]

    def load(self, builder: Builder, view: View) -> int:
        assert view.dtype is not None
        return builder.add(view.use, view.dtype, self.number(view))


class Offsets(NamedTuple):
    """An integer at each position: the place of a `Linear`, or else a node."""

    is_linear: bool
    at: int


class Numbered(NamedTuple):
    """Indices that are given as offsets in a dense layout. They never leave it."""

    numbering: int
    offsets: Offsets


class Indexed(NamedTuple):
    """A node for each axis of a layout's shape. They never leave it."""

    space: int
    indices: tuple[int, ...]
    # A view that need not be computed, with the node that stands for it wherever `flag` is true.
    known: tuple[View, int] | None = None
    flag: int | None = None


# Where a value is wanted. An integer is the place of an index map. At the "top" and when "aligned"
# it is broadcast to the kernel's positions, but only at the top are those numbered as its own are.
Context: TypeAlias = Literal["top", "aligned"] | int | Numbered | Indexed


class Indexing:
    def __init__(self, oracle: Oracle) -> None:
        self._oracle, self._derive, self._ask = oracle, oracle.derive, oracle.ask
        self.builder, self.inputs, self.scalars = Builder(), Inputs(oracle), dict[int, int]()

    def _offsets(self, layout: int, context: Context) -> Offsets:
        """Return the offsets in a layout, which broadcasts to the shape of the value at hand."""
        derive = self._derive
        if isinstance(context, Indexed):
            return Offsets(False, self._weighted(layout, context))
        if not isinstance(context, Numbered):
            index = context if isinstance(context, int) else derive(maps.identity, layout)
            return Offsets(True, derive(maps.followed, index, layout))
        numbering, offsets = context
        if offsets.is_linear:
            linear = derive(maps.renumbered, offsets.at, numbering, layout)
            if self._ask(bool, linear):
                return Offsets(True, linear)
        digits = self._oracle.unified(derive(maps.digits, numbering, layout))
        terms = []
        for k, (is_undivided, is_unscaled) in enumerate(self._ask(maps.ones, digits)):
            term = self._node(offsets, INT64)
            if not is_undivided:
                term = self._divided(term, self._item(digits, k, 0), numbering)
            if not is_unscaled:
                factor = self._number(self._item(digits, k, 1), INT64)
                term = self.builder.add(ops.MULTIPLY, INT64, term, factor)
            terms.append(term)
        terms = terms or [self._zero(INT64)]
        return Offsets(False, reduce(self._operation(ops.ADD, INT64), terms))

    def _divided(self, node: int, divisor: int, within: int) -> int:
        """Return an int64 quotient, of a number from zero to the size of the layout `within`."""
        add, node = self.builder.add, self.builder.cast(node, INT64)
        divisor = self._oracle.unified(divisor)
        if not self._ask(maps.is_small, within):
            return add(ops.FLOOR_DIVIDE, INT64, node, self._number(divisor, INT64))
        reciprocal = self._derive(maps.reciprocal, divisor)
        factor, shift = (self._number(self._item(reciprocal, k), INT64) for k in (0, 1))
        return add(ops.RIGHT_SHIFT, INT64, add(ops.MULTIPLY, INT64, node, factor), shift)

    def _weighted(self, layout: int, context: Indexed) -> int:
        dtype, terms = self._index_type(layout), []
        strides = self._oracle.unified(self._derive(maps.strides_in, layout, context.space))
        for axis, is_one in self._ask(maps.moving_axes, strides):
            term = self.builder.cast(context.indices[axis], dtype)
            if not is_one:
                stride = self._number(self._item(strides, axis), dtype)
                term = self.builder.add(ops.MULTIPLY, dtype, term, stride)
            terms.append(term)
        return reduce(self._operation(ops.ADD, dtype), terms or [self._zero(dtype)])

    def _index(self, index: int, axis: int, context: Context, dtype: DType) -> int:
        """Return where an index map, from the shape of the value at hand, leads along one axis."""
        layout, shift = self._parts(self._derive(given(maps.along, axis), index))
        offsets = self._shifted(self._offsets(layout, context), shift, dtype)
        own = self._integer_type(offsets.at) if offsets.is_linear else dtype
        return self.builder.cast(self._node(offsets, own), dtype)

    def _indexed(self, index: int, space: int, context: Context) -> Indexed:
        """Follow an index map into a layout, from positions whose indices all exist."""
        dtype, axes = self._index_type(space), range(self._oracle.rank(space))
        return Indexed(space, tuple([self._index(index, axis, context, dtype) for axis in axes]))

    def _index_type(self, layout: int) -> DType:
        return INT32 if self._ask(maps.is_small, layout) else INT64

    def _zero(self, dtype: DType) -> int:
        return self.builder.add(ops.CONSTANT, dtype, 0)

    def _offsets_as(self, layout: int, context: Context, dtype: DType) -> int:
        return self._node(self._offsets(layout, context), dtype)

    def _shifted(self, offsets: Offsets, shift: int, dtype: DType = INT64) -> Offsets:
        if offsets.is_linear:
            return Offsets(True, self._derive(maps.plus, offsets.at, shift))
        if not self._ask(bool, shift):
            return offsets
        number = self._number(self._oracle.unified(shift), dtype)
        return Offsets(False, self.builder.add(ops.ADD, dtype, self._node(offsets, dtype), number))

    def _node(self, offsets: Offsets, dtype: DType) -> int:
        if not offsets.is_linear:
            return self.builder.cast(offsets.at, dtype)
        layout, shift = self._parts(self._oracle.unified(offsets.at))
        node = self._offset(layout, dtype)
        if not self._ask(bool, shift):
            return node
        return self.builder.add(ops.ADD, dtype, node, self._number(shift, dtype))

    def _integer_type(self, place: int) -> DType:
        return INT32 if self._ask(maps.is_narrow, place) else INT64

    def _parts(self, linear: int) -> tuple[int, int]:
        return self._derive(maps.layout_in, linear), self._item(linear, 1)

    def _item(self, place: int, *path: int) -> int:
        return self._derive(given(maps.item, path), place)

    def _offset(self, layout: int, dtype: DType) -> int:
        return self.inputs.load(self.builder, View(NO_SLOT, layout, ZERO, dtype, ops.OFFSET))

    def _number(self, place: int, dtype: DType) -> int:
        return self._scalar(self._derive(given(maps.packed, dtype), place), dtype)

    def _scalar(self, place: int, dtype: DType) -> int:
        slot = self.scalars.setdefault(place, len(self.scalars))
        return self.builder.add(ops.SCALAR, dtype, slot)

    def _operation(self, operation: ops.Operation, dtype: DType) -> Callable[[Any, Any], int]:
        return lambda first, second: self.builder.add(operation, dtype, first, second)

    def _less(self, first: int, second: int) -> int:
        return self.builder.add(ops.LESS, BOOL, first, second)

    def _both(self, flags: Sequence[int]) -> int | None:
        return reduce(self._operation(ops.LOGICAL_AND, BOOL), flags) if flags else None

    def _or_zero(self, flag: int | None, node: int) -> int:
        if flag is None:
            return node
        dtype = self.builder.nodes[node].dtype
        return self.builder.add(ops.WHERE, dtype, flag, node, self._zero(dtype))
