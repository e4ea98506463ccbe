"""Renders a program as a nest of loops in LLVM's IR, which compiles in milliseconds.

It is written with vectors, so no optimiser has to run. A kernel is that of a `Record`. Its words
are each operand's place and shift, the first position as another, the extents, each operand's
strides, and then any of the generator's own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import NamedTuple

from xarrgpu._dtypes import BOOL, INT64, DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.host_loops import Loop
from xarrgpu._kernels.host_rooms import FRAME_START, NOWHERE, ROOM, SCALARS, VALUES_START
from xarrgpu._kernels.llvm_draws import drawn, is_plain_draw
from xarrgpu._kernels.llvm_expressions import Function, has_text, has_type
from xarrgpu._kernels.numba_stages import GAP_BYTES, PIECE, loop_of, operands_of, stages_of
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import LEAVES, Program
from xarrgpu._kernels.windows import windows_of

_VECTOR_BYTES = 32
# Vectors that are put together or taken apart pay only with this much arithmetic for each.
_COST_OF_A_MOVE, _LANES_APART = 2, 4
# What a generator leaves out is stored at the very start of the room, ahead of the buffers.
_BUFFER_PITCH = 16 * PIECE + GAP_BYTES


class Nest(NamedTuple):
    """All that decides a kernel's code."""

    program: Program
    # "map", "scatter" or "compact".
    generator: str
    rank: int
    # For each operand of the geometry: its stride along a row if that is 0 or 1, or else None.
    steps: tuple[int | None, ...]
    # What a scatter combines with.
    operator: Operation | None = None
    # Whether few positions are left at the ends of its rows, even by vectors of twice the size.
    has_long_rows: bool = False


@lru_cache(4096)
def loops_for(program: Program) -> dict[int, Loop] | None:
    """Return NumPy's loop for each node that needs one, or None if some node has neither."""
    loops = {}
    for number, (operation, dtype, args) in enumerate(program.nodes):
        if not has_type(dtype):
            return None
        if operation in LEAVES or operation is ops.GATHER or is_plain_draw(operation):
            continue
        if not has_text(operation, program.nodes[args[-1]].dtype if args else dtype):
            if (loop := loop_of(program, number)) is None:
                return None
            loops[number] = loop
    buffers = len(_buffered(program, loops, lambda arg, number: False)) if loops else 0
    return None if (buffers + 1) * _BUFFER_PITCH > VALUES_START else loops


def _buffered(
    program: Program, loops: Collection[int], stays: Callable[[int, int], bool]
) -> set[int]:
    """Return the nodes that pass to a loop of NumPy's, from one, or from stage to stage."""
    numbers = range(len(program.nodes))
    (stages, last), kept = stages_of(program, numbers, loops), {*loops}
    uses = [(output, last) for output in program.outputs]
    for number in numbers:
        for arg in operands_of(program, number):
            if number not in loops:
                uses.append((arg, stages[number]))
            elif not stays(arg, number):
                kept.add(arg)
    return kept | {
        n for n, stage in uses if stages[n] < stage and program.nodes[n].operation not in LEAVES
    }


def _along_rows(nest: Nest) -> tuple[set[int], set[int]]:
    """Return the nodes that are the same all along a row, and the offsets that go up by one."""
    level, adjacent = set[int](), set[int]()
    for number, (operation, _, args) in enumerate(nest.program.nodes):
        if operation in (ops.LOAD, ops.OFFSET):
            is_level, rises = nest.steps[args[0]] == 0, nest.steps[args[0]] == 1
            rises &= operation is ops.OFFSET
        elif operation in LEAVES:
            is_level, rises = operation is not ops.INDEX, False
        else:
            others = [arg for arg in args if arg not in level]
            is_level = not others
            if operation is ops.WHERE:
                rises = args[0] in level and adjacent.issuperset(args[1:])
            else:
                rises = operation is ops.ADD and len(others) == 1 and others[0] in adjacent
        if is_level or rises:
            (level if is_level else adjacent).add(number)
    return level, adjacent


def moves_only_runs(nest: Nest) -> bool:
    """Tell whether each gather takes adjacent elements along a row, and a scatter stores such."""
    (_, adjacent), nodes = _along_rows(nest), nest.program.nodes
    offsets = [args[1] for operation, _, args in nodes if operation is ops.GATHER]
    return adjacent.issuperset(offsets) and (nest.generator == "map" or _scatters_runs(nest))


def _scatters_runs(nest: Nest) -> bool:
    (level, adjacent), outputs = _along_rows(nest), nest.program.outputs
    return nest.generator == "scatter" and outputs[1] in adjacent and outputs[2] in level


def render(nest: Nest) -> str:
    return _Writer(nest).text()


def render_calls() -> str:
    """Render the kernel that calls a binary ufunc's loop for each row of a box with three axes.

    Its words are the operands' places and shifts, the loop, the extents, and each axis's strides.
    """
    kernel = _Kernel()
    rows = [kernel.place() for _ in range(3)]
    loop = [kernel.add(f"inttoptr i64 {kernel.word()} to ptr") for _ in range(3)]
    extents, count = [kernel.word() for _ in range(2)], kernel.next_word()
    strides = [[kernel.word() for _ in rows] for _ in extents]
    addresses, steps = kernel.add("alloca ptr, i64 3"), kernel.next_word()
    with ExitStack() as nest:
        for extent, own in zip(extents, strides, strict=True):
            rows = kernel.stepped(rows, nest.enter_context(kernel.loop(0, extent)), own)
        kernel.call_numpy(loop, rows, addresses, count, steps)
    return kernel.finish()


def render_framing() -> str:
    """Render the kernel that sets up a frame, and calls a function of numba's on it.

    Its words are that function, the frame's length, and a place and a shift for each of its words.
    """
    kernel = _Kernel()
    function, count = kernel.add(f"inttoptr i64 {kernel.word()} to ptr"), kernel.word()
    frame, pairs = kernel.add(f"getelementptr i8, ptr %room, i64 {FRAME_START}"), kernel.next_word()
    with kernel.loop(0, count) as index:
        target, *pair = kernel.stepped([frame, pairs, kernel.next_word()], index, ["8", "16", "16"])
        place, shift = (kernel.load(each, INT64) for each in pair)
        value = kernel.located(place, shift, (SCALARS, "%scalars"))
        kernel.lines.append(f"store ptr {value}, ptr {target}")
    kernel.lines.append(f"call void {function}(ptr {frame})")
    return kernel.finish()


class _Kernel(Function):
    """It reads its words in turn."""

    def __init__(self) -> None:
        super().__init__()
        self._words_read = 0

    def next_word(self) -> str:
        self._words_read += 1
        return self._at("%words", 8 * (self._words_read - 1))

    def word(self) -> str:
        return self.load(self.next_word(), INT64)

    def _at(self, pointer: str, nbytes: object) -> str:
        return self.add(f"getelementptr i8, ptr {pointer}, i64 {nbytes}")

    def _times(self, index: str, stride: object) -> str:
        return self.add(f"mul i64 {index}, {stride}")

    def stepped(self, pointers: Sequence[str], index: str, strides: Sequence[str]) -> list[str]:
        return [self._at(p, self._times(index, s)) for p, s in zip(pointers, strides, strict=True)]

    def place(self) -> str:
        """Read a place and a shift."""
        return self.located(self.word(), self.word())

    def located(self, place: str, shift: str, *others: tuple[int, str]) -> str:
        index = self.apply(ops.MAXIMUM, (place, "0"), INT64)
        base = self.add(f"load ptr, ptr {self._at('%places', self._times(index, 8))}")
        for special, pointer in ((ROOM, "%room"), (NOWHERE, "null"), *others):
            is_it = self.apply(ops.EQUAL, (place, str(special)), INT64)
            base = self.add(f"select i1 {is_it}, ptr {pointer}, ptr {base}")
        return self._at(base, shift)

    def call_numpy(
        self, loop: Sequence[str], operands: Sequence[str], addresses: str, count: str, strides: str
    ) -> None:
        for k, pointer in enumerate(operands):
            self.lines.append(f"store ptr {pointer}, ptr {self._at(addresses, 8 * k)}")
        arguments = ", ptr ".join([loop[1], addresses, count, strides, loop[2]])
        self.add(f"call i32 {loop[0]}(ptr {arguments})")

    def finish(self) -> str:
        head = "define void @run(ptr %words, ptr %places, ptr %scalars, ptr %room) nounwind {"
        return "\n".join([*sorted(self.declarations), head, *self.lines, "ret void\n}\n"])


class _Writer(_Kernel):
    def __init__(self, nest: Nest) -> None:
        super().__init__()
        self._nest, self._program, self._nodes = nest, nest.program, nest.program.nodes
        self._loops = loops_for(nest.program) or {}
        numbers = range(len(self._nodes))
        self._stages, self._last = stages_of(nest.program, numbers, self._loops)
        kept = _buffered(nest.program, self._loops, self._stays)
        # The gathers that are masked loads of adjacent elements.
        windows = windows_of(nest.program).items()
        self._runs = {n: window for n, window in windows if nest.steps[window.operand] == 1}
        self._adjacent, self._stores_runs = _along_rows(nest)[1], _scatters_runs(nest)
        self._buffers = {n: _BUFFER_PITCH * k for k, n in enumerate(sorted(kept), 1)}

    def _is_leaf(self, number: int) -> bool:
        return self._nodes[number].operation in LEAVES

    def _stays(self, arg: int, number: int) -> bool:
        """Tell whether a loop takes an operand where it is. Some round differently for strides."""
        operation, _, args = self._nodes[arg]
        if operation is ops.SCALAR:
            return self._nodes[number].dtype.kind in "iu"
        return operation is ops.LOAD and self._nest.steps[args[0]] == 1

    def text(self) -> str:
        program, generator, rank, steps, *_ = self._nest
        rows = [self.place() for _ in steps]
        position = self.add(f"ptrtoint ptr {self.place()} to i64")
        extents = [self.word() for _ in range(rank)]
        strides = [[self.word() for _ in range(rank)] for _ in steps]
        self._strides = [own[-1] for own in strides]
        self._scalars = [
            self._at("%scalars", program.scalar_offset(k))
            for k in range(len(program.scalar_dtypes))
        ]
        self._uniform = [*map(self.load, self._scalars, program.scalar_dtypes)]
        if generator != "map":
            self._target = self.place()
        if generator == "compact":
            total, self._space, self._pitch = self.place(), self.word(), self.word()
            self._count = self.add("alloca i64")
            self.store("0", self._count, INT64)
        self._arguments = self.add("alloca i64, i64 16")
        with ExitStack() as nest:
            row = "0"
            for axis in range(rank - 1):
                index = nest.enter_context(self.loop(0, extents[axis]))
                rows = self.stepped(rows, index, [own[axis] for own in strides])
                row = self._times(self.add(f"add i64 {row}, {index}"), extents[axis + 1])
            self._rows, self._position = rows, self.add(f"add i64 {position}, {row}")
            self._done, count = "0", extents[-1]
            if self._loops:
                self._done = nest.enter_context(self.loop(0, count, PIECE))
                left = self.add(f"sub i64 {count}, {self._done}")
                count = self.apply(ops.MINIMUM, (left, str(PIECE)), INT64)
            for stage in range(self._last + 1):
                self._stage(stage, count)
                for number in self._loops:
                    if self._stages[number] == stage:
                        self._call(number, count)
        if generator == "compact":
            self.store(self.load(self._count, INT64), total, INT64)
        return self.finish()

    def _element(self, k: int, index: str, lane: int = 0) -> str:
        """Return where operand `k` is, at an index in the present piece."""
        program, step = self._program, self._nest.steps[k]
        if step == 0:
            return self._rows[k]
        dtype = (program.input_dtypes + program.output_dtypes)[k]
        unit = 1 if program.use_of(k) is ops.OFFSET else dtype.itemsize
        column = self.add(f"add i64 {self._done}, {index}")
        stride = unit if step else self._strides[k]
        first = self._at(self._rows[k], self._times(column, stride))
        return self._at(first, self._times(str(lane), stride)) if lane else first

    def _buffer(self, number: int, index: str) -> str:
        start = self._at("%room", self._buffers[number])
        return self._at(start, self._times(index, self._nodes[number].dtype.itemsize))

    def _call(self, number: int, count: str) -> None:
        operands = [*self._nodes[number].args, number]
        pointers, extent, strides = [], self._at(self._arguments, 56), self._at(self._arguments, 64)
        for k, each in enumerate(operands):
            operation, dtype, args = self._nodes[each]
            if each == number or not self._stays(each, number):
                pointer, stride = self._buffer(each, "0"), dtype.itemsize
            elif operation is ops.SCALAR:
                pointer, stride = self._scalars[args[0]], 0
            else:
                pointer, stride = self._element(args[0], "0"), dtype.itemsize
            pointers.append(pointer)
            self.store(str(stride), self._at(strides, 8 * k), INT64)
        self.store(count, extent, INT64)
        loop = [f"inttoptr (i64 {word} to ptr)" for word in self._loops[number].words]
        self.call_numpy(loop, pointers, self._arguments, extent, strides)

    def _stage(self, stage: int, count: str) -> None:
        own = [n for n, at in self._stages.items() if at == stage and n not in self._loops]
        kept = [n for n in own if n in self._buffers]
        results = self._program.outputs if stage == self._last else ()
        used = {*kept, *results}
        for number in reversed(own):
            if number in used:
                used.update(operands_of(self._program, number))
        if not used:
            return
        computed = used.intersection(own).union(filter(self._is_leaf, used))
        hoisted, lanes = self._hoisted(computed), self._lanes_for(used, bool(results))
        whole = self.add(f"and i64 {count}, {-lanes}") if lanes > 1 else "0"
        for self.lanes, start, stop in [(lanes, "0", whole)] * (lanes > 1) + [(1, whole, count)]:
            with self.loop(start, stop, self.lanes) as index:
                values: dict[int, str] = {}
                for n in sorted(used):
                    if n in hoisted:
                        values[n] = self.spread(hoisted[n], self._nodes[n].dtype)
                    elif n in computed:
                        values[n] = self._value(n, values, index)
                    else:
                        values[n] = self.load(self._buffer(n, index), self._nodes[n].dtype)
                for n in kept:
                    self.store(values[n], self._buffer(n, index), self._nodes[n].dtype)
                if results:
                    self._deliver([values[n] for n in results], index)

    def _hoisted(self, numbers: Collection[int]) -> dict[int, str]:
        """Compute once those that are the same all along a row. No optimiser would."""
        values, self.lanes = dict[int, str](), 1
        for number in sorted(numbers):
            operation, _, args = self._nodes[number]
            if operation in (ops.LOAD, ops.OFFSET):
                is_invariant = self._nest.steps[args[0]] == 0
            elif operation in LEAVES:
                is_invariant = operation in (ops.SCALAR, ops.CONSTANT)
            else:
                is_invariant = all(arg in values for arg in args)
            if is_invariant:
                values[number] = self._value(number, values, "0")
        return values

    def _lanes_for(self, used: set[int], is_last: bool) -> int:
        nodes, steps = [self._nodes[n] for n in used], self._nest.steps
        if any(node.dtype.kind == "c" for node in nodes):
            return 1
        lanes = _VECTOR_BYTES // max(node.dtype.itemsize for node in nodes)
        # What is moved a lane at a time.
        apart = sum(
            (operation is ops.GATHER and number not in self._runs and args[1] not in self._adjacent)
            or (operation in (ops.LOAD, ops.OFFSET) and steps[args[0]] is None)
            for number, (operation, _, args) in zip(used, nodes, strict=True)
        )
        if is_last and not self._stores_runs:
            stored = steps[len(self._program.input_dtypes) :]
            apart += len(stored) - stored.count(1) if stored else len(self._program.outputs)
        arithmetic = sum(node.operation.cost for node in nodes if node.operation is not ops.GATHER)
        if not apart:
            return 2 * lanes if self._nest.has_long_rows else lanes
        return min(lanes, _LANES_APART) if arithmetic > _COST_OF_A_MOVE * apart else 1

    def _value(self, number: int, values: dict[int, str], index: str) -> str:
        operation, dtype, args = self._nodes[number]
        if operation is ops.SCALAR:
            return self._uniform[args[0]]
        if operation is ops.CONSTANT:
            return self.constant(args[0], dtype)
        if operation is ops.TABLE:
            return self._rows[args[0]]
        if operation is ops.OFFSET and self._nest.steps[args[0]] is not None:
            first = self.add(f"ptrtoint ptr {self._element(args[0], index)} to i64")
            return self._counted(first, dtype)
        if operation is ops.OFFSET:
            offsets = self.assembled(
                INT64,
                lambda lane: self.add(f"ptrtoint ptr {self._element(args[0], index, lane)} to i64"),
            )
            return self.cast(offsets, INT64, dtype)
        if operation is ops.INDEX:
            return self.cast(self._positions(index), INT64, dtype)
        if operation is ops.LOAD:
            return self._load(args[0], index, dtype)
        operands, last = [values[arg] for arg in args], self._nodes[args[-1]].dtype
        run = self._runs.get(number) if self.lanes > 1 and dtype != BOOL else None
        if run is not None and run.flag in values and run.offsets in values:
            return self._masked_load(
                operands[0], values[run.offsets], last, values[run.flag], dtype
            )
        if operation is ops.GATHER and args[1] in self._adjacent and self.lanes > 1:
            return self.load(self._first_item(operands[0], operands[1], last, dtype), dtype)
        if operation is ops.GATHER:
            return self.assembled(
                dtype,
                lambda _, at: self.load(self._item(operands[0], at, last, dtype), dtype),
                (operands[1], last),
            )
        if operation is ops.CAST:
            return self.cast(operands[0], last, dtype)
        if is_plain_draw(operation):
            return drawn(self, operation, [(values[n], self._nodes[n].dtype) for n in args], dtype)
        return self.apply(operation, operands, last)

    def _positions(self, index: str) -> str:
        start = self.add(f"add i64 {self._position}, {self._done}")
        return self._counted(self.add(f"add i64 {start}, {index}"), INT64)

    def _counted(self, first: str, dtype: DType) -> str:
        """Return the integers that go up from an int64 by one for each lane."""
        lanes, self.lanes = self.lanes, 1
        first, element, self.lanes = self.cast(first, INT64, dtype), self.type(dtype), lanes
        steps = ", ".join(f"{element} {lane}" for lane in range(lanes))
        spread = self.spread(first, dtype)
        return self.apply(ops.ADD, (spread, f"<{steps}>"), dtype) if lanes > 1 else spread

    def _first_item(self, table: str, offsets: str, kind: DType, dtype: DType) -> str:
        first = self.add(f"extractelement {self.type(kind)} {offsets}, i32 0")
        lanes, self.lanes = self.lanes, 1
        pointer, self.lanes = self._item(table, first, kind, dtype), lanes
        return pointer

    def _masked_load(self, table: str, offsets: str, kind: DType, flags: str, dtype: DType) -> str:
        own, mask, lanes = self.type(dtype), self.type(BOOL), self.lanes
        pointer = self._first_item(table, offsets, kind, dtype)
        name = (
            f"@llvm.masked.load.v{lanes}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}.p0"
        )
        self.declarations.add(f"declare {own} {name}(ptr, i32, {mask}, {own})")
        return self.add(
            f"call {own} {name}(ptr {pointer}, i32 1, {mask} {flags}, {own} zeroinitializer)"
        )

    def _load(self, k: int, index: str, dtype: DType) -> str:
        if self._nest.steps[k] is None:
            return self.assembled(
                dtype, lambda lane: self.load(self._element(k, index, lane), dtype)
            )
        return self.load(self._element(k, index), dtype)

    def _item(self, table: str, offset: str, offset_dtype: DType, dtype: DType) -> str:
        return self._at(table, self._times(self.cast(offset, offset_dtype, INT64), dtype.itemsize))

    def _deliver(self, results: Sequence[str], index: str) -> None:
        typed = [*zip(results, self._program.output_dtypes, strict=True)]
        if self._stores_runs and self.lanes > 1:
            (value, dtype), (offsets, kind), (flags, _) = typed
            flag = self.add(f"extractelement {self.type(BOOL)} {flags}, i32 0")
            self._store_if(flag, value, self._first_item(self._target, offsets, kind, dtype))
            return
        if self._nest.generator != "map":
            self.each_lane(lambda _, *values: self._place_one(values), *typed)
            return
        for k, (value, dtype) in enumerate(typed, len(self._program.input_dtypes)):
            if self._nest.steps[k] == 1:
                self.store(value, self._element(k, index), dtype)
            else:
                self.each_lane(partial(self._store_one, k, index, dtype), (value, dtype))

    def _store_one(self, k: int, index: str, dtype: DType, lane: int, value: str) -> None:
        self.store(value, self._element(k, index, lane), dtype)

    def _place_one(self, results: Sequence[str]) -> None:
        dtypes, value, flag = self._program.output_dtypes, results[0], results[-1]
        if self._nest.generator == "scatter":
            pointer = self._item(self._target, results[1], dtypes[1], dtypes[0])
        else:
            count = self.load(self._count, INT64)
            pointer = self._at(self._target, self._times(count, self._pitch))
            self.store(
                self.add(f"add i64 {count}, {self.cast(flag, BOOL, INT64)}"), self._count, INT64
            )
            flag = self.add(f"and i1 {flag}, {self.apply(ops.LESS, (count, self._space), INT64)}")
        self._store_if(flag, value, pointer)

    def _store_if(self, flag: str, value: str, pointer: str) -> None:
        operator, dtype = self._nest.operator, self._program.output_dtypes[0]
        # A branch would often be mispredicted.
        pointer = self.add(f"select i1 {flag}, ptr {pointer}, ptr %room, !unpredictable !{{}}")
        if operator is not None:
            value = self.apply(operator, (self.load(pointer, dtype), value), dtype)
        self.store(value, pointer, dtype)
