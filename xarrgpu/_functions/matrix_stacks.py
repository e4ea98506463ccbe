"""What the functions that factorise a stack of matrices by our own kernels have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._backends.base import Launch
from xarrgpu._dtypes import FLOAT64, DType
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import label_for, submit
from xarrgpu._engine.transfer import download
from xarrgpu._functions.repeated_elements import cast
from xarrgpu._kernels.budgets import Budget, within_budget
from xarrgpu._kernels.geometry import Shape
from xarrgpu._kernels.matrix_stacks import StackRoutine, stack_of
from xarrgpu._runtime.observing import labelled
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def working_dtype(runtime: Runtime, dtype: DType) -> DType:
    """As in NumPy, single precision is decomposed in double, and then rounded."""
    return runtime.working(np.promote_types(dtype, FLOAT64))


def all_are_set(flags: ndarray) -> bool:
    return b"\0" not in download(flags).tobytes()


def run_on_stack(
    name: str,
    plan: Callable[[StackRoutine, Budget], Launch | None],
    array: ndarray,
    dtype: DType,
    outputs: Mapping[str, tuple[DType, Shape]],
) -> list[ndarray] | None:
    """Record a kernel that reads `array` as `dtype`. Return its outputs, if it has a plan."""
    runtime, array = array._runtime, cast(array, dtype)
    operands = {"matrices": stack_of(array.shape, array._layout.strides)}
    kinds = {output: kind for output, (kind, _) in outputs.items()}
    routine = StackRoutine(runtime, dtype, working_dtype(runtime, dtype), operands, kinds)
    if (work := within_budget(runtime.driver, partial(plan, routine))) is None:
        return None
    results = [allocate(runtime, kind, dense(shape)) for kind, shape in outputs.values()]
    submit(labelled(work, label_for(name, (array, *results))), (array,), results)
    return results
