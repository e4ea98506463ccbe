"""The last pass: when each dead buffer's memory is let go, and which output may take it over."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role
from xarrgpu._engine.schedule.graph import Step, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels import operations as ops


def plan_lifetimes(steps: Sequence[Step], kept: Collection[int], oracle: Oracle) -> None:
    """`kept` are the slots that outlive the steps."""
    last = {view.slot: step for step in steps for view in (*step.inputs, *step.outputs)}
    for slot, step in last.items():
        if slot not in kept:
            step.frees.append(slot)
    for step in steps:
        if step.frees and (step.instruction.role is Role.MAP or step.is_chain):
            _donate(step, oracle)


def _donate(step: Step, oracle: Oracle) -> None:
    spare = [slot for slot in step.frees if all(view.slot != slot for view in step.outputs)]
    for output, is_new in zip(step.outputs, step.instruction.defines, strict=True):
        assert output.dtype is not None
        if (
            is_new
            and spare
            and costs.is_heavy(oracle.elements(output.layout) * output.dtype.itemsize)
            and not (step.is_chain and oracle.is_smaller(output.layout, step.added[0]))
        ):
            for slot in spare:
                read = [v for v in step.inputs if v.slot == slot and v.use is not ops.OFFSET]
                if read and all(_is_in_step(view, output, oracle) for view in read):
                    step.donors[output.slot] = slot
                    spare.remove(slot)
                    break


def _is_in_step(source: View, output: View, oracle: Oracle) -> bool:
    """Tell whether each position reads just the bytes that it would write."""
    return (
        source.use is ops.LOAD
        and source.is_packed == output.is_packed
        and source.dtype is not None
        and output.dtype is not None
        and source.dtype.itemsize == output.dtype.itemsize
        and oracle.have_one_layout(source, output)
        and oracle.is_at_start(source)
    )
