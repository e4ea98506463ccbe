"""Small whole and half powers, by a few roundings that keep within the bound of `power`.

A library's `pow` takes ten times as long, and these need no scalar, so a repeated one is shared.
"""

from __future__ import annotations

from typing import Any

from xarrgpu._dtypes import FLOAT16, DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import Builder, Formula, formula


def _product(builder: Builder, base: int, exponent: int) -> int:
    result, dtype = base, builder.nodes[base].dtype
    for bit in f"{exponent:b}"[1:]:
        result = builder.add(ops.SQUARE, dtype, result)
        if bit == "1":
            result = builder.add(ops.MULTIPLY, dtype, result, base)
    return result


def _formula_for(exponent: float) -> Formula:
    def power(builder: Builder, base: int) -> int:
        dtype, whole, last = builder.nodes[base].dtype, int(abs(exponent)), base
        if exponent % 1:
            last = builder.add(ops.HALF_POWER, dtype, base)
            if not whole:
                return builder.add(ops.RECIPROCAL, dtype, last)
            base = builder.add(ops.ABSOLUTE, dtype, base)
        elif exponent > 0:
            return _product(builder, base, whole)
        else:
            whole -= 1
        rest = _product(builder, base, whole)
        if exponent > 0:
            return builder.add(ops.MULTIPLY, dtype, rest, last)
        # The whole product would overflow where the result is subnormal.
        return builder.add(ops.DIVIDE, dtype, builder.add(ops.RECIPROCAL, dtype, rest), last)

    return formula(power)


_WHOLE: dict[Any, Operation] = {n: _formula_for(n) for n in range(3, 15)}
_REAL = _WHOLE | {
    n: _formula_for(n) for n in (*range(-7, -1), *[k + 0.5 for k in range(-4, 8) if k])
}


def small_power(exponent: object, dtype: DType) -> Operation | None:
    """Return what raises to a Python number without `pow`, other than NumPy's own exact ways."""
    if type(exponent) not in (int, float) or dtype.kind == "c" or dtype == FLOAT16:
        return None
    return (_REAL if dtype.kind == "f" else _WHOLE).get(exponent)
