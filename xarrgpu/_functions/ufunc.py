"""The callable objects behind the elementwise functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._functions import operators
from xarrgpu._functions.application import apply, apply_into, output_array
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._kernels.operations import Operation
from xarrgpu._tensor.tensor import Tensor

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

BY_NUMPY_UFUNC: dict[np.ufunc, Ufunc] = {}


class Ufunc:
    """An elementwise function with the type rules of NumPy's ufunc of the same name."""

    def __init__(self, operation: Operation) -> None:
        assert operation.ufunc is not None
        self.__name__ = operation.name
        self.nin = operation.ufunc.nin
        self._operation = operation
        self._as_operator: Callable[..., ndarray] = (
            operators.unary(operation) if self.nin == 1 else operators.binary(operation)
        )
        BY_NUMPY_UFUNC[operation.ufunc] = self

    def __call__(
        self, *operands: ArrayLike, out: ArrayLike = None, dtype: DTypeLike | None = None
    ) -> ndarray:
        if len(operands) != self.nin:
            if len(operands) != self.nin + 1 or out is not None:
                raise TypeError(f"{self.__name__} takes {self.nin} operands, not {len(operands)}")
            operands, out = operands[:-1], operands[-1]
        if out is not None:
            given: ndarray = out[0] if isinstance(out, tuple) and len(out) == 1 else out
            apply_into(output_array(given), self._operation, *operands, dtype=dtype)
            return given
        if dtype is None and isinstance(operands[0], Tensor):
            result = self._as_operator(*operands)
            if result is not NotImplemented:
                return result
        return apply(self._operation, *operands, dtype=dtype)

    def __repr__(self) -> str:
        return f"<xarrgpu ufunc {self.__name__}>"
