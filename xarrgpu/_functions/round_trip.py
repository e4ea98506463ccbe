"""Takes a call's device arrays to the host, and brings back its results and its writes."""

from __future__ import annotations

import ctypes
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import MAX_RANK, HostArray, canonical, has_numbers, refusal
from xarrgpu._engine.expressions import combine
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import download, layout_of, upload
from xarrgpu._errors import HostOnlyError
from xarrgpu._functions.byte_order import as_swapped, destination_of
from xarrgpu._functions.host_buffers import owner_of, writes_to_shared_memory
from xarrgpu._functions.host_copies import Snapshot
from xarrgpu._functions.manipulation import view
from xarrgpu._functions.operands import PYTHON_SCALARS, own, runtime_of, scalar_term
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_NUMBERS = frozenset(PYTHON_SCALARS)


def mapped(nest: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to the leaves of nested containers. One in which nothing changes is kept."""
    if not isinstance(nest, (list, tuple, deque, dict)):
        return change(nest)
    items = list(nest.values()) if isinstance(nest, dict) else nest
    if _NUMBERS.issuperset(map(type, items)):
        return nest
    changed = [mapped(item, change) for item in items]
    if all(new is old for new, old in zip(changed, items, strict=True)):
        return nest
    if isinstance(nest, dict):
        return dict(zip(nest, changed, strict=True))
    if isinstance(nest, tuple):
        return getattr(nest, "_make", tuple)(changed)
    return changed


def host_value(array: Tensor) -> Any:
    """Return what NumPy would hold in place of `array`: a host array, or a scalar."""
    host = download(array, destination_of(array))
    return host[()] if array._layout is SCALAR else host


def downloaded(nest: Any) -> Any:
    """Replace each device array in nested containers with its values on the host."""
    return mapped(nest, lambda leaf: host_value(x) if isinstance(x := own(leaf), Tensor) else leaf)


def fits_a_device(host: Any) -> bool:
    """Tell whether a device array can stand for `host`. A subclass would lose its behaviour."""
    is_plain = type(host) is np.ndarray or isinstance(host, np.generic)
    return is_plain and has_numbers(host.dtype) and host.ndim <= MAX_RANK


def host_only_reason(nest: Any) -> str | None:
    """Say which of a call's arguments no device can hold, if there is one."""
    found = []

    def note(leaf: Any) -> Any:
        if isinstance(leaf, (Fraction, Decimal, date, timedelta, np.matrix)):
            found.append(f"a {type(leaf).__name__} is {HostOnlyError.MARK}")
        elif isinstance(leaf, (np.ndarray, np.generic)) and not has_numbers(leaf.dtype):
            found.append(refusal(leaf.dtype))
        return leaf

    mapped(nest, note)
    return found[0] if found else None


def uploaded(host: Any, runtime: Runtime, is_named: bool = False) -> Any:
    """Return a NumPy array or scalar on the device if it fits there, and the rest as it is.

    A foreign byte order stays too, to be written back as read, unless the device `is_named`.
    """
    if not fits_a_device(host) or not (host.dtype.isnative or is_named):
        return host
    dtype = runtime.implicit(canonical(host.dtype))
    if isinstance(host, np.generic):
        with np.errstate(all="ignore"):
            value = scalar_term(runtime, np.array(host, dtype))
        return combine(None, (value,), (dtype,), dtype, SCALAR)
    array = upload(runtime, host, dtype)
    return array if host.dtype.isnative else as_swapped(array, dtype)


@dataclass(eq=False)
class Copy:
    """A device array's values on the host. One that can be written has a snapshot."""

    given: Any
    array: ndarray
    host: Any
    snapshot: Snapshot | None = None

    @classmethod
    def of(cls, given: Any, array: ndarray) -> Copy:
        if array._layout is SCALAR:
            return cls(given, array, host_value(array))
        snapshot = Snapshot() if array.flags.writeable else None
        host = snapshot.copy_of(array) if snapshot else host_value(array)
        host.flags.writeable = snapshot is not None
        return cls(given, array, host, snapshot)

    def write_back(self) -> bool:
        """Tell whether there was a write."""
        return self.snapshot is not None and self.snapshot.to_device(self.array, self.host)

    def refresh(self) -> None:
        if self.snapshot is not None:
            self.snapshot.to_host(self.array, self.host)

    def view_like(self, part: HostArray) -> ndarray | None:
        """Return the view of the device array that `part` is of the copy, if there is one."""
        layout, runtime = layout_of(part), self.array._runtime
        if layout is None or not fits_a_device(part) or not self.array._layout.is_dense:
            return None
        dtype, shift = canonical(part.dtype), part.ctypes.data - self.host.ctypes.data
        if runtime.working(dtype) != part.dtype or dtype.itemsize > self.array.itemsize:
            return None
        if shift % dtype.itemsize:
            return None
        return view(self.array, layout, shift, dtype, part.flags.writeable)


class RoundTrip:
    """The arrays of one call. Its steps are `gather`, `to_host`, `write_back` and `to_device`."""

    def __init__(self, is_device_named: bool = False) -> None:
        self._is_device_named = is_device_named
        # These three go by the identity of the argument, so one that is given twice stays one.
        self.arrays: dict[int, ndarray] = {}
        self.copies: dict[int, Copy] = {}
        self._host_arrays: dict[int, HostArray] = {}

    def gather(self, nest: Any) -> None:
        def note(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray):
                self._host_arrays[id(leaf)] = leaf
            elif isinstance(array := own(leaf), Tensor._public):
                self.arrays[id(leaf)] = array
            return leaf

        mapped(nest, note)

    def runtime(self, *others: Any) -> Runtime:
        return runtime_of((*self.arrays.values(), *others))

    def to_host(self, nest: Any) -> Any:
        def copied(leaf: Any) -> Any:
            key = id(leaf)
            if key in self.arrays and key not in self.copies:
                self.copies[key] = Copy.of(leaf, self.arrays[key])
            return self.copies[key].host if key in self.copies else leaf

        return mapped(nest, copied)

    def write_back(self) -> list[ndarray]:
        """Return the arrays that were written to."""
        return [copy.array for copy in self.copies.values() if copy.write_back()]

    def to_device(self, result: Any, runtime: Runtime) -> Any:
        return mapped(result, lambda leaf: self._returned(leaf, runtime))

    def _returned(self, leaf: Any, runtime: Runtime) -> Any:
        if isinstance(leaf, ctypes.Array) and self.arrays:
            raise TypeError("C code cannot write to a device array: give it asnumpy(x), a copy")
        if not isinstance(leaf, np.ndarray):
            return uploaded(leaf, runtime) if self.arrays else leaf
        if id(leaf) in self._host_arrays or self._views_host_memory(leaf):
            return leaf
        found = counterpart(leaf, self.copies.values())
        return uploaded(leaf, runtime, self._is_device_named) if found is None else found

    def _views_host_memory(self, result: HostArray) -> bool:
        """Tell whether the caller could see a write to `result`, which an upload would lose."""
        given = self._host_arrays.values()
        parts = [part for each in given for part in (each, getattr(each, "mask", None))]
        return writes_to_shared_memory(result) or any(
            owner_of(part) is owner_of(result) for part in parts
        )


def counterpart(host: HostArray, copies: Iterable[Copy]) -> Any:
    """Return what stands on the device for one of the copies or a view of one, or else None."""
    for copy in copies:
        if host is copy.host:
            return copy.given
        if np.may_share_memory(host, copy.host):
            if (part := copy.view_like(host)) is not None:
                return part
            return read_only(uploaded(host, copy.array._runtime), copy.array)
    return None


def read_only(array: Any, source: ndarray) -> Any:
    """Refuse writes to a stand-in for a view of `source`, since they would not reach that.

    A host array takes them again once nothing is left to miss them, as after `asmatrix(zeros(n))`.
    """
    if isinstance(array, np.ndarray) and array.flags.writeable and source.flags.writeable:
        owner = source if source.base is None else source.base
        # The callback is given the reference, which counts as `write=True`.
        facts_about(source)[read_only] = weakref.ref(owner, array.setflags)  # type: ignore[arg-type]
    array.setflags(write=False)
    return array
