"""Nests the blocks of a function into `if`, `while` and `for` statements.

Each block is written once. Where nesting alone cannot express a jump, the jump records its target
in a temporary and the code in between is guarded. That suggests paths that never run, along which
types would merge, so conditions and loops are first recognised as the source had them.
"""

import ast
from collections import Counter
from dataclasses import dataclass, field
from types import CodeType

from xarrgpu._translation.blocks import Block, assignment, located, negated, read_blocks
from xarrgpu._translation.bytecode import UnreadableError, in_flow_order

_NEXT = ".next"

# For each block, the jumps to it that have been written: where each has a `pass` to overwrite.
_Jumps = dict[Block, list[tuple[list[ast.stmt], int]]]


@dataclass
class _Scope:
    """The blocks that may be written here, and the loop, if any, that they are the body of."""

    blocks: set[Block]
    head: Block | None = None
    breaks: _Jumps = field(default_factory=dict)

    def is_left_for(self, target: Block) -> bool:
        return self.head is not None and (target is self.head or target not in self.blocks)


def rebuild(code: CodeType) -> list[ast.stmt]:
    """Return statements that behave like a function's bytecode, or raise `UnreadableError`."""
    entry = read_blocks(code)
    writer = _Writer(entry)
    for block in writer.blocks[::-1]:
        while condition := writer.condition_from(block):
            writer.fuse(condition)
    body: list[ast.stmt] = []
    scope = _Scope(set(writer.blocks))
    writer.resolve(writer.write(entry, body, scope), body, scope)
    module = ast.Module(body, [])
    for node in ast.walk(module):
        if isinstance(node, ast.If | ast.While | ast.For):
            node.orelse = _without_pass(node.orelse)
        if isinstance(node, ast.If | ast.While | ast.For | ast.Module):
            node.body = _without_pass(node.body) or node.body[:1]
    return module.body


class _Writer:
    def __init__(self, entry: Block) -> None:
        self.entry = entry
        self.survey()
        self.labels = {block: label for label, block in enumerate(self.blocks)}

    def survey(self) -> None:
        """Find the edges that enter each block, and those that repeat it as a loop's head."""
        self.blocks = in_flow_order(self.entry)
        self.entries: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        self.repeats: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        seen = set()
        for block in self.blocks:
            seen.add(block)
            for target in block.targets:
                (self.repeats if target in seen else self.entries)[target].append(block)

    def condition_from(self, first: Block) -> list[Block]:
        """Return the fewest blocks from `first` on that make one choice by several tests."""
        condition, exits = {first: None}, Counter(first.targets)
        for block in self.blocks[self.blocks.index(first) + 1 :] if first.test else []:
            if not block.sets_only_temporaries or block.loop or self.repeats[block]:
                break
            if not all(entry in condition for entry in self.entries[block]):
                break
            condition[block] = None
            del exits[block]
            exits.update(block.targets)
            if len(exits) == 2 < exits.total() and exits.keys() == set(block.targets):
                return list(condition)
        return []

    def fuse(self, condition: list[Block]) -> None:
        """Make the first block of a condition do the work of all."""
        first, last = condition[0], condition[-1]
        assert first.test
        assert last.test
        if len(condition) == 2 and not last.statements:
            is_or = last.targets[0] in first.targets
            agrees = first.targets[0 if is_or else 1] is not last
            tests = [first.test if agrees else negated(first.test), last.test]
            first.test = located(ast.BoolOp(ast.Or() if is_or else ast.And(), tests), first.line)
        else:
            body: list[ast.stmt] = []
            scope = _Scope(set(condition[1:]))
            self.record(self.resolve(self.write(first, body, scope), body, scope))
            first.statements, first.test = body, self.is_next(last.targets[0])
        first.targets = last.targets
        self.survey()

    def resolve(self, jumps: _Jumps, body: list[ast.stmt], scope: _Scope) -> _Jumps:
        """Write the blocks that only `jumps` lead to, and return the jumps that run off the end."""
        while due := [
            target
            for target in jumps
            if scope.is_left_for(target)
            or (target in scope.blocks and len(jumps[target]) == len(self.entries[target]))
        ]:
            target, place = min(due, key=lambda block: block.rank), body
            if len(jumps) > 1:
                self.record(jumps)
                place = []
                body.append(located(ast.If(self.is_next(target), place, []), target.line))
            arrived = {target: jumps.pop(target)}
            if target is scope.head:
                place.append(located(ast.Continue(), target.line))
            elif scope.is_left_for(target):
                place.append(located(ast.Break(), target.line))
                _add(scope.breaks, arrived)
            elif target.loop or self.repeats[target]:
                _add(jumps, self.write_loop(target, place, scope))
            else:
                _add(jumps, self.write(target, place, scope))
        return jumps

    def follow(self, target: Block, body: list[ast.stmt], scope: _Scope) -> _Jumps:
        return self.resolve(_jump(target, body), body, scope)

    def write(self, block: Block, body: list[ast.stmt], scope: _Scope) -> _Jumps:
        body += block.statements
        if block.test is None:
            return _jump(block.targets[0], body) if block.targets else {}
        first, second = sorted(block.targets, key=lambda t: (not scope.is_left_for(t), t.rank))
        test = block.test if first is block.targets[0] else negated(block.test)
        choice = located(ast.If(test, [], []), test.lineno)
        body.append(choice)
        if jumps := self.follow(first, choice.body, scope):
            return _add(jumps, self.follow(second, choice.orelse, scope))
        return _jump(second, body)

    def write_loop(self, head: Block, body: list[ast.stmt], scope: _Scope) -> _Jumps:
        inner = _Scope(self.cycle_of(head), head)
        loop: ast.For | ast.While
        if head.loop:
            loop, (start, end) = head.loop, head.targets
        elif head.test and not head.statements and not inner.blocks.issuperset(head.targets):
            start, end = sorted(head.targets, key=lambda target: target not in inner.blocks)
            test = head.test if start is head.targets[0] else negated(head.test)
            loop = located(ast.While(test, [], []), test.lineno)
        else:
            loop, start, end = located(ast.While(ast.Constant(True), [], []), head.line), None, None
        body.append(loop)
        self.widen(inner.blocks, head, end)
        jumps = _jump(start, loop.body) if start else self.write(head, loop.body, inner)
        self.resolve(jumps, loop.body, inner)
        if end is None:
            return inner.breaks
        if inner.breaks:
            return _add(inner.breaks, self.follow(end, loop.orelse, scope))
        return _jump(end, body)

    def cycle_of(self, head: Block) -> set[Block]:
        """Return the blocks of a loop from which it may repeat."""
        cycle, pending = {head}, list(self.repeats[head])
        while pending:
            if (block := pending.pop()) not in cycle:
                cycle.add(block)
                pending += self.entries[block] + self.repeats[block]
        if self.entry in cycle:
            raise UnreadableError(head.line)
        return cycle

    def widen(self, inside: set[Block], head: Block, end: Block | None) -> None:
        """Add to a loop what precedes a `break` or `return`, until all ways out meet."""
        orelse: set[Block] = set()
        while True:
            taken = inside | orelse
            exits = {target for block in taken for target in block.targets} - taken
            free = [
                (block, orelse if block is end else part)
                for block in exits
                for part in ([{head}] if block is end else [inside, orelse])
                if part.issuperset(self.entries[block])
            ]
            if len(exits) < 2 or not free:
                return
            block, part = min(free, key=lambda pair: pair[0].rank)
            part.add(block)

    def record(self, jumps: _Jumps) -> None:
        for target, places in jumps.items():
            for body, index in places:
                body[index] = assignment(_NEXT, ast.Constant(self.labels[target]), target.line)

    def is_next(self, target: Block) -> ast.expr:
        label = ast.Constant(self.labels[target])
        return located(ast.Compare(ast.Name(_NEXT, ast.Load()), [ast.Eq()], [label]), target.line)


def _jump(target: Block, body: list[ast.stmt]) -> _Jumps:
    body.append(located(ast.Pass(), target.line))
    return {target: [(body, len(body) - 1)]}


def _add(jumps: _Jumps, more: _Jumps) -> _Jumps:
    for target, places in more.items():
        jumps.setdefault(target, []).extend(places)
    return jumps


def _without_pass(body: list[ast.stmt]) -> list[ast.stmt]:
    return [statement for statement in body if not isinstance(statement, ast.Pass)]
