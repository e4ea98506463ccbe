"""The CPU backend's own mechanisms, at the sizes where it compiles and shares out work."""

import dataclasses
import functools

import numpy as np
import pytest
import tiering
from support import assert_same, check, random

import xarrgpu as xg
from xarrgpu._backends.base import Shifted
from xarrgpu._backends.cpu import CpuDriver
from xarrgpu._engine.memory import materialize
from xarrgpu._kernels import generators, host_loops, numba_stages
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_compiling import COMPILE_SIZE
from xarrgpu._kernels.program import Builder
from xarrgpu._runtime.device import Device

pytestmark = [pytest.mark.only("cpu"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

SIZE = 300_007


@pytest.fixture(autouse=True)
def _compile_at_once():
    with tiering.held_to("numba"):
        yield


@functools.cache
def with_threads(count):
    driver = CpuDriver()
    driver.limits = dataclasses.replace(driver.limits, compute_units=count)
    return Device._create(driver, f"cpu with {count} threads")


def stored(array):
    xg.evaluate(array)
    return array


def test_numpys_inner_loops_are_found():
    # Without them all results are the same, and only the speed is lost.
    assert host_loops.inner_loop(np.exp, (np.dtype("f4"),) * 2)
    assert host_loops.inner_loop(np.exp, (np.dtype("i4"),) * 2) is None


def test_stages_have_numpys_bits(device):
    def staged(xp, a, z, n):
        shared = a * a + 1
        deep = xp.log(xp.exp(shared / 7) + shared) ** a - xp.tanh(shared) * (n // 7)
        return deep + abs(z * z) + xp.sin(a.astype("float16"))

    hosts = random(SIZE), random(SIZE, "complex64"), random(SIZE, "int16")
    for size in (1000, SIZE):
        check(staged, *(host[:size] for host in hosts))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_cast_out_of_range_is_the_same_when_fused_into_a_large_array(device, dtype):
    host = np.array([np.nan, np.inf, -np.inf, 1e30, 2.0**64, -1.5, 2.0**63, 1.8e19, 3.9], dtype)
    x, zeros = xg.asarray(host), xg.zeros((SIZE // host.size, 1), "uint64")
    alone = x.astype("uint64").get()
    assert_same(alone[-3:], host[-3:].astype("uint64"))
    assert_same(stored(x.astype("uint64") + zeros)[-1], alone)


def test_without_inner_loops_a_sum_keeps_its_order(device, monkeypatch):
    monkeypatch.setattr(numba_stages, "inner_loop", lambda *_: None)
    host = random((601, 499))
    x = xg.asarray(host)
    known = stored(xg.arcsinh(x.T))
    assert_same(known, np.arcsinh(host.T))
    assert_same(xg.arcsinh(x.T).sum(), known.sum().get())
    assert_same(xg.arcsinh(x.T).cumsum(0), known.cumsum(0).get())


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::-1],
        lambda a: a[::11],
        lambda a: a.reshape(-1, 700)[1:, 3:],
        lambda a: a.reshape(-1, 100)[:, 5:],
        lambda a: a.reshape(-1, 4)[:, 1:],
        lambda a: a.reshape(-1, 10, 10)[:, ::-3, 1:8],
        lambda a: a.reshape(-1, 700).T,
        lambda a: a.reshape(-1, 5).T,
        lambda a: a.reshape(6, 70, -1).transpose(0, 2, 1)[:, 1:, ::-1],
    ],
)
def test_every_way_to_move_an_operand(device, view):
    def moved(xp, a, b):
        source, target = view(a), view(b)
        dense = xp.zeros(source.shape, "int32")
        dense += source
        first_row, first_column = dense[:1], dense[..., :1]
        target[...] = dense
        return dense + first_row, dense + first_column

    check(moved, *(random(2_100_000, "int32", seed) for seed in (0, 1)))


@pytest.mark.parametrize("size", [100, 70_000, SIZE])
def test_outputs_may_be_the_memory_of_inputs(device, size):
    builder, real = Builder(), np.dtype("f4")
    a, b = (builder.add(ops.LOAD, real, slot) for slot in (0, 1))
    program = builder.finish(builder.add(ops.EXP, real, b), a)
    plan = generators(device._runtime).map(program, Geometry((size,), [(1,)] * 4, (0,)))
    hosts = random(size), random(size, seed=1)
    arrays = [xg.asarray(host) for host in hosts]
    places = [Shifted(materialize(array), 0) for array in arrays]
    plan.launch(xg.Stream.current()._queue, places * 2, b"")
    assert_same(arrays[0], np.exp(hosts[1]))
    assert_same(arrays[1], hosts[0])


@pytest.mark.parametrize(
    "shape", [(1, 1_100_003, 1), (3000, 77, 1), (1, 300_001, 3), (9000, 5, 3), (2, 131, 4099)]
)
def test_sums_depend_neither_on_threads_nor_on_fusion(device, shape):
    host, found = random(shape) + np.float32(3), []
    exact = host.cumsum(1, "float64")
    for count in (1, 3):
        with with_threads(count):
            x = xg.asarray(host)
            x = x if count == 1 else -stored(-x)
            found.append((x.sum(1).get(), x.cumsum(1).get()))
    for one, other, expected in zip(*found, (exact[:, -1], exact), strict=True):
        assert_same(one, other)
        np.testing.assert_allclose(one, expected, 1e-6, 1e-5)


def test_many_short_lines(device):
    host = random((40_000, 5), "int8").astype("float32")
    host[random(host.shape, "uint8") < 9] = np.nan
    check(lambda xp, a: (xp.argmax(a, 1), a.sum(1)), host)


def test_long_sums_of_negative_zeros(device):
    check(lambda xp, a: (a.sum(), a.cumsum()), np.full(600_000, -0.0, "float32"))


def test_compaction_of_empty_full_and_mixed_blocks(device):
    flags = random(SIZE, "bool")
    flags[5000:80_000], flags[100_000:170_000] = True, False
    host = random(SIZE)
    with with_threads(3):
        check(lambda xp, a, mask: (a[mask], mask.sum()), host, flags)
        out = xg.zeros(2 * 70_001, "float32")
        assert int(xg.asarray(host).copy_if_into(out[::2], xg.asarray(flags))) == flags.sum()
        assert_same(out, np.stack([host[flags][:70_001], np.zeros(70_001, "f4")], 1).ravel())


def test_the_last_of_equal_offsets_wins_on_several_threads(device):
    def assign(xp, target, places, values):
        target[places] = values

    rising = np.arange(SIZE) // 2
    # Equal offsets lie far apart, or only across the end of one task, or only within tasks.
    late = np.concatenate([rising[:-1], [0]])
    with with_threads(3):
        for places in (rising % 1000, late, (np.arange(SIZE) + 1) // 2, rising):
            check(assign, np.zeros(SIZE, "float32"), places, random(SIZE))


def test_bins_in_private_copies(device):
    places = random(SIZE, "uint8").astype("int64")
    check(lambda xp, a: xp.bincount(a), places)


def test_a_roll_is_cut_into_boxes(device):
    def rolled(xp, a, first, second):
        return xp.roll(a, first, 0) - xp.roll(a[:, ::-1], second, 1) + a[0]

    for shape, shifts in (((700, 431), (1, -1)), ((700, 431), (350, 430)), ((3, 50_000), (2, 7))):
        check(lambda xp, a, shifts=shifts: rolled(xp, a, *shifts), random(shape, "int32"))
    # Boxes would be too many here, so the gathers remain.
    check(lambda xp, a: xp.roll(a, 1, (0, 1, 2, 3)), random((20, 20, 20, 20), "int32"))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searches_in_step(device, side):
    values = random(SIZE, "int8").astype("float32")
    values[::7], values[1::7] = np.nan, np.inf
    for length in (1, 2, 777):
        check(lambda xp, a, b: xp.searchsorted(a, b, side), np.sort(values[-length:]), values)


def test_small_arrays_compile_nothing(device):
    with with_threads(2) as own:
        x = xg.asarray(random((COMPILE_SIZE // 4 - 1, 4)))
        y = xg.exp(x.T) * 2
        xg.evaluate(y.sum(0), y.var(), y.cumsum(1), y[y > 1], y)
        assert not own._runtime.kernels


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint64", "bool"])
def test_searches_find_the_first_extreme(device, dtype):
    host = random((3, 3 * COMPILE_SIZE + 5), dtype)
    if dtype == "float32":
        # Zeros are equal, and a NaN of either sign beats an infinity.
        host[0], host[0, 5::70_000], host[0, 9::70_000] = -1, -0.0, 0.0
        host[1, [77, 200_000, 300_000]] = np.inf, -np.nan, np.nan
    elif dtype == "bool":
        host[0], host[1], host[1, [200_000, -1]] = True, False, True
    for view in (host, host[1], host[:, 5:].reshape(-1, 256)):
        x = xg.asarray(view)
        assert_same(x.argmax(-1), view.argmax(-1))
        if dtype in ("float32", "bool"):
            assert_same(x.argmin(-1), view.argmin(-1))
        if dtype == "bool":
            assert_same(x.any(-1), view.any(-1))
            assert_same(x.all(-1), view.all(-1))


def test_whole_rows_are_taken_as_runs(device):
    host, rows = random((50, 301)), random(700, "uint8").astype("int64") % 100 - 50
    for tier in ("llvm", "numba"):
        with tiering.on(tier):
            x, chosen = xg.asarray(host), xg.asarray(rows)
            assert_same(x[chosen] + 1, host[rows] + 1)
            assert_same(x[:, ::-1][chosen], host[:, ::-1][rows])
            assert_same((x > 0).astype("uint8").view(bool)[chosen], (host > 0)[rows])


@pytest.mark.parametrize("dtype", ["float32", "bool", "complex64"])
def test_whole_rows_are_stored_as_runs(device, dtype):
    rows = random(70, "uint8").astype("int64") % 40 - 20

    def stored_in(xp, target, source, rows):
        target[rows] = source
        xp.add.at(target[:, 3:], rows, source[:, 3:])
        return target

    with tiering.on("llvm"):
        hosts = random((50, 301), dtype), random((70, 301), dtype, seed=1), rows
        got = stored_in(xg, *map(xg.array, hosts))
        assert_same(got, stored_in(np, *hosts))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
def test_remainders_by_one_number(device, dtype):
    host, bounds = random(COMPILE_SIZE, dtype), np.iinfo(dtype)
    host[:2] = bounds.min, bounds.max
    divisors = [0, 1, 7, bounds.max, *([-1, -7, bounds.min] if bounds.min else [])]
    with tiering.on("llvm"), np.errstate(all="ignore"):
        for divisor in divisors:
            assert_same(xg.asarray(host) % divisor, host % divisor)
