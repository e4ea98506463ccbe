"""Another library's array, as either exchange protocol describes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xarrgpu._dtypes import MAX_RANK, DType
from xarrgpu._kernels.geometry import dense_strides


class Lent(NamedTuple):
    """The first element lies `offset` bytes after `handle`, and `strides` count bytes too."""

    handle: int
    offset: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    def flaw(self, address: int) -> str | None:
        """Say why no array can be made of it, given the address of the first element."""
        itemsize = self.dtype.itemsize
        if len(self.shape) > MAX_RANK or min(self.shape, default=0) < 0:
            return f"{self.shape} is not the shape of an array"
        if len(self.strides) != len(self.shape):
            return f"it has the shape {self.shape}, but the strides {self.strides}"
        if self.is_empty:
            return None
        if not self.handle:
            return "its pointer is null"
        if any(each % itemsize for each in (address, *self.strides)):
            return f"its elements of {self.dtype} are not aligned to {itemsize} bytes"
        return None

    def check(self, address: int, producer: object) -> None:
        """Raise DLPack's error if it has a flaw."""
        if flaw := self.flaw(address):
            raise BufferError(f"this {type(producer).__name__} cannot be shared: {flaw}")


def byte_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Return the strides of order C, in bytes."""
    return tuple([step * itemsize for step in dense_strides(tuple(shape))])


def extent(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """Return how many bytes of an array lie before its first element, and how many it spans."""
    if 0 in shape:
        return 0, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return -sum([reach for reach in reaches if reach < 0]), sum(map(abs, reaches)) + itemsize
