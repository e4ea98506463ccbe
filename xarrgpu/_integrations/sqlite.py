"""Lets sqlite3 store our float64 scalars as numbers. It would take their buffers for blobs."""

from __future__ import annotations

import sqlite3

from xarrgpu._array.ndarray import ndarray
from xarrgpu._integrations.host_calls import on_host


def _conform(x: ndarray, protocol: object) -> object:
    return on_host(x) if protocol is sqlite3.PrepareProtocol else None


ndarray.__conform__ = _conform  # type: ignore[attr-defined]
