"""Renders the steps of a scan with a user's operator for numba. An item is a tuple."""

from __future__ import annotations

from collections.abc import Iterable
from string import Template

from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.numba_expressions import from_storage, statements, storage_type, to_storage
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._kernels.source import source_file


def render(steps: ScanSteps, program: Program, stored: int) -> tuple[str, list[str], list[str]]:
    """Return the functions, what comes before the first block, and what is done with each."""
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

    functions, finish = [function("combine", steps.combine)], "pass"
    if steps.finish is not None:
        functions.append(function("finish", steps.finish))
        taken = "".join(f", {result(n)}" for n in others(steps.finish))
        finish = f"done = finish(item, previous{taken}); {keep('done', 'block', 'i', stored)}"
    names = {
        "others": "".join(f", {result(n)}" for n in others(steps.combine)),
        "start": _tuple(result(len(fields) + k) for k, _ in fields),
        "element": _tuple(result(k) for k, _ in fields),
        "total": _tuple(from_storage(f"totals{k}[part]", dtype) for k, dtype in fields),
        "keep_total": keep("within", "totals", "own_part"),
        "keep_line": keep("item", "kept", "line") if steps.finish is None else "pass",
        "finishes": str(steps.finish is not None),
        "finish": finish,
    }
    pointers = [
        f"{array}{k} = pointer(pointer(state, np.int64)[{row + k}], {storage_type(dtype)})"
        for array, row in (("totals", 0), ("kept", len(fields)))
        for k, dtype in fields
    ]
    text = Template(source_file("host_custom_scan.py.txt")).substitute(names)
    opening, step = text.split("\n\n")
    return "\n\n\n".join(functions), [*pointers, *opening.splitlines()], step.splitlines()


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
