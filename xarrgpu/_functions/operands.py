"""Turns what users pass into operands: arrays on one device, and scalars."""

from __future__ import annotations

import operator
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import MAX_RANK, DType, HostArray, canonical, refusal
from xarrgpu._engine.form import Term, scalar_form
from xarrgpu._engine.operators import PACKERS
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import upload
from xarrgpu._errors import HostOnlyError
from xarrgpu._functions.xarray_objects import has_our_chunks, without_labels
from xarrgpu._kernels.geometry import Shape
from xarrgpu._kernels.program import slot_bytes
from xarrgpu._runtime.device import Device
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

ArrayLike: TypeAlias = Any
Scalar: TypeAlias = bool | int | float | complex | np.generic
Normalised: TypeAlias = "ndarray | Scalar"

PYTHON_SCALARS = (bool, int, float, complex)

T = TypeVar("T")

_SEQUENCES = (list, tuple)
_BY_SCALAR_TYPE = {np.dtype(code).type: canonical(code) for code in "?bBhHiIlLqQefdFD"}
NUMBER_TYPES = frozenset((*PYTHON_SCALARS, *_BY_SCALAR_TYPE))
_ANY_STREAM = nullcontext()
_HOST_TYPES = frozenset((*PYTHON_SCALARS, np.ndarray, list, tuple))


def own(operand: ArrayLike) -> ArrayLike:
    """Return another library's device array as ours on the same memory, and the rest as it is."""
    if isinstance(operand, Tensor) or type(operand) in _HOST_TYPES:
        return operand
    data = without_labels(operand)
    return data if isinstance(data, Tensor) else Tensor._public._from_native(data)


def own_or_computed(operand: ArrayLike) -> ArrayLike:
    """Like `own`, but compute a Dask array of our chunks too, which NumPy would then download."""
    if isinstance(operand, Tensor) or type(operand) in _HOST_TYPES:
        return operand
    data = own(operand)
    return data.compute() if has_our_chunks(data) else data


def holds_arrays(data: object) -> bool:
    """Tell whether `data` is a list or a tuple with a device array in it, at any depth."""
    return isinstance(data, _SEQUENCES) and next(_nested(data, Tensor), None) is not None


def _nested(data: Sequence[Any], kind: type[T]) -> Iterator[T]:
    """Yield the instances of `kind` in nested lists. Plain numbers are passed over at C's speed."""
    rows = [data]
    # A list that holds itself has no last level.
    for _ in range(MAX_RANK):
        types = set(map(type, chain.from_iterable(rows)))
        if any(issubclass(each, kind) for each in types):
            yield from (item for item in chain.from_iterable(rows) if isinstance(item, kind))
        if not any(issubclass(each, _SEQUENCES) for each in types):
            return
        rows = [item for item in chain.from_iterable(rows) if isinstance(item, _SEQUENCES)]


def runtime_of(operands: Iterable[ArrayLike]) -> Runtime:
    """Return the device of the arrays among `operands`, or the current one if there are none."""
    found = None
    for operand in operands:
        if isinstance(operand, _SEQUENCES):
            # That a list's other arrays are on this device is checked when it is assembled.
            operand = next(_nested(operand, Tensor), None)
        if isinstance(operand, Tensor):
            runtime = operand._runtime
            runtime.check_open()
            if found is not None and runtime is not found:
                raise ValueError(
                    f"the operands are on two devices, {found.device} and {runtime.device}: "
                    "move one with to_device"
                )
            found = runtime
    return found or Device()._runtime


def normalise(*given: ArrayLike) -> tuple[Runtime, list[Normalised]]:
    """Return each operand as an array on the common device, or as a scalar."""
    # The usual case needs no conversion: arrays on one open device, and Python's scalars.
    found = None
    for operand in given:
        if isinstance(operand, Tensor) and found in (None, operand._runtime):
            found = operand._runtime
        elif type(operand) not in PYTHON_SCALARS:
            break
    else:
        if found is not None and found.closed_because is None:
            return found, list(given)
    operands = [own_or_computed(operand) for operand in given]
    runtime = runtime_of(operands)
    return runtime, [_normalised(runtime, operand) for operand in operands]


def _normalised(runtime: Runtime, operand: ArrayLike) -> Normalised:
    if isinstance(operand, Tensor) or type(operand) in PYTHON_SCALARS:
        return cast("ndarray", operand)
    if holds_arrays(operand):
        return _assembled(operand)
    host = host_array(operand)
    dtype = canonical(host.dtype)
    return (
        cast(Scalar, host[()]) if host.ndim == 0 else upload(runtime, host, runtime.implicit(dtype))
    )


def _assembled(nested: Sequence[Any]) -> ndarray:
    # `placement` imports this module.
    from xarrgpu._functions.placement import assemble

    return assemble(nested)


class ByteOrderError(TypeError):
    """A foreign byte order was asked for, which only a host array can have."""


class HostSubclass(np.ndarray[Any, Any]):
    """The base of a program's own subclasses of `ndarray`, which NumPy computes with."""


class _NotNumbersError(TypeError, ValueError):
    """Strings or objects do not convert. NumPy raises either type for that, so this is both."""


def host_array(data: ArrayLike, dtype: DType | None = None) -> HostArray:
    """Convert host data as NumPy would, but never drop a mask. An array of numbers is not cast."""
    found = inner_array(data, dtype)
    return np.asarray(found, dtype) if isinstance(found, Tensor) else found


def bare(data: ArrayLike) -> ArrayLike:
    """Drop a mask or the class of a matrix, as NumPy does for a subscript or an assigned value."""
    return np.asarray(data) if isinstance(data, np.ndarray) else data


def inner_array(data: ArrayLike, dtype: DType | None = None) -> HostArray | ndarray:
    """Like `host_array`, but return the device array that an object's `__array__` gives."""
    if type(data) is not np.ndarray:
        _refuse_masks(data)
        if isinstance(data, HostSubclass):
            raise HostOnlyError(f"the subclass {type(data).__name__} is {HostOnlyError.MARK}")
        if isinstance(data, np.matrix):
            raise HostOnlyError(f"np.matrix is {HostOnlyError.MARK}: use asarray(m) and @")
    if isinstance(data, np.ndarray) and (dtype is None or data.dtype.kind not in "OSTUV"):
        return np.asarray(data)
    try:
        return np.asarray(data, dtype)
    except synchronous((TypeError, ValueError)) as error:
        # Under `import xarrgpu as np`, a user's `__array__` returns our array.
        if hasattr(type(data), "__array__") and isinstance(inner := data.__array__(), Tensor):
            return cast("ndarray", inner)
        if dtype is None or (found := np.asarray(data).dtype).kind in "biufc":
            raise
        raise _NotNumbersError(f"{error}; {refusal(found)}") from error


def _refuse_masks(data: ArrayLike) -> None:
    # Until somebody has imported that module, there are no masked arrays.
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if masked is not None and (
        isinstance(data, masked)
        or (isinstance(data, _SEQUENCES) and next(_nested(data, masked), None) is not None)
    ):
        raise HostOnlyError(f"masked arrays are {HostOnlyError.MARK}: pass data.filled(value)")


def as_array(operand: ArrayLike, runtime: Runtime | None = None) -> ndarray:
    """Return `operand` as an array; host data goes to `runtime`, or to the current device."""
    if isinstance(operand, Tensor) or isinstance(operand := own_or_computed(operand), Tensor):
        if operand._runtime.careful:
            operand._runtime.check_open()
        return operand  # type: ignore[return-value]
    if holds_arrays(operand):
        return _assembled(operand)
    found = inner_array(operand)
    if isinstance(found, Tensor) and runtime in (None, runtime_of((found,))):
        return found
    host, runtime = np.asarray(found), runtime or Device()._runtime
    return upload(runtime, host, runtime.implicit(canonical(host.dtype)))


def scalar_term(runtime: Runtime, host: HostArray) -> Term:
    """Return the expression for a 0-d host array, which travels as a kernel argument."""
    return (
        scalar_form(runtime, host.dtype),
        (),
        (host.tobytes().ljust(slot_bytes(host.dtype), b"\0"),),
    )


def converted_scalar(runtime: Runtime, scalar: Scalar, dtype: DType) -> Term:
    """Convert a scalar operand. A Python integer that does not fit raises OverflowError."""
    if type(scalar) in (int, float) and dtype in PACKERS:
        try:
            return scalar_form(runtime, dtype), (), (PACKERS[dtype](scalar),)
        except synchronous((struct.error, OverflowError)):
            pass
    with np.errstate(all="ignore"):
        return scalar_term(runtime, np.array(scalar, dtype))


def named_dtype(runtime: Runtime, dtype: DTypeLike | None) -> DType:
    """Return a type that the user asked for. None and Python's own types do not name a width."""
    if type(dtype) is type and (known := _BY_SCALAR_TYPE.get(dtype)) is not None:
        return runtime.explicit(known)
    if dtype is None or dtype is float or dtype is complex:
        return runtime.implicit(canonical(dtype))
    if not np.dtype(dtype).isnative:
        raise ByteOrderError(
            f"a device array has the native byte order, not {np.dtype(dtype)}: "
            "convert on the host, as in asnumpy(x).astype(dtype)"
        )
    return runtime.explicit(canonical(dtype))


def as_shape(shape: Any) -> Shape:
    try:
        extents: Shape = (operator.index(shape),)
    except synchronous(TypeError):
        if not isinstance(shape, Iterable):
            raise TypeError(f"a shape is an integer or a sequence of them, not {shape!r}") from None
        extents = tuple([operator.index(extent) for extent in shape])
    if len(extents) > MAX_RANK:
        raise ValueError(f"an array has at most {MAX_RANK} dimensions, not {len(extents)}")
    return extents


def new_shape(shape: Any) -> Shape:
    extents = as_shape(shape)
    if any(extent < 0 for extent in extents):
        raise ValueError(f"negative dimensions are not allowed: {extents}")
    return extents


def on_stream(stream: Stream | None, array: Tensor) -> AbstractContextManager[object]:
    """Return the context for a `stream=` argument."""
    if stream is None:
        return _ANY_STREAM
    if not isinstance(stream, Stream):
        raise TypeError(f"stream must be an xarrgpu.Stream, not {type(stream).__name__}")
    runtime = array._runtime
    if stream._runtime is not runtime:
        raise ValueError(f"the stream is on {stream.device}, but the array is on {runtime.device}")
    return stream


def as_arrays(*given: ArrayLike) -> list[ndarray]:
    """Return every operand as an array on their common device."""
    operands = [own(operand) for operand in given]
    runtime = runtime_of(operands)
    return [as_array(operand, runtime) for operand in operands]


def input_array(x: ArrayLike, *others: ArrayLike) -> ndarray:
    """Return `x` as an array; host data goes to the device of the other arguments."""
    return as_array(x, None if isinstance(x, Tensor) else runtime_of(map(own, (x, *others))))
