"""A user's function as typed statements, and the operation that calls it from a program."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xarrgpu._dtypes import UINT64, DType
from xarrgpu._kernels.operations import Operation

# Nobody knows how often a loop runs, so it counts as more than any straight code.
LOOP_COST = 4096
# A verdict is a failing value, clamped to this, above the number of the check that it failed.
REPORTED_LIMIT = 2**47 - 1
CHECK_BITS = 16


@dataclass(eq=False)
class Variable:
    dtype: DType
    # Only to make the text readable.
    name: str = ""
    # A table points to elements of `dtype`.
    is_table: bool = False


Atom: TypeAlias = Variable | np.generic

VERDICT = Variable(UINT64, "verdict", is_table=True)


class Let(NamedTuple):
    target: Variable
    # `CAST` also copies, and `GATHER` reads a table at an offset.
    operation: Operation
    operands: tuple[Atom, ...]


class Store(NamedTuple):
    table: Variable
    offset: Atom
    value: Atom


class Invoke(NamedTuple):
    """If the callee fails, so does the caller."""

    targets: tuple[Variable, ...]
    procedure: Procedure
    arguments: tuple[Variable, ...]


class Fail(NamedTuple):
    """Store a verdict, and return zeros. Checks are numbered from one."""

    check: int
    value: Atom


class If(NamedTuple):
    condition: Variable
    then: Block
    otherwise: Block


class Loop(NamedTuple):
    """Repeat until a jump leaves."""

    body: Block


class Jump(NamedTuple):
    # "break", "continue" or "return"
    word: str


Statement: TypeAlias = Let | Store | Invoke | Fail | If | Loop | Jump
# A block inside a block is a place for statements that are only known later.
Block: TypeAlias = "list[Statement | Block]"


class Procedure:
    """Keeps only the statements and parameters that matter. Two with the same text are equal."""

    def __init__(
        self, name: str, parameters: Sequence[Variable], body: Block, results: Sequence[Variable]
    ) -> None:
        live = _live(body, results)
        self.name = name
        self.parameters = tuple([each for each in parameters if each in live])
        self.results = tuple(results)
        self.body = _pruned(body, live)
        statements = list(walk(self.body))
        callees = [each.procedure for each in statements if isinstance(each, Invoke)]
        # Each comes after those that it calls.
        self.callees: tuple[Procedure, ...] = tuple(
            dict.fromkeys(each for callee in callees for each in (*callee.callees, callee))
        )
        # A checked procedure takes a table for its verdict last, and tells whether it failed.
        self.is_checked: bool = any(isinstance(each, Fail) for each in statements) or any(
            callee.is_checked for callee in callees
        )
        self.operands = (*self.parameters, *[VERDICT] * self.is_checked)
        self.has_effects: bool = any(map(_has_effects, statements))
        # In statements, with those of each call.
        self.size: int = len(statements) + sum(callee.size for callee in callees)
        self.cost: int = cost_of(self.body)
        assigned = [variable for each in statements for variable in _targets(each)]
        self.names = {
            variable: f"v{number}_{_identifier(variable.name)}".rstrip("_")
            for number, variable in enumerate(dict.fromkeys([*self.parameters, *assigned]))
        }
        outline = self._outline([name, self.parameters, self.results, self.body])
        self.symbol = (
            f"user_{_identifier(name)}_{hashlib.sha256(outline.encode()).hexdigest()[:16]}"
        )

    def _outline(self, part: object) -> str:
        if isinstance(part, Variable):
            return f"{self.names[part]}:{part.dtype}:{part.is_table}"
        if isinstance(part, (tuple, list)):
            return f"{type(part).__name__}({','.join(map(self._outline, part))})"
        if isinstance(part, np.generic):
            return f"{part.dtype}:{part.tobytes().hex()}"
        return f"{part}{part.c}" if isinstance(part, Operation) else repr(part)

    def __repr__(self) -> str:
        return self.symbol

    def __hash__(self) -> int:
        return hash(self.symbol)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Procedure) and other.symbol == self.symbol


class Call(Operation):
    """Any operands after the procedure's are ignored. Only `result` can use its value."""

    procedure: Procedure

    def __init__(self, procedure: Procedure, numpy: Callable[..., Any]) -> None:
        super().__init__(procedure.name, cost=procedure.cost, numpy=numpy)
        object.__setattr__(self, "procedure", procedure)

    def __hash__(self) -> int:
        return hash(self.procedure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and other.procedure == self.procedure


@cache
def result(position: int) -> Operation:
    """Return the operation that takes one of the results of a `Call`."""
    c, numba = {"biufc": f"{{0}}.value{position}"}, {"biufc": f"{{0}}[{position}]"}
    return Operation("", None, c, numba, cost=0, numpy=itemgetter(position), keeps_bits=True)


def walk(block: Block) -> Iterator[Statement]:
    for each in block:
        if isinstance(each, list):
            yield from walk(each)
            continue
        yield each
        if isinstance(each, If):
            yield from walk([each.then, each.otherwise])
        elif isinstance(each, Loop):
            yield from walk(each.body)


def cost_of(block: Block) -> int:
    return sum(map(_cost, walk(block)))


def _identifier(name: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9]+", name))[:32]


def _targets(statement: Statement) -> tuple[Variable, ...]:
    if isinstance(statement, Let):
        return (statement.target,)
    return statement.targets if isinstance(statement, Invoke) else ()


def _sources(statement: Statement) -> list[Variable]:
    atoms = statement[2] if isinstance(statement, (Let, Invoke)) else statement
    return [atom for atom in atoms if isinstance(atom, Variable)]


def _has_effects(statement: Statement) -> bool:
    if isinstance(statement, Invoke):
        return statement.procedure.has_effects
    return isinstance(statement, (Store, Fail))


def _is_optional(statement: Statement) -> bool:
    return isinstance(statement, (Let, Invoke)) and not _has_effects(statement)


def _cost(statement: Statement) -> int:
    if isinstance(statement, Let):
        return statement.operation.cost
    if isinstance(statement, Invoke):
        return statement.procedure.cost
    return LOOP_COST if isinstance(statement, Loop) else 0


def _live(body: Block, results: Sequence[Variable]) -> set[Variable]:
    needs: dict[Variable, list[Variable]] = {}
    wanted = list(results)
    for statement in walk(body):
        if not _is_optional(statement):
            wanted += _sources(statement)
        for target in _targets(statement):
            needs.setdefault(target, []).extend(_sources(statement))
    live = set()
    while wanted:
        if (variable := wanted.pop()) not in live:
            live.add(variable)
            wanted += needs.get(variable, ())
    return live


def _pruned(block: Block, live: set[Variable]) -> Block:
    kept: Block = []
    for each in block:
        if isinstance(each, list):
            kept += _pruned(each, live)
        elif isinstance(each, If):
            then, otherwise = _pruned(each.then, live), _pruned(each.otherwise, live)
            if then and isinstance(then[-1], (Jump, Fail)):
                kept += [If(each.condition, then, []), *otherwise]
            elif then or otherwise:
                kept.append(If(each.condition, then, otherwise))
        elif isinstance(each, Loop):
            kept.append(Loop(_pruned(each.body, live)))
        elif not _is_optional(each) or not live.isdisjoint(_targets(each)):
            kept.append(each)
    return kept
