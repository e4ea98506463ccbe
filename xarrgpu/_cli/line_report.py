"""What each line of a program cost the devices, for `run --report`."""

from __future__ import annotations

import atexit
import contextlib
import linecache
import os
import sys
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from xarrgpu._callers import library_called
from xarrgpu._engine import explanation
from xarrgpu._engine.explanation import Line, Scheduled
from xarrgpu._errors import format_bytes, user_line
from xarrgpu._flow.profile import Timer
from xarrgpu._flow.summary import aligned
from xarrgpu._runtime.observing import Activity, Label, observers
from xarrgpu._runtime.stream import Stream
from xarrgpu._runtime.transfer import INDEX_CHECK

_MOST_LINES = 20
# A download of at most one number is a wait, and no transfer.
_SCALAR_BYTES = 16
# What a wait costs a GPU in idle time, which no clock of ours sees. It serves only for ranking.
_WAIT_SECONDS = 2e-5
# From this count, something is taken to happen in a loop.
_OFTEN = 20
_SHORT_KERNEL_SECONDS = 1e-5
_SMALL_TRANSFER_BYTES = 1 << 16


@dataclass
class _Cost:
    """Of one line, or of the whole program. The counts are by kind of work."""

    counts: Counter[str] = field(default_factory=Counter)
    nbytes: Counter[str] = field(default_factory=Counter)
    device_seconds: float = 0.0
    host_seconds: float = 0.0
    kernel_seconds: float = 0.0
    fallbacks: set[str] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)

    @property
    def weight(self) -> float:
        return self.device_seconds + self.host_seconds + self.counts["wait"] * _WAIT_SECONDS

    @property
    def transfers(self) -> int:
        return self.counts["upload"] + self.counts["download"] + self.counts["copy"]


class LineReport(Timer):
    """Keeps totals and no records, so its memory does not grow with the program's running time."""

    def __init__(self) -> None:
        super().__init__()
        self._costs: defaultdict[Line, _Cost] = defaultdict(_Cost)
        self._total = _Cost()
        self._compile_seconds = 0.0
        self._devices: set[str] = set()
        # For each thread: the steps of its latest flush that are yet to be launched.
        self._local = threading.local()

    def note_schedule(self, steps: Sequence[Scheduled]) -> None:
        # Work that starts at its call is told of afterwards, and is the current line's anyway.
        if len(steps) != 1 or steps[0].lines != (user_line(),):
            self._local.steps = deque(step for step in steps if step.was_launched)

    def note_activity(self, activity: Activity, context: Any = None) -> None:
        label = activity.label
        if label.name != INDEX_CHECK:
            library = library_called(sys._getframe()) if label.kind == "download" else None
            super().note_activity(activity, (self._lines_of(label) or (user_line(),), library))

    def _lines_of(self, label: Label) -> Sequence[Line]:
        steps = getattr(self._local, "steps", ())
        # An empty step launches nothing.
        if label.kind == "download" or label.name not in (step.name for step in steps):
            return ()
        while (step := self._local.steps.popleft()).name != label.name:
            pass
        return step.lines  # type: ignore[no-any-return]

    def note_timed(self, activity: Activity, start: float, end: float, context: Any) -> None:
        (lines, library), label = context, activity.label
        self._devices.add(str(activity.stream.device))
        is_wait = label.kind == "download" and label.nbytes <= _SCALAR_BYTES
        for cost, share in [(self._total, 1), *[(self._costs[n], len(lines)) for n in lines]]:
            cost.counts["wait"] += label.kind == "download"
            cost.device_seconds += (end - start) / share
            cost.host_seconds += activity.host_seconds / share
            if label.kind == "kernel":
                cost.kernel_seconds += end - start
            if not is_wait:
                cost.counts[label.kind] += 1
                cost.nbytes[label.kind] += 0 if label.kind == "kernel" else label.nbytes
            if library and not is_wait:
                cost.libraries.add(library)

    def note_host_work(self, label: Label, stream: Stream, start: float, end: float) -> None:
        with self._lock:
            if label.kind == "compile":
                self._total.counts["compile"] += 1
                self._compile_seconds += end - start
                return
            for cost in (self._total, self._costs[user_line()]):
                cost.counts["fallback"] += 1
                cost.host_seconds += end - start
                cost.fallbacks.add(label.name)

    def __str__(self) -> str:
        if not self._costs:
            return "xarrgpu report: no line gave a device any work."
        ranked = sorted(self._costs.items(), key=lambda item: -item[1].weight)
        shown = [(_place(line), line, cost) for line, cost in ranked[:_MOST_LINES]]
        header = ("line", "device ms", "launches", "transfers", "moved", "waits", "fallbacks")
        rows = [(place, *_cells(cost)) for place, _, cost in shown]
        first, *table, total = aligned([header, *rows, ("total", *_cells(self._total))], 1)
        text = [f"xarrgpu report for {', '.join(sorted(self._devices))}, worst line first", first]
        for row, (_, line, cost) in zip(table, shown, strict=True):
            source = linecache.getline(*line).strip()
            text.append(f"{row}  {source if source.isprintable() else repr(source)[1:-1]}".rstrip())
            text += [f"    -> {remedy}" for remedy in _remedies(cost)]
        if len(ranked) > len(shown):
            text.append(f"({len(ranked) - len(shown)} cheaper lines are left out)")
        text.append(total)
        if count := self._total.counts["compile"]:
            seconds = self._compile_seconds
            text.append(f"Kernels compiled or loaded from the cache: {count}, in {seconds:.2f} s.")
        return "\n".join(text)


def _place(line: Line) -> str:
    file, number = line
    inside = os.path.join(sys.path[0], "") if sys.path else ""
    return f"{file.removeprefix(inside)}:{number}" if file else "(other threads)"


def _cells(cost: _Cost) -> tuple[str, ...]:
    return (
        f"{cost.device_seconds * 1e3:.3f}",
        str(cost.counts["kernel"]),
        str(cost.transfers),
        format_bytes(cost.nbytes.total()) if cost.transfers else "",
        str(cost.counts["wait"]),
        str(cost.counts["fallback"]),
    )


def _remedies(cost: _Cost) -> Iterator[str]:
    counts = cost.counts
    if cost.fallbacks:
        yield (
            f"{', '.join(sorted(cost.fallbacks))} ran on the host. Use functions that "
            "`python -m xarrgpu coverage` lists as implemented, or call it on less data."
        )
        return
    is_much = cost.nbytes["download"] >= _SMALL_TRANSFER_BYTES or counts["download"] >= _OFTEN
    if cost.libraries and is_much:
        yield (
            f"{', '.join(sorted(cost.libraries))} downloaded its arguments. Pass it less data, "
            "call it less often, or compute this with NumPy's functions."
        )
    elif counts["download"] >= _OFTEN:
        yield "It downloads in a loop. Collect the results in an array, and download that once."
    if counts["wait"] - counts["download"] >= _OFTEN:
        yield (
            "It waits for single numbers in a loop. Test or print less often, or keep the "
            "choice on the device with np.where."
        )
    if counts["upload"] >= _OFTEN and not cost.libraries:
        yield "It uploads host data in a loop. Convert that once, before the loop, with np.array."
    launches = counts["kernel"]
    if launches >= 50 * _OFTEN and cost.kernel_seconds < launches * _SHORT_KERNEL_SECONDS:
        yield "It launches many tiny kernels. Work on whole arrays, or on several cases at once."


@contextlib.contextmanager
def reported_at_exit() -> Iterator[None]:
    """The report comes last, after any traceback and the program's own exit handlers."""
    report, process = LineReport(), os.getpid()

    def show() -> None:
        if os.getpid() == process:
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            print(report, file=sys.stderr)

    def stop() -> None:
        if report in observers:
            observers.remove(report)
            explanation.stop_listening(report.note_schedule)

    atexit.register(show)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=stop)
    observers.append(report)
    explanation.listen(report.note_schedule)
    try:
        yield
    finally:
        stop()
        # A device that has failed must not hide the program's own error.
        with contextlib.suppress(Exception):
            if os.getpid() == process:
                report.read_all()
