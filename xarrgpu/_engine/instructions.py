"""What a tape holds: instructions, which have no memory, sizes, offsets or scalar values in them.

Those are the *parameters* of an instruction, in this order: a layout and an offset for each input
and then for each output; its packed scalars; and what its role adds.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from xarrgpu._dtypes import DType
from xarrgpu._kernels.program import Program


class Role(enum.Enum):
    # Stores each result of a program. The outputs have one shape, and do not overlap.
    MAP = "map"
    # Feeds a program's results to a reduction, scan or scatter. Adds its positions and generator.
    GENERATE = "generate"
    # Launches a library's routine or a hand-written kernel. Adds the launch.
    CALL = "call"
    # Has the device's errors in its output checked. Its one scalar is what starts the check.
    CHECK = "check"
    # Gives a new buffer its size, and no values.
    DECLARE = "declare"

    __hash__ = object.__hash__


_ADDED = {Role.MAP: 0, Role.GENERATE: 2, Role.CALL: 1, Role.CHECK: 0, Role.DECLARE: 0}


class Capacity(NamedTuple):
    """How much of its operands' work a kernel can take on, for each operand."""

    cost: int = 1 << 30
    input_bytes: int = 1 << 30
    # On the host, such a kernel runs under numba alone, which must not change an operand's bits.
    needs_numba: bool = False


ANY = Capacity()


class Code:
    """One entry of a tape. It numbers its buffers from 0: the operands, and then the new ones."""

    __slots__ = (
        "defined",
        "ends_statement",
        "has_effect",
        "is_resumed",
        "length",
        "overwritten",
        "width",
    )

    # The count of new buffers, and the operands that it writes to.
    defined: int
    overwritten: tuple[int, ...]
    # Whether it does more than describe new values, and whether it is an assignment.
    has_effect: bool
    ends_statement: bool
    # Whether it is work that an earlier tape left undone.
    is_resumed: bool
    # The counts of its instructions and of its parameters.
    length: int
    width: int

    def body(self) -> Iterator[Use]:
        raise NotImplementedError


class Instruction(Code):
    """Get one from `instruction`, which reuses objects, so that caches can compare by identity."""

    __slots__ = (
        "capacity",
        "defines",
        "dtypes",
        "is_kept",
        "numbers",
        "program",
        "reads",
        "recomputed",
        "role",
        "scalars",
    )

    def __init__(
        self,
        role: Role,
        source: Program | int,
        dtypes: tuple[DType, ...],
        defines: tuple[bool, ...],
        capacity: Capacity,
        recomputed: int | None,
        is_kept: bool,
    ) -> None:
        self.role, self.dtypes, self.defines, self.capacity = role, dtypes, defines, capacity
        self.program = source if isinstance(source, Program) else None
        if isinstance(source, Program):
            self.reads, self.scalars = len(source.input_dtypes), len(source.scalar_dtypes)
        else:
            self.reads, self.scalars = source, int(role in (Role.CALL, Role.CHECK))
        self.width = 2 * (self.reads + len(dtypes)) + self.scalars + _ADDED[role]
        self.recomputed, self.is_resumed = recomputed or 0, recomputed is not None
        self.is_kept, self.length, self.defined = is_kept, 1, sum(defines)
        first_new = self.reads + len(dtypes) - self.defined
        self.overwritten = tuple(range(self.reads, first_new))
        old, new = iter(self.overwritten), iter(range(first_new, first_new + self.defined))
        self.numbers = (*range(self.reads), *[next(new if each else old) for each in defines])
        self.ends_statement = role is Role.MAP and bool(self.overwritten)
        self.has_effect = role is not Role.MAP or self.ends_statement

    def body(self) -> Iterator[Use]:
        yield self, self.numbers


# An instruction with the buffers of its inputs and then of its outputs.
Use: TypeAlias = tuple[Instruction, tuple[int, ...]]


@lru_cache(16384)
def instruction(
    role: Role,
    source: Program | int,
    dtypes: tuple[DType, ...],
    defines: tuple[bool, ...],
    capacity: Capacity = ANY,
    recomputed: int | None = None,
    is_kept: bool = False,
) -> Instruction:
    """`source` is the program, or else the count of inputs. `dtypes` are the outputs' types.

    An output that it `defines` is the whole of a new buffer. `recomputed` marks a resumed value,
    and counts the kernels that have computed it. One that `is_kept` runs even if nothing reads it.
    """
    return Instruction(role, source, dtypes, defines, capacity, recomputed, is_kept)


def mapping(program: Program, defines: bool, recomputed: int | None = None) -> Instruction:
    dtypes = program.output_dtypes
    return instruction(Role.MAP, program, dtypes, (defines,) * len(dtypes), ANY, recomputed)


class Macro(Code):
    """Several instructions that are recorded in one step. Their parameters follow each other."""

    __slots__ = ("_uses", "offsets")

    def __init__(self, uses: Sequence[Use], operands: int, defined: int, is_resumed: bool) -> None:
        self._uses, self.defined, self.is_resumed = uses, defined, is_resumed
        self.length, self.width = len(uses), sum(each.width for each, _ in uses)
        written = {number for each, numbers in uses for number in numbers[each.reads :]}
        self.overwritten = tuple(sorted(number for number in written if number < operands))
        self.ends_statement = bool(self.overwritten)
        self.has_effect = any(each.has_effect for each, _ in uses)
        # The place of each offset into an operand, with that operand.
        self.offsets: list[tuple[int, int]] = []
        start = 0
        for each, numbers in uses:
            self.offsets += [(start + 2 * k + 1, n) for k, n in enumerate(numbers) if n < operands]
            start += each.width

    def body(self) -> Iterator[Use]:
        return iter(self._uses)


@lru_cache(4096)
def macro(uses: tuple[Use, ...], operands: int, defined: int, is_resumed: bool = False) -> Macro:
    return Macro(uses, operands, defined, is_resumed)
