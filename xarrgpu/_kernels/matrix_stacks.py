"""What the routines that factorise a stack of matrices have in common."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from xarrgpu._backends.base import Launch
from xarrgpu._dtypes import DType, real_part
from xarrgpu._kernels.axes import Axes, addressing, even, merged
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_types import literal, value_type
from xarrgpu._kernels.geometry import Shape, Strides
from xarrgpu._kernels.matmul import arithmetic
from xarrgpu._kernels.routines import Definitions, c_routine
from xarrgpu._kernels.source import source_file
from xarrgpu._runtime.runtime import Runtime

# The local memory of a group, beyond which a compute unit would hold too few of them.
LOCAL_BYTES = 48 << 10
# The threads of a group that has several matrices.
SHARED_GROUP = 128
_LEAST_CAPACITY = 64


def power_of_two(count: int, least: int) -> int:
    """Round up, so that few kernels serve all sizes."""
    return max(1 << (count - 1).bit_length(), least)


def capacity_for(elements: int, room: int) -> int | None:
    """Return the elements of local memory to compile a kernel with, if there is room."""
    return min(power_of_two(elements, _LEAST_CAPACITY), room) if elements <= room else None


class Stack(NamedTuple):
    """Where the matrices of an operand lie."""

    start: Axes
    row: Axes
    column: Axes


def stack_of(shape: Shape, strides: Strides) -> Stack:
    return Stack(merged(shape[:-2], strides[:-2]), *map(even, shape[-2:], strides[-2:]))


class StackRoutine(NamedTuple):
    """Its places are the `operands`, which hold `dtype`, and then the `outputs`."""

    runtime: Runtime
    dtype: DType
    working: DType
    operands: Mapping[str, Stack]
    outputs: Mapping[str, DType]
    headers: tuple[str, ...] = ()

    def launch(
        self,
        file: str,
        groups: int,
        threads: int,
        integers: Mapping[str, int],
        macros: Mapping[str, object],
    ) -> Launch:
        strides, offsets = addressing(
            **{
                f"{name}_{part}": axes
                for name, stack in self.operands.items()
                for part, axes in stack._asdict().items()
            }
        )
        steps = arithmetic(self.working, self.runtime.driver.is_gpu, subtracts=True)
        return c_routine(
            self.runtime,
            file,
            groups,
            threads,
            {**dict.fromkeys(self.operands, self.dtype), **self.outputs},
            {**strides, **integers},
            {**offsets, **steps, **macros},
            _definitions(self.dtype, self.working, ("matrix_values.h", *self.headers)),
        )


@cache
def _definitions(stored: DType, working: DType, headers: tuple[str, ...]) -> Definitions:
    real = real_part(working)
    macros = {
        "STORED": value_type(stored),
        "REAL": value_type(real),
        "IS_COMPLEX": int(working.kind == "c"),
        "OF_STORED(name)": f"name##_{value_type(stored)}",
        "OF_VALUE(name)": f"name##_{value_type(working)}",
        "LN2": literal(real.type(math.log(2))),
    }

    def define(renderer: Renderer) -> list[str]:
        renderer.use_types([working])
        lines = [f"#define {name} {text}" for name, text in macros.items()]
        return [*lines, *map(source_file, headers)]

    return define
