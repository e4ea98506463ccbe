"""A pass before fusion: a map that reads `z.real` or `z.imag` of a new `z` reads `z` itself.

Those are views of another type, through which `z` would have to be stored.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from xarrgpu._dtypes import DType, real_part
from xarrgpu._engine.instructions import Instruction, Role, instruction
from xarrgpu._engine.layout import SCALAR, Layout, strided
from xarrgpu._engine.schedule.derived import given
from xarrgpu._engine.schedule.graph import Statement, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import Builder, Node

# A complex type, and whether the part is the imaginary one.
_Part = tuple[DType, bool]


def read_whole_numbers(statements: list[Statement], oracle: Oracle) -> None:
    # The type of each complex buffer that a map has defined, while only maps of it write there.
    fresh: dict[int, DType] = {}
    for number, statement in enumerate(statements):
        own = statement.instruction
        for view in statement.targets if fresh else ():
            if own.role is not Role.MAP or fresh.get(view.slot) is not view.dtype:
                fresh.pop(view.slot, None)
        if own.role is not Role.MAP:
            continue
        if fresh and any(parts := tuple([_part(v, fresh, oracle) for v in statement.inputs])):
            pairs = zip(statement.inputs, parts, strict=True)
            inputs = [_whole(view, part, oracle) if part else view for view, part in pairs]
            statements[number] = replace(statement, instruction=_taking(own, parts), inputs=inputs)
        for view, dtype, is_new in zip(statement.targets, own.dtypes, own.defines, strict=True):
            if is_new and dtype.kind == "c":
                fresh[view.slot] = dtype


def _part(view: View, fresh: dict[int, DType], oracle: Oracle) -> _Part | None:
    dtype = fresh.get(view.slot)
    if dtype is None or view.use is not ops.LOAD or view.dtype != real_part(dtype):
        return None
    if not oracle.ask(_has_even_strides, view.layout):
        return None
    past = oracle.ask(given(_bytes_past, dtype.itemsize), view.offset, moves=True)
    return (dtype, past != 0) if past in (0, dtype.itemsize // 2) else None


def _whole(view: View, part: _Part, oracle: Oracle) -> View:
    (dtype, is_imaginary), offset = part, view.offset
    if is_imaginary:
        offset = oracle.shifted(offset, oracle.derive(given(int, -dtype.itemsize // 2)))
    return view._replace(layout=oracle.derive(_halved, view.layout), offset=offset, dtype=dtype)


def _has_even_strides(layout: Layout) -> bool:
    return not any(stride % 2 for stride in layout.strides_in(layout.shape))


def _bytes_past(itemsize: int, offset: int) -> int:
    return offset % itemsize


def _halved(layout: Layout) -> Layout:
    strides = tuple([stride // 2 for stride in layout.strides])
    return layout if layout is SCALAR else strided(layout.shape, strides)


@lru_cache(1024)
def _taking(own: Instruction, parts: tuple[_Part | None, ...]) -> Instruction:
    """Return the instruction that takes these parts of its inputs."""
    assert own.program is not None
    builder = Builder()

    def leaf(node: Node) -> int | None:
        if node.operation is not ops.LOAD or (part := parts[node.args[0]]) is None:
            return None
        whole = builder.add(ops.LOAD, part[0], *node.args)
        return (
            builder.add(ops.IMAG, node.dtype, whole) if part[1] else builder.cast(whole, node.dtype)
        )

    program = builder.finish(*builder.copy(own.program, leaf))
    recomputed = own.recomputed if own.is_resumed else None
    return instruction(Role.MAP, program, own.dtypes, own.defines, own.capacity, recomputed)
