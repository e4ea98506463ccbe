"""What a reduction computes: how an element becomes an item, and how two items combine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from xarrgpu._dtypes import BOOL, INT64, DType, HostArray, real_part
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels import products
from xarrgpu._kernels.geometry import Access
from xarrgpu._kernels.numpy_source import on_values
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import Builder, Program

# Up to this length NumPy adds rows one after another; longer runs are halved first.
_SEQUENTIAL = 8
# From this many columns that is fast, and only the rounding error limits the length.
_WIDE, _WIDE_SEQUENTIAL = 256, 64


@dataclass(frozen=True, eq=False)
class Fold:
    """An associative and commutative operator on items, which are tuples of values."""

    name: str
    # From the results of the reduced program, and the int64 place along the line, to an item.
    lift: Program
    # From the fields of two items to those of one.
    combine: Program
    start: tuple[HostArray, ...]
    # The same with NumPy: from boxes of results, and the place of their first, to the items of
    # their lines. A box has three axes, and its lines run along the second.
    of_boxes: Callable[[Sequence[HostArray], int], Sequence[HostArray]]
    # The fields that are stored. A scan's fold has none: it stores each finished item.
    kept: tuple[int, ...] = (0,)
    # Set where the result is this operator's reduction of the values.
    operator: Operation | None = None
    counts_places: bool = False
    # From the fields of a whole line's item, to what is stored in place of the first.
    finish: Program | None = None

    @cached_property
    def dtypes(self) -> tuple[DType, ...]:
        return self.combine.output_dtypes

    @cached_property
    def ordered_bytes(self) -> int:
        """The size of the values, if the order in which they are folded shows. Otherwise 0."""
        dtype = self.lift.input_dtypes[0]
        return dtype.itemsize if dtype.kind in "fc" and not self.counts_places else 0

    def merged(self, fields: Sequence[HostArray]) -> Sequence[HostArray]:
        """Combine items pairwise along their first axis."""
        while (count := len(fields[0])) > 1:
            half = count // 2
            halves = [field[k : k + half] for k in (0, half) for field in fields]
            pairs = zip(computed(self.combine, halves), fields, strict=True)
            fields = [np.concatenate([new, old[-1:]]) if count % 2 else new for new, old in pairs]
        return [field[0] for field in fields]

    def finished(self, item: Sequence[HostArray]) -> Sequence[HostArray]:
        return item if self.finish is None else computed(self.finish, item)


def computed(program: Program, inputs: Sequence[HostArray]) -> Sequence[HostArray]:
    """Run a program with NumPy, on inputs of one shape."""
    return on_values(program, (Access.DENSE,) * len(inputs))(b"", 0, inputs[0].shape, *inputs)


def is_scaled(operator: Operation, dtype: DType) -> bool:
    """Tell whether the items of a reduction or scan are those of `scaled_product`."""
    return operator is ops.MULTIPLY and dtype.kind in "fc"


def neutral(operator: Operation, dtype: DType) -> HostArray:
    """Return the value that `operator` ignores."""
    assert operator.ufunc is not None
    if operator is ops.ADD:
        # Only the negative zero leaves both zeros as they are.
        return np.array(complex(-0.0, -0.0) if dtype.kind == "c" else -0.0).astype(dtype)
    if operator not in ops.EXTREMES:
        return np.array(operator.ufunc.identity).astype(dtype)
    lowest = operator in (ops.MAXIMUM, ops.FMAX)
    if dtype.kind == "b":
        return np.array(not lowest)
    if dtype.kind in "iu":
        return np.array(np.iinfo(dtype).min if lowest else np.iinfo(dtype).max, dtype)
    bound = np.nan if operator in (ops.FMAX, ops.FMIN) else -np.inf if lowest else np.inf
    return np.array(complex(bound, bound) if dtype.kind == "c" else bound, dtype)


def _loads(*dtypes: DType) -> tuple[Builder, list[int]]:
    builder = Builder()
    return builder, [builder.add(ops.LOAD, dtype, slot) for slot, dtype in enumerate(dtypes)]


def longest_run(columns: int) -> int:
    """Return the most rows that NumPy's calls combine one after another."""
    return _SEQUENTIAL if columns < _WIDE else _WIDE_SEQUENTIAL


def _along_lines(ufunc: np.ufunc, box: HostArray) -> HostArray:
    """Reduce pairwise. Across rows, NumPy itself would add one after another, and slowly."""
    longest = longest_run(box.shape[2])
    while box.shape[2] > 1 and (length := box.shape[1]) > longest:
        half = length // 2
        halved = ufunc(box[:, :half], box[:, length - half :])
        if length % 2:
            ufunc(halved[:, 0], box[:, half], out=halved[:, 0])
        box = halved
    total: HostArray = ufunc.reduce(box, 1, box.dtype)
    return total


@cache
def plain(operator: Operation, dtype: DType) -> Fold:
    """Combine the values by `operator`."""
    ufunc = operator.ufunc
    assert ufunc is not None
    if is_scaled(operator, dtype):
        return scaled_product(dtype, INT64, (0,))
    lifting, (value, _) = _loads(dtype, INT64)
    builder, pair = _loads(dtype, dtype)
    # As in NumPy, a sum of negative zeros is positive.
    start = np.zeros((), dtype) if operator is ops.ADD else neutral(operator, dtype)
    return Fold(
        f"reduce({operator.name})",
        lifting.finish(value),
        builder.finish(builder.add(operator, dtype, *pair)),
        (start,),
        lambda boxes, first: (_along_lines(ufunc, boxes[0]),),
        operator=operator,
    )


@cache
def scaled_product(dtype: DType, exponent: DType, kept: tuple[int, ...]) -> Fold:
    """Multiply mantissas and add exponents. Where both are kept, they stay apart."""
    lifting, (value, _) = _loads(dtype, INT64)
    lift = lifting.finish(*products.split(lifting, value, exponent))
    builder, (a, a_steps, b, b_steps) = _loads(*[dtype, exponent] * 2)
    combine = builder.finish(*products.times(builder, (a, a_steps), (b, b_steps)))
    builder, (a, a_steps) = _loads(dtype, exponent)
    finish = builder.finish(products.value_of(builder, (a, a_steps)))

    def of_boxes(boxes: Sequence[HostArray], first: int) -> Sequence[HostArray]:
        try:
            with np.errstate(over="raise", under="raise"):
                whole = _along_lines(np.multiply, boxes[0])
        except FloatingPointError:
            return fold.merged(computed(lift, [boxes[0].swapaxes(0, 1)] * 2))
        return computed(lift, [whole] * 2)

    start = (np.ones((), dtype), np.zeros((), exponent))
    fold = Fold("reduce(multiply)", lift, combine, start, of_boxes, kept)
    return fold if 1 in kept else replace(fold, operator=ops.MULTIPLY, finish=finish)


@cache
def both_extremes(dtype: DType) -> Fold:
    """Find the minimum and the maximum in one pass."""
    operators = (ops.MINIMUM, ops.MAXIMUM)
    lifting, (value, _) = _loads(dtype, INT64)
    builder, loads = _loads(*[dtype] * 4)
    return Fold(
        "extremes",
        lifting.finish(value, value),
        builder.finish(
            *[builder.add(each, dtype, *loads[k::2]) for k, each in enumerate(operators)]
        ),
        tuple([neutral(each, dtype) for each in operators]),
        lambda boxes, first: [_along_lines(each, boxes[0]) for each in (np.minimum, np.maximum)],
        kept=(0, 1),
    )


@cache
def place_of_extreme(operator: Operation, dtype: DType) -> Fold:
    """Find the first NaN, or else the first maximum or minimum."""
    is_maximum = operator is ops.MAXIMUM
    lifting, item = _loads(dtype, INT64)
    builder, (a, a_place, b, b_place) = _loads(dtype, INT64, dtype, INT64)

    def truth(operation: Operation, *operands: int) -> int:
        return builder.add(operation, BOOL, *operands)

    def beats(one: int, other: int) -> int:
        further = truth(ops.GREATER if is_maximum else ops.LESS, one, other)
        only_nan = truth(ops.GREATER, truth(ops.ISNAN, one), truth(ops.ISNAN, other))
        return truth(ops.LOGICAL_OR, further, only_nan)

    earlier = truth(ops.GREATER, truth(ops.LESS, b_place, a_place), beats(a, b))
    takes_b = truth(ops.LOGICAL_OR, beats(b, a), earlier)
    value = builder.add(ops.WHERE, dtype, takes_b, b, a)
    place = builder.add(ops.WHERE, INT64, takes_b, b_place, a_place)

    def of_boxes(boxes: Sequence[HostArray], first: int) -> Sequence[HostArray]:
        places = (np.argmax if is_maximum else np.argmin)(boxes[0], 1)
        return np.take_along_axis(boxes[0], places[:, None], 1)[:, 0], places + first

    start = (neutral(operator, dtype), np.array(np.iinfo(INT64).max))
    return Fold(
        f"locate({operator.name})",
        lifting.finish(*item),
        builder.finish(value, place),
        start,
        of_boxes,
        kept=(1,),
        counts_places=True,
    )


@cache
def moments(dtype: DType, is_masked: bool) -> Fold:
    """Count the values, and add their squared deviations from the mean, in one pass.

    With `is_masked`, a second result says which values count; the others must be zero. An item is
    the count, the sum of squares, and for each real part a pivot and the mean's distance from it.
    Two merge by the rule of Chan, Golub and LeVeque; the pivot keeps a large mean from rounding.
    """
    real = real_part(dtype)
    lifting, (value, *counted, _) = _loads(dtype, *[BOOL] * is_masked, INT64)
    parts = [lifting.cast(value, real)]
    if dtype.kind == "c":
        parts.append(lifting.add(ops.IMAG, real, value))
    count = lifting.cast(counted[0], real) if is_masked else lifting.add(ops.CONSTANT, real, 1)
    # Zero, except that an infinity or a NaN has no deviation.
    squares = zero = lifting.add(ops.CONSTANT, real, 0)
    for part in parts:
        squares = lifting.add(ops.ADD, real, squares, lifting.add(ops.SUBTRACT, real, part, part))
    item = [count, squares, *(field for part in parts for field in (part, zero))]
    start = (np.zeros((), real),) * len(item)
    return Fold(
        "moments",
        lifting.finish(*item),
        _merge_moments(real, len(item)),
        start,
        _moments_of,
        (0, 1) if is_masked else (1,),
    )


def _merge_moments(real: DType, fields: int) -> Program:
    builder, loads = _loads(*[real] * (2 * fields))
    a, b = loads[:fields], loads[fields:]

    def of(operation: Operation, *operands: int) -> int:
        return builder.add(operation, real, *operands)

    count, squares, means = of(ops.ADD, a[0], b[0]), of(ops.ADD, a[1], b[1]), []
    share = of(ops.DIVIDE, b[0], of(ops.FMAX, count, of(ops.CONSTANT, 1)))
    for k in range(2, fields, 2):
        pivot = of(ops.WHERE, builder.cast(a[0], BOOL), a[k], b[k])
        gap = of(ops.ADD, of(ops.SUBTRACT, b[k], pivot), of(ops.SUBTRACT, b[k + 1], a[k + 1]))
        step = of(ops.MULTIPLY, gap, share)
        squares = of(ops.ADD, squares, of(ops.MULTIPLY, of(ops.MULTIPLY, step, a[0]), gap))
        means += [pivot, of(ops.ADD, a[k + 1], step)]
    return builder.finish(count, squares, *means)


def _moments_of(boxes: Sequence[HostArray], first: int) -> Sequence[HostArray]:
    """Take two passes, since the box is in the cache."""
    values, *counted = boxes
    real, (outer, length, inner) = real_part(values.dtype), values.shape
    count = counted[0].sum(1, real) if counted else np.full((outer, inner), length, real)
    divisor, squares, means = np.maximum(count, 1), np.zeros_like(count), []
    for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
        pivot = _along_lines(np.add, part) / divisor
        deviations = part - pivot[:, None]
        if counted:
            deviations *= counted[0]
        total = _along_lines(np.add, deviations)
        deviations *= deviations
        # The correction may neither pass the sum, nor turn an overflow into NaN.
        raw = _along_lines(np.add, deviations)
        squares += raw - np.fmin(total * (total / divisor), np.where(np.isinf(raw), 0, raw))
        means += [pivot, total / divisor]
    return count, squares, *means
