"""Evaluates a program with NumPy's ufuncs, a cache-sized block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from xarrgpu._dtypes import BOOL, DType, HostArray
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Access, Geometry
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import LEAVES, Program

BLOCK_SIZE = 1 << 16


def operand_view(
    memory: HostArray, offset: int, program: Program, geometry: Geometry, k: int
) -> HostArray:
    """Return operand `k`: flat if it is dense or a table, one element if it is repeated.

    For offsets, return the geometry's shape and the operand's strides.
    """
    access, use = geometry.accesses[k], program.use_of(k)
    dtype = (program.input_dtypes + program.output_dtypes)[k]
    if use is ops.OFFSET:
        return np.array([geometry.shape, geometry.strides[k]])
    if use is ops.TABLE:
        return rest_of(memory, offset, dtype)
    if access is Access.STRIDED:
        strides = [stride * dtype.itemsize for stride in geometry.strides[k]]
        return np.ndarray(geometry.shape, dtype, memory, offset, strides)
    return np.ndarray(geometry.size if access is Access.DENSE else (), dtype, memory, offset)


def rest_of(memory: HostArray, offset: int, dtype: DType) -> HostArray:
    return np.ndarray((memory.size - offset) // dtype.itemsize, dtype, memory, offset)


class BlockEvaluator:
    def __init__(self, program: Program) -> None:
        self._program = program
        last_use = {
            arg: number
            for number, node in enumerate(program.nodes)
            if node.operation not in LEAVES
            for arg in node.args
        }
        # Dropping each value after its last use keeps the working set in the cache.
        self._dying: list[list[int]] = [[] for _ in program.nodes]
        for value, number in last_use.items():
            if value not in program.outputs:
                self._dying[number].append(value)

    def evaluate(
        self, inputs: Sequence[HostArray], scalars: bytes, start: int, stop: int
    ) -> list[HostArray]:
        """Return the results from position `start` to `stop`. One that doesn't vary may be 0-d."""
        program = self._program
        values: dict[int, HostArray] = {}
        for number, (operation, dtype, args) in enumerate(program.nodes):
            if operation.ufunc is not None:
                value = _apply(operation, [values[arg] for arg in args], stop - start)
            elif operation is ops.LOAD:
                value = read_range(inputs[args[0]], start, stop)
            elif operation is ops.SCALAR:
                value = np.ndarray((), dtype, scalars, program.scalar_offset(args[0]))
            elif operation is ops.CAST:
                value = _cast(values[args[0]], dtype)
            elif operation.numpy is not None:
                value = operation.numpy(*[values[arg] for arg in args])
            elif operation is ops.TABLE:
                value = inputs[args[0]]
            elif operation is ops.GATHER:
                value = values[args[0]].take(values[args[1]])
            elif operation is ops.OFFSET:
                value = _offsets(inputs[args[0]], start, stop)
            elif operation is ops.INDEX:
                value = np.arange(start, stop, dtype=dtype)
            else:
                value = np.array(args[0], dtype)
            values[number] = value
            for dead in self._dying[number]:
                del values[dead]
        return [values[output] for output in program.outputs]


def _apply(operation: Operation, operands: list[HostArray], size: int) -> HostArray:
    """Call the ufunc so that a value is the same whether fused, stored, broadcast or compiled."""
    assert operation.ufunc is not None
    ufunc: Callable[..., HostArray] = operation.numpy or operation.ufunc
    if not operation.approximate:
        result = ufunc(*operands)
        if operation in ops.EXTREMES and result.dtype.kind == "f":
            # Which of two equal zeros NumPy returns depends on its loop.
            result = np.where(operands[0] == operands[1], operands[1], result)
        return result
    # NumPy picks its loop by the strides, and the loops round differently.
    varies = any(operand.ndim for operand in operands)
    result = ufunc(*[contiguous(operand, size if varies else 1) for operand in operands])
    return result if varies else result.reshape(())


def _offsets(axes: HostArray, start: int, stop: int) -> HostArray:
    rest, offsets = np.arange(start, stop), np.zeros(stop - start, np.int64)
    for extent, stride in axes.T[::-1].tolist():
        outer = rest // extent
        if stride:
            offsets += (rest - outer * extent) * stride
        rest = outer
    return offsets


def _cast(value: HostArray, dtype: DType) -> HostArray:
    if value.dtype.kind == "c" and dtype.kind != "c" and dtype != BOOL:
        value = value.real
    if value.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 8:
        # As the compiled kernels do, so that even a value out of range is the same in both.
        value = value.astype(np.int64)
    return value.astype(dtype)


def contiguous(value: HostArray, size: int) -> HostArray:
    return np.ascontiguousarray(value) if value.ndim else np.full(size, value)


def blocks(start: int, stop: int) -> Iterator[tuple[int, int]]:
    for first in range(start, stop, BLOCK_SIZE):
        yield first, min(first + BLOCK_SIZE, stop)


def read_range(view: HostArray, start: int, stop: int) -> HostArray:
    """Return a run of positions, contiguous unless the view is 0-d."""
    if view.ndim == 0:
        return view
    if view.ndim == 1:
        return np.ascontiguousarray(view[start:stop])
    flat = np.empty(stop - start, view.dtype)
    for box, run in _boxes(view, start, flat):
        run[...] = box
    return flat


def write_range(view: HostArray, start: int, stop: int, values: HostArray) -> None:
    if view.ndim == 1:
        view[start:stop] = values
        return
    for box, run in _boxes(view, start, np.broadcast_to(values, stop - start)):
        box[...] = run


def _boxes(view: HostArray, start: int, flat: HostArray) -> Iterator[tuple[HostArray, HostArray]]:
    """Cut the positions from `start` into boxes of `view`, each with its part of `flat`."""
    row_size = math.prod(view.shape[1:])
    row, skipped = divmod(start, row_size)
    if skipped:
        head = row_size - skipped
        yield from _boxes(view[row], skipped, flat[:head])
        row, flat = row + 1, flat[head:]
    rows, tail = divmod(flat.size, row_size)
    if rows:
        yield view[row : row + rows], flat[: rows * row_size].reshape(rows, *view.shape[1:])
    if tail:
        yield from _boxes(view[row + rows], 0, flat[-tail:])
