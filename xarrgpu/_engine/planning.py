"""Turns a schedule's steps into launches, for one set of layouts."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from xarrgpu._backends.base import CompilingDriver, Launch
from xarrgpu._engine.instructions import Role
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.schedule.graph import Step, View
from xarrgpu._engine.tensor import bytes_for, refusal
from xarrgpu._kernels import generators
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.program import Program
from xarrgpu._runtime.observing import Label, labelled
from xarrgpu._runtime.pool import block_size
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._settings import cpu_threads
from xarrgpu._threads import Crew, Errand
from xarrgpu._threads.interrupts import suppress

MAX_PLANS = 16384
# A kernel has a place for scratch memory that this launch leaves alone.
IDLE_SCRATCH = -1

_Plan = TypeVar("_Plan")


class Planned(NamedTuple):
    launch: Launch | None
    scratch_bytes: int
    # For each output: its layout, and the size of a block for it if it is new.
    outputs: list[tuple[Layout, int]]


def layout_of(view: View, parameters: Sequence[Any]) -> Layout:
    layout: Layout = parameters[view.layout]
    return layout.result if view.is_packed else layout


def plan_step(runtime: Runtime, step: Step, parameters: Sequence[Any]) -> Planned:
    """This compiles, if need be."""
    own, role = step.instruction, step.instruction.role
    inputs = [layout_of(view, parameters) for view in step.inputs]
    layouts = [layout_of(view, parameters) for view in step.outputs]
    kinds = zip(layouts, own.dtypes, own.defines, strict=True)
    outputs = [(layout, bytes_for(layout, dtype) if new else 0) for layout, dtype, new in kinds]
    if role is Role.CALL:
        return Planned(parameters[step.added[0]], 0, outputs)
    if own.program is None:
        return Planned(None, 0, outputs)
    if role is Role.MAP:
        return Planned(_map(runtime, own.program, inputs, layouts), 0, outputs)
    space, generator = parameters[step.added[0]], parameters[step.added[1]]
    plan = generator.plan(generators(runtime), own.program, inputs)
    labelled(
        plan.launch, _label(generator.name, own.program, space, inputs, generator.stored_bytes)
    )
    scratch = plan.scratch_bytes and block_size(plan.scratch_bytes)
    return Planned(plan.launch, IDLE_SCRATCH if plan.has_idle_scratch else scratch, outputs)


def _map(
    runtime: Runtime, program: Program, inputs: list[Layout], outputs: list[Layout]
) -> Launch | None:
    space = outputs[0]
    if not space.size:
        return None
    # Planning takes time and memory in step with the size.
    widest = max(program.output_dtypes, key=attrgetter("itemsize"))
    if space.is_dense and space.size * widest.itemsize > runtime.driver.limits.max_allocation_bytes:
        raise refusal(runtime, space, widest)
    geometry = geometry_of(space, space.axes, [*inputs, *outputs])
    stored = space.size * sum(dtype.itemsize for dtype in program.output_dtypes)
    launch = generators(runtime).map(program, geometry).launch
    return labelled(launch, _label("map", program, space, inputs, stored))


def _label(
    step: str, program: Program, space: Layout, inputs: Sequence[Layout], stored_bytes: int
) -> Label:
    """Name a generated kernel, and count each byte that it must read or write once."""
    nbytes = stored_bytes
    gathered = {node.args[0] for node in program.nodes if node.operation is ops.GATHER}
    tables = {program.nodes[number].args[0] for number in gathered}
    for k, (layout, dtype) in enumerate(zip(inputs, program.input_dtypes, strict=True)):
        if program.input_uses[k] is ops.LOAD:
            nbytes += dtype.itemsize * min(layout.size, layout.high - layout.low)
        elif k in tables:
            nbytes += dtype.itemsize * space.size
    return Label("kernel", program.describe(step), nbytes)


def compile_side_by_side(
    runtime: Runtime, steps: Sequence[Step], parameters: Sequence[Any]
) -> None:
    """Compile the programs that this device has not met, if there are several."""
    if not (isinstance(runtime.driver, CompilingDriver) and runtime.driver.traits.parallel_builds):
        return
    new = {
        s.instruction: s
        for s in steps
        if s.instruction.program and s.instruction not in runtime.plans
    }
    for each in new:
        remember_plan(runtime, each, True)
    if len(new) > 1:
        context = copy_context()

        def compile_one(step: Step) -> None:
            # The caller meets any failure again, in its turn.
            with suppress(Exception):
                context.copy().run(plan_step, runtime, step, parameters)

        errand = Errand(compile_one, new.values())
        errand.start(_compilers(), len(new) - 1)
        errand.take_part()
        errand.wait()


@cache
def _compilers() -> Crew:
    return Crew("compiler", cpu_threads())


def geometry_of(space: Layout, axes: Sequence[int], operands: Sequence[Layout]) -> Geometry:
    return Geometry(space.shape, [layout.strides_in(space.shape) for layout in operands], axes)


def remember_plan(runtime: Runtime, key: object, plan: _Plan) -> _Plan:
    if len(runtime.plans) >= MAX_PLANS:
        runtime.plans.clear()
    runtime.plans[key] = plan
    return plan
