"""The shape of our own matrix product's kernel on each device, and its launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xarrgpu._backends.base import Driver, Launch, Place, Shifted
from xarrgpu._dtypes import DType
from xarrgpu._kernels.axes import Axes, addressing
from xarrgpu._kernels.budgets import GROUP_SIZE, Budget
from xarrgpu._kernels.c_types import value_type
from xarrgpu._kernels.routines import c_routine
from xarrgpu._kernels.tiling import ceil_divide
from xarrgpu._runtime.runtime import Runtime

# Eight 32-byte vector registers hold a row of sums on a CPU.
_ROW_BYTES = 256
# The threads along one side of a group.
_SIDES = (4, 8, 16)


class Factor(NamedTuple):
    """One operand of a stack of products. Its lines are rows on the left, or else columns."""

    stack: Axes
    lines: Axes
    inner: Axes


class Tiling(NamedTuple):
    file: str
    threads: int
    # The rows and columns of one group, and the steps of the inner axis that it takes at a time.
    height: int
    width: int
    depth: int
    macros: Mapping[str, object]

    def tiles(self, left: Factor, right: Factor) -> int:
        down = ceil_divide(left.lines.size, self.height)
        return left.stack.size * down * ceil_divide(right.lines.size, self.width)


class Target(NamedTuple):
    """Where the products go: the distances between their matrices, and between their rows."""

    step: int
    line: int
    # Whether they are subtracted from what is there, and do not replace it.
    is_updated: bool = False
    # Whether tiles below the diagonal may be left out.
    is_upper: bool = False


def tiling(
    driver: Driver, dtype: DType, budget: Budget, batch: int, rows: int, columns: int
) -> Tiling:
    """Choose the kernel for a type of four bytes or more."""
    if budget.threads == 1:
        tile, depth = _ROW_BYTES // dtype.itemsize, 64
        return Tiling("matmul_chunks.c", 1, tile, tile, depth, {"TILE": tile, "DEPTH": depth})
    down, across = (next((n for n in _SIDES if 4 * n >= k), _SIDES[-1]) for k in (rows, columns))
    while down * across > budget.threads:
        down, across = (down // 2, across) if down > across else (down, across // 2)
    # A thread's sums must fit its registers, and large tiles must not leave units idle.
    large_tiles = batch * (rows // (8 * down)) * (columns // (8 * across))
    is_large = min(down, across) >= 8 and large_tiles >= driver.limits.compute_units
    block = 8 if dtype.itemsize == 4 and is_large else 4
    depth = 16 if dtype.itemsize < 16 and block == 4 and min(down, across) >= 8 else 8
    warps = ceil_divide(down * across, 32)
    macros = {
        "DOWN": down,
        "ACROSS": across,
        "BLOCK": block,
        "DEPTH": depth,
        "CROWD": (1 if dtype.itemsize == 16 else 2) * GROUP_SIZE // (32 * warps),
        # A CPU's compiler would take many seconds over the unrolled loop.
        "OVER_DEPTH": "UNROLLED" if driver.is_gpu else "ROLLED",
    }
    return Tiling("matmul_groups.c", down * across, down * block, across * block, depth, macros)


def tiled_product(
    runtime: Runtime,
    plan: Tiling,
    dtype: DType,
    left: Factor,
    right: Factor,
    target: Target,
    span: int,
) -> Launch:
    """Return the launch whose places are the two operands and the result.

    That gets one stack of products for each `span` of the inner axis.
    """
    integers, macros = addressing(
        left_matrix=left.stack,
        left_line=left.lines,
        left_inner=left.inner,
        right_matrix=right.stack,
        right_line=right.lines,
        right_inner=right.inner,
    )
    integers |= {
        "batch": left.stack.size,
        "rows": left.lines.size,
        "inner": left.inner.size,
        "columns": right.lines.size,
        "span": span,
        "result_step": target.step,
        "result_line": target.line,
    }
    macros |= {
        **plan.macros,
        **arithmetic(dtype, runtime.driver.is_gpu, target.is_updated),
        "IS_EVEN": int(all(axes.is_even for axes in (*left[1:], *right[1:]))),
        "IS_UPDATE": int(target.is_updated),
        "IS_UPPER": int(target.is_upper),
    }
    groups = plan.tiles(left, right) * ceil_divide(left.inner.size, span)
    buffers = dict.fromkeys(("left", "right", "result"), dtype)
    return c_routine(runtime, plan.file, groups, plan.threads, buffers, integers, macros)


def fused(is_gpu: bool, first: str = "a") -> str:
    # Built for any CPU, `fma` can be a library call, which no loop is vectorised around.
    return f"fma({first}, b, sum)" if is_gpu else f"(({first}) * (b) + (sum))"


def arithmetic(dtype: DType, is_gpu: bool, subtracts: bool = False) -> dict[str, object]:
    """Return the macros with which a kernel adds products to a sum, or subtracts them."""
    value, factor = value_type(dtype), "-(a)" if subtracts else "a"
    if dtype.kind == "c":
        nothing = f"make_{value}(0, 0)"
        real = "FUSED(a.re, b.re, FUSED(-a.im, b.im, sum.re))"
        step = f"make_{value}({real}, FUSED(a.re, b.im, FUSED(a.im, b.re, sum.im)))"
    elif dtype.kind == "f":
        nothing, step = "0", "FUSED(a, b, sum)"
    else:
        # Signed overflow is undefined in C.
        unsigned = f"u{8 * dtype.itemsize}"
        nothing, step = "0", f"({value})(({unsigned}){factor} * ({unsigned})b + ({unsigned})sum)"
    return {
        "FUSED(a, b, sum)": fused(is_gpu, factor),
        "VALUE": value,
        "NOTHING": nothing,
        "MULTIPLY_ADD(a, b, sum)": step,
    }


def on_parts(launch: Launch, parts: Sequence[tuple[int, int]]) -> Launch:
    """Return `launch` on other places: each is so many bytes into the one with that number."""

    def shifted(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
        launch(queue, [Shifted(places[number], nbytes) for number, nbytes in parts], scalars)

    return shifted
