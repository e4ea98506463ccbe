"""Permutations, and choices from a population. A seed gives the same on every device."""

from __future__ import annotations

import math
from collections.abc import MutableSequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xarrgpu._dtypes import FLOAT32, FLOAT64, INT64, UINT64, HostArray
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.intervals import note_distinct, note_range
from xarrgpu._engine.layout import SCALAR, dense
from xarrgpu._engine.memory import evaluate_one
from xarrgpu._engine.recipes import unlikely
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.writing import assign
from xarrgpu._functions.application import check_cast, output_array
from xarrgpu._functions.byte_order import in_order_of
from xarrgpu._functions.creation import empty
from xarrgpu._functions.elementwise import astype
from xarrgpu._functions.fetching import asnumpy
from xarrgpu._functions.lookup import look_up, look_up_along
from xarrgpu._functions.manipulation import in_shape, reshape
from xarrgpu._functions.operands import (
    ArrayLike,
    as_array,
    holds_arrays,
    new_shape,
    own,
    runtime_of,
)
from xarrgpu._functions.outputs import as_output, check_output, deliver
from xarrgpu._functions.placement import as_piece
from xarrgpu._functions.random.discrete import integers
from xarrgpu._functions.random.draws import Draw
from xarrgpu._functions.random.parameters import Parameter, real, refuse
from xarrgpu._functions.random.state import Philox4x32
from xarrgpu._functions.scans import cumsum
from xarrgpu._functions.searching import searchsorted
from xarrgpu._functions.sorting import argsort
from xarrgpu._kernels.geometry import Shape

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# From this population, a cipher puts it in order, with no sort. On fewer bits the cipher's
# permutations would be measurably uneven.
_CIPHER_POPULATION = 1 << 16
# Weights are integers, whose running sum is the same in any order.
_TOTAL_WEIGHT = 2.0**62
# Keeps the finishing time of every runner that has a weight finite in float32.
_LEAST_SPEED = 2.0**-120


def _ordering(bits: Philox4x32, shape: Shape, axis: int = 0) -> ndarray:
    """Return a random permutation of the positions along `axis`, in each line of `shape`."""
    if shape[axis] == math.prod(shape) >= _CIPHER_POPULATION:
        return in_shape(_distinct(bits, shape[axis], shape[axis]), shape)
    draw = Draw(bits, shape)
    return argsort(draw.finish(draw.words()), axis, stable=True)


def _is_count(value: Parameter) -> bool:
    return bool(value.ndim == 0 and value.dtype.kind in "biu")


def _other_than_numbers(x: ArrayLike) -> HostArray | None:
    """Return a population of strings or objects, which stays on the host."""
    if not isinstance(x, (list, tuple, np.ndarray)) or holds_arrays(x):
        return None
    host = np.asarray(x)
    return host if host.ndim and host.dtype.kind not in "biufc" else None


def permutation(bits: Philox4x32, x: ArrayLike, axis: int) -> ndarray:
    if (items := _other_than_numbers(x)) is not None:
        return items.take(asnumpy(permutation(bits, items.shape[axis], 0)), axis)  # type: ignore[return-value]
    given = as_piece(x)
    with runtime_of((given,)).device:
        if _is_count(given):
            return _ordering(bits, (max(int(given), 0),))
        array = as_array(given)
        axis = normalize_axis_index(axis, array.ndim)
        return in_order_of(x, look_up(array, _ordering(bits, (array.shape[axis],)), axis))


def permuted(bits: Philox4x32, x: ArrayLike, axis: int | None, out: ArrayLike) -> ndarray:
    given, target = as_piece(x), None if out is None else as_output(out, "permuted")
    array = as_array(given, runtime_of((given, target)))
    if array.ndim == 0:
        raise TypeError("permuted needs an array with at least one axis")
    if target is not None:
        check_output(target, array.shape)
        check_cast(array.dtype, target.dtype, "safe")
    if axis is None:
        result = reshape(permutation(bits, reshape(array, array.size), 0), array.shape)
    else:
        axis = normalize_axis_index(axis, array.ndim)
        with array.device:
            result = look_up_along(array, _ordering(bits, array.shape, axis), axis)
    if target is not None:
        # The output may be what the result looks up.
        evaluate_one(result)
    return deliver(result if out is not None else in_order_of(x, result), out, "permuted")


def shuffle(bits: Philox4x32, x: ArrayLike, axis: int) -> None:
    x = own(x)
    if not isinstance(x, (Tensor, np.ndarray)):
        _shuffle_sequence(bits, x, axis)
    elif x.ndim == 0:  # type: ignore[union-attr]
        raise TypeError("shuffle needs an array with at least one axis")
    elif isinstance(x, Tensor):
        assign(output_array(x), permutation(bits, x, axis))
    else:
        axis = normalize_axis_index(axis, x.ndim)
        x[...] = x.take(asnumpy(_ordering(bits, (x.shape[axis],))), axis)


def _shuffle_sequence(bits: Philox4x32, items: MutableSequence[Any], axis: int) -> None:
    count = len(items)
    if axis != 0:
        raise NotImplementedError("Axis argument is only supported on ndarray objects")
    reordered = [items[index] for index in asnumpy(_ordering(bits, (count,))).tolist()]
    for index, item in enumerate(reordered):
        items[index] = item


def choice(
    bits: Philox4x32, a: ArrayLike, size: Any, replace: bool, p: ArrayLike, axis: int
) -> ndarray:
    if (items := _other_than_numbers(a)) is not None:
        places = choice(bits, items.shape[axis], size, replace, p, 0)
        return items.take(asnumpy(places), axis)  # type: ignore[return-value]
    population, shape = as_piece(a), () if size is None else new_shape(size)
    if population.ndim:
        axis = normalize_axis_index(axis, population.ndim)
        count = population.shape[axis]
    elif _is_count(population):
        count = int(population)
    else:
        raise ValueError(f"a must be a sequence or an integer, not {a!r}")
    wanted = math.prod(shape)
    if wanted and count <= 0:
        raise ValueError("a must be a positive integer or not empty, unless no samples are taken")
    if wanted > max(count, 0) and not replace:
        raise ValueError(f"Cannot take a larger sample, {wanted}, than population, {count}")
    chances = None if p is None else _probabilities(p, count)
    runtime = runtime_of((population, chances))
    with runtime.device:
        if wanted == 0:
            indices = empty(0, INT64)
        elif chances is not None:
            indices = (_weighted if replace else _weighted_distinct)(bits, chances, wanted)
        elif replace:
            indices = integers(bits, 0, count, wanted, INT64, False)
        else:
            indices = _distinct(bits, count, wanted)
    result = in_shape(indices, shape)
    if population.ndim:
        result = in_order_of(a, look_up(as_array(population, runtime), result, axis))
    elif size is None:
        return result.item()  # type: ignore[no-any-return]
    return result if result.ndim else copy_as(result, SCALAR if size is None else dense(()))


def _probabilities(p: ArrayLike, count: int) -> Parameter:
    given = as_piece(p)
    if given.shape != (count,):
        error = ValueError if given.ndim else TypeError
        raise error(f"p must be 1-dimensional and the same size as a, {count}, not {given.shape}")
    chances = real(given)
    precision, total = given.dtype if given.dtype.kind == "f" else FLOAT64, chances.sum()
    is_whole = abs(total - 1) <= math.sqrt(np.finfo(precision).eps)
    if unlikely(~is_whole | (chances < 0).any()):
        refuse(total != total, "Probabilities contain NaN")
        refuse(chances < 0, "Probabilities are not non-negative")
        raise ValueError(f"Probabilities do not sum to 1, but to {float(total)}")
    return chances


def _distinct(bits: Philox4x32, count: int, wanted: int) -> ndarray:
    if count < _CIPHER_POPULATION:
        return _ordering(bits, (count,))[:wanted].copy()
    if count > 2**63:
        raise OverflowError(f"int64 cannot number a population of {count}")
    note_range(places := astype(Draw(bits, wanted).distinct(count), INT64), 0, count - 1)
    note_distinct(places)
    return places


def _weighted(bits: Philox4x32, chances: Parameter, wanted: int) -> ndarray:
    limits = cumsum(as_array((chances * _TOTAL_WEIGHT).astype(INT64)))
    darts = Draw(bits, wanted).bounded(astype(limits[-1] - 1, UINT64))
    # Without the last limit, even bad chances give places within the population.
    return searchsorted(limits[:-1], astype(darts, INT64), side="right")


def _weighted_distinct(bits: Philox4x32, chances: Parameter, wanted: int) -> ndarray:
    """Race exponential clocks that run at these speeds. They finish in the order of the draws."""
    is_possible = chances > 0
    if unlikely(is_possible.sum() < wanted):
        raise ValueError(f"Fewer non-zero entries in p than the size, {wanted}")
    # In float32, which every device has.
    speeds = as_array(chances.astype(FLOAT32) + is_possible * np.float32(_LEAST_SPEED))
    times = Draw(bits, speeds.size, dtype=FLOAT32).exponential() / abs(speeds)
    return argsort(times, stable=True)[:wanted].copy()
