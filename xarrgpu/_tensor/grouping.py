"""Launches pending arrays together, so that their common inputs are read once, and over memory that
they read: an updated array over its old values, and any other over an input that has died.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias
from weakref import ref

from xarrgpu._backends.base import Launch
from xarrgpu._errors import CompileError, OutOfMemoryError
from xarrgpu._runtime import pool as pools
from xarrgpu._tensor.form import MAX_INPUTS, MAX_NODES, Value, combined_form, copy_form, merge
from xarrgpu._tensor.layout import Layout
from xarrgpu._tensor.pending import (
    FAILED,
    LAUNCHING,
    finish_if_host_sees,
    note_failure,
    pending_arrays,
    readers_of,
)
from xarrgpu._tensor.planning import fit_arguments, map_kernel
from xarrgpu._tensor.region import Allocation, Region
from xarrgpu._tensor.tensor import Tensor, bytes_for
from xarrgpu._tensor.verdicts import Verdict

MAX_OUTPUTS = 16

_Targets: TypeAlias = list[Allocation | None]


def store(array: Tensor, companions: Sequence[Tensor] = ()) -> None:
    """Launch a non-empty array, along with any of `companions` that can share its kernel."""
    try:
        while array._value[0].pending:
            _advance(array, companions, ())
    except (CompileError, OutOfMemoryError) as error:
        note_failure(array, error)
        raise


def _advance(array: Tensor, companions: Sequence[Tensor], waiting: Sequence[Tensor]) -> None:
    """Launch the group of `array`, or else one that reads what this group must overwrite.

    The arrays in `waiting` cannot be launched until this one has been.
    """
    group = _Group(array)
    if not group.values[0][0].pending:
        return
    if companions:
        group.admit(companions, waiting)
    is_heavy = array._layout.size * group.values[0][0].dtype.itemsize >= pools.HEAVY
    if is_heavy or array._is_updated:
        others = [each for each in pending_arrays(group.runtime) if group.gains_by(each, is_heavy)]
        group.admit(others, waiting)
    if not (is_heavy or any(group.homes)):
        group.launch(group.homes)
        return
    readers = group.other_readers(group.homes)
    if readers and group.admit(readers, waiting):
        readers = group.other_readers(group.homes)
    if not group.can_overwrite(group.homes) or any(_is_among(each, waiting) for each in readers):
        # An updated array then goes home from a copy, once nothing is in its way.
        group.launch([None] * len(group.members))
    elif readers:
        _advance(readers[-1], readers, (*waiting, *group.members))
    else:
        group.launch(group.with_dead_inputs() if is_heavy else group.homes)


def _is_among(array: Tensor, arrays: Sequence[Tensor]) -> bool:
    return id(array) in map(id, arrays)


def _home_of(array: Tensor) -> Allocation | None:
    return array._home if array._is_updated else None


class _Group:
    """Arrays for one kernel, with the values that they had when they joined."""

    __slots__ = ("homes", "inputs", "layout", "members", "runtime", "values")

    def __init__(self, array: Tensor) -> None:
        value = array._value
        self.runtime, self.layout = value[0].runtime, array._layout
        self.members, self.values, self.homes = [array], [value], [_home_of(array)]
        self.inputs = set(value[1])

    def gains_by(self, array: Tensor, is_heavy: bool) -> bool:
        """Tell whether an array that need not be stored yet is best stored along with these."""
        if array is self.members[0]:
            return False
        # Arrays that are updated side by side mostly depend on each other.
        if array._is_updated:
            return True
        # One that has been used, and is still held, will probably be used again.
        form, inputs, _ = array._value
        is_dear = form.excess >= 2 * form.dtype.itemsize
        return is_heavy and is_dear and array._used_at >= 0 and self.inputs.issuperset(inputs)

    def admit(self, arrays: Sequence[Tensor], except_for: Sequence[Tensor]) -> bool:
        """Add those that suit the kernel, and tell whether there were any."""
        before, first = len(self.members), self.members[0]
        for array in arrays:
            value = array._value
            if (
                array._layout is self.layout
                and value[0].pending
                and not self.inputs.isdisjoint(value[1])
                and array._used_at != FAILED
                and array._scope[:2] == first._scope[:2]
                and not _is_among(array, (*self.members, *except_for))
                and share_doubts(self.values[0], value)
                and _fit_one_kernel([*self.values, value], self.layout)
            ):
                self.members.append(array)
                self.values.append(value)
                self.homes.append(_home_of(array))
                self.inputs.update(value[1])
        return len(self.members) > before

    def other_readers(self, targets: _Targets) -> list[Tensor]:
        """Return the other arrays that read `targets`, but for members' twins."""
        blocks = [target.block for target in targets if target is not None]
        readers = readers_of(self.runtime, blocks, self.members) if blocks else []
        return [each for each in readers if id(each._value) not in map(id, self.values)]

    def can_overwrite(self, targets: _Targets) -> bool:
        """Tell whether each position reads only its own element of `targets`."""
        return all(
            region is target or region.block is not target.block
            for target in targets
            if target is not None
            for region in self.inputs
        )

    def with_dead_inputs(self) -> _Targets:
        """Return the homes, and for each other member any input that it can take over."""
        targets = [*self.homes]
        stream, pool, _ = self.members[0]._scope
        for k, (form, regions, _) in enumerate(self.values):
            if targets[k] is not None or stream._is_recorded:
                continue
            for region, dtype in zip(regions, form.program.input_dtypes, strict=True):
                if (
                    type(region) is Allocation
                    and region.holder() is None
                    and region.layout is self.layout
                    and dtype.itemsize == form.dtype.itemsize
                    and region.pool is pool
                    and region.is_private()
                    and region not in targets
                    and self.can_overwrite([region])
                    and not self.other_readers([region])
                ):
                    targets[k] = region
                    break
        return targets

    def launch(self, reused: _Targets) -> None:
        """Write over `reused`, or to new memory, unless another thread gets in the way."""
        runtime, members, values = self.runtime, self.members, self.values
        stream = members[0]._scope.stream
        regions, scalars, kernel = joint_kernel(values, self.layout)
        for array in members:
            array._used_at = LAUNCHING
        targets = [old or room_for(array) for array, old in zip(members, reused, strict=True)]
        if runtime.crossings:
            runtime.let_crossings_pass(regions, targets)
        blocks = [old.block for old in reused if old is not None]
        with runtime.lock:
            was_rewriting, runtime.rewriting = runtime.rewriting, True
            try:
                twins = readers_of(runtime, blocks, members) if blocks else []
                if any(id(twin._value) not in map(id, values) for twin in twins) or any(
                    array._value is not value for array, value in zip(members, values, strict=True)
                ):
                    return
                stream._submit(kernel, (*regions, *targets), len(regions), scalars)
                for array, home, target in zip(members, self.homes, targets, strict=True):
                    _settle(array, home, target, twins)
            finally:
                runtime.rewriting = was_rewriting
        finish_if_host_sees(stream, regions)


def _settle(
    array: Tensor, home: Allocation | None, target: Allocation, twins: Sequence[Tensor]
) -> None:
    """Record that `target` has the values of `array`, and so those of any twin of it."""
    value, stored = array._value, array._value[0].stored
    for twin in twins:
        if twin._value is value:
            twin._value = (copy_form(stored), (target,), ())
    target.block.notes = None
    if home is not None and target is not home:
        array._value = (copy_form(stored), (target,), ())
        return
    target.holder, target.block.is_updated = ref(array), home is not None
    array._value = (stored, (target,), ())
    array._is_updated, array._home = False, None


def _fit_one_kernel(values: Sequence[Value], layout: Layout) -> bool:
    regions, scalars, _ = merge(values)
    return (
        len(values) <= MAX_OUTPUTS
        and len(regions) <= MAX_INPUTS
        and fit_arguments(values[0][0].runtime, len(regions) + len(values), layout, scalars)
        and sum([len(value[0].program.nodes) for value in values]) <= 3 * MAX_NODES
    )


def share_doubts(one: Value, other: Value) -> bool:
    """Tell whether the same checks can spoil both, as they would if one launch wrote both."""

    if not one[0].runtime.checks.in_doubt:
        return True

    def doubts(value: Value) -> set[object]:
        verdicts = {each for each in value[1] if type(each) is Verdict}
        blocks = [each.block for each in value[1]]
        return {*verdicts, *(c for block in blocks for c in block.doubts if c.spoils(block))}

    return doubts(one) == doubts(other)


def joint_kernel(values: Sequence[Value], layout: Layout) -> tuple[Sequence[Region], bytes, Launch]:
    if len(values) == 1:
        joint, regions, scalars = values[0]
    else:
        regions, scalars, slots = merge(values)
        forms = tuple([value[0] for value in values])
        dtypes = tuple([form.dtype for form in forms])
        joint = combined_form(None, forms, slots, dtypes, dtypes[0])
    return regions, b"".join(scalars), map_kernel(joint, layout, regions)


def room_for(array: Tensor) -> Allocation:
    stream, pool, _ = array._scope
    array._used_at = LAUNCHING
    size = bytes_for(array._layout, array._value[0].dtype)
    room = Allocation(pool._take(size, stream), pool, array._layout)
    room.holder = ref(array)
    return room
