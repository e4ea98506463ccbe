"""The argument that stands for memory which a group shares."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import DTypeLike

from xarrgpu._dtypes import canonical
from xarrgpu._functions.operands import new_shape


class LocalMemory:
    """An array that each group of a launch gets for itself, with no values in it yet.

    It is a `__local` argument in OpenCL, `extern __shared__` memory in CUDA, and a scratch array
    in a Python version.
    """

    __slots__ = ("_description",)

    def __init__(self, shape: Any, dtype: DTypeLike) -> None:
        self._description = new_shape(shape), canonical(dtype)
        if not self.nbytes:
            raise ValueError(f"local memory cannot be empty, as the shape {shape} is")

    @property
    def nbytes(self) -> int:
        """The bytes that each group gets."""
        shape, dtype = self._description
        return math.prod(shape) * dtype.itemsize

    def __repr__(self) -> str:
        return "LocalMemory({}, '{}')".format(*self._description)
