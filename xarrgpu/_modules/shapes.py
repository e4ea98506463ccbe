"""The shape of a launch. Users give the axes in NumPy's order, and drivers take x first."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from xarrgpu._backends.modules import Extents, KernelLimits
from xarrgpu._kernels.geometry import Shape

_PREFERRED_THREADS = 256


class LaunchShape(NamedTuple):
    size: Shape
    groups: Extents
    group: Extents


def preferred_threads(limits: KernelLimits) -> int:
    if limits.required_group is not None:
        return math.prod(limits.required_group)
    threads = min(_PREFERRED_THREADS, limits.most_threads)
    # Kernels that halve their group step by step need a power of two.
    return 1 << (threads.bit_length() - 1)


def as_extents(kernel: str, what: str, given: Any) -> Shape:
    try:
        each = given if isinstance(given, (tuple, list)) else (given,)
        extents = tuple(map(operator.index, each))
    except TypeError:
        raise TypeError(
            f"the {what} of {kernel} must be an integer or a tuple of them, not {given!r}"
        ) from None
    least = 0 if what == "size" else 1
    if not 1 <= len(extents) <= 3 or min(extents) < least:
        raise ValueError(
            f"the {what} of {kernel} must have 1 to 3 extents of at least {least}, not {extents}"
        )
    return extents


def launch_shape(
    kernel: str, limits: KernelLimits, size: Shape, given: Shape | None
) -> LaunchShape:
    extents = _x_first(size)
    if given is None:
        group = limits.required_group or _chosen(limits, extents)
    elif len(given) != len(size):
        raise ValueError(f"the group {given} of {kernel} must have as many axes as its size {size}")
    else:
        group = _x_first(given)
        _check_group(f"{kernel} cannot run in a group of {given}", limits, group)
    groups = tuple([-(-extent // threads) for extent, threads in zip(extents, group, strict=True)])
    if all(size) and any(map(operator.gt, groups, limits.most_groups)):
        raise ValueError(
            f"{kernel} cannot run with the size {size}: it needs {groups[::-1]} groups, and the "
            f"device allows {limits.most_groups[::-1]}. Put the long axis last."
        )
    return LaunchShape(size, groups, group)


def _x_first(shape: Shape) -> Extents:
    return (*shape[::-1], 1, 1)[:3]


def _check_group(refusal: str, limits: KernelLimits, group: Extents) -> None:
    if limits.required_group not in (None, group):
        raise ValueError(f"{refusal}: its text requires x, y, z = {limits.required_group}")
    if limits.required_group is None and math.prod(group) > limits.most_threads:
        raise ValueError(f"{refusal}: its max_group_size is {limits.most_threads} on this device")
    if any(map(operator.gt, group, limits.largest_group)):
        raise ValueError(f"{refusal}: the device allows at most {limits.largest_group[::-1]}")


def _chosen(limits: KernelLimits, extents: Extents) -> Extents:
    """Double the axes that the group does not cover, until it has the preferred threads."""
    group = [1, 1, 1]

    def is_overfull(axis: int) -> bool:
        return extents[axis] > group[axis] * limits.most_groups[axis]

    def urgency(axis: int) -> tuple[bool, bool, int]:
        # Threads that run in step should read neighbouring elements.
        return is_overfull(axis), axis == 0 and group[0] < limits.multiple, -group[axis]

    while True:
        axes = [a for a in range(3) if group[a] < min(extents[a], limits.largest_group[a] // 2 + 1)]
        most = limits.most_threads if any(map(is_overfull, axes)) else preferred_threads(limits)
        if not axes or 2 * math.prod(group) > most:
            return tuple(group)
        group[max(axes, key=urgency)] *= 2
