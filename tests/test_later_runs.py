"""What is stored must not depend on how often a program has run, or its tapes would change."""

import numpy as np
import pytest
from support import assert_same, is_pending

import xarrgpu as xg

pytestmark = [pytest.mark.composed, pytest.mark.only("cpu")]

HOST = np.arange(1 << 17, dtype="float64")


def hoarder():
    """Return a deferred value that alone keeps three arrays alive."""
    terms = [xg.array(HOST) for _ in range(3)]
    total = terms[0] * terms[1] + terms[2]
    # It is deferred while the terms are still held.
    xg.evaluate(terms[0] + 1)
    return total


def test_a_replay_that_falls_due_stores_nothing_else(fresh_device):
    x, y, total = xg.array(HOST[:5000]), xg.array(HOST[:6000]), hoarder()
    for _ in range(100):
        x += 1
        y *= 1
        xg.evaluate(x)
    assert is_pending(total)
    assert_same(total, HOST * HOST + HOST)
