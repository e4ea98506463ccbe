"""Wraps three of xarray's internal names, since it has no protocol for what they decide.

Each wrapper leaves other arrays to the original. Importing this module puts them in place.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from xarray import Variable
from xarray.compat import array_api_compat
from xarray.core import duck_array_ops, indexing

from xarrgpu._array.ndarray import ndarray
from xarrgpu._xarray.namespace import DeviceNamespace

# All are looked up before any is replaced, so a release that lacks one is left as it is.
_StandardAdapter = indexing.ArrayApiIndexingAdapter
_NumpyLikeAdapter = indexing.NdArrayLikeIndexingAdapter
_their_expanded_indexer = indexing.expanded_indexer
_their_namespace = array_api_compat.get_array_namespace


class _Adapter(_StandardAdapter):  # type: ignore[misc, valid-type]
    """Has our arrays indexed as NumPy's are.

    The standard's adapter refuses pointwise indexing, and assigns by two lists of positions to
    their pairs instead of their product, which writes the wrong elements.
    """

    __slots__ = ()

    def __new__(cls, array: Any = None) -> Any:
        return _NumpyLikeAdapter(array) if isinstance(array, ndarray) else super().__new__(cls)


@functools.wraps(_their_expanded_indexer)
def _expanded_indexer(key: Any, ndim: int) -> tuple[Any, ...]:
    return tuple(map(_readable_index, _their_expanded_indexer(key, ndim)))


def _readable_index(index: Any) -> Any:
    """Fetch the indices that xarray understands only from NumPy: scalars, and unlabelled masks."""
    data = index._data if isinstance(index, Variable) else index
    if not isinstance(data, ndarray):
        return index
    if data.ndim == 0:
        return data.item()
    return data.get() if data is index and data.dtype.kind == "b" else index


@functools.wraps(_their_namespace)
def _namespace(*values: Any) -> Any:
    # This also refuses a mixture of libraries.
    theirs = _their_namespace(*values)
    ours = next((value for value in values if isinstance(value, ndarray)), None)
    if ours is None:
        return theirs
    # NumPy's functions hand the call to an array that can wrap ours, as Dask's does.
    return np if any(map(_is_wrapper, values)) else DeviceNamespace(theirs, ours.device)


def _is_wrapper(value: Any) -> bool:
    return hasattr(value, "__array_function__") and not isinstance(value, (ndarray, np.ndarray))


indexing.ArrayApiIndexingAdapter = _Adapter
indexing.expanded_indexer = _expanded_indexer
array_api_compat.get_array_namespace = duck_array_ops.get_array_namespace = _namespace
