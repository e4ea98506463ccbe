"""Carries writes between a device array and a host copy of it, element by element."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import BOOL, HostArray
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.transfer import download, overwrite, upload
from xarrgpu._engine.writing import assign_where
from xarrgpu._functions.byte_order import destination_of

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Snapshot:
    """The bytes on which an array and its copy last agreed. It holds neither of the two."""

    def __init__(self) -> None:
        self._bytes = b""
        self._token = object()

    def copy_of(self, array: ndarray) -> HostArray:
        self._watch(array)
        host = download(array, destination_of(array))
        self._bytes = host.tobytes("A")
        return host

    def to_device(self, array: ndarray, host: HostArray) -> bool:
        """Write to `array` what has changed in its copy, and tell whether anything has."""
        if (now := host.tobytes("A")) == self._bytes:
            return False
        if _is_only_thread() and self._is_unwritten(array):
            overwrite(array, host)
            self._watch(array)
        else:
            # The other elements may have been written since they were copied.
            values, changed = self._changes(now, host)
            mask = upload(array._runtime, changed, BOOL)
            assign_where(array, mask, upload(array._runtime, values, array.dtype))
        self._bytes = now
        return True

    def to_host(self, array: ndarray, host: HostArray) -> None:
        """Write to the copy what has changed in `array`."""
        if self._is_unwritten(array):
            return
        self._watch(array)
        now = download(array, np.empty_like(host)).tobytes("A")
        values, changed = self._changes(now, host)
        np.copyto(host, values, where=changed)
        self._bytes = now

    def _watch(self, array: ndarray) -> None:
        facts_about(array)[Snapshot] = self._token

    def _is_unwritten(self, array: ndarray) -> bool:
        return facts_about(array).get(Snapshot) is self._token

    def _changes(self, now: bytes, like: HostArray) -> tuple[HostArray, HostArray]:
        """Return the elements in `now`, and where their bits differ from the snapshot's."""
        word = f"u{min(like.itemsize, 8)}"
        differs = np.frombuffer(now, word) != np.frombuffer(self._bytes, word)
        if like.itemsize > 8:
            differs = differs[::2] | differs[1::2]
        shape, values = like.shape, np.frombuffer(now, like.dtype)
        if np.isfortran(like):
            return values.reshape(shape, order="F"), differs.reshape(shape, order="F")
        return values.reshape(shape), differs.reshape(shape)


def _is_only_thread() -> bool:
    """Tell whether no other thread of the program's could write during a whole overwrite."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    return all(each.name.startswith("xarrgpu") for each in others)
