"""The host's waits for a device: blocking, yielding to other greenlets, or under asyncio.

Drivers wait by spinning, and only some can call back. So one thread polls for all who must not
block, less and less often while nothing happens.

All of these let other greenlets run. `wait` raises the failure of what it waited for, and ends if
its task is cancelled. `park` only does the second. `rest`, which is for cleaning up, does neither.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from xarrgpu._backends.base import Queue
from xarrgpu._threads import Crew, Latch, new_reentrant_lock
from xarrgpu._threads.interrupts import suppress

# A wait that is over within this time never involves another thread.
_SPIN_SECONDS = 1e-4
# Between polls the watcher sleeps for this share of the time since anything happened.
_PAUSE_SHARE = 0.1
_SHORTEST_PAUSE = 1e-4
_LONGEST_PAUSE = 2e-3

# Inside a task that has a thread of its own: what cancels it.
cancellation: ContextVar[Latch | None] = ContextVar("xarrgpu_cancellation", default=None)


class Waitable(Protocol):
    def is_done(self) -> bool: ...

    def synchronize(self) -> None:
        """Block until it is done, and raise its failure if it had one."""


class _Watcher:
    def __init__(self) -> None:
        self._crew = Crew("watcher", 1)
        self.reset()

    def reset(self) -> None:
        self._lock = new_reentrant_lock()
        self._watched: dict[Latch, list[Waitable]] = {}
        self._is_running = False
        self._news = Latch()

    def watch(self, waitables: Sequence[Waitable], latch: Latch) -> None:
        """Set `latch` once all of `waitables` are done, or have failed."""
        with self._lock:
            self._watched[latch] = list(waitables)
            was_running = self._is_running
            self._news.set()
        if not was_running:
            self._crew.submit(self._poll)

    def forget(self, latch: Latch) -> None:
        with self._lock:
            self._watched.pop(latch, None)

    def _poll(self) -> None:
        last_event = time.monotonic()
        while True:
            with self._lock:
                self._is_running = bool(self._watched)
                if not self._is_running:
                    return
                watched, self._news = list(self._watched.items()), Latch()
            finished = [latch for latch, waitables in watched if have_ended(waitables)]
            for latch in finished:
                self.forget(latch)
                latch.set()
            if not finished:
                pause = (time.monotonic() - last_event) * _PAUSE_SHARE
                self._news.wait(min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))
            if finished or self._news.is_done():
                last_event = time.monotonic()


def have_ended(waitables: list[Waitable]) -> bool:
    """Drop those that are done from the end of the list, and tell whether none is left."""
    # A driver that has failed raises again for whoever synchronises.
    with suppress(Exception):
        while waitables:
            if not waitables[-1].is_done():
                return False
            waitables.pop()
    return True


_watcher = _Watcher()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watcher.reset)


def watch(waitables: Sequence[Waitable]) -> Latch:
    """Return a latch that is set once all of `waitables` are done."""
    if len(waitables) == 1 and isinstance(waitables[0], Latch):
        return waitables[0]
    latch, remaining = Latch(), list(waitables)
    if have_ended(remaining):
        latch.set()
    else:
        _watcher.watch(remaining, latch)
    return latch


@contextlib.contextmanager
def _watching(waitables: Sequence[Waitable]) -> Iterator[Latch]:
    latch = watch(waitables)
    try:
        yield latch
    finally:
        _watcher.forget(latch)


def gevent_hub() -> Any:
    """Return this thread's gevent hub, if it has one and a wait can yield to it."""
    if (hubs := sys.modules.get("gevent.hub")) is None:
        return None
    # The public `get_hub` would make one.
    hub = getattr(hubs, "_get_hub", lambda: None)()
    return None if hub is None or hub is sys.modules["greenlet"].getcurrent() else hub


def _may_block() -> bool:
    return cancellation.get() is None and ("gevent.hub" not in sys.modules or gevent_hub() is None)


def offer_the_gil() -> None:
    """A driver's query keeps it, and `time.sleep(0)` takes 50 µs. Any foreign call lets go."""
    ctypes.memmove(0, 0, 0)


def left_after_spinning(waitables: Sequence[Waitable]) -> list[Waitable]:
    """Poll for less time than the watcher would take, and return what is not done by then."""
    remaining, deadline = list(waitables), time.perf_counter() + _SPIN_SECONDS
    while not have_ended(remaining) and time.perf_counter() < deadline:
        offer_the_gil()
    return remaining


def wait(*waitables: Waitable) -> None:
    """Wait, and raise any failure. Other greenlets may run, so hold no lock."""
    if not _may_block():
        raise_if_cancelled()
        if remaining := left_after_spinning(waitables):
            park_for(remaining)
    for waitable in waitables:
        waitable.synchronize()


def wait_for_queue(queue: Queue) -> None:
    if _may_block():
        queue.synchronize()
    else:
        wait(queue.record())


def rest(waitables: Sequence[Waitable]) -> None:
    """Wait without spinning, even in a cancelled task, and leave any failure for later."""
    with _watching(waitables) as latch:
        _sleep_until(latch, None)


def park_for(waitables: Sequence[Waitable]) -> None:
    with _watching(waitables) as latch:
        park(latch)


def park_for_any(waitables: Sequence[Waitable], timeout: float | None = None) -> None:
    """Like `park`, until one of `waitables` is done."""
    first = Latch()
    with contextlib.ExitStack() as cleanup:
        for waitable in waitables:
            latch = cleanup.enter_context(_watching([waitable]))
            cleanup.callback(latch.forget, first.set)
            latch.call_when_set(first.set)
        park(first, timeout)


def park(latch: Latch, timeout: float | None = None) -> None:
    """Sleep until `latch` is set, `timeout` seconds have passed, or this task is cancelled."""
    cancelled = cancellation.get()
    if cancelled is None:
        _sleep_until(latch, timeout)
        return
    either = Latch()
    try:
        latch.call_when_set(either.set)
        cancelled.call_when_set(either.set)
        _sleep_until(either, timeout)
    finally:
        latch.forget(either.set)
        cancelled.forget(either.set)
    raise_if_cancelled()


def raise_if_cancelled() -> None:
    cancelled = cancellation.get()
    if cancelled is not None and cancelled.is_done():
        import asyncio

        raise asyncio.CancelledError


def _sleep_until(latch: Latch, timeout: float | None) -> None:
    hub = gevent_hub()
    if hub is None or latch.is_done():
        latch.wait(timeout)
        return
    event = importlib.import_module("gevent.event").Event()

    def wake() -> None:
        # The hub may be gone, if the greenlet was killed.
        with suppress(Exception):
            hub.loop.run_callback_threadsafe(event.set)

    # Without a watcher of its own to wait for, the hub would conclude that it is stuck.
    keep_alive = hub.loop.async_()
    keep_alive.start(lambda: None)
    try:
        latch.call_when_set(wake)
        event.wait(timeout)
    finally:
        latch.forget(wake)
        keep_alive.close()


async def rest_async(waitables: Sequence[Waitable]) -> None:
    """Let the event loop run until all of `waitables` are done. Leave any failure for later."""
    import asyncio

    loop, event = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        # The loop may have been closed.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(event.set)

    with _watching(waitables) as latch:
        latch.call_when_set(wake)
        try:
            await event.wait()
        finally:
            latch.forget(wake)


async def drain_async(waitables: Sequence[Waitable]) -> None:
    """Like `rest_async`, but a cancellation is held back until they are done."""
    import asyncio

    try:
        await rest_async(waitables)
    except asyncio.CancelledError:
        await rest_async(waitables)
        raise
