"""Lets our chunks through the peer-to-peer `rechunk`, which Dask picks by itself for large graphs.

It sends pieces by pickle, but first measures them with `memoryview`, which no device array allows.
There is no dispatch for that, so its private measuring function is wrapped.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from dask.core import flatten
from distributed.shuffle import _core

from xarrgpu._array.ndarray import ndarray

_measure: Any = getattr(_core, "_mean_shard_size", None)


def _as_buffer(piece: object) -> object:
    """Give one of our arrays a stand-in that is as large, and takes no memory."""
    return np.broadcast_to(np.uint8(0), piece.nbytes) if isinstance(piece, ndarray) else piece


def _mean_shard_size(shards: Iterable[Any]) -> Any:
    return _measure(map(_as_buffer, flatten(shards, container=(tuple, list))))


if _measure is not None:
    _core._mean_shard_size = _mean_shard_size
