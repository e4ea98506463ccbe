"""Tools for tests: strict mode, stress mode and assertions.

NumPy's assertions here take device arrays, also inside lists, tuples and dicts.
"""

import importlib as _importlib
import typing as _typing

from xarrgpu._errors import StrictModeError
from xarrgpu._functions.round_trip import downloaded as _downloaded
from xarrgpu._testing.assertions import assert_no_leaks, assert_on_device, assert_work
from xarrgpu._testing.stress import stress
from xarrgpu._testing.strict import lenient, strict

__all__ = [
    "StrictModeError",
    "assert_",
    "assert_allclose",
    "assert_almost_equal",
    "assert_approx_equal",
    "assert_array_almost_equal",
    "assert_array_almost_equal_nulp",
    "assert_array_compare",
    "assert_array_equal",
    "assert_array_less",
    "assert_array_max_ulp",
    "assert_equal",
    "assert_no_leaks",
    "assert_no_warnings",
    "assert_on_device",
    "assert_raises",
    "assert_raises_regex",
    "assert_string_equal",
    "assert_warns",
    "assert_work",
    "lenient",
    "stress",
    "strict",
]


def __getattr__(name: str) -> _typing.Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # It brings in unittest, which is too slow for `import xarrgpu`.
    return getattr(_importlib.import_module("numpy.testing"), name)


def _on_host_copies(name: str) -> _typing.Callable[..., _typing.Any]:
    def assertion(*args: _typing.Any, **options: _typing.Any) -> _typing.Any:
        __tracebackhide__ = True
        # An argument may wrap a device array, as xarray's do, which NumPy then converts.
        with lenient():
            return __getattr__(name)(*_downloaded(args), **_downloaded(options))

    assertion.__name__ = assertion.__qualname__ = name
    assertion.__doc__ = f"`numpy.testing.{name}`, on host copies of any device arrays."
    return assertion


assert_ = _on_host_copies("assert_")
assert_allclose = _on_host_copies("assert_allclose")
assert_almost_equal = _on_host_copies("assert_almost_equal")
assert_approx_equal = _on_host_copies("assert_approx_equal")
assert_array_almost_equal = _on_host_copies("assert_array_almost_equal")
assert_array_almost_equal_nulp = _on_host_copies("assert_array_almost_equal_nulp")
assert_array_compare = _on_host_copies("assert_array_compare")
assert_array_equal = _on_host_copies("assert_array_equal")
assert_array_less = _on_host_copies("assert_array_less")
assert_array_max_ulp = _on_host_copies("assert_array_max_ulp")
assert_equal = _on_host_copies("assert_equal")
