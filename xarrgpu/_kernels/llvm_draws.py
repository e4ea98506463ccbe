"""Writes the random draws that have no branch as LLVM's IR.

Their functions in `philox` and `variates` are run on values that add an instruction for each step,
so a nest takes the very steps of NumPy's calls and of numba's kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from xarrgpu._dtypes import DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels import philox, variates
from xarrgpu._kernels.llvm_expressions import Function, operation_of
from xarrgpu._kernels.operations import Operation, text_for


def is_draw(operation: Operation) -> bool:
    return "random_numba" in operation.numba_import


def is_plain_draw(operation: Operation) -> bool:
    return is_draw(operation) and not operation.branches


def drawn(
    function: Function, operation: Operation, operands: Sequence[tuple[str, DType]], dtype: DType
) -> str:
    values = {f"x{k}": _Value(function, *operand) for k, operand in enumerate(operands)}
    call = text_for(operation.numba, operands[-1][1].kind)
    assert call is not None
    result: _Value = eval(call.format(*values), _namespace() | values)
    return result.taken(result, dtype)


class _Value(NDArrayOperatorsMixin):
    def __init__(self, function: Function, name: str, dtype: DType) -> None:
        self._function, self._name, self.dtype = function, name, dtype

    def taken(self, other: Any, dtype: DType) -> str:
        """Return a value or a number as an operand of this type."""
        if isinstance(other, _Value):
            return self._function.cast(other._name, other.dtype, dtype)
        return self._function.constant(other, dtype)

    def astype(self, dtype: DType) -> _Value:
        return _Value(self._function, self.taken(self, dtype), dtype)

    def view(self, kind: _Cast) -> _Value:
        types = [self._function.type(each.dtype) for each in (self, kind)]
        name = self._function.add(f"bitcast {types[0]} {self._name} to {types[1]}")
        return _Value(self._function, name, kind.dtype)

    def select(self, *choices: Any) -> _Value:
        dtype = np.result_type(*[getattr(each, "dtype", each) for each in choices])
        operands = [self._name, *[self.taken(each, dtype) for each in choices]]
        return _Value(self._function, self._function.apply(ops.WHERE, operands, dtype), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> _Value:
        given = [getattr(each, "dtype", type(each)) for each in inputs]
        *dtypes, result = ufunc.resolve_dtypes((*given, None))
        operands = [*map(self.taken, inputs, dtypes)]
        name = self._function.apply(operation_of(ufunc), operands, dtypes[-1])
        return _Value(self._function, name, result)


class _Cast:
    """Stands for one of NumPy's scalar types, which cannot be made to return a `_Value`."""

    def __init__(self, name: str) -> None:
        self.dtype = np.dtype(name)

    def __call__(self, value: Any) -> Any:
        return value.astype(self.dtype) if isinstance(value, _Value) else self.dtype.type(value)


@cache
def _namespace() -> dict[str, Any]:
    """Return the names in a draw's text for numba. The modules are copies that see our casts."""
    casts = {name: _Cast(name) for name in ("int32", "int64", "uint64", "float32", "float64")}
    numpy = SimpleNamespace(**vars(np) | casts | {"finfo": lambda real: np.finfo(real.dtype)})
    copies: dict[object, object] = {np: numpy, vars(philox)["select"]: _Value.select}

    def copied(module: ModuleType) -> SimpleNamespace:
        names = dict(vars(module))
        for name, value in vars(module).items():
            if isinstance(value, FunctionType) and value.__module__ == module.__name__:
                copies[value] = FunctionType(value.__code__, names)
            if isinstance(value, (FunctionType, ModuleType)):
                names[name] = copies.get(value, value)
        return SimpleNamespace(**names)

    return {"np": numpy, "philox": copied(philox), "variates": copied(variates)}
