"""Work that goes through the host, and the warning that says so."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from xarrgpu._errors import HostFallbackWarning, user_stack_level
from xarrgpu._functions.round_trip import RoundTrip
from xarrgpu._runtime import strictness
from xarrgpu._runtime.device import Device
from xarrgpu._runtime.observing import Label, host_work
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

ABSENT = "xarrgpu does not implement it"

_announced: set[str] = set()
_QUIET = contextlib.nullcontext()


@contextlib.contextmanager
def announced(
    name: str, reason: str, runtime: Runtime, arrays: Iterable[ndarray]
) -> Iterator[None]:
    """Enclose work that goes through the host. It shows in a profile, and warns the first time."""
    if (guard := strictness.guard()) is not None:
        guard.check_fallback(name, reason)
    if name not in _announced:
        message = f"{name} runs on the host, on copies of its arrays: {reason}."
        warnings.warn(message, HostFallbackWarning, stacklevel=user_stack_level())
        # Not reached while the warning is an error, so then every call raises.
        _announced.add(name)
    with host_work(runtime, Label("fallback", name, sum(array.nbytes for array in arrays))):
        yield


def call_on_host(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    options: Mapping[str, Any],
    reason: str = ABSENT,
    even_without_arrays: bool = False,
) -> Any:
    """Call a function of host arrays as if it took and returned device arrays."""
    options, trip = dict(options), RoundTrip()
    # These two say where the result goes, and NumPy knows only the host.
    device, like = options.pop("device", None), options.pop("like", None)
    trip.gather((args, options))
    runtime = trip.runtime(like) if device is None else Device(device)._runtime
    is_news = trip.arrays or even_without_arrays
    with announced(name, reason, runtime, trip.arrays.values()) if is_news else _QUIET:
        host_args, host_options = trip.to_host((args, options))
        result = function(*host_args, **host_options)
        trip.write_back()
        return trip.to_device(result, runtime)


def missing(numpy_module: ModuleType, name: str) -> Any:
    """Return what stands in for a name of NumPy's that we lack, for a module's `__getattr__`."""
    cause = None
    # NumPy's `test` would run its own suite.
    if not name.startswith("_") and name != "test":
        try:
            return _stand_in(numpy_module, name)
        except AttributeError as error:
            # For a name that it has removed, NumPy says what to use.
            cause = error
    ours = numpy_module.__name__.replace("numpy", "xarrgpu", 1)
    raise AttributeError(f"module {ours!r} has no attribute {name!r}") from cause


def public_name(module: str, name: str) -> str:
    """Return a name as it is written after `np.`."""
    return f"{module}.{name}".removeprefix("numpy.")


@functools.cache
def _stand_in(numpy_module: ModuleType, name: str) -> Any:
    theirs = getattr(numpy_module, name)
    if isinstance(theirs, ModuleType):
        return stand_in_module(theirs)
    # Classes stay NumPy's own, so that `isinstance` and subclassing work.
    if callable(theirs) and not isinstance(theirs, type):
        return HostFunction(public_name(numpy_module.__name__, name), theirs)
    return theirs


@functools.cache
def stand_in_module(module: ModuleType) -> HostModule:
    return HostModule(module)


class HostFunction:
    """One of NumPy's functions, or ufuncs with their methods, run through the host."""

    __wrapped__: Callable[..., Any]

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name = name

    def __call__(self, *args: Any, **options: Any) -> Any:
        return call_on_host(self._name, self.__wrapped__, args, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.__wrapped__, name)
        return HostFunction(f"{self._name}.{name}", found) if callable(found) else found

    def __repr__(self) -> str:
        return f"<NumPy's {self._name}, through the host>"


class HostModule(ModuleType):
    """One of NumPy's modules, whose functions run through the host."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module.__name__, module.__doc__)
        self._module = module
        self.__all__ = getattr(module, "__all__", None) or dir(self)

    def __getattr__(self, name: str) -> Any:
        return missing(self._module, name)

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._module) if not name.startswith("_")]
