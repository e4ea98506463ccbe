"""Translates loops, and finds the types of the locals that they carry."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from xarrgpu._dtypes import BOOL
from xarrgpu._kernels.procedure import Block, Jump, Loop
from xarrgpu._translation import kinds, library, subscripts
from xarrgpu._translation.arithmetic import operate
from xarrgpu._translation.closures import dotted_name
from xarrgpu._translation.comparisons import Test, test_of
from xarrgpu._translation.expressions import Expressions, shown
from xarrgpu._translation.merging import BOUND, Locals, Path, merge, move, outline, select
from xarrgpu._translation.values import (
    NONE,
    TRUE,
    Array,
    Builtin,
    Constant,
    Function,
    Group,
    Iterated,
    Looped,
    Scalar,
    Value,
    in_words,
)
from xarrgpu._translation.writer import PathEnded, Unit

# A loop's types are found by translating it again until they stay. From this round on, they can
# only widen, so that the search ends.
_FREE_ROUNDS = 16
_MAX_ROUNDS = 200
# Whether a loop ended without `break`.
_EXHAUSTED = ".exhausted"
_ZERO, _ONE = Constant(0), Constant(1)


class _Range(NamedTuple):
    start: Scalar
    stop: Scalar
    step: Scalar


class _Indexed(NamedTuple):
    """A sequence whose items are found at run time."""

    length: Scalar
    item_at: Callable[[Scalar], Value]


class _Jumps(NamedTuple):
    onward: list[Path]
    out: list[Path]


class Loops(Expressions):
    def __init__(self, unit: Unit, function: Function, parameters: Locals) -> None:
        super().__init__(unit, function, parameters)
        self.returns: list[Path] = []
        self._loops: list[_Jumps] = []

    def run(self, body: Sequence[ast.stmt]) -> Value:
        raise NotImplementedError

    def _jump(self, word: str, paths: list[Path]) -> Value:
        paths.append(self.path())
        self.writer.block.append(Jump(word))
        raise PathEnded

    def _leave(self, exhausted: Value) -> Value:
        self.names[_EXHAUSTED] = exhausted
        return self._jump("break", self._loops[-1].out)

    def _for(self, node: ast.For) -> None:
        source = self._iterable(node.iter)
        if isinstance(source, _Range):
            self._count(node, *source, lambda counter: counter)
        elif isinstance(source, Group) and not (source.items and _has_jumps(node.body)):
            # Unrolled, so each item keeps its own type.
            for item in source.items:
                self.assign(node.target, item)
                self.run(node.body)
            self.run(node.orelse)
        else:
            length, item_at = self._indexed(source, node.iter)
            self._count(node, _ZERO, length, _ONE, item_at)

    def _adapter_of(self, node: ast.expr) -> Any:
        """Return which of `range`, `reversed`, `enumerate` and `zip` it calls, if any."""
        callee = self.captures.get(dotted_name(node.func)) if isinstance(node, ast.Call) else None
        is_adapter = isinstance(callee, Builtin) and callee.key in (range, reversed, enumerate, zip)
        return cast(Builtin, callee).key if is_adapter else None

    def _kept(self, node: ast.expr) -> Value:
        """Evaluate what bytecode keeps in a temporary, while a later argument branches."""
        if self._adapter_of(node) is None:
            return self.value(node)
        source = self._iterable(node)
        return Iterated(source.items) if isinstance(source, Group) else Looped(source)

    def _iterable(self, node: ast.expr) -> Group | _Range | _Indexed:
        writer = self.writer
        if isinstance(node, ast.List):
            return Group(tuple(self.spread(node.elts)))
        if adapter := self._adapter_of(node):
            assert isinstance(node, ast.Call)
            most = {range: 3, reversed: 1, enumerate: 2}.get(adapter, len(node.args))
            if node.keywords or not 1 <= len(node.args) <= most:
                writer.refuse(f"{shown(node.func)} with these arguments is not supported")
            if adapter is range:
                return self._range(node.args)
            return self._adapted(adapter, node.args)
        items = self.value(node)
        if isinstance(items, Looped):
            return cast(_Range | _Indexed, items.source)
        if isinstance(items, (Group, Iterated)):
            return Group(items.items)
        if not isinstance(items, Array):
            writer.refuse(f"{shown(node)} cannot be looped over: it is {in_words(items)}")
        if not subscripts.as_table(writer, items, shown(node)).shape:
            writer.refuse(f"{shown(node)} has no axis to loop over")
        return _Indexed(items.shape[0], partial(subscripts.read, writer, items, name=shown(node)))

    def _adapted(self, adapter: type, nodes: Sequence[ast.expr]) -> Group | _Range | _Indexed:
        """Apply `reversed`, `enumerate` or `zip`."""
        writer, step = self.writer, partial(operate, self.writer)
        sources = list(map(self._iterable, nodes if adapter is zip else nodes[:1]))
        start = [self._integer(each) for each in nodes[len(sources) :]]
        groups = [each for each in sources if isinstance(each, Group)]
        if len(groups) == len(sources):
            adapted = library.call(writer, adapter, [*groups, *start])
            assert isinstance(adapted, Iterated)
            return Group(adapted.items)
        parts = [self._indexed(*pair) for pair in zip(sources, nodes, strict=False)]
        length, item_at = parts[0]
        if adapter is reversed:
            last = step(operator.sub, length, _ONE)
            return _Indexed(length, lambda k: item_at(step(operator.sub, last, k)))
        if adapter is enumerate:
            return _Indexed(
                length, lambda k: Group((step(operator.add, k, *start) if start else k, item_at(k)))
            )
        shortest = writer.scalar(library.call(writer, min, [length, *(p.length for p in parts)]))
        return _Indexed(shortest, lambda k: Group(tuple([each.item_at(k) for each in parts])))

    def _indexed(self, source: Group | _Range | _Indexed, node: ast.expr) -> _Indexed:
        if isinstance(source, _Indexed):
            return source
        if isinstance(source, Group):
            item_at = partial(subscripts.read, self.writer, source, name=shown(node))
            return _Indexed(Constant(len(source.items)), item_at)
        (start, stop, stride), step = source, partial(operate, self.writer)
        # An empty range gets a length of zero or less.
        length = step(
            operator.neg, step(operator.floordiv, step(operator.sub, start, stop), stride)
        )
        return _Indexed(length, lambda k: step(operator.add, start, step(operator.mul, k, stride)))

    def _range(self, nodes: Sequence[ast.expr]) -> _Range:
        writer, given = self.writer, list(map(self._integer, nodes))
        if len(given) == 1:
            given.insert(0, _ZERO)
        start, stop, step, *_ = *given, _ONE
        if step.kind.low <= 0 <= step.kind.high:
            is_zero = writer.atom(operate(writer, operator.eq, step, _ZERO), BOOL)
            writer.fail_if(is_zero, writer.check(ValueError, "the step of a range is zero"))
        return _Range(start, stop, step)

    def _integer(self, node: ast.expr) -> Scalar:
        number = self.scalar(node)
        if number.kind.dtype.kind not in "iu" and number.kind != kinds.PYTHON_BOOL:
            self.writer.refuse(f"an integer is needed here, not {number.kind}")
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

        def goes_on() -> Test:
            if rises or falls:
                return test_of(
                    writer, operator.lt if rises else operator.gt, self.names[counter], stop
                )
            here = writer.scalar(self.names[counter])
            either = [operate(writer, each, here, stop) for each in (operator.lt, operator.gt)]
            is_rising = operate(writer, operator.gt, step, _ZERO)
            return Test(writer.scalar(select(writer, [is_rising], either)), {}, {})

        def body() -> Value:
            here = writer.scalar(self.names[counter])
            self.names[counter] = self._after(here, stop, step)
            self.assign(node.target, item_at(here))
            return self.run(node.body)

        self.names[counter] = start
        first, last = (start.kind, stop.kind) if rises else (stop.kind, start.kind)
        self._loop(goes_on, body, node.orelse, runs=(rises or falls) and first.high < last.low)
        self.names.pop(counter, None)

    def _after(self, here: Scalar, stop: Scalar, step: Scalar) -> Value:
        """Return a range's next number, or its stop, if that number would wrap around."""
        writer = self.writer
        following = operate(writer, operator.add, here, step)
        low, high = here.kind.low + step.kind.low, here.kind.high + step.kind.high
        if following.kind.low <= low and high <= following.kind.high:
            return following
        falls = [operate(writer, operator.lt, *pair) for pair in ((following, here), (step, _ZERO))]
        return select(writer, [operate(writer, operator.ne, *falls)], [stop, following])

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


def _has_jumps(body: Sequence[ast.stmt]) -> bool:
    """Tell whether a loop's body has a `break` or a `continue` for that loop."""
    return any(
        isinstance(each, (ast.Break, ast.Continue))
        or (isinstance(each, ast.If) and _has_jumps(each.body))
        or (isinstance(each, (ast.If, ast.For, ast.While)) and _has_jumps(each.orelse))
        for each in body
    )
