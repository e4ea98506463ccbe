"""Plans map kernels, and remembers the plans of every generator."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar

from xarrgpu._backends.base import Launch
from xarrgpu._kernels import generators
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.program import Program
from xarrgpu._runtime.observing import Label, labelled
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._tensor.form import Form
from xarrgpu._tensor.layout import Layout
from xarrgpu._tensor.region import Region
from xarrgpu._tensor.tensor import refusal
from xarrgpu._tensor.verdicts import Verdict

_MAX_PLANS = 4096

_Plan = TypeVar("_Plan")
region_layout = attrgetter("layout")


def map_kernel(form: Form, layout: Layout, regions: Sequence[Region]) -> Launch:
    """Return the launch that stores each result of `form` with `layout`."""
    runtime, program = form.runtime, form.program
    key = ("map", form, layout, *map(region_layout, regions))
    kernel: Launch | None = runtime.plans.get(key)
    if kernel is None:
        # Planning takes time and memory in step with the size.
        widest = max(program.output_dtypes, key=attrgetter("itemsize"))
        nbytes = layout.size * widest.itemsize
        if layout.is_dense and nbytes > runtime.driver.limits.max_allocation_bytes:
            raise refusal(runtime, layout, widest)
        operands = [*map(region_layout, regions), *[layout] * len(program.outputs)]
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


def geometry_of(space: Layout, axes: Sequence[int], operands: Sequence[Layout]) -> Geometry:
    return Geometry(space.shape, [layout.strides_in(space.shape) for layout in operands], axes)


def remember_plan(runtime: Runtime, key: object, plan: _Plan) -> _Plan:
    if len(runtime.plans) >= _MAX_PLANS:
        runtime.plans.clear()
    runtime.plans[key] = plan
    return plan


def fit_arguments(runtime: Runtime, places: int, layout: Layout, scalar_bytes: int) -> bool:
    """Tell whether a map's arguments fit the device, even if all its operands are strided."""
    nbytes = 16 * (places + 1) + 8 * len(layout.shape) * (places + 3) + scalar_bytes
    return nbytes <= runtime.driver.traits.argument_bytes


def do_nothing(*_: object) -> None:
    """Stand in for the kernel of an empty array."""
