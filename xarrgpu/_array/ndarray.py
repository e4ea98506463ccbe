"""The portable array."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from types import FrameType, GenericAlias, ModuleType
from typing import Any, SupportsIndex, cast

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._array import (
    buffers,
    dispatch,
    dlpack,
    fingerprint,
    host_exchange,
    identity,
    natives,
    reshaping,
    stored_form,
    uncounted_array,
)
from xarrgpu._array.arithmetic import Arithmetic
from xarrgpu._array.builtin_callers import is_read_by_bytearray, refuse_numpy_shuffle
from xarrgpu._array.consumers import is_for_a_plot
from xarrgpu._array.flags import Flags, setflags
from xarrgpu._array.flat import flatiter
from xarrgpu._array.scalars import Convertible
from xarrgpu._callers import redirected, takes_us_for_numpy, user_frame
from xarrgpu._dtypes import HostArray, has_numbers
from xarrgpu._engine import memory
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.tensor import register
from xarrgpu._engine.tracing import memoised
from xarrgpu._errors import HostOnlyError
from xarrgpu._functions import (
    compaction,
    creation,
    elementwise,
    indexing,
    manipulation,
    matrices,
    printing,
    products,
    reductions,
    repeating,
    rounding,
    scans,
    searching,
    selection,
    sorting,
    updates,
)
from xarrgpu._functions.byte_order import with_foreign_dtype
from xarrgpu._functions.byte_swapping import byteswap
from xarrgpu._functions.elements import ElementReader, wants_host_scalars
from xarrgpu._functions.fallback import call_on_host
from xarrgpu._functions.namespace_info import API_VERSIONS
from xarrgpu._functions.numpy_calls import as_method
from xarrgpu._functions.operands import ArrayLike, ByteOrderError, on_stream
from xarrgpu._functions.round_trip import read_only
from xarrgpu._functions.scalar_stores import unchecked
from xarrgpu._runtime.device import Device, DeviceLike
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.stream import Stream

_astype = memoised(elementwise.astype)
_choose = memoised(selection.choose)


class ndarray(Arithmetic, Convertible, metaclass=identity.ArrayType):
    """An array on a CUDA, OpenCL or CPU device that behaves as NumPy's does.

    Elementwise results are computed when they are first needed, fused into as few kernels as
    possible. Make arrays with `asarray`, `zeros`, `arange` and the like.
    """

    __slots__ = ()

    def __new__(
        cls,
        shape: Any,
        dtype: DTypeLike | None = None,
        buffer: Any = None,
        offset: int = 0,
        strides: Any = None,
        order: str | None = "C",
        *,
        device: DeviceLike = None,
    ) -> ndarray:
        """An array on a host buffer is NumPy's, so that the two share their writes."""
        arguments: Any = shape, dtype, buffer, offset, strides, order
        if buffer is None and strides is None:
            made = sys.modules["xarrgpu"].empty(shape, dtype, order, device=device)
        elif buffer is not None and device is not None:
            raise TypeError("an array on a buffer stays where that is: leave out device=")
        elif buffer is not None and not isinstance(buffer, ndarray):
            made = np.ndarray(*arguments)
        else:
            reason = f"a choice of buffer or strides is {HostOnlyError.MARK}"
            made = call_on_host("ndarray", np.ndarray, arguments, {"device": device}, reason)
        return cast(ndarray, made)

    __class__ = identity.apparent_class

    _from_native = staticmethod(natives.from_native)
    _from_host_memory = staticmethod(natives.from_host_memory)

    @property
    def backend(self) -> str:
        """`"cuda"`, `"opencl"` or `"cpu"`."""
        return self.device.backend

    @property
    def device(self) -> Device:
        return self._runtime.device

    @property
    def pool(self) -> Pool | None:
        """The pool that supplies the memory; None for another library's memory."""
        return memory.pool_of(self)

    @property
    def stream(self) -> Stream:
        """The stream that last wrote the memory, or that will."""
        return memory.stream_of(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        reshaping.set_shape(self, shape)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple([stride * self.itemsize for stride in self._layout.strides])

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def base(self) -> ndarray | None:
        """The array whose memory this one is a view of."""
        return self._base

    @property
    def flags(self) -> Flags:
        return Flags(self)

    @property
    def flat(self) -> flatiter:
        return flatiter(self)

    @flat.setter
    def flat(self, value: ArrayLike) -> None:
        self.flat[:] = value

    @property
    @memoised
    def T(self) -> ndarray:
        return manipulation.transpose(self)

    @property
    @memoised
    def mT(self) -> ndarray:
        return manipulation.matrix_transpose(self)

    @property
    @memoised
    def real(self) -> ndarray:
        return manipulation.real(self)

    @real.setter
    def real(self, value: ArrayLike) -> None:
        self.real[...] = unchecked(value)

    @property
    @memoised
    def imag(self) -> ndarray:
        return manipulation.imag(self)

    @imag.setter
    def imag(self, value: ArrayLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set")
        self.imag[...] = value

    get = host_exchange.get
    get_async = host_exchange.get_async
    set = host_exchange.set
    item = host_exchange.item
    tolist = host_exchange.tolist
    tobytes = host_exchange.tobytes
    tofile = host_exchange.tofile
    dump = host_exchange.dump
    dumps = host_exchange.dumps
    native = natives.to_native
    setflags = setflags
    resize = reshaping.resize

    fill = updates.fill
    axpbz = updates.axpbz
    axpbyz = updates.axpbyz
    copy_if = compaction.copy_if
    copy_if_into = compaction.copy_if_into

    clip = memoised(as_method(elementwise.clip))
    ravel = memoised(manipulation.ravel)
    squeeze = memoised(manipulation.squeeze)
    swapaxes = memoised(manipulation.swapaxes)
    repeat = memoised(as_method(repeating.repeat))
    diagonal = memoised(matrices.diagonal)
    trace = memoised(as_method(matrices.trace))
    dot = memoised(as_method(products.dot))
    round = memoised(rounding.round)

    sort = memoised(sorting.sort_in_place)
    partition = memoised(sorting.partition_in_place)
    argsort = memoised(sorting.argsort)
    argpartition = memoised(sorting.argpartition)
    searchsorted = as_method(memoised(searching.searchsorted))

    sum = memoised(as_method(reductions.sum))
    mean = memoised(as_method(reductions.mean))
    var = as_method(memoised(reductions.var))
    std = as_method(memoised(reductions.std))
    min = memoised(reductions.min)
    max = memoised(reductions.max)
    any = memoised(reductions.any)
    all = memoised(reductions.all)
    prod = memoised(as_method(reductions.prod))
    argmin = memoised(reductions.argmin)
    argmax = memoised(reductions.argmax)
    cumsum = memoised(as_method(scans.cumsum))
    cumprod = memoised(as_method(scans.cumprod))

    take = memoised(as_method(selection.take))
    put = selection.put
    nonzero = selection.nonzero

    def astype(self, dtype: DTypeLike | None, *args: Any, **options: Any) -> ndarray:
        """Return the array as another type, with the arguments of `xarrgpu.astype`."""
        try:
            return _astype(self, dtype, *args, **options)
        except ByteOrderError:
            call = (self, dtype, *args), options
            return cast(ndarray, with_foreign_dtype(elementwise.astype, *call))
        except HostOnlyError as error:
            reason = str(error)
        method = np.ndarray.astype if self._layout is not SCALAR else self.dtype.type.astype
        return cast(ndarray, call_on_host("astype", method, (self, dtype, *args), options, reason))

    def choose(self, *choices: ArrayLike, out: ArrayLike = None, mode: str = "raise") -> ndarray:
        return _choose(self, choices[0] if len(choices) == 1 else choices, out, mode)

    def compress(
        self, condition: ArrayLike, axis: int | None = None, out: ArrayLike = None
    ) -> ndarray:
        return selection.compress(condition, self, axis, out)

    def conjugate(self) -> ndarray:
        return elementwise.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    @memoised
    def copy(self, order: str = "C") -> ndarray:
        return elementwise.astype(self, self.dtype, order=order)

    @memoised
    def flatten(self, order: str = "C") -> ndarray:
        return self.ravel(order).copy()

    @memoised
    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> ndarray:
        if not shape:
            raise TypeError("reshape needs a shape")
        return manipulation.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    @memoised
    def transpose(self, *axes: Any) -> ndarray:
        return manipulation.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def view(self, dtype: DTypeLike | None = None, type: Any = None) -> ndarray:
        """Return an array on the same memory, whose bytes are read as `dtype` if that is given."""
        if isinstance(dtype, builtins.type) and issubclass(dtype, (ndarray, np.ndarray)):
            dtype, type = None, dtype
        if type in (None, ndarray):
            if dtype is None or has_numbers(np.dtype(dtype)):
                return manipulation.reinterpret(self, self.dtype if dtype is None else dtype)
            type = np.ndarray
        # No device has such an array, and a write to the host's would not reach this one.
        host = np.array(self)
        viewed = host.view(host.dtype if dtype is None else dtype, type)
        return cast(ndarray, viewed[()] if self._layout is SCALAR else read_only(viewed, self))

    byteswap = byteswap

    def to_device(self, device: DeviceLike, /, *, stream: Stream | None = None) -> ndarray:
        """Return the array on `device`: itself if it is there, or else a copy.

        `stream`, which may be on either device, receives that device's half of the copy.
        """
        target = Device(device)
        is_there = isinstance(stream, Stream) and stream.device is target
        with cast(Stream, stream) if is_there else on_stream(stream, self):
            return self if target is self.device else creation.asarray(self, device=target)

    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item

    def __delitem__(self, key: Any) -> None:
        raise ValueError("cannot delete array elements: xarrgpu.delete makes a copy without them")

    def __class_getitem__(cls, parameters: Any) -> GenericAlias:
        return GenericAlias(cls, parameters)

    def __len__(self) -> int:
        shape = self.shape
        if not shape:
            raise TypeError("len() of a 0-d array")
        if len(shape) > 1:
            refuse_numpy_shuffle(sys._getframe().f_back)
        return shape[0]

    def __iter__(self) -> Iterator[Any]:
        caller = sys._getframe().f_back
        return iter(self.tobytes()) if is_read_by_bytearray(self, caller) else self._items(caller)

    def __reversed__(self) -> Iterator[Any]:
        return (self[::-1] if self.ndim else self)._items(sys._getframe().f_back)

    def _items(self, caller: FrameType | None) -> Iterator[Any]:
        shape = self.shape
        if not shape:
            raise TypeError("iteration over a 0-d array")
        on_host = len(shape) == 1 and wants_host_scalars(caller)
        if on_host and is_for_a_plot(caller):
            return iter(np.asarray(self))
        return map(ElementReader(self).read if on_host else self.__getitem__, range(shape[0]))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool(reductions.any(self == value))

    def __hash__(self) -> int:
        if self._layout is not SCALAR:
            raise TypeError("unhashable type: 'xarrgpu.ndarray'")
        return hash(self.item())

    __array__ = host_exchange.to_numpy
    __buffer__ = buffers.to_buffer
    data = property(buffers.data)
    __bytes__ = host_exchange.to_memory

    def to_numpy(self) -> HostArray:
        """Return `numpy.array(self)`. Without it, matplotlib takes a matrix for its rows."""
        return np.array(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            known = ", ".join(API_VERSIONS)
            raise ValueError(f"the Array API's versions are {known}, not {api_version!r}")
        return sys.modules["xarrgpu"]

    # Above NumPy's array and below Dask's, which picks the library for mixed chunks by this.
    __array_priority__ = 1.0
    __array_function__ = dispatch.array_function
    __array_ufunc__ = dispatch.array_ufunc
    __cuda_array_interface__ = property(natives.to_interface)
    __dlpack__ = dlpack.to_dlpack
    __dlpack_device__ = dlpack.dlpack_device

    def __copy__(self) -> ndarray:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> ndarray:
        return self.copy("K")

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return stored_form.reduce(self, protocol)

    def __reduce__(self) -> tuple[Any, ...]:
        return stored_form.reduce(self, 2)

    __dask_tokenize__ = fingerprint.dask_token

    def __repr__(self) -> str:
        if redirected and (asker := user_frame(sys._getframe())) and takes_us_for_numpy(asker):
            return repr(self._scalar()) if self._layout is SCALAR else printing.array_repr(self)
        return f"{printing.array_repr(self)[:-1]}, device='{self.device}')"

    _repr_inline_ = printing.inline_repr

    def __str__(self) -> str:
        return printing.array_str(self)

    def __format__(self, spec: str) -> str:
        if self.ndim and spec:
            raise TypeError(f"the format {spec!r} is for one number, not for shape {self.shape}")
        return str(self) if self.ndim else format(self._scalar(), spec)


register(ndarray)
uncounted_array.derive_from(ndarray)
