"""Turns pending arrays into stored ones, and finds those that must be launched."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from itertools import chain
from operator import attrgetter, call
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar
from weakref import ref

from xarrgpu._backends.base import Launch
from xarrgpu._errors import CompileError, OutOfMemoryError
from xarrgpu._kernels import generators
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.program import Program
from xarrgpu._runtime.observing import Label, labelled
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor.form import Form
from xarrgpu._tensor.layout import Layout
from xarrgpu._tensor.region import Allocation, Region
from xarrgpu._tensor.tensor import Tensor, bytes_for
from xarrgpu._tensor.verdicts import Verdict

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_MAX_PLANS = 4096
# In `_used_at`: the array is getting its memory, so the allocator must not launch it again.
LAUNCHING = -2
# Also there: its launch has raised. A traceback may be all that holds it, so only a use retries.
_FAILED = -3
# Above one, since a cached block may be a quarter larger than the array in it.
_HOARDING_RATIO = 1.3
_SMALL_BYTES = 4096

_relieving: ContextVar[bool] = ContextVar("xarrgpu_relieving", default=False)
_Plan = TypeVar("_Plan")
_layout_of = attrgetter("layout")


def launch(array: Tensor) -> Region:
    """Make `array` stored, on the stream and from the pool that it was made under."""
    while True:
        value = array._value
        form, regions, scalars = value
        if not form.pending:
            return regions[0]
        runtime, layout = form.runtime, array._layout
        stream, pool, _ = array._scope
        if runtime.crossings:
            runtime.let_crossings_pass(regions, ())
        key = (form, layout, *map(_layout_of, regions))
        try:
            kernel, size = runtime.plans.get(key) or remember_plan(
                runtime, key, _plan_launch(form, layout, regions)
            )
            array._used_at = LAUNCHING
            target = Allocation(pool._take(size, stream), pool, layout)
        except (CompileError, OutOfMemoryError) as error:
            array._used_at = _FAILED
            runtime.failure = ref(error)
            error.add_note(
                f"It was raised in computing {form.program.describe()} for an array of "
                f"{form.dtype} with shape {layout.shape}."
            )
            raise
        target.holder = ref(array)
        with runtime.lock:
            if array._value is not value:
                continue
            stream._submit(kernel, (*regions, target), len(regions), b"".join(scalars))
            array._value = (form.stored, (target,), ())
        if runtime.careful:
            finish_if_host_sees(stream, regions)
        return target


def map_kernel(form: Form, layout: Layout, regions: Sequence[Region]) -> Launch:
    """Return the launch that stores each result of `form` with `layout`."""
    runtime, program = form.runtime, form.program
    key = ("map", form, layout, *map(_layout_of, regions))
    kernel: Launch | None = runtime.plans.get(key)
    if kernel is None:
        operands = [*map(_layout_of, regions), *[layout] * len(program.outputs)]
        geometry = geometry_of(layout, layout.axes, operands)
        stored = layout.size * sum(dtype.itemsize for dtype in program.output_dtypes)
        label = kernel_label("map", program, layout, regions, stored)
        kernel = labelled(generators(runtime).map(program, geometry).launch, label)
        remember_plan(runtime, key, kernel)
    return kernel


def kernel_label(
    step: str, program: Program, space: Layout, inputs: Sequence[Region], stored_bytes: int
) -> Label:
    """Name a generated kernel, and count each byte that it must read or write once."""
    nbytes = stored_bytes
    for region, dtype, use in zip(inputs, program.input_dtypes, program.input_uses, strict=True):
        layout = region.layout
        if use is ops.LOAD:
            nbytes += dtype.itemsize * min(layout.size, layout.high - layout.low)
        elif use is ops.TABLE and type(region) is not Verdict:
            nbytes += dtype.itemsize * space.size
    return Label("kernel", program.describe(step), nbytes, True)


def _plan_launch(form: Form, layout: Layout, regions: Sequence[Region]) -> tuple[Launch, int]:
    form.runtime.check_open()
    size = bytes_for(layout, form.dtype)
    return map_kernel(form, layout, regions) if layout.size else _do_nothing, size


def _do_nothing(*_: object) -> None:
    """Stand in for the kernel of an empty array."""


def geometry_of(space: Layout, axes: Sequence[int], operands: Sequence[Layout]) -> Geometry:
    return Geometry(space.shape, [layout.strides_in(space.shape) for layout in operands], axes)


def remember_plan(runtime: Runtime, key: object, plan: _Plan) -> _Plan:
    if len(runtime.plans) >= _MAX_PLANS:
        runtime.plans.clear()
    runtime.plans[key] = plan
    return plan


def finish_if_host_sees(stream: Stream, regions: Sequence[Region]) -> None:
    """Wait for work on memory that NumPy code could touch as soon as the call returns."""
    runtime = stream._runtime
    if runtime.careful and runtime.host_visible and any(region.block.shared for region in regions):
        stream._queue.synchronize()


def pending_arrays(runtime: Runtime) -> list[ndarray]:
    """Return the arrays that are still alive and pending, oldest first, and forget the others."""
    if runtime.failure is not None:
        error, runtime.failure = runtime.failure(), None
        forget_temporaries(None if error is None else error.__traceback__)
    references = runtime.pending
    with runtime.lock:
        seen = len(references)
        arrays = [
            array
            for array in map(call, references[:seen])
            if array is not None and array._value[0].pending
        ]
        # Other threads may have appended meanwhile.
        references[:seen] = map(ref, arrays)
    return arrays


def launch_pending(runtime: Runtime, owner: Stream | Pool | None) -> None:
    if runtime.pending:
        for array in pending_arrays(runtime):
            if owner is None or owner in array._scope[:2]:
                launch_unless_failed(array)


def launch_unless_failed(array: Tensor) -> None:
    if array._used_at != _FAILED:
        launch(array)


def launch_hoarders(runtime: Runtime) -> None:
    """Launch the pending arrays that take less memory than the inputs that only they keep alive."""
    if not runtime.pending or _relieving.get():
        return
    arrays = [each for each in pending_arrays(runtime) if each._used_at not in (LAUNCHING, _FAILED)]
    if not arrays:
        return
    token = _relieving.set(True)
    try:
        for array in sorted(_hoarders(arrays), key=_own_bytes):
            try:
                launch(array)
            except (OutOfMemoryError, CompileError):
                # It reports its own error, when it is needed.
                array._used_at = -1
    finally:
        _relieving.reset(token)


def _hoarders(arrays: Sequence[Tensor]) -> list[Tensor]:
    orphans = [
        {region.allocation for region in array._value[1] if region.allocation.holder() is None}
        for array in arrays
    ]
    readers = Counter(chain.from_iterable(orphans))
    return [
        array
        for array, own in zip(arrays, orphans, strict=True)
        if sum(each.block.size / readers[each] for each in own)
        > _HOARDING_RATIO * max(_own_bytes(array), _SMALL_BYTES)
    ]


def _own_bytes(array: Tensor) -> int:
    return array._layout.size * array._value[0].dtype.itemsize


def forget_temporaries(trace: TracebackType | None) -> None:
    """Empty our finished frames in a traceback, whose pending arrays would be launched later."""
    while trace is not None:
        if trace.tb_frame.f_globals.get("__name__", "").startswith("xarrgpu."):
            with contextlib.suppress(RuntimeError):
                trace.tb_frame.clear()
        trace = trace.tb_next
