"""Writes the statements of one procedure."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from xarrgpu._dtypes import BOOL, INT64, DType
from xarrgpu._errors import CompileError
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.procedure import CHECK_BITS, Atom, Block, Fail, If, Let, Variable
from xarrgpu._translation.kinds import Kind, held, of_dtype
from xarrgpu._translation.syntax import refusal
from xarrgpu._translation.values import Array, Constant, Number, Scalar, Value, in_words

# Python cannot indent numba's text much further.
_MAX_DEPTH = 90
# Each level of loops or calls multiplies the work, and no compiler would finish after this much.
_MOST_STEPS = 400_000


class Check(NamedTuple):
    """What a kernel raises at a line. The text may use the failing {value}, {axis} and {extent}."""

    error: type[Exception]
    text: str
    code: CodeType
    line: int
    # The input whose axis has that extent, which is counted from the last.
    source: int | None = None
    axis: int = -1


class PathEnded(Exception):
    """Nothing after the last statement can be reached."""


@dataclass
class Unit:
    """What the functions of one kernel share."""

    has_float64: bool
    may_store: bool
    checks: dict[Check, int] = field(default_factory=dict)
    # The inputs that are used as whole arrays, and those that are stored to.
    tables: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    # Those that were indexed at the kernel's own position, and so read as elements.
    shortcuts: set[int] = field(default_factory=set)
    callees: dict[Any, Any] = field(default_factory=dict)
    steps: int = 0

    def held(self, dtype: DType) -> DType:
        return held(dtype, self.has_float64)


class Writer:
    def __init__(self, unit: Unit, code: CodeType) -> None:
        self.unit, self.code = unit, code
        self.line = code.co_firstlineno
        self.block: Block = []
        # Refusals that count only if they remain once the types of the enclosing loops are known.
        self.objections: list[CompileError] = []
        self._depth = 0

    def refuse(self, problem: str) -> NoReturn:
        raise refusal(self.code, self.line, problem)

    def spend(self, steps: int) -> None:
        self.unit.steps += steps
        if self.unit.steps > _MOST_STEPS:
            self.refuse(
                "it is too large, with its calls and its loops over tuples written out, "
                "or has too many loops within one another"
            )

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        if self._depth >= _MAX_DEPTH:
            self.refuse(f"branches and loops are nested over {_MAX_DEPTH} deep")
        outer, self.block = self.block, block
        self._depth += 1
        try:
            yield
        finally:
            self.block = outer
            self._depth -= 1

    def scalar(self, value: Value) -> Scalar:
        if isinstance(value, Number) or (isinstance(value, Constant) and value.is_number):
            return value
        if isinstance(value, Array) and value.element is not None:
            return value.element
        if isinstance(value, Array) and not value.shape:
            return self.load(value, self.atom(value.first, INT64))
        self.refuse(f"a number is needed here, but this is {in_words(value)}")

    def load(self, array: Array, offset: Atom) -> Number:
        self.unit.tables.add(array.source)
        return Number(self.let(ops.GATHER, array.table.dtype, array.table, offset), array.kind)

    def let(self, operation: Operation, dtype: DType, *operands: Atom) -> Variable:
        target = Variable(self.unit.held(dtype))
        self.spend(1)
        self.block.append(Let(target, operation, operands))
        return target

    def atom(self, number: Scalar, dtype: DType, wraps: bool = False) -> Atom:
        """Convert to `dtype`. As in NumPy, a Python integer has to fit, unless it `wraps`."""
        dtype, kind = self.unit.held(dtype), number.kind
        if kind.is_python_int and dtype.kind in "iu" and not wraps:
            limits = of_dtype(dtype)
            if kind.high < limits.low or kind.low > limits.high:
                shown = f" {kind.low}" if kind.low == kind.high else ""
                self._object(f"the Python integer{shown} is out of bounds for {dtype}")
        if isinstance(number, Number):
            variable: Variable = number.variable
            return variable if variable.dtype == dtype else self.let(ops.CAST, dtype, variable)
        return self._literal(number.value, dtype)

    def _literal(self, value: Any, dtype: DType) -> np.generic:
        if type(value) is int and dtype != BOOL:
            if abs(value) >= 2 ** (64 if dtype.kind in "iu" else 1023):
                self._object(f"an integer of {value.bit_length()} bits is too large for a kernel")
                value = 0
            value = np.uint64(value % 2**64) if dtype.kind in "iu" else float(value)
        with np.errstate(all="ignore"):
            converted = np.array(bool(value) if dtype == BOOL else value).astype(dtype)
        return cast(np.generic, converted[()])

    def _object(self, problem: str) -> None:
        self.objections.append(refusal(self.code, self.line, problem))

    def convert(self, number: Scalar, kind: Kind) -> Number:
        atom = self.atom(number, kind.storage)
        return Number(
            atom if isinstance(atom, Variable) else self.let(ops.CAST, kind.storage, atom), kind
        )

    def check(self, error: type[Exception], text: str, **extent: Any) -> Check:
        return Check(error, text, self.code, self.line, **extent)

    def fail(self, check: Check) -> NoReturn:
        self.block.append(self._failure(check, None))
        raise PathEnded

    def fail_if(self, failed: Atom, check: Check, value: Atom | None = None) -> None:
        if isinstance(failed, Variable):
            self.block.append(If(failed, [self._failure(check, value)], []))
        elif failed:
            self.fail(check)

    def _failure(self, check: Check, value: Atom | None) -> Fail:
        checks = self.unit.checks
        if (number := checks.setdefault(check, len(checks) + 1)) >> CHECK_BITS:
            self.refuse("a kernel has too many indices to check")
        return Fail(number, np.int32(0) if value is None else value)


def verbatim(text: str) -> str:
    """Return it as a part of a check's text."""
    return text.replace("{", "{{").replace("}", "}}")
