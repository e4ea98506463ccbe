"""Shares out the lines of a reduction or a scan among threads. `source/lines.h` follows this."""

from __future__ import annotations

from typing import NamedTuple

from xarrgpu._kernels.plan import Lines

# The steps that a thread loads at once.
LINE_PACKS = 4
# A thread adds at most this many packs in sequence, which bounds the rounding error.
_LONGEST_SPAN = 64
# With fewer, the totals of the parts would be a large share of the traffic.
_SHORTEST_SPAN = 16
_MANY_STEPS = 64
_HELD_PACKS = 8
_THREADS_ACROSS = 32
_REDUCING_GROUPS_PER_UNIT = 16
_SCANNING_GROUPS_PER_UNIT = 4
# Each part of a scan reads the totals of all before it: at most this many for each thread.
_CARRIES = 64
# What one work-item of a CPU device takes, so that starting it costs little beside its work.
CHUNK_PACKS = 4096


class Tiling(NamedTuple):
    """A kernel's integer arguments. A team of threads takes one part of some adjacent lines."""

    outer: int
    length: int
    inner: int
    # A team has 2**across threads side by side, and 2**along behind each other.
    across: int
    along: int
    # The steps of each thread. A step is a pack: along a row, or across adjacent columns.
    span: int
    parts: int
    blocks: int
    teams: int
    # The teams that one group runs.
    batch: int

    @property
    def groups(self) -> int:
        return ceil_divide(self.teams, self.batch)


def ceil_divide(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def tile(
    lines: Lines,
    width: int,
    group_size: int,
    compute_units: int,
    is_scan: bool,
    is_held: bool = False,
) -> Tiling:
    """With `is_held`, a team is large enough to keep a row in registers, if any team is."""
    outer, length, inner = lines
    steps = length if inner > 1 else ceil_divide(length, width)
    columns = ceil_divide(inner, width)
    across = min(columns - 1, _THREADS_ACROSS - 1, group_size - 1).bit_length()
    fewest = _SHORTEST_SPAN if inner > 1 else LINE_PACKS
    threads = steps // fewest
    if (
        not is_scan
        and inner == 1
        and steps >= _MANY_STEPS
        and outer >= compute_units * group_size // 4
    ):
        # With rows enough for every unit, a smaller team spends less of its time in combining.
        threads = steps // _SHORTEST_SPAN
        if is_held and steps <= _HELD_PACKS * group_size:
            threads = 2 * ceil_divide(steps, _HELD_PACKS) - 1
    along = min(max(threads, 1), group_size >> across).bit_length() - 1
    blocks, each = ceil_divide(columns, 1 << across), ceil_divide(steps, 1 << along)

    per_unit = _SCANNING_GROUPS_PER_UNIT if is_scan else _REDUCING_GROUPS_PER_UNIT
    wanted = max(compute_units * per_unit * group_size // (outer * blocks << across + along), 1)
    if is_scan:
        span = max(ceil_divide(each, min(wanted, _CARRIES << along)), _SHORTEST_SPAN)
    else:
        # Shorter parts end more evenly, unless their totals are many.
        longest = _LONGEST_SPAN // 2 if outer == inner == 1 and group_size > 1 else _LONGEST_SPAN
        span = min(max(ceil_divide(each, wanted), _SHORTEST_SPAN), longest)
    # For so few steps, a second launch costs more than it shares out.
    span = each if each <= _LONGEST_SPAN and group_size > 1 else min(span, each)
    span = ceil_divide(span, LINE_PACKS) * LINE_PACKS
    parts = ceil_divide(each, span)
    batch = group_size >> across + along if group_size > 1 else max(CHUNK_PACKS // span, 1)
    return Tiling(*lines, across, along, span, parts, blocks, outer * parts * blocks, batch)
