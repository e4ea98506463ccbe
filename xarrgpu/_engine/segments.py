"""Folds the segments of an axis that start at given indices."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from xarrgpu._dtypes import UINT8, HostArray
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import run_kernel, run_on_host
from xarrgpu._engine.tensor import Tensor
from xarrgpu._kernels.budgets import Budget, within_budget
from xarrgpu._kernels.c_items import item_bytes
from xarrgpu._kernels.segments import Folding
from xarrgpu._kernels.tiling import ceil_divide

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# The lengths of blocks, for small teams and for others, as powers of two.
_SHORT_BLOCK_BITS, _LONG_BLOCK_BITS = 8, 10
_LEVELS = 2
# A thread is given at least this many elements, and goes through this many without blocks.
_FEWEST_STEPS, _MOST_STEPS = 8, 1024
_WARP = 32
# From this many lines side by side, neighbouring threads take neighbouring lines.
_SIDE_BY_SIDE = 8
_THREADS_FOR_A_UNIT = 2048


def fold_segments(
    folding: Folding, elements: Tensor, starts: Tensor, verdict: Tensor | None
) -> ndarray:
    """Return `reduceat` along the second of three axes. The arrays are C-contiguous, and not empty.

    A failure of the check that gives `verdict` spoils the result.
    """
    runtime, (outer, _, inner) = elements._runtime, elements._layout.shape
    results = allocate(runtime, folding.dtype, dense((outer, starts._layout.size, inner)))
    reads = {"starts": starts, "verdict": starts if verdict is None else verdict}
    if runtime.host_visible:
        work = partial(_on_host, folding)
        run_on_host("segments", work, [elements, *reads.values()], [results])
    else:
        within_budget(runtime.driver, partial(_launch, folding, elements, reads, results))
    return results


def _on_host(
    folding: Folding, elements: HostArray, starts: HostArray, _: HostArray, results: HostArray
) -> None:
    folding.on_host(elements, starts, results)


def _launch(
    folding: Folding, elements: Tensor, indices: dict[str, Tensor], results: Tensor, budget: Budget
) -> None:
    runtime, (outer, length, inner) = elements._runtime, elements._layout.shape
    count, is_across = results._layout.shape[1], inner >= _SIDE_BY_SIDE

    def team_for(segments: int, steps: int) -> int:
        """Have warps read whole runs, and take more threads only to keep the device busy."""
        wanted = runtime.driver.limits.compute_units * _THREADS_FOR_A_UNIT
        busy = wanted // (outer * segments * inner)
        largest = budget.threads // min(inner, _WARP) if is_across else budget.threads
        team = min(steps // _FEWEST_STEPS, max(busy, 1 if is_across else _WARP), largest)
        return 1 << max(team, 1).bit_length() - 1 if folding.is_unordered else 1

    team = team_for(count, length // count)
    block_bits = _SHORT_BLOCK_BITS if team < _WARP else _LONG_BLOCK_BITS
    # An array that a launch does not read stands in for each level that is still to be made.
    unused = allocate(runtime, UINT8, dense((1,)))
    reads = {"elements": elements, **{f"blocks{level}": unused for level in range(_LEVELS)}}
    shared = {"outer": outer, "length": length, "inner": inner, "block_bits": block_bits}

    def launch(target: Tensor, segments: int, team: int, levels: int, is_last: bool) -> None:
        own = {"segments": segments, "levels": levels, "team_bits": team.bit_length() - 1}
        run_kernel(
            "segments.c",
            ceil_divide(outer * segments * inner, budget.threads // team),
            budget.threads,
            reads | indices if is_last else reads,
            {"results": target},
            {**shared, **own, "is_across": int(is_across)},
            {"MAKES_BLOCKS": int(not is_last)},
            folding,
        )

    levels, left = 0, length
    while folding.is_unordered and levels < _LEVELS and left > _MOST_STEPS * team:
        left >>= block_bits
        nbytes = outer * left * inner * item_bytes(folding.programs()[1].output_dtypes)
        blocks = allocate(runtime, UINT8, dense((nbytes,)))
        launch(blocks, left, team_for(left, 1 << block_bits - 1), levels, False)
        reads[f"blocks{levels}"], levels = blocks, levels + 1
    launch(results, count, team, levels, True)
