"""An assignment under a mask may read what it overwrites, but only at the same position."""

import numpy as np
import pytest
from support import assert_same

import xarrgpu as xg

pytestmark = pytest.mark.only("cpu", "opencl", "cuda")

FUNCTIONS = {
    "reversed": lambda xp, rows: rows[::-1] + rows,
    "first row": lambda xp, rows: rows - rows[0],
    "row sums": lambda xp, rows: rows * rows.sum(axis=1, keepdims=True),
    "rolled": lambda xp, rows: xp.roll(rows + 1, 1, axis=0),
    "stacked": lambda xp, rows: xp.stack([rows[:, 2], rows[:, 0], rows[:, 1]], axis=1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_chosen_rows_are_moved_before_they_are_put_back(device, name):
    host, flags = np.arange(1, 3001).reshape(-1, 3), np.arange(1000) % 3 == 0
    x, mask = xg.array(host), xg.array(flags)
    # Once the mask is counted, what it chooses is gathered in the kernel that puts it back.
    assert len(x[mask]) == flags.sum()
    x[mask] = FUNCTIONS[name](xg, x[mask])
    host[flags] = FUNCTIONS[name](np, host[flags])
    assert_same(x, host)
