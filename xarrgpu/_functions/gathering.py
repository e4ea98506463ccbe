"""Reads and assigns by arrays of integers, at about the cost of recording the instructions."""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_
from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._dtypes import BOOL
from xarrgpu._engine.expressions import Operand
from xarrgpu._engine.facts import facts_about
from xarrgpu._engine.hashing import one_of_each
from xarrgpu._engine.indexed import Addressing, Verdict, addressing, gather, keys_of, scatter
from xarrgpu._engine.intervals import are_distinct, lies_within, pass_range
from xarrgpu._engine.known import values_of
from xarrgpu._engine.layout import broadcasts_to, dense
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.uncounted import State, Uncounted, made
from xarrgpu._engine.views import outline_of
from xarrgpu._functions.application import constant
from xarrgpu._functions.compaction import DISTINCT
from xarrgpu._functions.elementwise import where
from xarrgpu._functions.index_checks import checked, in_range
from xarrgpu._functions.operands import converted_scalar
from xarrgpu._functions.subscripts import Subscript
from xarrgpu._functions.uncounted_calls import like_states
from xarrgpu._kernels.geometry import Shape, Strides

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_MAX_PLANS = 4096
_UNSEEN: Any = object()
_ASSIGNMENT = "an indexed assignment"

_plans: dict[object, Addressing | None] = {}


class Addressed:
    """An array, and the indices in a subscript of it, which may be on the host."""

    __slots__ = ("array", "indices", "plan", "shape")

    def __init__(self, array: ndarray, plan: Addressing, indices: list[Any]) -> None:
        self.array, self.plan, self.indices, self.shape = array, plan, indices, plan.layout.shape

    def checked(self, name: str, is_read: bool = False) -> list[Verdict]:
        """Bring the indices to the device, and return the verdicts on those that need one."""
        verdicts, plan = list[Verdict](), self.plan
        for k, index in enumerate(self.indices):
            extent, axis = plan.extents[k], plan.axes[k]
            if type(index) is np.ndarray:
                self.indices[k] = in_range(self.array._form.runtime, index, extent, axis, name)[0]
            elif (verdict := checked(index, extent, axis, name, is_read)) is not None:
                verdicts.append((verdict, extent))
        return verdicts

    def read(self, name: str) -> ndarray:
        verdicts = self.checked(name, is_read=True)
        gathered = gather(self.array, self.plan, self.indices, verdicts)
        if gathered._form.dtype.kind in "iu":
            pass_range(self.array, gathered)
        return gathered

    def as_it_is(self, value: Any) -> Operand | None:
        """Return a number or an array that can be assigned with no conversion."""
        kind, form = type(value), self.array._form
        if kind is int or kind is float or kind is bool or kind is form.dtype.type:
            return converted_scalar(form.runtime, value, form.dtype)
        is_alike = kind is Tensor._public and value._form is form
        return value if is_alike and broadcasts_to(value._layout.shape, self.shape) else None

    def write(self, values: Operand, flags: ndarray | None = None) -> None:
        """Assign where any `flags` hold. Of equal indices, the last wins."""
        verdicts = self.checked(_ASSIGNMENT)
        differ = isinstance(values, Tensor) and len(values._layout.shape) > self.plan.trail
        if differ and not self.array._form.runtime.host_visible:
            flags = self._last_of_all() if flags is None else self._last_of(flags)
        scatter(self.array, self.plan, self.indices, verdicts, flags, values)

    def _last_of(self, candidates: ndarray | None) -> ndarray:
        # A recipe would hide from the host the indices that it knows.
        are_known = all(values_of(index) is not None for index in self.indices)
        choose = _last_of_each if are_known else _last_by_recipe
        return choose(self.indices, self.plan.extents, self.plan.strides, candidates)

    def _last_of_all(self) -> ndarray | None:
        """Return None if the indices all differ. The flags serve until an index is written to."""
        of_each = [*map(facts_about, self.indices)]
        for index, own in zip(self.indices, of_each, strict=True):
            is_distinct = own.get(DISTINCT) == ([], None) or are_distinct(index)
            if is_distinct and index._layout.size == self.plan.chosen.size:
                return None
        # Which elements are the same depends on the extents and strides.
        (facts, *others), key = of_each, (one_of_each, self.plan.scalars)
        for known in (facts.get(DISTINCT), facts.get(key)):
            if known and len(known[0]) == len(others) and all(map(is_, known[0], others)):
                return known[1]  # type: ignore[no-any-return]
        flags = self._last_of(None)
        facts[key] = others, flags
        return flags


def _last_of_each(
    indices: Sequence[ndarray], extents: Shape, strides: Strides, candidates: ndarray | None
) -> ndarray:
    keys, span = keys_of(indices, extents, strides)
    flags = constant(keys._runtime, True, BOOL) if candidates is None else candidates
    return one_of_each(keys, span, flags, first=False)


_last_by_recipe = memoised(_last_of_each)


def addressed_by(array: ndarray, items: Sequence[Any]) -> Addressed | None:
    """Return None unless the subscript is right, and has integer arrays among plain items."""
    indices, outline, runtime = [], [], array._form.runtime
    for item in items:
        kind = type(item)
        if kind is Tensor._public or kind is np.ndarray:
            if kind is not np.ndarray and item._form.runtime is not runtime:
                return None
            indices.append(item)
            dtype = item.dtype if kind is np.ndarray else item._form.dtype
            item = dense(item.shape) if kind is np.ndarray else item._layout
            if dtype.kind not in "iu" or not item.shape:
                return None
        outline.append(item)
    if not indices:
        return None
    is_plain = len(indices) == len(items)
    key = (array._layout, *outline) if is_plain else outline_of(array._layout, outline)
    if key is None:
        return None
    plan = _plans.get(key, _UNSEEN)
    if plan is _UNSEEN:
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        if is_plain and len(items) <= len(array._layout.shape):
            # A loop that drops elements meets a new size at each step.
            plan = addressing(array._layout, 0, outline, [(k, k) for k in range(len(items))], 0)
        else:
            plan = Subscript(array, items).addressing()
        _plans[key] = plan
    return None if plan is None else Addressed(array, plan, indices)


def _by_uncounted(array: ndarray, items: Sequence[Any], *others: Any) -> tuple[Any, ...] | None:
    """For indices that one mask chose, return what is addressed at every position of the mask.

    With that come the states of the indices, and of `others`, which the same mask must have chosen.
    """
    given = [item for item in items if type(item) is Uncounted.kind]
    states = like_states([*given, *others])
    if states is None or any(state.is_large for state in states):
        return None
    flags, own = states[0].choice.flags, iter(states)
    if any(state.values.shape != flags.shape for state in states[: len(given)]):
        return None
    whole = [next(own).values if type(item) is Uncounted.kind else item for item in items]
    addressed = addressed_by(array, whole)
    if addressed is None or len(addressed.indices) > len(given):
        return None
    return (addressed, states) if addressed.plan.layout.size <= states[0].choice.few else None


def _harmless(addressed: Addressed, flags: ndarray) -> Addressed:
    """Keep the indices that are not chosen from being out of range."""
    for k, index in enumerate(addressed.indices):
        if not lies_within(index, addressed.plan.extents[k], []):
            addressed.indices[k] = where(flags, index, 0)
    return addressed


def read_uncounted(array: ndarray, items: Sequence[Any]) -> ndarray | None:
    """Return `array[index[mask]]` without counting the mask, or else None."""
    if (found := _by_uncounted(array, items)) is None:
        return None
    addressed, (first, *_) = found
    values = _harmless(addressed, first.choice.flags).read("indexing")
    return made(State(first.choice, values, addressed.plan.trail))


def write_uncounted(array: ndarray, items: Sequence[Any], value: Any) -> bool:
    """Assign to `array[index[mask]]` without counting the mask, or else return False."""
    is_chosen = type(value) is Uncounted.kind
    if (found := _by_uncounted(array, items, *[value] * is_chosen)) is None:
        return False
    addressed, states = found
    source = addressed.as_it_is(states[-1].values if is_chosen else value)
    if source is None:
        return False
    # Only a chosen value may have the mask's axes, and there.
    rank = len(source._layout.shape) if isinstance(source, Tensor) else 0
    if states[-1].trail != addressed.plan.trail if is_chosen else rank > addressed.plan.trail:
        return False
    flags = states[0].choice.flags
    _harmless(addressed, flags).write(source, flags)
    return True
