"""Keeps transfers that are still under way from racing with later ones on the same host memory."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

from numpy.lib.array_utils import byte_bounds

from xarrgpu._backends.host_addresses import host_address
from xarrgpu._dtypes import HostArray
from xarrgpu._runtime import waiting
from xarrgpu._runtime.block import Mark
from xarrgpu._runtime.waiting import Waitable

if TYPE_CHECKING:
    from xarrgpu._runtime.stream import Stream


class _Use(NamedTuple):
    low: int
    high: int
    writes: bool


_MANY_USES = 16
# Oldest first. Each step on it is atomic.
unfinished: dict[Waitable, _Use] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=unfinished.clear)


def _bounds(host: HostArray) -> tuple[int, int]:
    if not host.flags.c_contiguous:
        return byte_bounds(host)
    low = host_address(host)
    return low, low + host.nbytes


def note_use(host: HostArray, writes: bool, end: Waitable) -> None:
    if not end.is_done():
        unfinished[end] = _Use(*_bounds(host), writes)


def rivals(host: HostArray, writes: bool, stream: Stream | None = None) -> list[Waitable]:
    """Return what a transfer must wait for, apart from copies that `stream` puts first anyway."""
    if not unfinished:
        return []
    low, high = _bounds(host)
    # In a run of copies on a stream, asking the driver after each would cost more than they do.
    found, is_pruning = [], stream is None or len(unfinished) > _MANY_USES
    for end, use in unfinished.copy().items():
        if is_pruning := is_pruning and end.is_done():
            unfinished.pop(end, None)
        elif (writes or use.writes) and use.low < high and low < use.high:
            is_ordered = isinstance(end, Mark) and end.stream is stream
            if not (is_ordered or end.is_done()):
                found.append(end)
    return found


def wait_for_rivals(host: HostArray, writes: bool, stream: Stream | None = None) -> None:
    if unfinished:
        waiting.wait(*rivals(host, writes, stream))
