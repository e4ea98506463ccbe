"""Makes the pending arrays of random values from which each distribution is composed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import DTypeLike

from xarrgpu._dtypes import FLOAT32, FLOAT64, INT64, UINT64, DType, HostArray
from xarrgpu._engine.expressions import Operand, combine, copy_as, defer, dtype_of, fuse
from xarrgpu._engine.form import Term, scalar_form
from xarrgpu._engine.layout import SCALAR, broadcast_shape, broadcasts_to, dense
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.writing import assign
from xarrgpu._functions.application import constant, positions
from xarrgpu._functions.elementwise import arctan, exp, where
from xarrgpu._functions.manipulation import in_shape, reshape
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    converted_scalar,
    named_dtype,
    new_shape,
    runtime_of,
)
from xarrgpu._functions.outputs import as_output, deliver
from xarrgpu._functions.random.parameters import Parameter
from xarrgpu._functions.random.state import Philox4x32
from xarrgpu._kernels.geometry import Shape
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.random_operations import (
    BOUNDED,
    HIGH_WORD,
    LOW_WORD,
    SAMPLERS,
    SCRAMBLED,
    WORD,
)

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Draw:
    """One call of a distribution: its device, its shape and its parameters.

    Each method gives values that are independent of all others, and that broadcast with
    `parameters`. They may be flat, so pass what is made of them to `finish`.
    """

    def __init__(
        self,
        bits: Philox4x32,
        size: Any,
        *parameters: Parameter,
        dtype: DTypeLike | None = None,
        out: ArrayLike = None,
    ) -> None:
        self._bits = bits
        self._out = None if out is None else as_output(out, "a draw")
        self.runtime = runtime_of((*parameters, self._out))
        self._widest = self.runtime.working(FLOAT64)
        # A draw of integers needs no float64, so only `finish` can tell whether to refuse.
        self._is_double = dtype is None
        self.real = self._widest if dtype is None else named_dtype(self.runtime, dtype)
        if self.real not in (FLOAT32, FLOAT64):
            raise TypeError(f"Unsupported dtype {self.real}: use float32 or float64")
        if self._out is not None:
            size = _size_of(self._out, size, self.real)
        self.shape = result_shape(size, [each.shape for each in parameters])
        self._is_scalar = size is None and not self.shape
        self.parameters = [self._on_device(each) for each in parameters]
        self._index: Operand = self._word(0)
        self._layout = SCALAR
        if self.shape:
            index = positions(self.runtime, math.prod(self.shape), UINT64)
            # Positions are pending only along one axis, so take the shape as late as possible.
            if len(self.shape) > 1 and any(each.ndim for each in parameters):
                index = reshape(index, self.shape)
            self._index, self._layout = index, index._layout

    def _on_device(self, parameter: Parameter) -> ndarray:
        dtype = self.runtime.working(parameter.dtype)
        if isinstance(parameter, Tensor) or parameter.ndim:
            return as_array(parameter.astype(dtype, copy=False), self.runtime)
        return constant(self.runtime, parameter.item(), dtype)

    def _word(self, value: int) -> Term:
        return converted_scalar(self.runtime, value, UINT64)

    def _apply(self, operation: Operation, dtype: DType, *operands: Operand) -> ndarray:
        return combine(operation, operands, _dtypes(operands), dtype, self._layout)

    def _counters(self) -> list[Term]:
        form = scalar_form(self.runtime, UINT64)
        return [(form, (), (word,)) for word in self._bits._counters(self.runtime)]

    def _bits_of(self, *operations: Operation, index: Operand | None = None) -> list[Term]:
        """Apply each operation to the same new counters."""
        counters = self._index if index is None else index, *self._counters()
        dtypes = _dtypes(counters)
        return [fuse(each, counters, dtypes, UINT64) for each in operations]

    def words(self) -> ndarray:
        """Return 64 random bits for each element."""
        return defer(self._bits_of(WORD)[0], self._layout)

    def bounded(self, largest: ndarray) -> ndarray:
        """Return integers from zero up to and including `largest`. Both are uint64."""
        return self._apply(BOUNDED, UINT64, *self._bits_of(LOW_WORD, HIGH_WORD), largest)

    def distinct(self, count: int) -> ndarray:
        """Return the start of a permutation of `range(count)`, without making the rest."""
        key = self._bits_of(LOW_WORD, HIGH_WORD, index=self._word(0))
        grid = map(self._word, (count.bit_length() // 2, count))
        return self._apply(SCRAMBLED, UINT64, self._index, *key, *grid)

    def uniform(self) -> ndarray:
        return self._apply(SAMPLERS[self.real].uniform, self.real, *self._bits_of(WORD))

    def exponential(self) -> ndarray:
        """Return standard exponential variates, none of which is zero or infinite."""
        return self._apply(SAMPLERS[self.real].exponential, self.real, *self._bits_of(WORD))

    def normal(self) -> ndarray:
        words = self._bits_of(LOW_WORD, HIGH_WORD)
        return self._apply(SAMPLERS[self.real].normal, self.real, *words)

    def gamma_parts(self, shape: ndarray) -> tuple[ndarray, ndarray]:
        """Return gamma variates as `factor * exp(exponent)`, which for a small shape underflows."""
        is_small, samplers = shape < 1, SAMPLERS[self._widest]
        seeds, larger = self.words(), shape + is_small
        first = self._apply(samplers.first_gamma, self._widest, seeds, larger)
        factor = self._apply(samplers.gamma, self._widest, seeds, first, larger)
        operation = SAMPLERS[self.real].exponential_if
        decay = self._apply(operation, self.real, is_small, self._index, *self._counters())
        return factor, where(is_small, -decay / shape, 0)

    def gamma(self, shape: ndarray) -> ndarray:
        factor, exponent = self.gamma_parts(shape)
        return factor * exp(exponent)

    def poisson(self, mean: ndarray) -> ndarray:
        return self._apply(SAMPLERS[self._widest].poisson, INT64, *self._bits_of(WORD), mean)

    def binomial(self, trials: ndarray, chance: ndarray) -> ndarray:
        operation = SAMPLERS[self._widest].binomial
        return self._apply(operation, INT64, *self._bits_of(WORD), trials, chance)

    def hypergeometric(self, good: ndarray, bad: ndarray, sample: ndarray) -> ndarray:
        operation = SAMPLERS[self._widest].hypergeometric
        return self._apply(operation, INT64, *self._bits_of(WORD), good, bad, sample)

    def zipf(self, excess: ndarray) -> ndarray:
        """The exponent is one more than `excess`."""
        return self._apply(SAMPLERS[self._widest].zipf, INT64, *self._bits_of(WORD), excess)

    def von_mises(self, kappa: ndarray) -> ndarray:
        """Return angles round zero."""
        operation = SAMPLERS[self._widest].half_tangent
        return 2 * arctan(self._apply(operation, self._widest, *self._bits_of(WORD), kappa))

    def finish(self, values: ndarray, dtype: DType | None = None) -> ndarray:
        """Return the call's result. As in NumPy, a single value is a Python number."""
        result = self.finish_on_device(values, dtype)
        return cast("ndarray", result.item()) if self._is_scalar else result

    def finish_on_device(self, values: ndarray, dtype: DType | None = None) -> ndarray:
        """Return `values` in the call's shape, cast to `dtype` if one is given."""
        if self._is_double and (dtype or values.dtype).kind == "f":
            self.runtime.implicit(FLOAT64)
        layout = SCALAR if self._is_scalar else dense(values.shape)
        if values._layout is not layout or (dtype is not None and dtype != values.dtype):
            values = copy_as(values, layout, dtype)
        out = self._out
        if isinstance(out, Tensor) and values.shape != self.shape and out._layout.is_c_contiguous:
            # Reshaping the values instead would store them first.
            assign(reshape(out, -1), values)
            return out
        return deliver(in_shape(values, self.shape), out, "a draw")


def _dtypes(operands: Sequence[Operand]) -> tuple[DType, ...]:
    return tuple(map(dtype_of, operands))


def _size_of(out: ndarray | HostArray, size: Any, dtype: DType) -> Shape:
    if out.dtype != dtype:
        raise TypeError(
            f"Supplied output array has the wrong type. Expected {dtype}, got {out.dtype}"
        )
    if size is not None and new_shape(size) != out.shape:
        raise ValueError(f"size {size} must match out.shape {out.shape} when used together")
    return out.shape


def result_shape(size: Any, shapes: list[Shape]) -> Shape:
    """Return the shape of a draw whose parameters have `shapes`."""
    common = broadcast_shape(*shapes)
    if size is None:
        return common
    shape = new_shape(size)
    if not broadcasts_to(common, shape):
        raise ValueError(f"shape mismatch: parameters of shape {common} do not fit size {shape}")
    return shape
