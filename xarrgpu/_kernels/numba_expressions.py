"""Renders a program's arithmetic as Python for numba. Its promotion is not NumPy's, so every step
is cast. A float16 is a float32 that is rounded after every step.
"""

from __future__ import annotations

from collections.abc import Sequence

from xarrgpu._dtypes import BOOL, DOUBLE_PRECISION, FLOAT16, FLOAT32, FLOAT64, UINT64, DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation, text_for
from xarrgpu._kernels.procedure import Call
from xarrgpu._kernels.program import LEAVES, Program

# Inside procedures: the operations that numba's own ufuncs lack, get wrong or die of.
_INTEGER_TEXTS = {
    ops.LDEXP: "math.ldexp({0}, np.int32(max(-4096, min(np.int64({1}), 4096))))",
    ops.FMOD: "scalars.fmod({0}, {1})",
    ops.POWER: "scalars.power(np.uint64({0}), np.uint64({1}))",
    ops.RECIPROCAL: "{0} if scalars.magnitude({0}) == 1 else {T}(0)",
    ops.GCD: "scalars.gcd(scalars.magnitude({0}), scalars.magnitude({1}))",
    ops.LCM: "scalars.lcm(scalars.magnitude({0}), scalars.magnitude({1}))",
    ops.BITWISE_COUNT: "scalars.count_bits(scalars.magnitude({0}))",
}
_REAL_TEXTS = {
    ops.FLOOR_DIVIDE: "scalars.floor_divide({0}, {1}, {T})",
    ops.REMAINDER: "scalars.remainder({0}, {1})",
    ops.SPACING: "np.nextafter({0}, {T}(-np.inf if {0} < 0 else np.inf)) - {0}",
}
_COMPLEX_TEXTS = {
    **dict.fromkeys((ops.POWER, ops.FLOAT_POWER), "complexes.power({0}, {1})"),
    **{
        each: f"complexes.{each.name}(np.complex128({{0}}))"
        for each in (
            *(ops.SQRT, ops.EXP, ops.EXP2, ops.LOG, ops.LOG2, ops.LOG10),
            *(ops.SIN, ops.COS, ops.TAN, ops.ARCSIN, ops.ARCCOS, ops.ARCTAN),
            *(ops.SINH, ops.COSH, ops.TANH, ops.ARCSINH, ops.ARCCOSH, ops.ARCTANH),
        )
    },
}
_OWN_TEXTS = {"i": _INTEGER_TEXTS, "u": _INTEGER_TEXTS, "f": _REAL_TEXTS, "c": _COMPLEX_TEXTS}
# A cast takes as long to compile as an operation, and on these types these need none.
_NATIVE = (FLOAT32, FLOAT64)
_KEEP_TYPE = (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIVIDE, ops.SQUARE, ops.WHERE, *ops.EXTREMES)


def can_compile(program: Program, approximately: bool) -> bool:
    """Tell whether numba can run `program`, with NumPy's bits unless `approximately`.

    A procedure is always compiled, so its bits never depend on the answer.
    """
    return all(
        node.dtype != FLOAT16 and has_text(program, number, approximately)
        for number, node in enumerate(program.nodes)
    )


def has_text(program: Program, number: int, approximately: bool) -> bool:
    """Tell the same of one node."""
    operation, _, args = program.nodes[number]
    if operation in (*LEAVES, ops.CAST, ops.GATHER) or isinstance(operation, Call):
        return True
    text = text_for(operation.numba, program.nodes[args[-1]].dtype.kind)
    return text is not None and (approximately or not operation.approximate)


def carry_dtype(dtype: DType) -> DType:
    """Return the type in which a scan combines the totals of whole blocks."""
    return DOUBLE_PRECISION.get(dtype, dtype)


def converter(dtype: DType) -> str:
    """Return the function that gives a value of this type."""
    if dtype == FLOAT16:
        return "scalars.round_to_half"
    return "np.bool_" if dtype == BOOL else f"np.{dtype.name}"


def storage_type(dtype: DType) -> str:
    return {BOOL: "np.uint8", FLOAT16: "np.uint16"}.get(dtype) or converter(dtype)


def from_storage(text: str, dtype: DType) -> str:
    if dtype == FLOAT16:
        return f"scalars.half_to_float({text})"
    return text if dtype in _NATIVE else f"{converter(dtype)}({text})"


def to_storage(text: str, dtype: DType) -> str:
    return f"scalars.float_to_half({text})" if dtype == FLOAT16 else text


def statements(program: Program, inputs: Sequence[str], are_stored: bool = True) -> list[str]:
    """Define `v0`, `v1`, ... from `inputs`, which are in their stored form or else values."""
    lines = []
    for number, (operation, dtype, args) in enumerate(program.nodes):
        operands = [f"v{arg}" for arg in args]
        if operation is ops.TABLE or (operation is ops.LOAD and not are_stored):
            text = inputs[args[0]]
        elif operation in (ops.LOAD, ops.OFFSET):
            text = from_storage(inputs[args[0]], dtype)
        elif operation is ops.SCALAR:
            text = from_storage(f"scalar{args[0]}", dtype)
        elif operation is ops.INDEX:
            text = "here + i"
        elif operation is ops.CONSTANT:
            text = f"{converter(dtype)}({args[0]})"
        elif isinstance(operation, Call):
            procedure = operation.procedure
            text = f"{procedure}({', '.join(operands[: len(procedure.operands)])})"
        else:
            text = apply(operation, operands, program.nodes[args[-1]].dtype, dtype)
        lines.append(f"v{number} = {text}")
    return lines


def apply(operation: Operation, operands: Sequence[str], operand_dtype: DType, dtype: DType) -> str:
    if operation is ops.CAST:
        return _cast(operands[0], operand_dtype, dtype)
    if operation is ops.GATHER:
        return from_storage(f"{operands[0]}[{operands[1]}]", dtype)
    template = text_for(operation.numba, operand_dtype.kind)
    if template is None:
        template = _OWN_TEXTS.get(operand_dtype.kind, {}).get(operation)
    if template is None:
        assert operation.ufunc is not None, "can_compile allowed a kind that has no numba text"
        template = f"np.{operation.ufunc.__name__}({', '.join(operands)})"
    computed_as = converter(FLOAT32 if operand_dtype == FLOAT16 else operand_dtype)
    text = template.format(*operands, T=computed_as)
    is_typed = operation in ops.COMPARISONS or (dtype in _NATIVE and operation in _KEEP_TYPE)
    return text if is_typed and operand_dtype.kind != "c" else f"{converter(dtype)}({text})"


def _cast(value: str, source: DType, target: DType) -> str:
    if source == target:
        return value
    if target == BOOL:
        return f"{value} != 0"
    if source == BOOL:
        value = f"np.uint8({value})"
    if source.kind == "c" and target.kind != "c":
        value = f"{value}.real"
    if source.kind in "fc" and target == UINT64:
        # The steps of NumPy's own cast, so that even a value out of range is the same in both.
        high = f"np.int64({value} - 2.0**63) ^ np.int64(-(2**63))"
        return f"np.uint64({high} if {value} >= 2.0**63 else np.int64({value}))"
    if source.kind in "fc" and target.kind in "iu":
        value = f"np.int64({value})"
    return f"{converter(target)}({value})"
