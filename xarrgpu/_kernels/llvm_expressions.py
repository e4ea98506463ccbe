"""Renders a program's arithmetic as LLVM's IR, on single values or on vectors of them.

Only what takes an instruction or a few is here. NumPy's inner loops compute the rest.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from xarrgpu._dtypes import BOOL, INT64, UINT64, DType, real_part
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation, text_for


def _infix(name: str) -> str:
    return f"{name} {{T}} {{0}}, {{1}}"


def _intrinsic(name: str, operand: str = "{0}") -> str:
    return f"call {{T}} @llvm.{name}.{{S}}({{T}} {operand})"


def _comparison(integers: str, floats: str) -> dict[str, str]:
    signed, unsigned = ("", "") if integers in ("eq", "ne") else "su"
    return {
        "i": _infix(f"icmp {signed}{integers}"),
        "bu": _infix(f"icmp {unsigned}{integers}"),
        "f": _infix(f"fcmp {floats}"),
    }


def _extreme(relation: str, nan: str) -> dict[str, str]:
    texts = _comparison(relation, f"o{relation}")
    texts["f"] += f"; fcmp uno {{T}} {nan}, {nan}; or {{B}} {{before}}, {{last}}"
    return {
        kinds: f"{text}; select {{B}} {{last}}, {{T}} {{0}}, {{T}} {{1}}"
        for kinds, text in texts.items()
    }


def _shift(name: str) -> str:
    return (
        f"{_infix(name)}; icmp ult {{T}} {{1}}, {{width}}; "
        "select {B} {last}, {T} {before}, {T} zeroinitializer"
    )


# As in the operation table, a text is chosen by the kind of the last operand. {T} is its type, {S}
# that as an intrinsic's suffix, {I} the integers of its size, and {B} the type of flags. {last} and
# {before} are the results of the two instructions that came last.
_SAME = ""
_TEXTS: dict[Operation, dict[str, str]] = {
    ops.ADD: {"b": _infix("or"), "iu": _infix("add"), "fc": _infix("fadd")},
    ops.SUBTRACT: {"iu": _infix("sub"), "fc": _infix("fsub")},
    ops.MULTIPLY: {"b": _infix("and"), "iu": _infix("mul"), "f": _infix("fmul")},
    ops.DIVIDE: {"f": _infix("fdiv")},
    ops.SQUARE: {"iu": "mul {T} {0}, {0}", "f": "fmul {T} {0}, {0}"},
    ops.NEGATIVE: {"iu": "sub {T} zeroinitializer, {0}", "fc": "fneg {T} {0}"},
    ops.POSITIVE: {"iufc": _SAME},
    ops.ABSOLUTE: {
        "bu": _SAME,
        "i": "sub {T} zeroinitializer, {0}; icmp slt {T} {0}, zeroinitializer; "
        "select {B} {last}, {T} {before}, {T} {0}",
        "f": _intrinsic("fabs"),
    },
    ops.FABS: {"f": _intrinsic("fabs")},
    ops.RECIPROCAL: {"f": "fdiv {T} {unit}, {0}"},
    ops.SIGN: {
        "f": "fcmp ogt {T} {0}, zeroinitializer; select {B} {last}, {T} {unit}, {T} {0}; "
        "fcmp olt {T} {0}, zeroinitializer; select {B} {last}, {T} {ones}, {T} {before}; "
        "fcmp oeq {T} {0}, zeroinitializer; select {B} {last}, {T} zeroinitializer, {T} {before}"
    },
    **{each: {"f": _intrinsic(each.name)} for each in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)},
    ops.SIGNBIT: {"f": "bitcast {T} {0} to {I}; icmp slt {I} {last}, zeroinitializer"},
    ops.ISINF: {"f": f"{_intrinsic('fabs')}; fcmp oeq {{T}} {{last}}, {{highest}}"},
    ops.ISFINITE: {"f": f"{_intrinsic('fabs')}; fcmp olt {{T}} {{last}}, {{highest}}"},
    ops.SQRT: {"f": _intrinsic("sqrt")},
    ops.HALF_POWER: {
        "f": f"{_intrinsic('sqrt')}; fcmp oeq {{T}} {{0}}, {{lowest}}; "
        f"select {{B}} {{last}}, {{T}} {{0}}, {{T}} {{before}}; {_intrinsic('fabs', '{last}')}"
    },
    ops.WHERE: {"biufc": "select {B} {0}, {T} {1}, {T} {2}"},
    ops.ISNAN: {"f": "fcmp uno {T} {0}, {0}"},
    ops.IMAG: {"c": "extractelement {T} {0}, i32 1"},
    ops.COMPLEX: {"c": "shufflevector {T} {0}, {T} {1}, <2 x i32> <i32 0, i32 2>"},
    ops.EQUAL: _comparison("eq", "oeq"),
    ops.NOT_EQUAL: _comparison("ne", "une"),
    ops.LESS: _comparison("lt", "olt"),
    ops.LESS_EQUAL: _comparison("le", "ole"),
    ops.GREATER: _comparison("gt", "ogt"),
    ops.GREATER_EQUAL: _comparison("ge", "oge"),
    ops.MAXIMUM: _extreme("gt", "{0}"),
    ops.MINIMUM: _extreme("lt", "{0}"),
    ops.FMAX: _extreme("gt", "{1}"),
    ops.FMIN: _extreme("lt", "{1}"),
    **{each: {"biu": _infix("and")} for each in (ops.BITWISE_AND, ops.LOGICAL_AND)},
    **{each: {"biu": _infix("or")} for each in (ops.BITWISE_OR, ops.LOGICAL_OR)},
    **{each: {"biu": _infix("xor")} for each in (ops.BITWISE_XOR, ops.LOGICAL_XOR)},
    ops.LEFT_SHIFT: {"iu": _shift("shl")},
    ops.RIGHT_SHIFT: {
        "u": _shift("lshr"),
        "i": "icmp ult {T} {1}, {width}; select {B} {last}, {T} {1}, {T} {top_bit}; "
        "ashr {T} {0}, {last}",
    },
    ops.LOGICAL_NOT: {"b": "icmp eq {T} {0}, zeroinitializer"},
    ops.INVERT: {"biu": "xor {T} {0}, {ones}"},
}


def has_text(operation: Operation, operand: DType) -> bool:
    return operation is ops.CAST or text_for(_TEXTS.get(operation, {}), operand.kind) is not None


def operation_of(ufunc: np.ufunc) -> Operation:
    return next(operation for operation in _TEXTS if operation.ufunc is ufunc)


def has_type(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.char in "fdFD"


class Function:
    """The lines of a function's body, to which instructions are added in turn."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        # The positions that a value stands for. A complex number is itself a vector, of two.
        self.lanes = 1

    def add(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    @contextmanager
    def loop(self, start: object, stop: str, step: int = 1) -> Iterator[str]:
        n = len(self.lines)
        self.lines += [
            f"br label %enter{n}\nenter{n}:\nbr label %test{n}\ntest{n}:",
            f"%i{n} = phi i64 [{start}, %enter{n}], [%next{n}, %step{n}]",
            f"%more{n} = icmp slt i64 %i{n}, {stop}",
            f"br i1 %more{n}, label %body{n}, label %end{n}\nbody{n}:",
        ]
        yield f"%i{n}"
        self.lines += [
            f"br label %step{n}\nstep{n}:\n%next{n} = add i64 %i{n}, {step}",
            f"br label %test{n}\nend{n}:",
        ]

    def type(self, dtype: DType) -> str:
        return self._vector(_element(dtype))

    def _vector(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def constant(self, value: object, dtype: DType) -> str:
        literal = _literal(np.array(value).astype(dtype).item(), dtype)
        return literal if self.lanes == 1 else f"splat ({_element(dtype)} {literal})"

    def spread(self, value: str, dtype: DType) -> str:
        """Give every lane a single value."""
        if self.lanes == 1:
            return value
        own = self.type(dtype)
        first = self.add(f"insertelement {own} poison, {_element(dtype)} {value}, i32 0")
        return self.add(
            f"shufflevector {own} {first}, {own} poison, {self._vector('i32')} zeroinitializer"
        )

    def each_lane(
        self, step: Callable[..., str | None], *operands: tuple[str, DType]
    ) -> list[str | None]:
        """Call `step` with each lane's number and its single value of each operand."""
        lanes, types, found = self.lanes, [self.type(dtype) for _, dtype in operands], []
        self.lanes = 1
        for lane in range(lanes):
            values = [
                self.add(f"extractelement {own} {value}, i32 {lane}") if lanes > 1 else value
                for own, (value, _) in zip(types, operands, strict=True)
            ]
            found.append(step(lane, *values))
        self.lanes = lanes
        return found

    def assembled(
        self, dtype: DType, step: Callable[..., str], *operands: tuple[str, DType]
    ) -> str:
        """The same, and make a vector of the results."""
        vector = "poison"
        for lane, value in enumerate(self.each_lane(step, *operands)):
            item = f"{_element(dtype)} {value}, i32 {lane}"
            vector = (
                self.add(f"insertelement {self.type(dtype)} {vector}, {item}")
                if self.lanes > 1
                else str(value)
            )
        return vector

    def load(self, pointer: str, dtype: DType) -> str:
        if dtype != BOOL:
            return self.add(f"load {self.type(dtype)}, ptr {pointer}, align 1")
        stored = self.add(f"load {self._vector('i8')}, ptr {pointer}, align 1")
        return self.add(f"icmp ne {self._vector('i8')} {stored}, zeroinitializer")

    def store(self, value: str, pointer: str, dtype: DType) -> None:
        own = self.type(dtype)
        if dtype == BOOL:
            value, own = self.add(f"zext {own} {value} to {self._vector('i8')}"), self._vector("i8")
        self.lines.append(f"store {own} {value}, ptr {pointer}, align 1")

    def apply(self, operation: Operation, operands: Sequence[str], dtype: DType) -> str:
        """`dtype` is that of the last operand."""
        text, own = text_for(_TEXTS[operation], dtype.kind), self.type(dtype)
        assert text is not None
        suffix = f"v{self.lanes}" * (self.lanes > 1) + f"f{8 * dtype.itemsize}"
        names = {"T": own, "S": suffix, "B": self.type(BOOL)}
        names["I"] = self._vector(f"i{8 * dtype.itemsize}")
        numbers = {"ones": -1, "unit": 1, "lowest": -np.inf, "highest": np.inf}
        numbers |= {"width": 8 * dtype.itemsize, "top_bit": 8 * dtype.itemsize - 1}
        for name, value in numbers.items():
            if name in text:
                names[name] = self.constant(value, dtype)
        before = last = operands[0]
        for step in filter(None, text.split("; ")):
            line = step.format(*operands, before=before, last=last, **names)
            if step.startswith("call"):
                self.declarations.add(f"declare {line[5 : line.index('(')]}({own})")
            before, last = last, self.add(line)
        return last

    def cast(self, value: str, source: DType, target: DType) -> str:
        own, kinds = self.type(source), source.kind + target.kind
        if source == target:
            return value
        if source.kind == "c" and target.kind != "c":
            parts = [self.add(f"extractelement {own} {value}, i32 {k}") for k in (0, 1)]
            real, imag = (self.cast(part, real_part(source), target) for part in parts)
            return self.add(f"or i1 {real}, {imag}") if target == BOOL else real
        if target.kind == "c" and source.kind != "c":
            part = real_part(target)
            real = f"{self.type(part)} {self.cast(value, source, part)}"
            return self.add(f"insertelement {self.type(target)} zeroinitializer, {real}, i32 0")
        if target == BOOL:
            return self.apply(ops.NOT_EQUAL, (value, "zeroinitializer"), source)
        if kinds in ("fi", "fu"):
            return self.cast(self._whole(value, source, target), INT64, target)
        if kinds in ("ff", "cc"):
            name = "fpext" if target.itemsize > source.itemsize else "fptrunc"
        elif target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif source == BOOL or target.itemsize > source.itemsize:
            name = "sext" if source.kind == "i" else "zext"
        else:
            name = "trunc" if target.itemsize < source.itemsize else "bitcast"
        return self.add(f"{name} {own} {value} to {self.type(target)}")

    def _whole(self, value: str, source: DType, target: DType) -> str:
        """Take the steps of NumPy's cast, so that even a value out of range is the same in both."""

        def truncated(value: str) -> str:
            whole = self.add(f"fptosi {self.type(source)} {value} to {self.type(INT64)}")
            return self.add(f"freeze {self.type(INT64)} {whole}")

        if target != UINT64:
            return truncated(value)
        half, top = self.constant(2.0**63, source), self.constant(-(2**63), INT64)
        rest = truncated(self.apply(ops.SUBTRACT, (value, half), source))
        is_high = self.apply(ops.GREATER_EQUAL, (value, half), source)
        high = self.apply(ops.BITWISE_XOR, (rest, top), INT64)
        return self.apply(ops.WHERE, (is_high, high, truncated(value)), INT64)


def _element(dtype: DType) -> str:
    if dtype.kind == "c":
        return f"<2 x {_element(real_part(dtype))}>"
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def _literal(value: complex, dtype: DType) -> str:
    if dtype.kind == "c":
        part = real_part(dtype)
        texts = [f"{_element(part)} {_literal(each, part)}" for each in (value.real, value.imag)]
        return f"<{', '.join(texts)}>"
    return f"0x{struct.pack('>d', value.real).hex()}" if dtype.kind == "f" else str(int(value.real))
