"""What a Fourier transform is asked for, once its arguments have been checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xarrgpu._dtypes import DType, real_part
from xarrgpu._engine.layout import Layout, strided
from xarrgpu._functions.shapes import resized
from xarrgpu._kernels.geometry import Shape, dense_strides


class Step(NamedTuple):
    """An axis, and the number of samples that it is cut or padded to."""

    axis: int
    length: int


class Request(NamedTuple):
    name: str
    steps: Sequence[Step]
    # The complex type to compute in.
    dtype: DType
    is_inverse: bool
    # Whether the last step has a real side, and whether the terms on its other side are conjugated.
    is_real: bool
    is_hermitian: bool
    # The result is divided by this power of the number of samples.
    power: float
    # The axes of the result, from outermost to innermost in memory.
    order: Shape

    @property
    def ends_real(self) -> bool:
        return self.is_real and self.is_inverse

    @property
    def scale(self) -> float:
        return 1 / math.pow(math.prod(step.length for step in self.steps), self.power)

    @property
    def result_dtype(self) -> DType:
        return real_part(self.dtype) if self.ends_real else self.dtype

    def one_by_one(self) -> list[Request]:
        """Return a request for each step, in NumPy's order, which matters if an axis repeats."""
        *others, last = self.steps
        each = [self._replace(steps=[step], is_real=False) for step in others]
        each.append(self._replace(steps=[last]))
        return each if self.ends_real else each[::-1]

    def layout(self, shape: Shape) -> Layout:
        return strided(shape, dense_strides(shape, self.order))

    def result_layout(self, shape: Shape) -> Layout:
        for each in self.one_by_one():
            ((axis, length),), is_halved = each.steps, each.is_real and not self.is_inverse
            shape = resized(shape, axis, length // 2 + 1 if is_halved else length)
        return self.layout(shape)
