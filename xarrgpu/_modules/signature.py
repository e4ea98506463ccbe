"""What a kernel takes, whichever way that was found out."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from xarrgpu._dtypes import DType

# By dialect.
LANGUAGES = {"cuda": "CUDA C++", "opencl": "OpenCL C"}


class Element(NamedTuple):
    """A type that is no pointer."""

    name: str
    # Of a vector, that of one lane. None for `void`, and for a type that is only bytes to us.
    dtype: DType | None
    lanes: int = 1
    # Zero where it is not known.
    size: int = 0
    alignment: int = 1

    @classmethod
    def of(cls, name: str, dtype: DType) -> Element:
        return cls(name, dtype, 1, dtype.itemsize, dtype.itemsize)

    @property
    def is_struct(self) -> bool:
        return self.dtype.kind == "V" if self.dtype is not None else self != VOID

    @property
    def width(self) -> int:
        """The lanes of a vector, with its padding."""
        return self.size // self.dtype.itemsize if self.dtype is not None else 1

    @property
    def storage(self) -> DType:
        """The type of one whole element in a NumPy struct."""
        assert self.dtype is not None
        if self.lanes == 1:
            return self.dtype
        lane = np.dtype(self.dtype, metadata={"lanes": self.lanes})
        return np.dtype((lane, (self.width,)))


VOID = Element("void", None)


class Kind(enum.Enum):
    VALUE = enum.auto()
    POINTER = enum.auto()
    # OpenCL's `__constant` pointer.
    CONSTANT = enum.auto()
    # CUDA's `__constant__` variable, which is filled before the launch.
    SYMBOL = enum.auto()
    LOCAL = enum.auto()


class Parameter(NamedTuple):
    # Empty if it has none.
    name: str
    kind: Kind
    element: Element
    is_written: bool = False
    # Of a symbol: the most elements that it holds, or zero if that is not known.
    capacity: int = 0
    # The type as C writes it, with `{}` for the name.
    declarator: str = ""

    def declared(self, name: str) -> str:
        return name.join(self.declarator.rsplit("{}", 1))


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...] = ()
    # Why the kernel cannot be called, if so.
    problem: str | None = None
    # From its attributes: the group that it needs, x first, and its most threads.
    required_group: tuple[int, ...] | None = None
    most_threads: int | None = None
