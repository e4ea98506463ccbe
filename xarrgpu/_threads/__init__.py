"""Our threads and locks. They are the system's, even where gevent has patched Python's."""

from __future__ import annotations

import importlib
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, TypeAlias

from xarrgpu._threads.finalisers import WeakSet
from xarrgpu._threads.interrupts import Uninterrupted, synchronous

Job: TypeAlias = Callable[[], object]

_IDLE_SECONDS = 0.5
# How long `dismiss_idle_threads` gives a thread that is just finishing its last job.
_GRACE_SECONDS = 0.05
# Here Ctrl-C just after a built-in `__enter__` skips its `__exit__` (CPython's gh-148874).
_WITH_CAN_LEAK = (3, 14) <= sys.version_info < (3, 15, 1)
# On Windows no signal ends a wait for a lock, so each wait is cut into ones of this many seconds.
_LONGEST_WAIT = 0.05 if sys.platform == "win32" else None

_crews: WeakSet[Crew] = WeakSet()
_worker_ids: set[int] = set()


@cache
def _unpatched(name: str) -> Any:
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None:
        return getattr(importlib.import_module("_thread"), name)
    return monkey.get_original("_thread", name)


class _InterruptSafeLock:
    """A lock that `with` cannot leave held, and whose wait an interrupt can end.

    No signal's handler runs between a step of `for` and its body, or as a Python function returns.
    One does as such a function starts, so `__exit__` is the lock's own.
    """

    __slots__ = ("__exit__", "_attempts", "_lock")

    def __init__(self, lock: Any) -> None:
        self._lock, self._attempts = (
            lock,
            iter(partial(lock.acquire, True, _LONGEST_WAIT or -1), None),
        )
        self.__exit__ = lock.__exit__

    def __enter__(self) -> None:
        for is_acquired in self._attempts:
            if is_acquired:
                return

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)


def _made_safe(lock: Any) -> Any:
    return _InterruptSafeLock(lock) if _WITH_CAN_LEAK or _LONGEST_WAIT else lock


def new_lock() -> threading.Lock:
    lock: threading.Lock = _made_safe(_unpatched("allocate_lock")())
    return lock


def new_reentrant_lock() -> threading.RLock:
    lock: threading.RLock = _made_safe(_unpatched("RLock")())
    return lock


def _acquire(lock: threading.Lock, timeout: float | None) -> None:
    if _LONGEST_WAIT is None:
        lock.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        return
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while (left := deadline - time.monotonic()) > 0:
        if lock.acquire(timeout=min(left, _LONGEST_WAIT)):
            return


def is_held_here(lock: threading.RLock) -> bool:
    return bool(lock._is_owned())  # type: ignore[attr-defined]


def threads_are_greenlets() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def start_thread(job: Job, name: str) -> threading.Thread | None:
    """Start a daemon thread. Under gevent's patches there is no object for it."""
    if threads_are_greenlets():
        _unpatched("start_new_thread")(job, ())
        return None
    thread = threading.Thread(None, job, f"xarrgpu-{name}", daemon=True)
    # Cut short, this would leave a lock of its own held, or raise another error.
    with Uninterrupted():
        thread.start()
    return thread


def join(threads: list[threading.Thread | None]) -> None:
    """Wait for threads that have finished their work, and let go of them."""
    # `threading` forgets each in a callback, where an interrupt would be dropped.
    with Uninterrupted():
        for thread in filter(None, threads[:]):
            thread.join()
        thread = None  # type: ignore[assignment]
        threads.clear()


def thread_identity() -> int:
    return int(_unpatched("get_ident")())


def is_our_thread() -> bool:
    return _unpatched("get_ident")() in _worker_ids


class Latch:
    """Something that happens once. Any thread may set it or wait for it."""

    def __init__(self) -> None:
        self._is_set = False
        self._lock = new_reentrant_lock()
        self._callbacks: list[Job] = []

    def set(self) -> None:
        with self._lock:
            if not self._callbacks:
                self._is_set = True
                return
        with Uninterrupted():
            self._set_and_call()

    def _set_and_call(self) -> None:
        with self._lock:
            self._is_set = True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def is_done(self) -> bool:
        return self._is_set

    def call_when_set(self, callback: Job) -> None:
        """Have the setting thread call `callback`, which must be brief and must not raise."""
        with self._lock:
            if not self._is_set:
                self._callbacks.append(callback)
                return
        callback()

    def forget(self, callback: Job) -> None:
        with self._lock:
            if callback in self._callbacks:
                self._callbacks.remove(callback)

    def wait(self, timeout: float | None = None) -> None:
        """Stop this thread until the latch is set, or for `timeout` seconds."""
        if not self._is_set:
            gate = new_lock()
            gate.acquire()
            self.call_when_set(gate.release)
            try:
                _acquire(gate, timeout)
            finally:
                self.forget(gate.release)

    def synchronize(self) -> None:
        self.wait()


class _Worker:
    def __init__(self) -> None:
        # Released to end its idle wait early.
        self.wake = new_lock()
        self.wake.acquire()
        self.ended = Latch()
        self.identity: int | None = None
        self.threads: list[threading.Thread | None] = []


class Crew:
    """At most `size` threads that start jobs in order, and that live only while there is work.

    A job must not raise. Unlike an executor, a crew still takes work while the interpreter exits.
    An interrupt can land between any two steps of `submit`, so none leaves a state that would hang.
    """

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self.size = size
        self._reset()
        _crews.add(self)

    def _reset(self) -> None:
        # Re-entrant, since a finaliser that runs under it may come back here.
        self._lock = new_reentrant_lock()
        self.backlog: deque[Job] = deque()
        self._workers: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._lingers = True

    def submit(self, job: Job) -> None:
        with self._lock:
            self._lingers = True
            self.backlog.append(job)
            if self._idle:
                self._wake_one()
                return
            if len(self._workers) >= self.size:
                return
            worker = _Worker()
            has_thread = self._start(worker)
            self._workers.append(worker)
        if not has_thread:
            self._work(worker, lingers=False)

    def _wake_one(self) -> None:
        wake = self._idle[-1].wake
        if wake.locked():
            wake.release()
        self._idle.pop()

    def _start(self, worker: _Worker) -> bool:
        try:
            worker.threads.append(start_thread(partial(self._work, worker), self._name))
        except synchronous(RuntimeError):
            # The interpreter is exiting, or the system has no more threads.
            return False
        return True

    def _work(self, worker: _Worker, lingers: bool = True) -> None:
        worker.identity = identity = _unpatched("get_ident")()
        if lingers:
            _worker_ids.add(identity)
        try:
            self._run_jobs(worker, lingers)
        finally:
            if lingers:
                _worker_ids.discard(identity)
            with self._lock:
                if worker in self._workers:
                    self._workers.remove(worker)
            worker.ended.set()

    def _run_jobs(self, worker: _Worker, lingers: bool) -> None:
        while job := self._next_job(worker, lingers):
            job()
            # What the job refers to must not wait for the next one to be freed.
            del job

    def _next_job(self, worker: _Worker, lingers: bool) -> Job | None:
        while True:
            with self._lock:
                if worker not in self._workers:
                    return None
                if worker in self._idle:
                    self._idle.remove(worker)
                if self.backlog:
                    return self.backlog.popleft()
                if not (lingers and self._lingers):
                    self._workers.remove(worker)
                    return None
                self._idle.append(worker)
            lingers = worker.wake.acquire(timeout=_IDLE_SECONDS)

    def dismiss(self) -> list[_Worker]:
        """Have each thread end as soon as it has no work."""
        with self._lock:
            self._lingers = False
            for _ in range(len(self._idle)):
                self._wake_one()
            return list(self._workers)


class Errand(Latch):
    """Calls `work` on each of some parts, from several threads. It is set once they have finished.

    The first failure drops the parts that have not begun, and `synchronize` raises it.
    """

    def __init__(self, work: Callable[[Any], object], parts: Iterable[Any]) -> None:
        super().__init__()
        self._work: Callable[[Any], object] | None = work
        self._parts = deque(parts)
        self._running: set[object] = set()
        self.error: BaseException | None = None

    def start(self, crew: Crew, threads: int | None = None) -> None:
        """If this raises, no thread is at work, so the caller may free what the work uses."""
        try:
            for _ in range(min(crew.size, len(self._parts) if threads is None else threads)):
                crew.submit(partial(self.take_part, crew))
        except BaseException:
            self.abandon()
            raise

    def take_part(self, crew: Crew | None = None) -> None:
        """Work until no parts are left. A crew's thread takes turns with the crew's other jobs.

        Any other thread raises its own failure, and must then call `abandon`.
        """
        turn = object()
        try:
            self._work_through(turn, crew)
        except BaseException as error:
            self.stop(error)
            if crew is None:
                raise
        finally:
            self._running.discard(turn)
        if not self._parts:
            self._settle()

    def _work_through(self, turn: object, crew: Crew | None) -> None:
        with self._lock:
            work, parts = self._work, self._parts
            if work is None or not parts:
                return
            self._running.add(turn)
        while (part := _next_of(parts)) is not None:
            work(part)
            if crew is not None and crew.backlog and parts:
                crew.submit(partial(self.take_part, crew))
                return

    def stop(self, error: BaseException | None = None) -> None:
        """Drop the parts that have not begun."""
        with self._lock:
            self.error = self.error or error
            self._parts.clear()
        self._settle()

    def abandon(self) -> None:
        """Make sure that no thread is at work on it any more."""
        if not self.is_done():
            self.stop()
            self.wait()

    def _settle(self) -> None:
        with self._lock:
            if self._parts or self._running:
                return
            # Whoever is woken may count on the memory that the work refers to being free.
            self._work = None
        self.set()

    def synchronize(self) -> None:
        self.wait()
        if self.error is not None:
            raise self.error


def _next_of(parts: deque[Any]) -> Any:
    try:
        return parts.popleft()
    except synchronous(IndexError):
        return None


def dismiss_idle_threads(spared: Crew | None = None) -> None:
    """End the threads that have no work, and wait a moment for them. The others go on."""
    workers = [worker for crew in _crews if crew is not spared for worker in crew.dismiss()]
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        if worker.identity == _unpatched("get_ident")():
            continue
        worker.ended.wait(deadline - time.monotonic())
        if worker.ended.is_done():
            join(worker.threads)


def _forget_workers() -> None:
    _worker_ids.clear()
    for crew in _crews:
        crew._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
