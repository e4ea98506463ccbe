"""Renders a program as a Python function of straight NumPy calls, which interprets nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from xarrgpu._dtypes import BOOL, DType, HostArray
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Access, Shape, Strides
from xarrgpu._kernels.host_compiling import indented
from xarrgpu._kernels.operations import text_for
from xarrgpu._kernels.procedure import Call
from xarrgpu._kernels.program import LEAVES, Program


@lru_cache(4096)
def on_values(program: Program, accesses: tuple[Access, ...]) -> Callable[..., list[HostArray]]:
    """Return `function(scalars, start, shape, *inputs)`, which gives the results.

    An input is a table, or is 0-d if it is repeated, or else has that shape.
    """
    writer = _Writer(program, accesses)
    inputs = "".join(f", x{k}" for k in range(len(program.input_dtypes)))
    lines = [*writer.statements(), f"return [{', '.join(writer.results())}]"]
    return writer.define(f"def function(scalars, start, shape{inputs}):\n    {indented(lines, 1)}")


@lru_cache(4096)
def on_places(program: Program, accesses: tuple[Access, ...]) -> Callable[..., Callable[..., Any]]:
    """Return `bind(shape, *strides)`, which gives `function(places, scalars)` for a whole geometry.

    That stores the results if there are outputs among the operands, and else returns them. The
    strides are in bytes, except those of offsets.
    """
    writer, inputs, lines = _Writer(program, accesses), len(program.input_dtypes), []
    dtypes = program.input_dtypes + program.output_dtypes
    for k, access in enumerate(accesses):
        use, memory = program.use_of(k), f"{writer.name(dtypes[k])}, place.memory, place.offset"
        view = f"ndarray({'()' if access is Access.REPEATED else 'shape'}, {memory})"
        if use is ops.TABLE:
            view = f"{writer.name(rest_of)}({memory})"
        elif use is ops.OFFSET:
            view = f"{writer.name(_offsets)}(shape, strides{k})"
        elif access is Access.STRIDED:
            view = f"ndarray(shape, {memory}, strides{k})"
        lines += [f"place = places[{k}]", f"x{k} = {view}"]
    if len(accesses) == inputs:
        lines += [*writer.statements(), f"return [{', '.join(writer.results())}]"]
    elif writer.can_store_last():
        lines += writer.statements(out=f"x{inputs}")
    else:
        lines += [*writer.statements(), f"results = {', '.join(writer.results())},"]
        lines += [f"x{k}[...] = results[{k - inputs}]" for k in range(inputs, len(accesses))]
    strides = "".join(f", strides{k}" for k in range(len(accesses)))
    bind = ["start = 0", "def function(places, scalars):", *(f"    {line}" for line in lines)]
    return writer.define(
        f"def function(shape{strides}):\n    {indented([*bind, 'return function'], 1)}"
    )


class _Writer:
    def __init__(self, program: Program, accesses: Sequence[Access]) -> None:
        self._program, self._stores = program, len(accesses) > len(program.input_dtypes)
        self._namespace: dict[str, Any] = {"ndarray": np.ndarray}
        # The values that have the launch's shape. The others are 0-d.
        self._varying: set[int] = set()
        self._last_use: dict[int, int] = {}
        for number, (operation, _, args) in enumerate(program.nodes):
            if operation not in LEAVES:
                taken = len(operation.procedure.operands) if isinstance(operation, Call) else None
                varies = not self._varying.isdisjoint(args[:taken])
                self._last_use.update(dict.fromkeys(args, number))
            elif operation is ops.LOAD:
                varies = accesses[args[0]] is not Access.REPEATED
            else:
                varies = operation in (ops.INDEX, ops.OFFSET)
            if varies:
                self._varying.add(number)

    def name(self, thing: object) -> str:
        name = f"g{len(self._namespace)}"
        self._namespace[name] = thing
        return name

    def define(self, source: str) -> Callable[..., Any]:
        exec(compile(source, f"<xarrgpu {self._program.describe()!a}>", "exec"), self._namespace)
        function: Callable[..., Any] = self._namespace.pop("function")
        return function

    def can_store_last(self) -> bool:
        last = len(self._program.nodes) - 1
        return self._program.outputs == (last,) and self._is_plain(last)

    def statements(self, out: str = "") -> list[str]:
        program, lines = self._program, list[str]()
        for number, (operation, _, args) in enumerate(program.nodes):
            if out and number == len(program.nodes) - 1:
                operands = "".join(f"v{arg}, " for arg in args)
                return [*lines, f"{self.name(operation.ufunc)}({operands}out={out})"]
            value = self._value(number)
            if spare := [arg for arg in args if self._can_overwrite(arg, number)]:
                value = f"{value[:-1]}, out=v{spare[0]})"
            lines.append(f"v{number} = {value}")
            # Dropping each value after its last use keeps the working set in the cache.
            for arg in () if operation in LEAVES else dict.fromkeys(args):
                if self._last_use[arg] == number and arg not in program.outputs:
                    lines.append(f"del v{arg}")
        return lines

    def _can_overwrite(self, arg: int, number: int) -> bool:
        """New pages can cost more than the arithmetic, so a dying temporary takes the result."""
        nodes = self._program.nodes
        return (
            self._is_plain(number)
            and (self._is_plain(arg) or nodes[arg].operation in (ops.CAST, ops.GATHER))
            and arg in self._varying
            and self._last_use[arg] == number
            and arg not in self._program.outputs
            and nodes[arg].dtype == nodes[number].dtype
            # Its imaginary part may live on as a view.
            and nodes[arg].dtype.kind != "c"
        )

    def results(self) -> list[str]:
        """Storing one result may change an input, so a later one must not be a view of that."""
        program = self._program
        views = (ops.LOAD, ops.IMAG) if self._stores else ()
        return [
            f"v{number}.copy()" if n and program.nodes[number].operation in views else f"v{number}"
            for n, number in enumerate(program.outputs)
        ]

    def _rounds_by_strides(self, number: int) -> bool:
        """NumPy picks its loop by the strides, and the loops of some ufuncs round differently."""
        operation, _, args = self._program.nodes[number]
        is_complex = self._program.nodes[args[-1]].dtype.kind == "c"
        return operation.approximate or (is_complex and text_for(operation.numba, "c") is None)

    def _is_plain(self, number: int) -> bool:
        operation, dtype, _ = self._program.nodes[number]
        return not (
            operation.ufunc is None
            or operation.numpy is not None
            or self._rounds_by_strides(number)
            or (operation in ops.EXTREMES and dtype.kind == "f")
        )

    def _value(self, number: int) -> str:
        program, name = self._program, self.name
        operation, dtype, args = program.nodes[number]
        if operation is ops.SCALAR:
            return f"ndarray((), {name(dtype)}, scalars, {program.scalar_offset(args[0])})"
        if operation is ops.CONSTANT:
            return name(np.array(args[0], dtype))
        if operation is ops.INDEX:
            return f"{name(_positions)}(start, shape, {name(dtype)})"
        if operation in LEAVES:
            return f"x{args[0]}"
        operands = [f"v{arg}" for arg in args]
        if operation is ops.CAST:
            return self._cast(operands[0], program.nodes[args[0]].dtype, dtype)
        if operation is ops.GATHER:
            return f"{operands[0]}.take({operands[1]})"
        function = operation.numpy or operation.ufunc
        if operation.ufunc is not None and self._rounds_by_strides(number):
            shape = "shape" if number in self._varying else "1"
            operands = [
                f"{name(np.ascontiguousarray)}(v{arg})"
                if arg in self._varying
                else f"{name(np.full)}({shape}, v{arg})"
                for arg in args
            ]
            suffix = "" if number in self._varying else ".reshape(())"
            return f"{name(function)}({', '.join(operands)}){suffix}"
        if operation in ops.EXTREMES and dtype.kind == "f":
            function = partial(_extreme, function)
        call = f"{name(function)}({', '.join(operands)})"
        # A random draw comes back 0-d if it happens to be the same at every position.
        may_shrink = operation.numba_import and number in self._varying
        return f"{name(np.broadcast_to)}({call}, shape)" if may_shrink else call

    def _cast(self, value: str, source: DType, target: DType) -> str:
        if source.kind == "c" and target.kind != "c" and target != BOOL:
            value += ".real"
        if source.kind in "fc" and target.kind in "iu" and target.itemsize < 8:
            # As the compiled kernels do, so that even a value out of range is the same in both.
            value += f".astype({self.name(np.int64)})"
        return f"{value}.astype({self.name(target)})"


def _extreme(ufunc: Any, a: HostArray, b: HostArray) -> HostArray:
    result = np.asarray(ufunc(a, b))
    # Which of two equal zeros NumPy returns depends on its loop.
    if b.ndim or not b:
        np.copyto(result, b, where=a == b)
    return result


def _positions(start: int, shape: Shape, dtype: DType) -> HostArray:
    return np.arange(start, start + math.prod(shape), dtype=dtype).reshape(shape)


def _offsets(shape: Shape, strides: Strides) -> HostArray:
    steps = (np.arange(extent) * stride for extent, stride in zip(shape, strides, strict=True))
    offsets: HostArray = reduce(np.add.outer, steps)
    return offsets


def rest_of(dtype: DType, memory: HostArray, offset: int) -> HostArray:
    return np.ndarray((memory.size - offset) // dtype.itemsize, dtype, memory, offset)
