"""Runs a translated function on NumPy scalars, so that a test can try thousands in seconds."""

import math
import warnings

import numpy as np

from xarrgpu._kernels import numba_procedures
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.procedure import Fail, If, Invoke, Let, Loop, Variable
from xarrgpu._translation.functions import bind, translate
from xarrgpu._translation.inputs import Inputs


class _Failure(Exception):
    pass


class Interpreted:
    """A function, translated for arguments like these. It takes NumPy's arrays as tables."""

    def __init__(self, function, *arguments):
        self._function = function
        procedure = self._translated(arguments)[0].procedure
        # Whatever translates, each backend must be able to write out.
        Renderer().define(procedure)
        compile(numba_procedures.definitions([procedure]), "<numba>", "exec")

    def _translated(self, arguments):
        inputs = Inputs(has_float64=True)
        function = inputs.function(self._function)
        bound = bind(function, list(map(inputs.argument, arguments)), {})
        return translate(function, bound, True), inputs.values

    def __call__(self, *arguments):
        translation, values = self._translated(arguments)
        operands = [_operand(values[feed.source], feed) for feed in translation.feeds]
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                results = _call(translation.procedure, operands)
        except _Failure as failure:
            raise translation.checks[failure.args[0] - 1].error from None
        pairs = zip(results, translation.kinds, strict=True)
        results = tuple(each.astype(kind.default_dtype) for each, kind in pairs)
        return results if translation.returns_tuple else results[0]


def _operand(value, feed):
    if feed.part == "table":
        return np.ravel(value)
    if feed.part == "extent":
        value = value.shape[feed.axis]
    elif feed.part == "stride":
        value = np.prod(value.shape[feed.axis + 1 :])
    return feed.dtype.type(value)


def _call(procedure, operands):
    values = dict(zip(procedure.parameters, operands, strict=True))
    assert _run(procedure.body, values) == "return"
    return [values[each] for each in procedure.results]


def _run(block, values):
    """Return the word of the jump that leaves the block, if one does."""

    def read(atom):
        return values[atom] if isinstance(atom, Variable) else atom

    for statement in block:
        jump = None
        match statement:
            case Let(target, operation, operands):
                result = _applied(operation, list(map(read, operands)))
                values[target] = np.asarray(result).astype(target.dtype)[()]
            case Invoke(targets, callee, arguments):
                values.update(zip(targets, _call(callee, map(read, arguments)), strict=True))
            case Fail(check, _):
                raise _Failure(check)
            case If(condition, then, otherwise):
                jump = _run(then if values[condition] else otherwise, values)
            case Loop(body):
                while (jump := _run(body, values)) in (None, "continue"):
                    pass
                jump = jump if jump == "return" else None
            case _:
                jump = statement.word
        if jump:
            return jump
    return None


def _applied(operation, operands):
    if operation is ops.CAST:
        return operands[0]
    if operation is ops.GATHER:
        table, offset = operands
        assert 0 <= offset < table.size, "it reads beyond its table"
        return table[offset]
    function = operation.numpy or operation.ufunc or np.vectorize(getattr(math, operation.name))
    return function(*map(np.atleast_1d, operands))[0]
