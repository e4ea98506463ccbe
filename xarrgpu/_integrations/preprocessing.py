"""Makes `copy=False` in `sklearn.preprocessing` change our arrays, as it does NumPy's.

scikit-learn would silently copy their read-only downloads.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any

from xarrgpu._array.ndarray import ndarray
from xarrgpu._integrations.host_calls import call_with_outputs
from xarrgpu._integrations.patching import Function, redirect

_METHODS = ("transform", "inverse_transform", "fit_transform")


def _call(theirs: Function, args: Any, options: Any) -> Any:
    ours = [each for each in (*args, *options.values()) if isinstance(each, ndarray)]
    if not ours or sys.modules["sklearn"].get_config().get("array_api_dispatch"):
        return theirs(*args, **options)
    given = inspect.signature(theirs).bind(*args, **options).arguments
    copy = given.get("copy")
    is_in_place = not (getattr(given.get("self"), "copy", True) if copy is None else copy)
    return call_with_outputs(theirs, args, options, ours if is_in_place else [], "sklearn")


_MODULE = sys.modules["sklearn.preprocessing._data"]
for _name in _MODULE.__all__:
    _found = getattr(_MODULE, _name)
    for _function in map(vars(_found).get, _METHODS) if isinstance(_found, type) else [_found]:
        redirect(_function and inspect.unwrap(_function), _call)
