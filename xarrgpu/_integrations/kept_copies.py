"""Calls numba's functions, whose objects may hold on to the copy of an array after a call.

Compiled code reaches such a copy only in a later call that is given the object, so the copy and
its array exchange their writes around each of those.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Number
from operator import is_not
from typing import Any
from weakref import ref

import numpy as np

from xarrgpu._array.consumers import announce
from xarrgpu._array.ndarray import ndarray
from xarrgpu._dtypes import HostArray
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions.round_trip import Copy, RoundTrip, counterpart, mapped
from xarrgpu._integrations.host_calls import copies_for_a_library, refuse_overlaps
from xarrgpu._integrations.patching import Function

_HOLDING_NO_ARRAYS = (Tensor, np.ndarray, np.generic, Number, str, type, np.dtype, type(None))
_END = object()

_lock = threading.RLock()
# By the copy's address, and by the array's identity. The copy's death removes its entries.
_by_copy: dict[int, _Kept] = {}
_by_array: dict[int, _Kept] = {}


class _Kept:
    def __init__(self, copy: Copy) -> None:
        array, address = copy.array, _address(copy.host)
        # A view is often made just for the call, and its base still has to see the writes.
        self._array: Callable[[], Any] = ref(array) if array.base is None else lambda: array
        self._snapshot = copy.snapshot
        self._host = ref(copy.host, partial(_by_copy.pop, address))
        self._unlisting = ref(copy.host, partial(_by_array.pop, id(array)))
        _by_copy[address] = _by_array[id(array)] = self

    def copy(self) -> Copy | None:
        array, host = self._array(), self._host()
        return None if array is None or host is None else Copy(array, array, host, self._snapshot)


def call_compiled(function: Function, args: Any, options: Any, is_access: bool = False) -> Any:
    """Call `function` on copies, and carry their writes. An access reads no elements."""
    trip = RoundTrip()
    trip.gather((args, options))
    has_objects = not all(isinstance(x, _HOLDING_NO_ARRAYS) for x in _leaves((args, options)))
    if not trip.arrays and not (has_objects and _by_copy):
        return function(*args, **options)
    for key, array in trip.arrays.items():
        if (copy := _find(_by_array, id(array))) and copy.array is array:
            trip.copies[key] = copy
    new = [array for key, array in trip.arrays.items() if key not in trip.copies]
    announce(sum(array.nbytes for array in new), "numba")
    reached = _by_copy.copy().values() if has_objects and not is_access else ()
    kept = [*trip.copies.values(), *filter(None, map(_Kept.copy, reached))]
    _exchange(kept)
    host_args, host_options = copies_for_a_library(trip, (args, options))
    given = [*trip.copies.values()]
    # numba reflects what it does to a list.
    pairs = zip(args, host_args, strict=True)
    lists = [(a, b, [*b]) for a, b in pairs if type(a) is list and a is not b]
    try:
        result = function(*host_args, **host_options)
    finally:
        written = _write_back([*given, *kept])
    refuse_overlaps(written, trip.arrays.values(), "numba")
    for copy in given:
        if copy.snapshot is not None and copy.host.size and _address(copy.host) not in _by_copy:
            _Kept(copy)
    for mine, theirs, before in lists:
        if len(theirs) != len(before) or any(map(is_not, theirs, before)):
            mine[:] = _returned(theirs, trip, has_objects)
    if type(result).__name__ == "_Generator":
        return _resumed(result)
    return _returned(result, trip, has_objects)


def fetched(value: Any) -> Any:
    """Return an object's attribute, with our arrays in place of their copies."""
    return _returned(value, RoundTrip(), has_objects=True) if _by_copy else value


def _resumed(generator: Any) -> Iterator[Any]:
    while (item := call_compiled(next, (generator, _END), {})) is not _END:
        yield item


def _returned(result: Any, trip: RoundTrip, has_objects: bool) -> Any:
    """An array stays NumPy's if an object or another result may share its memory."""
    counts = Counter(_address(x) for x in _leaves(result) if isinstance(x, np.ndarray))

    def placed(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            if (copy := _find(_by_copy, _address(leaf))) is not None:
                _exchange([] if id(copy.array) in trip.copies else [copy])
                is_whole = leaf.__array_interface__ == copy.host.__array_interface__
                leaf = copy.host if is_whole else leaf
            found = counterpart(leaf, [*trip.copies.values(), *filter(None, [copy])])
            if found is not None:
                return found
            if has_objects or counts[_address(leaf)] > 1:
                return leaf
        return trip.to_device(leaf, trip.runtime()) if trip.arrays else leaf

    return mapped(result, placed)


def _address(host: HostArray) -> int:
    """Return that of the array which numba was given or has made, of which `host` may be a view."""
    base: Any = host.base
    return int(base.data if type(base).__name__ == "_MemInfo" else host.ctypes.data)


def _leaves(nest: Any) -> list[Any]:
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    mapped(nest, note)
    return found


def _find(table: dict[int, _Kept], key: int) -> Copy | None:
    kept = table.get(key)
    return None if kept is None else kept.copy()


def _write_back(copies: list[Copy]) -> list[ndarray]:
    with _lock:
        is_written = [*map(Copy.write_back, copies)]
    return [copy.array for copy, flag in zip(copies, is_written, strict=True) if flag]


def _exchange(copies: list[Copy]) -> None:
    with _lock:
        _write_back(copies)
        for copy in copies:
            copy.refresh()
