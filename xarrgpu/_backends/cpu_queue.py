"""An in-order queue of Python calls, run by a thread that lives while there is work."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from xarrgpu._backends import base
from xarrgpu._dtypes import HostArray

# Below this, handing a job to an idle worker costs more than running it.
_BRIEF_BYTES = 1 << 18
# As on a GPU, a caller that runs this far ahead waits.
_MAX_BACKLOG = 4096
_IDLE_SECONDS = 0.5

_queues: weakref.WeakSet[CpuQueue] = weakref.WeakSet()


class CpuSignal(base.Signal):
    __slots__ = ("_position", "queue")

    def __init__(self, queue: CpuQueue, position: int) -> None:
        self.queue = queue
        self._position = position

    def is_done(self) -> bool:
        return self.queue.finished >= self._position

    def synchronize(self) -> None:
        self.queue.wait_for(self._position)


class CpuQueue(base.Queue):
    def __init__(self) -> None:
        self.handle = None
        self.finished = 0
        self._submitted = 0
        self._failure: Exception | None = None
        self._jobs: deque[Callable[[], object]] = deque()
        self._changed = threading.Condition()
        self._has_worker = False
        _queues.add(self)

    def submit(self, job: Callable[[], object], nbytes: int = _BRIEF_BYTES) -> None:
        """Run `job` after all earlier ones. Callers hold the device's lock."""
        if nbytes < _BRIEF_BYTES and self.finished == self._submitted:
            job()
            return
        with self._changed:
            self._changed.wait_for(lambda: len(self._jobs) < _MAX_BACKLOG)
            if not self._has_worker:
                threading.Thread(target=self._work, name="xarrgpu-stream", daemon=True).start()
                self._has_worker = True
            self._jobs.append(job)
            self._submitted += 1
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS):
                    self._has_worker = False
                    return
            try:
                self._jobs[0]()
            except Exception as error:
                self._failure = self._failure or error
            with self._changed:
                self._jobs.popleft()
                self.finished += 1
                self._changed.notify_all()

    def wait_for(self, position: int) -> None:
        if self.finished < position:
            with self._changed:
                self._changed.wait_for(lambda: self.finished >= position)
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def upload(self, place: base.Place, host: HostArray) -> None:
        self.submit(partial(np.copyto, _span(place, host), host), host.nbytes)

    def download(self, place: base.Place, host: HostArray) -> None:
        self.submit(partial(np.copyto, host, _span(place, host)), host.nbytes)

    def record(self) -> CpuSignal:
        return CpuSignal(self, self._submitted)

    def wait(self, signal: CpuSignal) -> None:
        if not signal.is_done():
            self.submit(signal.synchronize)

    def _forget_worker(self) -> None:
        self._changed = threading.Condition()
        self._has_worker = False


def _span(place: base.Place, host: HostArray) -> HostArray:
    span: HostArray = place.memory[place.offset : place.offset + host.nbytes]
    return span


def _forget_workers() -> None:
    for queue in _queues:
        queue._forget_worker()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
