"""Looks up how a pending array was computed, for the functions that choose their method by it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from xarrgpu._dtypes import DType
from xarrgpu._engine.buffer import Access, Buffer
from xarrgpu._engine.instructions import Instruction, Role
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.tensor import Tensor
from xarrgpu._kernels.program import Program
from xarrgpu._threads.interrupts import synchronous

# A search goes no further back than this many instructions.
_REACH = 48


class Definition(NamedTuple):
    """A program with one result. Each input is defined in turn, or else is read from memory."""

    program: Program
    layout: Layout
    inputs: list[Definition | Access]
    scalars: list[bytes]


class Overwritten(tuple[Buffer, Layout, int]):
    """An input that has been written to since, so that what is known of it now does not hold."""


def definition_of(
    array: Tensor, depth: int = 16, known: object = None, kinds: str | None = None
) -> Definition | Access:
    """Return its own elements if it is stored, or if no single map gives them.

    The search stops too at any buffer that has the fact `known`, or whose type is not of `kinds`.
    """
    runtime = array._form.runtime
    access = array._buffer, array._layout, array._offset
    if array._buffer.allocation is not None:
        return access
    with runtime.lock:
        tape = (trace := runtime.scope.get().trace) or array._buffer.tape
        node = tape.node
        # A finaliser or a signal's handler may add to the tape, or flush it.
        try:
            found = _Search(tape, bool(trace), known, kinds).find(access, array.dtype, 0, depth)
        except synchronous(Exception):
            if tape.node is node:
                raise
        return found if tape.node is node else access


def is_expression(array: Tensor) -> bool:
    """Tell whether a kernel that uses it could compute it, and so spare storing it."""
    return isinstance(definition_of(array, depth=1), Definition)


def sources_of(array: Tensor) -> set[Access]:
    """Return the elements in memory that an array is, or is computed from."""
    found, ahead = set(), [definition_of(array)]
    while ahead:
        if isinstance(each := ahead.pop(), Definition):
            ahead += each.inputs
        else:
            found.add(each)
    return found


def cost_of(array: Tensor) -> int:
    """Return the cost of computing an element from those that are in memory."""
    cost, ahead = 0, [definition_of(array)]
    while ahead:
        if isinstance(each := ahead.pop(), Definition):
            cost += each.program.cost
            ahead += each.inputs
    return cost


def is_computed(array: Tensor) -> bool:
    """Tell whether it is more than a copy of what is in memory."""
    return bool(cost_of(array)) or any(each[0].allocation is None for each in sources_of(array))


def are_equal(array: Tensor, other: Tensor) -> bool:
    """Tell whether two new arrays were recorded lately by the same steps, from the same values."""
    runtime = array._form.runtime
    with runtime.lock:
        trace = runtime.scope.get().trace
        tape = trace or array._buffer.tape
        node, first, second = tape.node, tape.slot_of(array._buffer), tape.slot_of(other._buffer)
        if node is None or first is None or second is None:
            return False
        history = _History(node, tape.parameters)
        if not history.are_same(first, second) or tape.node is not node:
            return False
        written, read = history.written, history.read
        if trace:
            # The arrays that a replay is given may overlap.
            written, read = (
                {slot if trace.has_made(trace.buffers[slot]) else -1 for slot in side}
                for side in (written, read)
            )
        return written.isdisjoint(read)


class _History:
    """A tape's latest maps, as far back as they are asked for."""

    def __init__(self, node: Any, parameters: list[Any]) -> None:
        self._node, self._parameters, self._end = node, parameters, len(parameters)
        self._left = 2 * _REACH
        # By slot: the key of the entry that defines it, and where that one's parameters start.
        self._made: dict[int, tuple[tuple[Any, ...], int]] = {}
        self._proven: set[tuple[int, int]] = set()
        # The slots that those entries write to, and those that a proof relies on.
        self.written: set[int] = set()
        self.read: set[int] = set()

    def are_same(self, first: int, second: int) -> bool:
        self.read.update((first, second))
        if first == second or (first, second) in self._proven:
            return True
        self._go_back_to(min(first, second))
        if first not in self._made or second not in self._made:
            return False
        (key, start), (its_key, its_start) = self._made[first], self._made[second]
        code, parameters = key[0], self._parameters
        if code is not its_key[0] or first - key[-1] != second - its_key[-1]:
            return False
        if parameters[start : start + code.width] != parameters[its_start : its_start + code.width]:
            return False
        if not all(map(self.are_same, key[1:-1], its_key[1:-1])):
            return False
        self._proven.add((first, second))
        return True

    def _go_back_to(self, slot: int) -> None:
        while slot not in self._made and self._left and self._node.parent is not None:
            key, self._node = self._node.key, self._node.parent
            code = key[0]
            self._end -= code.width
            self._left -= 1
            for number in code.overwritten:
                self.written.add(key[1 + number])
            for k in range(0 if code.has_effect else code.defined):
                self._made[key[-1] + k] = key, self._end


# An instruction, the slots of its inputs and outputs, and where its parameters start.
_Entry = tuple[Instruction, list[int], int]


def _backwards(tape: Any) -> Iterator[_Entry]:
    node = tape.node
    end = 0 if node is None else len(tape.parameters)
    while node is not None and node.parent is not None:
        (code, *slots, first), node = node.key, node.parent
        slots += range(first, first + code.defined)
        for own, numbers in reversed([*code.body()]):
            end -= own.width
            yield own, [slots[n] for n in numbers], end


class _Search:
    def __init__(self, tape: Any, is_traced: bool, known: object, kinds: str | None) -> None:
        self._tape, self._is_traced, self._known, self._kinds = tape, is_traced, known, kinds
        self._budget = _REACH
        self._entries: list[_Entry] = []
        self._earlier = _backwards(tape)

    def find(self, access: Access, dtype: DType, skipped: int, depth: int) -> Definition | Access:
        """Look at the tape's instructions, but for so many of the latest."""
        if self._kinds is not None and dtype.kind not in self._kinds:
            return access
        found = self._find(access, dtype, skipped, depth)
        if found is access and skipped:
            slot = self._tape.slot_of(access[0])
            for code, slots, _ in self._entries[:skipped]:
                if code.overwritten and slot in slots[code.reads :]:
                    return Overwritten(access)
        return found

    def _find(self, access: Access, dtype: DType, skipped: int, depth: int) -> Definition | Access:
        buffer, tape, entries = access[0], self._tape, self._entries
        if buffer.allocation is not None or not depth or self._budget <= 0:
            return access
        if buffer.facts and self._known in buffer.facts:
            return access
        # A replay may find other values in an array that it did not make.
        if (deferred := buffer.deferred) and not (buffer.tape.is_open or self._is_traced):
            if not isinstance(deferred.code, Instruction):
                return access
            return self._made(
                deferred.code, deferred.inputs, deferred.parameters, access, dtype, 0, 1
            )
        if tape.node is None or (slot := tape.slot_of(buffer)) is None:
            return access
        for back in range(skipped, skipped + _REACH):
            if back == len(entries):
                if (entry := next(self._earlier, None)) is None:
                    break
                entries.append(entry)
            code, slots, start = entries[back]
            if slot in slots[code.reads :]:
                if code.defined != 1 or max(slots) >= len(tape.buffers):
                    break
                operands = [tape.buffers[each] for each in slots[: code.reads]]
                own = tape.parameters[start : start + code.width]
                return self._made(code, operands, own, access, dtype, back + 1, depth)
        return access

    def _made(
        self,
        code: Instruction,
        operands: list[Buffer],
        parameters: Any,
        access: Access,
        dtype: DType,
        skipped: int,
        depth: int,
    ) -> Definition | Access:
        program, first = code.program, 2 * code.reads
        if code.role is not Role.MAP or program is None or code.dtypes != (dtype,):
            return access
        if parameters[first] is not access[1] or access[2]:
            return access
        self._budget -= 1
        inputs = [
            self.find(
                (buffer, parameters[2 * k], parameters[2 * k + 1]),
                program.input_dtypes[k],
                skipped,
                depth - 1,
            )
            for k, buffer in enumerate(operands)
        ]
        return Definition(program, access[1], inputs, [*parameters[first + 2 :]])
