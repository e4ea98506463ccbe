"""The sweep's cases. Each names the templates that it must reach, on the devices that have them."""

import operator
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
from folding import START, affine, affine_maps, reduced, scanned

import xarrgpu as xg
from sweeping import linear_algebra, signal_cases
from sweeping.sweep import HOST_EDGES, numbers
from xarrgpu._engine import costs, order_statistics
from xarrgpu._engine import sort as ordering
from xarrgpu._kernels import (
    c_binding,
    c_generators,
    c_reductions,
    host_compiling,
    host_folding,
    host_frames,
    host_movers,
    host_words,
    map_shapes,
)
from xarrgpu._kernels.host_scripts import Script
from xarrgpu._kernels.tiling import CHUNK_PACKS, LINE_PACKS
from xarrgpu._kernels.uploads import PAYLOAD_BYTES
from xarrgpu._testing.pauses import pause

_ONLY_FOR_GROUPS = {
    "jacobi.c",
    "group.h",
    "map_elements.c",
    "map_tiles.c",
    "reduce_short.c",
    "tally.c",
}
# NumPy's side of a user's scan takes a pass for each bit of the length.
_LARGEST_CUSTOM = 1 << 18


class Case(NamedTuple):
    run: object
    templates: list
    # Whether a brief sweep has it.
    is_basic: bool

    def templates_for(self, driver):
        traits = driver.traits
        lacking = set() if driver.limits.float64 else {"double_to_half.h", "jacobi.c"}
        own = {name for name in self.templates if traits.kernel_style in _styles_of(name)}
        if traits.kernel_style == "host":
            # Only a device that gives everything to numba is sure to use it, and it has no batches.
            if traits.always_compile or driver.limits.compute_units == 1:
                own.discard("host_post.ll.txt")
            return {name for name in own if traits.always_compile or not name.endswith(".py.txt")}
        return own - lacking


def _styles_of(template):
    if template.startswith("host_"):
        return {"host"}
    if template in _ONLY_FOR_GROUPS or "_groups" in template:
        return {"groups"}
    return {"chunks"} if "chunk" in template else {"groups", "chunks"}


CASES = {}


def case(templates="", host="", basic=True, **variations):
    """Register a case, and one more for each variation, which is given as its arguments."""
    files = [*templates.split(), *(f"host_{name}.py.txt" for name in host.split())]

    def register(function):
        CASES[function.__name__] = Case(function, files, basic)
        for name, arguments in variations.items():
            varied = partial(lambda given, s: function(s, *given), arguments)
            CASES[f"{function.__name__}-{name}"] = Case(varied, [], False)
        return function

    return register


def map_edges(k):
    group = k.WIDTH * (k.GROUP_SIZE if k.GROUP_SIZE > 1 else CHUNK_PACKS)
    return k.WIDTH, group, 2 * group


def scan_edges(k):
    if k.GROUP_SIZE == 1:
        # Sums restart after 128 packs, and those of chunks after 32.
        return [
            k.WIDTH * packs for packs in (1, 128, CHUNK_PACKS, 2 * CHUNK_PACKS, 32 * CHUNK_PACKS)
        ]
    row = k.WIDTH * k.GROUP_SIZE
    tile = k.PACKS * row
    # A look-back, or one thread for each tile's carry, reaches GROUP_SIZE tiles.
    far = (k.GROUP_SIZE * tile, (k.AHEAD + 1) * tile)
    return k.WIDTH, k.WIDTH * k.SEGMENT, row, k.STAGED_PACKS * row, tile, 2 * tile, *far


def sweep_sizes(s, template, edges, function, make, **options):
    """Check `function` on the arrays that `make` gives for each size round the edges."""
    constants = s.constants(template, function, *make(9), **options)
    for n in s.around(constants, edges):
        s.check(function, *make(n), **options)


def vectors(*dtypes):
    return lambda n: [numbers(n, dtype, seed) for seed, dtype in enumerate(dtypes)]


@case(
    "common.h chunk.h map_chunks.c map_groups.c",
    "imports map evaluate",
    bytes=["uint8"],
    halves=["float16"],
    longs=["int64"],
)
def dense_map(s, dtype="float32"):
    def add(xp, a, b, out):
        xp.add(a, b, out=out)

    sweep_sizes(s, "map_*.c", map_edges, add, vectors(dtype, dtype, dtype))


@case("integer.h real.h complex.h double_to_half.h")
def mixed_types(s):
    def mixed(xp, small, real, z, wide):
        return (small // 3 + real % 2) * xp.abs(z.real) + z * z + wide.astype("float16")

    wide = "float64" if s.device.limits.float64 else "float32"
    sweep_sizes(
        s, "map_*.c", map_edges, mixed, vectors("int8", "float32", "complex64", wide), ulps=1
    )


@case(host="locate move", bytes=["uint8"])
def strided_map(s, dtype="float32"):
    def spread(xp, a, out):
        out[::2] = a[::-1] + 1

    def make(n):
        return numbers(n, dtype), numbers(max(2 * n - 1, 0), dtype)

    sweep_sizes(s, "map_*.c", map_edges, spread, make)


@case(bytes=["uint8"])
def broadcast_rows(s, dtype="float32"):
    def shifted(xp, a, row, column):
        a[:, 1:] += row[1:] * column

    def make(rows, columns):
        return numbers((rows, columns), dtype), numbers(columns, dtype), numbers((rows, 1), dtype)

    for n in s.around(s.constants("map_*.c", shifted, *make(3, 9)), map_edges, 3):
        s.check(shifted, *make(3, n))
    # Long rows of a large array are moved as whole vectors, wherever a row is aligned.
    for columns in range(map_shapes._LONG_ROW, map_shapes._LONG_ROW + 3):
        s.check(shifted, *make(s.special_size // (columns - 1) + 1, columns))


@case(host="pattern", basic=False)
def large_host_maps(s):
    for step in (-1, 0, 1):
        pixels = numbers((host_movers.PATTERN_SIZE // 2 + step, 3), "uint8")
        if pixels.size <= s.largest:
            s.check(lambda xp, a: a[:, ::2] + 1, pixels)
            line = numbers(host_compiling.COMPILE_SIZE + step)
            s.check(lambda xp, a: xp.roll(a, 5) + xp.roll(a, -1), line)


@case("host_script.ll.txt", basic=False)
def hot_loop(s):
    """Its launches come to be batched, with their temporaries in one workspace."""

    def relax(xp, a):
        a[1:] = a[:-1] - a[1:]
        a[:-1] = a[1:] - a[:-1]
        return a[::-1] + a

    for n in s.sizes([64]):
        for _ in range(Script.hot_runs + 3):
            s.check(relax, numbers(n))


@case("host_post.ll.txt", basic=False)
def batches_on_a_helper(s):
    def relax(xp, a, b):
        for _ in range(1000):
            b[1:-1] = a[:-2] - a[2:]
            a[1:-1] = xp.maximum(b[:-2], b[2:])

    if s.style == "host":
        s.check(relax, numbers(4097, "int32"), numbers(4097, "int32"))


@case("host_tasks.ll.txt host_helper.ll.txt host_seats.ll.txt", "extreme", basic=False)
def large_host_searches(s):
    """The extreme is the last element, of lines in one part and in several."""
    for n in s.sizes([host_words.LONG_BLOCK, 2 * host_folding.PART_SIZE])[1:]:
        line = np.arange(n, dtype="float32")
        s.check(lambda xp, a: a.argmax(), line)
        s.check(lambda xp, a: (a < a.size - 1).all(), line)
        s.check(lambda xp, a: a + 1, line)


@case("map_elements.c")
def slices(s):
    """A thread takes several positions, a group apart, as it does in a large array."""

    def shifted(xp, a, out):
        out[:, 1:] = a[:, 1:] - a[:, :-1]

    def make(n):
        return numbers((2, n // 2 + 2)), numbers((2, n // 2 + 2), seed=1)

    def edges(k):
        return k.GROUP_SIZE, k.PACKS * k.GROUP_SIZE, 2 * k.PACKS * k.GROUP_SIZE

    if s.style == "groups":
        with mock.patch.object(map_shapes, "CROWDED_SIZE", 1):
            sweep_sizes(s, "map_elements.c", edges, shifted, make)


@case("map_groups.c", basic=False)
def strands(s):
    """Groups take turns among the parts of the outermost axis, as they do in a large array."""

    def repeated(xp, stack, plane):
        stack[:, 1:] += plane[:-1]
        return stack * plane

    def make(n):
        return numbers((3, n + 2)), numbers(n + 2, seed=1)

    if s.style == "groups":
        with (
            mock.patch.object(map_shapes, "_UNCACHED_BYTES", 1),
            mock.patch.object(map_shapes, "SPECIAL_SIZE", 1),
        ):
            sweep_sizes(s, "map_groups.c", lambda k: (k.GROUP_SIZE * k.WIDTH,), repeated, make)


@case("map_tiles.c", "panel", bytes=["uint8"], longs=["int64"])
def transposition(s, dtype="float32"):
    def turned(xp, a, out):
        out[...] = a.transpose(0, 2, 1)

    def make(rows, columns):
        layers = -(-s.special_size // (rows * columns))
        return numbers((layers, rows, columns), dtype), numbers((layers, columns, rows), dtype)

    sides = c_generators._SQUARE_SIDES
    shapes = [(side + step, 2 * side - step) for side in sides for step in (-1, 0, 1)]
    if s.style == "host":
        shapes += [(n, m) for n in s.sizes(HOST_EDGES, 300) if n for m in (31, 33, 300)]
    for rows, columns in [(min(sides) + 1, 2 * min(sides) - 1)] if s.is_brief else shapes:
        s.check(turned, *make(rows, columns))


def places(n, bound, seed=0):
    """Indices that reach both ends of an axis."""
    found = np.random.default_rng(seed).integers(0, max(bound, 1), n)
    found[:1], found[-1:] = 0, bound - 1
    return found


@case()
def gather(s):
    def make(n):
        return numbers(n + 2), places(n, n + 2)

    sweep_sizes(s, "map_*.c", map_edges, lambda xp, a, i: a[i] + xp.roll(a[2:], 1), make)


@xg.elementwise
def remainders(n):
    total = 0
    for k in range(n):
        total += k % 3
    return total


@case(basic=False)
def looping_function(s):
    def loop(xp, n):
        return remainders(n).astype("int64")

    def look_up(xp, n):
        return np.array([0, 0, 1, 3, 3])[n.clip(0)]

    sweep_sizes(s, "map_*.c", map_edges, loop, vectors("int64"), expected=look_up)


@case("philox.h variates.h")
def random_numbers(s):
    def draw(xp, out):
        return xg.random.default_rng(5).standard_normal(out.size, "float32") + out

    def on_the_host(xp, out):
        with xg.Device("cpu"):
            return draw(xg, xg.asarray(out)).get()

    sweep_sizes(s, "map_*.c", map_edges, draw, vectors("float32"), expected=on_the_host, ulps=64)


def sweep_lines(s, template, function, make, shapes, **options):
    """`shapes` are functions from a size to (outer, length, inner)."""
    for lines_of in shapes:
        constants = s.constants(template, function, *make(lines_of(19)), **options)

        def edges(k, lines_of=lines_of):
            changes = s.changes_of_tiling(k, lines_of, is_scan=template.startswith("scan"))
            return k.WIDTH, k.WIDTH * LINE_PACKS, *changes

        for n in s.around(constants, edges, np.prod(lines_of(1))):
            s.check(function, *make(lines_of(n)), **options)


def one_line(n):
    return 1, n, 1


def long_rows(n):
    return 3, n, 1


def many_rows(n):
    return n, 17, 1


def long_columns(n):
    return 2, n, 5


def many_columns(n):
    return 1, 5, n


def totals(xp, a):
    return a.sum(1, dtype=a.dtype)


def place_of_maximum(xp, a):
    return a.argmax(1) if a.shape[1] else None


def variance(xp, a):
    if not a.shape[1]:
        return None
    # Down a column, NumPy's own float32 sum is far off.
    return a.var(1) if xp is xg else a.var(1, "float64").astype(a.dtype)


def reversed_totals(xp, a):
    return totals(xp, a[:, ::-1])


_FOLDS = {
    "bytes": [totals, "uint8"],
    "complex": [totals, "complex64"],
    "argmax": [place_of_maximum],
    "variance": [variance, "float32", 64],
    "reversed": [reversed_totals],
}


@case("lines.h team.h reduce_lines.c", "reduce lanes", **_FOLDS)
def reduce_rows(s, function=totals, dtype="float32", ulps=None):
    shapes = [long_rows] if s.is_brief else [one_line, long_rows, many_rows]
    sweep_lines(s, "reduce_lines.c", function, vectors(dtype), shapes, ulps=ulps)


@case(**_FOLDS)
def reduce_columns(s, function=totals, dtype="float32", ulps=None):
    sweep_lines(
        s, "reduce_lines.c", function, vectors(dtype), [long_columns, many_columns], ulps=ulps
    )


@case(
    "reduce_short.c",
    "short_reduce",
    pairs=[2, totals, "uint8"],
    longest=[c_reductions.SHORT_ROW],
    argmax=[5, place_of_maximum],
    unrolled=[host_folding._UNROLLED_LINE],
)
def reduce_short_rows(s, length=3, function=totals, dtype="float32"):
    rows = -(-s.special_size // length)
    edges = [rows]
    if s.style == "groups" and length <= c_reductions.SHORT_ROW:
        k = s.constants("reduce_short.c", function, numbers((rows, length), dtype))
        group = k.RUNS * k.ROWS * k.GROUP_SIZE
        whole = (rows // group + 1) * group
        edges += [whole, whole + k.ROWS, whole + k.ROWS * k.GROUP_SIZE]
    for n in s.sizes(HOST_EDGES if s.style == "host" else edges, length):
        s.check(function, numbers((n, length), dtype))


def less_extremes(xp, a):
    """Two waves of folds, and results both for positions and for lines."""
    shifted = a - a.max(1, keepdims=True)
    total = shifted.sum(1, dtype=a.dtype, keepdims=True)
    return shifted - total, total


@case("chain.h chain_phase.h reduce_chain.c", columns=[(5,)], bytes=[(), "uint8"])
def reduce_chain(s, inner=(), dtype="float32"):
    if s.style == "host":
        s.check(less_extremes, numbers((51, 20, *inner), dtype))
        return
    k = s.constants("reduce_chain.c", less_extremes, numbers((51, 20, *inner), dtype))
    for n in s.sizes([2 * LINE_PACKS * k.WIDTH], 51)[1:]:
        s.check(less_extremes, numbers((51, n, *inner), dtype))
    # Rows that stay in registers: short ones, and those that a team shares.
    for n in (5, 17 * k.WIDTH):
        host = numbers((2 * s.special_size // n + 1, n, *inner), dtype)
        if s.style == "groups" and not inner:
            assert s.constants("reduce_chain.c", less_extremes, host).RESIDENT
        else:
            s.check(less_extremes, host)


def running_totals(xp, a):
    return a.cumsum(-1 if a.ndim == 1 else 1, dtype=a.dtype)


@case(
    "group.h monotone.h scan_chunks.c scan_groups.c",
    "scan",
    bytes=["uint8"],
    longs=["int64"],
    complex=["complex64"],
    reversed=["int32", -1],
)
def scan(s, dtype="float32", step=1):
    sweep_sizes(
        s, "scan_*.c", scan_edges, lambda xp, a: running_totals(xp, a[::step]), vectors(dtype)
    )


@case("scan_lines.c", bytes=["uint8"], longs=["int64"])
def scan_rows(s, dtype="float32"):
    shapes = [long_rows] if s.is_brief else [long_rows, many_rows]
    sweep_lines(s, "scan_lines.c", running_totals, vectors(dtype), shapes)


@case(host="column_scan", bytes=["uint8"], longs=["int64"])
def scan_columns(s, dtype="float32"):
    shapes = [long_columns, many_columns]
    sweep_lines(s, "scan_lines.c", running_totals, vectors(dtype), shapes)


@case("partial.h")
def products(s):
    """Their items have two fields. Factors of 1 and -1 are exact in any order."""

    def make(shape):
        return [np.where(numbers(shape) > 0, 1, -1).astype("float32")]

    def multiply(xp, a):
        axis = -1 if a.ndim == 1 else 1
        return a.cumprod(axis), a.prod(axis)

    sweep_sizes(s, "scan_*.c", scan_edges, multiply, make)
    if not s.is_brief:
        sweep_lines(s, "scan_lines.c", multiply, make, [long_rows, long_columns])


@case(host="count compact", bytes=["uint8"], complex=["complex64"], everything=["int32", -9])
def compaction(s, dtype="float32", least=0):
    sweep_sizes(s, "scan_*.c", scan_edges, lambda xp, a: a[a.real > least], vectors(dtype))


@case(basic=False, strided=[2])
def compaction_into_little_room(s, step=1):
    def keep(xp, a, out):
        return a.copy_if_into(out[::-step][::-1], lambda v: v > 0)

    def keep_on_host(xp, a, out):
        room, kept = out[::-step][::-1], a[a > 0]
        room[: kept.size] = kept[: room.size]
        return np.int64(kept.size)

    def make(n):
        return numbers(n), numbers(n // 3 + 1)

    sweep_sizes(s, "scan_*.c", scan_edges, keep, make, expected=keep_on_host)


@case(basic=False)
def masks(s):
    def update(xp, a, mask):
        a[mask] = a[mask] * 2
        return xp.nonzero(mask)

    sweep_sizes(s, "scan_*.c", scan_edges, update, lambda n: [numbers(n), numbers(n, seed=1) > 0])


def custom(axis):
    return {
        "function": lambda xp, *fields: xg.scan(affine, fields, START, axis),
        "expected": lambda xp, *fields: scanned(affine, fields, START, axis),
    }


@case(host="kernel custom_scan", basic=False)
def custom_scan(s):
    s.largest = min(s.largest, _LARGEST_CUSTOM)
    sweep_sizes(s, "scan_*.c", scan_edges, make=affine_maps, **custom(0))


@case(host="custom_columns", basic=False)
def custom_lines(s):
    s.largest = min(s.largest, _LARGEST_CUSTOM)
    sweep_lines(s, "scan_lines.c", make=affine_maps, shapes=[long_rows, long_columns], **custom(1))


@case(basic=False)
def custom_reduction(s):
    def fold(xp, *fields):
        return xg.reduce(affine, fields, START, 1) if fields[0].size else None

    def fold_on_host(xp, *fields):
        return reduced(affine, fields, START, (1,)) if fields[0].size else None

    s.largest, shapes = min(s.largest, _LARGEST_CUSTOM), [one_line, many_columns]
    sweep_lines(s, "scan_lines.c", fold, affine_maps, shapes, expected=fold_on_host)


def _store_positive(item, previous, x, out):
    if item != previous:
        out[previous] = x


@case(basic=False)
def scan_kernel(s):
    kernel = xg.ScanKernel(lambda x: x > 0, operator.add, np.int32(0), _store_positive)

    def keep_on_host(xp, a, out):
        out[...] = a[a > 0]

    def make(n):
        return numbers(n), np.zeros((numbers(n) > 0).sum(), "float32")

    def keep(xp, a, out):
        kernel(a, out)

    sweep_sizes(s, "scan_*.c", scan_edges, keep, make, expected=keep_on_host)


def scatter_edges(s):
    def edges(k):
        group = k.GROUP_SIZE if k.GROUP_SIZE > 1 else CHUNK_PACKS
        return group, 2 * group, s.special_size, s.special_size + LINE_PACKS * k.GROUP_SIZE

    return edges


@case("deliver.h scatter.c duplicates.c hashing.h", "scatter", bytes=["uint8"])
def assignment(s, dtype="float32"):
    def assign(xp, a, indices, values):
        a[indices] = values

    def make(n):
        return numbers(n // 2 + 1, dtype), places(n, n // 2 + 1), numbers(n, dtype, 1)

    sweep_sizes(s, "scatter.c", scatter_edges(s), assign, make)


@case(ints=["int32"], longs=["int64"], maximum=["int32", "maximum"])
def accumulation(s, dtype="float32", name="add"):
    def accumulate(xp, a, indices, values):
        getattr(xp, name).at(a, indices, values)

    def make(n):
        return numbers(n // 2 + 1, dtype), places(n, n // 2 + 1), numbers(n, dtype, 1)

    sweep_sizes(s, "scatter.c", scatter_edges(s), accumulate, make)


@case(basic=False)
def accumulation_of_bytes(s):
    """An atomic update takes the whole 32-bit word round a byte, so the target is whole words."""

    def accumulate(xp, indices, values):
        target = xp.zeros(8, "uint8")
        xp.add.at(target, indices, values)
        return target

    sweep_sizes(
        s, "scatter.c", scatter_edges(s), accumulate, lambda n: [places(n, 8), numbers(n, "uint8")]
    )


@case(host="bounds", basic=False)
def assignment_in_order(s):
    """The CPU backend shares this out, once it has seen that the tasks' offsets are apart."""

    def assign(xp, a, indices):
        a[indices] = 9

    for n in s.sizes([2 * host_frames.TASK_SIZE, 16 * host_frames.TASK_SIZE]):
        s.check(assign, numbers(n), np.arange(n))


@case("tally.c", weighted=["float32"])
def tally(s, dtype=None):
    def count(xp, labels, *weights):
        # Adding zero forgets the sign of an empty sum.
        return xp.bincount(labels, *weights) + 0 if labels.size else None

    def make(n, bins):
        return [places(n, bins), *([numbers(n, dtype)] if dtype else [])]

    sizes, bins = [s.special_size], [1, 100]
    if s.style == "groups":
        k = s.constants("tally.c", count, *make(s.special_size, 100))
        tile, private = k.PACKS * k.WIDTH * k.GROUP_SIZE, k.SUMS // k.GROUP_SIZE
        at_once = s.driver.limits.compute_units * c_generators._TALLY_GROUPS_PER_UNIT
        sizes += [(s.special_size // tile + 1) * tile, at_once * tile]
        bins = [private + 1] if s.is_brief else [1, private, private + 1, k.SUMS, k.SUMS + 1]
    for n in s.sizes(sizes):
        s.check(count, *make(n, 100))
    for each in bins:
        s.check(count, *make(s.special_size + 1, each))


@case("search.c", "search", complex=["complex64"])
def search(s, dtype="float32"):
    def find(xp, table, values):
        return xp.searchsorted(table, values * 2, "right")

    def edges(k):
        return [k.GROUP_SIZE if k.GROUP_SIZE > 1 else ordering._SEARCH_CHUNK]

    for length in (7,) if s.is_brief else (1, 2, 7, 8, 9):
        table = np.sort(numbers(length, dtype))
        sweep_sizes(s, "search.c", edges, find, lambda n, table=table: [table, numbers(n, dtype)])
    if s.style == "host":
        s.check(
            find, np.sort(numbers(5000, dtype)), numbers(host_compiling.COMPILE_SIZE + 1, dtype)
        )


@case(basic=False)
def search_in_a_tree(s):
    with mock.patch.multiple(ordering, _MANY_SEARCHES=1, _TREE_SEARCHES=2048, _TREE_BYTES=64):
        for length in (1, 16, 17, 100):
            for n in s.sizes([2048]):
                table = np.sort(numbers(length))
                s.check(lambda xp, a, v: xp.searchsorted(a, v), table, numbers(n, seed=1))


def values_in_order(xp, a):
    return xp.sort(a, stable=True)


def order(xp, a):
    return xp.argsort(a, stable=True)


@case(
    "sort.c", keys=["float32", values_in_order], longs=["int64"], bytes=["uint8", values_in_order]
)
def sort(s, dtype="int16", function=order):
    def make(*shape):
        return numbers(shape, dtype) * 31 + numbers(shape, dtype, 1)

    merged = s.constants("sort.c", function, make(3, 9))
    if merged is None:
        return
    for rows in s.around(merged, lambda k: [k.TILE // 4], 3):
        s.check(function, make(rows, 3))
    longest = merged.TILE if s.style == "groups" else ordering._CHUNK_MERGE_LENGTH
    radix = s.constants("sort.c", function, make(longest + 1))
    for n in s.around(radix, lambda k: [] if s.is_brief else [32, longest, k.TILE, 2 * k.TILE], 2):
        s.check(function, make(2, n))


@case("select.c", longs=["int64"], bytes=["uint8"])
def selection(s, dtype="float32"):
    def make(*shape):
        return numbers(shape, dtype) * 31 + numbers(shape, dtype, 1)

    def quartiles(xp, a):
        return xp.quantile(a, [0, 0.25, 0.26, 1], -1, method="lower")

    def top(xp, a):
        return xp.take_along_axis(a, xp.argpartition(a, -2), -1)[:, -2], xp.partition(a, 9)[:, 9]

    # Small tiles bring their ends near, and overflow with candidates.
    with mock.patch.multiple(order_statistics, _TILE=1024, _KEPT=64):
        k = s.constants("select.c", quartiles, make(2, order_statistics._SHORTEST))
        for n in s.around(k, lambda k: [order_statistics._SHORTEST, k.TILE, 2 * k.TILE], 2):
            if n:
                s.check(quartiles, make(2, n))
        s.check(top, make(2, ordering.MERGE_TILE + 1))


@case("members.c", complex=["complex64"], bytes=["int8"])
def membership(s, dtype="float32"):
    def make(n):
        return numbers(n, dtype) * 3, numbers(n + 9, dtype, 1)

    def find(xp, values, members):
        return xp.isin(values, members)

    sweep_sizes(s, "members.c", lambda k: [k.ITEMS * k.GROUP_SIZE], find, make)


@case("segments.c", longs=["int8"], complex=["complex64", "multiply"])
def segments(s, dtype="float32", name="add"):
    def fold(xp, a, starts):
        return getattr(xp, name).reduceat(a, starts, 1) + 0

    def make(*shape):
        values = numbers(shape, dtype)
        return values if name == "add" else (1j ** values.real.astype(int)).astype(dtype)

    s.constants("segments.c", fold, make(2, 9, 1), places(3, 9))
    for inner in (1, 9):
        for n in s.sizes([64] if s.is_brief else [64, 1024, 1280, 1 << 18], inner)[1:]:
            s.check(fold, make(1, n, inner), places(n // 16 + 2, n)[::-1][:40])
    for n in s.sizes([1024] if s.is_brief else [1024, 1280, 1 << 18, 1 << 19])[1:]:
        s.check(fold, make(1, n, 1), np.arange(n // 7 + 1))


case("matmul_chunks.c matmul_groups.c", floats=["float32"], longs=["int64"])(linear_algebra.matmul)
case(basic=False)(linear_algebra.matmul_of_windows)
case(
    "elimination.h eliminate_tiny.c eliminate_groups.c eliminate_load.c eliminate_panel.c "
    "eliminate_rows.c",
    inverse=["inv", "complex64"],
    determinant=["slogdet"],
    cholesky=["cholesky"],
)(linear_algebra.elimination)
case("matrix_values.h qr.c")(linear_algebra.qr)
case("jacobi.c")(linear_algebra.spectra)


def with_wide_indices(inner):
    def run(s):
        s.device._runtime.forget_plans()
        with mock.patch.object(c_binding, "_NARROW_INDEX_LIMIT", -1):
            inner(s)
        s.device._runtime.forget_plans()

    return Case(run, [], False)


for each in (broadcast_rows, transposition, reduce_columns, scan, scan_rows, compaction):
    CASES[f"{each.__name__}-wide"] = with_wide_indices(each)


case("fourier.h fourier_general.c fourier_groups.c fourier_chirp.c fourier_terms.c")(
    signal_cases.transforms
)
case("correlate.c", complex=["complex64"], longs=["int64"])(signal_cases.correlations)


@case("upload.c")
def upload(s):
    with mock.patch.object(costs, "KNOWN_BYTES", PAYLOAD_BYTES):
        for size in (2, 7, 8, 9, PAYLOAD_BYTES - 1, PAYLOAD_BYTES):
            s.check(
                lambda xp, a, size=size: a[:size] + xp.asarray(numbers(size, "int8", 1)),
                numbers(2 * PAYLOAD_BYTES, "int8"),
            )


@case("spin.c")
def spin(s):
    with s.device._runtime.lock:
        pause(s.device._runtime.scope.get().stream, 1e-4)
    s.check(lambda xp, a: a, numbers(1))
