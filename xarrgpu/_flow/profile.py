"""Collects what the devices did, and when."""

from __future__ import annotations

import json
import os
import time
from collections import deque
from pathlib import Path
from typing import Any, Self

from xarrgpu._flow import summary, timeline
from xarrgpu._flow.records import ProfileRecord
from xarrgpu._runtime import waiting
from xarrgpu._runtime.device import open_runtimes
from xarrgpu._runtime.observing import Activity, Label, Observer, is_profiling, observers
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._threads import new_reentrant_lock
from xarrgpu._threads.exits import closing

# Finished work is read off in runs of this length, so that the driver's events can be reused.
_READ_EVERY = 256


def profile() -> Profile:
    """Return a context manager that records the work of every thread on every device."""
    return Profile()


class Timer(Observer):
    """Hands each piece of the devices' work to `note_timed`, in order, once it has finished."""

    needs_timings = True

    def __init__(self) -> None:
        self._open: deque[tuple[Activity, Any]] = deque()
        self._lock = new_reentrant_lock()

    def note_timed(self, activity: Activity, start: float, end: float, context: Any) -> None:
        raise NotImplementedError

    def note_activity(self, activity: Activity, context: Any = None) -> None:
        self._open.append((activity, context))
        if len(self._open) % _READ_EVERY == 0:
            self._read_finished()

    def read_all(self) -> None:
        """Wait for the work that is still running."""
        for activity, _ in self._open.copy():
            waiting.wait(activity.enqueued)
            waiting.wait(*[timing.end for timing in activity.timings])
        self._read_finished()

    def _read_finished(self) -> None:
        with self._lock:
            self._add_finished()

    def _add_finished(self) -> None:
        while self._open and _is_finished(self._open[0][0]):
            activity, context = self._open.popleft()
            if spans := [timing.read() for timing in activity.timings]:
                start, end = min(span[0] for span in spans), max(span[1] for span in spans)
                self.note_timed(activity, start, end, context)


class _Collector(Timer):
    def __init__(self) -> None:
        super().__init__()
        self.origin = time.perf_counter()
        self.records: list[ProfileRecord] = []

    def note_timed(self, activity: Activity, start: float, end: float, context: Any) -> None:
        self._add(activity.label, activity.stream, start, end, activity.host_seconds)

    def note_host_work(self, label: Label, stream: Stream, start: float, end: float) -> None:
        self._add(label, stream, start, end, end - start)

    def _add(self, label: Label, stream: Stream, start: float, end: float, host: float) -> None:
        start, end = start - self.origin, end - self.origin
        record = ProfileRecord(
            label.kind, label.name, stream.device, stream, start, end, label.nbytes, host
        )
        self.records.append(record)


def _is_finished(activity: Activity) -> bool:
    return activity.enqueued.is_done() and all(each.end.is_done() for each in activity.timings)


class Profile:
    """What ran inside a `with` block. Print it for a summary."""

    def __init__(self) -> None:
        self._collector: _Collector | None = None

    def __enter__(self) -> Self:
        if self._collector is not None:
            raise RuntimeError("a profile records one block: make another with xarrgpu.profile()")
        # Deferral must not move work into the block, or out of it.
        _launch_pending()
        self._collector = _Collector()
        observers.append(self._collector)
        return self

    @closing
    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is None:
                _launch_pending()
        finally:
            self._close()

    @property
    def _is_open(self) -> bool:
        return self._collector in observers

    def _close(self) -> None:
        if self._collector is not None and self._is_open:
            observers.remove(self._collector)
        if not is_profiling():
            for runtime in open_runtimes():
                runtime.stop_clock()

    @property
    def records(self) -> list[ProfileRecord]:
        """The work in order of its start. This waits for any of it that is unfinished."""
        if self._collector is None:
            raise RuntimeError("this profile has not been entered: use it in a `with` statement")
        self._collector.read_all()
        return sorted(self._collector.records, key=lambda record: record.start)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a trace that Perfetto and chrome://tracing open."""
        Path(path).write_text(json.dumps(timeline.trace(self.records)), encoding="utf-8")

    def plot(self, ax: Any = None) -> Any:
        """Draw a row for each stream on matplotlib's `ax`, or on a new figure. Return the axes."""
        return timeline.plot(self.records, ax)

    def __str__(self) -> str:
        return summary.as_text(self.records)

    def __repr__(self) -> str:
        return "<Profile, not entered>" if self._collector is None else str(self)

    def _repr_html_(self) -> str | None:
        return None if self._collector is None else summary.as_html(self.records)


def _launch_pending() -> None:
    for runtime in open_runtimes():
        Runtime.launch_pending(runtime, None)
