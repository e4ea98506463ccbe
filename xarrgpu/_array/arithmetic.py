"""An array's operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._errors import HostOnlyError
from xarrgpu._functions.foreign_operands import (
    is_foreign,
    through_numpy,
    update_with_foreign,
    with_foreign,
)
from xarrgpu._functions.inspection import ndim, shape
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.operators import binary, in_place, unary
from xarrgpu._functions.pandas_objects import is_pandas_object
from xarrgpu._functions.products import matmul
from xarrgpu._kernels import operations as ops

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Arithmetic(Tensor):
    __slots__ = ()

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

    def __divmod__(self: Any, other: ArrayLike) -> tuple[ndarray, ndarray]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: ArrayLike) -> tuple[ndarray, ndarray]:
        return other // self, other % self

    @memoised
    def __matmul__(self: Any, other: ArrayLike) -> ndarray:
        if _decides_product(other):
            return with_foreign(np.matmul, self, other, reflected=False)  # type: ignore[no-any-return]
        return _product(self, other, reflected=False)

    def __rmatmul__(self: Any, other: ArrayLike) -> ndarray:
        if _decides_product(other):
            return with_foreign(np.matmul, self, other, reflected=True)  # type: ignore[no-any-return]
        return _product(self, other, reflected=True)

    def __imatmul__(self: Any, other: ArrayLike) -> ndarray:
        if _decides_product(other):
            return update_with_foreign(np.matmul, self, other)  # type: ignore[no-any-return]
        if ndim(other) < 2:
            raise ValueError(f"@= needs a matrix on its right, not shape {shape(other)}")
        return matmul(self, other, out=self)


def _product(x: ndarray, other: ArrayLike, reflected: bool) -> ndarray:
    try:
        return matmul(other, x) if reflected else matmul(x, other)
    except HostOnlyError as error:
        return through_numpy(np.matmul, x, other, reflected, str(error))  # type: ignore[no-any-return]


def _decides_product(other: ArrayLike) -> bool:
    # A product with a Series has no labels, so the matrix can stay on its device.
    return is_foreign(other) and not (is_pandas_object(other) and other.ndim == 1)
