"""Python's operators: their general rules, behind the engine's hot paths."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import BOOL
from xarrgpu._engine import operators
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.operators import Binary, Unary
from xarrgpu._engine.tensor import check_writable
from xarrgpu._engine.tracing import memoised
from xarrgpu._errors import HostOnlyError
from xarrgpu._functions.application import apply, update_with
from xarrgpu._functions.fallback import call_on_host
from xarrgpu._functions.foreign_operands import is_foreign, operator_rule, update_with_foreign
from xarrgpu._functions.operands import NUMBER_TYPES, normalise
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_HOST_DATA = (np.ndarray, np.generic, list, tuple, range)


def unary(operation: Operation) -> Unary:
    return operators.unary(operation, partial(apply, operation))


def binary(
    operation: Operation,
    reflected: bool = False,
    rule: Callable[[Operation, bool], Binary] = operator_rule,
) -> Binary:
    if operation is not ops.POWER:
        return operators.binary(operation, partial(rule, operation), reflected)
    general = memoised(rule(operation, reflected))
    return general if reflected else _power(general, rule is operator_rule)


def _power(general: Binary, is_operator: bool) -> Binary:
    """The kernel and the errors of a power depend on the exponent's value."""
    square = unary(ops.SQUARE)

    def method(self: ndarray, other: Any) -> ndarray:
        if type(other) is not int or other != 2:
            return general(self, other)
        # Of booleans, only an array's `**` is NumPy's `square`, whose type differs from `power`'s.
        is_square = self.dtype is not BOOL or (is_operator and self._layout is not SCALAR)
        return square(self) if is_square else general(self, other)

    return method


def in_place(operation: Operation) -> Binary:
    plain = binary(operation)

    def general(self: ndarray, other: Any) -> ndarray:
        if is_foreign(other):
            assert operation.ufunc is not None
            if self._layout is SCALAR:
                return NotImplemented  # type: ignore[no-any-return]
            return update_with_foreign(operation.ufunc, self, other)  # type: ignore[no-any-return]
        # NumPy's scalars are immutable: Python rebinds the name.
        if self._layout is SCALAR:
            return plain(self, other)
        check_writable(self)
        if isinstance(other, _HOST_DATA) and type(other) not in NUMBER_TYPES:
            try:
                other = normalise(self, other)[1][1]
            except HostOnlyError as error:
                assert operation.ufunc is not None
                call_on_host(operation.name, operation.ufunc, (self, other, self), {}, str(error))
                return self
        update_with(self, partial(plain, self, other), operation.name)
        return self

    return general if operation is ops.POWER else operators.in_place(operation, plain, general)
