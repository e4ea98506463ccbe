"""Writes the program of values that read others through views, or that are patched.

Such an operand is computed again at the indices that its reader wants. Those are an index map,
which ends up in the strides of the loads. Where none will do, as in a roll, the kernel computes
the indices.

Beside a patch, its part is computed at indices that it does not have, and the result is dropped.
So a load that could leave its view there becomes a gather, which then takes the first element.
Any other operand that is `restricted`, such as an integer's exponent, is zero there too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import reduce
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

from xarrgpu._dtypes import BOOL, INT32, INT64, DType
from xarrgpu._engine import costs
from xarrgpu._engine.schedule import index_maps as maps
from xarrgpu._engine.schedule.derived import given
from xarrgpu._engine.schedule.graph import NO_SLOT, ZERO, Value, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import INPUTS, LEAVES, Builder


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


class _Offsets(NamedTuple):
    """An integer at each position: the place of a `Linear`, or else an int64 node."""

    is_linear: bool
    at: int


class _Numbered(NamedTuple):
    """Indices that are given as offsets in a dense layout. They never leave it."""

    numbering: int
    offsets: _Offsets


# Where a value is wanted. An integer is the place of an index map. At the "top" and when "aligned"
# it is broadcast to the kernel's positions, but only at the top are those numbered as its own are.
_Context: TypeAlias = Literal["top", "aligned"] | int | _Numbered


class Slabs(NamedTuple):
    """A short axis, counted from the end, along which each index gets outputs of its own."""

    axis: int
    extent: int

    def at(self, number: int, layout: int, oracle: Oracle) -> int:
        return oracle.unified(oracle.derive(given(maps.slab, self.axis, number), layout))


class Lowering:
    def __init__(self, roots: Sequence[Value], oracle: Oracle, slabs: Slabs | None) -> None:
        self._oracle, self._derive, self._ask = oracle, oracle.derive, oracle.ask
        self.builder, self.inputs, self.scalars = Builder(), Inputs(oracle), dict[int, int]()
        self._nodes: dict[tuple[Value, _Context], int] = {}
        self._validities: dict[int, int | None] = {}
        self._flags: dict[int, int] = {}
        # For each value: the work that it added wherever it was computed.
        self.work: dict[Value, tuple[int, ...]] = {}
        # The lazy values that were read through views.
        self.sources: set[Value] = set()
        # The patches that became selects, with the work for their parts and their bounds' places.
        self.selects: dict[Value, tuple[int, list[int]]] = {}
        self.depth = self._depth = self._weighed = self._total = 0
        self._slabs, self.results = slabs, list[int]()
        for root in roots:
            self._add(root)

    def with_root(self, root: Value) -> Lowering:
        """Return the lowering that has one more."""
        other = copy(self)
        other.builder, other.inputs = copy(self.builder), copy(self.inputs)
        for each in other, other.builder, other.inputs:
            own = vars(each)
            own |= {name: copy(it) for name, it in own.items() if type(it) in (dict, list, set)}
        other._add(root)
        return other

    def _add(self, root: Value) -> None:
        if (slabs := self._slabs) is None:
            self.results.append(self._value(root, "top"))
            return
        for number in range(slabs.extent):
            self.results.append(self._value(root, slabs.at(number, root.layout, self._oracle)))

    @property
    def visits(self) -> int:
        return len(self._nodes)

    # Values.

    def _value(self, root: Value, context: _Context) -> int:
        if (key := _key(root, context)) in self._nodes:
            return self._nodes[key]
        self._depth += 1
        self.depth = max(self.depth, self._depth)
        # Only views and patches recurse, since a formula may be thousands of operations deep.
        found, ahead = {root: None}, [root]
        while ahead:
            for operand in ahead.pop().aligned_operands():
                if operand not in found and _key(operand, context) not in self._nodes:
                    found[operand] = None
                    ahead.append(operand)
        for value in sorted(found, key=attrgetter("position")):
            if _key(value, context) not in self._nodes:
                write = self._computed if value.placed is None else self._patched
                self._nodes[_key(value, context)] = write(value, context)
                self.work[value] = (*self.work.get(value, ()), self._new_work())
        self._depth -= 1
        return self._nodes[key]

    def _new_work(self) -> int:
        nodes = self.builder.nodes
        work = sum([costs.work_of(node.operation) for node in nodes[self._weighed :]])
        self._weighed, self._total = len(nodes), self._total + work
        return work

    def _computed(self, value: Value, context: _Context) -> int:
        numbers, nodes = list[int](), value.program.nodes
        for operation, dtype, args in nodes:
            if operation in INPUTS:
                number = self._operand(value, args[0], context)
            elif operation is ops.SCALAR:
                number = self._scalar(value.scalars[args[0]], dtype)
            elif operation is ops.INDEX and context != "top":
                visited = self._derive(maps.visiting, value.layout)
                number = self.builder.cast(self._offsets_as(visited, context, INT64), dtype)
            else:
                own = [*args] if operation in LEAVES else [numbers[arg] for arg in args]
                if operation.restricted is not None:
                    own[operation.restricted] = self._made_safe(own[operation.restricted], context)
                if operation is ops.GATHER and (k := nodes[args[0]].args[0]) in value.views:
                    number = self._gathered(value, k, own[1])
                else:
                    number = self.builder.add(operation, dtype, *own)
            numbers.append(number)
        return numbers[value.program.outputs[0]]

    def _made_safe(self, node: int, context: _Context) -> int:
        """Return an integer that is zero at the indices that do not exist, where it may be any."""
        operation, dtype, _ = self.builder.nodes[node]
        if dtype.kind not in "iu" or operation in (ops.SCALAR, ops.CONSTANT):
            return node
        return self._or_zero(self._validity(context), node)

    def _operand(self, value: Value, k: int, context: _Context) -> int:
        operand, view = value.operands[k], value.views.get(k)
        if isinstance(operand, View):
            return self._leaf(operand, context)
        if view is None:
            return self._nodes[_key(operand, context)]
        # The gathers that take a table compute what is in it.
        return -1 if view.use is ops.TABLE else self._viewed(operand, view, context)

    def _viewed(self, source: Value, view: View, context: _Context) -> int:
        assert source.target is not None
        self.sources.add(source)
        index = self._oracle.located(view, source.target)
        if index is not None and not isinstance(context, _Numbered):
            if isinstance(context, int):
                index = self._derive(maps.composed, context, index)
            return self._value(source, self._mapped(index))
        if index is None:
            numbering, shift = (
                source.target.layout,
                self._oracle.elements_between(view, source.target),
            )
            layout = view.layout
        else:
            numbering = self._derive(maps.result_of, source.layout)
            layout, shift = self._parts(self._derive(maps.followed, index, numbering))
        offsets = self._shifted(self._offsets(layout, context), shift)
        return self._value(source, self._numbered(numbering, offsets, self._validity(context)))

    def _gathered(self, value: Value, k: int, offset: int) -> int:
        source = value.operands[k]
        assert isinstance(source, Value)
        assert source.target is not None
        self.sources.add(source)
        shift = self._oracle.elements_between(value.views[k], source.target)
        offsets = self._shifted(_Offsets(False, self.builder.cast(offset, INT64)), shift)
        return self._value(source, _Numbered(source.target.layout, offsets))

    def _mapped(self, index: int) -> _Context:
        return "aligned" if self._ask(maps.is_identity, index) else self._oracle.unified(index)

    def _numbered(self, numbering: int, offsets: _Offsets, flag: int | None) -> _Numbered:
        if flag is not None:
            offsets = _Offsets(False, self._or_zero(flag, self._node(offsets, INT64)))
        elif offsets.is_linear:
            offsets = _Offsets(True, self._oracle.unified(offsets.at))
        return _Numbered(numbering, offsets)

    # Patches.

    def _patched(self, patch: Value, context: _Context) -> int:
        derive, (base, part) = self._derive, patch.operands
        assert isinstance(base, Value)
        assert isinstance(part, Value)
        assert patch.placed is not None
        box, back = derive(maps.image, patch.placed), derive(maps.inverted, patch.placed)
        if isinstance(context, _Numbered):
            old, before, places = self._value(base, context), self._total, []
            flag = self._is_numbered_in(box, patch, context)
            numbering = derive(maps.result_of, part.layout)
            layout, shift = self._parts(derive(maps.followed, back, numbering))
            offsets = self._shifted(self._offsets(layout, context), shift)
            inner: _Context = self._numbered(numbering, offsets, flag)
        else:
            index = derive(maps.identity, patch.layout)
            if isinstance(context, int):
                index = derive(maps.composed, context, index)
            found = self._bounds(index, box)
            if found is None:
                return self._value(base, context)
            inner, places = self._mapped(derive(maps.composed, index, back)), found
            if not places:
                return self._value(part, inner)
            old, before = self._value(base, context), self._total
            flag = self._all(places)
        new = self._value(part, inner)
        if flag is None:
            return new
        self.selects.setdefault(patch, (self._total - before + 1, places))
        return self.builder.add(ops.WHERE, patch.dtype, flag, new, old)

    def _bounds(self, index: int, box: int) -> list[int] | None:
        found = self._derive(maps.bounds, index, box)
        if (sides := self._ask(maps.sides, found)) is None:
            return None
        return [self._oracle.unified(self._item(found, k)) for k in range(len(sides))]

    def _all(self, bounds: Sequence[int]) -> int | None:
        return self._both([*map(self._holds, bounds)])

    def _holds(self, bound: int) -> int:
        if bound not in self._flags:
            dtype = self._integer_type(bound)
            offset = self._offset(self._derive(maps.layout_in, bound), dtype)
            limit = self._number(self._item(bound, 1), dtype)
            is_upper = self._ask(given(maps.item, (2,)), bound)
            self._flags[bound] = self._less(*((offset, limit) if is_upper else (limit, offset)))
        return self._flags[bound]

    def _is_numbered_in(self, box: int, patch: Value, context: _Numbered) -> int | None:
        assert patch.placed is not None
        flags = list[int]()
        for axis in self._ask(maps.cuts, patch.placed):
            counting = self._derive(given(maps.counting_along, axis), patch.layout)
            index = self._offsets_as(counting, context, INT64)
            first, stop = (self._number(self._item(box, axis, end), INT64) for end in (0, 1))
            is_before = self.builder.add(ops.LOGICAL_NOT, BOOL, self._less(index, first))
            flags += is_before, self._less(index, stop)
        return self._both(flags)

    def _validity(self, context: _Context) -> int | None:
        """Return the flag of the positions whose indices exist, unless all do."""
        if not isinstance(context, int):
            return None
        if context not in self._validities:
            bounds = self._bounds(context, self._derive(maps.space_of, context))
            never = bounds is None
            flag = self.builder.add(ops.CONSTANT, BOOL, 0) if never else self._all(bounds or ())
            self._validities[context] = flag
        return self._validities[context]

    # Loads.

    def _leaf(self, view: View, context: _Context) -> int:
        oracle, derive = self._oracle, self._derive
        if isinstance(context, str) or view.use is ops.TABLE or not oracle.rank(view.layout):
            return self.inputs.load(self.builder, view)
        assert view.dtype is not None
        layout = derive(maps.result_of, view.layout) if view.is_packed else view.layout
        if view.use is ops.OFFSET:
            return self._offsets_as(layout, context, view.dtype)
        offsets = self._offsets(layout, context)
        if offsets.is_linear and self._ask(maps.stays_within, offsets.at, layout):
            return self.inputs.load(self.builder, moved(view, offsets.at, oracle))
        if offsets.is_linear:
            at = oracle.unified(derive(maps.from_lowest, offsets.at, layout))
            offset = self._node(_Offsets(True, at), self._integer_type(at))
        else:
            offset = self._shifted(offsets, derive(maps.minus_lowest, layout)).at
        lowest = derive(given(maps.lowest_in_bytes, view.dtype.itemsize), layout)
        start = oracle.shifted(view.offset, lowest)
        table = View(view.slot, derive(maps.single), start, view.dtype, ops.TABLE)
        offset = self._made_safe(offset, context)
        return self.builder.add(
            ops.GATHER, view.dtype, self.inputs.load(self.builder, table), offset
        )

    # Integers.

    def _offsets(self, layout: int, context: _Context) -> _Offsets:
        """Return the offsets in a layout, which broadcasts to the shape of the value at hand."""
        derive = self._derive
        if not isinstance(context, _Numbered):
            index = context if isinstance(context, int) else derive(maps.identity, layout)
            return _Offsets(True, derive(maps.followed, index, layout))
        numbering, offsets = context
        if offsets.is_linear:
            linear = derive(maps.renumbered, offsets.at, numbering, layout)
            if self._ask(bool, linear):
                return _Offsets(True, linear)
        digits = self._oracle.unified(derive(maps.digits, numbering, layout))
        add, terms = self.builder.add, []
        for k, ones in enumerate(self._ask(maps.ones, digits)):
            term = self._node(offsets, INT64)
            for n, operation in enumerate((ops.FLOOR_DIVIDE, ops.MULTIPLY)):
                if not ones[n]:
                    term = add(
                        operation, INT64, term, self._number(self._item(digits, k, n), INT64)
                    )
            terms.append(term)
        terms = terms or [add(ops.CONSTANT, INT64, 0)]
        return _Offsets(False, reduce(self._operation(ops.ADD, INT64), terms))

    def _offsets_as(self, layout: int, context: _Context, dtype: DType) -> int:
        return self._node(self._offsets(layout, context), dtype)

    def _shifted(self, offsets: _Offsets, shift: int) -> _Offsets:
        if offsets.is_linear:
            return _Offsets(True, self._derive(maps.plus, offsets.at, shift))
        if not self._ask(bool, shift):
            return offsets
        number = self._number(self._oracle.unified(shift), INT64)
        return _Offsets(False, self.builder.add(ops.ADD, INT64, offsets.at, number))

    def _node(self, offsets: _Offsets, dtype: DType) -> int:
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
        return self.builder.add(
            ops.WHERE, dtype, flag, node, self.builder.add(ops.CONSTANT, dtype, 0)
        )


def _key(value: Value, context: _Context) -> tuple[Value, _Context]:
    return value, "top" if context == "aligned" and not value.may_count else context


def moved(view: View, offsets: int, oracle: Oracle) -> View:
    """Return the view that takes the elements of another at linear offsets."""
    assert view.dtype is not None
    shift = oracle.derive(given(maps.shift_in_bytes, view.dtype.itemsize), offsets)
    layout = oracle.derive(maps.layout_in, offsets)
    return View(view.slot, layout, oracle.shifted(view.offset, shift), view.dtype)
