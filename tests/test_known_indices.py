"""What is remembered about masks and indices, and that every kind of write drops it."""

import numpy as np
import pytest
from support import assert_same, check, is_pending, launches, random

import xarrgpu as xg
from xarrgpu._engine.intervals import interval_of

pytestmark = pytest.mark.composed


def work_of(function):
    with xg.profile() as profile:
        kept = function()
    del kept
    return [record.name.split()[0] for record in profile.records if record.kind != "compile"]


def test_a_mask_is_counted_once_for_all_its_uses(device):
    host, other = random((40, 3)), random(40, seed=1)

    def uses(xp, a, b):
        mask = b > 0
        a[mask, 2] = 1 - a[mask, 2]
        b[mask] *= a[mask, 0]
        return a[mask], b[mask], a.T[:, mask]

    a, b = xg.asarray(host), xg.asarray(other)
    assert work_of(lambda: uses(xg, a, b)).count("download") == 1
    check(uses, host, other)


def test_a_masked_update_is_one_scatter(device):
    z, c, mask = xg.asarray(random(50)), xg.asarray(random(50, seed=1)), xg.asarray(random(50) > 0)
    assert is_pending(z[mask])
    before = launches(device)
    z[mask] = z[mask] ** 2 + c[mask]
    assert launches(device) == before + 1


def test_values_picked_from_a_target_survive_being_put_back(device):
    def steps(xp, a, mask):
        old = a[mask]
        new = old * 2
        a[mask] = new
        a[::-1][mask] = a[mask] + 1
        a[mask] = a[mask][::-1]
        a[mask] -= a[xp.roll(mask, 1)]
        return a, old, new

    check(steps, random(30), random(30, seed=1) > 0)


def _through_a_replay(x, values):
    xg.capture(lambda source: x.__setitem__(..., source), xg.asarray(values))(xg.asarray(values))


def _through_an_export(x, values):
    xg.asarray(x.native())[...] = values


WRITES = {
    "set": lambda x, values: x.set(values),
    "slice": lambda x, values: x[::-1].__setitem__(slice(None), xg.asarray(values[::-1])),
    "elements": lambda x, values: [x.__setitem__(k, v) for k, v in enumerate(values.tolist())],
    "scatter": lambda x, values: x.__setitem__(xg.arange(4), xg.asarray(values)),
    "update": lambda x, values: x.__ixor__(x ^ xg.asarray(values)),
    "compaction": lambda x, values: xg.asarray(values).copy_if_into(x, xg.ones(4, bool)),
    "replay": _through_a_replay,
    "export": _through_an_export,
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_makes_a_mask_be_counted_again(device, write):
    x, mask = xg.arange(4), xg.asarray([True, False, False, True])
    earlier = x[mask]
    write(mask, np.array([False, True, True, True]))
    assert (x[mask].tolist(), earlier.tolist()) == ([1, 2, 3], [0, 3])


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("make", [xg.arange, lambda n: xg.asarray(np.arange(n))])
def test_a_write_makes_indices_be_checked_again(device, write, make):
    x, index = xg.arange(4), make(4)
    assert (x[index].tolist(), xg.bincount(index).size) == ([0, 1, 2, 3], 4)
    write(index, np.array([0, 1, 2, 7]))
    assert xg.bincount(index, minlength=4).size == 8
    with pytest.raises(IndexError, match="index 7"):
        x[index].get()


def test_a_bad_index_raises_at_every_use(device):
    x, index = xg.arange(4), xg.asarray([1, 9])
    for _ in range(3):
        x[index] = 0
        with pytest.raises(IndexError, match="index 9"):
            xg.synchronize()
    assert x.tolist() == [0, 1, 2, 3]


def test_a_replay_checks_an_outer_index_that_was_in_range(device):
    x, index = xg.arange(4.0), xg.arange(4)
    step = xg.capture(lambda v: v[index], x)
    index += 1
    with pytest.raises(IndexError, match="index 4"):
        step(x).get()


def test_indices_with_known_bounds_take_no_check(device):
    x, raw = xg.asarray(random((8, 8))), xg.asarray([-20, 3, 40])

    def known():
        yield from (xg.clip(raw, 0, 6) + 1, raw % 8, raw & 7, x.argmax(0), xg.arange(8))
        yield from (x[0].argsort(), xg.flatnonzero(x[0] > 0), xg.searchsorted(x[0, :7], x[1]))

    assert "index" not in work_of(lambda: [x[index] for index in known()])
    unknown = xg.asarray([1.0, 2.0]).astype(int)
    assert work_of(lambda: [x[unknown], x[unknown, unknown]]).count("index") == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_bounds_hold_for_every_value(device, dtype):
    x = xg.asarray(np.arange(-128, 128).astype(dtype))
    small = xg.clip(x, 3, 100)
    for index in (
        *(small + 100, small - 50, small * 2, 100 - small, small // 7, x // small, x % small),
        *(x & 5, 5 & x, x & x, (small - 50).astype("uint16"), (x * 1.5).astype("int16")),
        *(xg.where(x > 0, small, 120), (x > 0).astype(dtype) - 1, x % (small - 50), -small),
    ):
        (low, high), values = interval_of(index), index.get()
        assert low <= int(values.min()) <= int(values.max()) <= high


def test_remembered_places_go_with_their_mask_or_when_memory_is_short(device):
    with xg.Pool() as pool:
        x, mask = xg.ones(5000), xg.ones(5000, bool)
        plain = pool.stats().in_use
        assert x[mask].size == 5000
        assert pool.stats().in_use > plain
        pool.trim()
        assert pool.stats().in_use == plain
        assert x[mask].size == 5000
        del x, mask
        assert pool.stats().in_use == 0


def test_a_periodic_stencil_is_one_kernel(device):
    def laplacian(xp, u):
        return sum(xp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u

    host = random((7, 9))
    x = xg.asarray(host)
    assert len(work_of(lambda: laplacian(xg, x))) == 1
    assert_same(laplacian(xg, x[::-1, ::2].T), laplacian(np, host[::-1, ::2].T))


def test_both_extremes_take_one_pass(device):
    host = random((5, 6))
    x = xg.asarray(host)
    assert work_of(lambda: xg.ptp(x, 1)) == ["extremes"] + ["subtract"] * (device.backend == "cpu")
    assert_same(xg.ptp(x, 1), np.ptp(host, 1))


def test_small_powers_are_products(device):
    for exponent in range(3, 9):
        check(lambda xp, a, n=exponent: a**n, random(50, "int16"))
        host = np.concatenate(
            [random(500), [0, -0.0, np.inf, -np.inf, np.nan, 1e30, 1e-30]], dtype="f"
        )
        with np.errstate(all="ignore"):
            exact = (host.astype("float64") ** exponent).astype("float32")
        np.testing.assert_allclose((xg.asarray(host) ** exponent).get(), exact, 4 * 2**-23, 1e-44)
    x = xg.ones(4)
    assert work_of(lambda: x**4) == ["square"]


def test_places_outlive_their_notes_during_an_assignment(device, monkeypatch):
    monkeypatch.setattr("xarrgpu._runtime.pool.HEAVY", 0)
    x, mask = xg.arange(8, dtype="int32"), xg.asarray(np.arange(8) > 3)
    values, _other_reader, _picked = xg.asarray(np.int32([9] * 4)), x * 1.0, x[mask] + 3
    take = xg.Pool._take
    monkeypatch.setattr(xg.Pool, "_take", lambda pool, *rest: pool._trim() * 0 or take(pool, *rest))
    x[mask] = values
    assert (x.tolist(), _picked.tolist()) == ([0, 1, 2, 3, 9, 9, 9, 9], [7, 8, 9, 10])


def test_under_a_limit_a_mask_takes_no_places(device):
    with xg.Pool(limit=4 << 16):
        assert xg.ones(1 << 16, "int8")[xg.ones(1 << 16, bool)].size == 1 << 16


def test_notes_are_bounded(device):
    with xg.Pool() as pool:
        x, index = xg.arange(200), xg.asarray([0, 1])
        for extent in range(2, 200):
            assert x[:extent][index].tolist() == [0, 1]
        assert pool.stats().in_use < 32 * 512


def test_an_assignment_raises_even_after_a_read_by_the_same_bad_index(device):
    x, y, index = xg.arange(4), xg.zeros(4), xg.asarray([9])
    read = x[index]
    y[index] = 1
    with pytest.raises(IndexError, match="in indexing"):
        read.get()
    with pytest.raises(IndexError):
        y.get()


def test_expressions_that_share_other_scalars_than_before(device):
    def steps(xp, a):
        first, second = a * 2 + 3, a * 4 + 5
        last = a * 6
        half = last + 7
        return [
            (one + 1) * other
            for one in (first, second, half)
            for other in (first, half, last + 8, second)
        ]

    check(steps, random(5))
