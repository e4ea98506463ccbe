"""Calls another library's function that takes only NumPy's arrays."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from xarrgpu._array.consumers import announce
from xarrgpu._array.ndarray import ndarray
from xarrgpu._functions.aliasing import shares_memory
from xarrgpu._functions.round_trip import RoundTrip, mapped
from xarrgpu._integrations.patching import Function


def call_with_copies(function: Function, args: Any, options: Any, library: str) -> Any:
    """What it writes to a copy is written back, and the arrays that it returns are uploaded."""
    trip = RoundTrip()
    trip.gather((args, options))
    if not trip.arrays:
        return function(*args, **options)
    announce(sum(array.nbytes for array in trip.arrays.values()), library)
    host_args, host_options = copies_for_a_library(trip, (args, options))
    try:
        result = function(*host_args, **host_options)
    finally:
        written = trip.write_back()
    refuse_overlaps(written, trip.arrays.values(), library)
    return trip.to_device(result, trip.runtime())


def call_with_outputs(
    function: Function, args: Any, options: Any, outputs: list[ndarray], library: str
) -> Any:
    """What it writes to `outputs` is written back. Results other than those stay NumPy's."""
    if not outputs:
        return function(*args, **options)
    announce(sum(array.nbytes for array in outputs), library)
    trip = RoundTrip()
    trip.gather(outputs)
    args, options = copies_for_a_library(trip, (args, options))
    result = function(*args, **options)
    refuse_overlaps(trip.write_back(), outputs, library)
    given = {id(copy.host): copy.given for copy in trip.copies.values() if copy.snapshot}
    return mapped(result, lambda leaf: given.get(id(leaf), leaf))


def refuse_overlaps(written: Iterable[ndarray], given: Iterable[ndarray], library: str) -> None:
    for array, other in product(written, given):
        if other is not array and shares_memory(array, other):
            raise ValueError(
                f"{library} wrote to a copy of an array that overlaps another argument, whose "
                "copy did not change: pass one array, and slice it inside the function"
            )


def copies_for_a_library(trip: RoundTrip, arguments: Any) -> Any:
    """Strict mode knows this function, and refuses its downloads."""
    return trip.to_host(arguments)


def call_reader(function: Function, args: Any, options: Any) -> Any:
    """Call a function that writes to none of its arguments."""
    args, options = mapped((args, options), on_host)
    return function(*args, **options)


def on_host(value: Any) -> Any:
    """Return NumPy's array or scalar for ours, and anything else as it is."""
    if not isinstance(value, ndarray):
        return value
    host = np.array(value)
    return host if host.ndim else host[()]
