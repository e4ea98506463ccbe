"""The attributes and methods of numbers, arrays and types."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from xarrgpu._translation import library, subscripts
from xarrgpu._translation.arithmetic import operate
from xarrgpu._translation.values import Array, Builtin, Constant, Group, TypeInfo, Value
from xarrgpu._translation.writer import Writer

METHODS = ("conjugate", "conj", "astype")


def read(writer: Writer, owner: Value, name: str, owners_name: str) -> Value:
    if isinstance(owner, TypeInfo):
        found = getattr(owner.maker(owner.dtype), name, None)
        if name == "type" and found:
            return Builtin(found)
        if isinstance(found, str) or Constant(found).is_number:
            return Constant(found)
    elif name in ("real", "imag"):
        part = library.real_of if name == "real" else library.imag_of
        return part(writer, writer.scalar(owner))
    elif name == "dtype":
        kind = (owner if isinstance(owner, Array) else writer.scalar(owner)).kind
        if kind.is_python:
            writer.refuse(f"{owners_name} is a Python {kind}, which has no dtype")
        return TypeInfo(np.dtype, writer.unit.held(kind.dtype))
    elif name in ("shape", "ndim", "size"):
        shape = subscripts.as_table(writer, owner, owners_name).shape
        if name == "size":
            return reduce(partial(operate, writer, operator.mul), shape or [Constant(1)])
        return Group(shape) if name == "shape" else Constant(len(shape))
    writer.refuse(f"the attribute .{name} is not supported")


def call(writer: Writer, owner: Value, name: str, arguments: Sequence[Value]) -> Value:
    """Call one of `METHODS`."""
    if name != "astype":
        if arguments:
            writer.refuse(f".{name}() takes no arguments")
        return library.conjugate_of(writer, writer.scalar(owner))
    if len(arguments) != 1:
        writer.refuse(".astype() takes only a type")
    return library.call(writer, library.dtype_of(writer, arguments[0]).type, [owner])
