"""One pass of a CPU kernel over a run of positions: by numba, by NumPy, or by both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xarrgpu._dtypes import FLOAT16, DType, HostArray
from xarrgpu._kernels import numba_source
from xarrgpu._kernels.geometry import Access, Geometry, dense_strides
from xarrgpu._kernels.host_blocks import (
    BlockEvaluator,
    blocks,
    contiguous,
    operand_view,
    write_range,
)
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import Program, identity
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._runtime.kernel_cache import KernelCache, host_compiler

# Memory and a byte offset. A queued job holds no array, so the pool can pass the block on.
Span: TypeAlias = tuple[HostArray, int]
# Runs positions `start` to `stop`, and updates the one-element state that the step carries.
Runner: TypeAlias = Callable[[int, int, HostArray], None]
Pass: TypeAlias = Callable[[Sequence[Span], bytes], Runner]
# Returns each result at positions `start` to `stop`, in an array that must not be written to.
Evaluator: TypeAlias = Callable[[int, int], list[HostArray]]
Evaluation: TypeAlias = Callable[[Sequence[Span], bytes], Evaluator]

NO_STATE = np.zeros(1)


class Step(NamedTuple):
    """What a generator does with the results of each block."""

    name: str
    operator: Operation | None = None
    # Of compaction's output, whose span follows those of the geometry's operands.
    room: int = 0
    stride: int = 0


def compiled_pass(program: Program, geometry: Geometry, step: Step, kernels: KernelCache) -> Pass:
    kernel = numba_kernel(
        step.name, program, geometry.accesses, geometry.rank, step.operator, kernels
    )

    def prepare(spans: Sequence[Span], scalars: bytes) -> Runner:
        kept = address_of(spans[len(geometry.accesses)]) if step.name == "compact" else 0
        return runner(kernel, geometry, spans, scalars, (kept, step.room, step.stride))

    return prepare


def runner(
    kernel: Callable[..., None],
    geometry: Geometry,
    spans: Sequence[Span],
    scalars: bytes,
    integers: tuple[int, int, int],
) -> Runner:
    packed = np.frombuffer(scalars, np.uint8).copy()
    addresses = map(address_of, spans[: len(geometry.accesses)])
    arguments = np.array([*addresses, packed.ctypes.data, *integers, *geometry.numbers()], np.int64)

    def run(start: int, stop: int, state: HostArray, _alive: object = packed) -> None:
        kernel(arguments, start, stop, state.ctypes.data)

    return run


def address_of(span: Span) -> int:
    return span[0].ctypes.data + span[1]


def numpy_pass(program: Program, geometry: Geometry, step: Step) -> Pass:
    evaluator = BlockEvaluator(program)
    inputs = len(program.input_dtypes)

    def prepare(spans: Sequence[Span], scalars: bytes) -> Runner:
        views = _views(program, geometry, spans)
        if step.name == "compact":
            dtype, (memory, offset) = program.output_dtypes[0], spans[inputs]
            views.append(np.ndarray(step.room, dtype, memory, offset, step.stride * dtype.itemsize))

        def run(start: int, stop: int, state: HostArray) -> None:
            for first, last in blocks(start, stop):
                results = evaluator.evaluate(views, scalars, first, last)
                if step.name != "map":
                    results = _numpy_step(step, _filled(results, last - first), views[-1:], state)
                for view, result in zip(views[inputs:], results, strict=False):
                    write_range(view, first, last, result)

        return run

    return prepare


def mixed_pass(program: Program, geometry: Geometry, step: Step, kernels: KernelCache) -> Pass:
    """Evaluate with NumPy and take the step with numba, so a sum's order is always the same."""
    evaluator = BlockEvaluator(program)
    inputs = len(program.input_dtypes)
    dtypes = [_movable(dtype) for dtype in program.output_dtypes]
    accesses = (Access.DENSE,) * (len(dtypes) + (step.name == "scan"))
    kernel = numba_kernel(step.name, identity(*dtypes), accesses, 1, step.operator, kernels)

    def prepare(spans: Sequence[Span], scalars: bytes) -> Runner:
        views = _views(program, geometry, spans)
        kept = address_of(spans[inputs]) if step.name == "compact" else 0

        def run(start: int, stop: int, state: HostArray) -> None:
            for first, last in blocks(start, stop):
                arrays = _filled(evaluator.evaluate(views, scalars, first, last), last - first)
                if step.name == "scan":
                    arrays.append(np.empty_like(arrays[0]))
                addresses = [array.ctypes.data for array in arrays]
                arguments = np.array([*addresses, 0, kept, step.room, step.stride], np.int64)
                kernel(arguments, 0, last - first, state.ctypes.data)
                if step.name == "scan":
                    write_range(views[inputs], first, last, arrays[-1])

        return run

    return prepare


def numpy_evaluation(program: Program, geometry: Geometry) -> Evaluation:
    evaluator = BlockEvaluator(program)

    def prepare(spans: Sequence[Span], scalars: bytes) -> Evaluator:
        views = _views(program, geometry, spans)
        return lambda start, stop: _filled(
            evaluator.evaluate(views, scalars, start, stop), stop - start
        )

    return prepare


def compiled_evaluation(program: Program, geometry: Geometry, kernels: KernelCache) -> Evaluation:
    dtypes, inputs = program.output_dtypes, len(program.input_dtypes)
    strides = [*geometry.strides, *[dense_strides(geometry.shape)] * len(dtypes)]
    with_outputs = Geometry(geometry.shape, strides, range(len(geometry.shape)))
    store = compiled_pass(program, with_outputs, Step("map"), kernels)

    def prepare(spans: Sequence[Span], scalars: bytes) -> Evaluator:
        def evaluate(start: int, stop: int) -> list[HostArray]:
            results = [np.empty(stop - start, dtype) for dtype in dtypes]
            # Placed so that position `start` falls on each one's first element.
            outputs = [(result, -start * result.itemsize) for result in results]
            store([*spans[:inputs], *outputs], scalars)(start, stop, NO_STATE)
            return results

        return evaluate

    return prepare


def _movable(dtype: DType) -> DType:
    """Return a type of the same size that numba has."""
    return np.dtype(np.uint16) if dtype == FLOAT16 else dtype


def numba_kernel(
    step: str,
    program: Program,
    accesses: tuple[Access, ...],
    rank: int,
    operator: Operation | ScanSteps | None,
    kernels: KernelCache,
) -> Callable[..., None]:
    key = (step, program, accesses, rank, operator)
    kernel: Callable[..., None] | None = kernels.get(key)
    if kernel is None:

        def build() -> Callable[..., None]:
            from xarrgpu._kernels import numba_support

            return numba_support.build(numba_source.render(*key))

        with host_compiler:
            kernel = kernels.get(key) or kernels.compile(key, program.describe(step), build)
    return kernel


def _views(program: Program, geometry: Geometry, spans: Sequence[Span]) -> list[HostArray]:
    return [operand_view(*spans[k], program, geometry, k) for k in range(len(geometry.accesses))]


def _filled(results: Sequence[HostArray], size: int) -> list[HostArray]:
    return [contiguous(result, size) for result in results]


def _numpy_step(
    step: Step, results: list[HostArray], outputs: Sequence[HostArray], state: HostArray
) -> list[HostArray]:
    """Take the step on one block, and return what is to be stored by position."""
    if step.operator is None:
        found = results[0][results[1]]
        target = outputs[0][int(state[0]) :][: found.size]
        target[...] = found[: target.size]
        state += found.size
        return []
    ufunc = step.operator.ufunc
    assert ufunc is not None
    if step.name == "reduce":
        ufunc(state, ufunc.reduce(results[0], dtype=state.dtype), out=state)
        return []
    totals = ufunc(state, ufunc.accumulate(results[0], dtype=state.dtype))
    state[0] = totals[-1]
    return [totals]
