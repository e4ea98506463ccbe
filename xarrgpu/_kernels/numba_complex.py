"""Complex functions for numba, in double precision. Only kernels import this.

numba's own go wrong at large values, at infinities and on branch cuts, so these call the C library,
as NumPy does.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from xarrgpu._kernels.numba_support import inlined

# Smaller whole powers are products, as in NumPy, so (1j) ** 2 is exactly -1.
_MULTIPLIED_BELOW = 100


def _from_c(name: str, substitute: Any) -> Any:
    if sys.platform == "win32":
        return substitute

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Everywhere else, a complex number is passed as two doubles, and returned as a pair.
        parts = [builder.extract_value(args[0], k) for k in (0, 1)]
        kind = ir.FunctionType(args[0].type, [part.type for part in parts])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), parts)

    def typed(context: Any, z: Any) -> Any:
        return numba.complex128(numba.complex128), generate

    return intrinsic(typed)


sqrt, exp, log = _from_c("csqrt", np.sqrt), _from_c("cexp", np.exp), _from_c("clog", np.log)
sin, arcsin = _from_c("csin", np.sin), _from_c("casin", np.arcsin)
cos, arccos = _from_c("ccos", np.cos), _from_c("cacos", np.arccos)
tan, arctan = _from_c("ctan", np.tan), _from_c("catan", np.arctan)
sinh, arcsinh = _from_c("csinh", np.sinh), _from_c("casinh", np.arcsinh)
cosh, arccosh = _from_c("ccosh", np.cosh), _from_c("cacosh", np.arccosh)
tanh, arctanh = _from_c("ctanh", np.tanh), _from_c("catanh", np.arctanh)


@inlined
def _scaled(z: Any, factor: Any) -> Any:
    return complex(z.real * factor, z.imag * factor)


@inlined
def exp2(z: Any) -> Any:
    return exp(_scaled(z, math.log(2.0)))


@inlined
def log2(z: Any) -> Any:
    return _scaled(log(z), 1 / math.log(2.0))


@inlined
def log10(z: Any) -> Any:
    return _scaled(log(z), 1 / math.log(10.0))


@inlined
def power(base: Any, exponent: Any) -> Any:
    if exponent == 0:
        return complex(1, 0)
    if base == 0:
        return complex(0, 0) if exponent.real > 0 else complex(np.nan, np.nan)
    size = abs(exponent.real)
    if exponent.imag != 0 or size != np.rint(size) or size >= _MULTIPLIED_BELOW:
        return exp(exponent * log(base))
    rest, factor = int(size), np.complex128(base)
    while rest % 2 == 0:
        rest, factor = rest // 2, factor * factor
    result = factor
    while rest := rest // 2:
        factor *= factor
        if rest % 2:
            result *= factor
    return np.divide(complex(1, 0), result) if exponent.real < 0 else result
