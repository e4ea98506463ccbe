"""What every reduction shares: its axes, its mask, its starting value and its output."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL, FLOAT16, FLOAT32, INT64, UINT64, DType, canonical
from xarrgpu._engine import folding
from xarrgpu._engine.calls import one_call
from xarrgpu._engine.layout import Layout, broadcasts_to, result_layout
from xarrgpu._engine.tensor import Tensor
from xarrgpu._functions.application import constant, elementwise, warn_if_imaginary_is_lost
from xarrgpu._functions.elementwise import astype
from xarrgpu._functions.manipulation import broadcast_to
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    input_array,
    named_dtype,
    normalise,
    runtime_of,
)
from xarrgpu._functions.outputs import as_mask, check_output, deliver
from xarrgpu._functions.scalar_stores import as_element
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import neutral, plain
from xarrgpu._kernels.operations import Operation

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

Axis: TypeAlias = int | tuple[int, ...] | None

_SUM_DTYPES = {"b": INT64, "i": INT64, "u": UINT64}


class Reduction(one_call):
    """One call's arguments. As a context manager, it fuses the call's steps."""

    __slots__ = ("array", "axes", "keepdims", "mask", "name", "out")

    def __init__(
        self,
        name: str,
        x: ArrayLike,
        axis: Axis,
        out: ArrayLike,
        keepdims: bool,
        where: ArrayLike = True,
        operand: ArrayLike = None,
    ) -> None:
        """`operand` is a further argument that may be on a device."""
        array = as_array(x) if isinstance(x, Tensor) else input_array(x, out, where, operand)
        self.array, self.name, self.out, self.keepdims = array, name, out, bool(keepdims)
        self._runtime = runtime = array._runtime
        ndim = len(array._layout.shape)
        self.axes: tuple[int, ...] | None
        # NumPy lets a 0-d array have one axis here.
        if axis is None or (ndim == 0 and axis in (0, -1)):
            self.axes = None
        elif type(axis) is int:
            self.axes = (normalize_axis_index(axis, ndim),)
        else:
            self.axes = normalize_axis_tuple(axis, ndim)
        self.mask = None if where is True else as_mask(where, runtime)
        if (mask := self.mask) is not None:
            runtime_of((array, mask))
            if not broadcasts_to(mask.shape, array.shape):
                raise ValueError(f"where= of shape {mask.shape} does not fit shape {array.shape}")
        if out is not None:
            check_output(out, self.layout.shape)

    @property
    def layout(self) -> Layout:
        """The layout of the result."""
        return folding.reduced_layout(self.array._layout, self.axes, self.keepdims)

    @property
    def length(self) -> int:
        """How many elements go into each result, whatever the mask."""
        layout = self.array._layout
        return (
            layout.size
            if self.axes is None
            else math.prod(map(layout.shape.__getitem__, self.axes))
        )

    def leave_out(self, unwanted: ndarray) -> None:
        self.mask = ~unwanted if self.mask is None else self.mask & ~unwanted

    def count(self) -> ndarray | int:
        """Return how many elements the mask lets into each result."""
        if self.mask is None:
            return self.length
        shape = self.array.shape
        mask = self.mask if self.mask.shape == shape else broadcast_to(self.mask, shape)
        return self._folded(ops.ADD, mask, INT64)

    def masked(self, values: ndarray, fill: Any, dtype: DType) -> ndarray:
        """Return `values` with `fill` wherever the mask leaves them out."""
        if self.mask is None:
            return values
        operands, types = (self.mask, values, fill), (BOOL, dtype, dtype)
        layout = result_layout(values._layout)
        return elementwise(self._runtime, ops.WHERE, operands, types, dtype, layout)

    def total(
        self,
        operator: Operation,
        dtype: DType,
        initial: ArrayLike = None,
        of: ndarray | None = None,
    ) -> ndarray:
        """Combine the array's elements, or those `of` one like it, as values of `dtype`."""
        assert operator.ufunc is not None
        values, working = self.array if of is None else of, widened(dtype)
        if initial is None and operator.ufunc.identity is None:
            self._require_elements(operator)
        if values.dtype is not dtype:
            warn_if_imaginary_is_lost(values.dtype, dtype)
        if working is not dtype:
            values = astype(values, dtype, copy=False)
        if self.mask is not None:
            values = self.masked(values, neutral(operator, working)[()], working)
        total = self._folded(operator, values, working)
        if initial is not None:
            if np.ndim(initial):
                raise ValueError(f"initial must be a scalar, not of shape {np.shape(initial)}")
            operands = normalise(total, as_element(initial, dtype))[1][::-1]
            total = elementwise(self._runtime, operator, operands, (working, working), working)
        return total if working is dtype else astype(total, dtype)

    def _require_elements(self, operator: Operation) -> None:
        if self.mask is not None:
            raise ValueError(f"{operator.name} has no identity, so where= needs initial= too")
        if self.array.size == 0 and self.length == 0:
            raise ValueError(
                f"zero-size array of shape {self.array.shape} to reduction operation "
                f"{operator.name}, which has no identity"
            )

    def _folded(self, operator: Operation, values: ndarray, dtype: DType) -> ndarray:
        if values._layout.size:
            return folding.reduce(operator, values, dtype, self.axes, self.keepdims)
        return constant(self._runtime, plain(operator, dtype).start[0].item(), dtype, self.layout)

    def deliver(self, result: ndarray) -> ndarray:
        return result if self.out is None else deliver(result, self.out, self.name, "unsafe")


def sum_dtype(array: ndarray, dtype: DTypeLike | None, out: ArrayLike) -> DType:
    """Return the type in which NumPy adds or multiplies the elements."""
    if dtype is None and out is None:
        return _SUM_DTYPES.get((own_dtype := array.dtype).kind) or own_dtype
    return working_dtype(array, dtype, out)


def working_dtype(array: ndarray, dtype: DTypeLike | None, out: ArrayLike) -> DType:
    """Return the type in which NumPy combines the elements in any other way."""
    runtime = array._runtime
    if dtype is not None:
        return named_dtype(runtime, dtype)
    if out is None:
        return array.dtype
    return runtime.implicit(canonical(np.result_type(array.dtype, out.dtype)))


def widened(dtype: DType) -> DType:
    """Return the type in which `dtype` is added up or compared: float32 for float16."""
    return FLOAT32 if dtype is FLOAT16 else dtype
