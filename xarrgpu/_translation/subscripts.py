"""Reads and writes at an index, which is checked, and counts from the end if it is negative."""

from __future__ import annotations

import operator

import numpy as np

from xarrgpu._dtypes import BOOL, INT32, INT64, UINT32, UINT64
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.procedure import Atom, Store
from xarrgpu._translation import kinds
from xarrgpu._translation.arithmetic import operate, ufunc
from xarrgpu._translation.merging import select
from xarrgpu._translation.values import Array, Constant, Group, Number, Scalar, Value, in_words
from xarrgpu._translation.writer import Check, Writer, verbatim

_OUT_OF_BOUNDS = "index {value} is out of bounds for axis {axis}"


def read(writer: Writer, container: Value, key: Value, name: str) -> Value:
    if isinstance(container, Group):
        return _item(writer, container, key, name)
    array, unit = as_table(writer, container, name), writer.unit
    is_own_element = isinstance(key, Number) and key.variable is array.place
    if is_own_element and array.element is not None and array.source not in unit.written:
        unit.shortcuts.add(array.source)
        return array.element
    part = _part(writer, array, key, name)
    return part if part.shape else writer.scalar(part)


def write(writer: Writer, container: Value, key: Value, name: str, value: Value) -> None:
    if not writer.unit.may_store:
        writer.refuse(f"only the output step of a ScanKernel may store to an array, such as {name}")
    array, number = as_table(writer, container, name), writer.scalar(value)
    if array.kind.is_python:
        writer.refuse(f"{name} is a list or a tuple, which a kernel cannot store to")
    if number.kind.dtype.kind == "c" and array.kind.dtype.kind not in "cb":
        writer.refuse(f"a complex number cannot be stored in {name}, an array of {array.kind}")
    part = _part(writer, array, key, name)
    if part.shape:
        writer.refuse(f"a store takes an index for each of the {len(array.shape)} axes of {name}")
    writer.unit.written.add(array.source)
    stored = writer.atom(number, array.table.dtype)
    writer.block.append(Store(array.table, writer.atom(part.first, INT64), stored))


def as_table(writer: Writer, value: Value, name: str) -> Array:
    if not isinstance(value, Array):
        writer.refuse(f"{name} is used as an array, but it is {in_words(value)}")
    writer.unit.tables.add(value.source)
    return value


def _part(writer: Writer, array: Array, key: Value, name: str) -> Array:
    if isinstance(key, Group) and key.is_list:
        writer.refuse("a list cannot be an index: use a tuple for the axes of one element")
    indices, rank = key.items if isinstance(key, Group) else (key,), len(array.shape)
    if len(indices) > rank:
        writer.refuse(f"{name} has {rank} axes, but {len(indices)} indices")
    offset = array.first
    for axis, index in enumerate(indices):
        text = f"{_OUT_OF_BOUNDS} of {verbatim(name)} with size {{extent}}"
        check = writer.check(IndexError, text, source=array.source, axis=axis - rank)
        step = _checked(writer, index, array.shape[axis], check)
        if array.strides[axis] != Constant(1):
            step = operate(writer, operator.mul, step, array.strides[axis])
        offset = step if offset == Constant(0) else operate(writer, operator.add, offset, step)
    rest = slice(len(indices), None)
    return Array(
        array.source, array.table, array.kind, array.shape[rest], array.strides[rest], offset, None
    )


def _checked(writer: Writer, key: Value, extent: Scalar, check: Check) -> Scalar:
    index = writer.scalar(key)
    kind = index.kind
    if kind.dtype.kind not in "iu":
        writer.refuse(f"an index must be an integer, not {kind}")
    if kind.low >= 0 and kind.high < extent.kind.low:
        return index
    if isinstance(index, Number) and not kind.fits(INT64):
        # It would be reported as a negative one.
        index = ufunc(writer, ops.MINIMUM, index, Constant(np.uint64(2**63 - 1)))
    dtype = INT32 if kind.fits(INT32) and extent.kind.fits(INT32) else INT64
    given = writer.atom(index, dtype, wraps=True)
    size, zero = writer.atom(extent, dtype), dtype.type(0)
    place: Atom = given
    if kind.low < 0:
        from_end = writer.let(ops.ADD, dtype, given, size)
        place = writer.let(
            ops.WHERE, dtype, writer.let(ops.LESS, BOOL, given, zero), from_end, given
        )
    unsigned = UINT32 if dtype == INT32 else UINT64
    pair = [writer.let(ops.CAST, unsigned, each) for each in (place, size)]
    writer.fail_if(writer.let(ops.GREATER_EQUAL, BOOL, *pair), check, given)
    inside = kinds.python_int(0, max(extent.kind.high - 1, 0))
    return Number(writer.let(ops.CAST, dtype, place), inside)


def _item(writer: Writer, group: Group, key: Value, name: str) -> Value:
    size = len(group.items)
    if (
        isinstance(key, Constant)
        and key.is_number
        and key.kind.is_whole
        and -size <= key.value < size
    ):
        return group.items[int(key.value)]
    if not size:
        writer.refuse(f"{name} is empty")
    if isinstance(key, Number) and key.kind == kinds.PYTHON_BOOL:
        key = operate(writer, operator.pos, key)
    text = f"index {{value}} is out of range for {verbatim(name)}, which has {size} items"
    index = _checked(writer, key, Constant(size), writer.check(IndexError, text))
    flags = [operate(writer, operator.eq, index, Constant(k)) for k in range(size - 1)]
    return select(writer, flags, group.items)
