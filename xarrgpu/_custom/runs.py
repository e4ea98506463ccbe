"""A stable partition by a predicate, and the functions of runs of equal elements."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._custom.calls import calling, runtime_for
from xarrgpu._custom.operators import Operator
from xarrgpu._custom.scan_kernel import ScanKernel
from xarrgpu._dtypes import BOOL, FLOAT16, FLOAT32, DType
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import allocate, evaluate_all
from xarrgpu._functions.axes import sum_dtype
from xarrgpu._functions.compaction import Predicate, flags_of
from xarrgpu._functions.operands import ArrayLike, as_array
from xarrgpu._functions.sets import edges_of_runs, first_of_runs, runs_between
from xarrgpu._runtime.stream import Stream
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
        parted, count, zero = _room(array, array.size), flags.sum(), _counter(array)(0)
        kernel = ScanKernel(_flag, operator.add, zero, _store_on_its_side)
        kernel(flags if flags.ndim else flags[None], array, count.astype(zero.dtype), parted)
        del flags
        selected = int(count)
    return parted[:selected], parted[selected:]


def _flag(flag: Any) -> Any:
    return flag


def _store_on_its_side(
    index: Any, item: Any, previous: Any, value: Any, count: Any, parted: Any
) -> None:
    parted[previous if item != previous else count + (index - previous)] = value


def unique_consecutive(x: ArrayLike, /, *, stream: Stream | None = None) -> ndarray:
    """Return the first element of each run of equal ones, in C order. This waits, to count them."""
    runtime = runtime_for((x,), stream)
    with calling(runtime, stream):
        return first_of_runs(as_array(x, runtime))


def _starts_run(index: Any, keys: Any) -> Any:
    return index == 0 or keys[index] != keys[index - 1]


def run_length_encode(x: ArrayLike, /, *, stream: Stream | None = None) -> tuple[ndarray, ndarray]:
    """Return what `unique_consecutive` does, and the length of each run. `repeat` undoes it."""
    runtime = runtime_for((x,), stream)
    with calling(runtime, stream):
        keys = as_array(x, runtime).ravel()
        starts, lengths = runs_between(edges_of_runs(keys))
        evaluate_all(results := (keys[starts], lengths))
    return results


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
    if is_tuple and not values:
        raise ValueError("a tuple of arrays to combine cannot be empty")
    with calling(runtime, stream):
        keys = as_array(keys, runtime)
        fields = tuple([as_array(each, runtime) for each in (values if is_tuple else (values,))])
        for field in fields:
            if keys.ndim != 1 or field.shape != keys.shape:
                raise ValueError(
                    f"keys and values must have one axis, of one length, not the shapes "
                    f"{keys.shape} and {field.shape}"
                )
        fold: Any = op
        stored: tuple[DType, ...]
        if op is None and not is_tuple:
            total = sum_dtype(fields[0], None, None)
            fold, stored = operator.add, (total,)
            zeros = ((FLOAT32 if total == FLOAT16 else total).type(0),)
        else:
            # They give the types. The operator never gets them.
            zeros = tuple([field.dtype.type(0) for field in fields])
            item, types = zeros if is_tuple else zeros[0], list(map(kinds.of_argument, zeros))
            stored = Operator(runtime, fold, item, types, is_tuple).dtypes

        def combine(a: Any, b: Any) -> Any:
            """An item counts the runs that start in it, and totals the last of them."""
            if b[0]:
                return a[0] + b[0], *b[1:]
            return (a[0], *fold(a[1:], b[1:])) if is_tuple else (a[0], fold(a[1], b[1]))

        runs = _count_runs(keys)
        firsts, totals = _room(keys, runs), tuple([_room(keys, runs, dtype) for dtype in stored])
        # A kernel may pad with the start. As that counts as a run, it is combined with no value.
        start = (_counter(keys)(1), *zeros)
        ScanKernel(_start_and_values, combine, start, _store_ends)(keys, fields, firsts, totals)
    return firsts, totals if is_tuple else totals[0]


def _start_and_values(index: Any, keys: Any, values: Any) -> Any:
    return _starts_run(index, keys), *values


def _store_ends(
    index: Any, size: Any, item: Any, previous: Any, keys: Any, firsts: Any, totals: Any
) -> None:
    run = item[0] - 2
    if item[0] != previous[0]:
        firsts[run] = keys
        if index:
            for array, total in zip(totals, previous[1:]):  # noqa: B905
                array[run - 1] = total
    if index == size - 1:
        for array, total in zip(totals, item[1:]):  # noqa: B905
            array[run] = total


def _count_runs(keys: ndarray) -> int:
    return int((keys[1:] != keys[:-1]).sum()) + 1 if keys.size else 0


def _counter(array: ndarray) -> type[np.signedinteger[Any]]:
    """Return the type that counts its positions, and any padding."""
    return np.int32 if array.size < 2**30 else np.int64


def _room(like: ndarray, size: int, dtype: DType | None = None) -> ndarray:
    return allocate(like._runtime, dtype or like.dtype, dense((size,)))
