"""Turns pending arrays into stored ones, and finds those that must be launched."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, TypeVar
from weakref import ref

from xarrgpu._backends.base import Launch
from xarrgpu._errors import CompileError, OutOfMemoryError
from xarrgpu._kernels import generators
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor.form import Form
from xarrgpu._tensor.layout import Layout
from xarrgpu._tensor.region import Allocation, Region
from xarrgpu._tensor.tensor import Tensor, bytes_for

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_MAX_PLANS = 4096
# In `_used_at`: the array is getting its memory, so the allocator must not launch it again.
LAUNCHING = -2
# Also there: its launch has raised. A traceback may be all that holds it, so only a use retries.
_FAILED = -3
# An array hoards when the inputs that only expressions hold are this many times its own size.
_HOARDING_RATIO = 2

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
        key = (form, layout, *map(_layout_of, regions))
        try:
            kernel, size = runtime.plans.get(key) or remember_plan(
                runtime, key, _plan_launch(form, layout, regions)
            )
            array._used_at = LAUNCHING
            target = Allocation(pool._take(size, stream), pool, layout)
        except (CompileError, OutOfMemoryError) as error:
            array._used_at = _FAILED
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


def _plan_launch(form: Form, layout: Layout, regions: Sequence[Region]) -> tuple[Launch, int]:
    runtime = form.runtime
    runtime.check_open()
    size = bytes_for(layout, form.dtype)
    kernel: Launch = do_nothing
    if layout.size:
        geometry = geometry_of(layout, layout.axes, [*(r.layout for r in regions), layout])
        kernel = generators(runtime).map(form.program, geometry).launch
    return kernel, size


def do_nothing(*_: object) -> None:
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
    references = runtime.pending
    with runtime.lock:
        seen = len(references)
        arrays = [
            array
            for reference in references[:seen]
            if (array := reference()) is not None and array._value[0].pending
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
    if not runtime.pending:
        return
    for array in pending_arrays(runtime):
        if array._used_at not in (LAUNCHING, _FAILED) and _hoards(array):
            try:
                launch(array)
            except (OutOfMemoryError, CompileError):
                # It reports its own error, when it is needed.
                array._used_at = -1


def _hoards(array: Tensor) -> bool:
    form, regions, _ = array._value
    allocations = {region.allocation for region in regions}
    orphaned = sum(each.block.size for each in allocations if each.holder() is None)
    return orphaned > _HOARDING_RATIO * max(array._layout.size * form.dtype.itemsize, 4096)
