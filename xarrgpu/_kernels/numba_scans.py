"""Renders the steps of a scan with a user's operator for numba. An item is a tuple."""

from __future__ import annotations

from collections.abc import Iterable
from string import Template

from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.numba_expressions import from_storage, statements, storage_type, to_storage
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._kernels.source import source_file


def render(
    steps: ScanSteps, program: Program, stored: int, by_columns: bool
) -> tuple[str, list[str], list[str]]:
    """Return the functions, what comes before the first block, and what is done with each.

    The state is whether this pass only totals, the address of each field of the parts' totals,
    and that of each field of what the pass keeps.
    """
    fields = list(enumerate(steps.dtypes))

    def result(n: int) -> str:
        operation, dtype, args = program.nodes[program.outputs[n]]
        if operation is ops.TABLE:
            return f"operand{args[0]}"
        stored = f"scalar{args[0]}" if operation is ops.SCALAR else f"block{n}[i]"
        return from_storage(stored, dtype)

    def others(step: Program) -> range:
        return range(2 * len(fields), len(step.input_dtypes))

    def function(name: str, step: Program) -> str:
        extra = [f"other{n}" for n in others(step)]
        inputs = [*(f"{side}[{k}]" for side in "ab" for k, _ in fields), *extra]
        body = statements(step, inputs, are_stored=False)
        body.append(f"return {_tuple(f'v{n}' for n in step.outputs)}")
        head = f"def {name}({', '.join(['a', 'b', *extra])}):"
        return "\n".join(["@inlined", head, *(f"    {line}" for line in body)])

    def keep(item: str, array: str, place: str, count: int = len(fields)) -> str:
        stores = (
            f"{array}{k}[{place}] = {to_storage(f'{item}[{k}]', dtype)}"
            for k, dtype in fields[:count]
        )
        return "; ".join(stores) or "pass"

    def held(array: str, place: str) -> str:
        return _tuple(from_storage(f"{array}{k}[{place}]", dtype) for k, dtype in fields)

    functions, finish = [function("combine", steps.combine)], "pass"
    if steps.finish is not None:
        functions.append(function("finish", steps.finish))
        taken = "".join(f", {result(n)}" for n in others(steps.finish))
        finish = f"done = finish(item, previous{taken}); {keep('done', 'block', 'i', stored)}"
    names = {
        "others": "".join(f", {result(n)}" for n in others(steps.combine)),
        "start": _tuple(result(len(fields) + k) for k, _ in fields),
        "element": _tuple(result(k) for k, _ in fields),
        "total": held("totals", "slot"),
        "before": held("befores", "i"),
        "running": held("runnings", "i"),
        "keep_before": keep("before", "befores", "i"),
        "keep_running": keep("running", "runnings", "i"),
        "keep_item": keep("item", "kept", "slot"),
        "finishes": str(steps.finish is not None),
        "finish": finish,
    }
    setup = ["words = pointer(state, np.int64)", "only_totals = words[0] != 0"]
    for k, dtype in fields:
        kind = storage_type(dtype)
        setup.append(f"totals{k} = pointer(words[{1 + k}], {kind})")
        setup.append(f"kept{k} = pointer(words[{1 + len(fields) + k}], {kind})")
        if by_columns:
            setup += [f"{array}{k} = stack_block({kind})" for array in ("befores", "runnings")]
    file = "host_custom_columns.py.txt" if by_columns else "host_custom_scan.py.txt"
    text = Template(source_file(file)).substitute(names)
    opening, step = text.split("\n\n")
    return "\n\n\n".join(functions), [*setup, *opening.splitlines()], step.splitlines()


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
