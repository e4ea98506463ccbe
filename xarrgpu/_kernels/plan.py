"""What a generator is asked for, and what it returns."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from xarrgpu._backends.base import Launch
from xarrgpu._dtypes import DType, HostArray
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import Program


class Plan(NamedTuple):
    """A launch, ready for its places: the inputs, the outputs, then any scratch memory."""

    launch: Launch
    scratch_bytes: int = 0


class Generators(Protocol):
    """The three generators. Each evaluates a program at every position of a non-empty geometry."""

    def map(self, program: Program, geometry: Geometry) -> Plan:
        """Store each result. The geometry's operands are the inputs, then the outputs."""

    def reduce(self, program: Program, geometry: Geometry, operator: Operation) -> Plan:
        """Combine all results into one output. The geometry's operands are the inputs."""

    def scan(self, program: Program, geometry: Geometry, operator: Operation) -> Plan:
        """Scan, and store each running total. The geometry's operands are as for `map`."""

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        """Scan the second result, a flag, and store the first at the count of flags before it.

        The outputs are `room` elements `stride` apart, and the int64 count of all flags. The
        geometry's operands are the inputs.
        """


def initial(operator: Operation, dtype: DType) -> HostArray:
    """Return where a reduction starts. As in NumPy, a sum of negative zeros is positive."""
    return np.zeros((), dtype) if operator is ops.ADD else neutral(operator, dtype)


def neutral(operator: Operation, dtype: DType) -> HostArray:
    """Return the value that `operator` ignores."""
    if operator is ops.ADD:
        # Only the negative zero leaves both zeros as they are.
        return np.array(complex(-0.0, -0.0) if dtype.kind == "c" else -0.0).astype(dtype)
    lowest = operator is ops.MAXIMUM
    if dtype.kind == "b":
        return np.array(not lowest)
    if dtype.kind in "iu":
        return np.array(np.iinfo(dtype).min if lowest else np.iinfo(dtype).max, dtype)
    bound = -np.inf if lowest else np.inf
    return np.array(complex(bound, bound) if dtype.kind == "c" else bound, dtype)
