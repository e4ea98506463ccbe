"""Keeps our arrays out of SciPy's sparse ones, as after `a.data = np.exp(a.data)`.

Without this, whatever changes such an array in place is refused.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from xarrgpu._array.ndarray import ndarray
from xarrgpu._functions.round_trip import read_only
from xarrgpu._integrations.patching import find


class _OnTheHost:
    """It has no `__get__`, so reading the attribute costs nothing more."""

    def __set__(self, sparse: object, value: Any) -> None:
        is_ours = isinstance(value, ndarray)
        vars(sparse)["data"] = read_only(np.array(value), value) if is_ours else value


_BASE = find("scipy.sparse._data._data_matrix")
if _BASE is not None and _BASE.__dictoffset__ and not hasattr(_BASE, "data"):
    _BASE.data = _OnTheHost()
