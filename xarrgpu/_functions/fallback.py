"""Work that goes through the host, and the warning that says so."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._errors import HostFallbackWarning, HostOnlyError, user_stack_level
from xarrgpu._functions.round_trip import RoundTrip
from xarrgpu._runtime import strictness
from xarrgpu._runtime.device import Device
from xarrgpu._runtime.observing import Label, host_work
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

ABSENT = "xarrgpu does not implement it"

# From this size, a download that nobody asked for is announced.
BULK_BYTES = 1 << 18

_announced: set[object] = set()
_QUIET = contextlib.nullcontext()
_running: ContextVar[tuple[int, ...] | None] = ContextVar("running on the host", default=None)


def warn_once(key: object, message: str, stacklevel: Callable[[], int] = user_stack_level) -> None:
    if key not in _announced:
        warnings.warn(message, HostFallbackWarning, stacklevel=stacklevel())
        # Not reached while the warning is an error, so then every call raises.
        _announced.add(key)


@contextlib.contextmanager
def announced(
    name: str, reason: str, runtime: Runtime, arrays: Iterable[ndarray]
) -> Iterator[None]:
    """Enclose work that goes through the host. It shows in a profile, and warns the first time.

    A few numbers that go into labels or dates have no better place, so they do not warn.
    """
    if (guard := strictness.guard()) is not None:
        guard.check_fallback(name, reason)
    nbytes = sum(array.nbytes for array in arrays)
    if nbytes >= BULK_BYTES or HostOnlyError.MARK not in reason:
        warn_once(name, f"{name} runs on the host, on copies of its arrays: {reason}.")
    with host_work(runtime, Label("fallback", name, nbytes)):
        yield


def call_on_host(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    options: Mapping[str, Any],
    reason: str = ABSENT,
) -> Any:
    """Call a function of host arrays as if it took and returned device arrays."""
    options = dict(options)
    # These two say where the result goes, and NumPy knows only the host.
    device, like = options.pop("device", None), options.pop("like", None)
    trip = RoundTrip(device is not None)
    trip.gather((args, options))
    runtime = trip.runtime(like) if device is None else Device(device)._runtime
    with announced(name, reason, runtime, trip.arrays.values()) if trip.arrays else _QUIET:
        host_args, host_options = trip.to_host((args, options))
        outer = _running.get()
        try:
            _running.set(_identity(function, host_args, host_options))
            result = function(*host_args, **host_options)
        finally:
            _running.set(outer)
        trip.write_back()
        result = trip.to_device(result, runtime)
    if device is not None and HostOnlyError.MARK in reason and isinstance(result, np.ndarray):
        raise TypeError(f"{name} cannot put its result on {runtime.device}: {reason}")
    return result


def is_running_on_host(
    function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
) -> bool:
    """Tell whether NumPy is handing back the very call that `call_on_host` has made."""
    running = _running.get()
    return running is not None and running == _identity(function, args, options)


def _identity(
    function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
) -> tuple[int, ...]:
    return tuple(map(id, (function, *args, *options.values())))


def public_name(module: str, name: str) -> str:
    """Return a name as it is written after `np.`."""
    return f"{module}.{name}".removeprefix("numpy.")


NO_LIBRARY = "this device has no library for it"
