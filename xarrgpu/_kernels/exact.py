"""The work for which NumPy gives the bits that any device would, and generators for just that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, cast

import numpy as np

from xarrgpu._backends.base import Place
from xarrgpu._kernels import host_ufuncs
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_blocks import Work, whole
from xarrgpu._kernels.host_frames import Host
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.plan import Lines, Plan
from xarrgpu._kernels.program import LEAVES, Program

_TABLE = frozenset([each for each in vars(ops).values() if isinstance(each, Operation)])
_EXACT_ON_COMPLEX = frozenset(
    [
        *(ops.CAST, ops.GATHER, ops.WHERE, ops.IMAG, ops.COMPLEX, ops.CONJUGATE),
        *(ops.ADD, ops.SUBTRACT, ops.NEGATIVE, ops.POSITIVE, ops.EQUAL, ops.NOT_EQUAL),
    ]
)
# The types that a device computes in float32.
IN_FLOAT32 = frozenset([np.float16, np.float32, np.complex64])
# NumPy's calls compile nothing.
_HOST = Host(cast(Any, None), threads=1)


class Inexact(Exception):
    """A device might give other bits."""


def is_exact(program: Program, exact_float32: bool) -> bool:
    """`exact_float32` is the device's trait."""
    nodes = program.nodes
    for operation, dtype, args in nodes:
        if operation not in _TABLE or (dtype.type in IN_FLOAT32 and not exact_float32):
            return False
        if operation in LEAVES:
            continue
        if any(nodes[arg].dtype.kind == "c" for arg in args):
            if operation not in _EXACT_ON_COMPLEX:
                return False
        elif operation.approximate and dtype.kind not in "iu":
            return False
    return True


def _plan(work: Work) -> Plan:
    return Plan(lambda queue, places, scalars: work(places, scalars))


def _require_any_order(operator: Operation | None, program: Program) -> None:
    if operator is not None and program.output_dtypes[0].kind in "fc":
        raise Inexact


class ExactGenerators:
    """Their launches take places in host memory, and no queue. The programs must be exact.

    Planning or launching raises `Inexact` where the order of a fold would show in its result.
    """

    def __getattr__(self, name: str) -> NoReturn:
        """Any other generator is left to the device."""
        raise AttributeError(name) if name.startswith("_") else Inexact

    def map(self, program: Program, geometry: Geometry) -> Plan:
        return _plan(whole(program, geometry))

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        _require_any_order(operator, program)
        return _plan(host_ufuncs.scatter_work(_HOST, program, geometry, operator))

    def tally(self, program: Program, geometry: Geometry, bins: int) -> Plan:
        return self.scatter(program, geometry, ops.ADD)

    def reduce(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Plan:
        kinds = {dtype.kind for dtype in fold.dtypes}
        selects = all(
            operation in (*LEAVES, *ops.EXTREMES) for operation, _, _ in fold.combine.nodes
        )
        if "c" in kinds or ("f" in kinds and not (selects or fold.counts_places)):
            raise Inexact
        work = host_ufuncs.reduce_work(_HOST, program, geometry, fold, lines)
        if "f" not in kinds or fold.counts_places:
            return _plan(work)
        values_of = whole(program, geometry)

        def unless_zeros_differ(places: Sequence[Place], scalars: bytes) -> None:
            values = values_of(places, scalars)[0]
            if (np.signbit(values) & (values == 0)).any():
                raise Inexact
            work(places, scalars)

        return _plan(unless_zeros_differ)

    def scan(self, program: Program, geometry: Geometry, operator: Operation, lines: Lines) -> Plan:
        _require_any_order(operator, program)
        inputs = geometry.of_operands(range(len(program.input_dtypes)))
        return _plan(host_ufuncs.scan_work(_HOST, program, inputs, operator, lines))

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        return _plan(host_ufuncs.compact_work(_HOST, program, geometry, room, stride))
