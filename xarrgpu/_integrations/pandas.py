"""Hands pandas NumPy's arrays and scalars in place of ours.

pandas knows no array but NumPy's: it takes any other mask for positions, and keeps any other scalar
as an object, whose NaN it does not see. It has no hook for that, so the internal functions are
wrapped through which keys, operands and values pass. Wrapping its public methods is second best,
since it counts their frames and references to place its warnings.
"""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd

from xarrgpu._array.ndarray import ndarray
from xarrgpu._functions.round_trip import mapped
from xarrgpu._functions.ufunc import Ufunc
from xarrgpu._integrations.host_calls import call_reader, on_host
from xarrgpu._integrations.patching import (
    Function,
    find,
    redirect,
    warn_of_missing,
    wrap,
    wrap_method,
)
from xarrgpu._integrations.seeds import call_with_numpys_generator


def _key_on_host(key: Any) -> Any:
    if type(key) is slice:
        parts = key.start, key.stop, key.step
        return slice(*map(on_host, parts)) if ndarray in map(type, parts) else key
    if type(key) in (list, tuple) and ndarray in map(type, key):
        return type(key)(map(on_host, key))
    return on_host(key)


def _scalars_on_host(objects: Any) -> Any:
    """Return an array of objects without our scalars. Larger arrays are objects for NumPy too."""
    is_of_objects = isinstance(objects, np.ndarray) and objects.dtype == object
    if not is_of_objects or ndarray not in map(type, objects.flat):
        return objects
    result = objects.copy()
    for place, each in np.ndenumerate(objects):
        if type(each) is ndarray and not each.ndim:
            result[place] = on_host(each)
    return result


def _taking_a_value(theirs: Function) -> Function:
    def ours(*args: Any, **options: Any) -> Any:
        if args and isinstance(args[0], ndarray):
            args = (on_host(args[0]), *args[1:])
        return theirs(*args, **options)

    return ours


def _giving_a_key(theirs: Function) -> Function:
    # `assign` and `where` pass their values through it too, which it must leave as they are.
    return lambda *args, **options: _key_on_host(theirs(*args, **options))


def _knowing_our_masks(is_mask: Function) -> Function:
    return lambda key: key.dtype.kind == "b" if isinstance(key, ndarray) else is_mask(key)


def _knowing_our_scalars(is_scalar: Function) -> Function:
    return lambda value: not value.ndim if isinstance(value, ndarray) else is_scalar(value)


def _taking_keys(theirs: Function) -> Function:
    return lambda *args, **options: theirs(*map(_key_on_host, args), **options)


def _inferring_a_type(convert: Function) -> Function:
    def ours(objects: Any, *args: Any, **options: Any) -> Any:
        result = convert(objects, *args, **options)
        # Data of any other type is spared the search.
        if result.dtype == object and (hosts := _scalars_on_host(objects)) is not objects:
            return convert(hosts, *args, **options)
        return result

    return ours


def _mapping(map_infer: Function) -> Function:
    def ours(*args: Any, **options: Any) -> Any:
        result = map_infer(*args, **options)
        hosts = _scalars_on_host(result)
        if hosts is result or not options.get("convert", True):
            return hosts
        return pd.Series(hosts, dtype=object).infer_objects().to_numpy()

    return ours


def _deciding_whether_to_copy(construct: Function) -> Function:
    """A Series that would share NumPy's array must get a read-only one, or lose its writes."""

    def copies(given: bool | None) -> bool:
        return int(pd.__version__.partition(".")[0]) >= 3 if given is None else given

    @functools.wraps(construct)
    def ours(self: Any, data: Any = None, *args: Any, **options: Any) -> Any:
        if isinstance(data, ndarray) and data.ndim and not copies(options.get("copy")):
            data = np.asarray(data)
        return construct(self, data, *args, **options)

    return ours


def _knowing_our_functions(method_for: Function) -> Function:
    """Before pandas 3, `agg(np.std)` means pandas' own `std`, whose result is another."""

    def ours(function: Any) -> Any:
        if getattr(function, "__module__", None) == "xarrgpu":
            function = getattr(np, getattr(function, "__name__", ""), function)
        return method_for(function)

    return ours


_WRAPPERS = {
    "pandas.core.common.apply_if_callable": _giving_a_key,
    "pandas.core.common.is_bool_indexer": _knowing_our_masks,
    "pandas.core.construction.extract_array": _taking_a_value,
    "pandas.core.dtypes.cast.infer_dtype_from_scalar": _taking_a_value,
    "pandas.core.groupby.grouper.get_grouper": _taking_keys,
    "pandas.api.indexers.check_array_indexer": _taking_keys,
    "pandas._libs.lib.item_from_zerodim": _taking_a_value,
    "pandas._libs.lib.map_infer": _mapping,
    "pandas._libs.lib.maybe_convert_objects": _inferring_a_type,
}


def _wrap_public_methods() -> None:
    """Do the same more slowly, at the methods of the public classes."""
    series = pd.Series([0])
    instances = [series.loc, series.iloc, series.at, series.iat]
    instances += [series.groupby([0]), series.to_frame().groupby([0])]
    pd.array = _taking_anything(pd.array)
    classes = pd.Series, pd.DataFrame, pd.RangeIndex, pd.MultiIndex, pd.DatetimeIndex
    for kind in {base for each in (*classes, *map(type, instances)) for base in each.__mro__}:
        for name, method in list(vars(kind).items()):
            is_public = name[0] != "_" or (name[1] == "_" and "attr" not in name)
            if not (is_public and kind.__module__.startswith("pandas")):
                continue
            if name == "__new__" and isinstance(method, staticmethod):
                setattr(kind, name, staticmethod(_taking_anything(method.__func__)))
            elif isinstance(method, FunctionType):
                setattr(kind, name, _taking_anything(method))


def _taking_anything(method: Function) -> Function:
    def converted(leaf: Any) -> Any:
        return _scalars_on_host(_key_on_host(leaf))

    def giving_host_values(function: Any) -> Any:
        if not isinstance(function, (FunctionType, Ufunc)):
            return function
        return functools.wraps(function)(lambda *a, **k: mapped(function(*a, **k), converted))

    @functools.wraps(method)
    def ours(*args: Any, **options: Any) -> Any:
        args, options = mapped((args, options), lambda leaf: giving_host_values(converted(leaf)))
        return method(*args, **options)

    return ours


pd.Series.__init__ = _deciding_whether_to_copy(pd.Series.__init__)
# A release without this one treats NumPy's functions as it does any other.
wrap(_knowing_our_functions, "pandas.core.common.get_cython_func")
# Before pandas 3.1, `replace` refuses other objects. All of pandas would be slowed by the wrapper.
if (_is_scalar := find("pandas.core.generic.is_scalar")) is not None:
    pd.core.generic.is_scalar = _knowing_our_scalars(_is_scalar)
# Without one of these, pandas refuses our objects there.
wrap(_taking_a_value, "pandas.core.algorithms._ensure_arraylike")
redirect(find("pandas.core.common.random_state"), call_with_numpys_generator)
redirect(pd.DataFrame.set_index, call_reader)
for _name in ("__getitem__", "__setitem__"):
    wrap_method(_taking_keys, "pandas.core.indexing._ScalarAccessIndexer", _name)
_missing = [path for path, wrapper in _WRAPPERS.items() if not wrap(wrapper, path)]
if _missing:
    _wrap_public_methods()
    warn_of_missing(_missing[0], "xarrgpu checks the arguments of all its methods, which is slower")
