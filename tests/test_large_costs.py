"""What work on large arrays costs the host, and how soon it starts."""

import numpy as np
import pytest
from support import assert_same, check, random

import xarrgpu as xg
from xarrgpu._engine import costs
from xarrgpu._engine.intervals import interval_of

pytestmark = pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")


@pytest.fixture(autouse=True)
def _is_lazy(device):
    if device._runtime.is_eager:
        pytest.skip("nothing is scheduled here")


def kernels(function):
    with xg.profile() as profile:
        kept = function()
    del kept
    return [record.name for record in profile.records if record.kind == "kernel"]


def test_a_repeated_update_by_rows_binds_nothing_anew(device):
    x, flags = xg.asarray(random((50, 2))), xg.asarray(np.arange(50))
    counts = []
    for _ in range(6):
        x[flags % 3 > 0] *= 2
        xg.synchronize()
        counts.append(device._runtime.bound_steps)
    assert counts[3] == counts[5]


def test_rows_move_between_masks_that_choose_as_many():
    def moved(xp, x, numbers):
        for shift in (0, 1, 0, 1, 1, 0):
            source = numbers < 900
            target = source if shift == 0 else numbers >= 100
            x[target] = x[source] + 1
            float(x[0, 0])
        return x

    check(moved, random((1000, 2)), np.arange(1000))


def test_a_clipped_index_needs_no_check():
    table, index = xg.arange(10.0, dtype="float32"), xg.asarray(np.arange(-20000, 20000))

    def looked_up():
        left = xg.clip(index - 1, 0, 8)
        return table[left] + table[left + 1]

    for _ in range(3):
        assert len(kernels(looked_up)) == 1


def test_a_write_ends_what_is_known_of_a_pending_index():
    index = xg.clip(xg.asarray(np.arange(-20000, 20000)), 0, 8)
    earlier = index + 1
    assert interval_of(index) == (0, 8)
    index += 100
    assert interval_of(index)[1] >= 108
    assert interval_of(earlier)[0] <= 1


def test_a_large_tally_starts_at_once(device, monkeypatch):
    if device._driver.traits.kernel_style == "chunks":
        pytest.skip("it sorts instead")
    monkeypatch.setattr(costs, "WAITING_ELEMENTS", costs.COUNTED_ELEMENTS)
    host = np.arange(costs.COUNTED_ELEMENTS + 3) % 7
    labels = xg.asarray(host)
    xg.evaluate(xg.bincount(labels))
    before = device._runtime.launches
    counts = xg.bincount(labels)
    assert device._runtime.launches > before
    assert_same(counts, np.bincount(host))


def test_a_large_mask_that_is_used_again_is_computed_once():
    x, y = (xg.asarray(random(4 * costs.SMALL_MASK, seed=seed)) for seed in (0, 1))

    def split():
        mask = x > 0
        return y[mask], y[~mask]

    assert sum("greater" in name for name in kernels(split)) == 1
