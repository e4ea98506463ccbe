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

from xarrgpu._dtypes import BOOL, DOUBLE_PRECISION, FLOAT16, UINT64, DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_expressions import source_file
from xarrgpu._kernels.geometry import Access
from xarrgpu._kernels.operations import Operation, text_for
from xarrgpu._kernels.program import LEAVES, Program

# The integers that a generator may pass after the address of the scalars.
STEP_INTEGERS = 4


def can_compile(program: Program, approximately: bool) -> bool:
    """Tell whether numba can run `program`, with NumPy's bits unless `approximately`."""
    for operation, dtype, args in program.nodes:
        if dtype == FLOAT16:
            return False
        if operation not in LEAVES and operation is not ops.CAST:
            kind = program.nodes[args[-1]].dtype.kind
            if text_for(operation.numba, kind) is None or (operation.approximate and not approximately):
                return False
    return True


def carry_dtype(dtype: DType) -> DType:
    """Return the type in which the totals of whole blocks are combined."""
    return DOUBLE_PRECISION.get(dtype, dtype)


def render(
    step: str, program: Program, accesses: Sequence[Access], rank: int, operator: Operation | None
) -> str:
    dtypes = (program.input_dtypes + program.output_dtypes)[: len(accesses)]
    inputs = len(program.input_dtypes)
    strided = [k for k, access in enumerate(accesses) if access is Access.STRIDED]
    geometry = len(accesses) + 1 + STEP_INTEGERS

    setup = [f"operand{k} = pointer(arguments[{k}], {_stored(dtype)})" for k, dtype in enumerate(dtypes)]
    setup.append(f"integers = arguments[{len(accesses) + 1} :]")
    for slot, dtype in enumerate(program.scalar_dtypes):
        address = f"arguments[{len(accesses)}] + {program.scalar_offset(slot)}"
        setup.append(f"scalar{slot} = pointer({address}, {_stored(dtype)})[0]")
    for n, dtype in enumerate(program.output_dtypes):
        setup.append(f"block{n} = np.empty(BLOCK, {_stored(dtype)})")

    locate = ["length = count - filled"]
    if strided:
        setup += [f"extent{axis} = arguments[{geometry + axis}]" for axis in range(rank)]
        for row, k in enumerate(strided, 1):
            setup += [f"stride{k}_{axis} = arguments[{geometry + row * rank + axis}]" for axis in range(rank)]
        locate.append("rest = here")
        locate += [f"rest, index{axis} = divmod(rest, extent{axis})" for axis in range(rank - 1, 0, -1)]
        locate += ["index0 = rest", f"length = min(length, extent{rank - 1} - index{rank - 1})"]
        for k in strided:
            locate.append(f"offset{k} = " + " + ".join(f"index{a} * stride{k}_{a}" for a in range(rank)))

    def element(k: int) -> str:
        if accesses[k] is Access.STRIDED:
            return f"operand{k}[offset{k} + i * stride{k}_{rank - 1}]"
        return f"operand{k}[here + i]" if accesses[k] is Access.DENSE else f"repeated{k}"

    setup += [f"repeated{k} = operand{k}[0]" for k in range(inputs) if accesses[k] is Access.REPEATED]
    body = _statements(program, [element(k) for k in range(inputs)])
    body += [f"block{n}[np.uint64(filled + i)] = v{node}" for n, node in enumerate(program.outputs)]
    stores = [
        line
        for n, k in enumerate(range(inputs, len(accesses)))
        for line in ("for i in range(length):", f"    {element(k)} = block{n}[np.uint64(filled + i)]")
    ]
    item = program.output_dtypes[-1]
    return Template(source_file("kernel.py.txt")).substitute(
        item=_stored(item),
        carry=_stored(carry_dtype(item)),
        combine=_apply(operator, ("a", "b"), item, item) if operator else "a",
        combine_carries=_apply(operator, ("a", "b"), carry_dtype(item), carry_dtype(item)) if operator else "a",
        kept=_stored(program.output_dtypes[0]),
        step=step,
        setup=_lines(setup, 1),
        locate=_lines(locate, 3),
        body=_lines(body, 4),
        stores=_lines(stores or ["pass"], 3),
        has_outputs=bool(stores),
    )


def _lines(lines: Sequence[str], depth: int) -> str:
    return indent("\n".join(lines), "    " * depth).lstrip()


def _type(dtype: DType) -> str:
    return "np.bool_" if dtype == BOOL else f"np.{dtype.name}"


def _stored(dtype: DType) -> str:
    return "np.uint8" if dtype == BOOL else _type(dtype)


def _statements(program: Program, elements: Sequence[str]) -> list[str]:
    # numba's promotion is not NumPy's, so every step is cast.
    lines = []
    for number, (operation, dtype, args) in enumerate(program.nodes):
        if operation is ops.LOAD:
            text = f"{_type(dtype)}({elements[args[0]]})"
        elif operation is ops.SCALAR:
            text = f"{_type(dtype)}(scalar{args[0]})"
        elif operation is ops.INDEX:
            text = "here + i"
        elif operation is ops.CONSTANT:
            text = f"{_type(dtype)}({args[0]})"
        elif operation is ops.CAST:
            text = _cast(f"v{args[0]}", program.nodes[args[0]].dtype, dtype)
        else:
            text = _apply(operation, [f"v{arg}" for arg in args], program.nodes[args[-1]].dtype, dtype)
        lines.append(f"v{number} = {text}")
    return lines


def _apply(operation: Operation, operands: Sequence[str], operand_dtype: DType, dtype: DType) -> str:
    template = text_for(operation.numba, operand_dtype.kind)
    assert template is not None, "can_compile allowed a kind that has no numba text"
    return f"{_type(dtype)}({template.format(*operands, T=_type(operand_dtype))})"


def _cast(value: str, source: DType, target: DType) -> str:
    if target == BOOL:
        return f"{value} != 0"
    if source == BOOL:
        value = f"np.uint8({value})"
    if source.kind == "c" and target.kind != "c":
        value = f"{value}.real"
    if source.kind in "fc" and target == UINT64:
        return f"np.uint64(np.int64({value})) if {value} < 0 else np.uint64({value})"
    if source.kind in "fc" and target.kind in "iu":
        value = f"np.int64({value})"
    return f"{_type(target)}({value})"
