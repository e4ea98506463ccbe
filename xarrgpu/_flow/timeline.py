"""A profile along time: as a trace for Perfetto, and as a plot."""

from __future__ import annotations

import importlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from xarrgpu._flow.records import HOST_KINDS, ProfileRecord

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = {
    "upload": "#0072B2",
    "kernel": "#D55E00",
    "download": "#009E73",
    "copy": "#CC79A7",
    "compile": "#999999",
    "fallback": "#E69F00",
}
# Clocks disagree by less than this, so a smaller overlap is none.
_SLACK_SECONDS = 1e-6


def _rows(records: Sequence[ProfileRecord]) -> dict[tuple[str, str], list[ProfileRecord]]:
    """Group records, which are in order, by device and row. No two in a row overlap."""
    lanes: dict[tuple[str, str], list[list[ProfileRecord]]] = defaultdict(list)
    for record in records:
        name = "host" if record.kind in HOST_KINDS else f"stream {record.stream._name}"
        own = lanes[str(record.device), name]
        free = next((lane for lane in own if lane[-1].end <= record.start + _SLACK_SECONDS), None)
        if free is None:
            own.append([record])
        else:
            free.append(record)
    return {
        (device, f"{name} ({n + 1})" if n else name): lane
        for (device, name), own in sorted(lanes.items(), key=lambda item: item[0][0])
        for n, lane in enumerate(own)
    }


def trace(records: Sequence[ProfileRecord]) -> dict[str, Any]:
    """Return the Trace Event format, with a process for each device and a thread for each row."""
    events: list[dict[str, Any]] = []
    processes: dict[str, int] = {}
    for thread, ((device, row), lane) in enumerate(_rows(records).items(), 1):
        is_new = device not in processes
        place = {"pid": processes.setdefault(device, len(processes) + 1), "tid": thread}
        if is_new:
            events.append({"ph": "M", "name": "process_name", **place, "args": {"name": device}})
        events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": row}})
        reached = 0.0
        for record in lane:
            start = max(record.start, reached)
            reached = max(record.end, start)
            times = {"ts": start * 1e6, "dur": (reached - start) * 1e6}
            details = {"nbytes": record.nbytes, "host_us": record.host_time * 1e6}
            events.append(
                {
                    "ph": "X",
                    "name": record.name,
                    "cat": record.kind,
                    **place,
                    **times,
                    "args": details,
                }
            )
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def plot(records: Sequence[ProfileRecord], ax: Any) -> Any:
    rows = _rows(records)
    if ax is None:
        try:
            pyplot = importlib.import_module("matplotlib.pyplot")
        except ImportError as error:
            raise ImportError("a plot needs matplotlib: pip install matplotlib") from error
        _, ax = pyplot.subplots(figsize=(10, 1.3 + 0.35 * len(rows)), layout="constrained")
    for kind, colour in _COLOURS.items():
        label: str | None = kind
        for height, lane in enumerate(rows.values()):
            if bars := [(r.start * 1e3, r.duration * 1e3) for r in lane if r.kind == kind]:
                # The edge keeps a brief kernel visible.
                style = {"facecolors": f"{colour}99", "edgecolors": colour, "linewidths": 0.8}
                ax.broken_barh(bars, (height - 0.35, 0.7), label=label, **style)
                label = None
    ax.set_yticks(range(len(rows)), [f"{device}, {row}" for device, row in rows])
    ax.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    ax.set_xlabel("ms")
    if rows:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(_COLOURS), frameon=False)
    return ax
