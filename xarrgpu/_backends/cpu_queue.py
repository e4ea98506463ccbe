"""An in-order queue of Python calls, run by a thread that lives while there is work."""

from __future__ import annotations

import heapq
import itertools
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from xarrgpu._backends import base, fates
from xarrgpu._dtypes import HostArray
from xarrgpu._threads import Crew, Job, Latch, new_reentrant_lock

# Below this, handing a job to an idle worker gains less than the two threads lose, in waking each
# other and in taking turns at the GIL.
_BRIEF_BYTES = 1 << 24
# As on a GPU, a caller that runs this far ahead waits.
_MAX_BACKLOG = 4096
_BATCHES_IN_A_ROW = 2

_tickets = itertools.count()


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
        self._jobs: deque[Job] = deque()
        self._worker = Crew("stream", 1)
        # Guards the count of finished jobs, and the heap of those who wait for a position.
        self._lock = new_reentrant_lock()
        self._waiting: list[tuple[int, int, Latch]] = []
        # The batches in a row that came last, and what finishes one that a helper may be running.
        self._batches = 0
        self._finish_batch: Job | None = None

    def _catch_up(self) -> None:
        """Any other use of the queue first waits for such a batch, which is brief."""
        self._batches = 0
        if self._finish_batch is not None:
            self._finish_batch()

    def _is_free_for(self, nbytes: int) -> bool:
        return nbytes < _BRIEF_BYTES and self.finished == self._submitted and not fates.lost

    def runs_at_once(self, nbytes: int) -> bool:
        """Tell whether the caller had best do a job of this size itself."""
        self._catch_up()
        return self._is_free_for(nbytes)

    def runs_ahead_of(self, finish: Job, nbytes: int) -> bool:
        """Tell whether the caller had best leave a batch to a helper, until `finish` is called.

        That pays only in a run of batches. Other work would take the data to and fro between cores.
        """
        self._finish_batch = finish
        return self._batches >= _BATCHES_IN_A_ROW and self._is_free_for(nbytes)

    def submit_batch(self, job: Job, nbytes: int) -> None:
        batches = self._batches
        self.submit(job, nbytes)
        self._batches = batches + 1

    def submit(self, job: Job, nbytes: int = _BRIEF_BYTES) -> None:
        """Run `job` after all earlier ones. Only one thread may be in here at a time."""
        if self.runs_at_once(nbytes):
            job()
        else:
            self.enqueue(job if self.in_hand is None else fates.guarded(job, *self.in_hand))

    def enqueue(self, job: Job) -> None:
        """The same for a job that runs even if the launch in hand is futile."""
        self._catch_up()
        self._reach(self._submitted - _MAX_BACKLOG + 1)
        try:
            # No interrupt can land between the first two, or may prevent the third.
            self._submitted += 1
            self._jobs.append(job)
            self._worker.submit(self._run_all)
        except BaseException:
            self._worker.submit(self._run_all)
            raise

    def recover_from_fork(self) -> None:
        # A thread may have counted its last job, and not yet have let go of the lock.
        self._lock, self._waiting = new_reentrant_lock(), []

    def _run_all(self) -> None:
        while self._jobs:
            self._run(self._jobs.popleft())

    def _run(self, job: Job) -> None:
        try:
            job()
        except Exception as error:
            self._failure = self._failure or error
        with self._lock:
            self.finished += 1
            if self._waiting:
                self._wake_waiters()

    def _wake_waiters(self) -> None:
        while self._waiting and self._waiting[0][0] <= self.finished:
            heapq.heappop(self._waiting)[2].set()

    def _reach(self, position: int) -> None:
        if self.finished < position:
            reached = Latch()
            with self._lock:
                if self.finished >= position:
                    return
                heapq.heappush(self._waiting, (position, next(_tickets), reached))
            reached.wait()

    def wait_for(self, position: int) -> None:
        self._reach(position)
        failure, self._failure = self._failure, None
        if failure is not None:
            try:
                raise failure
            finally:
                # This frame is in its traceback, whose arrays would wait for the cycle collector.
                del failure

    def upload(self, place: base.Place, host: HostArray) -> None:
        self.submit(partial(np.copyto, bytes_at(place, host.nbytes), host), host.nbytes)

    def download(self, place: base.Place, host: HostArray) -> None:
        self.submit(partial(np.copyto, host, bytes_at(place, host.nbytes)), host.nbytes)

    def copy(self, target: base.Place, source: base.Place, nbytes: int) -> None:
        self.upload(target, bytes_at(source, nbytes))

    def poison(self, place: base.Place, nbytes: int) -> None:
        self.submit(partial(bytes_at(place, nbytes).fill, base.POISON), nbytes)

    def record(self) -> CpuSignal:
        self._catch_up()
        return CpuSignal(self, self._submitted)

    def wait(self, signal: CpuSignal) -> None:
        if not signal.is_done():
            self.enqueue(partial(signal.queue._reach, signal._position))


class CpuLane(CpuQueue):
    def submit(self, job: Job, nbytes: int = _BRIEF_BYTES) -> None:
        job()


class CpuClock(base.Clock):
    def time(self, queue: CpuQueue, work: Callable[[CpuQueue], object]) -> base.Timing:
        times: list[float] = []

        def read_clock() -> None:
            times.append(time.perf_counter())

        def read_in_turn() -> None:
            if queue.is_done():
                read_clock()
            else:
                queue.enqueue(read_clock)

        read_in_turn()
        work(queue)
        read_in_turn()
        return base.Timing(queue.record(), lambda: (times[0], times[1]))


def bytes_at(place: base.Place, nbytes: int) -> HostArray:
    span: HostArray = place.memory[place.offset : place.offset + nbytes]
    return span
