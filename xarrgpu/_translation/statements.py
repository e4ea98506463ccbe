"""Translates statements. Each assignment makes a new variable, so a local can change its type."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from xarrgpu._dtypes import BOOL
from xarrgpu._kernels.procedure import Block, Jump, Loop
from xarrgpu._translation import kinds, subscripts
from xarrgpu._translation.arithmetic import operate
from xarrgpu._translation.closures import is_local
from xarrgpu._translation.comparisons import Test, test_of
from xarrgpu._translation.expressions import Expressions, shown
from xarrgpu._translation.merging import BOUND, Locals, Path, merge, move, outline, select
from xarrgpu._translation.values import (
    FALSE,
    NONE,
    TRUE,
    Builtin,
    Constant,
    Function,
    Group,
    Number,
    Scalar,
    Value,
    in_words,
)
from xarrgpu._translation.writer import PathEnded, Unit

RESULT = "result"

# A loop's types are found by translating it again until they stay. From this round on, they can
# only widen, so that the search ends.
_FREE_ROUNDS = 16
_MAX_ROUNDS = 200
# Whether a loop ended without `break`.
_EXHAUSTED = ".exhausted"


class _Jumps(NamedTuple):
    onward: list[Path]
    out: list[Path]


class Statements(Expressions):
    def __init__(self, unit: Unit, function: Function, parameters: Locals) -> None:
        super().__init__(unit, function, parameters)
        self.returns: list[Path] = []
        self._loops: list[_Jumps] = []

    def run(self, body: Sequence[ast.stmt]) -> Value:
        for statement in body:
            self.writer.line = statement.lineno
            self._statement(statement)
        return NONE

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self._value(value)
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.value(value))
            case ast.AugAssign(ast.Subscript(container, key), op, value):
                place = (self.writer, self.value(container), self.value(key), shown(container))
                subscripts.write(
                    *place, self.binary(op, subscripts.read(*place), self.value(value))
                )
            case ast.AugAssign(target, op, value):
                self._assign(target, self.binary(op, self.value(target), self.value(value)))
            case ast.If(test, then, otherwise):
                self.fork(self.test(test), partial(self.run, then), partial(self.run, otherwise))
            case ast.While(test, body, otherwise):
                self._loop(partial(self.test, test), partial(self.run, body), otherwise)
            case ast.For():
                self._for(node)
            case ast.Break():
                self._leave(exhausted=FALSE)
            case ast.Continue():
                self._jump("continue", self._loops[-1].onward)
            case ast.Return(value):
                self.finish(NONE if value is None else self.value(value))
            case _:
                self.unsupported(node)

    def finish(self, result: Value) -> None:
        self.names = {RESULT: result}
        self._jump("return", self.returns)

    def _jump(self, word: str, paths: list[Path]) -> Value:
        paths.append(self.path())
        self.writer.block.append(Jump(word))
        raise PathEnded

    def _leave(self, exhausted: Value) -> Value:
        self.names[_EXHAUSTED] = exhausted
        return self._jump("break", self._loops[-1].out)

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name) if is_local(self.writer.code, name):
                if isinstance(value, Number) and not value.variable.name:
                    value.variable.name = name
                self.names |= {name: value, BOUND + name: TRUE}
            case ast.Name(name):
                self.writer.refuse(
                    f"assignment to {name}, a global or outer variable, is not supported"
                )
            case ast.Tuple(targets) | ast.List(targets):
                for each in targets:
                    if isinstance(each, ast.Starred):
                        self.unsupported(each)
                if not isinstance(value, Group) or len(value.items) != len(targets):
                    self.writer.refuse(
                        f"{in_words(value)} cannot be unpacked into {len(targets)} names"
                    )
                for each, item in zip(targets, value.items, strict=True):
                    self._assign(each, item)
            case ast.Subscript(container, key):
                place = (self.value(container), self.value(key), shown(container))
                subscripts.write(self.writer, *place, value)
            case _:
                self.unsupported(target)

    def _for(self, node: ast.For) -> None:
        source, writer = node.iter, self.writer
        if isinstance(source, ast.Call) and self.value(source.func) == Builtin(range):
            if source.keywords or not 1 <= len(source.args) <= 3:
                writer.refuse("range takes one to three arguments, by position")
            given = [self._range_argument(each) for each in source.args]
            if len(given) == 1:
                given.insert(0, Constant(0))
            start, stop, step, *_ = *given, Constant(1)
            self._count(node, start, stop, step, lambda counter: counter)
            return
        items = self.value(source)
        has_jumps = any(isinstance(each, (ast.Break, ast.Continue)) for each in ast.walk(node))
        if isinstance(items, Group) and not (has_jumps and items.items):
            for item in items.items:
                self._assign(node.target, item)
                self.run(node.body)
            self.run(node.orelse)
            return
        if isinstance(items, Group):
            length: Scalar = Constant(len(items.items))
        elif shape := subscripts.as_table(writer, items, shown(source)).shape:
            length = shape[0]
        else:
            writer.refuse(f"{shown(source)} has no axis to loop over")
        item_at = partial(subscripts.read, writer, items, name=shown(source))
        self._count(node, Constant(0), length, Constant(1), item_at)

    def _range_argument(self, node: ast.expr) -> Scalar:
        number = self.scalar(node)
        if number.kind.dtype.kind not in "iu" and number.kind != kinds.PYTHON_BOOL:
            self.writer.refuse(f"range takes integers, not {number.kind}")
        if isinstance(number, Constant):
            return Constant(int(number.value))
        return self.writer.convert(number, kinds.python_int(number.kind.low, number.kind.high))

    def _count(
        self,
        node: ast.For,
        start: Scalar,
        stop: Scalar,
        step: Scalar,
        item_at: Callable[[Scalar], Value],
    ) -> None:
        writer, counter = self.writer, f".counter{len(self._loops)}"
        rises, falls = step.kind.low > 0, step.kind.high < 0
        if not rises and not falls:
            is_zero = writer.atom(operate(writer, operator.eq, step, Constant(0)), BOOL)
            writer.fail_if(is_zero, writer.check(ValueError, "the step of a range is zero"))

        def goes_on() -> Test:
            if rises or falls:
                return test_of(
                    writer, operator.lt if rises else operator.gt, self.names[counter], stop
                )
            here = writer.scalar(self.names[counter])
            either = [operate(writer, each, here, stop) for each in (operator.lt, operator.gt)]
            is_rising = operate(writer, operator.gt, step, Constant(0))
            return Test(writer.scalar(select(writer, [is_rising], either)), {}, {})

        def body() -> Value:
            here = writer.scalar(self.names[counter])
            self.names[counter] = operate(writer, operator.add, here, step)
            self._assign(node.target, item_at(here))
            return self.run(node.body)

        self.names[counter] = start
        first, last = (start.kind, stop.kind) if rises else (stop.kind, start.kind)
        self._loop(goes_on, body, node.orelse, runs=(rises or falls) and first.high < last.low)
        self.names.pop(counter, None)

    def _loop(
        self,
        test: Callable[[], Test],
        body: Callable[[], Value],
        otherwise: Sequence[ast.stmt],
        runs: bool = False,
    ) -> None:
        """`runs` says that the body runs at least once."""
        writer, entry, line = self.writer, self.path(), self.writer.line
        head, returns, objections = entry.names, len(self.returns), len(writer.objections)
        for attempt in range(_MAX_ROUNDS):
            del self.returns[returns:], writer.objections[objections:]
            self.names, writer.line = dict(head), line
            block, jumps = self._round(test, body)
            sources = [entry.names, *(path.names for path in jumps.onward)]
            last, head = head, outline(writer, sources + [head] * (attempt >= _FREE_ROUNDS), head)
            if head == last:
                break
        else:
            writer.line = line
            writer.refuse("the types in this loop never settle")
        for path in (entry, *jumps.onward):
            move(writer, path, head)
        writer.block.append(Loop(block))
        if not jumps.out:
            raise PathEnded
        if runs:
            assigned = [name for name in head if name.startswith(BOUND)]
            assigned = [n for n in assigned if all(p.names.get(n) == TRUE for p in jumps.onward)]
            for path in jumps.out:
                if jumps.onward and path.names[_EXHAUSTED] == TRUE:
                    path.names.update(dict.fromkeys(assigned, TRUE))
        self.names = merge(writer, jumps.out)
        exhausted = writer.scalar(self.names.pop(_EXHAUSTED))
        if otherwise:
            self.fork(Test(exhausted, {}, {}), partial(self.run, otherwise), lambda: NONE)

    def _round(self, test: Callable[[], Test], body: Callable[[], Value]) -> tuple[Block, _Jumps]:
        block: Block = []
        jumps = _Jumps([], [])
        self._loops.append(jumps)
        with self.writer.inside(block), contextlib.suppress(PathEnded):
            self.fork(test(), lambda: NONE, partial(self._leave, TRUE))
            body()
            jumps.onward.append(self.path())
        self._loops.pop()
        return block, jumps
