"""A profile's totals, as text and as HTML."""

from __future__ import annotations

import html
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xarrgpu._flow.records import HOST_KINDS, ProfileRecord

_NOTHING = "No work was recorded."


class _Table(NamedTuple):
    header: tuple[str, ...]
    # How many columns are words. The rest are numbers.
    words: int
    rows: Sequence[tuple[str, ...]]


def _busy_seconds(records: Iterable[ProfileRecord]) -> float:
    """Return the time during which at least one of the records was running."""
    total, reached = 0.0, -float("inf")
    for record in sorted(records, key=lambda record: record.start):
        total += max(record.end - max(record.start, reached), 0)
        reached = max(reached, record.end)
    return total


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"


def _by_name(records: Sequence[ProfileRecord]) -> _Table:
    groups = defaultdict(list)
    for record in records:
        groups[record.name, record.kind, str(record.device)].append(record)
    rows = []
    for key, group in sorted(groups.items(), key=lambda item: -sum(r.duration for r in item[1])):
        seconds, nbytes = sum(r.duration for r in group), sum(r.nbytes for r in group)
        on_device = key[1] not in HOST_KINDS
        rows.append(
            (
                *key,
                str(len(group)),
                _milliseconds(seconds) if on_device else "",
                _milliseconds(sum(record.host_time for record in group)),
                f"{nbytes / seconds / 1e9:.1f}" if on_device and seconds > 0 else "",
            )
        )
    return _Table(("name", "kind", "device", "calls", "device ms", "host ms", "GB/s"), 3, rows)


def _by_device(records: Sequence[ProfileRecord]) -> _Table:
    groups = defaultdict(list)
    for record in records:
        if record.kind not in HOST_KINDS:
            groups[str(record.device)].append(record)
    rows = []
    for device, group in sorted(groups.items()):
        kinds = ("upload", "kernel", "download", "copy")
        stages = [_busy_seconds(r for r in group if r.kind == kind) for kind in kinds]
        busy, could_hide = _busy_seconds(group), sum(stages) - max(stages)
        # Of the time that could be hidden behind the longest stage, the share that was.
        overlap = f"{max(sum(stages) - busy, 0) / could_hide:.0%}" if could_hide > 1e-9 else ""
        rows.append((device, *map(_milliseconds, (*stages, busy)), overlap))
    header = ("device", "upload ms", "compute ms", "download ms", "copy ms", "busy ms", "overlap")
    return _Table(header, 1, rows)


def _tables(records: Sequence[ProfileRecord]) -> list[_Table]:
    return [table for table in (_by_name(records), _by_device(records)) if table.rows]


def as_text(records: Sequence[ProfileRecord]) -> str:
    blocks = [aligned([header, *rows], words) for header, words, rows in _tables(records)]
    return "\n\n".join(map("\n".join, blocks)) or _NOTHING


def aligned(rows: Sequence[Sequence[str]], words: int) -> list[str]:
    """Return a line for each row, with the first `words` columns flush left."""
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if n < words else cell.rjust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def as_html(records: Sequence[ProfileRecord]) -> str:
    def row_of(tag: str, cells: Sequence[str], words: int) -> str:
        return "<tr>{}</tr>".format(
            "".join(
                f'<{tag} style="text-align: {"left" if n < words else "right"}">'
                f"{html.escape(cell)}</{tag}>"
                for n, cell in enumerate(cells)
            )
        )

    tables = [
        f"<table><thead>{row_of('th', header, words)}</thead>"
        f"<tbody>{''.join(row_of('td', row, words) for row in rows)}</tbody></table>"
        for header, words, rows in _tables(records)
    ]
    return "\n".join(tables) or f"<p>{_NOTHING}</p>"
