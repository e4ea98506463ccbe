"""Renders a procedure as a function for numba. It returns its results, and whether it failed."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from xarrgpu._kernels.numba_expressions import apply, converter, to_storage
from xarrgpu._kernels.procedure import (
    CHECK_BITS,
    REPORTED_LIMIT,
    Atom,
    Block,
    Call,
    Fail,
    If,
    Invoke,
    Jump,
    Let,
    Loop,
    Procedure,
    Statement,
    Store,
    Variable,
)
from xarrgpu._kernels.program import Program


def preamble(programs: Iterable[Program]) -> str:
    """Return the imports and the procedures that the text of these programs needs."""
    used = [node.operation for program in programs for node in program.nodes]
    imports = sorted({operation.numba_import for operation in used} - {""})
    procedures = definitions(each.procedure for each in used if isinstance(each, Call))
    return "\n".join([*imports, procedures])


def definitions(procedures: Iterable[Procedure]) -> str:
    """Return the text of the procedures, and of those that they call."""
    every = dict.fromkeys(each for outer in procedures for each in (*outer.callees, outer))
    return "\n\n\n".join(_NumbaProcedure(each).text() for each in every)


class _NumbaProcedure:
    def __init__(self, procedure: Procedure) -> None:
        self._procedure, self._names = procedure, procedure.names
        zeros = [f"{converter(each.dtype)}(0)" for each in procedure.results]
        self._failed = f"return {', '.join([*zeros, 'True'])},"

    def text(self) -> str:
        procedure = self._procedure
        parameters = [*map(self._atom, procedure.parameters), *["verdict"] * procedure.is_checked]
        head = f"def {procedure}({', '.join(parameters)}):"
        return "\n".join(["@inlined", head, *self._block(procedure.body)])

    def _block(self, block: Block) -> list[str]:
        return [f"    {line}" for each in block for line in self._statement(each)] or ["    pass"]

    def _statement(self, statement: Statement | Block) -> list[str]:
        match statement:
            case Let(target, operation, operands):
                texts = list(map(self._atom, operands))
                value = apply(operation, texts, operands[-1].dtype, target.dtype)
                return [f"{self._names[target]} = {value}"]
            case Store(table, offset, stored):
                value = to_storage(self._atom(stored), table.dtype)
                return [f"{self._names[table]}[{self._atom(offset)}] = {value}"]
            case Invoke(targets, callee, arguments):
                passed = [*map(self._atom, arguments), *["verdict"] * callee.is_checked]
                got = ", ".join([*map(self._atom, targets), "has_failed"])
                call = f"{got}, = {callee}({', '.join(passed)})"
                return [call, *["if has_failed:", f"    {self._failed}"] * callee.is_checked]
            case Fail(check, failing):
                limit = f"{REPORTED_LIMIT:#x}"
                clamped = f"max(-{limit}, min(np.int64({self._atom(failing)}), {limit}))"
                return [f"verdict[0] = {clamped} << {CHECK_BITS} | {check}", self._failed]
            case If(condition, then, otherwise):
                flag = self._names[condition]
                if not then:
                    return [f"if not {flag}:", *self._block(otherwise)]
                rest = ["else:", *self._block(otherwise)] if otherwise else []
                return [f"if {flag}:", *self._block(then), *rest]
            case Loop(body):
                return ["while True:", *self._block(body)]
        assert isinstance(statement, Jump)
        if statement.word != "return":
            return [statement.word]
        return [f"return {', '.join([*map(self._atom, self._procedure.results), 'False'])},"]

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Variable):
            return self._names[atom]
        if isinstance(atom, np.complexfloating):
            return f"{converter(atom.dtype)}(complex({_real(atom.real)}, {_real(atom.imag)}))"
        text = _real(atom) if isinstance(atom, np.floating) else atom.item()
        return f"{converter(atom.dtype)}({text})"


def _real(value: np.floating) -> str:
    text = repr(float(value))
    return text if math.isfinite(value) else text.replace("inf", "np.inf").replace("nan", "np.nan")
