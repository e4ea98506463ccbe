"""The operations that draw random numbers. Each is a pure function of its operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from xarrgpu._dtypes import FLOAT32, FLOAT64, INT64, UINT64, DType, HostArray
from xarrgpu._kernels import philox, variates
from xarrgpu._kernels.c_types import tag
from xarrgpu._kernels.host_blocks import BLOCK_SIZE
from xarrgpu._kernels.host_calls import on_arrays
from xarrgpu._kernels.host_tiers import NUMBA
from xarrgpu._kernels.lanes import Lanes
from xarrgpu._kernels.operations import LOAD, Operation
from xarrgpu._kernels.program import Builder, Program

# What NumPy takes for each unit of an operation's cost: for its calls, and for each element.
_CALL_SECONDS, _LANE_SECONDS = 2e-6, 1e-9


def _operation(
    function: Callable[..., Lanes],
    result: DType,
    cost: int,
    real: DType | None = None,
    branches: bool = False,
) -> Operation:
    """Describe a function of `philox`, or one of `variates` that computes in the type `real`."""
    code, name = function.__code__, function.__name__
    takes_type = code.co_varnames[code.co_argcount - 1] == "real"
    types = (result.type,) if takes_type else ()
    operands = [f"{{{position}}}" for position in range(code.co_argcount - len(types))]
    arguments = ", ".join([*operands, *(f"np.{each.__name__}" for each in types)])
    module, suffix = ("philox", "") if real is None else ("variates", f"_{tag(real)}")

    def evaluate(*values: HostArray) -> HostArray:
        size = max([value.size for value in values])
        program = _alone(operation, result, *[value.dtype for value in values])
        account = NUMBA.account_of(program, tuple([value.ndim == 0 for value in values]))
        seconds = cost * (_CALL_SECONDS + size * _LANE_SECONDS)
        if size >= BLOCK_SIZE or account.pays(seconds):
            account.is_compiled = True
            return on_arrays(program, values)[0]
        # Before NumPy 2.4, a cast such as `np.int64(a)` warns if `a` has an axis and one element.
        lanes = [value.reshape(()) if value.size == 1 else value for value in values]
        return np.asarray(function(*lanes, *types), result)

    operation = Operation(
        f"random {name}",
        c={"iuf": f"random_{name}{suffix}({', '.join(operands)})"},
        numba={"iuf": f"{module}.{name}({arguments})"},
        cost=cost,
        numpy=evaluate,
        headers=(("philox.h", None), *([] if real is None else [("variates.h", real)])),
        numba_import=f"from xarrgpu._kernels.random_numba import {module}",
        branches=branches,
    )
    return operation


@cache
def _alone(operation: Operation, result: DType, *dtypes: DType) -> Program:
    """Return the program by which numba runs one step, where NumPy evaluates the rest."""
    builder = Builder()
    loads = [builder.add(LOAD, dtype, slot) for slot, dtype in enumerate(dtypes)]
    # `on_arrays` takes only a body of one stage.
    return builder.finish(builder.add(replace(operation, branches=False), result, *loads))


WORD = _operation(philox.word, UINT64, 40)
# The compilers compute the block of these two once.
LOW_WORD = _operation(philox.low_word, UINT64, 32)
HIGH_WORD = _operation(philox.high_word, UINT64, 32)
BOUNDED = _operation(philox.bounded, UINT64, 12)
SCRAMBLED = _operation(philox.scrambled, UINT64, 48)


class Samplers(NamedTuple):
    """The operations that compute in one floating-point type."""

    uniform: Operation
    exponential: Operation
    normal: Operation
    first_gamma: Operation
    gamma: Operation
    exponential_if: Operation
    poisson: Operation
    binomial: Operation
    hypergeometric: Operation
    zipf: Operation
    half_tangent: Operation


SAMPLERS = {
    real: Samplers(
        _operation(variates.uniform, real, 2, real),
        _operation(variates.exponential, real, 16, real),
        _operation(variates.normal, real, 32, real),
        _operation(variates.first_gamma, real, 128, real),
        _operation(variates.gamma, real, 128, real, branches=True),
        _operation(variates.exponential_if, real, 64, real),
        _operation(variates.poisson, INT64, 256, real, branches=True),
        _operation(variates.binomial, INT64, 384, real, branches=True),
        _operation(variates.hypergeometric, INT64, 512, real, branches=True),
        _operation(variates.zipf, INT64, 256, real, branches=True),
        _operation(variates.half_tangent, real, 256, real, branches=True),
    )
    for real in (FLOAT32, FLOAT64)
}
