"""The hot path: a function without loops, written for one arrangement of a call's arguments."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from xarrgpu._array.ndarray import ndarray
from xarrgpu._backends.base import Launch
from xarrgpu._modules.arrays import MOST_ALIGNMENT
from xarrgpu._modules.host_data import Fixed
from xarrgpu._modules.local_memory import LocalMemory
from xarrgpu._modules.plans import Order
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.region import Region
from xarrgpu._tensor.routines import submit_on_regions

# From the kernel's identity, the values, their names, the size, the group and the stream.
Launcher: TypeAlias = Callable[[object, Sequence[Any], Any, Any, Any, Any], Any]

# What a launcher returns if it has no plan for a call, or a number does not fit.
UNPLANNED = object()
REFUSALS = (TypeError, ValueError, OverflowError, struct.error)
_LOW_BITS = MOST_ALIGNMENT - 1

# For each role of a value: how to read it, and its part of a plan's key, as `key_of` makes that.
_READING = {
    "array": """
        form{n}, regions, _ = value{n}._value
        if form{n}.pending:
            form{n}, place{n} = form{n}.stored, launch(value{n})
        else:
            place{n} = regions[0]""",
    "fixed": """
        form{n}, (place{n},), _ = value{n}.latest._value""",
}
_KEYS = {
    "array": f"form{{n}}, place{{n}}.layout, place{{n}}.address & {_LOW_BITS}, place{{n}}.writable",
    "fixed": "Fixed, form{n}, place{n}.layout",
    "local": "value{n}._description",
    "scalar": "type(value{n})",
}
_LAUNCHER = """
def launcher(identity, values, names, size, group, stream):
    try:
        {values}, = values{reading}
        runtime = form{first}.runtime
        work, variables, pack, order = runtime.plans[identity, size, group, names, {key}]
        # Another device's text may have the parameters in another order.
        if work is None or order != ORDER:
            return UNPLANNED
        payload = pack({scalars})
    except (AttributeError, KeyError, *REFUSALS):
        return UNPLANNED
    if stream is not None and not is_plain(stream, runtime):
        return UNPLANNED
    operands = ({operands}) + variables
    with runtime.lock:
        if not (runtime.pending or runtime.crossings or runtime.careful):{updates}
            (stream or runtime.scope.get().stream)._submit(work, operands, {reads}, payload)
            return {result}
    submit(runtime, stream, work, operands, {reads}, payload)
    return {result}
"""


def roles_of(given: Sequence[Any], values: Sequence[Any]) -> tuple[str, ...]:
    """`values` are those `given`, with host data on the device."""

    def role(original: Any, value: Any) -> str:
        if isinstance(value, ndarray):
            return "fixed" if type(original) is Fixed and original.latest is value else "array"
        return "local" if isinstance(value, LocalMemory) else "scalar"

    return tuple(map(role, given, values))


def key_of(roles: Sequence[str], values: Sequence[Any]) -> list[Any]:
    """Return all that a plan's checks depend on."""
    key: list[Any] = []
    for role, value in zip(roles, values, strict=True):
        if role == "array":
            place = launch(value)
            key += value._value[0], place.layout, place.address & _LOW_BITS, place.writable
        elif role == "fixed":
            key += Fixed, value._value[0], launch(value).layout
        else:
            key.append(value._description if role == "local" else type(value))
    return key


def no_launcher(*_: object) -> object:
    return UNPLANNED


@lru_cache(1024)
def launcher_for(roles: tuple[str, ...], order: Order) -> Launcher:
    if "array" not in roles:
        return no_launcher
    text = _LAUNCHER.format(
        values=", ".join(f"value{n}" for n in range(len(roles))),
        reading="".join(_READING.get(role, "").format(n=n) for n, role in enumerate(roles)),
        first=roles.index("array"),
        key=", ".join(_KEYS[role].format(n=n) for n, role in enumerate(roles)),
        scalars=", ".join(f"value{n}" for n in order.scalars),
        operands="".join(f"place{n}, " for n in (*order.reads, *order.writes)),
        updates="".join(f"\n            place{n}.block.is_updated = True" for n in order.writes),
        reads=len(order.reads),
        result=", ".join(f"value{n}" for n in order.writes) or "None",
    )
    names: dict[str, Any] = {
        "__name__": __name__,
        "Fixed": Fixed,
        "ORDER": order,
        "REFUSALS": REFUSALS,
        "UNPLANNED": UNPLANNED,
        "is_plain": _is_plain,
        "launch": launch,
        "submit": submit,
    }
    exec(text, names)
    launcher: Launcher = names["launcher"]
    return launcher


def _is_plain(stream: Any, runtime: Runtime) -> bool:
    """Tell whether work can go straight to `stream`. During a capture it goes to another."""
    is_ours = type(stream) is Stream and stream._runtime is runtime
    return is_ours and not runtime.scope.get().stream._is_recorded


def submit(
    runtime: Runtime,
    stream: Stream | None,
    work: Launch,
    operands: Sequence[Region],
    reads: int,
    payload: bytes,
) -> None:
    runtime.check_open()
    if stream is not None:
        with stream:
            return submit(runtime, None, work, operands, reads, payload)
    targets = operands[reads:]
    submit_on_regions(runtime, work, operands[:reads], targets, targets, payload)
