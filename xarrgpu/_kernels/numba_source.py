"""Renders a scan with a user's operator, and the program that feeds it, as one loop for numba.

A kernel is `run(address, start, stop, state)`. At `address` are the operands'
addresses, that of the scalars, the scan's own integers, and the geometry. The kernel evaluates
positions `start` to `stop` a block at a time, and hands each block to the scan's step.
"""

from __future__ import annotations

from collections.abc import Sequence

from xarrgpu._kernels import numba_scans
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Access
from xarrgpu._kernels.host_compiling import filled, indented
from xarrgpu._kernels.numba_expressions import statements, storage_type, to_storage
from xarrgpu._kernels.numba_procedures import preamble
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps

# The integers that the scan passes after the address of the scalars.
STEP_INTEGERS = 3


def render(
    program: Program, accesses: Sequence[Access], rank: int, steps: ScanSteps, by_columns: bool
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
    functions, opening, step = numba_scans.render(
        steps, program, len(accesses) - inputs, by_columns
    )
    return filled(
        "kernel",
        preamble=preamble([program, *steps.programs]),
        functions=functions,
        pitch="pitch" if by_columns else "BLOCK",
        count="width" if by_columns else "min(BLOCK, stop - first)",
        setup=indented(setup + opening, 1),
        evaluate=indented(_over_block(body, [k for k in strided if k < inputs], rank), 2),
        step=indented(step, 2),
        store=indented(store, 2),
    )


def _setup(
    program: Program, accesses: Sequence[Access], strided: Sequence[int], rank: int
) -> list[str]:
    operands = len(accesses)
    dtypes = program.input_dtypes + program.output_dtypes
    lines = ["arguments = pointer(address, np.int64)"]
    lines.append(f"integers = pointer(address + {8 * (operands + 1)}, np.int64)")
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
