"""The protocols by which NumPy's functions hand a call on a device array over to ours."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection
from itertools import permutations, starmap
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._array import natives
from xarrgpu._array.consumers import is_for_the_host
from xarrgpu._array.read_only_downloads import is_download_of
from xarrgpu._callers import package_of
from xarrgpu._engine.operators import QUICK_SCALARS
from xarrgpu._engine.tensor import Tensor
from xarrgpu._errors import HostOutputError
from xarrgpu._functions import inspection, products
from xarrgpu._functions.fallback import ABSENT, call_on_host, is_running_on_host, public_name
from xarrgpu._functions.outputs import sole_output
from xarrgpu._functions.round_trip import mapped
from xarrgpu._functions.ufunc import BY_NUMPY_UFUNC
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_HOST_OUTPUT = "its destination is a host array"
_NEVER_FOREIGN = frozenset((*QUICK_SCALARS, type(None)))
_OVERLAP_TESTS = (np.may_share_memory, np.shares_memory)
_WRITING = ("copyto", "fill_diagonal", "nan_to_num", "place", "put", "put_along_axis", "putmask")
_NEVER_ON_COPIES = frozenset((*_WRITING, *inspection.__all__))
_PRODUCTS = {
    getattr(np, name): name
    for name in ("matmul", "vecdot", "matvec", "vecmat")
    if hasattr(np, name)
}


def array_function(
    x: ndarray,
    function: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    """Run our function of the same name, or else NumPy's on host copies."""
    if any(_is_foreign(kind, "__array_function__") for kind in types):
        return NotImplemented
    if is_running_on_host(function, args, options):
        # NumPy has found an array inside an object, such as a poly1d, that was left as it is.
        return inspect.unwrap(function)(*args, **options)
    if function in _OVERLAP_TESTS and any(starmap(is_download_of, permutations(args[:2], 2))):
        # Libraries ask this to learn whether they must copy their input before writing to it.
        return True
    module, name = function.__module__, function.__name__
    is_for_host = is_for_the_host(sys._getframe().f_back) and name not in _NEVER_ON_COPIES
    if is_for_host and (hosts := _as_downloads(args, options)):
        return function(*hosts[0], **hosts[1])
    if name == "empty_like" and _asks_for_dasks_records(sys._getframe().f_back, options):
        return NotImplemented
    ours, reason = _namesake(module, name), ABSENT
    # Given as `like=`, the array is in neither `args` nor `options`.
    with x.device:
        if ours is not None and ours is not function:
            try:
                return ours(*args, **options)
            except HostOutputError:
                reason = _HOST_OUTPUT
        return call_on_host(public_name(module, name), function, args, options, reason)


def _asks_for_dasks_records(caller: FrameType | None, options: dict[str, Any]) -> bool:
    """Refused those, Dask's `argmax` keeps its values and positions apart, and on the device."""
    is_dask = caller is not None and package_of(caller) == "dask"
    return is_dask and np.dtype(options.get("dtype")).names is not None


def _as_downloads(args: Any, options: Any) -> tuple[Any, Any] | None:
    """Return the call with read-only downloads for our arrays, unless that would change nothing."""
    given = args, options
    hosts = mapped(given, lambda leaf: np.asarray(leaf) if isinstance(leaf, Tensor) else leaf)
    return None if hosts is given or options.get("out") is not None else hosts


def _namesake(module: str, name: str) -> Any:
    package, dot, path = module.partition(".")
    namespace = sys.modules.get(f"xarrgpu{dot}{path}") if package == "numpy" else None
    return None if namespace is None else vars(namespace).get(name)


def array_ufunc(x: ndarray, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Run NumPy's ufuncs on the device, which is also how `host + x` gets there."""
    # `np.float64(2) * x` comes this way, and loops are full of that.
    if (
        inputs[-1] is x
        and type(inputs[0]) in QUICK_SCALARS
        and method == "__call__"
        and not options
    ):
        quick = BY_NUMPY_UFUNC.get(ufunc) if type(x) is Tensor._public else None
        if quick is not None and (result := quick._reflected(x, inputs[0])) is not NotImplemented:
            return result
    kinds = {*map(type, (*inputs, *options.get("out", ()), options.get("where")))}
    for kind in kinds - _NEVER_FOREIGN - {Tensor._public}:
        if _is_foreign(kind, "__array_ufunc__"):
            return NotImplemented
    ours, reason = _our_method(ufunc, method), ABSENT
    if ours is not None:
        if "out" in options:
            options["out"] = sole_output(options["out"])
        try:
            return ours(*inputs, **options)
        except HostOutputError:
            reason = _HOST_OUTPUT
        except synchronous(NotImplementedError) as error:
            reason = str(error).rstrip(".")
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    return call_on_host(name, getattr(ufunc, method), inputs, options, reason)


def _our_method(ufunc: np.ufunc, method: str) -> Any:
    if ufunc in _PRODUCTS:
        return getattr(products, _PRODUCTS[ufunc]) if method == "__call__" else None
    ours = BY_NUMPY_UFUNC.get(ufunc)
    return None if ours is None else getattr(ours, method)


def _is_foreign(kind: type, protocol: str) -> bool:
    """Tell whether another library's array, such as xarray's or Dask's, should have its turn."""
    hook = getattr(kind, protocol, None)
    if hook is None or hook is getattr(np.ndarray, protocol) or issubclass(kind, Tensor):
        return False
    # pandas gives way to every array that it does not know, so its objects count as host data.
    return not (hasattr(kind, "__pandas_priority__") or natives.backend_of(kind))
