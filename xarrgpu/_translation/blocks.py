"""Runs the steps of a function on a stack of expressions, to get blocks of statements."""

import ast
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import CodeType
from typing import Any, TypeVar

from xarrgpu._translation.bytecode import (
    Node,
    Step,
    UnreadableError,
    bypass,
    in_flow_order,
    read_steps,
)

_Tree = TypeVar("_Tree", bound=ast.AST)


@dataclass(eq=False)
class Block(Node):
    """Statements that run in a row, then a return, a jump, a `test` or a `for`'s next item."""

    statements: list[ast.stmt] = field(default_factory=list)
    test: ast.expr | None = None
    loop: ast.For | None = None
    sets_only_temporaries: bool = True


@dataclass(eq=False)
class _Iterator:
    """The value of the constant that stands on the stack while a `for` runs."""

    iterable: ast.expr


class _Augmented(ast.BinOp):
    """The result of an operator such as `+=`, on its way to being stored."""


def located(tree: _Tree, line: int) -> _Tree:
    """Give a line to the nodes of a tree that have none."""
    if not hasattr(tree, "lineno"):
        vars(tree).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
        for child in ast.iter_child_nodes(tree):
            located(child, line)
    return tree


def negated(test: ast.expr) -> ast.expr:
    """Return a test with the opposite truth."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return test.operand
    return located(ast.UnaryOp(ast.Not(), test), test.lineno)


def assignment(name: str, value: ast.expr, line: int) -> ast.stmt:
    return located(ast.Assign([ast.Name(name, ast.Store())], value), line)


def read_blocks(code: CodeType) -> Block:
    """Return the first block of a function."""
    steps = [step for step in in_flow_order(read_steps(code)) if step.action != "pop"]
    entries = Counter(_past_pops(target) for step in steps for target in step.targets)
    entry = Block(0, code.co_firstlineno)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    unbound = {*code.co_varnames, *code.co_cellvars}.difference(parameters)
    arrivals = defaultdict(list, {steps[0]: [_Path(entry, [], unbound, itertools.count())]})
    joins: dict[Step, tuple[Block, list[ast.expr]]] = {}
    for step in steps:
        path = arrivals[step][0]
        if entries[step] > 1 or step.action == "for":
            path = _join(arrivals[step], step)
            joins[step] = path.block, list(path.stack)
        path.run(step)
        for target in step.targets:
            onward = path.branch(_past_pops(target)) if len(step.targets) > 1 else path
            if step.action == "for" and len(path.block.targets) == 1:
                onward.push_target(partial(setattr, path.block.loop, "target"))
            # Each path drops its own values, so that none is kept only to be dropped.
            while target.action == "pop":
                onward.run(target)
                target = target.targets[0]
            if target in joins:
                head, stack = joins[target]
                if onward.stack != stack:
                    raise UnreadableError(step.line)
                onward.block.targets = [head]
            arrivals[target].append(onward)
    bypass(in_flow_order(entry), lambda block: len(block.targets) == 1 and not block.statements)
    return entry


def _past_pops(step: Step) -> Step:
    while step.action == "pop":
        step = step.targets[0]
    return step


def _join(paths: list["_Path"], step: Step) -> "_Path":
    """Continue several paths as one, with a temporary for each value on which they differ."""
    unbound = set().union(*(path.unbound for path in paths))
    joined = _Path(Block(step.rank, step.line), [], unbound, paths[0].numbers)
    for values in zip(*(path.stack for path in paths), strict=True):
        value = values[0]
        if len(set(values)) > 1:
            name = joined.temporary()
            for path, own in zip(paths, values, strict=True):
                path.block.statements.append(assignment(name, own, own.lineno))
            value = located(ast.Name(name, ast.Load()), step.line)
        joined.stack.append(value)
    for path in paths:
        path.block.targets = [joined.block]
    return joined


@dataclass
class _Path:
    """The state on one way through a function.

    The expressions on `stack` are yet to be evaluated, from the bottom up. Before anything could
    overtake them, they are saved in temporaries, unless it makes no difference when they are read.
    """

    block: Block
    stack: list[ast.expr]
    unbound: set[str]  # The locals that may have no value yet.
    numbers: Iterator[int]
    copied: set[ast.expr] = field(default_factory=set)
    # For each temporary that the latest `for` or unpacking assigns, how to replace that target.
    fresh_targets: dict[ast.expr, Callable[[ast.expr], None]] = field(default_factory=dict)
    line: int = 0

    def run(self, step: Step) -> None:
        self.line, argument, stack = step.line, step.argument, self.stack
        match step.action:
            case "constant":
                self.push(_literal(argument))
            case "load":
                self.push(ast.Name(argument, ast.Load()))
            case "attribute":
                self.push(ast.Attribute(stack.pop(), argument, ast.Load()))
            case "item":
                container, index = self.take(2)
                self.push(ast.Subscript(container, index, ast.Load()))
            case "tuple":
                self.push(ast.Tuple(self.take(argument), ast.Load()))
            case "unary":
                self.push(ast.UnaryOp(argument(), stack.pop()))
            case "not":
                self.push(ast.UnaryOp(ast.Not(), _as_test(stack.pop())))
            case "binary" | "augment":
                left, right = self.take(2)
                kind = ast.BinOp if step.action == "binary" else _Augmented
                self.push(kind(left, argument(), right))
            case "compare":
                left, right = self.take(2)
                self.push(ast.Compare(left, [argument()], [right]))
            case "call" | "call_with_keywords":
                names = () if step.action == "call" else ast.literal_eval(stack.pop())
                # An assertion's message is passed where a method's `self` would be, uncounted.
                if step.targets[0].action == "raise" and stack[1:]:
                    argument = argument or int(getattr(stack[-2], "id", "") == "AssertionError")
                keywords = list(map(ast.keyword, names, self.take(len(names))))
                function, *positional = self.take(1 + argument - len(names))
                self.push(ast.Call(function, positional, keywords))
            case "copy":
                if not self.can_wait(stack[-argument]):
                    self.save()
                self.fresh_targets.clear()
                self.copied.add(stack[-argument])
                stack.append(stack[-argument])
            case "swap":
                if sum(not self.can_wait(value) for value in stack[-argument:]) > 1:
                    self.save()
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case "pop":
                value = stack.pop()
                if not (isinstance(value, ast.Constant) or value in self.copied):
                    self.save()
                    self.emit(ast.Expr(value))
            case "store":
                value = stack.pop()
                self.save(lambda part: isinstance(part, ast.Name) and part.id == argument)
                self.store(ast.Name(argument, ast.Store()), value)
                self.unbound = self.unbound - {argument}
            case "store_item":
                value, container, index = self.take(3)
                self.save(lambda part: isinstance(part, ast.Attribute))
                self.store(ast.Subscript(container, index, ast.Store()), value)
            case "unpack":
                value = stack.pop()
                self.save()
                targets = ast.Tuple([ast.Name("", ast.Store())] * argument, ast.Store())
                self.store(targets, value)
                for place in reversed(range(argument)):
                    self.push_target(partial(targets.elts.__setitem__, place))
            case "iterate":
                # An empty block would be bypassed, and starting a loop again mistaken for going on.
                self.emit(ast.Pass())
                self.push(ast.Constant(_Iterator(stack.pop())))  # type: ignore[arg-type]
            case "for":
                iterable = ast.literal_eval(stack[-1]).iterable
                self.block.loop = located(
                    ast.For(ast.Name("", ast.Store()), iterable, [], []), self.line
                )
            case "if":
                self.block.test = _as_test(stack.pop())
                self.save()
            case "raise":
                self.emit(ast.Raise(stack.pop()))
            case "return":
                self.emit(ast.Return(stack.pop()))
                if stack:
                    raise UnreadableError(self.line)

    def branch(self, step: Step) -> "_Path":
        block = Block(step.rank, step.line)
        self.block.targets.append(block)
        return _Path(
            block, list(self.stack), self.unbound, self.numbers, self.copied, line=self.line
        )

    def push(self, value: ast.expr) -> None:
        self.stack.append(located(value, self.line))

    def take(self, count: int) -> list[ast.expr]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def temporary(self) -> str:
        return f".{next(self.numbers)}"

    def push_target(self, set_target: Callable[[ast.expr], None]) -> None:
        """Make a statement assign a temporary, until its real target is known, and push that."""
        name = self.temporary()
        set_target(located(ast.Name(name, ast.Store()), self.line))
        self.push(ast.Name(name, ast.Load()))
        self.fresh_targets[self.stack[-1]] = set_target

    def emit(self, statement: ast.stmt) -> None:
        self.block.statements.append(located(statement, self.line))
        self.block.sets_only_temporaries = False
        self.fresh_targets.clear()

    def store(self, target: ast.Name | ast.Subscript | ast.Tuple, value: ast.expr) -> None:
        if value in self.fresh_targets and not isinstance(target, ast.Subscript):
            self.fresh_targets.pop(value)(located(target, self.line))
            self.block.sets_only_temporaries = False
        elif isinstance(target, ast.Tuple) or not isinstance(value, _Augmented):
            self.emit(ast.Assign([target], value))
        elif ast.unparse(value.left) == ast.unparse(target):
            self.emit(ast.AugAssign(target, value.op, value.right))
        else:
            # The old value was saved, since the right side has branches.
            assert isinstance(value.left, ast.Name)
            self.emit(ast.AugAssign(ast.Name(value.left.id, ast.Store()), value.op, value.right))
            self.emit(ast.Assign([target], value.left))

    def can_wait(self, value: ast.expr) -> bool:
        """Tell whether only a store can change what evaluating an expression does.

        Globals and attributes are taken to exist, since the translator looks them up beforehand.
        """
        match value:
            case ast.Name(name):
                return name not in self.unbound
            case ast.Attribute(operand) | ast.Compare(
                operand, [ast.Is() | ast.IsNot()], [ast.Constant()]
            ):
                return self.can_wait(operand)
            case ast.Tuple(items):
                return all(map(self.can_wait, items))
        return isinstance(value, ast.Constant)

    def save(self, is_overwritten: Callable[[ast.AST], bool] = lambda part: False) -> None:
        """Evaluate the expressions that cannot wait, or that read something about to change."""
        for depth, value in enumerate(self.stack):
            if not self.can_wait(value) or any(map(is_overwritten, ast.walk(value))):
                name = self.temporary()
                self.block.statements.append(assignment(name, value, value.lineno))
                self.stack[depth] = located(ast.Name(name, ast.Load()), value.lineno)
                self.fresh_targets.clear()


def _literal(value: Any) -> ast.expr:
    if isinstance(value, tuple):
        return ast.Tuple(list(map(_literal, value)), ast.Load())
    return ast.Constant(value)


def _as_test(value: ast.expr) -> ast.expr:
    match value:
        case ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), operand)):
            return operand
    return value
