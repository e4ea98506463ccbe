"""Writes the program of values that read others through views, or that are patched.

Such an operand is computed again at the indices that its reader wants. Those are an index map,
which ends up in the strides of the loads. Where none will do, as in a roll, the kernel computes
the indices.

Beside a patch, its part is computed at indices that it does not have, and the result is dropped.
So a load that could leave its view there becomes a gather, which then takes the first element.
Any other operand that is `restricted`, such as an integer's exponent, is zero there too.

A part that reads what it patches through one view, as a boundary condition does, selects the
indices instead, so that what lies beneath is computed once.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

from xarrgpu._dtypes import BOOL, INT64
from xarrgpu._engine import costs
from xarrgpu._engine.schedule import index_maps as maps
from xarrgpu._engine.schedule.derived import given
from xarrgpu._engine.schedule.graph import Value, View, in_order
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.indexing import Context, Indexed, Indexing, Numbered, Offsets
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import INPUTS, LEAVES


class Slabs(NamedTuple):
    """A short axis, counted from the end, along which each index gets outputs of its own."""

    axis: int
    extent: int

    def at(self, number: int, layout: int, oracle: Oracle) -> int:
        return oracle.unified(oracle.derive(given(maps.slab, self.axis, number), layout))


class Lowering(Indexing):
    def __init__(self, roots: Sequence[Value], oracle: Oracle, slabs: Slabs | None) -> None:
        super().__init__(oracle)
        self._nodes: dict[tuple[Value, Context], int] = {}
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

    def _value(self, root: Value, context: Context) -> int:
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
        for value in sorted(found, key=in_order):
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

    def _computed(self, value: Value, context: Context) -> int:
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

    def _made_safe(self, node: int, context: Context) -> int:
        """Return an integer that is zero at the indices that do not exist, where it may be any."""
        operation, dtype, _ = self.builder.nodes[node]
        if dtype.kind not in "iu" or operation in (ops.SCALAR, ops.CONSTANT):
            return node
        return self._or_zero(self._validity(context), node)

    def _operand(self, value: Value, k: int, context: Context) -> int:
        operand, view = value.operands[k], value.views.get(k)
        if isinstance(operand, View):
            return self._leaf(operand, context)
        if view is None:
            return self._nodes[_key(operand, context)]
        # The gathers that take a table compute what is in it.
        return -1 if view.use is ops.TABLE else self._viewed(operand, view, context)

    def _viewed(self, source: Value, view: View, context: Context) -> int:
        assert source.target is not None
        if isinstance(context, Indexed) and context.known and context.known[0] == view:
            return context.known[1]
        self.sources.add(source)
        index = self._oracle.located(view, source.target)
        if index is not None and isinstance(context, Indexed):
            return self._value(source, self._indexed(index, source.layout, context))
        if index is not None and not isinstance(context, Numbered):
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
        offsets = self._shifted(Offsets(False, self.builder.cast(offset, INT64)), shift)
        return self._value(source, Numbered(source.target.layout, offsets))

    def _mapped(self, index: int) -> Context:
        return "aligned" if self._ask(maps.is_identity, index) else self._oracle.unified(index)

    def _numbered(self, numbering: int, offsets: Offsets, flag: int | None) -> Numbered:
        if flag is not None:
            offsets = Offsets(False, self._or_zero(flag, self._node(offsets, INT64)))
        elif offsets.is_linear:
            offsets = Offsets(True, self._oracle.unified(offsets.at))
        return Numbered(numbering, offsets)

    # Patches.

    def _patched(self, patch: Value, context: Context) -> int:
        derive, (base, part) = self._derive, patch.operands
        assert isinstance(base, Value)
        assert isinstance(part, Value)
        assert patch.placed is not None
        box, back = derive(maps.image, patch.placed), derive(maps.inverted, patch.placed)
        is_plain = patch.through is None and self._ask(bool, back)
        if isinstance(context, Indexed) or (isinstance(context, Numbered) and not is_plain):
            return self._by_indices(patch, context, self._is_in(box, patch, context), [])
        if isinstance(context, Numbered):
            old, before, places = self._value(base, context), self._total, []
            flag = self._is_in(box, patch, context)
            numbering = derive(maps.result_of, part.layout)
            layout, shift = self._parts(derive(maps.followed, back, numbering))
            offsets = self._shifted(self._offsets(layout, context), shift)
            inner: Context = self._numbered(numbering, offsets, flag)
        else:
            index = derive(maps.identity, patch.layout)
            if isinstance(context, int):
                index = derive(maps.composed, context, index)
            found = self._bounds(index, box)
            if found is None:
                return self._value(base, context)
            if not (is_plain or (not found and self._ask(bool, back))):
                return self._by_indices(patch, context, self._all(found), found)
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

    def _by_indices(
        self, patch: Value, context: Context, flag: int | None, places: list[int]
    ) -> int:
        """`flag` is true within the box around the part, and `places` are its bounds."""
        base, part = patch.operands
        assert isinstance(base, Value)
        assert isinstance(part, Value)
        own = self._indexed(self._derive(maps.identity, patch.layout), patch.layout, context)
        inner, flag = self._within(patch, part, own, flag)
        if flag is None:
            return self._value(part, inner)
        if patch.through is not None:
            context = self._redirected(patch, context, own, inner, flag)
        work = self._new_work()
        old, before = self._value(base, context), self._total
        if patch.through is not None:
            inner = inner._replace(known=(patch.through, old), flag=flag)
        new = self._value(part, inner)
        self.selects.setdefault(patch, (work // 2 + self._total - before + 1, places))
        return old if new == old else self.builder.add(ops.WHERE, patch.dtype, flag, new, old)

    def _within(
        self, patch: Value, part: Value, own: Indexed, flag: int | None
    ) -> tuple[Indexed, int | None]:
        """Return the indices in a part, and the flag of the positions that lie on it."""
        assert patch.placed is not None
        add, dtype = self.builder.add, self._index_type(patch.layout)
        lattice, back = self._ask(maps.lattice, patch.placed), self._derive(maps.back, patch.placed)
        indices = []
        for k, has_step in enumerate(lattice.has_steps):
            index = self._index(back, k, own, dtype)
            if has_step:
                step = self._derive(given(maps.step_of, k), patch.placed)
                index = self.builder.cast(self._divided(index, step, patch.layout), dtype)
            indices.append(index)
        unchecked, flags = Indexed(part.layout, tuple(indices)), [flag] * (flag is not None)
        for axis in lattice.gapped:
            image = self._index(patch.placed, axis, unchecked, dtype)
            flags.append(add(ops.EQUAL, BOOL, image, own.indices[axis]))
        flag = self._both(flags)  # type: ignore[arg-type]
        return Indexed(part.layout, tuple([self._or_zero(flag, n) for n in indices])), flag

    def _redirected(
        self, patch: Value, context: Context, own: Indexed, inner: Indexed, flag: int
    ) -> Context:
        """Return where to compute a base, for the part on that and for the patch beside it."""
        assert patch.through is not None
        assert patch.target is not None
        assert patch.placed is not None
        read = self._oracle.located(patch.through, patch.target)
        assert read is not None
        if not (axes := self._ask(maps.differing_axes, patch.placed, read)):
            return context
        dtype, indices = self._index_type(patch.layout), [*own.indices]
        for axis in axes:
            there = self._index(read, axis, inner, dtype)
            indices[axis] = self.builder.add(ops.WHERE, dtype, flag, there, indices[axis])
        validity = self._validity(context) if isinstance(context, int) else None
        return Indexed(patch.layout, tuple([self._or_zero(validity, n) for n in indices]))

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

    def _is_in(self, box: int, patch: Value, context: Numbered | Indexed) -> int | None:
        assert patch.placed is not None
        flags, dtype = list[int](), self._index_type(patch.layout)
        for axis, end in self._ask(maps.cuts, patch.placed):
            counting = self._derive(given(maps.counting_along, axis), patch.layout)
            index = self._offsets_as(counting, context, dtype)
            limit = self._number(self._item(box, axis, end), dtype)
            flags.append(
                self.builder.add(ops.LESS if end else ops.GREATER_EQUAL, BOOL, index, limit)
            )
        return self._both(flags)

    def _validity(self, context: Context) -> int | None:
        """Return the flag of the positions whose indices exist, unless all do."""
        if not isinstance(context, int):
            return context.flag if isinstance(context, Indexed) else None
        if context not in self._validities:
            bounds = self._bounds(context, self._derive(maps.space_of, context))
            never = bounds is None
            flag = self.builder.add(ops.CONSTANT, BOOL, 0) if never else self._all(bounds or ())
            self._validities[context] = flag
        return self._validities[context]

    # Loads.

    def _leaf(self, view: View, context: Context) -> int:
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
            offset = self._node(Offsets(True, at), self._integer_type(at))
        else:
            offset = self._node(self._shifted(offsets, derive(maps.minus_lowest, layout)), INT64)
        lowest = derive(given(maps.lowest_in_bytes, view.dtype.itemsize), layout)
        start = oracle.shifted(view.offset, lowest)
        table = View(view.slot, derive(maps.single), start, view.dtype, ops.TABLE)
        offset = self._made_safe(offset, context)
        return self.builder.add(
            ops.GATHER, view.dtype, self.inputs.load(self.builder, table), offset
        )


def _key(value: Value, context: Context) -> tuple[Value, Context]:
    return value, "top" if context == "aligned" and not value.may_count else context


def moved(view: View, offsets: int, oracle: Oracle) -> View:
    """Return the view that takes the elements of another at linear offsets."""
    assert view.dtype is not None
    shift = oracle.derive(given(maps.shift_in_bytes, view.dtype.itemsize), offsets)
    layout = oracle.derive(maps.layout_in, offsets)
    return View(view.slot, layout, oracle.shifted(view.offset, shift), view.dtype)
