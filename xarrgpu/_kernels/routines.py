"""Kernels that are written out in full, for work that is no map, reduction or scan.

A C routine is a file in `source/` with a `KERNEL run(PARAMETERS)` that starts with `OPEN_CONTEXT`.
It reaches its buffers as `c->name` and its integers as `c->arguments.name`.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from xarrgpu._backends.base import CompilingDriver, Launch, Place
from xarrgpu._dtypes import DType
from xarrgpu._kernels.budgets import kernel_for
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_operands import render_context
from xarrgpu._kernels.c_types import storage_type
from xarrgpu._kernels.geometry import Shape, Strides
from xarrgpu._kernels.source import routine_name, source_file
from xarrgpu._runtime.runtime import Runtime

# An array's type, shape and strides in elements.
Description = tuple[DType, Shape, Strides]
# Renders the operations that a routine is made for. Equal ones must give the same text.
Definitions = Callable[[Renderer], Sequence[str]]


def c_routine(
    runtime: Runtime,
    file: str,
    groups: int,
    group_size: int,
    buffers: Mapping[str, DType],
    integers: Mapping[str, int],
    macros: Mapping[str, object],
    definitions: Definitions | None = None,
) -> Launch:
    """Return the launch of `file`. Its places are the buffers, in order.

    The driver may refuse the kernel, so plan and call this under `within_budget`.
    """
    driver = runtime.driver
    assert isinstance(driver, CompilingDriver)

    def describe() -> tuple[str, str]:
        pointers = [(storage_type(dtype), name) for name, dtype in buffers.items()]
        renderer = Renderer(buffers.values())
        defined = definitions(renderer) if definitions else ()
        parts = [
            f"#define GROUP_SIZE {group_size}",
            renderer.helpers(),
            *(f"#define {name} {value}" for name, value in macros.items()),
            render_context(pointers, [f"i64 {name};" for name in integers]),
            *defined,
            source_file(file),
        ]
        return routine_name(file), "\n".join(parts)

    key = (file, definitions, *buffers.items(), *integers, *macros.items())
    kernel = kernel_for(driver, runtime.kernels, key, group_size, describe)
    fixed = struct.pack(f"{len(integers)}q", *integers.values())
    return kernel.bind(groups, len(buffers), fixed, 0)


def host_routine(function: Callable[..., object], arrays: Sequence[Description]) -> Launch:
    """Return the launch that calls `function` with a NumPy view of each place."""
    quiet = np.errstate(all="ignore")(function)

    def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
        views = [
            np.ndarray(shape, dtype, at.memory, at.offset, [n * dtype.itemsize for n in strides])
            for at, (dtype, shape, strides) in zip(places, arrays, strict=True)
        ]
        queue.submit(partial(quiet, *views), sum(view.nbytes for view in views))

    return launch
