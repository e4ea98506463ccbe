"""A costly expression that is written twice is computed once, while its scalars are equal."""

import numpy as np
import pytest
from support import assert_same, random

import xarrgpu as xg
from xarrgpu._engine import cache

pytestmark = pytest.mark.only("cpu")


def waves(xp, x, a, b, c):
    return xp.sin(a * x + 1) * x - xp.sin(b * x + 1) / (2 + xp.sin(c * x + 1))


@pytest.fixture
def sines(fresh_device, monkeypatch):
    """For each schedule that is made, the sines in its kernels."""
    counts, schedule = [], cache.schedule

    def counting(*arguments):
        found = schedule(*arguments)
        programs = [step.instruction.program for step in found.steps]
        nodes = [node for each in programs if each for node in each.nodes]
        counts.append(sum(node.operation.name == "sin" for node in nodes))
        return found

    monkeypatch.setattr(cache, "schedule", counting)
    return counts


def run(factors):
    host = random(2000)
    x = xg.asarray(host)
    for each in factors:
        assert_same(waves(xg, x, *each), waves(np, host, *each))


def test_scalars_that_change_together_keep_their_schedule(sines):
    run([(k, k, k) for k in range(20)])
    assert [*filter(None, sines)] == [1]


def test_scalars_that_were_equal_by_chance_cost_one_more_schedule(sines):
    run([(2, 2, 3), *np.random.default_rng(0).integers(2, 5, (60, 3)).tolist()])
    assert [*filter(None, sines)] == [2, 3]


def test_zeros_of_two_signs_are_not_equal(fresh_device):
    host = np.full(2000, -1.0)
    x = xg.asarray(host)
    for zero in (0.0, -0.0):
        got = xg.arctan2(x * 0.0, x) - xg.arctan2(x * zero, x)
        assert_same(got, np.arctan2(host * 0.0, host) - np.arctan2(host * zero, host))


def test_a_write_between_the_two_uses_is_seen(fresh_device):
    def changed(xp, x):
        before = xp.exp(x * 2)
        x[5:] += 1
        return before - xp.exp(x * 2)

    host = random(2000)
    assert_same(changed(xg, xg.asarray(host)), changed(np, host.copy()))
