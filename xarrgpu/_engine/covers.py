"""The elements that a mask covers, chosen or not, and writes to all of them under its flags."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from xarrgpu._dtypes import BOOL, INT64
from xarrgpu._engine import costs, folding
from xarrgpu._engine.definitions import cost_of
from xarrgpu._engine.form import Form, Term, combined_form
from xarrgpu._engine.indexed import widened
from xarrgpu._engine.layout import Layout, broadcasts_to, dense, repeats, strided
from xarrgpu._engine.recording import record, record_map
from xarrgpu._engine.take_put import Route
from xarrgpu._engine.tape import tape_of
from xarrgpu._engine.tensor import Tensor, array_on, as_term
from xarrgpu._engine.transfer import read_scalar
from xarrgpu._engine.views import reshaped
from xarrgpu._kernels import operations as ops

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Cover:
    """A view with the axes of a selection, but for the mask's own in place of the counted one."""

    __slots__ = ("can_select", "dense", "layout", "route", "shift", "trail")

    def __init__(self, layout: Layout, shift: int, mask_rank: int, trail: int) -> None:
        """It starts `shift` elements into the array, and `trail` axes follow the mask's."""
        self.layout, self.shift, self.trail = layout, shift, trail
        self.dense, self.route = dense(layout.shape), route_of(layout, mask_rank, trail)
        # An element that is covered twice could be written back by a position that is not chosen.
        self.can_select = not repeats(layout)

    def takes(self, values: Layout) -> bool:
        return values is self.dense or broadcasts_to(values.shape, self.layout.shape)


@lru_cache(4096)
def route_of(layout: Layout, mask_rank: int, trail: int) -> Route | None:
    """Return where the flat places of a mask lead, if strides let its axes be one."""
    shape, end = layout.shape, len(layout.shape) - trail
    at = end - mask_rank
    before, after = shape[:at], shape[end:]
    extents = (*before, math.prod(shape[at:end]), *after)
    merged = layout if mask_rank == 1 else reshaped(layout, extents)
    if merged is None:
        return None
    strides = merged.strides
    return Route(before + after, strides[:at] + strides[at + 1 :], at, strides[at], -layout.low)


def covered(array: Tensor, cover: Cover) -> ndarray:
    form = array._form
    return array_on(array._buffer, form, cover.layout, array._offset + cover.shift * form.itemsize)


def snapshot(array: Tensor, layout: Layout) -> ndarray:
    parameters = array._layout, array._offset, layout, 0
    return record_map(array._form, layout, array._buffer, None, parameters)


def select(array: Tensor, cover: Cover, mask: Tensor, value: Term) -> None:
    """Write a value that broadcasts to the cover wherever the mask is true, in one instruction."""
    form, buffer, (source, inputs, scalars) = array._form, array._buffer, value
    selecting: Form | None = form.steps.get((select, source))
    if selecting is None:
        forms, dtypes = (mask._form, source, form), (BOOL, form.dtype, form.dtype)
        selecting = combined_form(ops.WHERE, forms, None, dtypes, form.dtype)
        form.steps[select, source] = selecting
    flags = widened(mask._layout, cover.trail) if cover.trail else mask._layout
    operands, parameters = [mask._buffer], list[Any]((flags, mask._offset))
    for own, layout, offset in inputs:
        operands.append(own)
        parameters += layout, offset
    operands += buffer, buffer
    parameters += (cover.layout, array._offset + cover.shift * form.itemsize) * 2 + scalars
    record(form.runtime, selecting.writing, operands, (), parameters)


def select_if_dense(
    array: Tensor, cover: Cover, flags: Tensor, values: Tensor, facts: dict[Any, Any]
) -> bool:
    """The same, unless a large mask chooses so few that gathering them costs less.

    Finding out takes a wait, which would end a kernel. So a mask is taken to be like the last one
    of its shape, until the tape that has that one's update is flushed. `facts` are the mask's.
    """
    runtime, latest = flags._form.runtime, flags._form.steps
    tape, layout, share = latest.get(_share_of, (None, None, 0.0))
    is_like_the_last = layout is flags._layout and tape is tape_of(runtime.scope.get())
    cost = cost_of(values)
    if costs.is_always_gathered(cost, runtime.host_visible):
        return False
    if not costs.is_worth_sampling(cover.layout.size, cost, runtime.host_visible):
        select(array, cover, flags, as_term(values))
        return True
    if _share_of not in facts and not (is_like_the_last and tape.is_open):
        facts[_share_of] = _share_of(flags)
    share = facts.get(_share_of, share)
    if not costs.is_worth_selecting(share, cost, runtime.host_visible):
        return False
    select(array, cover, flags, as_term(values))
    latest[_share_of] = tape_of(runtime.scope.get()), flags._layout, share
    return True


def _share_of(flags: Tensor) -> float:
    size = flags._layout.size
    step = size // costs.MASK_SAMPLES | 1
    sample = array_on(flags._buffer, flags._form, strided((size // step,), (step,)))
    return int(read_scalar(folding.reduce(ops.ADD, sample, INT64))) / sample._layout.size
