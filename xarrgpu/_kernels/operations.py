"""The operation table: each elementwise operation's ufunc, and its text for C and numba.

The ufunc is the type rule, and what the CPU backend calls when it compiles nothing. A text is
chosen by the kind of the last operand: b(ool), i(nt), u(nsigned), f(loat) or c(omplex). In it,
{0}, {1} and {2} are the operands, {T} is their type, {U} an unsigned type of 32 bits or more that
holds them, and {S} the suffix of the helpers in `source/`. The result is cast to its type.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from xarrgpu._dtypes import DType, HostArray
from xarrgpu._kernels import host_functions


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    name: str
    ufunc: np.ufunc | None = None
    c: Mapping[str, str] = field(default_factory=dict)
    numba: Mapping[str, str] = field(default_factory=dict)
    # Roughly the bytes of memory traffic that take as long.
    cost: int = 1
    # Whether the numba text may differ from NumPy in the last bits.
    approximate: bool = False
    # What computes it from NumPy arrays, which may be 0-d, if no ufunc does or the ufunc is wrong.
    numpy: Callable[..., HostArray] | None = None
    # The further files in `source/` that the C text needs, each with the type T to expand it for.
    headers: tuple[tuple[str, DType | None], ...] = ()
    # The statement that imports what the numba text needs.
    numba_import: str = ""
    # Whether it only moves real numbers or their signs, so that a NaN's bits show in its result.
    keeps_bits: bool = False
    # The operand for which a wrong integer may fault, raise or loop for ever. Zero is never wrong.
    restricted: int | None = None
    # Whether its numba text keeps a loop from running in vectors.
    branches: bool = False

    def __repr__(self) -> str:
        return self.name


def text_for(texts: Mapping[str, str], kind: str) -> str | None:
    return next((text for kinds, text in texts.items() if kind in kinds), None)


def _exact(
    ufunc: np.ufunc,
    c: Mapping[str, str],
    numba: Mapping[str, str],
    cost: int = 1,
    numpy: Callable[..., HostArray] | None = None,
) -> Operation:
    return Operation(ufunc.__name__, ufunc, c, numba, cost, numpy=numpy)


def _on_bits(
    ufunc: np.ufunc, c: Mapping[str, str], numba: Mapping[str, str], cost: int = 1
) -> Operation:
    return Operation(ufunc.__name__, ufunc, c, numba, cost, keeps_bits=True)


def _helper(ufunc: np.ufunc) -> str:
    return f"{ufunc.__name__}_{{S}}({_operands(ufunc)})"


def _operands(ufunc: np.ufunc) -> str:
    return ", ".join(f"{{{position}}}" for position in range(ufunc.nin))


def _library(ufunc: np.ufunc, c_name: str | None = None) -> Operation:
    """Describe a function that the platform's maths library has for real numbers."""
    name, operands = ufunc.__name__, _operands(ufunc)
    c = {"f": f"{c_name or name}({operands})", "c": _helper(ufunc)}
    return Operation(name, ufunc, c, {"f": f"np.{name}({operands})"}, cost=12, approximate=True)


def _arithmetic(ufunc: np.ufunc, sign: str, on_bools: str, exact_kinds: str) -> Operation:
    # Signed overflow is undefined in C and in LLVM, so integers wrap as unsigned ones.
    infix, logical = f"{{0}} {sign} {{1}}", f"{{0}} {on_bools} {{1}}"
    return _exact(
        ufunc,
        {"b": logical, "iu": f"({{U}}){{0}} {sign} ({{U}}){{1}}", "f": infix, "c": _helper(ufunc)},
        {"b": logical, "iu": f"np.uint64({{0}}) {sign} np.uint64({{1}})", exact_kinds: infix},
    )


def _comparison(ufunc: np.ufunc, sign: str) -> Operation:
    infix = f"{{0}} {sign} {{1}}"
    return _exact(ufunc, {"biuf": infix, "c": _helper(ufunc)}, {"biuf": infix})


def _bitwise(ufunc: np.ufunc, sign: str) -> Operation:
    texts = {"biu": f"{{0}} {sign} {{1}}"}
    return _exact(ufunc, texts, texts)


def _extreme(ufunc: np.ufunc, sign: str, nan: str) -> Operation:
    """Describe a maximum or minimum that keeps its first operand when operand `nan` is NaN."""
    keep = f"{{0}} {sign} {{1}}"
    return _exact(
        ufunc,
        {
            "biu": f"{keep} ? {{0}} : {{1}}",
            "f": f"{keep} || {nan} != {nan} ? {{0}} : {{1}}",
            "c": _helper(ufunc),
        },
        {"biuf": f"choose(({keep}) | ({nan} != {nan}), {{0}}, {{1}})"},
    )


def _rounding(ufunc: np.ufunc) -> Operation:
    name = ufunc.__name__
    c = {"biu": "{0}", "f": f"{name}({{0}})", "c": _helper(ufunc)}
    return _exact(ufunc, c, {"biu": "{0}", "f": f"np.{name}({{0}})"})


def _classification(ufunc: np.ufunc, of_integers: int) -> Operation:
    name = ufunc.__name__
    c = {"biu": str(of_integers), "f": f"{name}({{0}}) != 0", "c": _helper(ufunc)}
    return _exact(ufunc, c, {"biu": str(of_integers), "fc": f"np.{name}({{0}})"})


def _angle_conversion(ufunc: np.ufunc, helper: str, numerator: str, denominator: str) -> Operation:
    # As in NumPy, the ratio is rounded to the operand's type.
    numba = f"{{0}} * ({{T}}({numerator}) / {{T}}({denominator}))"
    return _exact(ufunc, {"f": f"{helper}_{{S}}({{0}})"}, {"f": numba})


# These have no operands: `args` holds a slot, or the constant's value.
LOAD = Operation("load", cost=0)
SCALAR = Operation("scalar", cost=0, keeps_bits=True)
CONSTANT = Operation("constant", cost=0)
INDEX = Operation("index", cost=0)
# An input that `GATHER` reads anywhere in.
TABLE = Operation("table", cost=0)
# Where `LOAD` would read the input in that slot, in elements from its first.
OFFSET = Operation("offset", cost=0)

CAST = Operation("astype", cost=0)
# Reads the table that is its first operand, at the offset that is its second.
GATHER = Operation("take", cost=16, keeps_bits=True, restricted=1)
WHERE = Operation(
    "where",
    None,
    {"biufc": "{0} ? {1} : {2}"},
    {"biufc": "choose({0}, {1}, {2})"},
    numpy=np.where,
    keeps_bits=True,
)
IMAG = Operation("imag", None, {"c": "{0}.im"}, {"c": "{0}.imag"}, cost=0, numpy=np.imag)
# Its operands are the two parts, each cast to the complex type.
COMPLEX = Operation(
    "complex",
    None,
    {"c": "make_{S}({0}.re, {1}.re)"},
    {"c": "complex({0}.real, {1}.real)"},
    cost=0,
    numpy=host_functions.from_parts,
)

ADD = _arithmetic(np.add, "+", "|", "fc")
SUBTRACT = _arithmetic(np.subtract, "-", "^", "fc")
MULTIPLY = _arithmetic(np.multiply, "*", "&", "f")
DIVIDE = _exact(np.divide, {"f": "{0} / {1}", "c": _helper(np.divide)}, {"f": "{0} / {1}"}, 4)
FLOOR_DIVIDE = _exact(
    np.floor_divide,
    {"iuf": _helper(np.floor_divide)},
    {
        "i": "{T}(0) if {1} == 0 else {T}(np.uint64(0) - np.uint64({0})) if {1} == -1 "
        "else {T}({0} // {1})",
        "u": "{T}(0) if {1} == 0 else {T}({0} // {1})",
    },
    cost=12,
)
REMAINDER = _exact(
    np.remainder,
    {"iuf": _helper(np.remainder)},
    {
        "i": "{T}(0) if {1} == 0 or {1} == -1 else {T}({0} % {1})",
        "u": "{T}(0) if {1} == 0 else {T}({0} % {1})",
    },
    cost=12,
)
FMOD = _exact(np.fmod, {"iu": _helper(np.fmod), "f": "fmod({0}, {1})"}, {}, cost=12)
POWER = Operation(
    "power",
    np.power,
    {"iuc": _helper(np.power), "f": "pow({0}, {1})"},
    {"f": "np.power({0}, {1})"},
    cost=24,
    approximate=True,
    restricted=1,
)
FLOAT_POWER = replace(
    POWER,
    name="float_power",
    ufunc=np.float_power,
    c={"f": "pow({0}, {1})", "c": "power_{S}({0}, {1})"},
)
# A real scalar's `x ** 0.5`: the square root, but for the power's values at -0.0 and -inf.
HALF_POWER = Operation(
    "power",
    None,
    {"f": "fabs({0} == -INFINITE ? {0} : sqrt({0}))"},
    {"f": "abs({0} if {0} == -np.inf else np.sqrt({0}))"},
    cost=4,
    numpy=host_functions.half_power,
)
GCD = _exact(np.gcd, {"iu": _helper(np.gcd)}, {}, cost=48)
LCM = _exact(np.lcm, {"iu": _helper(np.lcm)}, {}, cost=48)
NEGATIVE = _on_bits(
    np.negative,
    {"iu": "({U})0 - ({U}){0}", "fc": _helper(np.negative)},
    {"iu": "np.uint64(0) - np.uint64({0})", "fc": "-{0}"},
)
POSITIVE = _on_bits(np.positive, {"iufc": "{0}"}, {"iufc": "{0}"}, cost=0)
ABSOLUTE = _on_bits(
    np.absolute,
    {
        "bu": "{0}",
        "i": "{0} < 0 ? ({U})0 - ({U}){0} : ({U}){0}",
        "f": _helper(np.absolute),
        "c": "HYPOT({0}.re, {0}.im)",
    },
    {
        "bu": "{0}",
        "i": "np.uint64(0) - np.uint64({0}) if {0} < 0 else np.uint64({0})",
        "f": "abs({0})",
    },
)
FABS = _on_bits(np.fabs, {"f": _helper(np.absolute)}, {"f": "abs({0})"})
SIGN = _exact(
    np.sign,
    {
        "iu": "({0} > 0) - ({0} < 0)",
        "f": "{0} != {0} ? {0} : ({T})(({0} > 0) - ({0} < 0))",
        "c": _helper(np.sign),
    },
    {"iuf": "{0} if {0} != {0} else {T}(1) if {0} > 0 else {T}(-1) if {0} < 0 else {T}(0)"},
)
SQUARE = _exact(
    np.square,
    {"iu": "({U}){0} * ({U}){0}", "f": "{0} * {0}", "c": "multiply_{S}({0}, {0})"},
    {"iu": "np.uint64({0}) * np.uint64({0})", "f": "{0} * {0}"},
)
RECIPROCAL = _exact(
    np.reciprocal,
    {"iuc": _helper(np.reciprocal), "f": "({T})1 / {0}"},
    {"f": "{T}(1) / {0}"},
    cost=4,
)
SQRT = _exact(np.sqrt, {"f": "sqrt({0})", "c": _helper(np.sqrt)}, {"f": "np.sqrt({0})"}, cost=4)
CONJUGATE = _on_bits(
    np.conjugate,
    {"iuf": "{0}", "c": _helper(np.conjugate)},
    {"iuf": "{0}", "c": "{0}.conjugate()"},
)
COPYSIGN = _on_bits(np.copysign, {"f": _helper(np.copysign)}, {"f": "np.copysign({0}, {1})"})
SIGNBIT = _on_bits(np.signbit, {"f": "signbit({0}) != 0"}, {"f": "np.signbit({0})"})
HEAVISIDE = _exact(
    np.heaviside,
    {"f": "{0} != {0} ? {0} : {0} == 0 ? {1} : ({T})({0} > 0)"},
    {"f": "{0} if {0} != {0} else {1} if {0} == 0 else {T}(1) if {0} > 0 else {T}(0)"},
)
DEG2RAD = _angle_conversion(np.deg2rad, "radians", "np.pi", "180")
RADIANS = _angle_conversion(np.radians, "radians", "np.pi", "180")
RAD2DEG = _angle_conversion(np.rad2deg, "degrees", "180", "np.pi")
DEGREES = _angle_conversion(np.degrees, "degrees", "180", "np.pi")

NEXTAFTER = _exact(np.nextafter, {"f": "nextafter({0}, {1})"}, {}, cost=4)
SPACING = _exact(np.spacing, {"f": _helper(np.spacing)}, {}, cost=4)
# Of two float16 zeros, NumPy gives the second from 2.5 on, and before that the first.
_OF_EQUAL_HALVES = "{1}" if np.signbit(np.nextafter(np.float16(0), np.float16(-0.0))) else "{0}"
# C holds a float16 in a float, whose neighbours are nearer.
ON_FLOAT16 = {
    NEXTAFTER: replace(
        NEXTAFTER, c={"f": "{0} == {1} ? " + _OF_EQUAL_HALVES + " : next_half_{S}({0}, {1})"}
    ),
    SPACING: replace(SPACING, c={"f": "half_spacing_{S}({0})"}),
}
# The exponent is clamped to fit an int; any beyond the clamp gives zero or infinity anyway.
LDEXP = _exact(
    np.ldexp, {"i": "ldexp({0}, {1} < -4096 ? -4096 : {1} > 4096 ? 4096 : (int){1})"}, {}, cost=4
)
# The results of frexp, and the first of modf.
MANTISSA = Operation("frexp", None, {"f": "mantissa_{S}({0})"}, numpy=lambda x: np.frexp(x)[0])
EXPONENT = Operation("frexp", None, {"f": "exponent_{S}({0})"}, numpy=lambda x: np.frexp(x)[1])
FRACTION = Operation("modf", None, {"f": "fraction_{S}({0})"}, numpy=lambda x: np.modf(x)[0])

EQUAL = _comparison(np.equal, "==")
NOT_EQUAL = _comparison(np.not_equal, "!=")
LESS = _comparison(np.less, "<")
LESS_EQUAL = _comparison(np.less_equal, "<=")
GREATER = _comparison(np.greater, ">")
GREATER_EQUAL = _comparison(np.greater_equal, ">=")
COMPARISONS = (EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL)

MAXIMUM = _extreme(np.maximum, ">", nan="{0}")
MINIMUM = _extreme(np.minimum, "<", nan="{0}")
FMAX = _extreme(np.fmax, ">", nan="{1}")
FMIN = _extreme(np.fmin, "<", nan="{1}")
EXTREMES = (MAXIMUM, MINIMUM, FMAX, FMIN)

BITWISE_AND = _bitwise(np.bitwise_and, "&")
BITWISE_OR = _bitwise(np.bitwise_or, "|")
BITWISE_XOR = _bitwise(np.bitwise_xor, "^")
INVERT = _exact(np.invert, {"b": "!{0}", "iu": "~{0}"}, {"b": "not {0}", "iu": "~{0}"})
BITWISE_COUNT = _exact(np.bitwise_count, {"iu": _helper(np.bitwise_count)}, {})
LEFT_SHIFT = _exact(
    np.left_shift,
    {"iu": _helper(np.left_shift)},
    {"iu": "np.uint64({0}) << np.uint64({1}) if np.uint64({1}) < 64 else np.uint64(0)"},
)
RIGHT_SHIFT = _exact(
    np.right_shift,
    {"iu": _helper(np.right_shift)},
    {
        "i": "np.int64({0}) >> np.int64(min(np.uint64({1}), np.uint64(63)))",
        "u": "np.uint64({0}) >> np.uint64({1}) if np.uint64({1}) < 64 else np.uint64(0)",
    },
)

# Their operands are always cast to bool first.
LOGICAL_AND = _bitwise(np.logical_and, "&")
LOGICAL_OR = _bitwise(np.logical_or, "|")
LOGICAL_XOR = _bitwise(np.logical_xor, "^")
LOGICAL_NOT = _exact(np.logical_not, {"b": "!{0}"}, {"b": "not {0}"})
LOGICAL = (LOGICAL_AND, LOGICAL_OR, LOGICAL_XOR, LOGICAL_NOT)

FLOOR = _rounding(np.floor)
CEIL = _rounding(np.ceil)
TRUNC = _rounding(np.trunc)
RINT = _rounding(np.rint)

ISNAN = _classification(np.isnan, 0)
ISINF = _classification(np.isinf, 0)
ISFINITE = _classification(np.isfinite, 1)

CBRT = _library(np.cbrt)
EXP = _library(np.exp)
EXP2 = _library(np.exp2)
EXPM1 = replace(_library(np.expm1), numpy=host_functions.expm1)
LOG = _library(np.log)
LOG2 = _library(np.log2)
LOG10 = _library(np.log10)
LOG1P = _library(np.log1p)
LOGADDEXP = _library(np.logaddexp, "logaddexp_{S}")
LOGADDEXP2 = _library(np.logaddexp2, "logaddexp2_{S}")
SIN = _library(np.sin)
COS = _library(np.cos)
TAN = _library(np.tan)
ARCSIN = _library(np.arcsin, "asin")
ARCCOS = _library(np.arccos, "acos")
ARCTAN = _library(np.arctan, "atan")
ARCTAN2 = _library(np.arctan2, "atan2")
HYPOT = _library(np.hypot, "HYPOT")
SINH = _library(np.sinh)
COSH = _library(np.cosh)
TANH = replace(_library(np.tanh), numpy=host_functions.tanh)
ARCSINH = _library(np.arcsinh, "asinh")
ARCCOSH = replace(_library(np.arccosh, "acosh"), numpy=host_functions.arccosh)
ARCTANH = _library(np.arctanh, "atanh")
BESSEL_I0 = Operation(
    "i0",
    None,
    {"f": "bessel_i0_{S}({0})"},
    cost=64,
    approximate=True,
    numpy=host_functions.bessel_i0,
)


def _of_math(name: str, c_name: str) -> Operation:
    """Describe a function of Python's `math` that only procedures use, since NumPy lacks it."""
    c, numba = {"f": f"{c_name}({{0}})"}, {"f": f"math.{name}({{0}})"}
    return Operation(name, None, c, numba, cost=24, approximate=True)


ERF = _of_math("erf", "erf")
ERFC = _of_math("erfc", "erfc")
GAMMA = _of_math("gamma", "tgamma")
LGAMMA = _of_math("lgamma", "lgamma")
