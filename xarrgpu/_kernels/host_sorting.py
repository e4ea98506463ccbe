"""Stable sorts along the last axis, and searches, in host memory.

NumPy's vectorised sorts are several times faster than its stable ones, so they run first, and the
order of equal elements is put right afterwards.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from xarrgpu import _settings
from xarrgpu._dtypes import HostArray
from xarrgpu._kernels.host_compiling import COMPILE_SIZE, DEVICELESS, from_template
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._kernels.numba_expressions import storage_type
from xarrgpu._kernels.tiling import ceil_divide

Side: TypeAlias = Literal["left", "right"]

# Below this many elements, the repair costs more than the faster sort saves.
_WORTH_REPAIRING = 512
_SEARCH_PART = 1 << 16


def sort(source: HostArray, values: HostArray) -> None:
    values[...] = source
    if _is_best_sorted_stably(source):
        values.sort(kind="stable")
        return
    values.sort()
    if source.dtype.kind == "f":
        # Only zeros and NaNs can be equal with other bits. A row has as many before as after.
        if (zeros := source == 0).any():
            values[values == 0] = source[zeros]
        if np.isnan(values[..., -1]).any():
            values[np.isnan(values)] = source[np.isnan(source)]


def argsort(source: HostArray, order: HostArray, values: HostArray | None = None) -> None:
    if _is_best_sorted_stably(source) or source.shape[-1] > 2**31:
        order[...] = source.argsort(kind="stable")
    elif source.itemsize == 4:
        _argsort_packed(source, order)
    elif source.dtype.kind in "iu" and int(source.max()) - int(low := source.min()) < 2**31:
        _argsort_packed((source - low).astype(np.int32), order)
    else:
        order[...] = source.argsort()
        ascending = np.take_along_axis(source, order, -1)
        earlier = ascending[..., :-1]
        rises = (ascending[..., 1:] != earlier) & (earlier == earlier)
        if not rises.all():
            order[..., 1:] |= rises.cumsum(-1) << 32
            _sort_by_high_half(order)
    if values is not None:
        values[...] = np.take_along_axis(source, order, -1)


def search(side: Side, table: HostArray, values: HostArray, places: HostArray) -> None:
    dtype, size = table.dtype, values.size
    if size < COMPILE_SIZE or dtype.kind == "c" or not places.flags.c_contiguous:
        places[...] = table.searchsorted(values, side)
        return
    texts = {"Item": storage_type(dtype), "itemsize": dtype.itemsize}
    kernel = from_template(DEVICELESS, "search", after_equals=side == "right", **texts)
    table, values, places = table.ravel(), values.ravel(), places.ravel()

    def work(part: int) -> None:
        own, found = (each[part * _SEARCH_PART :][:_SEARCH_PART] for each in (values, places))
        kernel.ctypes(table.ctypes.data, table.size, own.ctypes.data, found.ctypes.data, own.size)

    run_parts(work, ceil_divide(size, _SEARCH_PART), _settings.cpu_threads())


def _is_best_sorted_stably(source: HostArray) -> bool:
    """NumPy's stable sort of narrow integers is a radix sort; it vectorises no complex one."""
    return source.size < _WORTH_REPAIRING or source.itemsize < 4 or source.dtype.kind == "c"


def _argsort_packed(source: HostArray, order: HostArray) -> None:
    """Sort words that each hold a 32-bit key above its index."""
    keys = source.view(np.int32)
    if source.dtype.kind == "u":
        keys = keys ^ np.int32(-(2**31))
    elif source.dtype.kind == "f":
        signs = keys >> 31
        keys = ((keys & (2**31 - 1)) ^ signs) - signs
        keys[np.isnan(source)] = 2**31 - 1
    np.left_shift(keys, 32, out=order, dtype=order.dtype)
    order |= np.arange(source.shape[-1])
    _sort_by_high_half(order)


def _sort_by_high_half(order: HostArray) -> None:
    order.sort()
    order &= 2**32 - 1
