"""Makes the writes of SciPy's BLAS and LAPACK routines arrive in our arrays.

They work in place on NumPy's contiguous arrays, and silently on a copy of anything else.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from scipy import linalg

from xarrgpu._array.ndarray import ndarray
from xarrgpu._callers import package_of
from xarrgpu._functions.round_trip import mapped
from xarrgpu._integrations.host_calls import call_with_outputs
from xarrgpu._integrations.patching import Function


class _Routine:
    def __init__(self, routine: Function) -> None:
        self.__wrapped__, self.__doc__ = routine, routine.__doc__

    def __call__(self, *args: Any, **options: Any) -> Any:
        ours = [each for each in (*args, *options.values()) if issubclass(type(each), ndarray)]
        outputs = [each for each in ours if each.flags.c_contiguous or each.flags.f_contiguous]
        return call_with_outputs(self.__wrapped__, args, options, outputs, "scipy")

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


def _wrapped(value: Any) -> Any:
    return _Routine(value) if type(value).__name__ == "fortran" else value


def _wrapping(look_up: Function) -> Function:
    @functools.wraps(look_up)
    def ours(*args: Any, **options: Any) -> Any:
        found = look_up(*args, **options)
        return found if package_of(sys._getframe(1)) == "scipy" else mapped(found, _wrapped)

    return ours


for _module, _name in ((linalg.blas, "get_blas_funcs"), (linalg.lapack, "get_lapack_funcs")):
    vars(_module).update({name: _wrapped(value) for name, value in vars(_module).items()})
    vars(linalg)[_name] = vars(_module)[_name] = _wrapping(getattr(_module, _name))
