"""Lets numba call `philox` and `variates`. Only kernels import this, since it loads numba."""

from __future__ import annotations

import inspect

from numba.extending import overload

from xarrgpu._kernels import lanes, philox, variates
from xarrgpu._kernels.numba_support import INLINING, inlined

__all__ = ["philox", "variates"]

overload(lanes.select, INLINING)(
    lambda condition, chosen, otherwise: (
        lambda condition, chosen, otherwise: chosen if condition else otherwise
    )
)
overload(lanes.anywhere, INLINING)(lambda condition: lambda condition: condition)

for _module in (philox, variates):
    for _, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__:
            inlined(_function)
