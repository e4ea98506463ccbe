"""A scan whose first and last steps are the user's own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from xarrgpu._custom.calls import calling, leaves, python_function, runtime_for
from xarrgpu._custom.feeding import Feeder
from xarrgpu._custom.operators import Operator, check_operator, steps_of
from xarrgpu._functions.application import output_array
from xarrgpu._kernels.geometry import Shape
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor import folding
from xarrgpu._tensor.deferral import counting
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.layout import Layout, broadcasts_to, dense
from xarrgpu._tensor.tensor import Tensor
from xarrgpu._translation import kinds
from xarrgpu._translation.closures import Inputs
from xarrgpu._translation.functions import Translation, bind, translate
from xarrgpu._translation.values import Value

_POSITION = ("index", "size")
_ITEMS = ("item", "previous")


class ScanKernel:
    """One pass that makes an item at each position, scans the items, and acts on the results.

    Each step names what it needs: the call's arguments, `index` and `size`, and in `output` also
    `item`, the scan up to and including this position, and `previous`, the scan before it. An array
    that a step uses as a number is its element there. `output` may store to any index of any array.
    """

    def __init__(
        self,
        input: Callable[..., Any],
        op: Callable[[Any, Any], Any],
        identity: Any,
        output: Callable[..., None],
    ) -> None:
        check_operator(op)
        self._input = python_function(input, "the input step")
        self._output = python_function(output, "the output step")
        self._op, self._identity = op, identity
        if early := [name for name in _parameters(self._input) if name in _ITEMS]:
            raise TypeError(f"the input step cannot take {early[0]}: only the output step has it")
        names = dict.fromkeys(_parameters(self._input) + _parameters(self._output))
        self._names = [name for name in names if name not in _POSITION + _ITEMS]

    def __call__(
        self, *arguments: Any, size: int | None = None, stream: Stream | None = None, **options: Any
    ) -> None:
        """Run over `size` positions, or else over those of the first array, in C order.

        The arguments go by name, or in the order in which the two steps first name them.
        """
        named = self._named(arguments, options)
        runtime = runtime_for(named.values(), stream)
        with calling(runtime, stream):
            self._run(runtime, named, dense(_positions(named, size)))

    def _named(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        listed = ", ".join(self._names)
        if len(arguments) > len(self._names):
            raise TypeError(f"this ScanKernel takes ({listed}), not {len(arguments)} arguments")
        named = dict(zip(self._names, arguments, strict=False))
        for name in options:
            if name in named or name not in self._names:
                problem = "several values for" if name in named else "no argument"
                raise TypeError(f"this ScanKernel takes ({listed}), and has {problem} {name!r}")
        return {name: (named | options)[name] for name in self._names if name in named | options}

    def _run(self, runtime: Runtime, named: Mapping[str, Any], layout: Layout) -> None:
        first, first_inputs = _translated(runtime, self._input, named, layout, {})
        op = Operator(runtime, self._op, self._identity, first.kinds, first.returns_tuple)
        items = dict(zip(_ITEMS, (op.item(0), op.item(len(op.kinds))), strict=True))
        last, last_inputs = _translated(runtime, self._output, named, layout, items)
        role = "an array that the output step stores to"
        targets = [
            output_array(last_inputs.values[source], role) for source in sorted(last.written)
        ]
        if not layout.size:
            return
        output = Feeder(runtime, last, last_inputs)
        written = [(launch(target), target.dtype) for target in targets]
        operands = [
            *Feeder(runtime, first, first_inputs).results(layout),
            *op.start(),
            *op.feeder.operands(written),
            *output.operands(written),
        ]
        dtypes = (*op.dtypes * 2, *op.feeder.dtypes, *output.dtypes)
        steps = steps_of(op.translation, op.dtypes, last, is_segmented=False)
        regions = [region for region, _ in written]
        folding.custom_scan(f"scan({op.name})", steps, operands, dtypes, layout, None, regions)


def _parameters(function: FunctionType) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _positions(named: Mapping[str, Any], size: int | None) -> Shape:
    if size is not None:
        if operator.index(size) < 0:
            raise ValueError(f"size cannot be negative, as {size} is")
        return (operator.index(size),)
    for each in leaves(named.values()):
        shape = each._layout.shape if isinstance(each, Tensor) else np.shape(each)
        if shape:
            return shape
    raise TypeError("this ScanKernel was given no array to take its positions from: pass size=")


def _translated(
    runtime: Runtime,
    step: FunctionType,
    named: Mapping[str, Any],
    layout: Layout,
    items: Mapping[str, Value],
) -> tuple[Translation, Inputs]:
    inputs = Inputs(runtime.driver.limits.float64)
    function, limit = inputs.function(step), 2 ** (31 if layout.size < 2**31 else 63) - 1
    index_kind = kinds.python_int(0, limit - 1)
    index = inputs.number(counting(runtime, layout, index_kind.storage), index_kind)
    known = {
        "index": index,
        "size": inputs.number(layout.size, kinds.python_int(1, limit)),
        **items,
    }
    # Only with one axis does the element at a position lie at that position's index.
    length = layout.size if len(layout.shape) == 1 else -1
    arguments: dict[str, Value] = {}
    names: dict[int, str] = {}
    for name in _parameters(step):
        if name in known:
            arguments[name] = known[name]
        elif name in named:
            arguments[name] = inputs.argument(named[name], index.variable, length)
            names |= {source: name for source in inputs.arrays if source not in names}
    bound = bind(function, (), arguments, by_name=True)
    translation = translate(function, bound, inputs.has_float64, may_store=bool(items))
    for source in {feed.source for feed in translation.feeds if feed.part == "element"} & {*names}:
        if not broadcasts_to(shape := inputs.values[source].shape, layout.shape):
            raise ValueError(
                f"{step.__name__} uses {names[source]} as a number at each position, but its shape "
                f"{shape} does not broadcast to {layout.shape}"
            )
    return translation, inputs
