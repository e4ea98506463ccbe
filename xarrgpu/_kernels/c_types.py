"""How C spells each element type, and its constants."""

from __future__ import annotations

import math

from xarrgpu._dtypes import BOOL, FLOAT16, FLOAT64, DType, HostArray


def tag(dtype: DType) -> str:
    return f"{dtype.kind}{8 * dtype.itemsize}"


def value_type(dtype: DType) -> str:
    """Return the C type of a value. A float16 is a float that is rounded after every step."""
    if dtype.kind == "f":
        return "double" if dtype == FLOAT64 else "float"
    return "u8" if dtype == BOOL else tag(dtype)


def storage_type(dtype: DType) -> str:
    return "u16" if dtype == FLOAT16 else value_type(dtype)


def from_storage(text: str, dtype: DType) -> str:
    if dtype == FLOAT16:
        return f"half_to_float({text})"
    return f"(u8)({text} != 0)" if dtype == BOOL else text


def to_storage(text: str, dtype: DType) -> str:
    return f"float_to_half({text})" if dtype == FLOAT16 else text


def literal(value: HostArray) -> str:
    dtype = value.dtype
    if dtype.kind == "c":
        return f"make_{tag(dtype)}({literal(value.real)}, {literal(value.imag)})"
    if dtype.kind != "f":
        whole = int(value)
        digits = whole if abs(whole) < 2**31 else f"{whole % 2**64:#x}UL"
        return f"({value_type(dtype)}){digits}"
    number = float(value)
    if math.isnan(number):
        return f"({value_type(dtype)})NOT_A_NUMBER"
    suffix = "" if dtype == FLOAT64 else "f"
    magnitude = "INFINITE" if math.isinf(number) else f"{abs(number)!r}{suffix}"
    return f"({value_type(dtype)}){'-' if math.copysign(1, number) < 0 else ''}{magnitude}"


def declaration(dtype: DType, is_table: bool) -> str:
    """Return the type of a value, or of a table of them, ready for a name to follow."""
    return f"GLOBAL {storage_type(dtype)} *" if is_table else f"{value_type(dtype)} "
