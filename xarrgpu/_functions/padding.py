"""Surrounds an array with a border."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from xarrgpu._dtypes import DType
from xarrgpu._engine.layout import Layout, dense
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.views import indexed
from xarrgpu._engine.writing import write_parts
from xarrgpu._functions import quantiles, reductions
from xarrgpu._functions.continuing import can_continue, continued
from xarrgpu._functions.elementwise import rint
from xarrgpu._functions.fetching import asnumpy
from xarrgpu._functions.manipulation import broadcast_to, flip, moveaxis, section
from xarrgpu._functions.operands import ArrayLike, as_array, as_shape, converted_scalar, runtime_of
from xarrgpu._functions.placement import allocate_like, as_piece
from xarrgpu._functions.precision import on_host_without_float64
from xarrgpu._functions.ranges import linspace
from xarrgpu._functions.shapes import is_fortran

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["pad"]

# A layout, and the offset of its first element.
_Part: TypeAlias = tuple[Layout, int]

_STATISTICS: dict[str, Callable[..., ndarray]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": quantiles.median,
}
# The one keyword that each mode takes, with its default.
_OPTIONS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "edge": {},
    "empty": {},
    "linear_ramp": {"end_values": 0},
    "reflect": {"reflect_type": "even"},
    "symmetric": {"reflect_type": "even"},
    "wrap": {},
    **{name: {"stat_length": None} for name in _STATISTICS},
}


@on_host_without_float64
def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> ndarray:
    """Add `pad_width` elements before and after along each axis, with values as `mode` says."""
    is_plain = type(array) is Tensor._public and type(mode) is str and mode == "constant"
    if is_plain and kwargs.keys() <= {"constant_values"}:
        value = kwargs.get("constant_values", 0)
        if _suits(value, array.dtype) and _are_integers(pad_width):
            return _framed(as_array(array), pad_width, value)
    if callable(mode):
        raise NotImplementedError("pad takes the name of a mode, and not a function")
    if mode not in _OPTIONS:
        raise ValueError(f"mode {mode!r} is not supported: use one of {', '.join(_OPTIONS)}")
    if unknown := kwargs.keys() - _OPTIONS[mode].keys():
        raise ValueError(f"unsupported keyword arguments for mode {mode!r}: {unknown}")
    option = next(iter({**_OPTIONS[mode], **kwargs}.values()), None)
    piece = as_piece(array)
    if mode in ("constant", "linear_ramp"):
        option = as_piece(option)
    source = as_array(piece, runtime_of((piece, option)))
    widths = _widths(pad_width, source.ndim)
    fill = _filler(mode, option, source.ndim)
    for axis, extent in enumerate(source.shape):
        if not extent and any(widths[axis]) and mode not in ("constant", "empty"):
            raise ValueError(f"can't extend empty axis {axis} in mode {mode!r}")
    spans = list(zip(widths, source.shape, strict=True))
    shape = as_shape([before + n + after for (before, after), n in spans])
    is_copied = mode in ("edge", "wrap") or (mode in ("reflect", "symmetric") and option != "odd")
    if is_copied and can_continue(source, mode, widths):
        layout = dense(shape, "F" if is_fortran(source._layout) else "C")
        return continued(source, mode, [before for before, _ in widths], layout)
    result = allocate_like(source, shape)
    inside = [slice(before, before + n) for (before, _), n in spans]
    result[(*inside, ...)] = source
    if mode == "empty":
        return result
    # Each axis extends the borders of those before it, which fills the corners.
    for axis, ((before, after), extent) in enumerate(spans):
        if before or after:
            lanes = moveaxis(result[(..., *inside[axis + 1 :])], axis, 0)
            if before and lanes.size:
                fill(section(lanes, 0, 0, before + extent), before, axis, 0)
            if after and lanes.size:
                fill(flip(section(lanes, 0, before), 0), after, axis, 1)
    return result


def _suits(value: Any, dtype: DType) -> bool:
    """Tell whether `value` is a number that a cast and an assignment convert to `dtype` alike."""
    return (type(value) is int and 0 <= value < 128) or (type(value) is float and dtype.kind == "f")


def _are_integers(widths: Any) -> bool:
    return type(widths) is int or (type(widths) is tuple and all(map(_are_integers, widths)))


def _framed(source: ndarray, pad_width: Any, value: float) -> ndarray:
    """Pad with one constant, by a plan that is remembered."""
    form = source._form
    layout, (inside, offset), borders = _frame(source._layout, pad_width)
    result = allocate(form.runtime, form.dtype, layout)
    if inside.size:
        write_parts(result, inside, (offset,), (source,))
    constant = converted_scalar(form.runtime, value, form.dtype)
    for border, offset in borders:
        write_parts(result, border, (offset,), (constant,))
    return result


@lru_cache(256)
def _frame(source: Layout, pad_width: Any) -> tuple[Layout, _Part, list[_Part]]:
    """Return the result's layout, the part that the source fills, and those around it."""
    spans = list(zip(_widths(pad_width, len(source.shape)), source.shape, strict=True))
    shape = as_shape([before + n + after for (before, after), n in spans])
    layout = dense(shape, "F" if is_fortran(source) else "C")
    inside = [slice(before, before + n) for (before, _), n in spans]
    borders = [
        indexed(layout, (*inside[:axis], side))
        for axis, middle in enumerate(inside)
        for side in (slice(middle.start), slice(middle.stop, None))
    ]
    return layout, indexed(layout, inside), [each for each in borders if each[0].size]


def _widths(given: Any, ndim: int) -> list[list[int]]:
    if isinstance(given, Mapping):
        by_axis = [(0, 0)] * ndim
        for axis, width in given.items():
            by_axis[axis] = tuple(np.broadcast_to(width, 2))
        given = by_axis
    widths = asnumpy(given)
    if widths.dtype.kind != "i" and widths.size:
        raise TypeError(f"pad_width must hold signed integers, not {widths.dtype}")
    return _lengths(widths, ndim, "pad_width")


def _lengths(given: Any, ndim: int, name: str) -> list[list[int]]:
    lengths: list[list[int]] = _pairs(np.round(asnumpy(given)).astype(int), ndim).tolist()
    if any(min(pair) < 0 for pair in lengths):
        raise ValueError(f"{name} can't contain negative values, as {lengths} does")
    return lengths


def _pairs(values: Any, ndim: int) -> Any:
    """Return a value for each side of each axis."""
    if not ndim:
        return np.empty((0, 2), int)
    return (broadcast_to if isinstance(values, Tensor) else np.broadcast_to)(values, (ndim, 2))


def _filler(mode: str, option: Any, ndim: int) -> Callable[[ndarray, int, int, int], None]:
    """Return what fills one border, given the lanes, its width, its axis and its side.

    The first axis of the lanes runs inwards through the border, and on through the original.
    """
    if mode in ("constant", "linear_ramp"):
        values, fill = _pairs(option, ndim), _constant if mode == "constant" else _ramp
        return lambda lanes, width, axis, side: fill(lanes, width, values[axis, side])
    if mode in _STATISTICS:
        lengths = _stat_lengths(option, ndim)
        if mode in ("maximum", "minimum") and any(0 in pair for pair in lengths):
            raise ValueError("a stat_length of 0 yields no value for padding")
        statistic = _STATISTICS[mode]
        return lambda lanes, width, axis, side: _summary(
            lanes, width, statistic, lengths[axis][side]
        )
    if mode in ("reflect", "symmetric"):
        mirror = partial(_mirror, skipped=int(mode == "reflect"), is_odd=option == "odd")
        return lambda lanes, width, *_: mirror(lanes, width)
    return lambda lanes, width, *_: (_wrap if mode == "wrap" else _edge)(lanes, width)


def _stat_lengths(given: Any, ndim: int) -> list[list[Any]]:
    return [[None, None]] * ndim if given is None else _lengths(given, ndim, "stat_length")


def _constant(lanes: ndarray, width: int, value: ArrayLike) -> None:
    lanes[:width] = value


def _edge(lanes: ndarray, width: int) -> None:
    lanes[:width] = lanes[width : width + 1]


def _ramp(lanes: ndarray, width: int, end: ArrayLike) -> None:
    lanes[:width] = linspace(end, lanes[width], width, endpoint=False, dtype=lanes.dtype)


def _summary(
    lanes: ndarray, width: int, statistic: Callable[..., ndarray], length: int | None
) -> None:
    value = statistic(lanes[width:][:length], axis=0)
    lanes[:width] = rint(value) if lanes.dtype.kind in "iu" and value.dtype.kind == "f" else value


def _wrap(lanes: ndarray, width: int) -> None:
    # What is filled stays a whole number of periods, and doubles at each step.
    while width:
        count = min(width, len(lanes) - width)
        lanes[width - count : width] = lanes[-count:]
        width -= count


def _mirror(lanes: ndarray, width: int, skipped: int, is_odd: bool) -> None:
    """Reflect about the edge, of which `skipped` elements are not repeated."""
    if len(lanes) - width == 1:
        _edge(lanes, width)
        return
    while width:
        count = min(width, len(lanes) - width - skipped)
        image = lanes[width + skipped : width + skipped + count][::-1]
        lanes[width - count : width] = 2 * lanes[width : width + 1] - image if is_odd else image
        width -= count
