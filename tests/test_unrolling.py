"""A reduction of short lines fuses with its neighbours as a map does, and keeps its bits."""

import numpy as np
import pytest
from chains import check_chain
from support import random


def nearest(xp, then, points, centres):
    return then(((points[:, None] - centres) ** 2).sum(2)).min(1)


@pytest.mark.composed
def test_distances_join_the_reduction_that_takes_them(device):
    check_chain(nearest, random((50, 3)), random((7, 3), seed=1))


@pytest.mark.composed
def test_lengths_and_flags_of_rows_join_their_consumer(device):
    def weights(xp, then, v):
        return xp.where(then((abs(v) < 1).all(1)), xp.sqrt(then((v * v).sum(1))), 0)

    check_chain(weights, random((50, 4)))


@pytest.mark.only("opencl-gpu-shaped", "cuda")
def test_a_small_product_joins_its_neighbours(device):
    def moved(xp, then, points, matrix):
        return then((points - 1) @ matrix) + matrix[0]

    check_chain(moved, random((400, 3)), random((3, 3), seed=1))


@pytest.mark.only("opencl-gpu-shaped")
def test_a_team_folds_a_short_row_in_order(device):
    check_chain(lambda xp, then, x: -then(x.sum(1)), random((300, 4), "float64"))


@pytest.mark.composed
@pytest.mark.parametrize(
    "shape", [(5, 4), (40, 4), (4, 33), (3, 2, 2, 3), (1 << 16, 3), (4, 1 << 16)]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_kernel_folds_a_short_line_in_order(device, shape, dtype):
    host, axis = random(shape, dtype), (1, 2) if len(shape) > 2 else int(np.argmin(shape))
    host[(slice(None), 0) if axis == 0 else 0] = -0.0
    check_chain(lambda xp, then, x: -then(x.sum(axis)), host)
    check_chain(lambda xp, then, x: -then(x.argmax(np.max(axis))), host)
