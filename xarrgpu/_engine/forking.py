"""Carries the arrays of a device that no fork survives into the child, on the CPU backend."""

from __future__ import annotations

import gc
import os
from collections import defaultdict
from typing import TYPE_CHECKING

from xarrgpu._dtypes import UINT8, HostArray
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.form import stored_form
from xarrgpu._engine.layout import SCALAR, dense
from xarrgpu._engine.tensor import Tensor, array_on, become, settled, view_of
from xarrgpu._engine.transfer import download, upload
from xarrgpu._runtime import device as devices
from xarrgpu._runtime.device import Device, open_runtimes, set_default_device
from xarrgpu._threads.interrupts import suppress

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# The smallest buffers are carried, up to this many bytes. The others raise in the child.
_MOST_BYTES = 1 << 30

_carried: list[tuple[list[Tensor], HostArray]] = []
# Freeing a device's memory in the child could call its driver.
_abandoned: list[Buffer] = []


def go_on_in_forked_children() -> None:
    """For programs that were written for NumPy, and so cannot be told to spawn instead."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_download_all, after_in_parent=_carried.clear, after_in_child=_move_to_the_cpu
        )


def _download_all() -> None:
    if all(runtime.host_visible for runtime in open_runtimes()):
        return
    groups: defaultdict[Buffer, list[Tensor]] = defaultdict(list)
    for each in gc.get_objects():
        if issubclass(type(each), Tensor):
            # An array that fails here raises in the child, if that uses it.
            with suppress(Exception):
                if not settled(each)._runtime.host_visible:
                    groups[each._buffer].append(each)
    room = _MOST_BYTES
    for arrays in sorted(groups.values(), key=_extent):
        if (room := room - _extent(arrays)) < 0:
            return
        with suppress(Exception):
            _carried.append((arrays, _contents(arrays)))


def _extent(arrays: list[Tensor]) -> int:
    ends = [x._offset + x._layout.high * x.dtype.itemsize for x in arrays if x._layout.size]
    return max(ends, default=0)


def _contents(arrays: list[Tensor]) -> HostArray:
    """Return a buffer's bytes. A pool forks many times, so they are kept until its next write."""
    first = arrays[0]
    if first._layout is SCALAR and not first._offset and len(arrays) == 1:
        return download(first).reshape(1).view(UINT8)
    whole = array_on(first._buffer, stored_form(first._runtime, UINT8), dense((_extent(arrays),)))
    facts = facts_about(whole)
    if _contents not in facts:
        facts[_contents] = download(whole)
    return facts[_contents]  # type: ignore[no-any-return]


def _move_to_the_cpu() -> None:
    if devices._default is not None and devices._default._forked:
        set_default_device("cpu")
    for arrays, contents in _carried:
        whole = upload(Device("cpu")._runtime, contents, UINT8)
        _abandoned.append(arrays[0]._buffer)
        for array in arrays:
            _make_view_of(whole, array)
    _carried.clear()


def _make_view_of(whole: ndarray, array: Tensor) -> None:
    is_scalar = array._layout is SCALAR
    moved = view_of(whole, dense(()) if is_scalar else array._layout, array._offset, array.dtype)
    if is_scalar:
        moved = copy_as(moved, SCALAR)
    become(array, moved)
    array._form, array._base = moved._form, moved._base
