"""Renders a program's arithmetic as C, for CUDA and OpenCL alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from xarrgpu._dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, UINT64, DType, real_part
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_procedures import CProcedure, results_type
from xarrgpu._kernels.c_types import from_storage, literal, storage_type, tag, value_type
from xarrgpu._kernels.evaluation_order import evaluation_order
from xarrgpu._kernels.operations import Operation, text_for
from xarrgpu._kernels.procedure import LOOP_COST, Call, Procedure
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.source import source_file

_HELPER_FILES = {"i": "integer.h", "u": "integer.h", "f": "real.h", "c": "complex.h"}
# An operation of this cost is long code. From so many uses in a program, it is compiled only once.
_LONG_CODE_COST = 12
_MANY_USES = 12
# The same for those that are several times as long, as complex functions are too.
_VERY_LONG = (ops.SIN, ops.COS, ops.TAN, ops.POWER, ops.FLOAT_POWER, ops.BESSEL_I0)
_SEVERAL_USES = 5

# An operation, with the types of its operands and of its result.
_Instance = tuple[Operation, tuple[DType, ...], DType]


class Renderer:
    """Renders operations, and remembers which helpers they need."""

    def __init__(self, dtypes: Iterable[DType] = ()) -> None:
        self._headers: list[tuple[str, DType | None]] = [("common.h", None)]
        self._procedures: dict[Procedure, str] = {}
        # The name and the text of each operation that is called, and not inlined.
        self._outlined: dict[_Instance, tuple[str, str]] = {}
        self.use_types(dtypes)

    def use_types(self, dtypes: Iterable[DType]) -> None:
        for dtype in dtypes:
            if dtype.kind == "c":
                self._use_helpers(dtype)

    def _use_helpers(self, dtype: DType) -> None:
        self._headers.append((_HELPER_FILES[dtype.kind], dtype))

    def helpers(self) -> str:
        parts = []
        for file, dtype in dict.fromkeys(self._headers):
            if dtype is None:
                parts.append(source_file(file))
                continue
            real = value_type(real_part(dtype))
            macros = {
                "T": value_type(dtype),
                "U": _unsigned_type(dtype),
                "R": real,
                "SIGNED": str(int(dtype.kind == "i")),
                "IS_FLOAT64": str(int(real == "double")),
                "NUMBER(x)": "x" if real == "double" else "x##f",
                "NAME(name)": f"name##_{tag(dtype)}",
            }
            parts += [f"#define {macro} {text}" for macro, text in macros.items()]
            parts.append(source_file(file))
            parts += [f"#undef {macro.partition('(')[0]}" for macro in macros]
        parts += [text for _, text in self._outlined.values()]
        return "\n".join([*parts, *self._procedures.values()])

    def define(self, procedure: Procedure) -> str:
        """Add a procedure and those that it calls to the helpers, and return their text."""
        for each in (*procedure.callees, procedure):
            if each not in self._procedures:
                self._procedures[each] = CProcedure(each, self).text()
        return "\n\n".join(self._procedures[each] for each in (*procedure.callees, procedure))

    def statements(self, program: Program, inputs: Sequence[str] = ()) -> list[str]:
        """Define `v0`, `v1`, ... from the values `inputs`, or else from `in`, `lane` and `c`."""
        lines, repeated = [], _repeated_long_code(program)
        for number in evaluation_order(program):
            operation, dtype, args = program.nodes[number]
            if dtype.kind == "c":
                self._use_helpers(dtype)
            if operation is ops.TABLE:
                table = inputs[args[0]] if inputs else f"c->operand{args[0]}"
                lines.append(f"GLOBAL {storage_type(dtype)} *const v{number} = {table};")
                continue
            if isinstance(operation, Call):
                lines += self._call(operation.procedure, number, args, is_of_lane=not inputs)
                continue
            if operation is ops.LOAD and inputs:
                text = inputs[args[0]]
            elif operation in (ops.LOAD, ops.OFFSET):
                text = from_storage(f"in->operand{args[0]}.lane[lane]", dtype)
            elif operation is ops.GATHER:
                # Past the end, the offset is computed from zeros and may lie anywhere.
                text = from_storage(f"v{args[0]}[lane < in->count ? v{args[1]} : 0]", dtype)
            elif operation is ops.SCALAR:
                text = from_storage(f"c->arguments.scalar{args[0]}", dtype)
            elif operation is ops.INDEX:
                text = "in->position + lane"
            elif operation is ops.CONSTANT:
                text = f"({value_type(dtype)}){args[0]}"
                if isinstance(args[0], float):
                    text = literal(np.array(args[0], dtype))
            elif operation is ops.CAST:
                text = self.cast(f"v{args[0]}", program.nodes[args[0]].dtype, dtype)
            elif number in repeated:
                text = f"{self._outline(repeated[number])}({', '.join(f'v{n}' for n in args)})"
            else:
                operand_dtype = program.nodes[args[-1]].dtype
                text = self.apply(operation, [f"v{arg}" for arg in args], operand_dtype, dtype)
            lines.append(f"const {value_type(dtype)} v{number} = {text};")
        return lines

    def _outline(self, instance: _Instance) -> str:
        """Return the name of a function that computes an operation."""
        if instance not in self._outlined:
            operation, dtypes, dtype = instance
            name, operands = f"outlined{len(self._outlined)}", [f"x{k}" for k in range(len(dtypes))]
            head = ", ".join(f"{value_type(each)} x{k}" for k, each in enumerate(dtypes))
            result = self.apply(operation, operands, dtypes[-1], dtype)
            text = f"OUTLINED {value_type(dtype)} {name}({head}) {{ return {result}; }}"
            self._outlined[instance] = name, text
        return self._outlined[instance][0]

    def _call(
        self, procedure: Procedure, number: int, args: Sequence[int], is_of_lane: bool
    ) -> list[str]:
        self.define(procedure)
        operands = ", ".join(f"v{arg}" for arg in args[: len(procedure.operands)])
        call = f"v{number} = {procedure}({operands});"
        if is_of_lane and (procedure.has_effects or procedure.cost >= LOOP_COST):
            # On the zeros past the end, it might fail or never return.
            return [
                f"{results_type(procedure)} v{number} = {{0}};",
                f"if (lane < in->count) {call}",
            ]
        return [f"const {results_type(procedure)} {call}"]

    def apply(
        self, operation: Operation, operands: Sequence[str], operand_dtype: DType, dtype: DType
    ) -> str:
        computed_as = FLOAT32 if operand_dtype == FLOAT16 else operand_dtype
        template = text_for(operation.c, computed_as.kind)
        assert template is not None, "NumPy's type rule allowed a kind that has no C text"
        self._headers += operation.headers
        if "{S}" in template:
            self._use_helpers(computed_as)
        text = template.format(
            *operands, T=value_type(computed_as), U=_unsigned_type(computed_as), S=tag(computed_as)
        )
        return f"({text})" if operation.keeps_bits and dtype == FLOAT16 else _narrow(text, dtype)

    def cast(self, value: str, source: DType, target: DType) -> str:
        if source == target:
            return value
        if source.kind == "c":
            if target == BOOL:
                return f"(u8)({value}.re != 0 || {value}.im != 0)"
            if target.kind != "c":
                return self.cast(f"{value}.re", real_part(source), target)
        if target.kind == "c":
            re, im = (f"{value}.re", f"{value}.im") if source.kind == "c" else (value, "0")
            real = value_type(real_part(target))
            return f"make_{tag(target)}(({real}){re}, ({real}){im})"
        if target == BOOL:
            return f"(u8)({value} != 0)"
        if source == FLOAT64 and target == FLOAT16:
            self._headers.append(("double_to_half.h", None))
            return f"round_double_to_half({value})"
        if source.kind == "f" and target == UINT64:
            return f"({value} < 0 ? (u64)(i64){value} : (u64){value})"
        if source.kind == "f" and target.kind in "iu" and tag(target) != "i32":
            # GPUs saturate; through a wider integer, the value wraps as it does in NumPy.
            value = f"({'i64' if target.itemsize >= 4 else 'i32'}){value}"
        return _narrow(value, target)


def _repeated_long_code(program: Program) -> dict[int, _Instance]:
    """Return the nodes whose inlined copies would take the compiler seconds."""
    nodes = program.nodes
    instances = {
        number: (operation, tuple([nodes[arg].dtype for arg in args]), dtype)
        for number, (operation, dtype, args) in enumerate(nodes)
        if operation.cost >= _LONG_CODE_COST and (operation.ufunc or operation.approximate)
    }
    repeated = {
        (operation, dtypes, dtype)
        for (operation, dtypes, dtype), uses in Counter(instances.values()).items()
        if uses >= (_SEVERAL_USES if operation in _VERY_LONG or dtype.kind == "c" else _MANY_USES)
    }
    return {number: each for number, each in instances.items() if each in repeated}


def _narrow(text: str, dtype: DType) -> str:
    if dtype.kind == "c":
        return text
    if tag(dtype) == "i16":
        return f"to_i16((u32)({text}))"
    return f"round_to_half({text})" if dtype == FLOAT16 else f"({value_type(dtype)})({text})"


def _unsigned_type(dtype: DType) -> str:
    return "u64" if dtype.itemsize == 8 else "u32"
