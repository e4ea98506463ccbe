"""The sequences that tapes have held. A node stands for one, and is the key of its schedules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, final

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Code, Instruction, Role, Use

if TYPE_CHECKING:
    from xarrgpu._engine.buffer import Buffer

# Of nodes, and of instructions in the schedules that hang on them.
MAX_WEIGHT = 1 << 16

_NOT_YET, _NEVER = -1, -2


@final
class Node:
    """A child's key is its code, its operands' slots, and the slot of its first new buffer."""

    __slots__ = (
        "all_forks",
        "children",
        "code",
        "cut_before",
        "declares",
        "ends_statement",
        "filled",
        "first",
        "first_new",
        "formula",
        "is_rare",
        "key",
        "length",
        "listing",
        "overwritten",
        "parent",
        "parts",
        "recent",
        "slots",
        "statements",
        "turn",
    )

    def __init__(self, parent: Node | None = None, key: tuple[Any, ...] = ()) -> None:
        self.parent, self.key = parent, key
        self.children: dict[tuple[Any, ...], Node] = {}
        # The parts of the key, and the child that was taken last, which spare a loop the hashing.
        self.code: Code | None = key[0] if key else None
        self.declares: bool = bool(key) and getattr(key[0], "role", None) is Role.DECLARE
        self.slots: list[int] = [*key[1:-1]]
        self.first_new: int = key[-1] if key else 0
        self.overwritten: tuple[int, ...] = key[0].overwritten if key else ()
        self.recent: Node | None = None
        # The entry that last found the tape full here.
        self.cut_before: Code | None = None
        # What a flush here has worked out.
        self.listing: Any = None
        self.length: int = parent.length + key[0].length if parent else 0
        self.first: Code | None = parent.first if parent else None
        # The forks so far among all the sequences that start with its first instruction.
        self.all_forks: list[int] = parent.all_forks if parent and parent.parent else [0]
        # Whether its path has left an older one after a statement, since those became many.
        self.is_rare: bool = bool(parent and parent.is_rare)
        if parent and parent._is_fork():
            self.all_forks[0] += 1
            self.is_rare = self.all_forks[0] > costs.MOST_FORKS
        self.statements: int = parent.statements if parent else 0
        self.ends_statement: bool = bool(parent and parent.ends_statement)
        # The slot of the one long formula that the tape has resumed, if it has no other effects.
        self.formula: int = _formula_after(parent.formula, key) if parent else _NOT_YET
        if parent and not key[0].is_resumed:
            self.first = self.first or key[0]
            self.ends_statement = key[0].ends_statement
            self.statements += int(self.ends_statement)
        # The slot of an array that came onto the tape as `zeros` or `empty` does, while nothing has
        # read it and no assignment has gone elsewhere. It has had so many assignments since.
        self.filled: int = parent.filled if parent else _NEVER
        self.parts: int = parent.parts if parent else 0
        # The entry with which the latest of those statements began.
        self.turn: Code | None = parent.turn if parent else None
        if parent:
            self._follow_filling(parent, key[0])

    def _is_fork(self) -> bool:
        """A first fill is no statement here: unrelated work often starts with `zeros`."""
        is_filled = self.filled >= 0 and not self.parts
        return bool(self.children) and self.statements > int(is_filled)

    def _follow_filling(self, parent: Node, code: Code) -> None:
        written = [self.slots[number] for number in code.overwritten]
        known = parent.first_new + parent.code.defined if parent.code else 0
        is_part = len(written) == self.slots.count(self.filled) == written.count(self.filled)
        if parent.declares:
            known -= 1
        if code.ends_statement and self.slots == written == [known]:
            self.filled, self.parts, self.turn = known, 0, None
        elif self.declares and not (self.filled >= 0 and self.parts):
            self.filled, self.parts, self.turn = self.first_new, 0, None
        elif not is_part:
            self.filled = _NEVER
        elif not code.is_resumed:
            self.parts += int(code.ends_statement)
            if parent.ends_statement:
                self.turn = code

    def is_filling(self) -> bool:
        """Tell whether it ends with the fill of an array, or one of a few assignments after it."""
        is_early = self.parts <= costs.MOST_COMPONENTS and self.length < costs.LONGEST_FILLING
        return is_early and self.filled >= 0 and self.ends_statement

    def following(self, code: Code, operands: Sequence[Buffer], first_new: int) -> Node | None:
        """Return the child for an entry whose operands have slots, if there is one."""
        node = self.recent
        if node is not None and node.code is code and node.first_new == first_new:
            for number, slot in enumerate(node.slots):
                if operands[number].slot != slot:
                    break
            else:
                return node
        key = (code, *[buffer.slot for buffer in operands], first_new)
        node = self.recent = self.children.get(key)
        return node

    def _keys(self) -> list[tuple[Any, ...]]:
        keys, node = list[tuple[Any, ...]](), self
        while node.parent is not None:
            keys.append(node.key)
            node = node.parent
        return keys[::-1]

    def uses(self) -> list[Use]:
        """Return each instruction on the way here, with its slots."""
        found: list[Use] = []
        for code, *slots, first_new in self._keys():
            slots += range(first_new, first_new + code.defined)
            found += [(each, tuple([slots[n] for n in own])) for each, own in code.body()]
        return found

    def is_cut_before(self, code: Code) -> bool:
        """A cut at a fixed length would fall at another place in each turn of a loop.

        This depends on the node alone, so a program's second run meets no new schedule.
        """
        if self.formula >= 0 and self.length + code.length <= costs.LONG_FORMULA:
            return False
        if self.is_rare and self.ends_statement:
            return True
        if code is self.turn and self.is_filling():
            # Another turn of a loop whose parts may share one kernel, with no fill beneath them.
            return False
        if self.length < costs.SHORTEST_TAPE:
            # Where an inner loop ends, or each turn of the outer one would be cut elsewhere.
            is_over = self.ends_statement and code is not self.first
            return is_over and self.length >= costs.SHORTEST_LOOP and self._turns() >= 4
        if self.length + code.length > costs.LONGEST_TAPE:
            return True
        if self.statements:
            return self.ends_statement and (code is self.first or self.length >= costs.LONG_TAPE)
        return code is self.first and self._turns() > 1

    def _turns(self) -> int:
        """Return how often the shortest period of the whole sequence occurs in it."""
        codes = [key[0] for key in self._keys() if not key[0].is_resumed]
        for period in range(1, len(codes) // 2 + 1):
            if not len(codes) % period and codes[period:] == codes[:-period]:
                return len(codes) // period
        return 1


def _formula_after(slot: int, key: tuple[Any, ...]) -> int:
    code: Code = key[0]
    if code.has_effect:
        return slot if {key[1 + number] for number in code.overwritten} == {slot} else _NEVER
    if not (code.is_resumed and isinstance(code, Instruction) and code.program):
        return slot
    if not costs.may_go_on(len(code.program.nodes), code.reads, code.recomputed):
        return slot
    return key[-1] if slot == _NOT_YET else _NEVER


@final
class Trie:
    """The device's lock guards it."""

    __slots__ = ("_nodes", "has_restarted", "root", "weight")

    def __init__(self) -> None:
        self.root = Node()
        self._nodes = [self.root]
        self.weight = 0
        # Set until the bindings, which keep the old nodes alive, have been dropped too.
        self.has_restarted = False

    def child(self, parent: Node, key: tuple[Any, ...]) -> Node:
        node = parent.children.get(key)
        if node is None:
            self.weigh(1)
            self._nodes.append(node := Node(parent, key))
            parent.children[key] = node
        return node

    def weigh(self, weight: int) -> None:
        """Count an addition, and start afresh when there is too much."""
        if self.weight + weight > MAX_WEIGHT:
            self.clear()
        self.weight += weight

    def clear(self) -> None:
        """Open tapes keep their own way to the root. No cycle is left for the collector."""
        self.has_restarted = True
        nodes, self._nodes, self.weight = self._nodes, [self.root], 0
        for node in nodes:
            node.children, node.recent, node.listing = {}, None, None
            # An open tape may have grown from a node that was dropped last time.
            if node.parent is not None:
                node.parent.children, node.parent.recent = {}, None
