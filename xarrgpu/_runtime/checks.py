"""Errors in data that only the device can find. They are raised when the host next waits."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xarrgpu._dtypes import HostArray
from xarrgpu._runtime.block import Mark

if TYPE_CHECKING:
    from xarrgpu._runtime.runtime import Runtime
    from xarrgpu._runtime.stream import Stream

_SLOTS = 256
_SLOT_BYTES = 8


class _Check(NamedTuple):
    mark: Mark
    slot: HostArray
    judge: Callable[[int], None]
    thread: int


class Checks:
    """The verdicts that are on their way to the host. The device's lock guards both lists."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._open: list[_Check] = []
        self._slots: list[HostArray] = []

    def free_slot(self, stream: Stream) -> HostArray:
        if not self._slots:
            self.report(stream)
        with self._runtime.lock:
            if not self._slots:
                buffer = self._runtime.driver.staging_buffer(_SLOTS * _SLOT_BYTES)
                self._slots.extend(buffer.reshape(_SLOTS, _SLOT_BYTES))
            return self._slots.pop()

    def add(self, mark: Mark, slot: HostArray, judge: Callable[[int], None]) -> None:
        with self._runtime.lock:
            self._open.append(_Check(mark, slot, judge, threading.get_ident()))

    def report(self, waited: Stream | None) -> None:
        """Judge the verdicts that have arrived, of this thread and of the work before `waited`.

        The first failure is raised. The others are dropped, as work after an error would be.
        """
        if not self._open:
            return
        thread, arrived = threading.get_ident(), []
        with self._runtime.lock:
            left = []
            for check in self._open:
                is_ours = waited is None or check.thread == thread or waited._follows(check.mark)
                if is_ours and check.mark.is_done():
                    arrived.append((check.judge, int(check.slot.view(np.uint64)[0])))
                    self._slots.append(check.slot)
                else:
                    left.append(check)
            self._open = left
        for judge, verdict in arrived:
            judge(verdict)
