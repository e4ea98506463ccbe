"""Lets numba call `philox` and `variates`. Only kernels import this, since it loads numba."""

from __future__ import annotations

import inspect

from numba.extending import overload, register_jitable

from xarrgpu._kernels import lanes, philox, variates

__all__ = ["philox", "variates"]

# A loop vectorises only if everything that it calls is inlined.
_OPTIONS = {"forceinline": True, "error_model": "numpy"}

overload(lanes.select, _OPTIONS)(
    lambda condition, chosen, otherwise: (
        lambda condition, chosen, otherwise: chosen if condition else otherwise
    )
)
overload(lanes.anywhere, _OPTIONS)(lambda condition: lambda condition: condition)

for _module in (philox, variates):
    for _, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__:
            register_jitable(**_OPTIONS)(_function)
