"""Functions that are each one `ScanKernel`: a partition, and those of runs of equal elements."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._custom.calls import calling, runtime_for
from xarrgpu._custom.operators import Operator, check_operator
from xarrgpu._custom.scan_kernel import ScanKernel
from xarrgpu._dtypes import BOOL, INT64
from xarrgpu._functions.application import constant
from xarrgpu._functions.axes import sum_dtype
from xarrgpu._functions.compaction import Predicate, flags_of
from xarrgpu._functions.operands import ArrayLike, as_array
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor.layout import dense
from xarrgpu._tensor.tensor import allocate
from xarrgpu._translation import kinds

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def partition_if(
    x: ArrayLike, predicate: Predicate, /, *, stream: Stream | None = None
) -> tuple[ndarray, ndarray]:
    """Return the selected elements and the others, each in C order. This waits, to count them.

    The predicate is as for `copy_if`. The two results are the two ends of one array, their `base`.
    """
    runtime = runtime_for((x,), stream)
    with calling(runtime, stream):
        array = as_array(x, runtime)
        flags = flags_of(array, predicate).astype(BOOL)
        parted, count = allocate(runtime, array.dtype, dense((array.size,))), flags.sum()
        zero = _zero_count(array.size)
        kernel = ScanKernel(_flag, operator.add, zero, _store_on_its_side)
        kernel(
            flag=flags.reshape(flags.shape or 1),
            value=array,
            count=count.astype(zero.dtype),
            parted=parted,
        )
        del flags
        selected = int(count)
    return parted[:selected], parted[selected:]


def _flag(flag: Any) -> Any:
    return flag


def _store_on_its_side(
    index: Any, item: Any, previous: Any, value: Any, count: Any, parted: Any
) -> None:
    parted[previous if item != previous else count + index - previous] = value


def unique_consecutive(x: ArrayLike, /, *, stream: Stream | None = None) -> ndarray:
    """Return the first element of each run of equal ones, in C order. This waits, to count them."""
    runtime = runtime_for((x,), stream)
    with calling(runtime, stream):
        return _fold_runs(as_array(x, runtime).ravel(), (), None)[0]


def run_length_encode(x: ArrayLike, /, *, stream: Stream | None = None) -> tuple[ndarray, ndarray]:
    """Return what `unique_consecutive` does, and the length of each run. `repeat` undoes it."""
    runtime = runtime_for((x,), stream)
    with calling(runtime, stream):
        keys = as_array(x, runtime).ravel()
        firsts, (lengths,) = _fold_runs(
            keys, (constant(runtime, 1, INT64),), _on_singles(operator.add)
        )
    return firsts, lengths


def reduce_by_key(
    keys: ArrayLike,
    values: ArrayLike,
    op: Callable[[Any, Any], Any] | None = None,
    *,
    stream: Stream | None = None,
) -> tuple[ndarray, Any]:
    """Return the key of each run of equal keys, and its values combined by an associative operator.

    Without one they are summed, in the type that `sum` gives. With one, `values` may be a tuple of
    arrays, as for `reduce`. This waits, to count the runs.
    """
    runtime, is_tuple = runtime_for((keys, values), stream), isinstance(values, tuple)
    if op is not None or is_tuple:
        check_operator(op)
    with calling(runtime, stream):
        keys = as_array(keys, runtime)
        fields = tuple([as_array(each, runtime) for each in (values if is_tuple else (values,))])
        for field in fields:
            if keys.ndim != 1 or field.shape != keys.shape:
                raise ValueError(
                    f"keys and values must have one axis, of one length, not the shapes "
                    f"{keys.shape} and {field.shape}"
                )
        if op is None:
            fields = (fields[0].astype(sum_dtype(fields[0], None, None), copy=False),)
        firsts, totals = _fold_runs(
            keys, fields, op if op and is_tuple else _on_singles(op or operator.add)
        )
        del fields
    return firsts, totals if is_tuple else totals[0]


def _on_singles(op: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: (op(a[0], b[0]),)


def _fold_runs(
    keys: ndarray, fields: tuple[ndarray, ...], op: Callable[[Any, Any], Any] | None
) -> tuple[ndarray, tuple[ndarray, ...]]:
    """An item is the count of the runs that start in it, and the total since the last of those."""

    def combine(a: Any, b: Any) -> Any:
        if op is None:
            return (a[0] + b[0],)
        return a[0] + b[0], *(b[1:] if b[0] else op(a[1:], b[1:]))

    runtime = keys._value[0].runtime
    zeros = (_zero_count(keys.size), *(field.dtype.type(0) for field in fields))
    dtypes = Operator(runtime, combine, zeros, list(map(kinds.of_argument, zeros)), True).dtypes
    runs = dense((int((keys[1:] != keys[:-1]).sum()) + 1 if keys.size else 0,))
    firsts, *totals = (allocate(runtime, dtype, runs) for dtype in (keys.dtype, *dtypes[1:]))
    ScanKernel(_start_and_values, combine, zeros, _store_ends)(keys, fields, firsts, tuple(totals))
    return firsts, tuple(totals)


def _start_and_values(index: Any, keys: Any, values: Any) -> Any:
    return index == 0 or keys[index] != keys[index - 1], *values


def _store_ends(
    index: Any, size: Any, item: Any, previous: Any, keys: Any, firsts: Any, totals: Any
) -> None:
    if item[0] != previous[0]:
        firsts[previous[0]] = keys[index]
        if index:
            for array, total in zip(totals, previous[1:]):  # noqa: B905
                array[previous[0] - 1] = total
    if index == size - 1:
        for array, total in zip(totals, item[1:]):  # noqa: B905
            array[item[0] - 1] = total


def _zero_count(size: int) -> np.generic:
    return np.int32(0) if size < 2**31 else np.int64(0)
