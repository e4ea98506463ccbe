"""Renders how a C kernel takes its arguments, and loads, evaluates and stores a pack.

A pack is WIDTH consecutive positions. The templates in `source/` build on what is defined here:
`Context`, `OPEN_CONTEXT`, `Inputs`, `Results`, `Outputs`, `is_aligned`, `load`, `evaluate`,
`put` and `store`, and `load_lanes` and `store_lanes` for a pack that ends early.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xarrgpu._dtypes import DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_strides import render_cursor, stride_fields
from xarrgpu._kernels.c_text import function, record
from xarrgpu._kernels.c_types import (
    member,
    padded,
    storage_type,
    tag,
    to_storage,
)
from xarrgpu._kernels.geometry import Access
from xarrgpu._kernels.program import Node, Program, slot_bytes

VECTOR_BYTES = 16
_WORDS = {1: "u8", 2: "u16", 4: "u32", 8: "uint2", 16: "uint4"}
_PACK_PARAMETERS = "const Context *c, index_t position, bool whole, int count"


class Signature(NamedTuple):
    """Everything about a launch's operands that decides the kernel's text."""

    program: Program
    # Of the inputs, then of the outputs that are stored by position.
    accesses: tuple[Access, ...]
    rank: int
    # Of each strided operand, as `inner_steps` and `leaders_of` give them.
    steps: tuple[int | None, ...]
    leaders: tuple[int, ...]
    width: int
    wide_index: bool
    # Further places, which the template reaches by these names.
    buffers: tuple[str, ...]
    # Further integer arguments.
    integers: tuple[str, ...]
    # The inputs that the template loads by itself.
    turned: tuple[int, ...] = ()

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (self.program.input_dtypes + self.program.output_dtypes)[: len(self.accesses)]

    @property
    def places(self) -> int:
        return len(self.accesses) + len(self.buffers)

    @property
    def streamed(self) -> list[int]:
        """The inputs that are read from one end to the other."""
        uses = enumerate(self.program.input_uses)
        return [k for k, use in uses if use is ops.LOAD and self.accesses[k] is Access.DENSE]

    @property
    def streamed_bytes(self) -> int:
        return sum(self.dtypes[k].itemsize for k in self.streamed)

    def having(self, access: Access) -> list[int]:
        return [k for k, own in enumerate(self.accesses) if own is access]

    @property
    def leader_of(self) -> dict[int, int]:
        return dict(zip(self.having(Access.STRIDED), self.leaders, strict=True))


def render_operands(signature: Signature, renderer: Renderer) -> str:
    program = signature.program
    inputs = range(len(program.input_dtypes))
    outputs = range(len(inputs), len(signature.accesses))
    dtypes = signature.dtypes
    results = [(n, program.nodes[output]) for n, output in enumerate(program.outputs)]

    def packs(operands: Iterable[int]) -> list[str]:
        return [f"Pack_{tag(dtypes[k])} operand{k};" for k in operands]

    dense = [k for k in signature.having(Access.DENSE) if program.use_of(k) is ops.LOAD]
    aligned = [f"ALIGNED(c->operand{k}, Pack_{tag(dtypes[k])})" for k in dense]
    return "\n".join(
        [
            f"#define WIDTH {signature.width}",
            f"typedef {'i64' if signature.wide_index else 'i32'} index_t;",
            *(_pack_type(dtype, signature.width) for dtype in dict.fromkeys(dtypes)),
            _context(signature),
            record("Inputs", ["index_t position;", "int count;", *packs(inputs)]),
            record("Outputs", ["int unused;", *packs(outputs)]),
            record("Results", padded([_result(n, node) for n, node in results])),
            render_cursor(signature.leader_of, signature.rank, signature.wide_index),
            "#define EACH_DENSE_INPUT(action) "
            + " ".join(f"action(c->operand{k})" for k in signature.streamed),
            function(
                "bool is_aligned(const Context *c)", [f"return {' && '.join(['1', *aligned])};"]
            ),
            function(
                f"void load_lanes({_PACK_PARAMETERS}, Inputs *in)",
                [
                    "in->position = position;",
                    "in->count = count;",
                    *moves(signature, inputs, "LOAD", "in"),
                ],
            ),
            function(
                "Results evaluate(const Context *c, const Inputs *in, int lane)",
                [
                    *renderer.statements(program),
                    "Results results;",
                    *(f"results.value{n} = v{node};" for n, node in enumerate(program.outputs)),
                    "return results;",
                ],
            ),
            function(
                "void put(Outputs *out, int lane, Results results)",
                [
                    f"out->operand{k}.lane[lane] = {to_storage(f'results.value{n}', dtypes[k])};"
                    for n, k in enumerate(outputs)
                ],
            ),
            function(
                f"void store_lanes({_PACK_PARAMETERS}, const Outputs *out)",
                moves(signature, outputs, "STORE", "out"),
            ),
            *(
                f"#define {move}(c, position, whole, pack) "
                f"{move}_lanes(c, position, whole, (whole) ? WIDTH : lanes_at(c, position), pack)"
                for move in ("load", "store")
            ),
        ]
    )


def _result(number: int, node: Node) -> tuple[str, DType]:
    return member(f"value{number}", node.dtype, is_table=node.operation is ops.TABLE)


def _pack_type(dtype: DType, width: int) -> str:
    nbytes = dtype.itemsize * width
    word = min(nbytes, VECTOR_BYTES)
    return (
        f"typedef union {{ {_WORDS[word]} word[{nbytes // word}]; "
        f"{storage_type(dtype)} lane[WIDTH]; }} Pack_{tag(dtype)};"
    )


def render_context(pointers: Sequence[tuple[str, str]], fields: Sequence[str]) -> str:
    """Render a kernel's parameters: a place for each (type, name) pointer, then `fields`."""
    buffers = " ".join(f"BUFFER({k})" for k in range(len(pointers)))
    opening = " ".join(
        f"context.{name} = (GLOBAL {kind} *)ADDRESS({k});"
        for k, (kind, name) in enumerate(pointers)
    )
    return "\n".join(
        [
            record("Arguments", [f"Place place[{len(pointers)}];", *fields]),
            record(
                "Context",
                ["Arguments arguments;", *(f"GLOBAL {kind} *{name};" for kind, name in pointers)],
            ),
            f"#define PARAMETERS {buffers} const Arguments arguments",
            "#define OPEN_CONTEXT Context context; context.arguments = arguments; "
            f"{opening} const Context *c = &context",
        ]
    )


def _context(signature: Signature) -> str:
    """Render the arguments in the order they are packed: places, integers, geometry, scalars."""
    fields = [f"i64 {name};" for name in ("size", *signature.integers)]
    fields += stride_fields(signature.leaders, signature.rank)
    for slot, dtype in enumerate(signature.program.scalar_dtypes):
        fields.append(f"{storage_type(dtype)} scalar{slot};")
        if padding := slot_bytes(dtype) - dtype.itemsize:
            fields.append(f"char padding{slot}[{padding}];")
    pointers = [(storage_type(dtype), f"operand{k}") for k, dtype in enumerate(signature.dtypes)]
    pointers += [("char", name) for name in signature.buffers]
    lanes_at = function(
        "int lanes_at(const Context *c, index_t position)",
        [
            "const index_t left = (index_t)c->arguments.size - position;",
            "return left >= WIDTH ? WIDTH : left > 0 ? (int)left : 0;",
        ],
    )
    return f"{render_context(pointers, fields)}\n{lanes_at}"


def moves(signature: Signature, operands: Iterable[int], verb: str, packs: str) -> list[str]:
    """Render the loads or stores of one pack, through the macros of `common.h`."""
    lines, in_row, by_lane = [], [], []
    last, leader_of = signature.rank - 1, signature.leader_of
    steps = dict(zip(signature.having(Access.STRIDED), signature.steps, strict=True))
    for k in operands:
        dtype, access = signature.dtypes[k], signature.accesses[k]
        pack, pointer = f"{packs}->operand{k}", f"c->operand{k}"
        word = _WORDS[min(dtype.itemsize * signature.width, VECTOR_BYTES)]
        use = signature.program.use_of(k)
        if use is ops.TABLE or k in signature.turned:
            continue
        if verb == "LOAD":
            lines.append(f"CLEAR_PACK({pack}, {word});")
        if access is Access.STRIDED:
            step = f"c->arguments.stride{leader_of[k]}[{last}]" if steps[k] is None else steps[k]
            element = "{}" if use is ops.OFFSET else pointer + "[{}]"
            lane = f"{pack}.lane[lane]"
            move = f"{lane} = {element};" if verb == "LOAD" else f"{element} = {lane};"
            by_lane.append(move.format(f"at.offset{k}"))
            if step == 1 and use is ops.LOAD:
                in_row.append(f"{verb}_ROW({pack}, {pointer} + at.offset{k}, {word});")
            else:
                in_row.append("EACH_LANE " + move.format(f"at.offset{k} + lane * {step}"))
        elif use is ops.OFFSET:
            offset = "position + lane" if access is Access.DENSE else "0"
            lines.append(f"EACH_LANE {pack}.lane[lane] = {offset};")
        elif access is Access.DENSE:
            lines.append(f"{verb}_DENSE({pack}, {pointer} + position, {word});")
        else:
            lines.append(f"{verb}_REPEATED({pack}, {pointer});")
    if by_lane and signature.width > 1:
        lines += [
            "const Cursor at = locate(c, position);",
            f"if (whole && at.column + WIDTH <= c->arguments.extent[{last}]) {{",
            *(f"    {move}" for move in in_row),
            "    return;",
            "}",
        ]
    if by_lane:
        lines += [
            "EACH_LANE if (lane < count) {",
            "    const Cursor at = locate(c, position + lane);",
            *(f"    {move}" for move in by_lane),
            "}",
        ]
    return lines
