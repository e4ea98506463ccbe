"""Several axes of an operand that a routine counts through with one index."""

from __future__ import annotations

import math
from typing import NamedTuple

from xarrgpu._kernels.geometry import Geometry, Shape, Strides


class Axes(NamedTuple):
    """At least one axis, outermost first, with strides in elements."""

    shape: Shape
    strides: Strides

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_even(self) -> bool:
        """Whether one stride leads from each element to the next."""
        return len(self.shape) == 1


def even(extent: int, stride: int) -> Axes:
    return Axes((extent,), (stride,))


def merged(shape: Shape, strides: Strides) -> Axes:
    """Return the same elements in C order, with as few axes as can be."""
    geometry = Geometry(shape, [strides], range(len(shape)))
    return Axes(geometry.shape, geometry.strides[0])


def addressing(**named: Axes) -> tuple[dict[str, int], dict[str, object]]:
    """Return a routine's integers, and macros `NAME(i)` for the offset of each `i`th element."""
    integers: dict[str, int] = {}
    macros: dict[str, object] = {}
    for name, axes in named.items():
        # A GPU takes several times as long to divide in 64 bits.
        kind = "i64" if axes.is_even or axes.size >> 32 else "u32"
        index, terms = f"({kind})(i)", []
        for axis in reversed(range(len(axes.shape))):
            integers[f"{name}_stride{axis}"] = axes.strides[axis]
            position = index
            if axis:
                integers[f"{name}_extent{axis}"] = axes.shape[axis]
                extent = f"({kind})c->arguments.{name}_extent{axis}"
                position, index = f"{index} % {extent}", f"{index} / {extent}"
            terms.append(f"(i64)({position}) * c->arguments.{name}_stride{axis}")
        macros[f"{name.upper()}(i)"] = f"({' + '.join(terms)})"
    return integers, macros
