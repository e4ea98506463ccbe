"""The state of an array, and the ways to make a stored one."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar
from weakref import ref

from xarrgpu._dtypes import DType
from xarrgpu._errors import OutOfMemoryError
from xarrgpu._runtime.pool import block_size
from xarrgpu._runtime.runtime import Runtime, Scope
from xarrgpu._tensor.form import Value, stored_form
from xarrgpu._tensor.layout import Layout
from xarrgpu._tensor.region import Allocation, Region, View

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# A pending array may be larger than memory, to be reduced. From this size that would take hours.
ABSURD_SIZE = 1 << 48


class Tensor:
    """The base of `ndarray`, which the layers below it work with.

    `_value` is replaced whole, under the device's lock, so one read of it is always consistent.
    """

    __slots__ = (
        "__weakref__",
        "_anchor",
        "_base",
        "_home",
        "_is_updated",
        "_layout",
        "_recomputed",
        "_scope",
        "_used_at",
        "_value",
    )

    # `ndarray` puts itself here: the one place where the layers below reach up to it.
    _public: ClassVar[type[ndarray]]

    _value: Value
    _layout: Layout
    # Views only: the array that owns the memory.
    _base: ndarray
    _anchor: object
    # Pending arrays only: where they will run, the device's launch count at their last use, and
    # the number of times that they have probably been recomputed since their first.
    _scope: Scope
    _used_at: int
    _recomputed: int
    # Also: whether it has been updated in place, and if so, any memory that it had and returns to.
    _is_updated: bool
    _home: Allocation | None


def wrap(runtime: Runtime, dtype: DType, region: Region) -> ndarray:
    array = object.__new__(Tensor._public)
    array._value = (runtime.stored_forms.get(dtype) or stored_form(runtime, dtype), (region,), ())
    array._layout = region.layout
    if type(region) is View:
        region.itemsize = dtype.itemsize
        array._anchor = region.allocation.anchor
    return array


def allocate(runtime: Runtime, dtype: DType, layout: Layout) -> ndarray:
    """Return an array with new, unwritten memory from the current pool."""
    stream, pool, _ = runtime.scope.get()
    allocation = Allocation(pool._take(bytes_for(layout, dtype), stream), pool, layout)
    array = object.__new__(Tensor._public)
    array._value = (
        runtime.stored_forms.get(dtype) or stored_form(runtime, dtype),
        (allocation,),
        (),
    )
    array._layout = layout
    allocation.holder = ref(array)
    return array


def refusal(runtime: Runtime, layout: Layout, dtype: DType) -> OutOfMemoryError:
    """Return the error for an array that is too large to try."""
    return runtime.scope.get().pool._refusal(bytes_for(layout, dtype))


def refuse_if_absurd(runtime: Runtime, layout: Layout, dtype: DType) -> None:
    """For a function that would do real work before it came to its result."""
    if layout.size >= ABSURD_SIZE:
        raise refusal(runtime, layout, dtype)


@lru_cache(4096)
def bytes_for(layout: Layout, dtype: DType) -> int:
    nbytes = layout.size * dtype.itemsize
    if nbytes > sys.maxsize:
        raise ValueError(f"an array of {dtype} with shape {layout.shape} is too big")
    return block_size(nbytes)
