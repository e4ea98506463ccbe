"""Indexing by arrays is recorded like other work, and so are its checks."""

import threading

import numpy as np
import pytest
from support import assert_same, check, random

import xarrgpu as xg
from xarrgpu._backends import fates
from xarrgpu._engine import replay
from xarrgpu._runtime import transfer
from xarrgpu._runtime.checks import next_serial

HOT = 20


def work_of(function):
    with xg.profile() as profile:
        kept = function()
    del kept
    return [record.name.split()[0] for record in profile.records if record.kind != "compile"]


def unknown(values):
    """Return indices whose bounds the host does not know."""
    index = xg.asarray(np.asarray(values, "float32")).astype(int)
    xg.evaluate(index)
    return index


@pytest.mark.composed
def test_a_check_launches_nothing_at_its_line(device):
    x, index = xg.arange(5), unknown([1, 7])
    before = device._runtime.launches
    x[index] = x[index] + 1
    assert device._runtime.launches == before
    with pytest.raises(IndexError, match="index 7"):
        xg.synchronize()


@pytest.mark.composed
def test_a_check_belongs_to_the_thread_that_recorded_it(device):
    x, index, seen = xg.arange(5), unknown([1, 7]), []
    x[index]
    reader = threading.Thread(target=lambda: seen.append(x.tolist()))
    reader.start()
    reader.join()
    assert seen == [[0, 1, 2, 3, 4]]
    with pytest.raises(IndexError, match="index 7"):
        x.get()


@pytest.mark.composed
def test_a_check_can_be_disowned_before_it_starts(device):
    x, index, start = xg.arange(5), unknown([1, 7]), next_serial()
    spoilt = x[index]
    device._runtime.checks.disown(start)
    xg.synchronize()
    with pytest.raises(IndexError, match="index 7"):
        spoilt.get()


def look_ups(table, first, second):
    found = [table[each.astype(int)] for each in (first, second)]
    return found[0].cumsum(), found[1].cumsum(), table.cumsum()


@pytest.fixture
def hot(device):
    """The arguments of a step with two checks, which has run so often that it is replayed."""
    arrays = xg.arange(8) * 2, xg.asarray([1.0, 2.0]), xg.asarray([3.0, 4.0])
    for _ in range(HOT):
        xg.evaluate(*look_ups(*arrays))
    return arrays


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


@pytest.mark.composed
def test_a_hot_schedule_downloads_its_verdicts_at_once(device, hot, monkeypatch):
    downloads, bindings = spy(monkeypatch, transfer, "fetch_verdicts"), device._runtime.bound_steps
    for _ in range(3):
        xg.evaluate(*(results := look_ups(*hot)))
    assert [len(checks) for _, _, checks in downloads] == [2] * 3
    assert device._runtime.bound_steps == bindings
    assert results[1].tolist() == [6, 14]


@pytest.mark.composed
@pytest.mark.parametrize("bad", [0, 1])
def test_a_failure_in_a_replay_spoils_only_what_came_of_it(device, hot, monkeypatch, bad):
    hot[1 + bad].set(np.array([0.0, 9.0]))
    downloads = spy(monkeypatch, transfer, "fetch_verdicts")
    xg.evaluate(*(results := look_ups(*hot)))
    assert len(downloads) == 1
    with pytest.raises(IndexError, match="index 9"):
        xg.synchronize()
    assert results[1 - bad].tolist() == [[2, 6], [6, 14]][1 - bad]
    assert results[2].tolist()[-1] == 56
    with pytest.raises(IndexError, match="index 9"):
        results[bad].get()


@pytest.mark.only("cpu")
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_verdict_that_never_arrives_spoils_what_came_of_it(device, hot, monkeypatch, is_lost):
    def fail(stream, source, checks, fetch=transfer.fetch_verdicts):
        if not is_lost:
            raise RuntimeError("out of order")
        # As if a later kernel had failed that shares the workspace.
        fates.fate_of(source.block).lose("out of order")
        fetch(stream, source, checks)

    hot[1].set(np.array([0.0, 9.0]))
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "fetch_verdicts", fail)
        xg.evaluate(*(results := look_ups(*hot)))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="out of order"):
            results[0].get()
    assert results[2].tolist()[-1] == 56
    xg.synchronize()


@pytest.mark.only("cpu")
def test_a_replay_passes_on_the_doubts_of_its_inputs(device, monkeypatch):
    def step(x, y):
        return x.cumsum().cumsum(), y.cumsum().cumsum()

    table, others = xg.arange(8), xg.arange(2)
    for k in [1] * HOT + [9]:
        xg.evaluate(chosen := table[unknown([0, k])])
        xg.evaluate(*(results := step(chosen, others)))
    (binding,) = [b for b in device._runtime.bindings.values() if b.last_run and b.replays][-1:]
    assert replay.Replay in map(type, binding.replays.values())
    with pytest.raises(IndexError, match="index 9"):
        xg.synchronize()
    assert results[1].tolist() == [0, 1]
    with pytest.raises(IndexError, match="index 9"):
        results[0].get()


@pytest.mark.composed
def test_indices_computed_from_a_stored_array_stop_being_checked(device):
    x, index = xg.arange(10), unknown([2, 3, 7])
    for _ in range(4):
        assert x[index - 2].tolist() == [0, 1, 5]
    assert "index" not in work_of(lambda: (x[index - 2], x[index + 2]))
    with pytest.raises(IndexError, match="index 10"):
        x[index + 3].get()


@pytest.mark.only("cpu", "opencl", "cuda")
def test_equal_indices_are_looked_for_once(device):
    x, values, index = xg.zeros(6, int), xg.arange(4), unknown([1, 5, 1, -1])
    x[index] = values
    assert "duplicates" not in work_of(lambda: x.__setitem__(index, values + 1))
    assert x.tolist() == [0, 3, 0, 0, 0, 4]
    index[:2] = xg.asarray([2, 2])
    x[index] = values
    assert x.tolist() == [0, 2, 1, 0, 0, 3]
    grid = xg.asarray([[0, 1], [1, 1]])
    rows, columns = xg.nonzero(grid)
    assert "duplicates" not in work_of(lambda: grid.__setitem__((rows, columns), values[:3]))
    x[rows] = values[:3]
    assert (grid.tolist(), x[:2].tolist()) == ([[0, 0], [1, 2]], [0, 2])


@pytest.mark.composed
def test_indices_among_slices_and_reversed_axes(device):
    def steps(xp, a, i, j):
        b = a[::-1, :, ::-1]
        found = b[i], b[:, j], b[i, :, j], b[1, i, None], b[..., i[:, None], j], b[2:, 0, [1, -1]]
        b[i, 1:, j] = a[0, 1:, 0] * i[:, None]
        b[:, j, 0] = i
        return *found, a

    check(steps, np.arange(60).reshape(5, 3, 4), np.array([1, -2, 1], "int8"), np.array([0, 2, 0]))


@pytest.mark.composed
def test_indices_that_a_mask_chooses_need_no_count(device):
    def steps(xp, table, out, index, values):
        mask = (index >= 0) & (index < 6)
        out[mask] = table[index[mask]] * 2
        table[index[mask], 1] = values[mask]
        table[index[mask], 0] = 7
        return table, out

    hosts = random((6, 2)), random((5, 2), seed=1), np.array([4, 99, 4, -50, 0]), random(5, seed=2)
    arrays = [*map(xg.asarray, hosts)]
    assert "download" not in work_of(lambda: steps(xg, *arrays))
    check(steps, *hosts)
    table, _, index, _ = arrays
    with pytest.raises(IndexError, match="index 99"):
        table[index[index > 0]].get()
    assert_same(table[:, :1].T[:, index[abs(index) < 5]], np.full((1, 3), 7, "float32"))


@pytest.mark.known
@pytest.mark.only("cpu", "opencl", "cuda")
@pytest.mark.parametrize("size", [4, 400])
def test_what_is_known_of_indices_does_not_outlast_a_write(device, size):
    def steps(xp, x, far):
        rows = xp.arange(4)
        x[rows] = x[4:8]
        rows[1] = 0
        x[rows] = x[8:12]
        mask = xp.arange(size) < 2
        first = x[:size][mask].copy()
        assert len(first) == 2
        mask[3] = True
        rows += 50
        labels = rows + xp.minimum(far[:4] & 1, 0)
        rows[...] = 0
        return x, first, x[:size][mask], xp.bincount(labels, minlength=2)

    check(steps, np.arange(400), np.arange(400))


@pytest.mark.only("cpu")
def test_short_lived_masks_do_not_push_out_what_is_known_of_others(device):
    x, mask = xg.arange(4), xg.asarray([True, False, True, False])
    assert len(x[mask]) == 2
    for _ in range(1100):
        x[mask.copy()] += 1
    assert "download" not in work_of(lambda: len(x[mask]))
    assert x.tolist() == [1100, 1, 1102, 3]
