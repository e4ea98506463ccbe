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
from xarrgpu._kernels.geometry import Access
from xarrgpu._kernels.operations import Operation, text_for
from xarrgpu._kernels.program import LEAVES, Program
from xarrgpu._kernels.source import source_file

# The integers that a generator may pass after the address of the scalars.
STEP_INTEGERS = 3


def can_compile(program: Program, approximately: bool) -> bool:
    """Tell whether numba can run `program`, with NumPy's bits unless `approximately`."""
    for operation, dtype, args in program.nodes:
        if dtype == FLOAT16:
            return False
        if operation not in LEAVES and operation not in (ops.CAST, ops.GATHER):
            kind = program.nodes[args[-1]].dtype.kind
            if text_for(operation.numba, kind) is None or (
                operation.approximate and not approximately
            ):
                return False
    return True


def carry_dtype(dtype: DType) -> DType:
    """Return the type in which the totals of whole blocks are combined."""
    return DOUBLE_PRECISION.get(dtype, dtype)


def render(
    step: str, program: Program, accesses: Sequence[Access], rank: int, operator: Operation | None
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

    body = _statements(program, [element(k) for k in range(inputs)])
    body += [f"block{n}[filled + i] = v{node}" for n, node in enumerate(program.outputs)]
    stores = [f"{element(k)} = block{k - inputs}[filled + i]" for k in range(inputs, len(accesses))]
    imports = sorted({node.operation.numba_import for node in program.nodes} - {""})
    return Template(source_file("host_kernel.py.txt")).substitute(
        imports="\n".join(imports),
        setup=_lines(_setup(program, accesses, strided, rank), 1),
        evaluate=_lines(_over_block(body, [k for k in strided if k < inputs], rank), 2),
        step=_lines(_step(step, program.output_dtypes[0], operator), 2),
        store=_lines(_over_block(stores, [k for k in strided if k >= inputs], rank), 2),
    )


def _setup(
    program: Program, accesses: Sequence[Access], strided: Sequence[int], rank: int
) -> list[str]:
    operands = len(accesses)
    dtypes = program.input_dtypes + program.output_dtypes
    lines = [f"integers = arguments[{operands + 1} :]"]
    for k, access in enumerate(accesses):
        lines.append(f"operand{k} = pointer(arguments[{k}], {_stored(dtypes[k])})")
        if access is Access.REPEATED and program.use_of(k) is ops.LOAD:
            lines.append(f"repeated{k} = operand{k}[0]")
    for slot, dtype in enumerate(program.scalar_dtypes):
        address = f"arguments[{operands}] + {program.scalar_offset(slot)}"
        lines.append(f"scalar{slot} = pointer({address}, {_stored(dtype)})[0]")
    for n, dtype in enumerate(program.output_dtypes):
        lines.append(f"block{n} = stack_block({_stored(dtype)})")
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
    names = {"Item": _stored(item)}
    if operator is not None:
        carry = carry_dtype(item)
        names["Carry"] = _stored(carry)
        names["combine"] = f"{_stored(carry)}({_apply(operator, ('a', 'b'), carry, carry)})"
        names["combine_items"] = _apply(operator, ("a", "b"), item, item)
    return Template(source_file(f"host_{step}.py.txt")).substitute(names).splitlines()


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
        if operation in (ops.LOAD, ops.OFFSET):
            text = f"{_type(dtype)}({elements[args[0]]})"
        elif operation is ops.TABLE:
            text = elements[args[0]]
        elif operation is ops.GATHER:
            text = f"{_type(dtype)}(v{args[0]}[v{args[1]}])"
        elif operation is ops.SCALAR:
            text = f"{_type(dtype)}(scalar{args[0]})"
        elif operation is ops.INDEX:
            text = "here + i"
        elif operation is ops.CONSTANT:
            text = f"{_type(dtype)}({args[0]})"
        elif operation is ops.CAST:
            text = _cast(f"v{args[0]}", program.nodes[args[0]].dtype, dtype)
        else:
            text = _apply(
                operation, [f"v{arg}" for arg in args], program.nodes[args[-1]].dtype, dtype
            )
        lines.append(f"v{number} = {text}")
    return lines


def _apply(
    operation: Operation, operands: Sequence[str], operand_dtype: DType, dtype: DType
) -> str:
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
