"""Launches several pending arrays from one kernel, so that their common inputs are read once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from weakref import ref

from xarrgpu._backends.base import Launch
from xarrgpu._tensor.deferral import MAX_INPUTS, MAX_NODES
from xarrgpu._tensor.form import Value, combined_form, merge
from xarrgpu._tensor.launching import (
    LAUNCHING,
    finish_if_host_sees,
    launch,
    map_kernel,
)
from xarrgpu._tensor.layout import Layout
from xarrgpu._tensor.region import Allocation, Region
from xarrgpu._tensor.tensor import Tensor, bytes_for
from xarrgpu._tensor.verdicts import Verdict

_MAX_OUTPUTS = 16


def launch_all(arrays: Iterable[Tensor]) -> None:
    group: list[Tensor] = []
    for array in {id(array): array for array in arrays}.values():
        if array._value[0].pending:
            if group and not _can_join(group, array):
                _launch_group(group)
                group = []
            group.append(array)
    if group:
        _launch_group(group)


def _can_join(group: Sequence[Tensor], array: Tensor) -> bool:
    first, layout, own = group[0], array._layout, array._value
    if len(group) == _MAX_OUTPUTS or first._layout is not layout or not layout.size:
        return False
    values = [member._value for member in group]
    inputs = {region for value in values for region in value[1]}
    if first._scope[:2] != array._scope[:2] or inputs.isdisjoint(own[1]):
        return False
    if not share_doubts(values[0], own):
        return False
    regions, scalars, _ = merge([*values, own])
    rank, places = len(layout.shape), len(regions) + len(group) + 1
    argument_bytes = 16 * (places + 1) + 8 * rank * (len(regions) + 1) + sum(map(len, scalars))
    return (
        len(regions) <= MAX_INPUTS
        and sum(len(value[0].program.nodes) for value in (*values, own)) <= 2 * MAX_NODES
        and argument_bytes <= own[0].runtime.driver.traits.argument_bytes
    )


def share_doubts(one: Value, other: Value) -> bool:
    """Tell whether the same checks can spoil both, as they would if one launch wrote both."""

    def doubts(value: Value) -> set[object]:
        verdicts = {each for each in value[1] if type(each) is Verdict}
        blocks = [each.block for each in value[1]]
        return {*verdicts, *(c for block in blocks for c in block.doubts if c.spoils(block))}

    return not one[0].runtime.checks.in_doubt or doubts(one) == doubts(other)


def _launch_group(group: Sequence[Tensor]) -> None:
    values = [array._value for array in group]
    if len(group) == 1 or not _launch_together(group, values):
        for array in group:
            launch(array)


def _launch_together(group: Sequence[Tensor], values: Sequence[Value]) -> bool:
    """Launch the group, unless another thread gets to one of its members first."""
    runtime, layout = values[0][0].runtime, group[0]._layout
    stream = group[0]._scope.stream
    regions, scalars, kernel = joint_kernel(values, layout)
    for array in group:
        array._used_at = LAUNCHING
    targets = [room_for(array) for array in group]
    with runtime.lock:
        if not all(a._value is v and v[0].pending for a, v in zip(group, values, strict=True)):
            return False
        stream._submit(kernel, (*regions, *targets), len(regions), scalars)
        for array, value, target in zip(group, values, targets, strict=True):
            array._value = (value[0].stored, (target,), ())
    finish_if_host_sees(stream, regions)
    return True


def joint_kernel(values: Sequence[Value], layout: Layout) -> tuple[Sequence[Region], bytes, Launch]:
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
