"""Traces a user's step on stand-ins for its arguments, and runs what it recorded on real ones."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar
from weakref import ref

import numpy as np

from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.entering import HAD_NO_VALUES
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.form import Form
from xarrgpu._engine.instructions import Code, Role, Use
from xarrgpu._engine.layout import SCALAR, Layout, copied
from xarrgpu._engine.memory import may_overlap
from xarrgpu._engine.pinned import Pinned, Supplier
from xarrgpu._engine.recording import record
from xarrgpu._engine.tensor import Tensor, array_on
from xarrgpu._engine.tracing import Trace
from xarrgpu._engine.transfer import upload
from xarrgpu._engine.variables import new_variables
from xarrgpu._runtime import capturing
from xarrgpu._runtime.device import open_runtimes
from xarrgpu._runtime.observing import label_of
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_Result = TypeVar("_Result")
# From arrays to new arrays, whose shapes and types follow from theirs.
Routine: TypeAlias = Callable[[Sequence["ndarray"]], list["ndarray"]]

# Libraries may count on this alignment, which the stand-ins seemed to have.
_ALIGNMENT = 16


class Spot(NamedTuple):
    """An array of the traced run, without its buffer."""

    slot: int
    form: Form
    layout: Layout
    offset: int


class _HostCall(NamedTuple):
    routine: Routine
    inputs: list[Spot]
    outputs: list[Spot]


class _Cut(NamedTuple):
    """The counts of the instructions and parameters before a stage's end, and what follows it."""

    length: int
    width: int
    suppliers: list[Supplier]
    call: _HostCall | None


class StepTrace(Trace):
    """The tasks that the step spawns record here too, so the device's lock guards it."""

    def __init__(self, name: str, runtime: Runtime, examples: Sequence[Tensor]) -> None:
        super().__init__([Buffer() for _ in examples])
        self.capture = capturing.Capture(name)
        self._runtime, self._outer_scope = runtime, runtime.scope.get()
        self._arguments = [
            Spot(slot, each._form, _like_a_copy(each._layout), 0)
            for slot, each in enumerate(examples)
        ]
        self._results: list[Spot] = []
        self._cuts: list[_Cut] = []
        self._suppliers: list[Supplier] = []
        self._variables = 0
        self._own: list[ref[Buffer]] = []

    def __bool__(self) -> bool:
        """A context that was copied in the step may outlive it."""
        return self.capture.is_recording

    def append(
        self,
        code: Code,
        operands: Sequence[Buffer],
        fresh: Sequence[Buffer],
        parameters: Sequence[Any],
    ) -> None:
        with self._runtime.lock:
            if self:
                super().append(code, operands, fresh, parameters)
                return
        record(self._runtime, code, operands, fresh, parameters)

    def refuse_memory(self) -> None:
        self.capture.refuse("hand an array to another library", "each replay has other memory.")

    def constant(self, upload: Callable[[], Any]) -> Any:
        return self._outside(upload)

    def _outside(self, call: Callable[[], _Result]) -> _Result:
        scope = self._runtime.scope
        inner = scope.get()
        try:
            scope.set(self._outer_scope)
            return capturing.during(None, call)
        finally:
            scope.set(inner)

    def variables(self, supply: Supplier, count: int) -> Sequence[bytes]:
        """Return scalars for which each replay has `supply` give the values."""
        with self._runtime.lock:
            made = new_variables(self._variables, count)
            self._variables += count
            self._suppliers.append(supply)
        return made

    def call(self, routine: Routine, arrays: Sequence[ndarray]) -> list[ndarray]:
        found = self._outside(lambda: routine([*map(_probe, arrays)]))
        results = [array_on(Buffer(), each._form, _like_a_copy(each._layout)) for each in found]
        with self._runtime.lock:
            self._made.update([each._buffer for each in results])
            self._cut(_HostCall(routine, [*map(self._spot, arrays)], [*map(self._spot, results)]))
        return results

    def _cut(self, call: _HostCall | None) -> None:
        self._cuts.append(_Cut(self.node.length, len(self.parameters), self._suppliers, call))
        self._suppliers, self._variables = [], 0

    def _spot(self, array: Tensor) -> Spot:
        return Spot(self._enter(array._buffer), array._form, array._layout, array._offset)

    def follow(self, step: Callable[[list[ndarray]], Sequence[ndarray]]) -> CapturedStep:
        """Call `step` with the stand-ins. It returns the arrays that each replay is to return."""
        runtime, opened = self._runtime, open_runtimes()
        call: Callable[[], None] = partial(self.run, runtime, partial(self._follow, step))
        for other in opened:
            if other is not runtime:
                call = partial(_Elsewhere(self.capture, other, runtime).run, other, call)
        try:
            capturing.during(self.capture, call)
            if others := {*open_runtimes()} - {*opened}:
                _Elsewhere(self.capture, others.pop(), runtime).refuse_memory()
        finally:
            with runtime.lock:
                self.capture.is_recording = False
        return self._finish()

    def _follow(self, step: Callable[[list[ndarray]], Sequence[ndarray]]) -> None:
        arguments = [array_on(self.buffers[s.slot], s.form, s.layout) for s in self._arguments]
        for result in step(arguments):
            if not self._can_return(result):
                result = copy_as(result, _like_a_copy(result._layout))
            with self._runtime.lock:
                self._results.append(self._spot(result))

    def _can_return(self, array: ndarray) -> bool:
        """Tell whether it is all of a new buffer, which no other result has."""
        owner, slot = array if array._base is None else array._base, self.slot_of(array._buffer)
        return (
            self.has_made(array._buffer)
            and array._is_writable
            and array._layout.is_dense
            and array.nbytes == owner.nbytes
            and all(each.slot != slot for each in self._results)
        )

    def _finish(self) -> CapturedStep:
        self._cut(None)
        buffers, count = self.buffers, len(self._arguments)
        own = [*buffers[:count], *self._made]
        if any(buffer.facts and HAD_NO_VALUES in buffer.facts for buffer in own):
            self.capture.refuse(
                "give an array to another thread",
                "do that work in the step itself, or through xarrgpu.spawn.",
            )
        outer = {n: b for n, b in enumerate(buffers) if n >= count and not self.has_made(b)}
        uses, parameters = self.node.uses(), self.parameters
        stages = _stages(self._runtime, uses, parameters, self._cuts, self._results)
        self._own = [*map(ref, own)]
        self.buffers, self._slots, self._made = [], {}, set()
        return CapturedStep(self._arguments, outer, stages, self._results, uses, parameters)

    def has_escaped(self) -> bool:
        """Tell afterwards whether anything still holds an array of the run."""
        if any(each() is not None for each in self._own):
            gc.collect()
        return any(each() is not None for each in self._own)


class _Elsewhere(Trace):
    """Stands in for the tapes of another device."""

    def __init__(self, capture: capturing.Capture, runtime: Runtime, home: Runtime) -> None:
        super().__init__()
        self._capture, self._devices = capture, (runtime.device, home.device)

    def __bool__(self) -> bool:
        return self._capture.is_recording

    def refuse_memory(self, *_: object) -> None:
        self._capture.refuse(f"work on {self._devices[0]}", f"it replays on {self._devices[1]}.")

    append = constant = refuse_memory  # type: ignore[assignment]


def _like_a_copy(layout: Layout) -> Layout:
    return layout if layout is SCALAR else copied(layout, "K")


def _probe(array: Tensor) -> ndarray:
    """Return values like an array's that any routine accepts: its matrices are identities."""
    shape, dtype = array._layout.shape, array.dtype
    values = np.eye(*shape[-2:], dtype=dtype) if len(shape) > 1 else np.ones((), dtype)
    return upload(array._runtime, np.broadcast_to(values, shape), dtype, "C")


def _stages(
    runtime: Runtime,
    uses: list[Use],
    parameters: list[Any],
    cuts: list[_Cut],
    results: list[Spot],
) -> list[tuple[Pinned | _HostCall, list[int]]]:
    """Return the stages, each with the slots that it is the last to use."""
    stages: list[tuple[Pinned | _HostCall, list[int]]] = []
    wanted = {spot.slot for spot in results}

    def add(stage: Pinned | _HostCall, slots: Sequence[int]) -> None:
        stages.append((stage, [*{*slots} - wanted]))
        wanted.update(slots)

    for before, cut in reversed([*zip([_Cut(0, 1, [], None), *cuts], cuts, strict=False)]):
        if cut.call is not None:
            add(cut.call, [spot.slot for spot in (*cut.call.inputs, *cut.call.outputs)])
        if (own := uses[before.length : cut.length]) or cut.suppliers:
            pinned = Pinned(
                runtime, own, parameters[before.width : cut.width], cut.suppliers, wanted
            )
            add(pinned, pinned.reads)
    return stages[::-1]


class CapturedStep:
    """What a step recorded. It holds the buffers that the step reached by itself."""

    def __init__(
        self,
        arguments: list[Spot],
        outer: dict[int, Buffer],
        stages: list[tuple[Pinned | _HostCall, list[int]]],
        results: list[Spot],
        uses: list[Use],
        parameters: list[Any],
    ) -> None:
        self.arguments, self._outer, self._stages, self._results = arguments, outer, stages, results
        self.length = len(uses)
        targets = [(own, slots[own.reads :]) for own, slots in uses]
        given = {*range(len(arguments)), *outer}
        # The slots that it writes to. Those of the arguments are their numbers.
        self.written = given.intersection([slot for _, slots in targets for slot in slots])
        # The scheduler orders plain stores, however they overlap. Whoever recorded any other write
        # may have looked for an overlap first, and have found none.
        self.needs_apart = any(
            not given.isdisjoint(slots) and (own.role is not Role.MAP or len(slots) > 1)
            for own, slots in targets
        )
        labels = [label_of(each) for each in parameters if callable(each)]
        # What an argument's address must be a multiple of.
        self.alignment = max([_ALIGNMENT, *[label.alignment for label in labels if label]])
        self.has_variables = any(isinstance(s, Pinned) and s.has_variables for s, _ in stages)

    def rehearse(self) -> None:
        for stage, _ in self._stages:
            if isinstance(stage, Pinned):
                stage.rehearse()

    def can_take(
        self,
        arrays: Sequence[ndarray],
        copies: Sequence[int],
        overlap: Callable[[ndarray, ndarray], bool],
    ) -> bool:
        """Tell whether a run allows for how the arrays overlap, if those numbered are copied."""
        if not (self.written and arrays and (copies or self.needs_apart)):
            return True
        buffers = {*[array._buffer for array in arrays], *self._outer.values()}
        if len(buffers) == len(arrays) + len(self._outer) and not arrays[0]._runtime.careful:
            return True
        for n in range(len(arrays)) if self.needs_apart else copies:
            array, is_written = arrays[n], n in self.written
            for m, other in enumerate(arrays):
                if m != n and (is_written or m in self.written) and overlap(array, other):
                    return False
            rivals = [b for slot, b in self._outer.items() if is_written or slot in self.written]
            if any(may_overlap(array, array_on(each, array._form, SCALAR)) for each in rivals):
                return False
        return True

    def run(self, arrays: Sequence[ndarray]) -> list[ndarray]:
        """The arrays lie as the stand-ins did."""
        buffers, offsets = self._outer.copy(), {}
        for slot, array in enumerate(arrays):
            buffers[slot], offsets[slot] = array._buffer, array._offset
        for stage, ended in self._stages:
            if isinstance(stage, Pinned):
                shifts = [offsets.get(slot, 0) for slot in stage.reads]
                made = stage.run([buffers[slot] for slot in stage.reads], shifts)
                buffers.update(zip(stage.makes, made, strict=True))
            else:
                _call(stage, buffers, offsets)
            for slot in ended:
                del buffers[slot]
        return [array_on(buffers[s.slot], s.form, s.layout, s.offset) for s in self._results]


def _call(call: _HostCall, buffers: dict[int, Buffer], offsets: dict[int, int]) -> None:
    inputs = [
        array_on(buffers[slot], form, layout, offset + offsets.get(slot, 0))
        for slot, form, layout, offset in call.inputs
    ]
    for spot, found in zip(call.outputs, call.routine(inputs), strict=True):
        assert (found._form, found._layout.shape) == (spot.form, spot.layout.shape)
        if found._layout is not spot.layout or found._offset:
            found = copy_as(found, spot.layout)
        buffers[spot.slot] = found._buffer


def call_with_host(routine: Routine, arrays: Sequence[ndarray]) -> list[ndarray]:
    """Call a routine that waits, allocates as it goes, or works on the host.

    It cannot be traced, so each replay of a captured step calls it again.
    """
    trace = arrays[0]._runtime.scope.get().trace
    if trace and isinstance(trace, StepTrace):
        return trace.call(routine, arrays)
    if trace:
        trace.refuse_memory()
    return routine(arrays)


def scalars_from(runtime: Runtime, supply: Supplier, count: int) -> Sequence[bytes]:
    """Return the `count` packed scalars of `supply`, which each replay of a step asks again."""
    trace = runtime.scope.get().trace
    if trace and isinstance(trace, StepTrace):
        return trace.variables(supply, count)
    if trace:
        trace.refuse_memory()
    return supply()


def lasting(runtime: Runtime, upload: Callable[[], ndarray]) -> ndarray:
    """Return the array that `upload` makes, with values even in a trace. Nobody may write to it."""
    trace = runtime.scope.get().trace
    return trace.constant(upload) if trace else upload()
