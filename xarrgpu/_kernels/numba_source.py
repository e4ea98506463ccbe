"""Renders a program and a generator's loop as Python for numba.

A kernel is `run(arguments, start, stop, state)`. `arguments` holds the operands' addresses, the
address of the scalars, the generator's own integers, and the geometry. The kernel evaluates
positions `start` to `stop` a block at a time, and hands each block to the generator's step, which
keeps what it carries at the address `state`.
"""

from __future__ import annotations

from collections.abc import Sequence
from string import Template
from textwrap import indent

from xarrgpu._dtypes import DOUBLE_PRECISION, DType
from xarrgpu._kernels import numba_scans
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Access
from xarrgpu._kernels.numba_expressions import apply, statements, storage_type, to_storage
from xarrgpu._kernels.numba_procedures import definitions
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.procedure import Call
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._kernels.source import source_file

# The positions that a kernel evaluates at once: a few such blocks fit the first-level cache.
BLOCK = 1024
# The integers that a generator may pass after the address of the scalars.
STEP_INTEGERS = 3


def carry_dtype(dtype: DType) -> DType:
    """Return the type in which the totals of whole blocks are combined."""
    return DOUBLE_PRECISION.get(dtype, dtype)


def render(
    step: str,
    program: Program,
    accesses: Sequence[Access],
    rank: int,
    operator: Operation | ScanSteps | None,
) -> str:
    inputs = len(program.input_dtypes)
    strided = [k for k, access in enumerate(accesses) if access is Access.STRIDED]

    def element(k: int) -> str:
        use, offset = program.use_of(k), "here + i" if accesses[k] is Access.DENSE else "0"
        if accesses[k] is Access.STRIDED:
            offset = f"offset{k} + i * stride{k}_{rank - 1}"
        if use is not ops.LOAD:
            return offset if use is ops.OFFSET else f"operand{k}"
        return f"repeated{k}" if accesses[k] is Access.REPEATED else f"operand{k}[{offset}]"

    body = statements(program, [element(k) for k in range(inputs)])
    body += [
        f"block{n}[filled + i] = {to_storage(f'v{node}', program.nodes[node].dtype)}"
        for n, node in enumerate(program.outputs)
        if program.nodes[node].operation is not ops.TABLE
    ]
    stores = [f"{element(k)} = block{k - inputs}[filled + i]" for k in range(inputs, len(accesses))]
    setup = _setup(program, accesses, strided, rank)
    store = _over_block(stores, [k for k in strided if k >= inputs], rank)
    programs, functions = [program], ""
    pitch, count = "BLOCK", "min(BLOCK, stop - first)"
    if isinstance(operator, ScanSteps):
        programs += operator.programs
        stored, by_columns = len(accesses) - inputs, step == numba_scans.COLUMNS
        functions, opening, steps = numba_scans.render(operator, program, stored, by_columns)
        setup += opening
        if by_columns:
            pitch, count = "pitch", "width"
    else:
        steps = _step(step, program.output_dtypes[0], operator)
    used = [node.operation for each in programs for node in each.nodes]
    return Template(source_file("host_kernel.py.txt")).substitute(
        imports="\n".join(sorted({operation.numba_import for operation in used} - {""})),
        procedures=definitions(each.procedure for each in used if isinstance(each, Call)),
        functions=functions,
        pitch=pitch,
        count=count,
        setup=_lines(setup, 1),
        evaluate=_lines(_over_block(body, [k for k in strided if k < inputs], rank), 2),
        step=_lines(steps, 2),
        store=_lines(store, 2),
    )


def _setup(
    program: Program, accesses: Sequence[Access], strided: Sequence[int], rank: int
) -> list[str]:
    operands = len(accesses)
    dtypes = program.input_dtypes + program.output_dtypes
    lines = [f"integers = arguments[{operands + 1} :]"]
    for k, access in enumerate(accesses):
        lines.append(f"operand{k} = pointer(arguments[{k}], {storage_type(dtypes[k])})")
        if access is Access.REPEATED and program.use_of(k) is ops.LOAD:
            lines.append(f"repeated{k} = operand{k}[0]")
    for slot, dtype in enumerate(program.scalar_dtypes):
        address = f"arguments[{operands}] + {program.scalar_offset(slot)}"
        lines.append(f"scalar{slot} = pointer({address}, {storage_type(dtype)})[0]")
    for n, dtype in enumerate(program.output_dtypes):
        lines.append(f"block{n} = stack_block({storage_type(dtype)})")
    if strided:
        names = [f"extent{axis}" for axis in range(rank)]
        names += [f"stride{k}_{axis}" for k in strided for axis in range(rank)]
        lines += [f"{name} = integers[{n}]" for n, name in enumerate(names, STEP_INTEGERS)]
    return lines


def _over_block(body: Sequence[str], strided: Sequence[int], rank: int) -> list[str]:
    """Run `body` for each position of the block, a row of the strided operands at a time."""
    if not body:
        return []
    row = ["here, length = first + filled, count - filled"]
    if strided:
        row.append("index0 = here")
        row += [f"index0, index{a} = divmod(index0, extent{a})" for a in range(rank - 1, 0, -1)]
        row.append(f"length = min(length, extent{rank - 1} - index{rank - 1})")
    for k in strided:
        row.append(f"offset{k} = " + " + ".join(f"index{a} * stride{k}_{a}" for a in range(rank)))
    row += ["for i in range(length):", *(f"    {line}" for line in body), "filled += length"]
    return ["filled = 0", "while filled < count:", *(f"    {line}" for line in row)]


def _step(step: str, item: DType, operator: Operation | None) -> list[str]:
    if step == "map":
        return []
    names = {"Item": storage_type(item)}
    if operator is not None:
        carry = carry_dtype(item)
        names["Carry"] = storage_type(carry)
        names["combine"] = f"{storage_type(carry)}({apply(operator, ('a', 'b'), carry, carry)})"
        names["combine_items"] = apply(operator, ("a", "b"), item, item)
    return Template(source_file(f"host_{step}.py.txt")).substitute(names).splitlines()


def _lines(lines: Sequence[str], depth: int) -> str:
    return indent("\n".join(lines), "    " * depth).lstrip()
