"""A tape as the scheduler's passes see it. Numbers stand for buffers and for parameters."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple
from weakref import ref

from xarrgpu._dtypes import DType
from xarrgpu._engine.instructions import Instruction, Role, Use
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import INPUTS, Node, Program, identity

# Every tape's first parameter, which serves as the offset of what the scheduler allocates.
ZERO = 0
# Stands for the buffer of an input that only follows its layout's offsets, and reads nothing.
NO_SLOT = -1

_PATCH = Operation("patch")


class Cause(enum.Enum):
    """Why a tape is flushed."""

    READ = "the host reads it"
    NEED = "its memory is needed"
    LENGTH = "the tape was cut"
    # The call that has just been recorded still holds its temporaries.
    CALL = "the call starts at once"
    WAIT = "the stream or pool is waited for or left"
    REPLAY = "it outlives a captured step's launches"

    __hash__ = object.__hash__


class State(NamedTuple):
    """What a schedule depends on besides the tape and its guards. Each field is about slots."""

    cause: Cause
    # None stands for all that are live.
    demanded: tuple[int, ...] | None
    live: tuple[bool, ...]
    # Each that another library can reach, with the first whose memory may overlap its own.
    shared: tuple[tuple[int, int], ...] = ()
    # Those whose values may turn out to be spoilt or lost.
    doubted: tuple[int, ...] = ()
    # Whether memory is short, so that values are computed again rather than stored.
    is_frugal: bool = False


class View(NamedTuple):
    """Elements of a buffer. `layout` and `offset` are places among the parameters."""

    slot: int
    layout: int
    offset: int
    dtype: DType | None
    use: Operation = ops.LOAD
    # Set in a temporary, whose layout is that of a result with the parameter's shape and order.
    is_packed: bool = False


@dataclass(eq=False, slots=True, weakref_slot=True)
class Value:
    """One result of a program, which a kernel can compute from its operands wherever it is used."""

    position: int
    program: Program
    operands: list[Value | View]
    scalars: list[int]
    # Its shape, and where the program put it. The operand of a generator was put nowhere.
    layout: int
    target: View | None
    # Whether the target is the whole of a buffer that has no memory yet.
    defines: bool = False
    is_resumed: bool = False
    recomputed: int = 0
    # Its statement's place among all. A write shares its position with a copy and with its patch.
    rank: int = 0
    # By operand: the view through which it reads a value, if that is not the value's target.
    views: dict[int, View] = field(default_factory=dict)
    # The values that read it so, weakly, or each schedule would leave cycles behind.
    viewers: list[ref[Value]] = field(default_factory=list)
    # Of the values that it has grown from, how many in a row were viewed, as a loop's state is.
    turns: int = 0
    # Set in a patch, which is its first operand with a part replaced by its second: the place of
    # the index map from that part to the whole. Both operands are then covered, and have no home.
    placed: int | None = None
    is_covered: bool = False
    # In a patch: the one view through which the part reads the first operand, at other indices.
    through: View | None = None
    # Whether it is a patch, or computes one at its own indices.
    is_patched: bool = False
    # Whether it stands for memory that has no values, and whether it cannot be viewed.
    is_blank: bool = False
    is_fixed: bool = False
    # Why it must reach its target, if it must, and ahead of which statement.
    must_store: str | None = None
    due: float = math.inf
    # Whether the program holds it, though nothing needs it in memory.
    is_held: bool = False
    # The position of the last statement that takes it as an operand.
    last_use: int = -1
    # Set once it is in memory, when it becomes a copy of that.
    is_stored: bool = False
    # At least the share of a kernel's bounds that it takes, and at least its count of inputs.
    fullness: float = 0
    inputs: int = 0
    # At least its cost with its lazy operands, up to COSTLY, and whether one may count positions.
    cost: int = 0
    may_count: bool = False

    @property
    def dtype(self) -> DType:
        return self.program.output_dtypes[0]

    @property
    def copied(self) -> Value | View | None:
        """The operand, if this is a mere copy of it."""
        return None if self.views or self.program != copying(self.dtype) else self.operands[0]

    @property
    def moves(self) -> bool:
        return bool(self.views) or self.placed is not None

    @property
    def bottom(self) -> Value:
        """What lies under it and under any earlier patches."""
        value = self
        while value.placed is not None:
            value = value.operands[0]  # type: ignore[assignment]
        return value

    def aligned_operands(self) -> list[Value]:
        """Return the values that it takes at its own indices."""
        operands = enumerate(self.operands if self.placed is None else ())
        return [each for k, each in operands if type(each) is Value and k not in self.views]

    def view(self, k: int, view: View) -> None:
        source = self.operands[k]
        assert isinstance(source, Value)
        self.views[k] = view
        source.viewers.append(ref(self))


@dataclass(eq=False, slots=True)
class Statement:
    """An instruction on a tape. A program's inputs are the operands of its `values`."""

    position: int
    instruction: Instruction
    inputs: list[View]
    targets: list[View]
    # Places among the parameters: of the scalars, and of what the role adds.
    scalars: list[int]
    added: list[int]
    values: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Step:
    """A launch. It is an instruction too, so what does not run can go back on a tape."""

    instruction: Instruction
    inputs: list[View]
    outputs: list[View]
    scalars: list[int]
    added: list[int]
    # The statements whose work it does, and why it takes in no later ones.
    positions: list[int]
    reason: str
    # Whether it is a chain that, like a map, may overwrite the element that a position has read.
    is_chain: bool = False
    # The dead input whose memory a new buffer may take over, by that buffer's slot.
    donors: dict[int, int] = field(default_factory=dict)
    # The slots whose memory nothing needs afterwards.
    frees: list[int] = field(default_factory=list)


# The key by which values sort after their operands.
in_order = attrgetter("position", "rank")


@lru_cache(64)
def copying(dtype: DType) -> Program:
    return identity(dtype)


@lru_cache(64)
def patching(dtype: DType) -> Program:
    """Return what stands for a patch's program, which is written anew for each kernel."""
    return Program([*identity(dtype, dtype).nodes, Node(_PATCH, dtype, (0, 1))], (2,))


def statements_of(uses: Iterable[Use]) -> list[Statement]:
    statements, start = [], ZERO + 1
    for position, (instruction, slots) in enumerate(uses):
        program, reads = instruction.program, instruction.reads
        kinds: Sequence[tuple[DType | None, Operation]] = [
            *(zip(program.input_dtypes, program.input_uses, strict=True) if program else ()),
            *[(None, ops.TABLE)] * (0 if program else reads),
            *[(dtype, ops.LOAD) for dtype in instruction.dtypes],
        ]
        views = [
            View(slot, start + 2 * k, start + 2 * k + 1, *kinds[k]) for k, slot in enumerate(slots)
        ]
        rest = [*range(start + 2 * len(slots), start + instruction.width)]
        scalars, added = rest[: instruction.scalars], rest[instruction.scalars :]
        statements.append(
            Statement(position, instruction, views[:reads], views[reads:], scalars, added)
        )
        start += instruction.width
    return statements


def values_of(
    statement: Statement, operands: Sequence[tuple[Value | View, View | None]]
) -> list[Value]:
    """Return a value for each result of its program, given each input and any view of that."""
    instruction, values = statement.instruction, []
    assert instruction.program is not None
    for k, (program, inputs, scalars) in enumerate(instruction.program.separately):
        is_map = instruction.role is Role.MAP
        values.append(
            Value(
                statement.position,
                program,
                [operands[n][0] for n in inputs],
                [statement.scalars[n] for n in scalars],
                statement.targets[k].layout if is_map else statement.added[0],
                statement.targets[k] if is_map else None,
                is_map and instruction.defines[k],
                instruction.is_resumed,
                instruction.recomputed,
            )
        )
        for number, n in enumerate(inputs):
            if (view := operands[n][1]) is not None:
                values[-1].view(number, view)
    return values


def is_table(value: Value) -> bool:
    """Tell whether it only hands a table or offsets to a generator, and so is no array."""
    operation = value.program.nodes[value.program.outputs[0]].operation
    return operation in INPUTS and operation is not ops.LOAD
