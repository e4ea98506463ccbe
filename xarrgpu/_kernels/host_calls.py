"""Runs single steps with numba, where NumPy evaluates the rest of a program."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from xarrgpu._dtypes import BOOL, HostArray
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.host_compiling import DEVICELESS, compiled
from xarrgpu._kernels.host_words import RECORD, RECORDS
from xarrgpu._kernels.numba_stages import body_of
from xarrgpu._kernels.procedure import Call, Procedure, result
from xarrgpu._kernels.program import Builder, Program


def on_arrays(program: Program, values: Sequence[HostArray]) -> list[HostArray]:
    """Return the results for inputs that are tables, 0-d, or of one shape."""
    uses = zip(values, program.input_uses, strict=False)
    shapes = [value.shape if use is ops.LOAD else () for value, use in uses]
    shape = max(shapes, default=())
    outputs = [np.empty(shape, dtype) for dtype in program.output_dtypes]
    arrays = [*(np.asarray(value, order="C") for value in values[: len(shapes)]), *outputs]
    key = (program, program.outputs, tuple(not each for each in shapes), True)
    body = compiled(DEVICELESS, key, program.describe(), lambda: body_of(*key).source())
    # A body of one stage needs nothing of its frame but the operands.
    frame = np.zeros(RECORDS + RECORD * len(arrays), np.int64)
    frame[RECORDS::RECORD] = [array.ctypes.data for array in arrays]
    body.ctypes(frame.ctypes.data, 0, outputs[0].size)
    return outputs


@lru_cache(1024)
def call_of(procedure: Procedure) -> Call:
    call = Call(procedure, lambda *values: on_arrays(alone, values))
    builder = Builder()
    inputs = [
        builder.add(ops.TABLE if each.is_table else ops.LOAD, each.dtype, slot)
        for slot, each in enumerate(procedure.operands)
    ]
    node, results = builder.add(call, BOOL, *inputs), enumerate(procedure.results)
    alone = builder.finish(*[builder.add(result(n), each.dtype, node) for n, each in results])
    return call
