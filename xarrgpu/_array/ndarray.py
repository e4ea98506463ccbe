"""The portable array."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._array import host_exchange, natives
from xarrgpu._dtypes import DType, HostArray
from xarrgpu._functions import (
    compaction,
    creation,
    elementwise,
    indexing,
    manipulation,
    reductions,
    updates,
)
from xarrgpu._functions.namespace_info import API_VERSIONS
from xarrgpu._functions.operands import ArrayLike, as_shape
from xarrgpu._functions.operators import binary, in_place, unary
from xarrgpu._kernels import operations as ops
from xarrgpu._runtime.device import Device, DeviceLike
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor.layout import SCALAR
from xarrgpu._tensor.tensor import Tensor
from xarrgpu._tensor.transfer import download


class Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    writeable: bool


class ndarray(Tensor):
    """An array on a CUDA, OpenCL or CPU device that behaves as NumPy's does.

    Elementwise results are computed when they are first needed, fused into as few kernels as
    possible. Make arrays with `asarray`, `zeros`, `arange` and the like.
    """

    __slots__ = ()

    def __new__(
        cls,
        shape: Any,
        dtype: DTypeLike | None = None,
        *,
        order: str = "C",
        device: DeviceLike = None,
    ) -> ndarray:
        return creation.empty(shape, dtype, order, device=device)

    _from_native = staticmethod(natives.from_native)
    _from_host_memory = staticmethod(natives.from_host_memory)

    @property
    def backend(self) -> str:
        """`"cuda"`, `"opencl"` or `"cpu"`."""
        return self.device.backend

    @property
    def device(self) -> Device:
        return self._value[0].runtime.device

    @property
    def pool(self) -> Pool | None:
        """The pool that supplies the memory; None for another library's memory."""
        form, regions, _ = self._value
        return self._scope.pool if form.pending else regions[0].allocation.pool

    @property
    def stream(self) -> Stream:
        """The stream that last wrote the memory, or that will."""
        form, regions, _ = self._value
        return self._scope.stream if form.pending else regions[0].block.stream

    @property
    def dtype(self) -> DType:
        return self._value[0].dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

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
        return getattr(self, "_base", None)

    @property
    def flags(self) -> Flags:
        form, regions, _ = self._value
        layout = self._layout
        writeable = form.pending or regions[0].writable
        return Flags(layout.is_c_contiguous, layout.is_f_contiguous, writeable)

    @property
    def T(self) -> ndarray:
        return manipulation.transpose(self)

    @property
    def mT(self) -> ndarray:
        return manipulation.matrix_transpose(self)

    @property
    def real(self) -> ndarray:
        return manipulation.real(self)

    @real.setter
    def real(self, value: ArrayLike) -> None:
        self.real[...] = value

    @property
    def imag(self) -> ndarray:
        return manipulation.imag(self)

    @imag.setter
    def imag(self, value: ArrayLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set")
        self.imag[...] = value

    get = host_exchange.get
    set = host_exchange.set
    native = natives.to_native

    fill = updates.fill
    axpbz = updates.axpbz
    axpbyz = updates.axpbyz
    copy_if = compaction.copy_if
    copy_if_into = compaction.copy_if_into

    astype = elementwise.astype
    clip = elementwise.clip
    ravel = manipulation.ravel
    squeeze = manipulation.squeeze
    swapaxes = manipulation.swapaxes

    sum = reductions.sum
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    min = reductions.min
    max = reductions.max
    any = reductions.any
    all = reductions.all
    cumsum = reductions.cumsum

    def conjugate(self) -> ndarray:
        return elementwise.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def copy(self, order: str = "C") -> ndarray:
        return elementwise.astype(self, self.dtype, order=order)

    def flatten(self, order: str = "C") -> ndarray:
        return self.ravel(order).copy()

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> ndarray:
        if not shape:
            raise TypeError("reshape needs a shape")
        return manipulation.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def transpose(self, *axes: Any) -> ndarray:
        return manipulation.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def to_device(self, device: DeviceLike, /) -> ndarray:
        """Return the array on `device`: itself if it is there, or else a copy made via the host."""
        return (
            self if Device(device) is self.device else creation.asarray(self, device=Device(device))
        )

    def item(self, *index: Any) -> Any:
        """Return one element as a Python scalar."""
        if not index:
            if self.size != 1:
                raise ValueError(f"only an array of size 1 is one item, not shape {self.shape}")
            return download(self).item()
        position = as_shape(index[0] if len(index) == 1 else index)
        if len(position) == 1 and self.ndim != 1:
            position = np.unravel_index(range(self.size)[position[0]], self.shape)  # type: ignore[assignment]
        return self[position].item()

    def tolist(self) -> Any:
        return download(self).tolist()

    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[ndarray]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool(reductions.any(self == value))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of an array of shape {self.shape} is ambiguous. "
                "Use a.any() or a.all()"
            )
        return bool(download(self))

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"only an integer scalar can be an index, not an array of {self.dtype}")
        return operator.index(self._scalar())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._scalar(), ndigits)

    def _scalar(self) -> Any:
        if self.shape:
            raise TypeError(f"only a 0-d array converts to a Python scalar, not shape {self.shape}")
        return download(self).item()

    def __hash__(self) -> int:
        if self._layout is not SCALAR:
            raise TypeError("unhashable type: 'xarrgpu.ndarray'")
        return hash(self.item())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError(f"an array on {self.device} needs a copy to become a NumPy array")
        return np.asarray(download(self), dtype)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            known = ", ".join(API_VERSIONS)
            raise ValueError(f"the Array API's versions are {known}, not {api_version!r}")
        return sys.modules["xarrgpu"]

    __array_ufunc__ = host_exchange.array_ufunc

    def __copy__(self) -> ndarray:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> ndarray:
        return self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds only a NumPy array, so it opens on any machine, on the current device.
        return creation.asarray, (download(self),)

    def __repr__(self) -> str:
        return f"{repr(download(self))[:-1]}, device='{self.device}')"

    def __str__(self) -> str:
        return str(download(self))

    def __format__(self, spec: str) -> str:
        return format(download(self), spec)

    __neg__ = unary(ops.NEGATIVE)
    __pos__ = unary(ops.POSITIVE)
    __abs__ = unary(ops.ABSOLUTE)
    __invert__ = unary(ops.INVERT)

    __eq__ = binary(ops.EQUAL)  # type: ignore[assignment]
    __ne__ = binary(ops.NOT_EQUAL)  # type: ignore[assignment]
    __lt__ = binary(ops.LESS)
    __le__ = binary(ops.LESS_EQUAL)
    __gt__ = binary(ops.GREATER)
    __ge__ = binary(ops.GREATER_EQUAL)

    __add__ = binary(ops.ADD)
    __sub__ = binary(ops.SUBTRACT)
    __mul__ = binary(ops.MULTIPLY)
    __truediv__ = binary(ops.DIVIDE)
    __floordiv__ = binary(ops.FLOOR_DIVIDE)
    __mod__ = binary(ops.REMAINDER)
    __pow__ = binary(ops.POWER)
    __and__ = binary(ops.BITWISE_AND)
    __or__ = binary(ops.BITWISE_OR)
    __xor__ = binary(ops.BITWISE_XOR)
    __lshift__ = binary(ops.LEFT_SHIFT)
    __rshift__ = binary(ops.RIGHT_SHIFT)

    __radd__ = binary(ops.ADD, reflected=True)
    __rsub__ = binary(ops.SUBTRACT, reflected=True)
    __rmul__ = binary(ops.MULTIPLY, reflected=True)
    __rtruediv__ = binary(ops.DIVIDE, reflected=True)
    __rfloordiv__ = binary(ops.FLOOR_DIVIDE, reflected=True)
    __rmod__ = binary(ops.REMAINDER, reflected=True)
    __rpow__ = binary(ops.POWER, reflected=True)
    __rand__ = binary(ops.BITWISE_AND, reflected=True)
    __ror__ = binary(ops.BITWISE_OR, reflected=True)
    __rxor__ = binary(ops.BITWISE_XOR, reflected=True)
    __rlshift__ = binary(ops.LEFT_SHIFT, reflected=True)
    __rrshift__ = binary(ops.RIGHT_SHIFT, reflected=True)

    __iadd__ = in_place(ops.ADD)
    __isub__ = in_place(ops.SUBTRACT)
    __imul__ = in_place(ops.MULTIPLY)
    __itruediv__ = in_place(ops.DIVIDE)
    __ifloordiv__ = in_place(ops.FLOOR_DIVIDE)
    __imod__ = in_place(ops.REMAINDER)
    __ipow__ = in_place(ops.POWER)
    __iand__ = in_place(ops.BITWISE_AND)
    __ior__ = in_place(ops.BITWISE_OR)
    __ixor__ = in_place(ops.BITWISE_XOR)
    __ilshift__ = in_place(ops.LEFT_SHIFT)
    __irshift__ = in_place(ops.RIGHT_SHIFT)

    def __divmod__(self, other: ArrayLike) -> tuple[ndarray, ndarray]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike) -> tuple[ndarray, ndarray]:
        return other // self, other % self


Tensor._public = ndarray
