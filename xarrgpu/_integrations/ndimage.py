"""Makes the outputs of `scipy.ndimage` arrive in our arrays.

Its functions ignore an `output` that is not NumPy's array, or take it for a type. SciPy has no hook
for that.
"""

from __future__ import annotations

import inspect
from functools import partial
from types import FunctionType
from typing import Any

from scipy import ndimage

from xarrgpu._array.ndarray import ndarray
from xarrgpu._integrations.host_calls import call_with_outputs
from xarrgpu._integrations.patching import Function, redirect

_OUTPUTS = ("output", "distances", "indices")


def _call(places: dict[str, int], theirs: Function, args: Any, options: Any) -> Any:
    given = [args[k] if k < len(args) else options.get(name) for name, k in places.items()]
    outputs = [each for each in given if isinstance(each, ndarray)]
    return call_with_outputs(theirs, args, options, outputs, "scipy")


for _name in ndimage.__all__:
    if isinstance(_function := inspect.unwrap(getattr(ndimage, _name)), FunctionType):
        _parameters = enumerate(inspect.signature(_function).parameters)
        if _places := {name: k for k, name in _parameters if name in _OUTPUTS}:
            redirect(_function, partial(_call, _places))
