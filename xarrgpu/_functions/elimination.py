"""Solutions, inverses, determinants and Cholesky factors, as recorded launches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError

from xarrgpu._dtypes import BOOL, DType
from xarrgpu._engine.capturing import call_with_host
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.planning import remember_plan
from xarrgpu._engine.routines import label_for, run_on_host, submit
from xarrgpu._engine.tracing import memoised
from xarrgpu._functions.application import constant
from xarrgpu._functions.matrix_stacks import all_are_set, working_dtype
from xarrgpu._functions.repeated_elements import cast
from xarrgpu._functions.shapes import layout_for
from xarrgpu._kernels.budgets import within_budget
from xarrgpu._kernels.elimination import FALLIBLE, ROUTINES, Systems, plan
from xarrgpu._kernels.elimination_on_host import eliminate_on_host
from xarrgpu._kernels.matrix_stacks import stack_of
from xarrgpu._runtime.observing import labelled

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

FAILURES = {
    "cholesky": "Matrix is not positive definite",
    "inv": "Singular matrix",
    "solve": "Singular matrix",
}
# A GPU's library takes matrices one at a time. It is the faster for fewer than this many,
_MANY_MATRICES = 4
# if they have more than this many rows.
_SMALL_ORDER = 64
# Its determinants cost the host more.
_SMALL_DETERMINANT = 384


def is_eliminated(routine: str, matrices: ndarray) -> bool:
    """Tell whether `eliminate` runs a routine of `numpy.linalg`. The shape alone decides."""
    runtime, shape = matrices._runtime, matrices.shape
    if routine not in ROUTINES:
        return False
    small = _SMALL_ORDER if routine in FALLIBLE else _SMALL_DETERMINANT
    is_large = shape[-1] > small and math.prod(shape[:-2]) < _MANY_MATRICES
    return runtime.host_visible or not (is_large and runtime.driver.libraries)


def checked(routine: str, found: ndarray, flags: ndarray | None = None) -> ndarray:
    """Return the result of a routine that can fail. With flags, wait to learn whether it has."""
    if flags is not None:
        call_with_host(partial(_require_regular, routine), [flags])
    return found


def _require_regular(routine: str, flags: Sequence[ndarray]) -> list[ndarray]:
    if not all_are_set(flags[0]):
        raise LinAlgError(FAILURES[routine])
    return []


@memoised
def eliminate(routine: str, dtype: DType, given: Sequence[ndarray]) -> list[ndarray]:
    """Record it on equal stacks that are not empty. One that can fail adds flags for `checked`."""
    runtime, operands = given[0]._runtime, [cast(operand, dtype) for operand in given]
    matrices, *sides = [stack_of(each.shape, each._layout.strides) for each in operands]
    systems = Systems(
        routine, dtype, working_dtype(runtime, dtype), matrices, sides[0] if sides else None
    )
    shapes = systems.results(given[0].shape[:-2]).values()
    outputs = [allocate(runtime, kind, layout_for(shape)) for kind, shape in shapes]
    if routine in FALLIBLE and (runtime.host_visible or systems.shares_flag):
        outputs.append(constant(runtime, True, BOOL, dense((1,))))
    elif routine in FALLIBLE:
        outputs.append(allocate(runtime, BOOL, dense((systems.batch,))))
    if runtime.host_visible:
        threads = runtime.driver.limits.compute_units
        run_on_host(routine, partial(eliminate_on_host, routine, threads), operands, outputs)
    else:
        _by_kernels(systems, operands, outputs)
    return outputs


def _by_kernels(systems: Systems, operands: Sequence[ndarray], outputs: Sequence[ndarray]) -> None:
    runtime = operands[0]._runtime
    if (found := runtime.plans.get(systems)) is None:
        found = within_budget(runtime.driver, partial(plan, runtime, systems))
        labelled(found.launch, label_for(systems.routine, (*operands, *outputs)))
        remember_plan(runtime, systems, found)
    scratch = [allocate(runtime, kind, dense(shape)) for kind, shape in found.scratch.values()]
    submit(found.launch, operands, [*outputs, *scratch])
