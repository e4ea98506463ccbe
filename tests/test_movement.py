"""Views of expressions, partial writes and stencils take few kernels, and equal NumPy's."""

import numpy as np
import pytest
from fuzzing import rigs
from fuzzing.twins import replay
from support import assert_same, is_pending, launches, random

import xarrgpu as xg
from xarrgpu._engine import memory

SHAPE = (24, 30)


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def built_by_parts(xp, a, b):
    out = 8 * a
    out[1:] -= a[:-1]
    out[:-1] -= a[1:]
    out[:, 1:] -= b[:, :-1]
    return out


def with_borders(xp, a, b):
    out = xp.zeros(a.shape, a.dtype)
    out[1:-1, 1:-1] = laplacian(a)
    out[0], out[:, -1] = b[0], 2
    return out


def by_components(xp, a, b):
    out = xp.zeros((5, *a.shape), a.dtype)
    for k in range(5):
        out[k] = a * k - b
    return out * b


def runge_kutta(xp, a, b):
    def slope(state):
        x, v = state
        return xp.stack([v, -x * b])

    y = xp.stack([a, b])
    return y + 0.5 * slope(y + 0.25 * slope(y))


def in_place(xp, a, b):
    a[1:-1, 1:-1] += 0.25 * laplacian(a)
    return a


def from_a_copy(xp, a, b):
    old = a.copy()
    a[1:-1, 1:-1] = laplacian(old) * b[1:-1, 1:-1]
    a[0], a[-1] = 0, 1
    return a


def by_its_own_row(xp, a, b):
    a[:] = xp.minimum(a, a[:, 3, None] + a[3])
    return a


def through_a_reshape(xp, a, b):
    in_place(xp, a.reshape(a.shape[::-1]), b)
    return a


def boundary_conditions(xp, a, b):
    a[:, -1] = a[:, -2]
    a[0, :] = a[1, :]
    a[:, 0] = a[:, 1]
    a[-1, :] = 0
    return a


def columns(xp, a, b):
    for k in (1, 2, 3):
        a[:, k] = b[:, k] - a[:, k - 1]
    return a


ONE_KERNEL = {
    "slice": lambda xp, a, b: (a * b)[1:, ::-2] + (a - b)[:-1, ::2],
    "transpose": lambda xp, a, b: (a * b).T[2:] - 1,
    "reshape": lambda xp, a, b: (a * b).reshape(6, -1)[:, 7:] + 1,
    "ravel of a broadcast": lambda xp, a, b: (a[:, :1] * b[0]).ravel()[5:] + 1,
    "broadcast": lambda xp, a, b: a + (b[:, 0] * 2)[:, None],
    "counter": lambda xp, a, b: a * (xp.arange(len(a), dtype="int32")[:, None] * 2**30 > 0),
    "roll": lambda xp, a, b: xp.roll(a * b, 1, 0) - xp.roll(a + b[0], -2, 1),
    "pad": lambda xp, a, b: laplacian(xp.pad(a * b, 1)),
    "diff": lambda xp, a, b: xp.diff(xp.diff(a * b, 2), axis=0),
    "stack": lambda xp, a, b: xp.stack([a + b, a - b, a], -1)[1:] * 2,
    "concatenate": lambda xp, a, b: xp.concatenate([a[:5] + 1, (a * b)[3:]]).T * 2,
    "nested": lambda xp, a, b: xp.roll(xp.pad((a - b).T[::2], (1, 2)), 3, 1).reshape(-1)[::-1] + 1,
    "stencil of a stencil": lambda xp, a, b: laplacian(laplacian(a)),
    "reduction": lambda xp, a, b: xp.pad(a * b, 1)[:, 1:].max(1),
    "scan": lambda xp, a, b: xp.maximum.accumulate((a * b)[::-1].T),
    "parts": built_by_parts,
    "borders": with_borders,
    "components": by_components,
    "pieces of a stack": runge_kutta,
    "in place": in_place,
    "from a copy": from_a_copy,
    "in place through a reshape": through_a_reshape,
    "all in place": by_its_own_row,
    "boundary conditions": boundary_conditions,
    "columns": columns,
}


def kernels_of(device, function, shape=SHAPE, dtype="float32"):
    hosts = [random(shape, dtype, seed) for seed in (1, 2)]
    arrays = [*map(xg.array, hosts)]
    xg.evaluate(*arrays)
    before = launches(device)
    xg.evaluate(found := function(xg, *arrays))
    count = launches(device) - before
    assert_same(found, function(np, *hosts))
    return count


@pytest.mark.composed
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(fresh_device, name):
    assert kernels_of(fresh_device, ONE_KERNEL[name]) == 1


def test_every_backend_takes_windows(device):
    assert kernels_of(device, from_a_copy, (13, 11)) == 1


@pytest.mark.main_devices
@pytest.mark.parametrize("name", ["nested", "reduction"])
def test_compiled_kernels_take_computed_indices(device, name):
    assert kernels_of(device, ONE_KERNEL[name], (13, 11)) == 1


@pytest.mark.composed
@pytest.mark.parametrize("name", ["pad", "parts", "components", "in place", "from a copy"])
def test_one_kernel_on_large_arrays(fresh_device, name):
    assert kernels_of(fresh_device, ONE_KERNEL[name], (301, 299), "float64") == 1


@pytest.mark.composed
def test_names_and_views_of_intermediates_get_no_memory(fresh_device, monkeypatch):
    rigs.all_is_large(monkeypatch)
    kept = []

    def keeping(xp, a, b):
        kept.append(product := a * b)
        kept.append(padded := xp.pad(product, 1))
        kept.append(rows := padded[1:])
        return rows[:, 1:] - rows[:, :-1]

    assert kernels_of(fresh_device, keeping) == 1
    assert all(map(is_pending, kept[:3]))
    for found, expected in zip(kept[:3], kept[3:], strict=True):
        assert_same(found, expected)


@pytest.mark.composed
def test_an_iterated_stencil_is_stored_and_its_kernels_repeat(fresh_device):
    host = random((60, 60))
    u = xg.asarray(host)
    with xg.explain(quiet=True) as explanation:
        for _ in range(24):
            u, host = laplacian(u) * 0.125, laplacian(host) * np.float32(0.125)
        assert_same(u, host)
    assert 12 <= explanation.launches <= 24
    assert "its views would compute it too often" in str(explanation)


@pytest.mark.composed
@pytest.mark.parametrize("make", [xg.empty, xg.ones, lambda shape: xg.asarray(np.ones(shape))])
def test_small_writes_take_no_pass_over_a_large_array(fresh_device, make):
    edge = xg.asarray(np.arange(1100.0))
    x = make((1100, 1100))
    if make is xg.ones:
        x.sum().item(), xg.evaluate(x)
    with xg.explain(quiet=True) as explanation:
        x[0] = edge
        x[:, 0] = x[0]
        x[-1, 1:] = x[0, :-1]
        xg.evaluate(x)
    assert "[1100, 1100]" not in str(explanation)
    assert x[-1, :3].tolist() == [1099, 0, 1]


@pytest.mark.composed
def test_a_stencil_in_place_keeps_views_and_earlier_values(device):
    host = random(SHAPE)
    u = xg.array(host)
    row, before = u[5], u + 0
    in_place(xg, u, None)
    expected = in_place(np, host.copy(), None)
    assert_same(row, expected[5])
    assert_same(before, host)


@pytest.mark.composed
def test_a_stencil_in_place_is_one_kernel_if_the_host_reads_it(device):
    u = xg.array(host := random(SHAPE))
    with xg.profile() as profile:
        found = in_place(xg, u, None).get()
    assert sum(record.kind == "kernel" for record in profile.records) == 1
    assert_same(found, in_place(np, host, None))


@pytest.mark.composed
def test_exported_memory_stays_where_it_is(device):
    host = random(SHAPE)
    u = xg.array(host)
    exported, address = u.native(), memory.materialize(u).address
    in_place(xg, u, None)
    assert memory.materialize(u).address == address
    assert_same(xg.asarray(exported), in_place(np, host, None))


@pytest.mark.composed
def test_an_array_that_moved_can_be_used_after_an_index_error(device):
    x, wrong = xg.array(host := random(400)), xg.array(np.arange(399)) ** 2
    xg.evaluate(x, wrong)

    def step():
        x[1:] = x[:-1] + xg.array(host)[wrong]
        return x.get()

    with pytest.raises(IndexError):
        step()
    assert x.get()[0] == host[0]


@pytest.mark.composed
def test_a_stencil_through_a_narrower_type_keeps_the_rest(device):
    def step(x):
        halves = x.view("int16")
        halves[1:40] += halves[:39]
        x[0] = 7
        return x

    host = np.arange(200, dtype="int64") * 2**20
    assert_same(step(xg.array(host)), step(host))


@pytest.mark.composed
def test_a_join_of_a_users_function_and_an_expression(device):
    double = xg.elementwise(lambda x: 2 * x)
    x = xg.asarray(host := random(300))
    assert_same(xg.stack([x + 1, double(x)])[:, 1:], np.stack([host + 1, 2 * host])[:, 1:])


@pytest.mark.only("cpu")
def test_a_join_takes_no_power_beside_its_parts(fresh_device, monkeypatch):
    rigs.uncompiled(monkeypatch)
    assert_same(xg.pad(2 ** xg.arange(40), 3), np.pad(2 ** np.arange(40), 3))
    rising = np.arange(90).reshape(10, 9) % 9
    steps, framed = xg.array(rising), xg.zeros((10, 9), int)
    framed[:, 1:] = 3 ** (steps[:, 1:] - steps[:, :-1])
    assert_same(framed, 3 * (rising > 0))


@pytest.mark.composed
def test_a_stencil_in_place_is_ordered_among_streams(device):
    host = random(SHAPE)
    u, streams, seen = xg.array(host), [xg.Stream(), xg.Stream()], []
    for turn in range(8):
        with streams[turn % 2]:
            seen.append(u.max(0))
            in_place(xg, u, None)
    for found in seen:
        assert_same(found, host.max(0))
        in_place(np, host, None)


def moving_part(x, k):
    z = x * 2
    z[k : k + 3] = 0
    return z[k + 1 : k + 9].sum()


def moving_pivot(x, k):
    grid = x.reshape(20, -1)
    grid[:] = np.minimum(grid, grid[:, k % 20, None] + grid[k % 20])


@pytest.mark.composed
@pytest.mark.parametrize("step", [moving_part, moving_pivot])
def test_moving_offsets_soon_need_no_schedule_or_kernel(fresh_device, step):
    host, runtime = np.random.default_rng(0).integers(0, 999, 1200), fresh_device._runtime
    x, made = xg.array(host), []
    for k in range(1000):
        found, expected = step(x, k), step(host, k)
        assert found is None or found.item() == expected
        made.append((runtime.schedules_made, len(runtime.kernels)))
    assert made[-1] == made[600]
    assert_same(x, host)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("kind", ["allocation", "launch", "compilation"])
def test_a_failure_in_a_stencil_loses_and_repeats_nothing(fresh_device, monkeypatch, kind):
    rigs.batches(monkeypatch, apart="scan")
    failures = rigs.failures(monkeypatch)
    turn = """
        x2 = x1.copy()
        x1[1:-1] += x2[2:] ^ x1[:-2]
        x1[0] = x1.cumsum(0)[-1]
        x1[:, 1:] -= x1[:, :-1]
        see(x2 - x1)
    """.strip()
    opening = "x1 = xp.asarray(data(1, (12, 12), 'int64'))"
    for count in range(6):
        lines = [opening, *[turn] * (count % 2 * 5), f"fail({kind!r}, {count // 2})", turn, turn]
        assert replay("\n".join([*lines, "see(x1)"]))
    assert failures.blown == {kind}
