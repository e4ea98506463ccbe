"""Renders a program as a *body*, which computes one block from contiguous operands.

What numba cannot compute with NumPy's bits is left to NumPy's own inner loops. Those calls cut the
body into stages, each a fused loop, and values pass from one to the next through buffers.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import lru_cache

from xarrgpu._dtypes import FLOAT16, DType
from xarrgpu._kernels import host_functions
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.host_compiling import indented
from xarrgpu._kernels.host_loops import Loop, inner_loop
from xarrgpu._kernels.host_words import RECORD, RECORDS
from xarrgpu._kernels.numba_expressions import (
    from_storage,
    has_text,
    statements,
    storage_type,
    to_storage,
)
from xarrgpu._kernels.numba_procedures import preamble
from xarrgpu._kernels.procedure import Call
from xarrgpu._kernels.program import INPUTS, LEAVES, Program

# Stages take this many positions in turn: so few that memory is read while NumPy's loops compute.
PIECE = 256
# NumPy takes buffers that touch to overlap, and rounds differently then.
GAP_BYTES = 64


def operands_of(program: Program, number: int) -> tuple[int, ...]:
    operation, _, args = program.nodes[number]
    return () if operation in LEAVES else args


def needed_for(program: Program, outputs: Iterable[int]) -> list[int]:
    """Return the nodes that these results depend on, in order."""
    needed = set(outputs)
    for number in reversed(range(len(program.nodes))):
        if number in needed:
            needed.update(operands_of(program, number))
    return sorted(needed)


def can_stage(program: Program, approximately: bool) -> bool:
    return all(
        has_text(program, number, approximately) or loop_of(program, number)
        for number in range(len(program.nodes))
    )


def loop_of(program: Program, number: int) -> Loop | None:
    operation, dtype, args = program.nodes[number]
    dtypes = (*(program.nodes[arg].dtype for arg in args), dtype)
    is_corrected = operation.numpy is not None and (
        dtypes[0].kind == "c" or operation.numpy not in host_functions.FOR_COMPLEX
    )
    # The loop of an integer power raises for a negative exponent.
    if operation.ufunc is None or is_corrected or (operation is ops.POWER and dtype.kind == "i"):
        return None
    return inner_loop(operation.ufunc, dtypes)


def stages_of(
    program: Program, needed: Sequence[int], loops: Container[int]
) -> tuple[dict[int, int], int]:
    """Call each loop as early as may be, and compute the rest as late, so that little is kept.

    A loop follows its stage. All results are stored in the last stage, after its loads, since
    an output may be the memory of an input. An operation that branches has a stage to itself, so
    that the others run in vectors.
    """
    ready, alone = dict[int, int](), {n for n in needed if program.nodes[n].operation.branches}
    for number in needed:
        earliest = max((ready[arg] for arg in operands_of(program, number)), default=0)
        ready[number] = earliest + (number in loops) + 2 * (number in alone)
    last = max(ready.values())
    stages = dict.fromkeys(needed, last)
    for number in reversed(needed):
        if number in loops or number in alone:
            stages[number] = ready[number] - 1
        for arg in operands_of(program, number):
            stages[arg] = min(stages[arg], stages[number] - (number in alone))
    for number in needed:
        # A procedure's tuple has no buffer, so it is taken apart at once.
        for arg in operands_of(program, number)[:1]:
            if isinstance(program.nodes[arg].operation, Call):
                stages[number] = stages[arg]
    return stages, last


class Body:
    """The frame has a record for each input, and then one for each of `outputs`."""

    def __init__(
        self,
        program: Program,
        outputs: Sequence[int],
        repeated: Sequence[bool],
        approximately: bool,
    ) -> None:
        self._program, self._outputs, self._repeated = program, outputs, repeated
        self._needed = needed_for(program, outputs)
        self.loops = {
            number: loop
            for number in self._needed
            if (not has_text(program, number, approximately) or self._divides_by_one_number(number))
            and (loop := loop_of(program, number))
        }
        self._stages, self._last = stages_of(program, self._needed, self.loops)
        self._buffers, self.spare_bytes = {}, 0
        for number in self._buffered():
            self._buffers[number] = self.spare_bytes
            self.spare_bytes += PIECE * program.nodes[number].dtype.itemsize + GAP_BYTES

    def _is_uniform(self, number: int) -> bool:
        operation, _, args = self._program.nodes[number]
        return operation is ops.SCALAR or (operation is ops.LOAD and self._repeated[args[0]])

    def _divides_by_one_number(self, number: int) -> bool:
        """NumPy vectorises that, by multiplying."""
        operation, dtype, args = self._program.nodes[number]
        return operation is ops.FLOOR_DIVIDE and dtype.kind != "f" and self._is_uniform(args[1])

    def _is_in_memory(self, number: int) -> bool:
        return self._program.nodes[number].operation is ops.LOAD and not self._is_uniform(number)

    def _passed(self, number: int) -> Sequence[int]:
        """Return the operands that a loop takes whole. Some round differently for other strides."""
        args = self._program.nodes[number].args
        return args[:1] if self._divides_by_one_number(number) else args

    def _buffered(self) -> list[int]:
        program, stages, kept = self._program, self._stages, set(self.loops)
        uses = [(arg, stages[n]) for n in self._needed for arg in operands_of(program, n)]
        for arg, stage in [*uses, *((output, self._last) for output in self._outputs)]:
            if stages[arg] < stage and program.nodes[arg].operation not in LEAVES:
                kept.add(arg)
        for number in self.loops:
            kept.update(arg for arg in self._passed(number) if not self._is_in_memory(arg))
        return sorted(kept)

    def source(self) -> str:
        program, functions = self._program, [preamble([self._program])]
        run = []
        for stage in range(self._last + 1):
            lines, bound = self._stage(stage)
            if lines:
                head = f"def stage{stage}({', '.join(['i', *bound])}):"
                functions.append(f"@inlined\n{head}\n    {indented(lines, 1)}")
                values = "".join(f"{value}, " for value in bound.values())
                run.append(f"each(count, stage{stage}, ({values}))")
            for place, number in enumerate(self.loops):
                if self._stages[number] == stage:
                    operands = [*program.nodes[number].args, number]
                    whole = [*self._passed(number), number]
                    addresses = ", ".join(self._address(n, n in whole) for n in operands)
                    strides = tuple(
                        program.nodes[n].dtype.itemsize * (n in whole) for n in operands
                    )
                    loop = f"words[LOOPS] + {24 * place}"
                    run.append(f"call_numpy({loop}, count, ({addresses}), {strides})")
        if self._last:
            piece = [f"count = min({PIECE}, total - done)", *run]
            run = [f"for done in range(0, total, {PIECE}):", *(f"    {line}" for line in piece)]
        run = ["words, done, count = pointer(frame, np.int64), 0, total", *run]
        functions.append(f"def run(frame, first, total):\n    {indented(run, 1)}\n")
        return "\n\n\n".join(functions)

    def _address(self, number: int, buffered: bool) -> str:
        operation, dtype, args = self._program.nodes[number]
        if buffered and number in self._buffers:
            return f"words[SPARE] + {self._buffers[number]}"
        if operation is ops.SCALAR:
            return f"words[SCALARS] + {self._program.scalar_offset(args[0])}"
        stays = operation is ops.TABLE or self._is_uniform(number)
        return self._operand(args[0], 0 if stays else dtype.itemsize)

    def _operand(self, k: int, step: int) -> str:
        here = f"words[{RECORDS + k * RECORD}]"
        return f"{here} + done * {step}" if step and self._last else here

    def _stage(self, stage: int) -> tuple[list[str], dict[str, str]]:
        """Return what is done at position `i`, and the value of each name that it uses."""
        program, nodes, stages = self._program, self._program.nodes, self._stages
        bound = {"here": "first + done"}

        def bind(name: str, address: str, dtype: DType, suffix: str = "") -> str:
            bound[name] = f"pointer({address}, {storage_type(dtype)}){suffix}"
            return name

        def buffer(number: int) -> str:
            return bind(f"buffer{number}", self._address(number, True), nodes[number].dtype) + "[i]"

        own = [n for n in self._needed if stages[n] == stage and n not in self.loops]
        stores = [(buffer(number), number) for number in own if number in self._buffers]
        if stage == self._last:
            for k, number in enumerate(self._outputs, len(program.input_dtypes)):
                dtype = nodes[number].dtype
                output = bind(f"operand{k}", self._operand(k, dtype.itemsize), dtype)
                stores.append((f"{output}[i]", number))
        if not stores:
            return [], bound
        inputs = [
            f"operand{k}" if use is ops.TABLE or (use is ops.LOAD and alike) else f"operand{k}[i]"
            for k, (use, alike) in enumerate(zip(program.input_uses, self._repeated, strict=True))
        ]
        texts, lines = statements(program, inputs), []
        used = {*own, *(n for _, n in stores), *(a for n in own for a in operands_of(program, n))}
        for number in sorted(used):
            operation, dtype, args = nodes[number]
            if operation in (*INPUTS, ops.SCALAR):
                name = f"{'scalar' if operation is ops.SCALAR else 'operand'}{args[0]}"
                bind(name, self._address(number, False), dtype, "[0]" * self._is_uniform(number))
            if operation in LEAVES or number in own:
                lines.append(texts[number])
            else:
                lines.append(f"v{number} = {from_storage(buffer(number), dtype)}")
        for _, number in stores:
            operation, dtype, args = nodes[number]
            # A copy keeps even the payload of a NaN.
            is_copy = operation is ops.LOAD and dtype == FLOAT16
            value = inputs[args[0]] if is_copy else to_storage(f"v{number}", dtype)
            lines.append(f"stored{number} = {value}")
        return [*lines, *(f"{place} = stored{number}" for place, number in stores)], bound


# Each new size plans its kernels again.
body_of = lru_cache(1024)(Body)
