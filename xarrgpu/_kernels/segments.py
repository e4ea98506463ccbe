"""What `reduceat` computes: the text that `segments.c` needs, and the CPU backend's routine."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xarrgpu import _settings
from xarrgpu._dtypes import FLOAT16, FLOAT32, DType, HostArray
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_items import item_types
from xarrgpu._kernels.c_text import function
from xarrgpu._kernels.c_types import from_storage, storage_type, to_storage
from xarrgpu._kernels.folds import is_scaled, plain
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import Builder, Program, identity
from xarrgpu._kernels.tiling import ceil_divide

_PART = 1 << 17
# From this many elements in a segment, and these in a row, NumPy reduces it sooner by itself.
_LARGE_SEGMENT, _WIDE_ROW = 1 << 11, 16
# That adds the rows in turn, where `reduceat` adds pairwise, so more would lose digits.
_LONGEST_IN_TURN = 1 << 10


@dataclass(frozen=True)
class Folding:
    """Combines elements of the type `source` as values of `dtype`."""

    operator: Operation
    source: DType
    dtype: DType
    # Whether they may combine in any order.
    is_unordered: bool

    def programs(self) -> tuple[Program, Program, Program]:
        """Return those from a value to an item, from two items to one, and back to a value."""
        # NumPy's loops keep such totals of float16 in float32.
        is_widened = self.operator in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIVIDE)
        dtype = FLOAT32 if self.dtype == FLOAT16 and is_widened else self.dtype
        if is_scaled(self.operator, dtype):
            fold = plain(self.operator, dtype)
            assert fold.finish is not None
            return fold.lift, fold.combine, fold.finish
        builder = Builder()
        pair = [builder.add(ops.LOAD, dtype, slot) for slot in (0, 1)]
        operator = ops.ON_FLOAT16.get(self.operator) if dtype == FLOAT16 else None
        combine = builder.finish(builder.add(operator or self.operator, dtype, *pair))
        return identity(dtype), combine, identity(dtype)

    def __call__(self, renderer: Renderer) -> list[str]:
        lift, combine, finish = self.programs()
        dtypes, working = combine.output_dtypes, finish.output_dtypes[0]
        renderer.use_types([self.dtype])

        def fields(item: str) -> list[str]:
            return [f"{item}.field{k}" for k in range(len(dtypes))]

        def item_from(program: Program, inputs: list[str]) -> list[str]:
            stores = [f"{f} = v{n};" for f, n in zip(fields("item"), program.outputs, strict=True)]
            return [*renderer.statements(program, inputs), "Item item;", *stores, "return item;"]

        value = renderer.cast(from_storage("element", self.source), self.source, self.dtype)
        result = to_storage(renderer.cast(f"v{finish.outputs[0]}", working, self.dtype), self.dtype)
        return [
            f"typedef {storage_type(self.source)} Element;",
            *item_types(dtypes),
            function("Item lift(Element element)", item_from(lift, [value, "0"])),
            function("Item combine(Item a, Item b)", item_from(combine, fields("a") + fields("b"))),
            function(
                f"{storage_type(self.dtype)} finished(Item a)",
                [*renderer.statements(finish, fields("a")), f"return {result};"],
            ),
        ]

    def on_host(self, elements: HostArray, starts: HostArray, results: HostArray) -> None:
        """The arrays have three axes, and are shared out along the first or by segments."""
        (outer, length, inner), count = elements.shape, len(starts)
        # Indices out of range raise later.
        starts = np.minimum(starts.view(np.uint64), length - 1).view(np.int64)
        parts = ceil_divide(elements.size, _PART)
        rows, segments = ceil_divide(outer, parts), ceil_divide(count, ceil_divide(parts, outer))
        across = ceil_divide(count, segments)
        is_large = inner >= _WIDE_ROW and length * inner >= _LARGE_SEGMENT * count
        fold = self._one_by_one if is_large and results.dtype != FLOAT16 else self._together

        def work(part: int) -> None:
            row, first = part // across * rows, part % across * segments
            own = slice(row, row + rows)
            fold(elements[own], starts[first:][: segments + 1], results[own, first:][:, :segments])

        run_parts(work, ceil_divide(outer, rows) * across, _settings.cpu_threads())

    def _together(self, elements: HostArray, starts: HostArray, results: HostArray) -> None:
        """`starts` has one more than `results`, unless the last segment is among them."""
        ufunc, count = self.operator.ufunc, results.shape[1]
        assert ufunc is not None
        low, high = starts.min(), starts.max() + 1 if len(starts) > count else None
        results[...] = ufunc.reduceat(elements[:, low:high], starts - low, 1, self.dtype)[:, :count]

    def _one_by_one(self, elements: HostArray, starts: HostArray, results: HostArray) -> None:
        """NumPy's `reduceat` would go down each column by itself."""
        ufunc, bounds = self.operator.ufunc, [*starts.tolist(), elements.shape[1]]
        assert ufunc is not None
        for k in range(results.shape[1]):
            rows = elements[:, bounds[k] : max(bounds[k + 1], bounds[k] + 1)]
            if rows.shape[1] > _LONGEST_IN_TURN and self.dtype.kind in "fc":
                results[:, k : k + 1] = ufunc.reduceat(rows, [0], 1, self.dtype)
            else:
                ufunc.reduce(rows, 1, self.dtype, results[:, k], initial=None)
