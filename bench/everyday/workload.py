"""What a program of the benchmark consists of, and the sizes of its inputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    """`run(xp, *make(rng, scale))` returns an array or a tuple, and leaves its inputs alone.

    The tolerances are for floating-point results. Other results and all shapes must be equal, so
    none may depend on rounding.
    """

    make: Callable
    run: Callable
    rtol: float = 0.0
    atol: float = 0.0


def rows(scale, width=1):
    """Return the length of a main array, which has `scale * 2**22` elements in rows of `width`."""
    return max(8, int(scale * 2**22) // width)


def edge(scale, axes, channels=1):
    """Return the edge of a main array that is a square or a cube."""
    return max(8, round(rows(scale, channels) ** (1 / axes)))


def between(rng, low, high, shape, dtype=np.float32):
    values = rng.random(shape, dtype)
    values *= high - low
    values += low
    return values
