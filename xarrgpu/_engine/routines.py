"""Runs hand-written kernels and library calls on arrays, in stream order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType

from xarrgpu._backends.base import Launch
from xarrgpu._engine import flushing
from xarrgpu._engine.explanation import tell_unrecorded
from xarrgpu._engine.expressions import parameters_of
from xarrgpu._engine.instructions import ANY, Role, instruction
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.memory import evaluate_all, materialize
from xarrgpu._engine.recording import note_work, record
from xarrgpu._engine.region import Region, View
from xarrgpu._engine.tape import listeners
from xarrgpu._engine.tensor import Tensor
from xarrgpu._kernels.routines import Definitions, c_routine, host_routine
from xarrgpu._kernels.source import routine_name
from xarrgpu._runtime.observing import Label, label_of, labelled
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream


def label_for(name: str, arrays: Iterable[Tensor]) -> Label:
    """Return the label of work that goes over each array once."""
    nbytes = sum(array._layout.size * array.dtype.itemsize for array in arrays)
    return Label("kernel", name, nbytes)


def submit(
    work: Launch,
    reads: Sequence[Tensor],
    writes: Sequence[Tensor],
    payload: bytes = b"",
    is_kept: bool = False,
) -> None:
    """Record a launch, whose places are those of `reads` and then of `writes`.

    Unless it `is_kept`, it is dropped if nothing can read what it writes.
    """
    arrays, dtypes = (*reads, *writes), tuple([array.dtype for array in writes])
    runtime = arrays[0]._runtime
    runtime.check_open()
    call = instruction(Role.CALL, len(reads), dtypes, (False,) * len(dtypes), ANY, None, is_kept)
    accesses = [(array._buffer, array._layout, array._offset) for array in arrays]
    parameters = parameters_of(accesses, (payload, work))  # type: ignore[arg-type]
    record(runtime, call, [array._buffer for array in arrays], (), parameters)
    note_work(runtime, max([array._layout.size for array in arrays]))


def submit_now(
    runtime: Runtime,
    work: Launch,
    arrays: Sequence[Tensor],
    reads: int,
    payload: bytes = b"",
    stream: Stream | None = None,
) -> None:
    """Launch work that may do more than write its arrays, of which it only reads the first."""
    scope = runtime.scope.get()
    if scope.trace:
        submit(work, arrays[:reads], arrays[reads:], payload, is_kept=True)
        return
    stream = stream or scope.stream
    places: list[Region] = []
    if runtime.closed_because is not None:
        runtime.check_open()
    with runtime.lock:
        is_idle, left = not runtime.crossings, reads
        for array in arrays:
            buffer = array._buffer
            allocation = buffer.allocation
            is_busy = buffer.tape.is_open or buffer.deferred or (left <= 0 and buffer.readers)
            if allocation is None or is_busy:
                is_idle = False
            else:
                if left <= 0:
                    buffer.facts, buffer.value, allocation.block.is_updated = None, None, True
                offset = array._offset
                places.append(View(allocation, SCALAR, offset) if offset else allocation)
            left -= 1
        if is_idle:
            stream._submit(work, places, reads, payload)
    if not is_idle:
        places = _make_idle(runtime, arrays, reads)
        runtime.let_crossings_pass(places[:reads], places[reads:])
        with runtime.lock:
            stream._submit(work, places := _make_idle(runtime, arrays, reads), reads, payload)
    if listeners:
        with runtime.lock:
            tell_unrecorded(label_of(work), arrays[reads:])
    if runtime.checks.in_doubt:
        # The work may also have read what it can write.
        with runtime.lock:
            runtime.checks.pass_on(places[reads:], places[reads:])
    if runtime.careful and runtime.host_visible and any(each.block.shared for each in places):
        stream._queue.synchronize()


def _make_idle(runtime: Runtime, arrays: Sequence[Tensor], reads: int) -> list[Region]:
    evaluate_all(arrays)
    for array in arrays[reads:]:
        flushing.make_way(runtime, array._buffer)
    return [*map(materialize, arrays)]


def run_kernel(
    file: str,
    groups: int,
    threads: int,
    reads: Mapping[str, Tensor],
    writes: Mapping[str, Tensor],
    integers: Mapping[str, int],
    macros: Mapping[str, object] = MappingProxyType({}),
    definitions: Definitions | None = None,
) -> None:
    """Run a C routine on a device that compiles C. Each pointer is to an array's first element.

    The driver may refuse the kernel, so call this under `within_budget`.
    """
    arrays = {**reads, **writes}
    runtime = next(iter(arrays.values()))._runtime
    runtime.check_open()
    dtypes = {name: array.dtype for name, array in arrays.items()}
    work = c_routine(runtime, file, groups, threads, dtypes, integers, macros, definitions)
    labelled(work, label_for(routine_name(file), arrays.values()))
    submit(work, list(reads.values()), list(writes.values()))


def run_on_host(
    name: str, function: Callable[..., object], reads: Sequence[Tensor], writes: Sequence[Tensor]
) -> None:
    """On a device whose memory is the host's, queue a call with a NumPy view of each array."""
    described = [(a.dtype, a._layout.shape, a._layout.strides) for a in (*reads, *writes)]
    work = host_routine(function, described)
    submit(labelled(work, label_for(name, (*reads, *writes))), reads, writes)
