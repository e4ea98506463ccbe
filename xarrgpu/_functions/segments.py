"""Finds a value's segment in a table that is about evenly spaced, by arithmetic and no search."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._dtypes import INT64, DType, HostArray
from xarrgpu._engine.facts import facts_about
from xarrgpu._functions.application import constant
from xarrgpu._functions.elementwise import astype, minimum, where
from xarrgpu._functions.fetching import asnumpy
from xarrgpu._functions.lookup import look_up
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# A search of fewer values, or of fewer for each entry, costs less than a look at the table.
_FEWEST_VALUES = 1 << 16
_VALUES_TO_AN_ENTRY = 256


def is_worth_a_look(entries: int, values: int) -> bool:
    return values >= max(_FEWEST_VALUES, _VALUES_TO_AN_ENTRY * entries)


def host_copy(table: ndarray) -> HostArray:
    """Wait for a table's values, unless they are the same as at the last call."""
    facts = facts_about(table)
    found: HostArray | None = facts.get(host_copy)
    if found is None:
        found = facts[host_copy] = asnumpy(table)
    return found


def line_through(runtime: Runtime, table: HostArray, dtype: DType) -> list[ndarray]:
    """Return an origin and a scale that miss no value's segment by more than one, or else nothing.

    They are arrays, so that a recipe serves for any of their values.
    """
    if dtype.kind != "f":
        return []
    with np.errstate(all="ignore"):
        entries = table.astype(dtype)
        scale = dtype.type(entries.size - 1) / (entries[-1] - entries[0])
        errors = (entries - entries[0]) * scale - np.arange(entries.size)
    if not (scale > 0 and (np.abs(errors) < 0.5).all()):
        return []
    return [constant(runtime, each, dtype) for each in (entries[0], scale)]


def segments_on(
    line: list[ndarray], table: ndarray, values: ndarray, is_inside: ndarray
) -> ndarray:
    """Return the last entry that each value has reached, if it lies inside the table."""
    origin, scale = line
    offsets = (astype(values, origin.dtype, copy=False) - origin) * scale
    guess = minimum(astype(where(is_inside, offsets, 0), INT64), table.size - 2)
    return guess + (values >= look_up(table[1:], guess)) - (values < look_up(table, guess))
