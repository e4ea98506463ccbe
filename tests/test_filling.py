"""A tape waits for a loop that fills a new array in parts, but not for long."""

import numpy as np
import pytest
from support import assert_same, launches, random

import xarrgpu as xg
from xarrgpu._engine import costs

# With 1 KiB of arguments, the parts take two kernels.
pytestmark = pytest.mark.only("cpu")


def filled(xp, u, count):
    f = xp.zeros((count, *u.shape), "float32")
    for i in range(count):
        f[i] = u * 0.1 * (1 + 3 * (i * u + 2) + 9 * (i * u + 2) * u / 2 - 3 * (u * u + u) / 2)
    return f


@pytest.mark.parametrize("waiting", [costs.WAITING_ELEMENTS, 1])
def test_nine_long_parts_and_their_zeros_are_one_kernel(fresh_device, monkeypatch, waiting):
    u = xg.array(host := random((16, 16), "float32"))
    xg.evaluate(u)
    monkeypatch.setattr(costs, "WAITING_ELEMENTS", waiting)
    monkeypatch.setattr(costs, "COUNTED_ELEMENTS", 1)
    before = launches(fresh_device)
    xg.evaluate(found := filled(xg, u, 9))
    assert launches(fresh_device) - before == 1
    assert_same(found, filled(np, host, 9))


def test_a_long_loop_starts_before_it_ends(fresh_device):
    u = xg.array(host := random((16, 16), "float32"))
    xg.evaluate(u)
    before = launches(fresh_device)
    found = filled(xg, u, costs.MOST_COMPONENTS + 4)
    assert launches(fresh_device) > before
    assert_same(found, filled(np, host, costs.MOST_COMPONENTS + 4))


def test_other_work_that_started_with_zeros_cuts_no_tape(fresh_device):
    u = xg.array(random((16, 16), "float32"))
    xg.evaluate(u)
    for part in (lambda: -u, lambda: u * 0.1 - u):
        f = xg.zeros((9, 16, 16), "float32")
        f[0] = part()
        xg.evaluate(f)
    before = launches(fresh_device)
    xg.evaluate(filled(xg, u, 9))
    assert launches(fresh_device) - before == 1
