"""Control flow for functions that NumPy runs on whole arrays, and numba on one element.

Every element takes every step, as on a GPU, and a mask says whose result counts.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

# An array under NumPy, and a scalar under numba.
Lanes: TypeAlias = Any


def select(condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    return np.where(condition, chosen, otherwise)


def anywhere(condition: Lanes) -> bool:
    return bool(np.any(condition))
